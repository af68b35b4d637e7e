"""Which rows are separate observations, and so may be held out from one another."""

from dataclasses import dataclass, replace
from enum import Enum, auto

import numpy as np

from fastmoc.background.near_copies import MAX_COPIES, number_near_copies
from fastmoc.background.whitener import Whitener
from fastmoc.data.matrix import Matrix
from fastmoc.model.calibration import kish_weight
from fastmoc.solver.dual import NEVER_HELD_OUT
from fastmoc.training.scan import Selection

# Near-copies are sought among this many top negatives, and among all if that share are copies.
_TOP_ROWS = 64
_MANY_COPIES = 0.1


class Copies(Enum):
    """The rows that are taken for copies of one another."""

    NEAR = auto()
    IDENTICAL = auto()
    NONE = auto()


@dataclass(frozen=True)
class Observations:
    """Distinct rows, and the observation that each belongs to.

    `numbers` count from zero. A row that recurs by chance is as many observations as its entry of
    `counts`. If those are many, its number is `NEVER_HELD_OUT`.
    """

    numbers: np.ndarray
    counts: np.ndarray
    copies: Copies

    @classmethod
    def of(cls, rows: Matrix, whitener: Whitener) -> "Observations":
        """With near-copies joined. The rows are over slots."""
        return cls(number_near_copies(rows, whitener), np.ones(len(rows)), Copies.NEAR)

    @classmethod
    def apart(cls, repeats: np.ndarray, copies: Copies) -> "Observations":
        """Without near-copies. `repeats` says how often each row was given."""
        counts = repeats if copies is Copies.NONE else np.ones(len(repeats))
        # Such a row hardly flatters itself, and a cut must see its tie where it really is.
        is_held = counts <= MAX_COPIES
        return cls(np.where(is_held, is_held.cumsum() - 1, NEVER_HELD_OUT), counts, copies)

    @property
    def is_discrete(self) -> bool:
        """Whether even identical rows are separate observations, which recur by chance."""
        return self.copies is Copies.NONE

    def observation_weight(self, weights: np.ndarray) -> float:
        """The weight of one effective observation, for these weights of the distinct rows."""
        if self.is_discrete:
            return float(np.average(weights / self.counts, weights=weights))
        return kish_weight(np.bincount(self.numbers, weights))

    def for_each(self, distinct_rows: np.ndarray) -> "Observations":
        """For rows that are each one of these distinct rows."""
        return replace(self, numbers=self.numbers[distinct_rows], counts=self.counts[distinct_rows])

    def of_negatives(
        self, distinct: Selection, repeats: np.ndarray, whitener: Whitener
    ) -> "Observations":
        """Those of distinct negatives of the same data. Near-copies have nearly equal margins."""
        apart = Observations.apart(repeats, self.copies)
        if self.copies is not Copies.NEAR or not len(distinct):
            return apart
        if len(distinct) > _TOP_ROWS:
            top = np.sort(distinct.margins.argpartition(-_TOP_ROWS)[-_TOP_ROWS:])
            found = number_near_copies(distinct.matrix.take(distinct.positions[top]), whitener)
            if found.max() + 1 > (1 - _MANY_COPIES) * _TOP_ROWS:
                apart.numbers[top] = top[found]
                return apart
        return Observations.of(distinct.rows(), whitener)
