"""Loops over a trial of several costs. Lanes 2k and 2k + 1 have cost k, and lack a half each."""

import math

import numpy as np

from fastmoc.compiled.arrays import empty, zeros
from fastmoc.compiled.jit import jit, jit_fast_step
from fastmoc.compiled.scores import NEGATIVES, POSITIVES, fit_sigmoid

# Margins are tallied on a grid with this many steps to a typical positive's, and that many on each
# side of zero.
_STEPS = 16
_REACH = 64
# One wild row must not set the typical margin.
_LARGEST_MARGIN = 3.0
# `fit_sigmoid` starts well where a typical positive scores about this much.
_TYPICAL_SCORE = 4.0


@jit
def measure_costs(
    dual: np.ndarray,
    margins: np.ndarray,
    halves: np.ndarray,
    counts: np.ndarray,
    weights: np.ndarray,
    is_unrivalled: np.ndarray,
    odds: float,
    n_observed: float,
    losses: np.ndarray,
    balances: np.ndarray,
) -> None:
    """Write each cost's held-out log-loss, and its negatives' push over its positives' pull.

    The positives come first, and count as `n_observed` rows. A row that is `counts` observations is
    held out by one of them. All the negatives weigh `odds` times as much, and those that are not
    mined score as their mean does. So do the positives that rank among them, which would otherwise
    seem to stand out.
    """
    n_positives = len(is_unrivalled)
    unmined = 0.0
    for i in range(len(weights)):
        unmined += odds * weights[i] if i < n_positives else -weights[i]
    # What is left of all the negatives' weight may be mere rounding.
    unmined = unmined if unmined > 1e-9 * weights[0] * odds else 0.0
    held_out = empty(len(weights), np.float64)
    for cost in range(len(losses)):
        pull = 0.0
        push = 0.0
        mined_sum = 0.0
        for i in range(len(weights)):
            without = margins[i, 2 * cost + (halves[i] & 1)]
            fitted = margins[i, 2 * cost + 1 - (halves[i] & 1)]
            held_out[i] = fitted + (without - fitted) / counts[i]
            if i >= n_positives:
                mined_sum += weights[i] * held_out[i]
            both = dual[i, 2 * cost] + dual[i, 2 * cost + 1]
            pull += both if both > 0.0 else 0.0
            push -= both if both < 0.0 else 0.0
        balances[cost] = push / pull if pull else 0.0

        # The negatives' mean margin is zero, so pushing the mined ones down lifts the others.
        unmined_margin = -mined_sum / unmined if unmined else 0.0
        for i in range(n_positives):
            if is_unrivalled[i]:
                held_out[i] = unmined_margin
        bins = _tally(held_out, weights, n_positives, unmined_margin, unmined)
        losses[cost] = _log_loss(bins, n_observed)


@jit_fast_step
def _tally(
    margins: np.ndarray, weights: np.ndarray, n_positives: int, other: float, other_weight: float
) -> np.ndarray:
    """A histogram of the margins, and of one `other` negative."""
    total = 0.0
    size = 0.0
    for i in range(n_positives):
        total += weights[i]
        size += weights[i] * min(abs(margins[i]), _LARGEST_MARGIN)
    steps_per_unit = _STEPS * total / max(size, 1e-300)

    bins = zeros((2 * _REACH + 2, 4), np.float64)
    _add(bins, np.int64(NEGATIVES), other * steps_per_unit, other_weight)
    for i in range(len(margins)):
        column = POSITIVES if i < n_positives else NEGATIVES
        _add(bins, column, margins[i] * steps_per_unit, weights[i])
    return bins


@jit_fast_step
def _add(bins: np.ndarray, column: int, steps: float, weight: float) -> None:
    """Share a weight between the two nearest points, so that the loss has no jumps."""
    place = min(max(steps, -_REACH), _REACH) + _REACH
    if not place >= 0:  # NaN must not become an index.
        place = _REACH
    line = int(place)
    bins[line, column] += weight * (line + 1 - place)
    bins[line + 1, column] += weight * (place - line)


@jit_fast_step
def _log_loss(bins: np.ndarray, n_observed: float) -> float:
    """That of the histogram under its best sigmoid."""
    scores = empty(len(bins), np.float64)
    positives = negatives = 0.0
    for line in range(len(bins)):
        scores[line] = (line - _REACH) * (_TYPICAL_SCORE / _STEPS)
        positives += bins[line, POSITIVES]
        negatives += bins[line, NEGATIVES]
    slope, offset = fit_sigmoid(bins, scores, n_observed, n_observed * negatives / positives)

    loss = 0.0
    for line in range(len(bins)):
        logit = slope * scores[line] + offset
        softplus = max(logit, 0.0) + math.log1p(math.exp(-abs(logit)))
        loss += bins[line, NEGATIVES] * softplus + bins[line, POSITIVES] * (softplus - logit)
    return loss * n_observed / positives
