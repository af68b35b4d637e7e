"""Solutions with a set number of features.

Features are added greedily, a few at a time, by how much each would lower the objective. The
problem is then solved on those alone, so no weight is shrunk as an L1 penalty would shrink it.
Choosing flatters the rows too, so each fold makes a choice of its own.
"""

from dataclasses import dataclass, replace

import numpy as np

from fastmoc.compiled.working_set import N_FOLDS, NEVER_HELD_OUT
from fastmoc.data.columns import Columns
from fastmoc.data.matrix import Matrix
from fastmoc.solver.dual import Lanes, minimise
from fastmoc.solver.greedy import Greedy
from fastmoc.solver.problem import Problem, SquaredHinge
from fastmoc.solver.solution import Outcome, Solution
from fastmoc.solver.whitened import Whitened

# Sparse rows choose among this many columns for each one wanted, and at least the second number.
# All of them take longer, for the same precision.
_POOL_PER_FEATURE = 10
_LEAST_POOL = 500
# The folds get this many more sweeps to converge, before the dual solver takes over.
_LAST_SWEEPS = 12


@dataclass(frozen=True)
class BestSubset:
    """`problem` with at most `size` weights. `rows` are the problem's."""

    problem: Problem
    rows: Matrix
    size: int

    def solve(self, start: Solution | None = None, folds: np.ndarray | None = None) -> Solution:
        """As for a `Problem`."""
        problem = self.problem
        whitener = problem.rows.whitener
        width = len(whitener.scale)
        if self.size >= width:
            return problem.solve(start, folds)

        # A hinge's slope says little of what a feature is worth, so its square chooses.
        n_positives = problem.n_positives
        is_smooth = isinstance(problem.loss, SquaredHinge)
        if is_smooth:
            smooth = problem
            rho = 1.0
            n_iter = 0
        else:
            # The dense solution gives the ν form its C, and the hard margin a finite one.
            dense = problem.solve(start)
            if dense.outcome is Outcome.CONSTANT:
                return dense
            hinge = problem.hinge(dense.rho)
            cost = hinge.paid_cost(problem.weights[:n_positives], dense.dual[:n_positives])
            smooth = replace(problem, loss=SquaredHinge(cost / 2, 1.0, is_positive=True))
            problem = replace(problem, loss=hinge)
            rho = dense.rho
            n_iter = dense.n_iter

        # Choose the features in every lane at once.
        row_folds = np.full(len(self.rows), NEVER_HELD_OUT, np.int8) if folds is None else folds
        lanes = Lanes.of(row_folds, problem.weights, n_positives)
        greedy = self._choose(smooth, lanes, max(_POOL_PER_FEATURE * self.size, _LEAST_POOL))
        if greedy.n_copies > self.size:  # They have crowded other columns out of the pool.
            greedy = self._choose(smooth, lanes, width)

        # If the choice was made under the true loss, a few more sweeps may finish the folds.
        rough = replace(problem.stopping, tol=problem.stopping.fold_tol)
        gaps = np.full(N_FOLDS + 1, np.inf)
        if is_smooth:
            for _ in range(_LAST_SWEEPS):
                gaps = greedy.refit(1)
                if gaps.max() <= rough.tol:
                    break

        # The dual solver finishes the fit, and any fold that has not converged.
        solution = _solve_on(problem, greedy, 0)
        n_folds = 0 if folds is None else int(folds.max()) + 1
        refits = []
        for lane in range(1, n_folds + 1):
            if gaps[lane] <= rough.tol:
                slots = greedy.pool[greedy.tried]
                scaled = greedy.weights[:, lane]
                refits.append(Solution.of_weights(whitener, slots, scaled, greedy.margins(lane)))
            else:
                weights = problem.weights * lanes.gains[lanes.kinds, lane]
                fold = replace(problem, weights=weights, stopping=rough)
                refits.append(_solve_on(fold, greedy, lane))
        solution = replace(solution, rho=rho, n_iter=n_iter + solution.n_iter)
        return solution.with_folds(refits, folds, rescales=not is_smooth)

    def _choose(self, problem: Problem, lanes: Lanes, count: int) -> Greedy:
        """The greedy choice, from a pool of `count` columns for each lane."""
        width = len(problem.rows.whitener.scale)
        if problem.rows.is_dense or count >= width:
            greedy = Greedy(problem, self.rows, np.arange(width), lanes)
        else:
            pool = _most_pulled(problem, lanes, count, self.size)
            greedy = Greedy(problem, self.rows.select(Columns.of(width, pool)), pool, lanes)
        greedy.choose(self.size)
        return greedy


def _most_pulled(problem: Problem, lanes: Lanes, count: int, n_common: int) -> np.ndarray:
    """The slots in which each lane's positives differ most from the mean.

    The `n_common` of the largest mean are added, since the positives may differ by lacking them.
    """
    rows = problem.rows
    n = problem.n_positives
    used, positives = rows.sparse.slice(0, n).compact()
    weights = problem.weights[:n, None] * lanes.gains[lanes.kinds[:n]]
    mean = rows.whitener.mean[rows.slots[used]]
    pulls = positives.to_scipy().T @ weights - np.outer(mean, weights.sum(axis=0))
    if count < len(used):
        used = used[np.argpartition(-np.abs(pulls.T), count, axis=1)[:, :count]]
    common = np.argpartition(-np.abs(rows.whitener.mean), n_common)[:n_common]
    return np.union1d(rows.slots[used], common)


def _solve_on(problem: Problem, greedy: Greedy, lane: int) -> Solution:
    """Solve a C form with w held at zero outside the features that this lane chose."""
    whitener = problem.rows.whitener
    kept = np.sort(greedy.tried[greedy.masks[:, lane] > 0])
    if len(kept) == 0:
        return Solution.constant(whitener, len(problem.rows))
    slots = greedy.pool[kept]
    inner = whitener.restricted(slots)
    rows = Whitened.of(inner, greedy.rows.select(Columns.of(len(greedy.pool), kept)))
    descent = replace(problem, rows=rows).descent(greedy.dual(lane))
    optimum = minimise(descent, problem.stopping)
    scaled = Solution.of_parts(rows, optimum.parts).weights(inner) / inner.scale
    return Solution.sparse(whitener, len(rows), slots, scaled, optimum)
