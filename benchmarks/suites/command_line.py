"""How long does the command take as a whole process, and the first run on a new machine?"""

import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from sklearn.datasets import load_svmlight_file

from benchmarks import peer
from benchmarks.child import run_program, run_script
from benchmarks.data import Corpus, main_corpus, svmlight_rows
from benchmarks.measure import AP, Options, Row, Table, race, ranking, rounded
from fastmoc import load, read_svmlight

FOLLOWS_DATA = True

SMALL_ROWS = 270


def python(folder: Path, *arguments: Any) -> None:
    # pip compiles Python's bytecode as it installs, but not every installer does.
    cache = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(folder / "bytecode")}
    run_program(sys.executable, *arguments, environment=cache)


def training(corpus: Corpus, label: int, data: Path, repeats: int) -> list[Row]:
    calls, flags = {}, ("--one-based", "--n-features", corpus.X.shape[1])
    for kind in ("svc", "moment"):
        words = "-m", "fastmoc", "train", data, data.with_suffix(f".{kind}"), "--model", kind
        calls[kind] = partial(python, data.parent, *words, *flags)
    for kind in ("plain", "weighted"):
        words = peer.fastest(corpus, kind == "weighted").arguments(corpus.y(label)).split()
        calls[kind] = partial(
            run_program, "liblinear-train", *words, data, data.with_suffix(f".{kind}")
        )

    def row(kind: str, seconds: float) -> Row:
        path = data.with_suffix(f".{kind}")
        if kind in ("svc", "moment"):
            name, scores = (
                f"`fastmoc train --model {kind}`",
                load(path).decision_function(corpus.X_test),
            )
        else:
            name = "LIBLINEAR's `train`" + ", cost-sensitive" * (kind == "weighted")
            # With labels of ±1 the weights speak for +1. The last is the bias.
            weights = np.array(path.read_text().split("\nw\n")[1].split(), float)[:-1]
            scores = corpus.X_test[:, : len(weights)] @ weights
        precision = ranking(corpus.y_test(label), scores)[AP]
        return {"Program": name, "Time (s)": rounded(seconds), AP: round(precision, 3)}

    return [row(kind, seconds) for kind, (seconds, _) in race(calls, repeats).items()]


def time_rows(title: str, calls: dict[str, Any], repeats: int) -> list[Row]:
    return [{title: name, "Time (s)": rounded(t)} for name, (t, _) in race(calls, repeats).items()]


def first_runs(corpus: Corpus, label: int, name: str) -> list[Row]:
    rows = []
    with TemporaryDirectory() as cache:
        for process in ("first ever", "second"):
            environment = {"NUMBA_CACHE_DIR": cache}
            result = run_script(
                "first_run", corpus.X, corpus.y(label), name, environment=environment
            )
            steps = ("Imports (s)", "`fit` (s)", "`predict` (s)", "In all (s)")
            seconds = map(rounded, [*result["seconds"], result["seconds"].sum()])
            rows.append(
                {"Model": name, "Process": process, **dict(zip(steps, seconds, strict=True))}
                | {"Functions compiled": int(result["compiled"])}
            )
    return rows


def run(options: Options) -> list[Table]:
    corpus, repeats = main_corpus(options), 1 if options.quick else 5
    label = corpus.spread(1)[0]
    signs = (2 * corpus.y(label).astype(int) - 1).tolist()
    lines = list(map("{} {}\n".format, signs, svmlight_rows(corpus.X)))
    with TemporaryDirectory() as name:
        data, small, folder = Path(name, "all.txt"), Path(name, "small.txt"), Path(name)
        data.write_text("".join(lines))
        small.write_text("".join(lines[:SMALL_ROWS]))
        megabytes, trained = data.stat().st_size / 1e6, training(corpus, label, data, repeats)
        predict = "-m", "fastmoc", "predict", small, data.with_suffix(".moment"), folder / "out"
        processes = {
            "`fastmoc predict`": partial(python, folder, *predict),
            "Importing NumPy, SciPy and Numba": partial(
                python, folder, "-c", "import numba, scipy.sparse"
            ),
        }
        readers = {
            "`read_svmlight`": partial(read_svmlight, data),
            "scikit-learn's `load_svmlight_file`": partial(load_svmlight_file, data),
        }
        small_rows = time_rows("Process", processes, repeats)
        reading = time_rows("Reader", readers, min(repeats, 3))
    return [
        Table(
            "From a file to a model",
            f"One label of {corpus.name}, as a file of {megabytes:.0f} MB in the page cache. A "
            f"time is the median of {repeats} whole processes, which start, read, fit and write "
            "the model, with Python's and Numba's caches warm. LIBLINEAR is `liblinear-train` "
            "from Debian's liblinear-tools, set as on the [one-label page](one_label.md).",
            trained,
        ),
        Table(
            "A small file",
            f"Predicting {SMALL_ROWS} rows takes little more than starting Python's libraries.",
            small_rows,
        ),
        Table("Reading", "The large file, from its path to a matrix, without imports.", reading),
        Table(
            "The first run",
            "A new process imports fastmoc, fits that label, and predicts the training rows. The "
            "first has an empty `NUMBA_CACHE_DIR`, and the second has what the first left there.",
            [
                row
                for name in ("RareSVC", "MomentClassifier")
                for row in first_runs(corpus, label, name)
            ],
        ),
    ]
