"""An exact solve of the dual over a few of its variables, for when coordinate descent crawls.

Nearly collinear columns under a small ridge make it crawl. The variables that are free or want
to be are few, so their Gram matrix is small, and a primal active-set method settles them.
"""

import numpy as np

from fastmoc.compiled.descent import CURVATURE, LOWER, SHARE, SOFTNESS, TARGET, UPPER
from fastmoc.solver.whitened import Whitened

_MAX_VARIABLES = 300
# Keeps a singular system solvable; its step then follows the flat direction to a bound.
_DAMPING = 1e-13


def _newton_step(
    gram: np.ndarray, slope: np.ndarray, share: np.ndarray
) -> tuple[np.ndarray, float]:
    """The step to the minimum that leaves share'a as it is, and that constraint's multiplier."""
    size = len(slope)
    system = np.zeros((size + 1, size + 1))
    system[:size, :size] = gram + _DAMPING * np.eye(size)
    system[size, :size] = system[:size, size] = share / (share.max() or 1.0)
    system[size, size] = not share.any()
    solution = np.linalg.solve(system, np.append(-slope, 0.0))
    return solution[:size], -solution[size] / share.max() if share.any() else np.nan


def settle(
    whitened: Whitened, terms: np.ndarray, dual: np.ndarray, margins: np.ndarray, rho: float
) -> None:
    """Lower the dual objective in place. Does nothing if too many variables are free."""
    slope = margins + terms[:, SOFTNESS] * dual - terms[:, TARGET]
    # -1 at the lower bound and 1 at the upper: times the slope, the violation to leave the bound.
    side = np.where(dual <= terms[:, LOWER], -1.0, np.where(dual >= terms[:, UPPER], 1.0, 0.0))
    if np.count_nonzero(side == 0) > _MAX_VARIABLES:
        return
    # In these units every variable has a curvature of one.
    unit = terms[:, CURVATURE] ** -0.5
    violation = np.where(side == 0, np.inf, side * (slope - rho * terms[:, SHARE]) * unit)
    chosen = np.argsort(-violation, kind="stable")[:_MAX_VARIABLES]
    terms, unit, side = terms[chosen], unit[chosen], side[chosen]
    gram = (whitened.gram(chosen) + np.diag(terms[:, SOFTNESS])) * np.outer(unit, unit)
    slope, share, values = slope[chosen] * unit, terms[:, SHARE] * unit, dual[chosen]

    for _ in range(4 * len(chosen)):
        free = np.flatnonzero(side == 0)
        if len(free):
            step, multiplier = _newton_step(gram[np.ix_(free, free)], slope[free], share[free])
            rho = rho if np.isnan(multiplier) else multiplier
            bounds = np.where(step > 0, terms[free, UPPER], terms[free, LOWER])
            reach = np.full(len(free), np.inf)
            moves = np.abs(step * unit[free]) > 1e-200
            np.divide(bounds - values[free], step * unit[free], out=reach, where=moves)
            first = reach.argmin()
            step *= np.clip(reach[first], 0.0, 1.0)
            values[free] += step * unit[free]
            slope += gram[:, free] @ step
            if reach[first] < 1:
                blocked = free[first]
                values[blocked] = bounds[first]
                side[blocked] = 1.0 if bounds[first] == terms[blocked, UPPER] else -1.0
                continue
        violation = side * (slope - rho * share)
        if violation.max() <= 1e-13 * np.abs(slope).max():
            break
        side[violation.argmax()] = 0.0
    dual[chosen] = np.clip(values, terms[:, LOWER], terms[:, UPPER])
