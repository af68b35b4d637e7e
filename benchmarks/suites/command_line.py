"""How long does the command take as a whole process, and the first run on a new machine?"""

import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from sklearn.datasets import load_svmlight_file

from benchmarks import peer
from benchmarks.child import run_fastmoc, run_program, run_script
from benchmarks.data import Corpus, main_corpus, svmlight_rows
from benchmarks.measure import AP, Options, Row, Table, Tables, race, ranking, rounded
from fastmoc import load, read_svmlight

FOLLOWS_DATA = True
PROGRAMS = {"liblinear-train": "liblinear-tools"}

SMALL_ROWS = 270
SVC, MOMENT = "`fastmoc train`", "`fastmoc train --model moment`"
PLAIN, WEIGHTED = "LIBLINEAR's `train`", "LIBLINEAR's `train`, cost-sensitive"


def our_scores(path: Path, X: Any) -> np.ndarray:
    return load(path).decision_function(X)


def liblinear_scores(path: Path, X: Any) -> np.ndarray:
    # With labels of ±1 the weights speak for +1. The last is the bias.
    weights = np.array(path.read_text().split("\nw\n")[1].split(), float)[:-1]
    return X[:, : len(weights)] @ weights


def training(corpus: Corpus, label: int, data: Path, repeats: int) -> tuple[list[Row], dict]:
    """A row for each program, and the path of each one's model."""
    train = "train", "--one-based", "--n-features", corpus.X.shape[1]
    plain, weighted = (peer.fastest(corpus, w).arguments(corpus.y(label)) for w in (False, True))
    programs = {
        SVC: partial(run_fastmoc, *train),
        MOMENT: partial(run_fastmoc, *train, "--model", "moment"),
        PLAIN: partial(run_program, "liblinear-train", *plain.split()),
        WEIGHTED: partial(run_program, "liblinear-train", *weighted.split()),
    }
    paths = {name: data.with_suffix(f".{number}") for number, name in enumerate(programs)}
    times = race({name: partial(run, data, paths[name]) for name, run in programs.items()}, repeats)

    def row(name: str) -> Row:
        score = liblinear_scores if name in (PLAIN, WEIGHTED) else our_scores
        precision = ranking(corpus.y_test(label), score(paths[name], corpus.X_test))[AP]
        return {"Program": name, "Time (s)": rounded(times[name][0]), AP: round(precision, 3)}

    return list(map(row, programs)), paths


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
    corpus, repeats = main_corpus(options), 1 if options.quick else 3
    label = corpus.spread(1)[0]
    signs = (2 * corpus.y(label).astype(int) - 1).tolist()
    lines = list(map("{} {}\n".format, signs, svmlight_rows(corpus.X)))
    with TemporaryDirectory() as name:
        data, small, folder = Path(name, "all.txt"), Path(name, "small.txt"), Path(name)
        data.write_text("".join(lines))
        small.write_text("".join(lines[:SMALL_ROWS]))
        megabytes = data.stat().st_size / 1e6
        trained, models = training(corpus, label, data, repeats)

        predict = "predict", small, models[SVC], folder / "scores.txt"
        imports = sys.executable, "-c", "import numba, scipy.sparse"
        processes = {
            "`fastmoc predict`": partial(run_fastmoc, *predict),
            "Importing NumPy, SciPy and Numba": partial(run_program, *imports),
        }
        readers = {
            "`read_svmlight`": partial(read_svmlight, data),
            "scikit-learn's `load_svmlight_file`": partial(load_svmlight_file, data),
        }
        small_rows = time_rows("Process", processes, repeats)
        reading = time_rows("Reader", readers, repeats)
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
            f"These whole processes predict {SMALL_ROWS} rows, so start-up is all their cost.",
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


def findings(tables: Tables) -> str:
    seconds = {row["Program"]: row["Time (s)"] for row in tables["From a file to a model"]}
    return f"""## The whole command

Starting Python takes up [the command's](benchmarks/command_line.md) lead on one label. From a file
to a model, {SVC} takes {seconds[SVC]:.2g} s, against {seconds[PLAIN]:.2g} s for {PLAIN}, and
{seconds[WEIGHTED]:.2g} s if that is cost-sensitive."""
