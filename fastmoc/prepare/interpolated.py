"""Rows that were made by interpolation, as by SMOTE.

Such a row says nothing that its two parents do not, and yet it vouches for them when they are held
out. So it is dropped, and its weight goes to the real rows of its class. A row that fills a gap in
a series is interpolated too, but it stands for a real moment, and stays.
"""

import numpy as np

from fastmoc.background.near_copies import sketch
from fastmoc.background.whitener import Whitener
from fastmoc.compiled.copies import find_ends
from fastmoc.data.matrix import Matrix
from fastmoc.prepare.labels import Labelling
from fastmoc.prepare.rare_class import is_clearly_fewer

_FEWEST_ROWS = 30
_N_PROBES = 6
# In fewer dimensions rows line up by chance, and a linear model cannot learn one by heart.
_FEWEST_DIMENSIONS = 5
_DENOMINATORS = np.arange(1, 21)


def _is_made(rows: Matrix, sketches: np.ndarray, row: int) -> bool:
    """Whether the row lies between two others, in a way that real rows do not."""
    ends = find_ends(sketches, row, np.arange(len(rows)))
    if ends[0] < 0:
        return False
    first, second = np.linalg.norm(sketches[list(ends)] - sketches[row], axis=1)
    # Rows of whole numbers lie at simple fractions of the way between each other.
    multiples = first / (first + second) * _DENOMINATORS
    step = np.array([1.0, -1.0]) @ rows.take(np.array(ends)).compact()[1].to_matrix()
    some = sketches[: len(rows) : -(-len(rows) // 256)]
    return bool(
        np.abs(multiples - multiples.round()).min() > 1e-3
        and np.count_nonzero(step) >= _FEWEST_DIMENSIONS
        and np.linalg.matrix_rank(some - some[0], rtol=1e-4) >= _FEWEST_DIMENSIONS
    )


def _interpolated(rows: Matrix, whitener: Whitener) -> np.ndarray:
    """Which of these rows over slots lie between two others, if a few of them show that any do."""
    sketches = sketch(rows, np.arange(len(rows)), whitener, len(rows)).projections
    is_between = np.zeros(len(rows), bool)
    probes = range(len(rows) - 1, 0, -(len(rows) // _N_PROBES))
    if not any(_is_made(rows, sketches, row) for row in probes):
        return is_between
    is_end = np.zeros(len(rows), bool)
    for row in range(len(rows)):
        # The parents are few, so those found so far are tried first.
        first, second = find_ends(sketches, row, np.flatnonzero(is_end & ~is_between))
        if first < 0:
            first, second = find_ends(sketches, row, np.flatnonzero(~is_between))
        if first >= 0:
            is_between[row] = True
            is_end[[first, second]] = True
    return is_between & ~_fills_gap(sketches, is_between)


def _fills_gap(sketches: np.ndarray, is_between: np.ndarray) -> np.ndarray:
    """Which of those rows lie between the nearest measured rows before and after them."""
    measured = np.flatnonzero(~is_between)
    fills_gap = np.zeros(len(is_between), bool)
    for row in np.flatnonzero(is_between):
        after = measured.searchsorted(row)
        neighbours = measured[max(after - 1, 0) : after + 1]
        fills_gap[row] = find_ends(sketches, row, neighbours)[0] >= 0
    return fills_gap


def find_interpolated(rows: Matrix, labelling: Labelling, whitener: Whitener) -> np.ndarray:
    """The positions of such rows, in two classes or more."""
    found = [np.zeros(0, np.int64)]
    if labelling.encoding.kind == "multilabel":
        return found[0]
    classes = sorted(filter(len, labelling.members), key=len)
    # Nobody oversamples a class until it is by far the largest.
    if len(classes) > 1 and is_clearly_fewer(len(classes[-2]), len(classes[-1])):
        classes.pop()
    for members in classes:
        if len(members) >= _FEWEST_ROWS:
            own = rows.take(members).select(whitener.columns)
            found.append(members[_interpolated(own, whitener)])
    return np.concatenate(found)
