"""`fastmoc evaluate`: exact figures in memory that follows the positives, not the rows.

One pass gathers the positives' scores. A second counts the rows above each of them, which is all
that AUC and average precision need.
"""

import json
import os
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import click
import numpy as np
from scipy import sparse

from fastmoc.cli.console import status
from fastmoc.cli.inputs import is_large
from fastmoc.cli.prediction import batches, open_model
from fastmoc.cli.saved import label_names

_FIGURES = ("auc", "average_precision", "precision", "recall", "f1", "fpr")

Batches = Callable[[], Iterable[tuple[Any, Any]]]


def _judged(model: Any) -> tuple[np.ndarray, float]:
    """The labels to report, and the sign that makes high scores speak for them."""
    if hasattr(model, "model_"):
        return model.model_.labels.names, 1.0 if model.model_.labels.rare else -1.0
    if hasattr(model, "classes_"):
        return model.classes_[1:], 1.0
    return np.array([-1]), -1.0  # A one-class model calls its outliers -1.


def _membership(y: Any, labels: np.ndarray) -> np.ndarray:
    """Whether each row has each label. The columns of a sparse `y` are the file's numbers."""
    if y.ndim == 1:
        return y[:, None] == labels
    has, known = np.zeros((y.shape[0], len(labels)), bool), (labels >= 0) & (labels < y.shape[1])
    has[:, known] = y[:, labels[known].astype(int)].toarray()
    return has


def _ranking(scores: np.ndarray, counts: np.ndarray, n_rows: int) -> tuple[float, float]:
    """AUC and average precision from sorted positives, and the rows below and not above each."""
    n_positives = len(scores)
    if not 0 < n_positives < n_rows:
        return np.nan, np.nan
    # The positives' own share of the mean of the two counts is n² / 2.
    auc = (counts.sum(dtype=float) - n_positives**2) / (2 * n_positives * (n_rows - n_positives))
    precisions = (n_positives - scores.searchsorted(scores)) / (n_rows - counts[0])
    return auc, precisions.mean()


def _share(part: int, whole: int) -> float:
    return part / whole if whole else np.nan


def measure(model: Any, pairs: Batches) -> dict[str, Any]:
    labels, sign = _judged(model)

    def scored() -> Iterator[tuple[Any, Any, np.ndarray]]:
        for X, y in pairs():
            for rows in batches(model, X.shape[0]):
                part = X[rows]
                yield part, y[rows], sign * model.decision_function(part).reshape(-1, len(labels))

    n_rows = n_right = 0
    hits, flags = np.zeros((2, len(labels)), np.int64)
    owners, values = [], []
    for X, y, scores in scored():
        truth, predicted = _membership(y, labels), model.predict(X)
        flagged = predicted.toarray() if sparse.issparse(predicted) else predicted
        flagged = flagged > 0 if flagged.ndim == 2 else _membership(flagged, labels)
        n_rows, n_right = n_rows + len(truth), n_right + int((truth == flagged).all(axis=1).sum())
        hits += (truth & flagged).sum(axis=0)
        flags += flagged.sum(axis=0)
        owners.append(truth.nonzero()[1])
        values.append(scores[truth])
    owner, value = np.concatenate(owners), np.concatenate(values)
    ends = np.bincount(owner, minlength=len(labels)).cumsum()
    positives = np.split(value[np.lexsort([value, owner])], ends[:-1])

    counts = [np.zeros((2, len(each)), np.int64) for each in positives]
    for _, _, scores in scored():
        for column, each, count in zip(np.sort(scores.T), positives, counts, strict=True):
            count += column.searchsorted(each), column.searchsorted(each, "right")

    report = []
    for name, each, count, hit, flag in zip(
        label_names(labels), positives, counts, hits.tolist(), flags.tolist(), strict=True
    ):
        figures = (
            *_ranking(each, count, n_rows),
            _share(hit, flag),
            _share(hit, len(each)),
            _share(2 * hit, flag + len(each)),
            _share(flag - hit, n_rows - len(each)),
        )
        known = [None if np.isnan(figure) else float(figure) for figure in figures]
        report.append(
            {"label": name, "positives": len(each), **dict(zip(_FIGURES, known, strict=True))}
        )
    return {"rows": n_rows, "accuracy": n_right / n_rows, "labels": report, "mean": _mean(report)}


def _mean(report: list[dict[str, Any]]) -> dict[str, float | None]:
    """Over the labels with positives here. One that is never predicted has a precision of 0."""
    present = [row for row in report if row["auc"] is not None]
    return {
        name: float(np.mean([row[name] or 0.0 for row in present])) if present else None
        for name in _FIGURES
    }


def _table(result: dict[str, Any]) -> str:
    rows = result["labels"]
    if len(rows) > 1:
        rows = [*rows, {"label": "mean", "positives": "-", **result["mean"]}]
    cells = [["label", "positives", *_FIGURES]] + [
        [row["label"], str(row["positives"])]
        + [
            "-" if row[name] is None else f"{row[name]:.{4 + 2 * (name == 'fpr')}f}"
            for name in _FIGURES
        ]
        for row in rows
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ["  ".join(map(str.rjust, row, widths)) for row in cells]
    return "\n".join([*lines, f"{result['rows']:,} rows, accuracy {result['accuracy']:.4f}"])


def evaluate(data: str, path: str, *, as_json: bool = False, **reading: Any) -> None:
    model, schema = open_model(path, **reading)
    if any(isinstance(name, str) for name in _judged(model)[0].tolist()):
        raise ValueError(
            f"The classes of {path} are words, and a file's labels are numbers. Use predict."
        )
    file = schema.open(data)
    with schema.advising():
        whole = None if os.path.isfile(data) and is_large([data]) else [file.read()]
        result = measure(model, lambda: whole or file.blocks())
    if result["mean"]["auc"] is None:
        warnings.warn(
            f"No label of {path} has both positives and negatives in {data}, so there is no AUC. "
            "Check that the two number their labels alike.",
            stacklevel=1,
        )
    status()
    click.echo(json.dumps(result) if as_json else _table(result))
