"""Validation. Every array from a caller is checked here, once, and is never written to."""

from numbers import Integral, Real
from typing import Any

import numpy as np
from scipy import sparse

from fastmoc.compiled import read_only
from fastmoc.compiled.rows import inspect_entries, may_repeat_index
from fastmoc.errors import ParameterError
from fastmoc.frames import column_names as column_names
from fastmoc.frames import frame_values, is_frame, name_columns
from fastmoc.matrix import CsrRows, DenseRows, Matrix
from fastmoc.parallel import map_in_order

MAX_WIDTH = 2**31
_FLOATS = (np.float64, np.float32)
# Below this many entries, sorting a copy or starting a thread is not worth avoiding or doing.
_LARGE = 2**18


def _malformed(name: str, fault: str) -> ValueError:
    return ValueError(
        f"{name} is a malformed sparse matrix: {fault}. Rebuild it from its (row, column, value) "
        "triples, or correct the code that made its index arrays."
    )


def _checked_indptr(X: Any, n_major: int, name: str) -> np.ndarray:
    if X.indptr.dtype.kind not in "iu" or X.indices.dtype.kind not in "iu":
        raise _malformed(name, "indices and indptr must hold integers")
    indptr = X.indptr.astype(np.int64)
    if indptr.shape != (n_major + 1,) or indptr[0] != 0:
        raise _malformed(name, f"indptr must start at 0 and have {n_major + 1} entries")
    if (indptr[1:] < indptr[:-1]).any():
        raise _malformed(name, "indptr decreases")
    if X.indices.ndim != 1 or indptr[-1] > min(len(X.indices), len(X.data)):
        raise _malformed(name, "indptr points past the end of indices or data")
    return indptr


def _check_range(indices: np.ndarray, size: int, name: str) -> None:
    if len(indices) and not 0 <= indices.min() <= indices.max() < size:
        raise _malformed(name, f"an index lies outside 0 to {size - 1}")


def _to_csr(X: Any, name: str) -> Any:
    """SciPy's conversions trust the index arrays, and crash on bad ones."""
    if X.format in ("csc", "bsr"):
        n_major, n_minor = X.shape[::-1] if X.format == "csc" else np.divide(X.shape, X.blocksize)
        _check_range(X.indices[: _checked_indptr(X, int(n_major), name)[-1]], int(n_minor), name)
    elif X.format == "coo":
        for indices, size in zip(X.coords, X.shape, strict=True):
            _check_range(indices, size, name)
    return X.tocsr()


def _not_finite(name: str, columns: str) -> ValueError:
    return ValueError(
        f"{name} contains NaN or infinity in column {columns}. Impute those values, as with "
        "SimpleImputer, or drop their rows."
    )


def _sparse_rows(X: Any, name: str, n_threads: int, given: Any = None) -> CsrRows:
    if X.ndim != 2:
        raise ValueError(f"{name} must be 2-D. Reshape your data with {name}.reshape(1, -1).")
    n_rows, width = X.shape
    if not 0 < width <= MAX_WIDTH:
        raise ValueError(f"{name} has {width} columns; hash or select from 1 to 2**31 features.")
    if X.dtype.kind not in "biuf":
        raise ValueError(f"Complex data not supported: {name} must be real, not {X.dtype}.")
    X = X if X.format == "csr" else _to_csr(X, name)
    indptr = _checked_indptr(X, n_rows, name)
    data, indices = X.data[: indptr[-1]], X.indices[: indptr[-1]]
    if indices.dtype != np.int32:
        _check_range(indices, width, name)
    data = np.ascontiguousarray(data, data.dtype if data.dtype in _FLOATS else np.float64)
    rows = CsrRows(data, np.ascontiguousarray(indices, np.int32).view(np.uint32), indptr, width)

    def inspect(span: tuple[int, int]) -> tuple[int, int, bool]:
        return inspect_entries(*arrays[:2], arrays[2][span[0] : span[1] + 1])

    arrays, is_large = rows.arrays, rows.nnz > _LARGE
    spans = rows.split(n_threads if is_large else 1)
    largest, descents, finite = zip(*map_in_order(inspect, spans, n_threads), strict=True)
    if max(largest) >= width:
        raise _malformed(name, f"an index lies outside 0 to {width - 1}")
    if not all(finite):
        raise _not_finite(name, name_columns(given, np.unique(indices[~np.isfinite(data)])))
    if not any(descents):
        return rows
    # Vectorisers leave indices unsorted. Only a repeated one forces a copy of a large matrix.
    last_row = np.zeros(1 << min(width, 2**20).bit_length(), np.int64) if is_large else None
    if last_row is not None and not may_repeat_index(*arrays[1:], last_row):
        return rows
    merged = rows.to_scipy().copy()
    merged.sum_duplicates()
    return _sparse_rows(merged, name, n_threads)


def _real_array(X: Any, name: str) -> np.ndarray:
    """A 2-D array of real numbers. The messages have the words that scikit-learn's checks seek."""
    try:
        array = np.asarray(X)
        array = array.astype(np.float64) if array.dtype.kind in "OSUT" else array
    except ValueError as error:
        raise ValueError(
            f"{name} must be a matrix of numbers ({error}). Give all rows one length, and encode "
            "any text, as with TfidfVectorizer."
        ) from error
    if array.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {name} must be real, not {array.dtype}.")
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{name} holds {array.dtype}. Convert it to numbers first.")
    if array.ndim != 2:
        raise ValueError(
            f"Expected 2D array, got {array.ndim}D array instead. Reshape your data with "
            f"{name}.reshape(1, -1) if it is one row, or {name}.reshape(-1, 1) if one feature."
        )
    if array.shape[1] == 0:
        raise ValueError(
            f"{name} has 0 feature(s) (shape={array.shape}) while a minimum of 1 is required."
        )
    return array


def is_dask(X: Any) -> bool:
    return hasattr(X, "__dask_graph__")


def refuse_dask(X: Any, name: str = "X") -> None:
    """NumPy would quietly compute the whole of it on this machine."""
    if is_dask(X):
        raise ValueError(
            f"{name} is a Dask collection, and this call needs it in memory: pass "
            f"{name}.compute(). Background.from_data and MomentClassifier work on Dask."
        )


def as_rows(X: Any, name: str = "X", n_threads: int = 1, *, allow_empty: bool = False) -> Matrix:
    """Check anything that scikit-learn takes as a matrix, and view it as a `Matrix`."""
    refuse_dask(X, name)
    given, X = X, frame_values(X, name) if is_frame(X) else X
    rows: Matrix
    if sparse.issparse(X):
        rows = _sparse_rows(X, name, n_threads, given)
    else:
        X = _real_array(X, name)
        rows = DenseRows(np.ascontiguousarray(X, X.dtype if X.dtype in _FLOATS else np.float64))
        if not (is_finite := np.isfinite(rows.data).all(axis=0)).all():
            raise _not_finite(name, name_columns(given, np.flatnonzero(~is_finite)))
    if len(rows) == 0 and not allow_empty:
        raise ValueError(f"{name} has 0 sample(s) (shape={X.shape}); pass at least one row.")
    return rows


def canonical_csr(X: Any, name: str = "X") -> sparse.csr_array:
    """A checked CSR form of a sparse matrix, sorted and with repeated entries summed."""
    matrix = _sparse_rows(X, name, 1).to_scipy()
    return matrix if matrix.has_sorted_indices else matrix.sorted_indices()


def as_weights(sample_weight: Any, n_rows: int, *, allow_zero: bool = False) -> np.ndarray:
    """Sample weights as float64 counts, one a row."""
    if sample_weight is None:
        return read_only(np.ones(n_rows))
    weights = np.asarray(sample_weight, np.float64)
    weights = np.full(n_rows, weights) if weights.ndim == 0 else np.ascontiguousarray(weights)
    if weights.shape != (n_rows,):
        raise ValueError(f"sample_weight has shape {weights.shape}; give one a row, ({n_rows},).")
    if not (np.isfinite(weights) & (weights >= 0)).all():
        raise ValueError("Sample weights are counts: remove any that is negative, NaN or infinite.")
    if not allow_zero and not weights.any():
        raise ValueError("All sample weights are zero. Give at least one row a positive weight.")
    return read_only(weights)


def check_number(
    name: str, value: Any, low: float, high: float = np.inf, ends: str = "[)", whole: bool = False
) -> None:
    """Require a number between `low` and `high`; `ends` says which of them are allowed."""
    kind = (int, Integral) if whole else (float, int, Real)
    if not (
        isinstance(value, kind)
        and not isinstance(value, bool)
        and (low <= float(value) if ends[0] == "[" else low < float(value))
        and (value <= high if ends[1] == "]" else value < high)
    ):
        noun = "an integer" if whole else "a number"
        raise ParameterError(
            f"{name} must be {noun} in {ends[0]}{low}, {high}{ends[1]}, not {value!r}.",
            name.split()[0],
        )


def as_seed(random_state: Any) -> int:
    """One integer from any `random_state` that scikit-learn or NumPy accepts."""
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31))
    if random_state is None or isinstance(random_state, np.random.Generator):
        return int(np.random.default_rng(random_state).integers(2**31))
    check_number("random_state", random_state, 0, 2**32, whole=True)
    return int(random_state)
