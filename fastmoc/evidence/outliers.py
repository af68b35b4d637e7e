"""What a narrow kernel needs to serve as an outlier detector: trimming, scores, a threshold."""

import numpy as np

from fastmoc.evidence.one_class import SELECTION_ROWS, solve_one_class
from fastmoc.evidence.rows import (
    Rows,
    distance_batches,
    rbf,
    squared_distances,
    squared_norms,
    thin,
)

# A suspect is dropped when the core is this many times as far as a fellow, in squared distance.
_GROUP_RATIO = 1.5
# Rows this close, for their squared norm, differ by rounding alone.
_SAME_ROW = 1e-12
_TIE = 1e-9


def log_theta(
    X: Rows, support: Rows, alpha: np.ndarray, counts: np.ndarray, gamma: float
) -> np.ndarray:
    """ln sum alpha_i k(x_i, x) for each row x, which ranks far rows where the sum underflows.

    A row that is itself a support vector gets no credit from one of that vector's `counts`
    copies. Otherwise training rows would outscore new ones, and set too high a threshold.
    """
    log_alpha, same_within = np.log(alpha), _SAME_ROW * squared_norms(support)
    with np.errstate(divide="ignore"):
        log_others = np.log(1 - 1 / np.maximum(counts, 1))
    result = np.empty(X.shape[0])
    for batch, terms in distance_batches(X, support):
        nearest = terms.argmin(axis=1)
        same = np.flatnonzero(terms[np.arange(len(terms)), nearest] <= same_within[nearest])
        terms *= -gamma
        terms += log_alpha
        if len(alpha) > 1:
            terms[same, nearest[same]] += log_others[nearest[same]]
        largest = terms.max(axis=1)
        np.subtract(largest[:, None], terms, out=terms)
        result[batch] = largest + np.log(rbf(terms, 1.0).sum(axis=1))
    return result


def alarm_threshold(scores: np.ndarray, weights: np.ndarray, share: float) -> float:
    """A score with as much of the weight below it as `share` allows. Ties stay above it."""
    order = np.argsort(scores)
    below = np.searchsorted(np.cumsum(weights[order]), share * weights.sum() * (1 + _TIE), "right")
    middle = scores[order[max(below - 1, 0) : below + 1]].mean()
    return float(middle - _TIE * (1 + abs(middle)))


def untrimmed_rows(
    X: Rows, weights: np.ndarray, share: float, gamma: float, rng: np.random.Generator
) -> np.ndarray:
    """The indices of the rows left once outlying groups are dropped.

    Under a narrow kernel a few similar anomalies vouch for each other. A wide kernel, `gamma`,
    sees through them, so it names a `share` of the rows as suspects. Those that lie nearer to
    another suspect than to the rest are dropped. The ragged edge of normal data mostly stays.
    """
    kept = np.ones(len(weights), dtype=bool)
    if share > 0:
        sample, counts = thin(weights, SELECTION_ROWS, rng)
        alpha, _ = solve_one_class(rbf(squared_distances(X[sample]), gamma), counts, nu=0.5)
        support = alpha > 0
        scores = log_theta(X, X[sample[support]], alpha[support], counts[support], gamma)
        is_core = scores >= alarm_threshold(scores, weights, share)
        suspects = np.flatnonzero(~is_core)
        for batch, distances in distance_batches(X[suspects], X) if len(suspects) else ():
            distances[np.arange(len(distances)), suspects[batch]] = np.inf
            to_core, to_fellow = distances[:, is_core].min(1), distances[:, suspects].min(1)
            kept[suspects[batch]] = to_core <= _GROUP_RATIO * to_fellow * (1 + _TIE)
    return np.flatnonzero(kept)
