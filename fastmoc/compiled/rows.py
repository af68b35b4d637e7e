"""Loops that check, copy and sum rows.

Positions are cast to unsigned integers, which spares Numba's test for a negative index. The
processor's own prefetcher stops at each page, so loops over all of X fetch their entries ahead.
"""

import numpy as np
from numba import uint32, uint64

from fastmoc.compiled.arrays import empty
from fastmoc.compiled.jit import jit, jit_inline, jit_step, jit_strict
from fastmoc.compiled.vectors import add_scaled, loader, pair, prefetch, store

# Odd multipliers for hashing. The first is 2⁶⁴ over the golden ratio.
GOLDEN = np.uint64(0x9E3779B97F4A7C15)
MIXER = np.uint64(0xD6E8FEB86659FD93)
_load_pair = loader(2)
_ONE = np.uint64(1)
# Distances, in entries, at which X and the cells that it points to are fetched.
STREAM_AHEAD = np.uint64(256)
_CELLS_AHEAD = np.uint64(32)
# `add_powers` inspects about this many indices, and uses them while they are in cache.
_RUN = np.uint64(512)


@jit
def inspect_indices(
    indices: np.ndarray, indptr: np.ndarray, first: np.uint64, last: np.uint64
) -> tuple[int, int]:
    """Return the largest index in rows `first` up to `last`, and how many are out of order."""
    start = uint64(indptr[first])
    stop = uint64(indptr[last])
    if start == stop:
        return 0, 0
    # The rows are read as one, which vectorises, and the steps between rows are then taken off.
    largest = indices[start]
    descents = uint32(0)
    for p in range(start + _ONE, stop):
        largest = max(largest, indices[p])
        descents = uint32(descents + uint32(indices[p] <= indices[p - _ONE]))
    for i in range(first + _ONE, last):
        p = uint64(indptr[i])
        if uint64(indptr[i - _ONE]) < p < stop:
            descents = uint32(descents - uint32(indices[p] <= indices[p - _ONE]))
    return int(largest), int(descents)


@jit
def may_repeat_index(indices: np.ndarray, indptr: np.ndarray, last_row: np.ndarray) -> bool:
    """Whether a row has two indices that agree modulo `len(last_row)`, a power of two."""
    mask = uint64(len(last_row) - 1)
    repeats = 0
    for i in range(1, len(indptr)):
        for p in range(uint64(indptr[i - 1]), uint64(indptr[i])):
            prefetch(indices, p + STREAM_AHEAD)
            cell = indices[p] & mask
            repeats += last_row[cell] == uint32(i)  # Counting keeps the loop free of branches.
            last_row[cell] = i
    return repeats > 0


@jit_step
def starts_of_copy(indptr: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """The `indptr` of a copy of the chosen rows."""
    starts = empty(len(chosen) + 1, np.int64)
    starts[0] = 0
    for r in range(len(chosen)):
        if not 0 <= chosen[r] < len(indptr) - 1:
            raise IndexError("A chosen row is out of range.")
        starts[r + 1] = starts[r] + indptr[chosen[r] + 1] - indptr[chosen[r]]
    return starts


@jit_inline
def prefetch_row(rows: tuple, chosen: np.ndarray, r: int) -> None:
    """The chosen rows lie far apart, so each is fetched while earlier ones are read."""
    data, indices, indptr = rows
    last = len(chosen) - 1
    prefetch(indptr, chosen[r + 16 if r + 16 < last else last])
    soon = chosen[r + 6 if r + 6 < last else last]
    for p in range(uint64(indptr[soon]), uint64(indptr[soon + 1] + 7), uint64(8)):
        prefetch(data, p)
        prefetch(indices, p)


@jit
def copy_rows(rows: tuple, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The CSR arrays of the chosen rows of those."""
    data, indices, indptr = rows
    starts = starts_of_copy(indptr, chosen)
    new_data = empty(starts[-1], data.dtype)
    new_indices = empty(starts[-1], np.uint32)
    q = uint64(0)
    for r in range(len(chosen)):
        prefetch_row(rows, chosen, r)
        for p in range(uint64(indptr[chosen[r]]), uint64(indptr[chosen[r] + 1])):
            new_data[q] = data[p]
            new_indices[q] = indices[p]
            q += _ONE
    return new_data, new_indices, starts


@jit
def keep_entries(
    data: np.ndarray,
    slots: np.ndarray,
    indptr: np.ndarray,
    new_data: np.ndarray,
    new_indptr: np.ndarray,
) -> None:
    """Drop the entries whose slot is negative. `slots` is packed in place."""
    q = uint64(0)
    new_indptr[0] = 0
    for i in range(1, len(indptr)):
        for p in range(uint64(indptr[i - 1]), uint64(indptr[i])):
            # Without a branch: a dropped entry is written too, and the next one overwrites it.
            slot = slots[p]
            new_data[q] = data[p]
            slots[q] = slot
            q += uint64(slot >= 0)
        new_indptr[i] = q


@jit
def look_up(
    keys: np.ndarray,
    table: np.ndarray,
    known: np.ndarray,
    may_add: bool,
    slots: np.ndarray,
) -> int:
    """Find each key's position in `known` through an open-addressing table of positions.

    A new key gets -1 or, if `may_add`, the next position. Returns how many were added.
    """
    mask = uint64(len(table) - 1)
    added = 0
    for p in range(len(keys)):
        key = keys[p]
        cell = (uint64(key) * GOLDEN >> uint64(32)) & mask
        while table[cell] >= 0 and known[uint64(table[cell])] != key:
            cell = (cell + uint64(1)) & mask
        if may_add and table[cell] < 0:
            table[cell] = added
            known[added] = key
            added += 1
        slots[p] = table[cell]
    return added


@jit_strict
def add_powers(
    data: np.ndarray,
    indices: np.ndarray,
    indptr: np.ndarray,
    weights: np.ndarray,
    total: float,
    sums: np.ndarray,
) -> tuple[int, int]:
    """With s = weights / total, add each column's Σ s x and Σ s x² to its two cells of `sums`.

    This loop alone may be given unchecked indices. It returns what `inspect_indices` would, and
    stops at an index that is too large. Rows of zero weight are read too, so no NaN goes unseen.
    """
    i = uint64(0)
    n_rows = uint64(len(weights))
    largest = 0
    descents = 0
    while i < n_rows:
        # Rows of equal weight run as one loop: short rows would each cost a missed branch.
        first = i
        p = uint64(indptr[i])
        while i < n_rows and weights[i] == weights[first] and uint64(indptr[i]) - p < _RUN:
            i += _ONE

        # Check the run's indices before any of them is used.
        run_largest, run_descents = inspect_indices(indices, indptr, first, i)
        largest = max(largest, run_largest)
        descents += run_descents
        if 2 * largest >= len(sums):
            break

        # Add eight entries at a time while there are more to fetch ahead, and then the rest.
        share = weights[first] / total
        stop = uint64(indptr[i])
        while p + uint64(8) <= stop and p + uint64(8) + _CELLS_AHEAD <= uint64(len(indices)):
            prefetch(data, p + STREAM_AHEAD)
            prefetch(indices, p + _RUN + _RUN)
            for k in range(8):
                q = p + uint64(k)
                prefetch(sums, uint64(indices[q + _CELLS_AHEAD]) << _ONE)
                cell = uint64(indices[q]) << _ONE
                x = np.float64(data[q])
                store(sums, cell, add_scaled(_load_pair(sums, cell), share * x, pair(1.0, x)))
            p += uint64(8)
        for q in range(p, stop):
            cell = uint64(indices[q]) << _ONE
            x = np.float64(data[q])
            store(sums, cell, add_scaled(_load_pair(sums, cell), share * x, pair(1.0, x)))
    return largest, descents


@jit_inline
def fingerprint_row(rows: tuple, i: int) -> tuple[np.uint64, float]:
    """Return a hash of the row's non-zeros, 0 for none, and its projection on a fixed line."""
    data, indices, indptr = rows
    row_hash = uint64(0)
    projection = 0.0
    for p in range(uint64(indptr[i]), uint64(indptr[i + 1])):
        value = np.float64(data[p])
        # The column's hash, read as a number from -1 to 1, is its entry of the line.
        code = (uint64(indices[p]) + uint64(1)) * GOLDEN
        code = (code ^ (code >> uint64(32))) * MIXER
        projection += value * (np.int64(code) * 2.0**-63)
        code ^= np.float64(value).view(np.uint64)
        code = (code ^ (code >> uint64(32))) * MIXER
        code = (code ^ (code >> uint64(32))) * MIXER
        # A sum ignores the entries' order. A stored zero adds nothing, without a branch.
        row_hash += (code ^ (code >> uint64(32))) * uint64(value != 0.0)
    return row_hash, abs(projection)


@jit_strict
def fingerprint(rows: tuple, hashes: np.ndarray, projections: np.ndarray) -> None:
    for i in range(len(hashes)):
        hashes[i], projections[i] = fingerprint_row(rows, i)


@jit_strict
def multiply_vector(
    data: np.ndarray,
    indices: np.ndarray,
    indptr: np.ndarray,
    vector: np.ndarray,
    offset: float,
    out: np.ndarray,
) -> None:
    """out = X vector - offset, rounded exactly as a column of `multiply_panel` is."""
    for i in range(len(out)):
        p = uint64(indptr[i])
        stop = uint64(indptr[i + 1])
        total = -offset
        while p + uint64(4) <= stop:
            prefetch(data, p + STREAM_AHEAD)
            prefetch(indices, p + STREAM_AHEAD)
            for k in range(4):
                total = add_scaled(total, data[p + uint64(k)], vector[indices[p + uint64(k)]])
            p += uint64(4)
        if p < stop:
            # Padding the last entries with zeros spares a branch that would often be missed.
            for k in range(3):
                q = min(p + uint64(k), stop - _ONE)
                total = add_scaled(total, data[q] * (q == p + uint64(k)), vector[indices[q]])
        out[i] = total


@jit_strict
def add_dense_powers(
    array: np.ndarray, weights: np.ndarray, total: float, first: np.ndarray, second: np.ndarray
) -> None:
    """With s = weights / total, add each column's Σ s x to `first` and its Σ s x² to `second`."""
    step = (len(array) + 3) // 4
    last = len(array) - 1
    for a in range(step):
        # Four distant rows share the sums' loads and stores, and are fetched side by side.
        b = min(a + step, last)
        c = min(a + 2 * step, last)
        d = min(a + 3 * step, last)
        # Past the end, the last row stands in with no weight.
        s_a = weights[a] / total
        s_b = weights[b] / total if a + step <= last else 0.0
        s_c = weights[c] / total if a + 2 * step <= last else 0.0
        s_d = weights[d] / total if a + 3 * step <= last else 0.0
        for j in range(array.shape[1]):
            x_a = array[a, j]
            x_b = array[b, j]
            x_c = array[c, j]
            x_d = array[d, j]
            first[j] += (s_a * x_a + s_b * x_b) + (s_c * x_c + s_d * x_d)
            second[j] += (s_a * x_a * x_a + s_b * x_b * x_b) + (s_c * x_c * x_c + s_d * x_d * x_d)
