"""What the folds are dealt from: distinct rows in a fixed order, their groups and their weight."""

import numpy as np
from scipy import sparse

from fastmoc.data.matrix import Matrix, find_distinct
from fastmoc.model.calibration import kish_weight
from fastmoc.solver.dual import N_FOLDS, NEVER_HELD_OUT


def sort_distinct(
    matrix: Matrix, positions: np.ndarray, squares: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """List one copy of each of those rows, and return the list and each row's place in it.

    The list rises with the whitened `squares`. So it ignores the order and the scale of the data,
    and dealing it out in turn gives folds that resemble one another. Only ties can be copies.
    """
    # Each key has a square's bits above the row's position, so one sort orders both.
    bits = np.minimum(squares, 1e38).astype(np.float32).view(np.uint32).astype(np.int64)
    keys = np.sort((bits << 32) + np.arange(len(bits)))
    order = keys & 0xFFFFFFFF
    bits = keys >> 32
    ties_earlier = np.zeros(len(keys) + 1, bool)
    np.equal(bits[1:], bits[:-1], out=ties_earlier[1:-1])
    tied = np.flatnonzero(ties_earlier[:-1] | ties_earlier[1:])

    # Among the ties, copies are brought together by their hashes.
    is_repeat = ties_earlier[:-1]
    if len(tied):
        _, kinds, _ = find_distinct(matrix.take(positions[order[tied]]))
        within = np.lexsort((kinds, bits[tied]))
        order[tied] = order[tied[within]]
        is_repeat[tied[1:]] &= np.diff(kinds[within]) == 0
    distinct_rows = np.empty_like(order)
    distinct_rows[order] = (~is_repeat).cumsum() - 1
    return order[~is_repeat], distinct_rows


def count_repeats(
    distinct_rows: np.ndarray, weights: np.ndarray, groups: np.ndarray | None = None
) -> np.ndarray:
    """How often each distinct row was given, from the distinct row that each copy is.

    A weight counts as so many rows, but a group gives each row only once.
    """
    repeats = np.floor(np.bincount(distinct_rows, weights) + 1e-9)
    if groups is not None:
        pairs = np.unique(np.column_stack([distinct_rows, groups]), axis=0)
        repeats = np.minimum(repeats, np.bincount(pairs[:, 0]))
    return np.maximum(repeats, 1.0)


def unit_weight(weights: np.ndarray) -> float:
    """The weight of a row that is given once: one, unless the weights are too small for counts."""
    return min(kish_weight(weights), 1.0)


def _number_as_they_occur(values: np.ndarray) -> np.ndarray:
    _, firsts, distinct_rows = np.unique(values, return_index=True, return_inverse=True)
    return firsts.argsort().argsort()[distinct_rows]


def join_groups(numbers: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Number the observations again as they occur, now that the rows of a group are one as well."""
    from scipy.sparse.csgraph import connected_components  # Slow to import.

    is_held = numbers != NEVER_HELD_OUT
    own = np.unique(groups[is_held], return_inverse=True)[1]
    others = numbers[is_held]
    size = len(own) + int(numbers.max()) + 1
    links = sparse.coo_array((np.ones(len(own)), (own, others + len(own))), shape=(size, size))
    joined = connected_components(links, directed=False)[1][own]
    # Near-copies that chain a fold's worth of groups together are a kind that new groups repeat.
    joined = np.where(np.bincount(joined)[joined] * N_FOLDS > len(own), size + own, joined)
    renumbered = numbers.copy()
    renumbered[is_held] = _number_as_they_occur(joined)
    return renumbered


def grouped_weight(alone: float, together: float, margins: np.ndarray, groups: np.ndarray) -> float:
    """The weight of one effective observation, between that of a row and that of a whole group.

    How far it lies towards the group's is the correlation of margins within groups.
    """
    groups = np.unique(groups, return_inverse=True)[1]
    sizes = np.bincount(groups)
    errors = margins - margins.sum() / max(len(margins), 1)
    square = errors @ errors
    n_pairs = sizes @ (sizes - 1)
    likeness = 1.0
    if len(sizes) > 1 and n_pairs and square:
        sums = np.bincount(groups, errors)
        likeness = (sums @ sums - square) / n_pairs / (square / len(errors))
        likeness *= len(sizes) / (len(sizes) - 1)
    return alone + min(max(float(likeness), 0.0), 1.0) * max(together - alone, 0.0)
