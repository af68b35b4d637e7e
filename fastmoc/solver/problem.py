"""`LabelProblem`: one label's rows, their losses and a penalty, and which solver they need.

    min  ½ w'Sw + Σ loss_i(z_i'w) + η‖w‖₁,    or with at most `n_nonzero` weights

With `NuHinge` the solution is then divided by ρ, so that the positives' margin is one.
"""

from dataclasses import dataclass, replace

import numpy as np

from fastmoc.background.whitener import Whitener
from fastmoc.compiled.descent import UPPER
from fastmoc.data.errors import ParameterError
from fastmoc.data.matrix import CsrRows
from fastmoc.solver.dual import Stopping, minimise
from fastmoc.solver.losses import Hinge, Loss, NuHinge
from fastmoc.solver.solution import Outcome, Solution
from fastmoc.solver.sparse import (
    least_largest_pull,
    pull_on_features,
    solve_best_subset,
    solve_lasso,
    solve_on,
)
from fastmoc.solver.whitened import Whitened

# A solve that only starts the search for features needs no smaller gap than this.
_ROUGH_TOL = 1e-3


@dataclass(frozen=True, kw_only=True)
class LabelProblem:
    """`rows` are distinct and over the whitener's slots, with the positives first.

    `negatives` has the loss and the number of rows of each later group. Where there are such
    groups, `first_stage` is the problem on the positives alone, which chooses the features.
    `projected` spares the work of `project_rows`, where that is already done.
    """

    whitener: Whitener
    rows: CsrRows
    weights: np.ndarray
    loss: Loss
    stopping: Stopping
    negatives: tuple[tuple[Loss, int], ...] = ()
    first_stage: "LabelProblem | None" = None
    l1: float = 0.0
    n_nonzero: int | None = None
    projected: np.ndarray | None = None

    @property
    def n_positives(self) -> int:
        return len(self.rows) - sum(count for _, count in self.negatives)

    @property
    def is_hard(self) -> bool:
        return isinstance(self.loss, NuHinge) and self.loss.nu == 0

    @property
    def whitened(self) -> Whitened:
        # Before Python 3.12, `cached_property` would let only one thread at a time do this.
        if "_whitened" not in vars(self):
            vars(self)["_whitened"] = Whitened.of(
                self.whitener, self.rows, projected=self.projected
            )
        return vars(self)["_whitened"]

    def sharing_rows(self, other: "LabelProblem") -> "LabelProblem":
        """This problem, which takes the whitened rows of another with the same rows."""
        vars(self)["_whitened"] = other.whitened
        return self

    def terms(self, weights: np.ndarray) -> np.ndarray:
        start = self.n_positives
        parts = [self.loss.terms(weights[:start])]
        for loss, count in self.negatives:
            parts.append(loss.terms(weights[start : start + count]))
            start += count
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def hinge(self, solution: Solution) -> Hinge:
        """The positives' loss in the C form that has this solution."""
        if isinstance(self.loss, NuHinge):
            return self.loss.as_hinge(self.weights, solution.rho)
        assert isinstance(self.loss, Hinge)
        return self.loss

    def solve(self, start: Solution | None = None, weights: np.ndarray | None = None) -> Solution:
        """`start` is a solution for the same rows. `weights` replace the problem's own.

        A row of weight zero still gets its margin, which is then a held-out one.
        """
        whitener, rows, stopping = self.whitener, self.rows, self.stopping
        is_reweighted, weights = weights is not None, self.weights if weights is None else weights
        if self.n_positives == 0:
            return replace(Solution.constant(whitener, len(rows)), outcome=Outcome.NO_POSITIVES)
        terms = self.terms(weights)
        if self.l1 and not self.is_hard and start is not None and start.is_sparse:
            return solve_lasso(whitener, rows, terms, self.l1, start, stopping)
        if self.n_nonzero is not None and self.first_stage is not None:
            assert start is not None
            slots = start.slots
            if is_reweighted:
                slots = self.first_stage.solve(weights=weights[: self.n_positives]).slots
            return solve_on(whitener, slots, rows, terms, start.dual, stopping)

        dense = self._solve_dense(terms, weights, None if start is None else start.dual)
        if dense.outcome is Outcome.CONSTANT or not (self.l1 or self.n_nonzero):
            return dense
        if self.n_nonzero is not None:
            terms = replace(self, weights=weights).hinge(dense).terms(weights)
            return solve_best_subset(whitener, rows, terms, self.n_nonzero, dense, stopping)
        if dense.outcome is Outcome.MEAN_DIRECTION:
            return Solution.constant(whitener, len(rows), dense.n_iter)
        if self.is_hard:
            return self._solve_hard_margin_with_l1(weights, dense)
        return solve_lasso(whitener, rows, terms, self.l1, dense, stopping)

    def _solve_dense(
        self, terms: np.ndarray, weights: np.ndarray, start: np.ndarray | None
    ) -> Solution:
        """The solution without the penalty."""
        whitened, whitener, stopping = self.whitened, self.whitener, self.stopping
        if self.l1:
            stopping = replace(stopping, tol=max(stopping.tol, _ROUGH_TOL))
        if not isinstance(self.loss, NuHinge):
            start = np.zeros(len(terms)) if start is None else start
            solution = Solution.dense(whitened, minimise(whitened, terms, start, stopping))
            rounding = 1e-15 * whitener.mean_square * solution.dual.sum() ** 2
            is_zero = solution.variance <= rounding
            return Solution.constant(whitener, len(terms)) if is_zero else solution

        shares = weights / weights.sum()
        start = shares if start is None or not start.any() else start / start.sum()
        optimum = minimise(whitened, terms, start, stopping, may_give_up=not self.is_hard)
        if not optimum.vanished and optimum.rho > 0:
            return Solution.dense(whitened, optimum)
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
        mean = minimise(whitened, NuHinge(1.0).terms(weights), shares, stopping)
        if mean.vanished:
            return Solution.constant(whitener, len(terms), optimum.n_iter)
        gap = 0.0 if optimum.vanished else optimum.gap / optimum.size
        solution = Solution.dense(whitened, replace(mean, rho=mean.variance))
        return replace(solution, gap=gap, n_iter=optimum.n_iter, outcome=Outcome.MEAN_DIRECTION)

    def _solve_hard_margin_with_l1(self, weights: np.ndarray, feasible: Solution) -> Solution:
        """Σ a is at most twice any feasible objective, so a cost above that is an exact penalty."""
        cost = 2 * feasible.variance + 4 * self.l1 * np.abs(feasible.weights(self.whitener)).sum()
        terms, start = Hinge(np.inf, limit=cost).terms(weights), replace(feasible, rho=1.0)
        solution = solve_lasso(self.whitener, self.rows, terms, self.l1, start, self.stopping)
        least = solution.margins[weights > 0].min()
        if 0 < least < 1:
            solution = replace(
                solution,
                values=solution.values / least,
                offset=solution.offset / least,
                margins=solution.margins / least,
                variance=solution.variance / least**2,
            )
        return replace(solution, rho=2 / cost)

    def l1_max(self) -> float:
        """The least `l1` that zeroes every weight. This problem is half of the C form."""
        if self.is_hard:
            return np.inf
        costs = self.terms(self.weights)[:, UPPER]
        if isinstance(self.loss, NuHinge):
            return least_largest_pull(self.whitened, costs)
        pull = pull_on_features(self.whitened, costs, np.zeros(self.whitener.rank))
        return 2 * float(np.abs(pull / self.whitener.scale).max(initial=0.0))
