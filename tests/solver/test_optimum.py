"""The solver against CVXPY and LIBSVM, with the objective recomputed from `coef_`."""

from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.svm import OneClassSVM

from fastmoc import Background, MomentClassifier
from tests.builders import TIGHT, Problem, assert_same, dense, margins, table, text


def sparse_case():
    return *text(400, 120), None, {}


def dense_case():
    return *table(distance=6.0), None, {"rank": 3}


def weighted_case():
    X, y = text(400, 120, seed=1)
    return X, y, np.random.default_rng(0).choice([0, 0.25, 1, 7], len(y)), {"rank": 5}


def unscaled_case():
    X, y = table(distance=6.0, seed=2)
    return X * np.logspace(-3, 3, X.shape[1]), y, None, {"rank": 3, "ridge": 1e-9}


def collinear_case():
    X, y = table(width=4, distance=6.0, seed=3)
    noise = np.random.default_rng(0).normal(size=(len(y), 8))
    return np.hstack([X, np.tile(X, 2) + 1e-3 * noise]), y, None, {"ridge": 1e-4}


def diagonal_case():
    return *text(400, 120, seed=4), None, {"rank": 0}


CASES = [sparse_case, dense_case, weighted_case, unscaled_case, collinear_case, diagonal_case]
FORMS = [{"nu": 0.05}, {"nu": 0.5}, {"nu": 1.0}, {"C": 0.01}, {"C": 10.0}, {"C": np.inf}]


def problem_of(model, X, y, weights=None):
    weights = np.ones(len(y)) if weights is None else weights
    chosen = (y == 1) & (weights > 0)
    return Problem.of(model.background_, X[chosen], weights[chosen], model.ridge)


@cache
def penalty_scale(case, **form):
    """`l1_max_`. The hard margin has none: there, the penalty that would equal w'Sw."""
    X, y, weights, params = case()
    model = MomentClassifier(**params, **form, max_iter=200_000).fit(X, y, weights)
    if np.isfinite(model.l1_max_):
        return model.l1_max_
    return problem_of(model, X, y, weights).variance(model.coef_[0]) / np.abs(model.coef_).sum()


@pytest.mark.parametrize("l1_share", [0.0, 0.02, 0.5])
@pytest.mark.parametrize("form", FORMS, ids=lambda form: "{}={}".format(*next(iter(form.items()))))
@pytest.mark.parametrize("case", CASES)
def test_objective_is_cvxpys_optimum(case, form, l1_share):
    X, y, weights, params = case()
    form = {**form, "l1": l1_share and l1_share * penalty_scale(case, **form)}
    model = MomentClassifier(**params, **form, tol=1e-7, max_iter=200_000).fit(X, y, weights)
    problem, w = problem_of(model, X, y, weights), model.coef_[0]
    assert problem.objective(w, **form) == pytest.approx(problem.optimum(**form)[0], rel=1e-6)
    assert model.dual_gap_ <= 1e-7
    if form.get("C") == np.inf:
        assert (problem.Z @ w).min() == pytest.approx(1, abs=1e-6)


@pytest.mark.parametrize("form", [{"C": 10.0}, {"C": np.inf}, {"nu": 0.5}])
def test_dense_rows_reach_a_tight_gap_where_the_factors_leave_no_diagonal(form):
    """Woodbury's subtraction would leave a gap near 1e-7 here, and more on some processors."""
    X, y = table(distance=6.0, seed=2)
    model = MomentClassifier(ridge=1e-9, tol=1e-9, **form).fit(X * np.logspace(-3, 3, 8), y)
    assert model.dual_gap_ <= 1e-9


@pytest.mark.parametrize("tol", [0.1, 1e-3])
@pytest.mark.parametrize(
    "form", [{"nu": 0.3}, {"C": 0.1}, {"nu": 0.3, "l1": 0.01}, {"C": 0.1, "l1": 0.02}]
)
def test_reported_gap_bounds_the_true_one(form, tol):
    X, y = text(400, 120)
    model = MomentClassifier(**form, tol=tol).fit(X, y)
    problem = problem_of(model, X, y)
    best, reached = problem.optimum(**form)[0], problem.objective(model.coef_[0], **form)
    assert (reached - best) / max(abs(best), abs(reached)) <= model.dual_gap_ + 1e-8
    assert model.dual_gap_ <= tol


@given(
    seed=st.integers(0, 10_000),
    width=st.integers(1, 12),
    n_positives=st.integers(1, 25),
    rank=st.integers(0, 4),
    C=st.sampled_from([1e-3, 0.1, 10.0]),
    l1_share=st.sampled_from([0.0, 0.1, 0.9]),
)
def test_any_given_moments_are_solved(seed, width, n_positives, rank, C, l1_share):
    rng = np.random.default_rng(seed)
    moments = rng.normal(size=width), rng.uniform(0.1, 3, width), rng.normal(size=(width, rank))
    background = Background(*moments, n_samples=1000)
    X = rng.normal(2, 2, (n_positives, width)) * (rng.random((n_positives, width)) < 0.6)
    problem = Problem.of(background, X)
    l1 = l1_share * C * np.abs(problem.Z.sum(axis=0)).max()
    model = MomentClassifier(background=background, C=C, l1=l1, tol=1e-7, max_iter=200_000).fit(X)
    reached = problem.objective(model.coef_[0], C=C, l1=l1)
    assert reached == pytest.approx(problem.optimum(C=C, l1=l1)[0], rel=1e-6)


@pytest.mark.parametrize("case", [sparse_case, dense_case])
@pytest.mark.parametrize("form", [{"C": np.inf}, {"nu": 0.33}])
def test_model_is_a_one_class_svm_on_whitened_data(case, form):
    X, y, _, params = case()
    model = MomentClassifier(**params, **form, **TIGHT).fit(X, y)
    problem = problem_of(model, X, y)
    whitening = np.linalg.inv(np.linalg.cholesky(problem.S)).T
    # Below 1 / n₊, no positive may lie inside the margin.
    nu = form.get("nu", 0.5 / y.sum())
    svm = OneClassSVM(kernel="linear", nu=nu, tol=1e-9).fit(problem.Z @ whitening)
    assert_same(model.coef_[0], whitening @ svm.coef_[0] / svm.offset_, 1e-4)


@pytest.mark.parametrize("l1", [0.0, 0.01])
def test_c_form_at_the_reported_cost_has_the_nu_forms_solution(l1):
    X, y = text(400, 120)
    by_nu = MomentClassifier(nu=0.33, l1=l1, **TIGHT).fit(X, y)
    rho = 2 / (0.33 * y.sum() * by_nu.C_)
    by_cost = MomentClassifier(C=by_nu.C_, l1=2 * l1 / rho, **TIGHT).fit(X, y)
    assert_same(by_cost.coef_, by_nu.coef_, 1e-4)


@pytest.mark.parametrize("nu", [1e-6, 0.1, 0.5, 0.9])
def test_nu_bounds_the_share_inside_the_margin(nu):
    X, y = table(5000, 6, 2000, distance=9.0)
    reached = margins(MomentClassifier(nu=nu, **TIGHT).fit(X, y), X[y == 1])
    assert (reached < 1 - 1e-6).mean() <= nu <= (reached < 1 + 1e-6).mean()


def test_scores_are_the_weights_and_the_intercept():
    X, y = text()
    model = MomentClassifier().fit(X, y)
    assert_same(model.decision_function(X), dense(X) @ model.coef_[0] + model.intercept_)
    assert model.margin_threshold_ == pytest.approx(1 + model.background_.mean @ model.coef_[0])
