"""The RBF one-class SVM: its evidence, and its scores and threshold as an outlier detector.

Rows have density Q(x) exp(-C h(theta(x)))/N, where Q is a broad base distribution. libsvm's
solution, scaled to theta = 1 on its boundary, is the posterior's mode for every C, given the
prior variance that matches. So one fit serves all C:

    evidence = max over C of  ln Z - n ln N

N is the mean acceptance, under the Laplace posterior, of points drawn from Q.
"""

from collections.abc import Callable
from itertools import product

import numpy as np
from scipy import linalg, sparse
from scipy.special import ndtri
from scipy.stats import qmc
from sklearn.svm import OneClassSVM
from sklearn.utils import gen_batches

from fastmoc.evidence.posterior import Mode, curvature, log_acceptance, margin_rows, rescaled_log_z
from fastmoc.evidence.rbf import (
    Array,
    ColumnScaling,
    distance_batches,
    rbf,
    squared_distances,
    squared_norms,
    thin,
)

SELECTION_ROWS = 1000
NU_GRID = np.array([0.05, 0.1, 0.25, 0.5])
#: In units of 1/(the sum of the columns' variances).
GAMMA_GRID = 2.0 ** np.array([-4, -2, -1, 0, 1, 2, 3, 4, 5])

_C_GRID = 2.0 ** np.arange(7)
_BASE_POINTS = 1024
_COLUMNS_AT_ONCE = 512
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


def run_libsvm(
    X: Array,
    bounds: np.ndarray,
    nu: float,
    gamma: float | None = None,
    tol: float = 1e-3,
    max_steps: int = -1,
) -> tuple[np.ndarray, float, int]:
    """Solve  min a'Ka/2,  0 <= a <= bounds,  sum(a) = nu sum(bounds).

    K is the RBF kernel of X, or without `gamma`, X itself. Returns a, the offset and the steps.
    """
    if sparse.issparse(X):  # libsvm refuses 64-bit indices.
        X = sparse.csr_array((X.data, *sparse.safely_cast_index_arrays(X)), shape=X.shape)
    svm = OneClassSVM(
        nu=min(nu, 1 - 1e-9),  # At one, libsvm's offset is infinite.
        tol=tol,
        max_iter=max_steps,
        **({"kernel": "precomputed"} if gamma is None else {"gamma": gamma}),
    ).fit(X, sample_weight=bounds)
    alpha = np.zeros(len(bounds))
    alpha[svm.support_] = np.ones(1) @ svm.dual_coef_  # It is a sparse row if X is sparse.
    return alpha, float(svm.offset_[0]), int(svm.n_iter_)


def solve_one_class(
    X: Array, weights: np.ndarray, nu: float, gamma: float | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The coefficients a of theta = sum a_i k(x_i, .), and their upper bounds.

    Without `gamma`, X is the kernel matrix.
    """
    # libsvm's tolerance is absolute. These bounds keep its offset near 1 or above at any nu.
    bounds = weights / (nu * weights.mean())
    alpha, offset, _ = run_libsvm(X, bounds, nu, gamma)
    return alpha / offset, bounds / offset


def base_distances(
    X: Array, center: np.ndarray, spread: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Squared distances from points drawn from N(center, diag(spread^2)) to the rows of X.

    The points are made a few columns at a time, as wide ones would not fit in memory. The first
    block is a scrambled Sobol sequence; in more dimensions than that it has no advantage.
    """
    columns = np.flatnonzero(spread)
    by_column = X[:, columns].T
    if not isinstance(by_column, np.ndarray):
        by_column = by_column.tocsr()
    distances = np.zeros((X.shape[0], _BASE_POINTS))
    norms = np.zeros(_BASE_POINTS)
    for block in gen_batches(len(columns), _COLUMNS_AT_ONCE) if len(columns) else ():
        width = block.stop - block.start
        if block.start == 0:
            uniform = qmc.Sobol(width, rng=rng).random(_BASE_POINTS).T
            normal = ndtri(uniform + 2.0**-31)  # Half of Sobol's step keeps it off zero.
        else:
            normal = rng.standard_normal((width, _BASE_POINTS))
        points = center[columns[block], None] + spread[columns[block], None] * normal
        distances += by_column[block].T @ points
        norms += np.einsum("ij,ij->j", points, points)
    return np.maximum(norms[:, None] - 2 * distances.T + squared_norms(by_column.T), 0)


def one_class_evidence(
    kernel: np.ndarray, base_kernel: np.ndarray, weights: np.ndarray, nu: float, Cs: np.ndarray
) -> np.ndarray:
    """ln Z - n ln N at each of `Cs`. `base_kernel` has a row for each point drawn from Q."""
    alpha, bounds = solve_one_class(kernel, weights, nu)
    mode = Mode(alpha, bounds, kernel @ alpha)
    amplitudes = bounds[0] / weights[0] / Cs
    spectrum, vectors = linalg.eigh(curvature(kernel, mode), driver="evd", check_finite=False)
    spectrum = np.maximum(spectrum, 0)

    rows, r = margin_rows(mode)
    loadings = ((base_kernel[:, rows] * r) @ vectors) ** 2
    variances = amplitudes * (1 - loadings @ (1 / (amplitudes + spectrum[:, None])))
    accepted = np.exp(log_acceptance((base_kernel @ alpha)[:, None], variances, Cs))
    # Adding one accepted point keeps N above zero when every point misses the data.
    normalizers = (1 + accepted.sum(axis=0)) / (1 + len(accepted))
    return rescaled_log_z(mode, spectrum, amplitudes) - weights.sum() * np.log(normalizers)


def one_class_grid(
    distances: np.ndarray,
    to_base: np.ndarray,
    weights: np.ndarray,
    gammas: np.ndarray,
    nus: np.ndarray,
) -> dict[str, np.ndarray]:
    """The evidence of every pair of `gammas` and `nus`, and the C at which each attains it."""
    gamma_column, nu_column = np.array(list(product(gammas, nus))).T
    scores = np.array(
        [
            one_class_evidence(rbf(distances, gamma), rbf(to_base, gamma), weights, nu, _C_GRID)
            for gamma, nu in zip(gamma_column, nu_column, strict=True)
        ]
    )
    return {
        "gamma": gamma_column,
        "nu": nu_column,
        "C": _C_GRID[scores.argmax(axis=1)],
        "log_evidence": scores.max(axis=1),
    }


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
    for batch, terms in distance_batches(X, support):
        nearest = terms.argmin(axis=1)
        same = np.flatnonzero(terms[np.arange(len(terms)), nearest] <= same_within[nearest])
        terms *= -gamma
        terms += log_alpha
        if len(alpha) > 1:
            terms[same, nearest[same]] += log_others[nearest[same]]
        if is_left_out is not None:
            left_out = is_left_out(batch)
            has_others = (np.isfinite(terms) & ~left_out).any(axis=1, keepdims=True)
            terms[left_out & has_others] = -np.inf
        largest = terms.max(axis=1)
        np.subtract(largest[:, None], terms, out=terms)
        result[batch] = largest + np.log(rbf(terms, 1.0).sum(axis=1))
    return result


def find_copy_radius(X: Array) -> float:
    """The squared distance below which a row is another one, slightly altered."""
    if X.shape[0] < 2:
        return 0.0
    probes = X[:: -(-X.shape[0] // _PROBE_ROWS)]
    nearest = [np.partition(block, 1)[:, 1] for _, block in distance_batches(probes, X)]
    low, middle, high = np.quantile(np.concatenate(nearest), [0.25, 0.5, 0.75])
    # In few dimensions these distances vary widely, and a stranger may come very near by chance.
    return float(_COPY_RATIO * middle * (low / (high or 1.0)) ** 3)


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
    lags = np.unique(np.geomspace(1, longest, 30).astype(int)).tolist()
    return next((lag for lag in lags if distance(lag) >= _STRANGER_RATIO * far), longest)


def alarm_threshold(scores: np.ndarray, weights: np.ndarray, share: float) -> float:
    """A score with as much of the weight below it as `share` allows. Ties stay above it."""
    order = np.argsort(scores)
    below = np.searchsorted(np.cumsum(weights[order]), share * weights.sum() * (1 + _TIE), "right")
    middle = scores[order[max(below - 1, 0) : below + 1]].mean()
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
    kept = np.ones(len(weights), dtype=bool)
    if share > 0:
        sample, sample_weights = thin(weights, SELECTION_ROWS, rng)
        alpha, _ = solve_one_class(rbf(squared_distances(X[sample]), gamma), sample_weights, nu=0.5)
        support = sample[alpha > 0]
        scores = log_kernel_sum(X, X[support], alpha[alpha > 0], counts[support], gamma)
        is_core = scores >= alarm_threshold(scores, weights, share)
        outlying = np.flatnonzero(~is_core)
        for batch, distances in distance_batches(X[outlying], X) if len(outlying) else ():
            distances[np.arange(len(distances)), outlying[batch]] = np.inf
            to_core = distances[:, is_core].min(1)
            to_outlying = distances[:, outlying].min(1)
            kept[outlying[batch]] = to_core <= _GROUP_RATIO * to_outlying * (1 + _TIE)
    return np.flatnonzero(kept)
