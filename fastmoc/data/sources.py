"""The caller's rows as a source of blocks: from memory, a stream or Dask."""

from collections.abc import Callable, Iterable, Iterator
from functools import reduce
from typing import Any

import numpy as np

from fastmoc.data.blocks import Block, Part, Source
from fastmoc.data.checks import (
    UncheckedRows,
    as_rows,
    as_weights,
    check_names,
    column_names,
    is_dask,
)
from fastmoc.data.matrix import Matrix, Span, block_spans
from fastmoc.data.threads import map_in_order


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
        self.given = rows
        self.weights = weights
        self.n_threads = n_threads
        self.feature_names = feature_names

    @property
    def rows(self) -> Matrix:
        return self.given.checked() if isinstance(self.given, UncheckedRows) else self.given

    def reweighted(self, weights: np.ndarray) -> "MemorySource":
        return MemorySource(self.given, weights, self.n_threads, self.feature_names)

    def reduce(
        self, function: Callable[[Block], Part], merge: Callable[[Part, Part], Part]
    ) -> Part:
        rows = self.rows

        def visit(span: Span) -> Part:
            start, stop = span
            return function(Block(rows.slice(start, stop), self.weights[start:stop], start))

        return reduce(merge, map_in_order(visit, block_spans(rows), self.n_threads))


class StreamSource(Source):
    """Blocks from a function that yields them afresh for each pass."""

    def __init__(self, blocks: Callable[[], Iterable[Block]], n_threads: int = 1) -> None:
        self.blocks = blocks
        self.n_threads = n_threads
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

    def reduce(
        self, function: Callable[[Block], Part], merge: Callable[[Part, Part], Part]
    ) -> Part:
        return reduce(merge, map_in_order(function, self._counted(), self.n_threads))


def checked_blocks(matrices: Iterable[Any], sample_weight: Any = None) -> Iterator[Block]:
    """Blocks from a caller's matrices. `sample_weight` runs over the rows of them all."""
    start = 0
    width = None
    names = None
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
        if names is None:
            names = own_names
        given = None if sample_weight is None else sample_weight[start : start + len(rows)]
        if given is not None and len(given) < len(rows):
            raise ValueError("sample_weight is shorter than the blocks. Give one weight a row.")
        weights = as_weights(given, len(rows), allow_zero=True)
        yield Block(rows, weights, start, feature_names=names)
        start += len(rows)
        width = rows.width
    if sample_weight is not None and len(sample_weight) > start:
        raise ValueError("sample_weight is longer than the blocks. Give one weight a row.")


def as_source(X: Any, sample_weight: Any = None, y: Any = None, n_threads: int = 1) -> Source:
    """Check X, and give it in blocks. Those of a Dask array get their part of `y`.

    A source passed as X brings its own weights and labels.
    """
    if isinstance(X, Source):
        return X
    if is_dask(X):
        from fastmoc.data.dask import from_arrays  # Dask is optional.

        return from_arrays(X, sample_weight, y)
    rows = UncheckedRows(X, n_threads=n_threads)
    rows.drop_zeros()
    return MemorySource(rows, as_weights(sample_weight, len(rows)), n_threads, column_names(X))
