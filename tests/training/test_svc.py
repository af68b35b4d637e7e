"""`RareSVC` reaches the optimum of its objective over all rows, however they are mined."""

from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.metrics import average_precision_score, get_scorer
from sklearn.model_selection import KFold
from sklearn.multiclass import OneVsRestClassifier
from sklearn.svm import LinearSVC

from fastmoc import Background, MomentClassifier, RareSVC
from fastmoc.data.blocks import Block
from fastmoc.data.checks import as_rows
from fastmoc.data.sources import StreamSource
from fastmoc.prepare import streams
from fastmoc.training import scan, svc
from fastmoc.training.scan import highest
from tests.builders import TIGHT, assert_same, corpus, dense, ridge_shape, table, text, widened


@dataclass
class Objective:
    """The objective of the manual, in dense NumPy."""

    T: np.ndarray
    Z: np.ndarray
    signs: np.ndarray
    targets: np.ndarray
    costs: np.ndarray

    @classmethod
    def of(cls, model, X, y, weights=1.0, label=0):
        background, y = model.background_, np.asarray(y, bool)
        covariance = np.diag(background.diag) + background.factors @ background.factors.T
        T = np.diag(ridge_shape(background))
        T += background.n_samples / model.ridge * covariance
        C, level = np.ravel(model.C_)[label], np.ravel(model.level_)[label]
        Z, costs = dense(X) - background.mean, C * weights * np.ones(len(y))
        return cls(T, Z, np.where(y, 1, -1), np.where(y, 1, level), costs)

    def at(self, w):
        shortfalls = np.maximum(self.signs * (self.targets - self.Z @ w), 0)
        return w @ self.T @ w / 2 + self.costs @ shortfalls**2

    def optimum(self):
        import cvxpy as cp

        w = cp.Variable(len(self.T))
        shortfalls = cp.pos(cp.multiply(self.signs, self.targets - self.Z @ w))
        penalty = cp.sum_squares(np.linalg.cholesky(self.T).T @ w) / 2
        problem = cp.Problem(cp.Minimize(penalty + self.costs @ cp.square(shortfalls)))
        problem.solve(cp.CLARABEL, tol_gap_abs=1e-10, tol_gap_rel=1e-10, tol_feas=1e-10)
        return problem.value, w.value


@pytest.fixture
def little_mining(monkeypatch):
    """Small data then needs several rounds, as large data can."""
    monkeypatch.setattr(svc, "_MIN_MINED", 5)
    monkeypatch.setattr(svc, "_MINED_PER_POSITIVE", 0)


def stream(X, y, size=700):
    starts = range(0, len(y), size)
    parts = [(as_rows(X[a : a + size]), a, y[a : a + size]) for a in starts]
    return StreamSource(
        lambda: [Block(rows, np.ones(len(rows)), a, part) for rows, a, part in parts]
    )


@pytest.mark.usefixtures("little_mining")
@pytest.mark.parametrize("params", [{}, {"C": 5.0, "level": 0.0, "ridge": 3.0, "rank": 2}])
@pytest.mark.parametrize(
    "data",
    [text(500, 60, signal=0.1), table(), table(400, 3, 190, distance=0.5)],
    ids=["text", "table", "overlap"],
)
def test_it_matches_cvxpy(data, params):
    X, y = data
    weights = np.random.default_rng(0).choice([0, 0.5, 1, 3], len(y))
    model = RareSVC(pos_label=1, tol=1e-13, **params).fit(X, y, weights)
    objective = Objective.of(model, X, y, weights)
    value, w = objective.optimum()
    assert objective.at(model.coef_[0]) == pytest.approx(value, rel=1e-8)
    assert_same(model.coef_[0], w, 1e-6)


@given(
    seed=st.integers(0, 99),
    n_positives=st.integers(1, 150),
    tol=st.sampled_from([0.3, 0.03, 1e-3]),
    level=st.floats(0, 0.9),
)
def test_the_gap_bounds_the_distance_to_the_optimum_over_all_rows(seed, n_positives, tol, level):
    X, y = table(1500, 6, n_positives, distance=1.5, seed=seed)
    model, exact = (RareSVC(level=level, tol=each).fit(X, y) for each in (tol, 1e-10))
    objective = Objective.of(model, X, y)
    excess = 1 - objective.at(exact.coef_[0]) / objective.at(model.coef_[0])
    assert -1e-9 <= excess <= model.dual_gap_ + 1e-9 <= tol + 1e-9


@pytest.mark.parametrize("rank", [0, 3])
@pytest.mark.parametrize("n_common", [20, 4096])
def test_the_gap_of_each_of_many_labels_is_over_all_rows(monkeypatch, rank, n_common):
    monkeypatch.setattr(scan, "_COMMON_COLUMNS", n_common)
    X, Y = corpus(3000, 100, 40, share=0.01, signal=0.1)
    model = RareSVC(rank=rank).fit(X, Y)
    assert model.dual_gap_.max() <= 0.05
    for label in (0, 31, 39):
        settings = {"C": model.C_[label], "level": model.level_[label], "tol": 1e-8}
        exact = RareSVC(background=model.background_, **settings).fit(X, Y[:, label])
        objective = Objective.of(model, X, Y[:, label], label=label)
        excess = 1 - objective.at(exact.coef_[0]) / objective.at(model.coef_[label])
        assert 0 <= excess <= model.dual_gap_[label]


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("offset", [0.0, 8.0, 30.0, 900.0])
def test_means_far_from_zero_cost_single_precision_nothing(store, offset):
    X, y = table(3000, 8, 100)
    plain, model = (RareSVC().fit(store(rows), y) for rows in (X, X + offset * X.std(axis=0)))
    assert model.dual_gap_ <= 0.05
    assert_same(model.coef_, plain.coef_, 1e-3)


def test_a_cost_too_large_for_single_precision_is_still_solved():
    X, y = table(400, 8, 40, distance=2.0)
    model, exact = (RareSVC(C=1e4, level=0.1, tol=tol).fit(X, y) for tol in (0.01, 1e-8))
    objective = Objective.of(model, X, y)
    assert objective.at(model.coef_[0]) <= objective.at(exact.coef_[0]) / (1 - 0.01)


def test_each_of_many_labels_is_optimal():
    X, Y = corpus(500, 60, 5, signal=0.1)
    model = RareSVC(**TIGHT).fit(X, Y)
    for label in (0, 4):
        assert_same(
            model.coef_[label], Objective.of(model, X, Y[:, label], label=label).optimum()[1], 1e-4
        )


def test_a_backgrounds_sample_is_never_pushed_down():
    X, y = text(500, 60)
    background = Background.from_data(X)
    batch = np.r_[np.flatnonzero(y)[:20], np.flatnonzero(y == 0)[:15]]
    fixed = {"background": background, "C": 0.3, "level": 0.1}
    for rows in (batch[:20], batch):
        model = RareSVC(**fixed, **TIGHT).fit(X[rows], y[rows])
        assert_same(model.coef_[0], Objective.of(model, X[rows], y[rows]).optimum()[1], 1e-4)
    alarmed = RareSVC(**fixed, **TIGHT).fit(X[batch[:20]], false_alarms=X[batch[20:]])
    assert_same(alarmed.coef_, model.coef_, 1e-4)


def test_negatives_push_on_columns_that_a_wide_background_never_saw():
    X, y = text(300, 2000)
    wide, ids = widened(X, 2**20)
    plain, model = (
        RareSVC(background=Background.from_data(rows[:40]), **TIGHT).fit(rows, y)
        for rows in (X, wide)
    )
    assert_same(model.coef_[:, ids], plain.coef_, 1e-4)


@pytest.mark.parametrize("class_weight", [None, {0: 0.5, 1: 2}])
@pytest.mark.parametrize("n_labels", [1, 3])
def test_a_stream_mines_the_rows_that_it_does_not_keep(monkeypatch, n_labels, class_weight):
    X, Y = corpus(4000, 200, n_labels, share=0.02, signal=0.15)
    expected = RareSVC(class_weight=class_weight).fit(X, Y.squeeze())
    monkeypatch.setattr(streams, "SAMPLE_ROWS", 2**10)
    model = RareSVC(class_weight=class_weight).fit(stream(X, Y.squeeze()))
    assert_same(model.coef_, expected.coef_, 1e-5)
    assert model.dual_gap_ == pytest.approx(expected.dual_gap_, abs=1e-5)
    assert_same(model.predict_proba(X), expected.predict_proba(X), 0.25)


def test_dask_gives_the_model_of_the_fit_in_memory(monkeypatch):
    da = pytest.importorskip("dask.array")
    X, y = table(4000, 8, 60)
    expected = RareSVC().fit(X, y)
    monkeypatch.setattr(streams, "SAMPLE_ROWS", 2**10)
    assert_same(RareSVC().fit(da.from_array(X, (900, -1)), y).coef_, expected.coef_, 1e-6)


@pytest.mark.parametrize("n_labels", [1, 6])
def test_rows_in_several_blocks_give_the_same_model(monkeypatch, n_labels):
    X, Y = corpus(8000, 200, n_labels, share=0.02, signal=0.15)
    expected = RareSVC().fit(X, Y.squeeze())
    monkeypatch.setattr(scan, "_ROWS_PER_BLOCK", 1500)
    assert_same(RareSVC().fit(X, Y.squeeze()).predict_proba(X), expected.predict_proba(X), 1e-6)


@given(st.lists(st.integers(-3, 9), max_size=600), st.integers(1, 40))
def test_the_highest_margins_are_those_of_a_stable_sort(values, size):
    margins = np.array(values, float)
    top = np.argsort(-margins, kind="stable")[:size]
    assert highest(margins, size).tolist() == sorted(top[margins[top] > 0])


def test_it_ranks_better_than_the_other_untuned_models():
    X, y = text(8000, 1500, share=0.02, signal=0.12)
    train, test = slice(5000), slice(5000, None)

    def precision(model):
        scores = model.fit(X[train], y[train]).decision_function(X[test])
        return average_precision_score(y[test], scores)

    assert precision(RareSVC()) > max(precision(LinearSVC()), precision(MomentClassifier()))


def test_the_automatic_c_falls_as_the_labels_grow_noisier():
    X, y = text(4000, 3000, share=0.05, length=30, signal=0.12)
    draws, others = np.random.default_rng(0).random(len(y)), np.roll(y, 1)
    costs = [RareSVC().fit(X, np.where(draws < noise, others, y)).C_ for noise in (0, 0.12, 1)]
    assert costs == sorted(costs, reverse=True)
    assert costs[0] > 4 * costs[-1]


def test_noisy_labels_rank_as_well_as_under_the_best_c_of_liblinear():
    X, Y = corpus(12_000, 3000, 4, share=0.04, length=30, signal=0.1)
    noisy = np.where(np.random.default_rng(0).random(Y.shape) < 0.4, np.roll(Y, 1, axis=0), Y)

    def precision(model):
        scores = model.fit(X[:5000], noisy[:5000]).decision_function(X[5000:])
        return average_precision_score(noisy[5000:], scores)

    peer = max(precision(OneVsRestClassifier(LinearSVC(C=C))) for C in (0.1, 0.3, 1))
    assert precision(RareSVC()) > peer - 0.015


def test_the_automatic_level_rises_with_the_distance_between_the_classes():
    levels = [RareSVC().fit(*table(2000, 5, 100, distance)).level_ for distance in (0.5, 2.0, 12.0)]
    assert levels == sorted(set(levels))


def test_wide_sparse_data_goes_without_factors_in_any_form():
    X, Y = corpus(2000, 1000, 2)
    fits = [(X, Y[:, 0]), (stream(X, Y[:, 0]),), (dense(X), Y), text(2000, 100), table(500, 300)]
    assert [RareSVC().fit(*data).background_.rank for data in fits] == [0, 0, 0, 16, 16]


def test_pruning_drops_the_stated_share_and_keeps_the_mean_at_zero():
    X, y = text(2000, 3000)
    whole, model = (RareSVC(prune=share, threshold="margin").fit(X, y) for share in (0, 0.02))
    change, w = (whole.coef_ - model.coef_)[0], whole.coef_[0]
    T = Objective.of(whole, X[:1], y[:1]).T
    assert 0.015 < np.diag(T) @ change**2 / (w @ T @ w) <= 0.0201
    assert model.model_.scorer.sparse_part.nnz < 0.7 * whole.model_.scorer.sparse_part.nnz
    assert model.decision_function(model.background_.mean[None]) == pytest.approx(-1)


@pytest.mark.parametrize("scoring", ["average_precision", "roc_auc", "neg_log_loss"])
def test_the_search_scores_each_c_as_a_fit_that_never_saw_the_fold(scoring):
    X, y = text(600, 120, signal=0.1)
    train, test = np.arange(400), np.arange(400, 600)
    fixed = {"level": 0.1, "tol": 1e-6}
    model = RareSVC(C="cv", scoring=scoring, cv=[(train, test)], **fixed).fit(X, y)
    automatic = RareSVC().fit(X[train], y[train]).C_
    for factor, score in zip([0.5, 1, 2, 4], model.cv_results_["mean_test_score"], strict=True):
        blind = RareSVC(C=automatic * factor, **fixed).fit(X[train], y[train])
        assert score == pytest.approx(get_scorer(scoring)(blind, X[test], y[test]), abs=0.02)
    assert model.C_ in model.cv_results_["C"]
    objective, refit = Objective.of(model, X, y), RareSVC(C=model.C_, **fixed).fit(X, y)
    assert objective.at(model.coef_[0]) == pytest.approx(objective.at(refit.coef_[0]), rel=1e-6)


@pytest.mark.parametrize("is_alone", [False, True])
def test_the_search_finds_nothing_in_labels_unrelated_to_the_rows(is_alone):
    X, y = text(2000, 4000, signal=0.0)
    background = Background.from_data(X) if is_alone else None
    model = RareSVC(C="cv", scoring="roc_auc", background=background)
    model.fit(*([X[y == 1]] if is_alone else [X, y]))
    assert np.abs(model.cv_results_["mean_test_score"] - 0.5).max() < 0.08


def test_a_label_that_no_fold_can_judge_keeps_the_automatic_c():
    X, Y = corpus(n_labels=2)
    Y = np.c_[Y, np.arange(600) == 0]
    model = RareSVC(C="cv", cv=KFold(3)).fit(X, Y)
    assert model.cv_results_["C"].shape == (3, 4)
    assert model.C_[2] == RareSVC().fit(X, Y).C_[2]
    with pytest.warns(UserWarning, match="No fold could be scored"):
        RareSVC(C="cv", cv=KFold(3)).fit(X, Y[:, 2])
    assert not hasattr(model.set_params(C="auto").fit(X, Y), "cv_results_")


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("C", 0),
        ("C", np.inf),
        ("C", None),
        ("level", 1),
        ("level", -0.1),
        ("ridge", 0),
        ("prune", 1),
    ],
)
def test_a_bad_parameter_is_named(name, value):
    with pytest.raises(ValueError, match=rf"^{name}\b.* must be"):
        RareSVC(**{name: value}).fit(*table())
