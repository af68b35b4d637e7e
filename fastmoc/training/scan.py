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
from fastmoc.data.matrix import CsrRows, DenseRows, Matrix, stack
from fastmoc.data.threads import map_in_order
from fastmoc.solver.solution import Solution

# Splitting the columns costs about as much as scanning for this many labels one by one.
_FEW_LABELS = 4
# This many common columns meet a panel of labels, which then stays in the processor's cache.
_COMMON_COLUMNS = 4096
_ROWS_PER_BLOCK = 2**19
# Every so many margins give a first guess at where the top begins.
_STRIDE = 16
NO_ROWS = read_only(np.zeros(0, np.int64))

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
        return cls(matrix, positions, positions, weights, np.full(len(weights), np.inf))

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

    def joined(self, other: "Selection") -> "Selection":
        if not (len(self) and len(other)):
            return other if len(other) else self
        if other.matrix is self.matrix:
            matrix = self.matrix
            positions = np.concatenate([self.positions, other.positions])
        else:
            matrix = stack([self.rows(), other.rows()])
            positions = np.arange(len(matrix))
        return Selection(
            matrix,
            positions,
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

    They are sought in memory, unless `of_stream` asks for the whole data.
    """

    solution: Solution
    known: np.ndarray
    size: int
    level: float = np.inf
    of_stream: bool = False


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
    if size == 0:
        return NO_ROWS
    # A few margins give a floor that a little more than enough of them pass.
    some = margins[::_STRIDE]
    n_passing = 4 * size // (3 * _STRIDE) + 8
    floor = max(np.partition(some, -n_passing)[-n_passing], 0) if len(some) > n_passing else 0
    above = np.flatnonzero(margins > floor)
    if len(above) < size and floor > 0:
        above = np.flatnonzero(margins > 0)
    if len(above) <= size:
        return above

    values = margins[above]
    least = np.partition(values, -size)[-size]
    is_kept = values >= least
    n_spare = np.count_nonzero(is_kept) - size
    if n_spare:
        is_kept[np.flatnonzero(values == least)[-n_spare:]] = False
    return above[is_kept]


def in_panels(items: list[Item], size: int = LABELS_PER_PANEL) -> list[list[Item]]:
    return [items[first : first + size] for first in range(0, len(items), size)]


class SplitRows:
    """A copy of sparse rows for scoring: the common columns by row, and the others by column.

    `low_rank` has what the mean and the factors make of each row, which all labels share.
    """

    def __init__(self, rows: CsrRows, whitener: Whitener, dtype: Any, n_common: int) -> None:
        self.scale = whitener.scale
        self.n_common = min(n_common, rows.width)
        self.dtype = dtype

        # The commonest columns get the panel's lines from 1 on, and the others line 0.
        data, indices, indptr = rows.arrays
        counts = np.zeros(rows.width, np.int64)
        loops.count_columns(indices, counts)
        common = np.argpartition(-counts, self.n_common - 1)[: self.n_common]
        self.lines = np.zeros(rows.width, np.uint16)
        self.lines[common] = np.arange(1, self.n_common + 1)

        counts[common] = 0
        starts = np.concatenate([[0, 0], counts.cumsum()])
        n_rare = starts[-1]
        n_rest = rows.nnz - n_rare
        self.rare = np.empty(n_rare, dtype), np.empty(n_rare, np.uint32), starts
        self.common = np.empty(n_rest, dtype), np.empty(n_rest, np.uint16), np.zeros_like(indptr)
        scale = read_only(whitener.scale)
        loops.split(data, indices, indptr, scale, self.lines, self.common, self.rare)
        self.low_rank = whitener.low_rank(rows).astype(dtype, order="C" if self.n_common else "F")

    def margins(self, solutions: Sequence[Solution]) -> Iterator[np.ndarray]:
        """At most a panel of solutions. No margin depends on the others that share it."""
        parts = [self._sparse_part(each) for each in solutions]
        coefs = -np.array([[s.offset, s.mean_coef, *s.factor_coef] for s in solutions], self.dtype)
        if self.n_common:
            panel = aligned((self.n_common + coefs.shape[1], LABELS_PER_PANEL), self.dtype)
            for column, (slots, weights) in enumerate(parts):
                panel[self.lines.take(slots), column] = weights
            # The rare columns' weights fell on line 0, which is the constant's.
            panel[[0, *range(self.n_common + 1, len(panel))], : len(parts)] = coefs.T
            scores = np.empty((len(parts), len(self.low_rank)), self.dtype)
            tile = aligned((TILE, LABELS_PER_PANEL), self.dtype)
            loops.score_common(self.common, self.low_rank, panel, tile, scores)
        else:
            scores = np.array([self.low_rank @ coef[1:] + coef[0] for coef in coefs])
        for part, each in zip(parts, scores, strict=True):
            loops.add_rare(self.rare, *part, each)
            yield each

    def _sparse_part(self, solution: Solution) -> tuple[np.ndarray, np.ndarray]:
        slots = solution.slots
        values = solution.values
        if slots.max(initial=0) >= len(self.lines):  # A new label may have columns of its own.
            is_known = slots < len(self.lines)
            slots = slots[is_known]
            values = values[is_known]
        return slots, (values / self.scale.take(slots)).astype(self.dtype, copy=False)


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
        return SplitRows(rows, whitener, dtype, _COMMON_COLUMNS)
    return PlainRows(rows, whitener, n_threads)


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
        return list(map(self._answer, queries, self.scored.margins([q.solution for q in queries])))

    def _answer(self, query: Query, margins: np.ndarray) -> Scan:
        # Note the known rows' margins, and take them out of the running.
        positions = query.known - self.start
        is_here = (positions >= 0) & (positions < len(margins))
        positions = positions[is_here]
        known = np.zeros(len(query.known))
        known[is_here] = margins[positions]
        margins[positions] = -np.inf
        margins[self.unweighted] = -np.inf

        top = highest(margins, query.size)
        found = margins[top].astype(np.float64, copy=False)
        loss = 0.0
        if query.level < np.inf:
            has_more = len(top) == query.size and found.min(initial=np.inf) > query.level
            above = np.flatnonzero(margins > query.level) if has_more else top
            excess = np.maximum(margins[above].astype(np.float64) - query.level, 0.0)
            loss = float(self.weights[above] @ excess**2)
        source_rows = top + self.start
        positions = source_rows if self.first == self.start else top + self.first
        rows = Selection(self.matrix, positions, source_rows, self.weights[top], found)
        return Scan(rows, loss, known, margins[self.sample].astype(np.float64, copy=False))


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
        n_threads: int = 1,
    ) -> None:
        def block(first: int) -> _ScoredBlock:
            stop = first + _ROWS_PER_BLOCK
            own = weights[first : first + _ROWS_PER_BLOCK]
            chosen = sample[slice(*sample.searchsorted([first, stop]))] - first
            scored = prepare(rows.slice(first, stop))
            return _ScoredBlock(scored, rows, first, first, own, np.flatnonzero(own == 0), chosen)

        self.blocks = list(map_in_order(block, range(0, len(rows), _ROWS_PER_BLOCK), n_threads))

    def scan(self, queries: list[Query]) -> list[Scan]:
        def scan_panel(panel: list[Query]) -> list[Scan]:
            merge = partial(_merge, sizes=[query.size for query in panel])
            return reduce(merge, (block.scan(panel) for block in self.blocks))

        return [scan for panel in in_panels(queries) for scan in scan_panel(panel)]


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
    weights = block.weights
    scored = for_scoring(rows, whitener, n_labels, dtype)
    unweighted = np.flatnonzero(weights == 0)
    prepared = _ScoredBlock(scored, rows, 0, block.start, weights, unweighted, NO_ROWS)
    scans = (scan for panel in in_panels(queries) for scan in prepared.scan(panel))
    return [replace(scan, top=scan.top.copied()) for scan in scans]
