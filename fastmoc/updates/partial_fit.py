"""`partial_fit`: the fit of a model's history, with one more batch of rows.

A batch that is small beside the history leaves the background as it is. It adds its loss to each
label's duality gap, and only the labels whose gap is then above `tol` are solved again. Competing
classes keep their softmax meanwhile, and each one's logit follows its own sigmoid.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastmoc.background.background import Background
from fastmoc.data.checks import floored
from fastmoc.data.errors import ParameterError, ParameterWarning, name_some, warn
from fastmoc.data.sources import MemorySource
from fastmoc.model.fitted import LinearModel
from fastmoc.model.history import NO_POSITIONS, History, KeptRows
from fastmoc.model.labels import NEW, LabelEncoding
from fastmoc.model.softmax import with_earlier_logit
from fastmoc.model.thresholds import Rule
from fastmoc.prepare.labels import Labelling, read_labels
from fastmoc.prepare.params import FitParams, SvcParams
from fastmoc.prepare.rare_class import is_clearly_fewer, with_rare_class
from fastmoc.prepare.targets import Targets, positives_alone
from fastmoc.prepare.training_set import (
    Summary,
    TrainingSet,
    make_training_set,
    summarise_for_fit,
)
from fastmoc.solver.solution import Outcome
from fastmoc.training.assembly import OUTCOME_WARNINGS
from fastmoc.training.calibrating import HeldOutMargins, row_margins
from fastmoc.training.keeping import gap_scale_of
from fastmoc.training.loop import Watch, fit_linear
from fastmoc.training.svc import prune_share
from fastmoc.updates.add_label import Examples, alone, fit_label, listed_negatives
from fastmoc.updates.picks import is_picked
from fastmoc.updates.recalibrate import replay_checks
from fastmoc.updates.small_batch import SmallBatch
from fastmoc.updates.widening import widen_background, widen_model

# Rows that wait for the next solve of all labels are kept whole, up to this share of the history.
_MOST_PENDING = 0.25
# The softmax is fitted again once a class has grown by this share, and by more than so many rows.
_MOST_GROWTH = 0.25
_FEW_ROWS = 4
# With more of the classes to solve, the others and their softmax cost little more.
_MOST_STALE = 0.5
# A later batch may bring the positives or the negatives that a label lacks.
_WARNINGS: dict[Outcome, str] = {
    outcome: message
    for outcome, message in OUTCOME_WARNINGS.items()
    if outcome not in (Outcome.NO_POSITIVES, Outcome.NO_NEGATIVES)
}


@dataclass(frozen=True)
class Update:
    """`history` is the model's with the `batch` at its end, under the `labels` of both.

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
        """None if the batch has no row with weight. It may have more columns than the model."""
        if model is not None:
            model = widen_model(model, rows.matrix.width)
            if params.background is not None:
                background = widen_background(params.background, rows.matrix.width)
                params = replace(params, background=background)
        earlier = None if model is None else history_of(model)
        is_counted = rows.weights > 0
        if not is_counted.any():
            return None
        labelling = _read_batch(model, y, rows.weights, classes, params)
        positions = is_counted.cumsum() - 1
        members = [positions[each] for each in labelling.members]
        batch = rows if is_counted.all() else rows.take(np.flatnonzero(is_counted))

        if model is None or earlier is None:
            labels = _choose_rare(None, labelling.encoding, batch, members, params)
            history = replace(History.of(batch, members, len(labels)), n_pending=len(batch))
            return cls(None, labels, history, batch, params, feature_names)

        # The batch goes after the earlier rows, which lack any class that is new.
        class_origins = labelling.encoding.class_origins(model.labels)
        if _was_picked(model, batch, members, class_origins):
            batch = replace(batch, is_picked=np.ones(len(batch), bool))
        all_members = [len(earlier.rows) + each for each in members]
        for position in np.flatnonzero(class_origins != NEW):
            known = earlier.members[class_origins[position]]
            all_members[position] = np.append(known, all_members[position])
        all_rows = earlier.rows.joined(batch)
        labels = _choose_rare(model, labelling.encoding, all_rows, all_members, params)

        history = earlier.renumbered(class_origins, labels.label_origins(model.labels), labels.kind)
        multiplicity = np.append(history.rows.multiplicity, batch.multiplicity)
        history = replace(
            history,
            rows=replace(all_rows, multiplicity=multiplicity),
            members=all_members,
            n_pending=earlier.n_pending + len(batch),
        )
        return cls(model, labels, history, batch, params, model.feature_names)

    @property
    def needs_search(self) -> bool:
        """Whether C is to be chosen by cross-validation, and has not been yet."""
        if self.params.C != "cv":
            return False
        settings = self.history.settings
        return self.model is None or (settings is not None and not settings.startswith("C=cv"))

    def training_set(self, summary: Summary | None = None) -> TrainingSet:
        """By default, with a background of all the rows so far."""
        history = self.history
        rows = history.rows
        weights = rows.weights * rows.multiplicity
        weights = floored(weights, weights.sum()) * history.scale
        members = list(history.members)
        for label in self._from_examples():
            members[label] = NO_POSITIONS
        targets = Targets.of(Labelling.of_members(self.labels, members))

        params = self.params
        if self.labels.kind == "binary" and not targets.n_used:
            params = replace(params, class_weight=None)
        data = make_training_set(
            MemorySource(rows.matrix, weights, params.n_threads, self.feature_names),
            targets,
            params,
            groups=rows.group_numbers,
            summary=summary or self._merged_background,
            n_rows=history.n_rows,
        )
        data = replace(
            data,
            history=history,
            multiplicity=None if self.model is None else rows.multiplicity,
            is_picked=rows.is_picked if rows.is_picked.any() else None,
        )
        alarms = np.flatnonzero(rows.is_alarm)
        return data.with_alarms(rows.matrix.take(alarms) if len(alarms) else None, params)

    def run(self, c_multiples: np.ndarray | None = None) -> LinearModel:
        """`c_multiples` are those that a search has just chosen."""
        if self.history.is_recalibrated and not self.history.checks:
            message = (
                "This model was stored without the rows that recalibrated it, so partial_fit has "
                "calibrated it on its training rows again. Call recalibrate once more."
            )
            warn(UserWarning(message))
        if c_multiples is None and self.params.C == "cv":
            c_multiples = self.history.c_multiples

        # The cuts are placed at the end, when each label has its own rule again.
        params = replace(self.params, **vars(Rule()))
        model = self._solve_some(params, c_multiples) or self._solve_all(params, c_multiples)
        own_rules = {}
        if self.model is not None and self.labels.kind != "multiclass":
            earlier_rules = self.model.own_rules
            origins = enumerate(self.labels.label_origins(self.model.labels).tolist())
            own_rules = {label: earlier_rules[i] for label, i in origins if i in earlier_rules}
        return model.with_rules(self.params.rule, own_rules, warn)

    def _from_examples(self) -> list[int]:
        if self.labels.kind != "multilabel":
            return []
        return list(filter(self.history.is_from_examples, range(len(self.labels))))

    def _merged_background(self, source: MemorySource, params: FitParams) -> Background:
        """The model's background, with the rows of the source that it lacks."""
        rows = self.history.rows
        weights = source.weights
        is_old = rows.is_summarised
        if self.model is None or rows.multiplicity.max() <= 1:
            return summarise_for_fit(source, params)

        # A class may have become rare, and competing classes' weights shift against each other.
        background = self.model.background
        has_other_rows = not (is_old.any() and weights[is_old].all())
        has_other_weights = self.labels.kind == "multiclass" and params.class_weight is not None
        rank = background.rank if params.rank == "auto" else min(params.rank, rows.matrix.width)
        if has_other_rows or has_other_weights or rank != background.rank:
            return summarise_for_fit(source, params)

        background = background.with_total(float(weights[is_old].sum()))
        new = np.flatnonzero(~is_old & (weights > 0))
        if not len(new):
            return background
        added = MemorySource(rows.matrix.take(new), weights[new], params.n_threads)
        return background.merge(summarise_for_fit(added, replace(params, rank=rank)))

    def _solve_all(self, params: SvcParams, c_multiples: np.ndarray | None) -> LinearModel:
        history = self.history
        held_out = HeldOutMargins({})
        watch = Watch(row_margins, held_out.of_label) if history.checks else None
        data = self.training_set()
        model = fit_linear(data, params, c_multiples=c_multiples, watch=watch, messages=_WARNINGS)
        if self.model is None:
            return model
        index_base = self.model.background.index_base
        if model.background.index_base is None and index_base is not None:
            model = replace(model, background=model.background.replace(index_base=index_base))
        for label in self._from_examples():
            model = self._with_examples_solved(model, label, params, held_out)

        assert model.history is not None
        model = replace(model, history=replace(model.history, is_recalibrated=bool(history.checks)))
        return replay_checks(model, history.rows.matrix, held_out, params.prior)

    def _with_examples_solved(
        self, model: LinearModel, label: int, params: SvcParams, held_out: HeldOutMargins
    ) -> LinearModel:
        """The earlier rows were never checked for this label, so it learns from its positives."""
        assert self.model is not None
        members = self.history.members[label]
        rows = self.history.rows.take(members)
        examples = Examples(rows.matrix, rows.weights, rows.group_numbers, is_picked=rows.is_picked)
        earlier = replace(
            self.model,
            labels=self.labels,
            background=model.background,
            scorer=model.scorer,
            history=self.history,
        )
        watch = Watch(row_margins)
        new = fit_label(
            earlier,
            label,
            alone(self.labels, label),
            examples,
            listed_negatives(earlier, label, examples),
            replace(params, prior=None, class_weight=None, verbose=0),
            watch,
        )
        held_out.of_label[label] = watch.found[0]._replace(rows=members[watch.found[0].rows])
        origins = np.arange(len(self.labels))
        origins[label] = len(origins)
        return model.joined(new).select(origins, self.labels)

    def _is_small(self, model: LinearModel) -> bool:
        """Whether the batch leaves the problem as it was, but for a little more loss."""
        history = self.history
        params = self.params
        if self.labels.kind != model.labels.kind:
            return False
        if self.labels.kind == "binary" and self.labels.label_origins(model.labels)[0] == NEW:
            return False
        if params.background or history.is_recalibrated or history.settings != params.settings:
            return False
        rows = history.rows
        first = len(rows) - len(self.batch)
        pending_weight = rows.weights[-history.n_pending :].sum()
        return (
            history.n_pending <= _MOST_PENDING * len(rows)
            and pending_weight <= params.tol * (rows.weights @ rows.multiplicity)
            and all(history.members[label][-1] < first for label in self._from_examples())
            and (self.labels.kind != "multiclass" or self._keeps_softmax(model))
        )

    def _keeps_softmax(self, model: LinearModel) -> bool:
        """Whether the classes are those that the softmax was fitted to, in much the same mix."""
        history = self.history
        if len(self.labels) != len(model.labels) or model.softmax.rates is None:
            return False
        rows = history.rows
        weights = rows.weights * rows.multiplicity * history.scale
        first = len(rows) - history.n_pending
        for label, members in enumerate(history.members):
            is_learnt = history.gap_scales[label] and len(model.calibrations[label].bins)
            pending = weights[members[members.searchsorted(first) :]].sum()
            most = max(_MOST_GROWTH * (weights[members].sum() - pending), _FEW_ROWS)
            if len(members) and (not is_learnt or pending > most):
                return False
        return True

    def _solve_some(self, params: SvcParams, c_multiples: np.ndarray | None) -> LinearModel | None:
        """None where all the labels must be solved."""
        if self.model is None or not self._is_small(self.model):
            return None
        batch = SmallBatch(self.model, self.history, self.batch, self.labels.label_classes)
        model, scales = batch.absorb(params.tol)
        n_earlier = len(model.labels)
        has_positives = [len(self.history.members[each]) > 0 for each in self.labels.label_classes]
        is_stale = (scales == 0) & has_positives
        is_stale[:n_earlier] |= model.reports.dual_gap > params.tol
        is_stale[self._from_examples()] = False
        is_stale[n_earlier:] = True
        if self.labels.kind == "binary" and (is_stale[0] or not scales[0]):
            return None
        competes = self.labels.kind == "multiclass"
        if competes and is_stale.mean() > _MOST_STALE:
            return None

        if is_stale.any():
            background = model.background
            data = self.training_set(lambda *_: background)
            pairs = zip(data.targets.members, is_stale, strict=True)
            members = [rows if stale else NO_POSITIONS for rows, stale in pairs]
            watch = Watch(lambda trainer, fit, _: gap_scale_of(trainer, fit))
            solved = fit_linear(
                replace(data, targets=replace(data.targets, members=members)),
                replace(params, prune=prune_share(data, params)),
                c_multiples=c_multiples,
                joined_to=model,
                watch=watch,
                messages=_WARNINGS,
            )
            scales[list(watch.found)] = list(watch.found.values())
            if competes:
                solved = _with_earlier_logits(solved, model, np.flatnonzero(is_stale))
            origins = np.arange(len(is_stale))
            origins[is_stale] += n_earlier
            softmax = model.softmax
            model = model.joined(solved).select(origins, self.labels)
            model = replace(model, softmax=softmax) if competes else model
        return replace(model, labels=self.labels, history=replace(self.history, gap_scales=scales))


def _with_earlier_logits(
    solved: LinearModel, earlier: LinearModel, classes: np.ndarray
) -> LinearModel:
    """Each of those classes takes the place in the softmax that it had before it was solved."""
    calibrations = list(solved.calibrations)
    for each in classes.tolist():
        plain = calibrations[each].against_the_rest()
        calibrations[each] = with_earlier_logit(plain, earlier.calibrations[each])
    return replace(solved, calibrations=calibrations)


def history_of(model: LinearModel) -> History:
    if model.history is None or not model.history.is_whole:
        raise ParameterError(
            "This model lacks the rows that an update needs. It has them only if it was fitted "
            "with keep_rows=True, and stored with them. Fit it again in that way.",
            "keep_rows",
        )
    return model.history


def _read_batch(
    model: LinearModel | None, y: Any, weights: np.ndarray, classes: Any, params: SvcParams
) -> Labelling:
    if y is None:
        name = None if model is None else model.labels.names.tolist()[0]
        y = positives_alone(weights, params, name).as_y(len(weights))
    if model is None:
        return read_labels(y, weights, classes=classes, stand_in=params.pos_label)

    # Until a second class has rows it is only a stand-in, which gives way to any real one.
    known = model.labels
    stand_in = None
    has_rows = np.array([len(rows) > 0 for rows in history_of(model).members])
    if known.kind == "binary" and has_rows.sum() == 1:
        [stand_in] = known.classes[~has_rows].tolist()
        known = replace(known, classes=known.classes[has_rows], rare=0)
    return read_labels(y, weights, known, classes=classes, stand_in=stand_in)


def _was_picked(
    model: LinearModel, batch: KeptRows, members: list[np.ndarray], class_origins: np.ndarray
) -> bool:
    """`members` has the batch's rows in the classes that had those positions in the model."""
    of_origin = dict(zip(class_origins.tolist(), members, strict=True))
    if model.labels.kind == "binary" and len(members) > 2:
        return False  # The rows of a third class are like neither side.
    classes = model.labels.label_classes.tolist()
    return is_picked(model, batch.matrix, [of_origin.get(each, NO_POSITIONS) for each in classes])


def _choose_rare(
    model: LinearModel | None,
    labels: LabelEncoding,
    rows: KeptRows,
    members: list[np.ndarray],
    params: SvcParams,
) -> LabelEncoding:
    """The rare class is chosen once, since each promise of the model refers to it."""
    counts = np.array([rows.multiplicity[each].sum() for each in members])
    is_chosen = (
        model is not None
        and model.labels.kind == labels.kind == "binary"
        and len(history_of(model).members[model.labels.rare]) > 0
    )
    if model is None or not is_chosen or params.pos_label is not None:
        labelling = Labelling.of_members(labels, members)
        return with_rare_class(labelling, params, rows.matrix, counts).encoding

    name = model.labels.rare_class
    rare = labels.classes.tolist().index(name)
    was_counted = params.background is None and labels.columns is None
    if was_counted and is_clearly_fewer(counts[1 - rare], counts[rare]):
        message = (
            f"The rare class stays {name_some([name])}, though it now has "
            f"{counts[rare] / counts.sum():.0%} of the rows. Set pos_label to confirm or change it."
        )
        warn(ParameterWarning(message, "pos_label"))
    return replace(labels, rare=rare)
