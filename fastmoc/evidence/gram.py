"""A kernel matrix whose rows are computed when they are first needed.

An SVM reads only the rows of its support vectors, which are often a tenth of all.
"""

from collections.abc import Callable
from typing import Self, TypeAlias

import numpy as np

from fastmoc.evidence.rbf import Array, distance_batches, kernel_sum, rbf

ABSENT = -1
#: Up to this many rows, nothing is gained by computing less than everything.
FEW_ROWS = 500
#: The diagonal of RBF + 1.
PRIOR_VARIANCE = 2.0
# Rows are computed in batches of this many entries, which stay in the processor's cache.
_BATCH_ENTRIES = 2**16


class LazyRows:
    """A symmetric matrix. Row i is `store[slots[i]]` once it has been fetched.

    `compute` writes some rows into an array. The system gives `store` memory only as it fills.
    """

    def __init__(
        self, store: np.ndarray, compute: Callable[[np.ndarray, np.ndarray], None]
    ) -> None:
        self.store = store
        self.slots = np.full(len(store), ABSENT)
        self.n_stored = 0
        self._compute = compute

    @classmethod
    def of(cls, matrix: "np.ndarray | Self") -> Self:
        """A matrix that may be whole already."""
        if not isinstance(matrix, np.ndarray):
            return matrix
        whole = cls(matrix, lambda rows, out: None)
        whole.fetch(np.arange(len(matrix)))
        return whole

    def __len__(self) -> int:
        return len(self.slots)

    def fetch(self, rows: np.ndarray) -> np.ndarray:
        """Compute those of these distinct rows that are absent, and return the slots of all."""
        new = rows[self.slots[rows] == ABSENT]
        if len(new):
            stop = self.n_stored + len(new)
            self._compute(new, self.store[self.n_stored : stop])
            self.slots[new] = np.arange(self.n_stored, stop)
            self.n_stored = stop
        return self.slots[rows]

    def take(self, rows: np.ndarray) -> np.ndarray:
        """A copy of those rows."""
        return self.store[self.fetch(rows)]

    def whole(self) -> np.ndarray:
        """All the rows in order. They are put so in `store`, since a copy would be as large."""
        in_order = np.arange(len(self))
        if (self.slots != in_order).any():
            self.slots[:] = ABSENT
            self.n_stored = 0
            self.fetch(in_order)
        return self.store

    def block(self, rows: np.ndarray) -> np.ndarray:
        """A copy of those rows, over the same columns."""
        return self.store[np.ix_(self.fetch(rows), rows)]

    def times(self, vector: np.ndarray) -> np.ndarray:
        """The product with a vector, which needs a row for each entry that is not zero."""
        rows = np.flatnonzero(vector)
        slots = self.fetch(rows)
        by_slot = np.zeros(self.n_stored)
        by_slot[slots] = vector[rows]
        return by_slot @ self.store[: self.n_stored]


Gram: TypeAlias = np.ndarray | LazyRows


class SignedKernels:
    """y y' (RBF + 1) on the rows of X, for any gamma. Each distance is computed only once."""

    def __init__(self, X: Array, signs: np.ndarray) -> None:
        self._X = X
        self._signs = signs
        self._distances = LazyRows(np.empty((len(signs), len(signs))), self._write_distances)
        self._store = np.empty((len(signs), len(signs)))

    def gram(self, gamma: float) -> LazyRows:
        """The matrix for that gamma. It takes over the memory of the one before."""

        def write(rows: np.ndarray, out: np.ndarray) -> None:
            self._distances.fetch(rows)
            size = max(_BATCH_ENTRIES // len(self._signs), 1)
            for start in range(0, len(rows), size):
                batch = rows[start : start + size]
                kernel = rbf(self._distances.take(batch), gamma)
                kernel += 1
                kernel *= self._signs
                np.multiply(kernel, self._signs[batch, None], out=out[start : start + size])

        gram = LazyRows(self._store, write)
        if len(gram) <= FEW_ROWS:
            gram.whole()
        return gram

    def quadratic(self, gamma: float, vector: np.ndarray) -> float:
        """v'Kv, for which no row is stored."""
        coef = self._signs * vector
        return float(coef @ kernel_sum(self._X, self._X, coef, gamma) + coef.sum() ** 2)

    def _write_distances(self, rows: np.ndarray, out: np.ndarray) -> None:
        for batch, distances in distance_batches(self._X[rows], self._X):
            out[batch] = distances
        out[np.arange(len(rows)), rows] = 0
