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

from fastmoc.compiled import scores as loops
from fastmoc.compiled.scores import HIGHEST, LOWEST, NEGATIVES, POSITIVES, fit_sigmoid
from fastmoc.model.hidden import MOST_HIDDEN, estimate_share, without_hidden_positives

# The slope of a label whose margins are all the same.
_FLAT = 1e-3
# Past this many knees, unbending would give an intercept that swamps the scores.
_MAX_BEND = 10.0
# In standard deviations of the negatives. Anything from 2 to 5 did as well.
KNEE = 3.0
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
    if knee == math.inf:
        return bent
    return knee * math.sinh(min(max(bent / knee, -2 * _MAX_BEND), 2 * _MAX_BEND))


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


def _with_margins(
    bins: np.ndarray, margins: np.ndarray, as_negatives: np.ndarray, as_positives: np.ndarray
) -> np.ndarray:
    """Add each margin's two weights to its bin. One that is in none gets its own."""
    own_bins = (bins[:, LOWEST].searchsorted(margins, "right") - 1).clip(min=0)
    is_outside = (margins < bins[own_bins, LOWEST]) | (margins > bins[own_bins, HIGHEST])
    values, inverse = np.unique(margins[is_outside], return_inverse=True)
    own_bins[is_outside] = len(bins) + inverse
    bins = np.vstack([bins, np.outer(values, [1, 1, 0, 0])])
    bins[:, NEGATIVES] += np.bincount(own_bins, as_negatives, len(bins))
    bins[:, POSITIVES] += np.bincount(own_bins, as_positives, len(bins))
    return bins[bins[:, LOWEST].argsort()]


@dataclass(frozen=True)
class Calibration:
    """The margins of negatives and of held-out positives, and the sigmoid fitted to them.

    `bins` is their histogram in rising order, without its empty bins. `mean` and `variance` are
    the negatives'; unless `is_measured`, they are the background's model and the histogram's
    negatives are an assumed shape. An observation weight is that of one effective row.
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
    negative_observation_weight: float
    positive_observation_weight: float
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
        return float(self.bins[:, POSITIVES].sum()) / self.positive_observation_weight

    def log_odds(self, margins: Any) -> Any:
        return self.slope * (bend(margins, self.knee) - bend(self.midpoint, self.knee))

    def probabilities(self, margins: Any) -> Any:
        return np.exp(-np.logaddexp(0.0, -self.log_odds(margins)))

    def with_rows(
        self, margins: np.ndarray, weights: np.ndarray, has_label: np.ndarray
    ) -> "Calibration":
        """With more labelled rows, which the solution has not seen."""
        as_negatives = np.where(has_label, 0.0, weights * self.negative_weight)
        as_positives = np.where(has_label, weights * self.positive_weight, 0.0)
        bins = _with_margins(self.bins, margins, as_negatives, as_positives)
        total, positives = bins[:, [NEGATIVES, POSITIVES]].sum(axis=0).tolist()

        before = self.bins[:, NEGATIVES].sum()
        mean = (before * self.mean + as_negatives @ margins) / total
        squares = before * (self.variance + (self.mean - mean) ** 2)
        variance = (squares + as_negatives @ (margins - mean) ** 2) / total

        counted = positives / (positives + total * self.positive_weight / self.negative_weight)
        prior = self.prior if self.is_prior_given else counted
        spread = self.knee / KNEE if self.knee < np.inf else math.sqrt(variance) or 1.0
        n_positives = positives / self.positive_observation_weight
        slope, midpoint, knee = _fit_log_odds(bins, n_positives, prior, spread, self.knee)
        moved = replace(self, bins=bins, mean=mean, variance=variance, prior=prior)
        return replace(moved, slope=slope, midpoint=midpoint, knee=knee)

    def without_knee(self) -> "Calibration":
        """With log-odds linear in the margin, as competing classes need theirs to be."""
        if self.knee == np.inf:
            return self
        return self._refitted(self.knee / KNEE)

    def against_the_rest(self) -> "Calibration":
        """A competing class's own sigmoid, as it was before the softmax."""
        return self._refitted(math.sqrt(self.variance) or 1.0)

    def _refitted(self, spread: float) -> "Calibration":
        slope, midpoint, knee = _fit_log_odds(
            self.bins, self.n_positives, self.prior, spread, np.inf
        )
        return replace(self, slope=slope, midpoint=midpoint, knee=knee)

    @classmethod
    def unlearnt(cls, *, always: bool) -> "Calibration":
        """For a label with no positives, which is never predicted, or with no negatives."""
        midpoint = -_NEVER if always else _NEVER
        return cls(np.zeros((0, 4)), 0.0, 0.0, False, 1.0, 1.0, float(always), 1.0, midpoint)


@dataclass(frozen=True)
class Scored:
    """Margins with their weights.

    `observation_weight` is the weight of one effective observation. Zero marks margins that are
    assumed and not measured.
    """

    margins: np.ndarray
    weights: np.ndarray
    observation_weight: float = 1.0

    @property
    def is_measured(self) -> bool:
        return self.observation_weight > 0

    @property
    def n_observed(self) -> float:
        """Their effective number."""
        return float(self.weights.sum()) / self.observation_weight if self.is_measured else 0.0

    def negated(self) -> "Scored":
        return replace(self, margins=-self.margins)

    def times(self, multiple: float) -> "Scored":
        """The same observations under weights that are so many times as large."""
        return Scored(self.margins, self.weights * multiple, self.observation_weight * multiple)

    def joined(self, other: "Scored") -> "Scored":
        margins = np.concatenate([self.margins, other.margins])
        return replace(self, margins=margins, weights=np.concatenate([self.weights, other.weights]))

    def quantile(self, share: float) -> float:
        order = self.margins.argsort()
        below = self.weights[order].cumsum()
        return float(self.margins[order[below.searchsorted(share * below[-1])]])

    def share_above(self, cut: float) -> float:
        return float(self.weights[self.margins > cut].sum() / self.weights.sum())


def assumed_negatives(variance: float, total: float) -> Scored:
    """Laplace margins, for want of rows: real ones have far heavier tails than a Gaussian."""
    distances = np.linspace(-10, 20, 301)
    weights = np.exp(-np.sqrt(2) * np.abs(distances))
    return Scored(distances * np.sqrt(variance), weights * (total / weights.sum()), 0.0)


def kish_weight(weights: np.ndarray) -> float:
    """The weight of one effective observation, which is their total over Kish's sample size."""
    total = np.add.reduce(weights)
    return float(weights @ (weights / total)) if total else 1.0


@dataclass(frozen=True)
class RowWeight:
    """Kish's weight of some rows, and their `least` weight if whole numbers count repeats."""

    kish: float
    least: float | None

    @classmethod
    def of(cls, weights: np.ndarray) -> "RowWeight":
        kish = float(weights @ weights / (weights.sum() or 1.0))
        are_counts = kish > 1 and (weights == weights.round()).all()
        return cls(kish, float(weights[weights > 0].min()) if are_counts else None)

    def observation_weight(self, *, discrete: bool) -> float:
        """In discrete data even a large count is of separate observations."""
        if self.least is not None and (discrete or self.kish <= _MAX_COUNT):
            return self.least
        return self.kish


def is_hand_picked(negatives: Scored, positives: Scored, sample: Scored, ratio: float) -> bool:
    """Whether labelled rows score higher than so many rows drawn from the background would.

    They are compared with its sample above the median positive, and in its own top tenth. `ratio`
    is as in `make_calibration`.
    """
    rows = negatives.joined(positives.times(1 / ratio))
    n_rows = negatives.n_observed + positives.n_observed
    n_sampled = sample.n_observed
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
    **origin: Any,
) -> Calibration:
    """Tally the margins and fit the sigmoid.

    The positives were weighted `ratio` times as much as the negatives. That is taken out again, so
    that probabilities are for the classes as they occur. `hides_positives` marks negatives that are
    merely unlabelled. `earlier_prior` was counted before, and stands in for a count of these rows.
    `origin` has the fields that only say how the label was trained.
    """
    bins, total, mean, variance, centre, spread, positive_total = loops.tally(
        negatives.margins, negatives.weights, positives.margins, positives.weights
    )
    bins = bins.copy()  # The rest of their array is far larger.
    if total == 0.0:
        return replace(Calibration.unlearnt(always=True), **origin)

    # The share of positives is given, or else estimated in a sample, or else counted.
    counted = earlier_prior or positive_total / (positive_total + total * ratio)
    is_prior_given = prior is not None
    for_odds = bins
    hidden = 0.0
    if hides_positives and negatives.is_measured:
        scores = bend(bins[:, [LOWEST, HIGHEST]].mean(axis=1) - centre, KNEE * spread) / spread
        in_sample = bins[:, NEGATIVES] / negatives.observation_weight
        in_positives = bins[:, POSITIVES] / positives.observation_weight
        hidden, cautious = estimate_share(scores, in_sample, in_positives, counted)
        if share := prior or hidden:
            for_odds = without_hidden_positives(bins, share)
        # An estimate also counts the negatives that resemble the examples, so no rate rests on one.
        surely_hidden = 0.0 if prior is None else min(cautious, prior - counted)
        if surely_hidden > 0:
            bins = without_hidden_positives(bins, surely_hidden, MOST_HIDDEN)
    prior = prior or hidden or counted

    # Class weights are the costs of mistakes, so they move the default cut and no probability.
    n_positives = positive_total / positives.observation_weight
    fit = partial(_fit_log_odds, for_odds, n_positives, spread=spread, knee=KNEE * spread)
    slope, midpoint, knee = fit(prior)
    cost_shift = 0.0
    if ratio != 1 and not is_prior_given:
        _, weighted_midpoint, _ = fit(prior * ratio / (prior * ratio + 1 - prior))
        cost_shift = weighted_midpoint - midpoint
    return Calibration(
        bins=bins,
        mean=mean,
        variance=variance,
        is_measured=negatives.is_measured,
        negative_observation_weight=negatives.observation_weight,
        positive_observation_weight=positives.observation_weight,
        prior=prior,
        slope=slope,
        midpoint=midpoint,
        knee=knee,
        is_prior_given=is_prior_given,
        cost_shift=cost_shift,
        **origin,
    )
