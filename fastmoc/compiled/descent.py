"""Coordinate descent on the dual, through the Woodbury identity.

Row i is r_i = x_i - c_i m in coordinates where E = I, so that S⁻¹ = I - GG'. The loops keep
v = Σ a_i r_i as `sparse_part` = Σ a_i x_i and `dense_part` = Σ a_i (G'r_i, c_i, m'x_i). Then a
product r_i'S⁻¹v, and a step on a_i, each cost nnz(x_i) + k.
"""

import numpy as np
from numba import uint64

from fastmoc.compiled.jit import jit

# The columns of `terms`, which has a line for each variable.
LOWER, UPPER, TARGET, SOFTNESS, CURVATURE, SHARE = range(6)


@jit
def whiten(
    data: np.ndarray,
    indices: np.ndarray,
    indptr: np.ndarray,
    scale: np.ndarray,
    mean: np.ndarray,
    factor_row: np.ndarray,
    factors: np.ndarray,
    values: np.ndarray,
    low_rank: np.ndarray,
    squares: np.ndarray,
) -> None:
    """Write the scaled entries, each row's F'x and m'x into `low_rank`, and its x'x."""
    rank = factors.shape[1]
    for i in range(len(squares)):
        along_mean, square = 0.0, 0.0
        for p in range(uint64(indptr[i]), uint64(indptr[i + 1])):
            j = indices[p]
            value = data[p] * scale[j]
            values[p] = value
            along_mean += value * mean[j]
            square += value * value
            row = factor_row[j]
            if row >= 0:
                for c in range(rank):
                    low_rank[i, c] += value * factors[uint64(row), c]
        low_rank[i, rank + 1], squares[i] = along_mean, square


@jit
def evaluate(
    data: np.ndarray,
    indices: np.ndarray,
    indptr: np.ndarray,
    low_rank: np.ndarray,
    mean_square: float,
    dual: np.ndarray,
    sparse_part: np.ndarray,
    dense_part: np.ndarray,
    margins: np.ndarray,
) -> None:
    """Rebuild v from the dual variables, which sheds rounding drift, and write r_i'S⁻¹v."""
    rank = len(dense_part) - 2
    for j in range(len(sparse_part)):
        sparse_part[j] = 0.0
    for c in range(rank + 2):
        dense_part[c] = 0.0
    for i in range(len(dual)):
        step = dual[i]
        if step != 0.0:
            for p in range(uint64(indptr[i]), uint64(indptr[i + 1])):
                sparse_part[indices[p]] += step * data[p]
            for c in range(rank + 2):
                dense_part[c] += step * low_rank[i, c]
    for i in range(len(dual)):
        margin = low_rank[i, rank] * (dense_part[rank] * mean_square - dense_part[rank + 1])
        margin -= low_rank[i, rank + 1] * dense_part[rank]
        for p in range(uint64(indptr[i]), uint64(indptr[i + 1])):
            margin += data[p] * sparse_part[indices[p]]
        for c in range(rank):
            margin -= low_rank[i, c] * dense_part[c]
        margins[i] = margin


@jit
def descend(
    data: np.ndarray,
    indices: np.ndarray,
    indptr: np.ndarray,
    low_rank: np.ndarray,
    mean_square: float,
    terms: np.ndarray,
    dual: np.ndarray,
    sparse_part: np.ndarray,
    dense_part: np.ndarray,
    order: np.ndarray,
    rho: float,
    stiffness: float,
    enough: float,
    max_steps: int,
    seed: int,
) -> tuple[int, float]:
    """Run shuffled epochs, until the gap seen along the way is `enough` or the steps run out.

    Minimises ½ v'S⁻¹v + Σ (½ softness_i a_i² - target_i a_i) over the box. With `stiffness`
    above zero, an augmented Lagrangian with multiplier `rho` holds Σ share_i a_i at one.
    Variables that press on a bound are dropped until the next call. Returns the steps and `rho`.
    """
    rank = len(dense_part) - 2
    n_active, steps, excess, slack = len(dual), 0, 0.0, np.inf
    state = uint64(seed)
    while steps < max_steps:
        gap, worst, place = 0.0, 0.0, 0
        steps += n_active
        while place < n_active:
            state = state * uint64(6364136223846793005) + uint64(1442695040888963407)
            pick = place + np.int64((state >> uint64(32)) * uint64(n_active - place) >> uint64(32))
            i = order[pick]
            order[pick] = order[place]
            order[place] = i
            place += 1

            value, share = dual[i], terms[i, SHARE]
            slope = low_rank[i, rank] * (dense_part[rank] * mean_square - dense_part[rank + 1])
            slope -= low_rank[i, rank + 1] * dense_part[rank]
            for p in range(uint64(indptr[i]), uint64(indptr[i + 1])):
                slope += data[p] * sparse_part[indices[p]]
            for c in range(rank):
                slope -= low_rank[i, c] * dense_part[c]
            slope += terms[i, SOFTNESS] * value - terms[i, TARGET]
            slope += share * (stiffness * excess - rho)

            bound = terms[i, LOWER] if slope > 0.0 else terms[i, UPPER]
            if value == bound:
                if abs(slope) > slack:
                    place -= 1
                    n_active -= 1
                    order[place] = order[n_active]
                    order[n_active] = i
                continue
            new = value - slope / (terms[i, CURVATURE] + share * stiffness)
            new = min(max(new, terms[i, LOWER]), terms[i, UPPER])
            step = new - value
            gap += slope * (value - bound) if abs(bound) < np.inf else abs(slope * new)
            worst = max(worst, abs(slope))
            dual[i] = new
            excess += share * step
            for p in range(uint64(indptr[i]), uint64(indptr[i + 1])):
                sparse_part[indices[p]] += step * data[p]
            for c in range(rank + 2):
                dense_part[c] += step * low_rank[i, c]
        rho -= stiffness * excess
        slack = worst
        if n_active == 0 or gap + abs(rho * excess) <= enough:
            break
    return steps, rho
