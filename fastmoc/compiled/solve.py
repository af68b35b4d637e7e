"""Coordinate descent on the dual, for a label's fit and its folds at once.

Every dual variable and every weight is a vector with a lane for each of those problems, so a step
reads its row once and moves them all. The loops are compiled for any type and number of lanes.

The rows r_i are those of `Whitened`, passed as a tuple of its sparse part's CSR arrays, its dense
part and that part's sign. `parts` keeps v = Σ a_i r_i, as the same sum of sparse parts, of dense
parts, of CENTRING and of ALONG_MEAN. A product r_i'S⁻¹v, or a step, then costs nnz(x_i) + k.
"""

from typing import Any

import numpy as np
from numba import uint64

from fastmoc.compiled.arrays import empty, zeros
from fastmoc.compiled.jit import jit_inline, jit_strict
from fastmoc.compiled.vectors import (
    any_positive,
    get_line,
    maximum,
    minimum,
    prefetch,
    set_line,
    zero_vector,
)

# The columns of `terms`, which has a line for each row. The first five state its loss.
N_TERMS = 8
LOWER, UPPER, TARGET, SOFTNESS, SHARE, SQUARE, CENTRING, ALONG_MEAN = range(N_TERMS)
# Stands for an infinite bound, which a gain of zero would turn into NaN.
UNBOUNDED = 1e30

# A row presses hard on a bound if its squared slope is over this share of the last epoch's worst.
_SLACK = 0.03
_TINY = 1e-300
# About this many numbers of `parts` stay in the processor's cache.
_CACHED_NUMBERS = 2**18
# The linear congruential generator that shuffles the rows.
_MULTIPLIER = np.uint64(6364136223846793005)
_INCREMENT = np.uint64(1442695040888963407)
# Unsigned, so that a position stays unsigned when they are added to it.
_0, _1, _2, _3, _4 = map(np.uint64, range(5))


@jit_strict
def make_terms(
    squares: np.ndarray,
    centring: np.ndarray,
    along_mean: np.ndarray,
    mean_square: float,
    weights: np.ndarray,
    losses: np.ndarray,
) -> np.ndarray:
    """`losses` has a line for each run of rows: its length, and then the fields of `LossTerms`."""
    terms = empty((len(weights), N_TERMS), np.float64)
    stop = 0
    for run in range(len(losses)):
        length, lower, upper, limit, rho, target, softness, share = losses[run]
        start = stop
        stop += int(length)
        for i in range(start, stop):
            weight = weights[i]
            terms[i, LOWER] = -_bound(weight, lower, limit) / rho
            terms[i, UPPER] = _bound(weight, upper, limit) / rho
            terms[i, TARGET] = target
            terms[i, SOFTNESS] = softness / weight if weight > 0.0 else 0.0
            terms[i, SHARE] = share
            terms[i, SQUARE] = squares[i]
            terms[i, CENTRING] = centring[i]
            terms[i, ALONG_MEAN] = along_mean[i] - centring[i] * (mean_square / 2)
    return terms


@jit_inline
def _bound(weight: float, cost: float, limit: float) -> float:
    if weight > 0.0:
        return weight * cost if weight * cost < limit else limit
    return 0.0


@jit_strict
def weigh_folds(
    folds: np.ndarray, weights: np.ndarray, n_positives: int, n_lanes: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the fields of `Lanes`. A row's kind is its class and its fold."""
    own = empty(len(folds), np.int8)
    kinds = empty(len(folds), np.int8)
    totals = zeros(2 * n_lanes, np.float64)
    for i in range(len(folds)):
        own[i] = folds[i] + 1
        kinds[i] = own[i] if i < n_positives else own[i] + n_lanes
        totals[kinds[i]] += weights[i]

    # In each lane, the rows that stay make up for the weight that their class has lost.
    gains = empty((2 * n_lanes, n_lanes), np.float64)
    for kind in range(2 * n_lanes):
        first = 0 if kind < n_lanes else n_lanes
        for lane in range(n_lanes):
            whole = 0.0
            kept = 0.0
            for other in range(n_lanes):
                whole += totals[first + other]
                kept += 0.0 if 0 < other == lane else totals[first + other]
            is_left_out = 0 < kind - first == lane
            gains[kind, lane] = 0.0 if is_left_out or not kept else whole / kept
    return own, kinds, gains


@jit_strict
def start_lanes(
    terms: np.ndarray, kinds: np.ndarray, gains: np.ndarray, start: np.ndarray, dual: np.ndarray
) -> None:
    """Put every lane at the dual variables `start`, times each row's gain in it."""
    for i in range(len(start)):
        value = start[i] if start[i] > terms[i, LOWER] else terms[i, LOWER]
        # Rounding must not decide whether a variable starts on its bound.
        if value > terms[i, UPPER] * (1 - 1e-12):
            value = terms[i, UPPER]
        for lane in range(dual.shape[1]):
            dual[i, lane] = value * gains[kinds[i], lane]


@jit_inline
def _margin(rows: tuple, terms: np.ndarray, parts: np.ndarray, i: int, zero: Any) -> Any:
    """r_i'S⁻¹v."""
    values, columns, starts, dense, sign = rows
    along_mean_line = uint64(len(parts) - 1)
    centring_line = along_mean_line - _1
    first_dense = centring_line - uint64(dense.shape[1])
    # Two sums take turns, so that no addition waits for the one before it.
    even = odd = zero
    for c in range(uint64(dense.shape[1])):
        even, odd = odd, even + dense[i, c] * get_line(parts, first_dense + c, zero)
    even = sign * (even + odd) - terms[i, CENTRING] * get_line(parts, along_mean_line, zero)
    odd = zero - terms[i, ALONG_MEAN] * get_line(parts, centring_line, zero)
    p = uint64(starts[i])
    stop = uint64(starts[i + 1])
    while p + _3 < stop:
        a = values[p] * get_line(parts, columns[p], zero)
        b = values[p + _1] * get_line(parts, columns[p + _1], zero)
        even = even + (a + values[p + _2] * get_line(parts, columns[p + _2], zero))
        odd = odd + (b + values[p + _3] * get_line(parts, columns[p + _3], zero))
        p += _4
    for q in range(p, stop):
        even = even + values[q] * get_line(parts, columns[q], zero)
    return even + odd


@jit_inline
def _add_row(rows: tuple, terms: np.ndarray, parts: np.ndarray, i: int, step: Any) -> None:
    """v += step r_i."""
    values, columns, starts, dense, _ = rows
    along_mean_line = uint64(len(parts) - 1)
    centring_line = along_mean_line - _1
    first_dense = centring_line - uint64(dense.shape[1])
    for c in range(uint64(dense.shape[1])):
        line = first_dense + c
        set_line(parts, line, get_line(parts, line, step) + dense[i, c] * step)
    centring = get_line(parts, centring_line, step)
    set_line(parts, centring_line, centring + terms[i, CENTRING] * step)
    along_mean = get_line(parts, along_mean_line, step)
    set_line(parts, along_mean_line, along_mean + terms[i, ALONG_MEAN] * step)
    for p in range(uint64(starts[i]), uint64(starts[i + 1])):
        set_line(parts, columns[p], get_line(parts, columns[p], step) + values[p] * step)


@jit_strict
def add_rows(
    rows: tuple,
    terms: np.ndarray,
    dual: np.ndarray,
    parts: np.ndarray,
    order: np.ndarray,
    lanes: tuple,
) -> float:
    """v += Σ a_i r_i, over the rows in `order`. Returns the fit's Σ a_i target_i."""
    zero = zero_vector(dual, lanes)
    along_targets = 0.0
    for i in order:
        step = get_line(dual, i, zero)
        along_targets += dual[i, 0] * terms[i, TARGET]
        if any_positive(maximum(step, zero - step)):
            _add_row(rows, terms, parts, np.int64(i), step)
    return along_targets


@jit_strict
def evaluate(
    rows: tuple,
    terms: np.ndarray,
    dual: np.ndarray,
    parts: np.ndarray,
    margins: np.ndarray,
    lanes: tuple,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
    """Write every row's margins. Returns the fit's dual variables, margins, v and v'S⁻¹v."""
    zero = zero_vector(margins, lanes)
    fit_dual = empty(len(dual), np.float64)
    fit_margins = empty(len(dual), np.float64)
    square = 0.0
    for i in range(len(dual)):
        set_line(margins, i, _margin(rows, terms, parts, i, zero))
        fit_dual[i] = dual[i, 0]
        fit_margins[i] = margins[i, 0]
        square += fit_dual[i] * fit_margins[i]
    fit_parts = empty(len(parts), np.float64)
    for j in range(len(parts)):
        fit_parts[j] = parts[j, 0]
    return fit_dual, fit_margins, fit_parts, 0.0 if square < 0.0 else square


@jit_strict
def descend(
    rows: tuple,
    terms: np.ndarray,
    kinds: np.ndarray,
    gains: np.ndarray,
    dual: np.ndarray,
    parts: np.ndarray,
    margins: np.ndarray,
    given_order: np.ndarray,
    rho: np.ndarray,
    stiffness: float,
    tols: np.ndarray,
    size: float,
    max_steps: int,
    seed: int,
    lanes: tuple,
) -> tuple[int, bool]:
    """Run shuffled epochs on the rows given. Returns the steps, and whether they sufficed.

    Each lane minimises ½ v'S⁻¹v + Σ (½ softness_i a_i² - target_i a_i) over the box, with a row's
    weight multiplied by the line of `gains` for its kind. With `stiffness` above zero, an augmented
    Lagrangian with multipliers `rho` holds Σ share_i a_i at one. The steps suffice once each lane's
    gap, as seen along the way, is its share `tols` of the objective, which starts at `size`.
    """
    values, columns, starts, dense, _ = rows
    zero = zero_vector(dual, lanes)
    is_wide = parts.size > _CACHED_NUMBERS
    state = uint64(seed)
    order = empty(len(given_order), np.int32)
    for place in range(len(order)):
        order[place] = given_order[place]
    n_active = len(order)
    steps = 0
    multiplier = get_line(rho, 0, zero)
    objective = zero + size
    slack = zero + UNBOUNDED
    is_done = False
    excess = zero  # How far Σ share_i a_i is above one.
    if stiffness:
        excess = zero - 1
        for i in order:
            excess = excess + terms[i, SHARE] * get_line(dual, i, zero)
    while steps < max_steps and n_active and not is_done:
        # Shuffle the active rows, which are at the front of `order`.
        for place in range(n_active - 1):
            state = state * _MULTIPLIER + _INCREMENT
            random_bits = state >> uint64(32)
            pick = uint64(place) + (random_bits * uint64(n_active - place) >> uint64(32))
            order[place], order[pick] = order[pick], order[place]

        gap = zero
        worst = zero
        shifted = zero  # The largest squared step of a variable in that sum.
        n_kept = 0
        for place in range(n_active):
            i = np.int64(order[place])
            # The processor cannot foresee a shuffled order, so the next rows are fetched now.
            soon = order[place + 4 if place + 4 < n_active else place]
            for p in range(uint64(starts[soon]), uint64(starts[soon] + 64), uint64(16)):
                prefetch(values, p)
                prefetch(columns, p)
            prefetch(dense, soon * dense.shape[1])
            prefetch(terms, soon * terms.shape[1])
            prefetch(dual, soon * len(lanes))
            prefetch(margins, soon * len(lanes))
            prefetch(kinds, soon)
            prefetch(starts, order[place + 8 if place + 8 < n_active else place])
            if is_wide:
                following = order[place + 1 if place + 1 < n_active else place]
                for p in range(uint64(starts[following]), uint64(starts[following + 1])):
                    prefetch(parts, uint64(columns[p]) * uint64(len(lanes)))

            # Minimise over this row's variable, within its box.
            margin = _margin(rows, terms, parts, i, zero)
            set_line(margins, i, margin)
            gain = get_line(gains, kinds[i], zero)
            old = get_line(dual, i, zero)
            lower = terms[i, LOWER] * gain
            upper = terms[i, UPPER] * gain
            share = terms[i, SHARE]
            softness = terms[i, SOFTNESS] / maximum(gain, 1.0)
            slope = margin - terms[i, TARGET] + softness * old
            slope = slope + share * (stiffness * excess - multiplier)
            curvature = softness + (terms[i, SQUARE] + share * stiffness)
            new = minimum(maximum(old - slope / curvature, lower), upper)
            step = new - old
            moves = any_positive(maximum(step, zero - step))

            # A row that presses hard on a bound in every lane is set aside. Which rows do cannot
            # be predicted, so each is swapped forward and then counted without a branch.
            order[place] = order[n_kept]
            order[n_kept] = i
            n_kept += moves | any_positive((slack - slope * slope) * gain)
            if not moves:
                continue

            # The row's part of the gap is what it would gain if w held still.
            reach = minimum(maximum(old - slope / softness, lower), upper) - old
            gap = gap - reach * (slope + 0.5 * softness * reach)
            objective = objective - (1 - share) * step * (slope + 0.5 * curvature * step)
            worst = maximum(worst, step * (zero - slope) * curvature)
            excess = excess + share * step
            shifted = maximum(shifted, share * step * step)
            set_line(dual, i, new)
            _add_row(rows, terms, parts, i, step)

        # A multiplier waits while all the rows that could answer it are set aside. Other rows may
        # keep the short epochs going, and it would grow without limit.
        if n_active == len(order):
            answered = zero + 1.0
        else:
            answered = minimum(shifted * UNBOUNDED * UNBOUNDED, 1.0)  # One wherever any moved.
        multiplier = multiplier - stiffness * excess * answered
        steps += n_active
        n_active = n_kept

        # Stop once every lane's gap is small, counting what a wrong sum adds to it.
        allowed = get_line(tols, 0, zero) * objective
        unbalanced = maximum(multiplier * excess, zero - multiplier * excess)
        is_done = not any_positive(gap + unbalanced - allowed)
        slack = _SLACK * worst
        # If a lane's sum is off and none of its variables moved, all rows are brought back.
        if any_positive(minimum(unbalanced - allowed, _TINY - shifted)):
            n_active = len(order)
            slack = zero + UNBOUNDED
    set_line(rho, 0, multiplier)
    return steps, is_done


@jit_strict
def restore_sums(
    terms: np.ndarray,
    kinds: np.ndarray,
    gains: np.ndarray,
    dual: np.ndarray,
    n_shared: int,
    n_lanes: int,
) -> None:
    """Bring the first variables' sum to one in those lanes, by free ones if they have room."""
    for lane in range(n_lanes):
        missing = 1.0
        for i in range(n_shared):
            missing -= dual[i, lane]
        if abs(missing) <= 1e-15:
            continue
        # Each variable takes a share of what is missing in proportion to its room.
        for only_free in (True, False):
            room = 0.0
            for i in range(n_shared):
                value = dual[i, lane]
                upper = terms[i, UPPER] * gains[kinds[i], lane]
                if not only_free or 0.0 < value < upper:
                    room += upper - value if missing > 0.0 else value
            needed = abs(missing) if only_free else 0.0
            if room > needed:
                for i in range(n_shared):
                    value = dual[i, lane]
                    upper = terms[i, UPPER] * gains[kinds[i], lane]
                    if not only_free or 0.0 < value < upper:
                        own_room = upper - value if missing > 0.0 else value
                        dual[i, lane] += missing / room * own_room
                break


@jit_strict
def objective_terms(
    terms: np.ndarray, dual: np.ndarray, margins: np.ndarray, rising: np.ndarray
) -> tuple[float, float, float]:
    """Return the best ρ, and the primal and the dual objective without their quadratic terms.

    `rising` orders the ν form's positives by margin; ρ is their ν-quantile, or the midpoint
    where that is an interval.
    """
    rho = 0.0
    mass = 0.0
    for i in rising:
        if mass >= 1 - 1e-10:
            if mass < 1 + 1e-10:
                rho = (rho + margins[i]) / 2
            break
        rho = margins[i]
        mass += terms[i, UPPER]

    primal = -rho
    bound = 0.0
    for i in range(len(dual)):
        shortfall = terms[i, TARGET] + rho * terms[i, SHARE] - margins[i]
        # A loss is the largest value of a (shortfall - softness a / 2) over the box.
        best = terms[i, UPPER] if shortfall > 0.0 else terms[i, LOWER]
        if terms[i, SOFTNESS] > 0.0:
            free = shortfall / terms[i, SOFTNESS]
            best = free if abs(free) < abs(best) else best
        primal += best * (shortfall - terms[i, SOFTNESS] * best / 2)
        bound += dual[i] * (terms[i, TARGET] - terms[i, SOFTNESS] * dual[i] / 2)
    return rho, primal, bound


@jit_strict
def own_margins(
    dual: np.ndarray, margins: np.ndarray, own: np.ndarray, variance: float, rho: float
) -> np.ndarray:
    """Each row's margin in its `own` lane, over ρ. Lanes are scaled to `variance`, unless NaN."""
    scales = empty(dual.shape[1], np.float64)
    for lane in range(len(scales)):
        scales[lane] = 1 / rho
        if variance == variance:
            square = 0.0
            for i in range(len(dual)):
                square += np.float64(dual[i, lane]) * margins[i, lane]
            scales[lane] *= (variance / square) ** 0.5 if square > 1e-12 * variance else 0.0
    held_out = empty(len(own), np.float64)
    for i in range(len(own)):
        held_out[i] = margins[i, own[i]] * scales[own[i]]
    return held_out
