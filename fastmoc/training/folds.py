"""Which of a label's rows are separate observations, and so may be held out from one another."""

import math
from dataclasses import dataclass

import numpy as np

from fastmoc.compiled import folds as loops
from fastmoc.compiled.folds import NEVER_HELD_OUT
from fastmoc.data.matrix import CsrRows
from fastmoc.solver.whitened import Whitened

# Near-copies have a cosine above 0.75 about their label's mean. Dropping a fifth of the words
# from a text leaves about 0.9.
_NEAR = 0.25
# About this share of rows may have a stranger near enough to pass for a copy.
_CHANCE = 0.02
# A cluster with more rows than this, and more than this share, is a kind that new rows repeat.
_MAX_COPIES, _MAX_COPIES_SHARE = 10, 0.1
# Up to this many rows, all pairs are compared. Past it, a row meets a few others in five orders.
_ALL_PAIRS, _REACH = 512, 64


@dataclass(frozen=True)
class Observations:
    """A label's distinct positives, grouped so that copies and near-copies count once.

    `groups` numbers them from zero, and is `NEVER_HELD_OUT` for rows that recur by chance, as
    those of discrete data do. `resolution` is the weight of one effective observation.
    """

    groups: np.ndarray
    resolution: float
    is_discrete: bool

    @classmethod
    def of(cls, whitened: Whitened, weights: np.ndarray, unit: float = 1.0) -> "Observations":
        """The positives are the first rows. `unit` is the weight of a row that is given once."""
        n_rows, total = len(weights), float(weights.sum())
        if total > 1.25 * unit * n_rows and _is_discrete(
            whitened.rows.slice(0, n_rows), total / unit
        ):
            groups = _number_singles(whitened, np.arange(n_rows), weights < 2 * unit)
            return cls(groups, unit, True)
        groups = group_near_copies(whitened, np.arange(n_rows))
        shares = np.bincount(groups, weights) / total
        return cls(groups, total * float(shares @ shares), False)

    def group(self, whitened: Whitened, chosen: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Number other rows of the same data as `groups` does. `weights` are those of all rows."""
        if self.is_discrete:
            return _number_singles(whitened, chosen, weights[chosen] < 2 * self.resolution)
        return group_near_copies(whitened, chosen)


def _number_singles(whitened: Whitened, chosen: np.ndarray, is_single: np.ndarray) -> np.ndarray:
    groups = np.full(len(chosen), NEVER_HELD_OUT)
    groups[is_single] = group_near_copies(whitened, chosen[is_single], largest=1)
    return groups


def unit_weight(weights: np.ndarray) -> float:
    """The weight of a row that is given once: one, unless the weights are too small for counts."""
    return min(float(weights @ weights / weights.sum()), 1.0) if len(weights) else 1.0


def _is_discrete(rows: CsrRows, count: float) -> bool:
    """Whether the values of these distinct rows combine in so few ways that `count` draws repeat.

    The number of ways is the exponential of the columns' summed entropies.
    """
    is_set = rows.data != 0
    columns = rows.indices[is_set]
    cells = np.unique(
        rows.data[is_set].view(np.uint64) + columns * loops.GOLDEN, return_counts=True
    )
    shares = np.append(cells[1], len(rows) - np.bincount(columns)) / len(rows)
    return bool(-shares @ np.log(np.maximum(shares, 1e-300)) < math.log(10 * count))


def group_near_copies(
    whitened: Whitened, chosen: np.ndarray, largest: int | None = None
) -> np.ndarray:
    """Number the chosen rows from zero, with one number for rows that are nearly the same.

    The numbers rise with the rows' whitened norms. So they do not depend on the order or the
    scale of the data, and dealing them out in turn gives folds that resemble one another.
    """
    n_rows = len(chosen)
    by_norm = whitened.squares[chosen].astype(np.float32).argsort(kind="stable")
    sketches = np.zeros((n_rows + 1, loops.SKETCH_SIZE), np.float32)
    signatures, parents = np.empty(n_rows, np.uint64), np.arange(n_rows)
    rows, slots = whitened.rows, whitened.slots
    flatness = loops.sketch(
        *rows.arrays, slots, chosen[by_norm], loops.DIRECTIONS, sketches, signatures
    )
    # In few dimensions strangers are near as well, and a copy has to be nearer than they are.
    near = min(_NEAR, 0.5 * (_CHANCE / max(n_rows, 1)) ** (2 * flatness))
    reach = _REACH if n_rows > _ALL_PAIRS else n_rows
    loops.link_near_copies(sketches, signatures, np.arange(n_rows), reach, near, parents)
    # Among many rows, near-copies meet when sorted by one part or another of their signatures.
    for shift in range(0, 64, 16) if reach < n_rows else ():
        order = (signatures >> np.uint64(shift)).astype(np.uint16).argsort(kind="stable")
        loops.link_near_copies(sketches, signatures[order], order, reach, near, parents)
    largest = largest or max(_MAX_COPIES, int(_MAX_COPIES_SHARE * n_rows))
    loops.number_groups(parents, np.bincount(parents), largest)
    groups = np.empty_like(parents)
    groups[by_norm] = parents
    return groups
