"""`partial_fit`: the fit of a model's history, with one more batch of rows.

A batch that is small beside the history leaves the background as it is. It adds its loss to each
label's duality gap, and only the labels whose gap is then above `tol` are solved again.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from fastmoc.background.background import Background
from fastmoc.data import errors
from fastmoc.data.checks import floored
from fastmoc.data.sources import MemorySource
from fastmoc.model.fitted import LinearModel
from fastmoc.model.history import NO_POSITIONS, History, KeptRows
from fastmoc.model.labels import LabelEncoding
from fastmoc.model.thresholds import Rule
from fastmoc.prepare.batch import Named, encode_classes, encode_columns, read_batch
from fastmoc.prepare.params import FitParams, SvcParams
from fastmoc.prepare.targets import (
    Targets,
    check_takes_pos_label,
    choose_rare,
    is_positive_class,
    positives_only,
    read_targets,
)
from fastmoc.prepare.training_set import TrainingSet, in_memory, summarise_for_fit, with_alarms
from fastmoc.records.fields import starts_of
from fastmoc.training.held_out import HeldOut
from fastmoc.training.loop import fit_linear
from fastmoc.training.svc import prune_share
from fastmoc.training.thinning import objective_of
from fastmoc.training.trainer import LabelFit, Trainer
from fastmoc.updates.add_label import Examples, fit_label

# Rows that wait for the next solve of all labels are kept whole, up to this share of the history.
_MOST_PENDING = 0.25


def _names(labels: LabelEncoding) -> list[Any]:
    """What each of a history's `members` is called."""
    return (labels.names if labels.kind == "multilabel" else labels.classes).tolist()


def _indicators(members: list[np.ndarray], n_rows: int) -> sparse.csr_array:
    rows = np.concatenate(members)
    starts = starts_of(members)
    return sparse.csc_array((np.ones(len(rows), int), rows, starts), (n_rows, len(members))).tocsr()


def _encode(
    labels: LabelEncoding | None, earlier: Named, batch: Named, pos_label: Any
) -> LabelEncoding:
    """Until a second class has rows, it has a stand-in, which gives way to any real one."""
    real = [name for name in earlier if len(earlier[name])]
    names = [*dict.fromkeys([*(real if len(earlier) == 2 else earlier), *batch])]
    if len(names) == 1:
        stand_ins = positives_only(np.zeros(0), names[0]).labels.classes.tolist()
        others = [*earlier, *([] if pos_label is None else [pos_label]), *stand_ins]
        names.append(next(name for name in others if name != names[0]))
    return encode_classes(labels, names)


@dataclass(frozen=True)
class Update:
    """`history` is the model's with the batch at its end, under the `labels` of both.

    Without a model, the batch is the first.
    """

    model: LinearModel | None
    labels: LabelEncoding
    history: History
    batch: KeptRows
    params: SvcParams
    feature_names: np.ndarray | None

    @classmethod
    def of(
        cls,
        model: LinearModel | None,
        rows: KeptRows,
        y: Any,
        classes: Any,
        params: SvcParams,
        feature_names: np.ndarray | None = None,
    ) -> "Update | None":
        """None if the batch has no row with weight."""
        old = None
        known = None
        earlier = {}
        if model is not None:
            old = history_of(model)
            known = model.labels
            feature_names = model.feature_names
            earlier = dict(zip(_names(model.labels), old.members, strict=True))
        if not rows.weights.any():
            return None
        if y is None:
            alone = read_targets(None, rows.weights, params.pos_label, params.background).labels
            y = (alone if known is None else known).names[:1].repeat(len(rows))
        batch, has_columns = read_batch(known, y, rows.weights, classes)
        if has_columns:
            labels = encode_columns(known, list(batch), y)
        else:
            labels = _encode(known, earlier, batch, params.pos_label)
        check_takes_pos_label(labels, params.pos_label)
        positions = (rows.weights > 0).cumsum() - 1 + len(old.rows if old else ())
        members = [
            np.append(earlier.get(name, NO_POSITIONS), positions[batch.get(name, NO_POSITIONS)])
            for name in _names(labels)
        ]
        rows = rows if rows.weights.all() else rows.take(np.flatnonzero(rows.weights))
        objectives = np.zeros(len(labels))
        factors = np.ones(len(labels))
        if old and (has_columns or labels is known):
            objectives[: len(old.factors)] = old.objectives
            factors[: len(old.factors)] = old.factors
        history = History(
            rows=old.rows.joined(rows) if old else rows,
            members=members,
            objectives=objectives,
            factors=factors,
            n_pending=len(rows) + (old.n_pending if old else 0),
            n_uncounted=old.n_uncounted if old else 0.0,
        )
        return cls(model, labels, history, rows, params, feature_names)

    def _from_examples(self) -> list[int]:
        labels = range(len(self.labels)) if self.labels.kind == "multilabel" else ()
        return list(filter(self.history.is_from_examples, labels))

    def _targets(self, weights: np.ndarray) -> Targets:
        labels = self.labels
        members = list(self.history.members)
        rows = self.history.rows
        if labels.kind == "multilabel":
            for label in self._from_examples():
                members[label] = NO_POSITIONS
            return Targets(
                labels, members, y=None if self.model else _indicators(members, len(rows))
            )
        y = labels.classes[:1].repeat(len(rows))
        rare = self.params.pos_label
        for name, own in zip(labels.classes, members, strict=True):
            y[own] = name
        if labels.kind == "multiclass":
            return Targets(labels, members, y=y)
        counts = np.array([rows.multiplicity[x].sum() for x in members])
        given = self.params.background
        if not counts.all():
            only = int(counts.argmax())
            is_topic = given is not None and is_positive_class(labels.classes[only], rare)
            place = only if is_topic else 1 - only
            return Targets(replace(labels, rare=place), [members[place]], not is_topic, y)
        if rare is None and given is None:
            rare = labels.classes.tolist()[choose_rare(labels.classes, counts, None)]
        return read_targets(y, weights, rare, given, rows.matrix)

    def _merged_background(self, source: MemorySource, params: FitParams) -> Background:
        """The model's background, with the rows of the source that it lacks."""
        rows = self.history.rows
        model = self.model
        weights = source.weights
        is_old = rows.is_summarised
        # Competing classes' weights shift against each other, and a class may have become rare.
        is_outdated = self.labels.kind == "multiclass" and params.class_weight is not None
        is_outdated = is_outdated or not (is_old.any() and weights[is_old].all())
        if model is None or is_outdated or rows.multiplicity.max() <= 1:
            return summarise_for_fit(source, params)
        old = model.background.with_total(float(weights[is_old].sum()))
        if not len(new := np.flatnonzero(~is_old & (weights > 0))):
            return old
        added = MemorySource(rows.matrix.take(new), weights[new], params.n_threads)
        return old.merge(summarise_for_fit(added, replace(params, rank=old.rank)))

    def training_set(self, background: Background | None = None) -> TrainingSet:
        """With that background, or else with one of all the rows so far."""
        rows = self.history.rows
        params = self.params
        weights = rows.weights * rows.multiplicity
        weights = floored(weights, weights.sum()) * self.history.scale
        targets = self._targets(weights)
        if targets.labels.kind == "binary" and not targets.n_used:
            params = replace(params, class_weight=None)
        source = MemorySource(rows.matrix, weights, params.n_threads, self.feature_names)
        summary = self._merged_background if background is None else lambda *_: background
        data = in_memory(source, targets, params, rows.group_numbers, summary, self.history.n_rows)
        data = replace(data, history=self.history, is_continued=self.model is not None)
        alarms = np.flatnonzero(rows.is_alarm)
        return with_alarms(data, rows.matrix.take(alarms) if len(alarms) else None, params)

    def run(self, factors: np.ndarray | None = None) -> LinearModel:
        """`factors` are those that a search of the first batch chose for each label's C."""
        # The cuts are placed at the end, when each label has its own rule again.
        params = replace(self.params, **vars(Rule()))
        old = self.model
        if old is not None and history_of(old).is_recalibrated:
            message = (
                "partial_fit has calibrated this model on its training rows again. Call "
                "recalibrate once more, if the reason for it still holds."
            )
            errors.warn(UserWarning(message))
        model = self._solve_some(params) or self._solve_all(params, factors)
        rules = {}
        if old is not None and model.labels.kind != "multiclass":
            places = {name: place for place, name in enumerate(model.labels.names.tolist())}
            names = old.labels.names.tolist()
            rules = {places[names[i]]: r for i, r in old.own_rules.items() if names[i] in places}
        return model.with_rules(self.params.rule, rules, errors.warn)

    def _solve_all(self, params: SvcParams, factors: np.ndarray | None) -> LinearModel:
        data = self.training_set()
        old = self.model
        factors = self.history.factors if factors is None else factors
        model = fit_linear(data, params, factors=factors, awaits_rows=True)
        if old is None:
            return model
        if model.background.index_base is None and old.background.index_base is not None:
            based = model.background.replace(index_base=old.background.index_base)
            model = replace(model, background=based)
        for label in self._from_examples():
            rows = self.history.rows.take(self.history.members[label])
            examples = Examples(rows.matrix, rows.weights, rows.group_numbers)
            beside = replace(old, background=model.background, scorer=model.scorer)
            alone = LabelEncoding("multilabel", self.labels.names[[label]])
            own = replace(params, prior=None, class_weight=None, verbose=0)
            order = np.arange(len(self.labels))
            order[label] = len(order)
            model = model.joined(fit_label(beside, label, alone, examples, own))
            model = model.select(order, self.labels)
        return model

    def _is_small(self, model: LinearModel) -> bool:
        rows = self.history.rows
        n_pending = self.history.n_pending
        tol = self.params.tol
        is_alike = self.labels.kind == "multilabel" or (
            self.labels.kind == "binary" and self.labels is model.labels
        )
        if not is_alike or self.params.background or history_of(model).is_recalibrated:
            return False
        first = len(rows) - len(self.batch)
        return (
            n_pending <= _MOST_PENDING * len(rows)
            and rows.weights[-n_pending:].sum() <= tol * (rows.weights @ rows.multiplicity)
            and all(self.history.members[label][-1] < first for label in self._from_examples())
        )

    def _with_batch_scored(self, model: LinearModel) -> tuple[LinearModel, np.ndarray]:
        """The model with the batch in its gaps and histograms, and its labels' objectives."""
        history = self.history
        batch = self.batch
        levels = model.reports.level
        assert levels is not None
        members = (
            [history.members[self.labels.rare]] if self.labels.kind == "binary" else history.members
        )
        weights = batch.weights * history.scale
        first = len(history.rows) - len(batch)
        calibrations = list(model.calibrations)
        gaps = model.reports.dual_gap.copy()
        objectives = history.objectives.copy()
        for label, margins in enumerate(model.margins_by_label(batch.matrix)):
            if not (objective := objectives[label]) or not len(calibrations[label].bins):
                objectives[label] = 0.0
                continue
            own = calibrations[label]
            has = np.zeros(len(batch), bool)
            has[members[label][members[label].searchsorted(first) :] - first] = True
            costs = weights * np.where(has, own.positive_weight, own.negative_weight)
            solved = -margins if own.is_complement else margins
            shortfalls = np.where(has != own.is_complement, 1 - solved, solved - levels[label])
            loss = costs @ shortfalls.clip(min=0.0) ** 2
            objectives[label] += loss
            gaps[label] = (gaps[label] * objective + loss) / objectives[label]
            if gaps[label] <= self.params.tol:
                calibrations[label] = own.with_rows(margins, weights, has)
        reports = replace(model.reports, dual_gap=gaps)
        return replace(model, calibrations=calibrations, reports=reports), objectives

    def _solve_some(self, params: SvcParams) -> LinearModel | None:
        """None where all the labels must be solved."""
        if self.model is None or not self._is_small(self.model):
            return None
        model, objectives = self._with_batch_scored(self.model)
        n_old = len(model.labels)
        history = self.history
        is_stale = (objectives == 0) & [
            len(rows) > 0 for rows in history.members[: len(objectives)]
        ]
        is_stale[:n_old] |= model.reports.dual_gap > params.tol
        is_stale[self._from_examples()] = False
        is_stale[n_old:] = True
        if self.labels.kind == "binary" and (is_stale[0] or not objectives[0]):
            return None
        if is_stale.any():
            data = self.training_set(model.background)
            pruned = replace(params, prune=prune_share(data, params))
            members = [
                rows if stale else NO_POSITIONS
                for rows, stale in zip(data.targets.members, is_stale, strict=True)
            ]
            solved = fit_linear(
                replace(data, targets=replace(data.targets, members=members)),
                pruned,
                factors=history.factors,
                beside=model,
                watch=partial(_note_objective, objectives),
                awaits_rows=True,
            )
            order = np.arange(len(is_stale)) + n_old * is_stale
            model = model.joined(solved).select(order, self.labels)
        return replace(model, history=replace(history, objectives=objectives))


def _note_objective(objectives: np.ndarray, trainer: Trainer, fit: LabelFit, _: HeldOut) -> None:
    objectives[fit.label.number] = objective_of(trainer, fit)


def history_of(model: LinearModel) -> History:
    if model.history is None:
        raise errors.ParameterError(
            "This model lacks the rows that an update needs. It has them only if it was fitted "
            "with keep_rows=True, and stored with them. Fit it again in that way.",
            "keep_rows",
        )
    return model.history
