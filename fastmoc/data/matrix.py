"""The two validated forms in which data travels: `CsrRows` and `DenseRows`.

Both have the operations that touch all of X: `power_sums`, `sweep`, `times` and `times_panel`.
"""

import builtins
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import pairwise
from operator import iadd
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
from scipy import sparse

from fastmoc.compiled import products, read_only
from fastmoc.compiled import rows as loops
from fastmoc.data.columns import Columns, number_keys
from fastmoc.data.threads import map_in_order

_FLOATS = (np.float64, np.float32)
# Dense rows are read in batches of this many cells, which stay in the processor's cache.
_CELLS_PER_BATCH = 2**17
# Rows that need no conversion and are read only once can come in fewer, larger batches.
_CELLS_PER_STREAM = 2**21
_ROWS_PER_TILE = 2048
# With fewer entries, a thread takes longer to start than to finish.
ENTRIES_PER_THREAD = 2**18
# A block has its own sums to clear and merge, so it needs enough entries to repay that.
_ENTRIES_PER_BLOCK = 2**20
_ENTRIES_PER_COLUMN = 16


class PowerSums(NamedTuple):
    """Each column's Σ s x and Σ s x², and what was seen of the indices on the way."""

    first: np.ndarray
    second: np.ndarray
    largest_index: int = 0
    n_descents: int = 0


class Span(NamedTuple):
    """The rows from `start` up to `stop`."""

    start: int
    stop: int


def _spans_between(bounds: set[int]) -> list[Span]:
    return [Span(start, stop) for start, stop in pairwise(sorted(bounds))]


def block_spans(rows: "Matrix") -> list[Span]:
    """Row ranges to be summed apart. They ignore the number of threads, so that the sums do."""
    per_block = max(_ENTRIES_PER_BLOCK, _ENTRIES_PER_COLUMN * min(rows.width, 2**20))
    # A power of two shares out evenly over the usual numbers of threads.
    most_blocks = max(rows.nnz // per_block, 1)
    return rows.split(1 << (most_blocks.bit_length() - 1))


def thread_spans(rows: "Matrix", n_threads: int) -> list[Span]:
    """Row ranges to share out. There are spare ones, since a thread may start late."""
    n_parts = min(4 * n_threads, rows.nnz // ENTRIES_PER_THREAD)
    return rows.split(n_parts) if n_threads > 1 and n_parts > 1 else [Span(0, len(rows))]


def _for_spans(function: Callable[[int, int], None], rows: "Matrix", n_threads: int) -> None:
    if n_threads == 1:
        function(0, len(rows))
    else:
        list(map_in_order(lambda span: function(*span), thread_spans(rows, n_threads), n_threads))


@dataclass(frozen=True)
class CsrRows:
    """CSR arrays that compiled loops may trust: indices in range and distinct within a row.

    `data` is float32 or float64, `indices` uint32 and `indptr` int64 from zero. SciPy's classes
    take longer to construct than a label takes to solve, hence this one.
    """

    data: np.ndarray
    indices: np.ndarray
    indptr: np.ndarray
    width: int

    @classmethod
    def from_scipy(cls, X: sparse.csr_array) -> Self:
        """Wrap a matrix that this package made. The caller's goes through `checks.as_rows`."""
        indices = X.indices.astype(np.int32, copy=False).view(np.uint32)
        return cls(X.data, indices, X.indptr.astype(np.int64), X.shape[1])

    @classmethod
    def stack(cls, parts: Sequence["CsrRows"]) -> "CsrRows":
        if len(parts) == 1:
            return parts[0]
        return cls(
            np.concatenate([part.data for part in parts]),
            np.concatenate([part.indices for part in parts]),
            np.concatenate([[0], *(part.lengths for part in parts)]).cumsum(),
            max(part.width for part in parts),
        )

    def __len__(self) -> int:
        return len(self.indptr) - 1

    @property
    def nnz(self) -> int:
        return len(self.data)

    @property
    def lengths(self) -> np.ndarray:
        """The number of entries in each row."""
        return self.indptr[1:] - self.indptr[:-1]

    @property
    def used_columns(self) -> np.ndarray:
        """The columns with an entry, in any order and perhaps repeated."""
        return self.indices

    @cached_property
    def arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return read_only(self.data), read_only(self.indices), read_only(self.indptr)

    def __reduce__(self) -> tuple[Any, ...]:
        """Without the views in `arrays`, which would be stored as copies."""
        return CsrRows, (self.data, self.indices, self.indptr, self.width)

    def in_csr(self, chosen: np.ndarray) -> tuple[tuple, np.ndarray]:
        """Return CSR arrays that have those rows, and where they have them."""
        return self.arrays, chosen

    def to_csr(self) -> "CsrRows":
        return self

    def to_scipy(self) -> sparse.csr_array:
        indptr = self.indptr.astype(np.int32) if self.nnz < 2**31 else self.indptr
        indices = self.indices.view(np.int32)
        return sparse.csr_array((self.data, indices, indptr), shape=(len(self), self.width))

    def to_matrix(self) -> np.ndarray | sparse.csr_array:
        """The float64 matrix whose products are fastest: an array if every cell is stored."""
        matrix = self.to_scipy().astype(np.float64, copy=False)
        return matrix.toarray() if self.nnz == len(self) * self.width else matrix

    def transposed(self) -> "CsrRows":
        return CsrRows.from_scipy(self.to_scipy().T.tocsr())

    def slice(self, start: int, stop: int) -> "CsrRows":
        if start == 0 and stop >= len(self):
            return self
        indptr = self.indptr[start : stop + 1]
        entries = slice(indptr[0], indptr[-1])
        return CsrRows(self.data[entries], self.indices[entries], indptr - indptr[0], self.width)

    def split(self, n_parts: int) -> list[Span]:
        """Row ranges with about equal numbers of entries."""
        if n_parts <= 1:
            return [Span(0, len(self))]
        cuts = self.indptr.searchsorted(np.arange(1, n_parts) * self.nnz // n_parts)
        return _spans_between({0, *cuts.tolist(), len(self)})

    def take(self, chosen: np.ndarray) -> "CsrRows":
        data, indices, indptr = loops.copy_rows(self.arrays, np.array(chosen, np.int64))
        return CsrRows(data, indices, indptr, self.width)

    def select(self, columns: Columns) -> "CsrRows":
        """The rows over the slots of those columns."""
        if columns.index is None:
            return self
        return self.renumber(columns.find(self.indices), len(columns))

    def renumber(self, slots: np.ndarray, width: int) -> "CsrRows":
        """Move each entry to its column in `slots` (int32, overwritten), dropping those at -1."""
        data = np.empty_like(self.data)
        indptr = np.empty_like(self.indptr)
        loops.keep_entries(read_only(self.data), slots, read_only(self.indptr), data, indptr)
        nnz = indptr[-1]
        return CsrRows(data[:nnz], slots[:nnz].view(np.uint32), indptr, width)

    def compact(self) -> tuple[np.ndarray, "CsrRows"]:
        """Return the columns in use, and the rows over those columns alone."""
        used, slots, _ = number_keys(self.indices, min(self.nnz, self.width))
        return used, CsrRows(self.data, slots.view(np.uint32), self.indptr, len(used))

    def divided(self, unit: float | np.ndarray) -> "CsrRows":
        """`unit` is one number, or one for each column."""
        if np.all(unit == 1.0):
            return self
        units = unit[self.indices] if isinstance(unit, np.ndarray) else unit
        data = np.divide(self.data, units, dtype=np.float64)
        return CsrRows(data, self.indices, self.indptr, self.width)

    def minus(self, shift: np.ndarray | None) -> "CsrRows":
        """Subtract a vector that is non-zero only in nearly full columns."""
        if shift is None:
            return self
        repeated = sparse.csr_array(np.ones((len(self), 1))) @ sparse.csr_array(shift[None])
        return CsrRows.from_scipy(self.to_scipy() - repeated)

    def fingerprints(self) -> tuple[np.ndarray, np.ndarray]:
        """Return a hash of each row, and a sort key whose order survives scaling."""
        hashes = np.empty(len(self), np.uint64)
        keys = np.empty(len(self))
        loops.fingerprint(self.arrays, hashes, keys)
        return hashes, keys

    def power_sums(self, weights: np.ndarray, total: float, n_threads: int = 1) -> PowerSums:
        """The sums for s = weights / total. The entries need not have been checked."""
        data, indices, indptr = self.arrays
        weights = read_only(weights)

        def of_block(span: Span) -> tuple[np.ndarray, int, int]:
            start, stop = span
            # A column's two sums lie side by side, so that one vector adds to both.
            sums = np.zeros(2 * self.width)
            largest, descents = loops.add_powers(
                data, indices, indptr[start : stop + 1], weights[start:stop], total, sums
            )
            return sums, largest, descents

        blocks = map_in_order(of_block, block_spans(self), n_threads)
        sums, largest, descents = next(blocks)
        for block_sums, block_largest, block_descents in blocks:
            sums += block_sums
            largest = max(largest, block_largest)
            descents += block_descents
        return PowerSums(sums[::2].copy(), sums[1::2], largest, descents)

    def sweep(
        self, weights: np.ndarray, scale: float, panel: np.ndarray, start: np.ndarray
    ) -> np.ndarray:
        """With t_i = s_i (start + scale x_i'panel), return Σ scale x_i t_i' above Σ t_i'."""
        out = products.new_panel(len(panel) + 1, panel.dtype.type)
        products.sweep(
            *self.arrays, read_only(weights), scale, read_only(panel), read_only(start), out
        )
        return out

    def times(self, vector: np.ndarray, offset: float = 0.0, n_threads: int = 1) -> np.ndarray:
        """X vector - offset."""
        data, indices, indptr = self.arrays
        out = np.empty(len(self))
        vector = read_only(vector)
        offset = float(offset)

        def multiply(start: int, stop: int) -> None:
            starts = indptr[start : stop + 1]
            loops.multiply_vector(data, indices, starts, vector, offset, out[start:stop])

        _for_spans(multiply, self, n_threads)
        return out

    def times_panel(self, panel: np.ndarray, start: np.ndarray, out: np.ndarray) -> None:
        """out = start + X panel, in as many columns as `out` has.

        Each column is exactly what `times` would give.
        """
        data, indices, indptr = self.arrays
        panel = read_only(panel)
        start = read_only(start)
        # The loop fills a small buffer, so that it is compiled once for any type and order of out.
        buffer = products.new_panel(min(len(self), _ROWS_PER_TILE), panel.dtype.type)
        for first in range(0, len(self), _ROWS_PER_TILE):
            tile = buffer[: len(self) - first]
            products.multiply_panel(data, indices, indptr[first:], panel, start, tile)
            out[first : first + len(tile)] = tile[:, : out.shape[1]]


def as_floats(cells: np.ndarray) -> np.ndarray:
    """A C-ordered array of float32 or float64, which is a copy only if it must be."""
    return np.ascontiguousarray(cells, cells.dtype if cells.dtype in _FLOATS else np.float64)


@dataclass(frozen=True)
class DenseRows:
    """A finite array of real numbers, with the methods of `CsrRows`.

    `cells` may have any type and order, and is converted a batch at a time. If `check` is given,
    it need not be finite either: `check` is called, and should raise, where it seems not to be.
    """

    cells: np.ndarray
    check: Callable[[], object] | None = None

    def _checked(self, values: np.ndarray) -> np.ndarray:
        """Takes cells or their products, which a NaN or an infinity in a row always reaches."""
        if self.check is not None and not np.isfinite(values).all():
            self.check()
        return values

    @property
    def data(self) -> np.ndarray:
        """All the cells as C-ordered floats."""
        return self._checked(as_floats(self.cells))

    def __len__(self) -> int:
        return len(self.cells)

    @property
    def width(self) -> int:
        return self.cells.shape[1]

    @property
    def nnz(self) -> int:
        return self.cells.size

    @property
    def lengths(self) -> np.ndarray:
        return np.full(len(self), self.width)

    @property
    def used_columns(self) -> np.ndarray:
        return np.arange(self.width, dtype=np.uint32)

    def to_csr(self) -> CsrRows:
        """This gives every cell an index, so it is for a few rows at a time."""
        indices = np.tile(self.used_columns, len(self))
        indptr = np.arange(len(self) + 1)
        return CsrRows(self.data.ravel(), indices, indptr * self.width, self.width)

    def in_csr(self, chosen: np.ndarray) -> tuple[tuple, np.ndarray]:
        return self.take(chosen).to_csr().arrays, np.arange(len(chosen))

    def to_matrix(self) -> np.ndarray:
        return self.data.astype(np.float64, copy=False)

    def batches(self, *, read_once: bool = False) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield spans of the rows, with their cells as C-ordered floats that are not checked."""
        is_ready = self.cells.dtype in _FLOATS and self.cells.flags.c_contiguous
        n_cells = _CELLS_PER_STREAM if read_once and is_ready else _CELLS_PER_BATCH
        size = max(n_cells // max(self.width, 1), 1)
        for start in range(0, len(self), size):
            span = slice(start, start + size)
            yield span, read_only(as_floats(self.cells[span]))

    def slice(self, start: int, stop: int) -> "DenseRows":
        return DenseRows(self.cells[start:stop], self.check)

    def split(self, n_parts: int) -> list[Span]:
        return _spans_between({-(-i * len(self) // n_parts) for i in range(n_parts + 1)})

    def take(self, chosen: np.ndarray) -> "DenseRows":
        return DenseRows(self._checked(as_floats(self.cells[chosen])))

    def select(self, columns: Columns) -> "DenseRows":
        return self if columns.index is None else DenseRows(self.data.take(columns.index, axis=1))

    def compact(self) -> tuple[np.ndarray, "DenseRows"]:
        return self.used_columns, self

    def divided(self, unit: float | np.ndarray) -> "DenseRows":
        return self if np.all(unit == 1.0) else DenseRows(np.divide(self.data, unit, dtype=float))

    def minus(self, shift: np.ndarray | None) -> "DenseRows":
        return self if shift is None else DenseRows(self.data - shift)

    def fingerprints(self) -> tuple[np.ndarray, np.ndarray]:
        hashes = np.empty(len(self), np.uint64)
        keys = np.empty(len(self))
        for span, batch in self.batches():
            hashes[span], keys[span] = DenseRows(batch, self.check).to_csr().fingerprints()
        return hashes, keys

    def power_sums(self, weights: np.ndarray, total: float, n_threads: int = 1) -> PowerSums:
        def of_block(span: Span) -> np.ndarray:
            sums = np.zeros((2, self.width))
            first, second = sums
            block_weights = read_only(weights[span.start : span.stop])
            for part, batch in self.slice(span.start, span.stop).batches(read_once=True):
                loops.add_dense_powers(batch, block_weights[part], total, first, second)
            return sums

        first, second = reduce(iadd, map_in_order(of_block, block_spans(self), n_threads))
        return PowerSums(first, second)

    def sweep(
        self, weights: np.ndarray, scale: float, panel: np.ndarray, start: np.ndarray
    ) -> np.ndarray:
        out = products.new_panel(len(panel) + 1, panel.dtype.type)
        dtype = panel.dtype
        # Scaling the panel and the result spares a copy of X, unless they would leave their range.
        scales_rows = self.cells.dtype != dtype or not 1e-10 < scale < 1e10
        rest = dtype.type(1.0 if scales_rows else scale)
        panel = panel * rest
        shares = weights.astype(dtype)[:, None]
        for span, X in self.batches():
            ignored = weights[span] == 0
            with np.errstate(over="ignore", invalid="ignore"):  # Ignored rows may be of any size.
                if scales_rows:
                    X = np.multiply(X, np.float64(scale), out=np.empty(X.shape, dtype))
                    X[ignored] = 0.0
                scores = (X @ panel + start) * shares[span]
            scores[ignored] = 0.0
            out[:-1] += X.T @ scores
            out[-1] += np.ones(len(scores), dtype) @ scores
        out[:-1] *= rest
        return out

    def _products(self, vectors: np.ndarray) -> Iterator[tuple[builtins.slice, np.ndarray]]:
        vectors = read_only(np.ascontiguousarray(vectors, np.float64))
        for span, batch in self.batches(read_once=len(vectors) == 1):
            out = np.empty((len(vectors), len(batch)))
            products.multiply_dense(batch, vectors, out)
            yield span, self._checked(out).T

    def times(self, vector: np.ndarray, offset: float = 0.0, n_threads: int = 1) -> np.ndarray:
        out = np.empty(len(self))

        def multiply(start: int, stop: int) -> None:
            for span, part in self.slice(start, stop)._products(vector[None]):
                np.subtract(part[:, 0], offset, out=out[start:stop][span])

        _for_spans(multiply, self, n_threads)
        return out

    def times_each(self, vectors: np.ndarray) -> np.ndarray:
        """vectors X', where each line is exactly what `times` would give."""
        out = np.empty((len(vectors), len(self)))
        for span, part in self._products(vectors):
            out[:, span] = part.T
        return out

    def times_panel(self, panel: np.ndarray, start: np.ndarray, out: np.ndarray) -> None:
        n_columns = out.shape[1]
        for span, part in self._products(panel.T[:n_columns]):
            np.add(part, start[:, :n_columns], out=out[span])


Matrix: TypeAlias = CsrRows | DenseRows


def stack(parts: Sequence[Matrix]) -> Matrix:
    """The parts one under the other: dense if all of them are."""
    if len(parts) == 1:
        return parts[0]
    if all(isinstance(part, DenseRows) for part in parts):
        return DenseRows(np.concatenate([part.data for part in parts]))
    return CsrRows.stack([part.to_csr() for part in parts])


def find_distinct(rows: Matrix) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """List one copy of each distinct row, in an order that does not depend on how they came.

    Returns the listed rows' numbers, each row's place in the list, and the listed rows' hashes.
    """
    hashes, keys = rows.fingerprints()
    # Copies are found by their hashes alone: their keys can differ in the last bit.
    by_hash = hashes.argsort(kind="stable")
    is_first = np.ones(len(hashes), bool)
    sorted_hashes = hashes[by_hash]
    np.not_equal(sorted_hashes[1:], sorted_hashes[:-1], out=is_first[1:])
    firsts = by_hash[is_first]

    # The list goes by key, since scaling the rows would change the order of their hashes.
    order = keys[firsts].argsort(kind="stable")
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(order))
    place_in_list = np.empty_like(by_hash)
    place_in_list[by_hash] = ranks[is_first.cumsum() - 1]
    listed = firsts[order]
    return listed, place_in_list, hashes[listed]


@dataclass(frozen=True)
class WeightedRows:
    """Rows, and how many observations each of them counts for.

    A sample drawn by weight also has `own_weights`, which leave out the rows that each stands for.
    """

    rows: Matrix
    weights: np.ndarray
    own_weights: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.weights)

    def take(self, chosen: np.ndarray) -> "WeightedRows":
        own = None if self.own_weights is None else self.own_weights[chosen]
        return WeightedRows(self.rows.take(chosen), self.weights[chosen], own)

    def joined(self, other: "WeightedRows") -> "WeightedRows":
        weights = np.concatenate([self.weights, other.weights])
        own = None
        if self.own_weights is not None or other.own_weights is not None:
            own = np.concatenate([self._own_weights_or_zeros(), other._own_weights_or_zeros()])
        return WeightedRows(stack([self.rows, other.rows]), weights, own)

    def _own_weights_or_zeros(self) -> np.ndarray:
        return np.zeros(len(self)) if self.own_weights is None else self.own_weights

    @cached_property
    def _hashes(self) -> tuple[np.ndarray, np.ndarray]:
        """The distinct hashes, rising, and each row's index among them."""
        hashes, _ = self.rows.fingerprints()
        return np.unique(hashes, return_inverse=True)

    def copies_of(self, hashes: np.ndarray) -> np.ndarray:
        """The numbers of the rows that have one of these hashes."""
        known, of_row = self._hashes
        # Leaving out the last keeps a hash above them all within the array.
        nearest = known[:-1].searchsorted(hashes)
        is_copied = np.zeros(len(known), bool)
        is_copied[nearest[known[nearest] == hashes]] = True
        return is_copied.take(of_row).nonzero()[0]
