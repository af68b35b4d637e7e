"""Loops that score a block of rows for many labels, whose weights are sparse.

The block's common columns are stored by row, and meet a panel with a column for each label. The
rare ones are stored by column, so that a label reads only those that it weighs.
"""

import numpy as np
from numba import uint64

from fastmoc.compiled.arrays import empty, zeros
from fastmoc.compiled.jit import jit_step, jit_strict
from fastmoc.compiled.order import BY_COUNT, quantile
from fastmoc.compiled.rows import STREAM_AHEAD
from fastmoc.compiled.vectors import bits_above, loader, lowest_bit, prefetch, store

LABELS_PER_PANEL = 32
# Scores are turned from rows to labels this many rows at a time, which stay in the nearest cache.
TILE = 64
_load = loader(LABELS_PER_PANEL)
_WIDTH = np.uint64(LABELS_PER_PANEL)
_ONE = np.uint64(1)
# Every so many margins give a first guess at where the top begins.
_STRIDE = 16
_SCORES_PER_LINE = 16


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
    first_row: int,
    scale: np.ndarray,
    lines: np.ndarray,
    common: tuple,
    rare: tuple,
) -> None:
    """Deal the scaled entries to two sets of CSR arrays: by row, or by column if `lines` is zero.

    The rows are numbered from `first_row`. `common` also has where their first entry goes, and
    `rare` says where each column's next entry goes.
    """
    values, columns, starts, first_entry = common
    rare_values, rows, ends = rare
    q = uint64(first_entry)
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
                end = uint64(ends[slot])
                rare_values[end] = value
                rows[end] = first_row + i
                ends[slot] = end + _ONE
        starts[first_row + i + 1] = q


@jit_strict
def fill_panel(
    slots: np.ndarray,
    values: np.ndarray,
    starts: np.ndarray,
    scale: np.ndarray,
    lines: np.ndarray,
    panel: np.ndarray,
) -> None:
    """Write each label's scaled weights to its column. Those of rare slots all fall on line 0."""
    for label in range(len(starts) - 1):
        for p in range(starts[label], starts[label + 1]):
            if slots[p] < len(lines):  # A new label may have columns of its own.
                panel[lines[slots[p]], label] = values[p] / scale[slots[p]]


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
def add_rare(
    rare: tuple, slots: np.ndarray, weights: np.ndarray, scale: np.ndarray, scores: np.ndarray
) -> None:
    """Add the rare columns' part of one label's scores."""
    values, rows, starts = rare
    n_slots = len(slots)
    width = len(starts) - 1
    # Read in order, the scores reach the cache far sooner than by the scattered additions.
    for i in range(0, len(scores), _SCORES_PER_LINE):
        prefetch(scores, i)
    for j in range(n_slots):
        prefetch(starts, slots[j + 12 if j + 12 < n_slots else j])
        soon = slots[j + 4 if j + 4 < n_slots else j]
        if soon < width:  # A new label may have columns of its own.
            prefetch(values, starts[soon])
            prefetch(rows, starts[soon])
        slot = slots[j]
        if slot < width:
            weight = values.dtype.type(weights[j] / scale[slot])
            for p in range(uint64(starts[slot]), uint64(starts[slot + 1])):
                scores[rows[p]] += weight * values[p]


@jit_step
def _list_above(margins: np.ndarray, floor: float, positions: np.ndarray) -> int:
    """Write the positions of the margins above the floor, and return their number."""
    count = 0
    n_whole = len(margins) - len(margins) % LABELS_PER_PANEL
    for first in range(0, n_whole, LABELS_PER_PANEL):
        bits = bits_above(_load(margins, first), floor)
        while bits:
            positions[count] = first + lowest_bit(bits)
            count += 1
            bits &= bits - 1
    for i in range(n_whole, len(margins)):
        positions[count] = i
        count += margins[i] > floor
    return count


@jit_strict
def find_top(
    margins: np.ndarray,
    size: int,
    level: float,
    weights: np.ndarray,
    known: np.ndarray,
    sample: np.ndarray,
    start: int,
) -> tuple[tuple, float, np.ndarray, np.ndarray]:
    """Find the `size` highest margins above zero. Ties go to the first.

    The rows are numbered from `start`, and those that are `known` get a margin of -inf. Returns the
    top's rising numbers, margins and weights, the other rows' Σ s max(0, margin - level)², the
    margins that the known rows had, or zero if they are not here, and those at `sample`.
    """
    n_rows = len(margins)
    known_margins = zeros(len(known), np.float64)
    for k in range(len(known)):
        if start <= known[k] < start + n_rows:
            known_margins[k] = margins[known[k] - start]
    for row in known:
        if start <= row < start + n_rows:
            margins[row - start] = -np.inf
    sample_margins = empty(len(sample), np.float64)
    for k in range(len(sample)):
        sample_margins[k] = margins[sample[k]]

    # A few margins give a floor that a little more than enough of them pass.
    some = empty(n_rows // _STRIDE, np.float64)
    count = 0
    for k in range(len(some)):
        some[count] = margins[k * _STRIDE]
        count += some[count] > 0.0
    n_spare = count - (4 * size // (3 * _STRIDE) + 8)
    floor = quantile(some[:count], float(n_spare), BY_COUNT) if n_spare > 0 else 0.0
    positions = empty(n_rows, np.int32)
    # The rows above the level are needed too, and single precision must not round it up.
    floor = floor if floor < 0.999 * level else 0.999 * level
    count = _list_above(margins, floor, positions)
    if count < size and floor > 0.0:
        count = _list_above(margins, 0.0, positions)

    # Sum their loss, and find the least margin of the top.
    loss = 0.0
    found = empty(count, np.float64)
    for k in range(count):
        found[k] = margins[positions[k]]
        excess = found[k] - level if found[k] > level else 0.0
        loss += weights[positions[k]] * excess * excess
    size = size if size < count else count
    least = quantile(found, float(count - size), BY_COUNT) if 0 < size < count else 0.0
    n_ties = size
    for k in range(count):
        n_ties -= margins[positions[k]] > least

    # A row is written whether it is in the top or not, so there is room for one more.
    top = empty(size + 1, np.int64)
    top_margins = empty(size + 1, np.float64)
    top_weights = empty(size + 1, np.float64)
    n_top = 0
    for k in range(count if size else 0):
        i = positions[k]
        top[n_top] = start + i
        top_margins[n_top] = margins[i]
        top_weights[n_top] = weights[i]
        is_tie = margins[i] == least
        n_top += (margins[i] > least) | (is_tie & (n_ties > 0))
        n_ties -= is_tie
    return (top[:size], top_margins[:size], top_weights[:size]), loss, known_margins, sample_margins
