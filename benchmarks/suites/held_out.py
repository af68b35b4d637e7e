"""Is a model's report of itself true, and does it find mistakes in its labels?"""

import warnings
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, f1_score
from sklearn.model_selection import KFold, cross_val_predict

from benchmarks.data import Corpus, corpora
from benchmarks.measure import AP, FASTER, Options, Row, Table, Tables, column, rounded, span, timed
from fastmoc import RareSVC, find_label_errors

FOLLOWS_DATA = True
N_LABELS, LEAST_POSITIVES, N_PLANTED_LABELS, PLANTED = 40, 50, 10, 0.1
REPORT, ERRORS = "The report", "Label errors"
BIAS, FOUND, THEIRS = "Mean error", "Found", "By logistic regression"
FOLDS = KFold(5, shuffle=True, random_state=0)


def some_labels(corpus: Corpus, count: int) -> list[int]:
    labels = corpus.labels(LEAST_POSITIVES)
    labels = labels[np.argsort(corpus.Y.getnnz(axis=0)[labels], kind="stable")]
    return labels[:: -(-len(labels) // count)].tolist() if len(labels) > 1 else []


def figures(model: Any, X: Any, Y: Any) -> np.ndarray:
    Y, scores = Y.toarray(), model.decision_function(X)
    f1 = f1_score(Y, scores > 0, average=None, zero_division=0)
    return np.array([average_precision_score(Y, scores, average=None), f1])


def against_test_rows(corpus: Corpus) -> list[Row]:
    labels = some_labels(corpus, N_LABELS)
    X, Y, fit = corpus.X, corpus.Y[:, labels].tocsr(), RareSVC(threshold="f1").fit
    folds = [figures(fit(X[a], Y[a]), X[b], Y[b]) for a, b in FOLDS.split(X)]
    model = fit(X, Y)
    truth, report = figures(model, corpus.X_test, corpus.Y_test[:, labels]), model.report()
    ours, theirs = [report["average_precision"], report["f1"]] - truth, np.mean(folds, 0) - truth
    return [
        {
            "Corpus": corpus.name,
            "Figure": name,
            BIAS: round(own.mean(), 3),
            "Of five folds": round(other.mean(), 3),
            "Mean absolute error": round(abs(own).mean(), 3),
            "Of five folds, absolute": round(abs(other).mean(), 3),
        }
        for name, own, other in zip((AP, "F1"), ours, theirs, strict=True)
    ]


def planted(Y: np.ndarray) -> np.ndarray:
    rng, noisy = np.random.default_rng(0), Y.copy()
    for y, changed in zip(Y.T, noisy.T, strict=True):
        for side in (0, 1):
            changed[rng.choice(np.flatnonzero(y == side), round(PLANTED * y.sum()), False)] = (
                1 - side
            )
    return noisy


def logistic_probabilities(X: Any, Y: np.ndarray) -> np.ndarray:
    peer = LogisticRegression(C=10, solver="liblinear")
    predict = partial(cross_val_predict, peer, X, cv=FOLDS, method="predict_proba")
    return np.column_stack([predict(y)[:, 1] for y in Y.T])


def find_planted(corpus: Corpus) -> Row:
    Y = corpus.Y[:, some_labels(corpus, N_PLANTED_LABELS)].toarray()
    X, noisy = corpus.X, planted(Y)
    is_wrong = noisy != Y
    n, find = (
        2 * int(is_wrong.sum()),
        partial(find_label_errors, RareSVC(), X, sparse.csr_array(noisy)),
    )
    find(1)  # Loads the compiled code.
    seconds, found = timed(partial(find, n))
    peer_seconds, probabilities = timed(partial(logistic_probabilities, X, noisy))
    ours, theirs = np.zeros((2, *Y.shape), bool)
    ours[found["row"], found["label"]] = True
    theirs.flat[np.argsort(-abs(noisy - probabilities), axis=None)[:n]] = True
    is_missing = is_wrong & (Y == 1)
    return {
        "Corpus": corpus.name,
        FOUND: round(ours[is_wrong].mean(), 3),
        THEIRS: round(theirs[is_wrong].mean(), 3),
        "Missing labels found": round(ours[is_missing].mean(), 3),
        "Missing, by logistic regression": round(theirs[is_missing].mean(), 3),
        FASTER: rounded(peer_seconds / seconds, 2),
    }


def run(options: Options) -> list[Table]:
    texts = [corpus for corpus in corpora(options) if some_labels(corpus, N_LABELS)]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Label|No positive class")
        reports = [row for corpus in texts for row in against_test_rows(corpus)]
        errors = list(map(find_planted, texts))
    return [
        Table(
            REPORT,
            f"Up to {N_LABELS} labels with {LEAST_POSITIVES} positives or more, under "
            '`threshold="f1"`. An error is the figure of `report()` less that on the test rows. '
            "Beside it is that of five-fold cross-validation on the training rows. The test rows "
            "of reuters21578 are later news than its training rows.",
            reports,
        ),
        Table(
            ERRORS,
            f"In up to {N_PLANTED_LABELS} labels, a tenth of the positives lose their label, and "
            "as many random negatives gain it. The figures are the shares of those mistakes in one "
            "list of twice as many suspects. The peer is LIBLINEAR's logistic regression at C=10 "
            "on five folds, ranked by the probability of the given label. Other suspects may be "
            "real mistakes of the corpus. Both times run from the raw matrix.",
            errors,
        ),
    ]


def findings(tables: Tables) -> str:
    if not (errors := tables[ERRORS]):
        return ""
    biases = column(tables[REPORT], BIAS, Figure=AP)
    return f"""## What a model knows of itself

The average precision in [`report()`](benchmarks/held_out.md) differs on average by
{span(biases, "+.3f")} from that on test rows. `find_label_errors` lists
{span(column(errors, FOUND), ".0%")} of planted mistakes, against
{span(column(errors, THEIRS), ".0%")} for cross-validated logistic regression."""
