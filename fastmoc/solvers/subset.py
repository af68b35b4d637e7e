"""Models with a set number of features.

Starting from the dense solution, the features are halved and the model solved again, until few
enough are left. A feature's worth is w_j² E_j, its share of w'Sw. No weight is shrunk, as an L1
penalty large enough to reach the same sparsity would shrink them.
"""

from dataclasses import replace

import numpy as np

from fastmoc.background.precision import Precision
from fastmoc.rows import Rows
from fastmoc.solvers.dual import Stopping, minimise
from fastmoc.solvers.solution import Solution
from fastmoc.solvers.whitened import Whitened

_FIRST_MULTIPLE = 4
_ROUGH_TOL = 1e-2


def _scaled_weights(precision: Precision, solution: Solution) -> np.ndarray:
    scaled = -precision.combine(solution.mixing)
    scaled[solution.slots] += solution.values / precision.scale[solution.slots]
    return scaled


def solve_on(
    precision: Precision,
    slots: np.ndarray,
    rows: Rows,
    terms: np.ndarray,
    start: np.ndarray,
    stopping: Stopping,
) -> Solution:
    """Solve a C form with w held at zero outside `slots`."""
    inner = precision.restricted(slots)
    problem = Whitened.of(inner, inner.columns.select(rows))
    optimum = minimise(problem, terms, start, stopping)
    scaled = _scaled_weights(inner, Solution.dense(problem, optimum))
    return Solution.sparse(precision, rows, slots, scaled, optimum)


def solve_best_subset(
    whole: Whitened, rows: Rows, terms: np.ndarray, size: int, dense: Solution, stopping: Stopping
) -> Solution:
    """Prune `dense`, the solution of the C form in `terms`, to at most `size` features."""
    precision, solution, n_iter = whole.precision, dense, dense.n_iter
    count = size * _FIRST_MULTIPLE
    while count >= size:
        worth = np.abs(_scaled_weights(precision, solution))
        slots = np.flatnonzero(worth)
        if len(slots) > count:
            slots = np.sort(slots[np.argpartition(-worth[slots], count)[:count]])
        tol = stopping.tol if count == size else max(stopping.tol, _ROUGH_TOL)
        solution = solve_on(
            precision, slots, rows, terms, solution.dual, replace(stopping, tol=tol)
        )
        count, n_iter = count // 2, n_iter + solution.n_iter
    return replace(solution, n_iter=n_iter, rho=dense.rho)
