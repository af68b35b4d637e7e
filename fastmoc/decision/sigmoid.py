"""Platt's sigmoid, fitted to a histogram of margins.

The log-odds are slope * (bend(margin) - bend(midpoint)), with bend(t) = knee * asinh(t / knee).
Negatives have heavy tails, so past a few standard deviations a larger margin says less and less.
An infinite knee is the plain sigmoid.
"""

import math
from typing import Any

import numpy as np

from fastmoc.compiled.scores import HIGHEST, LOWEST, NEGATIVES, POSITIVES, fit_sigmoid

# Log-odds from the negatives to the positives. Above zero, probabilities keep the ranking.
_LEAST_RISE = 1e-3
# Past this many knees, unbending would give an intercept that swamps the scores.
_MAX_BEND = 10.0
# In standard deviations of the negatives. Anything from 2 to 5 did as well.
KNEE = 3.0


def bend(margins: Any, knee: float | np.ndarray) -> Any:
    """`knee` may have a value for each column of `margins`."""
    # Any knee this far out leaves the margins as they are, and gives no NaN.
    knee = np.minimum(knee, 2.0**200)
    return knee * np.arcsinh(margins / knee)


def log_odds(
    margins: np.ndarray, slopes: np.ndarray, midpoints: np.ndarray, knees: np.ndarray
) -> np.ndarray:
    if np.isinf(knees).all():
        return (margins - midpoints) * slopes
    return (bend(margins, knees) - bend(midpoints, knees)) * slopes


def unbend(bent: float, knee: float) -> float:
    return (
        bent
        if knee == math.inf
        else knee * math.sinh(min(max(bent / knee, -2 * _MAX_BEND), 2 * _MAX_BEND))
    )


def calibrate(
    bins: np.ndarray, prior: float, spread: float, knee: float
) -> tuple[float, float, float]:
    """Return the slope, the margin of even odds, and the knee, which a weak label goes without."""
    positives, n_positives = bins[:, POSITIVES], float(bins[:, POSITIVES].sum())
    n_negatives = n_positives * (1 - prior) / prior
    negatives = bins[:, NEGATIVES] * (n_negatives / bins[:, NEGATIVES].sum())
    # Platt's targets: one imagined error on each side keeps a separable label's slope finite.
    hits = positives * ((n_positives + 1) / (n_positives + 2)) + negatives / (n_negatives + 2)
    scores = bend((bins[:, LOWEST] + bins[:, HIGHEST]) / 2, knee)
    centre = float(negatives @ scores) / n_negatives
    scores = (scores - centre) / spread
    base_odds = math.log(prior / (1 - prior))
    slope, offset = 0.0, 0.0
    distance = float(positives @ scores) / n_positives
    if distance > _LEAST_RISE and len(bins) > 1:
        # Start where the typical positive has even odds, a few Newton steps from the answer.
        start = min(max(-base_odds, 1.0) / distance, 2.0)
        slope, offset = fit_sigmoid(scores, positives + negatives, hits, start, base_odds - 1)
    if not slope > (least := _LEAST_RISE / max(distance, 1.0)):
        slope, offset = least, base_odds
    midpoint = centre - offset * spread / slope
    if abs(midpoint) > _MAX_BEND * knee:
        return calibrate(bins, prior, spread, math.inf)
    return slope / spread, unbend(midpoint, knee), knee


def without_hidden_positives(bins: np.ndarray, prior: float) -> np.ndarray:
    """Take from the negatives the positives that an unlabelled sample holds.

    Left in, they cap every probability near a half. Their share is at most `prior`, and at most
    what the sample's tail above the median positive leaves room for.
    """
    above = bins[::-1, [NEGATIVES, POSITIVES]].cumsum(axis=0)
    negative_tail, positive_tail = (above / above[-1]).T
    median = positive_tail.searchsorted(0.5)
    share = min(prior, negative_tail[median] / positive_tail[median])
    tail = np.maximum(negative_tail - share * positive_tail, 0.0)
    cleaned = bins.copy()
    # A tail must not shrink as it lengthens; of the two ways to make it so, this one ignores noise.
    cleaned[:, NEGATIVES] = -np.diff(np.minimum.accumulate(tail[::-1]), append=0.0) * above[-1, 0]
    return cleaned
