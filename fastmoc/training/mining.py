"""Hard negatives: the reference rows that a first solution scores highest.

The top `hard_negatives` x n₊ of them are asked to fall to the level of the next one, so one
number sets both how many there are and how hard they push. They push only on features that the
positives have: weights on other features would fit their noise, cost AUC, and fill the model.
"""

from dataclasses import dataclass

import numpy as np

from fastmoc.background.precision import Precision
from fastmoc.rows import Rows
from fastmoc.solvers.forms import Negatives
from fastmoc.training.label import Label, Reference

# The negatives' mean is at 0 and the positives' margin at 1.
_LEVELS = (0.03, 0.7)


@dataclass(frozen=True)
class Mined:
    """The hard rows of the reference, and the place of each among the distinct `negatives`."""

    positions: np.ndarray
    places: np.ndarray
    negatives: Negatives


def _on_features_of(positives: Rows, rows: Rows, precision: Precision) -> Rows:
    """Common columns stay too: a zero there is far from the mean, and would say something."""
    keeps = np.abs(precision.mean) > 1
    if precision.shift is not None:
        keeps |= precision.shift != 0
    keeps[positives.indices[positives.data != 0]] = True
    if keeps.all():
        return rows
    slots = np.where(keeps.take(rows.indices), rows.indices.view(np.int32), -1)
    return rows.renumber(slots, positives.width)


def mine(
    precision: Precision, reference: Reference, margins: np.ndarray, label: Label, multiple: float
) -> Mined:
    wanted = multiple * label.weights.sum()
    top = np.flatnonzero((margins > _LEVELS[0]) & (reference.weights > 0))
    enough = int(wanted / reference.grain) + 2
    if len(top) > enough:
        top = top[np.argpartition(-margins[top], enough)[:enough]]
    top = top[np.argsort(-margins[top])]
    count = int(reference.weights[top].cumsum().searchsorted(wanted * (1 + 1e-12), "right"))
    level = min(margins[top[count]], _LEVELS[1]) if count < len(top) else _LEVELS[0]
    hard = np.sort(top[margins[top] > level])
    rows = reference.rows.take(hard)
    firsts, places, _ = rows.distinct()
    rows, weights = (
        _on_features_of(label.rows, rows.take(firsts), precision),
        np.bincount(places, reference.weights[hard]),
    )
    return Mined(hard, places, Negatives(rows, weights, float(level)))
