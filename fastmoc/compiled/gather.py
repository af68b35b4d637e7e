"""Loops that take rows into a solve, and its weights out again."""

import numpy as np
from numba import uint64

from fastmoc.compiled.arrays import empty, zeros
from fastmoc.compiled.jit import jit, jit_strict
from fastmoc.compiled.order import BY_VALUE, quantile
from fastmoc.compiled.rows import prefetch_row, starts_of_copy
from fastmoc.compiled.vectors import bits_above, loader, lowest_bit

_MARKS_PER_LOAD = 64
_load_marks = loader(_MARKS_PER_LOAD)
# Half the last digit of a float32, in the bits of a float64.
_HALF_DIGIT = 2**28
_ONE = np.uint64(1)


@jit_strict
def gather(
    rows: tuple,
    chosen: np.ndarray,
    scale: np.ndarray,
    mean: np.ndarray,
    mean_square: float,
    n_centred: int,
    like: np.ndarray,
) -> tuple:
    """Copy the chosen rows of those CSR arrays, scaled and in the type of `like`.

    Returns the copy's CSR arrays, over the slots that it uses, and those rising slots. Then come
    each row's c, m'x and r'r, as in `Whitened`, and Σ r'r before it cancels.
    """
    data, indices, indptr = rows
    n_rows = len(chosen)
    starts = starts_of_copy(indptr, chosen)
    values = empty(starts[-1], like.dtype)
    columns = empty(starts[-1], np.uint32)
    is_used = zeros(len(scale) + _MARKS_PER_LOAD, np.uint8)
    centring = empty(n_rows, np.float64)
    along_mean = empty(n_rows, np.float64)
    squares = empty(n_rows, np.float64)
    before_cancelling = 0.0

    # Scale the entries.
    q = uint64(0)
    for r in range(n_rows):
        prefetch_row(rows, chosen, r)
        along = 0.0
        square = 0.0
        for p in range(uint64(indptr[chosen[r]]), uint64(indptr[chosen[r] + 1])):
            slot = indices[p]
            value = data[p] * scale[slot]
            along += value * mean[slot]
            square += value * value
            values[q] = value
            columns[q] = slot
            is_used[slot] = 1
            q += _ONE

        # Centre the square: r'r = x'x + m'm - 2 m'x.
        centring[r] = 1.0 if r < n_centred else 0.0
        along_mean[r] = along
        square += centring[r] * mean_square
        before_cancelling += square
        square -= 2 * centring[r] * along
        squares[r] = 0.0 if square < 0.0 else square

    # Number the slots that are in use, and move the entries to those columns.
    slots = empty(len(values) if len(values) < len(scale) else len(scale), np.uint32)
    column_of_slot = empty(len(scale), np.uint32)
    count = 0
    for first in range(0, len(scale), _MARKS_PER_LOAD):
        bits = bits_above(_load_marks(is_used, first), 0)
        while bits:
            slots[count] = first + lowest_bit(bits)
            column_of_slot[slots[count]] = count
            count += 1
            bits &= bits - 1
    for p in range(uint64(len(columns))):
        columns[p] = column_of_slot[columns[p]]
    copy = values, columns, starts
    return copy, slots[:count], centring, along_mean, squares, before_cancelling


@jit
def project(
    products: np.ndarray,
    centring: np.ndarray,
    mean_along_factors: np.ndarray,
    inverse_root: np.ndarray,
    dense: np.ndarray,
    squares: np.ndarray,
) -> None:
    """From each row's F'x, write its G'r to `dense`, and take ‖G'r‖² off its square."""
    rank = len(inverse_root)
    line = empty(rank, np.float64)
    for r in range(len(products)):
        for c in range(rank):
            line[c] = 0.0
        for k in range(rank):
            centred = products[r, k] - centring[r] * mean_along_factors[k]
            for c in range(rank):
                line[c] += centred * inverse_root[k, c]
        square = squares[r]
        for c in range(rank):
            dense[r, c] = line[c]
            square -= line[c] * line[c]
        squares[r] = 0.0 if square < 0.0 else square


@jit_strict
def extract_weights(
    scaled: np.ndarray,
    slots: np.ndarray,
    scale: np.ndarray,
    mean: np.ndarray,
    diagonal: np.ndarray,
    droppable: float,
    rounds: bool,
) -> tuple[np.ndarray, np.ndarray, float]:
    """Return the slots and values of the weights that are kept, and their product with the mean.

    The smallest are dropped, up to a total of `droppable` in w'Sw, and so is any that is zero.
    `diagonal` is that of S, or empty if it is all ones. With `rounds`, a value keeps only the
    digits of a float32.
    """
    sizes = empty(len(scaled), np.float64)
    spare = empty(len(scaled), np.float64)
    for j in range(len(scaled)):
        size = scaled[j] * scaled[j] * (diagonal[slots[j]] if len(diagonal) else 1.0)
        sizes[j] = spare[j] = abs(size)  # Even a NaN must have no sign.
    least = quantile(spare, droppable, BY_VALUE) if droppable and len(sizes) else 0.0
    count = 0
    for j in range(len(scaled)):
        count += (sizes[j] >= least) & (scaled[j] != 0.0)

    # A weight is written whether it is kept or not, so there is room for one more.
    kept = empty(count + 1, np.uint32)
    values = empty(count + 1, np.float64)
    along_mean = 0.0
    count = 0
    for j in range(len(scaled)):
        is_kept = (sizes[j] >= least) & (scaled[j] != 0.0)
        value = scaled[j] * scale[slots[j]]
        if rounds:
            bits = np.float64(value).view(np.int64)
            value = np.int64((bits + _HALF_DIGIT) & -2 * _HALF_DIGIT).view(np.float64)
        kept[count] = slots[j]
        values[count] = value
        along_mean += scaled[j] * mean[slots[j]] if is_kept else 0.0
        count += is_kept
    return kept[:count], values[:count], along_mean
