"""Greedy ascent on  sum(a) - a'Ka/2,  0 <= a <= upper,  the SVM dual without a free bias."""

import numpy as np

from fastmoc.compiled.jit import jit

# Curvature below this share of a diagonal entry is rounding error.
_FLAT = 1e-12
_TINY = 1e-100


@jit
def _violation(slope: float, alpha: float, upper: float) -> float:
    """The part of a coordinate's slope that its bounds let it follow."""
    return max(slope if alpha < upper else 0.0, -slope if alpha > 0.0 else 0.0)


@jit
def _step_in_pairs(
    store: np.ndarray,
    slots: np.ndarray,
    rows: np.ndarray,
    upper: np.ndarray,
    alpha: np.ndarray,
    slope: np.ndarray,
    tol: float,
    max_steps: int,
) -> None:
    """Improve `alpha`, whose entry k belongs to row `rows[k]` of K, in place.

    A step moves the worst coordinate i, then a partner j along the line that keeps i optimal.
    Single coordinates alone crawl when one direction, such as the bias, dominates the kernel.
    """
    size = len(rows)
    diagonal = np.empty(size)
    row_i = np.empty(size)
    for k in range(size):
        diagonal[k] = max(store[slots[rows[k]], rows[k]], _TINY)
    for _ in range(max_steps):
        # Move the coordinate that is furthest from its optimum.
        i = -1
        worst = tol
        for k in range(size):
            violation = _violation(slope[k], alpha[k], upper[k])
            if violation > worst:
                i = k
                worst = violation
        if i < 0:
            return
        moved = min(max(alpha[i] + slope[i] / diagonal[i], 0.0), upper[i])
        step = moved - alpha[i]
        alpha[i] = moved
        source = store[slots[rows[i]]]
        for k in range(size):
            row_i[k] = source[rows[k]]
            slope[k] -= step * row_i[k]
        if moved == 0.0 or moved == upper[i]:
            continue

        # Find the partner that gains most while i follows it.
        j = -1
        best = 0.0
        curvature_j = 1.0
        inverse = 1.0 / diagonal[i]
        for k in range(size):
            violation = _violation(slope[k], alpha[k], upper[k])
            curvature = max(diagonal[k] - row_i[k] * row_i[k] * inverse, _FLAT * diagonal[k])
            if violation * violation > best * curvature and k != i:
                j = k
                best = violation * violation / curvature
                curvature_j = curvature
        if j < 0:
            continue

        # Move the pair. If i meets a bound first, j stops there too.
        coupling = row_i[j] * inverse
        moved_j = min(max(alpha[j] + slope[j] / curvature_j, 0.0), upper[j])
        wanted_i = alpha[i] - coupling * (moved_j - alpha[j])
        moved_i = min(max(wanted_i, 0.0), upper[i])
        if moved_i != wanted_i:
            moved_j = min(max(alpha[j] + (alpha[i] - moved_i) / coupling, 0.0), upper[j])
        step_i = moved_i - alpha[i]
        step_j = moved_j - alpha[j]
        alpha[i] = moved_i
        alpha[j] = moved_j
        source = store[slots[rows[j]]]
        for k in range(size):
            slope[k] -= step_i * row_i[k] + step_j * source[rows[k]]


@jit
def ascend(
    store: np.ndarray,
    slots: np.ndarray,
    upper: np.ndarray,
    alpha: np.ndarray,
    slope: np.ndarray,
    tol: float,
    max_steps: int,
) -> float:
    """Work on the coordinates that can move, and return the largest violation left anywhere.

    Row k of K is `store[slots[k]]`. A coordinate whose slot is negative stays as it is. `alpha`
    and `slope`, which is 1 - K alpha, are updated in place.
    """
    n = len(alpha)
    rows = np.empty(n, np.uint32)
    size = 0
    for k in range(n):
        if slots[k] < 0:
            continue
        if 0.0 < alpha[k] < upper[k] or _violation(slope[k], alpha[k], upper[k]) > 0.0:
            rows[size] = k
            size += 1
    rows = rows[:size]

    # The steps keep only those coordinates' slopes, so all the slopes are updated afterwards.
    moved = alpha[rows]
    _step_in_pairs(store, slots, rows, upper[rows], moved, slope[rows], tol, max_steps)
    for k in range(size):
        step = moved[k] - alpha[rows[k]]
        if step != 0.0:
            alpha[rows[k]] = moved[k]
            source = store[slots[rows[k]]]
            for other in range(n):
                slope[other] -= step * source[other]

    worst = 0.0
    for k in range(n):
        worst = max(worst, _violation(slope[k], alpha[k], upper[k]))
    return worst
