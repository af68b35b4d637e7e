"""Loops over one label's scores: their histogram, and the sigmoid that calibrates them."""

import math

import numpy as np
from numba import uint64

from fastmoc.compiled.arrays import empty, zeros
from fastmoc.compiled.jit import jit, jit_fast_step
from fastmoc.compiled.order import BY_COUNT, quantile

# The columns of a histogram, which has a line for each bin.
LOWEST, HIGHEST, NEGATIVES, POSITIVES = range(4)

# A bin is the leading bits of the float ½ + |score - centre| / spread: 32 bins an octave for
# 14 octaves above the centre, where thresholds fall, and 8 an octave for 8 below.
_BINS_ABOVE = 32 * 14
_BINS_BELOW = 8 * 8
N_BINS = _BINS_BELOW + _BINS_ABOVE
_BITS_OF_HALF = np.float64(0.5).view(np.int64)
# The slope's prior is this power of it. Where the held-out margins show no signal, the slope is
# then 0.7 of its standard error and not zero, so that probabilities always keep the ranking.
_SLOPE_PRIOR = 0.5


@jit
def tally(
    negatives: np.ndarray,
    negative_weights: np.ndarray,
    positives: np.ndarray,
    positive_weights: np.ndarray,
) -> tuple[np.ndarray, float, float, float, float, float, float]:
    """Return the histogram of those scores, without its empty bins.

    Then come the negatives' weight, mean and variance, the centre and the spread by which the bins
    are laid out, and the positives' weight.
    """
    sizes = empty(len(positives), np.float64)
    positive_total = 0.0
    for i in range(len(positives)):
        sizes[i] = abs(positives[i])
        positive_total += positive_weights[i]
    typical = quantile(sizes, float(len(sizes) * 9 // 10), BY_COUNT) if len(sizes) else 0.0

    # One wild margin must not crowd all the others into a single bin.
    total, mean, variance = _describe(negatives, negative_weights, np.inf)
    centre = mean
    spread = math.sqrt(variance)
    if spread > 10 * typical > 0:
        _, centre, tamed = _describe(negatives, negative_weights, 10 * typical)
        spread = math.sqrt(tamed)
    spread = spread if spread > 1e-3 * typical else 1e-3 * typical
    spread = spread if spread else 1.0

    bins = zeros((N_BINS + 1, 4), np.float64)
    for line in range(len(bins)):
        bins[line, LOWEST] = np.inf
        bins[line, HIGHEST] = -np.inf
    _add_to_histogram(negatives, negative_weights, centre, spread, uint64(NEGATIVES), bins)
    _add_to_histogram(positives, positive_weights, centre, spread, uint64(POSITIVES), bins)
    n_used = 0
    for line in range(N_BINS):
        for column in range(4):
            bins[n_used, column] = bins[line, column]
        n_used += bins[line, LOWEST] <= bins[line, HIGHEST]
    return bins[:n_used], total, mean, variance, centre, spread, positive_total


@jit_fast_step
def _describe(scores: np.ndarray, weights: np.ndarray, limit: float) -> tuple[float, float, float]:
    """Return Σ s, and the mean and variance of the scores that are not NaN, clipped at ±limit."""
    total = 0.0
    first = 0.0
    second = 0.0
    for i in range(len(scores)):
        is_counted = (scores[i] == scores[i]) & (weights[i] > 0.0)
        weight = weights[i] if is_counted else 0.0
        score = scores[i] if is_counted else 0.0
        score = score if abs(score) < limit else math.copysign(limit, score)
        total += weight
        first += weight * score
        second += weight * score * score
    mean = first / total
    variance = second / total - mean * mean
    return total, mean, 0.0 if variance < 0.0 else variance


@jit_fast_step
def _add_to_histogram(
    scores: np.ndarray,
    weights: np.ndarray,
    centre: float,
    spread: float,
    column: int,
    histogram: np.ndarray,
) -> None:
    """Add the weights to `column`, and widen each bin's range.

    Scores that are NaN or have no weight go to a spare last line.
    """
    # Finding the bins first, and filling them afterwards, lets the first step vectorise.
    lines = empty(len(scores), np.int32)
    inverse = 1.0 / spread
    for i in range(len(scores)):
        distance = (scores[i] - centre) * inverse
        level = (np.float64(abs(distance) + 0.5).view(np.int64) - _BITS_OF_HALF) >> 47
        # Below the centre, four levels share a bin. A branch would stop the vectorising.
        cell = _BINS_BELOW + level - (distance < 0.0) * (level + (level >> 2))
        cell = cell if cell > 0 else 0
        cell = cell if cell < N_BINS else N_BINS - 1
        lines[i] = cell if (distance == distance) & (weights[i] > 0.0) else N_BINS
    for i in range(len(scores)):
        line = uint64(lines[i])
        if scores[i] < histogram[line, LOWEST]:
            histogram[line, LOWEST] = scores[i]
        if scores[i] > histogram[line, HIGHEST]:
            histogram[line, HIGHEST] = scores[i]
        histogram[line, column] += weights[i]


@jit
def fit_sigmoid(
    bins: np.ndarray, scores: np.ndarray, n_positives: float, n_negatives: float
) -> tuple[float, float]:
    """Regress the class on the bins' `scores` by damped Newton steps. Returns slope and offset.

    The histogram's two columns are scaled to those counts.
    """
    positives = negatives = positive_mean = negative_mean = 0.0
    for i in range(len(scores)):
        positives += bins[i, POSITIVES]
        negatives += bins[i, NEGATIVES]
        positive_mean += bins[i, POSITIVES] * scores[i]
        negative_mean += bins[i, NEGATIVES] * scores[i]
    centre = negative_mean / negatives
    distance = positive_mean / positives - centre

    # Start where the typical positive has even odds, a few steps from the answer.
    base_odds = math.log(n_positives / n_negatives)
    slope = min(max(-base_odds, 1.0) / distance, 2.0) if distance > 1.0 else 0.5
    offset = base_odds - min(slope, 1.0)
    best = np.inf
    slope_step = 0.0
    offset_step = 0.0
    for _ in range(200):
        # Sum the loss, its gradient and its Hessian h, starting from the prior's.
        loss = -_SLOPE_PRIOR * math.log(slope) if slope > 0.0 else np.inf
        by_slope = -_SLOPE_PRIOR / slope
        h_ss = _SLOPE_PRIOR / (slope * slope)
        by_offset = h_so = h_oo = 0.0
        for i in range(len(scores)):
            positive = bins[i, POSITIVES] * (n_positives / positives)
            negative = bins[i, NEGATIVES] * (n_negatives / negatives)
            # Platt's targets: one imagined error on each side keeps the slope finite.
            hits = positive * ((n_positives + 1) / (n_positives + 2)) + negative / (n_negatives + 2)
            score = scores[i] - centre
            total = positive + negative
            logit = slope * score + offset
            small = math.exp(-abs(logit))
            large = 1.0 / (1.0 + small)
            loss += total * (max(logit, 0.0) - math.log(large)) - hits * logit
            residual = total * (large if logit > 0.0 else small * large) - hits
            curvature = total * small * large * large
            by_slope += residual * score
            by_offset += residual
            h_ss += curvature * score * score
            h_so += curvature * score
            h_oo += curvature

        # Take back half of a step that raised the loss, or that left the Hessian singular.
        determinant = h_ss * h_oo - h_so * h_so
        if not (loss <= best and determinant > 1e-12 * h_ss * h_oo):
            slope_step /= 2
            offset_step /= 2
            slope -= slope_step
            offset -= offset_step
            continue

        # Take Newton's step, and stop once it promises little.
        best = loss
        slope_step = (h_so * by_offset - h_oo * by_slope) / determinant
        offset_step = (h_so * by_slope - h_ss * by_offset) / determinant
        is_done = -(slope_step * by_slope + offset_step * by_offset) < 1e-3
        slope += slope_step
        offset += offset_step
        if is_done:
            break
    return slope, offset - slope * centre


@jit
def softmax_loss(
    odds: np.ndarray,
    classes: np.ndarray,
    weights: np.ndarray,
    offsets: np.ndarray,
    slopes: np.ndarray,
    biases: np.ndarray,
    saturation: float,
    gradient: np.ndarray,
) -> float:
    """The weighted log-loss of rows whose own class is their first, with a line for each row.

    The last class has a row's offset besides its bias, and does not saturate. Each class's
    derivatives by its slope, its bias and the saturation are added to the lines of `gradient`.
    """
    loss = 0.0
    last = len(slopes) - 1
    terms, softplus, sigmoid = np.empty((3, odds.shape[1]))
    for i in range(len(odds)):
        # Find the saturated logits.
        largest = -np.inf
        for j in range(len(terms)):
            k = classes[i, j]
            logit = slopes[k] * odds[i, j] + biases[k] + (offsets[i] if k == last else 0.0)
            softplus[j] = sigmoid[j] = 0.0
            if k != last and logit > -7.0:  # Below this, the two are under 0.001.
                small = math.exp(-abs(logit))
                softplus[j] = max(logit, 0.0) + math.log1p(small)
                sigmoid[j] = (1.0 if logit > 0 else small) / (1.0 + small)
            terms[j] = logit - saturation * softplus[j]
            largest = max(largest, terms[j])

        # Take their softmax, less the largest so that nothing overflows.
        total = 0.0
        shortfall = largest - terms[0]
        for j in range(len(terms)):
            terms[j] = math.exp(terms[j] - largest)
            total += terms[j]
        loss += weights[i] * (shortfall + math.log(total))

        # A residual is the class's probability, less one for the row's own class.
        terms[0] -= total
        for j in range(len(terms)):
            residual = weights[i] / total * terms[j]
            k = classes[i, j]
            by_logit = residual * (1.0 - saturation * sigmoid[j])
            gradient[0, k] += by_logit * odds[i, j]
            gradient[1, k] += by_logit
            gradient[2, k] -= residual * softplus[j]
    return loss
