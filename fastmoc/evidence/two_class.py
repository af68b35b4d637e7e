"""The two-class SVM as a Gaussian process with covariance RBF + 1.

    ln Q(Y|X) = n ln k(C) + ln Z,   and with the normaliser   ln P(Y|X) = ln Q(Y|X) - ln N(X)

Candidates are ranked by the smoothed Laplace value of ln Z, which picks better classifiers than
the more exact one from expectation propagation. The latter then gives the winner's evidence.
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import expit, logsumexp, softmax

from fastmoc.evidence.posterior import (
    find_mode,
    label_log_odds,
    laplace_log_z,
    log_label_constant,
    log_labelled,
    mode_path,
    prior_factor,
    propagated_log_z,
)
from fastmoc.evidence.rbf import (
    Array,
    ColumnScaling,
    ColumnStatistics,
    count_observations,
    merge_near_copies,
    rbf,
    squared_distances,
    unit_gamma,
)

MAX_ROWS = 5000
MAX_NORMALIZED_ROWS = 1000
C_GRID = 2.0 ** np.arange(-2, 6)
#: In units of 1/(the sum of the columns' variances).
GAMMA_GRID = 2.0 ** np.arange(-3, 5)

_FOLDS = 5
_SHARPNESS_RANGE = (1e-3, 32.0)

_PARTICLES = 128
_LEAPFROG_STEPS = 5
_TARGET_ACCEPTANCE = 0.7
# Each step in C is as large as leaves this share of the particles effective.
_EFFECTIVE_SHARE = 0.9
# Larger relative steps would miss regions that gain probability where there are no particles yet.
_MAX_GROWTH = 0.07


@dataclass(frozen=True)
class TwoClassChoice:
    """The best candidate, its dual solution, and the evidence of all of them."""

    gamma: float
    C: float
    alpha: np.ndarray
    sharpness: float
    log_evidence: float
    grid: dict[str, np.ndarray]


@dataclass(frozen=True)
class TwoClassFit:
    """The chosen SVM. `support` numbers the `support_vectors` among the training rows."""

    choice: TwoClassChoice
    scaling: ColumnScaling
    support: np.ndarray
    support_vectors: Array
    dual_coef: np.ndarray


def fit_two_class(
    X: Array,
    data_rows: np.ndarray,
    signs: np.ndarray,
    weights: np.ndarray,
    *,
    gammas: np.ndarray | None,
    Cs: np.ndarray | None,
    normalizer_seed: int | None,
) -> TwoClassFit:
    """Fit on the distinct `data_rows` of X, which have these `signs` and `weights`.

    Candidates that are None are those of the default grid.
    """
    rows = X[data_rows]

    # A gamma that the caller gave applies to the columns as they are.
    statistics = ColumnStatistics.of(rows, weights)
    scaling = ColumnScaling.of(statistics.evened(), standardize=gammas is None)
    if gammas is None:
        gammas = GAMMA_GRID * unit_gamma(statistics.spread / scaling.scale)

    # A near-copy in another fold would make a held-out row look easy.
    distinct, weights = merge_near_copies(scaling.apply(rows), weights, signs)
    data_rows = data_rows[distinct]
    rows = rows[distinct]
    signs = signs[distinct]

    choice = choose_two_class(
        squared_distances(scaling.apply(rows)),
        signs,
        weights,
        count_observations(rows, weights),
        gammas,
        C_GRID if Cs is None else Cs,
        normalizer_seed,
    )
    support = np.flatnonzero(choice.alpha)
    return TwoClassFit(
        choice=choice,
        scaling=scaling,
        support=data_rows[support],
        support_vectors=rows[support],
        dual_coef=(signs * choice.alpha)[support],
    )


def _signed_gram(distances: np.ndarray, signs: np.ndarray, gamma: float) -> np.ndarray:
    gram = rbf(distances, gamma)
    gram += 1
    gram *= signs
    gram *= signs[:, None]
    return gram


def _fit_sharpness(
    gram: np.ndarray, signs: np.ndarray, weights: np.ndarray, counts: np.ndarray, C: float
) -> float:
    """The likelihood's constant c that best predicts the labels of held-out rows.

    The kernel (C/c) K with cost c has the same mode as K with cost C, so c is free. Taking c = C
    is very overconfident when C is large.
    """
    # Observations go to the folds in turn, class by class. A row that stands for several of them
    # is split among the folds, and any other is held out with all its copies.
    order = np.argsort(signs, kind="stable")
    n_before = np.insert(np.cumsum(counts[order]), 0, 0)
    laps, position = np.divmod(n_before, _FOLDS)
    held = np.empty((_FOLDS, len(weights)))
    margins = np.empty((_FOLDS, len(weights)))
    for fold in range(_FOLDS):
        held[fold, order] = np.diff(laps + np.clip(position - fold, 0, 1))
        held[fold] *= weights / counts
        margins[fold] = find_mode(gram, C * np.maximum(weights - held[fold], 0)).margins

    # Laplace's rule of succession keeps c finite on separable data.
    smoothing = 1 / (counts.sum() + 2)
    odds = label_log_odds(margins[held > 0], 1.0)
    held = held[held > 0]

    def loss(log_c: float) -> float:
        scaled = np.exp(log_c) * odds
        return held @ (np.logaddexp(0, -scaled) + smoothing * scaled)

    return float(np.exp(minimize_scalar(loss, bounds=np.log(_SHARPNESS_RANGE)).x))


def choose_two_class(
    distances: np.ndarray,
    signs: np.ndarray,
    weights: np.ndarray,
    counts: np.ndarray,
    gammas: np.ndarray,
    Cs: np.ndarray,
    normalizer_seed: int | None,
) -> TwoClassChoice:
    """Search all pairs of `gammas` and increasing `Cs`, with N(X) if it is given a seed.

    `counts` are the rows' numbers of independent observations.
    """
    log_z = np.zeros((len(gammas), len(Cs)))
    log_n = np.zeros((len(gammas), len(Cs)))
    modes = []
    for row, gamma in enumerate(gammas):
        gram = _signed_gram(distances, signs, gamma)
        modes.append(list(mode_path(gram, weights, Cs)))
        log_z[row] = [laplace_log_z(gram, mode) for mode in modes[row]]
        if normalizer_seed is not None:
            log_n[row] = log_label_normalizers(np.abs(gram), weights, Cs, normalizer_seed)
        del gram  # Otherwise two would be in memory at once.
    constants = weights.sum() * np.array([log_label_constant(C) for C in Cs]) - log_n
    scores = log_z + constants
    row, column = np.unravel_index(scores.argmax(), scores.shape)

    # Only the best candidate gets the slower evidence, and a sharpness.
    gram = _signed_gram(distances, signs, gammas[row])
    mode = modes[row][column]
    grid = {
        "gamma": np.repeat(gammas, len(Cs)),
        "C": np.tile(Cs, len(gammas)),
        "log_evidence": scores.ravel(),
    }
    if normalizer_seed is not None:
        grid["log_normalizer"] = log_n.ravel()
    return TwoClassChoice(
        gamma=float(gammas[row]),
        C=float(Cs[column]),
        alpha=mode.alpha,
        sharpness=_fit_sharpness(gram, signs, weights, counts, Cs[column]),
        log_evidence=float(propagated_log_z(gram, mode) + constants[row, column]),
        grid=grid,
    )


def _labelled_slope(scores: np.ndarray, C: float) -> np.ndarray:
    """The derivative of `log_labelled`."""
    positive = expit(label_log_odds(scores, C))
    return C * (positive * (scores < 1) - (1 - positive) * (scores > -1))


def _hamiltonian_move(
    particles: np.ndarray,
    factor: np.ndarray,
    weights: np.ndarray,
    C: float,
    step: float,
    rng: np.random.Generator,
) -> float:
    """Make one Hamiltonian move of each particle, in place; return the share accepted."""
    scores = particles @ factor.T
    slope = _labelled_slope(scores, C)
    # The mass is the posterior's precision, which the likelihood raises with the prior variance.
    mass = 1 + np.mean(slope**2, axis=0) * weights @ factor**2

    def energy(position: np.ndarray, scores: np.ndarray, momentum: np.ndarray) -> np.ndarray:
        quadratic = (position**2 + momentum**2 / mass).sum(axis=1) / 2
        return quadratic - log_labelled(scores, C) @ weights

    position = particles.copy()
    momentum = rng.standard_normal(particles.shape) * np.sqrt(mass)
    before = energy(position, scores, momentum)

    # Leapfrog integration, in which the momentum starts and ends with half a step.
    steps = step * rng.uniform(0.5, 1.5, (len(particles), 1))
    momentum += steps / 2 * ((slope * weights) @ factor - position)
    for leap in range(1, _LEAPFROG_STEPS + 1):
        position += steps * momentum / mass
        scores = position @ factor.T
        force = (_labelled_slope(scores, C) * weights) @ factor - position
        momentum += steps * force / (2 if leap == _LEAPFROG_STEPS else 1)

    # Metropolis's rule corrects the error of the integration.
    accepted = energy(position, scores, momentum) - before < rng.exponential(size=len(particles))
    particles[accepted] = position[accepted]
    return float(accepted.mean())


def log_label_normalizers(
    kernel: np.ndarray, weights: np.ndarray, Cs: np.ndarray, seed: int
) -> np.ndarray:
    """ln N(X) at each of the increasing `Cs`, with row i counted `weights[i]` times.

    N(X) is the probability that every row gets a label. A row's factor peaks at both theta = 1
    and theta = -1, so no Gaussian fits the integrand, and it takes sequential Monte Carlo. At
    C = 0 the prior is exact. Particles go from there through rising C, so one run serves all `Cs`.
    """
    rng = np.random.default_rng(seed)
    factor = prior_factor(kernel)
    particles = rng.standard_normal((_PARTICLES, factor.shape[1]))
    results = np.empty(len(Cs))
    C = 0.0
    stride = 1 / weights.sum()
    step = 0.3
    total = 0.0
    for index, target in enumerate(Cs):
        while target > C:
            # Take the longest stride in C that leaves enough particles effective.
            scores = particles @ factor.T
            current = log_labelled(scores, C) @ weights
            stride = min(2 * stride, _MAX_GROWTH * max(C, 1))
            while True:
                following = min(C + stride, target)
                gains = log_labelled(scores, following) @ weights - current
                shares = softmax(gains)
                if _EFFECTIVE_SHARE * _PARTICLES * (shares @ shares) <= 1:
                    break
                stride = 0.7 * (following - C)
            C = following
            total += logsumexp(gains) - np.log(_PARTICLES)

            # Resample systematically, and then move the copies apart.
            positions = (np.arange(_PARTICLES) + rng.random()) / _PARTICLES
            particles = particles[np.searchsorted(np.cumsum(shares)[:-1], positions)]
            for _ in range(2):
                acceptance = _hamiltonian_move(particles, factor, weights, C, step, rng)
                step *= np.exp(acceptance - _TARGET_ACCEPTANCE)
        results[index] = total
    return results
