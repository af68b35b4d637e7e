"""The loops of a label's round, against plain NumPy and SciPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from fastmoc import Background, MomentClassifier
from fastmoc.compiled.gather import extract_weights
from fastmoc.compiled.scan import find_top
from fastmoc.data.checks import as_rows
from fastmoc.solver.whitened import Whitened
from fastmoc.training.folds import join_groups, sort_distinct
from tests.builders import text

SEEDS = st.integers(0, 2**32 - 1)


@given(SEEDS, st.integers(1, 3000), st.integers(0, 400), st.sampled_from([np.float32, np.float64]))
def test_a_scan_finds_the_top_and_the_loss_of_the_unknown_rows(seed, n_rows, size, dtype):
    rng = np.random.default_rng(seed)
    margins = rng.normal(size=n_rows).round(rng.integers(4)).astype(dtype)
    weights, level = rng.random(n_rows), 2 * rng.random()
    known, sample = rng.integers(n_rows + 20, size=30), np.arange(0, n_rows, 7)
    is_here = (known >= 10) & (known < n_rows + 10)
    unknown = margins.astype(float)
    unknown[known[is_here] - 10] = -np.inf

    top, loss, of_known, of_sample = find_top(
        margins.copy(), size, level, weights, known, sample, 10
    )
    best = np.sort(np.argsort(-unknown, kind="stable")[: min(size, (unknown > 0).sum())])
    assert_array_equal(top, [best + 10, unknown[best], weights[best]])
    assert loss == pytest.approx(weights @ (unknown - level).clip(min=0) ** 2)
    assert_array_equal(of_known, np.where(is_here, margins.take(known - 10, mode="clip"), 0))
    assert_array_equal(of_sample, unknown[sample])


@given(SEEDS, st.integers(1, 500), st.booleans())
def test_the_distinct_rows_ignore_order_and_scale(seed, n_rows, is_sparse):
    rng = np.random.default_rng(seed)
    X = rng.integers(2, size=(n_rows, 6)).astype(float)
    weights, shuffled = rng.random(n_rows), rng.permutation(n_rows)

    def listed(order, scale):
        rows = as_rows(sparse.csr_array(X * scale) if is_sparse else X * scale)
        found = sort_distinct(rows, order, X[order].sum(axis=1), weights[order])
        assert_array_equal(X[order][found.firsts][found.places], X[order])
        assert_allclose(found.weights, np.bincount(found.places, weights[order]))
        return X[order][found.firsts]

    distinct = listed(np.arange(n_rows), 1.0)
    assert len(distinct) == len(np.unique(X, axis=0))
    assert (np.diff(distinct.sum(axis=1)) >= 0).all()
    assert_array_equal(listed(shuffled, 1e60), distinct)


@given(SEEDS, st.integers(1, 2000), st.floats(0, 1.2))
def test_pruning_drops_the_smallest_weights_that_fit(seed, size, share):
    rng = np.random.default_rng(seed)
    scaled = rng.standard_cauchy(size).round(rng.integers(1, 6))
    scale, mean = 1 + rng.random((2, size))
    rising = np.sort(scaled**2)
    droppable = share * rising.sum() * (1 - 1e-9)
    least = rising[rising.cumsum()[:-1].searchsorted(droppable, "right")]
    kept = np.flatnonzero((scaled**2 >= least) & (scaled != 0))

    all_slots = np.arange(size, dtype=np.uint32)
    slots, values, along = extract_weights(
        scaled, all_slots, scale, mean, mean[:0], droppable, False
    )
    assert_array_equal(slots, kept)
    assert_allclose(values, (scaled * scale)[kept])
    assert along == pytest.approx(scaled[kept] @ mean[kept])


@given(SEEDS)
def test_groups_join_the_observations_that_they_connect(seed):
    rng = np.random.default_rng(seed)
    observations = np.unique(rng.integers(2000, size=200), return_inverse=True)[1]
    groups = rng.integers(150, size=200)
    are_linked = (observations[:, None] == observations) | (groups[:, None] == groups)
    _, components = sparse.csgraph.connected_components(are_linked)
    is_chain = 7 * np.bincount(components)[components] > 200
    expected = np.where(is_chain, -1 - groups, components)
    joined = join_groups(observations, groups)
    assert_array_equal(joined[:, None] == joined, expected[:, None] == expected)


def test_a_row_out_of_range_is_not_read():
    with pytest.raises(IndexError):
        as_rows(sparse.eye_array(3, format="csr")).take(np.array([3]))


@pytest.mark.filterwarnings("ignore:.*did not converge")
def test_a_tolerance_may_be_the_integer_zero():
    X, y = text()
    fits = [MomentClassifier(C=1e3, tol=tol, max_iter=50).fit(X, y) for tol in (0, 0.0)]
    assert_array_equal(fits[0].coef_, fits[1].coef_)


@pytest.mark.parametrize("is_sparse", [True, False])
def test_the_products_of_pairs_are_those_of_the_gram_matrix(is_sparse):
    X = text(40, 60)[0]
    rows = as_rows(X if is_sparse else X.toarray())
    whitened = Whitened.of(Background.from_data(X, 3).whitener(15.0), rows)
    assert_allclose(whitened.products_of_halves(), whitened.gram().diagonal(20), atol=1e-10)
