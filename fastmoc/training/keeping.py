"""Which of a fit's rows its model keeps in its `History`."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastmoc.compiled.working_set import find_hard
from fastmoc.data.matrix import WeightedRows
from fastmoc.model.history import NO_POSITIONS, History, KeptRows, mark
from fastmoc.training.calibrating import HeldOut
from fastmoc.training.trainer import Trainer
from fastmoc.training.working_set import LabelFit

# A negative is hard if its margin is above this share of the level.
NEAR_LEVEL = 0.6
# Without `keep_rows`, a model holds no more entries of hard negatives than this.
_MAX_ENTRIES = 2**22
# With it, a label keeps this many of its top negatives for each positive, and at least the second
# number. Ten batches then rank as one fit does, and keep its rates.
_KEPT_PER_POSITIVE = 12
_MIN_KEPT = 500
# This many of the other rows stand for them all.
SAMPLE_SIZE = 2**13
# Until the first positives come, nothing says which negatives will matter.
_SAMPLE_SIZE_WITHOUT_POSITIVES = 2**16


def gap_scale_of(trainer: Trainer, fit: LabelFit) -> float:
    """The scale of the gap, in units of the cost, so that a row adds just its weighted square."""
    cost = fit.C * trainer.whitener.ridge / trainer.data.background.n_samples
    return fit.solution.gap_scale / cost


def top_negatives(margins: np.ndarray, n_positives: int) -> np.ndarray | slice:
    """Which of a label's negatives are kept one by one."""
    count = max(_KEPT_PER_POSITIVE * n_positives, _MIN_KEPT)
    if count >= len(margins):
        return slice(None)
    return margins.argpartition(-count)[-count:]


class Needs(NamedTuple):
    """The rows that a label wants kept, and how much. False alarms are numbered after X's rows."""

    rows: np.ndarray
    strengths: np.ndarray | float
    gap_scale: float = 0.0


def find_needs(trainer: Trainer, fit: LabelFit, held_out: HeldOut) -> Needs:
    data = trainer.data
    if data.history is None:
        return _hard_negatives(trainer, fit)
    rows = data.targets.members[fit.label]
    if data.targets.has_negatives:
        top = top_negatives(held_out.margins.negatives.margins, len(rows))
        rows = np.concatenate([rows, held_out.margins.pool_rows[top], fit.support_rows])
    return Needs(rows, 1.0, gap_scale_of(trainer, fit))


def _hard_negatives(trainer: Trainer, fit: LabelFit) -> Needs:
    """The rows that shaped the label from below, which it needs by their margins."""
    data = trainer.data
    if data.targets.solves_complement(fit.label):
        return Needs(fit.positives.pool_rows.astype(np.int32), 1.0)
    rows = problem_rows = NO_POSITIONS
    if data.targets.has_negatives:
        rows = fit.working.pool_rows
        problem_rows = fit.working.problem_rows
    if data.false_alarms is not None:
        alarms = np.arange(len(trainer.alarms))
        rows = np.concatenate([len(data.rows) + alarms, rows])
        problem_rows = np.concatenate([len(fit.positives) + alarms, problem_rows])
    return Needs(*find_hard(fit.solution.margins, problem_rows, rows, NEAR_LEVEL * fit.level))


class Keeper:
    """Makes the history that meets each label's `needs`."""

    def __init__(self, trainer: Trainer, needs: dict[int, Needs]) -> None:
        self._trainer = trainer
        n_labels = len(trainer.data.targets.labels)
        # The most that any label wants each row. It is zero for one that none needs.
        self._needs = np.zeros(len(trainer.data.rows) + len(trainer.alarms), np.float32)
        self._negatives = [NO_POSITIONS] * n_labels
        self._gap_scales = np.zeros(n_labels)
        for label, (rows, strengths, gap_scale) in needs.items():
            self._needs[rows] = np.maximum(self._needs[rows], strengths)
            self._negatives[label] = rows
            self._gap_scales[label] = gap_scale

    def history(self, c_multiples: np.ndarray) -> History | None:
        """It shares no memory with the caller's rows."""
        whole = self._trainer.data.history
        if whole is None:
            return self._of_hard_negatives()
        return replace(
            self._thinned(whole),
            gap_scales=self._gap_scales,
            c_multiples=c_multiples,
            settings=self._trainer.params.settings,
            n_pending=0,
        )

    def _of_hard_negatives(self) -> History | None:
        data = self._trainer.data
        is_kept = self._needs > 0
        own = np.flatnonzero(is_kept[: len(data.rows)])

        # Past the limit, the rows with the lowest margins go.
        lengths = data.rows.lengths[own] if len(own) else own
        if lengths.sum() > _MAX_ENTRIES:
            order = np.argsort(-self._needs[own], kind="stable")
            is_past_limit = lengths[order].cumsum() > _MAX_ENTRIES
            is_kept[own[order[is_past_limit]]] = False
            own = own[is_kept[own]]
        if not is_kept.any():
            return None

        rows = WeightedRows(data.rows.take(own), data.weights[own])
        if data.false_alarms is not None:
            rows = rows.joined(data.false_alarms.take(np.flatnonzero(is_kept[len(data.rows) :])))
        rows = replace(rows, weights=rows.weights / data.targets.negative_weight)
        positions = np.empty(len(is_kept), np.int32)
        positions[is_kept] = np.arange(len(rows))
        negatives = [positions[each[is_kept[each]]] for each in self._negatives]
        return History.of_negatives(rows, negatives, len(data.targets.labels.classes))

    def _thinned(self, whole: History) -> History:
        """The rows that some label needs, and a sample of the rest."""
        data = self._trainer.data
        rows = whole.rows
        # Rows without weight in the fit are examples, false alarms, or made by oversampling.
        is_needed = (self._needs[: len(rows)] > 0) | (data.plain_weights == 0) | rows.is_picked
        is_needed |= mark(whole.negatives, len(rows))
        if data.targets.labels.kind == "multilabel":
            labels = filter(whole.is_from_examples, range(len(whole.members)))
            is_needed |= mark([whole.members[label] for label in labels], len(rows))

        size = SAMPLE_SIZE if data.targets.n_used else _SAMPLE_SIZE_WITHOUT_POSITIVES
        multiplicity = rows.drawn(is_needed, size, self._trainer.params.random_state)
        n_lost = float((rows.multiplicity - multiplicity).sum())
        ratios = data.norm_ratios if data.targets.has_negatives else None
        rows = replace(
            rows,
            multiplicity=multiplicity,
            is_summarised=data.targets.background_weights(data.weights) > 0,
            norm_ratios=rows.norm_ratios if ratios is None else ratios,
        )
        history = replace(whole, rows=rows, n_uncounted=whole.n_uncounted + n_lost)
        history = history.where((rows.weights > 0) & (is_needed | (multiplicity > 0)))

        # The false alarms of a first fit are not among its rows.
        if data.false_alarms is None or rows.is_alarm.any():
            return history
        ones = np.ones(len(data.false_alarms))
        alarms = KeptRows.of(data.false_alarms.rows, ones, multiplicity=0.0, is_alarm=True)
        return history.with_rows(alarms)
