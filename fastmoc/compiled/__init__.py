"""Numba loops on plain arrays. They check no bounds, so callers validate first."""

import numpy as np


def read_only(array: np.ndarray) -> np.ndarray:
    """A view that cannot be written. Numba compiles once for these, memory maps included."""
    if array.flags.writeable:
        array = array.view()
        array.setflags(write=False)
    return array
