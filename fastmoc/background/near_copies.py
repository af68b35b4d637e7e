"""Nearly equal rows, found from random projections of them."""

from typing import NamedTuple

import numpy as np

from fastmoc.background.whitener import Whitener
from fastmoc.compiled import copies as loops
from fastmoc.compiled import read_only
from fastmoc.data.matrix import Matrix

# Near-copies have a cosine above 0.75 about their label's mean. Dropping a fifth of the words
# from a text leaves about 0.9. Without grouping, reposts cut a recall of 0.9 to 0.77 or less.
_NEAR = 0.25
# About this share of rows may have a stranger near enough to pass for a copy.
_CHANCE = 0.02
# A cluster with more rows than this, and more than this share, is a kind that new rows repeat.
MAX_COPIES = 10
_MAX_COPIES_SHARE = 0.1
# Up to this many rows, all pairs are compared. Past it, a row meets a few others in five orders.
_ALL_PAIRS = 512
_REACH = 64


class Sketches(NamedTuple):
    """The rows' random projections with a spare last line, and their signs.

    Two rows are near if their squared distance is under `radius` times the sum of their squares.
    """

    projections: np.ndarray
    signatures: np.ndarray
    radius: float


def sketch(rows: Matrix, chosen: np.ndarray, whitener: Whitener, n_centred: int) -> Sketches:
    """Sketch the chosen rows, which are over slots, about the mean of the first `n_centred`."""
    if whitener.shift is not None:
        rows = rows.take(chosen).minus(whitener.shift)
        chosen = np.arange(len(chosen))
    projections, signatures, flatness = loops.sketch(
        *rows.in_csr(chosen), whitener.arrays.scale, loops.DIRECTIONS, n_centred
    )
    # In few dimensions strangers are near as well, and a copy has to be nearer than they are.
    radius = min(_NEAR, 0.5 * (_CHANCE / (n_centred or 1)) ** (2 * flatness))
    return Sketches(projections, signatures, radius)


def number_near_copies(
    rows: Matrix, chosen: np.ndarray, whitener: Whitener
) -> tuple[np.ndarray, int]:
    """Number the chosen rows as they occur, with one number for nearly equal ones.

    The rows are over slots. Also returns how many numbers there are.
    """
    n_rows = chosen.size
    projections, signatures, radius = sketch(rows, chosen, whitener, n_rows)
    reach = _REACH if n_rows > _ALL_PAIRS else n_rows
    largest = max(MAX_COPIES, int(_MAX_COPIES_SHARE * n_rows))
    return loops.number_near_copies(projections, signatures, reach, radius, largest)


def find_neighbours(
    rows: Matrix, repeats: np.ndarray, n_positives: int, probes: np.ndarray, whitener: Whitener
) -> tuple[np.ndarray, np.ndarray]:
    """Return each probe's nearest row, or -1 if none is near, and the `repeats` of its twins.

    The probes are among the first `n_positives` rows, which are distinct.
    """
    projections, signatures, radius = sketch(rows, np.arange(len(rows)), whitener, n_positives)
    nearest = np.empty(len(probes), np.int64)
    twins = np.zeros(len(probes))
    loops.find_nearest(projections, signatures, read_only(repeats), probes, radius, nearest, twins)
    return nearest, twins
