"""A label that gains little over w = 0 is still solved, and its C is measured."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, log_loss, roc_auc_score
from sklearn.svm import LinearSVC

from benchmarks.logs import access_log, click_log
from fastmoc import MomentClassifier, RareSVC
from tests.builders import Problem, table
from tests.training.test_svc import Objective

N_TRAIN = 40_000


@pytest.mark.parametrize("fields", [(10, 10, 10), (50, 200), (7, 30, 100, 3000)])
def test_clicks_rank_as_well_as_under_logistic_regression(fields):
    shortfalls = []
    for seed in range(3):
        X, y = click_log(2 * N_TRAIN, fields, seed=seed)
        models = RareSVC(), LogisticRegression(solver="liblinear")
        scores = (m.fit(X[:N_TRAIN], y[:N_TRAIN]).decision_function(X[N_TRAIN:]) for m in models)
        ours, peer = (roc_auc_score(y[N_TRAIN:], each) for each in scores)
        shortfalls.append(peer - ours)
    assert np.mean(shortfalls) < 0.01


def test_a_log_too_large_to_mine_whole_gets_a_cost_near_the_best():
    shortfalls = []
    for seed in range(4):
        X, y = click_log(300_000, (10, 10, 10), seed=seed)
        models = RareSVC(), RareSVC(C=0.02)
        scores = (m.fit(X[:200_000], y[:200_000]).decision_function(X[200_000:]) for m in models)
        measured, best = (roc_auc_score(y[200_000:], each) for each in scores)
        shortfalls.append(best - measured)
    assert np.mean(shortfalls) < 0.005


@given(seed=st.integers(0, 99), tol=st.sampled_from([0.3, 0.05, 0.01]))
@settings(max_examples=10)
def test_the_gap_of_an_svc_bounds_the_share_of_the_gain_that_is_missed(seed, tol):
    X, y = click_log(5000, (6, 9), base=-3.5, seed=seed)
    model = RareSVC(tol=tol).fit(X, y)
    objective = Objective.of(model, X, y)
    exact = RareSVC(C=model.C_, level=model.level_, tol=1e-9).fit(X, y)
    at_zero, least = objective.at(np.zeros(X.shape[1])), objective.at(exact.coef_[0])
    assert at_zero - least < 0.2 * at_zero
    missed = objective.at(model.coef_[0]) - least
    assert missed / (2 * (at_zero - least)) <= model.dual_gap_ <= tol


@pytest.mark.parametrize("l1", [0.0, 0.5])
def test_so_does_that_of_the_moment_model(l1):
    X, y = table(3000, 6, 1000, distance=0.1)
    model = MomentClassifier(C=0.05, l1=l1, tol=0.05).fit(X, y)
    problem = Problem.of(model.background_, X[y == 1])
    at_zero, least = problem.objective(np.zeros(6), C=0.05), problem.optimum(C=0.05, l1=l1)[0]
    assert at_zero - least < 0.1 * at_zero
    missed = problem.objective(model.coef_[0], C=0.05, l1=l1) - least
    assert missed / (2 * (at_zero - least)) <= model.dual_gap_ + 1e-6 <= 0.05


def test_a_label_unrelated_to_the_rows_converges(recwarn):
    X, y = click_log(50_000, (5, 5), effect=0.0)
    assert RareSVC().fit(X, y).dual_gap_ <= 0.05
    assert not recwarn


def test_the_settings_do_not_depend_on_tol():
    X, y = click_log(N_TRAIN, (50, 200))
    models = [RareSVC(tol=tol).fit(X, y) for tol in (0.3, 0.05, 0.005)]
    assert len({(model.C_, model.level_) for model in models}) == 1


@pytest.mark.parametrize(
    "data",
    [access_log(18_000), access_log(18_000, pairs=False), click_log(18_000, (9, 900, 9000), -3)],
    ids=["pairs", "fields", "clicks"],
)
def test_the_automatic_c_is_about_as_good_as_the_best_in_hindsight(data):
    X, y = data

    def fitted(model):
        return model.fit(X[:9000], y[:9000])

    def precision(model):
        return average_precision_score(y[9000:], model.decision_function(X[9000:]))

    def loss(model):
        return log_loss(y[9000:], model.predict_proba(X[9000:]))

    model, costs = fitted(RareSVC()), (0.02, 0.1, 0.5, 2.5)
    assert loss(model) < 1.01 * min(loss(fitted(RareSVC(C=C))) for C in costs)
    assert precision(model) > max(precision(fitted(LinearSVC(C=C))) for C in costs) - 0.02
