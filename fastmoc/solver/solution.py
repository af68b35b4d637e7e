"""What a solve returns, with the positives' margin scaled to one in every form."""

from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

import numpy as np

from fastmoc.background.whitener import Whitener
from fastmoc.compiled.gather import extract_weights
from fastmoc.solver.dual import Optimum
from fastmoc.solver.whitened import Whitened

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
    `margins` have an entry for each row of the problem. `gap` is relative to `gap_scale`. `rho`
    is what w was divided by, which turns the ν form's costs into the C form's. `is_sparse` says
    that `slots` were chosen, and w is zero outside them.

    After a solve with folds, `held_out` has each row's margin without its fold.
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
    rho: float = 1.0
    gap_scale: float = 0.0
    gap: float = 0.0
    n_iter: int = 0
    outcome: Outcome = Outcome.SOLVED

    def weights(self, whitener: Whitener) -> np.ndarray:
        """w on every slot."""
        return whitener.weights(self.slots, self.values, self.factor_coef, self.mean_coef)

    def changed(self, **fields: Any) -> "Solution":
        """As `dataclasses.replace`, which would take a tenth of a small label's time."""
        return Solution(**vars(self) | fields)

    def bare(self) -> "Solution":
        """Without anything that grows with the problem's rows."""
        return self.changed(dual=_NOTHING, margins=_NOTHING, held_out=_NOTHING)

    def negated(self) -> "Solution":
        """-w, for scoring alone."""
        return self.bare().changed(
            values=-self.values,
            factor_coef=-self.factor_coef,
            mean_coef=-self.mean_coef,
            offset=-self.offset,
        )

    def scaled(self, multiple: float) -> "Solution":
        """That multiple of a sparse w."""
        return self.changed(
            values=self.values * multiple,
            offset=self.offset * multiple,
            margins=self.margins * multiple,
            variance=self.variance * multiple**2,
        )

    def with_folds(
        self, refits: list["Solution"], folds: np.ndarray | None, rescales: bool
    ) -> "Solution":
        """A sparse solution with its held-out margins, from the solutions without each fold.

        With `rescales`, they are first scaled to this one's w'Sw.
        """
        if folds is None or self.outcome is Outcome.CONSTANT:
            return self
        held_out = self.margins.copy()
        for fold, refit in enumerate(refits):
            if rescales:
                multiple = (self.variance / refit.variance) ** 0.5 if refit.variance else 0.0
                refit = refit.scaled(multiple)
            rows = np.flatnonzero(folds == fold)
            # Rows with none of the features all tie, and no cut may fall between their estimates.
            is_tied = np.abs(refit.margins[rows] + refit.offset) <= 1e-12 * abs(refit.offset)
            held_out[rows] = np.where(is_tied, -self.offset, refit.margins[rows])
        return self.changed(held_out=held_out)

    def as_start(self) -> "Solution":
        """With only what a later solve begins from."""
        n_kept = len(self.slots) if self.is_sparse else 0
        slots = self.slots[:n_kept].copy()
        values = self.values[:n_kept].copy()
        return self.changed(slots=slots, values=values, margins=_NOTHING, held_out=_NOTHING)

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
    def of_parts(
        cls, rows: Whitened, parts: np.ndarray, droppable: float = 0.0, **reports: Any
    ) -> "Solution":
        """w = S⁻¹v, from the solver's v: the rows' own columns, less a part of rank k + 1.

        The smallest weights are pruned, up to a total of `droppable` in w'Sw.
        """
        whitener = rows.whitener
        dense_lines = rows.dense_lines
        if rows.is_dense:
            scaled = whitener.whiten(parts[dense_lines])
            slots = np.arange(len(scaled), dtype=np.uint32)
            factor_coef = np.zeros(whitener.rank)
            mean_coef = 0.0
        else:
            scaled = parts[: rows.slots.size]
            slots = rows.slots
            factor_coef = whitener.inverse_root @ parts[dense_lines]
            mean_coef = float(parts[-2])  # The sum of the c_i.

        # The digits that single precision never had would only swell the model's file.
        rounds = bool(droppable and rows.is_rounded and whitener.shift is None)
        diagonal = whitener.diagonal if droppable and whitener.rank else _NOTHING
        scale, mean, _, _ = whitener.arrays
        slots, values, along_mean = extract_weights(
            scaled, slots, scale, mean, diagonal, float(droppable), rounds
        )

        # The offset is m'w, so that the mean's margin is zero.
        offset = along_mean - whitener.mean_square * mean_coef
        offset -= whitener.mean_along_factors @ factor_coef
        if whitener.shift is not None:
            offset += whitener.shift @ whitener.weights(slots, values, factor_coef, mean_coef)
        return cls(
            slots=slots,
            values=values,
            factor_coef=factor_coef,
            mean_coef=mean_coef,
            offset=offset,
            **reports,
        )

    @classmethod
    def dense(
        cls, rows: Whitened, optimum: Optimum, prune: float, held_out: np.ndarray | None
    ) -> "Solution":
        """`prune` is the share of w'Sw that may be dropped."""
        reports = _reports(optimum, rows.squares.size)
        reports["held_out"] = _NOTHING if held_out is None else held_out
        parts = optimum.parts if optimum.rho == 1 else optimum.parts / optimum.rho
        return cls.of_parts(rows, parts, prune * reports["variance"], **reports)

    @classmethod
    def of_weights(
        cls, whitener: Whitener, slots: np.ndarray, scaled: np.ndarray, margins: np.ndarray
    ) -> "Solution":
        """A w that is zero outside `slots`, and `scaled` on them. `margins` are its rows'."""
        is_nonzero = scaled != 0
        slots = slots[is_nonzero].astype(np.uint32)
        scaled = scaled[is_nonzero]
        if len(slots) == 0:
            return cls.constant(whitener, len(margins))
        values = scaled * whitener.scale[slots]
        factor_rows = whitener.factor_row[slots]
        is_loaded = factor_rows >= 0
        along_factors = scaled[is_loaded] @ whitener.factors[factor_rows[is_loaded]]
        return cls(
            slots=slots,
            values=values,
            factor_coef=np.zeros(whitener.rank),
            offset=values @ whitener.plain_mean[slots],
            is_sparse=True,
            variance=scaled @ scaled + along_factors @ along_factors,
            margins=margins,
        )

    @classmethod
    def sparse(
        cls,
        whitener: Whitener,
        n_rows: int,
        slots: np.ndarray,
        scaled: np.ndarray,
        optimum: Optimum,
    ) -> "Solution":
        """Such a w, which the optimum certifies."""
        if not scaled.any() or optimum.vanished or optimum.rho <= 0:
            return cls.constant(whitener, n_rows, optimum.n_iter)
        solution = cls.of_weights(whitener, slots, scaled / optimum.rho, optimum.margins)
        return solution.changed(**_reports(optimum, n_rows))


def _reports(optimum: Optimum, n_rows: int) -> dict[str, Any]:
    rho = optimum.rho
    dual = optimum.dual[:n_rows]
    margins = optimum.margins[:n_rows]
    return {
        "variance": optimum.variance / rho**2,
        "dual": dual if rho == 1 else dual / rho,
        "margins": margins if rho == 1 else margins / rho,
        "rho": rho,
        "gap_scale": optimum.gap_scale,
        "gap": optimum.gap / optimum.gap_scale,
        "n_iter": optimum.n_iter,
    }
