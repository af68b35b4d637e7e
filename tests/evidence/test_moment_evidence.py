import numpy as np
import pytest
from scipy import stats
from scipy.special import logsumexp

from fastmoc.evidence.moment import choose_moment_cost, log_moment_normalizer
from fastmoc.evidence.posterior import log_acceptance


def whitened_positives(n, d, shift, seed=0):
    Z = np.random.default_rng(seed).normal(size=(n, d))
    Z[:, 0] += shift
    return Z @ Z.T


def test_normalizer_matches_the_reference_value():
    assert log_moment_normalizer(10, 3, 0.64, 2) == pytest.approx(-10.06581, abs=1e-5)


@pytest.mark.parametrize("d", [1, 2.5, 130, 50_000, 10_000_000])
@pytest.mark.parametrize("n", [1, 25, 3000])
@pytest.mark.parametrize(("variance", "C"), [(1e-3, 16), (1, 2), (1e4, 0.5)])
def test_normalizer_matches_a_fine_grid(d, n, variance, C):
    width = np.sqrt(2 / d)
    u, step = np.linspace(max(-300 * width, -80), min(300 * width, 12), 20_001, retstep=True)
    chi2 = d * np.exp(u)
    values = stats.chi2.logpdf(chi2, d) + n * log_acceptance(0, variance * chi2 / d, C)
    expected = logsumexp(values + np.log(chi2 * step))
    assert log_moment_normalizer(n, d, variance / d, C) == pytest.approx(expected, abs=1e-4)


def test_one_positive_by_hand():
    # With K = [[4]] the dual is min(C/2, 1/4).
    result = choose_moment_cost(np.array([[4.0]]), np.ones(1), 3)
    for C, value in zip(result.candidates, result.log_evidence, strict=True):
        scores = []
        for c in (0.5, 1, 2, 4, 8, 16):
            s2 = C / 2 / c
            a = min(c, 1 / (4 * s2))
            t = 4 * s2 * a
            log_z = -a * t / 2 - c * (1 - t) - np.log1p(8 * np.pi * s2 * (a - a * a / c) ** 2) / 2
            scores.append(log_z - log_moment_normalizer(1, 3, s2, c))
        assert value == pytest.approx(max(scores))


@pytest.mark.parametrize(("d", "shift"), [(10, 2), (50_000, 30)])
def test_the_choice_is_inside_the_grid_at_any_width(d, shift):
    result = choose_moment_cost(whitened_positives(60, d, shift), np.ones(60), d)
    assert np.isfinite(result.log_evidence).all()
    assert result.candidates[0] < result.C < result.candidates[-1]
    assert result.candidates[result.log_evidence.argmax()] == result.C


def test_positives_at_the_background_mean_give_a_finite_choice():
    result = choose_moment_cost(np.zeros((3, 3)), np.ones(3), 5)
    assert np.isfinite(result.log_evidence).all()


def test_products_that_overflowed_are_refused():
    with pytest.raises(ValueError, match="Scale X down"):
        choose_moment_cost(np.full((2, 2), np.inf), np.ones(2), 3)
