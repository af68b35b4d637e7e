"""Solutions under the penalty η‖w‖₁.

It is solved on a working set of features, each with a row of its own in the dual. A feature outside
the set belongs inside if its *pull*, |Z'a - FF'w|_j, exceeds η. Half the squared excess is what it
adds to the duality gap. The folds share the working set, and each has its own zeros within it.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from fastmoc.compiled import aligned, read_only
from fastmoc.compiled.solve import SHARE, UPPER, find_pulls
from fastmoc.data.matrix import CsrRows
from fastmoc.solver.dual import Descent, Lanes, minimise
from fastmoc.solver.interior import CentredRows, solve_interior
from fastmoc.solver.problem import Absolute, Hinge, NuHinge, Problem
from fastmoc.solver.solution import Outcome, Solution
from fastmoc.solver.whitened import Whitened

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


class _Pulls(NamedTuple):
    """The slots that are active or exceed η in some lane, with a line of each array for each.

    `excess` is how far a pull's size is above η, or zero if the slot is active.
    """

    slots: np.ndarray
    values: np.ndarray
    excess: np.ndarray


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
        if not problem.is_hard and len(self._exceeding(self._dual_at_zero())) == 0:
            return Solution.constant(whitener, len(self.rows))
        # Without a sparse start, the unpenalised solution shows which features to try first.
        if problem.is_hard or start is None or not start.is_sparse:
            rough = replace(problem.stopping, tol=max(problem.stopping.tol, _ROUGH_TOL))
            start = replace(problem, stopping=rough).solve(start)
            if start.outcome is not Outcome.SOLVED:
                return Solution.constant(whitener, len(self.rows), start.n_iter)
        solve = self._solve_hard_margin if problem.is_hard else self._solve_from
        solution, *refits = solve(start, folds)
        return solution.with_folds(refits, folds, rescales=True)

    def _solve_hard_margin(self, feasible: Solution, folds: np.ndarray | None) -> list[Solution]:
        """Σ a is at most twice any feasible objective, so a cost above that is an exact penalty."""
        problem = self.problem
        size = np.abs(feasible.weights(problem.rows.whitener)).sum()
        cost = 2 * feasible.variance + 4 * self.l1 * size
        soft = replace(self, problem=replace(problem, loss=Hinge(np.inf, limit=cost)))
        solution, *refits = soft._solve_from(replace(feasible, rho=1.0), folds)
        least = solution.margins[problem.weights > 0].min()
        if 0 < least < 1:
            solution = solution.scaled(1 / least)
        return [replace(solution, rho=2 / cost), *refits]

    def _pulls(self, duals: np.ndarray, along_factors: np.ndarray, active: np.ndarray) -> _Pulls:
        """The pulls of those dual variables. `along_factors` has each lane's F'w."""
        rows = self.problem.rows
        whitener = rows.whitener
        width = len(whitener.scale)
        lines = np.zeros(width, np.uint32)
        lines[rows.slots] = np.arange(1, len(rows.slots) + 1)
        is_active = np.zeros(width, bool)
        is_active[active] = True
        coefs = np.vstack([along_factors, duals.sum(axis=0)])

        n_lanes = duals.shape[1]
        sums = aligned((len(rows.slots) + 1, n_lanes), np.float64)
        slots = np.empty(width, np.int64)
        pulls = np.empty((width, n_lanes))
        count = find_pulls(
            *rows.sparse.arrays,
            read_only(np.ascontiguousarray(duals)),
            tuple(whitener.arrays),
            coefs,
            self.l1,
            lines,
            is_active,
            sums,
            slots,
            pulls,
            (0,) * n_lanes,
        )
        slots = slots[:count]
        pulls = pulls[:count]

        excess = np.maximum(np.abs(pulls) - self.l1 * whitener.scale[slots, None], 0.0)
        excess[is_active[slots]] = 0.0
        return _Pulls(slots, pulls, excess)

    def _descent(
        self, active: np.ndarray, duals: np.ndarray, pulls: np.ndarray, lanes: Lanes | None
    ) -> Descent:
        """A descent on the active slots, whose unit rows start by cancelling their `pulls`."""
        problem = self.problem
        inner = problem.rows.whitener.restricted(active)
        penalised = replace(
            problem,
            rows=Whitened.with_unit_rows(inner, self.rows.select(inner.columns)),
            weights=np.r_[problem.weights, self.l1 * inner.scale],
            others=(*problem.others, (Absolute(), len(active))),
        )
        if lanes is not None:
            lanes = lanes.with_fixed_rows(len(active))
        return Descent(penalised.rows, penalised.terms(), np.vstack([duals, -pulls]), lanes)

    def _starting_point(
        self, start: Solution, lanes: Lanes | None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The slots that `start` chose, and its dual variables and F'w in every lane."""
        gains = np.ones((len(self.rows), 1)) if lanes is None else lanes.gains[lanes.kinds]
        active = np.zeros(0, np.int64)
        along_factors = start.factor_coef
        if start.is_sparse:
            inner = self.problem.rows.whitener.restricted(start.slots)
            active = start.slots.astype(np.int64)
            along_factors = (start.values / inner.scale)[inner.loaded] @ inner.factors
        along_factors = np.outer(start.rho * along_factors, np.ones(gains.shape[1]))
        return active, start.rho * start.dual[:, None] * gains, along_factors

    def _solve_from(self, start: Solution, folds: np.ndarray | None) -> list[Solution]:
        """The fit and then its folds, from the dual point of `start` and any features it chose."""
        problem = self.problem
        whitener = problem.rows.whitener
        stopping = problem.stopping
        n_rows = len(self.rows)
        lanes = None if folds is None else Lanes.of(folds, problem.weights, problem.n_positives)
        active, duals, along_factors = self._starting_point(start, lanes)
        pulls = self._pulls(duals, along_factors, active)
        if len(pulls.slots) == 0:
            # The working set must not be empty, so it gets a slot whose pull at w = 0 exceeds η.
            active = self._exceeding(self._dual_at_zero())[:1]
            pulls = self._pulls(duals, along_factors, active)

        target = stopping.tol
        n_iter = 0
        is_crawling = False
        while True:
            # Grow the working set by the features of largest excess.
            room = len(active) + max(len(active), _FIRST_FEATURES)
            kept = _most_pressing(pulls, active, room)
            active = pulls.slots[kept]
            is_crowded = len(pulls.slots) > 2 * room
            tol = max(target, _CROWDED_TOL) if is_crowded else target

            # Solve on it by descent. Once that has crawled, a small set is solved exactly.
            descent = self._descent(active, duals, pulls.values[kept], lanes)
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
            duals = descent.dual[:n_rows]
            rows = descent.rows
            along_factors = rows.whitener.inverse_root @ descent.parts[rows.dense_lines]
            pulls = self._pulls(duals, along_factors, active)
            outside = np.einsum("ij,ij->j", pulls.excess, pulls.excess) / 2
            gap = optimum.gap + outside[0]

            # See whether the ν form's optimum is w = 0.
            if optimum.vanished and outside[0] == 0:
                return [Solution.constant(whitener, n_rows, n_iter)]
            # At l1_max its objective is zero, and no gap is small beside it.
            is_unresolved = descent.n_shared > 0 and gap > optimum.gap_scale
            if is_unresolved and len(self._exceeding(optimum.dual)) == 0:
                return [Solution.constant(whitener, n_rows, n_iter)]

            # Stop once the gaps are small, or no further work could make them smaller.
            is_done = (
                gap <= target * optimum.gap_scale
                and outside.max() <= stopping.fold_tol * optimum.gap_scale
            )
            if is_done and not optimum.weights.any() and gap > 1e-13 * optimum.gap_scale:
                # Just below l1_max, w = 0 is within tol. It is reported only if it is the optimum.
                is_done = False
                target = gap / optimum.gap_scale / 10
            is_exact = weights is not None and len(pulls.slots) == len(active)
            if is_done or is_exact or n_iter >= stopping.max_iter:
                break

        optimum = replace(optimum, gap=gap, n_iter=n_iter)
        solution = Solution.sparse(whitener, n_rows, active, optimum.weights, optimum)
        if not is_done:
            solution = replace(solution, gap=gap / max(optimum.gap_scale, gap * 1e-6))

        # Each further lane has a fold's weights.
        if weights is None:
            weights = descent.exact_weights()
        refits = []
        for fold_weights in weights.T[1:]:
            margins, _ = descent.rows.margins_and_variance(fold_weights)
            refits.append(Solution.of_weights(whitener, active, fold_weights, margins[:n_rows]))
        return [solution, *refits]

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
        lasso = replace(self, l1=self.l1 * (1 + _AT_LIMIT))
        along_factors = np.zeros((self.problem.rows.whitener.rank, 1))
        active = np.zeros(0, np.int64)
        return lasso._pulls(dual[: len(self.rows), None], along_factors, active).slots


def _most_pressing(pulls: _Pulls, active: np.ndarray, room: int) -> np.ndarray | slice:
    """Picks up to `room` of the pulls: the active slots', and then those of largest excess."""
    if len(pulls.slots) <= room:
        return slice(None)
    total_excess = pulls.excess @ np.ones(pulls.excess.shape[1])
    sizes = np.where(np.isin(pulls.slots, active), np.inf, total_excess)
    return np.sort(np.argsort(-sizes)[:room])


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
