"""Blocks of rows. Every pass over the data is a function of one block, and a merge.

Rows are sampled by their number in the whole data, so a sample is the same however they are cut.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np
from scipy import sparse

from fastmoc.compiled.rows import GOLDEN, MIXER
from fastmoc.data.matrix import Matrix

Part = TypeVar("Part")


@dataclass(frozen=True)
class Block:
    """Consecutive rows. `start` numbers the first of them in the whole data; `y` labels them."""

    rows: Matrix
    weights: np.ndarray
    start: int
    y: Any = None
    feature_names: np.ndarray | None = None


class Totals(NamedTuple):
    """The number of rows with weight, the number of stored entries, and the sum of the weights."""

    n_rows: int
    nnz: int
    weight: float


class Source(ABC):
    """Rows that can be read again and again, a block at a time.

    `totals` are set where they are known before a pass.
    """

    totals: Totals | None = None
    feature_names: np.ndarray | None = None
    index_base: int | None = None

    @abstractmethod
    def reduce(
        self, function: Callable[[Block], Part], merge: Callable[[Part, Part], Part]
    ) -> Part:
        """Merge the results of all non-empty blocks in order. `merge` may reuse its first."""


def stack_arrays(parts: list[Any]) -> Any:
    """Dense or sparse arrays, one under the other."""
    if len(parts) == 1:
        return parts[0]
    return sparse.vstack(parts, "csr") if sparse.issparse(parts[0]) else np.concatenate(parts)


def row_keys(start: int, n_rows: int, seed: int) -> np.ndarray:
    """A key for each row number. Multiples of the golden ratio spread evenly in any stretch."""
    keys = np.arange(start + 1, start + 1 + n_rows, dtype=np.uint64)
    keys *= GOLDEN
    keys += np.uint64(seed * int(MIXER) % 2**64)
    return keys


def is_drawn(keys: np.ndarray, rate: float) -> np.ndarray:
    """Which rows are in the sample of that rate. Each sample holds all the smaller ones."""
    return keys <= np.uint64(min(int(rate * 2**64), 2**64 - 1))


def priority_sample(
    weights: np.ndarray, size: int, uniforms: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Draw up to `size` rows by weight, without replacement, given a number in (0, 1] for each.

    Returns their rising indices, and weights whose sums are unbiased. A heavy row is always kept
    as it is, and a light one stands for those left out.
    """
    if len(weights) <= size:
        return np.arange(len(weights)), weights
    priorities = weights / uniforms
    order = np.argpartition(-priorities, size)
    kept = np.sort(order[:size])
    highest_left_out = priorities[order[size]]
    return kept, np.maximum(weights[kept], highest_left_out)
