"""A background's sample stands for its rows, whatever their weights and however they are cut."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from fastmoc import Background, MomentClassifier
from tests.builders import table

N_ROWS = 30_000
NUMBERS = np.arange(N_ROWS, dtype=float)[:, None]
rng = np.random.default_rng(0)
WEIGHTS = {
    "few heavy rows": np.where(rng.random(N_ROWS) < 0.02, 1000.0, 1.0),
    "a heavy first block": np.where(np.arange(N_ROWS) < 6000, 1.0, 0.01),
    "a heavy last block": np.where(np.arange(N_ROWS) < 24_000, 1.0, 50.0),
    "exponential": rng.exponential(size=N_ROWS) * 1e-9,
    "nearly even": rng.uniform(1, 2, N_ROWS),
}


def sample_of(background):
    """The numbers of the sample's rows, rising, and their weights."""
    numbers = background.sample.toarray()[:, 0].astype(int)
    return np.sort(numbers), background.sampled.weights[numbers.argsort()]


def assert_stands_for(background, weights, size):
    numbers, stands_for = sample_of(background)
    assert len(numbers) <= size
    assert stands_for.sum() == pytest.approx(weights.sum())
    assert stands_for.max() < 1.5 * max(weights.max(), weights.sum() / size)
    below = (weights.cumsum() / weights.sum())[numbers]
    assert_allclose(stands_for.cumsum() / weights.sum(), below, atol=1.5 / np.sqrt(size))


@pytest.mark.parametrize("weights", WEIGHTS.values(), ids=WEIGHTS)
@pytest.mark.parametrize("size", [1, 500, 4096])
def test_rows_are_drawn_by_weight_in_memory_and_in_blocks_alike(weights, size):
    whole = Background.from_data(NUMBERS, sample_weight=weights, sample_size=size)
    assert_stands_for(whole, weights, size)
    cut = Background.from_blocks(np.split(NUMBERS, 5), sample_weight=weights, sample_size=size)
    assert_array_equal(sample_of(cut)[0], sample_of(whole)[0])
    assert_allclose(sample_of(cut)[1], sample_of(whole)[1])


def test_a_fit_on_dask_draws_the_same_rows():
    lazy = pytest.importorskip("dask.array").from_array(NUMBERS, 6000)
    y, weights = NUMBERS[:, 0] < 50, WEIGHTS["a heavy last block"]
    fitted = (MomentClassifier().fit(X, y, weights).background_ for X in (lazy, NUMBERS))
    assert_array_equal(*(sample_of(each)[0] for each in fitted))


def test_merging_draws_by_weight_too():
    weights = WEIGHTS["few heavy rows"][:8000]
    first, second = (
        Background.from_data(NUMBERS[part], sample_weight=weights[part])
        for part in (slice(4000), slice(4000, 8000))
    )
    assert_stands_for(first.merge(second), weights, 4096)


def test_a_weighted_background_keeps_the_false_positive_rate():
    X, y = table(2 * N_ROWS + 50, n_positives=50)
    train, test = np.split(X[y == 0], 2)
    background = Background.from_data(train, sample_weight=WEIGHTS["few heavy rows"])
    model = MomentClassifier(background=background, max_fpr=0.01).fit(X[y == 1])
    weights = background.sampled.weights
    assert weights.sum() ** 2 / (weights @ weights) > 600  # An even draw's is about 90.
    assert 0.003 < model.predict(test).mean() < 0.016


def rates_under_heavy_rows(seed):
    """The false-positive rate of a background, of its pickle, and of it without own weights."""
    rng, n_rows, width = np.random.default_rng(seed), 40_400, 30_000
    words = (width * rng.random((n_rows, 12)) ** 4).astype(int)
    words[:400, :2] = rng.integers(100, 400, (400, 2))
    entries = np.ones(words.size), (np.repeat(np.arange(n_rows), 12), words.ravel())
    X = sparse.csr_array(entries, (n_rows, width))
    positives, train, test = X[:400], X[400:20_400], X[20_400:]
    weights = np.where(rng.random(20_000) < 0.1, 1000.0, 1.0)
    background = Background.from_data(train, sample_weight=weights)
    stored = pickle.loads(pickle.dumps(background))
    uncorrected = background.replace(sampled=replace(background.sampled, own_weights=None))
    return [
        MomentClassifier(background=each, max_fpr=0.01).fit(positives).predict(test).mean()
        for each in (background, stored, uncorrected)
    ]


def test_heavy_rows_do_not_flatter_the_rate_through_their_own_rare_words():
    rate, stored, uncorrected = np.mean(list(map(rates_under_heavy_rows, range(6))), axis=0)
    assert 0.005 < rate == stored < 0.012 < uncorrected
