"""On many rows `EvidenceSVC` computes less, and still gives the answers of the full computation."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import make_classification, make_moons

from fastmoc import EvidenceSVC, load, save
from fastmoc.evidence import gram, two_class

pytestmark = pytest.mark.filterwarnings("error")

SQUARE = np.random.default_rng(0).random((1200, 2))
DATA = {
    "moons": make_moons(1200, noise=0.2, random_state=0),
    "rare": make_classification(
        1200, 12, n_informative=7, weights=[0.9], class_sep=2, random_state=0
    ),
    # Every wide kernel sees only noise here.
    "chessboard": (SQUARE, np.floor(8 * SQUARE).sum(axis=1) % 2),
}


@pytest.fixture
def in_full(monkeypatch):
    def fit(X, y, sample_weight=None, **params):
        with monkeypatch.context() as patch:
            for module in gram, two_class:
                patch.setattr(module, "FEW_ROWS", len(y))
            return EvidenceSVC(**params).fit(X, y, sample_weight)

    return fit


def assert_agree(model, expected, X):
    assert (model.gamma_, model.C_) == (expected.gamma_, expected.C_)
    assert model.log_evidence_ == pytest.approx(expected.log_evidence_, rel=0.01)
    np.testing.assert_allclose(model.decision_function(X), expected.decision_function(X), atol=0.02)
    np.testing.assert_allclose(model.predict_proba(X), expected.predict_proba(X), atol=0.02)


@pytest.mark.parametrize("name", DATA)
def test_the_climb_finds_the_best_of_the_grid(in_full, name):
    X, y = DATA[name]
    model = EvidenceSVC().fit(X, y)
    expected = in_full(X, y)
    assert_agree(model, expected, X)
    assert model.score(X, y) > 0.85

    tried = model.evidence_grid_
    whole = expected.evidence_grid_
    assert len(tried["C"]) < len(whole["C"]) / 2
    for gamma, C, value in zip(tried["gamma"], tried["C"], tried["log_evidence"], strict=True):
        is_same = (whole["gamma"] == gamma) & (whole["C"] == C)
        assert whole["log_evidence"][is_same] == pytest.approx([value], rel=0.01)


@pytest.mark.parametrize("C", [0.1, 4.0, 300.0])
def test_the_evidence_holds_under_weights_and_any_cost(in_full, C):
    X, y = DATA["moons"]
    weights = np.arange(len(y)) % 3 + 1
    model = EvidenceSVC(C=C, gamma=1.0).fit(X, y, weights)
    assert_agree(model, in_full(X, y, weights, C=C, gamma=1.0), X)


def test_sparse_rows_give_the_model_of_dense_ones():
    X, y = DATA["rare"]
    X = X * (X > 0)
    assert_agree(EvidenceSVC().fit(sparse.csr_array(X), y), EvidenceSVC().fit(X, y), X)


def test_listed_candidates_are_all_tried():
    model = EvidenceSVC(C=[0.1, 1, 10], gamma=[0.01, 0.1, 1, 10]).fit(*DATA["moons"])
    assert len(model.evidence_grid_["C"]) == 12


def test_the_tried_candidates_are_saved(tmp_path):
    model = EvidenceSVC().fit(*DATA["moons"])
    save(model, tmp_path / "model")
    np.testing.assert_equal(load(tmp_path / "model").evidence_grid_, model.evidence_grid_)
