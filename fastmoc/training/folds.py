"""What the folds are dealt from: distinct rows in a fixed order, their groups and their weight."""

from typing import NamedTuple

import numpy as np

from fastmoc.compiled import working_set as loops
from fastmoc.data.columns import number_keys
from fastmoc.data.matrix import Matrix
from fastmoc.model.calibration import kish_weight


class Distinct(NamedTuple):
    """`firsts` lists one copy of each row, with the `weights` of all its copies.

    `places` has each row's place in that list.
    """

    firsts: np.ndarray
    places: np.ndarray
    weights: np.ndarray


def sort_distinct(
    matrix: Matrix, positions: np.ndarray, squares: np.ndarray, weights: np.ndarray
) -> Distinct:
    """List those rows by their rising whitened `squares`.

    So the list ignores the order and the scale of the data, and dealing it out in turn gives folds
    that resemble one another.
    """
    return Distinct(*loops.sort_distinct(*matrix.in_csr(positions), squares, weights))


def count_repeats(
    places: np.ndarray, weights: np.ndarray, groups: np.ndarray | None = None
) -> np.ndarray:
    """How often each distinct row was given, from the distinct row that each copy is.

    A weight counts as so many rows, but a group gives each row only once.
    """
    repeats = np.floor(np.bincount(places, weights) + 1e-9)
    if groups is not None:
        pairs = np.unique(groups * len(repeats) + places)
        repeats = np.minimum(repeats, np.bincount(pairs % len(repeats)))
    return np.maximum(repeats, 1.0)


def unit_weight(weights: np.ndarray) -> float:
    """The weight of a row that is given once: one, unless the weights are too small for counts."""
    return min(kish_weight(weights), 1.0)


def _numbered(groups: np.ndarray) -> tuple[np.ndarray, int]:
    """Return those groups numbered from zero, and how many they are."""
    used, numbers, _ = number_keys(groups.astype(np.uint32), len(groups))
    return numbers, len(used)


def join_groups(observations: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Number the observations again as they occur, now that the rows of a group are one as well."""
    return loops.join_groups(observations.astype(np.int32), *_numbered(groups))


def grouped_weight(alone: float, together: float, margins: np.ndarray, groups: np.ndarray) -> float:
    """The weight of one effective observation, between that of a row and that of a whole group.

    How far it lies towards the group's is the correlation of margins within groups.
    """
    groups, _ = _numbered(groups)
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
