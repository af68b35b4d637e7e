"""Exact column means and variances, a block at a time."""

from dataclasses import dataclass

import numpy as np

from fastmoc.columns import NARROW, Columns, compact
from fastmoc.compiled.rows import add_powers, split_powers
from fastmoc.rows import Rows, read_only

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


def _raw_moments(rows: Rows, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray, float, int]:
    sums, mean, variance = np.zeros(2 * rows.width), np.empty(rows.width), np.empty(rows.width)
    add_powers(*rows.arrays, read_only(shares), sums)
    total_square, n_far = split_powers(sums, FAR_FROM_ZERO**-2, mean, variance)
    return mean, variance, total_square, n_far


def block_moments(rows: Rows, weights: np.ndarray) -> Moments:
    columns, total, unit = Columns(rows.width), float(weights.sum()), 1.0
    if total == 0.0:
        return Moments(Columns.of(rows.width, np.zeros(0)), 0.0, np.zeros(0), np.zeros(0))
    if rows.width > min(max(NARROW, rows.nnz), 2**20):
        used, rows = compact(rows)
        columns = Columns.of(columns.width, used)
    shares = weights / total
    mean, variance, square, n_far = _raw_moments(rows, shares)
    if not 1e-100 < square < 1e100:
        largest = np.abs(rows.take(np.flatnonzero(weights)).data).max(initial=0.0)
        unit = float(np.ldexp(0.5, np.frexp(np.float64(largest))[1])) if largest else 1.0
        rows = rows.divided(unit)
        mean, variance, _, n_far = _raw_moments(rows, shares)
    if n_far:
        shift = explicit_shift(mean, variance, FAR_FROM_ZERO / 2)
        rest, variance, _, _ = _raw_moments(rows.minus(shift), shares)
        mean = rest if shift is None else rest + shift
        variance[variance < (np.finfo(float).eps * mean) ** 2] = 0.0
    return Moments(columns, total, mean, variance, unit)
