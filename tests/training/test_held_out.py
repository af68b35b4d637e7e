"""Held-out margins against CVXPY, and which rows are held out together."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from fastmoc import Background, KernelMomentClassifier, MomentClassifier, RareSVC
from fastmoc.background.near_copies import number_near_copies
from fastmoc.data.checks import as_rows
from fastmoc.prepare.inputs import prepare
from fastmoc.prepare.params import SvcParams
from fastmoc.solver.dual import Stopping
from fastmoc.solver.problem import Hinge, NuHinge, Problem
from fastmoc.solver.whitened import Whitened
from fastmoc.training.loop import Watch, fit_linear
from fastmoc.training.observations import Observations
from tests import builders
from tests.builders import assert_same, corpus, table, text


@pytest.mark.parametrize("store", [sparse.csr_array, builders.dense])
@pytest.mark.parametrize(
    ("loss", "form"), [(NuHinge(0.4), {"nu": 0.4}), (Hinge(0.05), {"C": 0.1})], ids=["nu", "C"]
)
def test_a_held_out_margin_is_that_of_the_optimum_without_its_fold(loss, form, store):
    X, y = text(300, 80)
    background, positives = Background.from_data(X[y == 0], rank=4), X[y == 1]
    weights, folds = np.linspace(0.5, 2, y.sum()), np.arange(y.sum()) % 7
    rows = Whitened.of(background.whitener(15.0), as_rows(store(positives)))
    problem = Problem(rows=rows, weights=weights, loss=loss, stopping=Stopping(1e-10, 10**5, 0))
    found = problem.solve(folds=folds).held_out
    whole = builders.Problem.of(background, positives, weights)
    variance = whole.variance(whole.optimum(**form)[1])
    for fold in (0, 6):
        is_held = folds == fold
        rest = weights[~is_held] * weights.sum() / weights[~is_held].sum()
        w = builders.Problem.of(background, positives[~is_held], rest).optimum(**form)[1]
        expected = whole.Z[is_held] @ w * np.sqrt(variance / whole.variance(w))
        assert_same(found[is_held], expected, 1e-3)


@given(seed=st.integers(0, 999), width=st.integers(1, 6), nu=st.sampled_from([0.1, 0.5, 0.9]))
def test_every_fold_of_the_nu_form_converges_with_the_fit(seed, width, nu):
    X, y = table(600, width, 60, distance=6.0, seed=seed)
    rows = Whitened.of(whitener_of(X[y == 0]), as_rows(X[y == 1]))
    folds, weights = np.arange(60) % 7, np.ones(60)

    def held_out(tol):
        stopping = Stopping(tol, 10**4, 0)
        problem = Problem(rows=rows, weights=weights, loss=NuHinge(nu), stopping=stopping)
        return problem.solve(folds=folds).held_out

    assert_same(held_out(1e-3), held_out(1e-8), 0.15)


def test_the_engine_returns_margins_that_are_those_of_a_fit_without_the_row():
    X, y = text(120, 2000, share=0.3, length=30, signal=0.1)
    settings = {"C": 0.3, "level": 0.05, "tol": 1e-6, "pos_label": 1}
    params = SvcParams(**settings)
    data = prepare(X, y, None, params)
    watch = Watch(lambda _, fit, held_out: (fit, held_out.margins))
    fit_linear(data, params, watch=watch)
    fit, held_out = watch.found[0]
    assert sorted(held_out.pool_rows) == np.flatnonzero(y == 0).tolist()
    assert set(fit.working.pool_rows) <= set(held_out.pool_rows)

    def margin(row, rows):
        model = RareSVC(threshold="margin", **settings).fit(X[rows], y[rows])
        return model.decision_function(X[row])[0] + 1

    everything = np.arange(len(y))
    seen = np.array([margin(row, everything) for row in held_out.pool_rows[:20]])
    unseen = np.array([margin(row, np.delete(everything, row)) for row in held_out.pool_rows[:20]])
    errors = held_out.negatives.margins[:20] - unseen
    assert np.abs(errors).mean() < 0.25 * np.abs(seen - unseen).mean()


@pytest.mark.parametrize(
    "model",
    [RareSVC(), MomentClassifier(), MomentClassifier(hard_negatives=1), KernelMomentClassifier()],
    ids=str,
)
def test_the_rates_hold_with_sixty_rows_of_each_class(model):
    X, Y = corpus(6000, 3000, 12, share=0.1, length=30, signal=0.1)
    rates = []
    for y in Y.T:
        rows = np.r_[np.flatnonzero(y)[:60], np.flatnonzero(y == 0)[:60]]
        model.set_params(pos_label=1, max_fpr=0.05, min_recall=None).fit(X[rows], y[rows])
        false_alarms = model.predict(X[1000:])[y[1000:] == 0].mean()
        hits = model.set_threshold(min_recall=0.9).predict(X[1000:])[y[1000:] == 1].mean()
        rates.append((false_alarms, hits))
    false_alarms, hits = np.mean(rates, axis=0)
    assert 0.015 < false_alarms < 0.075
    assert hits > 0.87


def test_thousands_of_rows_that_tie_stay_on_one_side_of_a_cut():
    X, Y = corpus(3000, 300, 6, share=0.03)
    X = sparse.vstack([X, sparse.csr_array((9000, 300))], "csr")
    model = RareSVC().fit(X, np.r_[Y, np.zeros((9000, 6), int)])
    for rate in (0.05, 0.1, 0.2, 0.5):
        assert not model.set_threshold(max_fpr=rate).predict(X[-1:]).any()


def whitener_of(X):
    return Background.from_data(X).whitener(15.0)


@pytest.mark.parametrize("n_rows", [50, 3000])
def test_reposts_join_their_originals_and_strangers_stay_apart(n_rows):
    X = text(3000, 3000, length=60)[0]
    copies = X[:n_rows].copy()
    copies.data *= np.random.default_rng(0).random(copies.nnz) > 0.05
    order = np.random.default_rng(0).permutation(2 * n_rows)
    rows = as_rows(sparse.vstack([X[:n_rows], copies])[order])
    numbers, _ = number_near_copies(rows, np.arange(len(rows)), whitener_of(X))
    groups = numbers[order.argsort()].reshape(2, -1)
    assert (groups[0] == groups[1]).mean() > 0.95
    assert len(np.unique(groups[0])) > 0.98 * n_rows


@pytest.mark.parametrize("width", [2, 8])
def test_neighbours_in_few_dimensions_are_not_taken_for_copies(width):
    X = table(400, width, 0)[0]
    assert (
        Observations.of(as_rows(X), np.arange(400), whitener_of(X)).observation_weight(np.ones(400))
        < 1.3
    )
