"""`recalibrate`: new histograms, and so new probabilities and cuts, from checked rows.

A model with a whole history keeps those rows, and they calibrate it again after each update.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from fastmoc.data.checks import check_number
from fastmoc.data.errors import name_some, warn
from fastmoc.data.lookup import find_copies
from fastmoc.data.matrix import Matrix
from fastmoc.model.calibration import RowWeight, Scored
from fastmoc.model.fitted import FittedModel, LinearModel, S
from fastmoc.model.history import Check, History, KeptRows, mark
from fastmoc.model.labels import NEW, LabelEncoding
from fastmoc.model.softmax import Rivals, compete, with_earlier_logit
from fastmoc.model.thresholds import Rule
from fastmoc.prepare.labels import Labelling, read_labels
from fastmoc.training.calibrating import HeldOutMargins
from fastmoc.training.keeping import SAMPLE_SIZE, top_negatives
from fastmoc.updates.blending import blend
from fastmoc.updates.own_rows import are_own_rows


def recalibrate(
    model: FittedModel[S],
    rows: Matrix,
    y: Any,
    weights: np.ndarray,
    rule: Rule,
    prior: float | None,
    has_own_background: bool,
) -> FittedModel[S]:
    if prior is not None:
        check_number("prior", prior, 0, 1, "()")
    rule.check_applies(model.labels.kind, prior)
    labelling = _read_known_labels(y, weights, model.labels)
    check = Check(
        rows=KeptRows.of(rows, weights), members=labelling.members, is_named=labelling.is_named
    )

    # Refuse rows that cannot calibrate.
    classes = model.labels.label_classes
    is_learnt = _is_learnt(model)
    counts = np.array([len(labelling.members[each]) for each in classes])
    if not (is_learnt & (counts > 0) & (counts < np.count_nonzero(weights))).any():
        raise ValueError(
            "No label has both positives and negatives among these rows. Give rows of both kinds."
        )
    if are_own_rows(model, rows, labelling, has_own_background):
        raise ValueError(
            "Many of these rows were in the model's training data, so their scores would flatter "
            "it. Leave them out, and recalibrate on rows that are new to the model."
        )
    is_left = is_learnt & ~labelling.is_named[classes]
    if is_left.any():
        message = (
            f"y has no column for label {name_some(model.labels.names[is_left])}, so it keeps its "
            "earlier calibration. Give it a column, even one of zeros."
        )
        warn(UserWarning(message))

    history = model.history
    if history is not None and history.is_whole:
        history = _with_check(history, _thinned(check, model))
    model = _calibrated(model, check, model.margins_by_label(rows), prior)
    return replace(model, history=history).with_rules(rule, model.own_rules, warn)


def replay_checks(
    model: LinearModel,
    trained: Matrix,
    held_out: HeldOutMargins,
    prior: float | None,
    label: int | None = None,
) -> LinearModel:
    """Calibrate a model that was solved again, or one label of it, by its history's checks.

    A checked row may have joined the rows `trained` since. It then takes its `held_out` margins.
    """
    assert model.history is not None

    def margins_of(check: Check) -> Iterator[np.ndarray]:
        copies = find_copies(check.rows.matrix, trained)
        for position, margins in enumerate(model.margins_by_label(check.rows.matrix)):
            held = held_out.find(position, copies.originals)
            margins[copies.found[held.rows]] = held.margins
            yield margins

    for check in model.history.checks:
        if label is not None:
            is_label = np.arange(len(check.members)) == model.labels.label_classes[label]
            check = replace(check, is_named=check.is_named & is_label)
        model = _calibrated(model, check, margins_of(check), prior)
    return model


def _read_known_labels(y: Any, weights: np.ndarray, known: LabelEncoding) -> Labelling:
    labelling = read_labels(y, weights, known)
    is_new = labelling.encoding.class_origins(known) == NEW
    has_rows = np.array([len(rows) > 0 for rows in labelling.members])
    is_other_kind = labelling.encoding.kind != known.kind
    if (unknown := is_new & (has_rows | is_other_kind)).any():
        raise ValueError(
            f"y has the label {name_some(labelling.encoding.class_names[unknown])}, which the "
            "model lacks. Leave it out, or learn it first."
        )
    n_known = len(known.classes)
    return Labelling(known, labelling.members[:n_known], labelling.is_named[:n_known])


def _is_learnt(model: FittedModel) -> np.ndarray:
    return np.array([len(each.bins) > 0 for each in model.calibrations])


def _calibrated(
    model: FittedModel[S], check: Check, all_margins: Iterable[np.ndarray], prior: float | None
) -> FittedModel[S]:
    """The model with new calibrations, from each label's margins on the check's rows."""
    rows = check.rows
    calibrations = list(model.calibrations)
    is_learnt = _is_learnt(model)
    weights = rows.weights

    # Competing classes keep their class weights in their probabilities.
    rivals = None
    if model.labels.kind == "multiclass":
        codes = np.zeros(len(rows), np.int64)
        for code, members in enumerate(check.members):
            codes[members] = code
        weights = weights * np.array([each.positive_weight for each in calibrations])[codes]
        rivals = Rivals(codes, weights * rows.multiplicity)

    def scored(margins: np.ndarray, is_side: np.ndarray, class_weight: float) -> Scored:
        own = weights[is_side] * class_weight
        observation_weight = RowWeight.of(own).observation_weight(discrete=False)
        return Scored(margins[is_side], own * rows.multiplicity[is_side], observation_weight)

    classes = model.labels.label_classes
    for label, margins in enumerate(all_margins):
        earlier = calibrations[label]
        if is_learnt[label] and check.is_named[classes[label]]:
            has_label = mark([check.members[classes[label]]], len(rows))
            negative_weight = 1.0 if rivals else earlier.negative_weight
            positive_weight = 1.0 if rivals else earlier.positive_weight
            negatives = scored(margins, ~has_label & (weights > 0), negative_weight)
            positives = scored(margins, has_label, positive_weight)
            new = blend(earlier, negatives, positives, prior, positive_weight / negative_weight)
            calibrations[label] = with_earlier_logit(new, earlier) if rivals else new
        if rivals is not None and is_learnt[label]:
            rivals.add(label, margins, calibrations[label])

    if rivals is None:
        return replace(model, calibrations=calibrations)
    calibrations, softmax = compete(calibrations, rivals, model.softmax, rows.multiplicity.sum())
    return replace(model, calibrations=calibrations, softmax=softmax)


def _thinned(check: Check, model: FittedModel) -> Check:
    """Its positives, each label's top negatives and a sample, as in the rest of a history."""
    rows = check.rows
    is_needed = np.ones(len(rows), bool)
    if len(rows) > SAMPLE_SIZE:
        classes = model.labels.label_classes
        is_needed = mark([check.members[each] for each in classes], len(rows))
        for each, margins in zip(classes, model.margins_by_label(rows.matrix), strict=True):
            margins[check.members[each]] = -np.inf
            is_needed[top_negatives(margins, len(check.members[each]))] = True
    multiplicity = rows.drawn(is_needed | (rows.weights == 0), SAMPLE_SIZE, seed=0)
    check = replace(check, rows=replace(rows, multiplicity=multiplicity))
    return check.where((multiplicity > 0) & (rows.weights > 0))


def _with_check(history: History, check: Check) -> History:
    """Earlier checks stay only while the later ones are too few to outweigh them."""
    checks = [check]
    for earlier in reversed(history.checks):
        if sum(each.rows.multiplicity.sum() for each in checks) >= SAMPLE_SIZE:
            break
        checks.insert(0, earlier)
    return replace(history, checks=tuple(checks), is_recalibrated=True)
