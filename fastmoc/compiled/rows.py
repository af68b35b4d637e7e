"""Scalar loops over CSR and dense rows.

Positions are cast to unsigned integers, which spares Numba's test for a negative index.
"""

import numpy as np
from numba import uint64

from fastmoc.compiled.jit import jit, jit_strict
from fastmoc.compiled.vectors import add_scaled, loader, pair, store

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_MIXER = np.uint64(0xD6E8FEB86659FD93)
_load_pair = loader(2)


@jit
def inspect_entries(
    data: np.ndarray, indices: np.ndarray, indptr: np.ndarray
) -> tuple[int, int, bool]:
    """Return the largest index, the number of indices out of order, and whether all is finite."""
    start, stop = uint64(indptr[0]), uint64(indptr[-1])
    if start == stop:
        return 0, 0, True
    one = uint64(1)
    largest, descents, zero = indices[start], 0, 0.0
    for p in range(start + one, stop):
        largest = max(largest, indices[p])
        descents += indices[p] <= indices[p - one]
    for i in range(1, len(indptr) - 1):
        p = uint64(indptr[i])
        if indptr[i - 1] < indptr[i] and p < stop:
            descents -= indices[p] <= indices[p - one]
    for p in range(start, stop):
        zero += data[p] * 0.0
    return int(largest), descents, zero == 0.0


@jit
def may_repeat_index(indices: np.ndarray, indptr: np.ndarray, last_row: np.ndarray) -> bool:
    """Whether a row has two indices that agree modulo `len(last_row)`, a power of two."""
    mask = uint64(len(last_row) - 1)
    repeats = 0
    for i in range(1, len(indptr)):
        for p in range(uint64(indptr[i - 1]), uint64(indptr[i])):
            repeats += last_row[indices[p] & mask] == i
            last_row[indices[p] & mask] = i
    return repeats > 0


@jit
def copy_rows(
    data: np.ndarray,
    indices: np.ndarray,
    indptr: np.ndarray,
    chosen: np.ndarray,
    new_data: np.ndarray,
    new_indices: np.ndarray,
) -> None:
    q = uint64(0)
    for i in chosen:
        for p in range(uint64(indptr[i]), uint64(indptr[i + 1])):
            new_data[q], new_indices[q] = data[p], indices[p]
            q += uint64(1)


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
            slot = slots[p]
            new_data[q], slots[q] = data[p], slot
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
        cell = (uint64(key) * _GOLDEN >> uint64(32)) & mask
        while table[cell] >= 0 and known[uint64(table[cell])] != key:
            cell = (cell + uint64(1)) & mask
        if may_add and table[cell] < 0:
            table[cell], known[added] = added, key
            added += 1
        slots[p] = table[cell]
    return added


@jit
def add_powers(
    data: np.ndarray, indices: np.ndarray, indptr: np.ndarray, weights: np.ndarray, sums: np.ndarray
) -> None:
    """Add each column's Σ s x and Σ s x² to its two adjacent cells of `sums`."""
    i = 0
    while i < len(weights):
        # Rows of equal weight run as one loop: short rows would each cost a missed branch.
        weight, start = weights[i], uint64(indptr[i])
        i += 1
        while i < len(weights) and weights[i] == weight:
            i += 1
        if weight != 0.0:
            for p in range(start, uint64(indptr[i])):
                cell, value = uint64(indices[p]) << uint64(1), np.float64(data[p])
                store(
                    sums, cell, add_scaled(_load_pair(sums, cell), weight * value, pair(1.0, value))
                )


@jit_strict
def fingerprint(
    data: np.ndarray,
    indices: np.ndarray,
    indptr: np.ndarray,
    identities: np.ndarray,
    positions: np.ndarray,
) -> None:
    """Give each row a hash of its non-zeros, and its projection on a fixed direction."""
    for i in range(len(identities)):
        identity, position = uint64(0), 0.0
        for p in range(uint64(indptr[i]), uint64(indptr[i + 1])):
            value = np.float64(data[p])
            code = (uint64(indices[p]) + uint64(1)) * _GOLDEN
            code = (code ^ (code >> uint64(32))) * _MIXER
            position += value * (np.int64(code) * 2.0**-63)
            code ^= np.float64(value).view(np.uint64)
            code = (code ^ (code >> uint64(32))) * _MIXER
            code = (code ^ (code >> uint64(32))) * _MIXER
            identity += (code ^ (code >> uint64(32))) * uint64(value != 0.0)
        identities[i], positions[i] = identity, abs(position)


@jit_strict
def multiply_vector(
    data: np.ndarray,
    indices: np.ndarray,
    indptr: np.ndarray,
    vector: np.ndarray,
    offset: float,
    out: np.ndarray,
) -> None:
    """out = X vector - offset."""
    for i in range(len(out)):
        total = -offset
        for p in range(uint64(indptr[i]), uint64(indptr[i + 1])):
            total += data[p] * vector[indices[p]]
        out[i] = total


@jit
def add_sparse_product(
    data: np.ndarray,
    indices: np.ndarray,
    indptr: np.ndarray,
    right_data: np.ndarray,
    right_indices: np.ndarray,
    right_indptr: np.ndarray,
    out: np.ndarray,
) -> None:
    """out += X W, for a sparse W."""
    for i in range(len(out)):
        row = out[i]
        for p in range(uint64(indptr[i]), uint64(indptr[i + 1])):
            j, value = indices[p], data[p]
            for q in range(uint64(right_indptr[j]), uint64(right_indptr[j + 1])):
                row[right_indices[q]] += value * right_data[q]


@jit
def add_dense_powers(
    array: np.ndarray, weights: np.ndarray, first: np.ndarray, second: np.ndarray
) -> None:
    """Add each column's Σ s x to `first`, and its Σ s x² to `second`."""
    for i in range(len(weights)):
        row, weight = array[i], weights[i]
        if weight != 0.0:
            for j in range(len(row)):
                value = np.float64(row[j])
                first[j] += weight * value
                second[j] += weight * value * value


@jit
def multiply_dense(array: np.ndarray, vector: np.ndarray, offset: float, out: np.ndarray) -> None:
    """out = X vector - offset. BLAS would sum float32 rows in float32, or need a copy of them."""
    for i in range(len(out)):
        row, total = array[i], 0.0
        for j in range(len(vector)):
            total += row[j] * vector[j]
        out[i] = total - offset
