"""`fastmoc evaluate`: exact figures in memory that follows the positives, not the rows.

One pass gathers the positives' scores. A second counts the rows above each of them, which is all
that AUC and average precision need.
"""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import click
import numpy as np
from scipy import sparse

from fastmoc.cli.console import spell, status
from fastmoc.cli.inputs import should_stream
from fastmoc.cli.prediction import Predictor, open_model
from fastmoc.data.errors import name_some, warn
from fastmoc.model.labels import LabelEncoding
from fastmoc.model.ranking import Ranking

_FIGURES = ("auc", "average_precision", "precision", "recall", "f1", "fpr")


class Scored(NamedTuple):
    """Some rows, with a column for each label. High scores speak for the label.

    `unknown` has the rows with a label that the model lacks, and beside each such a label.
    """

    truth: np.ndarray
    flagged: np.ndarray
    scores: np.ndarray
    unknown: tuple[np.ndarray, np.ndarray]


def membership(y: Any, labels: np.ndarray) -> np.ndarray:
    """Whether each row has each label. The columns of a sparse `y` are the file's numbers."""
    if not sparse.issparse(y):
        return y[:, None] == labels
    # SciPy's own selection of columns would allocate for the largest label number.
    has, order, entries = np.zeros((y.shape[0], len(labels)), bool), labels.argsort(), y.tocoo()
    columns = order[labels.searchsorted(entries.col, sorter=order).clip(max=len(labels) - 1)]
    is_known = labels[columns] == entries.col
    has[entries.row[is_known], columns[is_known]] = True
    return has


def _unknown_labels(y: Any, labels: LabelEncoding) -> tuple[np.ndarray, np.ndarray]:
    rows, numbers = y.tocoo().coords if sparse.issparse(y) else (np.arange(len(y)), y)
    known = labels.classes.tolist()
    if labels.kind == "binary" and known[1 - labels.rare] in (0, -1):
        known += [0, -1]  # Files write the negatives either way.
    is_unknown = ~np.isin(numbers, known)
    return rows[is_unknown], numbers[is_unknown]


def score_rows(predictor: Predictor, X: sparse.csr_matrix, y: Any) -> Iterator[Scored]:
    labels, numbers = predictor.labels, predictor.label_numbers
    for rows in predictor.batches(X.shape[0]):
        scores = predictor.decision_function(X[rows]).reshape(-1, len(labels))
        if labels.kind == "multiclass":
            flagged = scores.argmax(axis=1)[:, None] == np.arange(len(labels))
        else:
            flagged = predictor.is_above(scores) == bool(labels.rare)
        truth, unknown = membership(y[rows], numbers), _unknown_labels(y[rows], labels)
        yield Scored(truth, flagged, scores if labels.rare else -scores, unknown)


def _share(part: int, whole: int) -> float | None:
    return part / whole if whole else None


def measure(batches: Callable[[], Iterable[Scored]], names: list[str]) -> dict[str, Any]:
    """The figures of each label. `batches` is called twice, and must give the same rows."""
    n_rows = n_right = 0
    hits, flags = np.zeros((2, len(names)), np.int64)
    owners, values = [], []
    unknown: Counter[float] = Counter()
    for truth, flagged, scores, (unknown_rows, unknown_labels) in batches():
        is_right = (truth == flagged).all(axis=1)
        is_right[unknown_rows] = False
        n_rows, n_right = n_rows + len(truth), n_right + int(is_right.sum())
        unknown.update(unknown_labels.tolist())
        hits += (truth & flagged).sum(axis=0)
        flags += flagged.sum(axis=0)
        owners.append(truth.nonzero()[1])
        values.append(scores[truth])
    owner, value = np.concatenate(owners), np.concatenate(values)
    ends = np.bincount(owner, minlength=len(names)).cumsum()
    positives = np.split(value[np.lexsort([value, owner])], ends[:-1])

    counts = [np.zeros((2, len(each)), np.int64) for each in positives]
    for batch in batches():
        for column, each, count in zip(np.sort(batch.scores.T), positives, counts, strict=True):
            count += _count_above(column, each)

    report: list[dict[str, Any]] = []
    for name, each, count, hit, flag in zip(
        names, positives, counts, hits.tolist(), flags.tolist(), strict=True
    ):
        ranking = Ranking(np.ones(len(each)), count, _count_above(each, each), n_rows)
        is_ranked = 0 < len(each) < n_rows
        report.append(
            {
                "label": name,
                "positives": len(each),
                "auc": float(ranking.roc_auc()) if is_ranked else None,
                "average_precision": float(ranking.average_precision()) if is_ranked else None,
                "precision": _share(hit, flag),
                "recall": _share(hit, len(each)),
                "f1": _share(2 * hit, flag + len(each)),
                "fpr": _share(flag - hit, n_rows - len(each)),
            }
        )
    report += [_never_predicted(label, count, n_rows) for label, count in sorted(unknown.items())]
    return {"rows": n_rows, "accuracy": n_right / n_rows, "labels": report, "mean": _mean(report)}


def _never_predicted(label: float, n_positives: int, n_rows: int) -> dict[str, Any]:
    """The figures of a label that the model lacks, which are those of a constant score."""
    is_ranked = n_positives < n_rows
    return {
        "label": f"{label:.17g}" if isinstance(label, float) else str(label),
        "positives": n_positives,
        "auc": 0.5 if is_ranked else None,
        "average_precision": n_positives / n_rows if is_ranked else None,
        "precision": None,
        "recall": 0.0,
        "f1": 0.0,
        "fpr": _share(0, n_rows - n_positives),
    }


def _count_above(ascending: np.ndarray, cuts: np.ndarray) -> np.ndarray:
    """How many scores are at or above each cut, and how many strictly above it."""
    places = ascending.searchsorted(cuts), ascending.searchsorted(cuts, "right")
    return len(ascending) - np.array(places)


def _mean(report: list[dict[str, Any]]) -> dict[str, float | None]:
    """Over the labels with positives here. One that is never predicted has a precision of 0."""
    present = [row for row in report if row["auc"] is not None]
    return {
        name: float(np.mean([row[name] or 0.0 for row in present])) if present else None
        for name in _FIGURES
    }


def print_figures(result: dict[str, Any], as_json: bool) -> None:
    status()
    if as_json:
        click.echo(json.dumps(result))
        return
    rows = result["labels"]
    if len(rows) > 1:
        rows = [*rows, {"label": "mean", "positives": "-", **result["mean"]}]
    cells = [["label", "positives", *_FIGURES]] + [
        [spell(row["label"]), str(row["positives"])]
        + [
            "-" if row[name] is None else f"{row[name]:.{4 + 2 * (name == 'fpr')}f}"
            for name in _FIGURES
        ]
        for row in rows
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ["  ".join(map(str.rjust, row, widths)) for row in cells]
    click.echo("\n".join([*lines, f"{result['rows']:,} rows, accuracy {result['accuracy']:.4f}"]))


def evaluate(
    data: str, path: str, *, as_json: bool = False, n_jobs: int | None = None, **reading: Any
) -> None:
    predictor = open_model(path, n_jobs)
    if any(isinstance(name, str) for name in predictor.label_numbers.tolist()):
        raise ValueError(
            f"The classes of {path} are words, and a file's labels are numbers. Use predict."
        )
    reader = predictor.open_data(data, **reading)
    whole = None if should_stream(reader) else [reader.read()]
    scan, kind = reader.scan, predictor.labels.kind
    if kind == "multiclass" or (kind == "binary" and scan.smallest_label < scan.largest_label[0]):
        scan.check_blank_labels(reader.options)

    def batches() -> Iterator[Scored]:
        return (part for X, y in whole or reader.blocks() for part in score_rows(predictor, X, y))

    result = measure(batches, predictor.label_names)
    n_known = len(predictor.labels)
    if unknown := [row["label"] for row in result["labels"][n_known:]]:
        message = (
            f"{data} has the label {name_some(unknown)}, which {path} lacks. Every row with such a "
            "label counts as a mistake."
        )
        warn(UserWarning(message))
    if all(row["auc"] is None for row in result["labels"][:n_known]):
        message = (
            f"No label of {path} has both positives and negatives in {data}, so there is no AUC. "
            "Check that the two number their labels alike."
        )
        warn(UserWarning(message))
    print_figures(result, as_json)
