"""Loops over the rows of a dense array, which sum in float64 whatever its type."""

import numpy as np

from fastmoc.compiled.jit import jit, jit_strict


@jit_strict
def add_dense_powers(
    array: np.ndarray, weights: np.ndarray, total: float, first: np.ndarray, second: np.ndarray
) -> None:
    """With s = weights / total, add each column's Σ s x to `first` and its Σ s x² to `second`."""
    step, last = (len(array) + 3) // 4, len(array) - 1
    for a in range(step):
        # Four distant rows share the sums' loads and stores, and are fetched side by side.
        b, c, d = min(a + step, last), min(a + 2 * step, last), min(a + 3 * step, last)
        s_a, s_b = weights[a] / total, weights[b] / total * (a + step <= last)
        s_c = weights[c] / total * (a + 2 * step <= last)
        s_d = weights[d] / total * (a + 3 * step <= last)
        for j in range(array.shape[1]):
            x_a, x_b, x_c, x_d = array[a, j], array[b, j], array[c, j], array[d, j]
            first[j] += (s_a * x_a + s_b * x_b) + (s_c * x_c + s_d * x_d)
            second[j] += (s_a * x_a * x_a + s_b * x_b * x_b) + (s_c * x_c * x_c + s_d * x_d * x_d)


@jit
def multiply_dense(array: np.ndarray, vectors: np.ndarray, out: np.ndarray) -> None:
    """out = vectors X', where no product depends on the other vectors.

    BLAS promises no such thing, and would sum float32 rows in float32 or need a copy of them.
    """
    step, last = (len(array) + 3) // 4, len(array) - 1
    for a in range(step):
        # Four distant rows share the vector's loads, and are fetched side by side.
        b, c, d = min(a + step, last), min(a + 2 * step, last), min(a + 3 * step, last)
        for k in range(len(vectors)):
            t_a = t_b = t_c = t_d = 0.0
            for j in range(array.shape[1]):
                t_a += array[a, j] * vectors[k, j]
                t_b += array[b, j] * vectors[k, j]
                t_c += array[c, j] * vectors[k, j]
                t_d += array[d, j] * vectors[k, j]
            out[k, a], out[k, b], out[k, c], out[k, d] = t_a, t_b, t_c, t_d
