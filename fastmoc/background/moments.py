"""The first pass over the rows: each column's exact mean and variance, and a sample."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from fastmoc.background.sample import Draw, SampleSize
from fastmoc.checks import UncheckedRows
from fastmoc.columns import NARROW, Columns
from fastmoc.matrix import Matrix, PowerSums
from fastmoc.sources.blocks import Block, MemorySource, Source, Totals

# A mean this many standard deviations from zero costs a sum of squares three digits.
FAR_FROM_ZERO = 30.0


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
        mean, variance = (self.columns.expand(part, columns) for part in (self.mean, self.variance))
        if unit != self.unit and not self._is_zero:
            ratio = self.unit / unit
            mean, variance = mean * ratio, variance * ratio * ratio
        return Moments(columns, self.total, mean, variance, unit)

    @property
    def _is_zero(self) -> bool:
        return not (self.mean.any() or self.variance.any())

    def merge(self, other: "Moments") -> "Moments":
        if not (self.total and other.total):
            return self if self.total else other
        unit = self.unit
        if other.unit != unit:
            unit = max(part.unit for part in (self, other) if not part._is_zero)
        columns = self.columns.union(other.columns)
        first, second = self.over(columns, unit), other.over(columns, unit)
        total = self.total + other.total
        p, q, step = self.total / total, other.total / total, second.mean - first.mean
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


def _raw_moments(sums: PowerSums) -> tuple[np.ndarray, np.ndarray, bool, bool]:
    """Return the means and variances, and whether the squares or a far mean spoil them."""
    with np.errstate(over="ignore", invalid="ignore"):  # The caller then tries a larger unit.
        variance = np.square(sums.first)
        np.subtract(sums.second, variance, out=variance)
        is_out_of_range = not 1e-100 < sums.second.sum() < 1e100
        has_far_mean = bool((variance < FAR_FROM_ZERO**-2 * sums.second).any())
    return sums.first, variance, is_out_of_range, has_far_mean


def _is_wide(rows: Matrix | UncheckedRows) -> bool:
    """Whether a sum for every column would cost more than finding those in use."""
    return rows.width > min(max(NARROW, rows.nnz), 2**20)


def block_moments(block: Block) -> Moments:
    rows, weights = block.rows, block.weights
    columns, total, unit = Columns(rows.width), float(weights.sum()), 1.0
    if total == 0.0:
        return Moments(Columns.of(rows.width, np.zeros(0)), 0.0, np.zeros(0), np.zeros(0))
    if _is_wide(rows):
        used, rows = rows.compact()
        columns = Columns.of(columns.width, used)
    mean, variance, is_out_of_range, has_far_mean = _raw_moments(rows.power_sums(weights, total))
    if is_out_of_range:
        counted = np.flatnonzero(weights)
        rows, weights = rows.take(counted), weights[counted]
        largest = np.abs(rows.data).max(initial=0.0)
        unit = float(np.ldexp(0.5, np.frexp(np.float64(largest))[1])) if largest else 1.0
        rows = rows.divided(unit)
        mean, variance, _, has_far_mean = _raw_moments(rows.power_sums(weights, total))
    if has_far_mean:
        shift = explicit_shift(mean, variance, FAR_FROM_ZERO / 2)
        rest, variance, _, _ = _raw_moments(rows.minus(shift).power_sums(weights, total))
        mean = rest if shift is None else rest + shift
        variance[variance < (np.finfo(float).eps * mean) ** 2] = 0.0
    return Moments(columns, total, mean, variance, unit)


def _memory_moments(source: MemorySource) -> Moments:
    """Ordinary rows need only their sums, in a pass that also checks them."""
    total = float(source.weights.sum())
    if total and not _is_wide(source.given):
        sums = source.given.power_sums(source.weights, total, source.n_threads)
        mean, variance, is_out_of_range, has_far_mean = _raw_moments(sums)
        if not (is_out_of_range or has_far_mean):
            return Moments(Columns(len(mean)), total, mean, variance)
    return source.fold(block_moments, Moments.merge)


def _read_block(
    block: Block, whole: Totals | None, size: SampleSize, seed: int
) -> tuple[Moments, Draw]:
    return block_moments(block), Draw.of(block, size, seed, whole)


def _merge(
    first: tuple[Moments, Draw], second: tuple[Moments, Draw], size: SampleSize
) -> tuple[Moments, Draw]:
    return first[0].merge(second[0]), first[1].merge(second[1], size)


def first_pass(source: Source, size: SampleSize, seed: int) -> tuple[Moments, Draw]:
    """Read the source once."""
    if isinstance(source, MemorySource):
        moments = _memory_moments(source)
        draw = Draw.of(Block(source.rows, source.weights, 0), size, seed)
    else:
        read = partial(_read_block, whole=source.totals, size=size, seed=seed)
        moments, draw = source.fold(read, partial(_merge, size=size))
    if moments.total == 0.0:
        raise ValueError("All sample weights are zero. Give at least one row a positive weight.")
    return moments.trimmed(), draw
