"""Solutions with few features: by the penalty η‖w‖₁, or with a set number of them.

The penalty is solved on a few features, each with a row of its own in the dual. A feature outside
them belongs inside if its pull, |Z'a - FF'w|_j, exceeds η; half the squared excess is what it adds
to the duality gap.

For a set number, the features of the dense solution are halved and the model solved again, until
few enough are left. No weight is shrunk, as a penalty that reached the same sparsity would.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse

from fastmoc.background.whitener import Whitener
from fastmoc.compiled.descent import SHARE, UPPER
from fastmoc.data.matrix import CsrRows
from fastmoc.solver.dual import Stopping, minimise
from fastmoc.solver.losses import l1_terms
from fastmoc.solver.solution import Solution
from fastmoc.solver.whitened import Whitened

_FIRST_FEATURES = 64
_FIRST_MULTIPLE = 4
_ROUGH_TOL_FACTOR = 10
_LEAST_SHARED = 0.05


def pull_on_features(whole: Whitened, dual: np.ndarray, along_factors: np.ndarray) -> np.ndarray:
    """Z'a - F φ on every slot, scaled. At φ = F'w, it is the w that no penalty would give."""
    pull = -whole.whitener.combine(along_factors, dual.sum())
    pull[whole.slots] += dual @ whole.rows.to_matrix()
    return pull


def _most_excessive(excess: np.ndarray, count: int) -> np.ndarray:
    violators = np.flatnonzero(excess > 0)
    if len(violators) <= count:
        return violators
    return violators[np.argpartition(-excess[violators], count)[:count]]


def solve_lasso(
    whitener: Whitener,
    rows: CsrRows,
    terms: np.ndarray,
    l1: float,
    start: Solution,
    stopping: Stopping,
) -> Solution:
    """Solve from the dual point of `start`, and from its features if it has exact zeros."""
    whole, bounds = Whitened.of(whitener, rows), l1 * whitener.scale
    dual, n_iter, tol = start.dual * start.rho, 0, max(stopping.tol, 0.1)
    active, along_factors = np.zeros(0, np.int64), start.factor_coef
    if start.is_sparse:
        inner, active = whitener.restricted(start.slots), start.slots.astype(np.int64)
        along_factors = (start.values / inner.scale)[inner.loaded] @ inner.factors
    pull, target = pull_on_features(whole, dual, along_factors * start.rho), stopping.tol
    excess = np.abs(pull) - bounds
    excess[active] = 0.0
    if len(active) == 0 and excess.max() <= 0:
        active = excess.argmax(keepdims=True)
    while True:
        active = np.union1d(active, _most_excessive(excess, max(len(active), _FIRST_FEATURES)))
        inner = whitener.restricted(active)
        whitened = Whitened.of(inner, rows.select(inner.columns), with_unit_rows=True)
        penalties = l1_terms(bounds[active])
        optimum = minimise(
            whitened,
            np.vstack([terms, penalties]),
            np.r_[dual, -pull[active]],
            replace(stopping, tol=tol / 2, max_iter=stopping.max_iter - n_iter),
        )
        dual, n_iter = optimum.dual[: len(rows)], n_iter + optimum.n_iter
        pull = pull_on_features(whole, dual, inner.inverse_root @ optimum.factor_part)
        excess = np.maximum(np.abs(pull) - bounds, 0.0)
        excess[active] = 0.0
        outside = excess @ excess / 2
        gap = optimum.gap + outside
        is_done = not outside if optimum.vanished else gap <= target * optimum.size
        if (
            is_done
            and not optimum.weights.any()
            and gap > 1e-13 * optimum.size
            and not optimum.vanished
        ):
            # Just below l1_max, w = 0 is within tol. Zero is reported only if it is the optimum.
            is_done, target = False, gap / optimum.size / 10
        if is_done or n_iter >= stopping.max_iter:
            break
        pull[active] = -optimum.dual[len(rows) :]
        # No use solving precisely while the features that are missing matter more.
        tol = max(target, min(tol, 0.1 * outside / max(optimum.size, outside, 1e-300)))
    # At l1_max the ν form's objective is zero, and no gap is small beside it.
    is_at_limit = not is_done and gap > optimum.size and terms[0, SHARE] > 0
    if is_at_limit and l1 >= (1 - 1e-6) * least_largest_pull(whole, terms[:, UPPER]):
        return Solution.constant(whitener, len(rows), n_iter)
    solution = Solution.sparse(
        whitener, rows, active, optimum.weights, replace(optimum, gap=gap, n_iter=n_iter)
    )
    return solution if is_done else replace(solution, gap=gap / max(optimum.size, gap * 1e-6))


def least_largest_pull(whole: Whitened, upper: np.ndarray) -> float:
    """min ‖Z'a‖∞ over 0 ≤ a ≤ upper with Σ a = 1: the least η that zeroes the ν form.

    A linear programme, over the features whose pull has exceeded the current answer.
    """
    from scipy.optimize import linprog  # Slow to import, and seldom needed.

    whitener, n_rows = whole.whitener, len(upper)
    no_factors = np.zeros(whitener.rank)
    pull = pull_on_features(whole, upper / upper.sum(), no_factors) / whitener.scale
    unit = np.abs(pull).max(initial=0.0)
    X = CsrRows(whole.rows.data, whole.slots[whole.rows.indices], whole.rows.indptr, len(pull))
    by_slot, active, largest = X.to_scipy().T.tocsr(), np.zeros(0, np.int64), 0.0
    while unit > 0:
        excess = np.abs(pull) / unit - largest - 1e-9
        excess[active] = 0.0
        if not (excess > 0).any():
            break
        active = np.union1d(active, _most_excessive(excess, max(len(active), 16)))
        to_units = 1 / (whitener.scale[active] * unit)
        # The variables are n a_i, near one, so that the LP's absolute tolerances suit them.
        Z, mean = by_slot[active] * (to_units[:, None] / n_rows), whitener.mean[active] * to_units
        ones = np.ones((len(active), 1))
        result = linprog(
            np.r_[np.zeros(n_rows), 1.0],
            A_ub=sparse.block_array([[Z, -ones], [-Z, -ones]]),
            b_ub=np.r_[mean, -mean],
            A_eq=np.r_[np.ones(n_rows), 0.0][None],
            b_eq=[n_rows],
            method="highs-ipm",
            bounds=np.c_[np.zeros(n_rows + 1), np.r_[upper * n_rows, np.inf]],
        )
        largest = result.x[-1]
        pull = pull_on_features(whole, result.x[:-1] / n_rows, no_factors) / whitener.scale
    return float(largest * unit)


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
