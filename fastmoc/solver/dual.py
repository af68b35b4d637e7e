"""The one optimiser: a box-constrained dual, solved to a duality gap.

For rows r_i, with the losses of `problem`,

    primal   min ½ w'Sw + Σ loss_i(r_i'w)
    dual     min ½ v'S⁻¹v + Σ (½ softness_i a_i² - target_i a_i),  lower_i ≤ a_i ≤ upper_i

with v = Σ a_i r_i and w = S⁻¹v. A data row is r = x - m, and an L1 penalty has a row r = e_j for
each feature. In the ν form the positives' target is the variable ρ, the primal gains -ρ, and the
dual gains the constraint Σ a_i = 1 over the positives.

Lane 0 solves that problem, and lane f + 1 solves it without the rows of fold f.
"""

import logging
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastmoc.compiled import aligned
from fastmoc.compiled import solve as loops
from fastmoc.compiled.solve import LOWER, SHARE, SOFTNESS, SQUARE, TARGET, UPPER
from fastmoc.compiled.working_set import N_FOLDS
from fastmoc.data.threads import stop_if_abandoned
from fastmoc.solver.whitened import Whitened

_LOG = logging.getLogger("fastmoc")
_LANES = N_FOLDS + 1
# Line f + 1 is zero in the lane that leaves fold f out.
_KEEPS = 1.0 - np.diag(np.arange(_LANES) > 0)
# Multiplications in one compiled call, which is how long Ctrl-C may have to wait.
_WORK_PER_CALL = 50_000_000
_PASSES_PER_CALL = 32
# By now descent has crawled, and the fit gets double precision and an exact method.
_MANY_PASSES = 100
# A fold stops at this multiple of the fit's tolerance, and at most at the second number.
# A tenth of that changes little, while a single pass fails at a large C.
_FOLD_TOL_FACTOR = 30
_MAX_FOLD_TOL = 0.03
# An epoch sees the gap that it starts with, and ends with one several times smaller.
_SEEN_GAP_FACTOR = 3.0
# What single precision may hide of the relative gap.
_ROUNDING = 1e-5
# A row is wild if its square is this many times the median.
_WILD = 1e6
# A gain counts as at least this share of the objective. Without that, no gap would be small enough
# where the optimum is w = 0.
_LEAST_GAIN = 1e-3
_MAX_SETTLED = 300
# Keeps a singular system solvable; its step then follows the flat direction to a bound.
_DAMPING = 1e-13
_NO_ROWS = np.zeros(0, np.int64)


def objective_at_zero(terms: np.ndarray) -> float:
    """The loss at w = 0, in any form but the ν form."""
    zeros = np.zeros(len(terms))
    _, primal, _ = loops.objective_terms(terms, zeros, zeros, _NO_ROWS)
    return primal


def gap_scale(objective: Any, bound: Any, at_zero: float) -> Any:
    """What a gap is judged against: twice the gain over w = 0, or the objective if that is less.

    A weak label gains little, so a gap that is small beside its objective would allow any w. Text
    gains about half, and the two agree. With the dual `bound` in place of the optimum, the ratio
    still bounds the share that is missed.
    """
    return np.minimum(objective, 2 * np.maximum(at_zero - bound, _LEAST_GAIN * objective))


@dataclass(frozen=True)
class Stopping:
    """Stop at a gap of `tol` times its `gap_scale`, or after `max_iter` passes over the rows."""

    tol: float
    max_iter: int
    seed: int

    @property
    def fold_tol(self) -> float:
        return max(min(_FOLD_TOL_FACTOR * self.tol, _MAX_FOLD_TOL), self.tol)


@dataclass(frozen=True)
class Lanes:
    """Each row's weight is multiplied by its kind's line of `gains`, which has a column a lane.

    `own` is the lane that leaves the row out, or 0.
    """

    own: np.ndarray
    kinds: np.ndarray
    gains: np.ndarray

    @classmethod
    def without_folds(cls, rows: Whitened) -> "Lanes":
        """Single precision fills all its lanes anyway, so that it is compiled only once."""
        zeros = np.zeros(rows.squares.size, np.int8)
        n_lanes = _LANES if rows.is_rounded else 1
        return cls(zeros, zeros, _KEEPS[:1, :n_lanes])

    @classmethod
    def of(cls, folds: np.ndarray, weights: np.ndarray, n_positives: int) -> "Lanes":
        """In each lane, the rows that stay make up for the weight that their class has lost."""
        return cls(*loops.weigh_folds(folds, weights, n_positives, _LANES))

    def with_fixed_rows(self, count: int) -> "Lanes":
        """With that many more rows, which have the same weight in every lane."""
        kinds = np.pad(self.kinds, (0, count), constant_values=len(self.gains))
        return Lanes(np.pad(self.own, (0, count)), kinds, np.vstack([self.gains, _KEEPS[:1]]))

    def terms(self, terms: np.ndarray, lane: int) -> np.ndarray:
        """The terms of one lane's problem."""
        gains = self.gains[self.kinds, lane]
        lane_terms = terms.copy()
        lane_terms[:, [LOWER, UPPER]] *= gains[:, None]
        lane_terms[:, SOFTNESS] /= np.maximum(gains, 1.0)
        return lane_terms


@dataclass(frozen=True, kw_only=True)
class Optimum:
    """The fit's dual point, whose objective is `bound`, and the primal point that certifies it.

    `parts` is v, as the compiled loops keep it, and `square` is v'S⁻¹v. `weights` is w, scaled, if
    the problem has L1 terms. `gap` is judged against `gap_scale`. `vanished` says that the ν
    form's optimum is w = ρ = 0.
    """

    dual: np.ndarray
    margins: np.ndarray
    parts: np.ndarray
    square: float
    weights: np.ndarray
    variance: float
    rho: float
    bound: float
    gap: float
    gap_scale: float
    n_iter: int
    vanished: bool = False


class Descent:
    """A descent under way. `dual`, `parts` and `margins` have a column for each lane.

    Only the rows in `order` move, and each shuffle starts from that order. `is_fresh` says that
    the dual variables were set from outside, so `rebuild` or `certify` must come before any run.
    In the ν form, the first `n_shared` variables sum to one. In any other, `n_shared` is zero.
    """

    def __init__(
        self,
        rows: Whitened,
        terms: np.ndarray,
        start: np.ndarray | None = None,
        lanes: Lanes | None = None,
        order: np.ndarray | None = None,
    ) -> None:
        self.rows = rows
        self.terms = terms
        self.steps = 0
        self.lanes = Lanes.without_folds(rows) if lanes is None else lanes
        self.has_folds = lanes is not None
        self.order = np.arange(terms.shape[0], dtype=np.int32) if order is None else order
        self.n_shared = int(np.add.reduce(terms[:, SHARE])) if terms[0, SHARE] else 0
        self._at_zero: float | None = None
        self.stiffness = 0.0
        self.typical_square = 1.0
        if self.n_shared and start is not None:
            squares = rows.squares
            rising = squares.copy()
            rising.sort()
            median = rising[rising.size // 2]
            if rising[-1] > _WILD * median > 0:
                # One wild cell must not set the scales by which the other rows are judged.
                is_wild = squares > _WILD * median
                start = (start.T * ~is_wild).T
                squares = np.where(is_wild, median, squares)
            # Of the powers of n from 1 to 2, this took the fewest passes on text and on tables.
            self.stiffness = squares[: self.n_shared].sum() / self.n_shared**1.5
            self.typical_square = squares.sum() / len(squares) or 1.0
        self.restart(start)

    def restart(self, start: np.ndarray | None) -> None:
        """Put every lane at those dual variables, less its own fold's, or at zero.

        They may also have a column for each lane.
        """
        self.gains = self.lanes.gains.astype(self.rows.dense.dtype)
        n_lanes = self.gains.shape[1]
        self._lanes = (0,) * n_lanes

        # One aligned block holds all that has a column for each lane.
        terms = self.terms
        n_rows = terms.shape[0]
        memory = aligned((2 * n_rows + self.rows.n_parts + 2, n_lanes), self.gains.dtype)
        self.dual = memory[:n_rows]
        self.margins = memory[n_rows : 2 * n_rows]
        self.parts = memory[2 * n_rows : -2]
        self.rho = memory[-2:-1]
        self.tols = memory[-1:]

        self.is_fresh = start is not None
        if start is None:
            return
        if start.ndim == 2:
            gains = self.gains[self.lanes.kinds]
            self.dual[:] = start.clip(terms[:, [LOWER]] * gains, terms[:, [UPPER]] * gains)
        else:
            loops.start_lanes(terms, self.lanes.kinds, self.gains, start, self.dual)

    @property
    def n_passes(self) -> int:
        return -(-self.steps // self.order.size)

    @property
    def at_zero(self) -> float:
        # Before Python 3.12, `cached_property` has one lock for all threads.
        if self._at_zero is None:
            self._at_zero = objective_at_zero(self.terms)
        return self._at_zero

    def run(self, passes: int, seed: int, tols: Any = 0.0, size: float = 0.0) -> bool:
        """Descend for at most that many passes. Say whether each lane met its share of `tols`."""
        self.is_fresh = False
        rows = self.rows
        n_rows, n_dense = rows.dense.shape
        work_per_step = rows.sparse.data.size / n_rows + n_dense + 20
        # The loop finishes any epoch that it begins, so one step stands for the last pass.
        wanted_steps = (passes - 1) * self.order.size + 1
        max_steps = max(min(wanted_steps, int(_WORK_PER_CALL / work_per_step)), 1)
        self.tols[:] = _SEEN_GAP_FACTOR * tols
        steps, is_done = loops.descend(
            rows.arrays,
            self.terms,
            self.lanes.kinds,
            self.gains,
            self.dual,
            self.parts,
            self.margins,
            self.order,
            self.rho,
            self.stiffness,
            self.tols,
            float(size),
            max_steps,
            seed + self.steps,
            self._lanes,
        )
        self.steps += steps
        return is_done

    def exact_weights(self) -> np.ndarray:
        """Each lane's w under an L1 penalty, which keeps the w_j whose penalty is at its bound."""
        unit_rows = slice(len(self.dual) - len(self.rows.whitener.scale), None)
        dual = self.dual[unit_rows]
        margins = self.margins[unit_rows]
        is_at_bound = np.abs(dual) >= self.terms[unit_rows, UPPER, None]
        return margins * (is_at_bound & (dual * margins < 0))

    def rebuild(self) -> float:
        """Sum v from the dual variables, and return the fit's Σ a_i target_i."""
        self.parts[:] = 0.0
        rows = self.rows.arrays
        return loops.add_rows(rows, self.terms, self.dual, self.parts, self.order, self._lanes)

    def certify(self, weights: np.ndarray | None = None) -> Optimum:
        """Bring every margin up to date, and sum the fit's gap in double precision.

        Under an L1 penalty, `weights` may give a better w than the dual variables do.
        """
        rows = self.rows
        terms = self.terms
        n_shared = self.n_shared
        if n_shared:
            # The folds need their sums exactly only at the start. Then their multipliers hold them.
            n_lanes = len(self._lanes) if self.is_fresh else 1
            loops.restore_sums(terms, self.lanes.kinds, self.gains, self.dual, n_shared, n_lanes)
        # Summing v afresh sheds rounding drift. Single precision never runs long enough for any.
        is_rounded = rows.is_rounded
        if self.is_fresh or not is_rounded:
            self.rebuild()
        dual, margins, parts, square = loops.evaluate(
            rows.arrays, terms, self.dual, self.parts, self.margins, self._lanes
        )

        # The primal point is w = S⁻¹v, except that an L1 penalty needs exact zeros.
        if rows.has_unit_rows:
            if weights is None:
                weights = self.exact_weights()[:, 0]
            margins, variance = rows.margins_and_variance(weights)
        else:
            weights = dual[:0]
            variance = square

        rising = margins[:n_shared].argsort() if n_shared else _NO_ROWS
        rho, primal, bound = loops.objective_terms(terms, dual, margins, rising)
        primal += variance / 2
        bound -= square / 2
        if self.is_fresh:
            self.rho[:] = rho
        gap = max(primal - bound, 0.0)
        if is_rounded:
            gap += _ROUNDING * abs(bound if n_shared else primal)
        # The ν form's objective is zero at w = 0, so it is all gain.
        scale = abs(bound) if n_shared else float(gap_scale(primal, bound, self.at_zero))
        n_passes = self.n_passes
        _LOG.debug("pass %d: objective %.6g, duality gap %.3g", n_passes, primal, gap)
        return Optimum(
            dual=dual,
            margins=margins,
            parts=parts,
            square=square,
            weights=weights,
            variance=variance,
            rho=rho if n_shared else 1.0,
            bound=bound,
            gap=gap,
            gap_scale=scale,
            n_iter=n_passes,
        )


def _has_vanished(descent: Descent, found: Optimum, first: Optimum, may_give_up: bool) -> bool:
    """Whether the ν form's w has shrunk to nothing.

    With `may_give_up`, so has one that is tiny and still has no margin after long work: what is
    left of such a w is noise, and could take millions of passes to settle.
    """
    rows = descent.rows
    magnitude = (1 + rows.cancellation) * descent.typical_square + rows.whitener.mean_square
    rounding = 1e-15 * magnitude
    has_no_margin = found.bound + found.gap >= 0
    is_hopeless = may_give_up and found.n_iter > 2 * _MANY_PASSES and has_no_margin
    least_share = 1e-5 if is_hopeless else 1e-12
    return found.square < least_share * first.square + rounding


def minimise(descent: Descent, stopping: Stopping, *, may_give_up: bool = False) -> Optimum:
    """Descend until the fit's gap is small. Passes that only the folds need are not counted."""

    def run(tol: float, bound: float) -> bool:
        """The compiled loop knows only the dual objective, which starts at about `bound`."""
        passes = min(_PASSES_PER_CALL, stopping.max_iter - descent.n_passes)
        tols = np.empty(descent.dual.shape[1])
        tols[1:] = stopping.fold_tol if descent.has_folds else tol
        tols[0] = tol
        if bound and not descent.n_shared:
            tols *= gap_scale(bound, bound, descent.at_zero) / bound
        return descent.run(passes, stopping.seed, tols, bound)

    # Only a start under plain hinges may be optimal already. One under squared hinges is rough,
    # so its gap is not worth a pass.
    are_folds_done = not descent.has_folds
    if not descent.is_fresh or descent.terms[0, SOFTNESS]:
        # Near the optimum, the objective is at least half of Σ a_i target_i.
        bound = max(descent.rebuild(), 0.0) / 2 if descent.is_fresh or descent.steps else 0.0
        are_folds_done |= run(stopping.tol, bound)

    first = descent.certify()
    found = first
    fit_passes = None  # Set once the fit has met its tolerance, if the folds have not.
    settle_at = _MANY_PASSES
    while True:
        if descent.n_shared and _has_vanished(descent, found, first, may_give_up):
            return replace(found, vanished=True)
        is_met = found.gap <= stopping.tol * found.gap_scale
        if is_met and fit_passes is not None:
            return replace(found, n_iter=fit_passes)
        if is_met and are_folds_done:
            return found
        stop_if_abandoned()

        # The C form's primal starts far above its optimum, and the dual is the better guide.
        bound = found.gap_scale if descent.n_shared else max(found.bound, 0.01 * found.gap_scale)
        is_finite = found.gap < np.inf
        is_stuck = found.n_iter >= _MANY_PASSES or not is_finite
        rows = descent.rows
        if rows.is_rounded and is_stuck and not is_met:
            # Single precision has crawled or overflowed, so double precision takes over.
            descent.rows = Whitened.of(rows.whitener, rows.source, rows.chosen)
            descent.restart(found.dual if is_finite else np.zeros(len(rows)))
        elif found.n_iter >= stopping.max_iter:
            return found
        elif is_met:
            # The folds get one more run.
            fit_passes = found.n_iter
            run(stopping.tol, bound)
        elif found.n_iter >= settle_at:
            # Descent has crawled, so the free variables are solved exactly. The folds start again.
            _settle(rows, descent.terms, found.dual, descent.margins[:, 0], found.rho)
            descent.restart(found.dual)
            are_folds_done = not descent.has_folds
            fit_passes = None
            settle_at = found.n_iter * 3 // 2
        else:
            # The loop only estimates the gap, so it is asked for at most a quarter of this one.
            scale = min(bound, found.gap_scale)
            if scale == 0:
                scale = found.gap
            are_folds_done |= run(min(stopping.tol, found.gap / scale / 4), bound)
        found = descent.certify()


def _newton_step(
    gram: np.ndarray, slope: np.ndarray, share: np.ndarray
) -> tuple[np.ndarray, float]:
    """The step to the minimum that leaves share'a as it is, and that constraint's multiplier.

    Where no variable has a share, the multiplier is NaN.
    """
    size = len(slope)
    system = np.zeros((size + 1, size + 1))
    system[:size, :size] = gram + _DAMPING * np.eye(size)
    largest_share = share.max()
    if largest_share:
        system[size, :size] = system[:size, size] = share / largest_share
    else:
        system[size, size] = 1.0
    solution = np.linalg.solve(system, np.append(-slope, 0.0))
    multiplier = -solution[size] / largest_share if largest_share else np.nan
    return solution[:size], multiplier


def _settle(
    rows: Whitened, terms: np.ndarray, dual: np.ndarray, margins: np.ndarray, rho: float
) -> None:
    """Lower the dual objective in place, by an exact active-set solve over a few variables.

    Nearly collinear columns under a small ridge make descent crawl. The variables that are free or
    want to be are then few, so their Gram matrix is small. If too many are free, this does nothing.
    """
    # -1 at the lower bound and 1 at the upper: times the slope, the violation to leave the bound.
    side = np.zeros(len(dual))
    side[dual >= terms[:, UPPER]] = 1.0
    side[dual <= terms[:, LOWER]] = -1.0
    if np.count_nonzero(side == 0) > _MAX_SETTLED:
        return

    # Choose the free variables and the worst violators, in units where each has a curvature of one.
    slope = margins + terms[:, SOFTNESS] * dual - terms[:, TARGET]
    curvature = terms[:, SQUARE] + terms[:, SOFTNESS]
    unit = np.maximum(curvature, 1e-30 * (curvature.mean() or 1.0)) ** -0.5
    violation = np.where(side == 0, np.inf, side * (slope - rho * terms[:, SHARE]) * unit)
    movable = np.flatnonzero(terms[:, LOWER] < terms[:, UPPER])
    chosen = movable[np.argsort(-violation[movable], kind="stable")[:_MAX_SETTLED]]
    terms = terms[chosen]
    unit = unit[chosen]
    side = side[chosen]
    gram = (rows.gram(chosen) + np.diag(terms[:, SOFTNESS])) * np.outer(unit, unit)
    slope = slope[chosen] * unit
    share = terms[:, SHARE] * unit
    values = dual[chosen]

    for _ in range(4 * len(chosen)):
        free = np.flatnonzero(side == 0)
        if len(free):
            # Step towards the free variables' minimum, as far as the first bound.
            step, multiplier = _newton_step(gram[np.ix_(free, free)], slope[free], share[free])
            if not np.isnan(multiplier):
                rho = multiplier
            bounds = np.where(step > 0, terms[free, UPPER], terms[free, LOWER])
            reach = np.full(len(free), np.inf)
            moves = np.abs(step * unit[free]) > 1e-200
            np.divide(bounds - values[free], step * unit[free], out=reach, where=moves)
            first = reach.argmin()
            step *= np.clip(reach[first], 0.0, 1.0)
            values[free] += step * unit[free]
            slope += gram[:, free] @ step
            if reach[first] < 1:
                blocked = free[first]
                values[blocked] = bounds[first]
                side[blocked] = 1.0 if bounds[first] == terms[blocked, UPPER] else -1.0
                continue
        # They are at their minimum, so the worst violator is freed.
        violation = side * (slope - rho * share)
        if violation.max() <= 1e-13 * np.abs(slope).max():
            break
        side[violation.argmax()] = 0.0
    dual[chosen] = np.clip(values, terms[:, LOWER], terms[:, UPPER])
