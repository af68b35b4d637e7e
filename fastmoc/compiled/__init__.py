"""Numba loops on plain arrays. They check no bounds, so callers validate first."""

from typing import Any

import numpy as np

CACHE_LINE = 64


def read_only(array: np.ndarray) -> np.ndarray:
    """A view that cannot be written. Numba compiles once for these, memory maps included."""
    view = array.view()
    view.setflags(write=False)
    return view


def aligned(shape: tuple[int, int], dtype: Any) -> np.ndarray:
    """Zeros that start on a cache line, so that no vector read from them straddles two."""
    size = shape[0] * shape[1] * np.dtype(dtype).itemsize
    raw = np.zeros(size + CACHE_LINE, np.uint8)
    start = -raw.__array_interface__["data"][0] % CACHE_LINE
    return np.ndarray(shape, dtype, raw, start)
