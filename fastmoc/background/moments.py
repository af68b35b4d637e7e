"""The first pass over the rows: each column's exact mean and variance, and a draw of rows.

The draw gives a pilot for the factors, and the background's sample. Whether a row is drawn depends
on its number, its weight and the totals of the whole data. Totals only grow, so each block keeps
every row that the whole will, however the rows are cut.
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from operator import add
from typing import NamedTuple

import numpy as np

from fastmoc.data.blocks import Block, Source, Totals, is_drawn, row_keys
from fastmoc.data.checks import UncheckedRows
from fastmoc.data.columns import NARROW, Columns
from fastmoc.data.matrix import Matrix, PowerSums, WeightedRows
from fastmoc.data.sources import MemorySource

DEFAULT_SAMPLE_SIZE = 4096
_PILOT_ROWS = 4096
# An even draw is kept while its effective size is at least this share of its size.
_EVEN_ENOUGH = 0.82
# A mean this many standard deviations from zero costs a sum of squares three digits.
FAR_FROM_ZERO = 30.0
# No column counts for more than one part in this many of the total variance. That leaves
# tf-idf almost as it is, and standardises a narrow table.
_CAP_PARTS = 50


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


def _least_sizes(keys: np.ndarray, weights: np.ndarray, total: float) -> np.ndarray:
    """The least size of a draw by weight that would take each row."""
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        return keys * 2.0**-64 / (weights / total)


@dataclass(frozen=True)
class DrawnRows:
    """The rows that an even draw or one by weight would take, with their random `keys`.

    Only the whole data can say which of the two is needed. They are the rows `chosen` of `pool`,
    and are copied when they must be.
    """

    pool: WeightedRows
    chosen: np.ndarray
    keys: np.ndarray
    totals: Totals
    concentration: float

    @classmethod
    def of(
        cls, block: Block, size: SampleSize, seed: int, whole: Totals | None = None
    ) -> "DrawnRows":
        """Knowing the totals of the `whole` data lets a block keep fewer rows."""
        weights = block.weights
        has_weight = weights > 0
        totals = Totals(int(np.count_nonzero(has_weight)), block.rows.nnz, float(weights.sum()))
        heaviest = weights.max()
        concentration = 1 / max(totals.n_rows, 1)
        if heaviest * totals.n_rows > totals.weight:
            concentration = _concentration(weights, totals.weight)

        if whole is None:
            whole = totals
        keys = row_keys(block.start, len(weights), seed)
        is_kept = is_drawn(keys, size.rate(whole))
        # Unless a row is above the mean weight, the even draw holds all that the other would.
        if heaviest * whole.n_rows > whole.weight:
            is_kept |= _least_sizes(keys, weights, whole.weight) < size.rows
        kept = np.flatnonzero(is_kept & has_weight)
        return cls(WeightedRows(block.rows, weights), kept, keys[kept], totals, concentration)

    def rows(self, most: int | None = None) -> WeightedRows:
        return self.pool.take(self.chosen[:most])

    def copied(self) -> "DrawnRows":
        """Without the rest of its pool."""
        return replace(self, pool=self.rows(), chosen=np.arange(len(self.keys)))

    def _where(self, is_kept: np.ndarray) -> "DrawnRows":
        return replace(self, chosen=self.chosen[is_kept], keys=self.keys[is_kept])

    def merge(self, other: "DrawnRows", size: SampleSize) -> "DrawnRows":
        totals = Totals(*map(add, self.totals, other.totals))
        concentration = sum(
            part.concentration * (part.totals.weight / (totals.weight or 1.0)) ** 2
            for part in (self, other)
        )
        pool = self.rows().joined(other.rows())
        keys = np.concatenate([self.keys, other.keys])
        is_heavy = _least_sizes(keys, pool.weights, totals.weight) < size.rows
        both = DrawnRows(pool, np.arange(len(keys)), keys, totals, concentration)
        return both._where(is_drawn(keys, size.rate(totals)) | is_heavy)

    def even(self, size: SampleSize) -> "DrawnRows":
        """The even draw of that size, which must be no more than was asked of `of`."""
        return self._where(is_drawn(self.keys, size.rate(self.totals)))

    def sample(self, size: SampleSize) -> WeightedRows:
        """At most `size.rows` rows, reweighted to stand for them all."""
        n_rows = self.totals.n_rows
        total = self.totals.weight
        if n_rows <= size.rows or _is_even(n_rows, self.concentration):
            even = self.even(size)
            chosen = even.chosen[_smallest(even.keys, size.rows)]
            return _standing_for(self.pool.take(chosen), total)
        rows = self.rows()
        return _by_weight(replace(rows, own_weights=rows.weights), self.keys, size.rows, total)


def _smallest(keys: np.ndarray, size: int) -> np.ndarray:
    """The rising positions of the `size` smallest keys."""
    return np.sort(keys.argpartition(min(size, len(keys)) - 1)[:size])


def _standing_for(sample: WeightedRows, total: float) -> WeightedRows:
    return replace(sample, weights=sample.weights * (total / sample.weights.sum()))


def _by_weight(sample: WeightedRows, keys: np.ndarray, size: int, total: float) -> WeightedRows:
    """Draw in proportion to weight. A row stands for total / size, or for itself if heavier."""
    least_sizes = _least_sizes(keys, sample.weights, total)
    count = min(max(int(np.count_nonzero(least_sizes < size)), 1), size)
    levelled = replace(sample, weights=np.maximum(sample.weights, total / size))
    return _standing_for(levelled.take(_smallest(least_sizes, count)), total)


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
        keys = row_keys(0, len(sample), seed=count)
        if len(sample) <= count or _is_even(len(sample), _concentration(sample.weights, weight)):
            return _standing_for(sample.take(_smallest(keys, count)), weight)
        return _by_weight(sample, keys, count, weight)

    return share_of(first).joined(share_of(second))


@dataclass(frozen=True)
class Moments:
    """The weighted means and variances of X / `unit`, over `columns`.

    `unit` is one, unless the squares of X would leave the range of a float.
    """

    columns: Columns
    total: float
    mean: np.ndarray
    variance: np.ndarray
    unit: float = 1.0

    def over(self, columns: Columns, unit: float) -> "Moments":
        """The same moments over a superset of the columns, in another unit."""
        mean = self.columns.expand(self.mean, columns)
        variance = self.columns.expand(self.variance, columns)
        if unit != self.unit and not self._is_zero:
            ratio = self.unit / unit
            mean = mean * ratio
            variance = variance * ratio * ratio
        return Moments(columns, self.total, mean, variance, unit)

    @cached_property
    def excess_variance(self) -> np.ndarray | float:
        """What each column's variance must be divided by, so that none swamps the others.

        The cap c solves c = Σ min(variance, c) / 50. With 50 columns or fewer, it is the least of
        their variances, which standardises them. Text is seldom touched, and gets a plain one.
        """
        variance = self.variance
        if variance.max(initial=0.0) * _CAP_PARTS <= variance.sum():
            return 1.0
        varying = variance[variance > 0]
        cap = varying.min()
        if len(varying) > _CAP_PARTS:
            varying.partition(-_CAP_PARTS)
            top = np.sort(varying[-_CAP_PARTS:])
            # The cap, if the columns above each of these are capped. The true one is the least.
            below = varying[:-_CAP_PARTS].sum() + top.cumsum()
            cap = (below / np.arange(1, _CAP_PARTS + 1)).min()
        return np.maximum(variance / cap, 1.0)

    @property
    def _is_zero(self) -> bool:
        return not (self.mean.any() or self.variance.any())

    def merge(self, other: "Moments") -> "Moments":
        if self.total == 0:
            return other
        if other.total == 0:
            return self
        unit = self.unit
        if other.unit != unit:
            unit = max(part.unit for part in (self, other) if not part._is_zero)
        columns = self.columns.union(other.columns)
        first = self.over(columns, unit)
        second = other.over(columns, unit)
        total = self.total + other.total
        p = self.total / total
        q = other.total / total
        step = second.mean - first.mean
        variance = p * first.variance + q * (second.variance + p * step * step)
        return Moments(columns, total, first.mean + q * step, variance, unit)

    def trimmed(self) -> "Moments":
        """The form that is stored: wide data keeps only its used columns, in order."""
        width = self.columns.width
        if width <= NARROW:
            return self
        used = np.flatnonzero((self.mean != 0) | (self.variance != 0))
        if 2 * len(used) > width:
            return self.over(Columns(width), self.unit)
        used = used[self.columns.ids[used].argsort()]
        columns = Columns.of(width, self.columns.ids[used])
        return Moments(columns, self.total, self.mean[used], self.variance[used], self.unit)


def explicit_shift(mean: np.ndarray, variance: np.ndarray, limit: float) -> np.ndarray | None:
    """The means that are over `limit` standard deviations from zero, or None if none is.

    Implicit centring would cancel such a column's spread away. It is nearly full, so
    subtracting its mean costs no sparsity.
    """
    far = mean * mean > limit * limit * variance
    return np.where(far, mean, 0.0) if far.any() else None


class _RawMoments(NamedTuple):
    """Means and variances from plain sums, and whether the squares or a far mean spoil them."""

    mean: np.ndarray
    variance: np.ndarray
    is_out_of_range: bool
    has_far_mean: bool


def _raw_moments(sums: PowerSums) -> _RawMoments:
    with np.errstate(over="ignore", invalid="ignore"):  # The caller then tries a larger unit.
        variance = np.square(sums.first)
        np.subtract(sums.second, variance, out=variance)
        is_out_of_range = not 1e-100 < sums.second.sum() < 1e100
        has_far_mean = bool((variance < FAR_FROM_ZERO**-2 * sums.second).any())
    return _RawMoments(sums.first, variance, is_out_of_range, has_far_mean)


def _is_wide(rows: Matrix | UncheckedRows) -> bool:
    """Whether a sum for every column would cost more than finding those in use."""
    return rows.width > min(max(NARROW, rows.nnz), 2**20)


def block_moments(block: Block) -> Moments:
    rows = block.rows
    weights = block.weights
    total = float(weights.sum())
    if total == 0.0:
        return Moments(Columns.of(rows.width, np.zeros(0)), 0.0, np.zeros(0), np.zeros(0))
    columns = Columns(rows.width)
    if _is_wide(rows):
        used, rows = rows.compact()
        columns = Columns.of(columns.width, used)
    raw = _raw_moments(rows.power_sums(weights, total))

    # Sum again in a unit near the largest entry. Dividing by a power of two is exact.
    unit = 1.0
    if raw.is_out_of_range:
        counted = np.flatnonzero(weights)
        rows = rows.take(counted)
        weights = weights[counted]
        largest = np.abs(rows.data).max(initial=0.0)
        if largest:
            _, exponent = np.frexp(np.float64(largest))
            unit = float(np.ldexp(0.5, exponent))
        rows = rows.divided(unit)
        raw = _raw_moments(rows.power_sums(weights, total))
    if not raw.has_far_mean:
        return Moments(columns, total, raw.mean, raw.variance, unit)

    # Sum again about the far means. A variance within the mean's rounding is none.
    shift = explicit_shift(raw.mean, raw.variance, FAR_FROM_ZERO / 2)
    shifted = _raw_moments(rows.minus(shift).power_sums(weights, total))
    mean = shifted.mean if shift is None else shifted.mean + shift
    variance = shifted.variance
    variance[variance < (np.finfo(float).eps * mean) ** 2] = 0.0
    return Moments(columns, total, mean, variance, unit)


def _memory_moments(source: MemorySource) -> Moments:
    """Ordinary rows need only their sums, in a pass that also checks them."""
    total = float(source.weights.sum())
    if total and not _is_wide(source.given):
        raw = _raw_moments(source.given.power_sums(source.weights, total, source.n_threads))
        if not (raw.is_out_of_range or raw.has_far_mean):
            return Moments(Columns(len(raw.mean)), total, raw.mean, raw.variance)
    return source.reduce(block_moments, Moments.merge)


class FirstPass(NamedTuple):
    """What the pass has found in some of the rows, or in all."""

    moments: Moments
    draw: DrawnRows


def _read_block(block: Block, whole: Totals | None, size: SampleSize, seed: int) -> FirstPass:
    return FirstPass(block_moments(block), DrawnRows.of(block, size, seed, whole).copied())


def _merge(first: FirstPass, second: FirstPass, size: SampleSize) -> FirstPass:
    return FirstPass(first.moments.merge(second.moments), first.draw.merge(second.draw, size))


def first_pass(source: Source, size: SampleSize, seed: int) -> FirstPass:
    """Read the source once."""
    if isinstance(source, MemorySource):
        moments = _memory_moments(source)
        draw = DrawnRows.of(Block(source.rows, source.weights, 0), size, seed)
    else:
        read = partial(_read_block, whole=source.totals, size=size, seed=seed)
        moments, draw = source.reduce(read, partial(_merge, size=size))
    if moments.total == 0.0:
        raise ValueError("All sample weights are zero. Give at least one row a positive weight.")
    return FirstPass(moments.trimmed(), draw)
