"""`MomentClassifierCV` against `GridSearchCV`, which refits everything in every fold."""

import warnings
from functools import partial

import numpy as np
import pytest
from scipy import sparse
from sklearn import config_context
from sklearn.metrics import f1_score, get_scorer, make_scorer
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold

from fastmoc import Background, MomentClassifier, MomentClassifierCV
from tests.builders import assert_same, corpus, text, topics

GRID = {"nu": [0.33, 0.77], "ridge": [5.0, 200.0], "hard_negatives": [0, 2]}


def scores_by_candidate(results, prefix=""):
    keys = zip(*(results[prefix + name] for name in GRID), strict=True)
    return dict(zip(keys, results["mean_test_score"], strict=True))


@pytest.mark.parametrize(
    ("n_labels", "scoring"),
    [
        (1, "average_precision"),
        (1, "roc_auc"),
        (1, "neg_log_loss"),
        (3, "average_precision"),
        (3, "f1_macro"),
    ],
)
def test_scores_are_those_of_independent_fits_on_each_fold(n_labels, scoring):
    X, Y = corpus(450, 120, n_labels, signal=0.12)
    shared, y = {"scoring": scoring, "cv": KFold(3)}, Y.squeeze()
    model = MomentClassifierCV(**GRID, **shared, tol=1e-9).fit(X, y)
    peer = GridSearchCV(MomentClassifier(tol=1e-9), GRID, **shared).fit(X, y)
    expected = scores_by_candidate(peer.cv_results_, "param_")
    assert scores_by_candidate(model.cv_results_) == pytest.approx(expected, abs=1e-3)
    assert model.best_params_ == peer.best_params_
    assert model.best_score_ == pytest.approx(peer.best_score_, abs=1e-3)
    assert_same(model.decision_function(X), peer.decision_function(X), 1e-6)


@pytest.mark.parametrize(
    "scoring", ["roc_auc", "average_precision", get_scorer("roc_auc")], ids=str
)
def test_a_weighted_fold_scores_as_a_fit_that_never_saw_it(scoring):
    X, y = text(450, 120, signal=0.12)
    weights, train, test = np.arange(450) % 3, np.arange(300), np.arange(300, 450)
    params = {"nu": 0.33, "ridge": 15.0, "hard_negatives": 2, "tol": 1e-9}
    model = MomentClassifierCV(**params, scoring=scoring, cv=[(train, test)]).fit(X, y, weights)
    blind = MomentClassifier(**params).fit(X[train], y[train], weights[train])
    expected = get_scorer(scoring)(blind, X[test], y[test], sample_weight=weights[test])
    assert model.best_score_ == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("is_alone", [False, True])
def test_labels_unrelated_to_the_rows_score_as_chance(is_alone):
    X, y = text(2000, 4000, signal=0.0)
    model = MomentClassifierCV(
        scoring="roc_auc", background=Background.from_data(X) if is_alone else None
    )
    model.fit(*([X[y == 1]] if is_alone else [X, y]))
    assert np.abs(model.cv_results_["mean_test_score"] - 0.5).max() < 0.08


def test_groups_keep_copies_on_one_side():
    X, y = text(500, 4000, share=0.2, signal=0.0)
    groups = np.tile(np.arange(500), 3)
    leaky = MomentClassifierCV(scoring="roc_auc").fit(X[groups], y[groups])
    model = MomentClassifierCV(scoring="roc_auc", cv=GroupKFold(3))
    assert model.fit(X[groups], y[groups], groups=groups).best_score_ < 0.62
    assert leaky.best_score_ > 0.8


@pytest.mark.parametrize("scoring", ["average_precision", "accuracy"])
def test_multiclass_and_threads(scoring):
    X, codes = topics()
    y = np.array(list("dcba"))[codes]
    serial, threaded = (
        MomentClassifierCV(**GRID, scoring=scoring, n_jobs=n).fit(X, y) for n in (1, 3)
    )
    assert serial.best_score_ > 0.9
    assert_same(threaded.cv_results_["mean_test_score"], serial.cv_results_["mean_test_score"], 0)


def test_the_refitted_model_does_all_that_a_classifier_does():
    X, Y = corpus(n_labels=3, signal=0.15)
    model = MomentClassifierCV(**GRID, threshold="f1").fit(X, sparse.csr_array(Y[:, :2]))
    plain = MomentClassifier(**model.best_params_, threshold="f1").fit(X, Y[:, :2])
    for each in (model, plain):
        each.add_label(X[Y[:, 2] == 1]).set_threshold(max_fpr=0.05)
    assert_same(model.decision_function(X), plain.decision_function(X), 0)
    assert model.get_params()["nu"] == GRID["nu"]


def test_labels_too_small_for_the_folds_do_not_spoil_the_search():
    X, Y = corpus(n_labels=2)
    padded = np.c_[Y, np.zeros(600), np.arange(600) == 0]
    with pytest.warns(UserWarning, match="Label 2 has no positives"):
        model = MomentClassifierCV(**GRID).fit(X, padded)
    assert model.best_score_ == pytest.approx(MomentClassifierCV(**GRID).fit(X, Y).best_score_)


@pytest.mark.filterwarnings("ignore:The least populated class")
def test_one_positive_cannot_be_cross_validated():
    with pytest.raises(ValueError, match=r"No fold could be scored.*more positives"):
        MomentClassifierCV().fit(text()[0], np.arange(600) == 0)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"nu": []}, "at least one candidate"),
        ({"nu": [0.5, 2]}, "nu must be"),
        ({"ridge": [-1]}, "ridge must be"),
        ({"scoring": "best"}, "scoring"),
        ({"scoring": ["roc_auc", "f1"]}, "scoring"),
        ({"cv": 1}, "n_splits|cv"),
        ({"max_fpr": 0.1, "min_recall": 0.9}, "contradict"),
    ],
)
def test_bad_settings_are_refused(params, message):
    with pytest.raises(ValueError, match=message):
        MomentClassifierCV(**params).fit(*text())


def best_score(scoring, y, weights=None):
    X, _ = text()
    search = MomentClassifierCV(nu=0.5, ridge=15, hard_negatives=0, scoring=scoring)
    return search.fit(X, y, weights).best_score_


def test_a_scorer_judges_the_rare_class_unless_it_names_another():
    y = 1 - text()[1]
    rare, common = (best_score(make_scorer(f1_score, pos_label=name), y) for name in (0, 1))
    assert rare < common
    assert best_score(make_scorer(f1_score), y) == best_score("f1", y) == rare
    for name, expected in (0, rare), (1, common):
        assert best_score(make_scorer(partial(f1_score, pos_label=name)), y) == expected


@pytest.mark.parametrize("is_requested", [True, False])
def test_a_scorer_gets_the_weights_unless_it_declines_them(is_requested):
    y, seen = text()[1], set()

    def metric(truth, predicted, sample_weight=None):
        seen.add(sample_weight is not None)
        return 1.0

    with config_context(enable_metadata_routing=True):
        scorer = make_scorer(metric).set_score_request(sample_weight=is_requested)
        best_score(scorer, y, 1.0 + np.arange(len(y)) % 5)
    assert seen == {is_requested}


def test_a_refit_that_fails_leaves_the_search_as_it_was():
    X, y = text()
    model = MomentClassifierCV(nu=[0.5], hard_negatives=[0], ridge=[15.0]).fit(X, y)
    before = model.best_params_, model.best_score_, model.cv_results_
    # Only the final fit places a threshold, and so only it can fail to.
    model.set_params(nu=[0.9], max_fpr=1e-9)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        with pytest.raises(UserWarning, match="too few negatives"):
            model.fit(X, y)
    assert (model.best_params_, model.best_score_) == before[:2]
    assert model.cv_results_ is before[2]
