"""Rows as an RBF kernel needs them: counted, scaled, and as distances in bounded batches.

Nothing here takes time or memory for a column that no row uses.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self, TypeAlias

import numpy as np
from scipy import sparse
from sklearn.utils import gen_batches
from sklearn.utils.extmath import safe_sparse_dot

from fastmoc.background.moments import explicit_shift
from fastmoc.data.blocks import priority_sample
from fastmoc.data.columns import Columns
from fastmoc.data.matrix import CsrRows, DenseRows, find_distinct

Array: TypeAlias = np.ndarray | sparse.csr_array

_BATCH_ENTRIES = 2**19
# Squares of values up to this size can be summed without overflow.
_MAX_VALUE = 1e120
# Kernel values below exp(-this) change nothing, and their products are slow subnormal numbers.
_MAX_DECAY = 60.0
# See `count_observations`. With a larger share, one-hot tables are taken for copied rows.
_RECURRING_SHARE = 0.05
# A near-copy is at most a tenth as far from a row as a typical row's tenth neighbour is. In two
# dimensions about 10% of the rows have one by chance, and in more dimensions far fewer.
_NEIGHBOUR_RANK = 10
_NEAR_COPY_RATIO = 0.01
_NEAR_COPIES_BY_CHANCE = 0.25
_PROBE_ROWS = 256
# A value is wild if it is this many times as far from the median as all but that share of them.
_WILD = 10.0
_TAIL = 0.1
# A column within this factor of the typical scale was scaled by its owner.
_UNEVEN = 3.0
# Values of one column that differ by less than this share differ only by rounding.
_ROUNDING = 1e-14
_TIE = 1e-9
# A constant column's scale is this share of its value, which is more than single precision rounds
# by. That of a column of zeros is the second share of the typical scale.
_CONSTANT_SCALE = 1e-6
_ZERO_SCALE = 1e-9
# If over this share of the rows are each alone in varying a column, as in one-hot data, it is usual
# for a new row to vary one more.
_LONE_SHARE = 0.01


def _batches(X: Array, entries_per_row: int) -> Iterator[slice]:
    width = X.size // X.shape[0]  # The size of a sparse matrix is its count of stored entries.
    return gen_batches(X.shape[0], max(_BATCH_ENTRIES // max(width, entries_per_row), 1))


def distinct_rows(
    X: Array, weights: np.ndarray, labels: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The index and the total weight of each distinct row, or row and label, that has weight.

    Repeats would make the dual solution, and so the evidence, ambiguous. The order depends on
    the rows' values alone, so shuffled, repeated and weighted input all give one model.
    """
    present = np.flatnonzero(weights)
    rows = DenseRows(X) if isinstance(X, np.ndarray) else CsrRows.from_scipy(X)
    _, keys, _ = find_distinct(rows)
    if labels is not None:
        keys = 2 * keys + labels
    _, first, group = np.unique(keys[present], return_index=True, return_inverse=True)
    return present[first], np.bincount(group, weights[present])


def thin(weights: np.ndarray, size: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The indices of a sample of at most `size` rows, and its weights as numbers of draws."""
    if len(weights) <= size:
        return np.arange(len(weights)), weights
    kept, weights = priority_sample(weights, size, 1 - rng.random(len(weights)))
    return kept, weights / weights.min()


def merge_near_copies(
    X: Array, weights: np.ndarray, labels: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """As `distinct_rows`, for distinct rows of which many are slightly altered copies.

    Where no more rows have a near-copy than chance would give, all are kept.
    """
    n_rows = len(weights)
    first_copy = np.arange(n_rows)
    radius = _near_copy_radius(X)
    if radius is not None:
        for batch, distances in distance_batches(X, X):
            is_copy = distances < radius
            # Rounding may put a row outside its own radius.
            is_copy[np.arange(len(is_copy)), np.arange(n_rows)[batch]] = True
            if labels is not None:
                is_copy &= labels[batch, None] == labels
            first_copy[batch] = is_copy.argmax(axis=1)
    kept, group = np.unique(first_copy, return_inverse=True)
    return kept, np.bincount(group, weights)


def _near_copy_radius(X: Array) -> float | None:
    """The squared distance within which rows are copies, or None if too few rows have any."""
    n_rows = X.shape[0]
    if n_rows <= _NEIGHBOUR_RANK**2:
        return None
    probes = X[:: math.ceil(n_rows / _PROBE_ROWS)]
    ranks = [1, _NEIGHBOUR_RANK]
    blocks = [np.partition(block, ranks)[:, ranks] for _, block in distance_batches(probes, X)]
    nearest, further = np.vstack(blocks).T
    radius = _NEAR_COPY_RATIO * np.median(further)
    return radius if np.mean(nearest < radius) > _NEAR_COPIES_BY_CHANCE else None


def count_observations(X: Array, weights: np.ndarray) -> np.ndarray:
    """How many independent observations each distinct row stands for.

    A copy of a record says no more about new rows than the record did, so a row counts as one,
    whatever its weight. The exception is a value that recurs, as in a table of a few discrete
    columns, which counts as its weight. A row recurs if it is a large share of the data, or if
    drawing each column on its own would produce it a large share as often as it was seen.
    """
    if weights.max() <= 1:
        return np.ones(len(weights))
    shares = weights / weights.sum()

    # Number the columns in use, and each pair of a column and a value.
    cells = sparse.coo_array(X)
    cells.eliminate_zeros()
    _, column = np.unique(cells.col, return_inverse=True)
    _, value = np.unique(column + 1j * cells.data, return_inverse=True)

    # A row's chance is that of a row of zeros, times a ratio for each of its other cells.
    log_zero = np.log(np.maximum(1 - np.bincount(column, shares[cells.row]), 1e-12))
    log_ratios = np.log(np.bincount(value, shares[cells.row]))[value] - log_zero[column]
    by_chance = np.exp(log_zero.sum() + np.bincount(cells.row, log_ratios, len(weights)))
    recurs = np.maximum(shares, by_chance / shares) > _RECURRING_SHARE
    return np.where(recurs, np.maximum(weights, 1), 1.0)


def _used_columns(X: Array) -> Columns:
    """Column 0 is always among them, because scikit-learn refuses a matrix with no columns."""
    if isinstance(X, np.ndarray):
        return Columns(X.shape[1])
    return Columns.of(X.shape[1], np.union1d(X.indices, [0]))


def select_columns(X: Array, columns: Columns) -> Array:
    """X over these columns alone. SciPy's indexing would take memory for every column."""
    if sparse.issparse(X):
        return CsrRows.from_scipy(X).select(columns).to_scipy()
    return X[:, columns.selector]


@dataclass(frozen=True)
class ColumnStatistics:
    """The columns in use, each without its wild values.

    `spread` is a standard deviation, and 0 for a constant column. `scale` is what makes the column
    comparable with the others, whatever its unit. `unused_scale` is that of the other columns.
    `varies_new_columns` says that ordinary new rows will differ where these rows never do.
    """

    columns: Columns
    mean: np.ndarray
    spread: np.ndarray
    scale: np.ndarray
    varies_new_columns: bool
    unused_scale: float = 1.0

    @classmethod
    def of(cls, X: Array, weights: np.ndarray) -> Self:
        if max(X.max(), -X.min()) > _MAX_VALUE:
            raise ValueError(f"X has values beyond {_MAX_VALUE:.0e} in size. Scale its columns.")
        columns = _used_columns(X)
        slots, values, shares = _sorted_cells(select_columns(X, columns), weights / weights.sum())

        def sums(terms: np.ndarray) -> np.ndarray:
            return np.bincount(slots, terms, len(columns))

        def quantile(shares: np.ndarray, level: float) -> np.ndarray:
            # Each column's shares are scaled to add up to one, so one running sum serves them all.
            totals = sums(shares)
            running = (shares / np.where(totals, totals, 1.0)[slots]).cumsum()
            before = np.r_[0.0, (totals > 0).cumsum()[:-1]]
            cells = running.searchsorted(before + level - _TIE)
            return values[cells.clip(max=len(values) - 1)]

        # Most of a column may be one value, as in an indicator. Its others then show its scale.
        median = quantile(shares, 0.5)
        deviations = values - median[slots]
        others = shares * (np.abs(deviations) > _ROUNDING * np.abs(median)[slots])

        # Take the moments without the wild values.
        below = np.abs(quantile(others, _TAIL) - median)
        above = np.abs(quantile(others, 1 - _TAIL) - median)
        reach = np.maximum(below, above)
        is_tame = (others == 0) | (np.abs(deviations) <= _WILD * reach[slots])
        deviations *= others > 0
        shares = shares * is_tame / sums(shares * is_tame)[slots]
        offset = sums(shares * deviations)
        mean = median + offset
        spread = np.sqrt(sums(shares * (deviations - offset[slots]) ** 2))
        if _has_unit_rows(X):
            return cls(columns, mean, spread, np.ones(len(spread)), varies_new_columns=True)

        # This leaves an indicator as it is, and divides a column with few ties by its spread.
        share_of_others = sums(shares * (others > 0))
        of_indicator = share_of_others * (1 - share_of_others)
        of_few_ties = np.interp(share_of_others, [0.5, 0.9], [0.25, 1.0])
        scaled_variance = np.where(share_of_others < 0.5, of_indicator, of_few_ties)
        scale = spread / np.sqrt(np.where(scaled_variance > 0, scaled_variance, 1.0))
        of_constants = np.where(median != 0, np.abs(median), 1.0)
        scale = np.where(spread > 0, scale, of_constants)

        lone_share = share_of_others[share_of_others < 1.5 / len(weights)].sum()
        return cls(columns, mean, spread, scale, varies_new_columns=bool(lone_share > _LONE_SHARE))

    @property
    def _typical_scale(self) -> float:
        varies = self.spread > 0
        return float(np.exp(np.median(np.log(self.scale[varies])))) if varies.any() else 1.0

    def alert_to_change(self) -> Self:
        """With so small a scale for each constant column that any change in it is far out."""
        if self.varies_new_columns:
            return self
        of_zeros = _ZERO_SCALE * self._typical_scale
        of_constants = np.where(self.mean != 0, _CONSTANT_SCALE * np.abs(self.mean), of_zeros)
        scale = np.where(self.spread > 0, self.scale, of_constants)
        return replace(self, scale=scale, unused_scale=of_zeros)

    def evened(self) -> Self:
        """With a scale only for the columns whose unit is far from the typical one's."""
        ratios = self.scale / self._typical_scale
        is_uneven = np.abs(np.log(ratios)) > np.log(_UNEVEN)
        return replace(self, scale=np.where(is_uneven, ratios, 1.0))


def _sorted_cells(X: Array, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each cell's column, value and share, by column and then by value. Zeros are one cell."""
    cells = sparse.coo_array(X)
    width = X.shape[1]
    of_zeros = np.maximum(1 - np.bincount(cells.col, shares[cells.row], width), 0.0)
    is_full = np.bincount(cells.col, minlength=width) == X.shape[0]
    of_zeros[is_full] = 0.0
    slots = np.r_[cells.col, np.arange(width)]
    values = np.r_[cells.data, np.zeros(width)]
    order = np.lexsort((values, slots))
    return slots[order], values[order], np.r_[shares[cells.row], of_zeros][order]


def _has_unit_rows(X: Array) -> bool:
    """Rows that were scaled to unit length, as tf-idf is, have distances that mean something."""
    norms = squared_norms(X)
    is_unit_or_empty = (np.abs(norms - 1) < 1e-3) | (norms == 0)
    return X.shape[1] > 2 and bool(is_unit_or_empty.mean() > 0.99)


def unit_gamma(spread: np.ndarray) -> float:
    """1/(the sum of the columns' variances): a wide kernel, and the unit of the grids."""
    total = float(spread @ spread)
    return 1 / total if total > _MAX_VALUE**-2 else 1.0


@dataclass(frozen=True)
class ColumnScaling:
    """The map (x - shift)/scale on some `columns`. It divides the others by `unused_scale`."""

    columns: Columns
    shift: np.ndarray
    scale: np.ndarray
    unused_scale: float = 1.0

    @classmethod
    def of(cls, statistics: ColumnStatistics, standardize: bool) -> Self:
        """Only the large means of mostly full columns are subtracted, so sparse rows stay so."""
        shift = explicit_shift(statistics.mean, statistics.spread**2, limit=1.0)
        if shift is None:
            shift = np.zeros(len(statistics.scale))
        if not standardize:
            return cls(statistics.columns, shift, np.ones(len(shift)))
        return cls(statistics.columns, shift, statistics.scale, statistics.unused_scale)

    @classmethod
    def from_dense(cls, shift: np.ndarray, scale: np.ndarray) -> Self:
        changed = np.flatnonzero((shift != 0) | (scale != 1))
        return cls(Columns.of(len(shift), changed), shift[changed], scale[changed])

    def to_dense(self) -> tuple[np.ndarray, np.ndarray]:
        """The shift and the scale of every column."""
        scale = np.full(self.columns.width, self.unused_scale)
        scale[self.columns.selector] = self.scale
        return self.columns.expand(self.shift), scale

    def apply(self, X: Array) -> Array:
        """A scaled copy of X. Values whose squares would overflow are clipped."""
        if sparse.issparse(X):
            result = sparse.csr_array(X) - self._repeated_shift(X.shape)
            values = result.data
            slots = self.columns.find(result.indices.astype(np.uint32))
            scale = np.append(self.scale, self.unused_scale)[slots]
        else:
            shift, scale = self.to_dense()
            result = X - shift
            values = result
        with np.errstate(over="ignore"):
            values /= scale
        np.clip(values, -_MAX_VALUE, _MAX_VALUE, out=values)
        return result

    def _repeated_shift(self, shape: tuple[int, int]) -> sparse.csr_array:
        """A sparse matrix with the shift in every row."""
        n_rows, _ = shape
        is_shifted = self.shift != 0
        values = np.tile(self.shift[is_shifted], n_rows)
        indices = np.tile(self.columns.ids[is_shifted], n_rows)
        indptr = np.arange(n_rows + 1) * is_shifted.sum()
        return sparse.csr_array((values, indices, indptr), shape)


def distance_batches(X: Array, Y: Array) -> Iterator[tuple[slice, np.ndarray]]:
    """Yield a slice of X's rows, and their squared distances to all of Y's."""
    columns = _used_columns(Y)
    norms = squared_norms(Y)
    transposed = select_columns(Y, columns).T
    if sparse.issparse(transposed):
        transposed = sparse.csr_array(transposed)  # Otherwise every product would convert it.
    for batch in _batches(X, Y.shape[0]):
        block = X[batch]
        distances = safe_sparse_dot(
            -2 * select_columns(block, columns), transposed, dense_output=True
        )
        distances += norms
        distances += squared_norms(block)[:, None]
        yield batch, np.maximum(distances, 0, out=distances)


def squared_norms(X: Array) -> np.ndarray:
    """|x|^2 for each row of an array, or of a sparse array."""
    return (X * X).sum(axis=1)


def squared_distances(X: Array) -> np.ndarray:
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


def kernel_sum(X: Array, support: Array, coef: np.ndarray, gamma: float) -> np.ndarray:
    """sum coef_i k(x_i, x) over the rows x_i of `support`, for each row x of X."""
    result = np.empty(X.shape[0])
    for batch, distances in distance_batches(X, support):
        result[batch] = rbf(distances, gamma) @ coef
    return result
