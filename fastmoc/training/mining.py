"""Mining: one pass finds a label's highest-scoring negatives, and the loss of them all.

Both results merge across blocks, so rows that are not in memory are mined as exactly as the rest.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from fastmoc.data.blocks import Block, Source
from fastmoc.data.matrix import Matrix, stack
from fastmoc.model.linear import LinearScorer

# Every so many margins give a first guess at where the top begins.
_STRIDE = 16


@dataclass(frozen=True)
class Mined:
    """Negatives, with their row numbers in the whole data and their margins.

    They are the rows `places` of `pool`, which is over slots, and are copied only when needed.
    """

    pool: Matrix
    places: np.ndarray
    numbers: np.ndarray
    weights: np.ndarray
    margins: np.ndarray

    @classmethod
    def none(cls, pool: Matrix) -> "Mined":
        return cls(pool, np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0), np.zeros(0))

    def __len__(self) -> int:
        return len(self.numbers)

    def rows(self) -> Matrix:
        return self.pool.take(self.places)

    def copied(self) -> "Mined":
        """With a pool of these rows alone."""
        return replace(self, pool=self.rows(), places=np.arange(len(self)))

    def take(self, chosen: np.ndarray) -> "Mined":
        parts = (self.places, self.numbers, self.weights, self.margins)
        return Mined(self.pool, *(part[chosen] for part in parts))

    def joined(self, other: "Mined") -> "Mined":
        if other.pool is self.pool:
            pool, places = self.pool, np.concatenate([self.places, other.places])
        else:
            pool, places = stack([self.rows(), other.rows()]), np.arange(len(self) + len(other))
        pairs = zip(
            *((each.numbers, each.weights, each.margins) for each in (self, other)), strict=True
        )
        return Mined(pool, places, *map(np.concatenate, pairs))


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


def outside_loss(
    margins: np.ndarray, weights: np.ndarray, known: np.ndarray, level: float
) -> float:
    """Σ s max(0, margin - level)², without the rows at the positions `known`."""
    is_above = margins > level
    is_above[known] = False
    above = np.flatnonzero(is_above)
    return float(weights[above] @ (margins[above] - level) ** 2)


def scan_block(block: Block, margins: np.ndarray, query: Query) -> Scan:
    """Answer the query from the margins of a block whose rows are over slots."""
    rows, weights, start = block.rows, block.weights, block.start
    known = query.known[(query.known >= start) & (query.known < start + len(rows))] - start

    def top() -> Mined:
        # Enough are found for the known rows to be dropped, which spares a copy of all margins.
        found = highest(margins, query.size + len(known))
        if not weights[found].all():
            found = highest(margins * (weights > 0), query.size + len(known))
        is_known = np.zeros(len(rows), bool)
        is_known[known] = True
        found = found[~is_known[found]]
        found = found[highest(margins[found], query.size)]
        return Mined(rows, found, found + start, weights[found], margins[found])

    return Scan(outside_loss(margins, weights, known, query.level), top, margins)


_Part = list[tuple[float, Mined]]


def _visit(block: Block, scorer: LinearScorer, queries: list[Query]) -> _Part:
    block = replace(block, rows=block.rows.select(scorer.whitener.columns))
    scans = map(partial(scan_block, block), scorer.each_margins(block.rows), queries)
    return [(scan.loss, scan.top().copied()) for scan in scans]


def _merge(first: _Part, second: _Part, sizes: list[int]) -> _Part:
    merged = []
    for (loss, top), (more_loss, more), size in zip(first, second, sizes, strict=True):
        both = top.joined(more)
        merged.append((loss + more_loss, both.take(highest(both.margins, size))))
    return merged


def scan_source(source: Source, scorer: LinearScorer, queries: list[Query]) -> list[Scan]:
    """Answer a query for each of the scorer's labels, in one pass."""
    parts = source.reduce(
        partial(_visit, scorer=scorer, queries=queries),
        partial(_merge, sizes=[query.size for query in queries]),
    )
    return [Scan(loss, partial(_itself, top)) for loss, top in parts]


def _itself(top: Mined) -> Mined:
    return top
