"""`MomentClassifier(C="evidence")` from the outside."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse

from fastmoc import Background, MomentClassifier
from fastmoc.data.checks import as_rows
from fastmoc.evidence.moment import MAX_POSITIVES, choose_moment_cost
from fastmoc.solver.whitened import Whitened
from tests.builders import ridge_shape


def covariances(background, ridge):
    """D + FF', and S."""
    covariance = np.diag(background.diag) + background.factors @ background.factors.T
    return covariance, covariance + np.diag(ridge * ridge_shape(background) / background.n_samples)


def shifted_rows():
    X = np.random.default_rng(0).normal(size=(300, 8))
    X[:40, :2] += 1.5
    return X, (np.arange(300) < 40).astype(int)


@given(seed=st.integers(0, 1000), rank=st.integers(0, 6), ridge=st.floats(1e-3, 1e3))
def test_the_effective_dimension_is_the_whitened_variance(seed, rank, ridge):
    X = np.random.default_rng(seed).normal(size=(30, 6)) * [0, 0.1, 1, 1, 2, 5]
    background = Background.from_data(X, rank)
    covariance, S = covariances(background, ridge)
    dimension = background.effective_dimension(background.whitener(ridge))
    assert dimension == pytest.approx(np.trace(np.linalg.solve(S, covariance)))


@pytest.mark.parametrize("rank", [0, 4])
def test_without_a_ridge_it_counts_the_columns_that_vary(rank):
    X = np.random.default_rng(0).normal(size=(50, 4)) * [0, 1e-6, 1, 10]
    background = Background.from_data(X, rank)
    assert background.effective_dimension(background.whitener(0.0)) == pytest.approx(3, abs=0.01)


def test_it_fits_the_cost_that_dense_algebra_chooses():
    X, y = shifted_rows()
    model = MomentClassifier(C="evidence", tol=1e-10).fit(X, y)
    covariance, S = covariances(model.background_, model.ridge)
    Z = X[:40] - model.background_.mean
    dimension = np.trace(np.linalg.solve(S, covariance))
    choice = choose_moment_cost(Z @ np.linalg.solve(S, Z.T), np.ones(40), dimension)
    assert pytest.approx(choice.C) == model.C_
    assert_allclose(model.coef_, MomentClassifier(C=choice.C, tol=1e-10).fit(X, y).coef_, atol=1e-5)


def test_empty_columns_and_repeated_rows_do_not_move_the_cost():
    X, y = shifted_rows()
    counts, model = np.arange(300) % 3, MomentClassifier(C="evidence")
    expected = model.fit(X, y, counts).C_
    wide = sparse.hstack([X.repeat(counts, axis=0), sparse.csr_array((counts.sum(), 50_000))])
    assert pytest.approx(expected) == model.fit(wide, y.repeat(counts)).C_


def test_wide_sparse_rows_have_a_peak_that_the_column_count_misses():
    rng = np.random.default_rng(0)
    words = rng.zipf(1.2, size=(1500, 20)) % 20_000
    words[:80, :3] = rng.integers(100, 130, size=(80, 3))
    X = sparse.csr_array((np.ones(words.size), words.ravel(), np.arange(1501) * 20), (1500, 20_000))
    y = np.arange(1500) < 80
    model = MomentClassifier(C="evidence").fit(X, y)
    gram = Whitened.of(model.background_.whitener(model.ridge), as_rows(X[y])).gram()
    plain = choose_moment_cost(gram, np.ones(80), 20_000)
    assert plain.candidates[0] < model.C_ < plain.C / 2
    assert plain.candidates[-1] == plain.C


def test_each_label_gets_its_own_cost():
    X, y = shifted_rows()
    Y = np.column_stack([y, X[:, 5] > 1.5])
    model = MomentClassifier(C="evidence", background=Background.from_data(X))
    together = model.fit(X, Y).C_
    assert_allclose(together, [model.fit(X, column).C_ for column in Y.T])
    assert together[0] != together[1]


def test_one_positive_and_one_negative():
    model = MomentClassifier(C="evidence").fit([[0.0, 1.0], [1.0, 0.0]], [0, 1])
    assert 0 < model.C_ < np.inf
    assert model.coef_[0, 0] > 0 > model.coef_[0, 1]


def test_too_many_positives_are_refused_with_a_remedy():
    X = np.random.default_rng(0).normal(size=(MAX_POSITIVES + 1, 2))
    with pytest.raises(ValueError, match=r"3,000 distinct positives.*MomentClassifierCV"):
        MomentClassifier(C="evidence", background=Background.from_data(X[:50])).fit(X)
