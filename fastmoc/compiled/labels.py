"""Loops for models with thousands of labels, whose weights are never made dense."""

import numpy as np
from numba import uint64

from fastmoc.compiled.jit import jit_strict
from fastmoc.compiled.vectors import prefetch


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


@jit_strict
def score_by_postings(
    data: np.ndarray,
    rows: np.ndarray,
    starts: np.ndarray,
    slots: np.ndarray,
    values: np.ndarray,
    budget: int,
    scores: np.ndarray,
) -> None:
    """Add each slot's column times its value to `scores`, until `budget` entries are spent."""
    for f in range(len(slots)):
        value, start, stop = np.float32(values[f]), starts[slots[f]], starts[slots[f] + 1]
        budget -= stop - start
        if budget < 0 and f > 0:
            return
        for p in range(uint64(start), uint64(stop)):
            scores[rows[p]] += value * data[p]


@jit_strict
def score_chosen(
    data: np.ndarray,
    indices: np.ndarray,
    indptr: np.ndarray,
    projected: np.ndarray,
    chosen: np.ndarray,
    slots: np.ndarray,
    values: np.ndarray,
    coef: np.ndarray,
    vector: np.ndarray,
    out: np.ndarray,
) -> None:
    """out = X w - projected coef on the chosen rows. `vector` is zero before and afterwards."""
    for f in range(len(slots)):
        vector[slots[f]] = values[f]
    last, width = len(chosen) - 1, projected.shape[1]
    for r in range(len(chosen)):
        # The rows lie far apart in memory, so each is fetched while earlier ones are summed.
        prefetch(indptr, chosen[min(r + 6, last)])
        soon = chosen[min(r + 2, last)]
        for p in range(indptr[soon], indptr[soon + 1], 8):
            prefetch(data, p)
            prefetch(indices, p)
        for c in range(0, width, 8):
            prefetch(projected, soon * width + c)
        i, even, odd = chosen[r], 0.0, 0.0
        for c in range(len(coef)):
            odd -= projected[i, c] * coef[c]
        start, stop = uint64(indptr[i]), uint64(indptr[i + 1])
        for p in range(start + uint64(1), stop, uint64(2)):
            even += data[p - uint64(1)] * vector[indices[p - uint64(1)]]
            odd += data[p] * vector[indices[p]]
        if (stop - start) & uint64(1):
            even += data[stop - uint64(1)] * vector[indices[stop - uint64(1)]]
        out[r] = even + odd
    for f in range(len(slots)):
        vector[slots[f]] = 0.0
