"""Which features belong in the working set of an L1 penalty η.

A feature outside the set belongs inside if its *pull*, |Z'a - FF'w|_j, exceeds η. Half the squared
excess is what it adds to the duality gap.
"""

from dataclasses import dataclass

import numpy as np

from fastmoc.compiled import read_only
from fastmoc.compiled.lasso import find_pulls
from fastmoc.solver.whitened import Whitened


@dataclass(frozen=True)
class Pulls:
    """Those of the `active` slots, and of all whose size is above `floor` in some lane.

    The `slots` rise. `values` are scaled by `scale`, and have a column for each lane. `sizes` has
    each slot's largest, unscaled.
    """

    slots: np.ndarray
    values: np.ndarray
    sizes: np.ndarray
    scale: np.ndarray
    active: np.ndarray
    floor: float

    @classmethod
    def of(
        cls,
        rows: Whitened,
        duals: np.ndarray,
        along_factors: np.ndarray,
        active: np.ndarray,
        floor: float,
    ) -> "Pulls":
        """The pulls of those dual variables. `along_factors` has each lane's F'w."""
        coefs = np.vstack([along_factors, np.ones(len(duals)) @ duals])
        slots, values, sizes = find_pulls(
            rows.sparse.arrays,
            read_only(rows.slots),
            read_only(np.ascontiguousarray(duals)),
            tuple(rows.whitener.arrays),
            coefs,
            float(floor),
            active,
            (0,) * duals.shape[1],
        )
        # The rest of their arrays is far larger.
        return cls(slots.copy(), values.copy(), sizes, rows.whitener.scale, active, floor)

    def violators(self, l1: float) -> np.ndarray:
        """The positions of the slots that are not active, and exceed that penalty."""
        exceeds = self.sizes > l1
        exceeds[self.slots.searchsorted(self.active)] = False
        return np.flatnonzero(exceeds)

    def excess(self, l1: float, positions: np.ndarray) -> np.ndarray:
        """How far those pulls' sizes are above the penalty, in each lane."""
        bounds = l1 * self.scale[self.slots[positions], None]
        return np.maximum(np.abs(self.values[positions]) - bounds, 0.0)

    def most_pressing(self, l1: float, room: int) -> np.ndarray:
        """The rising positions of the active slots, and of up to `room` with the largest excess."""
        added = self.violators(l1)
        if len(added) > room:
            total_excess = self.excess(l1, added) @ np.ones(self.values.shape[1])
            added = added[np.argsort(-total_excess)[:room]]
        return np.sort(np.concatenate([self.slots.searchsorted(self.active), added]))
