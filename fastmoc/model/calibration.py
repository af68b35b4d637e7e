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
from fastmoc.model.hidden import MOST_HIDDEN, estimate_share, without_hidden_positives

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
# Hand-picked rows have high scores this many times as often, and by that many standard errors.
# Rows that were drawn at random stay below that, and so keep their counted share.
_PICKED_RATIO = 1.5
_PICKED_ERRORS = 3.0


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
        slope = _FLAT
        offset = math.log(prior / (1 - prior)) - _FLAT * scores[0]
    midpoint = -offset * spread / slope
    if abs(midpoint) > _MAX_BEND * knee:
        return _fit_log_odds(bins, n_positives, prior, spread, math.inf)
    return slope / spread, unbend(midpoint, knee), knee


def _with_margins(bins: np.ndarray, margins: np.ndarray, lines: np.ndarray) -> np.ndarray:
    """Add each margin's line of two weights to its bin. One that is in none gets its own."""
    places = (bins[:, LOWEST].searchsorted(margins, "right") - 1).clip(min=0)
    is_outside = (margins < bins[places, LOWEST]) | (margins > bins[places, HIGHEST])
    values, inverse = np.unique(margins[is_outside], return_inverse=True)
    places[is_outside] = len(bins) + inverse
    bins = np.vstack([bins, np.outer(values, [1, 1, 0, 0])])
    for column, weights in zip((NEGATIVES, POSITIVES), lines.T, strict=True):
        bins[:, column] += np.bincount(places, weights, len(bins))
    return bins[bins[:, LOWEST].argsort()]


@dataclass(frozen=True)
class Calibration:
    """The margins of negatives and of held-out positives, and the sigmoid fitted to them.

    `bins` is their histogram in rising order, without its empty bins. `mean` and `variance` are
    the negatives'; unless `is_measured`, they are the background's model and the histogram's
    negatives are an assumed shape. A resolution is the weight of one effective observation.
    `slope`, `midpoint` and `knee` give the log-odds of a margin.

    Unless `is_labelled`, the negatives are a background's sample, less the positives that it surely
    hides. The two weights are those that the classes had in training. They are the costs of
    mistakes, so they move the default cut by `cost_shift` from the midpoint, and move nothing else.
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

    def log_odds(self, margins: Any) -> Any:
        return self.slope * (bend(margins, self.knee) - bend(self.midpoint, self.knee))

    def probabilities(self, margins: Any) -> Any:
        return np.exp(-np.logaddexp(0.0, -self.log_odds(margins)))

    def with_rows(self, margins: np.ndarray, weights: np.ndarray, has: np.ndarray) -> "Calibration":
        """With more labelled rows, which the solution has not seen. `has` marks the positives."""
        lines = np.column_stack(
            [weights * ~has * self.negative_weight, weights * has * self.positive_weight]
        )
        before = self.bins[:, NEGATIVES].sum()
        bins = _with_margins(self.bins, margins, lines)
        total, positives = bins[:, [NEGATIVES, POSITIVES]].sum(axis=0).tolist()
        mean = (before * self.mean + lines[:, 0] @ margins) / total
        squares = before * (self.variance + (self.mean - mean) ** 2)
        variance = (squares + lines[:, 0] @ (margins - mean) ** 2) / total
        counted = positives / (positives + total * self.positive_weight / self.negative_weight)
        prior = self.prior if self.is_prior_given else counted
        spread = self.knee / KNEE if self.knee < np.inf else math.sqrt(variance) or 1.0
        slope, midpoint, knee = _fit_log_odds(
            bins, positives / self.positive_resolution, prior, spread, self.knee
        )
        odds: dict[str, Any] = {"prior": prior, "slope": slope, "midpoint": midpoint, "knee": knee}
        return replace(self, bins=bins, mean=mean, variance=variance, **odds)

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

    def quantile(self, share: float) -> float:
        order = self.margins.argsort()
        below = self.weights[order].cumsum()
        return float(self.margins[order[below.searchsorted(share * below[-1])]])

    def share_above(self, cut: float) -> float:
        return float(self.weights[self.margins > cut].sum() / self.weights.sum())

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


def is_hand_picked(negatives: Scored, positives: Scored, sample: Scored, ratio: float) -> bool:
    """Whether labelled rows score higher than so many rows drawn from the background would.

    They are compared with its sample above the median positive, and in its own top tenth. `ratio`
    is as in `make_calibration`.
    """
    rows = Scored(
        np.r_[negatives.margins, positives.margins],
        np.r_[negatives.weights, positives.weights / ratio],
    )
    n_rows, n_sampled = (x.weights.sum() / (x.resolution or 1.0) for x in (negatives, sample))
    n_rows += positives.weights.sum() / positives.resolution
    for cut in positives.quantile(0.5), sample.quantile(0.9):
        found = rows.share_above(cut)
        # The sample lacks its copies of the positives.
        known = positives.weights[positives.margins > cut].sum() / ratio / sample.weights.sum()
        usual = min(sample.share_above(cut) + known, 1.0)
        both = (n_rows * found + n_sampled * usual) / (n_rows + n_sampled)
        error = math.sqrt(max(both * (1 - both), 0.0) * (1 / n_rows + 1 / n_sampled))
        if found > max(_PICKED_RATIO * usual, usual + _PICKED_ERRORS * error):
            return True
    return False


def make_calibration(
    negatives: Scored,
    positives: Scored,
    prior: float | None,
    *,
    ratio: float = 1.0,
    hides_positives: bool = False,
    earlier_prior: float | None = None,
) -> Calibration:
    """Tally the margins and fit the sigmoid.

    The positives were weighted `ratio` times as much as the negatives. That is taken out again, so
    that probabilities are for the classes as they occur. `hides_positives` marks negatives that are
    merely unlabelled. `earlier_prior` was counted before, and stands in for a count of these rows.
    """
    total, mean, variance = loops.describe(*negatives.arrays)
    if total == 0.0:
        return Calibration.unlearnt(always=True)
    negative_resolution = negatives.resolution
    positive_resolution = positives.resolution
    positive_total = float(positives.weights.sum())
    n_positives = positive_total / positive_resolution

    # One wild margin must not crowd all the others into a single bin.
    sizes = np.abs(positives.margins)
    place = len(sizes) * 9 // 10
    sizes.partition(place)
    typical = float(sizes[place])
    centre = mean
    spread = math.sqrt(variance)
    if spread > 10 * typical > 0:
        tamed = replace(negatives, margins=negatives.margins.clip(-10 * typical, 10 * typical))
        _, centre, square = loops.describe(*tamed.arrays)
        spread = math.sqrt(square)
    spread = max(spread, 1e-3 * typical) or 1.0
    bins = _EMPTY.copy()
    lines = np.empty(512, np.int64)
    loops.add_to_histogram(*negatives.arrays, centre, spread, NEGATIVES, bins, lines)
    loops.add_to_histogram(*positives.arrays, centre, spread, POSITIVES, bins, lines)
    bins = bins.compress(bins[:-1, LOWEST] <= bins[:-1, HIGHEST], axis=0)

    for_odds = bins
    is_prior_given = prior is not None
    hidden = 0.0
    counted = earlier_prior or positive_total / (positive_total + total * ratio)
    if hides_positives and negative_resolution:
        scores = bend(bins[:, [LOWEST, HIGHEST]].mean(axis=1) - centre, KNEE * spread) / spread
        counts = bins[:, NEGATIVES] / negative_resolution, bins[:, POSITIVES] / positive_resolution
        hidden, cautious = estimate_share(scores, *counts, counted)
        if share := prior or hidden:
            for_odds = without_hidden_positives(bins, share)
        # An estimate also counts the negatives that resemble the examples, so no rate rests on one.
        if prior is not None and (surely_hidden := min(cautious, prior - counted)) > 0:
            bins = without_hidden_positives(bins, surely_hidden, MOST_HIDDEN)
    prior = prior or hidden or counted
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
        cost_shift=cost_shift,
    )
