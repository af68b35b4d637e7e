"""`report`, `held_out_curve` and `recalibrate`, against new rows."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

from fastmoc import Background, KernelMomentClassifier, MomentClassifier, RareSVC, load, save
from tests.builders import LINEAR, assert_same, corpus, table, text, topics
from tests.model.test_promises import assert_rates_hold, words

FIXTURES = Path(__file__).parents[1] / "io" / "fixtures"
EVERY = pytest.mark.parametrize("kind", [RareSVC, MomentClassifier, KernelMomentClassifier])
FIGURES = ["average_precision", "auc", "precision", "recall", "f1", "fpr"]


def measured(truth, scores, flagged):
    rates = metrics.precision_recall_fscore_support(truth, flagged)[:3]
    return [
        metrics.average_precision_score(truth, scores, average=None),
        metrics.roc_auc_score(truth, scores, average=None),
        *rates,
        (flagged > truth).sum(axis=0) / (truth == 0).sum(axis=0),
    ]


def assert_near(report, figures):
    for name, values in zip(FIGURES, figures, strict=True):
        # Held-out fits have fewer positives, so a report may be further too low than too high.
        low, high = np.array([-0.3, 0.3]) * values.mean() if name == "fpr" else (-0.07, 0.03)
        assert low < report[name].mean() - values.mean() < high, name


@LINEAR
@pytest.mark.parametrize("params", [{"threshold": "f1"}, {"class_weight": "balanced"}])
def test_the_report_is_true_of_new_rows(kind, params):
    X, Y, X_new, Y_new = words(0)
    model = kind(**params).fit(X, pd.DataFrame(Y, columns=list("abcdefgh")))
    report = pd.DataFrame(model.report())
    assert report.columns.tolist() == ["label", "positives", *FIGURES]
    assert report.label.tolist() == list("abcdefgh")
    np.testing.assert_array_equal(report.positives, Y.sum(axis=0))
    assert_near(report, measured(Y_new, model.decision_function(X_new), model.predict(X_new)))


@pytest.mark.parametrize(
    "model", [RareSVC(), RareSVC(class_weight={0: 3}), KernelMomentClassifier()]
)
def test_competing_classes_are_reported_as_predict_decides_them(model):
    rng = np.random.default_rng(0)
    y = rng.choice(4, 8000, p=[0.55, 0.25, 0.1, 0.1])
    X = rng.normal(size=(8000, 10)) + 2 * np.eye(10)[y]
    scores, one_hot = (
        model.fit(X[:2000], y[:2000]).decision_function(X[2000:]),
        np.eye(4, dtype=int),
    )
    assert_near(model.report(), measured(one_hot[y[2000:]], scores, one_hot[scores.argmax(axis=1)]))


def test_what_cannot_be_known_is_nan():
    X, Y = corpus(n_labels=2)
    alone = RareSVC(background=Background.from_data(X), min_recall=0.8).fit(X[Y[:, 0] == 1])
    report = alone.report()
    assert [name for name in FIGURES if not np.isnan(report[name])] == ["recall"]
    assert report["recall"] == pytest.approx(0.8, abs=0.05)
    assert np.isnan(alone.held_out_curve()[0][:-1]).all()
    with pytest.warns(UserWarning, match="no positives"):
        many = RareSVC().fit(X, np.c_[Y[:, 0], 0 * Y[:, 0]]).add_label(X[Y[:, 1] == 1])
    assert np.isnan(many.report()["auc"]).tolist() == [False, True, True]
    with pytest.raises(ValueError, match="no curve"):
        many.held_out_curve(1)
    fewer = RareSVC().fit(*topics()).remove_label(0).report()
    assert np.isnan(fewer["f1"]).all()
    assert (fewer["auc"] > 0.9).all()


@EVERY
@pytest.mark.parametrize("data", [text(), topics()], ids=["binary", "multiclass"])
def test_a_stored_model_gives_the_same_report(kind, data, tmp_path):
    model = kind().fit(*data)
    save(model, tmp_path / "model")
    for twin in load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        np.testing.assert_equal(twin.report(), model.report())


def test_earlier_releases_models_report_only_what_they_can():
    assert load(FIXTURES / "v1" / "rare_svc.fastmoc").report()["auc"] > 0.5
    # It has a given background, and a label that was added.
    for tagger in (
        load(FIXTURES / "v1" / "tagger.fastmoc"),
        pickle.loads((FIXTURES / "pickles" / "tagger.pkl").read_bytes()),
    ):
        assert np.isnan(tagger.report()["precision"]).all()


@EVERY
@pytest.mark.parametrize("names", [[0, 1], ["b", "a"]])
def test_a_point_of_the_curve_is_what_its_threshold_gives(kind, names):
    X, y = table(2000, 8, 200, distance=2.5)
    model = kind().fit(X, np.array(names)[y])
    precision, recall, thresholds = model.held_out_curve()
    assert len(precision) == len(recall) == len(thresholds) + 1
    assert (np.diff(thresholds) > 0).all()
    assert (np.diff(recall) <= 0).all()
    assert (precision[0], recall[0], precision[-1], recall[-1]) == pytest.approx((0.1, 1, 1, 0))
    assert -np.diff(recall) @ precision[:-1] == pytest.approx(
        model.report()["average_precision"][0], abs=0.01
    )
    for place in range(0, len(thresholds), 9):
        report = model.set_threshold(thresholds[place]).report()
        assert (report["precision"][0], report["recall"][0]) == pytest.approx(
            (precision[place], recall[place])
        )


@EVERY
def test_recalibration_undoes_resampling_and_keeps_the_ranking(kind):
    X, Y = corpus(12_000, 300, 4, share=0.03, signal=0.15)
    rows = np.flatnonzero(Y[:4000].any(axis=1) | (np.arange(4000) % 8 == 0))
    model = kind(max_fpr=0.01).fit(X[rows], Y[rows]).set_threshold(min_recall=0.5, label=3)
    before = model.decision_function(X[8000:])
    assert model.predict_proba(X[8000:]).mean() > 1.5 * Y.mean()
    assert model.recalibrate(X[4000:8000], Y[4000:8000]) is model
    assert np.ptp(model.decision_function(X[8000:]) - before, axis=0).max() < 1e-9
    assert model.predict_proba(X[8000:]).mean() == pytest.approx(Y.mean(), rel=0.15)
    assert_same(model.prior_, Y[4000:8000].mean(axis=0))
    report = model.report()
    assert ((report["fpr"][:3] > 0.005) & (report["fpr"][:3] <= 0.01)).all()
    assert report["recall"][3] == pytest.approx(0.5, abs=0.03)
    assert_rates_hold(model, X[8000:], Y[8000:])


def test_a_recalibrated_report_is_of_the_checked_rows():
    X, y = text(3000, signal=0.12)
    model = RareSVC(background=Background.from_data(X)).fit(X[y == 1][:30])
    X, y, weights = X[1000:], y[1000:], np.arange(2000) % 3
    report, scores = model.recalibrate(X, y, weights).report(), model.decision_function(X)
    for name, measure in (
        ("auc", metrics.roc_auc_score),
        ("average_precision", metrics.average_precision_score),
    ):
        assert report[name] == pytest.approx(measure(y, scores, sample_weight=weights), abs=0.005)
    assert model.set_params(prior=0.3).recalibrate(X, y).prior_ == 0.3


@EVERY
def test_recalibrated_classes_follow_their_new_shares(kind):
    rng = np.random.default_rng(0)
    y = np.r_[rng.choice(3, 1500), rng.choice(3, 4000, p=[0.8, 0.15, 0.05])]
    X = rng.normal(size=(5500, 6)) + 1.5 * np.eye(6)[y]
    model = kind().fit(X[:1500], y[:1500])
    before = metrics.log_loss(y[3500:], model.predict_proba(X[3500:]))
    probabilities = model.recalibrate(X[1500:3500], y[1500:3500]).predict_proba(X[3500:])
    assert metrics.log_loss(y[3500:], probabilities) < before - 0.1
    assert probabilities.mean(axis=0) == pytest.approx([0.8, 0.15, 0.05], abs=0.03)
    np.testing.assert_array_equal(model.predict(X[3500:]), probabilities.argmax(axis=1))


def test_recalibration_matches_labels_by_name_and_says_which_it_left():
    X, Y = corpus(1200, n_labels=3)
    Y = pd.DataFrame(Y, columns=list("abc"))
    model = RareSVC().fit(X[:600], Y[:600])
    first = model.prior_[0]
    with pytest.warns(UserWarning, match="no column for label 'a'"):
        model.recalibrate(X[600:], Y[600:][["c", "b"]])
    assert_same(model.prior_, [first, Y.b[600:].mean(), Y.c[600:].mean()])
    with pytest.raises(ValueError, match="'z', which the model lacks"):
        model.recalibrate(X, Y.rename(columns={"a": "z"}))
    with pytest.raises(ValueError, match="both kinds"):
        model.recalibrate(X, Y * 0)


def test_the_weights_of_competing_classes_do_not_flatter_the_report():
    rng = np.random.default_rng(0)
    y = rng.choice(4, 24_000, p=[0.4, 0.3, 0.15, 0.15])
    X = rng.normal(size=(len(y), 4)) + np.array([5, 1.5, 1.5, 1.5]) * np.eye(4)[y]
    model = RareSVC(class_weight={0: 10}).fit(X[:8000], y[:8000])
    scores = model.decision_function(X[8000:])
    precisions = metrics.average_precision_score(np.eye(4)[y[8000:]], scores, average=None)
    np.testing.assert_allclose(model.report()["average_precision"], precisions, atol=0.04)
