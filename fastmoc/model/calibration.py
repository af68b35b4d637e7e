"""How one label's margins are distributed: all that thresholds and probabilities need.

Platt's sigmoid is fitted to their histogram. The log-odds are slope * (bend(margin) -
bend(midpoint)), with bend(t) = knee * asinh(t / knee). Negatives have heavy tails, so past a few
standard deviations a larger margin says less and less. An infinite knee is the plain sigmoid.
"""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from fastmoc.compiled import read_only
from fastmoc.compiled import scores as loops
from fastmoc.compiled.scores import HIGHEST, LOWEST, N_BINS, NEGATIVES, POSITIVES, fit_sigmoid

# The slope of a label whose margins are all the same.
_FLAT = 1e-3
# Past this many knees, unbending would give an intercept that swamps the scores.
_MAX_BEND = 10.0
# In standard deviations of the negatives. Anything from 2 to 5 did as well.
KNEE = 3.0
_EMPTY = np.tile([np.inf, -np.inf, 0.0, 0.0], (N_BINS + 1, 1))
# The margin at which a label that cannot be learnt would have even odds.
_NEVER = 36.0
# Whole weights that are typically no larger than this count separate observations.
_MAX_COUNT = 10.0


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


def _fit_log_odds(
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
        return _fit_log_odds(bins, n_positives, prior, spread, math.inf)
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


@dataclass(frozen=True)
class Calibration:
    """The margins of negatives and of held-out positives, and the sigmoid fitted to them.

    `bins` is their histogram in rising order, without its empty bins. `mean` and `variance` are
    the negatives'; unless `is_measured`, they are the background's model and the histogram's
    negatives are an assumed shape. A resolution is the weight of one effective observation.
    `slope`, `midpoint` and `knee` give the log-odds of a margin.

    Unless `is_labelled`, the negatives are a background's sample, which may hide positives. The two
    weights are those that the classes had in training. They are the costs of mistakes, so they
    move the default cut by `cost_shift` from the midpoint, and move nothing else.
    `is_complement` says that the label was solved for the rows that lack it.
    """

    bins: np.ndarray
    mean: float
    variance: float
    is_measured: bool
    negative_resolution: float
    positive_resolution: float
    prior: float
    slope: float
    midpoint: float
    knee: float = np.inf
    is_prior_given: bool = False
    is_labelled: bool = True
    positive_weight: float = 1.0
    negative_weight: float = 1.0
    cost_shift: float = 0.0
    is_complement: bool = False

    @property
    def n_positives(self) -> float:
        """Their effective number."""
        return float(self.bins[:, POSITIVES].sum()) / self.positive_resolution

    def straightened(self) -> "Calibration":
        """With log-odds linear in the margin, as competing classes need theirs to be."""
        if self.knee == np.inf:
            return self
        slope, midpoint, knee = _fit_log_odds(
            self.bins, self.n_positives, self.prior, self.knee / KNEE, np.inf
        )
        return replace(self, slope=slope, midpoint=midpoint, knee=knee)

    @classmethod
    def unlearnt(cls, *, always: bool) -> "Calibration":
        """For a label with no positives, which is never predicted, or with no negatives."""
        midpoint = -_NEVER if always else _NEVER
        return cls(_EMPTY[:0], 0.0, 0.0, False, 1.0, 1.0, float(always), 1.0, midpoint)


@dataclass(frozen=True)
class Scored:
    """Margins with their weights.

    `resolution` is the weight of one effective observation. Zero marks margins that are assumed
    and not measured.
    """

    margins: np.ndarray
    weights: np.ndarray
    resolution: float = 1.0

    def mirrored(self) -> "Scored":
        return replace(self, margins=-self.margins)

    @property
    def arrays(self) -> tuple[np.ndarray, np.ndarray]:
        return read_only(self.margins), read_only(self.weights)


def assumed_negatives(variance: float, total: float) -> Scored:
    """Laplace margins, for want of rows: real ones have far heavier tails than a Gaussian."""
    distances = np.linspace(-10, 20, 301)
    weights = np.exp(-np.sqrt(2) * np.abs(distances))
    return Scored(distances * np.sqrt(variance), weights * (total / weights.sum()), 0.0)


def row_resolutions(weights: np.ndarray) -> tuple[float, float]:
    """The weight of one effective row, in data that is not discrete and in data that is.

    It is the total weight over Kish's effective sample size, or the least of weights that count.
    """
    kish = float(weights @ weights / (weights.sum() or 1.0))
    if kish > 1 and (weights == weights.round()).all():
        least = float(weights[weights > 0].min())
        return least if kish <= _MAX_COUNT else kish, least
    return kish, kish


def make_calibration(
    negatives: Scored,
    positives: Scored,
    prior: float | None,
    *,
    is_sample: bool = False,
    class_weights: tuple[float, float] = (1.0, 1.0),
    earlier_prior: float | None = None,
) -> Calibration:
    """Tally the margins and fit the sigmoid.

    `is_sample` marks negatives from a background, which are merely unlabelled and were weighted
    apart from the positives. `class_weights` are those of the negatives and of the positives,
    which are taken out again, so that probabilities are for the classes as they occur.
    `earlier_prior` was counted before, and stands in for a count of these rows.
    """
    total, mean, variance = loops.describe(*negatives.arrays)
    if total == 0.0:
        return Calibration.unlearnt(always=True)
    negative_resolution, positive_resolution = negatives.resolution, positives.resolution
    positive_total = float(positives.weights.sum())
    n_positives = positive_total / positive_resolution

    # One wild margin must not crowd all the others into a single bin.
    sizes = np.abs(positives.margins)
    place = len(sizes) * 9 // 10
    sizes.partition(place)
    typical, centre, spread = float(sizes[place]), mean, math.sqrt(variance)
    if spread > 10 * typical > 0:
        tamed = replace(negatives, margins=negatives.margins.clip(-10 * typical, 10 * typical))
        _, centre, square = loops.describe(*tamed.arrays)
        spread = math.sqrt(square)
    spread = max(spread, 1e-3 * typical) or 1.0
    bins, lines = _EMPTY.copy(), np.empty(512, np.int64)
    loops.add_to_histogram(*negatives.arrays, centre, spread, NEGATIVES, bins, lines)
    loops.add_to_histogram(*positives.arrays, centre, spread, POSITIVES, bins, lines)
    bins = bins.compress(bins[:-1, LOWEST] <= bins[:-1, HIGHEST], axis=0)

    for_odds, is_prior_given = bins, prior is not None
    # A background's sample has no class weight in it.
    ratio = class_weights[1] / (1.0 if is_sample else class_weights[0])
    if prior is None:
        prior = (
            positive_total / (positive_total + total * ratio)
            if earlier_prior is None
            else earlier_prior
        )
    elif is_sample and negative_resolution:
        for_odds = without_hidden_positives(bins, prior)
    fit = partial(_fit_log_odds, for_odds, n_positives, spread=spread, knee=KNEE * spread)
    slope, midpoint, knee = fit(prior)
    cost_shift = 0.0
    if ratio != 1 and not is_prior_given:
        cost_shift = fit(prior * ratio / (prior * ratio + 1 - prior))[1] - midpoint
    return Calibration(
        bins=bins,
        mean=mean,
        variance=variance,
        is_measured=negative_resolution > 0,
        negative_resolution=negative_resolution,
        positive_resolution=positive_resolution,
        prior=prior,
        slope=slope,
        midpoint=midpoint,
        knee=knee,
        is_prior_given=is_prior_given,
        is_labelled=not is_sample,
        negative_weight=class_weights[0],
        positive_weight=class_weights[1],
        cost_shift=cost_shift,
    )
