"""Expectation propagation on many rows, of which few are support vectors.

The prior's covariance K is replaced by L'L + diag(d), which equals K on the diagonal and in the
rows nearest the margin (FITC, after Snelson and Ghahramani). With m such rows among n, a sweep
takes time n m^2 and not n^3. If the posterior's mean is Kb, and R is what the prior left out of K,
then b'Rb/2 is added to ln Z.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
from scipy.linalg import blas, lapack

from fastmoc.evidence.gram import PRIOR_VARIANCE, LazyRows
from fastmoc.evidence.posterior import (
    Mode,
    cholesky_plus_identity,
    laplace_log_z,
    propagate,
    propagated_log_z,
)

# The rows that are kept exactly are the support vectors, and this many of the next nearest.
_SPARE_ROWS = 128
# With a larger share of the rows, the exact sweep is about as fast.
_MAX_SHARE = 0.5
# A row that the others leave less variance than this needs no line of L.
_EXPLAINED = 1e-5
# Single precision halves the time. A cavity loses digits in proportion to its site's precision.
_MAX_SINGLE_TAU = 200.0


@dataclass(frozen=True)
class _Prior:
    """The covariance L'L + diag(d). `factor` is L, and `residual` is d."""

    factor: np.ndarray
    residual: np.ndarray

    @classmethod
    def of(cls, gram: LazyRows, kept: np.ndarray) -> Self:
        root, order, rank, _ = lapack.dpstrf(gram.block(kept).T, tol=_EXPLAINED, lower=1)
        pivots = kept[order[:rank] - 1]
        factor = _solve_lower(root[:rank, :rank], gram.take(pivots))
        explained = np.einsum("ij,ij->j", factor, factor)
        return cls(factor, np.maximum(PRIOR_VARIANCE - explained, 0))

    def quadratic(self, vector: np.ndarray) -> float:
        return float(np.sum((self.factor @ vector) ** 2) + self.residual @ vector**2)


def _solve_lower(root: np.ndarray, lines: np.ndarray) -> np.ndarray:
    """root^-1 lines, written over `lines`. Their transpose is in LAPACK's order."""
    inverse, _ = lapack.dtrtri(root, lower=1)  # A product is faster than a substitution.
    multiply = blas.get_blas_funcs("trmm", [lines])
    return multiply(1.0, inverse, lines.T, side=1, lower=1, trans_a=1, overwrite_b=1).T


class _Cavities:
    """As those of `posterior`, for a prior of low rank."""

    def __init__(self, prior: _Prior, tau: np.ndarray) -> None:
        self.tau = tau
        self.residual = prior.residual

        # Each row's own part of the variance weakens what its site says of the shared part.
        self.damping = 1 / (1 + tau * prior.residual)
        self.scale = np.sqrt(tau * self.damping)
        dtype = np.float32 if tau.max() <= _MAX_SINGLE_TAU else np.float64
        scaled = np.multiply(prior.factor, self.scale, out=np.empty(prior.factor.shape, dtype))
        root = cholesky_plus_identity((scaled @ scaled.T).astype(np.float64))
        self.half_log_det = float(np.log(root.diagonal()).sum() - np.log(self.damping).sum() / 2)

        # The posterior's covariance is spread'spread + diag(damping d).
        self.spread = _solve_lower(root, scaled)
        self.spread *= (self.damping / self.scale).astype(dtype)
        marginal = self.damping * prior.residual + np.einsum("ij,ij->j", self.spread, self.spread)
        self.variance = marginal / np.maximum(1 - tau * marginal, np.finfo(float).eps)

    def means(self, eta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        shared = (self.spread @ eta.astype(self.spread.dtype)) @ self.spread
        posterior = shared + self.damping * self.residual * eta
        beta = eta - self.tau * posterior
        return posterior - self.variance * beta, beta


def low_rank_log_z(gram: LazyRows, mode: Mode, quadratic: Callable[[np.ndarray], float]) -> float:
    """ln Z, within about 1% of `propagated_log_z`. `quadratic` gives v'Kv for a vector v."""
    n_kept = np.count_nonzero(mode.alpha) + _SPARE_ROWS
    if n_kept > _MAX_SHARE * len(gram):
        return propagated_log_z(gram, mode)
    nearest_first = np.argsort(np.where(mode.alpha > 0, -np.inf, mode.margins), kind="stable")
    prior = _Prior.of(gram, nearest_first[:n_kept])
    settled = propagate(partial(_Cavities, prior), mode)
    if settled is None:
        return laplace_log_z(gram, mode)
    # What the prior left out acts mainly through the mean, K beta. This is its first-order effect.
    return settled.log_z + (quadratic(settled.beta) - prior.quadratic(settled.beta)) / 2
