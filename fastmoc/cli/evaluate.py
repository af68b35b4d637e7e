"""`fastmoc evaluate`: exact figures in memory that follows the positives, not the rows.

One pass gathers the positives' scores. A second counts the rows above each of them, which is all
that AUC and average precision need.
"""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import click
import numpy as np
from scipy import sparse

from fastmoc.cli.console import print_table, spell, status
from fastmoc.cli.inputs import should_stream
from fastmoc.cli.options import TableOptions
from fastmoc.cli.predictor import Predictor, open_model
from fastmoc.cli.texts import Texts, as_known, columns_for
from fastmoc.data.errors import name_some, warn
from fastmoc.model import quality
from fastmoc.model.labels import LabelEncoding
from fastmoc.model.ranking import Ranking, TopLabels

_FIGURES = ("auc", "average_precision", "precision", "recall", "f1", "fpr")
_TOP_FIGURES = ("precision", "recall", "ndcg")
# Gives the rows and their labels afresh, some at a time.
Blocks = Callable[[], Iterable[tuple[Any, Any]]]


class Verdicts(NamedTuple):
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
    has = np.zeros((y.shape[0], len(labels)), bool)
    order = labels.argsort()
    entries = y.tocoo()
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


def score_rows(predictor: Predictor, X: sparse.csr_matrix, y: Any) -> Iterator[Verdicts]:
    labels = predictor.labels
    numbers = predictor.label_numbers
    for rows in predictor.batches(X.shape[0]):
        scores = predictor.decision_function(X[rows]).reshape(-1, len(labels))
        if labels.kind == "multiclass":
            flagged = scores.argmax(axis=1)[:, None] == np.arange(len(labels))
        else:
            flagged = predictor.is_above(scores) == bool(labels.rare)
        truth = membership(y[rows], numbers)
        unknown = _unknown_labels(y[rows], labels)
        yield Verdicts(truth, flagged, scores if labels.rare else -scores, unknown)


def _share(part: int, whole: int) -> float | None:
    return part / whole if whole else None


def measure(batches: Callable[[], Iterable[Verdicts]], names: list[str]) -> dict[str, Any]:
    """The figures of each label. `batches` is called twice, and must give the same rows."""
    n_rows = n_right = 0
    hits, flags = np.zeros((2, len(names)), np.int64)
    owners = []
    values = []
    unknown: Counter[float] = Counter()
    for truth, flagged, scores, (unknown_rows, unknown_labels) in batches():
        is_right = (truth == flagged).all(axis=1)
        is_right[unknown_rows] = False
        n_rows = n_rows + len(truth)
        n_right = n_right + int(is_right.sum())
        unknown.update(unknown_labels.tolist())
        hits += (truth & flagged).sum(axis=0)
        flags += flagged.sum(axis=0)
        owners.append(truth.nonzero()[1])
        values.append(scores[truth])
    owner = np.concatenate(owners)
    value = np.concatenate(values)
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


def _print_labels(rows: list[dict[str, Any]], mean: dict[str, Any], err: bool = False) -> None:
    if len(rows) > 1:
        rows = [*rows, {"label": "mean", "positives": "-", **mean}]
    cells = [
        [spell(row["label"]), str(row["positives"])]
        + [
            "-" if row[name] is None else f"{row[name]:.{4 + 2 * (name == 'fpr')}f}"
            for name in _FIGURES
        ]
        for row in rows
    ]
    print_table([["label", "positives", *_FIGURES], *cells], err)


def print_figures(result: dict[str, Any], as_json: bool) -> None:
    status()
    if as_json:
        click.echo(json.dumps(result))
        return
    _print_labels(result["labels"], result["mean"])
    click.echo(f"{result['rows']:,} rows, accuracy {result['accuracy']:.4f}")
    for top in result.get("top_k", ()):
        click.echo(", ".join(f"{name}@{top['k']} {top[name]:.4f}" for name in _TOP_FIGURES))


def print_report(predictor: Predictor, as_json: bool, err: bool = False) -> None:
    """The model's figures on its held-out rows, in the form of those on a test file."""
    columns = {name: values.tolist() for name, values in quality.report(predictor.model).items()}
    columns["label"] = predictor.label_names
    rows = [
        {name: None if value != value else value for name, value in zip(columns, row, strict=True)}
        for row in zip(*columns.values(), strict=True)
    ]
    mean = _mean(rows)
    # Competing classes may have their ranking's figures and no others.
    mean |= {name: None for name in _FIGURES[2:] if all(row["fpr"] is None for row in rows)}
    if as_json:
        click.echo(json.dumps({"labels": rows, "mean": mean}), err=err)
    else:
        _print_labels(rows, mean, err)


def _measure_top(
    predictor: Predictor, blocks: Iterable[tuple[sparse.csr_matrix, Any]], k: int
) -> list[dict[str, float]]:
    """The figures at 1 and at every place up to k that there are labels for."""
    sums = np.zeros((1, len(_TOP_FIGURES)))
    n_rows = 0
    numbers = predictor.labels.classes
    for X, y in blocks:
        for rows in predictor.batches(X.shape[0]):
            top = predictor.top_k(X[rows], k)[0]
            truth = membership(y[rows], numbers)
            if predictor.labels.kind == "binary":
                rare = predictor.labels.rare
                is_known = np.ones(len(top), bool)
                is_known[_unknown_labels(y[rows], predictor.labels)[0]] = False
                truth[:, 1 - rare] = is_known & ~truth[:, rare]
            # A label that the model lacks is one more that it has missed.
            counts = np.diff(y[rows].indptr) if sparse.issparse(y) else np.ones(len(top), int)
            hits = np.take_along_axis(truth, top.clip(min=0), axis=1) & (top >= 0)
            places = [TopLabels.of_hits(hits[:, :n], counts) for n in range(1, top.shape[1] + 1)]
            sums = sums + len(top) * np.array(
                [[x.precision(), x.recall(), x.ndcg()] for x in places]
            )
            n_rows += len(top)
    means = (sums / n_rows).tolist()
    return [{"k": k} | dict(zip(_TOP_FIGURES, row, strict=True)) for k, row in enumerate(means, 1)]


def _svmlight_blocks(predictor: Predictor, data: str, reading: dict[str, Any]) -> Blocks:
    predictor.check_numbered()
    reader = predictor.open_data(data, **reading)
    whole = None if should_stream(reader) else [reader.read()]
    scan = reader.scan
    kind = predictor.labels.kind
    if kind == "multiclass" or (kind == "binary" and scan.smallest_label < scan.largest_label[0]):
        scan.check_blank_labels(reader.options)
    return lambda: whole or reader.blocks()


def _table_blocks(predictor: Predictor, data: str, table: TableOptions) -> tuple[Blocks, list[str]]:
    """The labels are numbered from 1: first the model's, and then the unknown ones, as listed."""
    labels = predictor.labels
    path = predictor.columns.path
    texts = Texts.read([data], table.dialect(), columns_for(table, predictor.text, path))
    y = as_known(texts.read_labels(labels, allows_blank=True), labels)
    if sparse.issparse(y) != (labels.kind == "multilabel"):
        raise ValueError(f"{path} gives each row one class, and {data} has lists. Check --label.")
    known = (labels.names if sparse.issparse(y) else labels.classes).tolist()
    found = y.column_names if sparse.issparse(y) else y.tolist()
    numbers = {name: number for number, name in enumerate(dict.fromkeys([*known, *found]), 1)}
    codes = np.array([numbers[name] for name in found], np.int64)
    if sparse.issparse(y):
        codes = sparse.csr_matrix(
            (y.data, codes[y.indices], y.indptr), (y.shape[0], len(numbers) + 1)
        )
    X = texts.vectorized(None, 1, predictor.text, path).rows.to_csr().to_scipy()
    return lambda: [(X, codes)], list(map(str, numbers))


def evaluate(
    data: str,
    path: str,
    *,
    table: TableOptions,
    as_json: bool = False,
    top_k: int | None = None,
    n_jobs: int | None = None,
    **reading: Any,
) -> None:
    predictor = open_model(path, n_jobs)
    spellings = list[str]()
    names = predictor.label_names
    n_known = len(predictor.labels)
    if table.is_for(predictor.text, path, reading):
        blocks, spellings = _table_blocks(predictor, data, table)
        numbers = np.arange(len(predictor.labels.classes)) + 1
        predictor.labels = replace(predictor.labels, classes=numbers, columns=None)
    else:
        blocks = _svmlight_blocks(predictor, data, reading)

    def batches() -> Iterator[Verdicts]:
        return (part for X, y in blocks() for part in score_rows(predictor, X, y))

    result = measure(batches, names)
    if top_k:
        result["top_k"] = _measure_top(predictor, blocks(), top_k)
    unknown = result["labels"][n_known:]
    for row in unknown if spellings else ():
        row["label"] = spellings[int(row["label"]) - 1]
    if unknown:
        message = (
            f"{data} has the label {name_some(row['label'] for row in unknown)}, which {path} "
            f"lacks, {sum(row['positives'] for row in unknown):,} times in all. Every row with "
            "such a label counts as a mistake."
        )
        warn(UserWarning(message))
    if all(row["auc"] is None for row in result["labels"][:n_known]):
        message = (
            f"No label of {path} has both positives and negatives in {data}, so there is no AUC. "
            "Check that the two name their labels alike."
        )
        warn(UserWarning(message))
    print_figures(result, as_json)
