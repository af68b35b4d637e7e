"""How one label's margins are distributed: all that thresholds and probabilities need."""

from dataclasses import dataclass, replace

import numpy as np

from fastmoc.compiled import read_only
from fastmoc.compiled import scores as loops
from fastmoc.compiled.scores import HIGHEST, LOWEST, N_BINS, NEGATIVES, POSITIVES
from fastmoc.decision.sigmoid import KNEE, calibrate, without_hidden_positives

_EMPTY = np.tile([np.inf, -np.inf, 0.0, 0.0], (N_BINS, 1))
# The margin at which a label that cannot be learnt would have even odds.
_NEVER = 36.0


@dataclass(frozen=True)
class Calibration:
    """The margins of negatives and of held-out positives, and the sigmoid fitted to them.

    `bins` is their histogram in rising order, without its empty bins. `mean` and `variance` are
    the negatives'; unless `is_measured`, they are the background's model and the histogram's
    negatives are an assumed shape. The least weights are those of one observed row. `slope`,
    `midpoint` and `knee` give the log-odds of a margin, as `sigmoid` defines them.
    """

    bins: np.ndarray
    mean: float
    variance: float
    is_measured: bool
    min_negative_weight: float
    min_positive_weight: float
    prior: float
    slope: float
    midpoint: float
    knee: float = np.inf

    def straightened(self) -> "Calibration":
        """With log-odds linear in the margin, as competing classes need theirs to be."""
        if self.knee == np.inf:
            return self
        slope, midpoint, knee = calibrate(self.bins, self.prior, self.knee / KNEE, np.inf)
        return replace(self, slope=slope, midpoint=midpoint, knee=knee)

    @classmethod
    def unlearnt(cls, *, always: bool) -> "Calibration":
        """For a label with no positives, which is never predicted, or with no negatives."""
        midpoint = -_NEVER if always else _NEVER
        return cls(_EMPTY[:0], 0.0, 0.0, False, 1.0, 1.0, float(always), 1.0, midpoint)


def least_weight(weights: np.ndarray) -> float:
    """The weight of one observed row: the least that is not zero."""
    return float(weights.min(where=weights > 0, initial=np.inf))


@dataclass(frozen=True)
class Scored:
    """Margins with their weights. A NaN margin does not count."""

    margins: np.ndarray
    weights: np.ndarray
    min_weight: float

    @classmethod
    def of(cls, margins: np.ndarray, weights: np.ndarray) -> "Scored":
        return cls(margins, weights, least_weight(weights))

    @property
    def arrays(self) -> tuple[np.ndarray, np.ndarray]:
        return read_only(self.margins), read_only(self.weights)


def assumed_negatives(variance: float, total: float) -> Scored:
    """Laplace margins, for want of rows: real ones have far heavier tails than a Gaussian."""
    distances = np.linspace(-10, 20, 301)
    weights = np.exp(-np.sqrt(2) * np.abs(distances))
    return Scored(distances * np.sqrt(variance), weights * (total / weights.sum()), 0.0)


def held_out(margins: np.ndarray, own: np.ndarray) -> np.ndarray:
    """Estimate each distinct positive's margin had it been left out of training."""
    n_positives = len(margins)
    if n_positives == 1:  # Nothing would be left. Halfway to the negatives is the neutral guess.
        return margins / 2
    return (margins - own) * (n_positives / (n_positives - 1))


def make_calibration(
    negatives: Scored, positives: Scored, prior: float | None, *, may_hide_positives: bool = False
) -> Calibration:
    """Tally and calibrate. `may_hide_positives` marks negatives that are merely unlabelled."""
    total, mean, variance = loops.describe(*negatives.arrays)
    if total == 0.0:
        return Calibration.unlearnt(always=True)
    spread = float(max(variance**0.5, 1e-3 * np.abs(positives.margins).max())) or 1.0
    bins = _EMPTY.copy()
    loops.add_to_histogram(*negatives.arrays, mean, spread, NEGATIVES, bins)
    loops.add_to_histogram(*positives.arrays, mean, spread, POSITIVES, bins)
    bins = bins.compress(bins[:, LOWEST] <= bins[:, HIGHEST], axis=0)

    for_odds = bins
    if prior is None:
        n_positives = float(positives.weights.sum())
        prior = n_positives / (n_positives + total)
    elif may_hide_positives:
        for_odds = without_hidden_positives(bins, prior)
    slope, midpoint, knee = calibrate(for_odds, prior, spread, KNEE * spread)
    is_measured = negatives.min_weight > 0
    return Calibration(
        bins,
        mean,
        variance,
        is_measured,
        negatives.min_weight,
        positives.min_weight,
        prior,
        slope,
        midpoint,
        knee,
    )
