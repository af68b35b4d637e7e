"""Solutions with few features: by the penalty η‖w‖₁, or with a set number of them.

The penalty is solved on a few features, each with a row of its own in the dual. A feature outside
them belongs inside if its pull, |Z'a - FF'w|_j, exceeds η; half the squared excess is what it adds
to the duality gap.

For a set number, the features of the dense solution are halved and the model solved again, until
few enough are left. No weight is shrunk, as a penalty that reached the same sparsity would.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from fastmoc.background.whitener import Whitener
from fastmoc.data.matrix import CsrRows, Matrix
from fastmoc.solver.dual import Descent, minimise
from fastmoc.solver.problem import Absolute, Hinge, Loss, NuHinge, Problem
from fastmoc.solver.solution import Outcome, Solution
from fastmoc.solver.whitened import Whitened

# Each fold is a solve of its own here, so there are fewer than the lanes have.
N_SPARSE_FOLDS = 5
# A solve that only starts the search for features needs no smaller gap than this.
_ROUGH_TOL = 1e-3
_FIRST_FEATURES = 64
_FIRST_MULTIPLE = 4
_ROUGH_TOL_FACTOR = 10
_LEAST_SHARED = 0.05


@dataclass(frozen=True)
class SparseProblem:
    """`problem` with the penalty `l1` ‖w‖₁, or with at most `n_nonzero` weights.

    `rows` are the problem's. Where they include negatives, `first_stage` is the problem on the
    positives alone, which chooses the `n_nonzero` features.
    """

    problem: Problem
    rows: CsrRows
    l1: float
    n_nonzero: int | None
    first_stage: "SparseProblem | None" = None

    def solve(
        self,
        start: Solution | None = None,
        folds: np.ndarray | None = None,
        keeps_folds: bool = False,
    ) -> Solution:
        """As for a `Problem`. Each fold chooses its features, since that flatters the rows too."""
        solution, problem = self._solve(start), self.problem
        if folds is None or solution.outcome is Outcome.CONSTANT:
            return solution
        stopping = replace(problem.stopping, tol=problem.stopping.fold_tol)
        held_out, refits, positives = solution.margins.copy(), [], slice(problem.n_positives)
        for fold in range(folds.max() + 1):
            weights = np.where(folds == fold, 0.0, problem.weights)
            # The losses keep their balance with the penalty.
            weights *= problem.weights[positives].sum() / weights[positives].sum()
            rest = replace(self, problem=replace(problem, weights=weights, stopping=stopping))
            refit = rest._solve(solution, is_fold=True)
            scale = math.sqrt(solution.variance / refit.variance) if refit.variance else 0.0
            # Rows with none of the features all tie, and no cut may fall between their estimates.
            is_tied = np.abs(refit.margins + refit.offset) <= 1e-12 * abs(refit.offset)
            margins = np.where(is_tied, -solution.offset, refit.margins * scale)
            held_out[folds == fold] = margins[folds == fold]
            refits.append(replace(refit, values=refit.values * scale, offset=refit.offset * scale))
        return replace(solution, held_out=held_out, folds=refits if keeps_folds else ())

    def _solve(self, start: Solution | None, is_fold: bool = False) -> Solution:
        problem, rows = self.problem, self.rows
        if self.l1 and not problem.is_hard and start is not None and start.is_sparse:
            return _solve_lasso(problem, rows, self.l1, start)
        if self.n_nonzero is not None and (first := self.first_stage) is not None:
            assert start is not None
            slots = start.slots
            if is_fold:
                rest = replace(first.problem, weights=problem.weights[: problem.n_positives])
                slots = replace(first, problem=rest).solve().slots
            return _solve_on(problem, rows, slots, start.dual)

        tol = max(problem.stopping.tol, _ROUGH_TOL if self.l1 else 0.0)
        dense = replace(problem, stopping=replace(problem.stopping, tol=tol)).solve(start)
        if dense.outcome is Outcome.CONSTANT:
            return dense
        if self.n_nonzero is not None:
            c_form = replace(problem, loss=problem.hinge(dense.rho))
            return _solve_best_subset(c_form, rows, self.n_nonzero, dense)
        if dense.outcome is Outcome.MEAN_DIRECTION:
            return Solution.constant(problem.rows.whitener, len(rows), dense.n_iter)
        if problem.is_hard:
            return self._solve_hard_margin_with_l1(dense)
        return _solve_lasso(problem, rows, self.l1, dense)

    def _solve_hard_margin_with_l1(self, feasible: Solution) -> Solution:
        """Σ a is at most twice any feasible objective, so a cost above that is an exact penalty."""
        problem, size = self.problem, np.abs(feasible.weights(self.problem.rows.whitener)).sum()
        cost = 2 * feasible.variance + 4 * self.l1 * size
        soft = replace(problem, loss=Hinge(np.inf, limit=cost))
        solution = _solve_lasso(soft, self.rows, self.l1, replace(feasible, rho=1.0))
        least = solution.margins[problem.weights > 0].min()
        if 0 < least < 1:
            solution = replace(
                solution,
                values=solution.values / least,
                offset=solution.offset / least,
                margins=solution.margins / least,
                variance=solution.variance / least**2,
            )
        return replace(solution, rho=2 / cost)


@dataclass(frozen=True)
class L1Limit:
    """What the least `l1` that zeroes every weight is found from: positives over slots."""

    whitener: Whitener
    rows: Matrix
    weights: np.ndarray
    loss: Loss

    @property
    def is_slow(self) -> bool:
        """Whether it takes a linear programme, which can cost thousands of fits."""
        return isinstance(self.loss, NuHinge) and self.loss.nu > 0

    def find(self) -> float:
        if self.loss == NuHinge(0):
            return np.inf
        whole, no_factors = (
            Whitened.of(self.whitener, self.rows.to_csr()),
            np.zeros(self.whitener.rank),
        )
        if isinstance(self.loss, NuHinge):
            return _least_largest_pull(whole, self.loss.as_hinge(self.weights).costs(self.weights))
        assert isinstance(self.loss, Hinge)
        pull = _pull_on_features(whole, self.loss.costs(self.weights), no_factors)
        # The loss is that of half the C form.
        return 2 * float(np.abs(pull / self.whitener.scale).max(initial=0.0))


def _pull_on_features(whole: Whitened, dual: np.ndarray, along_factors: np.ndarray) -> np.ndarray:
    """Z'a - F φ on every slot, scaled. At φ = F'w, it is the w that no penalty would give."""
    pull = -whole.whitener.combine(along_factors, dual.sum())
    pull[whole.slots] += dual @ whole.sparse.to_matrix()
    return pull


def _most_excessive(excess: np.ndarray, count: int) -> np.ndarray:
    violators = np.flatnonzero(excess > 0)
    if len(violators) <= count:
        return violators
    return violators[np.argpartition(-excess[violators], count)[:count]]


def _solve_lasso(problem: Problem, rows: CsrRows, l1: float, start: Solution) -> Solution:
    """Solve from the dual point of `start`, and from its features if it has exact zeros."""
    whole, whitener, stopping = problem.rows, problem.rows.whitener, problem.stopping
    bounds = l1 * whitener.scale
    dual, n_iter, tol = start.dual * start.rho, 0, max(stopping.tol, 0.1)
    active, along_factors = np.zeros(0, np.int64), start.factor_coef
    if start.is_sparse:
        inner, active = whitener.restricted(start.slots), start.slots.astype(np.int64)
        along_factors = (start.values / inner.scale)[inner.loaded] @ inner.factors
    pull, target = _pull_on_features(whole, dual, along_factors * start.rho), stopping.tol
    excess = np.abs(pull) - bounds
    excess[active] = 0.0
    if len(active) == 0 and excess.max() <= 0:
        active = excess.argmax(keepdims=True)
    while True:
        active = np.union1d(active, _most_excessive(excess, max(len(active), _FIRST_FEATURES)))
        inner = whitener.restricted(active)
        penalised = replace(
            problem,
            rows=Whitened.with_unit_rows(inner, rows.select(inner.columns)),
            weights=np.r_[problem.weights, bounds[active]],
            others=(*problem.others, (Absolute(), len(active))),
        )
        optimum = minimise(
            Descent(penalised.rows, penalised.terms(), np.r_[dual, -pull[active]]),
            replace(stopping, tol=tol / 2, max_iter=stopping.max_iter - n_iter),
        )
        dual, n_iter = optimum.dual[: len(rows)], n_iter + optimum.n_iter
        factor_part = optimum.parts[len(penalised.rows.slots) : -2]
        pull = _pull_on_features(whole, dual, inner.inverse_root @ factor_part)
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
    if not is_done and gap > optimum.size and isinstance(problem.loss, NuHinge):
        limit = _least_largest_pull(whole, problem.hinge(1.0).costs(problem.weights))
        if l1 >= (1 - 1e-6) * limit:
            return Solution.constant(whitener, len(rows), n_iter)
    if is_done and optimum.variance <= 1e-20 * optimum.size:  # At l1_max, this is only rounding.
        return Solution.constant(whitener, len(rows), n_iter)
    solution = Solution.sparse(
        whitener, len(rows), active, optimum.weights, replace(optimum, gap=gap, n_iter=n_iter)
    )
    return solution if is_done else replace(solution, gap=gap / max(optimum.size, gap * 1e-6))


def _least_largest_pull(whole: Whitened, upper: np.ndarray) -> float:
    """min ‖Z'a‖∞ over 0 ≤ a ≤ upper with Σ a = 1: the least η that zeroes the ν form.

    A linear programme, over the features whose pull has exceeded the current answer.
    """
    from scipy.optimize import linprog  # Slow to import, and seldom needed.

    whitener, n_rows = whole.whitener, len(upper)
    no_factors = np.zeros(whitener.rank)
    pull = _pull_on_features(whole, upper / upper.sum(), no_factors) / whitener.scale
    unit = np.abs(pull).max(initial=0.0)
    X = CsrRows(
        whole.sparse.data, whole.slots[whole.sparse.indices], whole.sparse.indptr, len(pull)
    )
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
        pull = _pull_on_features(whole, result.x[:-1] / n_rows, no_factors) / whitener.scale
    return float(largest * unit)


def _scaled_weights(whitener: Whitener, solution: Solution) -> np.ndarray:
    return solution.weights(whitener) / whitener.scale


def _solve_on(problem: Problem, rows: CsrRows, slots: np.ndarray, start: np.ndarray) -> Solution:
    """Solve a C form with w held at zero outside `slots`."""
    whitener = problem.rows.whitener
    inner = whitener.restricted(slots)
    problem = replace(problem, rows=Whitened.of(inner, rows.select(inner.columns)))
    optimum = minimise(problem.descent(start), problem.stopping)
    scaled = _scaled_weights(inner, Solution.of_parts(problem.rows, optimum.parts))
    return Solution.sparse(whitener, len(rows), slots, scaled, optimum)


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


def _solve_best_subset(problem: Problem, rows: CsrRows, size: int, dense: Solution) -> Solution:
    """Prune `dense`, the solution of that C form, to at most `size` features."""
    whitener, stopping = problem.rows.whitener, problem.stopping
    slots, count = np.arange(len(whitener.scale)), size * _FIRST_MULTIPLE
    solution, n_iter = dense, dense.n_iter
    worth = _worth(whitener, rows, _scaled_weights(whitener, dense), dense.dual)
    while True:
        kept = np.argpartition(-worth, min(count, len(worth) - 1))[:count]
        slots = np.sort(slots[kept[worth[kept] > 0]])
        tol = stopping.tol * (1 if count == size else _ROUGH_TOL_FACTOR)
        rough = replace(problem, stopping=replace(stopping, tol=tol))
        solution = _solve_on(rough, rows, slots, solution.dual)
        slots, n_iter = solution.slots, n_iter + solution.n_iter
        if count == size or len(slots) == 0:
            return replace(solution, n_iter=n_iter, rho=dense.rho)
        inner, count = whitener.restricted(slots), count // 2
        worth = _worth(
            inner, rows.select(inner.columns), solution.values / inner.scale, solution.dual
        )
