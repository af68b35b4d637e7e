"""From a label's held-out margins to its `Calibration`, whatever the model that gave them."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fastmoc.compiled.working_set import NEVER_HELD_OUT
from fastmoc.data.lookup import find_copies, find_sorted
from fastmoc.model.calibration import (
    Calibration,
    Scored,
    is_hand_picked,
    kish_weight,
    make_calibration,
)
from fastmoc.prepare.training_set import TrainingSet
from fastmoc.training.folds import grouped_weight
from fastmoc.training.pool import Pool
from fastmoc.training.trainer import Positives, Trainer
from fastmoc.training.working_set import LabelFit, WorkingSet


class Margins(NamedTuple):
    """Those of a label's distinct positives and of its negatives, as on new rows.

    `pool_rows` are the negatives' positions. Those at the top are all there, and a weighted sample
    stands for the others.
    """

    positives: Scored
    negatives: Scored
    pool_rows: np.ndarray


@dataclass(frozen=True)
class HeldOut:
    margins: Margins
    calibration: Calibration

    def of_pool_rows(self, positives: Positives) -> tuple[np.ndarray, np.ndarray]:
        """Return labelled rows of either kind, and the label's margins on them."""
        rows = np.concatenate([self.margins.pool_rows, positives.pool_rows])
        own = self.margins.positives.margins[positives.distinct_rows]
        margins = np.concatenate([self.margins.negatives.margins, own])
        return rows, -margins if self.calibration.is_complement else margins


class RowMargins(NamedTuple):
    rows: np.ndarray
    margins: np.ndarray


def row_margins(trainer: Trainer, fit: LabelFit, held_out: HeldOut) -> RowMargins:
    """The held-out margins of a label's positives, and of the negatives that may have shaped it."""
    own = held_out.margins.positives.margins
    if not trainer.data.targets.has_negatives:
        return RowMargins(trainer.data.targets.members[fit.label], own[fit.positives.distinct_rows])
    rows, margins = held_out.of_pool_rows(fit.positives)
    # The other negatives are far from the solution, and would take much memory.
    negatives = held_out.margins.negatives.margins
    is_kept = np.ones(len(rows), bool)
    is_kept[: len(negatives)] = negatives > np.quantile(own, 0.1)
    is_kept[: len(fit.working.pool_rows)] = True
    order = np.flatnonzero(is_kept)[rows[is_kept].argsort()]
    return RowMargins(rows[order], margins[order])


@dataclass(frozen=True)
class HeldOutMargins:
    """The `row_margins` of some labels."""

    of_label: dict[int, RowMargins]

    def find(self, label: int, rows: np.ndarray) -> RowMargins:
        """Which of those rows have a held-out margin, by their positions among them."""
        if label not in self.of_label:
            return RowMargins(rows[:0], np.zeros(0))
        known = self.of_label[label]
        matches = find_sorted(rows, known.rows)
        return RowMargins(matches.found, known.margins[matches.originals])

    def correct(self, label: int, margins: np.ndarray, start: int = 0) -> None:
        """Put them in place of the fitted margins of the rows from `start` on."""
        if label in self.of_label:
            known = self.of_label[label]
            span = slice(*known.rows.searchsorted([start, start + len(margins)]))
            margins[known.rows[span] - start] = known.margins[span]


def scored_positives(
    trainer: Trainer, positives: Positives, working: WorkingSet, margins: np.ndarray
) -> Scored:
    """The distinct positives' margins, and how many observations they are."""
    weight = positives.observed.observation_weight(positives.weights)
    observations = working.observations[: margins.size]
    if trainer.data.groups is not None and NEVER_HELD_OUT not in observations:
        of_group = kish_weight(np.bincount(observations, positives.weights))
        weight = grouped_weight(weight, of_group, margins, observations)
    return Scored(margins, positives.weights, weight)


def scored_negatives(
    pool: Pool, positives: Positives, rows: np.ndarray, margins: np.ndarray, weights: np.ndarray
) -> Scored:
    """The margins of those rows of the pool, and how many observations they are."""
    weight = pool.row_weight.observation_weight(discrete=positives.observed.is_discrete)
    if pool.groups is not None:
        drawn = find_sorted(rows, pool.sample).found
        groups = pool.groups[rows[drawn]]
        weight = grouped_weight(weight, pool.group_weight, margins[drawn], groups)
    return Scored(margins, weights, weight)


def calibrate(
    trainer: Trainer, positives: Positives, margins: Margins, sample: Scored | None
) -> Calibration:
    """A background's `sample` takes the place of the negatives if those were hand-picked."""
    data = trainer.data
    if sample is not None and not (sample.is_measured and sample.weights.any()):
        sample = None
    if data.is_picked is not None:
        if sample is not None:
            alone, _ = trainer.against_sample
            sample = _with_picked_copies(alone, positives, margins.positives, sample)
        elif not data.targets.has_negatives:
            negatives = _with_picked_copies(
                trainer, positives, margins.positives, margins.negatives
            )
            margins = margins._replace(negatives=negatives)
        margins = _without_picked(data, positives, margins, has_sample=sample is not None)
    calibration = _tally(trainer, positives.label, margins, sample)
    are_classes = data.targets.labels.kind == "multiclass" and data.targets.has_negatives
    if not are_classes or data.targets.class_weights is None:
        return calibration

    # The report reads the histogram, in which the other classes must mix as they occur.
    unweighted = margins._replace(
        positives=_without_class_weights(margins.positives, data, positives.distinct.source_rows),
        negatives=_without_class_weights(margins.negatives, data, margins.pool_rows),
    )
    bins = _tally(trainer, positives.label, unweighted, sample).bins
    return replace(calibration.without_knee(), bins=bins)


def _tally(trainer: Trainer, label: int, margins: Margins, sample: Scored | None) -> Calibration:
    targets = trainer.data.targets
    positives = margins.positives
    negatives = margins.negatives
    is_complement = targets.solves_complement(label)
    if is_complement:
        positives = margins.negatives.negated()
        negatives = margins.positives.negated()

    # Competing classes have no cut to move, so their weights stay in their probabilities.
    weights = targets.side_weights(label)
    competes = targets.labels.kind == "multiclass"
    is_sample = not targets.has_negatives and targets.earlier_prior is None
    if competes:
        ratio = 1.0
    elif is_sample:  # A background's sample has no class weight in it.
        ratio = weights.positive
    else:
        ratio = weights.positive / weights.negative

    if sample is not None:
        sample = sample.times(weights.negative)
        if negatives.weights.any():
            is_sample = is_hand_picked(negatives, positives, sample, ratio)
        else:
            is_sample = trainer.data.is_picked is not None
        negatives = sample if is_sample else negatives
    return make_calibration(
        negatives,
        positives,
        trainer.params.prior,
        ratio=ratio,
        # Beside competing classes, the sample's rows each have one of those.
        hides_positives=is_sample and not competes,
        earlier_prior=targets.earlier_prior,
        is_labelled=not is_sample,
        negative_weight=1.0 if competes else weights.negative,
        positive_weight=weights.positive,
        is_complement=is_complement,
    )


def _without_picked(
    data: TrainingSet, positives: Positives, margins: Margins, has_sample: bool
) -> Margins:
    """Rows that were chosen for their scores get no weight, unless a side would have none left."""
    assert data.is_picked is not None
    members = data.targets.members[positives.label]
    given = data.positive_weights(positives.label)
    own = np.bincount(positives.distinct_rows, np.where(data.is_picked[members], 0.0, given))
    others = margins.negatives.weights
    if data.targets.has_negatives:
        others = np.where(data.is_picked[margins.pool_rows], 0.0, others)
    if not own.any() or not (others.any() or has_sample):
        return margins
    return margins._replace(
        positives=replace(margins.positives, weights=own),
        negatives=replace(margins.negatives, weights=others),
    )


def _with_picked_copies(
    trainer: Trainer, positives: Positives, scored: Scored, sample: Scored
) -> Scored:
    """A sample leaves out its copies of the positives, but the picked ones must go on hiding in it.

    Otherwise it would lack just the positives that score highest.
    """
    data = trainer.data
    pool = trainer.pool
    if pool is None or data.is_picked is None:
        return sample
    is_picked = np.zeros(len(positives), bool)
    is_picked[positives.distinct_rows] = data.is_picked[data.targets.members[positives.label]]
    copies = find_copies(pool.rows, positives.distinct.rows())
    is_back = is_picked[copies.originals]
    margins = scored.margins[copies.originals[is_back]]
    return sample.joined(Scored(margins, pool.weights[copies.found[is_back]]))


def _without_class_weights(scored: Scored, data: TrainingSet, rows: np.ndarray) -> Scored:
    """The total weight stays as it is."""
    weighted = data.weights[rows]
    weights = scored.weights * data.plain_weights[rows] / np.where(weighted > 0, weighted, 1.0)
    return replace(scored, weights=weights * (scored.weights.sum() / (weights.sum() or 1.0)))
