"""Does `partial_fit` give the model of one fit, and how much time does it save?"""

import copy
import pickle
from functools import partial
from itertools import product
from statistics import median
from typing import Any

import numpy as np
from sklearn.linear_model import SGDClassifier
from sklearn.metrics import average_precision_score, log_loss

from benchmarks.data import Corpus, corpora
from benchmarks.measure import (
    FASTER,
    Options,
    Row,
    Table,
    Tables,
    column,
    milliseconds,
    race,
    rounded,
    span,
    timed,
)
from fastmoc import RareSVC

FOLLOWS_DATA = True
N_LABELS, N_BATCHES, RATE, RECALL = 12, 10, 0.01, 0.9
QUALITY, SPEED, GROWTH = "Ten batches", "One per cent more", "A hundred batches"
CLASSES, N_CLASSES, SMALL_BATCH, N_SMALL_BATCHES = "Competing classes", 300, 100, 30
ONE, BATCHES = "One fit", "`partial_fit`"


def in_batches(model: Any, X: Any, y: Any, order: np.ndarray, **keywords: Any) -> Any:
    for rows in np.array_split(order, N_BATCHES):
        model.partial_fit(X[rows], y[rows], **keywords)
    return model


def judge(corpus: Corpus, label: int, order: np.ndarray) -> list[float]:
    X, y, new, y_new = corpus.X, corpus.y(label), corpus.X_test, corpus.y_test(label)
    whole = RareSVC(pos_label=1).fit(X, y)
    ours = in_batches(RareSVC(pos_label=1, keep_rows=True), X, y, order)
    peer = in_batches(SGDClassifier(alpha=1e-5, random_state=0), X, y, order, classes=[0, 1])
    return [
        *(average_precision_score(y_new, x.decision_function(new)) for x in (whole, ours, peer)),
        *(x.set_threshold(max_fpr=RATE).predict(new)[y_new == 0].mean() for x in (whole, ours)),
        *(
            x.set_threshold(min_recall=RECALL).predict(new)[y_new == 1].mean()
            for x in (whole, ours)
        ),
    ]


def ten_batches(corpus: Corpus, is_random: bool) -> Row:
    n_rows = corpus.X.shape[0]
    order = np.random.default_rng(0).permutation(n_rows) if is_random else np.arange(n_rows)
    means = np.mean([judge(corpus, label, order) for label in corpus.spread(N_LABELS)], axis=0)
    titles = ONE, BATCHES, "`SGDClassifier`", "Rate, one fit", "Rate", "Recall, one fit", "Recall"
    figures = dict(zip(titles, means.round(4).tolist(), strict=True))
    return {"Corpus": corpus.name, "Order": "Random" if is_random else "Its own"} | figures


def one_per_cent(corpus: Corpus, labels: list[int]) -> Row:
    X, y, size = corpus.X, corpus.Y[:, labels].tocsr(), corpus.X.shape[0] // 100
    y, first = y if len(labels) > 1 else y.toarray().ravel(), X.shape[0] - N_BATCHES * size
    model, times = RareSVC(keep_rows=True).fit(X[:first], y[:first]), []
    for start in range(first, X.shape[0], size):
        batch = X[start : start + size], y[start : start + size]
        update = partial(lambda old, rows: copy.copy(old).partial_fit(*rows), model, batch)
        seconds, model = race({"update": update})["update"]
        times.append(seconds)
    fit = race({"fit": partial(RareSVC().fit, X, y)})["fit"][0]
    return {
        "Corpus": corpus.name,
        "Labels": len(labels),
        "A new fit (ms)": milliseconds(fit),
        FASTER: rounded(fit / times[0], 2),
        "Over ten batches": rounded(fit / np.mean(times), 2),
        "On the slowest": rounded(fit / max(times), 2),
    }


def as_classes(X: Any, Y: Any, labels: list[int]) -> tuple[Any, np.ndarray]:
    """The rows that have any of those labels, shuffled, and the last of them that each has."""
    Y = Y[:, labels].tocsr().sorted_indices()
    rows = np.random.default_rng(0).permutation(np.flatnonzero(Y.getnnz(axis=1)))
    return X[rows], Y.indices[Y.indptr[rows + 1] - 1]


def competing_classes(corpus: Corpus) -> list[Row]:
    labels = corpus.commonest(N_CLASSES)
    X, y = as_classes(corpus.X, corpus.Y, labels)
    new, y_new = as_classes(corpus.X_test, corpus.Y_test, labels)
    is_known = np.isin(y_new, y)
    new, y_new = new[is_known], y_new[is_known]
    size = min(SMALL_BATCH, len(y) // 100)
    first = len(y) - N_SMALL_BATCHES * size
    fit, whole = race({"fit": partial(RareSVC().fit, X, y)})["fit"]

    def row(method: str, model: Any, times: list[float]) -> Row:
        figures = {
            "Corpus": corpus.name,
            "Classes": len(whole.classes_),
            "Method": method,
            "A batch (ms)": milliseconds(np.mean(times)),
            FASTER: rounded(fit / np.mean(times), 2),
            "On the median batch": rounded(fit / median(times), 2),
            "Accuracy": round(model.score(new, y_new), 4),
        }
        if hasattr(model, "predict_proba"):
            loss = log_loss(y_new, model.predict_proba(new), labels=model.classes_)
            figures["Log-loss"] = round(loss, 4)
        return figures

    rows = [row("A new fit", whole, [fit])]
    peer = SGDClassifier(alpha=1e-5, random_state=0)
    for method, model in (BATCHES, RareSVC(keep_rows=True)), ("`SGDClassifier`", peer):
        model.partial_fit(X[:first], y[:first], classes=whole.classes_)
        batches = (slice(start, start + size) for start in range(first, len(y), size))
        times = [timed(partial(model.partial_fit, X[each], y[each]))[0] for each in batches]
        rows.append(row(method, model, times))
    return rows


def hundred_batches(corpus: Corpus) -> list[Row]:
    X, y = corpus.X, corpus.y(corpus.spread(1)[0])
    model, times, rows = RareSVC(pos_label=1, keep_rows=True), [], []
    for number, part in enumerate(np.array_split(np.arange(len(y)), 100), 1):
        times.append(timed(partial(model.partial_fit, X[part], y[part]))[0])
        if number in (10, 30, 100):
            rows.append(
                {
                    "Corpus": corpus.name,
                    "Rows seen": int(part[-1] + 1),
                    "Positives": int(y[: part[-1] + 1].sum()),
                    "A batch (ms)": milliseconds(median(times[-5:])),
                    "Pickle (MB)": rounded(len(pickle.dumps(model)) / 1e6, 2),
                }
            )
    return rows


def run(options: Options) -> list[Table]:
    texts = corpora(options, ("gcide", "tibsid", "rcv1", "reuters21578"))
    return [
        Table(
            QUALITY,
            f"Each of {N_LABELS} labels, from rare to common, is learnt by itself. The first three "
            "figures are the mean average precision on test rows. `SGDClassifier` has "
            "`alpha=1e-5`, and sees each batch once. The rate is that of "
            f"`max_fpr={RATE}`, and the recall that of `min_recall={RECALL}`.",
            [ten_batches(*each) for each in product(texts, (True, False))],
        ),
        Table(
            SPEED,
            "A model of nine tenths of the rows takes the rest in ten batches. The ratios are of a "
            "new fit on all rows to the first batch, to the mean batch and to the slowest. Both "
            "start from the raw matrix, and end with a calibrated model.",
            [one_per_cent(c, x) for c in texts[:2] for x in (c.measured_labels, c.spread(1))],
        ),
        Table(
            CLASSES,
            f"A row's class is the rarest that it has of up to {N_CLASSES} common labels. A model "
            f"takes the last rows in {N_SMALL_BATCHES} batches of {SMALL_BATCH}, and is then "
            "judged on test rows. The time and the first ratio are for the mean batch, and so "
            "count those that solve every class. The ratios are to a new fit on all rows. "
            "`SGDClassifier` sees each row once, and has no probabilities.",
            [row for corpus in texts[:2] for row in competing_classes(corpus)],
        ),
        Table(
            GROWTH,
            "One label of middling size, in the corpus's own order. The time is the median of the "
            "last five batches.",
            [row for corpus in texts[:2] for row in hundred_batches(corpus)],
        ),
    ]


def findings(tables: Tables) -> str:
    differences = [row[BATCHES] - row[ONE] for row in tables[QUALITY]]
    return f"""## Updates

After [ten batches](benchmarks/updates.md), the average precision of `partial_fit` differs by
{span(differences, "+.3f")} from that of one fit. Adding 1% more rows is
{span(column(tables[SPEED], "Over ten batches"))} times as fast as a new fit."""
