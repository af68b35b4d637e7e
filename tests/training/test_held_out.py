"""Held-out margins against CVXPY, and which rows are held out together."""

import numpy as np
import pytest
from scipy import sparse

from fastmoc import Background
from fastmoc.data.checks import as_rows
from fastmoc.solver.dual import Stopping
from fastmoc.solver.losses import Hinge, NuHinge
from fastmoc.solver.problem import LabelProblem
from fastmoc.solver.whitened import Whitened
from fastmoc.training.folds import Observations, group_near_copies
from fastmoc.training.held_out import held_out_margins
from tests.builders import Problem, assert_same, table, text


@pytest.mark.parametrize(
    ("loss", "form"), [(NuHinge(0.4), {"nu": 0.4}), (Hinge(0.05), {"C": 0.1})], ids=["nu", "C"]
)
def test_a_held_out_margin_is_that_of_the_optimum_without_its_fold(loss, form):
    X, y = text(300, 80)
    background, positives = Background.from_data(X[y == 0], rank=4), X[y == 1]
    weights, groups = np.linspace(0.5, 2, y.sum()), np.arange(y.sum())
    problem = LabelProblem(
        whitener=background.whitener(15.0),
        rows=as_rows(positives, "X"),
        weights=weights,
        loss=loss,
        stopping=Stopping(1e-10, 10**5, 0),
    )
    found = held_out_margins(problem, problem.solve(), Observations(groups, 1.0, False))
    whole = Problem.of(background, positives, weights)
    variance = whole.variance(whole.optimum(**form)[1])
    for fold in (0, 4):
        is_held = groups % 5 == fold
        w = Problem.of(background, positives[~is_held], weights[~is_held]).optimum(**form)[1]
        expected = whole.Z[is_held] @ w * np.sqrt(variance / whole.variance(w))
        assert_same(found[is_held], expected, 1e-3)


def whitened(X, rows):
    return Whitened.of(Background.from_data(X).whitener(15.0), as_rows(rows, "X").to_csr())


@pytest.mark.parametrize("n_rows", [50, 3000])
def test_reposts_join_their_originals_and_strangers_stay_apart(n_rows):
    X = text(3000, 3000, length=60)[0]
    copies = X[:n_rows].copy()
    copies.data *= np.random.default_rng(0).random(copies.nnz) > 0.05
    rows = whitened(X, sparse.vstack([X[:n_rows], copies]))
    groups = group_near_copies(rows, np.arange(2 * n_rows)).reshape(2, -1)
    assert (groups[0] == groups[1]).mean() > 0.95
    assert len(np.unique(groups[0])) > 0.98 * n_rows


@pytest.mark.parametrize("width", [2, 8])
def test_neighbours_in_few_dimensions_are_not_taken_for_copies(width):
    X = table(400, width, 0)[0]
    assert Observations.of(whitened(X, X), np.ones(400)).resolution < 1.3
