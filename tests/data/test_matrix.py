"""The passes over X, sparse and dense, against NumPy."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import sparse

from fastmoc import Background, MomentClassifier
from fastmoc.compiled.products import new_panel
from fastmoc.data import matrix
from fastmoc.data.checks import UncheckedRows, as_rows
from fastmoc.data.matrix import CsrRows, find_distinct
from tests.builders import assert_same, table, text

FORMS = [sparse.csr_array, np.asarray, np.asfortranarray]


@st.composite
def arrays(draw):
    """Rows of every length, empty ones included, in either precision."""
    rng = np.random.default_rng(draw(st.integers(0, 2**16)))
    n_rows, width = draw(st.integers(1, 90)), draw(st.integers(1, 70))
    X = rng.normal(size=(n_rows, width)) * (rng.random((n_rows, width)) < rng.random((n_rows, 1)))
    return X.astype(draw(st.sampled_from([np.float32, np.float64])))


def filled_panel(n_rows, dtype):
    panel = new_panel(n_rows, dtype)
    panel[:] = np.random.default_rng(n_rows).normal(size=panel.shape)
    return panel


@given(arrays(), st.sampled_from(FORMS))
def test_a_label_scores_the_same_alone_and_in_a_panel(X, form):
    rows, out = as_rows(form(X)), np.empty((len(X), 11))
    panel, start = filled_panel(X.shape[1], np.float64), filled_panel(1, np.float64)
    rows.times_panel(panel, start, out)
    assert_same(out, (X @ panel + start)[:, :11], 1e-13)
    for lane in (0, 10):
        vector = panel[:, lane].copy()
        assert_array_equal(rows.times(vector, -start[0, lane]), out[:, lane])
        assert_array_equal(rows.slice(1, 90).times(vector, -start[0, lane]), out[1:, lane])


@given(arrays(), st.sampled_from(FORMS), st.integers(1, 40))
def test_power_sums(X, form, run):
    weights = np.arange(len(X)) // run % 3 * 1.5
    sums = UncheckedRows(form(X)).power_sums(weights, 4.0)
    assert_same(sums.first, weights / 4 @ X, 1e-13)
    assert_same(sums.second, weights / 4 @ X.astype(float) ** 2, 1e-13)
    assert sums.n_descents == 0


@pytest.fixture
def small_blocks(monkeypatch):
    for name in ("_ENTRIES_PER_BLOCK", "ENTRIES_PER_THREAD", "_CELLS_PER_BATCH"):
        monkeypatch.setattr(matrix, name, 2**10)


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("form", FORMS)
def test_threads_change_nothing(form):
    X, y = text(900, 300)
    X = form(X.toarray())
    one, three = (MomentClassifier(n_jobs=n_jobs).fit(X, y) for n_jobs in (1, 3))
    assert_array_equal(one.decision_function(X), three.decision_function(X))


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("row", [0, 431, 899])
@pytest.mark.parametrize("fault", ["nan", "index", "repeat", "order"])
def test_the_first_pass_finds_a_fault_in_any_row_of_any_weight(row, fault):
    X = text(900, 300)[0].copy()
    p, weights = X.indptr[row + 1] - 1, np.where(np.arange(900) == 431, 0.0, 1.0)
    if fault == "nan":
        X.data[p] = np.nan
    elif fault == "order":
        X.indices[[p - 1, p]] = X.indices[[p, p - 1]]
    else:
        X.indices[p] = 300 if fault == "index" else X.indices[p - 2]
    if fault in ("nan", "index"):
        with pytest.raises(ValueError, match=r"NaN|outside 0 to 299"):
            Background.from_data(X, 0, sample_weight=weights)
    else:
        background = Background.from_data(X, 0, sample_weight=weights)
        assert_same(background.variance, X.toarray()[weights > 0].var(axis=0))


@pytest.mark.filterwarnings("ignore:overflow encountered in divide")
@pytest.mark.parametrize("form", FORMS[:2])
@pytest.mark.parametrize("scale", [1.0, 1e-200])
def test_a_huge_row_without_weight_is_ignored(form, scale):
    X = table(400, 300)[0] * scale
    X[0] = 1e300
    weighted = Background.from_data(form(X), 2, sample_weight=np.arange(400) > 0)
    assert_same(weighted.factors / scale, Background.from_data(X[1:], 2).factors / scale, 1e-3)


@pytest.mark.parametrize("n_labels", [1, 5])
def test_nan_is_found_in_scoring_though_its_column_has_no_weight(n_labels):
    X, y = table()
    X = np.column_stack([X, np.zeros(len(X))])
    model = MomentClassifier().fit(X, np.column_stack([y] * n_labels).squeeze())
    X[7, -1] = np.inf
    with pytest.raises(ValueError, match="infinity in column 8"):
        model.predict(X)


@pytest.mark.parametrize(("dtype", "order"), [("f4", "C"), ("u1", "C"), ("f4", "F"), (">f8", "C")])
def test_scoring_converts_dense_rows_a_batch_at_a_time(dtype, order):
    X = np.random.default_rng(0).integers(0, 100, (48_000, 200), np.uint8).astype(dtype, order)
    X[:20, :30] = 150
    model = MomentClassifier().fit(X[:400], np.arange(400) < 20)
    expected = X[::1000].astype(float) @ model.coef_[0] + model.intercept_
    tracemalloc.start()
    try:
        scores = model.decision_function(X)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert_same(scores[::1000], expected)
    assert peak < X.nbytes / 3


def test_a_row_and_its_negative_are_two_distinct_rows():
    rng = np.random.default_rng(0)
    x, signs = rng.normal(size=40), np.array([1, -1, 1, -1, 1])
    # Each copy lists its entries in another order, as a vectoriser may.
    indices = np.array([rng.permutation(40) for _ in signs], np.uint32)
    rows = CsrRows((x[indices] * signs[:, None]).ravel(), indices.ravel(), np.arange(6) * 40, 40)
    firsts, places, _ = find_distinct(rows)
    assert firsts[places].tolist() == [0, 1, 0, 1, 0]
