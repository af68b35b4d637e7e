"""The RBF one-class SVM: its solution and its evidence.

Rows have density Q(x) exp(-C h(theta(x)))/N, where Q is a broad base distribution. libsvm's
solution, scaled to theta = 1 on its boundary, is the posterior's mode for every C, given the
prior variance that matches. So one fit serves all C:

    evidence = max over C of  ln Z - n ln N

N is the mean acceptance, under the Laplace posterior, of points drawn from Q. Without it the widest
kernel always wins.
"""

from itertools import product
from typing import Any

import numpy as np
from scipy import linalg, sparse
from scipy.special import ndtri
from scipy.stats import qmc
from sklearn.svm import OneClassSVM

from fastmoc.evidence.posterior import Mode, curvature, log_acceptance, margin_rows, rescaled_log_z
from fastmoc.evidence.rbf import Array, rbf, squared_norms

NU_GRID = np.array([0.05, 0.1, 0.25, 0.5])
#: In units of 1/(the sum of the columns' variances).
GAMMA_GRID = 2.0 ** np.array([-4, -2, -1, 0, 1, 2, 3, 4, 5])

_C_GRID = 2.0 ** np.arange(7)
_BASE_POINTS = 1024
_COLUMNS_AT_ONCE = 512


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
    kernel: dict[str, Any] = {"kernel": "precomputed"} if gamma is None else {"gamma": gamma}
    svm = OneClassSVM(
        nu=min(nu, 1 - 1e-9),  # At one, libsvm's offset is infinite.
        tol=tol,
        max_iter=max_steps,
        **kernel,
    )
    svm.fit(X, sample_weight=bounds)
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
    products = np.zeros((X.shape[0], _BASE_POINTS))
    norms = np.zeros(_BASE_POINTS)
    for start in range(0, len(columns), _COLUMNS_AT_ONCE):
        block = slice(start, start + _COLUMNS_AT_ONCE)
        width = len(columns[block])
        if start == 0:
            uniform = qmc.Sobol(width, rng=rng).random(_BASE_POINTS).T
            normal = ndtri(uniform + 2.0**-31)  # Half of Sobol's step keeps it off zero.
        else:
            normal = rng.standard_normal((width, _BASE_POINTS))
        points = center[columns[block], None] + spread[columns[block], None] * normal
        products += by_column[block].T @ points
        norms += np.einsum("ij,ij->j", points, points)
    return np.maximum(norms[:, None] - 2 * products.T + squared_norms(by_column.T), 0)


def one_class_evidence(
    kernel: np.ndarray, base_kernel: np.ndarray, weights: np.ndarray, nu: float, Cs: np.ndarray
) -> np.ndarray:
    """ln Z - n ln N at each of `Cs`. `base_kernel` has a row for each point drawn from Q."""
    alpha, bounds = solve_one_class(kernel, weights, nu)
    mode = Mode(alpha, bounds, kernel @ alpha)
    amplitudes = bounds[0] / weights[0] / Cs
    spectrum, vectors = linalg.eigh(curvature(kernel, mode), driver="evd", check_finite=False)
    spectrum = np.maximum(spectrum, 0)

    # The posterior's variance at each base point gives its chance of being accepted.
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
