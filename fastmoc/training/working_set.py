"""`WorkingSet`: the rows of one solve, with their copies merged and their folds dealt."""

from dataclasses import dataclass, field, replace

import numpy as np

from fastmoc.compiled.working_set import deal, join_sides
from fastmoc.data.lookup import find_sorted
from fastmoc.data.matrix import Matrix
from fastmoc.solver.solution import Solution
from fastmoc.solver.whitened import Whitened
from fastmoc.training.folds import Distinct, count_repeats, join_groups, sort_distinct
from fastmoc.training.observations import Copies, Observations
from fastmoc.training.scan import NO_ROWS, Scan, Selection
from fastmoc.training.trainer import Positives, Trainer

# Where a row that is not from X, such as a false alarm, lies in the data.
_ELSEWHERE = -1


@dataclass(frozen=True, kw_only=True)
class WorkingSet:
    """The rows at `positions` in `matrix`: the positives, the false alarms and the mined negatives.

    Of identical negatives, one has the weight of all. `originals` names it for each row, and
    `order` lists the rows with weight. Each row belongs to one of the `observations`, which has
    a fold and a half. `counts` are as in `Observations`. The pool's rows `pool_rows` are among the
    negatives, as the rows `problem_rows`.
    """

    matrix: Matrix
    positions: np.ndarray
    weights: np.ndarray
    order: np.ndarray
    originals: np.ndarray
    observations: np.ndarray
    counts: np.ndarray
    folds: np.ndarray
    halves: np.ndarray
    pool_rows: np.ndarray = field(default_factory=NO_ROWS.view)
    problem_rows: np.ndarray = field(default_factory=NO_ROWS.view)

    @classmethod
    def of_positives(cls, trainer: Trainer, positives: Positives) -> "WorkingSet":
        distinct = positives.distinct
        observations = positives.observed.numbers.astype(np.int32)
        if trainer.data.groups is not None:
            observations = _with_groups(trainer, positives, observations, NO_ROWS)
        folds, halves = deal(observations, observations.size)
        order = np.arange(observations.size, dtype=np.int32)
        return cls(
            matrix=distinct.matrix,
            positions=distinct.positions,
            weights=distinct.weights,
            order=order,
            originals=order,
            observations=observations,
            counts=positives.observed.counts,
            folds=folds,
            halves=halves,
        )

    @classmethod
    def gather(
        cls, trainer: Trainer, positives: Positives, mined: Selection
    ) -> tuple["WorkingSet", Whitened]:
        """The whitened rows come apart, so that a label need not hold them while it waits."""
        own = positives.distinct
        n_positives = own.weights.size
        negatives = _alarms(trainer, positives).joined(mined)
        matrix, positions = own.rows_with(negatives)
        may_round = trainer.params.may_round
        whitened = Whitened.of(trainer.whitener, matrix, positions, may_round=may_round)

        # Merge the identical negatives, and find which of the others are one observation.
        squares = whitened.squares[n_positives:]
        distinct = sort_distinct(negatives.matrix, negatives.positions, squares, negatives.weights)
        observed = _observe(trainer, positives, mined, negatives, distinct)
        weights, order, originals, observations, counts = join_sides(
            (own.weights, positives.observed.numbers, positives.observed.counts),
            (distinct.weights, observed.numbers, observed.counts),
            distinct.firsts,
            distinct.places,
        )

        # Deal all observations to the folds.
        if trainer.data.groups is not None:
            observations = _with_groups(
                trainer, positives, observations, _data_rows(trainer, mined)
            )
        folds, halves = deal(observations, n_positives)
        pool_rows, problem_rows = _find_in_pool(trainer, positives, mined)
        working = cls(
            matrix=matrix,
            positions=positions,
            weights=weights,
            order=order,
            originals=originals,
            observations=observations,
            counts=counts,
            folds=folds,
            halves=halves,
            pool_rows=pool_rows,
            problem_rows=problem_rows,
        )
        return working, whitened

    def rows(self) -> Matrix:
        return self.matrix.take(self.positions)


@dataclass(frozen=True, kw_only=True)
class LabelFit:
    """A label's solution on its working set.

    `scan` is of all the pool's other negatives, if training has made one. `start` is where a later
    fit may begin.
    """

    positives: Positives
    working: WorkingSet
    solution: Solution
    scan: Scan | None = None
    C: float
    level: float = 0.0
    start: Solution | None = None

    @property
    def label(self) -> int:
        return self.positives.label

    @property
    def support_rows(self) -> np.ndarray:
        """The rows of the pool that push on the solution."""
        working = self.working
        return working.pool_rows[self.solution.dual[working.problem_rows] != 0]


def _alarms(trainer: Trainer, positives: Positives) -> Selection:
    """Rows of X that are false alarms too are never mined, so their loss goes to the alarm."""
    alarms = trainer.alarms
    has_loss = trainer.params.mines_all_rows and trainer.data.targets.has_negatives
    if not (has_loss and trainer.alarm_copies.found.size) or trainer.stream is not None:
        return alarms
    copies = trainer.copies_of_alarms(positives)
    more = np.bincount(copies.originals, trainer.data.weights[copies.found], len(alarms))
    return replace(alarms, weights=alarms.weights + more)


def _data_rows(trainer: Trainer, mined: Selection) -> np.ndarray:
    """Where the false alarms and the mined rows are in the whole data."""
    if not trainer.data.targets.has_negatives:
        rows = np.full(len(mined), _ELSEWHERE)
    elif trainer.stream is None:
        rows = trainer.data.to_data_rows(mined.source_rows)
    else:
        rows = mined.source_rows
    return np.concatenate([np.full(len(trainer.alarms), _ELSEWHERE), rows])


def _groups_of(trainer: Trainer, data_rows: np.ndarray) -> np.ndarray | None:
    """A row from elsewhere is a group by itself."""
    groups = trainer.data.groups
    if groups is None:
        return None
    own = len(groups) + np.arange(len(data_rows))
    return np.where(data_rows == _ELSEWHERE, own, groups[data_rows])


def _observe(
    trainer: Trainer,
    positives: Positives,
    mined: Selection,
    negatives: Selection,
    distinct: Distinct,
) -> Observations:
    """Those of the distinct negatives, which have copies of the same kind as the positives'."""
    copies = positives.observed.copies
    if copies is Copies.NEAR:
        return Observations.of_negatives(negatives, distinct.firsts, trainer.whitener)
    if copies is Copies.IDENTICAL:
        return Observations.identical(len(distinct.firsts))
    given = negatives.weights / positives.negative_unit
    if not trainer.data.targets.has_negatives:
        # A row of a background's sample stands for others, which need not repeat it.
        given[len(trainer.alarms) :] = 1.0
    groups = _groups_of(trainer, _data_rows(trainer, mined))
    return Observations.discrete(count_repeats(distinct.places, given, groups))


def _with_groups(
    trainer: Trainer, positives: Positives, observations: np.ndarray, of_negatives: np.ndarray
) -> np.ndarray:
    """The observations, with each group as one. The last array is that of `_data_rows`."""
    own_rows = trainer.data.to_data_rows(positives.distinct.source_rows)
    groups = _groups_of(trainer, np.concatenate([own_rows, of_negatives]))
    assert groups is not None
    return join_groups(observations, groups)


def _find_in_pool(
    trainer: Trainer, positives: Positives, mined: Selection
) -> tuple[np.ndarray, np.ndarray]:
    """Return the pool's rows that are mined or are false alarms, and where the problem has them."""
    pool_rows = mined.source_rows
    first = positives.repeats.size + trainer.alarms.weights.size
    problem_rows = np.arange(first, first + pool_rows.size)
    if trainer.stream is not None:
        assert trainer.data.stream is not None
        found, pool_rows = find_sorted(mined.source_rows, trainer.data.stream.data_rows)
        problem_rows = problem_rows[found]
    if not trainer.alarm_copies.found.size:
        return pool_rows, problem_rows
    copies = trainer.copies_of_alarms(positives)
    pool_rows = np.concatenate([pool_rows, copies.found])
    problem_rows = np.concatenate([problem_rows, len(positives) + copies.originals])
    if trainer.stream is None:
        return pool_rows, problem_rows
    # A row that was mined from a stream may be a false alarm as well.
    pool_rows, firsts = np.unique(pool_rows, return_index=True)
    return pool_rows, problem_rows[firsts]
