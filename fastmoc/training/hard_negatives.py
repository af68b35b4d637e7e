"""The negatives that shaped each label, which a fit keeps for when that label is replaced."""

import numpy as np

from fastmoc.data.matrix import WeightedRows
from fastmoc.model.negatives import KeptNegatives
from fastmoc.training.trainer import LabelFit, Trainer

# A negative is kept if its margin is above this share of the level.
NEAR_LEVEL = 0.6
# A model holds no more entries of them than this.
_MAX_ENTRIES = 2**22


class HardNegatives:
    """Gathers the negatives that shape each label. False alarms are numbered after X's rows."""

    def __init__(self, trainer: Trainer) -> None:
        self._data = trainer.data
        self._n_alarms = len(trainer.alarms)
        self._numbers = [np.zeros(0, np.int32)] * len(trainer.data.targets.labels)
        self._margins = np.zeros(len(trainer.data.rows) + self._n_alarms, np.float32)

    def add(self, fit: LabelFit) -> None:
        data = self._data
        label = fit.label
        if data.targets.is_turned(label.number):
            numbers = label.members
            margins = np.ones(len(label.members))
        else:
            places = np.arange(self._n_alarms)
            numbers = np.arange(self._n_alarms) + len(data.rows)
            places += len(label.positives)
            if data.targets.has_negatives:
                places = np.r_[places, fit.places]
                numbers = np.r_[numbers, fit.kept]
            margins = fit.solution.margins[places]
            is_near = margins > NEAR_LEVEL * fit.level
            numbers = numbers[is_near]
            margins = margins[is_near]
        self._numbers[label.number] = numbers.astype(np.int32)
        self._margins[numbers] = np.maximum(self._margins[numbers], margins)

    def kept(self) -> KeptNegatives | None:
        data = self._data
        is_kept = self._margins > 0
        own = np.flatnonzero(is_kept[: len(data.rows)])
        lengths = data.rows.lengths[own] if len(own) else own
        if lengths.sum() > _MAX_ENTRIES:
            order = np.argsort(-self._margins[own], kind="stable")
            is_kept[own[order[lengths[order].cumsum() > _MAX_ENTRIES]]] = False
            own = own[is_kept[own]]
        parts = [WeightedRows(data.rows.take(own), data.weights[own])] if len(own) else []
        if data.false_alarms is not None and is_kept[len(data.rows) :].any():
            parts.append(data.false_alarms.take(np.flatnonzero(is_kept[len(data.rows) :])))
        if not parts:
            return None
        numbers = np.flatnonzero(is_kept)
        rows = parts[0].joined(parts[1]) if parts[1:] else parts[0]
        positions = np.empty(len(is_kept), np.int32)
        positions[numbers] = np.arange(len(numbers))
        return KeptNegatives(rows, [positions[each[is_kept[each]]] for each in self._numbers])
