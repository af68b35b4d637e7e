"""The two-class SVM as a Gaussian process with covariance RBF + 1.

    ln Q(Y|X) = n ln k(C) + ln Z,   and with the normaliser   ln P(Y|X) = ln Q(Y|X) - ln N(X)

Candidates are ranked by the smoothed Laplace value of ln Z, which picks better classifiers than
the more exact one from expectation propagation. The latter then gives the winner's evidence.
N(X) is the probability that every row gets a label, and is estimated by sequential Monte Carlo.

Covariance sK with cost C/s gives the same classifier for every s, but other probabilities. With C
itself they would be wildly overconfident whenever C is large, so their sharpness is fitted apart.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import expit, logsumexp, softmax

from fastmoc.evidence.gram import FEW_ROWS, LazyRows, SignedKernels
from fastmoc.evidence.low_rank import low_rank_log_z
from fastmoc.evidence.posterior import (
    Mode,
    find_mode,
    label_log_odds,
    log_label_constant,
    log_labelled,
    prior_factor,
    propagated_log_z,
)
from fastmoc.evidence.rbf import (
    Array,
    ColumnScaling,
    ColumnStatistics,
    count_observations,
    merge_near_copies,
    unit_gamma,
)
from fastmoc.evidence.search import Candidate, Grid, best_of

MAX_ROWS = 5000
MAX_NORMALIZED_ROWS = 1000
C_GRID = 2.0 ** np.arange(-2, 6)
#: In units of 1/(the sum of the columns' variances).
GAMMA_GRID = 2.0 ** np.arange(-3, 5)
# A gamma of one unit, and C = 2.
_CLIMB_FROM = Candidate(row=3, column=3)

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
    # The caller's own candidates are all tried, and so are those whose normalisers are paid for.
    may_climb = gammas is None and Cs is None and normalizer_seed is None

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
        SignedKernels(scaling.apply(rows), signs),
        signs,
        weights,
        count_observations(rows, weights),
        gammas,
        C_GRID if Cs is None else Cs,
        climb_from=_CLIMB_FROM if may_climb and len(signs) > FEW_ROWS else None,
        normalizer_seed=normalizer_seed,
    )
    support = np.flatnonzero(choice.alpha)
    return TwoClassFit(
        choice=choice,
        scaling=scaling,
        support=data_rows[support],
        support_vectors=rows[support],
        dual_coef=(signs * choice.alpha)[support],
    )


def _fit_sharpness(
    gram: LazyRows, signs: np.ndarray, weights: np.ndarray, counts: np.ndarray, mode: Mode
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
        costs = mode.costs * np.maximum(1 - held[fold] / weights, 0)
        alpha = np.minimum(mode.alpha, costs)
        margins[fold] = find_mode(gram, costs, Mode(alpha, costs, gram.times(alpha))).margins

    # Laplace's rule of succession keeps c finite on separable data.
    smoothing = 1 / (counts.sum() + 2)
    odds = label_log_odds(margins[held > 0], 1.0)
    held = held[held > 0]

    def loss(log_c: float) -> float:
        scaled = np.exp(log_c) * odds
        return held @ (np.logaddexp(0, -scaled) + smoothing * scaled)

    return float(np.exp(minimize_scalar(loss, bounds=np.log(_SHARPNESS_RANGE)).x))


def choose_two_class(
    kernels: SignedKernels,
    signs: np.ndarray,
    weights: np.ndarray,
    counts: np.ndarray,
    gammas: np.ndarray,
    Cs: np.ndarray,
    *,
    climb_from: Candidate | None,
    normalizer_seed: int | None,
) -> TwoClassChoice:
    """Search the pairs of `gammas` and increasing `Cs`, with N(X) if it is given a seed.

    All are tried unless there is one to climb from. `counts` are the rows' numbers of independent
    observations.
    """
    log_n = np.zeros((len(gammas), len(Cs)))
    if normalizer_seed is not None:
        for row, gamma in enumerate(gammas):
            kernel = np.abs(kernels.gram(gamma).whole())
            log_n[row] = log_label_normalizers(kernel, weights, Cs, normalizer_seed)
    constants = weights.sum() * np.array([log_label_constant(C) for C in Cs]) - log_n
    grid = Grid(kernels, weights, gammas, Cs, constants)
    trials = grid.try_all() if climb_from is None else grid.climb(climb_from)
    rows, columns = np.transpose([trial.candidate for trial in trials])
    table = {
        "gamma": gammas[rows],
        "C": Cs[columns],
        "log_evidence": np.array([trial.log_evidence for trial in trials]),
    }
    if normalizer_seed is not None:
        table["log_normalizer"] = log_n[rows, columns]

    # Only the best candidate gets the slower evidence, and a sharpness.
    best = best_of(trials)
    gamma = float(gammas[best.candidate.row])
    C = float(Cs[best.candidate.column])
    gram = kernels.gram(gamma)
    if len(gram) <= FEW_ROWS:
        log_z = propagated_log_z(gram, best.mode)
    else:
        log_z = low_rank_log_z(gram, best.mode, partial(kernels.quadratic, gamma))
    return TwoClassChoice(
        gamma=gamma,
        C=C,
        alpha=best.mode.alpha,
        sharpness=_fit_sharpness(gram, signs, weights, counts, best.mode),
        log_evidence=float(log_z + constants[best.candidate]),
        grid=table,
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
