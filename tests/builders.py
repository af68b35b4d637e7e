"""Synthetic data, and the model restated in dense NumPy and CVXPY."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import pytest
from scipy import sparse
from sklearn.preprocessing import normalize

from fastmoc import MomentClassifier, RareSVC

TIGHT = {"tol": 1e-9, "max_iter": 200_000}
LINEAR = pytest.mark.parametrize("kind", [MomentClassifier, RareSVC])


def models(moment_forms, *svc_forms):
    """Pairs of a class and its keywords."""
    return [(MomentClassifier, form) for form in moment_forms] + [
        (RareSVC, form) for form in svc_forms
    ]


def dense(X):
    return X.toarray() if sparse.issparse(X) else np.asarray(X)


def frozen(X):
    """Shared data is read-only, so a write to it fails in the test that makes it."""
    for array in (X.data, X.indices, X.indptr) if sparse.issparse(X) else (X,):
        array.flags.writeable = False
    return X


@cache
def corpus(n_rows=600, width=300, n_labels=1, share=0.1, length=20, signal=0.25, seed=0):
    """Unit-length word counts and their label indicators. Each label favours twelve words."""
    rng = np.random.default_rng(seed)
    Y = (rng.random((n_rows, n_labels)) < share).astype(int)
    zipf = 1 / np.arange(5, width + 5)
    words = rng.choice(width, (n_rows, length), p=zipf / zipf.sum())
    for label in range(n_labels):
        topic = rng.choice(width, 12, replace=False)
        is_on_topic = (rng.random(words.shape) < signal) & (Y[:, [label]] == 1)
        words[is_on_topic] = rng.choice(topic, is_on_topic.sum())
    entries = np.ones(words.size), (np.arange(n_rows).repeat(length), words.ravel())
    return frozen(normalize(sparse.csr_matrix(entries, (n_rows, width)))), frozen(Y)


def text(*args, **kwargs):
    X, Y = corpus(*args, **kwargs)
    return X, Y[:, 0]


def table(n_rows=300, width=8, n_positives=30, distance=3.0, seed=0):
    """Correlated Gaussian columns. The first rows are the positives."""
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(n_rows, width)), (np.arange(n_rows) < n_positives).astype(int)
    X[:n_positives] += distance / np.sqrt(width)
    return X @ (np.eye(width) + 0.3 * rng.normal(size=(width, width))) + 1.0, y


def topics(n_classes=4, n_rows=600, width=300, seed=0):
    """The rows of a corpus that have exactly one label, and that label."""
    X, Y = corpus(n_rows * 3, width, n_classes, 1 / n_classes, seed=seed)
    single = np.flatnonzero(Y.sum(axis=1) == 1)[:n_rows]
    return X[single], Y[single].argmax(axis=1)


def widened(X, width):
    """The same entries spread over many more columns, and where each old column went."""
    ids = np.sort(np.random.default_rng(0).choice(width, X.shape[1], replace=False))
    return sparse.csr_matrix((X.data, ids[X.indices], X.indptr), (X.shape[0], width)), ids


def assert_same(actual, desired, tolerance=1e-9):
    """Equal to within a share of the largest value, and finite."""
    actual, desired = dense(actual), dense(desired)
    assert actual.shape == desired.shape
    assert np.isfinite(desired).all()
    np.testing.assert_allclose(actual, desired, rtol=0, atol=tolerance * np.abs(desired).max())


def margins(model, X):
    """(x - m)'w for a model of two classes whose rare class is the second."""
    return (dense(X) - model.background_.mean) @ model.coef_[0]


def variance_cap(variance):
    if np.count_nonzero(variance) <= 50:
        return variance[variance > 0].min()
    cap = variance.max()
    for _ in range(5000):
        cap = np.minimum(variance, cap).sum() / 50
    return cap


def ridge_shape(background):
    """The ridge's diagonal at ridge = n_samples: the capped trace, times each excess over it."""
    variance, cap = background.variance, variance_cap(background.variance)
    return np.minimum(variance, cap).sum() * np.maximum(variance / cap, 1)


@dataclass(frozen=True)
class Problem:
    """Centred positives Z with weights s, and S = diag(E) + FF'."""

    Z: np.ndarray
    s: np.ndarray
    E: np.ndarray
    F: np.ndarray

    @classmethod
    def of(cls, background, positives, weights=None, ridge=15.0):
        F, Z = background.factors, dense(positives) - background.mean
        shrinkage = ridge * ridge_shape(background) / background.n_samples
        s = np.ones(len(Z)) if weights is None else weights
        return cls(Z, s, background.diag + shrinkage, F)

    @property
    def S(self):
        return np.diag(self.E) + self.F @ self.F.T

    def variance(self, w):
        return self.E @ w**2 + ((w @ self.F) ** 2).sum()

    def hinge(self, w):
        return self.s @ np.maximum(0, 1 - self.Z @ w)

    def objective(self, w, *, C=None, nu=0.5, l1=0.0):
        """The objective at `coef_`. In the ν form that is w / ρ, and the best ρ is put back."""
        penalty = l1 * np.abs(w).sum()
        if C is None:
            gain = 1 - self.hinge(w) / (nu * self.s.sum()) - penalty
            return -(max(gain, 0.0) ** 2) / (2 * self.variance(w))
        if np.isinf(C):
            return self.variance(w) + penalty
        return self.variance(w) + C * self.hinge(w) + penalty

    def optimum(self, *, C=None, nu=0.5, l1=0.0, negatives=()):
        """CVXPY's objective and `coef_`. `negatives` holds (centred rows, costs, level)."""
        import cvxpy as cp

        scaled, rho = cp.Variable(len(self.E)), cp.Variable()
        scale = (self.E + (self.F**2).sum(axis=1)) ** -0.5
        w = cp.multiply(scale, scaled)
        variance = cp.sum_squares(cp.multiply(self.E**0.5, w))
        variance += cp.sum_squares(self.F.T @ w) if self.F.size else 0
        extra, constraints = l1 * cp.norm1(w) if l1 else 0, []
        for Z, costs, level in negatives:
            extra += costs @ cp.square(cp.pos(Z @ w - level)) / 2
        if C is None:
            loss = self.s @ cp.pos(rho - self.Z @ w) / (nu * self.s.sum())
            objective = variance / 2 - rho + loss
        elif np.isinf(C):
            objective, constraints = variance, [self.Z @ w >= 1]
        else:
            objective = variance + C * self.s @ cp.pos(1 - self.Z @ w)
        problem = cp.Problem(cp.Minimize(objective + extra), constraints)
        problem.solve(cp.CLARABEL, tol_gap_abs=1e-10, tol_gap_rel=1e-9, tol_feas=1e-9)
        if C is not None:
            return problem.value, w.value
        # At ν = 1 every ρ from the largest margin up is optimal.
        return problem.value, w.value / ((self.Z @ w.value).max() if nu == 1 else rho.value)
