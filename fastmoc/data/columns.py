"""`Columns`, which lets memory follow the columns in use, however wide the matrix."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from fastmoc.compiled import read_only
from fastmoc.compiled.rows import look_up
from fastmoc.data.errors import check_dense_size

# Up to this width an array with a cell for every column is cheap.
NARROW = 2**16
_MAX_DIRECT = 2**22


def number_keys(keys: np.ndarray, at_most: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the distinct keys, each key's position among them, and their hash table."""
    table = np.full(1 << (2 * at_most + 1).bit_length(), -1, np.int32)
    known = np.empty(at_most, np.uint32)
    slots = np.empty(len(keys), np.int32)
    count = look_up(read_only(keys), table, known, True, slots)
    return known[:count].copy(), slots, table


@dataclass(frozen=True)
class Columns:
    """The columns kept out of `width`. An `index` of None keeps them all.

    A column's position among the kept ones is its *slot*.
    """

    width: int
    index: np.ndarray | None = None

    @classmethod
    def of(cls, width: int, index: np.ndarray) -> Self:
        return cls(width, index.astype(np.uint32, copy=False))

    def __len__(self) -> int:
        return self.width if self.index is None else len(self.index)

    @property
    def ids(self) -> np.ndarray:
        return np.arange(self.width, dtype=np.uint32) if self.index is None else self.index

    @property
    def selector(self) -> np.ndarray | slice:
        """Picks the kept columns out of all, without a copy if that is every one."""
        return slice(None) if self.index is None else self.index

    @cached_property
    def _direct_table(self) -> np.ndarray:
        table = np.full(self.width, -1, np.int32)
        table[self.ids] = np.arange(len(self))
        return table

    @cached_property
    def _hash_table(self) -> tuple[np.ndarray, np.ndarray]:
        known, _, table = number_keys(self.ids, len(self))
        return table, known

    def find(self, ids: np.ndarray) -> np.ndarray:
        """The position of each column, or -1 where it is not kept."""
        # A cell for every column is several times faster, where there are ids enough to repay it.
        if self.width <= max(NARROW, min(8 * len(ids), _MAX_DIRECT)):
            return self._direct_table.take(ids)
        slots = np.empty(len(ids), np.int32)
        table, known = self._hash_table
        look_up(read_only(ids), table, known, False, slots)
        return slots

    def including(self, ids: np.ndarray) -> "Columns":
        """These columns at their present positions, followed by any of `ids` that are new."""
        if self.index is None:
            return self
        new = np.unique(ids[self.find(ids) < 0])
        return Columns(self.width, np.concatenate([self.index, new])) if len(new) else self

    def widened(self, width: int) -> "Columns":
        """The same columns, out of more."""
        return Columns(width, self.ids)

    def expand(self, values: np.ndarray, into: "Columns | None" = None) -> np.ndarray:
        """Lay out one value (or row) a kept column over all columns, or over those of `into`."""
        if self.index is None:
            return values
        into = Columns(self.width) if into is None else into
        shape = (len(into), *values.shape[1:])
        check_dense_size(shape, "An array over all columns", "Drop the columns that are empty.")
        expanded = np.zeros(shape, values.dtype)
        slots = self.index if into.index is None else into.find(self.index)
        expanded[slots] = values
        return expanded

    def union(self, other: "Columns") -> "Columns":
        if self.index is None or other.index is None:
            return Columns(self.width)
        return self.including(other.index)
