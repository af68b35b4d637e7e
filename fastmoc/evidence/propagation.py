"""Expectation propagation for  Z = E prod exp(-cost_i h(t_i)),  t ~ N(0, K).

Each factor is replaced by a Gaussian site, exp(-tau t^2/2 + eta t). A sweep moves all sites at
once towards the mean and variance that the true factor would give. With T = diag(sqrt(tau)),
its cost is that of factoring B = I + T K T.
"""

import warnings

import numpy as np
from scipy.linalg import blas, lapack
from sklearn.exceptions import ConvergenceWarning

from fastmoc.evidence.dual import Mode
from fastmoc.evidence.laplace import factor_with_identity, kinks, laplace_log_z
from fastmoc.evidence.likelihood import log_acceptance_parts

# Variances are read from diag(B^-1), which halves the work but takes a division by tau.
_MIN_PRECISION = 1e-8
_DAMPING = 0.9
_MEAN_STEPS = 3


class _Cavities:
    """Each margin's distribution without its own site, for fixed precisions `tau`."""

    def __init__(self, gram: np.ndarray, tau: np.ndarray) -> None:
        self.gram, self.root = gram, np.sqrt(tau)
        scaled = gram * self.root
        scaled *= self.root[:, None]
        factor = factor_with_identity(scaled)
        self.half_log_det = float(np.log(factor.diagonal()).sum())
        self.inverse, _ = lapack.dtrtri(factor, lower=1, overwrite_c=1)
        diagonal = np.einsum("ij,ij->j", self.inverse, self.inverse)
        self.variance = np.maximum(1 / diagonal - 1, np.finfo(float).eps) / tau

    def means(self, eta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The cavities' means, and beta, for which K beta is the posterior's mean."""
        half = blas.dtrmv(self.inverse, self.root * (self.gram @ eta), lower=1)
        beta = eta - self.root * blas.dtrmv(self.inverse, half, lower=1, trans=1)
        return self.gram @ beta - self.variance * beta, beta


def _tilt(
    mean: np.ndarray, variance: np.ndarray, costs: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """ln g, its derivative in the mean, and the ratio by which the factor shrinks the variance."""
    outside, inside = log_acceptance_parts(mean, variance, costs)
    log_g = np.logaddexp(outside, inside)
    pull = costs * np.exp(inside - log_g)
    at_kink = np.exp(-((mean - 1) ** 2) / (2 * variance) - log_g) / np.sqrt(2 * np.pi * variance)
    bend = pull * (pull - costs) + costs * at_kink
    return log_g, pull, np.clip(1 - variance * bend, _MIN_PRECISION, 1)


def propagated_log_z(
    gram: np.ndarray, mode: Mode, tol: float = 0.02, max_sweeps: int = 100
) -> float:
    """ln Z, from sites that start at the Laplace approximation around `mode`.

    It stops when no margin's mean or spread would move by `tol` standard deviations. ln Z is
    stationary at the solution, so its error is of the order of `tol` squared.
    """
    costs, (rows, stiffness) = mode.costs, kinks(mode)
    tau = np.full(len(costs), _MIN_PRECISION)
    tau[rows] += stiffness**2
    eta = mode.alpha + tau * mode.margins
    damping, previous = _DAMPING, np.inf
    for _ in range(max_sweeps):
        cavities = _Cavities(gram, tau)
        variance, gain = cavities.variance, 1 + tau * cavities.variance
        # The means settle slowest, and moving them needs no new factorisation.
        trial, shift = eta, np.inf
        for _ in range(1 + _MEAN_STEPS):
            trial_mean, trial_beta = cavities.means(trial)
            tilted = _tilt(trial_mean, variance, costs)
            trial_shift = np.abs((tilted[1] - trial_beta) * np.sqrt(variance * gain)).max()
            if trial_shift >= shift:
                break
            eta, mean, beta, shift = trial, trial_mean, trial_beta, trial_shift
            log_g, pull, shrink = tilted
            trial = eta + gain * (pull - beta)
        log_z = float(np.sum(log_g + (np.log(gain) - mean * beta) / 2)) - cavities.half_log_det
        del cavities
        mismatch = max(shift, np.abs(np.sqrt(shrink * gain) - 1).max())
        if mismatch <= tol:
            return log_z
        # Parallel updates overshoot when the margins are strongly correlated.
        damping = max(damping / 2, 0.1) if mismatch > previous else min(damping * 1.2, _DAMPING)
        previous = mismatch
        target = np.maximum((1 / shrink - 1) / variance, _MIN_PRECISION)
        tau = tau + damping * (target - tau)
        eta = eta + damping * (pull + target * (mean + variance * pull) - eta)
    warnings.warn(
        f"Expectation propagation did not settle in {max_sweeps} sweeps, so log_evidence_ is "
        "the Laplace value, which runs high. The classifier is unaffected. Try a smaller C.",
        ConvergenceWarning,
        stacklevel=2,
    )
    return laplace_log_z(gram, mode)
