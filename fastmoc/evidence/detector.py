"""The one-class SVM as an outlier detector: its fit, its scores and its threshold."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from fastmoc.evidence.one_class import (
    GAMMA_GRID,
    NU_GRID,
    base_distances,
    one_class_grid,
    solve_one_class,
)
from fastmoc.evidence.rbf import (
    Array,
    ColumnScaling,
    ColumnStatistics,
    count_observations,
    distance_batches,
    merge_near_copies,
    rbf,
    select_columns,
    squared_distances,
    squared_norms,
    thin,
    unit_gamma,
)

_SELECTION_ROWS = 1000
# An outlying row is trimmed if its squared distance to the other rows is this many times that to
# the nearest outlying one.
_GROUP_RATIO = 1.5
# Below this squared distance, relative to their squared norm, two rows differ only by rounding.
_SAME_ROW = 1e-12
_TIE = 1e-9
# A copy is within this share of the squared distance from a typical row to its nearest one.
_COPY_RATIO = 0.01
_PROBE_ROWS = 256
# Rows are a series if neighbours have under the first share of the squared distance of rows that
# are far apart. They are strangers once they have the second.
_SERIES_RATIO = 0.7
_STRANGER_RATIO = 0.9
_SERIES_ROWS = 1000


@dataclass(frozen=True)
class Detector:
    """What scores rows. `support` numbers the `support_vectors` among the training rows.

    Each vector has a coefficient in `alpha`, and stands for its `counts` of observations.
    """

    scaling: ColumnScaling
    gamma: float
    support: np.ndarray
    support_vectors: Array
    alpha: np.ndarray
    counts: np.ndarray
    copy_radius: float

    def score(
        self, X: Array, is_left_out: Callable[[slice], np.ndarray] | None = None
    ) -> np.ndarray:
        """The `log_kernel_sum` of rows that are not yet scaled."""
        return log_kernel_sum(
            self.scaling.apply(X),
            self.scaling.apply(self.support_vectors),
            self.alpha,
            self.counts,
            self.gamma,
            self.copy_radius,
            is_left_out,
        )

    def score_training_rows(self, X: Array, data_rows: np.ndarray, run: int) -> np.ndarray:
        """Score the rows numbered `data_rows`, without the vectors within `run` rows of each."""
        if run == 0:
            return self.score(X)
        return self.score(X, partial(self._is_near_in_time, data_rows, run))

    def _is_near_in_time(self, data_rows: np.ndarray, run: int, batch: slice) -> np.ndarray:
        is_near = np.abs(data_rows[batch, None] - self.support) < run
        return is_near & (self.counts <= 1)


@dataclass(frozen=True)
class DetectorFit:
    """The best candidate's detector and threshold, and the evidence of all candidates."""

    detector: Detector
    threshold: float
    nu: float
    C: float
    log_evidence: float
    grid: dict[str, np.ndarray]


def fit_detector(
    X: Array,
    data_rows: np.ndarray,
    weights: np.ndarray,
    *,
    gammas: np.ndarray | None,
    nus: np.ndarray | None,
    contamination: float,
    trim: float,
    standardize: bool,
    base_scale: float,
    max_samples: int,
    rng: np.random.Generator,
) -> DetectorFit:
    """Fit on the distinct `data_rows` of X, which have these `weights`.

    The parameters are those of `EvidenceOneClassSVM`, with None for "auto".
    """
    sample, weights = thin(weights, max_samples, rng)
    data_rows = data_rows[sample]
    rows = X[data_rows]

    # Scale the columns, so that none outweighs the others in a distance.
    statistics = ColumnStatistics.of(rows, weights)
    scaling = ColumnScaling.of(statistics.alert_to_change(), standardize)
    scaled = select_columns(scaling.apply(rows), statistics.columns)
    center = (statistics.mean - scaling.shift) / scaling.scale
    spread = statistics.spread / scaling.scale
    wide_gamma = unit_gamma(spread)

    # The evidence grows with the total weight, so copies would make it choose narrow kernels.
    distinct, weights = merge_near_copies(scaled, weights)
    data_rows = data_rows[distinct]
    rows = rows[distinct]
    scaled = scaled[distinct]
    counts = count_observations(rows, weights)
    weights = weights * (counts.sum() / weights.sum())

    kept = untrimmed_rows(scaled, weights, counts, trim, wide_gamma, rng)

    # Choose on a sample, as the evidence takes time that is cubic in the rows.
    sample, sample_weights = thin(weights[kept], _SELECTION_ROWS, rng)
    selection = scaled[kept[sample]]
    grid = one_class_grid(
        squared_distances(selection),
        base_distances(selection, center, base_scale * spread, rng),
        sample_weights,
        GAMMA_GRID * wide_gamma if gammas is None else gammas,
        NU_GRID if nus is None else nus,
    )
    best = grid["log_evidence"].argmax()
    gamma = float(grid["gamma"][best])
    nu = float(grid["nu"][best])

    # Fit the best candidate on all the rows that were kept.
    alpha, _ = solve_one_class(scaled[kept], weights[kept], nu, gamma)
    support = kept[alpha > 0]
    detector = Detector(
        scaling=scaling,
        gamma=gamma,
        support=data_rows[support],
        support_vectors=rows[support],
        alpha=alpha[alpha > 0],
        counts=counts[support],
        copy_radius=find_copy_radius(scaled),
    )

    # The trimmed rows count towards the threshold, since new rows will have their like.
    scores = detector.score_training_rows(rows, data_rows, run_length(X, scaling))
    return DetectorFit(
        detector=detector,
        threshold=alarm_threshold(scores, weights, contamination),
        nu=nu,
        C=float(grid["C"][best]),
        log_evidence=float(grid["log_evidence"][best]),
        grid=grid,
    )


def log_kernel_sum(
    X: Array,
    support: Array,
    alpha: np.ndarray,
    counts: np.ndarray,
    gamma: float,
    copy_radius: float = 0.0,
    is_left_out: Callable[[slice], np.ndarray] | None = None,
) -> np.ndarray:
    """ln sum alpha_i k(x_i, x) for each row x, which ranks far rows where the sum underflows.

    A row within the squared distance `copy_radius` of a support vector is scored without one of
    that vector's `counts` observations. Otherwise training rows would outscore new ones, and set
    too high a threshold. `is_left_out` marks further vectors that a span of rows must do without.
    """
    log_alpha = np.log(alpha)
    same_within = np.maximum(_SAME_ROW * squared_norms(support), copy_radius)
    with np.errstate(divide="ignore"):
        log_others = np.log(1 - 1 / np.maximum(counts, 1))
    result = np.empty(X.shape[0])
    for batch, distances in distance_batches(X, support):
        nearest = distances.argmin(axis=1)
        to_nearest = distances[np.arange(len(distances)), nearest]
        same = np.flatnonzero(to_nearest <= same_within[nearest])

        # The logarithm of each term is written over its distance.
        terms = distances
        terms *= -gamma
        terms += log_alpha
        if len(alpha) > 1:
            terms[same, nearest[same]] += log_others[nearest[same]]
        if is_left_out is not None:
            left_out = is_left_out(batch)
            has_others = (np.isfinite(terms) & ~left_out).any(axis=1, keepdims=True)
            terms[left_out & has_others] = -np.inf

        # Relative to the largest term, the sum cannot underflow.
        largest = terms.max(axis=1)
        np.subtract(largest[:, None], terms, out=terms)
        result[batch] = largest + np.log(rbf(terms, 1.0).sum(axis=1))
    return result


def find_copy_radius(X: Array) -> float:
    """The squared distance below which a row is another one, slightly altered."""
    if X.shape[0] < 2:
        return 0.0
    probes = X[:: math.ceil(X.shape[0] / _PROBE_ROWS)]
    nearest = [np.partition(block, 1)[:, 1] for _, block in distance_batches(probes, X)]
    low, middle, high = np.quantile(np.concatenate(nearest), [0.25, 0.5, 0.75])
    # In few dimensions these distances vary widely, and a stranger may come very near by chance.
    evenness = low / high if high else 0.0
    return float(_COPY_RATIO * middle * evenness**3)


def run_length(X: Array, scaling: ColumnScaling) -> int:
    """How many rows apart two rows of a series must be before they are strangers. 0 if no series.

    Rows that are merely sorted by kind are as alike at any such distance, and give 0 too.
    """
    longest = X.shape[0] // 10
    if longest < 4:
        return 0
    starts = np.unique(np.linspace(0, X.shape[0] - longest - 1, _SERIES_ROWS).astype(int))
    first = scaling.apply(X[starts])

    def distance(lag: int) -> float:
        return float(np.median(squared_norms(scaling.apply(X[starts + lag]) - first)))

    far = distance(longest)
    if distance(1) >= _SERIES_RATIO * far:
        return 0
    for lag in np.unique(np.geomspace(1, longest, 30).astype(int)).tolist():
        if distance(lag) >= _STRANGER_RATIO * far:
            return lag
    return longest


def alarm_threshold(scores: np.ndarray, weights: np.ndarray, share: float) -> float:
    """A score with as much of the weight below it as `share` allows. Ties stay above it."""
    order = np.argsort(scores)
    allowed = share * weights.sum() * (1 + _TIE)
    n_below = np.searchsorted(np.cumsum(weights[order]), allowed, "right")
    either_side = order[max(n_below - 1, 0) : n_below + 1]
    middle = scores[either_side].mean()
    return float(middle - _TIE * (1 + abs(middle)))


def untrimmed_rows(
    X: Array,
    weights: np.ndarray,
    counts: np.ndarray,
    share: float,
    gamma: float,
    rng: np.random.Generator,
) -> np.ndarray:
    """The indices of the rows left once outlying groups are dropped.

    Under a narrow kernel, a few similar anomalies make each other look normal. So the wide kernel
    `gamma` picks the most outlying `share` of the rows, and those that lie nearer to each other
    than to the rest are dropped. The scattered edge of normal data mostly stays.
    """
    if share == 0:
        return np.arange(len(weights))
    sample, sample_weights = thin(weights, _SELECTION_ROWS, rng)
    alpha, _ = solve_one_class(rbf(squared_distances(X[sample]), gamma), sample_weights, nu=0.5)
    support = sample[alpha > 0]
    scores = log_kernel_sum(X, X[support], alpha[alpha > 0], counts[support], gamma)
    is_core = scores >= alarm_threshold(scores, weights, share)
    outlying = np.flatnonzero(~is_core)
    if not len(outlying):
        return np.arange(len(weights))

    is_kept = np.ones(len(weights), dtype=bool)
    for batch, distances in distance_batches(X[outlying], X):
        # A row is not its own neighbour.
        distances[np.arange(len(distances)), outlying[batch]] = np.inf
        to_core = distances[:, is_core].min(1)
        to_outlying = distances[:, outlying].min(1)
        is_kept[outlying[batch]] = to_core <= _GROUP_RATIO * to_outlying * (1 + _TIE)
    return np.flatnonzero(is_kept)
