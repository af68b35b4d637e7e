"""What a batch does to the labels that are not solved again.

A new row has a dual variable of zero, so its loss adds to each label's duality gap. No weight has
seen it, so its margins are as good as held-out ones, and go straight into the histograms.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fastmoc.compiled.scores import NEGATIVES, POSITIVES
from fastmoc.data.lookup import find_copies
from fastmoc.model.calibration import Calibration
from fastmoc.model.fitted import LinearModel
from fastmoc.model.history import NO_GROUP, History, KeptRows, mark
from fastmoc.model.softmax import Contest, with_earlier_logit


class Absorbed(NamedTuple):
    """The `model` has the batch in its gaps, and in the histogram of each label within `tol`."""

    model: LinearModel
    gap_scales: np.ndarray


@dataclass(frozen=True)
class SmallBatch:
    """`rows` are the last of the `history`, and the `model` is of those before them."""

    model: LinearModel
    history: History
    rows: KeptRows
    label_classes: np.ndarray

    def absorb(self, tol: float) -> Absorbed:
        model = self.model
        calibrations = list(model.calibrations)
        gaps = model.reports.dual_gap.copy()
        scales = self.history.gap_scales.copy()
        for label, margins in enumerate(model.margins_by_label(self.rows.matrix)):
            if not (scales[label] and len(calibrations[label].bins)):
                scales[label] = 0.0
                continue
            has_label = mark([self._members[label]], len(self.rows))
            loss = self._loss(label, margins, has_label)
            gaps[label] = (gaps[label] * scales[label] + loss) / (scales[label] + loss)
            scales[label] += loss
            if gaps[label] <= tol and not self.rows.is_picked[0]:
                count = self._counted_as_class if self._competes else self._counted
                calibrations[label] = count(calibrations[label], margins, has_label, self._weights)

        reports = replace(model.reports, dual_gap=gaps)
        softmax = replace(model.softmax, rates=self._rates()) if self._competes else model.softmax
        model = replace(model, calibrations=calibrations, reports=reports, softmax=softmax)
        return Absorbed(model, scales)

    @property
    def _competes(self) -> bool:
        return self.model.labels.kind == "multiclass"

    @property
    def _n_earlier(self) -> int:
        return len(self.history.rows) - len(self.rows)

    @cached_property
    def _weights(self) -> np.ndarray:
        return self.rows.weights * self.history.scale

    @cached_property
    def _members(self) -> list[np.ndarray]:
        """Each label's rows in the batch."""
        first = self._n_earlier
        of_labels = (self.history.members[each] for each in self.label_classes)
        return [rows[rows.searchsorted(first) :] - first for rows in of_labels]

    @cached_property
    def _is_flattered(self) -> np.ndarray:
        """Whether the weights may have seen each row, through a copy of it or through its group."""
        kept = self.history.rows
        groups = self.rows.groups
        is_flattered = groups != NO_GROUP
        is_flattered[is_flattered] = np.isin(groups[is_flattered], kept.groups[: self._n_earlier])
        copies = find_copies(self.rows.matrix, kept.matrix.slice(0, self._n_earlier))
        is_flattered[copies.found] = True
        return is_flattered

    @cached_property
    def _own_classes(self) -> np.ndarray:
        codes = np.zeros(len(self.rows), np.int64)
        for code, rows in enumerate(self._members):
            codes[rows] = code
        return codes

    @cached_property
    def _class_weights(self) -> np.ndarray:
        return np.array([each.positive_weight for each in self.model.calibrations])

    @cached_property
    def _class_totals(self) -> np.ndarray:
        """The weight of each competing class before the batch, without its class weight."""
        totals = [each.bins[:, POSITIVES].sum() for each in self.model.calibrations]
        return totals / self._class_weights

    def _loss(self, label: int, margins: np.ndarray, has_label: np.ndarray) -> float:
        calibration = self.model.calibrations[label]
        levels = self.model.reports.level
        assert levels is not None
        if self._competes:
            sides = self._class_weights[self._own_classes]
        else:
            sides = np.where(has_label, calibration.positive_weight, calibration.negative_weight)
        solved = -margins if calibration.is_complement else margins
        is_pushed_up = has_label != calibration.is_complement
        shortfalls = np.where(is_pushed_up, 1 - solved, solved - levels[label])
        return (self._weights * sides) @ shortfalls.clip(min=0.0) ** 2

    def _counted(
        self, earlier: Calibration, margins: np.ndarray, has_label: np.ndarray, weights: np.ndarray
    ) -> Calibration:
        """A flattered row adds its weight to its side, but leaves that side's shape as it is."""
        is_flattered = self._is_flattered
        if is_flattered.any():
            sides = [NEGATIVES, POSITIVES]
            added = np.bincount(has_label[is_flattered], weights[is_flattered], 2)
            added = added * np.array([earlier.negative_weight, earlier.positive_weight])
            bins = earlier.bins.copy()
            bins[:, sides] *= 1 + added / bins[:, sides].sum(axis=0)
            earlier = replace(earlier, bins=bins)
        is_new = ~is_flattered
        return earlier.with_rows(margins[is_new], weights[is_new], has_label[is_new])

    def _counted_as_class(
        self, earlier: Calibration, margins: np.ndarray, has_label: np.ndarray, weights: np.ndarray
    ) -> Calibration:
        """Class weights stay in the prior, and the other classes share the mean of theirs."""
        negatives, positives = earlier.bins[:, [NEGATIVES, POSITIVES]].sum(axis=0)
        own = earlier.positive_weight
        of_others = negatives / (self._class_totals.sum() - positives / own)
        weights = weights * np.where(has_label, own, of_others)
        new = self._counted(replace(earlier, positive_weight=1.0), margins, has_label, weights)
        return with_earlier_logit(replace(new, positive_weight=own), earlier)

    def _rates(self) -> np.ndarray:
        """Each class's false-positive rate and recall, among the held-out rows and the batch."""
        earlier = self.model.softmax.rates
        assert earlier is not None
        winners = self.model.top_k(self.rows.matrix, k=1)[:, 0, 0].astype(np.int64)
        weights = np.where(self._is_flattered, 0.0, self._weights)
        added = Contest.of(self._own_classes, winners, weights, len(earlier))
        return Contest.at_rates(earlier, self._class_totals).joined(added).rates()
