"""scikit-learn's checks, and its tools around the classifier."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn
from scipy import sparse
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.feature_selection import RFE, SelectFromModel
from sklearn.metrics import f1_score, make_scorer
from sklearn.model_selection import GridSearchCV, cross_val_score, cross_validate
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    parametrize_with_checks,
)

from fastmoc import Background, MomentClassifier, MomentClassifierCV, RareSVC
from tests.builders import LINEAR, TIGHT, assert_same, corpus, models, table, text, topics

CHECKED = [
    MomentClassifier(tol=1e-11),
    MomentClassifier(C=1.0, tol=1e-11),
    MomentClassifierCV(tol=1e-11),
    RareSVC(),
]


# The checks draw labels at random, and are told so.
@pytest.mark.filterwarnings("ignore:For label .* the background's mean lies among")
@pytest.mark.filterwarnings("ignore:The positives of label .* have the same mean")
@parametrize_with_checks(CHECKED)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore:For label .* the background's mean lies among")
def test_column_names_are_checked_as_scikit_learn_does():
    check_dataframe_column_names_consistency("MomentClassifier", MomentClassifier())


@LINEAR
def test_pipeline_from_text_to_string_labels(kind):
    documents = ["win cash now", "cash prize inside", "claim your cash prize"]
    documents += [
        f"{a} {b}" for a in ("meeting", "lunch", "report") for b in ("now", "at noon", "due")
    ]
    pipeline = make_pipeline(TfidfVectorizer(), kind())
    pipeline.fit(documents, ["spam"] * 3 + ["work"] * 9)
    assert pipeline.predict(["win your cash prize", "lunch at noon"]).tolist() == ["spam", "work"]


@pytest.mark.parametrize("rare", ["a", "z"])
def test_scorers_work_wherever_the_rare_class_sorts(rare):
    X, y = text()
    names = np.where(y == 1, rare, "m")
    scoring = {"auc": "roc_auc", "f1": make_scorer(f1_score, pos_label=rare), "log": "neg_log_loss"}
    by_name = cross_validate(MomentClassifier(), X, names, cv=3, scoring=scoring)
    by_number = cross_validate(MomentClassifier(), X, y, cv=3, scoring=scoring | {"f1": "f1"})
    for key in ("test_auc", "test_f1", "test_log"):
        assert_same(by_name[key], by_number[key])
    assert by_name["test_auc"].min() > 0.95


def test_grid_search_prefers_the_better_model():
    X, y = text(signal=0.15)
    grid = {"n_nonzero": [1, 30], "nu": [0.5, 0.9]}
    search = GridSearchCV(MomentClassifier(), grid, scoring="roc_auc", cv=3, error_score="raise")
    assert search.fit(X, y).best_params_["n_nonzero"] == 30


def test_feature_selectors_read_the_weights():
    X, y = text()
    selector = SelectFromModel(MomentClassifier(n_nonzero=10), threshold=1e-12).fit(X, y)
    assert selector.transform(X).shape == (len(y), 10)
    eliminator = RFE(MomentClassifier(), n_features_to_select=10, step=0.3).fit(X, y)
    assert (eliminator.support_ & selector.get_support()).sum() >= 7


@LINEAR
def test_meta_estimators_accept_it(kind):
    X, y = topics()
    for wrapper in (OneVsRestClassifier, CalibratedClassifierCV):
        assert cross_val_score(wrapper(kind()), X, y, cv=2).min() > 0.85


def test_weights_are_routed():
    X, y = table()
    weights = np.arange(len(y)) % 3
    with sklearn.config_context(enable_metadata_routing=True):
        routed = make_pipeline(MomentClassifier().set_fit_request(sample_weight=True))
        routed.fit(X, y, sample_weight=weights)
    assert_same(routed[0].coef_, MomentClassifier().fit(X, y, weights).coef_)


@pytest.mark.parametrize("data", [text(), topics(), corpus(n_labels=3)])
@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
@LINEAR
def test_a_copy_scores_and_changes_like_the_original(kind, data, duplicate):
    X, y = data
    model = kind(keep_rows=duplicate is not copy.deepcopy).fit(X, y)
    twin = duplicate(model)
    assert_same(twin.decision_function(X), model.decision_function(X), 0)
    positives = text(seed=7)[0][text(seed=7)[1] == 1]
    assert_same(twin.add_label(positives).coef_, model.add_label(positives).coef_, 0)


def test_clone_shares_the_background():
    background = Background.from_data(text()[0])
    assert clone(MomentClassifier(background=background)).background is background


def test_data_frames_and_series():
    X, y = table()
    frame = pd.DataFrame(X, columns=list("abcdefgh"), index=np.arange(len(y))[::-1])
    labels = pd.Series(np.where(y == 1, "yes", "no"), index=frame.index, dtype="category")
    model = MomentClassifier().fit(frame, labels, pd.Series(np.ones(len(y))))
    assert model.feature_names_in_.tolist() == list("abcdefgh")
    assert_same(model.decision_function(frame), MomentClassifier().fit(X, y).decision_function(X))
    assert not hasattr(model.fit(X, y), "feature_names_in_")


@pytest.mark.parametrize(
    ("kind", "params"),
    models(
        [
            {},
            {"C": 0.1},
            {"l1": 0.005},
            {"n_nonzero": 20},
            {"hard_negatives": 2},
            {"max_fpr": 0.05},
            {"min_recall": 0.8},
            {"threshold": "f1"},
        ],
        {},
        {"threshold": "f1"},
    ),
)
@pytest.mark.parametrize("width", [60, 2000], ids=["few columns", "few rows"])
def test_weights_are_repeated_rows(kind, params, width):
    X, y = text(130, width, share=0.25)
    counts = np.random.default_rng(0).choice([0, 1, 3], len(y))
    repeated = np.random.default_rng(0).permutation(np.arange(len(y)).repeat(counts))
    weighted = kind(**params, **TIGHT).fit(X, y, counts)
    plain = kind(**params, **TIGHT).fit(X[repeated], y[repeated])
    assert weighted.background_.n_samples == plain.background_.n_samples == counts[y == 0].sum()
    assert_same(weighted.background_.mean, plain.background_.mean)
    assert_same(weighted.background_.diag, plain.background_.diag)
    assert_same(weighted.decision_function(X), plain.decision_function(X), 1e-4)
    assert_same(weighted.predict_proba(X), plain.predict_proba(X), 1e-4)


def test_sparse_predictions_follow_the_configured_interface():
    X, Y = corpus(n_labels=3)
    model = MomentClassifier().fit(X, sparse.csr_array(Y))
    assert isinstance(model.predict(X), sparse.csr_matrix)
    if "sparse_interface" in sklearn.get_config():
        with sklearn.config_context(sparse_interface="sparray"):
            assert isinstance(model.predict(X), sparse.csr_array)
