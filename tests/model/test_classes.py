"""Competing classes, against scikit-learn's linear models."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import check_grad
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, log_loss, recall_score
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

from fastmoc import KernelMomentClassifier, MomentClassifier, RareSVC
from fastmoc.compiled.scores import softmax_loss
from tests.builders import LINEAR, assert_same, corpus, topics

pytestmark = pytest.mark.filterwarnings("error")


def with_other(share, n_classes=8, n_rows=4000):
    """A row's class is its first label, or 0 if it has none. The second half is for testing."""
    X, Y = corpus(2 * n_rows, 1000, n_classes, share, signal=0.2)
    y = np.where(Y.any(axis=1), Y.argmax(axis=1) + 1, 0)
    return X[:n_rows], y[:n_rows], X[n_rows:], y[n_rows:]


@pytest.mark.parametrize(("share", "n_classes"), [(0.015, 8), (0.2, 8), (0.02, 50)])
def test_classes_are_as_good_as_the_peers(share, n_classes):
    X, y, X_test, y_test = with_other(share, n_classes)
    model = RareSVC().fit(X, y)
    ours, peer = (
        f1_score(y_test, each.predict(X_test), average="macro")
        for each in (model, LinearSVC().fit(X, y))
    )
    assert ours > peer - 0.01
    logistic = LogisticRegression(C=10, max_iter=300).fit(X, y)
    assert log_loss(y_test, model.predict_proba(X_test)) < log_loss(
        y_test, logistic.predict_proba(X_test)
    )


@pytest.mark.parametrize("kind", [RareSVC, MomentClassifier, KernelMomentClassifier])
def test_the_top_probability_is_the_accuracy_and_the_prediction(kind):
    X, y, X_test, y_test = with_other(0.1, n_rows=2000)
    model = kind().fit(X, y)
    probabilities, predicted = model.predict_proba(X_test), model.predict(X_test)
    np.testing.assert_array_equal(probabilities.argmax(axis=1), predicted)
    assert probabilities.max(axis=1).mean() == pytest.approx(np.mean(predicted == y_test), abs=0.04)


@LINEAR
@pytest.mark.parametrize("n_classes", [2, 4])
def test_a_handful_of_rows_of_each_class_is_enough(kind, n_classes):
    X, y = topics(n_classes, 1000)
    gaps = []
    for start in range(0, 64, 8):
        few = np.concatenate([np.flatnonzero(y == c)[start : start + 8] for c in range(n_classes)])
        ours, peer = (each.fit(X[few], y[few]).score(X, y) for each in (kind(), LinearSVC()))
        gaps.append(ours - peer)
    assert np.mean(gaps) > -0.03


@pytest.mark.parametrize("late", range(3))
def test_a_class_added_later_is_found_nearly_as_often(late):
    X, y = topics(10, 3000, 1000)
    (X, y), (X_test, y_test) = (X[:1500], y[:1500]), (X[1500:], y[1500:])
    added = RareSVC().fit(X[y != late], y[y != late]).add_label(X[y == late], late)
    ours, whole = (
        recall_score(y_test == late, each.predict(X_test) == late)
        for each in (added, RareSVC().fit(X, y))
    )
    assert ours > whole - 0.08
    assert added.score(X_test, y_test) > RareSVC().fit(X, y).score(X_test, y_test) - 0.02


def test_the_softmax_loss_has_its_definition_and_its_gradient():
    rng = np.random.default_rng(0)
    odds, weights, offsets = rng.uniform(-3, 3, (20, 4)), rng.random(20), rng.random(20)
    classes = rng.permuted(np.tile(np.arange(4, dtype=np.uint32), (20, 1)), axis=1)

    def loss(x):
        gradient = np.zeros((3, 4))
        value = softmax_loss(odds, classes, weights, offsets, x[:4], x[4:8], x[8], gradient)
        return value, np.r_[gradient[:2].ravel(), gradient[2].sum()]

    x = rng.uniform(0.2, 1.0, 9)
    logits = x[classes] * odds + x[4 + classes]
    logits += np.where(classes == 3, offsets[:, None], -x[8] * np.logaddexp(0, logits))
    assert_same(loss(x)[0], weights @ (np.log(np.exp(logits).sum(axis=1)) - logits[:, 0]))
    assert check_grad(lambda x: loss(x)[0], lambda x: loss(x)[1], x) < 1e-4


def test_texts_of_no_class_seldom_get_a_high_probability(real_data):
    train, test = (
        pd.read_csv(real_data / f"text/banking77_{part}.csv") for part in ("train", "test")
    )
    chatter = pd.read_csv(real_data / "text/goemotions_test.tsv.gz", sep="\t").text
    model = make_pipeline(TfidfVectorizer(sublinear_tf=True), RareSVC()).fit(
        train.text, train.category
    )
    assert (model.predict_proba(chatter).max(axis=1) > 0.5).mean() < 0.1
    claimed = model.predict_proba(test.text).max(axis=1).mean()
    assert claimed == pytest.approx(model.score(test.text, test.category), abs=0.04)


def test_removing_the_dominant_class_leaves_the_others_confident():
    X, y, X_test, y_test = with_other(0.03, 3)
    model = RareSVC().fit(X, y).remove_label(0)
    assert model.predict_proba(X_test[y_test > 0]).max(axis=1).mean() > 0.85
