"""S⁻¹ for S = D + FF' + Λ, through the Woodbury identity. Λ is the ridge.

With E = D + Λ, everything here is held in coordinates scaled by E^-½. There S = I + FF' and
S⁻¹ = I - GG' with G = F L⁻ᵀ and LL' = I + F'F, and no number depends on the scale of X.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fastmoc.background.factors import Factors
from fastmoc.background.moments import Moments, explicit_shift
from fastmoc.compiled import read_only
from fastmoc.compiled.products import add_factor_products
from fastmoc.data.columns import Columns
from fastmoc.data.matrix import CsrRows

# The least E, as a share of the column's variance. Woodbury's subtraction loses the digits that
# this keeps, so half of a float's digits go to each.
_FLOOR = 1e-8
_FAR_FROM_ZERO = 1e3


class WhitenerArrays(NamedTuple):
    """Read-only views, as the compiled loops take them."""

    scale: np.ndarray
    mean: np.ndarray
    factor_row: np.ndarray
    factors: np.ndarray


@dataclass(frozen=True)
class Whitener:
    """The background in scaled coordinates. Rows that come here are over the slots of `columns`.

    `scale` is E^-½ and `unseen_scale` its value for a column that the background never saw.
    `mean` is the scaled m - `shift`; `shift`, unscaled, is subtracted from rows explicitly.
    `factors` are the scaled rows of F, and `factor_row` gives each slot's row there, or -1.
    """

    ridge: float
    columns: Columns
    scale: np.ndarray
    unseen_scale: float
    mean: np.ndarray
    shift: np.ndarray | None
    factor_row: np.ndarray
    factors: np.ndarray

    @classmethod
    def of(cls, moments: Moments, diag: np.ndarray, factors: Factors, ridge: float) -> "Whitener":
        mean = moments.mean
        variance = moments.variance
        excess = moments.excess_variance
        trace = float((variance / excess).sum())
        shrinkage = ridge * trace / moments.total

        # A column that never varied has the ridge alone, so that too needs a floor. Without any
        # spread, the mean is the only hint of the data's scale.
        n_varying = np.count_nonzero(variance > 0)
        floor = trace / n_varying * _FLOOR if trace else float(mean @ mean)
        unseen = max(shrinkage, floor)
        if unseen == 0:
            unseen = 1.0

        # Scaling a column down to the cap is the same as giving it a larger ridge.
        diagonal = np.maximum(diag + shrinkage * excess, _FLOOR * variance)
        diagonal[variance == 0] = unseen
        scale = 1 / np.sqrt(diagonal)
        shift = explicit_shift(mean, diagonal, _FAR_FROM_ZERO)
        loaded = factors.loaded.selector
        factor_row = np.full(len(mean), -1, np.int32)
        factor_row[loaded] = np.arange(len(factors.loadings))
        return cls(
            ridge=ridge,
            columns=moments.columns,
            scale=scale / moments.unit,
            unseen_scale=unseen**-0.5 / moments.unit,
            mean=scale * (mean if shift is None else mean - shift),
            shift=None if shift is None else shift * moments.unit,
            factor_row=factor_row,
            factors=np.multiply(factors.loadings, scale[loaded, None], order="C"),
        )

    @cached_property
    def rank(self) -> int:
        return self.factors.shape[1]

    @cached_property
    def loaded(self) -> np.ndarray | slice:
        """The slots that have a row of `factors`, in its order."""
        slots = np.flatnonzero(self.factor_row >= 0)
        are_the_first = len(slots) > 0 and slots[-1] == len(slots) - 1
        return slice(len(slots)) if are_the_first else slots

    @cached_property
    def inverse_root(self) -> np.ndarray:
        """L⁻ᵀ."""
        root = np.linalg.cholesky(np.eye(self.rank) + self.factors.T @ self.factors)
        return np.ascontiguousarray(np.linalg.inv(root).T)

    @cached_property
    def mean_along_factors(self) -> np.ndarray:
        """F'm."""
        return self.mean[self.loaded] @ self.factors

    @cached_property
    def mean_square(self) -> float:
        """m'm."""
        return float(self.mean @ self.mean)

    @cached_property
    def diagonal(self) -> np.ndarray:
        """The diagonal of S."""
        diagonal = np.ones(len(self.scale))
        diagonal[self.loaded] += np.einsum("ij,ij->i", self.factors, self.factors)
        return diagonal

    @cached_property
    def plain_mean(self) -> np.ndarray:
        """m, unscaled."""
        return self.mean / self.scale + (0.0 if self.shift is None else self.shift)

    @cached_property
    def arrays(self) -> WhitenerArrays:
        parts = self.scale, self.mean, self.factor_row, self.factors
        return WhitenerArrays(*map(read_only, parts))

    @cached_property
    def _root_parts(self) -> tuple[np.ndarray, np.ndarray]:
        """A and B, with S^-½ = I - AB'."""
        values, vectors = np.linalg.eigh(self.factors.T @ self.factors)
        directions = np.zeros((len(self.scale), self.rank))
        directions[self.loaded] = self.factors @ vectors
        roots = np.sqrt(1 + np.maximum(values, 0.0))
        return directions, directions / (roots * (1 + roots))

    def whiten(self, scaled: np.ndarray) -> np.ndarray:
        """Dense, scaled rows times S^-½. That loses half the digits that G would."""
        first, second = self._root_parts
        return scaled - (scaled @ first) @ second.T if self.rank else scaled

    def along_factors(self, rows: CsrRows, chosen: np.ndarray | None = None) -> np.ndarray:
        """F'x for each of the chosen rows, or of all."""
        chosen = np.arange(len(rows)) if chosen is None else chosen
        out = np.zeros((len(chosen), self.rank))
        scale, _, factor_row, factors = self.arrays
        if factors.size:
            add_factor_products(*rows.arrays, chosen, scale, factor_row, factors, out)
        return out

    def low_rank(self, rows: CsrRows) -> np.ndarray:
        """Each row's m'x and then its F'x, which all labels share."""
        return np.column_stack([rows.times(self._mean_weights), self.along_factors(rows)])

    @cached_property
    def _mean_weights(self) -> np.ndarray:
        return self.mean * self.scale

    def weights(
        self, slots: np.ndarray, values: np.ndarray, factor_coef: np.ndarray, mean_coef: float
    ) -> np.ndarray:
        """The dense w that a `Solution` holds as sparse plus low rank."""
        weights = self.mean * -mean_coef
        weights[self.loaded] += self.factors @ -factor_coef
        weights *= self.scale
        weights[slots] += values
        return weights

    def including(self, ids: np.ndarray) -> "Whitener":
        """This whitener with slots for those columns too. Present slots keep their place."""
        columns = self.columns.including(ids)
        if columns is self.columns:
            return self
        new = (0, len(columns) - len(self.columns))
        return replace(
            self,
            columns=columns,
            scale=np.pad(self.scale, new, constant_values=self.unseen_scale),
            mean=np.pad(self.mean, new),
            shift=None if self.shift is None else np.pad(self.shift, new),
            factor_row=np.pad(self.factor_row, new, constant_values=-1),
        )

    def restricted(self, slots: np.ndarray) -> "Whitener":
        """The whitener of those slots alone. Its `columns` pick them out of this one's slots."""
        factor_rows = self.factor_row[slots]
        is_loaded = factor_rows >= 0
        shift = None
        if self.shift is not None and self.shift[slots].any():
            shift = self.shift[slots]
        return Whitener(
            ridge=self.ridge,
            columns=Columns.of(len(self.columns), slots),
            scale=self.scale[slots],
            unseen_scale=self.unseen_scale,
            mean=self.mean[slots],
            shift=shift,
            factor_row=np.where(is_loaded, is_loaded.cumsum() - 1, -1).astype(np.int32),
            factors=self.factors[factor_rows[is_loaded]],
        )
