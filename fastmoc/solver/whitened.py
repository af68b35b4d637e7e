"""Rows as the dual solver reads them: scaled, projected, and over their own few columns."""

from dataclasses import dataclass

import numpy as np

from fastmoc.background.whitener import Whitener
from fastmoc.compiled.descent import localise, whiten
from fastmoc.data.matrix import CsrRows, Matrix


def project_rows(whitener: Whitener, rows: CsrRows) -> np.ndarray:
    """Each scaled row's F'x, m'x and x'x, side by side."""
    parts = whitener.project(rows)
    return np.concatenate(
        [parts.along_factors, parts.along_mean[:, None], parts.squares[:, None]], 1
    )


@dataclass(frozen=True)
class Whitened:
    """Rows r_i = x_i - c_i m, where c_i is 1 for data and 0 for the rows of an L1 penalty.

    `rows` holds the scaled x_i over `slots`, whose `scale` is the whitener's. `squares` has each
    r_i'S⁻¹r_i. `low_rank` packs each row's `factor_part`, `centring` and `along_mean` side by
    side, for the compiled loops.
    """

    whitener: Whitener
    slots: np.ndarray
    scale: np.ndarray
    rows: CsrRows
    low_rank: np.ndarray
    squares: np.ndarray

    @classmethod
    def of(
        cls,
        whitener: Whitener,
        rows: Matrix,
        *,
        with_unit_rows: bool = False,
        projected: np.ndarray | None = None,
    ) -> "Whitened":
        """`with_unit_rows` appends the scaled unit vector of every slot, uncentred.

        `projected` is what `project_rows` gives for these rows, where that is already known.
        """
        n_centred, rows = len(rows), rows.minus(whitener.shift).to_csr()
        width = len(whitener.scale)
        if with_unit_rows:
            columns = np.arange(width, dtype=np.uint32)
            units = CsrRows(1 / whitener.scale, columns, np.arange(width + 1), width)
            rows = CsrRows.stack([rows, units])
        low_rank, squares = np.zeros((len(rows), whitener.rank + 2)), np.empty(len(rows))
        whiten(
            project_rows(whitener, rows) if projected is None else projected, n_centred,
            whitener.mean_along_factors, whitener.mean_square, whitener.inverse_root,
            low_rank, squares,
        )  # fmt: skip
        values, columns = np.empty(rows.nnz), np.empty(rows.nnz, np.uint32)
        places, slots = np.zeros(width, np.uint32), np.empty(min(rows.nnz, width) + 1, np.uint32)
        scale = np.empty(len(slots))
        count = localise(
            *rows.arrays[:2], whitener.arrays[0], places, slots, scale, values, columns
        )
        local = CsrRows(values, columns, rows.indptr, count)
        return cls(whitener, slots[:count], scale[:count], local, low_rank, squares)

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
