"""Loops that turn a solution's margins into those that new rows would have."""

from typing import NamedTuple

import numpy as np

from fastmoc.compiled.arrays import empty, zeros
from fastmoc.compiled.jit import jit_strict


class Leverage(NamedTuple):
    """The fields of `MeanLeverage`. Without groups, `group_weights` is empty."""

    total: float
    weights: np.ndarray
    squares: np.ndarray
    group_product: float
    group_weights: np.ndarray


@jit_strict
def without_own_fold(
    fitted: np.ndarray,
    held_out: np.ndarray,
    dual: np.ndarray,
    observations: np.ndarray,
    counts: np.ndarray,
    n_positives: int,
    is_discrete: bool,
) -> tuple[np.ndarray, float, float]:
    """Return each row's margin without its observation, the largest fitted size, and Σ a."""
    # Leaving out an observation that does not push would change nothing. The spare last entry is
    # for the rows that are never held out.
    pushes = zeros(len(fitted) + 2, np.int8)
    largest = 0.0
    pull = 0.0
    is_single = True
    for i in range(len(fitted)):
        pushes[observations[i]] |= (dual[i] != 0.0) | (i < n_positives)
        largest = abs(fitted[i]) if abs(fitted[i]) > largest else largest
        pull += dual[i]
        is_single &= (i >= n_positives) | (observations[i] == 0)

    # A fold lacks all of a row's observations, but a new row would lack only its own.
    margins = empty(len(fitted), np.float64)
    for i in range(len(fitted)):
        margins[i] = fitted[i] + pushes[observations[i]] * (held_out[i] - fitted[i]) / counts[i]
    for i in range(n_positives):
        # A fold's noise must not lift a positive above the negatives that equal it.
        if is_discrete and margins[i] > fitted[i]:
            margins[i] = fitted[i]
        # Nothing would be left without a single one. Halfway to the negatives is the neutral guess.
        if is_single:
            margins[i] /= 2
    return margins, largest, pull


@jit_strict
def list_negatives(
    working: tuple, top: tuple, sample: tuple, pool_weights: np.ndarray, total: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the rows, margins and weights of the working set's negatives, the top and the sample.

    Each of the three has its rows of the pool and their scanned margins. The working set also has
    its `problem_rows`, with the problem's fitted and held-out margins, and the sample its weights.
    Unless `total` is NaN, the sample gets the part of it that is not listed.
    """
    working_rows, scanned, problem_rows, fitted, held_out = working
    top_rows, top_margins = top
    sample_rows, sample_margins, sample_weights = sample
    size = len(working_rows) + len(top_rows) + len(sample_rows)
    rows = empty(size, np.int64)
    margins = empty(size, np.float64)
    weights = empty(size, np.float64)

    # The problem's own margins are from before pruning, so only their difference is taken.
    count = len(working_rows)
    for k in range(count):
        rows[k] = working_rows[k]
        margins[k] = scanned[k] + (held_out[problem_rows[k]] - fitted[problem_rows[k]])

    # The least margin of the top may be part of a tie, so the sample stands for it.
    floor = np.inf
    for margin in top_margins:
        floor = margin if margin < floor else floor
    for k in range(len(top_rows)):
        rows[count] = top_rows[k]
        margins[count] = top_margins[k]
        count += top_margins[k] > floor
    n_listed = count
    for k in range(n_listed):
        weights[k] = pool_weights[rows[k]]
        total -= weights[k]

    sampled = 0.0
    for k in range(len(sample_rows)):
        if -np.inf < sample_margins[k] <= floor:
            rows[count] = sample_rows[k]
            margins[count] = sample_margins[k]
            weights[count] = sample_weights[k]
            sampled += sample_weights[k]
            count += 1
    if total == total:
        for k in range(n_listed, count):
            weights[k] *= total / sampled if total > 0.0 else 0.0
    return rows[:count], margins[:count], weights[:count]


@jit_strict
def weigh_copies(
    observations: np.ndarray, problem_rows: np.ndarray, weights: np.ndarray, most: int
) -> np.ndarray:
    """The weight of each of those rows with its near-copies, or zero if it has over `most`."""
    totals = zeros(len(observations) + 2, np.float64)
    sizes = zeros(len(observations) + 2, np.float64)
    for k in range(len(problem_rows)):
        totals[observations[problem_rows[k]]] += weights[k]
        sizes[observations[problem_rows[k]]] += 1
    together = empty(len(problem_rows), np.float64)
    for k in range(len(problem_rows)):
        number = observations[problem_rows[k]]
        together[k] = totals[number] if sizes[number] <= most else 0.0
    return together


@jit_strict
def correct(
    margins: np.ndarray,
    rows: np.ndarray,
    copies: np.ndarray,
    leverage: Leverage,
    pull: float,
    rounding: float,
    typical: float,
) -> None:
    """Give each margin back `pull` times its row's leverage, and move it by the share `rounding`.

    The first rows leave the mean with the weight in `copies`, if that is more than their own.
    """
    for k in range(len(margins) if pull > 0.0 else 0):
        own = leverage.weights[rows[k]]
        if k < len(copies) and copies[k] > own:
            own = copies[k]
        product = own * leverage.squares[rows[k] if len(leverage.squares) > 1 else 0]
        left_out = own
        if len(leverage.group_weights) and leverage.group_weights[rows[k]] > own:
            left_out = leverage.group_weights[rows[k]]
            product += leverage.group_product * (left_out - own)
        rest = leverage.total - left_out
        margins[k] += pull * (
            product / (rest if rest > 0.1 * leverage.total else 0.1 * leverage.total)
        )
    for k in range(len(margins)):
        margins[k] += rounding * (abs(margins[k]) + typical)
