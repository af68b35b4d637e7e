"""Solutions under the penalty η‖w‖₁.

It is solved on a working set of features, each with a row of its own in the dual. The set grows by
their `Pulls`. The folds share it, and each has its own zeros within it.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from fastmoc.compiled.solve import SHARE, UPPER
from fastmoc.data.matrix import CsrRows
from fastmoc.solver.dual import Descent, Lanes, minimise
from fastmoc.solver.interior import CentredRows, solve_interior
from fastmoc.solver.problem import Absolute, Hinge, NuHinge, Problem
from fastmoc.solver.pulls import Pulls
from fastmoc.solver.solution import Outcome, Solution
from fastmoc.solver.whitened import Whitened, centred_products

# A solve that only starts the search for features needs no smaller gap than this.
_ROUGH_TOL = 1e-3
# The same, for a working set that leaves out more violating features than it holds.
_CROWDED_TOL = 0.1
_FIRST_FEATURES = 64
# Descent gets this many passes, and one more for each feature. By then the interior-point method
# would have been as quick, up to the second number of features.
_PASSES_OF_DESCENT = 300
_MAX_INTERIOR_FEATURES = 2048
# A penalty this close to `l1_max_` counts as equal to it.
_AT_LIMIT = 1e-6
# On a path, pulls are listed down to this share of the penalty, so that they serve the next step.
_LISTED = 0.7
_NO_SLOTS = np.zeros(0, np.int64)


@dataclass(frozen=True)
class _Point:
    """Each lane's dual variables and F'w, and their pulls."""

    duals: np.ndarray
    along_factors: np.ndarray
    pulls: Pulls


@dataclass(frozen=True, kw_only=True)
class _Resumable(Solution):
    """A solution at the penalty `l1`, with the `point` at which its fit and its folds ended."""

    problem: Problem
    l1: float
    point: _Point

    def changed(self, **fields: Any) -> Solution:
        """A plain solution, so that no model holds the rest."""
        plain = {name: vars(self)[name] for name in Solution.__dataclass_fields__}
        return Solution(**plain | fields)


@dataclass(frozen=True)
class Lasso:
    """`problem` with the penalty `l1` ‖w‖₁. `rows` are the problem's."""

    problem: Problem
    rows: CsrRows
    l1: float

    def solve(self, start: Solution | None = None, folds: np.ndarray | None = None) -> Solution:
        """As for a `Problem`."""
        problem = self.problem
        whitener = problem.rows.whitener
        # If w = 0 was not optimal at a larger penalty, it is not at this one.
        if isinstance(start, _Resumable) and self._continues(start, folds):
            return self._solve_from(start, folds, start.point)
        if not problem.is_hard and len(self._exceeding(self._dual_at_zero())) == 0:
            return Solution.constant(whitener, len(self.rows))
        # Without a sparse start, the unpenalised solution shows which features to try first.
        if problem.is_hard or start is None or not start.is_sparse:
            rough = replace(problem.stopping, tol=max(problem.stopping.tol, _ROUGH_TOL))
            start = replace(problem, stopping=rough).solve(start)
            if start.outcome is not Outcome.SOLVED:
                return Solution.constant(whitener, len(self.rows), start.n_iter)
        solve = self._solve_hard_margin if problem.is_hard else self._solve_from
        return solve(start, folds)

    def _continues(self, start: _Resumable, folds: np.ndarray | None) -> bool:
        """Whether that is a solution of this very problem, at a penalty that is no smaller."""
        had_folds = start.point.duals.shape[1] > 1
        return (
            start.problem.weights is self.problem.weights
            and start.problem.rows.whitener is self.problem.rows.whitener
            and start.problem.loss == self.problem.loss
            and start.l1 >= self.l1
            and had_folds == (folds is not None)
        )

    def _solve_hard_margin(self, feasible: Solution, folds: np.ndarray | None) -> Solution:
        """Σ a is at most twice any feasible objective, so a cost above that is an exact penalty."""
        problem = self.problem
        size = np.abs(feasible.weights(problem.rows.whitener)).sum()
        cost = 2 * feasible.variance + 4 * self.l1 * size
        soft = replace(self, problem=replace(problem, loss=Hinge(np.inf, limit=cost)))
        solution = soft._solve_from(replace(feasible, rho=1.0), folds)
        least = solution.margins[problem.weights > 0].min()
        if 0 < least < 1:
            solution = solution.scaled(1 / least).changed(held_out=solution.held_out / least)
        return solution.changed(rho=2 / cost)

    def _point(
        self, duals: np.ndarray, along_factors: np.ndarray, active: np.ndarray, share: float = 1.0
    ) -> _Point:
        """Its pulls are listed down to that `share` of the penalty."""
        pulls = Pulls.of(self.problem.rows, duals, along_factors, active, share * self.l1)
        return _Point(duals, along_factors, pulls)

    def _descent(
        self, active: np.ndarray, duals: np.ndarray, pulls: np.ndarray, lanes: Lanes | None
    ) -> Descent:
        """A descent on the active slots, whose unit rows start by cancelling their `pulls`."""
        problem = self.problem
        whitener = problem.rows.whitener
        inner = whitener.restricted(active)
        penalised = replace(
            problem,
            rows=Whitened.with_unit_rows(inner, self.rows.minus(whitener.shift)),
            weights=np.r_[problem.weights, self.l1 * inner.scale],
            others=(*problem.others, (Absolute(), len(active))),
        )
        if lanes is not None:
            lanes = lanes.with_fixed_rows(len(active))
        return Descent(penalised.rows, penalised.terms(), np.vstack([duals, -pulls]), lanes)

    def _starting_point(self, start: Solution, lanes: Lanes | None, last: _Point | None) -> _Point:
        """Its active slots are those that `start` chose. `last` is where its lanes ended."""
        active = start.slots.astype(np.int64) if start.is_sparse else _NO_SLOTS
        if last is not None and last.pulls.floor <= self.l1:
            return replace(last, pulls=replace(last.pulls, active=active))
        if last is not None:
            return self._point(last.duals, last.along_factors, active)

        gains = np.ones((len(self.rows), 1)) if lanes is None else lanes.gains[lanes.kinds]
        along_factors = start.factor_coef
        if start.is_sparse:
            inner = self.problem.rows.whitener.restricted(start.slots)
            along_factors = (start.values / inner.scale)[inner.loaded] @ inner.factors
        along_factors = np.outer(start.rho * along_factors, np.ones(gains.shape[1]))
        duals = start.rho * start.dual[:, None] * gains
        point = self._point(duals, along_factors, active)
        if len(active) or len(point.pulls.violators(self.l1)):
            return point
        # The working set must not be empty, so it gets a slot whose pull at w = 0 exceeds η.
        return self._point(duals, along_factors, self._exceeding(self._dual_at_zero())[:1])

    def _solve_from(
        self, start: Solution, folds: np.ndarray | None, last: _Point | None = None
    ) -> Solution:
        """From the dual point of `start`, and any features that it chose."""
        problem = self.problem
        whitener = problem.rows.whitener
        stopping = problem.stopping
        n_rows = len(self.rows)
        lanes = None if folds is None else Lanes.of(folds, problem.weights, problem.n_positives)
        point = self._starting_point(start, lanes, last)
        listed = 1.0 if last is None else _LISTED

        target = stopping.tol
        n_iter = 0
        is_crawling = False
        while True:
            # Grow the working set by the features of largest excess.
            pulls = point.pulls
            room = max(len(pulls.active), _FIRST_FEATURES)
            kept = pulls.most_pressing(self.l1, room)
            active = pulls.slots[kept]
            is_crowded = len(pulls.violators(self.l1)) > len(pulls.active) + 2 * room
            tol = max(target, _CROWDED_TOL) if is_crowded else target

            # Solve on it by descent. Once that has crawled, a small set is solved exactly.
            descent = self._descent(active, point.duals, pulls.values[kept], lanes)
            is_small = len(active) <= _MAX_INTERIOR_FEATURES
            if not (is_crawling and is_small):
                passes = stopping.max_iter - n_iter
                allowed = min(passes, _PASSES_OF_DESCENT + len(active)) if is_small else passes
                optimum = minimise(descent, replace(stopping, tol=tol / 2, max_iter=allowed))
                is_crawling = allowed < passes and optimum.n_iter >= allowed
            weights = None
            if is_crawling and is_small:
                weights = _solve_exactly(descent)
                optimum = descent.certify(weights[:, 0])
            n_iter += optimum.n_iter

            # Find what the features outside it add to each lane's gap.
            rows = descent.rows
            along_factors = rows.whitener.inverse_root @ descent.parts[rows.dense_lines]
            point = self._point(descent.dual[:n_rows].copy(), along_factors, active, listed)
            excess = point.pulls.excess(self.l1, point.pulls.violators(self.l1))
            outside = np.einsum("ij,ij->j", excess, excess) / 2
            gap = optimum.gap + outside[0]

            # See whether the ν form's optimum is w = 0.
            if optimum.vanished and outside[0] == 0:
                return Solution.constant(whitener, n_rows, n_iter)
            # At l1_max its objective is zero, and no gap is small beside it.
            is_unresolved = descent.n_shared > 0 and gap > optimum.gap_scale
            if is_unresolved and len(self._exceeding(optimum.dual)) == 0:
                return Solution.constant(whitener, n_rows, n_iter)

            # Stop once the gaps are small, or no further work could make them smaller.
            is_done = (
                gap <= target * optimum.gap_scale
                and outside.max() <= stopping.fold_tol * optimum.gap_scale
            )
            if is_done and not optimum.weights.any() and gap > 1e-13 * optimum.gap_scale:
                # Just below l1_max, w = 0 is within tol. It is reported only if it is the optimum.
                is_done = False
                target = gap / optimum.gap_scale / 10
            is_exact = weights is not None and len(excess) == 0
            if is_done or is_exact or n_iter >= stopping.max_iter:
                break

        optimum = replace(optimum, gap=gap, n_iter=n_iter)
        solution = Solution.sparse(whitener, n_rows, active, optimum.weights, optimum)
        if not is_done:
            solution = replace(solution, gap=gap / max(optimum.gap_scale, gap * 1e-6))
        if solution.outcome is not Outcome.SOLVED:
            return solution
        if folds is not None:
            weights = descent.exact_weights() if weights is None else weights
            refits = _refits(descent.rows, n_rows, weights[:, 1:])
            solution = solution.with_folds(refits, folds, rescales=True)
        return _Resumable(**vars(solution), problem=problem, l1=self.l1, point=point)

    def _dual_at_zero(self) -> np.ndarray:
        """Dual variables that would be optimal with w = 0. In the ν form, so would many others."""
        problem = self.problem
        dual = np.zeros(len(self.rows))
        weights = problem.weights[: problem.n_positives]
        if isinstance(problem.loss, NuHinge):
            dual[: len(weights)] = weights / weights.sum()
        else:
            dual[: len(weights)] = problem.hinge(1.0).costs(weights)
        return dual

    def _exceeding(self, dual: np.ndarray) -> np.ndarray:
        """The slots whose pull at w = 0 exceeds η. If there are none, w = 0 is the optimum."""
        rows = self.problem.rows
        along_factors = np.zeros((rows.whitener.rank, 1))
        floor = self.l1 * (1 + _AT_LIMIT)
        return Pulls.of(rows, dual[: len(rows), None], along_factors, _NO_SLOTS, floor).slots


def _refits(rows: Whitened, n_rows: int, weights: np.ndarray) -> list[Solution]:
    """From each fold's column of scaled weights, just what its held-out margins need."""
    whitener = rows.whitener
    margins = np.empty((n_rows, weights.shape[1]), order="F")
    centred_products(rows.sparse, whitener.mean, weights, margins)
    offsets = (whitener.plain_mean * whitener.scale) @ weights
    along_factors = whitener.factors.T @ weights[whitener.loaded]
    variances = np.einsum("ij,ij->j", weights, weights) + (along_factors**2).sum(axis=0)
    empty = Solution.constant(whitener, 0)
    return [
        empty.changed(margins=own, offset=offset, variance=variance)
        for own, offset, variance in zip(margins.T, offsets, variances, strict=True)
    ]


def _solve_exactly(descent: Descent) -> np.ndarray:
    """Put every lane of the descent at its optimum, and return their weights."""
    rows = descent.rows
    terms = descent.terms
    whitener = rows.whitener
    width = len(whitener.scale)
    entries = rows.sparse
    X = CsrRows(entries.data, rows.slots[entries.indices], entries.indptr, width).to_scipy()
    # ρ is one more weight. The C form has none, and keeps it at zero.
    centred = CentredRows(
        sparse.hstack([X, -terms[:, [SHARE]]]), rows.centring, np.append(whitener.mean, 0.0)
    )
    factors = np.zeros((width + 1, whitener.rank))
    factors[:width][whitener.loaded] = whitener.factors
    quadratic = factors @ factors.T + np.eye(width + 1)
    linear = np.zeros(width + 1)
    if descent.n_shared:
        quadratic[-1, -1] = 0.0
        linear[-1] = -1.0

    weights = []
    duals = []
    for lane in range(descent.dual.shape[1]):
        primal, dual = solve_interior(centred, descent.lanes.terms(terms, lane), quadratic, linear)
        # Of a weight and the room that its dual variable has left, one is zero but for rounding.
        room = 1 - np.abs(dual[-width:]) / terms[-width:, UPPER]
        sizes = np.abs(primal[:width])
        weights.append(primal[:width] * (sizes > room * sizes.max()))
        duals.append(dual)
    descent.restart(np.array(duals).T)
    return np.array(weights).T
