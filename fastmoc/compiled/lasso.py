"""Loops that choose an L1 penalty's working set of features, and that prepare its solves."""

import numpy as np
from numba import uint64

from fastmoc.compiled.arrays import empty, zeros
from fastmoc.compiled.jit import jit, jit_strict
from fastmoc.compiled.vectors import any_positive, get_line, maximum, set_line, zero_vector


@jit_strict
def find_pulls(
    rows: tuple,
    row_slots: np.ndarray,
    duals: np.ndarray,
    whitener: tuple,
    coefs: np.ndarray,
    floor: float,
    active: np.ndarray,
    lanes: tuple,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """List the slots that are `active`, or whose pull is above `floor` in some lane.

    A pull is X'a less the factors and the mean times `coefs`. The CSR arrays `rows` are over the
    `row_slots`. Returns the slots, their scaled pulls, and each one's largest unscaled size.
    """
    values, columns, starts = rows
    scale, mean, factor_row, factors = whitener
    zero = zero_vector(duals, lanes)
    # Sum X'a over the rows' own columns. The first line stays zero, for all the other slots.
    sums = zeros((len(row_slots) + 1, len(lanes)), np.float64)
    for i in range(len(duals)):
        dual = get_line(duals, i, zero)
        if any_positive(maximum(dual, zero - dual)):
            for p in range(uint64(starts[i]), uint64(starts[i + 1])):
                line = columns[p] + 1
                set_line(sums, line, get_line(sums, line, zero) + values[p] * dual)
    lines = zeros(len(scale), np.uint32)
    for column in range(len(row_slots)):
        lines[row_slots[column]] = column + 1
    is_active = zeros(len(scale), np.uint8)
    for j in active:
        is_active[j] = 1

    # The mean and the factors pull on every slot, even one that no row has.
    slots = empty(len(scale), np.int64)
    pulls = empty((len(scale), len(lanes)), np.float64)
    count = 0
    rank = factors.shape[1]
    along_mean = get_line(coefs, rank, zero)
    for j in range(uint64(len(scale))):
        pull = get_line(sums, lines[j], zero) - mean[j] * along_mean
        if factor_row[j] >= 0:
            # Two sums take turns, so that no subtraction waits for the one before it.
            other = zero
            for c in range(uint64(rank)):
                loading = factors[uint64(factor_row[j]), c]
                pull, other = other, pull - loading * get_line(coefs, c, zero)
            pull = pull + other
        slots[count] = j
        set_line(pulls, count, pull)
        count += is_active[j] | any_positive(maximum(pull, zero - pull) - floor * scale[j])

    sizes = empty(count, np.float64)
    for place in range(count):
        largest = 0.0
        for lane in range(len(lanes)):
            size = abs(pulls[place, lane])
            largest = size if size > largest else largest
        sizes[place] = largest / scale[slots[place]]
    return slots[:count], pulls[:count], sizes


@jit_strict
def gather_with_units(
    rows: tuple, width: int, kept: np.ndarray, scale: np.ndarray, mean: np.ndarray
) -> tuple:
    """Copy those CSR arrays over the `kept` columns, and add a row for each of those.

    Returns the copy's CSR arrays, its scaled values x, and each row's m'x and x'x. The added rows
    are unit vectors once they are scaled. `scale` and `mean` are over the kept columns.
    """
    data, indices, indptr = rows
    n_rows = len(indptr) - 1
    places = zeros(width, np.uint32)  # One more than a kept column's position.
    for place in range(len(kept)):
        places[kept[place]] = place + 1

    # Which entries stay cannot be predicted, so each is copied and then counted without a branch.
    plain = empty(len(data) + len(kept), np.float64)
    columns = empty(len(plain), np.uint32)
    starts = zeros(n_rows + len(kept) + 1, np.int64)
    count = uint64(0)
    for i in range(n_rows):
        for p in range(uint64(indptr[i]), uint64(indptr[i + 1])):
            place = places[indices[p]]
            plain[count] = data[p]
            columns[count] = place - 1
            count += uint64(place > 0)
        starts[i + 1] = count
    for place in range(len(kept)):
        plain[count] = 1 / scale[place]
        columns[count] = place
        count += uint64(1)
        starts[n_rows + place + 1] = count

    values = empty(starts[-1], np.float64)
    along_mean = empty(len(starts) - 1, np.float64)
    squares = empty(len(starts) - 1, np.float64)
    for i in range(len(squares)):
        along = 0.0
        square = 0.0
        for p in range(uint64(starts[i]), uint64(starts[i + 1])):
            value = plain[p] * scale[columns[p]]
            values[p] = value
            along += value * mean[columns[p]]
            square += value * value
        along_mean[i] = along
        squares[i] = square
    return (plain[: starts[-1]], columns[: starts[-1]], starts), values, along_mean, squares


@jit
def add_products(
    rows: tuple, weights: np.ndarray, dense: np.ndarray, cross: np.ndarray, gram: np.ndarray
) -> None:
    """With X those CSR arrays and W the weights, cross += X'W dense and gram += X'WX."""
    values, columns, starts = rows
    for i in range(len(weights)):
        entries = range(uint64(starts[i]), uint64(starts[i + 1]))
        for p in entries:
            value = weights[i] * values[p]
            j = columns[p]
            for c in range(dense.shape[1]):
                cross[j, c] += value * dense[i, c]
            for q in entries:
                gram[j, columns[q]] += value * values[q]
