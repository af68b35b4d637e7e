"""Which rows are separate observations, and so may be held out from one another."""

from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from fastmoc.background.near_copies import MAX_COPIES, number_near_copies
from fastmoc.background.whitener import Whitener
from fastmoc.compiled.working_set import NEVER_HELD_OUT
from fastmoc.data.matrix import Matrix
from fastmoc.model.calibration import kish_weight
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

    `numbers` count from zero, and stay under `n_numbers`. A row that recurs by chance is as many
    observations as its entry of `counts`. If those are many, its number is `NEVER_HELD_OUT`.
    """

    numbers: np.ndarray
    n_numbers: int
    counts: np.ndarray
    copies: Copies

    @classmethod
    def of(cls, rows: Matrix, chosen: np.ndarray, whitener: Whitener) -> "Observations":
        """Those of the chosen rows, which are over slots, with near-copies joined."""
        numbers, n_numbers = number_near_copies(rows, chosen, whitener)
        return cls(numbers, n_numbers, np.ones(chosen.size), Copies.NEAR)

    @classmethod
    def identical(cls, n_rows: int) -> "Observations":
        """Each distinct row is one observation."""
        return cls(np.arange(n_rows), n_rows, np.ones(n_rows), Copies.IDENTICAL)

    @classmethod
    def discrete(cls, repeats: np.ndarray) -> "Observations":
        """Each row is as many observations as it has `repeats`."""
        # A row with many hardly flatters itself, and a cut must see its tie where it really is.
        is_held = repeats <= MAX_COPIES
        numbers = np.where(is_held, is_held.cumsum() - 1, NEVER_HELD_OUT)
        return cls(numbers, int(is_held.sum()), repeats, Copies.NONE)

    @classmethod
    def of_negatives(
        cls, negatives: Selection, firsts: np.ndarray, whitener: Whitener
    ) -> "Observations":
        """Those of the distinct negatives `firsts`. Near-copies have nearly equal margins."""
        if firsts.size > _TOP_ROWS:
            top = negatives.margins[firsts].argpartition(-_TOP_ROWS)[-_TOP_ROWS:]
            top.sort()
            chosen = negatives.positions[firsts[top]]
            numbers, n_numbers = number_near_copies(negatives.matrix, chosen, whitener)
            if n_numbers > (1 - _MANY_COPIES) * _TOP_ROWS:
                observed = cls.identical(firsts.size)
                observed.numbers[top] = top[numbers]
                return observed
        return cls.of(negatives.matrix, negatives.positions[firsts], whitener)

    @property
    def is_discrete(self) -> bool:
        """Whether even identical rows are separate observations, which recur by chance."""
        return self.copies is Copies.NONE

    def observation_weight(self, weights: np.ndarray) -> float:
        """The weight of one effective observation, for these weights of the distinct rows."""
        if self.is_discrete:
            return float(np.average(weights / self.counts, weights=weights))
        return kish_weight(np.bincount(self.numbers, weights))
