"""Platt's sigmoid, fitted to a histogram of margins.

The log-odds are slope * (bend(margin) - bend(midpoint)), with bend(t) = knee * asinh(t / knee).
Negatives have heavy tails, so past a few standard deviations a larger margin says less and less.
An infinite knee is the plain sigmoid.
"""

import math
from typing import Any

import numpy as np

from fastmoc.compiled.scores import HIGHEST, LOWEST, NEGATIVES, POSITIVES, fit_sigmoid

# The slope of a label whose margins are all the same.
_FLAT = 1e-3
# Past this many knees, unbending would give an intercept that swamps the scores.
_MAX_BEND = 10.0
# In standard deviations of the negatives. Anything from 2 to 5 did as well.
KNEE = 3.0


def bend(margins: Any, knee: float | np.ndarray) -> Any:
    """`knee` may have a value for each column of `margins`."""
    # Any knee this far out leaves the margins as they are, and gives no NaN.
    knee = np.minimum(knee, 2.0**200)
    return knee * np.arcsinh(margins / knee)


def unbend(bent: float, knee: float) -> float:
    return (
        bent
        if knee == math.inf
        else knee * math.sinh(min(max(bent / knee, -2 * _MAX_BEND), 2 * _MAX_BEND))
    )


def calibrate(
    bins: np.ndarray, n_positives: float, prior: float, spread: float, knee: float
) -> tuple[float, float, float]:
    """Return the slope, the margin of even odds, and the knee, which a weak label goes without.

    `n_positives` is their effective number, which says how far the histogram can be trusted.
    """
    scores = (bins[:, LOWEST] + bins[:, HIGHEST]) / 2
    scores = np.arcsinh(scores / knee) * (knee / spread) if knee < math.inf else scores / spread
    if scores[-1] - scores[0] > 1e-6:
        slope, offset = fit_sigmoid(bins, scores, n_positives, n_positives * (1 - prior) / prior)
    else:
        slope, offset = _FLAT, math.log(prior / (1 - prior)) - _FLAT * scores[0]
    midpoint = -offset * spread / slope
    if abs(midpoint) > _MAX_BEND * knee:
        return calibrate(bins, n_positives, prior, spread, math.inf)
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
