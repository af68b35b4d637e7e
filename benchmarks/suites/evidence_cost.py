"""`MomentClassifier(C="evidence")` against the default ν form and the best C in hindsight."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from sklearn.metrics import average_precision_score, roc_auc_score

from benchmarks.data import load_corpus, table_names
from benchmarks.measure import Options, Table, timed
from benchmarks.suites.kernels import SEEDS, mean_row, table_split
from fastmoc import Background, MomentClassifier
from fastmoc.checks import as_rows
from fastmoc.evidence.moment import choose_moment_cost
from fastmoc.solvers.whitened import Whitened

Task = tuple[Background, Any, Any, np.ndarray]
CORPORA = ("reuters21578", "rcv1", "bibtex", "gcide")
POSITIVES = (20, 500)
N_LABELS = 8
TEST_ROWS = 20_000


def corpus_tasks(name: str, n_labels: int) -> Iterator[Task]:
    """A background, positives, test rows and their truth, for labels spread over the sizes."""
    corpus = load_corpus(name)
    step = -(-corpus.X_test.shape[0] // TEST_ROWS)
    X_test, Y_test = corpus.X_test[::step], corpus.Y_test[::step]
    counts = corpus.Y.getnnz(axis=0)
    is_usable = (counts >= POSITIVES[0]) & (counts <= POSITIVES[1]) & (Y_test.getnnz(axis=0) >= 5)
    labels = sorted(np.flatnonzero(is_usable), key=counts.__getitem__)
    background = Background.from_data(corpus.X)
    for place in np.linspace(0, len(labels) - 1, n_labels).astype(int):
        label = labels[place]
        yield background, corpus.X[corpus.y(label) > 0], X_test, Y_test[:, label].toarray().ravel()


def table_tasks(names: list[str]) -> Iterator[Task]:
    for name in names:
        X, y, X_test, y_test = table_split(name, SEEDS[0])
        yield Background.from_data(X[y == 0]), X[y == 1], X_test, y_test


def measure(task: Task) -> tuple[dict[str, float], ...]:
    background, positives, X_test, y_test = task

    def fit(C: float | str | None) -> MomentClassifier:
        return MomentClassifier(C=C, background=background).fit(positives)

    default = fit(None)
    default_seconds, _ = timed(partial(fit, None))
    seconds, chosen = timed(partial(fit, "evidence"))
    rows = as_rows(positives)
    precision = background.whitener(default.ridge).including(rows.indices)
    gram = Whitened.of(precision, precision.columns.select(rows)).gram()
    plain = choose_moment_cost(gram, np.ones(len(rows)), len(precision.columns))
    models = {"Evidence": chosen, "With d = columns": fit(plain.C), "Default ν form": default}
    scores = {name: model.decision_function(X_test) for name, model in models.items()}
    grid = [fit(C).decision_function(X_test) for C in plain.candidates[:-2]]
    quality = [
        {name: metric(y_test, each) for name, each in scores.items()}
        | {"Best C in hindsight": max(metric(y_test, each) for each in grid)}
        for metric in (roc_auc_score, average_precision_score)
    ]
    return *quality, {
        "d = columns picks the largest C": float(plain.candidates[-1] == plain.C),
        "Evidence picks the largest C": float(plain.candidates[-2] * 1.2 < chosen.C_),
        "Fit time over the ν form's": seconds / default_seconds,
    }


def run(options: Options) -> list[Table]:
    corpora, n_labels = (CORPORA[:1], 1) if options.quick else (CORPORA, N_LABELS)
    groups = {name: corpus_tasks(name, n_labels) for name in corpora}
    groups["imb_ tables"] = table_tasks(["imb_oil"] if options.quick else table_names("imb_"))
    MomentClassifier(C="evidence").fit(*table_split("imb_oil", SEEDS[0])[:2])
    results = {name: list(map(measure, tasks)) for name, tasks in groups.items()}
    methods = {
        "C by evidence: AUC": (
            f"Means over {n_labels} labels a corpus, with {POSITIVES[0]} to {POSITIVES[1]} "
            f"positives and up to {TEST_ROWS:,} test rows, and over one split of each table. The "
            "best C is picked for each label on its test rows, so it is a ceiling and no method."
        ),
        "C by evidence: average precision": "The same fits.",
        "C by evidence: choices and time": (
            "The share of those labels at the top of the grid, and the mean ratio of fit times "
            "from positives and a ready background."
        ),
    }
    return [
        Table(
            title,
            method,
            [{"Data": name, **mean_row([r[part] for r in each])} for name, each in results.items()],
        )
        for part, (title, method) in enumerate(methods.items())
    ]
