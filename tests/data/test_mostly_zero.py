"""A mostly zero array or frame is fitted as the sparse matrix that it is."""

import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

from fastmoc import Background, MomentClassifier, RareSVC
from fastmoc.data import mostly_zero
from fastmoc.datasets import make_corpus

MATRIX, y = make_corpus(1500, 600, words_per_row=15, prior=0.05)
CELLS = MATRIX.toarray().astype(np.float64)
FORMS = {
    "C": np.array,
    "Fortran": np.asfortranarray,
    "strided": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "backwards": lambda X: np.asfortranarray(X[::-1])[::-1],
    "big-endian": lambda X: X.astype(">f8"),
    "pandas": pd.DataFrame,
    "Polars": pl.DataFrame,
}


def peak_of(call):
    call()  # Compiling takes memory too.
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("kind", [RareSVC, MomentClassifier])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_sparse_model(kind, form):
    X = FORMS[form](CELLS)
    if isinstance(X, np.ndarray):
        X.flags.writeable = False
    expected = kind().fit(sparse.csr_array(CELLS), y)
    np.testing.assert_array_equal(kind().fit(X, y).coef_, expected.coef_)


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int64, np.float16, np.float32])
def test_any_type_of_number_will_do(dtype):
    X = np.asfortranarray(CELLS > 0).astype(dtype)
    np.testing.assert_allclose(Background.from_data(X).variance, (CELLS > 0).var(axis=0), atol=1e-9)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_bad_cell_is_named_by_its_column(value):
    frame = pd.DataFrame(CELLS.copy()).add_prefix("word ")
    frame.iloc[777, 5] = value
    with pytest.raises(ValueError, match="NaN or infinity in column 'word 5'"):
        RareSVC().fit(frame, y)


def test_later_batches_may_be_dense():
    model = RareSVC(keep_rows=True).fit(CELLS[:1400], y[:1400]).partial_fit(CELLS[1400:], y[1400:])
    expected = RareSVC().fit(CELLS, y).decision_function(CELLS)
    assert np.corrcoef(model.decision_function(CELLS), expected)[0, 1] > 0.98


def test_full_rows_between_empty_ones_are_not_copied():
    X = np.random.default_rng(0).random((6400, 500))
    X[::100] = 0
    assert peak_of(lambda: Background.from_data(X, 0, sample_size=0)) < X.nbytes / 3


def test_a_large_array_on_disk_is_not_copied(tmp_path, monkeypatch):
    X = (np.random.default_rng(0).random((20_000, 500)) < 0.1).astype(float)
    np.save(tmp_path / "X.npy", X)
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    monkeypatch.setattr(mostly_zero, "_SMALL_COPY", 1000)
    assert peak_of(lambda: Background.from_data(mapped, 0, sample_size=0)) < X.nbytes / 10
