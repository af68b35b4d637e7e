"""A model's figures on labelled rows, exact and in memory that follows the positives.

One pass gathers the positives' scores. A second counts the rows above each of them, which is all
that AUC and average precision need.
"""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

import click
import numpy as np
from scipy import sparse

from fastmoc.cli.answers import Answers, as_tables, measure_answers
from fastmoc.cli.console import print_table, spell, status
from fastmoc.cli.labels import NamedLabels
from fastmoc.cli.predictor import Predictor
from fastmoc.model import quality
from fastmoc.model.ranking import Ranking, TopLabels

_FIGURES = ("auc", "average_precision", "precision", "recall", "f1", "fpr")
_TOP_FIGURES = ("precision", "recall", "ndcg")


class _Truth(NamedTuple):
    """Some rows of X, and whether each has each of the model's classes.

    `unknown` has a column for each of the `unknown_names`, which the model lacks.
    """

    X: sparse.csr_matrix
    has_class: np.ndarray
    unknown: sparse.csr_matrix
    unknown_names: list[Any]


class Verdicts(NamedTuple):
    """Some rows, with a column for each label. High scores speak for the label.

    `unknown` counts the labels that the model lacks, and `has_unknown` marks their rows. Only
    competing classes have answers. Finding them scores the rows again, so it waits for a call.
    """

    truth: np.ndarray
    flagged: np.ndarray
    scores: np.ndarray
    unknown: Counter[Any]
    has_unknown: np.ndarray
    find_answers: Callable[[], Answers | None]


def _in_batches(predictor: Predictor, X: sparse.csr_matrix, y: NamedLabels) -> Iterator[_Truth]:
    labels = predictor.labels
    known = labels.class_names.tolist()
    present = set(known)
    unknown_names = [name for name in y.names if name not in present]
    of_known = y.columns(known)
    of_unknown = y.columns(unknown_names)
    for rows in predictor.batches(X.shape[0]):
        has_class = of_known[rows].toarray()
        unknown = of_unknown[rows]
        if labels.kind == "binary":  # A list of labels need not name the common class.
            is_known = np.diff(unknown.indptr) == 0
            has_class[:, 1 - labels.rare] = is_known & ~has_class[:, labels.rare]
        yield _Truth(X[rows], has_class, unknown, unknown_names)


def judge(predictor: Predictor, X: sparse.csr_matrix, y: NamedLabels) -> Iterator[Verdicts]:
    classes = predictor.labels.label_classes
    for truth in _in_batches(predictor, X, y):
        scores = predictor.decision_function(truth.X)
        has_answer = ~predictor.is_blank(truth.X)
        yield Verdicts(
            truth=truth.has_class[:, classes],
            flagged=predictor.is_predicted(scores)[:, classes] & has_answer[:, None],
            scores=scores if predictor.labels.rare == 1 else -scores,
            unknown=Counter(truth.unknown_names[i] for i in truth.unknown.indices),
            has_unknown=np.diff(truth.unknown.indptr) > 0,
            find_answers=partial(_answers, predictor, truth, has_answer),
        )


def _answers(predictor: Predictor, truth: _Truth, has_answer: np.ndarray) -> Answers | None:
    if predictor.labels.kind != "multiclass":
        return None
    names = np.array([*predictor.class_names, *map(_as_name, truth.unknown_names)], object)
    given = truth.has_class.argmax(axis=1)
    rows, unknown = truth.unknown.nonzero()
    given[rows] = len(predictor.labels) + unknown
    top = predictor.top_k(truth.X, 1)
    return Answers(
        given=names[given[has_answer]],
        predicted=names[top.classes[has_answer, 0]],
        probabilities=top.probabilities[has_answer, 0],
    )


def _as_name(label: Any) -> str:
    return f"{label:.17g}" if isinstance(label, float) else str(label)


def measure(batches: Callable[[], Iterable[Verdicts]], names: list[str]) -> dict[str, Any]:
    """The figures of each label. `batches` is called twice, and must give the same rows."""
    n_rows = 0
    n_right = 0
    n_hits = np.zeros(len(names), np.int64)
    n_flagged = np.zeros(len(names), np.int64)
    unknown: Counter[Any] = Counter()
    owners = []
    values = []
    answers = []
    for batch in batches():
        is_right = (batch.truth == batch.flagged).all(axis=1) & ~batch.has_unknown
        n_rows += len(is_right)
        n_right += int(is_right.sum())
        n_hits += (batch.truth & batch.flagged).sum(axis=0)
        n_flagged += batch.flagged.sum(axis=0)
        unknown += batch.unknown
        _, labels = batch.truth.nonzero()
        owners.append(labels)
        values.append(batch.scores[batch.truth])
        if (found := batch.find_answers()) is not None:
            answers.append(found)

    # Sort each label's positives, and count the rows above them.
    owner = np.concatenate(owners)
    value = np.concatenate(values)
    ends = np.bincount(owner, minlength=len(names)).cumsum()
    positives = np.split(value[np.lexsort([value, owner])], ends[:-1])
    above = [np.zeros((2, len(each)), np.int64) for each in positives]
    for batch in batches():
        for label, column in enumerate(np.sort(batch.scores.T)):
            above[label] += _count_above(column, positives[label])

    report = [
        _of_label(name, positives[i], above[i], int(n_hits[i]), int(n_flagged[i]), n_rows)
        for i, name in enumerate(names)
    ]
    report += [_never_predicted(name, count, n_rows) for name, count in sorted(unknown.items())]
    result = {"rows": n_rows, "accuracy": n_right / n_rows, "labels": report, "mean": _mean(report)}
    return result | measure_answers(answers, n_rows) if answers else result


def measure_top(
    predictor: Predictor, blocks: Iterable[tuple[sparse.csr_matrix, NamedLabels]], k: int
) -> list[dict[str, float]]:
    """The figures at 1 and at every place up to k that there are labels for."""
    sums = np.zeros((1, len(_TOP_FIGURES)))
    n_rows = 0
    for X, y in blocks:
        for truth in _in_batches(predictor, X, y):
            top = predictor.top_k(truth.X, k).classes
            hits = np.take_along_axis(truth.has_class, top.clip(min=0), axis=1) & (top >= 0)
            # A label that the model lacks is one more that it has missed.
            counts = truth.has_class.sum(axis=1) + np.diff(truth.unknown.indptr)
            places = [TopLabels.of_hits(hits[:, :n], counts) for n in range(1, top.shape[1] + 1)]
            figures = np.array([[each.precision(), each.recall(), each.ndcg()] for each in places])
            sums = sums + len(top) * figures
            n_rows += len(top)
    means = (sums / n_rows).tolist()
    return [{"k": k} | dict(zip(_TOP_FIGURES, row, strict=True)) for k, row in enumerate(means, 1)]


def _share(part: int, whole: int) -> float | None:
    return part / whole if whole else None


def _of_label(
    name: str, positives: np.ndarray, above: np.ndarray, n_hits: int, n_flagged: int, n_rows: int
) -> dict[str, Any]:
    n_positives = len(positives)
    ranking = Ranking(np.ones(n_positives), above, _count_above(positives, positives), n_rows)
    is_ranked = 0 < n_positives < n_rows
    return {
        "label": name,
        "positives": n_positives,
        "auc": float(ranking.roc_auc()) if is_ranked else None,
        "average_precision": float(ranking.average_precision()) if is_ranked else None,
        "precision": _share(n_hits, n_flagged),
        "recall": _share(n_hits, n_positives),
        "f1": _share(2 * n_hits, n_flagged + n_positives),
        "fpr": _share(n_flagged - n_hits, n_rows - n_positives),
    }


def _never_predicted(label: Any, n_positives: int, n_rows: int) -> dict[str, Any]:
    """The figures of a label that the model lacks, which are those of a constant score."""
    is_ranked = n_positives < n_rows
    return {
        "label": _as_name(label),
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
    below = np.array([ascending.searchsorted(cuts), ascending.searchsorted(cuts, "right")])
    return len(ascending) - below


def _mean(report: list[dict[str, Any]]) -> dict[str, float | None]:
    """Over the labels with positives here. One that is never predicted has a precision of 0."""
    present = [row for row in report if row["auc"] is not None]
    return {
        name: float(np.mean([row[name] or 0.0 for row in present])) if present else None
        for name in _FIGURES
    }


def _format(name: str, value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:.6f}" if name == "fpr" else f"{value:.4f}"


def _print_labels(rows: list[dict[str, Any]], mean: dict[str, Any], err: bool = False) -> None:
    if len(rows) > 1:
        rows = [*rows, {"label": "mean", "positives": "-", **mean}]
    cells = [
        [spell(row["label"]), str(row["positives"]), *(_format(x, row[x]) for x in _FIGURES)]
        for row in rows
    ]
    print_table([["label", "positives", *_FIGURES], *cells], err)


def print_figures(result: dict[str, Any], as_json: bool) -> None:
    status()
    if as_json:
        click.echo(json.dumps(result))
        return
    _print_labels(result["labels"], result["mean"])
    if "confusions" in result:
        for table in as_tables(result):
            click.echo()
            print_table(table)
        click.echo()
    click.echo(f"{result['rows']:,} rows, accuracy {result['accuracy']:.4f}")
    for top in result.get("top_k", ()):
        click.echo(", ".join(f"{name}@{top['k']} {top[name]:.4f}" for name in _TOP_FIGURES))


def print_report(predictor: Predictor, as_json: bool, err: bool = False) -> None:
    """The model's figures on its held-out rows, in the form of those on a test file."""
    columns = {name: values.tolist() for name, values in quality.report(predictor.model).items()}
    columns["label"] = predictor.label_names
    for name in _FIGURES:
        columns[name] = [None if np.isnan(value) else value for value in columns[name]]
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    mean = _mean(rows)
    # Competing classes may have their ranking's figures and no others.
    if all(row["fpr"] is None for row in rows):
        mean |= dict.fromkeys(("precision", "recall", "f1", "fpr"))
    if as_json:
        click.echo(json.dumps({"labels": rows, "mean": mean}), err=err)
    else:
        _print_labels(rows, mean, err)
