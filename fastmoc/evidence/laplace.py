"""The smoothed Laplace approximation of  Z = E prod exp(-cost_i h(t_i)),  t ~ N(0, K).

    ln Z ~ -objective - ln det(I + R K R)/2,   R = diag(sqrt(2 pi) a (cost - a)/cost)

Only the rows on the margin, where the hinge has its kink, have R > 0. Without the I the
determinant vanishes as a row leaves the margin, and the evidence diverges.
"""

import numpy as np
from scipy import linalg

from fastmoc.evidence.dual import Mode


def kinks(mode: Mode) -> tuple[np.ndarray, np.ndarray]:
    """The rows on the margin, and their entries of R."""
    stiffness = np.sqrt(2 * np.pi) * mode.alpha * (1 - mode.alpha / mode.costs)
    rows = np.flatnonzero(stiffness > 0)
    return rows, stiffness[rows]


def curvature(gram: np.ndarray, mode: Mode) -> np.ndarray:
    """R K R over the rows on the margin."""
    rows, stiffness = kinks(mode)
    block = gram[np.ix_(rows, rows)]
    block *= stiffness
    block *= stiffness[:, None]
    return block


def factor_with_identity(matrix: np.ndarray) -> np.ndarray:
    """The lower Cholesky factor of I + `matrix`, written over the symmetric `matrix`."""
    # At a huge cost the 1 is lost in the matrix's rounding error, which the second term covers.
    matrix[np.diag_indices_from(matrix)] += 1 + 1e-11 * matrix.diagonal()
    # The transpose is in LAPACK's order, which saves a copy.
    return linalg.cholesky(matrix.T, lower=True, overwrite_a=True, check_finite=False)


def laplace_log_z(gram: np.ndarray, mode: Mode) -> float:
    """ln Z for the kernel and the costs that `mode` solves."""
    factor = factor_with_identity(curvature(gram, mode))
    return -mode.objective - float(np.log(factor.diagonal()).sum())


def rescaled_log_z(mode: Mode, spectrum: np.ndarray, amplitudes: np.ndarray) -> np.ndarray:
    """ln Z for the kernel s2 K and the costs cost/s2, at each s2 in `amplitudes`.

    All of them have the same margins, so the eigenvalues of one `curvature` serve them all.
    """
    log_det = np.log1p(np.maximum(spectrum, 0) / amplitudes[:, None]).sum(axis=1)
    return -mode.objective / amplitudes - log_det / 2
