"""Products of many rows with weights: panels of 16 columns, dense rows, and factored weights."""

import numpy as np
from numba import uint64

from fastmoc.compiled import CACHE_LINE, aligned
from fastmoc.compiled.jit import jit, jit_strict
from fastmoc.compiled.rows import STREAM_AHEAD
from fastmoc.compiled.vectors import add_scaled, loader, prefetch, store

PANEL_WIDTH = 16
_ROW = np.uint64(PANEL_WIDTH)
# A panel outgrows the near caches, so its rows are fetched this many entries before their use.
_AHEAD = np.uint64(64)
_FACTORS_AHEAD = np.uint64(24)
_load = loader(PANEL_WIDTH)


def new_panel(n_rows: int, dtype: type) -> np.ndarray:
    """A panel of zeros, whose every row is one vector."""
    return aligned((n_rows, PANEL_WIDTH), dtype)


@jit_strict
def sweep(
    data: np.ndarray,
    indices: np.ndarray,
    indptr: np.ndarray,
    weights: np.ndarray,
    scale: float,
    panel: np.ndarray,
    start: np.ndarray,
    out: np.ndarray,
) -> None:
    """With t_i = s_i (start + scale x_i'panel), add Σ scale x_i t_i' to `out`.

    `out` has one row more than `panel`, which receives Σ t_i.
    """
    last = uint64(len(panel)) * _ROW
    end = uint64(len(indices) - 1)
    for i in range(len(weights)):
        if weights[i] == 0.0:
            continue
        entries = range(uint64(indptr[i]), uint64(indptr[i + 1]))
        score = _load(start, 0)
        for p in entries:
            soon = indices[min(p + _AHEAD, end)] * _ROW
            prefetch(panel, soon)
            prefetch(out, soon)
            score = add_scaled(score, data[p] * scale, _load(panel, indices[p] * _ROW))
        weight = weights[i] * scale
        for p in entries:
            j = indices[p] * _ROW
            store(out, j, add_scaled(_load(out, j), data[p] * weight, score))
        store(out, last, add_scaled(_load(out, last), weights[i], score))


@jit_strict
def multiply_panel(
    data: np.ndarray,
    indices: np.ndarray,
    indptr: np.ndarray,
    panel: np.ndarray,
    start: np.ndarray,
    out: np.ndarray,
) -> None:
    """out = start + X panel, where `out` is a panel too."""
    end = uint64(len(indices) - 1)
    is_two_lines = panel.itemsize * PANEL_WIDTH > CACHE_LINE
    for i in range(len(out)):
        score = _load(start, 0)
        for p in range(uint64(indptr[i]), uint64(indptr[i + 1])):
            prefetch(data, p + STREAM_AHEAD)
            prefetch(indices, p + STREAM_AHEAD)
            soon = indices[min(p + _AHEAD, end)] * _ROW
            prefetch(panel, soon)
            if is_two_lines:
                prefetch(panel, soon + _ROW // uint64(2))
            score = add_scaled(score, data[p], _load(panel, indices[p] * _ROW))
        store(out, uint64(i) * _ROW, score)


@jit
def multiply_dense(array: np.ndarray, vectors: np.ndarray, out: np.ndarray) -> None:
    """out = vectors X', where no product depends on the other vectors.

    BLAS promises no such thing, and would sum float32 rows in float32 or need a copy of them.
    """
    step = (len(array) + 3) // 4
    last = len(array) - 1
    for a in range(step):
        # Four distant rows share the vector's loads, and are fetched side by side.
        b = min(a + step, last)
        c = min(a + 2 * step, last)
        d = min(a + 3 * step, last)
        for k in range(len(vectors)):
            t_a = t_b = t_c = t_d = 0.0
            for j in range(array.shape[1]):
                t_a += array[a, j] * vectors[k, j]
                t_b += array[b, j] * vectors[k, j]
                t_c += array[c, j] * vectors[k, j]
                t_d += array[d, j] * vectors[k, j]
            out[k, a] = t_a
            out[k, b] = t_b
            out[k, c] = t_c
            out[k, d] = t_d


@jit_strict
def factored_margins(
    data: np.ndarray,
    indices: np.ndarray,
    indptr: np.ndarray,
    low_rank: np.ndarray,
    coefs: np.ndarray,
    values: np.ndarray,
    labels: np.ndarray,
    starts: np.ndarray,
    out: np.ndarray,
) -> None:
    """out = X W - low_rank coefs, where W is sparse with a row for each slot.

    Each label's sum runs in one fixed order, whatever the other labels are.
    """
    for i in range(len(out)):
        row = out[i]
        for label in range(len(row)):
            row[label] = 0.0
        for c in range(len(coefs)):
            along = low_rank[i, c]
            line = coefs[c]
            for label in range(len(row)):
                row[label] -= along * line[label]
        for p in range(uint64(indptr[i]), uint64(indptr[i + 1])):
            j = indices[p]
            value = data[p]
            for q in range(uint64(starts[j]), uint64(starts[j + 1])):
                row[labels[q]] += value * values[q]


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
            j = indices[p]
            value = data[p]
            for q in range(uint64(right_indptr[j]), uint64(right_indptr[j + 1])):
                row[right_indices[q]] += value * right_data[q]


@jit_strict
def add_factor_products(
    data: np.ndarray,
    indices: np.ndarray,
    indptr: np.ndarray,
    chosen: np.ndarray,
    scale: np.ndarray,
    factor_row: np.ndarray,
    factors: np.ndarray,
    out: np.ndarray,
) -> None:
    """Add each chosen row's F'x to `out`, where x is scaled and F has some row."""
    rank = factors.shape[1]
    end = uint64(len(indices) - 1)
    for r, i in enumerate(chosen):
        entries = range(uint64(indptr[i]), uint64(indptr[i + 1]))
        # A column without factors adds zero times the first row, which costs less than a branch.
        for c in range(0, rank - PANEL_WIDTH + 1, PANEL_WIDTH):
            total = _load(out, r * rank + c)
            for p in entries:
                soon = factor_row[indices[min(p + _FACTORS_AHEAD, end)]] * rank + c
                prefetch(factors, soon)
                prefetch(factors, soon + PANEL_WIDTH - 1)
                row = factor_row[indices[p]]
                value = data[p] * scale[indices[p]]
                loadings = _load(factors, max(row, 0) * rank + c)
                total = add_scaled(total, value * (row >= 0), loadings)
            store(out, r * rank + c, total)
        # The last factors do not fill a vector.
        for c in range(rank - rank % PANEL_WIDTH, rank):
            for p in entries:
                row = factor_row[indices[p]]
                value = data[p] * scale[indices[p]]
                out[r, c] += value * (row >= 0) * factors[max(row, 0), c]
