"""`add_label`: one label is learnt from its examples, and joined to a model."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastmoc.data.checks import as_counts, as_groups, as_weights
from fastmoc.data.matrix import Matrix, WeightedRows
from fastmoc.model.fitted import LinearModel
from fastmoc.model.history import History, KeptRows, hash_groups
from fastmoc.model.labels import Kind, LabelEncoding
from fastmoc.prepare.params import MomentParams, SvcParams
from fastmoc.prepare.targets import Targets
from fastmoc.prepare.training_set import TrainingSet
from fastmoc.training.hard_negatives import NEAR_LEVEL
from fastmoc.training.loop import fit_linear


@dataclass(frozen=True)
class Examples:
    """A label's positives and false alarms, which the model has checked already."""

    rows: Matrix
    sample_weight: Any = None
    groups: Any = None
    false_alarms: Matrix | None = None


def add_label(
    model: LinearModel,
    name: Any,
    replaces: bool,
    examples: Examples,
    params: MomentParams | SvcParams,
) -> LinearModel:
    """The model with that label, in place of any of the same name if it `replaces`."""
    replaced = None
    if replaces and model.labels.has(name):
        labels = model.labels
        order = np.arange(len(model.labels))
        order[replaced := labels.find_label(name)] = len(order)
    else:
        labels, order = model.labels.with_label(name)
    params.rule.check_applies(labels.kind)
    kind: Kind = "multiclass" if labels.kind == "multiclass" else "multilabel"
    alone = LabelEncoding(kind, labels.names[[order.argmax()]])
    joined = model.joined(fit_label(model, replaced, alone, examples, params)).select(order, labels)
    history = model.history and _with_examples(model.history, model.labels, labels, order, examples)
    return replace(joined, history=history)


def fit_label(
    model: LinearModel,
    replaced: int | None,
    alone: LabelEncoding,
    examples: Examples,
    params: MomentParams | SvcParams,
) -> LinearModel:
    """Fit one more label for the model. One that replaces another keeps that one's settings."""
    data = _prepare(model, replaced, alone, examples)
    if replaced is None:
        return fit_linear(data, params, beside=model)
    old = model.calibrations[replaced]
    rule = model.own_rules.get(replaced)
    reports = model.reports
    settings: dict[str, Any] = {} if rule is None else dict(vars(rule))
    if params.prior is None and old.is_prior_given:
        settings["prior"] = old.prior
    if reports.level is not None and old.is_labelled and old.prior > 0:
        # These were chosen with all the negatives in view.
        found = {"C": float(reports.C[replaced]), "level": float(reports.level[replaced])}
        settings |= {name: found[name] for name in found if isinstance(getattr(params, name), str)}
    if model.labels.kind == "multiclass":  # It does not compete with its old self.
        model = model.select(np.delete(np.arange(len(model.cuts)), replaced), model.labels)
    new = fit_linear(data, replace(params, **settings), beside=model)
    return new if rule is None else replace(new, own_rules={0: rule})


def _shaping_negatives(model: LinearModel, label: int) -> WeightedRows | None:
    """Those of a model with a history are found again in it, so that no row is held twice."""
    history = model.history
    calibration = model.calibrations[label]
    if model.negatives is not None and len(own := model.negatives.of_label[label]):
        return model.negatives.rows.take(own.astype(np.int64))
    if history is None or model.reports.level is None:
        return None
    if model.labels.kind == "multilabel" and history.is_from_examples(label):
        return None
    rows = history.rows
    place = model.labels.rare if model.labels.kind == "binary" else label
    is_near = (rows.multiplicity > 0) | rows.is_alarm
    is_near[history.members[place]] = False
    if not calibration.is_complement:
        margins = model.scorer.take(np.array([label])).margins(rows.matrix)[:, 0]
        is_near &= margins > NEAR_LEVEL * model.reports.level[label]
    near = rows.take(np.flatnonzero(is_near))
    return WeightedRows(near.matrix, near.weights * (history.scale * calibration.negative_weight))


def _prepare(
    model: LinearModel, replaced: int | None, labels: LabelEncoding, examples: Examples
) -> TrainingSet:
    """A label that takes the place of the label `replaced` has its negatives, weights and prior."""
    positives = examples.rows
    false_alarms = examples.false_alarms
    plain = as_counts(examples.sample_weight, len(positives))
    alarms = None
    class_weights = (1.0, 1.0)
    prior = None
    if replaced is not None:
        old = model.calibrations[replaced]
        class_weights = old.negative_weight, old.positive_weight
        prior = old.prior if old.is_labelled and 0 < old.prior < 1 else None
    if false_alarms is not None:
        alarms = WeightedRows(false_alarms, np.full(len(false_alarms), class_weights[0]))
    if replaced is not None and (kept := _shaping_negatives(model, replaced)):
        # The caller has the last word on any row that is given again.
        given = [each.fingerprints()[0] for each in (positives, false_alarms) if each is not None]
        kept = kept.take(
            np.flatnonzero(~np.isin(kept.rows.fingerprints()[0], np.concatenate(given)))
        )
        alarms = alarms if not len(kept) else kept if alarms is None else alarms.joined(kept)
    targets = Targets(
        labels,
        [np.flatnonzero(plain)],
        has_negatives=False,
        class_weights=np.array([class_weights]),
        earlier_prior=prior,
    )
    return TrainingSet(
        rows=positives,
        weights=plain * class_weights[1],
        plain_weights=plain,
        targets=targets,
        background=model.background,
        false_alarms=alarms,
        groups=as_groups(examples.groups, len(plain)),
    )


def _with_examples(
    history: History,
    old: LabelEncoding,
    new: LabelEncoding,
    order: np.ndarray,
    examples: Examples,
) -> History | None:
    """An example of a class lacks the other classes. That of a tag says nothing of other tags."""
    weights = as_weights(examples.sample_weight, len(examples.rows))
    groups = hash_groups(examples.groups, len(weights))
    is_class = new.kind != "multilabel"
    added = KeptRows.of(examples.rows, weights, multiplicity=float(is_class), groups=groups)
    added = added.take(np.flatnonzero(weights))
    if is_class:
        is_copy = np.isin(history.rows.matrix.fingerprints()[0], added.matrix.fingerprints()[0])
        history = history.without(np.flatnonzero(is_copy))
    rows = history.rows
    members = history.members
    if old.kind == "binary" and not is_class:
        if not len(members[1 - old.rare]):  # The first label was given by examples too.
            rows = replace(rows, multiplicity=np.zeros(len(rows)))
        members = [members[old.rare]]
    members = [*members, len(rows) + np.arange(len(added))]
    rows = rows.joined(added)
    if new.kind != "binary":
        objectives = np.append(history.objectives, 0.0)
        factors = np.append(history.factors, 1.0)
        wider = replace(history, rows=rows, members=members, objectives=objectives, factors=factors)
        return wider.of_labels(order, new.kind)
    if (alarms := examples.false_alarms) is not None:
        rows = rows.joined(
            KeptRows.of(alarms, np.ones(len(alarms)), multiplicity=0.0, is_alarm=True)
        )
    dropped = members[old.rare]
    members[old.rare] = members.pop()
    return replace(history, rows=rows, members=members, objectives=np.zeros(1)).without(dropped)
