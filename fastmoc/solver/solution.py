"""What a solve returns, with the positives' margin scaled to one in every form."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Any

import numpy as np

from fastmoc.background.whitener import Whitener
from fastmoc.solver.dual import Optimum
from fastmoc.solver.whitened import Whitened

# Half the last digit of a float32, in the bits of a float64.
_HALF_DIGIT = 2**28
_NOTHING = np.zeros(0)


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
    is what w was divided by, which turns the ν form's costs into the C form's. `is_sparse` says
    that `slots` were chosen, and w is zero outside them.

    After a solve with folds, `held_out` has each row's margin without its fold. `folds` may have
    the solution without each.
    """

    slots: np.ndarray
    values: np.ndarray
    factor_coef: np.ndarray
    mean_coef: float = 0.0
    offset: float = 0.0
    is_sparse: bool = False
    variance: float = 0.0
    dual: np.ndarray = field(default_factory=_NOTHING.view)
    margins: np.ndarray = field(default_factory=_NOTHING.view)
    held_out: np.ndarray = field(default_factory=_NOTHING.view)
    folds: Sequence["Solution"] = ()
    rho: float = 1.0
    objective: float = 0.0
    gap: float = 0.0
    n_iter: int = 0
    outcome: Outcome = Outcome.SOLVED

    def weights(self, whitener: Whitener) -> np.ndarray:
        """w on every slot."""
        return whitener.weights(self.slots, self.values, self.factor_coef, self.mean_coef)

    def bare(self) -> "Solution":
        """Without anything that grows with the problem's rows."""
        return replace(self, dual=_NOTHING, margins=_NOTHING, held_out=_NOTHING, folds=())

    def as_start(self) -> "Solution":
        """With only what a later solve begins from."""
        kept = slice(None if self.is_sparse else 0)
        slots, values = self.slots[kept].copy(), self.values[kept].copy()
        return replace(self.bare(), slots=slots, values=values, dual=self.dual)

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
            held_out=np.zeros(n_rows),
            n_iter=n_iter,
            outcome=Outcome.CONSTANT,
        )

    @classmethod
    def of_parts(cls, rows: Whitened, parts: np.ndarray, **rest: Any) -> "Solution":
        """w = S⁻¹v, from the solver's v: the rows' own columns, less a part of rank k + 1."""
        whitener, n_slots = rows.whitener, len(rows.slots)
        if rows.is_dense:
            values = whitener.whiten(parts[:-2]) * whitener.scale
            slots, offset = np.arange(len(values), dtype=np.uint32), values @ whitener.plain_mean
            no_factors = np.zeros(whitener.rank)
            return cls(slots=slots, values=values, factor_coef=no_factors, offset=offset, **rest)
        is_used = parts[:n_slots] != 0
        slots, scaled = rows.slots.compress(is_used), parts[:n_slots].compress(is_used)
        values, mean_coef = scaled * whitener.scale.take(slots), float(parts[-2])
        factor_coef = whitener.inverse_root @ parts[n_slots:-2]
        offset = scaled @ whitener.mean.take(slots) - whitener.mean_square * mean_coef
        offset -= whitener.mean_along_factors @ factor_coef
        if whitener.shift is not None:
            offset += whitener.shift @ whitener.weights(slots, values, factor_coef, mean_coef)
        low_rank = {"factor_coef": factor_coef, "mean_coef": mean_coef}
        return cls(slots=slots, values=values, offset=offset, **low_rank | rest)

    @classmethod
    def dense(cls, rows: Whitened, optimum: Optimum) -> "Solution":
        return cls.of_parts(rows, optimum.parts / optimum.rho, **_reports(optimum, len(rows)))

    @classmethod
    def sparse(
        cls,
        whitener: Whitener,
        n_rows: int,
        slots: np.ndarray,
        scaled: np.ndarray,
        optimum: Optimum,
    ) -> "Solution":
        """A w that is zero outside `slots`, and `scaled` on them."""
        slots, scaled = slots[scaled != 0].astype(np.uint32), scaled[scaled != 0] / optimum.rho
        if len(slots) == 0 or optimum.vanished or optimum.rho <= 0:
            return cls.constant(whitener, n_rows, optimum.n_iter)
        values = scaled * whitener.scale[slots]
        return cls(
            slots=slots,
            values=values,
            factor_coef=np.zeros(whitener.rank),
            offset=values @ whitener.plain_mean[slots],
            is_sparse=True,
            **_reports(optimum, n_rows),
        )


def _reports(optimum: Optimum, n_rows: int) -> dict[str, Any]:
    rho = optimum.rho
    return {
        "variance": optimum.variance / rho**2,
        "dual": optimum.dual[:n_rows] / rho,
        "margins": optimum.margins[:n_rows] / rho,
        "rho": rho,
        "objective": optimum.size,
        "gap": optimum.gap / optimum.size,
        "n_iter": optimum.n_iter,
    }
