"""A pickle holds plain data and names only public classes, so skops can store it too."""

import io
import pickle

import numpy as np
import pandas as pd
import pytest
import skops.io
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline

import fastmoc
from fastmoc import Background, MomentClassifier, RareSVC
from tests.released.data import corpus
from tests.released.pickles import texts

ESTIMATORS = [
    RareSVC(C="cv", cv=2, class_weight={1: 2}, sample_size=0),
    MomentClassifier(max_fpr=0.1, warm_start=True),
    fastmoc.MomentClassifierCV(nu=(0.3, 0.5), ridge=15, hard_negatives=0, cv=2),
    fastmoc.KernelMomentClassifier(n_landmarks=20),
    fastmoc.EvidenceSVC(C=1.0, gamma=0.3),
    fastmoc.EvidenceOneClassSVM(gamma=0.05),
]


def through_skops(obj, *trusted):
    content = skops.io.dumps(obj)
    assert set(skops.io.get_untrusted_types(data=content)) == set(trusted)
    return skops.io.loads(content, trusted=list(trusted))


def classes_named_by(content):
    names = set()

    class Unpickler(pickle.Unpickler):
        def find_class(self, module, name):
            names.add(f"{module}.{name}")
            return super().find_class(module, name)

    Unpickler(io.BytesIO(content)).load()
    return {name for name in names if name.startswith("fastmoc")}


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=lambda each: type(each).__name__)
def test_a_text_pipeline_goes_through_skops_and_pickle(estimator):
    X, Y, test = texts()
    pipeline = make_pipeline(TfidfVectorizer(), clone(estimator)).fit(X[:150], Y[:150, 0])
    scores = pipeline.decision_function(test)  # Scoring fills caches, which must stay behind.
    ours = {f"fastmoc.{type(estimator).__name__}"}
    ours |= {"fastmoc.Background"} if hasattr(pipeline[-1], "background_") else set()
    assert classes_named_by(pickle.dumps(pipeline)) == ours
    for copy in (through_skops(pipeline, *ours), pickle.loads(pickle.dumps(pipeline))):
        assert_array_equal(copy.decision_function(test), scores)
        assert_array_equal(copy.predict(test), pipeline.predict(test))
        assert copy[-1].get_params() == estimator.get_params()


def test_a_tagger_from_skops_stays_in_service():
    data = corpus()
    Y = pd.DataFrame(data.Y[:, :2], columns=["art", "law"])
    model = RareSVC(background=Background.from_data(data.X), keep_rows=True).fit(data.X, Y)
    loaded = through_skops(model, "fastmoc.RareSVC", "fastmoc.Background")
    assert loaded.background is loaded.background_
    for each in (model, loaded):
        each.add_label(data.positives(2), "late").set_threshold("f1")
    for copy in (loaded, through_skops(loaded, "fastmoc.RareSVC", "fastmoc.Background")):
        assert copy.label_names_.tolist() == ["art", "law", "late"]
        assert_array_equal(copy.decision_function(data.test), model.decision_function(data.test))


def test_a_pickle_from_a_later_release_is_refused():
    state = Background.from_data(np.eye(3)).__getstate__()
    state["_record"]["version"] = 99
    with pytest.raises(ValueError, match=r"newer fastmoc.*Upgrade"):
        Background.__new__(Background).__setstate__(state)
