"""Where competing classes are confused, and above which probability their answers are right."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fastmoc.cli.console import spell

_N_CONFUSIONS = 10
_ACCURACIES = (0.9, 0.95, 0.99)
# A cut has four decimals, so that the one which is printed is the one which was measured.
_STEPS = 10_000


class Answers(NamedTuple):
    """For each row that gets an answer: its class, and the likeliest one with its probability."""

    given: np.ndarray
    predicted: np.ndarray
    probabilities: np.ndarray


def measure_answers(batches: Sequence[Answers], n_rows: int) -> dict[str, Any]:
    given, predicted, probabilities = map(np.concatenate, zip(*batches, strict=True))
    is_right = given == predicted
    mistakes = Counter(zip(given[~is_right], predicted[~is_right], strict=True))
    confusions = [
        {"label": label, "predicted": answer, "rows": count}
        for (label, answer), count in mistakes.most_common(_N_CONFUSIONS)
    ]
    return {"confusions": confusions, "min_proba": _lowest_cuts(probabilities, is_right, n_rows)}


def _lowest_cuts(
    probabilities: np.ndarray, is_right: np.ndarray, n_rows: int
) -> list[dict[str, Any]]:
    """For each accuracy, the cut that answers the most rows. None if no cut reaches it."""
    cuts = np.arange(_STEPS + 1) / _STEPS
    n_answered = len(probabilities) - np.sort(probabilities).searchsorted(cuts)
    n_right = is_right.sum() - np.sort(probabilities[is_right]).searchsorted(cuts)
    accuracies = n_right / np.maximum(n_answered, 1)
    found = []
    for accuracy in _ACCURACIES:
        row: dict[str, Any] = {"accuracy": accuracy, "min_proba": None, "answered": 0.0}
        if (accuracies >= accuracy).any():
            step = int(np.argmax(accuracies >= accuracy))
            row |= {"min_proba": step / _STEPS, "answered": int(n_answered[step]) / n_rows}
        found.append(row)
    return found


def as_tables(result: dict[str, Any]) -> list[list[list[str]]]:
    """The tables that show a result of `measure_answers`."""
    confusions = [
        [spell(row["label"]), spell(row["predicted"]), str(row["rows"])]
        for row in result["confusions"]
    ]
    cuts = [
        [
            f"{row['accuracy']:.0%}",
            "-" if row["min_proba"] is None else f"{row['min_proba']:.4f}",
            f"{row['answered']:.1%}",
        ]
        for row in result["min_proba"]
    ]
    tables = [[["label", "mistaken for", "rows"], *confusions]] if confusions else []
    return [*tables, [["right answers", "--min-proba", "rows answered"], *cuts]]
