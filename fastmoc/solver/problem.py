"""`Problem`: one label's rows and their losses.

    min  ½ w'Sw + Σ loss_i(z_i'w)

A row's loss at the margin t is the largest value of a (target - t) - ½ softness a² over
lower ≤ a ≤ upper. So a loss is four numbers for each row, and the solver needs nothing more of it.
A row of weight zero has no loss. With `NuHinge` the solution is divided by ρ, so that the
positives' margin is one.
"""

from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from fastmoc.compiled.solve import (
    ALONG_MEAN,
    CENTRING,
    LOWER,
    N_TERMS,
    SHARE,
    SOFTNESS,
    SQUARE,
    TARGET,
    UNBOUNDED,
    UPPER,
)
from fastmoc.data.errors import ParameterError
from fastmoc.solver.dual import Descent, Lanes, Optimum, Stopping, minimise
from fastmoc.solver.solution import Outcome, Solution
from fastmoc.solver.whitened import Whitened


class Loss(Protocol):
    def write(self, weights: np.ndarray, terms: np.ndarray) -> None:
        """Write the terms of rows with these weights s, over zeros."""


@dataclass(frozen=True)
class Hinge:
    """min(cost s, limit) max(0, 1 - t) / rho.

    Dividing last keeps a ν solution that was divided by ρ exactly on its bounds.
    """

    cost: float
    limit: float = np.inf
    rho: float = 1.0

    def costs(self, weights: np.ndarray) -> np.ndarray:
        if self.cost == np.inf:
            return self.limit * (weights > 0) / self.rho
        return np.minimum(weights * self.cost, self.limit) / self.rho

    def paid_cost(self, weights: np.ndarray, dual: np.ndarray) -> float:
        """The cost of a unit of weight. A hard margin's is the most that its solution pays."""
        return float((np.minimum(self.costs(weights), dual.max()) / weights).max())

    def write(self, weights: np.ndarray, terms: np.ndarray) -> None:
        terms[:, UPPER] = self.costs(weights)
        terms[:, TARGET] = 1.0


@dataclass(frozen=True)
class NuHinge:
    """s max(0, ρ - t) / (ν Σ s), where the objective also has -ρ. At ν = 0, the hard margin.

    Minimising over ρ makes the dual variables sum to one, which SHARE marks.
    """

    nu: float

    def as_hinge(self, weights: np.ndarray, rho: float = 1.0) -> Hinge:
        """The hinge whose solution is this one's divided by ρ."""
        cost = 1 / (self.nu * weights.sum()) if self.nu else np.inf
        # Variables that sum to one never reach two, and a finite limit keeps the gap finite.
        return Hinge(cost, limit=2.0, rho=rho)

    def write(self, weights: np.ndarray, terms: np.ndarray) -> None:
        terms[:, UPPER] = self.as_hinge(weights).costs(weights)
        terms[:, SHARE] = 1.0


@dataclass(frozen=True)
class SquaredHinge:
    """cost s max(0, target - t)² for positives, and cost s max(0, t - target)² for negatives."""

    cost: float
    target: float
    is_positive: bool

    def write(self, weights: np.ndarray, terms: np.ndarray) -> None:
        is_counted = weights > 0
        if self.is_positive:
            terms[:, UPPER] = UNBOUNDED * is_counted
        else:
            terms[:, LOWER] = -UNBOUNDED * is_counted
        terms[:, TARGET] = self.target
        np.divide(0.5 / self.cost, weights, where=is_counted, out=terms[:, SOFTNESS])


class Absolute:
    """s |t|. On the unit vector of a feature, it is an L1 penalty."""

    def write(self, weights: np.ndarray, terms: np.ndarray) -> None:
        terms[:, LOWER] = -weights
        terms[:, UPPER] = weights


@dataclass(frozen=True, kw_only=True)
class Problem:
    """The rows are the positives, and then further runs whose loss and length are in `others`.

    `order` lists the rows that have weight, in an order that ignores how they came. `prune` is
    the share of w'Sw that the solution's smallest weights may take with them.
    """

    rows: Whitened
    weights: np.ndarray
    loss: Loss
    stopping: Stopping
    others: tuple[tuple[Loss, int], ...] = ()
    order: np.ndarray | None = None
    prune: float = 0.0

    @property
    def n_positives(self) -> int:
        return len(self.weights) - sum(count for _, count in self.others)

    @property
    def is_hard(self) -> bool:
        return self.loss == NuHinge(0)

    def terms(self) -> np.ndarray:
        """The table that the solver reads, with a line for each row."""
        rows = self.rows
        terms = np.zeros((len(self.weights), N_TERMS))
        terms[:, SQUARE] = rows.squares
        terms[:, CENTRING] = rows.centring
        terms[:, ALONG_MEAN] = rows.centred_along_mean
        start = 0
        for loss, count in ((self.loss, self.n_positives), *self.others):
            loss.write(self.weights[start : start + count], terms[start : start + count])
            start += count
        return terms

    def hinge(self, rho: float) -> Hinge:
        """The positives' loss in the C form that has the solution with this ρ."""
        if isinstance(self.loss, NuHinge):
            return self.loss.as_hinge(self.weights, rho)
        assert isinstance(self.loss, Hinge)
        return self.loss

    def descent(self, start: np.ndarray | None = None, folds: np.ndarray | None = None) -> Descent:
        """A descent from those dual variables, for the fit and for each of those folds."""
        if isinstance(self.loss, NuHinge):
            if start is None or not start.any():
                start = self.weights
            start = start / start.sum()
        lanes = None if folds is None else Lanes.of(folds, self.weights, self.n_positives)
        return Descent(self.rows, self.terms(), start, lanes, self.order)

    def solve(self, start: Solution | None = None, folds: np.ndarray | None = None) -> Solution:
        """With `folds`, the solution has held-out margins."""
        return self.finish(self.descent(None if start is None else start.dual, folds))

    def finish(self, descent: Descent) -> Solution:
        """Go on with a descent, whose terms must be this problem's."""
        optimum = minimise(descent, self.stopping, may_give_up=not self.is_hard)
        if isinstance(self.loss, NuHinge):
            if optimum.vanished or optimum.rho <= 0:
                return self._without_margin(descent, optimum)
        else:
            rounding = 1e-15 * self.rows.whitener.mean_square * optimum.dual.sum() ** 2
            if optimum.variance <= rounding:
                return Solution.constant(self.rows.whitener, len(self.rows))
        return self._solution(descent, optimum)

    def _solution(self, descent: Descent, optimum: Optimum) -> Solution:
        solution = Solution.dense(descent.rows, optimum, self.prune)
        if not descent.has_folds:
            return solution
        # With squared hinges on both sides, the margin and the level fix each fold's scale.
        # Otherwise it is scaled to the fit's w'Sw.
        scales = np.ones(descent.dual.shape[1])
        if not (self.others and isinstance(self.loss, SquaredHinge)):
            squares = np.einsum("ij,ij->j", descent.dual, descent.margins, dtype=np.float64)
            squares[squares <= 1e-12 * optimum.variance] = np.inf
            scales = np.sqrt(solution.variance / squares)
        return replace(solution, held_out=descent.own_margins * scales[descent.lanes.own])

    def _without_margin(self, failed: Descent, optimum: Optimum) -> Solution:
        """The ν form's optimum is w = 0, so S⁻¹z̄ stands in for it."""
        if self.is_hard:
            reason = "is infeasible" if optimum.vanished else "was not found within max_iter"
            raise ParameterError(
                f"The hard margin {reason}: no hyperplane separates the positives from the "
                "background's mean, which lies inside their convex hull or at its edge. "
                "Use a finite C.",
                "max_iter",
                "C",
            )
        # At ν = 1 the dual has a single point, whose w is S⁻¹z̄.
        folds = failed.lanes.own - 1 if failed.has_folds else None
        descent = replace(self, loss=NuHinge(1.0)).descent(None, folds)
        mean = minimise(descent, self.stopping)
        if mean.vanished:
            return Solution.constant(self.rows.whitener, len(self.rows), optimum.n_iter)
        return replace(
            self._solution(descent, replace(mean, rho=mean.variance)),
            gap=0.0 if optimum.vanished else optimum.gap / optimum.gap_scale,
            n_iter=optimum.n_iter,
            outcome=Outcome.MEAN_DIRECTION,
        )
