"""The two-class SVM as a Gaussian process with covariance RBF + 1.

    ln Q(Y|X) = n ln k(C) + ln Z,   and with the normaliser   ln P(Y|X) = ln Q(Y|X) - ln N(X)

Candidates are ranked by the smoothed Laplace value, which classifies better than the more exact
one from expectation propagation. The winner's evidence is then computed by the latter.
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize_scalar

from fastmoc.evidence.annealing import log_label_normalizers
from fastmoc.evidence.dual import find_mode, mode_path
from fastmoc.evidence.laplace import laplace_log_z
from fastmoc.evidence.likelihood import label_log_odds, log_label_constant
from fastmoc.evidence.propagation import propagated_log_z
from fastmoc.evidence.rows import rbf

MAX_ROWS = 5000
MAX_NORMALIZED_ROWS = 1000
C_GRID = 2.0 ** np.arange(-2, 6)
#: In units of 1/(the sum of the columns' variances).
GAMMA_GRID = 2.0 ** np.arange(-3, 5)

_FOLDS = 5
_SHARPNESS_RANGE = (1e-3, 32.0)


@dataclass(frozen=True)
class TwoClassChoice:
    """The best candidate, its dual solution, and the evidence of all of them."""

    gamma: float
    C: float
    alpha: np.ndarray
    sharpness: float
    log_evidence: float
    grid: dict[str, np.ndarray]


def _signed_gram(distances: np.ndarray, signs: np.ndarray, gamma: float) -> np.ndarray:
    gram = rbf(distances, gamma)
    gram += 1
    gram *= signs
    gram *= signs[:, None]
    return gram


def _fit_sharpness(gram: np.ndarray, signs: np.ndarray, weights: np.ndarray, C: float) -> float:
    """The likelihood's constant c that best predicts the labels of held-out rows.

    The kernel (C/c) K with cost c has the same mode as K with cost C, so c is free. Taking c = C
    is very overconfident when C is large.
    """
    # Lay the rows end to end, class by class, and deal that length out to the folds one count at
    # a time. A repeated row is then held out a copy at a time, and the folds are stratified.
    order, unit = np.argsort(signs, kind="stable"), min(weights.mean(), 1.0)
    laps, position = np.divmod(np.insert(np.cumsum(weights[order]), 0, 0) / unit, _FOLDS)
    held, margins = np.empty((2, _FOLDS, len(weights)))
    for fold in range(_FOLDS):
        held[fold, order] = unit * np.diff(laps + np.clip(position - fold, 0, 1))
        margins[fold] = find_mode(gram, C * np.maximum(weights - held[fold], 0)).margins
    # One imagined mistake keeps c finite on separable data.
    doubt = unit / (weights.sum() + 2 * unit)
    odds, held = label_log_odds(margins[held > 0], 1.0), held[held > 0]

    def loss(log_c: float) -> float:
        scaled = np.exp(log_c) * odds
        return held @ (np.logaddexp(0, -scaled) + doubt * scaled)

    return float(np.exp(minimize_scalar(loss, bounds=np.log(_SHARPNESS_RANGE)).x))


def choose_two_class(
    distances: np.ndarray,
    signs: np.ndarray,
    weights: np.ndarray,
    gammas: np.ndarray,
    Cs: np.ndarray,
    normalizer_seed: int | None,
) -> TwoClassChoice:
    """Search all pairs of `gammas` and increasing `Cs`, with N(X) if it is given a seed."""
    log_z, log_n = np.zeros((2, len(gammas), len(Cs)))
    modes = []
    for row, gamma in enumerate(gammas):
        gram = _signed_gram(distances, signs, gamma)
        modes.append(list(mode_path(gram, weights, Cs)))
        log_z[row] = [laplace_log_z(gram, mode) for mode in modes[row]]
        if normalizer_seed is not None:
            log_n[row] = log_label_normalizers(np.abs(gram), weights, Cs, normalizer_seed)
        del gram
    constants = weights.sum() * np.array([log_label_constant(C) for C in Cs]) - log_n
    scores = log_z + constants
    row, column = np.unravel_index(scores.argmax(), scores.shape)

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
        sharpness=_fit_sharpness(gram, signs, weights, Cs[column]),
        log_evidence=float(propagated_log_z(gram, mode) + constants[row, column]),
        grid=grid,
    )
