"""A model's own top rows teach it, and set none of its rates."""

import numpy as np
import pytest

from fastmoc import Background, RareSVC
from tests.builders import assert_same, corpus

X, Y = corpus(20_000, 2000, 6, share=0.04, signal=0.12)
POOL, NEW = slice(10_000), slice(10_000, None)


def top_rows(scores, known, count):
    order = np.argsort(-scores)
    return order[~np.isin(order, known)][:count]


@pytest.mark.parametrize("has_background", [True, False])
def test_rounds_of_top_rows_keep_the_recall_and_the_prior(has_background):
    background, found = Background.from_data(X[POOL]), []
    for y in Y.T:
        model = RareSVC(keep_rows=True, min_recall=0.8)
        if has_background:
            known = np.flatnonzero(y)[:40]
            model.set_params(background=background).fit(X[known])
        else:
            known = np.arange(1500)
            model.fit(X[known], y[known])
        for _ in range(3):
            rows = top_rows(model.decision_function(X[POOL]), known, 80)
            model.partial_fit(X[rows], y[rows])
            known = np.r_[known, rows]
        recall = model.predict(X[NEW])[y[NEW] == 1].mean()
        found.append((recall, model.report()["recall"][0], model.prior_))
    recall, reported, prior = np.mean(found, axis=0)
    # The picked rows resemble the examples that found them, which flatters those a little.
    assert recall > 0.74
    assert reported == pytest.approx(recall, abs=0.07)
    assert 0.015 < prior < 0.07


@pytest.mark.parametrize("by", ["one label", "any label"])
def test_the_rows_that_a_tagger_flags_keep_its_rates(by):
    model = RareSVC(keep_rows=True, min_recall=0.8).fit(X[:2000], Y[:2000])
    prior, scores = model.prior_, model.predict_proba(X[POOL])
    rows = top_rows(scores[:, 0] if by == "one label" else scores.max(axis=1), range(2000), 600)
    model.partial_fit(X[rows], Y[rows])
    assert_same(model.prior_, prior, 0.02)
    assert model.predict(X[NEW])[Y[NEW] == 1].mean() > 0.76


@pytest.mark.parametrize("size", [5, 30, 1000])
def test_batches_as_they_come_all_count(size):
    model = RareSVC(keep_rows=True).fit(X[:2000], Y[:2000])
    for start in range(2000, 2000 + 8 * size, size):
        model.partial_fit(X[start : start + size], Y[start : start + size])
    np.testing.assert_array_equal(model.report()["positives"], Y[: start + size].sum(axis=0))


def test_positives_that_were_not_picked_for_their_scores_count():
    y = Y[:, 0]
    model = RareSVC(keep_rows=True).fit(X[:2000], y[:2000])
    rows = 2000 + np.flatnonzero(y[2000:])
    assert model.partial_fit(X[rows], y[rows]).report()["positives"] == y.sum()
