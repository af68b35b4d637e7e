"""Checked rows move a model as far as they justify, and go on calibrating it."""

import copy
import pickle

import numpy as np
import pytest
from sklearn.metrics import f1_score, log_loss
from sklearn.preprocessing import OneHotEncoder

from fastmoc import Background, KernelMomentClassifier, MomentClassifier, RareSVC, load, save
from tests.builders import LINEAR, assert_same, corpus, text, topics


def resampled(**params):
    """A model of as many positives as negatives, and real traffic."""
    X, y = text(30_000, 1000, share=0.02, signal=0.15)
    rows = np.r_[np.flatnonzero(y[:8000]), np.flatnonzero(y[:8000] == 0)[: y[:8000].sum()]]
    model = RareSVC(keep_rows=True, min_precision=0.7, **params).fit(X[rows], y[rows])
    return model, X[8000:], y[8000:]


def precision(model, X, y):
    return y[model.predict(X) == 1].mean()


@pytest.mark.parametrize("n_checked", [4000, 12_000])
def test_the_checked_rows_go_on_calibrating_after_updates_and_in_a_file(n_checked, tmp_path):
    model, X, y = resampled()
    assert precision(model, X[14_000:], y[14_000:]) < 0.3
    model.recalibrate(X[:n_checked], y[:n_checked])
    save(model, tmp_path / "model")
    for twin in model, load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        twin.partial_fit(X[13_000:13_010], y[13_000:13_010])
        assert twin.prior_ == pytest.approx(y[:n_checked].mean(), rel=1e-6)
        assert precision(twin, X[14_000:], y[14_000:]) > 0.6
        assert_same(twin.predict_proba(X), model.predict_proba(X))


def test_a_small_later_check_does_not_make_an_update_forget_the_first():
    model, X, y = resampled()
    model.recalibrate(X[:6000], y[:6000]).recalibrate(X[6000:6200], y[6000:6200])
    before = model.prior_
    assert model.partial_fit(X[7000:7010], y[7000:7010]).prior_ == pytest.approx(before, rel=0.02)


def test_checked_rows_that_are_then_learnt_do_not_flatter_the_recall():
    X, Y = corpus(12_000, 3000, 6, share=0.04, signal=0.1)
    model = RareSVC(keep_rows=True, min_recall=0.8).fit(X[:2000], Y[:2000])
    model.recalibrate(X[2000:5000], Y[2000:5000]).partial_fit(X[2000:5000], Y[2000:5000])
    assert model.predict(X[5000:])[Y[5000:] == 1].mean() == pytest.approx(0.8, abs=0.04)


@pytest.mark.filterwarnings("error")
def test_a_replaced_label_is_calibrated_by_its_checked_rows():
    model, X, y = resampled()
    model.recalibrate(X[:8000], y[:8000])
    model.add_label(X[8000:14_000][y[8000:14_000] == 1], 1, replace=True)
    assert model.report()["positives"] == y[:8000].sum()
    assert precision(model, X[14_000:], y[14_000:]) > 0.6


def test_a_few_ordinary_rows_leave_a_tagger_about_as_it_was():
    X, Y = corpus(16_000, 1000, 12, share=0.02, signal=0.2)
    model = RareSVC().fit(X[:8000], Y[:8000])

    def macro_f1(model):
        return f1_score(Y[9000:], model.predict(X[9000:]), average="macro")

    for rows in np.split(np.arange(8000, 8400), 4):
        assert macro_f1(copy.copy(model).recalibrate(X[rows], Y[rows])) > macro_f1(model) - 0.01


@pytest.mark.parametrize("n_rows", [10, 100])
def test_a_few_ordinary_rows_leave_competing_classes_about_as_they_were(n_rows):
    X, y = topics(12, 4000)
    model = RareSVC().fit(X[:2000], y[:2000])
    before = log_loss(y[2200:], model.predict_proba(X[2200:]))
    model.recalibrate(X[2000 : 2000 + n_rows], y[2000 : 2000 + n_rows])
    assert log_loss(y[2200:], model.predict_proba(X[2200:])) < 1.05 * before


def test_a_few_rows_that_contradict_the_model_do_move_it():
    model, X, y = resampled()
    assert model.recalibrate(X[:200], y[:200]).prior_ < 0.04


@LINEAR
def test_a_label_without_positives_still_gets_its_rate(kind):
    rng = np.random.default_rng(0)
    Y = (rng.random((12_000, 2)) < 0.03).astype(int)
    Y[4000:, 1] = 0
    X = rng.normal(size=Y.shape) + 3 * Y + (np.arange(12_000) >= 4000)[:, None]
    model = kind(max_fpr=0.01).fit(X[:4000], Y[:4000]).recalibrate(X[4000:8000], Y[4000:8000])
    assert 0.005 < model.predict(X[8000:])[:, 1].mean() < 0.016
    assert model.prior_[1] < 0.002


@pytest.mark.parametrize(
    "model",
    [
        RareSVC(keep_rows=True),
        RareSVC(),
        MomentClassifier(),
        KernelMomentClassifier(n_landmarks=50),
    ],
    ids=str,
)
@pytest.mark.parametrize("rows", [slice(6000), slice(500), slice(4000, 9000)], ids=str)
def test_training_rows_are_refused(model, rows):
    X, y = text(9000)
    before = model.fit(X[:6000], y[:6000]).decision_function(X)
    with pytest.raises(ValueError, match="were in the model's training data"):
        model.recalibrate(X[rows], y[rows])
    np.testing.assert_array_equal(model.decision_function(X), before)


@pytest.mark.parametrize("fields", [(5, 5), (30, 30), (20, 20, 20), (40, 40, 40)], ids=str)
@pytest.mark.parametrize("n_new", [300, 30_000])
def test_new_rows_of_a_log_may_repeat_old_ones(fields, n_new):
    rng = np.random.default_rng(0)
    codes = rng.integers(fields, size=(10_000 + n_new, len(fields)))
    X = OneHotEncoder().fit_transform(codes)
    y = rng.random(len(codes)) < np.where(codes[:, 0] < 2, 0.6, 0.15)
    model = RareSVC(keep_rows=True).fit(X[:10_000], y[:10_000])
    assert model.recalibrate(X[10_000:], y[10_000:]).prior_ == pytest.approx(y.mean(), rel=0.3)


def test_the_rows_of_a_given_background_are_not_the_models_own():
    X, y = text(3000)
    model = RareSVC(background=Background.from_data(X)).fit(X[:300][y[:300] == 1])
    assert model.recalibrate(X[300:], y[300:]).prior_ == pytest.approx(y[300:].mean())
