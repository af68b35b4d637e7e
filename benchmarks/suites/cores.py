"""What does a second core gain, and how much of a fit is serial?"""

import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
from joblib import parallel_config

from benchmarks.data import Corpus, corpora
from benchmarks.measure import Options, Row, Table, Tables, column, race, rounded, span
from fastmoc import MomentClassifier, RareSVC

FOLLOWS_DATA = True

MODELS = (RareSVC, MomentClassifier)
N_CORES = 16
MANY, ONE = "Many labels", "One label"
THREADS, PROCESSES, SCIPY = "Two threads", "Two processes", "SciPy's"
SERIAL, ESTIMATE = "Serial share", f"{N_CORES} threads, estimated"


def gain(one: Callable[[], Any], two: Callable[[], Any], repeats: int) -> float:
    two()  # Starts the workers, and loads the compiled code.
    times = race({"one": one, "two": two}, repeats)
    return round(times["one"][0] / times["two"][0], 2)


def scipys_gain(X: Any) -> float:
    halves = X[: X.shape[0] // 2], X[X.shape[0] // 2 :]
    vector = np.ones(X.shape[1])
    n_products = max(10**8 // X.nnz, 5)

    def products(n_threads: int) -> None:
        with ThreadPoolExecutor(n_threads) as pool:
            list(pool.map(lambda half: [half @ vector for _ in range(n_products)], halves))

    return gain(partial(products, 1), partial(products, 2), 3)


def count_calls(call: Callable[[], Any]) -> int:
    events: list[str] = []
    sys.setprofile(lambda _frame, event, _argument: events.append(event))
    try:
        call()
    finally:
        sys.setprofile(None)
    return events.count("call") + events.count("c_call")


def many_labels(corpus: Corpus, kind: Any) -> Row:
    labels = corpus.trainable()
    Y = corpus.target(labels)

    def fit(n_jobs: int, backend: str = "threading") -> None:
        with parallel_config(backend=backend):
            kind(n_jobs=n_jobs).fit(corpus.X, Y)

    repeats = 2 if len(labels) > 500 else 5
    threads = gain(partial(fit, 1), partial(fit, 2), repeats)
    serial = min(max(2 / threads - 1, 0.0), 1.0)
    return {
        "Model": kind.__name__,
        "Corpus": corpus.name,
        "Labels": len(labels),
        "Calls a label": round(count_calls(partial(fit, 1)) / len(labels)),
        THREADS: threads,
        PROCESSES: gain(partial(fit, 1), partial(fit, 2, "loky"), repeats),
        SCIPY: scipys_gain(corpus.X),
        SERIAL: round(serial, 2),
        ESTIMATE: rounded(1 / (serial + (1 - serial) / N_CORES), 2),
    }


def one_label(corpus: Corpus, kind: Any) -> Row:
    y = corpus.y(corpus.spread(1)[0])
    one, two = (partial(kind(n_jobs=n_jobs).fit, corpus.X, y) for n_jobs in (1, 2))
    return {"Model": kind.__name__, "Corpus": corpus.name, THREADS: gain(one, two, 7)}


def run(options: Options) -> list[Table]:
    texts = corpora(options)
    large = [corpus for corpus in texts if corpus.is_large] or texts[:1]
    method = (
        "A gain is the time of a whole fit with `n_jobs=1`, divided by its time with two workers. "
        "The processes are loky's, and have started already. The second core of a shared machine "
        "comes and goes, so each row also has what SciPy's product `X @ v` gained from two threads "
        "straight afterwards. The serial share is the one that Amdahl's law infers from the gain "
        f"of two threads. The last column is what that law predicts for {N_CORES} cores: it is "
        "an estimate and no measurement, and ignores the limits of memory. Calls are those of "
        "Python and C functions, as `sys.setprofile` counts them."
    )
    return [
        Table(MANY, method, [many_labels(corpus, kind) for kind in MODELS for corpus in texts]),
        Table(
            ONE,
            "With one label, the threads share only the passes over the rows.",
            [one_label(corpus, kind) for kind in MODELS for corpus in large],
        ),
    ]


def findings(tables: Tables) -> str:
    svc, moment = (column(tables[MANY], THREADS, Model=kind.__name__) for kind in MODELS)
    rows = [row for row in tables[MANY] if row["Model"] == "RareSVC"]
    most = max(rows, key=lambda row: row["Labels"])
    return f"""## Cores

[Two threads](benchmarks/cores.md) make a fit of many labels {span(svc, ".1f")} times as fast with
`RareSVC`, and {span(moment, ".1f")} times with `MomentClassifier`. On {most["Corpus"]}, the serial
share of `RareSVC` is {most[SERIAL]:.0%}. From that we estimate, and have not measured, that
{N_CORES} cores would be {most[ESTIMATE]:g} times as fast as one."""
