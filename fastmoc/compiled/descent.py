"""Coordinate descent on the dual, through the Woodbury identity.

Row i is r_i = x_i - c_i m in coordinates where E = I, so that S⁻¹ = I - GG'. The loops keep
v = Σ a_i r_i as `sparse_part` = Σ a_i x_i and `dense_part` = Σ a_i (G'r_i, c_i, m'x_i). Then a
product r_i'S⁻¹v, and a step on a_i, each cost nnz(x_i) + k.
"""

import numpy as np
from numba import uint64

from fastmoc.compiled.jit import jit_inline, jit_strict
from fastmoc.compiled.vectors import add_scaled, dot, loader, prefetch, store

# The columns of `terms`, which has a line for each variable.
LOWER, UPPER, TARGET, SOFTNESS, CURVATURE, SHARE = range(6)

_LANES = 16
_AHEAD = np.uint64(24)
_load = loader(_LANES)
_MULTIPLIER, _INCREMENT = np.uint64(6364136223846793005), np.uint64(1442695040888963407)
# Past this size the rows leave the processor's near caches, and are fetched ahead of their turn.
_CACHED_NUMBERS = 2**16


@jit_inline
def _pick(state: np.uint64, place: int, n_active: int) -> int:
    """A random position from `place` up to `n_active`."""
    return place + int(np.int64((state >> uint64(32)) * uint64(n_active - place) >> uint64(32)))


@jit_inline
def _margin(
    data: np.ndarray,
    indices: np.ndarray,
    indptr: np.ndarray,
    low_rank: np.ndarray,
    mean_square: float,
    sparse_part: np.ndarray,
    dense_part: np.ndarray,
    i: int,
) -> float:
    """r_i'S⁻¹v."""
    rank = len(dense_part) - 2
    margin = low_rank[i, rank] * (dense_part[rank] * mean_square - dense_part[rank + 1])
    margin -= low_rank[i, rank + 1] * dense_part[rank]
    for c in range(0, rank - _LANES + 1, _LANES):
        margin -= dot(_load(low_rank, i * (rank + 2) + c), _load(dense_part, c))
    for c in range(rank - rank % _LANES, rank):
        margin -= low_rank[i, c] * dense_part[c]
    shared = 0.0
    for p in range(uint64(indptr[i]), uint64(indptr[i + 1])):
        shared += data[p] * sparse_part[indices[p]]
    return margin + shared


@jit_inline
def _add_row(
    data: np.ndarray,
    indices: np.ndarray,
    indptr: np.ndarray,
    low_rank: np.ndarray,
    sparse_part: np.ndarray,
    dense_part: np.ndarray,
    i: int,
    step: float,
) -> None:
    """v += step r_i."""
    rank = len(dense_part) - 2
    for c in range(0, rank - _LANES + 1, _LANES):
        row = _load(low_rank, i * (rank + 2) + c)
        store(dense_part, c, add_scaled(_load(dense_part, c), step, row))
    for c in range(rank - rank % _LANES, rank):
        dense_part[c] += step * low_rank[i, c]
    dense_part[rank] += step * low_rank[i, rank]
    dense_part[rank + 1] += step * low_rank[i, rank + 1]
    for p in range(uint64(indptr[i]), uint64(indptr[i + 1])):
        sparse_part[indices[p]] += step * data[p]


@jit_strict
def project(
    data: np.ndarray,
    indices: np.ndarray,
    indptr: np.ndarray,
    scale: np.ndarray,
    mean: np.ndarray,
    factor_row: np.ndarray,
    factors: np.ndarray,
    values: np.ndarray,
    along_factors: np.ndarray,
    along_mean: np.ndarray,
    squares: np.ndarray,
) -> None:
    """Write the scaled entries, and each row's m'x and x'x. Add its F'x to `along_factors`."""
    rank, end = factors.shape[1], uint64(len(indices) - 1)
    for i in range(len(squares)):
        entries = range(uint64(indptr[i]), uint64(indptr[i + 1]))
        with_mean, square = 0.0, 0.0
        for p in entries:
            soon = factor_row[indices[min(p + _AHEAD, end)]] * rank
            prefetch(factors, soon)
            prefetch(factors, soon + rank - 1)
            value = data[p] * scale[indices[p]]
            values[p] = value
            with_mean += value * mean[indices[p]]
            square += value * value
        along_mean[i], squares[i] = with_mean, square
        if len(factors) == 0:
            continue
        # A column without factors adds zero times the first row, which costs less than a branch.
        for c in range(0, rank - _LANES + 1, _LANES):
            total = _load(along_factors, i * rank + c)
            for p in entries:
                row = factor_row[indices[p]]
                loadings = _load(factors, max(row, 0) * rank + c)
                total = add_scaled(total, values[p] * (row >= 0), loadings)
            store(along_factors, i * rank + c, total)
        for c in range(rank - rank % _LANES, rank):
            for p in entries:
                row = factor_row[indices[p]]
                along_factors[i, c] += values[p] * (row >= 0) * factors[max(row, 0), c]


@jit_strict
def localise(
    data: np.ndarray,
    indices: np.ndarray,
    scale: np.ndarray,
    places: np.ndarray,
    slots: np.ndarray,
    local_scale: np.ndarray,
    values: np.ndarray,
    columns: np.ndarray,
) -> int:
    """Scale the entries, and number their slots as they first occur. Returns how many there are.

    `places` has a zero for each slot, and `slots` and `local_scale` have room for
    one more than can occur.
    """
    count = np.uint32(0)
    for p in range(len(indices)):
        # Without a branch, since whether a slot is new cannot be predicted.
        slot = indices[p]
        is_new = np.uint32(places[slot] == 0)
        slots[count] = slot
        count += is_new
        places[slot] += is_new * count
        columns[p] = places[slot] - 1
    for j in range(count):
        local_scale[j] = scale[slots[j]]
    for p in range(len(indices)):
        values[p] = data[p] * local_scale[columns[p]]
    return int(count)


@jit_strict
def whiten(
    projected: np.ndarray,
    n_centred: int,
    mean_along_factors: np.ndarray,
    mean_square: float,
    inverse_root: np.ndarray,
    low_rank: np.ndarray,
    squares: np.ndarray,
) -> None:
    """From each row's (F'x, m'x, x'x), write its (G'r, c, m'x) over zeros, and its r'S⁻¹r."""
    rank = len(inverse_root)
    for i in range(len(squares)):
        centring, along_mean = 1.0 * (i < n_centred), projected[i, rank]
        for a in range(rank):
            centred = projected[i, a] - centring * mean_along_factors[a]
            for c in range(0, rank - _LANES + 1, _LANES):
                total, line = _load(low_rank, i * (rank + 2) + c), _load(inverse_root, a * rank + c)
                store(low_rank, i * (rank + 2) + c, add_scaled(total, centred, line))
            for c in range(rank - rank % _LANES, rank):
                low_rank[i, c] += centred * inverse_root[a, c]
        square = projected[i, rank + 1] + centring * (mean_square - 2 * along_mean)
        for c in range(rank):
            square -= low_rank[i, c] * low_rank[i, c]
        low_rank[i, rank], low_rank[i, rank + 1], squares[i] = (
            centring,
            along_mean,
            max(square, 0.0),
        )


@jit_strict
def restore_sum(dual: np.ndarray, terms: np.ndarray, n_shared: int) -> None:
    """Bring the first `n_shared` variables' sum to one, moving only free ones if they have room."""
    missing = 1.0
    for i in range(n_shared):
        missing -= dual[i]
    for only_free in (True, False):
        room = 0.0
        for i in range(n_shared):
            if not only_free or 0.0 < dual[i] < terms[i, UPPER]:
                room += terms[i, UPPER] - dual[i] if missing > 0.0 else dual[i]
        if abs(missing) > 1e-15 and room > (abs(missing) if only_free else 0.0):
            for i in range(n_shared):
                if not only_free or 0.0 < dual[i] < terms[i, UPPER]:
                    dual[i] += (
                        missing / room * (terms[i, UPPER] - dual[i] if missing > 0.0 else dual[i])
                    )
            return


@jit_strict
def objective_terms(
    terms: np.ndarray, dual: np.ndarray, margins: np.ndarray, rising: np.ndarray
) -> tuple[float, float, float]:
    """Return the best ρ, and the primal and the dual objective without their quadratic terms.

    `rising` orders the ν form's positives by margin; ρ is their ν-quantile, or the midpoint
    where that is an interval.
    """
    rho, mass = 0.0, 0.0
    for i in rising:
        if mass >= 1 - 1e-10:
            if mass < 1 + 1e-10:
                rho = (rho + margins[i]) / 2
            break
        rho, mass = margins[i], mass + terms[i, UPPER]
    primal, bound = -rho, 0.0
    for i in range(len(dual)):
        shortfall = terms[i, TARGET] + rho * terms[i, SHARE] - margins[i]
        # A loss is the largest value of a (shortfall - softness a / 2) over the box.
        best = terms[i, UPPER] if shortfall > 0.0 else terms[i, LOWER]
        if terms[i, SOFTNESS] > 0.0:
            best = min(max(shortfall / terms[i, SOFTNESS], terms[i, LOWER]), terms[i, UPPER])
        primal += best * (shortfall - terms[i, SOFTNESS] * best / 2)
        bound += dual[i] * (terms[i, TARGET] - terms[i, SOFTNESS] * dual[i] / 2)
    return rho, primal, bound


@jit_strict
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
    for j in range(len(sparse_part)):
        sparse_part[j] = 0.0
    for c in range(len(dense_part)):
        dense_part[c] = 0.0
    is_zero = True
    for i in range(len(dual)):
        margins[i] = 0.0
        if dual[i] != 0.0:
            _add_row(data, indices, indptr, low_rank, sparse_part, dense_part, i, dual[i])
            is_zero = False
    for i in range(0 if is_zero else len(dual)):
        margins[i] = _margin(
            data, indices, indptr, low_rank, mean_square, sparse_part, dense_part, i
        )


@jit_strict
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
    Only the variables in `order` move. Those that press on a bound are dropped until the next call.
    Returns the steps and `rho`.
    """
    n_active, steps, excess, slack = len(order), 0, 0.0, np.inf
    state, is_large = uint64(seed), len(data) + low_rank.size > _CACHED_NUMBERS
    while steps < max_steps:
        gap, worst, place = 0.0, 0.0, 0
        steps += n_active
        while place < n_active:
            state = state * _MULTIPLIER + _INCREMENT
            pick = _pick(state, place, n_active)
            i = order[pick]
            order[pick] = order[place]
            order[place] = i
            place += 1
            if is_large:
                # The next two picks are known unless a variable is dropped first.
                later = state * _MULTIPLIER + _INCREMENT
                j = order[min(_pick(later, place, n_active), n_active - 1)]
                for p in range(indptr[j], min(indptr[j + 1], indptr[j] + 64), 8):
                    prefetch(data, p)
                    prefetch(indices, p)
                later = later * _MULTIPLIER + _INCREMENT
                j = order[min(_pick(later, min(place + 1, n_active), n_active), n_active - 1)]
                prefetch(indptr, j)
                prefetch(dual, j)
                prefetch(terms, j * 6)
                for c in range(0, len(dense_part) + 7, 8):
                    prefetch(low_rank, j * len(dense_part) + c)

            value, share = dual[i], terms[i, SHARE]
            slope = _margin(
                data, indices, indptr, low_rank, mean_square, sparse_part, dense_part, i
            )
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
            _add_row(data, indices, indptr, low_rank, sparse_part, dense_part, i, step)
        rho -= stiffness * excess
        slack = worst
        if n_active == 0 or gap + abs(rho * excess) <= enough:
            break
    return steps, rho
