"""Which rows are separate observations, and so may be held out from one another.

Copies and near-copies are one observation. So are the rows of one of the caller's groups.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from fastmoc.background.whitener import Whitener
from fastmoc.compiled import copies as loops
from fastmoc.data.matrix import CsrRows, Matrix, find_distinct
from fastmoc.solver.dual import N_FOLDS, NEVER_HELD_OUT

# Near-copies have a cosine above 0.75 about their label's mean. Dropping a fifth of the words
# from a text leaves about 0.9. Without grouping, reposts cut a recall of 0.9 to 0.77 or less.
_NEAR = 0.25
# About this share of rows may have a stranger near enough to pass for a copy.
_CHANCE = 0.02
# A cluster with more rows than this, and more than this share, is a kind that new rows repeat.
MAX_COPIES, _MAX_COPIES_SHARE = 10, 0.1
# Up to this many rows, all pairs are compared. Past it, a row meets a few others in five orders.
_ALL_PAIRS, _REACH = 512, 64
# Near-copies are sought among this many top negatives, and among all if that share are copies.
_TOP_ROWS, _MANY_COPIES = 64, 0.1


@dataclass(frozen=True)
class Observations:
    """A label's distinct positives, and the observation that each belongs to.

    `numbers` count from zero, and are `NEVER_HELD_OUT` for rows that recur by chance, as those of
    discrete data do. `resolution` is the weight of one effective observation.
    """

    numbers: np.ndarray
    resolution: float
    is_discrete: bool

    @classmethod
    def of(
        cls, rows: Matrix, weights: np.ndarray, whitener: Whitener, unit: float
    ) -> "Observations":
        """The rows are over slots. `unit` is the weight of a row that is given once."""
        total = float(weights.sum())
        if total > 1.25 * unit * len(rows) and _is_discrete(rows.to_csr(), total / unit):
            return cls(_number_singles(weights, unit), unit, True)
        numbers = number_near_copies(rows, whitener)
        return cls(numbers, resolution_of(np.bincount(numbers, weights)), False)

    def number_negatives(
        self,
        matrix: Matrix,
        positions: np.ndarray,
        weights: np.ndarray,
        margins: np.ndarray,
        whitener: Whitener,
    ) -> np.ndarray:
        """Number distinct negatives of the same data. Near-copies have nearly equal margins."""
        if self.is_discrete:
            return _number_singles(weights, self.resolution)
        if len(positions) > _TOP_ROWS:
            top = np.sort(margins.argpartition(-_TOP_ROWS)[-_TOP_ROWS:])
            found = number_near_copies(matrix.take(positions[top]), whitener)
            if found.max() + 1 > (1 - _MANY_COPIES) * _TOP_ROWS:
                numbers = np.arange(len(positions))
                numbers[top] = top[found]
                return numbers
        return number_near_copies(matrix.take(positions), whitener)


def sort_distinct(
    matrix: Matrix, positions: np.ndarray, squares: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """List one copy of each of those rows, and return the list and each row's place in it.

    The list rises with the whitened `squares`. So it ignores the order and the scale of the data,
    and dealing it out in turn gives folds that resemble one another. Only ties can be copies.
    """
    keys = np.minimum(squares, 1e38).astype(np.float32).view(np.uint32).astype(np.int64) << 32
    keys = np.sort(keys + np.arange(len(keys)))
    order, is_repeat = keys & 0xFFFFFFFF, np.zeros(len(keys) + 1, bool)
    np.equal(keys[1:] >> 32, keys[:-1] >> 32, out=is_repeat[1:-1])
    tied, is_repeat = (is_repeat[:-1] | is_repeat[1:]).nonzero()[0], is_repeat[:-1]
    if len(tied):
        kinds = find_distinct(matrix.take(positions[order[tied]]))[1]
        within = np.lexsort((kinds, keys[tied] >> 32))
        order[tied] = order[tied[within]]
        is_repeat[tied[1:]] &= np.diff(kinds[within]) == 0
    places = np.empty_like(order)
    places[order] = (~is_repeat).cumsum() - 1
    return order[~is_repeat], places


def _number_singles(weights: np.ndarray, unit: float) -> np.ndarray:
    is_single = weights < 2 * unit
    return np.where(is_single, is_single.cumsum() - 1, NEVER_HELD_OUT)


def resolution_of(weights: np.ndarray) -> float:
    """The weight of one effective observation, which is their total over Kish's sample size."""
    total = weights.sum()
    return float(weights @ (weights / total)) if total else 1.0


def unit_weight(weights: np.ndarray) -> float:
    """The weight of a row that is given once: one, unless the weights are too small for counts."""
    return min(resolution_of(weights), 1.0)


def _is_discrete(rows: CsrRows, count: float) -> bool:
    """Whether the values of these distinct rows combine in so few ways that `count` draws repeat.

    The number of ways is the exponential of the columns' summed entropies.
    """
    is_set = rows.data != 0
    columns, bits = rows.indices[is_set], rows.data[is_set].astype(np.float64).view(np.uint64)
    cells = np.unique(bits + columns * loops.GOLDEN, return_counts=True)[1]
    shares = np.append(cells, len(rows) - np.bincount(columns)) / len(rows)
    return bool(-shares @ np.log(np.maximum(shares, 1e-300)) < math.log(10 * count))


def sketch(rows: Matrix, whitener: Whitener) -> tuple[np.ndarray, np.ndarray, float]:
    """Random projections of rows over slots, their signs, and the reciprocal of their dimension."""
    sketches = np.zeros((len(rows) + 1, loops.SKETCH_SIZE), np.float32)
    signatures, arrays = np.empty(len(rows), np.uint64), rows.minus(whitener.shift).to_csr().arrays
    flatness = loops.sketch(*arrays, whitener.arrays[0], loops.DIRECTIONS, sketches, signatures)
    return sketches, signatures, flatness


def number_near_copies(rows: Matrix, whitener: Whitener) -> np.ndarray:
    """Number rows over slots from zero as they occur, with one number for nearly equal ones."""
    n_rows, parents = len(rows), np.arange(len(rows))
    sketches, signatures, flatness = sketch(rows, whitener)
    # In few dimensions strangers are near as well, and a copy has to be nearer than they are.
    near = min(_NEAR, 0.5 * (_CHANCE / max(n_rows, 1)) ** (2 * flatness))
    reach = _REACH if n_rows > _ALL_PAIRS else n_rows
    loops.link_near_copies(sketches, signatures, np.arange(n_rows), reach, near, parents)
    # Among many rows, near-copies meet when sorted by one part or another of their signatures.
    for shift in range(0, 64, 16) if reach < n_rows else ():
        order = (signatures >> np.uint64(shift)).astype(np.uint16).argsort(kind="stable")
        loops.link_near_copies(sketches, signatures[order], order, reach, near, parents)
    largest = max(MAX_COPIES, int(_MAX_COPIES_SHARE * n_rows))
    loops.number_groups(parents, np.bincount(parents), largest)
    return parents


def number_as_they_occur(values: np.ndarray) -> np.ndarray:
    _, firsts, places = np.unique(values, return_index=True, return_inverse=True)
    return firsts.argsort().argsort()[places]


def join_groups(numbers: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Number the observations again as they occur, now that the rows of a group are one as well."""
    from scipy.sparse.csgraph import connected_components  # Slow to import.

    is_held = numbers != NEVER_HELD_OUT
    own, others = np.unique(groups[is_held], return_inverse=True)[1], numbers[is_held]
    size = len(own) + int(numbers.max()) + 1
    links = sparse.coo_array((np.ones(len(own)), (own, others + len(own))), shape=(size, size))
    joined = connected_components(links, directed=False)[1][own]
    # Near-copies that chain a fold's worth of groups together are a kind that new groups repeat.
    joined = np.where(np.bincount(joined)[joined] * N_FOLDS > len(own), size + own, joined)
    renumbered = numbers.copy()
    renumbered[is_held] = number_as_they_occur(joined)
    return renumbered


def grouped_resolution(
    alone: float, together: float, margins: np.ndarray, groups: np.ndarray
) -> float:
    """The weight of one effective observation, between that of a row and that of a whole group.

    How far it lies towards the group's is the correlation of margins within groups.
    """
    groups = np.unique(groups, return_inverse=True)[1]
    sizes, errors = np.bincount(groups), margins - margins.sum() / max(len(margins), 1)
    square, n_pairs, likeness = errors @ errors, sizes @ (sizes - 1), 1.0
    if len(sizes) > 1 and n_pairs and square:
        sums = np.bincount(groups, errors)
        likeness = (sums @ sums - square) / n_pairs / (square / len(errors))
        likeness *= len(sizes) / (len(sizes) - 1)
    return alone + min(max(float(likeness), 0.0), 1.0) * max(together - alone, 0.0)
