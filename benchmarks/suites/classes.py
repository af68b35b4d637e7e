"""Where each row has one class, how good are the predictions and their probabilities?"""

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, log_loss
from sklearn.svm import LinearSVC

from benchmarks.data import Corpus, corpora, random_rows
from benchmarks.measure import Options, Row, Table, Tables, span
from fastmoc import RareSVC

TIMED = False
FOLLOWS_DATA = True
TITLE = "Competing classes"
N_CLASSES, MAX_ROWS = 20, 50_000
F1, PEER_F1, LOSS, PEER_LOSS = "Macro-F1", "LinearSVC's", "Log-loss", "Logistic regression's"


def compare(corpus: Corpus) -> Row:
    kept = random_rows(corpus.X.shape[0], MAX_ROWS / corpus.X.shape[0])
    labels = np.argsort(-corpus.Y.getnnz(axis=0), kind="stable")[:N_CLASSES][::-1]
    tables = corpus.Y[kept][:, labels].toarray(), corpus.Y_test[:, labels].toarray()
    y, y_test = (np.where(Y.any(axis=1), Y.argmax(axis=1), -1) for Y in tables)
    is_known = np.isin(y_test, y)
    X, X_test, y_test = corpus.X[kept], corpus.X_test[is_known], y_test[is_known]
    ours, svc = RareSVC().fit(X, y), LinearSVC(random_state=0).fit(X, y)
    logistic = LogisticRegression(C=10, max_iter=1000).fit(X, y)
    figures = {
        "Largest class": np.unique(y, return_counts=True)[1].max() / len(y),
        F1: f1_score(y_test, ours.predict(X_test), average="macro"),
        PEER_F1: f1_score(y_test, svc.predict(X_test), average="macro"),
        LOSS: log_loss(y_test, ours.predict_proba(X_test), labels=ours.classes_),
        PEER_LOSS: log_loss(y_test, logistic.predict_proba(X_test), labels=ours.classes_),
    }
    return {"Corpus": corpus.name} | {name: round(float(x), 3) for name, x in figures.items()}


def run(options: Options) -> list[Table]:
    method = (
        f"A row's class is the rarest that it has of the corpus's {N_CLASSES} commonest labels, "
        f'or else "other". There are up to {MAX_ROWS:,} training rows, and the figures are from '
        "the test rows. Nothing is tuned: `RareSVC` and `LinearSVC` have their defaults, and "
        "logistic regression has C=10. The softmax's priors were chosen on other classes made from "
        "these corpora, test rows included, except for rcv1 and tibsid, which had no part in that."
    )
    return [Table(TITLE, method, [compare(corpus) for corpus in corpora(options)])]


def findings(tables: Tables) -> str:
    f1, loss = (
        span((row[ours] - row[peer] for row in tables[TITLE]), "+.3f")
        for ours, peer in ((F1, PEER_F1), (LOSS, PEER_LOSS))
    )
    return f"""## Competing classes

With [one class a row](benchmarks/classes.md), the macro-F1 of `RareSVC` differs by {f1} from that
of `LinearSVC()`. Its log-loss, of which less is better, differs by {loss} from that of logistic
regression."""
