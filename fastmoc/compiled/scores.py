"""Loops over one label's scores: their histogram, and the sigmoid that calibrates them."""

import math

import numpy as np
from numba import uint64

from fastmoc.compiled.jit import jit

# The columns of a histogram, which has a line for each bin.
LOWEST, HIGHEST, NEGATIVES, POSITIVES = range(4)

# A bin is the leading bits of the float ½ + |score - centre| / spread: 64 bins an octave for
# 14 octaves above the centre, where thresholds fall, and 16 an octave for 8 below.
_BINS_ABOVE, _BINS_BELOW = 64 * 14, 16 * 8
N_BINS = _BINS_BELOW + _BINS_ABOVE
_BITS_OF_HALF = np.float64(0.5).view(np.int64)


@jit
def describe(scores: np.ndarray, weights: np.ndarray) -> tuple[float, float, float]:
    """Return the total weight, the mean and the variance of the scores that are not NaN."""
    total, first, second = 0.0, 0.0, 0.0
    for i in range(len(scores)):
        counts = scores[i] == scores[i]
        weight, score = weights[i] if counts else 0.0, scores[i] if counts else 0.0
        total += weight
        first += weight * score
        second += weight * score * score
    return total, first / total, max(second / total - (first / total) ** 2, 0.0)


@jit
def add_to_histogram(
    scores: np.ndarray,
    weights: np.ndarray,
    centre: float,
    spread: float,
    column: int,
    histogram: np.ndarray,
) -> None:
    """Add the weights to `column`, and widen each bin's range. NaN scores are passed over."""
    inverse = 1.0 / spread
    for i in range(len(scores)):
        score = scores[i]
        if score == score and weights[i] > 0.0:
            distance = (score - centre) * inverse
            level = (np.float64(abs(distance) + 0.5).view(np.int64) - _BITS_OF_HALF) >> 46
            # Chosen by arithmetic: the sign is a branch that no processor can predict.
            cell = _BINS_BELOW + level - (distance < 0.0) * (level + (level >> 2))
            line = uint64(min(max(cell, 0), N_BINS - 1))
            histogram[line, LOWEST] = min(histogram[line, LOWEST], score)
            histogram[line, HIGHEST] = max(histogram[line, HIGHEST], score)
            histogram[line, uint64(column)] += weights[i]


@jit
def fit_sigmoid(
    scores: np.ndarray, totals: np.ndarray, hits: np.ndarray, slope: float, offset: float
) -> tuple[float, float]:
    """Logistic regression of `hits` out of `totals` on `scores`, by damped Newton steps."""
    best, slope_step, offset_step = np.inf, 0.0, 0.0
    for _ in range(200):
        loss = by_slope = by_offset = h_ss = h_so = h_oo = 0.0
        for i in range(len(scores)):
            logit = slope * scores[i] + offset
            small = math.exp(-abs(logit))
            large = 1.0 / (1.0 + small)
            loss += totals[i] * (max(logit, 0.0) - math.log(large)) - hits[i] * logit
            residual = totals[i] * (large if logit > 0.0 else small * large) - hits[i]
            curvature = totals[i] * small * large * large
            by_slope += residual * scores[i]
            by_offset += residual
            h_ss += curvature * scores[i] * scores[i]
            h_so += curvature * scores[i]
            h_oo += curvature
        determinant = h_ss * h_oo - h_so * h_so
        if not (loss <= best and determinant > 1e-12 * h_ss * h_oo):
            slope_step, offset_step = slope_step / 2, offset_step / 2
            slope, offset = slope - slope_step, offset - offset_step
            continue
        best = loss
        slope_step = (h_so * by_offset - h_oo * by_slope) / determinant
        offset_step = (h_so * by_slope - h_ss * by_offset) / determinant
        slope, offset = slope + slope_step, offset + offset_step
        if -(slope_step * by_slope + offset_step * by_offset) < 1e-5 * loss:
            break
    return slope, offset
