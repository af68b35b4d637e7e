"""`save` and `load` hold a text pipeline, without pickle."""

import json
import runpy
import zipfile

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.feature_extraction.text import (
    ENGLISH_STOP_WORDS,
    CountVectorizer,
    HashingVectorizer,
    TfidfTransformer,
    TfidfVectorizer,
)
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer

from fastmoc import KernelMomentClassifier, MomentClassifier, RareSVC, load, save
from fastmoc.io import vectorizer

pytestmark = pytest.mark.filterwarnings("error")
RNG = np.random.default_rng(0)
Y = np.arange(200) % 5 == 0
WORDS = ["the", "Café", "naïve", "数据", "order", "help", "of", "a\0b", "x1"]
TEXTS = [" ".join(RNG.choice(WORDS, 6)) + " refund" * int(y) for y in Y]


@pytest.mark.parametrize(
    "steps",
    [
        [TfidfVectorizer(sublinear_tf=True, min_df=2, ngram_range=(1, 2)), RareSVC()],
        [TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 4), dtype=np.float32), RareSVC()],
        [TfidfVectorizer(use_idf=False, norm="l1", stop_words="english"), MomentClassifier()],
        [TfidfVectorizer(smooth_idf=False, strip_accents="unicode", max_features=5), RareSVC()],
        [TfidfVectorizer(vocabulary={"refund": 1, "help": 0}), RareSVC()],
        [CountVectorizer(binary=True, lowercase=False), KernelMomentClassifier(n_landmarks=20)],
        [CountVectorizer(), TfidfTransformer(sublinear_tf=True), RareSVC()],
        [HashingVectorizer(n_features=2**12), TfidfTransformer(), RareSVC()],
        [HashingVectorizer(), RareSVC()],
    ],
    ids=lambda steps: str(steps[0])[:40],
)
def test_a_loaded_pipeline_is_the_saved_one(steps, tmp_path):
    pipeline = make_pipeline(*steps).fit(TEXTS, Y)
    save(pipeline, tmp_path / "model")
    loaded = load(tmp_path / "model")
    np.testing.assert_array_equal(
        loaded.decision_function(TEXTS), pipeline.decision_function(TEXTS)
    )
    assert list(loaded.named_steps) == list(pipeline.named_steps)
    assert [step.get_params() for step in loaded] == [step.get_params() for step in pipeline]
    other = [text + " novel" for text in TEXTS]
    np.testing.assert_array_equal(
        loaded.fit(other, Y)[-1].decision_function(loaded[:-1].transform(other)),
        clone(pipeline).fit(other, Y).decision_function(other),
    )


def test_a_set_of_stop_words_is_kept_as_a_list(tmp_path):
    pipeline = make_pipeline(TfidfVectorizer(), RareSVC()).fit(TEXTS, Y)
    save(pipeline.set_params(tfidfvectorizer__stop_words=ENGLISH_STOP_WORDS), tmp_path / "model")
    assert load(tmp_path / "model")[0].stop_words == sorted(ENGLISH_STOP_WORDS)


class Stemming(TfidfVectorizer):
    pass


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ([TfidfVectorizer(preprocessor=str.upper), RareSVC()], "preprocessor .* a function"),
        ([TfidfVectorizer(analyzer=str.split), RareSVC()], "analyzer .* a function"),
        ([Stemming(), RareSVC()], "'stemming', a Stemming"),
        ([TfidfVectorizer(), Normalizer(), RareSVC()], "'normalizer', a Normalizer"),
        ([TfidfVectorizer(), LogisticRegression()], "last step, not a LogisticRegression"),
    ],
)
def test_what_cannot_be_stored_is_refused_by_name(steps, message, tmp_path):
    with pytest.raises(TypeError, match=message):
        save(make_pipeline(*steps).fit(TEXTS, Y), tmp_path / "model")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "damage",
    [
        lambda step: step["terms"].pop(),
        lambda step: step["terms"].__setitem__(0, step["terms"][1]),
        lambda step: step["parameters"].update(input="filename"),
        lambda step: step["parameters"].update(dtype="object"),
        lambda step: step["parameters"].update(tokenizer="os.system"),
        lambda step: step["parameters"].update(token_pattern="("),
        lambda step: step["parameters"].update(novel=1),
        lambda step: step.update(kind="Popen"),
        lambda step: step.pop("idf"),
    ],
)
def test_a_damaged_vectoriser_is_refused(damage, tmp_path):
    save(make_pipeline(TfidfVectorizer(), RareSVC()).fit(TEXTS, Y), tmp_path / "model")
    with zipfile.ZipFile(tmp_path / "model") as old, zipfile.ZipFile(tmp_path / "bad", "w") as new:
        manifest = json.loads(old.read("fastmoc.json"))
        damage(manifest["text"]["vectorizer"])
        new.writestr("fastmoc.json", json.dumps(manifest))
        for name in old.namelist()[1:]:
            new.writestr(name, old.read(name))
    with pytest.raises(ValueError, match=r"is damaged|cannot build"):
        load(tmp_path / "bad")


def test_counts_are_saved_where_a_long_has_32_bits(monkeypatch):
    """As on Windows."""
    dtype = np.dtype
    monkeypatch.setattr(np, "dtype", lambda code: dtype({"l": "i", "L": "I"}.get(code, code)))
    assert {"int32", "int64", "uint64"} < set(runpy.run_path(vectorizer.__file__)["_DTYPES"])
