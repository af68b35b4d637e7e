"""`Rows`, the validated CSR form in which all data travels inside the package."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np
from scipy import sparse

from fastmoc.compiled import rows as loops


def read_only(array: np.ndarray) -> np.ndarray:
    """A view that cannot be written. Numba compiles once for these, memory maps included."""
    if array.flags.writeable:
        array = array.view()
        array.flags.writeable = False
    return array


@dataclass(frozen=True)
class Rows:
    """CSR arrays that compiled loops may trust: indices in range and distinct within a row.

    `data` is float32 or float64, `indices` uint32 and `indptr` int64 from zero. SciPy's classes
    take longer to construct than a label takes to solve, hence this one.
    """

    data: np.ndarray
    indices: np.ndarray
    indptr: np.ndarray
    width: int
    is_dense: bool = False

    @classmethod
    def from_dense(cls, X: np.ndarray) -> Self:
        n_rows, width = X.shape
        indices = np.tile(np.arange(width, dtype=np.uint32), n_rows)
        return cls(X.ravel(), indices, np.arange(n_rows + 1) * width, width, is_dense=True)

    @classmethod
    def from_scipy(cls, X: sparse.csr_array) -> Self:
        """Wrap a matrix that this package made. The caller's goes through `checks.as_rows`."""
        return cls(X.data, X.indices.astype(np.uint32), X.indptr.astype(np.int64), X.shape[1])

    @classmethod
    def stack(cls, parts: Sequence["Rows"]) -> "Rows":
        if len(parts) == 1:
            return parts[0]
        lengths = np.concatenate([[0], *(np.diff(part.indptr) for part in parts)])
        return cls(
            np.concatenate([part.data for part in parts]),
            np.concatenate([part.indices for part in parts]),
            lengths.cumsum(),
            max(part.width for part in parts),
            all(part.is_dense for part in parts),
        )

    def __len__(self) -> int:
        return len(self.indptr) - 1

    @property
    def nnz(self) -> int:
        return len(self.data)

    @property
    def arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return read_only(self.data), read_only(self.indices), read_only(self.indptr)

    def to_scipy(self) -> sparse.csr_array:
        indptr = self.indptr.astype(np.int32) if self.nnz < 2**31 else self.indptr
        arrays = self.data, self.indices.view(np.int32), indptr
        return sparse.csr_array(arrays, shape=(len(self), self.width))

    def to_matrix(self) -> np.ndarray | sparse.csr_array:
        """The float64 matrix whose products are fastest: dense if the input was."""
        matrix = self.data.reshape(len(self), self.width) if self.is_dense else self.to_scipy()
        return matrix.astype(np.float64, copy=False)

    def slice(self, start: int, stop: int) -> "Rows":
        if start == 0 and stop >= len(self):
            return self
        indptr = self.indptr[start : stop + 1]
        entries = slice(indptr[0], indptr[-1])
        data, indices = self.data[entries], self.indices[entries]
        return Rows(data, indices, indptr - indptr[0], self.width, self.is_dense)

    def split(self, n_parts: int) -> list[tuple[int, int]]:
        """Row ranges with about equal numbers of entries."""
        if n_parts <= 1:
            return [(0, len(self))]
        cuts = self.indptr.searchsorted(np.arange(1, n_parts) * self.nnz // n_parts)
        return list(pairwise(sorted({0, *cuts.tolist(), len(self)})))

    def take(self, chosen: np.ndarray) -> "Rows":
        chosen = chosen.astype(np.int64, copy=False)
        indptr = np.zeros(len(chosen) + 1, np.int64)
        (self.indptr[chosen + 1] - self.indptr[chosen]).cumsum(out=indptr[1:])
        data, indices = np.empty(indptr[-1], self.data.dtype), np.empty(indptr[-1], np.uint32)
        loops.copy_rows(*self.arrays, read_only(chosen), data, indices)
        return Rows(data, indices, indptr, self.width, self.is_dense)

    def renumber(self, slots: np.ndarray, width: int) -> "Rows":
        """Move each entry to its column in `slots` (int32, used up), dropping those at -1."""
        data, indptr = np.empty_like(self.data), np.empty_like(self.indptr)
        loops.keep_entries(read_only(self.data), slots, read_only(self.indptr), data, indptr)
        return Rows(data[: indptr[-1]], slots[: indptr[-1]].view(np.uint32), indptr, width)

    def divided(self, unit: float) -> "Rows":
        if unit == 1.0:
            return self
        data = np.divide(self.data, unit, dtype=np.float64)
        return Rows(data, self.indices, self.indptr, self.width, self.is_dense)

    def minus(self, shift: np.ndarray | None) -> "Rows":
        """Subtract a vector that is non-zero only in nearly full columns."""
        if shift is None:
            return self
        if self.is_dense:
            return Rows((self.to_matrix() - shift).ravel(), *self.arrays[1:], self.width, True)
        repeated = sparse.csr_array(np.ones((len(self), 1))) @ sparse.csr_array(shift[None])
        return Rows.from_scipy(self.to_scipy() - repeated)

    def times(self, vector: np.ndarray, offset: float = 0.0) -> np.ndarray:
        """X vector - offset."""
        out = np.empty(len(self))
        loops.multiply_vector(*self.arrays, read_only(vector), float(offset), out)
        return out

    def fingerprints(self) -> tuple[np.ndarray, np.ndarray]:
        """A hash that identifies each row, and a sort key whose order survives scaling."""
        identities, positions = np.empty(len(self), np.uint64), np.empty(len(self))
        loops.fingerprint(*self.arrays, identities, positions)
        return identities, positions

    def distinct(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """One of each distinct row, in an order that does not depend on how the rows came.

        Also returns each row's place in that list, and each listed row's fingerprint.
        """
        identities, positions = self.fingerprints()
        order = positions.argsort()
        identities, is_first = identities[order], np.ones(len(order), bool)
        np.not_equal(identities[1:], identities[:-1], out=is_first[1:])
        places = np.empty_like(order)
        places[order] = is_first.cumsum() - 1
        return order[is_first], places, identities[is_first]
