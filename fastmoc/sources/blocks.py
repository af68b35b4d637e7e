"""Sources of row blocks. Every pass over the data is a function of one block, and a merge."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple, TypeVar

import numpy as np
from scipy import sparse

from fastmoc.checks import UncheckedRows, as_rows, as_weights
from fastmoc.frames import check_names, column_names
from fastmoc.matrix import Matrix, block_spans
from fastmoc.parallel import map_in_order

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
    def fold(self, function: Callable[[Block], Part], merge: Callable[[Part, Part], Part]) -> Part:
        """Merge the results of all non-empty blocks in order. `merge` may reuse its first."""


class MemorySource(Source):
    """A matrix in memory, cut into blocks that do not depend on the number of threads.

    `given` may be unchecked, so that the first pass can check it. `rows` never is.
    """

    def __init__(
        self,
        rows: Matrix | UncheckedRows,
        weights: np.ndarray,
        n_threads: int = 1,
        feature_names: np.ndarray | None = None,
    ) -> None:
        self.given, self.weights, self.n_threads = rows, weights, n_threads
        self.feature_names = feature_names

    @property
    def rows(self) -> Matrix:
        return self.given.checked() if isinstance(self.given, UncheckedRows) else self.given

    def reweighted(self, weights: np.ndarray) -> "MemorySource":
        return MemorySource(self.given, weights, self.n_threads, self.feature_names)

    def fold(self, function: Callable[[Block], Part], merge: Callable[[Part, Part], Part]) -> Part:
        rows = self.rows

        def visit(span: tuple[int, int]) -> Part:
            return function(Block(rows.slice(*span), self.weights[slice(*span)], span[0]))

        return reduce(merge, map_in_order(visit, block_spans(rows), self.n_threads))


class StreamSource(Source):
    """Blocks from a function that yields them afresh for each pass."""

    def __init__(self, blocks: Callable[[], Iterable[Block]], n_threads: int = 1) -> None:
        self.blocks, self.n_threads = blocks, n_threads
        self._n_rows: int | None = None

    def _counted(self) -> Iterator[Block]:
        n_rows = 0
        for block in self.blocks():
            n_rows += len(block.rows)
            if block.feature_names is not None:
                self.feature_names = block.feature_names
            if len(block.rows):
                yield block
        if self._n_rows not in (None, n_rows):
            raise ValueError(
                f"The blocks held {self._n_rows} rows on one pass and {n_rows} on the next. "
                "They must be the same rows each time, from a new iterator."
            )
        if n_rows == 0:
            raise ValueError("The blocks hold no rows. Pass at least one.")
        self._n_rows = n_rows

    def fold(self, function: Callable[[Block], Part], merge: Callable[[Part, Part], Part]) -> Part:
        return reduce(merge, map_in_order(function, self._counted(), self.n_threads))


def checked_blocks(matrices: Iterable[Any], sample_weight: Any = None) -> Iterator[Block]:
    """Blocks from a caller's matrices. `sample_weight` runs over the rows of them all."""
    start, width, names = 0, None, None
    for number, X in enumerate(matrices):
        if isinstance(X, tuple):
            raise ValueError(f"Block {number} is a tuple. Yield X alone, without its labels.")
        rows = as_rows(X, f"Block {number}", allow_empty=True)
        if width not in (None, rows.width):
            raise ValueError(
                f"Block {number} has {rows.width} columns and the earlier ones {width}. "
                "Make every block with the same vectoriser or n_features."
            )
        own_names = column_names(X)
        check_names(f"Block {number}", own_names, "the earlier ones", names)
        names = own_names if names is None else names
        weights = None if sample_weight is None else sample_weight[start : start + len(rows)]
        if weights is not None and len(weights) < len(rows):
            raise ValueError("sample_weight is shorter than the blocks. Give one weight a row.")
        yield Block(rows, as_weights(weights, len(rows), allow_zero=True), start, None, names)
        start, width = start + len(rows), rows.width
    if sample_weight is not None and len(sample_weight) > start:
        raise ValueError("sample_weight is longer than the blocks. Give one weight a row.")


def stack_arrays(parts: list[Any]) -> Any:
    """Dense or sparse arrays, one under the other."""
    if len(parts) == 1:
        return parts[0]
    return sparse.vstack(parts, "csr") if sparse.issparse(parts[0]) else np.concatenate(parts)
