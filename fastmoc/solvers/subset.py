"""Models with a set number of features.

Starting from the dense solution, the features are halved and the model solved again, until few
enough are left. No weight is shrunk, as an L1 penalty that reached the same sparsity would.
"""

from dataclasses import replace

import numpy as np

from fastmoc.background.precision import Precision
from fastmoc.rows import Rows
from fastmoc.solvers.dual import Stopping, minimise
from fastmoc.solvers.solution import Solution
from fastmoc.solvers.whitened import Whitened

_FIRST_MULTIPLE = 4
_ROUGH_TOL_FACTOR = 10
_LEAST_SHARED = 0.05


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


def _inverse_diagonal(precision: Precision) -> np.ndarray:
    diagonal, G = np.ones(len(precision.scale)), precision.factors @ precision.inverse_root
    diagonal[precision.loaded] = np.maximum(1 - np.einsum("ij,ij->i", G, G), 1e-12)
    return diagonal


def _worth(precision: Precision, rows: Rows, scaled: np.ndarray, dual: np.ndarray) -> np.ndarray:
    """How much each feature would be missed on new positives.

    Dropping w_j raises w'Sw by w_j² / (S⁻¹)_jj. The part of w_j² that single positives make on
    their own is noise, and comes off. A feature with more spread reaches more rows, and gains.
    """
    inverse = _inverse_diagonal(precision)
    rows, squares = rows.minus(precision.shift), dual * dual
    entries, mean = rows.data * precision.scale[rows.indices], precision.mean
    parts = squares.repeat(np.diff(rows.indptr)) * entries * (entries - 2 * mean[rows.indices])
    own = (np.bincount(rows.indices, parts, len(scaled)) + squares.sum() * mean**2) * inverse**2
    shared = np.maximum(scaled**2 - own, _LEAST_SHARED * scaled**2)
    return shared / (inverse * np.sqrt(inverse)) * (precision.scale.min() / precision.scale)


def with_selection_counted(precision: Precision, rows: Rows, solution: Solution) -> Solution:
    """A row also owes to itself the features that would have been pruned without it."""
    if len(solution.slots) == 0:
        return solution
    inner = precision.restricted(solution.slots)
    rows, scaled = inner.columns.select(rows), solution.values / inner.scale
    worth = _worth(inner, rows, scaled, solution.dual)
    rows = rows.minus(inner.shift)
    j, i = rows.indices, np.arange(len(rows)).repeat(np.diff(rows.indptr))
    entries = rows.data * inner.scale[j] - inner.mean[j]
    without = scaled[j] - solution.dual[i] * entries * _inverse_diagonal(inner)[j]
    # Worth shifts as features go, so the bar is above the least kept. A minor row loses nothing.
    bar = np.minimum(np.quantile(worth, 0.4), 0.9 * worth)
    is_lost = (worth[j] * (without / scaled[j]) ** 2 < bar[j]) & (rows.data != 0)
    lost = np.bincount(i, is_lost * np.maximum(entries * without, 0.0), len(rows))
    return replace(solution, own=solution.own + lost * (solution.dual > 0))


def solve_best_subset(
    precision: Precision,
    rows: Rows,
    terms: np.ndarray,
    size: int,
    dense: Solution,
    stopping: Stopping,
) -> Solution:
    """Prune `dense`, the solution of the C form in `terms`, to at most `size` features."""
    slots, count = np.arange(len(precision.scale)), size * _FIRST_MULTIPLE
    solution, n_iter = dense, dense.n_iter
    worth = _worth(precision, rows, _scaled_weights(precision, dense), dense.dual)
    while True:
        kept = np.argpartition(-worth, min(count, len(worth) - 1))[:count]
        slots = np.sort(slots[kept[worth[kept] > 0]])
        tol = stopping.tol * (1 if count == size else _ROUGH_TOL_FACTOR)
        solution = solve_on(
            precision, slots, rows, terms, solution.dual, replace(stopping, tol=tol)
        )
        slots, n_iter = solution.slots, n_iter + solution.n_iter
        if count == size or len(slots) == 0:
            solution = with_selection_counted(precision, rows, solution)
            return replace(solution, n_iter=n_iter, rho=dense.rho)
        inner, count = precision.restricted(slots), count // 2
        worth = _worth(
            inner, inner.columns.select(rows), solution.values / inner.scale, solution.dual
        )
