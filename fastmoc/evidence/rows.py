"""Rows as the kernel estimators need them: distinct, counted, centred and in bounded batches."""

from collections.abc import Iterator
from typing import TypeAlias

import numpy as np
from scipy import sparse
from sklearn.preprocessing import StandardScaler
from sklearn.utils import gen_batches
from sklearn.utils.extmath import safe_sparse_dot

Rows: TypeAlias = np.ndarray | sparse.csr_matrix | sparse.csr_array

_BATCH_ENTRIES = 2**19
# Squares of values up to this size can be summed without overflow.
_MAX_VALUE = 1e120
# Kernel values below exp(-this) change nothing, and their products are slow subnormal numbers.
_MAX_DECAY = 60.0


def _batches(X: Rows, entries_per_row: int) -> Iterator[slice]:
    width = X.size // X.shape[0]  # The size of a sparse matrix is its count of stored entries.
    return gen_batches(X.shape[0], max(_BATCH_ENTRIES // max(width, entries_per_row), 1))


def _scramble(bits: np.ndarray) -> np.ndarray:
    for odd in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
        bits = (bits ^ (bits >> np.uint64(31))) * np.uint64(odd)
    return bits ^ (bits >> np.uint64(31))


def _fingerprints(X: Rows) -> np.ndarray:
    """A 64-bit hash of each float64 row, the same whether it is stored densely or sparsely."""
    keys = np.empty(X.shape[0], np.uint64)
    for batch in _batches(X, 1):
        block = sparse.csr_array(X[batch])
        terms = _scramble(block.data.view(np.uint64) ^ _scramble(block.indices.astype(np.uint64)))
        running = np.insert(np.cumsum(terms * (block.data != 0)), 0, 0)
        keys[batch] = np.diff(running[block.indptr])
    return keys


def distinct_rows(
    X: Rows, weights: np.ndarray, labels: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The index and the total weight of each distinct row, or row and label, that has weight.

    Repeats would make the dual solution, and so the evidence, ambiguous. The order depends on
    the rows' values alone, so shuffled, repeated and weighted input all give one model.
    """
    present = np.flatnonzero(weights)
    keys = _fingerprints(X)
    if labels is not None:
        keys += labels.astype(np.uint64)
    _, first, group = np.unique(keys[present], return_index=True, return_inverse=True)
    return present[first], np.bincount(group, weights[present])


def thin(weights: np.ndarray, size: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The indices and counts of a sample of at most `size` rows, by priority sampling.

    A heavy row is always kept, with its count reduced in proportion.
    """
    if len(weights) <= size:
        return np.arange(len(weights)), weights
    priority = weights / (1 - rng.random(len(weights)))
    order = np.argpartition(-priority, size)
    kept = np.sort(order[:size])
    return kept, np.maximum(weights[kept] / priority[order[size]], 1.0)


def column_moments(X: Rows, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's mean and standard deviation. The latter is exactly 0 for a constant column."""
    if max(X.max(), -X.min()) > _MAX_VALUE:
        raise ValueError(f"X has values beyond {_MAX_VALUE:.0e} in size. Scale its columns.")
    scaler = StandardScaler(with_mean=False).fit(X, sample_weight=weights)
    # The scaler gives 1 as the scale of a column whose variance is only rounding error.
    varies = np.isclose(scaler.scale_**2, scaler.var_, atol=0)
    return scaler.mean_, scaler.scale_ * varies


def unit_gamma(spread: np.ndarray) -> float:
    """1/(the sum of the columns' variances): a wide kernel, and the unit of the grids."""
    total = float(spread @ spread)
    return 1 / total if total > _MAX_VALUE**-2 else 1.0


def full_column_shift(mean: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """The means that must be subtracted for distances to be accurate, and 0 elsewhere.

    Such columns are more than half full, so sparse rows stay sparse.
    """
    return mean * (np.abs(mean) > spread)


def rescale(X: Rows, shift: np.ndarray, scale: np.ndarray | None = None) -> Rows:
    """(X - shift)/scale as a new matrix, with values so large that they would overflow clipped."""
    if sparse.issparse(X):
        shifts = sparse.csr_array(np.ones((X.shape[0], 1))) @ sparse.csr_array(shift[None])
        result = sparse.csr_array(X) - shifts
        values, columns = result.data, result.indices
    else:
        values = result = X - shift
        columns = slice(None)
    if scale is not None:
        with np.errstate(over="ignore"):
            values /= scale[columns]
    np.clip(values, -_MAX_VALUE, _MAX_VALUE, out=values)
    return result


def distance_batches(X: Rows, Y: Rows) -> Iterator[tuple[slice, np.ndarray]]:
    """Yield a slice of X's rows, and their squared distances to all of Y's."""
    # A sparse product transposes Y on every call unless it is stored by column.
    transposed = sparse.csr_array(Y.T) if sparse.issparse(Y) else Y.T
    norms = squared_norms(Y)
    for batch in _batches(X, Y.shape[0]):
        block = X[batch]
        distances = safe_sparse_dot(-2 * block, transposed, dense_output=True)
        distances += norms
        distances += squared_norms(block)[:, None]
        yield batch, np.maximum(distances, 0, out=distances)


def squared_norms(X: Rows) -> np.ndarray:
    """|x|^2 for each row of an array, or of a sparse array as `rescale` returns."""
    return (X * X).sum(axis=1)


def squared_distances(X: Rows) -> np.ndarray:
    """The squared distance between every two rows."""
    result = np.empty((X.shape[0], X.shape[0]))
    for batch, distances in distance_batches(X, X):
        result[batch] = distances
    np.fill_diagonal(result, 0)
    return result


def rbf(distances: np.ndarray, gamma: float) -> np.ndarray:
    """exp(-gamma * distances), in a new array."""
    exponent = np.minimum(distances, _MAX_DECAY / gamma)
    exponent *= -gamma
    return np.exp(exponent, out=exponent)
