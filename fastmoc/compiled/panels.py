"""Products of CSR rows with a panel of 16 columns, whose every row is one SIMD vector."""

import numpy as np
from numba import uint64

from fastmoc.compiled.jit import jit_strict
from fastmoc.compiled.rows import STREAM_AHEAD
from fastmoc.compiled.vectors import add_scaled, loader, prefetch, store

LANES = 16
_CACHE_LINE = 64
_ROW = np.uint64(LANES)
# A panel outgrows the near caches, so its rows are fetched this many entries before their use.
_AHEAD = np.uint64(64)
_load = loader(LANES)


def new_panel(n_rows: int, dtype: type) -> np.ndarray:
    """Zeros of shape (n_rows, LANES), aligned so that no row straddles a cache line."""
    size = n_rows * LANES * np.dtype(dtype).itemsize
    raw = np.zeros(size + _CACHE_LINE, np.uint8)
    start = -raw.ctypes.data % _CACHE_LINE
    return raw[start : start + size].view(dtype).reshape(n_rows, LANES)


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
    last, end = uint64(len(panel)) * _ROW, uint64(len(indices) - 1)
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
    end, is_two_lines = uint64(len(indices) - 1), panel.itemsize * LANES > _CACHE_LINE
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
