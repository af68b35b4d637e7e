"""The moment classifier's C, chosen by evidence.

The prior is w ~ N(0, s2 S^-1), and a row is accepted with probability exp(-c h(z'w)). The
background's scores have variance w'Sw = s2 chi2(d), so the normaliser is one integral:

    N_n = E[g(0, s2 chi2(d), c)^n],   evidence(C) = max over c of  ln Z(s2 K, c) - ln N_n

where s2 = C/(2c) makes the posterior's mode the classifier with cost C.

That variance is w'Sw only if S is the background's covariance. On wide data S is mostly ridge, in
directions where no row varies, so d is the effective dimension, trace(S^-1 (D + FF')). With the
number of columns as d, the evidence would pick the hard margin for nearly every text label.
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg
from scipy.special import gammaln, logsumexp

from fastmoc.evidence.posterior import curvature, log_acceptance, mode_path, rescaled_log_z

#: The most distinct positives that `choose_moment_cost` takes. Its time is cubic in them.
MAX_POSITIVES = 3000

_SHARPNESSES = 2.0 ** np.arange(-1, 5)
_MAX_CANDIDATES = 20
_NEGLIGIBLE_NATS = 40.0


@dataclass(frozen=True)
class MomentCost:
    """The chosen `C` of  w'Sw + C sum(hinge),  and the `log_evidence` of all `candidates`."""

    C: float
    candidates: np.ndarray
    log_evidence: np.ndarray


def log_moment_normalizer(n: float, n_features: float, amplitude: float, C: float) -> float:
    """ln E[g(0, amplitude * chi2(n_features), C)^n], by the trapezoid rule in ln chi2."""
    half = n_features / 2
    # u = ln(chi2/d). As ln g lies in [-C - 1, 0], the integrand is negligible wherever the prior
    # has fallen by more than `reach` times `half`.
    reach = (n * (C + 1) + _NEGLIGIBLE_NATS) / half
    low = -1 - reach
    high = np.log(2 + 2 * reach)
    # The peak narrows as n and d grow, so zoom in until it fills the grid.
    while True:
        u, step = np.linspace(low, high, 400, retstep=True)
        log_prior = half * (u - np.expm1(u))
        values = log_prior + n * log_acceptance(0.0, amplitude * n_features * np.exp(u), C)
        peak = u[values >= values.max() - _NEGLIGIBLE_NATS]
        if peak[-1] - peak[0] >= (high - low) / 2:
            constant = half * np.log(half) - half - gammaln(half)
            return float(logsumexp(values) + np.log(step) + constant)
        low = peak[0] - step
        high = peak[-1] + step


def _candidate_costs(gram: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Costs from where every positive is inside the margin to where it is nearly hard."""
    squared_norm = np.average(gram.diagonal(), weights=weights)
    unit = 2 / squared_norm if squared_norm > 0 else 2.0
    lowest = -np.ceil(np.log2(max(weights.sum(), 16)))
    highest = 6
    n_candidates = min(int(highest - lowest) + 1, _MAX_CANDIDATES)
    return unit * np.logspace(lowest, highest, n_candidates, base=2)


def choose_moment_cost(gram: np.ndarray, weights: np.ndarray, n_features: float) -> MomentCost:
    """Choose the cost of the moment classifier's C form from its positives alone.

    `gram` holds their whitened products z_i' S^-1 z_j, and `n_features` is the prior's dimension d.
    The caller sees to it that they are distinct, at most `MAX_POSITIVES`, and have weight.
    """
    gram = np.ascontiguousarray(gram, dtype=np.float64)
    if not np.isfinite(gram).all():  # The products of finite rows may have overflowed.
        raise ValueError("The products of the positives overflow. Scale X down, or set C.")

    candidates = _candidate_costs(gram, weights)
    log_evidence = np.empty(len(candidates))
    for index, mode in enumerate(mode_path(gram, weights, candidates / 2)):
        amplitudes = candidates[index] / 2 / _SHARPNESSES
        spectrum = linalg.eigvalsh(curvature(gram, mode), overwrite_a=True, check_finite=False)
        normalizers = [
            log_moment_normalizer(weights.sum(), n_features, amplitude, sharpness)
            for amplitude, sharpness in zip(amplitudes, _SHARPNESSES, strict=True)
        ]
        log_evidence[index] = np.max(rescaled_log_z(mode, spectrum, amplitudes) - normalizers)
    return MomentCost(float(candidates[log_evidence.argmax()]), candidates, log_evidence)
