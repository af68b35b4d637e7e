"""From a table of texts to a tagger, how does the command compare with fastText?"""

import json
import re
from functools import partial
from pathlib import Path
from statistics import mean, median
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd

from benchmarks.child import SCRIPTS, peak_of_fastmoc, python_with, run_fastmoc, run_program
from benchmarks.data import random_rows
from benchmarks.measure import FASTER, Options, Row, Table, Tables, column, race, rounded, timed
from benchmarks.texts import Task, load_task

PRECISION, SECONDS = "Precision at 1", "Time (s)"
DEFAULT, WORDS = "`fastmoc train`", "`fastmoc train --no-char-ngrams`"
TUNED = "fastText, tuned"
FIXED = {
    "fastText with word pairs": {"epoch": 25, "wordNgrams": 2, "lr": 1.0},
    "fastText's defaults": {},
}
GRID = {"epoch": [5, 10, 25, 50, 100], "wordNgrams": [1, 2], "lr": [0.1, 0.5, 1.0]}


def precision_at_1(best: Any, rows: pd.DataFrame) -> float:
    return mean(first in cell.split(",") for first, cell in zip(best, rows.label, strict=True))


def our_row(task: Task, folder: Path, repeats: int, *flags: str) -> Row:
    train, test, model, out = (folder / n for n in ("train.csv", "test.csv", "model", "out.csv"))
    task.train.to_csv(train, index=False)
    task.test.to_csv(test, index=False)
    command = partial(run_fastmoc, "train", train, model, *task.arguments(), *flags)
    [(seconds, _)] = race({"train": command}, repeats).values()
    run_fastmoc("predict", test, model, out, "--top-k", 1)
    return {
        PRECISION: round(precision_at_1(pd.read_csv(out).label_1, task.test), 3),
        SECONDS: rounded(seconds),
        "File (MB)": rounded(model.stat().st_size / 1e6, 2),
    }


def peer_rows(task: Task, folder: Path, repeats: int, quick: bool) -> dict[str, Row]:
    is_held_out = random_rows(len(task.train), 1 / 5)
    parts = {"fit": task.train[~is_held_out], "validation": task.train[is_held_out]}
    for stem, rows in (parts | {"train": task.train, "test": task.test}).items():
        lines = (
            [f"__label__{tag}" for tag in cell.split(",")] + re.findall(r"\w+|\S", text.lower())
            for text, cell in rows.to_numpy()
        )
        (folder / f"{stem}.txt").write_text("".join(f"{' '.join(x)}\n" for x in lines), "utf-8")
    grid = {"epoch": [5, 25]} if quick else GRID | {"loss": ["softmax", *["ova"] * task.has_tags]}
    script = SCRIPTS / "fasttext_peer.py"
    wanted = json.dumps([grid, list(FIXED.values())])
    run_program(*python_with("fasttext==0.9.3"), script, folder, repeats, wanted)
    tuning, results = json.loads((folder / "peer.json").read_text())
    rows = {}
    for name, (settings, runs) in zip((TUNED, *FIXED), results, strict=True):
        seconds, precisions, sizes = zip(*runs, strict=True)
        rows[name] = {
            PRECISION: round(mean(precisions), 3),
            SECONDS: rounded(median(seconds)),
            "File (MB)": rounded(sizes[0] / 1e6, 2),
            "Settings": ", ".join(f"{key} {value}" for key, value in settings.items()),
        }
    rows[TUNED]["Tuning (s)"] = rounded(tuning, 2)
    return rows


def against_fasttext(task: Task, repeats: int, quick: bool) -> list[Row]:
    with TemporaryDirectory() as name:
        rows = {
            DEFAULT: our_row(task, Path(name), repeats),
            WORDS: our_row(task, Path(name), repeats, "--no-char-ngrams"),
        } | peer_rows(task, Path(name), repeats, quick)
    return [
        {"Corpus": task.name, "Program": program}
        | {FASTER: rounded(rows[TUNED][SECONDS] / row[SECONDS], 2)}
        | row
        for program, row in rows.items()
    ]


def growth(task: Task, n_rows: int) -> Row:
    """Each row has the start of one text and the end of another, so word pairs keep growing."""
    first, second = (task.train.sample(n_rows, replace=True, random_state=seed) for seed in (0, 1))
    texts = [
        " ".join(a[: (len(a) + 1) // 2] + b[len(b) // 2 :])
        for a, b in zip(first.text.str.split(), second.text.str.split(), strict=True)
    ]
    row: Row = {"Rows": n_rows}
    with TemporaryDirectory() as folder:
        data, model, out = (Path(folder, name) for name in ("rows.csv", "model", "out.csv"))
        first.assign(text=texts).to_csv(data, index=False)
        for job, *words in ("train", data, model, *task.arguments()), ("predict", data, model, out):
            seconds, peak = timed(partial(peak_of_fastmoc, job, *words))
            row |= {f"`{job}` (s)": rounded(seconds), f"`{job}` (MB)": round(peak)}
    return row


def run(options: Options) -> list[Table]:
    quick, repeats = options.quick, 1 if options.quick else 3
    tasks = [load_task(name, quick) for name in ("banking77", "goemotions")]
    sizes = [10_000] if quick else [100_000, 300_000, 1_000_000]
    return [
        Table(
            "Against fastText",
            "Precision at 1 is the share of test rows whose first label is right. fastText 0.9.3 "
            "gets lower-case text with its punctuation set apart. Its epochs (5 to 100), word "
            "n-grams (1 or 2), learning rate (0.1 to 1) and, for tags, loss are the best on a "
            f"fifth of the training rows, and its precision is the mean of {repeats} seeds. Our "
            "time is that of the whole process, from the CSV file to the model file. fastText's "
            "is that of training and saving, without start-up, preparing the text or tuning. "
            f"Each is the median of {repeats} runs, and the ratio is to tuned fastText.",
            [row for task in tasks for row in against_fasttext(task, repeats, quick)],
        ),
        Table(
            "More rows",
            "These are the time and peak memory of whole processes, on synthetic rows that each "
            "join halves of two goemotions texts, with its 28 tags.",
            [growth(tasks[1], n_rows) for n_rows in sizes],
        ),
    ]


def findings(tables: Tables) -> str:
    def against(corpus: str) -> str:
        rows = [row for row in tables["Against fastText"] if row["Corpus"] == corpus]
        ours = next(row for row in rows if row["Program"] == DEFAULT)
        theirs = max((r for r in rows if "fastText" in r["Program"]), key=lambda r: r[PRECISION])
        return (
            f"On {corpus} that is {ours[PRECISION]:.3f} against {theirs[PRECISION]:.3f}, in "
            f"{ours[SECONDS]:.1f} s against {theirs[SECONDS]:.1f} s."
        )

    first, second = dict.fromkeys(column(tables["Against fastText"], "Corpus"))
    return f"""## Tables of text

We set the precision at 1 of [`fastmoc train`](benchmarks/text.md) beside that of fastText at the
best of its three settings.
{against(first)} {against(second)}"""
