"""The least L1 penalty that zeroes every weight.

w = 0 is optimal if the penalty is at least ‖Z'a‖∞ for dual variables a that are optimal there. In
the C form those are the costs. In the ν form they are any that sum to one, so the limit is a linear
programme. It is solved on the features whose pull is largest, until no other feature's is larger.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from fastmoc.background.whitener import Whitener
from fastmoc.compiled.solve import N_TERMS, TARGET, UNBOUNDED, UPPER
from fastmoc.data.matrix import Matrix
from fastmoc.solver.interior import CentredRows, solve_interior
from fastmoc.solver.problem import Hinge, Loss, NuHinge

# The programme's time grows with the cube of its features, and is some seconds at this many.
MAX_FEATURES = 1024
_FIRST_FEATURES = 32
_ROUNDING = 1e-9


@dataclass(frozen=True)
class L1Limit:
    """What that penalty is found from: a label's positives, over slots."""

    whitener: Whitener
    rows: Matrix
    weights: np.ndarray
    loss: Loss

    @property
    def is_slow(self) -> bool:
        """Whether it takes a linear programme, which can cost many fits."""
        return isinstance(self.loss, NuHinge) and self.loss.nu > 0

    def find(self) -> tuple[float, bool]:
        """A penalty that zeroes every weight, and whether it is known to be the least."""
        if self.loss == NuHinge(0):
            return np.inf, True
        if isinstance(self.loss, Hinge):
            # The loss is that of half the C form.
            return 2 * float(self._pulls(self.loss.costs(self.weights)).max(initial=0.0)), True
        assert isinstance(self.loss, NuHinge)

        # Dual variables in proportion to the weights give a first bound. At ν = 1 they are the
        # only ones.
        pulls = self._pulls(self.weights / self.weights.sum())
        unit = float(pulls.max(initial=0.0))
        if self.loss.nu == 1 or unit == 0:
            return unit, True

        # Double the active features until none outside them has a larger pull.
        least = unit
        costs = self.loss.as_hinge(self.weights).costs(self.weights)
        active = np.zeros(0, np.int64)
        while len(active) < MAX_FEATURES:
            pulls[active] = np.inf
            count = min(max(2 * len(active), _FIRST_FEATURES), len(pulls))
            active = np.sort(np.argpartition(-pulls, count - 1)[:count])
            pulls = self._pulls(self._balance(active, costs, unit))
            least = min(least, float(pulls.max()))
            if least <= _ROUNDING * unit:
                return 0.0, True
            if least <= pulls[active].max() + _ROUNDING * unit:
                return least, True
        return least, False

    @cached_property
    def _columns(self) -> tuple[sparse.csc_array, np.ndarray]:
        """The rows and the mean, both less the whitener's shift."""
        X = self.rows.minus(self.whitener.shift).to_csr().to_scipy()
        return X.astype(np.float64).tocsc(), self.whitener.mean / self.whitener.scale

    def _pulls(self, dual: np.ndarray) -> np.ndarray:
        """|Z'a| on every slot."""
        X, mean = self._columns
        return np.abs(dual @ X - dual.sum() * mean)

    def _balance(self, active: np.ndarray, costs: np.ndarray, unit: float) -> np.ndarray:
        """The dual variables that make the largest pull on those features least.

        They solve the ν form without its quadratic term, over w, ρ and sizes t with
        -t ≤ w ≤ t and Σ t ≤ 1. A constraint is a row whose loss has no upper bound.
        """
        X, mean = self._columns
        n_rows = len(costs)
        width = len(active)
        units = sparse.eye_array(width)
        blocks = [
            [X[:, active] / unit, -np.ones((n_rows, 1)), None],
            [units, None, units],
            [-units, None, units],
            [None, None, -np.ones((1, width))],
        ]
        terms = np.zeros((n_rows + 2 * width + 1, N_TERMS))
        terms[:n_rows, UPPER] = costs
        terms[n_rows:, UPPER] = UNBOUNDED
        terms[-1, TARGET] = -1.0  # Σ t ≤ 1.

        # Only the positives are centred, and only in the columns of w.
        centring = np.zeros(len(terms))
        centring[:n_rows] = 1.0
        centre = np.pad(mean[active] / unit, (0, width + 1))
        rows = CentredRows(sparse.block_array(blocks), centring, centre)

        n_variables = 2 * width + 1
        linear = np.zeros(n_variables)
        linear[width] = -1.0  # The objective's -ρ.
        _, dual = solve_interior(rows, terms, np.zeros((n_variables, n_variables)), linear)
        return dual[:n_rows] / dual[:n_rows].sum()
