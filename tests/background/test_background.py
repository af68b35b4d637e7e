"""`centered_svd` and `Background.from_data` against dense NumPy, on every route."""

import pickle
from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.decomposition import PCA

from fastmoc import Background, MomentClassifier, centered_svd
from tests.builders import assert_same, corpus, dense, text, variance_cap, widened


def planted(n_rows, width, spectrum, noise):
    rng = np.random.default_rng(0)
    directions = np.linalg.qr(rng.normal(size=(width, len(spectrum))))[0].T
    signal = rng.normal(size=(n_rows, len(spectrum))) * spectrum @ directions
    return signal + noise * rng.normal(size=signal.shape) + rng.normal(size=width)


def documents(n_rows, width):
    return corpus(n_rows, width, 8, signal=0.5)[0]


def with_a_rare_heavy_row():
    X = documents(30_000, 400).tolil()
    X[12_345, 390:] = 100.0
    return X.tocsr()


EXACT = {
    "few rows": lambda: documents(80, 3000),
    "few columns": lambda: documents(2000, 100),
    "few rows, dense": lambda: planted(40, 500, [9, 5, 3], 0.1),
    "few columns, dense": lambda: planted(500, 40, [9, 5, 3], 0.1),
    "few rows, far means": lambda: planted(40, 500, [9, 5, 3], 0.1) + 1e7,
    "few columns, far means": lambda: sparse.csr_array(planted(500, 40, [9, 5, 3], 0.1) + 1e7),
    "few columns, unscaled": lambda: planted(500, 10, [9, 5, 3], 1.0) * np.logspace(-4, 4, 10),
}
RANDOMIZED = {
    "sparse": lambda: documents(1500, 500),
    "single precision": lambda: documents(1500, 500).astype(np.float32),
    "more columns than the pilot": lambda: corpus(500, 20_000, 8, length=60, signal=0.5)[0],
    "more rows than the pilot": lambda: documents(30_000, 400),
    "a heavy row outside the pilot": with_a_rare_heavy_row,
    "dense": lambda: planted(600, 300, np.linspace(20, 5, 12), 0.3),
    "far means": lambda: sparse.csr_array(planted(600, 300, np.linspace(20, 5, 12), 0.3) + 1e7),
    "steep spectrum": lambda: planted(600, 300, np.logspace(4, -1, 8), 1e-3),
    "unscaled": lambda: planted(600, 300, [9, 5], 1.0) * np.r_[1e5, 1e3, 30, np.ones(297)],
}
ROUTES = EXACT | RANDOMIZED


@cache
def truth(route, is_weighted):
    """The matrix, its weights, mean, centred and weighted rows, and singular values."""
    X = ROUTES[route]()
    weights = np.arange(X.shape[0]) % 4 * 1.5 if is_weighted else np.ones(X.shape[0])
    Z = dense(X).astype(float)
    mean = np.average(Z, axis=0, weights=weights)
    Z -= mean
    Z *= np.sqrt(weights)[:, None]
    Z = np.linalg.qr(Z, "r") if len(Z) > Z.shape[1] else Z
    return X, weights, mean, Z, np.linalg.svd(Z[:, Z.any(axis=0)], compute_uv=False)


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("route", ROUTES)
def test_svd_finds_the_leading_directions(route, is_weighted):
    X, weights, mean, Z, values = truth(route, is_weighted)
    result = centered_svd(X, 6, sample_weight=weights)
    V, rtol = result.components, 1e-6 if route in EXACT else 0.06
    assert_same(result.mean, mean, 1e-12)
    assert_same(V @ V.T, np.eye(6), 1e-5)
    assert (V.max(axis=1) >= -V.min(axis=1)).all()
    np.testing.assert_allclose(result.singular_values, values[:6], rtol)
    np.testing.assert_allclose(np.linalg.norm(Z @ V.T, axis=0), values[:6], rtol)
    assert ((Z @ V.T) ** 2).sum() >= 0.97 * (values[:6] ** 2).sum()


def test_the_first_component_of_a_flat_spectrum_is_as_exact_as_randomized_pcas():
    rng = np.random.default_rng(1)
    rates = np.tile(rng.lognormal(-2, 1.3, 1000), (3000, 1))
    rates[:20, rng.choice(1000, 50, replace=False)] *= 6
    X = np.log1p(rng.poisson(rates))
    exact = PCA(1, svd_solver="covariance_eigh").fit(X).components_[0]
    peer = PCA(10, svd_solver="randomized", random_state=0).fit(X).components_[0]
    ours = centered_svd(sparse.csr_array(X), 10).components[0]
    assert abs(ours @ exact) > abs(peer @ exact) - 0.01


@pytest.mark.parametrize("route", RANDOMIZED)
def test_a_tight_tolerance_gives_the_exact_values(route):
    X, _, _, _, values = truth(route, False)
    np.testing.assert_allclose(centered_svd(X, 6, tol=1e-7).singular_values, values[:6], 1e-4)


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("route", ROUTES)
def test_background_has_exact_variances_and_the_leading_factors(route, is_weighted):
    X, weights, mean, Z, values = truth(route, is_weighted)
    background = Background.from_data(X, 6, sample_weight=weights)
    total, F, D = weights.sum(), background.factors, background.diag
    assert (background.n_samples, background.rank) == (total, 6)
    assert_same(background.mean, mean, 1e-12)
    assert (D >= 0).all()
    for variance in (background.variance, D + (F**2).sum(axis=1)):
        np.testing.assert_allclose(variance, (Z**2).sum(axis=0) / total, 1e-7)
    # The factors are those of the columns with their variances capped.
    divisors = np.sqrt(np.maximum(background.variance / variance_cap(background.variance), 1))
    if divisors.max() > 1:
        Z, F = Z / divisors, F / divisors[:, None]
        values = np.linalg.svd(Z, compute_uv=False)
    rtol = 1e-6 if route in EXACT else 0.06
    np.testing.assert_allclose(np.linalg.svd(F, compute_uv=False), values[:6] / total**0.5, rtol)
    captured = ((Z @ np.linalg.qr(F)[0]) ** 2).sum()
    assert captured >= 0.97 * (values[:6] ** 2).sum()


def test_a_fit_that_trusts_the_pilot_keeps_exact_variances():
    X, y = text(30_000, 3000, length=30)
    fitted = MomentClassifier().fit(X, y)
    negatives, background = X[y == 0], fitted.background_
    variance = (negatives.power(2).mean(axis=0) - np.square(negatives.mean(axis=0))).A1
    assert_same(background.diag + (background.factors**2).sum(axis=1), variance)
    thorough = MomentClassifier(background=Background.from_data(negatives)).fit(X, y)
    assert np.corrcoef(fitted.decision_function(X), thorough.decision_function(X))[0, 1] > 0.995


@pytest.mark.parametrize("rank", [0, 1, 3, 20])
@pytest.mark.parametrize("shape", [(30, 400), (400, 30), (400, 400)])
def test_data_of_low_rank_is_reproduced(shape, rank):
    X = planted(*shape, np.linspace(3, 1, rank), 0.0)
    result, background = centered_svd(X, 24), Background.from_data(X, 24)
    Z, V = X - X.mean(axis=0), result.components
    np.testing.assert_allclose(result.singular_values, np.linalg.svd(Z)[1][:24], atol=1e-4)
    assert_same(V @ V.T, np.eye(24), 1e-6)
    covariance = np.diag(background.diag) + background.factors @ background.factors.T
    np.testing.assert_allclose(covariance, Z.T @ Z / len(Z), atol=1e-6)


@pytest.mark.parametrize("n_components", [1, 17, 40, 150, 300])
def test_any_number_of_components(n_components):
    X = planted(400, 300, np.linspace(20, 2, 160), 0.1)
    values = np.linalg.svd(X - X.mean(axis=0), compute_uv=False)[:n_components]
    found = centered_svd(X, n_components).singular_values
    np.testing.assert_allclose(found, values, 0.06)
    assert found @ found >= 0.97 * values @ values


@pytest.mark.parametrize("route", ["few rows", "few columns", "sparse"])
def test_wide_data_is_expanded_on_request(route):
    X = ROUTES[route]()
    wide, ids = widened(X, 2**18)
    narrow, result = (centered_svd(rows, 4, tol=1e-7) for rows in (X, wide))
    assert_same(result.components[:, ids], narrow.components, 1e-2)
    assert_same(result.mean[ids], narrow.mean)
    background = Background.from_data(wide, 4)
    assert background.factors.shape == (2**18, 4)
    assert_same(background.variance[ids], dense(X).var(axis=0))
    assert not np.delete(background.factors, ids, axis=0).any()
    assert len(pickle.dumps(background)) < 2**20


@pytest.mark.parametrize("factor", [1e-300, 1e-60, 1e60, 1e200])
@pytest.mark.parametrize("route", ["few rows", "few columns", "sparse"])
def test_singular_values_follow_the_scale(route, factor):
    X = ROUTES[route]()
    plain, scaled = centered_svd(X, 4), centered_svd(X * factor, 4)
    assert_same(scaled.singular_values / factor, plain.singular_values, 1e-5)
    assert_same(scaled.components, plain.components, 1e-3)


@given(
    seed=st.integers(0, 10_000),
    shape=st.tuples(st.integers(1, 12), st.integers(1, 12)),
    density=st.sampled_from([0.0, 0.2, 1.0]),
)
def test_full_rank_background_of_any_small_matrix_is_its_covariance(seed, shape, density):
    rng = np.random.default_rng(seed)
    X, weights = (
        rng.integers(-2, 5, shape) * (rng.random(shape) < density),
        rng.integers(0, 4, shape[0]),
    )
    weights[0] += 1
    background = Background.from_data(sparse.csr_array(X), sample_weight=weights)
    F, Z = background.factors, X.repeat(weights, axis=0) - np.average(X, 0, weights)
    np.testing.assert_allclose(np.diag(background.diag) + F @ F.T, Z.T @ Z / len(Z), atol=1e-10)
    k = min(np.count_nonzero(weights), shape[1])
    result = centered_svd(X, k, sample_weight=weights)
    np.testing.assert_allclose(result.singular_values, np.linalg.svd(Z)[1][:k], atol=1e-6)
    assert_same(result.components @ result.components.T, np.eye(k), 1e-6)


def test_rows_of_zero_weight_leave_no_trace():
    X = dense(documents(200, 100))
    spoilt, weights = np.vstack([X, np.full(100, 1e300)]), np.r_[np.ones(200), 0]
    plain, background = Background.from_data(X), Background.from_data(spoilt, sample_weight=weights)
    assert_same(background.diag, plain.diag)
    assert_same(background.sample, X, 0)


@pytest.mark.parametrize("size", [1, 100, 5000])
def test_the_sample_is_bounded_and_even(size):
    X = np.arange(1.0, 200_001)[:, None] * np.ones(3)
    drawn = Background.from_data(X, sample_size=size).sample.toarray()[:, 0]
    assert 0.95 * size <= len(np.unique(drawn)) == len(drawn) <= size
    assert abs(drawn.mean() / 200_000 - 0.5) < size**-0.5


def test_the_sample_can_be_left_out():
    X = documents(200, 100)
    assert Background.from_data(X, sample_size=0).sample is None
    assert Background.from_data(X).without_sample().sample is None


def test_a_background_cannot_be_changed():
    background = Background.from_data(documents(200, 100))
    with pytest.raises(AttributeError, match="immutable"):
        background.mean = 0
    for kept in (background, pickle.loads(pickle.dumps(background))):
        for array in (kept.mean, kept.diag, kept.factors, kept.variance):
            with pytest.raises(ValueError, match="read-only"):
                array[0] = 1


def test_a_background_rebuilt_from_its_moments_gives_the_same_weights():
    X, y = text()
    built = Background.from_data(X)
    given = Background(built.mean, built.diag, built.factors, built.n_samples)
    first, second = (MomentClassifier(background=each).fit(X[y == 1]) for each in (built, given))
    assert_same(first.coef_, second.coef_, 1e-8)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"diag": [1, -1]}, "not negative"),
        ({"mean": [0, np.nan]}, "finite"),
        ({"factors": [[np.inf], [0]]}, "finite"),
        ({"factors": [1, 1]}, "shapes"),
        ({"diag": [1]}, "shapes"),
        ({"n_samples": 0}, "n_samples"),
        ({"feature_names": ["a"]}, "feature name"),
        ({"index_base": 2}, "index_base"),
    ],
)
def test_bad_moments_are_refused(change, message):
    moments = {"mean": [0, 0], "diag": [1, 1], "factors": [[1], [0]], "n_samples": 5}
    with pytest.raises(ValueError, match=message):
        Background(**moments | change)


@pytest.mark.parametrize("n_components", [0, 2.5, 6])
def test_a_bad_number_of_components_is_refused(n_components):
    with pytest.raises(ValueError, match="n_components"):
        centered_svd(np.eye(5, 9), n_components)
