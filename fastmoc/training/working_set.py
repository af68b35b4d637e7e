"""`WorkingSet`: the rows of one solve, with their copies merged and their folds dealt."""

from dataclasses import dataclass, replace

import numpy as np

from fastmoc.data.lookup import find_sorted
from fastmoc.solver.dual import N_FOLDS, NEVER_HELD_OUT
from fastmoc.solver.solution import Solution
from fastmoc.solver.whitened import Whitened
from fastmoc.training.folds import count_repeats, join_groups, sort_distinct
from fastmoc.training.observations import Observations
from fastmoc.training.scan import NO_ROWS, Scan, Selection
from fastmoc.training.trainer import Positives, Trainer

# Where a row that is not from X, such as a false alarm, lies in the data.
_ELSEWHERE = -1


@dataclass(frozen=True, kw_only=True)
class WorkingSet:
    """The `rows` are the positives, then the false alarms, and then the mined negatives.

    Of identical negatives, one has the weight of all. `originals` names it for each row, and
    `order` lists the rows with weight. Each row belongs to one of the `observations`, which has
    a fold. `counts` are as in `Observations`. The pool's rows `pool_rows` are among the negatives,
    as the rows `problem_rows`.
    """

    rows: Selection
    weights: np.ndarray
    order: np.ndarray
    originals: np.ndarray
    observations: np.ndarray
    counts: np.ndarray
    folds: np.ndarray
    pool_rows: np.ndarray
    problem_rows: np.ndarray

    @classmethod
    def of_positives(cls, trainer: Trainer, positives: Positives) -> "WorkingSet":
        observations, folds = _deal(trainer, positives, NO_ROWS, NO_ROWS)
        order = np.arange(len(positives))
        return cls(
            rows=positives.distinct,
            weights=positives.weights,
            order=order,
            originals=order,
            observations=observations,
            counts=positives.observed.counts,
            folds=folds,
            pool_rows=NO_ROWS,
            problem_rows=NO_ROWS,
        )

    @classmethod
    def gather(
        cls, trainer: Trainer, positives: Positives, mined: Selection
    ) -> tuple["WorkingSet", Whitened]:
        """The whitened rows come apart, so that a label need not hold them while it waits."""
        n_positives = len(positives)
        negatives = _alarms(trainer, positives).joined(mined)
        rows = positives.distinct.joined(negatives)
        may_round = trainer.params.may_round
        whitened = Whitened.of(trainer.whitener, rows.matrix, rows.positions, may_round=may_round)

        # Merge the identical negatives.
        squares = whitened.squares[n_positives:]
        firsts, distinct_rows = sort_distinct(negatives.matrix, negatives.positions, squares)
        order = np.concatenate([np.arange(n_positives), n_positives + firsts])
        merged = np.bincount(distinct_rows, negatives.weights)
        weights = np.zeros(len(rows))
        weights[order] = np.concatenate([positives.weights, merged])

        # Find which negatives are one observation, and deal all observations to the folds.
        alarm_rows = np.full(len(trainer.alarms), _ELSEWHERE)
        data_rows = np.concatenate([alarm_rows, _data_rows(trainer, mined)])
        observed = _observe(trainer, positives, negatives, data_rows, firsts, distinct_rows)
        observations, folds = _deal(trainer, positives, observed.numbers, data_rows)

        pool_rows, problem_rows = _find_in_pool(trainer, positives, mined)
        working = cls(
            rows=rows,
            weights=weights,
            order=order,
            originals=np.concatenate([order[:n_positives], n_positives + firsts[distinct_rows]]),
            observations=observations,
            counts=np.concatenate([positives.observed.counts, observed.counts]),
            folds=folds,
            pool_rows=pool_rows,
            problem_rows=problem_rows,
        )
        return working, whitened

    def without_one(self, fitted: np.ndarray, held_out: np.ndarray) -> np.ndarray:
        """A fold lacks all of a row's observations, but a new row would lack only its own."""
        return fitted + (held_out - fitted) / self.counts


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
    copies = trainer.copies_of_alarms(positives)
    has_loss = trainer.params.mines_all_rows and trainer.data.targets.has_negatives
    if not (has_loss and len(copies.found)) or trainer.stream is not None:
        return alarms
    more = np.bincount(copies.originals, trainer.data.weights[copies.found], len(alarms))
    return replace(alarms, weights=alarms.weights + more)


def _data_rows(trainer: Trainer, mined: Selection) -> np.ndarray:
    """Where the mined rows are in the whole data."""
    if not trainer.data.targets.has_negatives:
        return np.full(len(mined), _ELSEWHERE)
    if trainer.stream is not None:
        return mined.source_rows
    return trainer.data.to_data_rows(mined.source_rows)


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
    negatives: Selection,
    data_rows: np.ndarray,
    firsts: np.ndarray,
    distinct_rows: np.ndarray,
) -> Observations:
    """The observation of each negative, given the distinct ones and each one's place among them."""
    given = negatives.weights / positives.negative_unit
    if not trainer.data.targets.has_negatives:
        # A row of a background's sample stands for others, which need not repeat it.
        given[len(trainer.alarms) :] = 1.0
    repeats = count_repeats(distinct_rows, given, _groups_of(trainer, data_rows))
    observed = positives.observed.of_negatives(negatives.take(firsts), repeats, trainer.whitener)
    return observed.for_each(distinct_rows)


def _deal(
    trainer: Trainer, positives: Positives, of_negatives: np.ndarray, data_rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's observation and its fold. The two arrays are those of the negatives."""
    own = positives.observed.numbers
    first_other = own.max(initial=0) + 1
    others = np.where(of_negatives == NEVER_HELD_OUT, of_negatives, of_negatives + first_other)
    observations = np.concatenate([own, others])
    if trainer.data.groups is not None:
        own_rows = trainer.data.to_data_rows(positives.distinct.source_rows)
        groups = _groups_of(trainer, np.concatenate([own_rows, data_rows]))
        assert groups is not None
        observations = join_groups(observations, groups)
    folds = np.fmod(observations, N_FOLDS)
    if not observations[: len(own)].any():  # Nothing would be left to train on.
        folds[observations == 0] = NEVER_HELD_OUT
    return observations, folds


def _find_in_pool(
    trainer: Trainer, positives: Positives, mined: Selection
) -> tuple[np.ndarray, np.ndarray]:
    """Return the pool's rows that are mined or are false alarms, and where the problem has them."""
    pool_rows = mined.source_rows
    found = np.arange(len(mined))
    if trainer.stream is not None:
        assert trainer.data.stream is not None
        found, pool_rows = find_sorted(mined.source_rows, trainer.data.stream.data_rows)
    problem_rows = len(positives) + len(trainer.alarms) + found
    copies = trainer.copies_of_alarms(positives)
    if not len(copies.found):
        return pool_rows, problem_rows
    pool_rows = np.concatenate([pool_rows, copies.found])
    problem_rows = np.concatenate([problem_rows, len(positives) + copies.originals])
    if trainer.stream is None:
        return pool_rows, problem_rows
    # A row that was mined from a stream may be a false alarm as well.
    pool_rows, firsts = np.unique(pool_rows, return_index=True)
    return pool_rows, problem_rows[firsts]
