"""The distinct rows of a kernel fit, what each of them counts for, and their folds.

Copies are merged, and the rows are sorted by their values, before anything is drawn. A weight
therefore acts as repeated rows do, and the order of X does not matter. Near-copies share a fold,
and so do the rows of a group.
"""

from dataclasses import dataclass, replace

import numpy as np

from fastmoc.background.moments import DEFAULT_SAMPLE_SIZE
from fastmoc.background.whitener import Whitener
from fastmoc.data.blocks import priority_sample
from fastmoc.data.matrix import Matrix, WeightedRows, find_distinct, stack
from fastmoc.model.calibration import Calibration, Scored, row_resolutions
from fastmoc.model.softmax import Rivals
from fastmoc.prepare.targets import Targets
from fastmoc.prepare.training_set import TrainingSet
from fastmoc.solver.dual import NEVER_HELD_OUT
from fastmoc.training.folds import (
    count_repeats,
    grouped_weight,
    join_groups,
    kish_weight,
    number_as_they_occur,
    unit_weight,
)
from fastmoc.training.look_alikes import find_copies
from fastmoc.training.observations import Copies, Observations

N_FOLDS = 5
# The background, and each label's positives, are sampled down to this many rows.
MAX_ROWS = 2**14
# Kernel values may be rounded to float32.
_ROUNDING = 1e-6
# Thresholds rest on a sample of the rows past these sizes.
_MAX_REFERENCE_ROWS = 2**17
_MAX_REFERENCE_SCORES = 2**24
_MIN_REFERENCE_ROWS = 2**12
# The test for copies compares a label's rows with this many others.
_TESTED_ROWS = 2**12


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


def _observe(rows: Matrix, positions: np.ndarray, whitener: Whitener) -> Observations:
    if not 0 < len(positions) <= MAX_ROWS:  # Among more, one row hardly flatters its copy.
        return Observations.apart(np.ones(len(positions)), Copies.IDENTICAL)
    return Observations.of(rows.take(positions).select(whitener.columns), whitener)


def _observe_label(
    rows: Matrix, repeats: np.ndarray, n_positives: int, whitener: Whitener
) -> Observations:
    """`rows` are the label's and then some negatives, and each was given `repeats` times."""
    copies = find_copies(rows.select(whitener.columns), repeats, n_positives, whitener)
    if copies is Copies.NEAR:
        return _observe(rows, np.arange(n_positives), whitener)
    # A kernel can memorise a row, so those that recur are held out too.
    apart = Observations.apart(repeats[:n_positives], copies)
    return replace(apart, numbers=np.arange(n_positives))


def _row_resolution(weights: np.ndarray, observed: Observations) -> float:
    of_copies, of_chance_repeats = row_resolutions(weights)
    return of_chance_repeats if observed.copies is Copies.NONE else of_copies


def _assign_folds(
    sets: list[tuple[RowSet, Observations]], groups: np.ndarray | None, uniforms: np.ndarray
) -> np.ndarray:
    """Deal observations to the folds in turn, one set after another, so that each spreads."""
    strata = np.full(len(uniforms), len(sets))
    numbers = np.arange(len(uniforms))
    for rank, (rows, observed) in reversed(list(enumerate(sets))):
        firsts = np.unique(observed.numbers, return_index=True)[1]
        strata[rows.members] = rank
        numbers[rows.members] = rows.members[firsts[observed.numbers]]
    numbers = numbers if groups is None else join_groups(numbers, groups)
    order = np.lexsort((uniforms, strata))
    folds = np.empty_like(order)
    folds[order] = number_as_they_occur(numbers[order]) % N_FOLDS
    for rows, observed in sets:
        has_one_group = groups is not None and len(np.unique(folds[rows.members])) == 1
        if observed.numbers.max(initial=-1) + 1 < N_FOLDS or has_one_group:
            folds[rows.members] = NEVER_HELD_OUT
    return folds


@dataclass(frozen=True)
class KernelData:
    """Distinct row i is row `firsts[i]` of `source`. It has a fold, a group if there are any,
    and a random number in (0, 1].

    `negative_folds` are the folds of rows in their role as negatives. `observed` says how each
    label's rows repeat. `background` gives the moments in feature space, and rests on `n_observed`
    rows. `reference` stands for the negatives in thresholds, once a label's own weight is taken
    off; beside positives alone, it is a background's sample. `is_given` says that
    the background is not made of X's rows, and `may_be_batch` that these are few beside it.
    """

    source: Matrix
    firsts: np.ndarray
    uniforms: np.ndarray
    groups: np.ndarray | None
    folds: np.ndarray
    negative_folds: np.ndarray
    labels: list[RowSet]
    observed: list[Observations]
    background: RowSet
    n_observed: float
    reference: RowSet
    is_given: bool
    may_be_batch: bool
    targets: Targets

    @classmethod
    def of(
        cls, data: TrainingSet, sample: WeightedRows | None, whitener: Whitener, seed: int
    ) -> "KernelData":
        """`sample` is that of a given background, and then takes the place of X's negatives."""
        rows = data.rows
        weights = data.weights
        targets = data.targets
        counted = data.weights > 0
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

        unit = unit_weight(weights) if sample is None else sample.weights.min()
        tested = reference.sampled(_TESTED_ROWS, uniforms)

        def observe(label: RowSet, members: np.ndarray) -> Observations:
            if not len(label):
                return Observations.apart(label.weights, Copies.IDENTICAL)
            given = label.weights / unit_weight(weights[members])
            own = count_repeats(np.arange(len(label)), given)
            others = (tested.weights - label.weights_of(tested.members)) / unit
            chosen = np.append(label.members, tested.members[others >= 0.5])
            repeats = np.append(own, others[others >= 0.5])
            return _observe_label(source.take(firsts[chosen]), repeats, len(label), whitener)

        observed = list(map(observe, labels, targets.members))
        pairs = sorted(zip(labels, observed, strict=True), key=lambda pair: len(pair[0]))
        groups = data.groups
        if groups is not None:
            groups = np.r_[groups[counted], len(rows) + np.arange(len(source) - n_counted)][firsts]
        negatives = _observe(source, firsts[background.members], whitener)
        folds = _assign_folds([*pairs, (background, negatives)], groups, uniforms)
        negative_folds = folds.copy()
        if any(each.copies is Copies.NONE for each in observed):
            # New rows will repeat these, so the moments keep them.
            negative_folds[background.members[background.weights >= 2 * unit]] = NEVER_HELD_OUT
        return cls(
            source=source,
            firsts=firsts,
            uniforms=uniforms,
            groups=groups,
            folds=folds,
            negative_folds=negative_folds,
            labels=labels,
            observed=observed,
            background=background,
            n_observed=n_observed,
            reference=reference,
            is_given=sample is not None,
            may_be_batch=sample is not None and data.may_be_batch(data.background),
            targets=targets,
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

    def _scored(self, rows: RowSet, margins: np.ndarray, resolution: float) -> Scored:
        if self.groups is not None:
            groups = self.groups[rows.members]
            counts = rows.weights > 0
            together = kish_weight(np.bincount(groups, rows.weights))
            resolution = grouped_weight(resolution, together, margins[counts], groups[counts])
        return Scored(margins, rows.weights, resolution)

    def negatives(
        self, label: RowSet, observed: Observations, scored: RowSet, margins: np.ndarray
    ) -> Scored:
        """The margins of the scored reference, less the share of each row that has the label."""
        whole = self.reference.weights_of(scored.members)
        rest = whole - label.weights_of(scored.members)
        weights = np.where(rest > 1e-12 * whole, rest * (scored.weights / whole), 0.0)
        resolution = _row_resolution(weights, observed)
        return self._scored(RowSet(scored.members, weights), margins, resolution)

    def calibration(
        self,
        label: int,
        positives: RowSet,
        margins: np.ndarray,
        negatives: Scored,
        prior: float | None,
        of_background: np.ndarray | None,
    ) -> Calibration:
        """Each positive's margin is from a fit without it, unless there were too few.

        `of_background` has the margins of the background's rows, where X may be a batch.
        """
        if (self.folds[positives.members] == NEVER_HELD_OUT).all() and negatives.weights.any():
            # Halfway to the negatives is the neutral guess.
            margins = (margins + np.average(negatives.margins, weights=negatives.weights)) / 2
        observed = self.observed[label]
        # A sample of the positives resolves no more than its own rows do.
        is_whole = len(margins) == len(observed.numbers)
        resolution = (observed.observation_weight if is_whole else kish_weight)(positives.weights)
        scored = self._scored(positives, margins, resolution)
        sample = None
        rows = self.background
        if of_background is not None:
            weights = rows.weights * (self.labels[label].weights_of(rows.members) == 0)
            sample = Scored(of_background, weights, _row_resolution(weights, observed))
        return self.targets.calibrate(label, negatives, scored, prior, sample)

    def rivals(
        self, scored: RowSet, margins: np.ndarray, calibrations: list[Calibration]
    ) -> Rivals:
        """The scored rows of competing classes. A row that several have is listed for each."""
        shares = scored.weights / self.reference.weights_of(scored.members)
        own = [label.weights_of(scored.members) * shares for label in self.labels]
        places = [np.flatnonzero(weights) for weights in own]
        classes = np.repeat(np.arange(len(own)), list(map(len, places)))
        rivals = Rivals(classes, np.concatenate([weights[weights > 0] for weights in own]))
        listed = np.concatenate(places)
        for number, scores in enumerate(margins):
            rivals.add(number, scores[listed], calibrations[number])
        return rivals
