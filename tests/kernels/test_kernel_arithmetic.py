"""The kernel fits against dense NumPy, scikit-learn and CVXPY on explicitly whitened rows."""

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.metrics.pairwise import pairwise_kernels
from sklearn.svm import OneClassSVM

from fastmoc import Background, KernelMomentClassifier
from fastmoc.data.checks import as_rows
from fastmoc.kernels import scorer as basis_module
from fastmoc.kernels.scorer import Basis, Kernel
from tests.builders import ridge_shape

KERNELS = [
    {"kernel": "rbf", "gamma": 0.1},
    {"kernel": "poly", "gamma": 0.1, "degree": 2, "coef0": 1.0},
    {"kernel": "sigmoid", "gamma": 0.03, "coef0": -0.5},
]


def shrunk(background, ridge):
    S = np.diag(background.diag) + background.factors @ background.factors.T
    return S + np.diag(ridge * ridge_shape(background) / background.n_samples)


def whiten(X, background, ridge):
    root = np.linalg.cholesky(shrunk(background, ridge))
    return np.linalg.solve(root, (X - background.mean).T).T


def kernel_values(A, B, kernel, **params):
    return pairwise_kernels(A, B, kernel, **params)


def shifted_rows(n=160, n_positives=40):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, 6)) @ rng.normal(size=(6, 6)) * (rng.random((n, 6)) < 0.7)
    X[:n_positives, :2] += 4
    return X, (np.arange(n) < n_positives).astype(int)


@given(
    seed=st.integers(0, 1000),
    rank=st.integers(0, 8),
    offset=st.sampled_from([0.0, 1e7]),
    params=st.sampled_from(KERNELS),
    form=st.sampled_from([np.asarray, sparse.csr_array]),
    dense_limit=st.sampled_from([0, 2**22]),
)
def test_kernel_values_are_those_of_whitened_rows(seed, rank, offset, params, form, dense_limit):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(60, 7)) * (rng.random((60, 7)) < 0.4)
    X[:, 0] += offset
    X[:40, 1] = 0
    background = Background.from_data(form(X[:40]), rank)
    kernel = Kernel(params["kernel"], params["gamma"], 2, params.get("coef0", 0.0))
    basis = Basis.of(background.whitener(2.0), kernel, as_rows(form(X[35:45])))
    Z = whiten(X, background, 2.0)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(basis_module, "_DENSE_LIMIT", dense_limit)
        patch.setattr(basis_module, "_VALUES_PER_BATCH", 170)
        values = basis.values(as_rows(form(X)))
    assert_allclose(values, kernel_values(Z, Z[35:45], **params), rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize("params", KERNELS)
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("has_sample", [True, False])
def test_the_exact_form_is_the_one_class_svm_on_whitened_rows(params, form, has_sample):
    X, y = shifted_rows()
    background = Background.from_data(X[y == 0], 3, sample_size=4096 * has_sample)
    weights, Z = 1.0 + np.arange(40) % 3, whiten(X, background, 1.0)
    shared = {"nu": 0.33, "tol": 1e-9, **params}
    model = KernelMomentClassifier(
        n_landmarks=None, background=background, ridge=1.0, threshold="margin", **shared
    ).fit(form(X[:40]), sample_weight=weights)
    peer = OneClassSVM(**shared).fit(Z[:40], sample_weight=weights)
    assert_allclose(model.decision_function(form(X)), peer.decision_function(Z), atol=1e-4)
    assert model.fpr_bound_source_ == ("measured" if has_sample else "model")


@pytest.mark.parametrize("params", KERNELS)
def test_landmarks_give_the_linear_optimum_on_nystrom_features(params):
    X, y = shifted_rows()
    model = KernelMomentClassifier(n_landmarks=20, nu=0.33, tol=1e-10, threshold="margin", **params)
    model.set_params(rank=2).fit(X, y)
    landmarks = model.model_.scorer.basis.rows.to_matrix()
    Z, L = (whiten(rows, model.background_, model.ridge) for rows in (X, landmarks))
    spectrum, vectors = np.linalg.eigh(kernel_values(L, L, **params))
    assert (spectrum.min() < -1e-3) == (params["kernel"] == "sigmoid")
    features = kernel_values(Z, L, **params) @ (vectors / np.sqrt(np.abs(spectrum))) @ vectors.T
    features -= features[y == 0].mean(axis=0)
    S = np.cov(features[y == 0].T, bias=True)
    S += np.diag(model.ridge * ridge_shape(Background.from_data(features[y == 0])) / 120)

    w, rho = cp.Variable(20), cp.Variable()
    loss = cp.sum(cp.pos(rho - features[y == 1] @ w)) / (0.33 * 40)
    cp.Problem(cp.Minimize(cp.quad_form(w, S) / 2 - rho + loss)).solve(cp.CLARABEL)
    assert_allclose(model.decision_function(X) + 1, features @ w.value / rho.value, atol=1e-3)


def test_the_default_width_is_the_mean_squared_distance():
    X, y = shifted_rows()
    model = KernelMomentClassifier(n_landmarks=10).fit(X, y)
    Z = whiten(X[y == 0], model.background_, model.ridge)
    assert 1 / model.gamma_ == pytest.approx(((Z[:, None] - Z) ** 2).sum(axis=2).mean())
