"""`class_weight`: what it multiplies the rows of each class by."""

from dataclasses import replace
from typing import Any

import numpy as np

from fastmoc.data.checks import check_number, count_scale
from fastmoc.data.errors import ParameterError, name_some
from fastmoc.prepare.targets import Targets


def with_class_weight(
    targets: Targets, weights: np.ndarray, class_weight: Any, n_rows: float | None = None
) -> tuple[Targets, np.ndarray]:
    """Return the targets and the weights under `class_weight`. The rows may stand for `n_rows`."""
    if class_weight is None:
        return targets, weights
    totals = np.array([weights[rows].sum() for rows in targets.labelling.members])
    if targets.labels.kind == "multilabel":
        return _weigh_labels(targets, totals, weights.sum(), class_weight), weights
    if targets.has_negatives:
        n_rows = n_rows or int(np.count_nonzero(weights))
        multiples = counting_weights(class_weight, targets.labels.classes, totals, n_rows)
    elif isinstance(class_weight, str):
        raise ParameterError(
            "class_weight='balanced' needs rows of both classes. Give a dict, or sample_weight.",
            "class_weight",
        )
    else:
        multiples = _read_class_weight(class_weight, targets.labels.classes, totals)
    return weigh_classes(targets, weights, multiples)


def counting_weights(
    class_weight: Any, classes: np.ndarray, totals: np.ndarray, n_rows: float
) -> np.ndarray:
    """Each class's weight, scaled so that the rows still average at least one."""
    multiples = _read_class_weight(class_weight, classes, totals)
    return multiples * count_scale(multiples @ totals, n_rows)


def weigh_classes(
    targets: Targets, weights: np.ndarray, multiples: np.ndarray
) -> tuple[Targets, np.ndarray]:
    """Multiply the weights of each of two or more classes."""
    labels = targets.labels
    if labels.kind == "binary":
        sides = multiples[None, [1 - labels.rare, labels.rare]]
    else:
        sides = np.column_stack([np.ones(len(multiples)), multiples])
    if targets.class_weights is not None:
        sides = sides * targets.class_weights
    weighted = weights * multiples[targets.class_codes(len(weights))]
    return replace(targets, class_weights=sides), weighted


def _weigh_labels(targets: Targets, totals: np.ndarray, total: float, class_weight: Any) -> Targets:
    """A row is positive for some labels and negative for others, so only the ratio is kept."""
    n_labels = len(targets.labels)
    rules = class_weight if isinstance(class_weight, list) else [class_weight] * n_labels
    if len(rules) != n_labels:
        message = f"class_weight has {len(rules)} entries. Give one a label, {n_labels}."
        raise ParameterError(message, "class_weight")
    sides = np.array(
        [
            _read_class_weight(rule, np.arange(2), np.array([total - own, own]))
            for rule, own in zip(rules, totals, strict=True)
        ]
    )
    sides /= sides[:, :1]
    return replace(targets, member_multiples=sides[:, 1], class_weights=sides)


def _read_class_weight(class_weight: Any, classes: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """The weight of each class, given the total weight of its rows."""
    if isinstance(class_weight, str) and class_weight == "balanced":
        return totals.sum() / (len(totals) * np.where(totals > 0, totals, 1.0))
    if not isinstance(class_weight, dict):
        raise ParameterError(
            "class_weight must be None, 'balanced' or a dict from classes to weights, not "
            f"{class_weight!r}. Many labels also take a list with a dict for each.",
            "class_weight",
        )
    names = classes.tolist()
    unknown = class_weight.keys() - names
    # As in scikit-learn, a fold may lack a class, but then the others must all be named.
    if unknown and set(names) - class_weight.keys():
        raise ParameterError(
            f"class_weight names {name_some(unknown)}, but the classes are {name_some(names)}.",
            "class_weight",
        )
    for weight in class_weight.values():
        check_number("class_weight", weight, 0, ends="()")
    return np.array([class_weight.get(name, 1.0) for name in names], float)
