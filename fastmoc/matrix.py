"""The two validated forms in which data travels: `CsrRows` and `DenseRows`.

Both have the operations that touch all of X: `power_sums`, `sweep`, `times` and `times_panel`.
The solver works on a few rows at a time, and reads those as CSR.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Self, TypeAlias

import numpy as np
from scipy import sparse

from fastmoc.columns import Columns, number_keys
from fastmoc.compiled import panels, read_only
from fastmoc.compiled import rows as loops

# A batch of dense rows with this many cells stays in the processor's cache.
_CELLS_PER_BATCH = 2**16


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
        return cls(X.data, X.indices.astype(np.uint32), X.indptr.astype(np.int64), X.shape[1])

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

    def to_csr(self) -> "CsrRows":
        return self

    def to_scipy(self) -> sparse.csr_array:
        indptr = self.indptr.astype(np.int32) if self.nnz < 2**31 else self.indptr
        arrays = self.data, self.indices.view(np.int32), indptr
        return sparse.csr_array(arrays, shape=(len(self), self.width))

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

    def split(self, n_parts: int) -> list[tuple[int, int]]:
        """Row ranges with about equal numbers of entries."""
        if n_parts <= 1:
            return [(0, len(self))]
        cuts = self.indptr.searchsorted(np.arange(1, n_parts) * self.nnz // n_parts)
        return list(pairwise(sorted({0, *cuts.tolist(), len(self)})))

    def take(self, chosen: np.ndarray) -> "CsrRows":
        chosen = chosen.astype(np.int64, copy=False)
        indptr = np.zeros(len(chosen) + 1, np.int64)
        (self.indptr[chosen + 1] - self.indptr[chosen]).cumsum(out=indptr[1:])
        data, indices = np.empty(indptr[-1], self.data.dtype), np.empty(indptr[-1], np.uint32)
        loops.copy_rows(*self.arrays, read_only(chosen), data, indices)
        return CsrRows(data, indices, indptr, self.width)

    def select(self, columns: Columns) -> "CsrRows":
        """The rows over the slots of those columns."""
        if columns.index is None:
            return self
        return self.renumber(columns.find(self.indices), len(columns))

    def renumber(self, slots: np.ndarray, width: int) -> "CsrRows":
        """Move each entry to its column in `slots` (int32, overwritten), dropping those at -1."""
        data, indptr = np.empty_like(self.data), np.empty_like(self.indptr)
        loops.keep_entries(self.arrays[0], slots, self.arrays[2], data, indptr)
        return CsrRows(data[: indptr[-1]], slots[: indptr[-1]].view(np.uint32), indptr, width)

    def compact(self) -> tuple[np.ndarray, "CsrRows"]:
        """Return the columns in use, and the rows over those columns alone."""
        used, slots, _ = number_keys(self.indices, min(self.nnz, self.width))
        return used, CsrRows(self.data, slots.view(np.uint32), self.indptr, len(used))

    def divided(self, unit: float) -> "CsrRows":
        if unit == 1.0:
            return self
        data = np.divide(self.data, unit, dtype=np.float64)
        return CsrRows(data, self.indices, self.indptr, self.width)

    def minus(self, shift: np.ndarray | None) -> "CsrRows":
        """Subtract a vector that is non-zero only in nearly full columns."""
        if shift is None:
            return self
        repeated = sparse.csr_array(np.ones((len(self), 1))) @ sparse.csr_array(shift[None])
        return CsrRows.from_scipy(self.to_scipy() - repeated)

    def fingerprints(self) -> tuple[np.ndarray, np.ndarray]:
        """Return a hash of each row, and a sort key whose order survives scaling."""
        hashes, keys = np.empty(len(self), np.uint64), np.empty(len(self))
        loops.fingerprint(*self.arrays, hashes, keys)
        return hashes, keys

    def power_sums(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each column's Σ s x and Σ s x²."""
        sums = np.zeros(2 * self.width)
        loops.add_powers(*self.arrays, read_only(weights), sums)
        return sums[::2].copy(), sums[1::2]

    def sweep(
        self, weights: np.ndarray, scale: float, panel: np.ndarray, start: np.ndarray
    ) -> np.ndarray:
        """With t_i = s_i (start + scale x_i'panel), return Σ scale x_i t_i' above Σ t_i'."""
        out = panels.new_panel(len(panel) + 1, panel.dtype.type)
        panels.sweep(
            *self.arrays, read_only(weights), scale, read_only(panel), read_only(start), out
        )
        return out

    def times(self, vector: np.ndarray, offset: float = 0.0) -> np.ndarray:
        """X vector - offset."""
        out = np.empty(len(self))
        loops.multiply_vector(*self.arrays, read_only(vector), float(offset), out)
        return out

    def times_panel(self, panel: np.ndarray, start: np.ndarray, out: np.ndarray) -> None:
        """out = start + X panel, in as many columns as `out` has."""
        scratch = np.empty(panels.LANES, panel.dtype)
        panels.multiply_panel(*self.arrays, read_only(panel), read_only(start), scratch, out)


@dataclass(frozen=True)
class DenseRows:
    """A finite, C-ordered array of float32 or float64, with the methods of `CsrRows`."""

    data: np.ndarray

    def __len__(self) -> int:
        return len(self.data)

    @property
    def width(self) -> int:
        return self.data.shape[1]

    @property
    def nnz(self) -> int:
        return self.data.size

    @property
    def lengths(self) -> np.ndarray:
        return np.full(len(self), self.width)

    @property
    def used_columns(self) -> np.ndarray:
        return np.arange(self.width, dtype=np.uint32)

    def to_csr(self) -> CsrRows:
        """This gives every cell an index, so it is for a few rows at a time."""
        indices, indptr = np.tile(self.used_columns, len(self)), np.arange(len(self) + 1)
        return CsrRows(self.data.ravel(), indices, indptr * self.width, self.width)

    def to_matrix(self) -> np.ndarray:
        return self.data.astype(np.float64, copy=False)

    def _batches(self) -> Iterator[slice]:
        size = max(_CELLS_PER_BATCH // max(self.width, 1), 1)
        return (slice(start, start + size) for start in range(0, len(self), size))

    def slice(self, start: int, stop: int) -> "DenseRows":
        return DenseRows(self.data[start:stop])

    def split(self, n_parts: int) -> list[tuple[int, int]]:
        return list(pairwise(sorted({-(-i * len(self) // n_parts) for i in range(n_parts + 1)})))

    def take(self, chosen: np.ndarray) -> "DenseRows":
        return DenseRows(self.data.take(chosen, axis=0))

    def select(self, columns: Columns) -> "DenseRows":
        return self if columns.index is None else DenseRows(self.data.take(columns.index, axis=1))

    def compact(self) -> tuple[np.ndarray, "DenseRows"]:
        return self.used_columns, self

    def divided(self, unit: float) -> "DenseRows":
        return self if unit == 1.0 else DenseRows(np.divide(self.data, unit, dtype=np.float64))

    def minus(self, shift: np.ndarray | None) -> "DenseRows":
        return self if shift is None else DenseRows(self.data - shift)

    def fingerprints(self) -> tuple[np.ndarray, np.ndarray]:
        hashes, keys = np.empty(len(self), np.uint64), np.empty(len(self))
        for batch in self._batches():
            hashes[batch], keys[batch] = DenseRows(self.data[batch]).to_csr().fingerprints()
        return hashes, keys

    def power_sums(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        first, second = np.zeros(self.width), np.zeros(self.width)
        loops.add_dense_powers(read_only(self.data), read_only(weights), first, second)
        return first, second

    def sweep(
        self, weights: np.ndarray, scale: float, panel: np.ndarray, start: np.ndarray
    ) -> np.ndarray:
        out = panels.new_panel(len(panel) + 1, panel.dtype.type)
        for batch in self._batches():
            counted = weights[batch] > 0
            X = (self.data[batch][counted] * np.float64(scale)).astype(panel.dtype)
            scores = (X @ panel + start) * weights[batch][counted, None].astype(panel.dtype)
            out[:-1] += X.T @ scores
            out[-1] += scores.sum(axis=0)
        return out

    def times(self, vector: np.ndarray, offset: float = 0.0) -> np.ndarray:
        out = np.empty(len(self))
        loops.multiply_dense(read_only(self.data), read_only(vector), float(offset), out)
        return out

    def times_panel(self, panel: np.ndarray, start: np.ndarray, out: np.ndarray) -> None:
        # One label at a time, so that a label's scores do not depend on its neighbours.
        vectors = np.ascontiguousarray(panel.T[: out.shape[1]], np.float64)
        for batch in self._batches():
            rows = DenseRows(self.data[batch])
            for lane, vector in enumerate(vectors):
                out[batch, lane] = rows.times(vector, -start[0, lane])


Matrix: TypeAlias = CsrRows | DenseRows


def stack(parts: Sequence[Matrix]) -> Matrix:
    """The parts one under the other: dense if all of them are."""
    if len(parts) > 1 and all(isinstance(part, DenseRows) for part in parts):
        return DenseRows(np.concatenate([part.data for part in parts]))
    return parts[0] if len(parts) == 1 else CsrRows.stack([part.to_csr() for part in parts])


def find_distinct(rows: Matrix) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """List one copy of each distinct row, in an order that does not depend on how they came.

    Returns the listed rows' numbers, each row's place in the list, and the listed rows' hashes.
    """
    hashes, keys = rows.fingerprints()
    order = np.lexsort((hashes, keys))
    hashes, is_first = hashes[order], np.ones(len(order), bool)
    np.not_equal(hashes[1:], hashes[:-1], out=is_first[1:])
    places = np.empty_like(order)
    places[order] = is_first.cumsum() - 1
    return order[is_first], places, hashes[is_first]


@dataclass(frozen=True)
class WeightedRows:
    """Rows, and how many observations each of them counts for."""

    rows: Matrix
    weights: np.ndarray

    def __len__(self) -> int:
        return len(self.weights)

    def take(self, chosen: np.ndarray) -> "WeightedRows":
        return WeightedRows(self.rows.take(chosen), self.weights[chosen])

    def joined(self, other: "WeightedRows") -> "WeightedRows":
        weights = np.concatenate([self.weights, other.weights])
        return WeightedRows(stack([self.rows, other.rows]), weights)

    @cached_property
    def _hashes(self) -> tuple[np.ndarray, np.ndarray]:
        return np.unique(self.rows.fingerprints()[0], return_inverse=True)

    def copies_of(self, hashes: np.ndarray) -> np.ndarray:
        """The numbers of the rows that have one of these hashes."""
        known, of_row = self._hashes
        places = known[:-1].searchsorted(hashes)
        is_copied = np.zeros(len(known), bool)
        is_copied[places[known[places] == hashes]] = True
        return is_copied.take(of_row).nonzero()[0]
