"""Rows as the dual solver reads them: scaled, projected, and over their own few columns."""

from dataclasses import dataclass

import numpy as np

from fastmoc.background.precision import Precision
from fastmoc.columns import compact
from fastmoc.rows import Rows


@dataclass(frozen=True)
class Whitened:
    """Rows r_i = x_i - c_i m, where c_i is 1 for data and 0 for the rows of an L1 penalty.

    `rows` holds the scaled x_i over `slots`, `low_rank` each (G'r_i, c_i, m'x_i), and `squares`
    each r_i'S⁻¹r_i.
    """

    precision: Precision
    slots: np.ndarray
    rows: Rows
    low_rank: np.ndarray
    squares: np.ndarray

    @classmethod
    def of(cls, precision: Precision, rows: Rows, *, with_unit_rows: bool = False) -> "Whitened":
        """`with_unit_rows` appends the scaled unit vector of every slot, uncentred."""
        n_data, rows = len(rows), rows.minus(precision.shift)
        if with_unit_rows:
            width = len(precision.scale)
            unit = Rows(
                1 / precision.scale, np.arange(width, dtype=np.uint32), np.arange(width + 1), width
            )
            rows = Rows.stack([rows, unit])
        values, low_rank, squares = precision.project(rows)
        mean = precision.mean_projection
        low_rank[n_data:, -2] = 0.0
        squares[:n_data] += mean[-1] - 2 * low_rank[:n_data, -1]
        factor_part = low_rank[:, :-1] @ precision.centring_root
        low_rank[:, :-2] = factor_part
        squares -= np.einsum("ij,ij->i", factor_part, factor_part)
        slots, local = compact(Rows(values, rows.indices, rows.indptr, rows.width, rows.is_dense))
        return cls(precision, slots, local, low_rank, np.maximum(squares, 0.0))

    @property
    def mean_square(self) -> float:
        return self.precision.mean_projection[-1]

    def gram(self, chosen: np.ndarray | None = None) -> np.ndarray:
        """The products r_i'S⁻¹r_j of those rows, or of all."""
        chosen = np.arange(len(self.rows)) if chosen is None else chosen
        X, low_rank = self.rows.take(chosen).to_matrix(), self.low_rank[chosen]
        gram = X @ X.T if self.rows.is_dense else (X @ X.T).toarray()
        factor_part, centred, along_mean = low_rank[:, :-2], low_rank[:, -2], low_rank[:, -1]
        cross = np.outer(centred, along_mean - centred * self.mean_square / 2)
        return gram - factor_part @ factor_part.T - cross - cross.T
