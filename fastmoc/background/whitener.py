"""S⁻¹ for S = D + FF' + λI, through the Woodbury identity.

With E = D + λI, everything here is held in coordinates scaled by E^-½. There S = I + FF' and
S⁻¹ = I - GG' with G = F L⁻ᵀ and LL' = I + F'F, and no number depends on the scale of X.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fastmoc.background.factors import Factors
from fastmoc.background.moments import Moments, explicit_shift
from fastmoc.compiled import read_only
from fastmoc.compiled.descent import project
from fastmoc.data.columns import Columns
from fastmoc.data.matrix import CsrRows, Matrix

# The least E, as a share of the column's variance. Woodbury's subtraction loses the digits that
# this keeps, so half of a float's digits go to each.
_FLOOR = 1e-8
_FAR_FROM_ZERO = 1e3
# A refit would offset part of a row's leverage. On validation rows of gcide and tibsid under skewed
# counts, max_fpr=0.01 gave 0.0085 to 0.011 with this share of it, and up to 0.035 with none.
_LEVERAGE_SHARE = 0.95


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
        mean, variance = moments.mean, moments.variance
        trace = float(variance.sum())
        # Without any spread, the mean is the only hint of the data's scale.
        typical = trace / np.count_nonzero(variance > 0) * _FLOOR if trace else float(mean @ mean)
        shrinkage = ridge * trace / moments.total
        unseen = max(shrinkage, typical) or 1.0
        diagonal = np.maximum(diag + shrinkage, _FLOOR * variance)
        diagonal[variance == 0] = unseen
        scale = 1 / np.sqrt(diagonal)
        shift = explicit_shift(mean, diagonal, _FAR_FROM_ZERO)
        loaded = factors.loaded.selector
        factor_row = np.full(len(mean), -1, np.int32)
        factor_row[loaded] = np.arange(len(factors.loadings))
        return cls(
            ridge,
            moments.columns,
            scale / moments.unit,
            unseen**-0.5 / moments.unit,
            scale * (mean if shift is None else mean - shift),
            None if shift is None else shift * moments.unit,
            factor_row,
            np.multiply(factors.loadings, scale[loaded, None], order="C"),
        )

    @property
    def rank(self) -> int:
        return self.factors.shape[1]

    @cached_property
    def loaded(self) -> np.ndarray | slice:
        """The slots that have a row of `factors`, in its order."""
        slots = np.flatnonzero(self.factor_row >= 0)
        return slice(len(slots)) if len(slots) and slots[-1] == len(slots) - 1 else slots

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
    def deviation(self) -> np.ndarray:
        """The root of the diagonal of S, unscaled."""
        diagonal = np.ones(len(self.scale))
        diagonal[self.loaded] += np.einsum("ij,ij->i", self.factors, self.factors)
        return np.sqrt(diagonal) / self.scale

    @cached_property
    def plain_mean(self) -> np.ndarray:
        """m, unscaled."""
        return self.mean / self.scale + (0.0 if self.shift is None else self.shift)

    @cached_property
    def arrays(self) -> tuple[np.ndarray, ...]:
        return tuple(map(read_only, (self.scale, self.mean, self.factor_row, self.factors)))

    def project(self, rows: CsrRows) -> "Projection":
        values, squares = np.empty(rows.nnz), np.empty(len(rows))
        along_factors, along_mean = np.zeros((len(rows), self.rank)), np.empty(len(rows))
        project(*rows.arrays, *self.arrays, values, along_factors, along_mean, squares)
        scaled = CsrRows(values, rows.indices, rows.indptr, rows.width)
        return Projection(scaled, along_factors, along_mean, squares)

    def combine(self, factor_coef: np.ndarray, mean_coef: float) -> np.ndarray:
        """F factor_coef + m mean_coef, on every slot."""
        combined = self.mean * mean_coef
        combined[self.loaded] += self.factors @ factor_coef
        return combined

    def weights(
        self, slots: np.ndarray, values: np.ndarray, factor_coef: np.ndarray, mean_coef: float
    ) -> np.ndarray:
        """The dense w that a `Solution` holds as sparse plus low rank."""
        weights = self.combine(-factor_coef, -mean_coef)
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
        rows = self.factor_row[slots]
        is_loaded = rows >= 0
        shift = None if self.shift is None or not self.shift[slots].any() else self.shift[slots]
        return Whitener(
            self.ridge,
            Columns.of(len(self.columns), slots),
            self.scale[slots],
            self.unseen_scale,
            self.mean[slots],
            shift,
            np.where(is_loaded, is_loaded.cumsum() - 1, -1).astype(np.int32),
            self.factors[rows[is_loaded]],
        )


@dataclass(frozen=True)
class Projection:
    """The scaled rows x, and each one's F'x, m'x and x'x."""

    rows: CsrRows
    along_factors: np.ndarray
    along_mean: np.ndarray
    squares: np.ndarray


@dataclass(frozen=True)
class ProjectedRows:
    """Rows with the part of their scores that all labels share, so that none needs a dense w.

    `local` is the rows over their own few columns, whose weights stay in cache. `place` gives each
    slot's column there; its last entry, and any slot that the rows lack, names a spare one.
    """

    rows: Matrix
    local: Matrix
    place: np.ndarray
    along_factors: np.ndarray
    along_mean: np.ndarray

    @classmethod
    def of(
        cls, rows: Matrix, whitener: Whitener, shares: np.ndarray | None = None
    ) -> "ProjectedRows":
        """Rows with their `shares` of the background's weight score as if it had not seen them."""
        scored, own_mean = (rows, 0.0) if shares is None else _left_out(rows, whitener, shares)
        (used, local), projection = scored.compact(), whitener.project(scored.to_csr())
        place = np.full(rows.width + 1, len(used), np.int32)
        place[used] = np.arange(len(used))
        along_factors = np.asfortranarray(projection.along_factors)
        return cls(rows, local, place, along_factors, projection.along_mean - own_mean)


def _left_out(rows: Matrix, whitener: Whitener, shares: np.ndarray) -> tuple[CsrRows, np.ndarray]:
    """Undo, to first order, what each row did to the background's diagonal and mean.

    A heavy row can supply most of a rare column's variance. That shrinks the column's weight, so
    the row scores lower than a new one would. If it supplies a share h, then without it the weight
    would be 1 / (1 - h) times as large, and the entry is stretched by as much. Returns the
    stretched rows, and each one's own part of its m'x.
    """
    rows = rows.to_csr()
    slots, owners = rows.indices, np.repeat(np.arange(len(rows)), rows.lengths)
    shifted = rows.data if whitener.shift is None else rows.data - whitener.shift[slots]
    centred = shifted * whitener.scale[slots] - whitener.mean[slots]
    variance = (whitener.deviation * whitener.scale) ** 2
    # One division gives the row's share of the variance, and the other the diagonal's share of it.
    leverage = _LEVERAGE_SHARE * np.minimum(shares[owners] * (centred / variance[slots]) ** 2, 1)
    stretch = leverage / (1 - leverage)
    data = rows.data + centred * stretch / whitener.scale[slots]
    return replace(rows, data=data), np.bincount(owners, stretch, len(rows))
