"""`prior_`: the share of positives, whether it is given, counted or estimated."""

from functools import cache

import numpy as np
import pytest
from sklearn.metrics import f1_score

from fastmoc import Background, KernelMomentClassifier, RareSVC, load, save
from tests.builders import LINEAR, corpus, table, text


@cache
def pool(share=0.04):
    X, Y = corpus(20_000, 1000, 4, share=share, length=30, signal=0.25)
    return X[:10_000], Y[:10_000], X[10_000:], Y[10_000:], Background.from_data(X[:10_000])


@LINEAR
def test_it_is_given_or_counted(kind):
    X, y = text()
    assert kind(prior=0.3).fit(X, y).prior_ == 0.3
    assert kind().fit(X, y).prior_ == pytest.approx(y.mean())
    assert kind(class_weight="balanced").fit(X, y).prior_ == pytest.approx(y.mean())


@LINEAR
@pytest.mark.parametrize("share", [0.01, 0.04, 0.1])
@pytest.mark.parametrize("n_negatives", [0, 30])
def test_thirty_examples_find_their_topic_and_its_share(kind, share, n_negatives):
    X, Y, X_new, Y_new, background = pool(share)
    rates, ratios = [], []
    for y, y_new in zip(Y.T, Y_new.T, strict=True):
        rows = np.r_[np.flatnonzero(y)[:30], np.flatnonzero(y == 0)[:n_negatives]]
        model = kind(background=background).fit(X[rows], y[rows])
        ratios.append(model.prior_ / y.mean())
        assert f1_score(y_new, model.predict(X_new)) > 0.6
        rates.append(model.set_threshold(max_fpr=0.01).predict(X_new)[y_new == 0].mean())
    assert np.mean(rates) <= 0.012
    # The sample has only about 30 rows of the rarest topic, so one estimate can be off by more.
    assert 1 / 3 < min(ratios) <= max(ratios) < 3
    assert 1 / 2 < np.median(ratios) < 2


@LINEAR
def test_rows_drawn_at_random_beside_a_background_are_counted(kind):
    X, Y, *_, background = pool()
    for y in Y[:800].T:
        assert kind(background=background).fit(X[:800], y).prior_ == pytest.approx(y.mean())


@pytest.mark.filterwarnings("ignore:For label")
@LINEAR
def test_examples_with_nothing_in_common_flag_few_rows(kind):
    X, _, X_new, _, background = pool()
    for first in range(0, 150, 30):
        assert kind(background=background).fit(X[first : first + 30]).predict(X_new).mean() < 0.01


def test_a_class_weight_does_not_move_the_estimate():
    X, Y, *_, background = pool()
    model = RareSVC(background=background, class_weight={0: 1, 1: 5}).fit(X[Y[:, 0] == 1][:30])
    assert 0.02 < model.prior_ < 0.08


def test_an_added_label_is_estimated_too_and_the_share_is_stored(tmp_path):
    X, Y, *_ = pool()
    model = RareSVC(rank=16).fit(X, Y[:, :2]).add_label(X[Y[:, 2] == 1][:30])
    assert 0.02 < model.prior_[2] < 0.08
    save(model, tmp_path / "model")
    np.testing.assert_array_equal(load(tmp_path / "model").prior_, model.prior_)


def test_the_kernel_classifier_estimates_it():
    X, _ = table(4000, 8, 200, distance=5.0)
    model = KernelMomentClassifier(background=Background.from_data(X), n_landmarks=100)
    assert 0.025 < model.fit(X[:30]).prior_ < 0.1


@LINEAR
@pytest.mark.parametrize("is_prior_given", [False, True])
def test_a_rate_holds_where_negatives_resemble_the_examples(kind, is_prior_given):
    X, Y, X_new, Y_new, background = pool()
    rates = []
    for topic, new_topic in zip(Y.T, Y_new.T, strict=True):
        # The label is a third of a topic, and nothing tells it from the rest.
        y, y_new = (each * (np.arange(10_000) % 3 == 0) for each in (topic, new_topic))
        prior = y.mean() if is_prior_given else None
        model = kind(background=background, max_fpr=0.01, prior=prior).fit(X[y == 1])
        rates.append(model.predict(X_new)[y_new == 0].mean())
    assert 0.005 < np.mean(rates) < 0.0125


def test_a_given_prior_lets_a_rate_allow_for_hidden_positives():
    X, Y, X_new, Y_new, background = pool()
    examples, is_positive = X[Y[:, 0] == 1][:30], Y_new[:, 0] == 1
    without, given = (
        RareSVC(background=background, max_fpr=0.01, prior=prior).fit(examples).predict(X_new)
        for prior in (None, 0.04)
    )
    assert given[~is_positive].mean() < 0.01
    assert given[is_positive].mean() > 2 * without[is_positive].mean()
