"""Thresholds under labels that cannot be learnt, weights, short texts and oversampling."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.metrics import f1_score, precision_score, recall_score, roc_auc_score

from fastmoc import (
    Background,
    KernelMomentClassifier,
    MomentClassifier,
    MomentClassifierCV,
    RareSVC,
)
from tests.builders import LINEAR, assert_same, corpus, table, text
from tests.training.test_svc import stream

pytestmark = pytest.mark.filterwarnings("error")


@LINEAR
@pytest.mark.parametrize("rule", [{"threshold": "f1"}, {"min_precision": 0.8}], ids=str)
def test_labels_that_cannot_be_learnt_flag_few_rows_with_one_warning(kind, rule):
    X, Y = corpus(6000, 1000, 2)
    Y = np.c_[Y, np.random.default_rng(0).random((6000, 8)) < 0.02]
    with pytest.warns(UserWarning, match="seldom be predicted") as caught:
        flagged = kind(**rule).fit(X[:3000], Y[:3000]).predict(X[3000:])
    assert len(caught) == 1
    assert flagged[:, 2:].mean(axis=0).max() < 0.05
    assert f1_score(Y[3000:, :2], flagged[:, :2], average="macro") > 0.7


@LINEAR
@pytest.mark.parametrize("class_weight", ["balanced", {1: 20}, {0: 5}], ids=str)
def test_class_weights_move_neither_precision_nor_probabilities(kind, class_weight):
    X, y = text(20_000, 1000, share=0.04, signal=0.17)
    model = kind(class_weight=class_weight, min_precision=0.8).fit(X[:8000], y[:8000])
    assert precision_score(y[8000:], model.predict(X[8000:])) == pytest.approx(0.8, abs=0.07)
    assert model.predict_proba(X[8000:])[:, 1].mean() == pytest.approx(0.04, rel=0.2)


def test_class_weights_are_costs_for_the_default_threshold():
    X, y = text(6000, 1000, share=0.04, signal=0.17)
    plain, weighted = (RareSVC(class_weight=w).fit(X[:3000], y[:3000]) for w in (None, {1: 20}))
    assert weighted.predict(X[3000:]).sum() > 1.5 * plain.predict(X[3000:]).sum()


@pytest.mark.parametrize(
    "model",
    [
        RareSVC(),
        RareSVC(C="cv"),
        MomentClassifier(hard_negatives=3),
        MomentClassifier(C="evidence"),
        MomentClassifierCV(),
        KernelMomentClassifier(n_landmarks=50),
    ],
    ids=repr,
)
def test_weights_of_any_spread_work(model):
    X, y = text(8000, share=0.3)
    model.fit(X, y, 100 * np.exp(-np.arange(8000) / 10))
    assert roc_auc_score(y, model.predict_proba(X)[:, 1]) > 0.75


def test_a_rate_finer_than_the_rows_resolve_is_kept_by_extending_the_tail():
    rates = []
    for seed in range(10):
        X, y = table(101_000, n_positives=50, seed=seed)
        with pytest.warns(UserWarning, match="too few negatives"):
            model = RareSVC(max_fpr=1e-4).fit(X[:1000], y[:1000])
        rates.append(model.predict(X[1000:]).mean())
    assert np.mean(rates) < 2e-4


def short_texts(seed):
    """Counts of a few words from a long tail, over the words of the first 2,000 rows."""
    rng, n_rows, width = np.random.default_rng(seed), 22_000, 100_000
    y, zipf = rng.random(n_rows) < 0.08, 1 / np.arange(5, width + 5)
    words = rng.choice(width, (n_rows, 8), p=zipf / zipf.sum())
    is_on_topic = (rng.random(words.shape) < 0.2) & y[:, None]
    words[is_on_topic] = rng.integers(20, 60, is_on_topic.sum())
    entries = np.ones(words.size), (np.arange(n_rows).repeat(8), words.ravel())
    counts = sparse.csr_array(entries)[:, np.unique(words[:2000])]
    return TfidfTransformer().fit(counts[:2000]).transform(counts), y


def beside_a_background(model, X, y):
    return model.set_params(background=Background.from_data(X)).fit(X, y)


def from_positives(model, X, y):
    return model.set_params(background=Background.from_data(X)).fit(X[y])


def from_a_stream(model, X, y):
    return model.fit(stream(X, y))


@LINEAR
@pytest.mark.parametrize(
    "fit", [lambda model, X, y: model.fit(X, y), beside_a_background, from_positives, from_a_stream]
)
def test_the_rate_holds_on_short_texts_that_lose_their_unseen_words(kind, fit):
    rates = []
    for X, y in map(short_texts, range(4)):
        flagged = fit(kind(max_fpr=0.02), X[:2000], y[:2000]).predict(X[2000:])
        rates.append(flagged[~y[2000:]].mean())
    assert 0.012 < np.mean(rates) < 0.026


def oversampled(X, y, n_made):
    """More positives, each between two others, as SMOTE makes them."""
    rng, positives = np.random.default_rng(0), sparse.csr_array(X[y == 1])
    nearest = np.argsort(-(positives @ positives.T).toarray())[:, 1:6]
    first = rng.integers(len(nearest), size=n_made)
    second, share = nearest[first, rng.integers(5, size=n_made)], rng.random((n_made, 1))
    made = positives[first] * share + positives[second] * (1 - share)
    return sparse.vstack([X, made], "csr"), np.r_[y, np.ones(n_made, int)]


@LINEAR
def test_recall_holds_after_interpolated_oversampling(kind):
    X, y = text(12_000, 2000, share=0.04, signal=0.12)
    with pytest.warns(UserWarning, match="1,000 rows lie between two others"):
        model = kind(min_recall=0.9).fit(*oversampled(X[:3000], y[:3000], 1000))
    assert recall_score(y[3000:], model.predict(X[3000:])) == pytest.approx(0.9, abs=0.06)
    weighted = kind(min_recall=0.9, class_weight={1: 1 + 1000 / y[:3000].sum()}).fit(
        X[:3000], y[:3000]
    )
    assert_same(model.decision_function(X), weighted.decision_function(X), 1e-6)


@LINEAR
def test_rows_that_fill_the_gaps_of_a_series_are_real(kind):
    rng = np.random.default_rng(0)
    times = rng.random(2000).cumsum()
    y = (times > 300) & (times < 400)
    X = rng.normal(size=(2000, 10)) + 0.7 * y[:, None]
    is_measured = rng.random(2000) < 0.4
    filled = np.transpose([np.interp(times, times[is_measured], x[is_measured]) for x in X.T])
    assert kind().fit(filled, y).prior_ == pytest.approx(y.mean())


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("seed", range(8))
def test_a_row_on_the_margin_is_predicted(store, seed):
    X = table(500, 12, 0, seed=seed)[0]
    positives = store(np.tile(X[0] + 3, (50, 1)))
    model = MomentClassifier(background=Background.from_data(store(X)), threshold="margin")
    assert model.fit(positives).predict(positives).all()


@LINEAR
def test_a_label_on_most_rows_is_the_mirror_of_its_complement(kind):
    X, Y = corpus(n_labels=2)
    rare, common = kind().fit(X, Y), kind().fit(X, np.c_[1 - Y[:, 0], Y[:, 1]])
    assert_same(common.coef_, rare.coef_ * [[-1], [1]], 1e-6)
    assert_same(common.margin_threshold_, rare.margin_threshold_ * [-1, 1], 1e-6)
    assert np.abs(common.predict_proba(X)[:, 0] + rare.predict_proba(X)[:, 0] - 1).mean() < 0.01


def test_the_rates_of_a_label_on_most_rows_are_its_own():
    X, Y = corpus(12_000, 1000, 2, signal=0.12)
    Y = np.c_[1 - Y[:, 0], Y[:, 1]]
    model, has_it = RareSVC(max_fpr=0.2).fit(X[:5000], Y[:5000]), Y[5000:, 0] == 1
    assert model.predict(X[5000:])[~has_it, 0].mean() == pytest.approx(0.2, abs=0.05)
    model.set_threshold(min_recall=0.8)
    assert model.predict(X[5000:])[has_it, 0].mean() == pytest.approx(0.8, abs=0.03)
