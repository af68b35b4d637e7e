"""Data larger than memory: peak memory and time, agreement with memory, and a cluster estimate."""

import pickle
import re
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout
from functools import partial, reduce
from io import StringIO
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.metrics import roc_auc_score

from benchmarks.data import Corpus, main_corpus
from benchmarks.measure import Options, Table, rounded, target, timed
from benchmarks.suites.command_line import feature_texts
from fastmoc import Background, MomentClassifier
from fastmoc.checks import as_rows
from fastmoc.cli.commands import fastmoc as command
from fastmoc.datasets import make_corpus
from fastmoc.sources.blocks import Block, StreamSource, checked_blocks

_WIDTH, _WORDS, _WORDS_IN_FILE = 50_000, 78, 12
_SHARDS = 8
_BILLION, _ROWS_PER_TASK, _CORES, _BYTES_PER_SECOND = 10**9, 10**6, 100, 125e6


def _peak_megabytes() -> float:
    # getrusage would count the parent's memory too.
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e6


def _time_blocks(path: Path, n_copies: int) -> tuple[float, float]:
    X = sparse.load_npz(path)
    Background.from_blocks([X[:5000]])
    return timed(lambda: Background.from_blocks([X] * n_copies))[0], _peak_megabytes()


def _time_command(small: Path, path: Path) -> tuple[float, float]:
    def train(data: Path) -> None:
        with redirect_stdout(StringIO()):
            command(["train", str(data), f"{data}.model", "--stream"], standalone_mode=False)

    train(small)
    return timed(partial(train, path))[0], _peak_megabytes()


def _in_child(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def _growth(X: sparse.csr_matrix, copies: tuple[int, int]) -> tuple[Table, list[dict[str, Any]]]:
    n_rows = X.shape[0]
    short, y = make_corpus(n_rows, _WIDTH, words_per_row=_WORDS_IN_FILE)
    text = "".join(map("{} {}\n".format, y.tolist(), feature_texts(short, 3))).encode()
    runs: dict[str, list[tuple[float, float]]] = {"`from_blocks`": [], "`fastmoc train`": []}
    with TemporaryDirectory() as folder:
        matrix, small, data = (Path(folder, name) for name in ("X.npz", "small", "data"))
        sparse.save_npz(matrix, X, compressed=False)
        small.write_bytes(text)
        for count in copies:
            with data.open("wb") as file:
                file.writelines([text] * count)
            runs["`from_blocks`"].append(_in_child(_time_blocks, matrix, count))
            runs["`fastmoc train`"].append(_in_child(_time_command, small, data))
    sizes = X.data.nbytes + X.indices.nbytes + X.indptr.nbytes, len(text)
    rows, targets = [], []
    for (name, results), size in zip(runs.items(), sizes, strict=True):
        for count, (seconds, peak) in zip(copies, results, strict=True):
            rows.append(
                {
                    "Job": name,
                    "Rows": count * n_rows,
                    "Data (GB)": rounded(count * size / 1e9),
                    "Time (s)": rounded(seconds),
                    "Seconds a million rows": rounded(seconds * 1e6 / (count * n_rows)),
                    "Peak memory (MB)": rounded(peak),
                }
            )
            what = f"Peak MB of {name}, streaming {count * n_rows:,} synthetic rows"
            targets.append(target(what, peak, at_most=1000))
        growth = (results[1][0] / copies[1]) / (results[0][0] / copies[0])
        what = f"Time a row of {name} on ten times the rows, as a ratio (1 is linear)"
        targets.append(target(what, growth, at_most=1.2))
    method = (
        f"Synthetic rows of {_WIDTH:,} columns: the same {n_rows:,} over and over, so that making "
        f"them is not timed. `from_blocks` gets them as matrices with {_WORDS} entries a row. "
        f"`fastmoc train --stream` reads a file in the page cache with {_WORDS_IN_FILE} entries a "
        "row and 0.5% positives, all of which it holds, though it solves for each distinct one "
        "once. Each runs on one thread in a process of its own. The time has all passes, and no "
        "imports or compilation; the peak is the whole process's. It needs Linux."
    )
    return Table("Streaming", method, rows), targets


def _relative_error(found: np.ndarray, expected: np.ndarray) -> float:
    return float((np.abs(found - expected) / np.where(expected, np.abs(expected), 1.0)).max())


def _fit_on_dask(X: sparse.csr_matrix, y: Any, size: int) -> MomentClassifier:
    import dask.array as da
    from distributed import LocalCluster

    settings = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **settings) as cluster, cluster.get_client():
        return MomentClassifier().fit(da.from_array(X, (size, -1), asarray=False), y)


def _agreement(corpus: Corpus) -> tuple[Table, list[dict[str, Any]]]:
    X, labels = corpus.X, corpus.labels()
    y, size = corpus.target(labels), -(-X.shape[0] // _SHARDS)
    y = y.tocsr() if sparse.issparse(y) else y
    spans = [slice(start, start + size) for start in range(0, X.shape[0], size)]
    shards = [X[span] for span in spans]
    blocks = [
        Block(as_rows(shard), np.ones(shard.shape[0]), span.start, y[span])
        for shard, span in zip(shards, spans, strict=True)
    ]

    def on(background: Background) -> MomentClassifier:
        return MomentClassifier(background=background).fit(X, y)

    def aucs(model: MomentClassifier) -> np.ndarray:
        columns = model.decision_function(corpus.X_test).reshape(-1, len(labels)).T
        return np.array(list(map(roc_auc_score, map(corpus.y_test, labels), columns)))

    fitted, summarised = MomentClassifier().fit(X, y), on(Background.from_data(X))
    cases = {
        "Streamed fit": (MomentClassifier().fit(StreamSource(lambda: blocks)), fitted),
        "Fit on Dask": (_fit_on_dask(X, y, size), fitted),
        "Background from blocks": (on(Background.from_blocks(shards)), summarised),
        "Merged backgrounds": (
            on(reduce(Background.merge, map(Background.from_data, shards))),
            summarised,
        ),
    }
    rows, moments, gaps = [], [], []
    for name, (model, expected) in cases.items():
        errors = [
            _relative_error(getattr(model.background_, part), getattr(expected.background_, part))
            for part in ("mean", "variance")
        ]
        found, wanted = aucs(model), aucs(expected)
        moments, gaps = moments + errors, [*gaps, abs(found.mean() - wanted.mean())]
        rows.append(
            {
                "How": name,
                "Error in means": f"{errors[0]:.1e}",
                "Error in variances": f"{errors[1]:.1e}",
                "AUC": round(found.mean(), 5),
                "AUC in memory": round(wanted.mean(), 5),
                "Largest AUC gap of a label": f"{np.abs(found - wanted).max():.1e}",
            }
        )
    method = (
        f"{corpus.name}'s training rows in {len(shards)} blocks, against the same call on the "
        "whole matrix. An error is the largest relative one of any column. AUC is the mean over "
        f"{len(labels)} labels on the test rows. Dask is a `LocalCluster` of two processes."
    )
    what = "Streamed, merged or on Dask, against in memory: "
    return Table("Agreement with the fit in memory", method, rows), [
        target(what + "relative error in means and variances", max(moments), at_most=1e-9),
        target(what + "gap in mean AUC", max(gaps), at_most=1e-3),
    ]


class _Metered(StreamSource):
    """A stream that notes each pass's seconds, and the bytes that a cluster would send."""

    def __init__(self, X: sparse.csr_matrix, n_copies: int) -> None:
        super().__init__(lambda: checked_blocks([X] * n_copies))
        self.passes: list[tuple[float, int, int]] = []

    def fold(self, function: Callable[[Block], Any], merge: Callable[[Any, Any], Any]) -> Any:
        seconds, result = timed(partial(super().fold, function, merge))
        part = function(next(iter(self.blocks())))
        self.passes.append((seconds, len(pickle.dumps(function)), len(pickle.dumps(part))))
        return result


def _estimate(X: sparse.csr_matrix, n_copies: int) -> list[Table]:
    Background.from_data(X)
    source, n_rows = _Metered(X, n_copies), X.shape[0] * n_copies
    Background.from_data(source)
    passes = [
        {
            "Pass": "moments and sample" if number == 0 else f"factors, sweep {number}",
            "Seconds a million rows": rounded(seconds * 1e6 / n_rows),
            "Sent to each worker (MB)": rounded(out / 1e6),
            "Sent from each block (MB)": rounded(back / 1e6),
        }
        for number, (seconds, out, back) in enumerate(source.passes)
    ]
    seconds, out, back = np.sum(source.passes, axis=0)
    core_seconds = seconds * _BILLION / n_rows
    # Merging four parts at a time adds a third as many parts again.
    sent = out * _CORES + back * (_BILLION / _ROWS_PER_TASK) * 4 / 3
    estimate = {
        "Core seconds": rounded(core_seconds),
        f"Seconds on {_CORES} cores": rounded(core_seconds / _CORES),
        "Sent at most (GB)": rounded(sent / 1e9),
        "Seconds to send it over one 1 Gbit/s link": rounded(sent / _BYTES_PER_SECOND),
    }
    return [
        Table(
            "The cost of a pass",
            f"A background of rank 16 from {n_rows:,} of the synthetic rows above, on one thread. "
            "Bytes are the pickled function and the pickled result of a block, which does not "
            "grow with the block's rows.",
            passes,
        ),
        Table(
            "An estimate for a billion rows",
            f"An estimate, not a measurement: those passes scaled to {_BILLION:,} rows in blocks "
            f"of {_ROWS_PER_TASK:,}, on {_CORES} workers of one core. It assumes that the blocks "
            "are in the workers' memory, that the work shares out evenly, and that every partial "
            "sum crosses the network. Reading the rows from storage or text comes on top.",
            [estimate],
        ),
    ]


def run(options: Options) -> list[Table]:
    n_rows, copies = (5000, (1, 10)) if options.quick else (100_000, (20, 200))
    X = make_corpus(n_rows, _WIDTH, words_per_row=_WORDS)[0]
    growth, growth_targets = _growth(X, copies)
    agreement, agreement_targets = _agreement(main_corpus(options))
    targets = Table(
        "Targets for large data", "From the tables below.", growth_targets + agreement_targets
    )
    return [targets, growth, agreement, *_estimate(X, copies[0])]
