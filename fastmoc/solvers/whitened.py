"""Rows as the dual solver reads them: scaled, projected, and over their own few columns."""

from dataclasses import dataclass

import numpy as np

from fastmoc.background.whitener import Whitener
from fastmoc.matrix import CsrRows, Matrix


@dataclass(frozen=True)
class Whitened:
    """Rows r_i = x_i - c_i m, where c_i is 1 for data and 0 for the rows of an L1 penalty.

    `rows` holds the scaled x_i over `slots`, and `squares` each r_i'S⁻¹r_i. `low_rank` packs
    each row's `factor_part`, `centring` and `along_mean` side by side, for the compiled loops.
    """

    whitener: Whitener
    slots: np.ndarray
    rows: CsrRows
    low_rank: np.ndarray
    squares: np.ndarray

    @classmethod
    def of(cls, whitener: Whitener, rows: Matrix, *, with_unit_rows: bool = False) -> "Whitened":
        """`with_unit_rows` appends the scaled unit vector of every slot, uncentred."""
        centring, rows = np.ones(len(rows)), rows.minus(whitener.shift).to_csr()
        width = len(whitener.scale)
        if with_unit_rows:
            columns = np.arange(width, dtype=np.uint32)
            units = CsrRows(1 / whitener.scale, columns, np.arange(width + 1), width)
            centring, rows = np.r_[centring, np.zeros(width)], CsrRows.stack([rows, units])
        projection = whitener.project(rows)
        centred = projection.along_factors - centring[:, None] * whitener.mean_along_factors
        factor_part = centred @ whitener.inverse_root
        squares = projection.squares + centring * (whitener.mean_square - 2 * projection.along_mean)
        squares -= np.einsum("ij,ij->i", factor_part, factor_part)
        if rows.nnz == len(rows) * width:
            slots, local = np.arange(width, dtype=np.uint32), projection.rows
        else:
            slots, local = projection.rows.compact()
        low_rank = np.column_stack([factor_part, centring, projection.along_mean])
        return cls(whitener, slots, local, low_rank, np.maximum(squares, 0.0))

    @property
    def factor_part(self) -> np.ndarray:
        """G'r_i."""
        return self.low_rank[:, :-2]

    @property
    def centring(self) -> np.ndarray:
        """c_i."""
        return self.low_rank[:, -2]

    @property
    def along_mean(self) -> np.ndarray:
        """m'x_i."""
        return self.low_rank[:, -1]

    def gram(self, chosen: np.ndarray | None = None) -> np.ndarray:
        """The products r_i'S⁻¹r_j of those rows, or of all."""
        chosen = np.arange(len(self.rows)) if chosen is None else chosen
        X, factor_part = self.rows.take(chosen).to_matrix(), self.factor_part[chosen]
        gram = X @ X.T if isinstance(X, np.ndarray) else (X @ X.T).toarray()
        centring, along_mean = self.centring[chosen], self.along_mean[chosen]
        cross = np.outer(centring, along_mean - centring * self.whitener.mean_square / 2)
        return gram - factor_part @ factor_part.T - cross - cross.T
