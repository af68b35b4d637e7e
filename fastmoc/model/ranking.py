"""AUC and average precision, from the weight of the rows above each positive."""

from dataclasses import dataclass

import numpy as np


def _weight_above(scores: np.ndarray, weights: np.ndarray, cuts: np.ndarray) -> np.ndarray:
    """The weight at or above each cut, and the weight strictly above it."""
    if weights.min() == weights.max():  # Sorting values alone is several times faster.
        scores = np.sort(scores.compress(scores >= cuts.min()))
        places = np.array([scores.searchsorted(cuts, side) for side in ("left", "right")])
        return (len(scores) - places) * weights[0]
    order = scores.argsort()
    scores, tail = scores[order], np.append(weights[order][::-1].cumsum()[::-1], 0.0)
    return tail[np.array([scores.searchsorted(cuts, side) for side in ("left", "right")])]


@dataclass(frozen=True)
class Ranking:
    """For each positive, the weight of all rows and of positives from its score up."""

    weights: np.ndarray
    rows_above: np.ndarray
    positives_above: np.ndarray
    total: float

    @classmethod
    def of(cls, scores: np.ndarray, weights: np.ndarray, members: np.ndarray) -> "Ranking":
        cuts, own = scores[members], weights[members]
        return cls(
            own, _weight_above(scores, weights, cuts), _weight_above(cuts, own, cuts), weights.sum()
        )

    def roc_auc(self) -> float:
        outranking = (self.rows_above - self.positives_above).mean(axis=0)
        return 1 - np.average(outranking, weights=self.weights) / (self.total - self.weights.sum())

    def average_precision(self) -> float:
        return np.average(self.positives_above[0] / self.rows_above[0], weights=self.weights)
