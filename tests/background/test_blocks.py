"""`Background.from_blocks` and `merge`, against dense NumPy and against `from_data`."""

from functools import reduce
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.metrics import roc_auc_score

from fastmoc import Background, MomentClassifier

CUTS = [0, 0, 1, 2, 2, 50, 1050, 1100, 1100]


def cut(X, weights=None, cuts=CUTS):
    if weights is None:
        return [X[a:b] for a, b in pairwise(cuts)]
    return [(X[a:b], weights[a:b]) for a, b in pairwise(cuts)]


def streamed(blocks, rank):
    matrices, weights = zip(*blocks, strict=True)
    return Background.from_blocks(matrices, rank, sample_weight=np.concatenate(weights))


def merged(blocks, rank):
    weighted = [block for block in blocks if block[1].any()]
    shards = [Background.from_data(X, rank, sample_weight=weights) for X, weights in weighted]
    return reduce(Background.merge, shards)


def dense_moments(X, weights):
    X, shares = X.astype(np.longdouble), weights / weights.astype(np.longdouble).sum()
    mean = shares @ X
    return mean.astype(float), (shares @ (X - mean) ** 2).astype(float)


def covariance(background):
    return np.diag(background.diag) + background.factors @ background.factors.T


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1100, 12)) * (rng.random((1100, 12)) < 0.4)
    X[:, 3], X[:, 4], X[:1050, 5] = 0.1, 0.0, 0.0
    weights = rng.integers(0, 4, 1100).astype(float)
    weights[:2], weights[2:50] = 1, 0
    return X, weights


@pytest.mark.parametrize("build", [streamed, merged])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (1e-120, 0), (1e120, 0), (1, 1e6)])
def test_moments_match_numpy(table, build, form, scale, shift):
    X, weights = table
    X = X * scale + shift * (np.arange(12) < 2)
    background = build(cut(form(X), weights), 12)
    mean, variance = dense_moments(X, weights)
    assert background.n_samples == weights.sum()
    assert_allclose(background.mean, mean, rtol=1e-11)
    assert_allclose(background.variance, variance, rtol=1e-9, atol=1e-25 * scale**2)
    expected = np.cov(X.T / scale, aweights=weights, bias=True)
    assert_allclose(covariance(background) / scale**2, expected, atol=1e-8)
    assert (background.diag >= 0).all()


@pytest.mark.parametrize("build", [streamed, merged])
def test_blocks_on_different_scales(table, build):
    X, weights = table[0].copy(), np.ones(1100)
    X[0], X[1:50], X[1050:] = 0.0, X[1:50] * 1e-120, X[1050:] * 1e120
    background = build(cut(sparse.csr_array(X), weights), 3)
    mean, variance = dense_moments(X, weights)
    assert_allclose(background.mean, mean, rtol=1e-9)
    assert_allclose(background.variance, variance, rtol=1e-9)


@pytest.mark.parametrize("build", [streamed, merged])
def test_wide_blocks_keep_only_their_columns(table, build):
    X, weights = table
    width, narrow = 2**30, sparse.csr_array(X)
    ids = np.sort(np.random.default_rng(0).choice(width, 12, replace=False))
    wide = sparse.csr_array((narrow.data, ids[narrow.indices], narrow.indptr), (1100, width))
    moments = build(cut(wide, weights), 3).moments
    mean, variance = dense_moments(X, weights)
    used = mean != 0
    assert_array_equal(moments.columns.ids, ids[used])
    assert_allclose(moments.mean, mean[used], rtol=1e-11)
    assert_allclose(moments.variance, variance[used], rtol=1e-9, atol=1e-25)


@given(st.lists(st.integers(0, 1100), max_size=6), st.sampled_from([streamed, merged]))
def test_any_cuts_give_the_same_moments(table, cuts, build):
    X, weights = table
    background = build(cut(sparse.csr_array(X), weights, [0, *sorted(cuts), 1100]), 2)
    mean, variance = dense_moments(X, weights)
    assert_allclose(background.mean, mean, rtol=1e-10)
    assert_allclose(background.variance, variance, rtol=1e-9, atol=1e-25)


@pytest.mark.parametrize("n_jobs", [None, 2])
def test_randomized_factors_and_sample_do_not_depend_on_the_blocks(corpus, n_jobs):
    X, cuts = corpus[0], [0, 1, 1, 700, 5000, 9000]
    whole = Background.from_data(X)
    background = Background.from_blocks(lambda: iter(cut(X, cuts=cuts)), n_jobs=n_jobs)
    assert (background.sample != whole.sample).nnz == 0
    assert_allclose(covariance(background), covariance(whole), atol=1e-4 * whole.variance.max())


def test_merged_shards_rank_as_the_whole_does(corpus):
    X, y = corpus[0], corpus[1][:, 0]
    shards = [Background.from_data(block) for block in cut(X, cuts=[0, 1000, 4000, 6000])]
    joined, whole = reduce(Background.merge, shards), Background.from_data(X[:6000])
    assert joined.sample.shape[0] == 4096
    models = [MomentClassifier(background=b).fit(X[:6000][y[:6000]]) for b in (joined, whole)]
    first, second = (roc_auc_score(y[6000:], m.decision_function(X[6000:])) for m in models)
    assert first == pytest.approx(second, abs=1e-3)
    assert first > 0.8


def test_merging_leaves_both_sides_as_they_were(table):
    first, second = (Background.from_data(X, 3) for X in (table[0][:500], table[0][500:]))
    before = covariance(first), covariance(second)
    assert first.merge(second.without_sample()).sample is None
    assert_array_equal(before, (covariance(first), covariance(second)))


def test_merge_refuses_other_columns():
    X = np.eye(3)
    with pytest.raises(ValueError, match="has 2 features"):
        Background.from_data(X).merge(Background.from_data(X[:, :2]))
    with pytest.raises(ValueError, match="index base 1"):
        Background.from_data(X, index_base=0).merge(Background.from_data(X, index_base=1))


@pytest.mark.parametrize(
    ("blocks", "message"),
    [
        ([], "no rows"),
        ([np.zeros((0, 3))], "no rows"),
        (iter([np.eye(3)]), "read several times"),
        (np.eye(3), "from_data"),
        ([np.eye(3), np.eye(2)], "Block 1 has 2 columns"),
        ([np.eye(3), np.full((1, 3), np.nan)], "Block 1 contains NaN"),
    ],
)
def test_bad_blocks(blocks, message):
    with pytest.raises(ValueError, match=message):
        Background.from_blocks(blocks)


def test_an_iterator_that_runs_dry_is_noticed(table):
    once = iter(cut(table[0]))
    with pytest.raises(ValueError, match="1100 rows on one pass and 0"):
        Background.from_blocks(lambda: once)


def test_labels_beside_a_block_are_refused():
    with pytest.raises(ValueError, match="without its labels"):
        Background.from_blocks([(np.eye(3), np.array([0, 1, 1]))])


@pytest.mark.parametrize(("count", "fault"), [(5, "shorter"), (7, "longer"), (6, "are zero")])
def test_unusable_weights_are_refused(count, fault):
    with pytest.raises(ValueError, match=fault):
        Background.from_blocks([np.eye(3)] * 2, sample_weight=np.zeros(count))
