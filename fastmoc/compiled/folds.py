"""Loops that find near-copies among a label's rows, and solve again without each fold."""

from typing import Any

import numpy as np
from numba import types, uint64

from fastmoc.compiled.descent import (
    CURVATURE,
    LOWER,
    SHARE,
    SOFTNESS,
    TARGET,
    UPPER,
    _add_row,
    _margin,
    descend,
    restore_sum,
)
from fastmoc.compiled.jit import intrinsic, jit, jit_inline, jit_strict

# A sketch is a row's product with this many random directions, and its signature is their signs.
SKETCH_SIZE = 64
# Each column's entries of those directions are a window of one short array, which stays in cache.
_WINDOW_BITS = 12
DIRECTIONS = np.random.RandomState(0).normal(size=2**_WINDOW_BITS + SKETCH_SIZE).astype(np.float32)
GOLDEN = np.uint64(0x9E3779B97F4A7C15)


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
    n_rows = len(chosen)
    for r in range(n_rows):
        for p in range(uint64(indptr[chosen[r]]), uint64(indptr[chosen[r] + 1])):
            window = uint64(slots[indices[p]]) * GOLDEN >> uint64(64 - _WINDOW_BITS)
            value = np.float32(data[p])
            for c in range(SKETCH_SIZE):
                sketches[r, c] += value * directions[window + uint64(c)]
        for c in range(SKETCH_SIZE):
            sketches[n_rows, c] += sketches[r, c]
    for r in range(n_rows):
        signature = uint64(0)
        for c in range(SKETCH_SIZE):
            sketches[r, c] -= sketches[n_rows, c] * np.float32(1 / n_rows)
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


@jit_strict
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
    members: np.ndarray,
    folds: np.ndarray,
    gains: np.ndarray,
    tol: float,
    max_passes: int,
    seed: int,
    fold_terms: np.ndarray,
    fold_dual: np.ndarray,
    sparse_part: np.ndarray,
    dense_part: np.ndarray,
    order: np.ndarray,
    margins: np.ndarray,
) -> None:
    """Write each member's margin under the solution without its fold, scaled to equal w'Sw.

    `dual` solves the whole problem, with that `variance` and `rho`, and starts each descent. Rows
    that are no `members` take no part. The weights of the rows that a fold leaves in are
    multiplied by its gain. The arrays from `fold_terms` to `order` are scratch.
    """
    n_shared, stiffness, objective, rank = 0, 0.0, -variance / 2, len(dense_part) - 2
    for i in members:
        n_shared += terms[i, SHARE] > 0.0
        stiffness += terms[i, SHARE] * squares[i]
        objective += dual[i] * (terms[i, TARGET] - terms[i, SOFTNESS] * dual[i] / 2)
    stiffness /= max(n_shared * np.sqrt(n_shared), 1.0)

    for fold in range(len(gains)):
        n_kept = 0
        for i in members:
            gain = 0.0 if folds[i] == fold else gains[fold]
            fold_dual[i], fold_terms[i, UPPER] = dual[i] * gain, 0.0
            if gain > 0.0:
                fold_terms[i, LOWER] = terms[i, LOWER] * gain
                fold_terms[i, UPPER] = terms[i, UPPER] * gain
                fold_terms[i, SOFTNESS] = terms[i, SOFTNESS] / gain
                fold_terms[i, CURVATURE] = max(squares[i] + fold_terms[i, SOFTNESS], 1e-200)
                fold_terms[i, TARGET], fold_terms[i, SHARE] = terms[i, TARGET], terms[i, SHARE]
                # Rounding must not decide whether a variable starts on its bound.
                if dual[i] > terms[i, UPPER] * (1 - 1e-12):
                    fold_dual[i] = fold_terms[i, UPPER]
                order[n_kept] = i
                n_kept += 1
        restore_sum(fold_dual, fold_terms, n_shared)
        for j in range(len(sparse_part)):
            sparse_part[j] = 0.0
        for c in range(len(dense_part)):
            dense_part[c] = 0.0
        for i in members:
            if fold_dual[i] != 0.0:
                _add_row(data, indices, indptr, low_rank, sparse_part, dense_part, i, fold_dual[i])
        descend(
            data, indices, indptr, low_rank, mean_square, fold_terms, fold_dual, sparse_part,
            dense_part, order[:n_kept], rho, stiffness, tol * abs(objective), max_passes * n_kept,
            seed + fold,
        )  # fmt: skip

        square = dense_part[rank] * (dense_part[rank] * mean_square - 2 * dense_part[rank + 1])
        for j in range(len(sparse_part)):
            square += sparse_part[j] * sparse_part[j]
        for c in range(rank):
            square -= dense_part[c] * dense_part[c]
        scale = np.sqrt(variance / square) if square > 1e-12 * variance else 0.0
        for i in members:
            if folds[i] == fold:
                margins[i] = scale * _margin(
                    data, indices, indptr, low_rank, mean_square, sparse_part, dense_part, i
                )
