"""Rows that are alike by chance are held out apart, and copies are held out together."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.metrics import average_precision_score, roc_auc_score
from sklearn.preprocessing import OneHotEncoder

from benchmarks.logs import access_log, click_log
from fastmoc import Background, KernelMomentClassifier, MomentClassifier, RareSVC
from tests.builders import LINEAR, assert_same, corpus
from tests.model.test_promises import repost


def assert_report_is_true(model, X_new, y_new):
    report, scores = model.report(), model.decision_function(X_new)
    assert report["auc"][0] == pytest.approx(roc_auc_score(y_new, scores), abs=0.05)
    precision = average_precision_score(y_new, scores)
    assert report["average_precision"][0] == pytest.approx(precision, abs=0.05)


@LINEAR
@pytest.mark.parametrize("pairs", [False, True])
@pytest.mark.parametrize("class_weight", [None, {1: 4}])
def test_the_report_and_the_rates_hold_on_an_access_log(kind, pairs, class_weight):
    X, y = access_log(40_000, pairs=pairs, seed=1)
    X_new, y_new = X[20_000:], y[20_000:]
    model = kind(class_weight=class_weight).fit(X[:20_000], y[:20_000])
    assert_report_is_true(model, X_new, y_new)
    assert 0.45 < model.set_threshold(min_recall=0.5).predict(X_new)[y_new].mean() < 0.58
    rate = model.set_threshold(max_fpr=0.01).predict(X_new)[~y_new].mean()
    # Under a plain hinge, many look-alikes tie on the margin, and no cut can part them.
    assert (0.005 if kind is RareSVC else 0.002) < rate < 0.013


@pytest.mark.parametrize("fields", [(10, 10, 10), (50, 200), (4, 6, 9, 30, 90, 200)])
@pytest.mark.parametrize("base", [-3.5, -5.5])
def test_the_report_and_the_probabilities_hold_on_clicks(fields, base):
    X, y = click_log(200_000, fields, base, effect=0.7)
    model = RareSVC().fit(X[:100_000], y[:100_000])
    assert_report_is_true(model, X[100_000:], y[100_000:])
    probabilities = model.predict_proba(X[100_000:])[:, 1]
    is_top = probabilities > np.quantile(probabilities, 0.8)
    assert probabilities[is_top].mean() == pytest.approx(y[100_000:][is_top].mean(), rel=0.3)


@pytest.mark.parametrize("kind", [RareSVC, MomentClassifier, KernelMomentClassifier])
@pytest.mark.parametrize("fields", [(200,), (200, 4)])
def test_categories_that_decide_the_label_repeat_by_chance_too(kind, fields):
    codes = np.random.default_rng(0).integers(fields, size=(8000, len(fields)))
    X, y = OneHotEncoder().fit_transform(codes), codes[:, 0] < 6
    model = kind().fit(X[:4000], y[:4000])
    assert model.report()["auc"][0] > 0.99
    assert (model.predict(X[4000:]) == y[4000:]).all()


@LINEAR
@pytest.mark.parametrize("copy", [repost, lambda X, rng: X], ids=["near", "identical"])
@pytest.mark.parametrize("share", [0.3, 1.0])
def test_reposts_of_the_positives_still_do_not_flatter_the_recall(kind, copy, share):
    X, Y = corpus(16_000, 3000, 8, share=0.025, length=30, signal=0.08)
    rng, recalls = np.random.default_rng(0), []
    for y in Y.T:
        copied = np.flatnonzero(y[:5000] * (rng.random(5000) < share))
        rows = sparse.vstack([X[:5000], copy(X[copied], rng)])
        model = kind(min_recall=0.8).fit(rows, np.r_[y[:5000], y[copied]])
        recalls.append(model.predict(X[5000:])[y[5000:] == 1].mean())
    assert np.mean(recalls) > 0.78


def test_oversampled_look_alikes_do_not_flatter_the_recall():
    X, y = access_log(30_000, pairs=True)
    rows = np.r_[np.arange(15_000), np.flatnonzero(y[:15_000]).repeat(15)]
    model = RareSVC(min_recall=0.8, pos_label=True).fit(X[rows], y[rows])
    assert model.predict(X[15_000:])[y[15_000:]].mean() > 0.78


@LINEAR
def test_a_group_that_repeats_a_row_gives_it_only_once(kind):
    X, y = access_log(12_000, pairs=False)
    rows = np.arange(6000).repeat(12)
    model = kind(min_recall=0.8).fit(X[rows], y[rows], groups=rows)
    assert model.predict(X[6000:])[y[6000:]].mean() > 0.76


@LINEAR
def test_counts_are_repeated_rows(kind):
    X, y = click_log(4000, (8, 12), base=-2.5)
    counts = np.random.default_rng(0).integers(1, 4, len(y))
    rows = np.arange(len(y)).repeat(counts)
    weighted, repeated = kind().fit(X, y, counts), kind().fit(X[rows], y[rows])
    assert_same(weighted.coef_, repeated.coef_, 1e-3)


@LINEAR
def test_positives_alone_keep_their_recall_on_a_log(kind):
    X, y = access_log(40_000, pairs=False)
    background = Background.from_data(X[:20_000])
    model = kind(background=background, min_recall=0.5).fit(X[:20_000][y[:20_000]])
    assert 0.45 < model.predict(X[20_000:])[y[20_000:]].mean() < 0.6
