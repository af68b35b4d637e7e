"""How long do all the labels of a corpus take, up to ten thousand of them?"""

from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from scipy import sparse

from benchmarks import peer
from benchmarks.child import python_with, run_script
from benchmarks.data import Corpus, corpora, main_corpus, random_rows
from benchmarks.markdown import format_table
from benchmarks.measure import (
    AP,
    AUC,
    FASTER,
    Options,
    Row,
    Table,
    Tables,
    milliseconds,
    rounded,
    speed_up,
    timed,
)
from fastmoc import MomentClassifier, RareSVC, save

FOLLOWS_DATA = True

# With more labels than this, or class weights on a large corpus, LIBLINEAR is timed on a few.
MOST_PEER_LABELS = 200
# The label trees take about ten milliseconds to tag a row.
TEST_ROWS = 3000
TIMED_ROWS = 500
LABEL_TREES = {"omikuji": "Omikuji", "napkinxc": "napkinXC's PLT"}


def one_vs_rest(corpus: Corpus, model: Any, weighted: bool) -> Row:
    labels, measured = corpus.trainable(), corpus.measured_labels
    model.fit(corpus.X, corpus.target(labels[:48]))  # Loads the compiled code.
    ours, _ = timed(partial(model.fit, corpus.X, corpus.target(labels)))
    scores = model.decision_function(corpus.X_test).reshape(-1, len(labels))
    quality = peer.mean_quality(corpus, measured, scores[:, labels.searchsorted(measured)])

    is_scaled = len(labels) > MOST_PEER_LABELS or (weighted and corpus.is_large)
    setting, n_scaled = peer.fastest(corpus, weighted), 4 if weighted else 12
    targets = map(corpus.y, corpus.spread(n_scaled) if is_scaled else labels)
    times = [timed(partial(peer.converted(corpus).fit, y, setting))[0] for y in targets]
    theirs, metric = len(labels) * np.mean(times), AUC if weighted else AP
    return {
        "Corpus": corpus.name,
        "Labels": len(labels),
        "Ours (s)": rounded(ours),
        f"{peer.WEIGHTED if weighted else peer.PLAIN} (s)": rounded(theirs),
        "Its time is": f"scaled from {len(times)} labels" if is_scaled else "measured",
        FASTER: rounded(theirs / ours, 2),
        f"{metric}, ours": round(quality[metric], 3),
        f"{metric}, theirs": round(peer.tuned_quality(corpus, weighted)[metric], 3),
    }


def our_tagger(model: Any, X: Any, Y: Any, X_test: Any) -> dict[str, Any]:
    """The same measurements as scripts/label_trees.py makes."""
    model.fit(X, Y[:, :48])  # Loads the compiled code.
    on_two, _ = timed(partial(model.set_params(n_jobs=2).fit, X, Y))
    seconds, _ = timed(partial(model.set_params(n_jobs=1).fit, X, Y))
    with TemporaryDirectory() as folder:
        save(model, path := Path(folder, "model.fastmoc"))
        size = path.stat().st_size
    top, _ = model.predict_top_k(X_test)
    times = [timed(partial(model.predict_top_k, row))[0] for row in X_test[:TIMED_ROWS]]
    return {
        "seconds": seconds,
        "on_two": on_two,
        "top": top,
        "row_seconds": median(times),
        "size": size,
    }


def taggers(corpus: Corpus) -> Table:
    labels = corpus.trainable(5)
    X, Y, Y_test = corpus.X, corpus.Y[:, labels], corpus.Y_test[:, labels].tocsr()
    rows = np.flatnonzero(Y_test.getnnz(axis=1))
    rows = rows[random_rows(len(rows), TEST_ROWS / len(rows))]
    X_test, Y_test = corpus.X_test[rows], Y_test[rows]
    results = {
        f"`{kind.__name__}`": our_tagger(kind(), X, Y, X_test)
        for kind in (RareSVC, MomentClassifier)
    }
    stacked, python = sparse.vstack([X, X_test], "csr"), python_with(*LABEL_TREES)
    for package, name in LABEL_TREES.items():
        arguments = stacked, Y, package, X.shape[0], TIMED_ROWS
        result = run_script("label_trees", *arguments, 1, python=python)
        result["on_two"] = run_script("label_trees", *arguments, 2, python=python)["seconds"]
        results[f"{name} {result['version']}"] = result

    def row(result: dict[str, Any]) -> Row:
        hits = Y_test[np.arange(len(rows))[:, None], result["top"]].toarray()
        return {
            "Training (s)": rounded(result["seconds"]),
            "On two threads": rounded(result["on_two"]),
            **{f"Precision at {k}": round(hits[:, :k].mean(), 3) for k in (1, 3, 5)},
            "File (MB)": rounded(result["size"] / 1e6),
            "One row's top 5 (ms)": milliseconds(result["row_seconds"]),
        }

    method = (
        f"These are {corpus.name}'s {len(labels):,} labels with five training positives or more. "
        "Every library has its defaults, and trains once on one thread and once on two. "
        "Our time includes "
        "calibration. Omikuji's leaves out reading its file, and napkinXC writes its model as it "
        f"trains. Precision at k is the share of a row's top k labels that are right, on "
        f"{len(rows):,} random test rows that have one of the labels. The last column is the "
        f"median of {TIMED_ROWS} calls from Python, each on one row."
    )
    return Table("A tagger", method, [{"Model": name} | row(r) for name, r in results.items()])


def run(options: Options) -> list[Table]:
    texts = corpora(options)
    tables = [
        Table(
            "RareSVC",
            "`RareSVC().fit(X, Y)` goes from the raw matrix to calibrated labels. LIBLINEAR fits "
            "one label after another, without class weights, with the settings of the [one-label "
            "page](one_label.md). Each side runs once. A scaled time is the mean over labels "
            "spread from rare to common, times the number of labels. Quality is the mean on test "
            "rows over all the labels of a small corpus, and over 48 of a large one.",
            [one_vs_rest(corpus, RareSVC(), False) for corpus in texts],
        ),
        Table(
            "MomentClassifier",
            "`MomentClassifier().fit(X, Y)` is timed likewise, against cost-sensitive LIBLINEAR.",
            [one_vs_rest(corpus, MomentClassifier(), True) for corpus in texts],
        ),
    ]
    corpus = main_corpus(options, "tibsid")
    return [*tables, taggers(corpus)] if len(corpus.trainable(5)) >= 5 else tables


def findings(tables: Tables) -> str:
    rows = tables["RareSVC"]
    measured = [row for row in rows if row["Its time is"] == "measured"]
    scaled = "".join(
        f" On {row['Corpus']}'s {row['Labels']:,} labels the ratio is {row[FASTER]:,g}, with "
        f"LIBLINEAR's time {row['Its time is']}."
        for row in rows
        if row not in measured
    )
    text = f"""## Many labels

Against LIBLINEAR run once a label, [`RareSVC`](benchmarks/many_labels.md) is
{speed_up(measured or rows)}.{scaled}"""
    if taggers := tables.get("A tagger"):
        shown = ("Model", "Training (s)", "On two threads", "Precision at 1")
        text += f"""

With thousands of labels, the rivals are label trees.

{format_table([{title: row.get(title, "") for title in shown} for row in taggers])}"""
    return text
