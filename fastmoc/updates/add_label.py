"""`add_label` and `remove_label`: one label comes or goes, and the others stay as they are."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastmoc.data.checks import as_counts, as_groups, as_weights
from fastmoc.data.errors import warn
from fastmoc.data.lookup import find_copies
from fastmoc.data.matrix import Matrix, WeightedRows, stack
from fastmoc.model.fitted import LinearModel
from fastmoc.model.history import NO_POSITIONS, History, KeptRows, hash_groups, mark
from fastmoc.model.labels import NEW, Kind, LabelEncoding
from fastmoc.model.thresholds import Rule, find_cuts
from fastmoc.prepare.labels import Labelling
from fastmoc.prepare.params import MomentParams, SvcParams
from fastmoc.prepare.targets import SideWeights, Targets
from fastmoc.prepare.training_set import TrainingSet
from fastmoc.training.calibrating import HeldOutMargins, row_margins
from fastmoc.training.keeping import NEAR_LEVEL
from fastmoc.training.loop import Watch, fit_linear
from fastmoc.updates.recalibrate import replay_checks


@dataclass(frozen=True)
class Examples:
    """A label's positives and false alarms, which the model has checked already."""

    rows: Matrix
    sample_weight: Any = None
    groups: Any = None
    false_alarms: Matrix | None = None
    is_picked: np.ndarray | None = None


def add_label(
    model: LinearModel,
    name: Any,
    replaces: bool,
    examples: Examples,
    params: MomentParams | SvcParams,
) -> LinearModel:
    """The model with that label, in place of any of the same name if it `replaces`."""
    earlier = model.labels
    replaced = earlier.find_label(name) if replaces and earlier.has(name) else None
    labels = earlier if replaced is not None else _with_name(earlier, name)
    params.rule.check_applies(labels.kind)
    origins = labels.label_origins(earlier)
    label = int(origins.argmin()) if replaced is None else replaced

    # Solve the label, and put it in its place. Its cut comes last.
    negatives = NO_POSITIONS if replaced is None else listed_negatives(model, replaced, examples)
    watch = Watch(row_margins)
    uncut = replace(params, **vars(Rule()))
    new = fit_label(model, replaced, alone(labels, label), examples, negatives, uncut, watch)
    if replaced in model.own_rules:
        new = replace(new, own_rules={0: model.own_rules[replaced]})
    origins[label] = len(earlier)
    history = _with_examples(model, labels, label, examples, negatives)
    model = replace(model.joined(new).select(origins, labels), history=history)

    # The rows that were checked for this label go on calibrating it.
    has_checks = history is not None and bool(history.checks)
    if replaced is not None and has_checks and labels.kind != "multiclass":
        calibration = model.calibrations[label]
        prior = calibration.prior if calibration.is_prior_given else None
        held_out = HeldOutMargins({label: watch.found[0]})
        model = replay_checks(model, examples.rows, held_out, prior, label)

    rule = model.own_rules.get(label, params.rule)
    cuts = model.cuts.copy()
    cuts[[label]] = find_cuts([model.calibrations[label]], rule, labels.names[[label]], warn)
    return replace(model, cuts=cuts)


def remove_label(model: LinearModel, name: Any) -> LinearModel:
    labels, kept = model.labels.without_label(name)
    history = model.history
    if history is not None:
        history = history.of_labels(kept, labels.kind)
    model = _without_rows_of(model, model.labels.find_label(name)).select(kept, labels)
    # The dispersion of the logits was measured with this class among them.
    softmax = replace(model.softmax, least_dispersion=0.0)
    return replace(model, softmax=softmax, history=_unless_empty(history))


def _without_rows_of(model: LinearModel, label: int) -> LinearModel:
    """The model whose sample lacks that class. A new class takes all of it for its rivals' rows."""
    sample = model.background.sampled
    if model.labels.kind != "multiclass" or sample is None:
        return model
    winners = model.decision_function(sample.rows).argmax(axis=1)
    others = np.flatnonzero(winners != label)
    if not len(others):
        return model
    return replace(model, background=model.background.replace(sampled=sample.take(others)))


def _with_name(labels: LabelEncoding, name: Any) -> LabelEncoding:
    """The encoding with one more label. Two classes become two labels."""
    if name is None:
        name = labels.next_number()
    if labels.has(name):
        raise ValueError(
            f"The model already has a label {name!r}. Choose another name, or replace=True."
        )
    labels = labels.as_tags()
    labels.refuse_twins([name])
    return labels.extended([name], numbers=[name])


def alone(labels: LabelEncoding, label: int) -> LabelEncoding:
    """The encoding of that label by itself."""
    kind: Kind = "multiclass" if labels.kind == "multiclass" else "multilabel"
    return LabelEncoding(kind, labels.names[[label]])


def listed_negatives(model: LinearModel, label: int, examples: Examples) -> np.ndarray:
    """The history's rows that shaped a label from below. The caller has the last word on them."""
    history = model.history
    if history is None:
        return NO_POSITIONS
    rows = history.rows
    is_negative = mark([history.negatives[label]], len(rows))

    # A label that was learnt from the labelled rows finds its hard negatives among them again.
    is_from_examples = model.labels.kind == "multilabel" and history.is_from_examples(label)
    if history.is_whole and not is_from_examples:
        assert model.reports.level is not None
        is_hard = (rows.multiplicity > 0) | rows.is_alarm
        is_hard[history.members[model.labels.label_classes[label]]] = False
        if not model.calibrations[label].is_complement:
            margins = model.scorer.take(np.array([label])).margins(rows.matrix)[:, 0]
            is_hard &= margins > NEAR_LEVEL * model.reports.level[label]
        is_negative |= is_hard

    negatives = np.flatnonzero(is_negative)
    given = [each for each in (examples.rows, examples.false_alarms) if each is not None]
    return np.delete(negatives, find_copies(rows.matrix.take(negatives), stack(given)).found)


def fit_label(
    model: LinearModel,
    replaced: int | None,
    labels: LabelEncoding,
    examples: Examples,
    negatives: np.ndarray,
    params: MomentParams | SvcParams,
    watch: Watch,
) -> LinearModel:
    """Fit one more label for the model, against those `negatives` of its history.

    One that takes the place of the label `replaced` keeps that one's settings.
    """
    if replaced is None:
        data = _prepare(model, replaced, labels, examples, negatives)
        return fit_linear(data, params, joined_to=model, watch=watch)

    model = _without_rows_of(model, replaced)
    data = _prepare(model, replaced, labels, examples, negatives)
    earlier = model.calibrations[replaced]
    if params.prior is None and earlier.is_prior_given:
        params = replace(params, prior=earlier.prior)
    if isinstance(params, SvcParams) and earlier.is_labelled and earlier.prior > 0:
        # These were chosen with all the negatives in view.
        assert model.reports.level is not None
        if isinstance(params.C, str):
            params = replace(params, C=float(model.reports.C[replaced]))
        if isinstance(params.level, str):
            params = replace(params, level=float(model.reports.level[replaced]))
    if model.labels.kind == "multiclass":  # It does not compete with its old self.
        model = model.select(np.delete(np.arange(len(model.cuts)), replaced), model.labels)
    return fit_linear(data, params, joined_to=model, watch=watch)


def _prepare(
    model: LinearModel,
    replaced: int | None,
    labels: LabelEncoding,
    examples: Examples,
    negatives: np.ndarray,
) -> TrainingSet:
    class_weights = SideWeights()
    prior = None
    if replaced is not None:
        earlier = model.calibrations[replaced]
        class_weights = SideWeights(earlier.negative_weight, earlier.positive_weight)
        prior = earlier.prior if earlier.is_labelled and 0 < earlier.prior < 1 else None

    # The earlier negatives are met as the false alarms are.
    alarms = None
    if examples.false_alarms is not None:
        alarms = WeightedRows(examples.false_alarms, np.ones(len(examples.false_alarms)))
    if model.history is not None and len(negatives):
        rows = model.history.rows.take(negatives)
        kept = WeightedRows(rows.matrix, rows.weights * model.history.scale)
        alarms = kept if alarms is None else alarms.joined(kept)
    if alarms is not None:
        alarms = replace(alarms, weights=alarms.weights * class_weights.negative)

    weights = as_counts(examples.sample_weight, len(examples.rows))
    members = [np.flatnonzero(weights)]
    targets = Targets(
        Labelling.of_members(labels, members),
        members,
        has_negatives=False,
        class_weights=np.array([class_weights]),
        earlier_prior=prior,
    )
    return TrainingSet(
        rows=examples.rows,
        weights=weights * class_weights.positive,
        plain_weights=weights,
        targets=targets,
        background=model.background,
        false_alarms=alarms,
        groups=as_groups(examples.groups, len(weights)),
        is_picked=examples.is_picked,
    )


def _with_examples(
    model: LinearModel, labels: LabelEncoding, label: int, examples: Examples, negatives: np.ndarray
) -> History | None:
    """The model's history under the new labels, with what that one was learnt from."""
    history = model.history
    alarms = examples.false_alarms
    if history is None:
        if alarms is None or model.reports.level is None:  # Only `RareSVC` keeps rows.
            return None
        lists = [NO_POSITIONS] * len(labels)
        lists[label] = np.arange(len(alarms))
        copied = WeightedRows(alarms.take(lists[label]), np.ones(len(alarms)))
        return History.of_negatives(copied, lists, len(labels.classes))

    # The rows stay where they are until the end, so that `negatives` still finds them.
    class_origins = labels.class_origins(model.labels)
    label_origins = labels.label_origins(model.labels)
    label_origins[label] = NEW
    is_tag = labels.kind == "multilabel"
    if history.is_whole and not is_tag:  # Classes find their negatives among the labelled rows.
        negatives = np.intersect1d(negatives, np.concatenate(history.negatives))
    history = history.renumbered(class_origins, label_origins, labels.kind)

    if alarms is not None:
        lacks_every_label = history.is_whole and labels.kind == "binary"
        if not lacks_every_label:
            negatives = np.append(negatives, len(history.rows) + np.arange(len(alarms)))
        ones = np.ones(len(alarms))
        rows = KeptRows.of(alarms, ones, multiplicity=0.0, is_alarm=lacks_every_label)
        history = history.with_rows(rows)
    history = replace(history, negatives=_with_item(history.negatives, label, negatives))
    if history.is_whole:
        history = _with_positives(history, labels, label, examples)
    return _unless_empty(history.without_unused())


def _with_positives(
    history: History, labels: LabelEncoding, label: int, examples: Examples
) -> History:
    """An example of a class lacks the other classes. That of a tag says nothing of other tags."""
    is_tag = labels.kind == "multilabel"
    weights = as_weights(examples.sample_weight, len(examples.rows))
    groups = hash_groups(examples.groups, len(weights))
    rows = KeptRows.of(examples.rows, weights, multiplicity=0.0 if is_tag else 1.0, groups=groups)
    rows = rows.take(np.flatnonzero(weights))

    position = labels.label_classes[label]
    if not is_tag:
        copies = find_copies(history.rows.matrix, rows.matrix).found
        history = history.without(mark([history.members[position], copies], len(history.rows)))
    added = len(history.rows) + np.arange(len(rows))
    return replace(history.with_rows(rows), members=_with_item(history.members, position, added))


def _with_item(lists: list[np.ndarray], position: int, item: np.ndarray) -> list[np.ndarray]:
    return [*lists[:position], item, *lists[position + 1 :]]


def _unless_empty(history: History | None) -> History | None:
    return history if history is not None and len(history.rows) else None
