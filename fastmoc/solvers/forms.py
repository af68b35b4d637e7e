"""The model's forms, each stated to the one optimiser.

    C form    min  w'Sw + C Σ s_i max(0, 1 - z_i'w) + η‖w‖₁
    ν form    min  ½ w'Sw - ρ + 1/(ν n₊) Σ s_i max(0, ρ - z_i'w) + η‖w‖₁,  then w ← w/ρ

The hard margin, C = ∞, is the ν form as ν → 0.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from fastmoc.background.precision import Precision
from fastmoc.compiled.descent import UPPER
from fastmoc.rows import Rows
from fastmoc.solvers.dual import Stopping, minimise, new_terms
from fastmoc.solvers.lasso import least_largest_pull, pull_on_features, solve_lasso
from fastmoc.solvers.solution import Outcome, Solution
from fastmoc.solvers.subset import solve_best_subset, solve_on, with_selection_counted
from fastmoc.solvers.whitened import Whitened

_UNANSWERED = 0.75


@dataclass(frozen=True)
class Form:
    """`C` set means the C form."""

    nu: float
    C: float | None
    l1: float
    n_nonzero: int | None
    stopping: Stopping

    @property
    def is_hard(self) -> bool:
        return self.C is not None and math.isinf(self.C)

    def costs(self, weights: np.ndarray) -> np.ndarray:
        """The upper bounds of the dual variables."""
        if self.C is not None and not self.is_hard:
            return weights * (self.C / 2)
        # Variables that sum to one never reach two, and a finite bound keeps the gap finite.
        if self.C is not None:
            return np.full(len(weights), 2.0)
        return np.minimum(weights / (self.nu * weights.sum()), 2.0)

    def terms(self, weights: np.ndarray) -> np.ndarray:
        if self.C is None or self.is_hard:
            return new_terms(len(weights), upper=self.costs(weights), share=1.0)
        return new_terms(len(weights), upper=self.costs(weights), target=1.0)

    def penalty(self, rho: float) -> float:
        """η in the halved C form that has this form's solution."""
        return self.l1 / rho if self.C is None else self.l1 / 2


def _solve_without_l1(
    problem: Whitened, weights: np.ndarray, form: Form, start: np.ndarray | None
) -> Solution:
    terms, shares = form.terms(weights), weights / weights.sum()
    if form.C is not None and not form.is_hard:
        start = np.zeros(len(terms)) if start is None else start
        solution = Solution.dense(problem, minimise(problem, terms, start, form.stopping))
        is_zero = solution.variance <= 1e-15 * problem.mean_square * solution.dual.sum() ** 2
        return Solution.constant(problem.precision, len(terms)) if is_zero else solution
    start = shares if start is None or not start.any() else start / start.sum()
    optimum = minimise(problem, terms, start, form.stopping, may_give_up=not form.is_hard)
    if not optimum.vanished and optimum.rho > 0:
        return Solution.dense(problem, optimum)
    if form.C is not None:
        reason = "is infeasible" if optimum.vanished else "was not found within max_iter"
        raise ValueError(
            f"The hard margin {reason}: no hyperplane separates the positives from the "
            "background's mean, which lies inside their convex hull or at its edge. Use a finite C."
        )
    # At ν = 1 the dual has a single point, whose w is S⁻¹z̄.
    mean = minimise(problem, new_terms(len(terms), upper=shares, share=1.0), shares, form.stopping)
    if mean.vanished:
        return Solution.constant(problem.precision, len(terms), optimum.n_iter)
    gap = 0.0 if optimum.vanished else optimum.gap / optimum.size
    solution = Solution.dense(problem, replace(mean, rho=mean.variance))
    return replace(solution, gap=gap, n_iter=optimum.n_iter, outcome=Outcome.MEAN_DIRECTION)


def _solve_hard_margin_with_l1(
    precision: Precision, rows: Rows, form: Form, feasible: Solution
) -> Solution:
    """Σ a is at most twice any feasible objective, so a cost above that is an exact penalty."""
    w = -precision.combine(feasible.mixing) * precision.scale
    w[feasible.slots] += feasible.values
    cost = 2 * feasible.variance + 2 * form.l1 * np.abs(w).sum()
    terms = new_terms(len(rows), upper=cost, target=1.0)
    solution = solve_lasso(
        precision, rows, terms, form.l1 / 2, replace(feasible, rho=1.0), form.stopping
    )
    least = solution.margins.min()
    if 0 < least < 1:
        solution = replace(
            solution,
            values=solution.values / least,
            mixing=solution.mixing / least,
            margins=solution.margins / least,
            variance=solution.variance / least**2,
        )
    return replace(solution, rho=2 / cost)


def solve(
    precision: Precision, rows: Rows, weights: np.ndarray, form: Form, start: Solution | None = None
) -> Solution:
    """Solve for one label's distinct positives. `start` is a solution for the same rows."""
    if form.l1 and not form.is_hard and start is not None and start.is_sparse:
        return solve_lasso(
            precision, rows, form.terms(weights), form.penalty(1.0), start, form.stopping
        )
    problem = Whitened.of(precision, rows)
    rough = replace(form.stopping, tol=max(form.stopping.tol, 1e-3))
    first = replace(form, stopping=rough) if form.l1 else form
    solution = _solve_without_l1(problem, weights, first, None if start is None else start.dual)
    if solution.outcome is Outcome.CONSTANT:
        return solution
    if form.n_nonzero is not None:
        terms = _positive_terms(solution, weights, form)
        return solve_best_subset(precision, rows, terms, form.n_nonzero, solution, form.stopping)
    if not form.l1:
        return solution
    if solution.outcome is Outcome.MEAN_DIRECTION:
        return Solution.constant(precision, len(rows), solution.n_iter)
    if form.is_hard:
        return _solve_hard_margin_with_l1(precision, rows, form, solution)
    return solve_lasso(
        precision, rows, form.terms(weights), form.penalty(1.0), solution, form.stopping
    )


def _positive_terms(solution: Solution, weights: np.ndarray, form: Form) -> np.ndarray:
    """The positives' terms in the C form that has this solution."""
    costs = form.costs(weights) / solution.rho
    return new_terms(len(weights), upper=costs, target=1.0)


@dataclass(frozen=True)
class Negatives:
    """Rows whose margin should stay at or below `level`."""

    rows: Rows
    weights: np.ndarray
    level: float


def solve_with_negatives(
    precision: Precision,
    rows: Rows,
    weights: np.ndarray,
    form: Form,
    first: Solution,
    groups: list[Negatives],
) -> Solution:
    """Solve again in the C form, adding ½ C s_j max(0, z_j'w - level)² for each negative."""
    terms = [_positive_terms(first, weights, form)]
    # A hard margin's cost is infinite; the largest that it actually pays stands in.
    cost = (np.minimum(terms[0][:, UPPER], first.dual.max()) / weights).max()
    for group in groups:
        softness = 1 / (cost * group.weights)
        terms.append(new_terms(len(softness), lower=-np.inf, target=group.level, softness=softness))
    all_rows, all_terms = Rows.stack([rows, *(group.rows for group in groups)]), np.vstack(terms)
    start = np.zeros(len(all_rows))
    start[: len(rows)] = first.dual
    if form.l1:
        warm = replace(first, dual=start, rho=1.0)
        solution = solve_lasso(
            precision, all_rows, all_terms, form.penalty(first.rho), warm, form.stopping
        )
    elif form.n_nonzero is not None:
        solution = solve_on(precision, first.slots, all_rows, all_terms, start, form.stopping)
        solution = with_selection_counted(precision, all_rows, solution)
    else:
        problem = Whitened.of(precision, all_rows)
        solution = Solution.dense(problem, minimise(problem, all_terms, start, form.stopping))
    # Without a positive, the negatives that pushed against it would relax and undo part of its
    # loss. On validation rows, this share kept min_recall's promise without overshooting it.
    own, positives = solution.own.copy(), slice(len(rows))
    own[positives] = np.maximum(_UNANSWERED * own[positives], np.minimum(own[positives], first.own))
    outcome = first.outcome if solution.outcome is Outcome.SOLVED else solution.outcome
    return replace(solution, n_iter=first.n_iter + solution.n_iter, outcome=outcome, own=own)


def l1_max(precision: Precision, rows: Rows, weights: np.ndarray, form: Form) -> float:
    """The least η at which every weight is zero."""
    if form.is_hard:
        return np.inf
    problem = Whitened.of(precision, rows)
    if form.C is None:
        return least_largest_pull(problem, form.costs(weights))
    pull = pull_on_features(problem, weights * form.C, np.zeros(precision.rank))
    return float(np.abs(pull / precision.scale).max(initial=0.0))
