"""How much a row of the background lowers its own margin, by being part of the mean.

Each such row is part of m, and w holds -t S⁻¹m, where t is the sum of the dual variables. So the
row's margin is too low by t times its *leverage*, z'S⁻¹z s / (N - s).
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fastmoc.background.whitener import Whitener
from fastmoc.compiled import read_only
from fastmoc.compiled.held_out import Leverage
from fastmoc.data.matrix import CsrRows, Matrix
from fastmoc.solver.whitened import Whitened
from fastmoc.training.folds import sort_distinct

# Among more rows than this a leverage is so small that one mean square stands for each row's.
FEW_ROWS = 1024
# That mean is taken over about this many rows.
_TYPICAL_ROWS = 128
# Pairs within a group are drawn among this many rows, of as few groups as will do.
_ROWS_FOR_PAIRS = 2**13
# A refit would offset part of a row's effect on the variance. With all of it, cuts are too high.
_VARIANCE_SHARE = 0.95


@dataclass(frozen=True)
class MeanLeverage:
    """What a row's leverage follows from, where the background has the weight `total`.

    `squares` has each row's z'S⁻¹z, or one value for all. `group_product` is the typical z'S⁻¹z of
    two rows of one group, whose weight is in `group_weights`. `has_positives` says that the
    background was made from X's positives too.
    """

    total: float
    weights: np.ndarray
    squares: np.ndarray
    group_product: float = 0.0
    group_weights: np.ndarray | None = None
    has_positives: bool = False

    @classmethod
    def measure(
        cls,
        rows: Matrix,
        weights: np.ndarray,
        sample: np.ndarray,
        whitener: Whitener,
        total: float,
        may_round: bool,
    ) -> tuple["MeanLeverage", float]:
        """From a sample of the rows. Also returns the cancellation in their products."""
        some = _thinned(sample)
        whitened = Whitened.of(whitener, rows, some, may_round=may_round)
        squares = _for_all_rows(whitened.squares, some, sample, len(rows))
        if len(some) == len(sample):
            # Copies leave the mean together, as one row of their weight would.
            own = weights[some]
            distinct = sort_distinct(rows, some, whitened.squares, own)
            weights = weights.copy()
            weights[some] = np.where(own > 0, distinct.weights[distinct.places], 0.0)
        return cls(total, weights, squares), whitened.cancellation

    def with_groups(
        self, rows: Matrix, weights: np.ndarray, groups: np.ndarray, whitener: Whitener
    ) -> "MeanLeverage":
        """Where a row leaves the mean together with its group."""
        # Some rows each meet another of their group, drawn at random.
        totals = np.bincount(groups, weights)
        step = max(min(len(groups) // _ROWS_FOR_PAIRS, len(totals) // (2 * _TYPICAL_ROWS)), 1)
        is_drawn = np.arange(len(totals)) % step == 0
        some = np.flatnonzero(is_drawn[groups] & (weights > 0))
        some = np.random.default_rng(0).choice(some, min(len(some), _ROWS_FOR_PAIRS), replace=False)
        order = some[groups[some].argsort(kind="stable")]
        pairs = np.flatnonzero(groups[order[:-1]] == groups[order[1:]])
        pairs = pairs[:: max(len(pairs) // (2 * _TYPICAL_ROWS), 1)]
        product = 0.0
        if len(pairs):
            whitened = Whitened.of(whitener, rows, order[np.r_[pairs, pairs + 1]])
            product = max(float(whitened.products_of_halves().mean()), 0.0)
        return replace(self, group_product=product, group_weights=totals[groups])

    def on_slots(self, rows: Matrix, sample: np.ndarray, whitener: Whitener) -> "MeanLeverage":
        """Under a solution that weighs only the slots of that restricted whitener."""
        some = _thinned(sample)
        whitened = Whitened.of(whitener, rows.take(some).select(whitener.columns))
        squares = _for_all_rows(whitened.squares, some, sample, len(rows))
        ratio = squares.mean() / (self.squares.mean() or 1.0)
        return replace(self, squares=squares, group_product=self.group_product * ratio)

    @cached_property
    def arrays(self) -> Leverage:
        """What the compiled loop takes."""
        groups = np.zeros(0) if self.group_weights is None else self.group_weights
        weights = read_only(self.weights)
        return Leverage(float(self.total), weights, self.squares, self.group_product, groups)


def _thinned(sample: np.ndarray) -> np.ndarray:
    return sample if len(sample) <= FEW_ROWS else sample[:: len(sample) // _TYPICAL_ROWS].copy()


def _for_all_rows(
    squares: np.ndarray, some: np.ndarray, sample: np.ndarray, n_rows: int
) -> np.ndarray:
    """Every row's square if `some` are all the sample, and otherwise one that stands for all."""
    if len(some) < len(sample):
        # One wild row must not stand for many.
        return np.minimum(squares, 100 * np.sort(squares)[-3]).mean(keepdims=True)
    of_rows = np.full(n_rows, squares.mean())
    of_rows[some] = squares
    return of_rows


def without_own_variance(
    rows: CsrRows, whitener: Whitener, shares: np.ndarray
) -> tuple[CsrRows, np.ndarray]:
    """Undo, to first order, what each row did to the background's diagonal.

    A heavy row can supply most of a rare column's variance. That shrinks the column's weight, so
    the row scores lower than a new one would. If it supplies a part h, then without it the weight
    would be 1 / (1 - h) times as large, and the entry grows by as much. `shares` are the rows'
    shares of the weight. Returns the grown rows, and each one's leverage, which is their growth.
    """
    slots = rows.indices
    owners = np.repeat(np.arange(len(rows)), rows.lengths)
    shifted = rows.data if whitener.shift is None else rows.data - whitener.shift[slots]
    centred = shifted * whitener.scale[slots] - whitener.mean[slots]
    # One division gives the row's part of the variance, and the other the diagonal's part of it.
    parts = shares[owners] * (centred / whitener.diagonal[slots]) ** 2
    parts = _VARIANCE_SHARE * np.minimum(parts, 1)
    growth = parts / (1 - parts)
    data = rows.data + centred * growth / whitener.scale[slots]
    return replace(rows, data=data), np.bincount(owners, growth, len(rows))
