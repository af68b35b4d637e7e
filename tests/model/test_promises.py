"""Rates and probabilities hold on awkward data, or a warning says why they cannot."""

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.metrics import precision_score, recall_score, roc_auc_score

from fastmoc import Background, MomentClassifier, RareSVC
from tests.builders import assert_same, corpus, table, text

KINDS = pytest.mark.parametrize("kind", [MomentClassifier, RareSVC])


def words(seed):
    """Eight labels of about 125 training positives, with words enough to overfit."""
    X, Y = corpus(16_000, 3000, 8, share=0.025, length=30, signal=0.08, seed=seed)
    return X[:5000], Y[:5000], X[5000:], Y[5000:]


def overlapping(seed):
    rng = np.random.default_rng(seed)
    Y = (rng.random((16_000, 8)) < 0.025).astype(int)
    X = sparse.csr_matrix(rng.normal(size=(16_000, 20)) + Y @ rng.normal(0, 0.3, (8, 20)))
    return X[:5000], Y[:5000], X[5000:], Y[5000:]


def repost(X, rng):
    copies = X.copy()
    copies.data *= rng.random(copies.nnz) > 0.05
    return copies


def awkward(change, X, Y, rng):
    """The training rows, their labels and their weights after that change."""
    if change in ("repeats", "reposts"):
        return sparse.vstack([X, X if change == "repeats" else repost(X, rng)]), np.r_[Y, Y], None
    weights = {
        "none": None,
        "uneven weights": rng.lognormal(0, 0.7, len(Y)),
        "counts": rng.integers(1, 4, len(Y)),
    }
    return X, Y, weights[change]


def assert_rates_hold(model, X_new, Y_new):
    assert 0.005 <= model.set_threshold(max_fpr=0.01).predict(X_new)[Y_new == 0].mean() <= 0.012
    assert 0.88 <= model.set_threshold(min_recall=0.9).predict(X_new)[Y_new == 1].mean() <= 0.96


@pytest.mark.filterwarnings("ignore:For label")
@settings(max_examples=10)
@given(
    seed=st.integers(0, 1000),
    model=st.sampled_from([RareSVC(), MomentClassifier(), MomentClassifier(hard_negatives=3)]),
    data=st.sampled_from([words, overlapping]),
    change=st.sampled_from(["none", "repeats", "reposts", "uneven weights", "counts"]),
)
@example(seed=0, model=RareSVC(), data=words, change="reposts")
@example(seed=0, model=RareSVC(C=10.0), data=words, change="none")
@example(seed=0, model=MomentClassifier(), data=words, change="reposts")
def test_rates_and_probabilities_hold(seed, model, data, change):
    X, Y, X_new, Y_new = data(seed)
    model.fit(*awkward(change, X, Y, np.random.default_rng(seed)))
    assert_rates_hold(model, X_new, Y_new)
    probabilities = model.predict_proba(X_new)
    is_top = probabilities > np.quantile(probabilities, 0.95, axis=0)
    assert probabilities[is_top].mean() == pytest.approx(Y_new[is_top].mean(), rel=0.2)


@KINDS
def test_false_alarms_from_the_training_rows_do_not_flatter_the_threshold(kind):
    X, Y, X_new, Y_new = words(0)
    flagged, rates = kind(max_fpr=0.02).fit(X, Y).predict(X) > Y, []
    for y, y_new, is_alarm in zip(Y.T, Y_new.T, flagged.T, strict=True):
        model = kind(max_fpr=0.01).fit(X, y, false_alarms=X[is_alarm])
        rates.append(model.predict(X_new)[y_new == 0].mean())
    assert 0.005 <= np.mean(rates) <= 0.012


def test_a_large_label_keeps_its_rates():
    X, Y = corpus(16_000, 3000, 4, share=0.1, length=30, signal=0.08)
    model = RareSVC().fit(X[:8000], Y[:8000])
    assert_rates_hold(model, X[8000:], Y[8000:])
    assert model.predict_proba(X[8000:]).mean() == pytest.approx(0.1, rel=0.1)


@KINDS
@pytest.mark.parametrize("holds_positives", [False, True])
def test_negatives_that_equal_a_positive_by_chance_still_count(kind, holds_positives):
    rng = np.random.default_rng(0)
    y = rng.random(60_000) < 0.005
    X = (rng.random((len(y), 6)) < np.where(y[:, None], 0.7, 0.15)) * 1.0
    rates = []
    # The rate holds on average over samples. One tie here is nearly all of the 1%.
    for seed in range(4):
        background = Background.from_data(X[~y | holds_positives][:30_000], random_state=seed)
        model = kind(background=background, max_fpr=0.01).fit(X[:30_000][y[:30_000]])
        rates.append(model.predict(X[30_000:][~y[30_000:]]).mean())
        assert model.predict_proba(X[30_000:])[:, 1].mean() == pytest.approx(0.005, rel=0.3)
    assert np.mean(rates) <= 0.01


@pytest.mark.filterwarnings("ignore:For label")
@KINDS
@pytest.mark.parametrize("seed", range(4))
def test_probabilities_keep_a_weak_ranking(kind, seed):
    X, y = table(400, 20, 15, distance=0.5, seed=seed)
    model = kind().fit(X, y)
    probabilities = model.predict_proba(X)[:, 1]
    assert roc_auc_score(y, probabilities) == roc_auc_score(y, model.decision_function(X))
    assert probabilities.max() > 1.2 * probabilities.min()


@KINDS
def test_min_precision_holds_and_gives_up_no_more_recall_than_it_must(kind):
    # The promise is of a mean, and that of eight labels varies by about 0.02.
    splits = [words(seed) for seed in range(3)]
    predicted = np.hstack(
        [kind(min_precision=0.8).fit(X, Y).predict(new) for X, Y, new, _ in splits]
    )
    Y_new = np.hstack([split[3] for split in splits])
    assert 0.75 <= precision_score(Y_new, predicted, average="macro") <= 0.87
    assert recall_score(Y_new, predicted, average="macro") > 0.4


@KINDS
def test_a_precision_out_of_reach_is_reported(kind):
    X, y = table(3000, 8, 150, distance=1.5)
    with pytest.warns(UserWarning, match="No threshold reaches min_precision=0.99"):
        model = kind(min_precision=0.99).fit(X, y)
    assert precision_score(y, model.predict(X)) > 0.4


@pytest.mark.parametrize(
    ("weights", "rule"),
    [
        (np.r_[1e-3, np.ones(599)], {"max_fpr": 1e-4}),
        (np.where(np.arange(600) % 30, 1.0, 1000.5), {"max_fpr": 0.01}),
        (np.where(np.arange(600) % 30, 1.0, 1000.5), {"min_recall": 0.97}),
    ],
    ids=["one light row", "few heavy negatives", "few heavy positives"],
)
def test_the_effective_number_of_rows_sets_what_can_be_resolved(weights, rule):
    X, y = table(600, 8, 90)
    with pytest.warns(UserWarning, match="too few"):
        MomentClassifier(**rule).fit(X, y, weights[::-1])


@KINDS
def test_weights_that_sum_to_one_count_as_rows(kind):
    X, y = text(2000)
    model = kind().fit(X[:1000], y[:1000], np.full(1000, 1e-3))
    assert_same(
        model.decision_function(X), kind().fit(X[:1000], y[:1000]).decision_function(X), 1e-6
    )
    assert recall_score(y[1000:], model.predict(X[1000:])) > 0.8
    assert model.predict_proba(X[1000:])[:, 1].mean() == pytest.approx(y.mean(), rel=0.2)
