"""Loops that find near-copies among a label's rows."""

from typing import Any

import numpy as np
from numba import types, uint64

from fastmoc.compiled.arrays import empty, zeros
from fastmoc.compiled.jit import intrinsic, jit, jit_fast_step, jit_inline
from fastmoc.compiled.order import sort_by
from fastmoc.compiled.rows import GOLDEN, prefetch_row
from fastmoc.compiled.vectors import loader, store

# A sketch is a row's product with this many random directions, and its signature is their signs.
SKETCH_SIZE = 64
# Each column's entries of those directions are a window of one short array, which stays in cache.
_WINDOW_BITS = 12
DIRECTIONS = np.random.RandomState(0).normal(size=2**_WINDOW_BITS + SKETCH_SIZE).astype(np.float32)
# The squared sine of the largest angle that rounding gives to three rows on a line.
_OFF_LINE = 1e-6
# The `_distance` that rounding gives to equal rows whose entries are in another order.
_SAME = 1e-9
_ALL_BITS = ~np.uint64(0)
# A search packs a count of bits above a row's number, so that one vectorised `max` or `min` finds
# the best row. This takes the number out again.
_ROW_BITS = 0xFFFFFFFF
_load = loader(SKETCH_SIZE)


@intrinsic
def _count_bits(_typing: Any, value: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.ctpop(args[0])

    return types.int64(types.uint64), generate


@jit_inline
def _direction(directions: np.ndarray, index: int) -> Any:
    return _load(directions, uint64(index) * GOLDEN >> uint64(64 - _WINDOW_BITS))


@jit
def sketch(
    rows: tuple, chosen: np.ndarray, scale: np.ndarray, directions: np.ndarray, n_centred: int
) -> tuple[np.ndarray, np.ndarray, float]:
    """Sketch the chosen rows of those CSR arrays, scaled, about the mean of the first `n_centred`.

    Returns the sketches, with a spare line for that mean, their signatures, and the reciprocal of
    those rows' dimension. That is shown by rows half their list apart: the cosine of two unrelated
    rows has that variance. Only acute pairs count, since centring makes obtuse ones.
    """
    data, indices, indptr = rows
    n_rows = len(chosen)
    sketches = zeros((n_rows + 1, SKETCH_SIZE), np.float32)
    signatures = empty(n_rows, np.uint64)
    spare = n_rows * SKETCH_SIZE
    # Project the rows, and sum their mean in the spare line.
    for r in range(n_rows):
        prefetch_row(rows, chosen, r)
        total = _load(sketches, r * SKETCH_SIZE)
        for p in range(uint64(indptr[chosen[r]]), uint64(indptr[chosen[r] + 1])):
            total = total + data[p] * scale[indices[p]] * _direction(directions, indices[p])
        store(sketches, r * SKETCH_SIZE, total)
        if r < n_centred:
            store(sketches, spare, _load(sketches, spare) + 1 / n_centred * total)

    # Centre the sketches, and take their signs.
    for r in range(n_rows):
        signature = uint64(0)
        for c in range(SKETCH_SIZE):
            sketches[r, c] -= sketches[n_rows, c]
            signature |= uint64(sketches[r, c] > 0) << uint64(c)
        signatures[r] = signature

    # Average the squared cosines of distant rows.
    variance = 0.0
    for a in range(n_centred // 2):
        b = a + n_centred // 2
        product = square_a = square_b = np.float32(0)
        for c in range(SKETCH_SIZE):
            product += sketches[a, c] * sketches[b, c]
            square_a += sketches[a, c] * sketches[a, c]
            square_b += sketches[b, c] * sketches[b, c]
        if product > 0:
            variance += 4 / n_centred * np.float64(product / square_a * (product / square_b))
    return sketches, signatures, variance


@jit
def sketch_columns(
    columns: tuple,
    slots: np.ndarray,
    scale: np.ndarray,
    mean: np.ndarray,
    roots: np.ndarray,
    directions: np.ndarray,
    sketches: np.ndarray,
    signatures: np.ndarray,
) -> None:
    """Sketch those scaled columns about `mean`, with each row multiplied by its entry of `roots`.

    `columns` are the CSR arrays of the transpose.
    """
    values, rows, starts = columns
    of_ones = 0.0 * _load(directions, 0)
    for i in range(uint64(len(roots))):
        of_ones = of_ones + roots[i] * _direction(directions, i)
    for r, j in enumerate(slots):
        total = -mean[j] * of_ones
        for p in range(uint64(starts[j]), uint64(starts[j + 1])):
            total = total + values[p] * scale[j] * roots[rows[p]] * _direction(directions, rows[p])
        store(sketches, r * SKETCH_SIZE, total)
        signature = uint64(0)
        for c in range(SKETCH_SIZE):
            signature |= uint64(sketches[r, c] > 0) << uint64(c)
        signatures[r] = signature


@jit_inline
def are_parallel(sketches: np.ndarray, signatures: np.ndarray, a: int, b: int, near: float) -> bool:
    """Whether the size of two sketches' cosine is above `near`, which is 0.8 or more."""
    # Unrelated sketches differ in about half of their signs, which is quick to see.
    differing = _count_bits(signatures[a] ^ signatures[b])
    if abs(differing - SKETCH_SIZE // 2) < SKETCH_SIZE // 8:
        return False
    product = square_a = square_b = 0.0
    for c in range(SKETCH_SIZE):
        x = np.float64(sketches[a, c])
        y = np.float64(sketches[b, c])
        product += x * y
        square_a += x * x
        square_b += y * y
    return product * product > near * near * square_a * square_b


@jit_inline
def first_of_group(parents: np.ndarray, row: int) -> int:
    while parents[row] != row:
        parents[row] = parents[parents[row]]
        row = parents[row]
    return row


@jit_fast_step
def _distance(sketches: np.ndarray, a: int, b: int) -> np.float32:
    """Two sketches' squared distance, over the sum of their squared norms."""
    apart = norms = np.float32(0)
    for c in range(SKETCH_SIZE):
        step = sketches[a, c] - sketches[b, c]
        apart += step * step
        norms += sketches[a, c] * sketches[a, c] + sketches[b, c] * sketches[b, c]
    return apart / norms if norms else np.float32(0)


@jit
def find_nearest(
    sketches: np.ndarray,
    signatures: np.ndarray,
    repeats: np.ndarray,
    probes: np.ndarray,
    distance: float,
    nearest: np.ndarray,
    twins: np.ndarray,
) -> None:
    """Write each probe's likeliest neighbour if it is within `distance`, and otherwise -1.

    Ties go to the last row. If that equals the probe, `twins` gets the `repeats` of all such rows.
    """
    for place, probe in enumerate(probes):
        best = -1
        for other in range(len(signatures)):
            agreeing = _count_bits(~(signatures[probe] ^ signatures[other]))
            packed = agreeing << 32 | other
            best = max(best, packed if other != probe else -1)
        row = best & _ROW_BITS
        found = _distance(sketches, probe, row) if best >= 0 else np.float32(np.inf)
        nearest[place] = row if found < distance else -1
        if found < _SAME:
            total = 0.0
            for other in range(len(signatures)):
                total += repeats[other] if signatures[other] == signatures[probe] else 0.0
            twins[place] = total - repeats[probe]


@jit
def number_near_copies(
    sketches: np.ndarray, signatures: np.ndarray, reach: int, distance: float, largest: int
) -> tuple[np.ndarray, int]:
    """Number the rows as they occur, with one number for those within `distance`, and count them.

    A row meets the `reach` rows before it. A group past `largest` rows falls apart.
    """
    n_rows = len(signatures)
    parents = empty(n_rows, np.int64)
    order = empty(n_rows, np.int32)
    keys = empty(n_rows, np.uint32)
    in_order = empty(n_rows, np.uint64)
    for row in range(n_rows):
        parents[row] = row

    # Among many rows, near-copies also meet when sorted by each quarter of their signatures.
    for quarter in range(-1, 4 if reach < n_rows else 0):
        for row in range(n_rows):
            order[row] = row
        if quarter >= 0:
            for row in range(n_rows):
                keys[row] = signatures[row] >> uint64(16 * quarter) & uint64(0xFFFF)
            sort_by(keys, order)
        for place in range(n_rows):
            in_order[place] = signatures[order[place]]

        # Join each row to the likeliest of those before it.
        for place in range(1, n_rows):
            best = SKETCH_SIZE << 40
            for other in range(uint64(place - reach if place > reach else 0), uint64(place)):
                packed = _count_bits(in_order[place] ^ in_order[other]) << 32 | np.int64(other)
                best = packed if packed < best else best
            a = np.int64(order[place])
            b = np.int64(order[best & _ROW_BITS])
            if _distance(sketches, a, b) < distance:
                a = first_of_group(parents, a)
                b = first_of_group(parents, b)
                parents[a if a > b else b] = b if a > b else a

    # Replace each row's parent by its group's number.
    sizes = zeros(n_rows, np.uint32)
    for row in range(n_rows):
        parents[row] = parents[parents[row]]
        sizes[parents[row]] += 1
    n_groups = 0
    for row in range(n_rows):
        if parents[row] == row or sizes[parents[row]] > largest:
            parents[row] = n_groups
            n_groups += 1
        else:
            parents[row] = parents[parents[row]]
    return parents, n_groups


@jit
def find_ends(sketches: np.ndarray, row: int, candidates: np.ndarray) -> tuple[int, int]:
    """Return two candidates that the row lies between, or -1 twice.

    Seen from the row they lie in opposite directions, so their signs differ in every place.
    """
    size = 16
    while size < 4 * len(candidates):
        size *= 2
    table = empty(size, np.int64)
    for each in range(size):
        table[each] = -1
    signatures = empty(size, np.uint64)
    for a in candidates:
        signature = uint64(0)
        for c in range(SKETCH_SIZE):
            signature |= uint64(sketches[a, c] > sketches[row, c]) << uint64(c)
        if not signature:
            continue
        # A signature and its opposite hash to the same cell.
        opposite = signature ^ _ALL_BITS
        cell = np.int64(min(signature, opposite) * GOLDEN >> uint64(33)) & (size - 1)
        # In few dimensions many directions share their signs, so the search is cut short.
        for _ in range(8):
            b = table[cell]
            if b < 0:
                table[cell] = a
                signatures[cell] = signature
                break
            if signatures[cell] == opposite:
                product = square_a = square_b = 0.0
                for c in range(SKETCH_SIZE):
                    to_a = np.float64(sketches[a, c] - sketches[row, c])
                    to_b = np.float64(sketches[b, c] - sketches[row, c])
                    square_a += to_a * to_a
                    square_b += to_b * to_b
                    product += to_a * to_b
                if product * product > (1 - _OFF_LINE) * square_a * square_b:
                    return a, b
            cell = (cell + 1) & (size - 1)
    return -1, -1
