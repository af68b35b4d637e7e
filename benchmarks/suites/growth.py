"""How time and memory grow with rows, columns, positives, rank and labels."""

import tracemalloc
from collections.abc import Callable
from functools import lru_cache, partial
from statistics import median
from typing import Any

from benchmarks.data import Corpus, main_corpus, random_rows
from benchmarks.measure import (
    Options,
    Plot,
    Table,
    milliseconds,
    rounded,
    target,
    timed,
    timed_warm,
)
from fastmoc import MomentClassifier
from fastmoc.datasets import make_corpus

TIMED = True
FOLLOWS_DATA = True

BASE = {"Rows": 50_000, "Columns": 50_000, "Positives": 250, "Rank": 16, "Labels": 1}
SIZES = {
    "Rows": (5000, 15_000, 50_000, 150_000, 500_000),
    "Columns": (5000, 50_000, 500_000, 5_000_000),
    "Positives": (10, 50, 250, 1250, 6250),
    "Rank": (2, 8, 16, 32, 64),
    "Labels": (1, 10, 100, 1000),
}
QUICK_BASE = {"Rows": 3000, "Columns": 3000, "Positives": 30, "Rank": 16, "Labels": 1}


def allocated_megabytes(call: Callable[[], Any]) -> float:
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()


@lru_cache(maxsize=1)
def generated(n_rows: int, width: int, n_positives: int, n_labels: int) -> tuple[Any, Any]:
    return make_corpus(n_rows, width, n_labels=n_labels, prior=n_positives / n_rows)


def cost(sizes: dict[str, int]) -> dict[str, float]:
    data = generated(sizes["Rows"], sizes["Columns"], sizes["Positives"], sizes["Labels"])

    def fit() -> None:
        MomentClassifier(rank=sizes["Rank"]).fit(*data)

    fit()
    seconds, _ = timed(fit, 1 if sizes["Labels"] >= 100 else 3)
    return {"Fit (ms)": milliseconds(seconds), "Peak (MB)": rounded(allocated_megabytes(fit))}


def tenfold_rows(corpus: Corpus) -> Table:
    tenth, ratios = random_rows(corpus.X.shape[0], 0.1), []
    for label in corpus.spread(6):
        y = corpus.y(label)
        if y[tenth].any():
            whole, _ = timed_warm(partial(MomentClassifier().fit, corpus.X, y))
            part, _ = timed_warm(partial(MomentClassifier().fit, corpus.X[tenth], y[tenth]))
            ratios.append(whole / part)
    method = (
        f"`MomentClassifier().fit` on all {corpus.X.shape[0]:,} training rows of {corpus.name}, "
        f"over the same on a random tenth. Median over {len(ratios)} labels, one thread."
    )
    row = target("Times the time, for ten times the rows", median(ratios), at_most=12)
    return Table("Target for growth", method, [row])


def run(options: Options) -> list[Table]:
    base = QUICK_BASE if options.quick else BASE
    sizes = {name: (n, 3 * n) for name, n in base.items()} if options.quick else SIZES
    rows = [
        {"Varied": name, "Size": size} | cost(base | {name: size})
        for name in sizes
        for size in sizes[name]
    ]
    method = (
        "`MomentClassifier().fit` from the raw matrix on synthetic rows of 78 non-zeros, on one "
        f"thread. One size varies at a time, from {base['Rows']:,} rows, {base['Columns']:,} "
        f"columns, {base['Positives']} positives a label, rank {base['Rank']} and one label. Peak "
        "is the most that `fit` has allocated at once, as `tracemalloc` sees it in another run."
    )
    plot = Plot("growth", "Size", ("Fit (ms)", "Peak (MB)"), panel="Varied", log_x=True, log_y=True)
    return [tenfold_rows(main_corpus(options)), Table("Growth", method, rows, plot)]
