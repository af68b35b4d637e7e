"""The greedy choice of features, for a fit and its folds at once.

Vectors have a lane for each of those problems, as in `solve`. These loops work on the primal,
through a quadratic model of the squared hinges. `columns` are the CSR arrays of the rows'
transpose, and `whitener` is `Whitener.arrays`. `lines` has three lines for each row, and `sums` has
what they all share, so a step on one feature reads only the rows that have it.
"""

from typing import Any

import numpy as np
from numba import uint64

from fastmoc.compiled.copies import are_parallel
from fastmoc.compiled.jit import jit_inline, jit_strict
from fastmoc.compiled.solve import LOWER, SOFTNESS, TARGET, UNBOUNDED, UPPER
from fastmoc.compiled.vectors import any_positive, get_line, maximum, minimum, set_line, zero_vector

# A row's lines: its dual variable as of the last change of m'w, its loss's curvature, and its x'w.
RESIDUAL, _CURVATURE, SCORE, LINES_PER_ROW = map(np.uint64, range(4))
# The lines of `sums`: the totals of the first two, m'w, how far it has moved, and then F'w.
_RESIDUALS, _CURVATURES, OFFSET, _MOVED, N_SUMS = map(np.uint64, range(5))
# A row without loss keeps this share of its curvature, or a step could overshoot without limit.
_DAMPING = 0.1
# What is left of the worth of a near-copy of a chosen column.
_LAST_RESORT = 1e-9


@jit_inline
def _slope(
    columns: tuple, whitener: tuple, lines: np.ndarray, sums: np.ndarray, j: int, zero: Any
) -> tuple:
    """Feature j's pull, its curvature, and how a step on it lowers the total of the residuals."""
    values, rows, starts = columns
    scale, mean, factor_row, factors = whitener
    pull = first = second = zero
    for p in range(uint64(starts[j]), uint64(starts[j + 1])):
        at = rows[p] * LINES_PER_ROW
        value = values[p] * scale[j]
        bent = value * get_line(lines, at + _CURVATURE, zero)
        pull = pull + value * get_line(lines, at + RESIDUAL, zero)
        first = first + bent
        second = second + value * bent
    pull = pull + first * get_line(sums, _MOVED, zero) - mean[j] * get_line(sums, _RESIDUALS, zero)
    centred = first - mean[j] * get_line(sums, _CURVATURES, zero)
    curvature = maximum(second - mean[j] * (first + centred), 0.0) + 1.0
    if factor_row[j] >= 0:
        for c in range(uint64(factors.shape[1])):
            loading = factors[factor_row[j], c]
            pull = pull - loading * get_line(sums, N_SUMS + c, zero)
            curvature = curvature + loading * loading
    return pull, curvature, centred


@jit_inline
def _move(
    columns: tuple,
    whitener: tuple,
    lines: np.ndarray,
    sums: np.ndarray,
    j: int,
    step: Any,
    centred: Any,
) -> None:
    """w_j += step."""
    values, rows, starts = columns
    scale, mean, factor_row, factors = whitener
    for p in range(uint64(starts[j]), uint64(starts[j + 1])):
        at = rows[p] * LINES_PER_ROW
        change = values[p] * scale[j] * step
        fall = change * get_line(lines, at + _CURVATURE, step)
        set_line(lines, at + RESIDUAL, get_line(lines, at + RESIDUAL, step) - fall)
        set_line(lines, at + SCORE, get_line(lines, at + SCORE, step) + change)
    set_line(sums, _RESIDUALS, get_line(sums, _RESIDUALS, step) - centred * step)
    set_line(sums, _MOVED, get_line(sums, _MOVED, step) + mean[j] * step)
    if factor_row[j] >= 0:
        for c in range(uint64(factors.shape[1])):
            along = get_line(sums, N_SUMS + c, step)
            set_line(sums, N_SUMS + c, along + factors[factor_row[j], c] * step)


@jit_strict
def refit(
    columns: tuple,
    whitener: tuple,
    lines: np.ndarray,
    sums: np.ndarray,
    terms: np.ndarray,
    kinds: np.ndarray,
    gains: np.ndarray,
    slots: np.ndarray,
    masks: np.ndarray,
    weights: np.ndarray,
    n_sweeps: int,
    totals: np.ndarray,
    lanes: tuple,
) -> None:
    """Sweep over the chosen `slots`, and renew the quadratic model before and after each sweep.

    `masks` is one in the lanes that have chosen a slot, and `weights` has their weights. `totals`
    gets a bound on each lane's duality gap, and its objective, both doubled.
    """
    zero = zero_vector(lines, lanes)
    objective = zero
    for sweep in range(n_sweeps + 1):
        # Renew the quadratic model at the present weights.
        offset = get_line(sums, OFFSET, zero) + get_line(sums, _MOVED, zero)
        residuals = curvatures = objective = zero
        for i in range(uint64(len(terms))):
            at = i * LINES_PER_ROW
            cost = 1 / terms[i, SOFTNESS] if terms[i, SOFTNESS] else 0.0
            gain = get_line(gains, kinds[i], zero)
            shortfall = terms[i, TARGET] + offset - get_line(lines, at + SCORE, zero)
            dual = minimum(maximum(cost * shortfall, terms[i, LOWER]), terms[i, UPPER]) * gain
            # One in the lanes where the row has a loss, and `_DAMPING` in the others.
            has_loss = minimum(maximum(dual, zero - dual) * UNBOUNDED + _DAMPING, 1.0)
            row_curvature = has_loss * cost * gain
            set_line(lines, at + RESIDUAL, dual)
            set_line(lines, at + _CURVATURE, row_curvature)
            residuals = residuals + dual
            curvatures = curvatures + row_curvature
            objective = objective + dual * shortfall
        set_line(sums, _RESIDUALS, residuals)
        set_line(sums, _CURVATURES, curvatures)
        set_line(sums, OFFSET, offset)
        set_line(sums, _MOVED, zero)
        if sweep == n_sweeps:
            break

        # Take a Newton step on each feature, in the lanes that have chosen it.
        for place in range(len(slots)):
            if not any_positive(get_line(masks, place, zero)):
                continue
            pull, curvature, centred = _slope(columns, whitener, lines, sums, slots[place], zero)
            weight = get_line(weights, place, zero)
            step = (pull - weight) / curvature * get_line(masks, place, zero)
            set_line(weights, place, weight + step)
            _move(columns, whitener, lines, sums, slots[place], step, centred)

    # The objective is strongly convex, so its squared slope bounds the gap.
    gap = zero
    for place in range(len(slots)):
        mask = get_line(masks, place, zero)
        weight = get_line(weights, place, zero)
        if any_positive(mask):
            pull, _, _ = _slope(columns, whitener, lines, sums, slots[place], zero)
            slope = pull - weight
            gap = gap + mask * slope * slope
            objective = objective + weight * weight
    set_line(totals, 0, gap)
    set_line(totals, 1, objective)


@jit_strict
def find_worth(
    columns: tuple,
    whitener: tuple,
    lines: np.ndarray,
    sums: np.ndarray,
    worth: np.ndarray,
    lanes: tuple,
) -> None:
    """Write twice what the objective would fall by, if each column alone were added."""
    zero = zero_vector(lines, lanes)
    for j in range(len(worth)):
        pull, curvature, _ = _slope(columns, whitener, lines, sums, j, zero)
        set_line(worth, j, pull * pull / curvature)


@jit_strict
def admit(
    columns: tuple,
    whitener: tuple,
    lines: np.ndarray,
    sums: np.ndarray,
    slots: np.ndarray,
    masks: np.ndarray,
    weights: np.ndarray,
    discounts: np.ndarray,
    sketches: np.ndarray,
    signatures: np.ndarray,
    near: float,
    offers: np.ndarray,
    floors: np.ndarray,
    room: np.ndarray,
    lanes: tuple,
) -> None:
    """Let each lane take up to `room` of its `offers`, which are places in `slots`, in turn.

    After the first, an offer must still be worth its lane's floor. A column whose cosine with a
    chosen one is above `near` is discounted instead. A chosen one gets a discount of zero.
    """
    zero = zero_vector(lines, lanes)
    # A single lane of a vector is read or set through memory.
    worths = np.zeros((1, len(lanes)))
    only_lane = np.zeros((1, len(lanes)))
    for lane in range(len(lanes)):
        left = room[lane]
        for place in offers[lane]:
            if left == 0 or discounts[place, lane] == 0.0:
                continue

            # The features taken since the offer was made may have lowered its worth.
            pull, curvature, centred = _slope(columns, whitener, lines, sums, slots[place], zero)
            set_line(worths, 0, pull * pull / curvature)
            worth = worths[0, lane] * discounts[place, lane]
            if worth <= floors[lane] and place != offers[lane, 0]:
                continue

            # A near-copy is passed over only once.
            is_copy = False
            if discounts[place, lane] == 1.0:
                for other in range(len(slots)):
                    is_chosen = masks[other, lane] != 0.0
                    if is_chosen and are_parallel(sketches, signatures, place, other, near):
                        is_copy = True
                        break
            if is_copy:
                discounts[place, lane] = _LAST_RESORT
                continue

            # Take the feature, with a Newton step in this lane alone.
            left -= 1
            discounts[place, lane] = 0.0
            masks[place, lane] = 1.0
            only_lane[0, lane] = 1.0
            step = pull / curvature * get_line(only_lane, 0, zero)
            only_lane[0, lane] = 0.0
            set_line(weights, place, get_line(weights, place, zero) + step)
            _move(columns, whitener, lines, sums, slots[place], step, centred)
