"""`recalibrate`: new histograms, and so new probabilities and cuts, from checked rows."""

from dataclasses import replace
from typing import Any

import numpy as np

from fastmoc.data.checks import check_number
from fastmoc.data.errors import name_some, warn
from fastmoc.data.matrix import Matrix
from fastmoc.model.calibration import Scored, row_resolutions
from fastmoc.model.fitted import FittedModel, S
from fastmoc.model.history import NO_POSITIONS
from fastmoc.model.softmax import Rivals, compete
from fastmoc.model.thresholds import Rule
from fastmoc.prepare.batch import read_batch
from fastmoc.prepare.targets import Targets, class_codes


def _read_targets(model: FittedModel, y: Any, weights: np.ndarray, classes: Any) -> Targets:
    labels = model.labels
    named, has_columns = read_batch(labels, y, weights, classes)
    known = set((labels.names if has_columns else labels.classes).tolist())
    if unknown := [name for name in named if name not in known and len(named[name])]:
        raise ValueError(
            f"y has the label {name_some(unknown)}, which the model lacks. Leave it out, or learn "
            "it first."
        )
    class_weights = [[each.negative_weight, each.positive_weight] for each in model.calibrations]
    members = [named.get(name, NO_POSITIONS) for name in labels.names.tolist()]
    return Targets(labels, members, class_weights=np.array(class_weights))


def recalibrate(
    model: FittedModel[S],
    rows: Matrix,
    y: Any,
    weights: np.ndarray,
    rule: Rule,
    prior: float | None,
    classes: Any = None,
) -> FittedModel[S]:
    """`classes` may name the columns of an indicator matrix."""
    if prior is not None:
        check_number("prior", prior, 0, 1, "()")
    rule.check_applies(model.labels.kind, prior)
    targets = _read_targets(model, y, weights, classes)
    calibrations = list(model.calibrations)
    n_counted = np.count_nonzero(weights)
    names = model.labels.names
    is_learnt = np.array([len(each.bins) > 0 for each in calibrations])
    is_judged = is_learnt & [0 < len(members) < n_counted for members in targets.members]
    if not is_judged.any():
        raise ValueError(
            "No label has both positives and negatives among these rows. Give rows of both kinds."
        )
    rivals = None
    if model.labels.kind == "multiclass":
        codes = class_codes(targets, len(rows))
        weights = weights * np.array([each.positive_weight for each in calibrations])[codes]
        rivals = Rivals(codes, weights)
    for label, margins in enumerate(model.margins_by_label(rows)):
        if is_judged[label]:
            has = np.zeros(len(rows), bool)
            has[targets.members[label]] = True
            factors = (1.0, 1.0) if rivals else targets.weights_of_classes(label)
            sides = [
                Scored(margins[side], own := weights[side] * factor, row_resolutions(own)[0])
                for side, factor in zip((~has, has), factors, strict=True)
            ]
            new = targets.calibrate(label, sides[0], sides[1], prior)
            new = replace(new, is_complement=calibrations[label].is_complement)
            calibrations[label] = new.straightened() if rivals else new
        if rivals is not None and is_learnt[label]:
            rivals.add(label, margins, calibrations[label])
    softmax = model.softmax
    if rivals is not None:
        calibrations, softmax = compete(calibrations, rivals)
    if (is_left := is_learnt & ~is_judged).any():
        message = (
            f"Label {name_some(names[is_left])} lacks positives or negatives among these rows, so "
            "it keeps its earlier calibration. Give rows of both kinds."
        )
        warn(UserWarning(message))
    history = model.history and replace(model.history, is_recalibrated=True)
    model = replace(model, calibrations=calibrations, softmax=softmax, history=history)
    return model.with_rules(rule, model.own_rules, warn)
