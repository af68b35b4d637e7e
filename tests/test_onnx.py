import runpy
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx.checker import check_model
from onnxruntime import InferenceSession
from scipy import sparse
from skl2onnx import to_onnx
from skl2onnx.common.data_types import FloatTensorType, StringTensorType
from sklearn import ensemble
from sklearn.calibration import CalibratedClassifierCV
from sklearn.exceptions import NotFittedError
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import StandardScaler

import fastmoc.onnx
from fastmoc import Background, MomentClassifier, MomentClassifierCV, RareSVC, TextVectorizer
from tests.released.data import corpus, hashed, table
from tests.released.pickles import texts

ESTIMATORS = {
    "svc": RareSVC,
    "moment": MomentClassifier,
    "search": lambda **params: MomentClassifierCV(nu=0.5, hard_negatives=0, cv=2, **params),
}


def run(model, X, target_opset=None, **options):
    graph = to_onnx(model, X[:1], options=options or None, target_opset=target_opset)
    check_model(graph, full_check=True)
    return InferenceSession(graph.SerializeToString()).run(None, {"X": X})


def assert_converts(model, X, **options):
    labels, probabilities = run(model, X, zipmap=False, **options)
    expected = model.predict(X)
    assert_array_equal(labels, expected.toarray() if sparse.issparse(expected) else expected)
    assert len(np.unique(labels)) > 1
    assert probabilities.dtype == X.dtype
    assert_allclose(probabilities, model.predict_proba(X), rtol=0, atol=1e-6)


@pytest.mark.parametrize("target", ["y", "classes", "Y"])
@pytest.mark.parametrize("kind", ESTIMATORS)
def test_labels_and_probabilities(kind, target):
    data = corpus()
    model = ESTIMATORS[kind]().fit(data.X, getattr(data, target))
    assert_converts(model, data.test.toarray().astype(np.float32))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("target", ["y", "classes"])
def test_columns_far_from_zero_and_rows_far_from_the_data(target, dtype):
    data = table()
    model = MomentClassifier().fit(data.X + 1e5, getattr(data, target))
    assert_converts(model, (np.r_[data.test, data.test * 1e6] + 1e5).astype(dtype), target_opset=13)


@pytest.mark.parametrize(
    "classes", [(0, 1), (1, -1), ("usual", "rare"), (7.0, 2**40), (False, True)]
)
def test_the_threshold_goes_with_either_rare_class(classes):
    X, Y, test = table()
    model = MomentClassifier().fit(X, np.array(classes)[Y[:, 0]])
    usual = model.predict(test)
    assert (model.set_threshold(max_fpr=0.3).predict(test) != usual).any()
    assert_converts(model, test)
    scores = run(model, test, zipmap=False, raw_scores=True)[1]
    assert_allclose(scores, np.outer(model.decision_function(test), [-1, 1]), atol=1e-9)


@pytest.mark.filterwarnings("ignore:.*has no positives")
def test_wide_rows_with_added_and_unlearnt_labels():
    data = hashed(corpus(), 2**17)
    model = MomentClassifier(background=Background.from_data(data.X[:300]), threshold="f1")
    model.fit(data.X, sparse.csr_array(data.Y * [1, 0, 1])).add_label(data.positives(1), "late")
    assert_converts(model, data.test.toarray())
    assert to_onnx(model, data.test[:1].toarray(), options={"zipmap": False}).ByteSize() < 20_000


@pytest.mark.parametrize("target", ["y", "classes", "Y"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_by_default_probabilities_come_as_a_dict_for_each_row(target, dtype):
    data = table()
    model, X = MomentClassifier().fit(data.X, getattr(data, target)), data.test.astype(dtype)
    labels, dicts = run(model, X)
    assert_array_equal(labels, model.predict(X))
    probabilities = [[row[name] for name in model.classes_.tolist()] for row in dicts]
    assert_allclose(probabilities, model.predict_proba(X), atol=1e-6)
    assert_allclose(run(model, X, zipmap="columns")[1:], model.predict_proba(X).T, atol=1e-6)


def test_named_labels_and_numbered_classes():
    data = table()
    model = MomentClassifier().fit(data.X, np.where(data.y, "rare", "usual"))
    numbers = run(model, data.test, zipmap=False, nocl=True)[0]
    assert_array_equal(model.classes_[numbers], model.predict(data.test))
    X = data.test.astype(np.float32)
    labels, dicts = run(model.add_label(data.positives(1), "late"), X)
    assert_array_equal(labels, model.predict(X))
    assert_allclose([row["late"] for row in dicts], model.predict_proba(X)[:, 1], atol=1e-6)


def test_a_tagger_whose_labels_were_looked_after():
    data = table()
    model = RareSVC().fit(data.X, pd.DataFrame(data.Y, columns=["art", "law", "sea"]))
    model.remove_label("art").add_label(data.positives(0), "late")
    X = data.test.astype(np.float32)
    assert_converts(model.set_threshold(min_recall=0.8, label="sea"), X)
    labels, dicts = run(model, X)
    assert_array_equal(labels, model.predict(X))
    by_name = [[row[name] for name in ("law", "sea", "late")] for row in dicts]
    assert_allclose(by_name, model.predict_proba(X), atol=1e-6)
    labels, dicts = run(model.remove_label("late").remove_label("law"), X)
    assert_array_equal(labels, model.predict(X))
    assert_allclose([[row[0]] for row in dicts], model.predict_proba(X), atol=1e-6)


def test_two_classes_that_are_left_of_more():
    data = table()
    model = RareSVC().fit(data.X, data.classes).remove_label("art").remove_label("sea")
    assert_converts(model, data.test)


def test_a_pipeline_of_numbers():
    data = table()
    assert_converts(
        make_pipeline(StandardScaler(), MomentClassifier()).fit(data.X, data.y), data.test
    )


def run_on_text(pipeline, texts, **own):
    options = {id(pipeline[0]): {"locale": "C", **own}, id(pipeline[1]): {"zipmap": False}}
    graph = to_onnx(pipeline, initial_types=[("X", StringTensorType([None, 1]))], options=options)
    session = InferenceSession(graph.SerializeToString())
    return session.run(None, {"X": np.array(texts)[:, None]})


def accented_texts():
    """With capitals outside ASCII, single letters and repeated words."""
    X, Y, test = texts()
    X, test = (
        [f"É{text.replace(' ', ' a é', 3)} {text[:9]}" for text in each] for each in (X, test)
    )
    return X, Y, test


@pytest.mark.parametrize("vectoriser", [TfidfVectorizer, CountVectorizer])
@pytest.mark.parametrize("options", [{}, {"ngram_range": (1, 2)}, {"token_pattern": r"\S+"}])
def test_words_are_cut_as_scikit_learn_cuts_them(vectoriser, options):
    X, Y, test = accented_texts()
    pipeline = make_pipeline(vectoriser(**options), MomentClassifier()).fit(X, Y)
    assert_allclose(run_on_text(pipeline, test)[1], pipeline.predict_proba(test), atol=1e-5)


AWKWARD = [
    "İSTANBUL İZMİR BİLGİ KEDİ",
    "stanbul istanbul zmi bi kedi caf na ve",
    "Café naïve x² ٣٤ snake_case STRAẞE",
    "a\xa0b c\u2003de\u0301f it's # 42 数据",
    "",
    "the",
    "?!",
]


def assert_reads_alike(vectoriser, seen, unseen, **options):
    pipeline = make_pipeline(vectoriser, MomentClassifier())
    pipeline.fit([*seen, "other words"] * 10, ([1] + [0] * len(seen)) * 10)
    for batch in unseen, [""]:
        probabilities = run_on_text(pipeline, batch, **options)[1]
        assert_allclose(probabilities, pipeline.predict_proba(batch), rtol=1e-4)


@pytest.mark.parametrize("seen", [AWKWARD[1:2], AWKWARD[1:]], ids=["ascii", "unicode"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"lowercase": False},
        {"ngram_range": (1, 2), "binary": True},
        {"ngram_range": (1, 3), "vocabulary": ["bi", "zmi bi lgi", "kedi"]},
        {"ngram_range": (1, 2), "vocabulary": ["kedi", "stanbul"]},
        {"stop_words": "english"},
        {"token_pattern": r"(?u)\b\w+\b", "ngram_range": (1, 2)},
        {"token_pattern": r"\w{3,}"},
        {"token_pattern": r"[a-z']+"},
        {"token_pattern": r"(?u)\b[a-zA-Z]{2,}\b"},
        {"token_pattern": r"\b[^\W\d]+\b"},
    ],
    ids=str,
)
def test_awkward_texts_give_the_models_answers(options, seen):
    assert_reads_alike(CountVectorizer(**options), seen, AWKWARD)


def test_the_remedies_for_greek_and_for_other_patterns_work():
    greek = ["ΚΑΛΟΣ ΚΑΙΡΟΣ".lower(), "ΚΑΚΟΣ ΔΡΟΜΟΣ".lower()]
    assert_reads_alike(TfidfVectorizer(lowercase=False), greek, greek)
    tags = ["#ÉTÉ now", "#winter then"]
    assert_reads_alike(TfidfVectorizer(token_pattern=r"#\w+"), tags, tags, tokenexp=r"#\pL+")


def test_each_vectoriser_is_mended_once_under_an_ensemble():
    X, Y, test = accented_texts()
    words = make_union(CountVectorizer(), TfidfVectorizer(token_pattern=r"\w+"))
    bag = ensemble.BaggingClassifier(MomentClassifier(), 2, random_state=0)
    pipeline = make_pipeline(words, bag).fit(X, Y[:, 0])
    options = {kind: {"locale": "C"} for kind in (CountVectorizer, TfidfVectorizer)}
    batch = np.array(test)[:, None]
    graph = to_onnx(pipeline, batch[:1], options=options | {id(bag): {"zipmap": False}})
    probabilities = InferenceSession(graph.SerializeToString()).run(None, {"X": batch})[1]
    assert_allclose(probabilities, pipeline.predict_proba(test), atol=1e-5)


def test_our_own_vectoriser_is_refused_with_a_remedy():
    X, Y, test = texts()
    pipeline = make_pipeline(TextVectorizer(), RareSVC()).fit(X, Y)
    with pytest.raises(ValueError, match=r"TextVectorizer.*TfidfVectorizer"):
        to_onnx(pipeline, np.array(test)[:1, None])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"sublinear_tf": True}, "sublinear_tf"),
        ({"analyzer": "char", "ngram_range": (2, 3)}, "analyzer='word'"),
        ({"stop_words": "english", "ngram_range": (1, 2)}, "stop_words"),
        ({"token_pattern": r"\w+(?=\s)"}, "token_pattern"),
        ({"token_pattern": r"é(\w+)"}, "token_pattern"),
        ({"token_pattern": r"\b\S+\b"}, "token_pattern"),
        ({"token_pattern": r"\b[a-z]+"}, "token_pattern"),
        ({"token_pattern": r"\b[a-z]+\b", "ngram_range": (1, 2)}, "token_pattern"),
        ({"token_pattern": r"[^é]+", "ngram_range": (1, 2)}, "token_pattern"),
        ({"vocabulary": ["a", "καλος"]}, "final sigma"),
        ({"vocabulary": ["a", "καλοσ"]}, "final sigma"),
        ({"vocabulary": ["a", "İyi".lower()], "token_pattern": r"\S+"}, "dotted i"),
    ],
)
def test_a_vectoriser_that_skl2onnx_gets_wrong_is_refused(options, cause):
    X, Y, test = accented_texts()
    pipeline = make_pipeline(TfidfVectorizer(**options), MomentClassifier()).fit(X, Y)
    with pytest.raises(ValueError, match=cause):
        run_on_text(pipeline, test)


@pytest.mark.parametrize(
    "wrap",
    [
        OneVsRestClassifier,
        lambda model: ensemble.AdaBoostClassifier(model, n_estimators=2),
        lambda model: ensemble.VotingClassifier([("a", model)], flatten_transform=False),
        lambda model: ensemble.StackingClassifier([("a", RareSVC())], model, cv=2),
    ],
)
def test_a_wrapper_that_would_lose_the_threshold_is_refused(wrap):
    data = table()
    with pytest.raises(ValueError, match="ignores the thresholds"):
        run(wrap(RareSVC(max_fpr=0.2)).fit(data.X, data.y), data.test.astype("f4"), zipmap=False)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda model: CalibratedClassifierCV(model, cv=2),
        lambda model: GridSearchCV(model, {"C": [1.0]}, cv=2),
        lambda model: ensemble.BaggingClassifier(model, 2, random_state=0),
    ],
)
def test_other_wrappers_give_their_answers(wrap):
    data = table()
    assert_converts(wrap(RareSVC(max_fpr=0.2)).fit(data.X, data.y), data.test.astype("f4"))


def test_the_classes_can_be_a_third_output():
    data = table()
    model = RareSVC().fit(data.X, data.classes)
    outputs = run(model, data.test, zipmap=False, output_class_labels=True)
    assert_array_equal(outputs[2], model.classes_)


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_a_pipeline_from_raw_text(kind):
    X, Y, test = texts()
    pipeline = make_pipeline(TfidfVectorizer(), ESTIMATORS[kind](threshold=0.2)).fit(X, Y)
    labels, probabilities = run_on_text(pipeline, test)
    assert_array_equal(labels, pipeline.predict(test))
    assert_allclose(probabilities, pipeline.predict_proba(test), rtol=0, atol=1e-5)


def test_a_model_too_large_is_refused_before_its_weights_are_made():
    width, n_labels = 2**20, 256
    background = Background(np.zeros(width), np.ones(width), np.zeros((width, 0)), 1000)
    X = sparse.eye_array(n_labels, width, format="csr")
    model = MomentClassifier(background=background).fit(X[:2])
    many = fastmoc.model.labels.LabelEncoding("multilabel", np.arange(n_labels))
    model.model_ = model.model_.select(np.zeros(n_labels, int), many)
    with pytest.raises(ValueError, match=r"too large for ONNX.*256 labels by 1,048,576 features"):
        to_onnx(model, initial_types=[("X", FloatTensorType([None, width]))])


def test_what_cannot_be_converted_is_refused():
    X, Y, test = table()
    model = MomentClassifier().fit(X, Y[:, 0])
    with pytest.raises(ValueError, match=r"shape \[None, 10\]"):
        run(model, test[:, :9])
    with pytest.raises(ValueError, match="target_opset of 13"):
        run(model, test, target_opset=12)
    with pytest.raises(NotFittedError):
        run(MomentClassifier(), test)
    dates = np.array(["2020-01-01", "2021-01-01"], "datetime64[D]")[Y[:, 0]]
    with pytest.raises(ValueError, match="Number the classes"):
        run(model.fit(X, dates), test, zipmap=False)


@pytest.mark.parametrize("package", ["onnx", "skl2onnx"])
def test_without_the_extra_the_error_names_it(monkeypatch, package):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(ImportError, match=r"pip install '\.\[onnx\]'"):
        runpy.run_path(fastmoc.onnx.__file__)
