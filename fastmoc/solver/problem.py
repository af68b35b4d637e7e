"""`Problem`: one label's rows and their losses.

    min  ½ w'Sw + Σ loss_i(z_i'w)

A row's loss at the margin t is the largest value of a (target - t) - ½ softness a² over
lower ≤ a ≤ upper. So a loss is four numbers for each row, and the solver needs nothing more of it.
A row of weight zero has no loss. With `NuHinge` the solution is divided by ρ, so that the
positives' margin is one.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np

from fastmoc.compiled.solve import UNBOUNDED, UPPER, make_terms, own_margins
from fastmoc.data.errors import ParameterError
from fastmoc.solver.dual import Descent, Lanes, Optimum, Stopping, minimise
from fastmoc.solver.solution import Outcome, Solution
from fastmoc.solver.whitened import Whitened


class LossTerms(NamedTuple):
    """A row of weight s has the bounds -min(s lower, limit) / rho and min(s upper, limit) / rho.

    Its softness is `softness` / s. `share` is one where the dual variables sum to one.
    """

    lower: float = 0.0
    upper: float = 0.0
    limit: float = np.inf
    rho: float = 1.0
    target: float = 0.0
    softness: float = 0.0
    share: float = 0.0


class Loss(Protocol):
    def terms(self, weights: np.ndarray) -> LossTerms:
        """Those of rows with these weights."""


@dataclass(frozen=True)
class Hinge:
    """min(cost s, limit) max(0, 1 - t) / rho.

    Dividing last keeps a ν solution that was divided by ρ exactly on its bounds.
    """

    cost: float
    limit: float = np.inf
    rho: float = 1.0

    def costs(self, weights: np.ndarray) -> np.ndarray:
        at_origin = np.zeros(len(weights))
        losses = np.array([(len(weights), *self.terms(weights))])
        terms = make_terms(at_origin, at_origin, at_origin, 0.0, np.array(weights), losses)
        return terms[:, UPPER]

    def paid_cost(self, weights: np.ndarray, dual: np.ndarray) -> float:
        """The cost of a unit of weight. A hard margin's is the most that its solution pays."""
        return float((np.minimum(self.costs(weights), dual.max()) / weights).max())

    def terms(self, weights: np.ndarray) -> LossTerms:
        return LossTerms(upper=self.cost, limit=self.limit, rho=self.rho, target=1.0)


@dataclass(frozen=True)
class NuHinge:
    """s max(0, ρ - t) / (ν Σ s), where the objective also has -ρ. At ν = 0, the hard margin.

    Minimising over ρ makes the dual variables sum to one.
    """

    nu: float

    def as_hinge(self, weights: np.ndarray, rho: float = 1.0) -> Hinge:
        """The hinge whose solution is this one's divided by ρ."""
        cost = 1 / (self.nu * weights.sum()) if self.nu else np.inf
        # Variables that sum to one never reach two, and a finite limit keeps the gap finite.
        return Hinge(cost, limit=2.0, rho=rho)

    def terms(self, weights: np.ndarray) -> LossTerms:
        hinge = self.as_hinge(weights)
        return LossTerms(upper=hinge.cost, limit=hinge.limit, share=1.0)


@dataclass(frozen=True)
class SquaredHinge:
    """cost s max(0, target - t)² for positives, and cost s max(0, t - target)² for negatives."""

    cost: float
    target: float
    is_positive: bool

    def terms(self, weights: np.ndarray) -> LossTerms:
        return LossTerms(
            lower=0.0 if self.is_positive else np.inf,
            upper=np.inf if self.is_positive else 0.0,
            limit=UNBOUNDED,
            target=self.target,
            softness=0.5 / self.cost,
        )


class Absolute:
    """s |t|. On the unit vector of a feature, it is an L1 penalty."""

    def terms(self, weights: np.ndarray) -> LossTerms:
        return LossTerms(lower=1.0, upper=1.0)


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
        count = self.weights.size
        for _, length in self.others:
            count -= length
        return count

    @property
    def is_hard(self) -> bool:
        return isinstance(self.loss, NuHinge) and self.loss.nu == 0

    def terms(self) -> np.ndarray:
        """The table that the solver reads, with a line for each row."""
        losses = []
        start = 0
        for loss, length in ((self.loss, self.n_positives), *self.others):
            losses += [(length, *loss.terms(self.weights[start : start + length]))]
            start += length
        rows = self.rows
        return make_terms(
            rows.squares,
            rows.centring,
            rows.along_mean,
            rows.whitener.mean_square,
            self.weights,
            np.array(losses),
        )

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
            rounding = 1e-15 * self.rows.whitener.mean_square * np.add.reduce(optimum.dual) ** 2
            if optimum.variance <= rounding:
                return Solution.constant(self.rows.whitener, len(self.rows))
        return self._solution(descent, optimum)

    def _solution(self, descent: Descent, optimum: Optimum) -> Solution:
        held_out = None
        if descent.has_folds:
            # With squared hinges on both sides, the margin and the level fix each fold's scale.
            # Otherwise it is scaled to the fit's w'Sw.
            is_fixed = self.others and isinstance(self.loss, SquaredHinge)
            variance = np.nan if is_fixed else optimum.variance
            own = descent.lanes.own
            held_out = own_margins(descent.dual, descent.margins, own, variance, optimum.rho)
        return Solution.dense(descent.rows, optimum, self.prune, held_out)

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
