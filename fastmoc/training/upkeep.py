"""What a fit keeps so that a label can be learnt again, and the training set for doing that."""

from typing import Any

import numpy as np

from fastmoc.data.checks import as_counts, as_groups
from fastmoc.data.matrix import Matrix, WeightedRows
from fastmoc.model.fitted import LinearModel
from fastmoc.model.labels import LabelEncoding
from fastmoc.model.negatives import KeptNegatives
from fastmoc.training.data import TrainingSet
from fastmoc.training.labels import LabelFit, Trainer
from fastmoc.training.targets import Targets

# A negative is kept if its margin is above this share of the level.
_NEAR_LEVEL = 0.6
# Without `keep_rows`, a model holds no more entries of them than this.
_MAX_ENTRIES = 2**22


class HardNegatives:
    """Gathers the negatives that shape each label. False alarms are numbered after X's rows."""

    def __init__(self, trainer: Trainer) -> None:
        self._data, self._n_alarms = trainer.data, len(trainer.alarms)
        self._is_limited = not trainer.params.keep_rows
        self._numbers = [np.zeros(0, np.int32)] * len(trainer.data.targets.labels)
        self._margins = np.zeros(len(trainer.data.rows) + self._n_alarms, np.float32)

    def add(self, fit: LabelFit) -> None:
        data, label = self._data, fit.label
        if data.targets.is_turned(label.number):
            numbers, margins = label.members, np.ones(len(label.members))
        else:
            places, numbers = np.arange(self._n_alarms), np.arange(self._n_alarms) + len(data.rows)
            places += len(label.positives)
            if data.targets.has_negatives:
                places, numbers = np.r_[places, fit.places], np.r_[numbers, fit.kept]
            margins = fit.solution.margins[places]
            is_near = margins > _NEAR_LEVEL * fit.level
            numbers, margins = numbers[is_near], margins[is_near]
        self._numbers[label.number] = numbers.astype(np.int32)
        self._margins[numbers] = np.maximum(self._margins[numbers], margins)

    def kept(self) -> KeptNegatives | None:
        data, is_kept = self._data, self._margins > 0
        own = np.flatnonzero(is_kept[: len(data.rows)])
        lengths = data.rows.lengths[own] if len(own) else own
        if self._is_limited and lengths.sum() > _MAX_ENTRIES:
            order = np.argsort(-self._margins[own], kind="stable")
            is_kept[own[order[lengths[order].cumsum() > _MAX_ENTRIES]]] = False
            own = own[is_kept[own]]
        parts = [WeightedRows(data.rows.take(own), data.weights[own])] if len(own) else []
        if data.false_alarms is not None and is_kept[len(data.rows) :].any():
            parts.append(data.false_alarms.take(np.flatnonzero(is_kept[len(data.rows) :])))
        if not parts:
            return None
        numbers, rows = (
            np.flatnonzero(is_kept),
            parts[0].joined(parts[1]) if parts[1:] else parts[0],
        )
        positions = np.empty(len(is_kept), np.int32)
        positions[numbers] = np.arange(len(numbers))
        return KeptNegatives(rows, [positions[each[is_kept[each]]] for each in self._numbers])


def prepare_label(
    model: LinearModel,
    replaced: int | None,
    labels: LabelEncoding,
    positives: Matrix,
    sample_weight: Any,
    false_alarms: Matrix | None,
    groups: Any,
) -> TrainingSet:
    """The set of a model's new label, from rows that the model has already checked.

    One that takes the place of the label `replaced` has its negatives, weights and prior.
    """
    plain, alarms = as_counts(sample_weight, len(positives)), None
    class_weights, prior = (1.0, 1.0), None
    if replaced is not None:
        old = model.calibrations[replaced]
        class_weights = old.negative_weight, old.positive_weight
        prior = old.prior if old.is_labelled and 0 < old.prior < 1 else None
    if false_alarms is not None:
        alarms = WeightedRows(false_alarms, np.full(len(false_alarms), class_weights[0]))
    if replaced is not None and model.negatives is not None:
        kept = model.negatives.rows.take(model.negatives.of_label[replaced].astype(np.int64))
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
        groups=as_groups(groups, len(plain)),
    )
