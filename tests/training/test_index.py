"""With many labels, an index finds each one's top rows, and little is lost by it."""

import numpy as np
import pytest

from fastmoc import MomentClassifier, RareSVC
from fastmoc.training import index as index_module
from fastmoc.training import trainer
from fastmoc.training.data import prepare
from fastmoc.training.moment import solve_positives
from fastmoc.training.params import MomentParams
from tests.builders import LINEAR, assert_same, corpus

X, Y = corpus(6000, 3000, 8, share=0.01, signal=0.2)


def crowd(monkeypatch):
    """Makes these few labels count as many."""
    for name, value in [
        ("_MANY_LABELS", 4),
        ("_MIN_REFERENCE_ROWS", 1000),
        ("_MAX_REFERENCE_SCORES", 1),
    ]:
        monkeypatch.setattr(trainer, name, value)


@pytest.fixture
def indexed(monkeypatch):
    crowd(monkeypatch)
    params, weights = MomentParams(), np.arange(len(Y)) % 3
    data = prepare(X, Y, weights, params)
    made = trainer.Trainer.of(data, data.background.whitener(15.0), params)
    solution = solve_positives(made, params, [made.label(0)], [None])[0].solution
    exact = (X.toarray() - data.background.mean) @ solution.weights(made.whitener)
    return made.index, solution, exact, data.targets.members[0], weights * (1 - Y[:, 0])


def test_a_shortlist_has_the_top_rows_and_the_weight_of_all(indexed):
    index, solution, exact, positives, weights = indexed
    shortlist, margins = index.checked_search(solution, positives, 300)
    assert_same(margins, exact[shortlist.numbers])
    assert set(np.argsort(-exact * (weights > 0))[:30]) <= set(shortlist.numbers[shortlist.is_top])
    assert (weights[shortlist.numbers] > 0).all()
    assert shortlist.weights.sum() == pytest.approx(weights.sum())
    assert shortlist.weights @ (margins > 0) == pytest.approx(weights @ (exact > 0), rel=0.2)


def test_a_search_that_fails_gives_way_to_a_full_pass(indexed):
    index, solution, exact, positives, weights = indexed
    index.postings.data[:] = np.random.default_rng(0).normal(size=index.postings.nnz)
    shortlist, _ = index.checked_search(solution, positives, 300)
    assert set(np.argsort(-exact * (weights > 0))[:300]) == set(shortlist.numbers[shortlist.is_top])


@LINEAR
def test_the_model_is_nearly_that_of_full_passes_on_any_threads(monkeypatch, kind):
    full = kind(max_fpr=0.02).fit(X, Y)
    crowd(monkeypatch)
    model, threaded = (kind(max_fpr=0.02, n_jobs=n).fit(X, Y) for n in (1, 3))
    assert_same(threaded.decision_function(X), model.decision_function(X), 0)
    assert_same(model.coef_, full.coef_, 1e-6 if kind is MomentClassifier else 0.1)
    assert model.predict(X).mean() == pytest.approx(full.predict(X).mean(), rel=0.15)
    assert np.abs(model.predict_proba(X) - full.predict_proba(X)).mean() < 0.002


def test_labels_that_the_index_fails_are_mined_in_full(monkeypatch):
    full = RareSVC(level=0.1, prune=0).fit(X, Y)
    crowd(monkeypatch)
    monkeypatch.setattr(index_module, "_SAMPLE_ROWS", 3000)
    monkeypatch.setattr(index_module.loops, "score_by_postings", lambda *arrays: None)
    assert_same(RareSVC(level=0.1, prune=0).fit(X, Y).coef_, full.coef_, 0.05)


def test_a_tight_tolerance_scores_every_row(monkeypatch):
    full = RareSVC(level=0.1, prune=0, tol=1e-9).fit(X, Y)
    crowd(monkeypatch)
    assert_same(RareSVC(level=0.1, prune=0, tol=1e-9).fit(X, Y).coef_, full.coef_, 1e-4)
