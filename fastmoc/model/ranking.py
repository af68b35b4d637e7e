"""Measures of a ranking: that of the rows for one label, and that of the labels for each row."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse


def _weight_above(scores: np.ndarray, weights: np.ndarray, cuts: np.ndarray) -> np.ndarray:
    """The weight at or above each cut, and the weight strictly above it."""
    if weights.min() == weights.max():  # Sorting values alone is several times faster.
        scores = np.sort(scores.compress(scores >= cuts.min()))
        places = np.array([scores.searchsorted(cuts, side) for side in ("left", "right")])
        return (len(scores) - places) * weights[0]
    order = scores.argsort()
    scores = scores[order]
    tail = np.append(weights[order][::-1].cumsum()[::-1], 0.0)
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
        cuts = scores[members]
        own = weights[members]
        return cls(
            own, _weight_above(scores, weights, cuts), _weight_above(cuts, own, cuts), weights.sum()
        )

    def roc_auc(self) -> float:
        outranking = (self.rows_above - self.positives_above).mean(axis=0)
        return 1 - np.average(outranking, weights=self.weights) / (self.total - self.weights.sum())

    def average_precision(self) -> float:
        return np.average(self.positives_above[0] / self.rows_above[0], weights=self.weights)


@dataclass(frozen=True)
class TopLabels:
    """The `gains` of each row's places, and the `best` that its true labels could give there.

    `counts` has each row's number of true labels. Where labels have weights, a measure is divided
    by that of the best ranking.
    """

    gains: np.ndarray
    best: np.ndarray
    counts: np.ndarray
    k: int
    is_weighted: bool

    @classmethod
    def of(
        cls, truth: sparse.csr_array, top: np.ndarray, k: int, weights: np.ndarray | None = None
    ) -> "TopLabels":
        """`top` has columns of `truth`, which stores only its ones, and -1 for an empty place."""
        counts = np.diff(truth.indptr)
        width = truth.shape[1]
        rows = np.arange(len(top)).repeat(counts)
        cells = np.arange(len(top))[:, None] * width + top
        gains = (np.isin(cells, rows * width + truth.indices) & (top >= 0)).astype(float)
        values = np.ones(len(rows)) if weights is None else weights[truth.indices]
        places = np.arange(len(rows)) - truth.indptr[rows]
        best = np.zeros((len(top), min(k, counts.max())))
        fits = places < k
        best[rows[fits], places[fits]] = values[np.lexsort((-values, rows))][fits]
        gains = gains if weights is None else gains * weights[top]
        return cls(gains, best, counts, k, weights is not None)

    @classmethod
    def of_hits(cls, hits: np.ndarray, counts: np.ndarray) -> "TopLabels":
        """`hits` marks the places that hold a true label."""
        k = hits.shape[1]
        return cls(
            hits.astype(float), (np.arange(k) < counts[:, None]).astype(float), counts, k, False
        )

    def _mean(self, divisors: np.ndarray, discounts: bool = False) -> float:
        def total(gains: np.ndarray) -> float:
            sums = gains @ _discounts(gains.shape[1]) if discounts else gains.sum(axis=1)
            return float(np.divide(sums, divisors, out=0.0 * sums, where=divisors > 0).sum())

        if self.is_weighted:
            return total(self.gains) / (total(self.best) or 1.0)
        return total(self.gains) / len(divisors)

    def precision(self) -> float:
        return self._mean(np.full(len(self.counts), self.k))

    def recall(self) -> float:
        return self._mean(self.counts)

    def ndcg(self) -> float:
        return self._mean((self.best > 0) @ _discounts(self.best.shape[1]), discounts=True)


def _discounts(n_places: int) -> np.ndarray:
    return 1 / np.log2(np.arange(n_places) + 2)
