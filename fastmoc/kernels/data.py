"""The distinct rows of a kernel fit, what each of them counts for, and their folds.

Copies are merged, and the rows are sorted by their values, before anything is drawn. A weight
therefore acts as repeated rows do, and the order of X does not matter.
"""

from dataclasses import dataclass

import numpy as np

from fastmoc.background.sample import DEFAULT_SAMPLE_SIZE
from fastmoc.decision.calibration import Calibration, Scored, make_calibration
from fastmoc.matrix import Matrix, WeightedRows, find_distinct, stack
from fastmoc.sampling import priority_sample
from fastmoc.training.targets import Targets

N_FOLDS = 5
NEVER_HELD_OUT = -1
# Kernel values may be rounded to float32.
_ROUNDING = 1e-6
# Thresholds rest on a sample of the rows past these sizes.
_MAX_REFERENCE_ROWS = 2**17
_MAX_REFERENCE_SCORES = 2**24
_MIN_REFERENCE_ROWS = 2**12


@dataclass(frozen=True)
class RowSet:
    """Some of the distinct rows, by rising number, and their weights."""

    members: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(cls, numbers: np.ndarray, weights: np.ndarray) -> "RowSet":
        """Sum the weights of each number, and drop those without any."""
        members, inverse = np.unique(numbers[weights > 0], return_inverse=True)
        return cls(members, np.bincount(inverse, weights[weights > 0], len(members)))

    def __len__(self) -> int:
        return len(self.members)

    def sampled(self, size: int, uniforms: np.ndarray) -> "RowSet":
        """At most `size` of the rows, with the same total weight."""
        if len(self) <= size:
            return self
        kept, weights = priority_sample(self.weights, size, uniforms[self.members])
        return RowSet(self.members[kept], weights * (self.weights.sum() / weights.sum()))

    def highest_cut(self, scores: np.ndarray, nu: float) -> float:
        """The highest cut with at most `nu` of the weight below it, allowing for rounding.

        A solver leaves the rows on the margin a little to either side of it, and at a small ν
        those can be most of the positives.
        """
        quantile = np.quantile(scores, nu, weights=self.weights, method="inverted_cdf")
        return float(quantile - _ROUNDING * np.abs(scores).max())

    def weights_of(self, numbers: np.ndarray) -> np.ndarray:
        """The weight that each of those rows has here, which may be zero."""
        found = np.minimum(self.members.searchsorted(numbers), len(self) - 1)
        return np.where(self.members[found] == numbers, self.weights[found], 0.0)


def _assign_folds(labels: list[RowSet], background: RowSet, uniforms: np.ndarray) -> np.ndarray:
    """Assign rows to the folds in turn, rarest label first, so that each label spreads evenly."""
    strata = np.full(len(uniforms), len(labels))
    for rank, label in reversed(list(enumerate(sorted(labels, key=len)))):
        strata[label.members] = rank
    folds = np.empty(len(uniforms), np.int64)
    folds[np.lexsort((uniforms, strata))] = np.arange(len(uniforms)) % N_FOLDS
    for group in (*labels, background):
        if len(group) < N_FOLDS:
            folds[group.members] = NEVER_HELD_OUT
    return folds


@dataclass(frozen=True)
class KernelData:
    """Distinct row i is row `firsts[i]` of `source`. It has a fold, and a random number in (0, 1].

    `background` gives the moments in feature space, and rests on `n_observed` rows. `reference`
    stands for the negatives in thresholds, once a label's own weight is taken off; if
    `is_sample`, it is a background's sample, which may hide positives.
    """

    source: Matrix
    firsts: np.ndarray
    uniforms: np.ndarray
    folds: np.ndarray
    labels: list[RowSet]
    background: RowSet
    n_observed: float
    reference: RowSet
    is_sample: bool

    @classmethod
    def of(
        cls,
        rows: Matrix,
        weights: np.ndarray,
        targets: Targets,
        sample: WeightedRows | None,
        seed: int,
    ) -> "KernelData":
        """`sample` is that of a given background, and then takes the place of X's negatives."""
        counted = weights > 0
        source = rows if counted.all() else rows.take(np.flatnonzero(counted))
        n_counted = len(source)
        source = source if sample is None else stack([source, sample.rows])
        firsts, all_numbers, _ = find_distinct(source)
        numbers = all_numbers[counted.cumsum() - 1]
        labels = [RowSet.of(numbers[members], weights[members]) for members in targets.members]
        if sample is None:
            background = RowSet.of(numbers, targets.background_weights(weights))
            n_observed = background.weights.sum()
        else:
            background = RowSet.of(all_numbers[n_counted:], sample.weights)
            # The ridge must suit the rows that were kept, not the many that they stand for.
            n_observed = min(sample.weights.sum(), max(len(sample.rows), DEFAULT_SAMPLE_SIZE))
        reference = RowSet.of(numbers, weights)
        if not targets.has_negatives:
            is_unlabelled = labels[0].weights_of(background.members) == 0
            reference = RowSet.of(background.members, background.weights * is_unlabelled)
        uniforms = 1 - np.random.default_rng(seed).random(len(firsts))
        folds = _assign_folds(labels, background, uniforms)
        is_sample = not targets.has_negatives
        return cls(
            source, firsts, uniforms, folds, labels, background, n_observed, reference, is_sample
        )

    def rows(self, numbers: np.ndarray) -> Matrix:
        return self.source.take(self.firsts[numbers])

    def positives(self) -> np.ndarray:
        """The rows that have any label."""
        return np.unique(np.concatenate([label.members for label in self.labels]))

    def scored_reference(self) -> RowSet:
        """The reference, or a sample of it where it is large."""
        size = np.clip(
            _MAX_REFERENCE_SCORES // len(self.labels), _MIN_REFERENCE_ROWS, _MAX_REFERENCE_ROWS
        )
        return self.reference.sampled(size, self.uniforms[::-1])

    def negatives(self, label: RowSet, scored: RowSet, margins: np.ndarray) -> Scored:
        """The margins of the scored reference, less the share of each row that has the label."""
        share = label.weights_of(scored.members) / self.reference.weights_of(scored.members)
        return Scored(margins, np.where(share < 1 - 1e-12, scored.weights * (1 - share), 0.0))

    def calibration(
        self, positives: RowSet, margins: np.ndarray, negatives: Scored, prior: float | None
    ) -> Calibration:
        """`margins` are the positives', each from a fit without it unless there were too few."""
        if len(positives) < N_FOLDS and negatives.weights.any():
            # Halfway to the negatives is the neutral guess.
            margins = (margins + np.average(negatives.margins, weights=negatives.weights)) / 2
        scored = Scored(margins, positives.weights)
        return make_calibration(negatives, scored, prior, is_sample=self.is_sample)
