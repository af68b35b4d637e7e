"""Which of a fit's rows its model keeps, so that it can be fitted again with more."""

from dataclasses import replace

import numpy as np

from fastmoc.data.blocks import priority_sample
from fastmoc.model.history import History, KeptRows
from fastmoc.training.held_out import HeldOut
from fastmoc.training.trainer import LabelFit, Trainer

# A label keeps this many of its top negatives for each positive, and at least the second number.
# Ten batches then rank as one fit does, and keep its rates.
_KEPT_PER_POSITIVE = 12
_MIN_KEPT = 500
# This many of the other rows stand for them all. Until the first positives come, nothing says
# which negatives will matter, so the second number is kept.
_SAMPLE_SIZE = 2**13
_SAMPLE_SIZE_WITHOUT_POSITIVES = 2**16


def objective_of(trainer: Trainer, fit: LabelFit) -> float:
    """The scale of the gap, in units of the cost, so that a row adds just its weighted square."""
    cost = fit.C * trainer.whitener.ridge / trainer.data.background.n_samples
    return fit.solution.gap_scale / cost


class Thinning:
    """Gathers the rows that each label needs, and then draws a sample of the rest."""

    def __init__(self, trainer: Trainer, history: History) -> None:
        self._trainer = trainer
        self._history = history
        # Rows without weight in the fit are examples, false alarms, or made by oversampling.
        self._is_needed = trainer.data.plain_weights == 0
        self._objectives = np.zeros(len(history.objectives))
        if trainer.data.targets.labels.kind == "multilabel":
            for label in filter(history.is_from_examples, range(len(history.members))):
                self._is_needed[history.members[label]] = True

    def add(self, fit: LabelFit, held_out: HeldOut) -> None:
        data = self._trainer.data
        number = fit.label.number
        self._is_needed[positives := data.targets.members[number]] = True
        if data.targets.has_negatives:
            top = held_out.rows
            count = max(_KEPT_PER_POSITIVE * len(positives), _MIN_KEPT)
            if count < len(top):
                top = top[held_out.negatives.margins.argpartition(-count)[-count:]]
            self._is_needed[top] = self._is_needed[fit.kept[fit.solution.dual[fit.places] != 0]] = (
                True
            )
        self._objectives[number] = objective_of(self._trainer, fit)

    def history(self, factors: np.ndarray | None) -> History:
        """It shares no memory with the caller's rows."""
        data = self._trainer.data
        pool = self._trainer.negatives
        rows = self._history.rows
        multiplicity = self._draw(rows)
        lost = float((rows.multiplicity - multiplicity).sum())
        is_kept = (rows.weights > 0) & (self._is_needed | (multiplicity > 0))
        stretches = None if pool is None or pool.is_unlabelled else pool.stretches
        rows = replace(
            rows,
            multiplicity=multiplicity,
            is_summarised=data.targets.background_weights(data.weights) > 0,
            stretches=rows.stretches if stretches is None else stretches,
        )
        history = History(
            rows=rows,
            members=self._history.members,
            objectives=self._objectives,
            factors=self._history.factors if factors is None else factors,
            n_uncounted=self._history.n_uncounted + lost,
        ).where(is_kept)
        if data.is_continued or data.false_alarms is None:
            return history
        ones = np.ones(len(data.false_alarms))
        alarms = KeptRows.of(data.false_alarms.rows, ones, multiplicity=0.0, is_alarm=True)
        return replace(history, rows=history.rows.joined(alarms))

    def _draw(self, rows: KeptRows) -> np.ndarray:
        """Each row's multiplicity after a draw among those that no label needs."""
        others = np.flatnonzero(~self._is_needed)
        size = _SAMPLE_SIZE if self._trainer.data.targets.n_used else _SAMPLE_SIZE_WITHOUT_POSITIVES
        weights = rows.weights[others] * rows.multiplicity[others]
        # Each batch needs random numbers of its own.
        seed = self._trainer.params.random_state, int(rows.multiplicity.sum())
        uniforms = 1 - np.random.default_rng(seed).random(len(others))
        drawn, raised = priority_sample(weights, size, uniforms)
        if (is_raised := raised > weights[drawn]).any():
            # The background knows the total weight, which must not wander from it.
            raised[is_raised] = (weights.sum() - raised[~is_raised].sum()) / is_raised.sum()
        multiplicity = np.where(self._is_needed, rows.multiplicity, 0.0)
        multiplicity[others[drawn]] = rows.multiplicity[others[drawn]] * (raised / weights[drawn])
        return multiplicity
