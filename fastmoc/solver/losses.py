"""The losses, each stated once, as terms of the dual that `dual.minimise` solves.

A row's loss at the margin t is the largest value of a (target - t) - ½ softness a² over
lower ≤ a ≤ upper. So a loss is four numbers for each row. A row of weight zero has no loss.
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from fastmoc.compiled.descent import LOWER, SHARE, SOFTNESS, TARGET, UPPER


def new_terms(n_rows: int, **columns: np.ndarray | float) -> np.ndarray:
    """The table of those rows' terms. Any of its columns that is not given is zero."""
    places = {
        "lower": LOWER,
        "upper": UPPER,
        "target": TARGET,
        "softness": SOFTNESS,
        "share": SHARE,
    }
    terms = np.zeros((n_rows, 6))
    for name, values in columns.items():
        terms[:, places[name]] = values
    return terms


class Loss(Protocol):
    def terms(self, weights: np.ndarray) -> np.ndarray:
        """The dual's terms for rows with these weights s."""


@dataclass(frozen=True)
class Hinge:
    """min(cost s, limit) max(0, 1 - t) / rho.

    Dividing last keeps a ν solution that was divided by ρ exactly on its bounds.
    """

    cost: float
    limit: float = np.inf
    rho: float = 1.0

    def costs(self, weights: np.ndarray) -> np.ndarray:
        if self.cost == np.inf:
            return self.limit * (weights > 0) / self.rho
        return np.minimum(weights * self.cost, self.limit) / self.rho

    def terms(self, weights: np.ndarray) -> np.ndarray:
        return new_terms(len(weights), upper=self.costs(weights), target=1.0)


@dataclass(frozen=True)
class NuHinge:
    """s max(0, ρ - t) / (ν Σ s), where the objective also has -ρ. At ν = 0, the hard margin.

    Minimising over ρ makes the dual variables sum to one, which `share` marks.
    """

    nu: float

    def as_hinge(self, weights: np.ndarray, rho: float) -> Hinge:
        """The hinge whose solution is this one's divided by ρ."""
        cost = 1 / (self.nu * weights.sum()) if self.nu else np.inf
        # Variables that sum to one never reach two, and a finite limit keeps the gap finite.
        return Hinge(cost, limit=2.0, rho=rho)

    def terms(self, weights: np.ndarray) -> np.ndarray:
        return new_terms(len(weights), upper=self.as_hinge(weights, 1.0).costs(weights), share=1.0)


@dataclass(frozen=True)
class SquaredHinge:
    """cost s max(0, target - t)² for positives, and cost s max(0, t - target)² for negatives."""

    cost: float
    target: float
    is_positive: bool

    def terms(self, weights: np.ndarray) -> np.ndarray:
        is_counted = weights > 0
        reach = np.where(is_counted, np.inf, 0.0)
        box = {"upper": reach} if self.is_positive else {"lower": -reach}
        softness = np.divide(0.5 / self.cost, weights, where=is_counted, out=np.zeros(len(weights)))
        return new_terms(len(weights), target=self.target, softness=softness, **box)


def l1_terms(penalties: np.ndarray) -> np.ndarray:
    """η |w_j|, as the loss of a row that is the unit vector of feature j."""
    return new_terms(len(penalties), lower=-penalties, upper=penalties)
