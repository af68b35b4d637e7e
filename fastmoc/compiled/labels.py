"""Loops for models with thousands of labels, whose weights are never made dense."""

import numpy as np
from numba import uint64

from fastmoc.compiled.jit import jit_strict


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
            along, line = low_rank[i, c], coefs[c]
            for label in range(len(row)):
                row[label] -= along * line[label]
        for p in range(uint64(indptr[i]), uint64(indptr[i + 1])):
            j, value = indices[p], data[p]
            for q in range(uint64(starts[j]), uint64(starts[j + 1])):
                row[labels[q]] += value * values[q]
