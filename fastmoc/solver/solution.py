"""What a solve returns, with the positives' margin scaled to one in every form."""

from dataclasses import dataclass, replace
from enum import Enum, auto

import numpy as np

from fastmoc.background.whitener import Whitener
from fastmoc.data.matrix import CsrRows
from fastmoc.solver.dual import Optimum
from fastmoc.solver.whitened import Whitened

# Half the last digit of a float32, in the bits of a float64.
_HALF_DIGIT = 2**28


class Outcome(Enum):
    SOLVED = auto()
    MEAN_DIRECTION = auto()  # The ν form's optimum was w = 0, and S⁻¹z̄ stands in for it.
    CONSTANT = auto()
    NO_POSITIVES = auto()
    NO_NEGATIVES = auto()


@dataclass(frozen=True, kw_only=True)
class Solution:
    """A row's margin (x - m)'w is x[slots]'values - factor_coef'F'x - mean_coef m'x - offset.

    F, m and x in the low-rank part are scaled as in `Whitener`. `variance` is w'Sw. `dual` and
    `margins` have an entry for each row of the problem. `gap` is relative to `objective`. `rho`
    is what w was divided by, which turns the ν form's costs into the C form's.
    """

    slots: np.ndarray
    values: np.ndarray
    factor_coef: np.ndarray
    mean_coef: float = 0.0
    offset: float = 0.0
    variance: float = 0.0
    dual: np.ndarray
    margins: np.ndarray
    rho: float = 1.0
    objective: float = 0.0
    gap: float = 0.0
    n_iter: int = 0
    outcome: Outcome = Outcome.SOLVED

    @property
    def is_sparse(self) -> bool:
        """Whether w is zero outside `slots`, and not zero altogether."""
        return len(self.slots) > 0 and not self.mean_coef

    def weights(self, whitener: Whitener) -> np.ndarray:
        """w on every slot."""
        return whitener.weights(self.slots, self.values, self.factor_coef, self.mean_coef)

    def pruned(self, whitener: Whitener, share: float) -> "Solution":
        """Without the smallest weights, up to that share of w'Sw, and with the rest rounded."""
        slots, values, offset = self.slots, self.values, self.offset
        if len(slots) == 0 or share == 0:
            return self
        squares = values * whitener.deviation.take(slots)
        squares *= squares
        rising = np.sort(squares)
        count = rising.cumsum()[:-1].searchsorted(share * self.variance, "right")
        is_kept = squares >= rising[count]
        # The background's mean keeps a margin of zero.
        offset -= (values * ~is_kept) @ whitener.plain_mean.take(slots)
        slots, values = slots.compress(is_kept), values.compress(is_kept)
        # Rounding is harmless unless the low-rank part or a shift cancels most of the sparse part.
        if whitener.shift is None and squares.sum() < 1e4 * self.variance:
            values = ((values.view(np.int64) + _HALF_DIGIT) & -2 * _HALF_DIGIT).view(np.float64)
        return replace(self, slots=slots, values=values, offset=offset)

    @classmethod
    def constant(cls, whitener: Whitener, n_rows: int, n_iter: int = 0) -> "Solution":
        return cls(
            slots=np.zeros(0, np.uint32),
            values=np.zeros(0),
            factor_coef=np.zeros(whitener.rank),
            dual=np.zeros(n_rows),
            margins=np.zeros(n_rows),
            n_iter=n_iter,
            outcome=Outcome.CONSTANT,
        )

    @classmethod
    def dense(cls, whitened: Whitened, optimum: Optimum) -> "Solution":
        """w = S⁻¹v as it stands: the rows' own columns, less a part of rank k + 1."""
        whitener, rho = whitened.whitener, optimum.rho
        used = (optimum.sparse_part != 0).nonzero()[0]
        slots = whitened.slots.take(used)
        values = optimum.sparse_part.take(used) / rho * whitened.scale.take(used)
        factor_coef = whitener.inverse_root @ (optimum.factor_part / rho)
        mean_coef = optimum.centring / rho
        offset = optimum.along_mean / rho - whitener.mean_along_factors @ factor_coef
        offset -= whitener.mean_square * mean_coef
        if whitener.shift is not None:
            offset += whitener.shift @ whitener.weights(slots, values, factor_coef, mean_coef)
        return cls._of(optimum, len(whitened.rows), slots, values, factor_coef, mean_coef, offset)

    @classmethod
    def sparse(
        cls,
        whitener: Whitener,
        rows: CsrRows,
        slots: np.ndarray,
        scaled: np.ndarray,
        optimum: Optimum,
    ) -> "Solution":
        """A w that is zero outside `slots`, and `scaled` on them."""
        slots, scaled = slots[scaled != 0].astype(np.uint32), scaled[scaled != 0] / optimum.rho
        if len(slots) == 0 or optimum.vanished or optimum.rho <= 0:
            return cls.constant(whitener, len(rows), optimum.n_iter)
        active = whitener.restricted(slots)
        values = scaled * active.scale
        offset = active.mean @ scaled + (0.0 if active.shift is None else active.shift @ values)
        return cls._of(optimum, len(rows), slots, values, np.zeros(whitener.rank), 0.0, offset)

    @classmethod
    def _of(
        cls,
        optimum: Optimum,
        n_rows: int,
        slots: np.ndarray,
        values: np.ndarray,
        factor_coef: np.ndarray,
        mean_coef: float,
        offset: float,
    ) -> "Solution":
        rho = optimum.rho
        return cls(
            slots=slots,
            values=values,
            factor_coef=factor_coef,
            mean_coef=mean_coef,
            offset=offset,
            variance=optimum.variance / rho**2,
            dual=optimum.dual[:n_rows] / rho,
            margins=optimum.margins[:n_rows] / rho,
            rho=rho,
            objective=optimum.size,
            gap=optimum.gap / optimum.size,
            n_iter=optimum.n_iter,
        )
