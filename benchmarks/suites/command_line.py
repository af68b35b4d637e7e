"""`fastmoc train` as a whole process, against LIBLINEAR's `train` run once a label."""

import os
import shutil
import subprocess
import sys
from functools import partial
from itertools import pairwise
from pathlib import Path
from statistics import mean, median
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from scipy import sparse

from benchmarks import peer
from benchmarks.data import Corpus, main_corpus
from benchmarks.measure import Options, Table, rounded, target, timed
from fastmoc import load

FOLLOWS_DATA = True


def feature_texts(X: sparse.csr_matrix, digits: int = 6) -> list[str]:
    """Each row as one-based svmlight text, without its label."""
    pair = f"{{}}:{{:.{digits}g}}".format
    pairs = list(map(pair, (X.indices + 1).tolist(), X.data.tolist()))
    return [" ".join(pairs[start:stop]) for start, stop in pairwise(X.indptr.tolist())]


def _write(path: Path, labels: Any, features: list[str]) -> None:
    path.write_text("".join(map("{} {}\n".format, labels, features)))


def _seconds(*command: Any, repeats: int = 1, env: dict[str, str] | None = None) -> float:
    words = list(map(str, command))
    call = partial(subprocess.run, words, check=True, capture_output=True, env=env)
    return timed(call, repeats)[0]


def _fastmoc(data: Path, corpus: Corpus, repeats: int) -> tuple[float, np.ndarray]:
    """The seconds that training takes, and the model's scores on the test rows."""
    model = data.with_suffix(".fastmoc")
    command = sys.executable, "-m", "fastmoc", "train", data, model
    # pip compiles Python's bytecode as it installs, but not every installer does.
    cache = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(data.parent / "bytecode")}
    flags = "--one-based", "--n-features", corpus.X.shape[1]
    seconds = _seconds(*command, *flags, repeats=repeats, env=os.environ | cache)
    return seconds, load(model).decision_function(corpus.X_test)


def _liblinear(program: str, data: Path, corpus: Corpus, label: int) -> tuple[float, np.ndarray]:
    model, setting = data.with_suffix(".liblinear"), peer.fastest(corpus)[peer.AT_BEST]
    seconds = _seconds(program, *setting.arguments(corpus.y(label)).split(), data, model)
    # With labels of ±1 the weights speak for +1. The last is the bias, which no ranking needs.
    weights = np.array(model.read_text().split("\nw\n")[1].split(), float)[:-1]
    return seconds, corpus.X_test[:, : len(weights)] @ weights


def run(options: Options) -> list[Table]:
    corpus, program = main_corpus(options), shutil.which("liblinear-train")
    n_labels, labels = corpus.Y.shape[1], peer.timing_labels(corpus)[: 1 if options.quick else None]
    features, repeats = feature_texts(corpus.X), 1 if options.quick else 3
    ours, theirs = [], []
    with TemporaryDirectory() as folder:
        data = Path(folder, "train.txt")
        _write(data, (",".join(map(str, row)) for row in corpus.Y.tolil().rows), features)
        _fastmoc(data, corpus, 1)  # Compiles, if nothing has yet.
        megabytes, (all_seconds, all_scores) = (
            data.stat().st_size / 1e6,
            _fastmoc(data, corpus, repeats),
        )
        for label in labels:
            _write(data, (2 * corpus.y(label).astype(int) - 1).tolist(), features)
            ours.append(_fastmoc(data, corpus, 1))
            if program:
                theirs.append(_liblinear(program, data, corpus, label))

    def quality(scores: Any) -> dict[str, float]:
        return peer.shown(peer.ranking_of_columns(corpus, labels, np.column_stack(scores)))

    def row(job: str, name: str, seconds: float, scores: Any) -> dict[str, Any]:
        return {"Labels": job, "Program": name, "Time (s)": rounded(seconds)} | quality(scores)

    everything, one_seconds = f"all {n_labels}", median(seconds for seconds, _ in ours)
    columns = all_scores.reshape(len(all_scores), -1).T
    rows = [
        row(everything, "fastmoc train", all_seconds, columns[labels]),
        row("one", "fastmoc train", one_seconds, [scores for _, scores in ours]),
    ]
    method = (
        f"{corpus.name}'s {corpus.X.shape[0]:,} training rows as a file of {megabytes:.0f} MB in "
        "the page cache, with values to 6 digits. A time is a whole process on one thread: "
        "start-up, reading, fitting and writing the model, with Python's and Numba's caches warm. "
        "fastmoc has "
        f"its defaults, and for all labels reads one multi-label file (median of {repeats} runs). "
        f"For one label, both are the median over {len(labels)} labels spread from rare to common, "
        f"and LIBLINEAR's time for all is its mean over those, times {n_labels}; writing its file "
        f"for each label is not counted. Quality is the mean over those {len(labels)} on test rows."
    )
    if not program:
        absent = {"Program": "liblinear-train is not on PATH (Debian: liblinear-tools)"}
        return [
            Table("From a file to a model", method, [*rows, dict.fromkeys(rows[0], "") | absent])
        ]

    times, scores = zip(*theirs, strict=True)
    name = f"liblinear-train {peer.fastest(corpus)[peer.AT_BEST]}"
    rows.insert(1, row(everything, name, mean(times) * n_labels, scores))
    rows.append(row("one", name, median(times), scores))
    ratio = mean(times) * n_labels / all_seconds
    for each, speed in zip(rows, (ratio, 1, median(times) / one_seconds, 1), strict=True):
        each["Speed against LIBLINEAR"] = rounded(speed)
    method += f" LIBLINEAR is cost-sensitive, with {peer.AT_BEST}. {peer.TUNING}"
    what = f"`fastmoc train` on all labels of {corpus.name}: times faster than LIBLINEAR's `train`"
    return [
        Table(
            "Target for the command", "From the table below.", [target(what, ratio, at_least=10)]
        ),
        Table("From a file to a model", method, rows),
    ]
