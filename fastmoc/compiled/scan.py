"""Loops that score a block of rows for many labels, whose weights are sparse.

The block's common columns are stored by row, and meet a panel with a column for each label. The
rare ones are stored by column, so that a label reads only those that it weighs.
"""

import numpy as np
from numba import uint64

from fastmoc.compiled.jit import jit_strict
from fastmoc.compiled.rows import STREAM_AHEAD
from fastmoc.compiled.vectors import loader, prefetch, store

LABELS_PER_PANEL = 32
# Scores are turned from rows to labels this many rows at a time, which stay in the nearest cache.
TILE = 64
_load = loader(LABELS_PER_PANEL)
_WIDTH = np.uint64(LABELS_PER_PANEL)
_ONE = np.uint64(1)


@jit_strict
def count_columns(indices: np.ndarray, counts: np.ndarray) -> None:
    for p in range(uint64(len(indices))):
        prefetch(indices, p + STREAM_AHEAD)
        counts[indices[p]] += 1


@jit_strict
def split(
    data: np.ndarray,
    indices: np.ndarray,
    indptr: np.ndarray,
    scale: np.ndarray,
    lines: np.ndarray,
    common: tuple,
    rare: tuple,
) -> None:
    """Deal the scaled entries to two sets of CSR arrays: by row, or by column if `lines` is zero.

    Each column's start in `rare` is one place late, and has become the next one's at the end.
    """
    values, columns, starts = common
    rare_values, rows, ends = rare
    q = uint64(0)
    for i in range(len(indptr) - 1):
        for p in range(uint64(indptr[i]), uint64(indptr[i + 1])):
            prefetch(data, p + STREAM_AHEAD)
            slot = indices[p]
            value = data[p] * scale[slot]
            if lines[slot]:
                values[q] = value
                columns[q] = lines[slot]
                q += _ONE
            else:
                end = uint64(ends[slot + 1])
                rare_values[end] = value
                rows[end] = i
                ends[slot + 1] = end + _ONE
        starts[i + 1] = q


@jit_strict
def score_common(
    common: tuple, dense: np.ndarray, panel: np.ndarray, tile: np.ndarray, scores: np.ndarray
) -> None:
    """Write each label's scores, from the common columns and from `dense`.

    The panel's line 0 is the constant, and its last lines are for the columns of `dense`.
    """
    values, columns, starts = common
    first_dense = len(panel) - dense.shape[1]
    for first in range(0, len(dense), TILE):
        size = min(TILE, len(dense) - first)
        for i in range(first, first + size):
            even = _load(panel, 0)
            for c in range(dense.shape[1]):
                even = even + dense[i, c] * _load(panel, uint64(first_dense + c) * _WIDTH)
            # With two sums, no addition waits for the one before it.
            odd = even * 0
            p = uint64(starts[i])
            stop = uint64(starts[i + 1])
            while p + _ONE < stop:
                even = even + values[p] * _load(panel, columns[p] * _WIDTH)
                odd = odd + values[p + _ONE] * _load(panel, columns[p + _ONE] * _WIDTH)
                p += _ONE + _ONE
            if p < stop:
                even = even + values[p] * _load(panel, columns[p] * _WIDTH)
            store(tile, uint64(i - first) * _WIDTH, even + odd)
        # Turn the tile, so that each label's scores lie together.
        for label in range(len(scores)):
            out = scores[label, first:]
            for ahead in range(2 * TILE, 3 * TILE, 16):
                prefetch(out, ahead)
            for i in range(uint64(size)):
                out[i] = tile[i, label]


@jit_strict
def add_rare(rare: tuple, slots: np.ndarray, weights: np.ndarray, scores: np.ndarray) -> None:
    """Add the rare columns' part of one label's scores."""
    values, rows, starts = rare
    last = len(slots) - 1
    for j, slot in enumerate(slots):
        prefetch(starts, slots[min(j + 12, last)])
        soon = starts[slots[min(j + 4, last)]]
        prefetch(values, soon)
        prefetch(rows, soon)
        weight = weights[j]
        for p in range(uint64(starts[slot]), uint64(starts[slot + 1])):
            scores[rows[p]] += weight * values[p]
