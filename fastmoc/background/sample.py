"""An even sample of the rows, which is the same however they are cut into blocks."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fastmoc.rows import Rows

_GOLDEN = 0x9E3779B97F4A7C15


def row_keys(start: int, n_rows: int, seed: int) -> np.ndarray:
    """A key for each row number. Multiples of the golden ratio spread evenly in any stretch."""
    keys = np.arange(start + 1, start + 1 + n_rows, dtype=np.uint64)
    keys *= np.uint64(_GOLDEN)
    keys += np.uint64(seed * 0xD6E8FEB86659FD93 % 2**64)
    return keys


def is_drawn(keys: np.ndarray, rate: float) -> np.ndarray:
    """Which rows are in the sample of that rate. Each sample holds all the smaller ones."""
    return keys <= np.uint64(min(int(rate * 2**64), 2**64 - 1))


@dataclass(frozen=True)
class Sample:
    """Rows and the weights that they stand for."""

    rows: Rows
    weights: np.ndarray

    def take(self, chosen: np.ndarray) -> "Sample":
        if len(chosen) == len(self.rows):
            return self
        return Sample(self.rows.take(chosen), self.weights[chosen])

    def joined(self, other: "Sample") -> "Sample":
        rows = Rows.stack([self.rows, other.rows])
        return Sample(rows, np.concatenate([self.weights, other.weights]))

    def thinned(self, keys: np.ndarray, size: int, total: float) -> "Sample":
        """The `size` rows with the smallest keys, reweighted to stand for `total`."""
        kept = np.sort(keys.argpartition(min(size, len(keys)) - 1)[:size])
        # In order of length, the end of each row is a branch that the processor predicts.
        lengths = np.minimum(np.diff(self.rows.indptr)[kept], 2**16 - 1)
        kept = kept[lengths.astype(np.uint16).argsort(kind="stable")]
        return Sample(self.rows.take(kept), self.weights[kept] * (total / self.weights[kept].sum()))

    @cached_property
    def _identities(self) -> tuple[np.ndarray, np.ndarray]:
        return np.unique(self.rows.fingerprints()[0], return_inverse=True)

    def copies_of(self, identities: np.ndarray) -> np.ndarray:
        """The rows of the sample that have one of these fingerprints."""
        known, of_row = self._identities
        places = known[:-1].searchsorted(identities)
        is_copied = np.zeros(len(known), bool)
        is_copied[places[known[places] == identities]] = True
        return is_copied.take(of_row).nonzero()[0]
