"""The rows that a first pass keeps: a pilot for the factors, and the background's sample.

Whether a row is drawn depends on its number, its weight and the totals of the whole data. Totals
only grow, so each block keeps every row that the whole will, however the rows are cut.
"""

from dataclasses import dataclass, replace
from operator import add

import numpy as np

from fastmoc.matrix import WeightedRows
from fastmoc.sampling import is_drawn, row_keys
from fastmoc.sources.blocks import Block, Totals

DEFAULT_SAMPLE_SIZE = 4096
_PILOT_ROWS = 4096
# An even draw is kept while its effective size is at least this share of its size.
_EVEN_ENOUGH = 0.82


@dataclass(frozen=True)
class SampleSize:
    """A sample has this many entries or this many rows, whichever is more."""

    entries: int
    rows: int = 0

    def rate(self, totals: Totals) -> float:
        """The share of the rows that an even draw takes."""
        n_rows = max(self.rows, _PILOT_ROWS)
        return max(self.entries / max(totals.nnz, 1), n_rows / max(totals.n_rows, 1))


def _concentration(weights: np.ndarray, total: float) -> float:
    """The sum of the squared shares, which is one over the effective number of rows."""
    shares = weights / (total or 1.0)
    return float(np.einsum("i,i", shares, shares))


def _is_even(n_rows: int, concentration: float) -> bool:
    return n_rows * concentration * _EVEN_ENOUGH <= 1


def _places(keys: np.ndarray, weights: np.ndarray, total: float) -> np.ndarray:
    """The least size of a draw by weight that would take each row."""
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        return keys * 2.0**-64 / (weights / total)


@dataclass(frozen=True)
class Draw:
    """The rows that an even draw or one by weight would take, with their random `keys`.

    Only the whole data can say which of the two is needed.
    """

    rows: WeightedRows
    keys: np.ndarray
    totals: Totals
    concentration: float

    @classmethod
    def of(cls, block: Block, size: SampleSize, seed: int, whole: Totals | None = None) -> "Draw":
        """Knowing the totals of the `whole` data lets a block keep fewer rows."""
        weights, counted = block.weights, block.weights > 0
        totals = Totals(int(np.count_nonzero(counted)), block.rows.nnz, float(weights.sum()))
        concentration, whole = _concentration(weights, totals.weight), whole or totals
        keys = row_keys(block.start, len(weights), seed)
        is_kept = is_drawn(keys, size.rate(whole))
        # Unless a row is above the mean weight, the even draw holds all that the other would.
        if weights.max() * whole.n_rows > whole.weight:
            is_kept |= _places(keys, weights, whole.weight) < size.rows
        kept = np.flatnonzero(is_kept & counted)
        return cls(WeightedRows(block.rows, weights).take(kept), keys[kept], totals, concentration)

    def _where(self, is_kept: np.ndarray) -> "Draw":
        if is_kept.all():
            return self
        kept = np.flatnonzero(is_kept)
        return replace(self, rows=self.rows.take(kept), keys=self.keys[kept])

    def merge(self, other: "Draw", size: SampleSize) -> "Draw":
        totals = Totals(*map(add, self.totals, other.totals))
        concentration = sum(
            part.concentration * (part.totals.weight / (totals.weight or 1.0)) ** 2
            for part in (self, other)
        )
        rows, keys = self.rows.joined(other.rows), np.concatenate([self.keys, other.keys])
        is_heavy = _places(keys, rows.weights, totals.weight) < size.rows
        both = Draw(rows, keys, totals, concentration)
        return both._where(is_drawn(keys, size.rate(totals)) | is_heavy)

    def even(self, size: SampleSize) -> "Draw":
        """The even draw of that size, which must be no more than was asked of `of`."""
        return self._where(is_drawn(self.keys, size.rate(self.totals)))

    def sample(self, size: SampleSize) -> WeightedRows:
        """At most `size.rows` rows, reweighted to stand for them all."""
        n_rows, total = self.totals.n_rows, self.totals.weight
        if n_rows <= size.rows or _is_even(n_rows, self.concentration):
            even = self.even(size)
            return _smallest(even.rows, even.keys, size.rows, total)
        return _by_weight(
            replace(self.rows, own_weights=self.rows.weights), self.keys, size.rows, total
        )


def _smallest(sample: WeightedRows, keys: np.ndarray, size: int, total: float) -> WeightedRows:
    """The `size` rows with the smallest keys, reweighted to stand for `total`."""
    kept = np.sort(keys.argpartition(min(size, len(keys)) - 1)[:size])
    # Rows in order of length are scored faster, since the processor predicts where each ends.
    lengths = np.minimum(sample.rows.lengths[kept], 2**16 - 1)
    sample = sample.take(kept[lengths.astype(np.uint16).argsort(kind="stable")])
    return replace(sample, weights=sample.weights * (total / sample.weights.sum()))


def _by_weight(sample: WeightedRows, keys: np.ndarray, size: int, total: float) -> WeightedRows:
    """Draw in proportion to weight. A row stands for total / size, or for itself if heavier."""
    places = _places(keys, sample.weights, total)
    count = min(max(int(np.count_nonzero(places < size)), 1), size)
    levelled = replace(sample, weights=np.maximum(sample.weights, total / size))
    return _smallest(levelled, places, count, total)


def merge_samples(first: WeightedRows | None, second: WeightedRows | None) -> WeightedRows | None:
    """Each side gives rows in proportion to its weight. One side alone would mislead."""
    if first is None or second is None:
        return None
    size = max(len(first), len(second), DEFAULT_SAMPLE_SIZE)
    if len(first) + len(second) <= size:
        return first.joined(second)
    total = first.weights.sum() + second.weights.sum()

    def share_of(sample: WeightedRows) -> WeightedRows:
        weight = sample.weights.sum()
        count = min(max(round(size * weight / total), 1), size - 1)
        is_even = len(sample) <= count or _is_even(
            len(sample), _concentration(sample.weights, weight)
        )
        keys = row_keys(0, len(sample), seed=count)
        return (_smallest if is_even else _by_weight)(sample, keys, count, weight)

    return share_of(first).joined(share_of(second))
