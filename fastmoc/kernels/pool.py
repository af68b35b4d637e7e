"""The distinct rows of a kernel fit, what each of them counts for, and their folds.

Copies are merged and the rest put in an order of their own before anything is drawn. So a
weight equals repeated rows, and the order of X does not matter.
"""

from dataclasses import dataclass

import numpy as np

from fastmoc.background.background import DEFAULT_SAMPLE_SIZE
from fastmoc.decision.calibration import Calibration, Scored, make_calibration
from fastmoc.matrix import Matrix, WeightedRows, stack
from fastmoc.training.targets import Targets

N_FOLDS = 5
NEVER_HELD_OUT = -1
# Thresholds rest on a sample of the rows past these sizes.
_MAX_REFERENCE_ROWS = 2**17
_MAX_REFERENCE_SCORES = 2**24
_MIN_REFERENCE_ROWS = 2**12


@dataclass(frozen=True)
class Group:
    """Some of a pool's rows, by rising number, and their weights."""

    members: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(cls, numbers: np.ndarray, weights: np.ndarray) -> "Group":
        """Sum the weights of each number, and drop those without any."""
        members, inverse = np.unique(numbers[weights > 0], return_inverse=True)
        return cls(members, np.bincount(inverse, weights[weights > 0], len(members)))

    def __len__(self) -> int:
        return len(self.members)

    def thinned(self, size: int, luck: np.ndarray) -> "Group":
        """A priority sample: heavy rows are kept, and light ones stand for those left out."""
        if len(self) <= size:
            return self
        priorities = self.weights / luck[self.members]
        order = np.argpartition(-priorities, size)
        kept = np.sort(order[:size])
        weights = np.maximum(self.weights[kept], priorities[order[size]])
        return Group(self.members[kept], weights * (self.weights.sum() / weights.sum()))

    def weights_of(self, numbers: np.ndarray) -> np.ndarray:
        """The weight that each of those rows has here, which may be zero."""
        found = np.minimum(self.members.searchsorted(numbers), len(self) - 1)
        return np.where(self.members[found] == numbers, self.weights[found], 0.0)


def _number_distinct(rows: Matrix) -> tuple[np.ndarray, np.ndarray]:
    """One copy of each distinct row, and each row's number among them."""
    identities, positions = rows.fingerprints()
    _, firsts, inverse = np.unique(identities, return_index=True, return_inverse=True)
    order = positions[firsts].argsort(kind="stable")
    return firsts[order], order.argsort()[inverse]


def _deal_folds(labels: list[Group], background: Group, luck: np.ndarray) -> np.ndarray:
    """Deal rows round the folds, rarest label first, so that each label spreads evenly."""
    strata = np.full(len(luck), len(labels))
    for rank, label in reversed(list(enumerate(sorted(labels, key=len)))):
        strata[label.members] = rank
    folds = np.empty(len(luck), np.int64)
    folds[np.lexsort((luck, strata))] = np.arange(len(luck)) % N_FOLDS
    for group in (*labels, background):
        if len(group) < N_FOLDS:
            folds[group.members] = NEVER_HELD_OUT
    return folds


@dataclass(frozen=True)
class Pool:
    """Row number i is row `firsts[i]` of `source`, with a fold and a uniform draw of `luck`.

    `background` gives the moments in feature space, and rests on `n_observed` rows. `reference`
    stands for the negatives in thresholds, once a label's own weight is taken off; if
    `is_sample`, it is a background's sample, which may hide positives.
    """

    source: Matrix
    firsts: np.ndarray
    luck: np.ndarray
    folds: np.ndarray
    labels: list[Group]
    background: Group
    n_observed: float
    reference: Group
    is_sample: bool

    @classmethod
    def of(
        cls,
        rows: Matrix,
        weights: np.ndarray,
        targets: Targets,
        sample: WeightedRows | None,
        seed: int,
    ) -> "Pool":
        """`sample` is that of a given background, and then takes the place of X's negatives."""
        counted = weights > 0
        source = rows if counted.all() else rows.take(np.flatnonzero(counted))
        n_counted = len(source)
        source = source if sample is None else stack([source, sample.rows])
        firsts, all_numbers = _number_distinct(source)
        numbers = all_numbers[counted.cumsum() - 1]
        labels = [Group.of(numbers[members], weights[members]) for members in targets.members]
        if sample is None:
            background = Group.of(numbers, targets.background_weights(weights))
            n_observed = background.weights.sum()
        else:
            background = Group.of(all_numbers[n_counted:], sample.weights)
            # A sample's weights count the rows that it stands for, which steady no covariance.
            n_observed = min(sample.weights.sum(), max(len(sample.rows), DEFAULT_SAMPLE_SIZE))
        reference = Group.of(numbers, weights)
        if not targets.has_negatives:
            is_unlabelled = labels[0].weights_of(background.members) == 0
            reference = Group.of(background.members, background.weights * is_unlabelled)
        luck = 1 - np.random.default_rng(seed).random(len(firsts))
        folds = _deal_folds(labels, background, luck)
        is_sample = not targets.has_negatives
        return cls(
            source, firsts, luck, folds, labels, background, n_observed, reference, is_sample
        )

    def rows(self, numbers: np.ndarray) -> Matrix:
        return self.source.take(self.firsts[numbers])

    def positives(self) -> np.ndarray:
        """The rows that have any label."""
        return np.unique(np.concatenate([label.members for label in self.labels]))

    def scored_reference(self) -> Group:
        """As much of the reference as is worth scoring."""
        size = np.clip(
            _MAX_REFERENCE_SCORES // len(self.labels), _MIN_REFERENCE_ROWS, _MAX_REFERENCE_ROWS
        )
        return self.reference.thinned(size, self.luck[::-1])

    def negatives(self, label: Group, scored: Group, margins: np.ndarray) -> Scored:
        """The margins of the scored reference, less the share of each row that has the label."""
        share = label.weights_of(scored.members) / self.reference.weights_of(scored.members)
        return Scored.of(margins, np.where(share < 1 - 1e-12, scored.weights * (1 - share), 0.0))

    def calibration(
        self, positives: Group, margins: np.ndarray, negatives: Scored, prior: float | None
    ) -> Calibration:
        """`margins` are the positives', each from a fit without it unless there were too few."""
        if len(positives) < N_FOLDS and negatives.weights.any():
            # Halfway to the negatives is the neutral guess.
            margins = (margins + np.average(negatives.margins, weights=negatives.weights)) / 2
        scored = Scored.of(margins, positives.weights)
        return make_calibration(negatives, scored, prior, may_hide_positives=self.is_sample)
