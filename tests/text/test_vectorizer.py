"""`TextVectorizer` as a transformer: its inputs, its updates and its stored forms."""

import copy
import pickle
import re
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import skops.io
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.pipeline import make_pipeline

from fastmoc import Background, MomentClassifier, RareSVC, TextVectorizer, load, save
from fastmoc.text import inputs, learning


def make_texts(topics, n_each, seed=0):
    rng = np.random.default_rng(seed)
    y = np.tile(topics, n_each)
    return [" ".join([*(f"w{j}x" for j in rng.integers(0, 80, 6)), topic]) for topic in y], y


TEXTS, Y = make_texts(["refund", "parcel", "login"], 60)


def assert_same_rows(found, expected):
    assert found.dtype == np.float32
    assert_array_equal(found.toarray(), expected.toarray())


@pytest.mark.parametrize(("n_jobs", "size"), [(1, 1), (3, 100), (-1, 1000)])
def test_threads_and_chunks_change_nothing(n_jobs, size, monkeypatch):
    texts = [*TEXTS, "", "Größe\u00ad 中文", *TEXTS[:5], "größe 1234567"]
    whole = TextVectorizer()
    expected = whole.fit_transform(texts)
    monkeypatch.setattr(inputs, "CHUNK_CHARACTERS", size)
    vectorizer = TextVectorizer(n_jobs=n_jobs)
    assert_same_rows(vectorizer.fit_transform(texts), expected)
    assert_same_rows(vectorizer.fit(texts).transform(texts), expected)
    assert_array_equal(vectorizer.get_feature_names_out(), whole.get_feature_names_out())


@pytest.mark.parametrize(
    "form",
    [
        *[tuple, iter, pd.Series, pl.Series, pd.DataFrame],
        lambda x: np.array(x, object),
        lambda x: np.array(x, object)[:, None],
        lambda x: np.array([text or "" for text in x]),
        lambda x: [np.nan if text is None else text for text in x],
        lambda x: pd.Series(x, dtype="string", index=np.arange(len(x))[::-1]),
        lambda x: pd.Series(x, dtype="category"),
        lambda x: pa.table({"text": x}),
        lambda x: pa.chunked_array([x]),
        lambda x: pl.DataFrame({"text": x}),
    ],
)
def test_any_container_will_do_and_a_missing_text_is_empty(form):
    expected = TextVectorizer().fit_transform([*TEXTS, ""])
    assert_same_rows(TextVectorizer().fit_transform(form([*TEXTS, None])), expected)


def test_a_frames_columns_are_joined_and_remembered():
    frame = pd.DataFrame({"subject": Y, "body": TEXTS, "notes": np.nan})
    vectorizer = TextVectorizer()
    X = vectorizer.fit_transform(frame)
    assert_same_rows(vectorizer.transform(frame.subject + "\n" + frame.body), X)
    later = frame.assign(id=1).rename(columns={"body": "Body"}).iloc[:, ::-1]
    assert_same_rows(vectorizer.transform(later), X)
    with pytest.raises(ValueError, match="no column 'body'"):
        vectorizer.transform(frame.drop(columns="body"))
    assert not hasattr(vectorizer.fit(TEXTS), "feature_names_in_")


def test_it_works_in_a_column_transformer():
    frame = pd.DataFrame({"body": TEXTS, "size": np.arange(len(Y))})
    columns = make_column_transformer((TextVectorizer(), ["body"]), remainder="passthrough")
    assert make_pipeline(columns, RareSVC()).fit(frame, Y).score(frame, Y) == 1
    assert "textvectorizer__refund" in columns.get_feature_names_out()


@pytest.mark.parametrize(
    ("X", "words"),
    [
        ("one text", "Put it in a list"),
        (["a", b"b"], "Row 1 of X .* Decode it"),
        (["a", 3], "Row 1 of X is not a text but the int 3"),
        ([["a", "b"]], "one string for each row"),
        (pd.DataFrame({"text": ["a"], "id": [7]}), "Row 0 of the column 'id'"),
        ({"text": ["a"]}, "X is a dict"),
        (pl.LazyFrame({"text": ["a"]}), "X is a LazyFrame"),
        (sparse.eye_array(2), "list of texts"),
        (None, "list of texts"),
        ([], "No word is in 2 different texts"),
        (["a", "b", ""], "No word is in 2 different texts"),
        (pd.DataFrame(), "no columns"),
    ],
)
def test_bad_input_is_refused_and_the_earlier_fit_stays(X, words):
    vectorizer = TextVectorizer()
    expected = vectorizer.fit_transform(TEXTS)
    with pytest.raises((TypeError, ValueError), match=words):
        vectorizer.fit(X)
    assert_same_rows(vectorizer.transform(TEXTS), expected)


@pytest.mark.parametrize(
    "params",
    [{"pairs": 2}, {"char_ngrams": "no"}, {"min_df": 0}, {"min_df": 0.1}, {"n_jobs": 0}],
    ids=str,
)
def test_a_bad_parameter_is_named(params):
    with pytest.raises(ValueError, match=next(iter(params))):
        TextVectorizer(**params).fit(TEXTS)


def test_no_texts_an_overlong_text_and_no_fit():
    vectorizer = TextVectorizer().fit(TEXTS)
    assert vectorizer.transform([]).shape == (0, len(vectorizer.get_feature_names_out()))
    with pytest.raises(ValueError, match="16,777,216 characters"):
        vectorizer.transform(["a" * (2**24 + 1)])
    with pytest.raises(NotFittedError):
        clone(vectorizer).transform(TEXTS)


def test_runs_are_for_little_text(monkeypatch):
    def has_runs(**params):
        return "*fund" in TextVectorizer(**params).fit(iter(TEXTS)).get_feature_names_out()

    assert has_runs()
    assert not has_runs(char_ngrams=False)
    monkeypatch.setattr(learning, "LITTLE_TEXT", len("".join(TEXTS)) - 1)
    assert not has_runs()
    assert has_runs(char_ngrams=True)


def test_batches_of_any_size_find_the_terms_of_one_fit():
    vectorizer = TextVectorizer()
    for text in [*TEXTS, "a secret ticket", "a secret ticket"]:
        vectorizer.partial_fit([text])
    expected = TextVectorizer().fit(TEXTS).get_feature_names_out()
    assert_array_equal(vectorizer.get_feature_names_out(), expected)
    assert b"secret" not in pickle.dumps(vectorizer)
    assert len(pickle.dumps(vectorizer)) < 20 * len(expected)


@pytest.mark.parametrize("store", [lambda x: x, copy.deepcopy])
def test_partial_fit_changes_no_earlier_column(store):
    new_texts, _ = make_texts(["crypto", "refund"], 5)
    vectorizer = store(TextVectorizer().fit(TEXTS))
    before = vectorizer.transform(new_texts)
    after = vectorizer.partial_fit(new_texts).transform(new_texts)
    assert_same_rows(after[:, : before.shape[1]], before)
    names = vectorizer.get_feature_names_out().tolist()
    assert "crypto" in names[before.shape[1] :]
    assert len(set(names)) == len(names)
    with pytest.raises(ValueError, match="changed since the first fit"):
        vectorizer.set_params(pairs=False).partial_fit(new_texts)


@pytest.mark.parametrize("case", ["plain", "factors", "recalibrated", "small batch"])
def test_a_classifier_follows_a_growing_vocabulary(case, tmp_path):
    vectorizer = TextVectorizer()
    svc = RareSVC(keep_rows=True, rank=2 if case == "factors" else "auto")
    tagger = make_pipeline(vectorizer, svc).fit(TEXTS, Y)
    if case == "recalibrated":
        checked, y = make_texts(["refund", "parcel", "login"], 40, seed=5)
        svc.recalibrate(vectorizer.transform(checked), y)
    if case == "small batch":
        texts = ["refund zebra", "refund a zebra"]
        svc.partial_fit(vectorizer.partial_fit(texts).transform(texts), ["refund"] * 2)
    for topics in ["crypto", "voucher"], ["cheque", "gift"]:
        texts, y = make_texts(topics, 20, seed=1)
        svc.partial_fit(vectorizer.partial_fit(texts).transform(texts), y)
        save(tagger, tmp_path / "model")
        tagger = load(tmp_path / "model")
        vectorizer, svc = tagger
    assert tagger.score(*make_texts(svc.classes_, 20, seed=2)) > 0.95


def test_a_model_on_a_given_background_follows_it_too():
    vectorizer = TextVectorizer()
    X = vectorizer.fit_transform(TEXTS)
    svc = RareSVC(background=Background.from_data(X), keep_rows=True).fit(X[Y == "refund"])
    for seed, word in enumerate(["chargeback", "reimburse"]):
        texts, _ = make_texts([word], 30, seed)
        svc.partial_fit(vectorizer.partial_fit(texts).transform(texts), np.ones(30, int))
    texts, y = make_texts(["chargeback", "reimburse", "refund", "login"], 20, seed=3)
    scores = pickle.loads(pickle.dumps(svc)).decision_function(vectorizer.transform(texts))
    assert scores[y != "login"].min() > scores[y == "login"].max()
    svc.add_label(vectorizer.transform(texts)[y == "login"], 2)
    assert 2 in svc.classes_


def test_a_vectoriser_that_was_fitted_afresh_is_refused():
    svc = RareSVC(keep_rows=True).fit(TextVectorizer().fit_transform(TEXTS), Y)
    texts, y = make_texts(["crypto", "voucher"], 200)
    with pytest.raises(ValueError, match="features"):
        svc.partial_fit(TextVectorizer().fit_transform(texts), y)


@pytest.mark.parametrize("middle", [[], [TfidfTransformer()]])
def test_a_stored_pipeline_is_whole(middle, tmp_path):
    frame = pd.DataFrame({"body": TEXTS})
    vectorizer = TextVectorizer(pairs=False, min_df=3, n_jobs=2)
    tagger = make_pipeline(vectorizer, *middle, RareSVC(n_nonzero=5)).fit(frame, Y)
    save(tagger, tmp_path / "model")
    trusted = ["fastmoc.TextVectorizer", "fastmoc.RareSVC", "fastmoc.Background"]
    for loaded in (
        load(tmp_path / "model"),
        pickle.loads(pickle.dumps(tagger)),
        skops.io.loads(skops.io.dumps(tagger), trusted=trusted),
    ):
        assert loaded[0].get_params() == vectorizer.get_params()
        assert_array_equal(loaded.predict_proba(frame.assign(id=1)), tagger.predict_proba(TEXTS))


@pytest.mark.parametrize("model", [RareSVC(n_nonzero=5), MomentClassifier(l1=0.01)], ids=repr)
def test_a_file_holds_only_the_terms_that_a_label_uses(model, tmp_path):
    tagger = make_pipeline(TextVectorizer(), model).fit(TEXTS, Y)
    save(tagger, tmp_path / "model")
    loaded = load(tmp_path / "model")
    names = tagger[0].get_feature_names_out()
    is_used = (model.coef_ != 0).any(axis=0)
    assert 0 < is_used.mean() < 0.5
    assert_array_equal(loaded[0].get_feature_names_out(), np.where(is_used, names, ""))
    assert_allclose(loaded.decision_function(TEXTS), tagger.decision_function(TEXTS), atol=1e-12)
    assert loaded[0].transform(TEXTS)[:, ~is_used].nnz == 0

    save(tagger, tmp_path / "model", sample=True)
    assert_array_equal(load(tmp_path / "model")[0].get_feature_names_out(), names)


def test_a_stored_tagger_scores_as_it_did():
    folder = Path(__file__).parents[1] / "io" / "fixtures" / "text_vectorizer"
    table, expected = (pd.read_csv(folder / f"{name}.csv") for name in ("tickets", "expected"))
    tagger = load(folder / "tickets.model")
    unpickled = pickle.loads((folder / "vectorizer.pickle").read_bytes())
    assert_same_rows(unpickled.transform(table), tagger[0].transform(table))
    assert_allclose(tagger.predict_proba(table), expected, rtol=1e-4)


def test_the_manuals_recipe_for_embeddings(monkeypatch):
    """A stand-in for the encoder knows a synonym that the training rows lack."""

    class Encoder:
        def __init__(self, name):
            self.meanings = "refund|reimburse", "parcel|package", "login|password"

        def encode(self, texts, normalize_embeddings):
            return np.array([[bool(re.search(m, x)) for m in self.meanings] for x in texts], float)

    module = SimpleNamespace(SentenceTransformer=Encoder)
    monkeypatch.setitem(sys.modules, "sentence_transformers", module)
    page = (Path(__file__).parents[2] / "docs" / "texts.md").read_text("utf-8")
    [recipe] = re.findall(r"^```py\n(.*?)^```", page, re.DOTALL | re.MULTILINE)
    names = globals() | {"texts": TEXTS, "topics": Y}
    exec(recipe, names)
    found = names["tagger"].predict(["reimburse", "package", "password"])
    assert found.tolist() == ["refund", "parcel", "login"]
