"""Quality on real corpora, beside LIBLINEAR."""

import numpy as np
import pytest
from sklearn.datasets import load_breast_cancer
from sklearn.decomposition import PCA
from sklearn.metrics import average_precision_score, f1_score, recall_score, roc_auc_score
from sklearn.preprocessing import scale
from sklearn.svm import LinearSVC

from benchmarks.data import load_corpus
from fastmoc import MomentClassifier, RareSVC, centered_svd
from tests.builders import Problem


@pytest.fixture(scope="module")
def reuters(real_data):
    corpus = load_corpus("reuters21578")
    labels = corpus.labels(at_least=100)
    return (
        corpus.X,
        corpus.Y[:, labels].toarray(),
        corpus.X_test,
        corpus.Y_test[:, labels].toarray(),
    )


def test_the_top_of_the_ranking_rivals_the_best_liblinear(reuters):
    X, Y, X_test, Y_test = reuters
    peers = [
        np.column_stack([LinearSVC(C=C).fit(X, y).decision_function(X_test) for y in Y.T])
        for C in (0.3, 1.0)
    ]
    best = max(average_precision_score(Y_test, scores) for scores in peers)
    scores = RareSVC().fit(X, Y).decision_function(X_test)
    assert average_precision_score(Y_test, scores) > best - 0.007


def test_ranking_rivals_cost_sensitive_liblinear(reuters):
    X, Y, X_test, Y_test = reuters
    svm = LinearSVC(C=0.1, class_weight="balanced", random_state=0)
    peer = np.column_stack([svm.fit(X, y).decision_function(X_test) for y in Y.T])
    plain, mined = (
        MomentClassifier(hard_negatives=n).fit(X, Y).decision_function(X_test) for n in (0, 3)
    )
    assert roc_auc_score(Y_test, plain) >= roc_auc_score(Y_test, peer) - 0.003
    assert average_precision_score(Y_test, mined) > average_precision_score(Y_test, plain)


def test_promises_are_kept_on_test_rows(reuters):
    X, Y, X_test, Y_test = reuters
    model = MomentClassifier(max_fpr=0.01).fit(X, Y)
    assert 0.005 <= model.predict(X_test)[Y_test == 0].mean() <= 0.012
    predicted = model.set_threshold(min_recall=0.9).predict(X_test)
    assert 0.88 <= recall_score(Y_test, predicted, average="macro") <= 0.96


def test_svd_captures_what_arpack_does(reuters):
    X = reuters[0]
    exact = PCA(16, svd_solver="arpack", random_state=0).fit(X).explained_variance_.sum()
    assert (X @ centered_svd(X, 16).components.T).var(axis=0, ddof=1).sum() >= 0.97 * exact


@pytest.mark.parametrize("prepare", [np.asarray, scale])
@pytest.mark.parametrize(
    "form", [{"nu": 0.5}, {"nu": 0.5, "l1": 0.01}, {"C": 1.0}, {"C": 1.0, "l1": 1.0}]
)
def test_default_limits_solve_a_table_of_correlated_columns(prepare, form):
    X, y = load_breast_cancer(return_X_y=True)
    X, y = prepare(X), 1 - y
    model = MomentClassifier(**form).fit(X, y)
    problem = Problem.of(model.background_, X[y == 1])
    reached = problem.objective(model.coef_[0], **form)
    assert reached == pytest.approx(problem.optimum(**form)[0], rel=1.1e-3)


def test_two_classes_of_eight_rows_rival_liblinear(reuters):
    X, Y, X_test, Y_test = reuters
    pair = np.argsort(-Y.sum(axis=0))[:2]
    is_single, found = Y_test[:, pair].sum(axis=1) == 1, []
    for rng in map(np.random.default_rng, range(20)):
        rows = np.concatenate([rng.choice(np.flatnonzero(Y[:, j]), 8, replace=False) for j in pair])
        fits = (each.fit(X[rows], np.repeat([0, 1], 8)) for each in (RareSVC(), LinearSVC()))
        found.append([fit.score(X_test[is_single], Y_test[is_single, pair[1]]) for fit in fits])
    ours, peer = np.mean(found, axis=0)
    assert ours > peer - 0.03


def test_a_tagger_with_tiny_labels_keeps_its_f1(real_data):
    corpus = load_corpus("reuters21578")
    labels = corpus.trainable(at_least=2)
    flagged = RareSVC(threshold="f1").fit(corpus.X, corpus.Y[:, labels]).predict(corpus.X_test)
    assert f1_score(corpus.Y_test[:, labels], flagged, average="micro") > 0.86
