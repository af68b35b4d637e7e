"""Models with a set number of features.

Starting from the dense solution, the features are halved and the model solved again, until few
enough are left. No weight is shrunk, as an L1 penalty that reached the same sparsity would.
"""

from dataclasses import replace

import numpy as np

from fastmoc.background.whitener import Whitener
from fastmoc.matrix import CsrRows
from fastmoc.solvers.dual import Stopping, minimise
from fastmoc.solvers.solution import Solution
from fastmoc.solvers.whitened import Whitened

_FIRST_MULTIPLE = 4
_ROUGH_TOL_FACTOR = 10
_LEAST_SHARED = 0.05


def _scaled_weights(whitener: Whitener, solution: Solution) -> np.ndarray:
    return solution.weights(whitener) / whitener.scale


def solve_on(
    whitener: Whitener,
    slots: np.ndarray,
    rows: CsrRows,
    terms: np.ndarray,
    start: np.ndarray,
    stopping: Stopping,
) -> Solution:
    """Solve a C form with w held at zero outside `slots`."""
    inner = whitener.restricted(slots)
    whitened = Whitened.of(inner, rows.select(inner.columns))
    optimum = minimise(whitened, terms, start, stopping)
    scaled = _scaled_weights(inner, Solution.dense(whitened, optimum))
    return Solution.sparse(whitener, rows, slots, scaled, optimum)


def _inverse_diagonal(whitener: Whitener) -> np.ndarray:
    diagonal, G = np.ones(len(whitener.scale)), whitener.factors @ whitener.inverse_root
    diagonal[whitener.loaded] = np.maximum(1 - np.einsum("ij,ij->i", G, G), 1e-12)
    return diagonal


def _worth(whitener: Whitener, rows: CsrRows, scaled: np.ndarray, dual: np.ndarray) -> np.ndarray:
    """How much each feature would be missed on new positives.

    Dropping w_j raises w'Sw by w_j² / (S⁻¹)_jj. The part of w_j² that single positives make on
    their own is noise, and comes off. A feature with more spread reaches more rows, and gains.
    """
    inverse = _inverse_diagonal(whitener)
    rows, squares = rows.minus(whitener.shift), dual * dual
    entries, mean = rows.data * whitener.scale[rows.indices], whitener.mean
    parts = squares.repeat(np.diff(rows.indptr)) * entries * (entries - 2 * mean[rows.indices])
    own = (np.bincount(rows.indices, parts, len(scaled)) + squares.sum() * mean**2) * inverse**2
    shared = np.maximum(scaled**2 - own, _LEAST_SHARED * scaled**2)
    return shared / (inverse * np.sqrt(inverse)) * (whitener.scale.min() / whitener.scale)


def solve_best_subset(
    whitener: Whitener,
    rows: CsrRows,
    terms: np.ndarray,
    size: int,
    dense: Solution,
    stopping: Stopping,
) -> Solution:
    """Prune `dense`, the solution of the C form in `terms`, to at most `size` features."""
    slots, count = np.arange(len(whitener.scale)), size * _FIRST_MULTIPLE
    solution, n_iter = dense, dense.n_iter
    worth = _worth(whitener, rows, _scaled_weights(whitener, dense), dense.dual)
    while True:
        kept = np.argpartition(-worth, min(count, len(worth) - 1))[:count]
        slots = np.sort(slots[kept[worth[kept] > 0]])
        tol = stopping.tol * (1 if count == size else _ROUGH_TOL_FACTOR)
        solution = solve_on(whitener, slots, rows, terms, solution.dual, replace(stopping, tol=tol))
        slots, n_iter = solution.slots, n_iter + solution.n_iter
        if count == size or len(slots) == 0:
            return replace(solution, n_iter=n_iter, rho=dense.rho)
        inner, count = whitener.restricted(slots), count // 2
        worth = _worth(
            inner, rows.select(inner.columns), solution.values / inner.scale, solution.dual
        )
