"""Mining: one pass finds a label's highest-scoring negatives, and the loss of them all.

Both results merge across blocks, so rows that are not in memory are mined as exactly as the rest.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from itertools import starmap

import numpy as np

from fastmoc.matrix import CsrRows, Matrix
from fastmoc.model.linear import LinearScorer
from fastmoc.sources.blocks import Block, Source

# Every so many margins give a first guess at where the top begins.
_STRIDE = 16


@dataclass(frozen=True)
class Mined:
    """Negatives over slots, with their row numbers in the whole data and their margins."""

    numbers: np.ndarray
    rows: CsrRows
    weights: np.ndarray
    margins: np.ndarray

    @classmethod
    def none(cls, width: int) -> "Mined":
        rows = CsrRows(np.zeros(0), np.zeros(0, np.uint32), np.zeros(1, np.int64), width)
        return cls(np.zeros(0, np.int64), rows, np.zeros(0), np.zeros(0))

    def __len__(self) -> int:
        return len(self.numbers)

    def take(self, chosen: np.ndarray) -> "Mined":
        rows = self.rows.take(chosen)
        return Mined(self.numbers[chosen], rows, self.weights[chosen], self.margins[chosen])

    def joined(self, other: "Mined") -> "Mined":
        return Mined(
            np.concatenate([self.numbers, other.numbers]),
            CsrRows.stack([self.rows, other.rows]),
            np.concatenate([self.weights, other.weights]),
            np.concatenate([self.margins, other.margins]),
        )


@dataclass(frozen=True)
class Query:
    """Asks for the `size` highest rows, leaving out those whose numbers are `known`."""

    known: np.ndarray
    level: float
    size: int


@dataclass(frozen=True)
class Scan:
    """`loss` is Σ s max(0, margin - level)² over the rows that the query did not know.

    `top` gathers the highest of them. `margins` are the reference's, if the pass gave them.
    """

    loss: float
    top: Callable[[], Mined]
    margins: np.ndarray | None = None


def highest(margins: np.ndarray, size: int) -> np.ndarray:
    """The rising positions of the `size` highest margins above zero. Ties go to the first."""
    guess, place = margins[::_STRIDE], 2 * size // _STRIDE + 8
    guess = guess[guess > 0]
    above = np.flatnonzero(
        margins > (np.partition(guess, -place)[-place] if len(guess) > place else 0)
    )
    if len(above) < size and len(guess) > place:
        above = np.flatnonzero(margins > 0)
    if len(above) <= size:
        return above
    values = margins[above]
    least = np.partition(values, -size)[-size]
    is_kept = values > least
    is_kept[np.flatnonzero(values == least)[: size - np.count_nonzero(is_kept)]] = True
    return above[is_kept]


def _scan_block(
    rows: Matrix, weights: np.ndarray, start: int, margins: np.ndarray, query: Query
) -> Scan:
    known = query.known[(query.known >= start) & (query.known < start + len(rows))] - start
    own, margins[known] = margins[known], np.nan
    above = np.flatnonzero(margins > query.level)
    loss = weights[above] @ (margins[above] - query.level) ** 2
    margins[known] = own

    def top() -> Mined:
        unknown = margins.copy() if weights.all() else margins * (weights > 0)
        unknown[known] = 0.0
        found = highest(unknown, query.size)
        return Mined(found + start, rows.take(found).to_csr(), weights[found], margins[found])

    return Scan(float(loss), top, margins)


_Part = list[tuple[float, Mined]]


def _visit(block: Block, scorer: LinearScorer, queries: list[Query]) -> _Part:
    rows = block.rows.select(scorer.whitener.columns)
    scans = (
        _scan_block(rows, block.weights, block.start, margins, query)
        for margins, query in zip(scorer.each_margins(rows), queries, strict=True)
    )
    return [(scan.loss, scan.top()) for scan in scans]


def _merge(first: _Part, second: _Part, sizes: list[int]) -> _Part:
    merged = []
    for (loss, top), (more_loss, more), size in zip(first, second, sizes, strict=True):
        both = top.joined(more)
        merged.append((loss + more_loss, both.take(highest(both.margins, size))))
    return merged


def scan_memory(
    rows: Matrix, weights: np.ndarray, margins: Iterable[np.ndarray], queries: list[Query]
) -> list[Scan]:
    """Answer each query from its margins on rows that are over slots."""
    return list(starmap(partial(_scan_block, rows, weights, 0), zip(margins, queries, strict=True)))


def scan_source(source: Source, scorer: LinearScorer, queries: list[Query]) -> list[Scan]:
    """Answer a query for each of the scorer's labels, in one pass."""
    parts = source.fold(
        partial(_visit, scorer=scorer, queries=queries),
        partial(_merge, sizes=[query.size for query in queries]),
    )
    return [Scan(loss, partial(_itself, top)) for loss, top in parts]


def _itself(top: Mined) -> Mined:
    return top
