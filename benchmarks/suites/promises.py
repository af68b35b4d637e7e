"""Do thresholds give the rates that were asked for, in every way of fitting?"""

import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from benchmarks.data import Corpus, corpora, imbalanced_tables, random_rows, split
from benchmarks.measure import Options, Row, Table, Tables, column, span
from fastmoc import Background, MomentClassifier, RareSVC

TIMED = False
FOLLOWS_DATA = True

FPR, RECALL, PRECISION = "False-positive rate", "Recall", "Precision"
N_LABELS, MAX_ROWS = 12, 20_000
Fit = Callable[[Any, sparse.csr_matrix, np.ndarray], Any]


def with_settings(**settings: Any) -> Fit:
    return lambda kind, X, y: kind(**settings).fit(X, y)


def positives_alone(kind: Any, X: sparse.csr_matrix, y: np.ndarray) -> Any:
    return kind(background=Background.from_data(X)).fit(X[y == 1])


def false_alarms(kind: Any, X: sparse.csr_matrix, y: np.ndarray) -> Any:
    return kind().fit(X, y, false_alarms=X[kind(max_fpr=0.01).fit(X, y).predict(X) > y])


def uneven_weights(kind: Any, X: sparse.csr_matrix, y: np.ndarray) -> Any:
    return kind().fit(X, y, np.random.default_rng(0).lognormal(0, 0.7, len(y)))


def reposts(kind: Any, X: sparse.csr_matrix, y: np.ndarray) -> Any:
    copies = X[y == 1]
    copies.data *= np.random.default_rng(0).random(copies.nnz) > 0.05
    return kind(pos_label=1).fit(sparse.vstack([X, copies]), np.r_[y, y[y == 1]])


def lasso(kind: Any, X: sparse.csr_matrix, y: np.ndarray) -> Any:
    return kind(l1=0.02 * kind().fit(X, y).l1_max_).fit(X, y)


SHARED: dict[str, Fit] = {
    "Defaults": with_settings(),
    "Positives alone": positives_alone,
    "False alarms": false_alarms,
    "Uneven weights": uneven_weights,
    "Reposts": reposts,
    "`n_nonzero=100`": with_settings(n_nonzero=100),
}
MODES = {
    RareSVC: SHARED,
    MomentClassifier: SHARED
    | {
        "`l1`": lasso,
        "`hard_negatives=3`": with_settings(hard_negatives=3),
    },
}


def flags(seed: int) -> Corpus:
    """Synthetic rows of eight yes-or-no columns, which repeat by chance."""
    rng = np.random.default_rng(seed)
    y = rng.random(MAX_ROWS) < 0.02
    X = rng.random((MAX_ROWS, 8)) < np.where(y[:, None], 0.65, 0.2)
    return split("flags", X, y[:, None], random_rows(MAX_ROWS, 0.5), ["rare"])


def shortened(corpus: Corpus) -> Corpus:
    kept = random_rows(corpus.X.shape[0], MAX_ROWS / corpus.X.shape[0])
    return replace(corpus, X=corpus.X[kept], Y=corpus.Y[kept], min_positives=20)


def rates(kind: Any, fit: Fit, corpus: Corpus, label: int) -> Row:
    model, y = fit(kind, corpus.X, corpus.y(label)), corpus.y_test(label)
    return {
        FPR: model.set_threshold(max_fpr=0.01).predict(corpus.X_test)[y == 0].mean(),
        RECALL: model.set_threshold(min_recall=0.9).predict(corpus.X_test)[y == 1].mean(),
    }


def rate_rows(groups: dict[str, list[tuple[Corpus, int]]]) -> dict[str, list[Row]]:
    rows: dict[str, list[Row]] = {FPR: [], RECALL: []}
    for kind, modes in MODES.items():
        for mode, fit in modes.items():
            found = {
                name: [rates(kind, fit, *job) for job in jobs] for name, jobs in groups.items()
            }
            for title, decimals in ((FPR, 4), (RECALL, 3)):
                means = {n: round(np.mean(column(r, title)), decimals) for n, r in found.items()}
                rows[title].append({"Model": f"`{kind.__name__}`", "Fit": mode} | means)
    return rows


def precision_row(kind: Any, corpus: Corpus) -> Row:
    common = replace(corpus, min_positives=100)
    labels, reached, missed = common.spread(2 * N_LABELS), list[float](), list[float]()
    model = kind().fit(corpus.X, corpus.target(labels))
    warned = []
    for number in range(len(labels)):
        with warnings.catch_warnings(record=True, action="always") as caught:
            model.set_threshold(min_precision=0.8, label=number if len(labels) > 1 else None)
        warned.append(bool(caught))
    flagged = model.decision_function(corpus.X_test).reshape(-1, len(labels)).T > 0
    for label, is_flagged, is_warned in zip(labels, flagged, warned, strict=True):
        hits = corpus.y_test(label)[is_flagged]
        if is_warned:
            missed.append(is_flagged.mean())
        else:
            reached.append(hits.mean() if len(hits) else 0.0)
    row: Row = {"Model": f"`{kind.__name__}`", "Corpus": corpus.name, "Labels": len(reached)}
    row |= {PRECISION: round(np.mean(reached), 3)} if reached else {}
    row |= {"Labels with a warning": len(missed)}
    return row | ({"Largest share of rows that one flags": round(max(missed), 4)} if missed else {})


def run(options: Options) -> list[Table]:
    texts, count = corpora(options), 1 if options.quick else N_LABELS
    groups = {
        corpus.name: [(corpus, label) for label in corpus.spread(count)]
        for corpus in map(shortened, texts)
        if len(corpus.labels())
    }
    if tables := imbalanced_tables(options, seeds=(0,) if options.quick else (0, 1)):
        groups["imb_ tables"] = [(table, 0) for table in tables]
    groups["Flags (synthetic)"] = [(flags(seed), 0) for seed in range(min(count, 4))]
    # Labels that are too small for a rate are warned of, and count like the others.
    with warnings.catch_warnings(action="ignore"):
        rows = rate_rows(groups)
    common = [corpus for corpus in texts if len(corpus.labels(100))]
    precisions = [precision_row(kind, corpus) for kind in MODES for corpus in common]
    return [
        Table(
            FPR,
            "This is the mean share of test negatives that pass `max_fpr=0.01`. A corpus has up "
            f"to {MAX_ROWS:,} training rows, and {N_LABELS} labels with 20 or more positives among "
            "them. Each imb_ table is split twice. The flags are eight yes-or-no columns, so their "
            "rows repeat by chance. Positives alone are fitted beside a background of all the "
            "training rows, which contains them. False alarms are those of a first fit on its "
            "training rows, and uneven weights are log-normal. Reposts give each positive again, "
            "less a twentieth of its entries. `l1` is a fiftieth of `l1_max_`.",
            rows[FPR],
        ),
        Table(RECALL, "These are the same fits, with `min_recall=0.9`.", rows[RECALL]),
        Table(
            PRECISION,
            f"This is the mean test precision at `min_precision=0.8`, on up to {2 * N_LABELS} "
            "labels that have 100 or more positives in all the training rows. A label gets a "
            "warning where no threshold reaches 0.8, and those are counted apart.",
            precisions,
        ),
    ][: 3 if precisions else 2]


def findings(tables: Tables) -> str:
    def means(title: str) -> list[float]:
        return [value for row in tables[title] for value in list(row.values())[2:]]

    sentences = [
        "Over [many data sets and ways of fitting](benchmarks/promises.md), "
        f"`max_fpr=0.01` gives a mean false-positive rate of {span(means(FPR), '.4f')} on new "
        f"rows, and `min_recall=0.9` a mean recall of {span(means(RECALL), '.2f')}."
    ]
    if batches := tables.get("updates: Ten batches"):
        rate = max(column(batches, "Rate") + column(batches, "Rate, one fit"))
        worst = min(batches, key=lambda row: row["Recall"])
        sentences.append(
            f"On [other labels](benchmarks/updates.md), the rate reaches {rate:.4f}, and the "
            f"recall falls to {worst['Recall']:.2f} on {worst['Corpus']}."
        )
    if precisions := column(tables.get(PRECISION, []), PRECISION):
        sentences.append(
            f"Where it gives no warning, `min_precision=0.8` gives {span(precisions, '.2f')}."
        )
    return "## Thresholds\n\n" + " ".join(sentences)
