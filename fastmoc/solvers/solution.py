"""What a solve returns, with the margin scaled to one in every form."""

from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from fastmoc.background.precision import Precision
from fastmoc.rows import Rows
from fastmoc.solvers.dual import Optimum
from fastmoc.solvers.whitened import Whitened


class Outcome(Enum):
    SOLVED = auto()
    MEAN_DIRECTION = auto()  # The ν form's optimum was w = 0, and S⁻¹z̄ stands in for it.
    CONSTANT = auto()
    NO_POSITIVES = auto()
    NO_NEGATIVES = auto()


@dataclass(frozen=True)
class Solution:
    """The margin (x - m)'w, as x[slots]'values - mixing'(F'x, 1, m'x) with F, m and x scaled.

    `variance` is w'Sw. `dual` has an entry for each data row, and `own` is the part of that
    row's margin that it owes to itself. `gap` is relative to the objective. `rho` is what w was
    divided by, which turns the ν form's costs into the C form's.
    """

    slots: np.ndarray
    values: np.ndarray
    mixing: np.ndarray
    variance: float
    dual: np.ndarray
    margins: np.ndarray
    own: np.ndarray
    rho: float
    gap: float
    n_iter: int
    outcome: Outcome = Outcome.SOLVED

    @property
    def is_sparse(self) -> bool:
        """Whether w is zero outside `slots`, and not zero altogether."""
        return len(self.slots) > 0 and not self.mixing[-1]

    @classmethod
    def constant(cls, precision: Precision, n_rows: int, n_iter: int = 0) -> "Solution":
        no_slots, zeros, mixing = (
            np.zeros(0, np.uint32),
            np.zeros(n_rows),
            np.zeros(precision.rank + 2),
        )
        return cls(
            no_slots,
            zeros[:0],
            mixing,
            0.0,
            zeros,
            zeros,
            zeros,
            1.0,
            0.0,
            n_iter,
            Outcome.CONSTANT,
        )

    @classmethod
    def dense(cls, problem: Whitened, optimum: Optimum) -> "Solution":
        """w = S⁻¹v as it stands: the rows' own columns, less a part of rank k + 1."""
        precision, rho = problem.precision, optimum.rho
        used = (optimum.sparse_part != 0).nonzero()[0]
        slots, mixing = problem.slots[used], optimum.dense_part / rho
        values = optimum.sparse_part[used] / rho * precision.scale[slots]
        total, along_mean = mixing[-2:]
        mixing[:-2] = precision.inverse_root @ mixing[:-2]
        mixing[-2:] = 0.0, total
        mixing[-2] = along_mean - precision.mean_projection @ mixing
        if precision.shift is not None:
            shifted = precision.shift * precision.scale
            mixing[-2] += precision.shift[slots] @ values - shifted @ precision.combine(mixing)
        return cls._of(optimum, slots, values, mixing, problem.squares)

    @classmethod
    def sparse(
        cls,
        precision: Precision,
        rows: Rows,
        slots: np.ndarray,
        scaled: np.ndarray,
        optimum: Optimum,
    ) -> "Solution":
        """A w that is zero outside `slots`, and `scaled` on them."""
        slots, scaled = slots[scaled != 0], scaled[scaled != 0] / optimum.rho
        if len(slots) == 0 or optimum.vanished or optimum.rho <= 0:
            return cls.constant(precision, len(rows), optimum.n_iter)
        active = precision.restricted(slots)
        values, mixing = scaled * active.scale, np.zeros(precision.rank + 2)
        mixing[-2] = active.mean @ scaled + (0.0 if active.shift is None else active.shift @ values)
        squares = Whitened.of(active, active.columns.select(rows)).squares
        return cls._of(optimum, slots.astype(np.uint32), values, mixing, squares)

    @classmethod
    def _of(
        cls,
        optimum: Optimum,
        slots: np.ndarray,
        values: np.ndarray,
        mixing: np.ndarray,
        squares: np.ndarray,
    ) -> "Solution":
        rho, data_rows = optimum.rho, slice(len(squares))
        dual, margins = optimum.dual[data_rows] / rho, optimum.margins[data_rows] / rho
        variance, gap = optimum.variance / rho**2, optimum.gap / optimum.size
        return cls(
            slots, values, mixing, variance, dual, margins, dual * squares, rho, gap, optimum.n_iter
        )
