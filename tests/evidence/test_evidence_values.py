"""Each approximation against quadrature, Monte Carlo or an independent solver."""

import itertools

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, sparse, stats
from scipy.special import logsumexp
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import OneClassSVM

from fastmoc import EvidenceSVC
from fastmoc.evidence import posterior
from fastmoc.evidence.one_class import base_distances, one_class_evidence, solve_one_class
from fastmoc.evidence.posterior import (
    curvature,
    find_mode,
    laplace_log_z,
    log_acceptance,
    log_label_constant,
    log_labelled,
    mode_path,
    propagated_log_z,
    rescaled_log_z,
)
from fastmoc.evidence.two_class import log_label_normalizers


def problem(n, seed=0, gamma=0.5):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 2))
    y = np.where(X[:, 0] + rng.normal(size=n) / 2 > 0, 1.0, -1.0)
    return X, y, (rbf_kernel(X, gamma=gamma) + 1) * y * y[:, None]


def prior_draws(kernel, size=100_000):
    return np.random.default_rng(1).multivariate_normal(np.zeros(len(kernel)), kernel, size)


def log_mean_exp(values):
    return logsumexp(values, axis=0) - np.log(len(values))


def loss(t):
    return np.maximum(0, 1 - t)


def test_reference_values():
    gram = np.ones((1, 1))
    mode = find_mode(gram, np.array([2.0]))
    assert laplace_log_z(gram, mode) == pytest.approx(-0.972108, abs=1e-6)
    assert propagated_log_z(gram, mode) == pytest.approx(-1.147874, abs=1e-6)
    assert log_acceptance(0, 1, 2) == pytest.approx(-1.147874, abs=1e-6)
    assert log_acceptance(0, 0.64, 2) == pytest.approx(-1.264348, abs=1e-6)


@given(st.floats(-3, 4), st.floats(0.05, 3), st.floats(0.1, 8))
def test_acceptance_matches_quadrature(mean, spread, C):
    def inside(z):
        return np.exp(-z * z / 2 - C * (1 - mean - spread * z)) / np.sqrt(2 * np.pi)

    kink = np.clip((1 - mean) / spread, -35, 35)
    expected = stats.norm.sf(kink) + integrate.quad(inside, -35, kink, epsabs=0, limit=200)[0]
    assert log_acceptance(mean, spread**2, C) == pytest.approx(np.log(expected), abs=1e-7)


def test_acceptance_at_extreme_variances():
    np.testing.assert_allclose(log_acceptance([-1, 1, 3], 0, 2), [-4, 0, 0], atol=1e-9)
    assert log_acceptance(0, 1e20, 16) == pytest.approx(np.log(0.5))


def test_a_label_is_certain_on_the_margins_and_nowhere_more():
    scores = np.linspace(-3, 3, 13)
    expected = (np.exp(-2 * loss(scores)) + np.exp(-2 * loss(-scores))) / (1 + np.exp(-4))
    np.testing.assert_allclose(np.exp(log_labelled(scores, 2)), expected)
    assert expected.max() == pytest.approx(1) == expected[scores == 1][0]


@pytest.mark.parametrize(("gamma", "C"), [(0.01, 100), (0.5, 1), (20, 8)])
def test_the_mode_is_cvxpys(gamma, C):
    gram = problem(40, gamma=gamma)[2]
    costs = C * np.random.default_rng(0).integers(1, 4, 40).astype(float)
    a = cp.Variable(40)
    objective = cp.Maximize(cp.sum(a) - cp.quad_form(a, cp.psd_wrap(gram)) / 2)
    best = cp.Problem(objective, [a >= 0, a <= costs]).solve(solver=cp.CLARABEL)
    assert find_mode(gram, costs, tol=1e-7).objective == pytest.approx(best, rel=1e-6)


@given(st.integers(1, 40), st.integers(1, 8), st.integers(0, 1000))
def test_every_mode_on_a_path_closes_the_duality_gap(n, rank, seed):
    rng = np.random.default_rng(seed)
    Z, weights = rng.integers(-2, 3, (n, rank)).astype(float), rng.uniform(0.5, 3, n)
    for mode in mode_path(Z @ Z.T, weights, [0.01, 1, 30]):
        t = Z @ (Z.T @ mode.alpha)
        assert ((mode.alpha >= 0) & (mode.alpha <= mode.costs)).all()
        assert mode.costs @ loss(t) + mode.alpha @ (t - 1) <= 1e-3 * mode.costs.sum()


def test_rescaling_equals_solving_again():
    gram = problem(20)[2]
    mode = find_mode(gram, np.full(20, 3.0), tol=1e-9)
    spectrum = np.linalg.eigvalsh(curvature(gram, mode))
    direct = laplace_log_z(5 * gram, find_mode(5 * gram, np.full(20, 0.6), tol=1e-9))
    assert rescaled_log_z(mode, spectrum, np.array([5.0]))[0] == pytest.approx(direct)


@pytest.mark.parametrize(("seed", "gamma", "C"), [(0, 0.1, 0.5), (1, 0.5, 2), (2, 2, 4)])
def test_two_class_evidence_matches_monte_carlo(seed, gamma, C):
    X, y, _ = problem(7, seed)
    weights = np.array([1, 2, 1, 1, 1, 1, 1])
    theta = prior_draws(rbf_kernel(X, gamma=gamma) + 1, 300_000)
    k = 1 / (1 + np.exp(-2 * C))
    log_q = log_mean_exp((np.log(k) - C * loss(y * theta)) @ weights)
    log_n = log_mean_exp(
        np.log(k * (np.exp(-C * loss(theta)) + np.exp(-C * loss(-theta)))) @ weights
    )

    plain = EvidenceSVC(C=C, gamma=gamma).fit(X, y, weights)
    assert plain.log_evidence_ == pytest.approx(log_q, abs=0.1)
    assert 0 < plain.evidence_grid_["log_evidence"][0] - log_q < 3
    normalized = EvidenceSVC(C=C, gamma=gamma, normalize=True).fit(X, y, weights)
    assert normalized.log_evidence_ == pytest.approx(log_q - log_n, abs=0.25)


def test_the_normalizer_is_the_sum_over_all_labellings():
    kernel, C = rbf_kernel(problem(5)[0], gamma=1) + 1, 2.0
    terms = []
    for y in itertools.product([-1.0, 1.0], repeat=5):
        gram = kernel * np.outer(y, y)
        terms.append(propagated_log_z(gram, find_mode(gram, np.full(5, C))))
    estimate = log_label_normalizers(kernel, np.ones(5), np.array([C]), 0)[0]
    assert estimate == pytest.approx(logsumexp(terms) + 5 * log_label_constant(C), abs=0.2)


def test_the_normalizer_matches_quadrature_where_plain_sampling_fails():
    Cs, (z, step) = np.array([0.5, 2, 8]), np.linspace(-9, 9, 20_001, retstep=True)
    log_density = stats.norm.logpdf(z) + np.log(step)
    independent = [40 * logsumexp(log_density + log_labelled(z, C)) for C in Cs]
    identical = [logsumexp(log_density + 200 * log_labelled(z, C)) for C in Cs]
    estimate = log_label_normalizers(np.eye(40), np.ones(40), Cs, 0)
    np.testing.assert_allclose(estimate, independent, atol=0.8)
    runs = [log_label_normalizers(np.ones((2, 2)), np.full(2, 100.0), Cs, s) for s in range(6)]
    np.testing.assert_allclose(np.mean(runs, axis=0), identical, atol=0.4)


def test_unfinished_iterations_warn(monkeypatch):
    gram = problem(30)[2]
    mode = find_mode(gram, np.full(30, 4.0))
    with pytest.warns(ConvergenceWarning, match="did not settle"):
        assert propagated_log_z(gram, mode, max_sweeps=1) == laplace_log_z(gram, mode)
    monkeypatch.setattr(posterior, "_MAX_ROUNDS", 1)
    monkeypatch.setattr(posterior, "_STEPS_PER_ROUND", 1)
    with pytest.warns(ConvergenceWarning, match="from optimal"):
        find_mode(gram, mode.costs)


def test_libsvms_one_class_solution_is_the_mode():
    kernel = rbf_kernel(problem(30)[0], gamma=2)
    alpha, bounds = solve_one_class(kernel, np.arange(30) % 3 + 1.0, nu=0.4)
    np.testing.assert_allclose(kernel @ alpha, find_mode(kernel, bounds).margins, atol=3e-3)


def test_one_class_evidence_follows_its_formula():
    X, base, C = problem(25)[0], problem(200, 1)[0], 4.0
    kernel, to_base = rbf_kernel(X, gamma=2), rbf_kernel(base, X, gamma=2)
    svm = OneClassSVM(gamma=2, tol=1e-9).fit(X)
    a, rho = np.zeros(25), svm.offset_[0]
    a[svm.support_] = svm.dual_coef_[0]
    theta, s2, r = kernel @ a / rho, 1 / (C * rho), np.sqrt(2 * np.pi) * C * a * (1 - a)
    B, U = np.eye(25) + s2 * kernel * np.outer(r, r), s2 * to_base * r
    log_z = -C * (a @ theta / 2 + loss(theta).sum()) - np.linalg.slogdet(B)[1] / 2
    variance = s2 - np.sum(U * np.linalg.solve(B, U.T).T, axis=1)
    N = (1 + np.exp(log_acceptance(to_base @ a / rho, variance, C)).sum()) / 201
    value = one_class_evidence(kernel, to_base, np.ones(25), 0.5, np.array([C]))[0]
    assert value == pytest.approx(log_z - 25 * np.log(N), abs=0.02)


@pytest.mark.parametrize(("seed", "spread"), [(0, 0.2), (1, 0.6), (2, 1.2)])
@pytest.mark.parametrize("gamma", [0.25, 2])
def test_one_class_evidence_against_monte_carlo(seed, spread, gamma):
    X, base = spread * problem(8, seed)[0], problem(100, 99)[0]
    kernel = rbf_kernel(np.vstack([X, base]), gamma=gamma)
    bound = solve_one_class(kernel[:8, :8], np.ones(8), 0.5)[1][0]

    def error(C):
        accepted = -C * loss(prior_draws(bound / C * kernel, 10_000))
        log_z = log_mean_exp(accepted[:, :8].sum(axis=1))
        log_n = log_mean_exp(8 * np.log(np.exp(accepted[:, 8:]).mean(axis=1)))
        value = one_class_evidence(kernel[:8, :8], kernel[8:, :8], np.ones(8), 0.5, np.array([C]))
        return value[0] - (log_z - log_n)

    assert abs(error(1.0)) < 1.2
    # N is taken at the posterior, whose cost under the prior it ignores. That grows with C.
    assert -7 < error(4.0) < 0


@pytest.mark.parametrize("width", [3, 700])
def test_base_points_have_the_asked_moments(width):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(4, width)) * (rng.random((4, width)) < 0.5)
    center, spread = rng.normal(size=width), rng.uniform(0.5, 2, width)
    dense, thin = (
        base_distances(rows, center, spread, np.random.default_rng(1))
        for rows in (X, sparse.csr_array(X))
    )
    np.testing.assert_allclose(thin, dense)
    expected = ((X - center) ** 2 + spread**2).sum(axis=1)
    np.testing.assert_allclose(dense.mean(axis=0), expected, rtol=0.01)


def test_a_huge_cost_survives_rounding():
    gram = problem(80, gamma=1e-3)[2]
    alpha = np.full(80, 5e9)
    assert np.isfinite(laplace_log_z(gram, posterior.Mode(alpha, 2 * alpha, gram @ alpha)))
