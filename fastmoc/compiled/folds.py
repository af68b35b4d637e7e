"""Loops that find near-copies among a label's rows, and solve again without each fold."""

from typing import Any

import numpy as np
from numba import types, uint64

from fastmoc.compiled.descent import (
    CURVATURE,
    SHARE,
    SOFTNESS,
    TARGET,
    UPPER,
    _add_row,
    _margin,
    descend,
    restore_sum,
)
from fastmoc.compiled.jit import intrinsic, jit, jit_inline
from fastmoc.compiled.vectors import add_scaled, loader, store

# In place of a fold: a row that is in every refit, and one that is in none.
NEVER_HELD_OUT, IDLE = -1, -2

# A sketch is a row's product with this many random directions, and its signature is their signs.
SKETCH_SIZE = 64
# Each column's entries of those directions are a window of one short array, which stays in cache.
_WINDOW_BITS = 12
DIRECTIONS = np.random.RandomState(0).normal(size=2**_WINDOW_BITS + SKETCH_SIZE).astype(np.float32)
GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_load = loader(SKETCH_SIZE)


@intrinsic
def _count_bits(_typing: Any, value: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.ctpop(args[0])

    return types.int64(types.uint64), generate


@jit
def sketch(
    data: np.ndarray,
    indices: np.ndarray,
    indptr: np.ndarray,
    slots: np.ndarray,
    chosen: np.ndarray,
    directions: np.ndarray,
    sketches: np.ndarray,
    signatures: np.ndarray,
) -> float:
    """Sketch the chosen rows about their mean. `sketches` is zero, with a spare line for that.

    Returns the reciprocal of their dimension, as shown by rows half the list apart: the cosine of
    two unrelated rows has that variance. Only acute pairs count, since centring makes obtuse ones.
    """
    n_rows, spare = len(chosen), len(chosen) * SKETCH_SIZE
    for r in range(n_rows):
        total = _load(sketches, r * SKETCH_SIZE)
        for p in range(uint64(indptr[chosen[r]]), uint64(indptr[chosen[r] + 1])):
            window = uint64(slots[indices[p]]) * GOLDEN >> uint64(64 - _WINDOW_BITS)
            total = add_scaled(total, np.float32(data[p]), _load(directions, window))
        store(sketches, r * SKETCH_SIZE, total)
        store(sketches, spare, add_scaled(_load(sketches, spare), np.float32(1 / n_rows), total))
    for r in range(n_rows):
        signature = uint64(0)
        for c in range(SKETCH_SIZE):
            sketches[r, c] -= sketches[n_rows, c]
            signature |= uint64(sketches[r, c] > 0) << uint64(c)
        signatures[r] = signature
    variance = 0.0
    for a in range(n_rows // 2):
        b, product, first, second = a + n_rows // 2, np.float32(0), np.float32(0), np.float32(0)
        for c in range(SKETCH_SIZE):
            product += sketches[a, c] * sketches[b, c]
            first += sketches[a, c] * sketches[a, c]
            second += sketches[b, c] * sketches[b, c]
        if product > 0:
            variance += 4 / n_rows * np.float64(product / first * (product / second))
    return variance


@jit_inline
def _first_of_group(parents: np.ndarray, row: int) -> int:
    while parents[row] != row:
        parents[row] = parents[parents[row]]
        row = parents[row]
    return row


@jit
def link_near_copies(
    sketches: np.ndarray,
    signatures: np.ndarray,
    order: np.ndarray,
    reach: int,
    distance: float,
    parents: np.ndarray,
) -> None:
    """Join each row to the likeliest of the `reach` rows before it in `order`, if that is near.

    `signatures` are in that order. Near is a squared distance under `distance` times the sum of
    the two squared norms. Afterwards each row's parent is the first row of its group.
    """
    for place in range(1, len(order)):
        best = SKETCH_SIZE << 40
        for other in range(uint64(max(place - reach, 0)), uint64(place)):
            differing = _count_bits(signatures[place] ^ signatures[other])
            best = min(best, differing << 32 | np.int64(other))
        a, b = order[place], order[best & 0xFFFFFFFF]
        apart, norms = np.float32(0), np.float32(0)
        for c in range(SKETCH_SIZE):
            step = sketches[a, c] - sketches[b, c]
            apart += step * step
            norms += sketches[a, c] * sketches[a, c] + sketches[b, c] * sketches[b, c]
        if apart < distance * norms:
            a, b = _first_of_group(parents, a), _first_of_group(parents, b)
            parents[max(a, b)] = min(a, b)
    for row in range(len(parents)):
        parents[row] = parents[parents[row]]


@jit
def number_groups(parents: np.ndarray, sizes: np.ndarray, largest: int) -> None:
    """Replace each parent by its group's number. A group past `largest` rows falls apart."""
    n_groups = 0
    for row in range(len(parents)):
        if parents[row] == row or sizes[parents[row]] > largest:
            parents[row] = n_groups
            n_groups += 1
        else:
            parents[row] = parents[parents[row]]


@jit
def refit_folds(
    data: np.ndarray,
    indices: np.ndarray,
    indptr: np.ndarray,
    low_rank: np.ndarray,
    mean_square: float,
    squares: np.ndarray,
    terms: np.ndarray,
    dual: np.ndarray,
    variance: float,
    rho: float,
    folds: np.ndarray,
    n_folds: int,
    rescales: bool,
    tol: float,
    max_passes: int,
    seed: int,
    parts: np.ndarray,
    per_row: np.ndarray,
    order: np.ndarray,
    margins: np.ndarray,
) -> None:
    """Write each row's margin under the solution without its fold.

    `dual` solves the whole problem, with that `variance` and `rho`, and starts each descent. With
    `rescales`, each solution is scaled to that variance.
    `terms` is overwritten. The arrays from `parts` to `order` are scratch: `parts` is zero, with
    two lines that each hold a dense part and then a sparse part, and `per_row` has two lines.
    """
    n_rows, rank = len(dual), low_rank.shape[1] - 2
    whole, part, uppers, fold_dual = parts[0], parts[1], per_row[0], per_row[1]
    whole_dense, whole_sparse = whole[: rank + 2], whole[rank + 2 :]
    dense_part, sparse_part = part[: rank + 2], part[rank + 2 :]
    n_shared, stiffness, objective = 0, 0.0, -variance / 2
    for i in range(n_rows):
        uppers[i], terms[i, CURVATURE] = (
            terms[i, UPPER],
            max(squares[i] + terms[i, SOFTNESS], 1e-200),
        )
        n_shared += terms[i, SHARE] > 0.0
        stiffness += terms[i, SHARE] * squares[i]
        objective += dual[i] * (terms[i, TARGET] - terms[i, SOFTNESS] * dual[i] / 2)
        # Rounding must not decide whether a variable starts on its bound.
        if dual[i] > uppers[i] * (1 - 1e-12):
            dual[i] = uppers[i]
        if dual[i] != 0.0:
            _add_row(data, indices, indptr, low_rank, whole_sparse, whole_dense, i, dual[i])
    stiffness /= max(n_shared * np.sqrt(n_shared), 1.0)

    for fold in range(n_folds):
        # The ν form averages its losses, so the rows that stay share the weight of the others.
        total = kept = 0.0
        for i in range(n_shared):
            total += uppers[i]
            kept += uppers[i] * (folds[i] != fold)
        gain, n_kept = total / kept if n_shared else 1.0, 0
        for i in range(n_rows):
            fold_dual[i] = terms[i, UPPER] = 0.0
            if folds[i] != fold and folds[i] != IDLE:
                fold_dual[i], terms[i, UPPER] = dual[i] * gain, uppers[i] * gain
                order[n_kept] = i
                n_kept += 1
        restore_sum(fold_dual, terms, n_shared)
        for j in range(len(part)):
            part[j] = whole[j] * gain
        for i in range(n_rows):
            if fold_dual[i] != dual[i] * gain:
                step = fold_dual[i] - dual[i] * gain
                _add_row(data, indices, indptr, low_rank, sparse_part, dense_part, i, step)
        descend(
            data, indices, indptr, low_rank, mean_square, terms, fold_dual, sparse_part,
            dense_part, order[:n_kept], rho, stiffness, tol * abs(objective), max_passes * n_kept,
            seed + fold,
        )  # fmt: skip

        scale = 1.0
        if rescales:
            square = dense_part[rank] * (dense_part[rank] * mean_square - 2 * dense_part[rank + 1])
            for j in range(len(sparse_part)):
                square += sparse_part[j] * sparse_part[j]
            for c in range(rank):
                square -= dense_part[c] * dense_part[c]
            scale = np.sqrt(variance / square) if square > 1e-12 * variance else 0.0
        for i in range(n_rows):
            if folds[i] == fold:
                margins[i] = scale * _margin(
                    data, indices, indptr, low_rank, mean_square, sparse_part, dense_part, i
                )
