"""The scan: score every row for many labels, and find each one's top negatives and their loss.

Both results merge across blocks, so rows that are not in memory are scanned as exactly as the rest.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, TypeVar

import numpy as np

from fastmoc.background.whitener import Whitener
from fastmoc.compiled import aligned, read_only
from fastmoc.compiled import scan as loops
from fastmoc.compiled.scan import LABELS_PER_PANEL, TILE
from fastmoc.data.blocks import Block, Source
from fastmoc.data.matrix import ENTRIES_PER_THREAD, CsrRows, DenseRows, Matrix, stack
from fastmoc.data.threads import map_in_order
from fastmoc.solver.solution import Solution

# Splitting the columns costs about as much as scanning for this many labels one by one.
_FEW_LABELS = 4
# This many common columns meet a panel of labels, which then stays in the processor's cache.
_COMMON_COLUMNS = 4096
_ROWS_PER_BLOCK = 2**19
NO_ROWS = np.zeros(0, np.int64)

Item = TypeVar("Item")


@dataclass(frozen=True)
class Selection:
    """Rows of `matrix`, which is over slots, by their `positions` there.

    `source_rows` are their positions in the pool or the stream that was scanned. The rows are
    copied only when they must be.
    """

    matrix: Matrix
    positions: np.ndarray
    source_rows: np.ndarray
    weights: np.ndarray
    margins: np.ndarray

    @classmethod
    def of(cls, matrix: Matrix, positions: np.ndarray, weights: np.ndarray) -> "Selection":
        return cls(matrix, positions, positions, weights, np.full(weights.size, np.inf))

    def __len__(self) -> int:
        return len(self.source_rows)

    def rows(self) -> Matrix:
        return self.matrix.take(self.positions)

    def take(self, chosen: np.ndarray | slice) -> "Selection":
        return Selection(
            self.matrix,
            self.positions[chosen],
            self.source_rows[chosen],
            self.weights[chosen],
            self.margins[chosen],
        )

    def rows_with(self, other: "Selection") -> tuple[Matrix, np.ndarray]:
        """Return a matrix that has these rows and then the other's, and their positions there."""
        if other.matrix is self.matrix or not other.positions.size:
            return self.matrix, np.concatenate([self.positions, other.positions])
        matrix = stack([self.rows(), other.rows()])
        return matrix, np.arange(len(matrix))

    def joined(self, other: "Selection") -> "Selection":
        if not (self.positions.size and other.positions.size):
            return other if other.positions.size else self
        return Selection(
            *self.rows_with(other),
            np.concatenate([self.source_rows, other.source_rows]),
            np.concatenate([self.weights, other.weights]),
            np.concatenate([self.margins, other.margins]),
        )

    def copied(self) -> "Selection":
        """The same rows, which no longer hold on to the rest of their matrix."""
        return replace(self, matrix=self.rows(), positions=np.arange(len(self)))


@dataclass(frozen=True)
class Query:
    """Asks for a solution's `size` highest rows, but none whose number is `known`.

    They are sought in memory, unless `of_stream` asks for the whole data. A scan that only proposes
    rows has no use for the sample.
    """

    solution: Solution
    known: np.ndarray
    size: int
    level: float = np.inf
    of_stream: bool = False
    needs_sample: bool = True


@dataclass(frozen=True)
class Scan:
    """The answer. `loss` is Σ s max(0, margin - level)² over all the rows that were not known.

    `known` has the margins of the known rows. `sample` has those of the scanner's sample, with -inf
    for the known ones.
    """

    top: Selection
    loss: float
    known: np.ndarray
    sample: np.ndarray


def highest(margins: np.ndarray, size: int) -> np.ndarray:
    """The rising positions of the `size` highest margins above zero. Ties go to the first."""
    (top, _, _), *_ = loops.find_top(margins, size, np.inf, read_only(margins), NO_ROWS, NO_ROWS, 0)
    return top


def in_panels(items: list[Item], size: int = LABELS_PER_PANEL) -> list[list[Item]]:
    return [items[first : first + size] for first in range(0, len(items), size)]


class SplitRows:
    """A copy of sparse rows for scoring: the common columns by row, and the others by column.

    `low_rank` has what the mean and the factors make of each row, which all labels share.
    """

    def __init__(
        self, rows: CsrRows, whitener: Whitener, dtype: Any, n_common: int, n_threads: int = 1
    ) -> None:
        self.scale = whitener.arrays.scale
        self.n_common = min(n_common, rows.width)
        self.dtype = dtype
        data, indices, indptr = rows.arrays

        # Each thread counts the columns of its own span, and so knows where their entries will go.
        spans = rows.split(min(n_threads, rows.nnz // max(ENTRIES_PER_THREAD, 8 * rows.width)))
        counts = np.zeros((len(spans), rows.width), np.int64)

        def count(part: int) -> None:
            start, stop = spans[part]
            loops.count_columns(indices[indptr[start] : indptr[stop]], counts[part])

        list(map_in_order(count, range(len(spans)), n_threads))

        # The commonest columns get the panel's lines from 1 on, and the others line 0.
        common = np.argpartition(-counts.sum(axis=0), self.n_common - 1)[: self.n_common]
        self.lines = np.zeros(rows.width, np.uint16)
        self.lines[common] = np.arange(1, self.n_common + 1)
        common_starts = np.append(0, counts[:, common].sum(axis=1).cumsum())
        counts[:, common] = 0
        starts = np.append(0, counts.sum(axis=0).cumsum())
        ends = starts[:-1] + counts.cumsum(axis=0) - counts

        n_rest = common_starts[-1]
        self.rare = np.empty(starts[-1], dtype), np.empty(starts[-1], np.uint32), starts
        self.common = np.empty(n_rest, dtype), np.empty(n_rest, np.uint16), np.zeros_like(indptr)
        order: Any = "C" if self.n_common else "F"
        self.low_rank = np.empty((len(rows), 1 + whitener.rank), dtype, order)

        def fill(part: int) -> None:
            start, stop = spans[part]
            loops.split(
                data,
                indices,
                indptr[start : stop + 1],
                start,
                self.scale,
                self.lines,
                (*self.common, common_starts[part]),
                (*self.rare[:2], ends[part]),
            )
            self.low_rank[start:stop] = whitener.low_rank(rows.slice(start, stop))

        list(map_in_order(fill, range(len(spans)), n_threads))

    def margins(self, solutions: Sequence[Solution]) -> Iterator[np.ndarray]:
        """At most a panel of solutions. No margin depends on the others that share it."""
        coefs = -np.array([[s.offset, s.mean_coef, *s.factor_coef] for s in solutions], self.dtype)
        if self.n_common:
            scores = self._score_common(solutions, coefs)
        else:
            scores = np.array([self.low_rank @ coef[1:] + coef[0] for coef in coefs])
        for solution, each in zip(solutions, scores, strict=True):
            loops.add_rare(self.rare, solution.slots, solution.values, self.scale, each)
            yield each

    def _score_common(self, solutions: Sequence[Solution], coefs: np.ndarray) -> np.ndarray:
        panel = aligned((self.n_common + coefs.shape[1], LABELS_PER_PANEL), self.dtype)
        slots = np.concatenate([each.slots for each in solutions])
        values = np.concatenate([each.values for each in solutions])
        starts = np.cumsum([0, *[each.slots.size for each in solutions]])
        loops.fill_panel(slots, values, starts, self.scale, self.lines, panel)
        del slots, values
        # The rare columns' weights fell on line 0, which is the constant's.
        panel[[0, *range(self.n_common + 1, len(panel))], : len(solutions)] = coefs.T
        scores = np.empty((len(solutions), len(self.low_rank)), self.dtype)
        tile = aligned((TILE, LABELS_PER_PANEL), self.dtype)
        loops.score_common(self.common, self.low_rank, panel, tile, scores)
        return scores


@dataclass(frozen=True)
class PlainRows:
    """Rows that are scored where they lie, in double precision."""

    rows: Matrix
    whitener: Whitener
    n_threads: int = 1

    def margins(self, solutions: Sequence[Solution]) -> Iterator[np.ndarray]:
        rows = self.rows
        whitener = self.whitener
        if isinstance(rows, DenseRows) and len(solutions) > 1:
            scores = rows.times_each(np.array([each.weights(whitener) for each in solutions]))
            return (np.subtract(x, s.offset, out=x) for x, s in zip(scores, solutions, strict=True))
        return (
            rows.times(each.weights(whitener), each.offset, self.n_threads) for each in solutions
        )


def for_scoring(
    rows: Matrix, whitener: Whitener, n_labels: int, dtype: type = np.float64, n_threads: int = 1
) -> SplitRows | PlainRows:
    """Rows over slots, in the form that scores that many labels fastest."""
    if isinstance(rows, CsrRows) and n_labels > _FEW_LABELS:
        return SplitRows(rows, whitener, dtype, _COMMON_COLUMNS, n_threads)
    # Several labels have a thread each already.
    return PlainRows(rows, whitener, n_threads if n_labels == 1 else 1)


@dataclass(frozen=True)
class _ScoredBlock:
    """Rows `first` onwards of `matrix`, of which the first has the number `start`."""

    scored: SplitRows | PlainRows
    matrix: Matrix
    first: int
    start: int
    weights: np.ndarray
    unweighted: np.ndarray
    sample: np.ndarray

    def scan(self, queries: list[Query]) -> list[Scan]:
        margins = self.scored.margins([query.solution for query in queries])
        return list(map(self._answer, queries, margins))

    def _answer(self, query: Query, margins: np.ndarray) -> Scan:
        if self.unweighted.size:
            margins[self.unweighted] = -np.inf
        sampled = self.sample if query.needs_sample else NO_ROWS
        (source_rows, found, weights), loss, known, sample = loops.find_top(
            margins, query.size, query.level, self.weights, query.known, sampled, self.start
        )
        positions = source_rows if self.first == self.start else source_rows - self.start
        top = Selection(self.matrix, positions, source_rows, weights, found)
        return Scan(top, loss, known, sample)


def _merge(first: list[Scan], second: list[Scan], sizes: list[int]) -> list[Scan]:
    merged = []
    for a, b, size in zip(first, second, sizes, strict=True):
        top = a.top.joined(b.top)
        sample = np.concatenate([a.sample, b.sample])
        top = top.take(highest(top.margins, size))
        merged.append(Scan(top, a.loss + b.loss, a.known + b.known, sample))
    return merged


class MemoryScanner:
    """Scans rows in memory, which are over slots. `sample` are rising positions among them."""

    def __init__(
        self,
        rows: Matrix,
        weights: np.ndarray,
        sample: np.ndarray,
        prepare: Callable[[Matrix], SplitRows | PlainRows],
    ) -> None:
        def block(first: int) -> _ScoredBlock:
            stop = first + _ROWS_PER_BLOCK
            own = read_only(weights[first:stop])
            chosen = sample[slice(*sample.searchsorted([first, stop]))] - first
            scored = prepare(rows.slice(first, stop))
            return _ScoredBlock(scored, rows, first, first, own, np.flatnonzero(own == 0), chosen)

        self.blocks = list(map(block, range(0, len(rows), _ROWS_PER_BLOCK)))

    def scan(self, queries: list[Query]) -> list[Scan]:
        scans = []
        for panel in in_panels(queries):
            merge = partial(_merge, sizes=[query.size for query in panel])
            scans += reduce(merge, (block.scan(panel) for block in self.blocks))
        return scans


@dataclass(frozen=True)
class StreamScanner:
    """Scans a stream or a Dask array, and copies the top rows out of each block."""

    source: Source
    whitener: Whitener
    n_labels: int
    dtype: type

    def scan(self, queries: list[Query]) -> list[Scan]:
        # Workers are sent the queries, and need only the weights.
        sent = [replace(query, solution=query.solution.bare()) for query in queries]
        visit = partial(_visit, self.whitener, self.n_labels, self.dtype, sent)
        return self.source.reduce(visit, partial(_merge, sizes=[query.size for query in queries]))


def _visit(
    whitener: Whitener, n_labels: int, dtype: type, queries: list[Query], block: Block
) -> list[Scan]:
    rows = block.rows.select(whitener.columns)
    weights = read_only(block.weights)
    scored = for_scoring(rows, whitener, n_labels, dtype)
    unweighted = np.flatnonzero(weights == 0)
    prepared = _ScoredBlock(scored, rows, 0, block.start, weights, unweighted, NO_ROWS)
    scans = (scan for panel in in_panels(queries) for scan in prepared.scan(panel))
    return [replace(scan, top=scan.top.copied()) for scan in scans]
