"""The samplers against literal rejection sampling, and parameters recovered from their draws."""

import numpy as np
import pytest
from scipy.special import logsumexp
from sklearn.metrics.pairwise import rbf_kernel

from fastmoc import EvidenceSVC
from fastmoc.evidence import sample_one_class, sample_two_class
from fastmoc.evidence.posterior import find_mode, propagated_log_z

POOL = np.random.default_rng(0).normal(size=(60, 1))


def attempts(kernel, n, size=100_000):
    """Rows drawn from a pool, and a fresh function's values at each set of them."""
    rng = np.random.default_rng(0)
    theta = rng.multivariate_normal(np.zeros(len(kernel)), kernel, size)
    rows = rng.integers(len(kernel), size=(size, n))
    return rows, np.take_along_axis(theta, rows, axis=1), rng.random((size, n))


def assert_same_mean(sampled, literal):
    assert abs(np.mean(sampled) - literal.mean()) < 3.5 * literal.std() / np.sqrt(len(sampled))


def test_two_class_sampler_matches_starting_again():
    pool, C = POOL[:6], 1.5
    _, theta, uniform = attempts(rbf_kernel(pool, gamma=1) + 1, 4)
    plus, minus = (
        np.exp(-C * np.maximum(0, 1 - s * theta)) / (1 + np.exp(-2 * C)) for s in (1, -1)
    )
    survived = (uniform < plus + minus).all(axis=1)
    y, theta = np.where(uniform < plus, 1, -1)[survived], theta[survived]

    draws = [
        sample_two_class(pool, 4, gamma=1, C=C, n_steps=10, random_state=s) for s in range(300)
    ]
    assert_same_mean([np.mean(d.y * d.theta) for d in draws], (y * theta).mean(axis=1))
    assert_same_mean([abs(d.y.sum()) for d in draws], np.abs(y.sum(axis=1)))


def test_one_class_sampler_matches_starting_again():
    pool = POOL[:6]
    rows, theta, uniform = attempts(0.5 * rbf_kernel(pool, gamma=3), 3)
    survived = (uniform < np.exp(-2 * np.maximum(0, 1 - theta))).all(axis=1)

    draws = [
        sample_one_class(pool, 3, gamma=3, C=2, amplitude=0.5, n_steps=20, random_state=s)
        for s in range(300)
    ]
    assert_same_mean([d.theta.mean() for d in draws], theta[survived].mean(axis=1))
    assert_same_mean([d.X.std() for d in draws], pool[rows[survived], 0].std(axis=1))


@pytest.mark.parametrize("C", [0.5, 1.0])
def test_normalized_evidence_recovers_the_cost(C):
    picks = []
    for seed in range(5):
        draw = sample_two_class(POOL, 150, gamma=0.5, C=C, n_steps=100, random_state=seed)
        model = EvidenceSVC(gamma=0.5, C=[0.25, 0.5, 1, 2], normalize=True).fit(draw.X, draw.y)
        picks.append(model.C_)
    assert np.median(picks) == C


@pytest.mark.parametrize("gamma", [0.1, 1.0, 10.0])
def test_one_class_evidence_in_full_recovers_the_width(gamma):
    n, C, amplitude, rng = 6, 4.0, 0.1, np.random.default_rng(0)
    draws = [
        sample_one_class(POOL, n, gamma=gamma, C=C, amplitude=amplitude, n_steps=40, random_state=s)
        for s in range(60)
    ]

    def mean_evidence(candidate):
        kernel = amplitude * rbf_kernel(POOL, gamma=candidate)
        theta = rng.multivariate_normal(np.zeros(len(POOL)), kernel, 20_000)
        # Importance sampling: a function that survives is several prior deviations above zero.
        pull = np.linalg.solve(kernel + 0.02 * np.eye(len(POOL)), np.full(len(POOL), 0.5))
        log_weights = -theta @ pull - pull @ kernel @ pull / 2
        kept = np.exp(-C * np.maximum(0, 1 - theta - kernel @ pull)).mean(axis=1)
        log_n = logsumexp(n * np.log(kept) + log_weights) - np.log(len(theta))
        grams = [amplitude * np.exp(-candidate * (d.X - d.X.T) ** 2) for d in draws]
        return np.mean([propagated_log_z(g, find_mode(g, np.full(n, C))) for g in grams]) - log_n

    assert max([0.1, 1.0, 10.0], key=mean_evidence) == gamma


@pytest.mark.parametrize("sampler", [sample_one_class, sample_two_class])
def test_bad_stories_are_refused(sampler):
    with pytest.raises(ValueError, match="at most 5,000 rows"):
        sampler(np.zeros((5001, 1)), 3, gamma=1, C=1)
    with pytest.raises(ValueError, match="C must be"):
        sampler(POOL, 3, gamma=1, C=np.nan)
