"""Rows as the solver reads them: scaled, projected, and over their own few columns."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fastmoc.background.whitener import Whitener
from fastmoc.compiled import read_only
from fastmoc.compiled.gather import gather, project
from fastmoc.compiled.lasso import gather_with_units
from fastmoc.compiled.products import PANEL_WIDTH, new_panel
from fastmoc.compiled.rows import copy_rows
from fastmoc.data.matrix import CsrRows, DenseRows, Matrix

# Single precision serves while centring and the factors cancel no more than two of its digits,
# and the rows' squares stay well within its range.
MAX_CANCELLATION = 100.0
_MAX_SQUARE = 1e12
_CELLS_PER_BATCH = 2**16


def centred_products(rows: CsrRows, mean: np.ndarray, vectors: np.ndarray, out: np.ndarray) -> None:
    """out = (X - m) vectors, for as many of the first rows as `out` has."""
    rows = rows.slice(0, len(out))
    for first in range(0, vectors.shape[1], PANEL_WIDTH):
        span = slice(first, first + PANEL_WIDTH)
        some = vectors[:, span]
        panel = new_panel(len(mean) + 1, np.float64)
        panel[:-1, : some.shape[1]] = some
        panel[-1, : some.shape[1]] = -(mean @ some)
        rows.times_panel(panel[:-1], panel[-1:], out[:, span])


@dataclass(frozen=True)
class Whitened:
    """The rows `chosen` of `source`, as r_i = x_i - c_i m in the whitener's coordinates.

    Sparse rows keep x_i in `sparse`, over `slots`, and G'r_i in `dense`. They have c_i in
    `centring`, which is zero only for the rows of an L1 penalty, and m'x_i in `along_mean`.
    Dense rows are whitened outright: `dense` is S^-½ r_i, and the other parts are zero.

    `squares` has each r_i'S⁻¹r_i. `cancellation` is how many times larger their terms are.
    """

    whitener: Whitener
    source: Matrix
    chosen: np.ndarray
    slots: np.ndarray
    sparse: CsrRows
    dense: np.ndarray
    centring: np.ndarray
    along_mean: np.ndarray
    squares: np.ndarray
    cancellation: float = 1.0
    is_dense: bool = False

    @classmethod
    def of(
        cls,
        whitener: Whitener,
        source: Matrix,
        chosen: np.ndarray | None = None,
        *,
        may_round: bool = False,
    ) -> "Whitened":
        """With `may_round`, the rows are in single precision wherever that is safe."""
        chosen = np.arange(len(source)) if chosen is None else chosen
        build: Any = cls._of_dense if isinstance(source, DenseRows) else cls._of_sparse
        if may_round:
            rows = build(whitener, source, chosen, np.float32)
            if (
                rows.cancellation < MAX_CANCELLATION
                and np.maximum.reduce(rows.squares) < _MAX_SQUARE
            ):
                return rows
        return build(whitener, source, chosen, np.float64)

    @classmethod
    def with_unit_rows(cls, whitener: Whitener, rows: CsrRows) -> "Whitened":
        """Shifted rows over a restricted whitener's slots, then each slot's scaled unit vector."""
        scale, mean, _, _ = whitener.arrays
        width = len(scale)
        arrays = rows.arrays, rows.width, read_only(whitener.columns.ids)
        (plain, columns, starts), values, along_mean, squares = gather_with_units(
            *arrays, scale, mean
        )
        sparse = CsrRows(values, columns, starts, width)
        centring = np.zeros(len(sparse))
        centring[: len(rows)] = 1.0
        before_cancelling = squares + centring * whitener.mean_square

        # On few slots G itself is cheap. Its lines are the unit vectors' G'r.
        dense = np.zeros((len(sparse), whitener.rank))
        of_units = dense[len(rows) :]
        of_units[whitener.loaded] = whitener.factors @ whitener.inverse_root
        centred_products(sparse, mean, of_units, dense[: len(rows)])
        squares = np.maximum(before_cancelling - 2 * centring * along_mean, 0.0)
        squares = np.maximum(squares - np.einsum("ij,ij->i", dense, dense), 0.0)
        return cls(
            whitener=whitener,
            source=CsrRows(plain, columns, starts, width),
            chosen=np.arange(len(sparse)),
            slots=np.arange(width, dtype=np.uint32),
            sparse=sparse,
            dense=dense,
            centring=centring,
            along_mean=along_mean,
            squares=squares,
            cancellation=before_cancelling.sum() / (squares.sum() or 1e-300),
        )

    @classmethod
    def _of_sparse(
        cls, whitener: Whitener, rows: CsrRows, chosen: np.ndarray, dtype: Any
    ) -> "Whitened":
        if whitener.shift is None:
            return cls._gathered(whitener, rows, chosen, chosen.size, dtype)
        # Single precision cannot be undone later, since `source` then holds shifted rows.
        rows = rows.take(chosen).minus(whitener.shift)
        return cls._gathered(whitener, rows, np.arange(len(rows)), len(rows), np.float64)

    @classmethod
    def _gathered(
        cls, whitener: Whitener, rows: CsrRows, chosen: np.ndarray, n_centred: int, dtype: Any
    ) -> "Whitened":
        scale, mean, _, _ = whitener.arrays
        dense = np.empty((chosen.size, whitener.rank), dtype)
        copy, slots, centring, along_mean, squares, before_cancelling = gather(
            rows.arrays, chosen, scale, mean, whitener.mean_square, n_centred, dense
        )
        # Take off what the factors explain: r'S⁻¹r = r'r - ‖G'r‖².
        if whitener.rank:
            products = whitener.along_factors(rows, chosen)
            along = whitener.mean_along_factors
            project(products, centring, along, whitener.inverse_root, dense, squares)
        values, columns, starts = copy
        return cls(
            whitener=whitener,
            source=rows,
            chosen=chosen,
            slots=slots,
            sparse=CsrRows(values, columns, starts, slots.size),
            dense=dense,
            centring=centring,
            along_mean=along_mean,
            squares=squares,
            cancellation=before_cancelling / (np.add.reduce(squares) or 1e-300),
        )

    @classmethod
    def _of_dense(
        cls, whitener: Whitener, rows: DenseRows, chosen: np.ndarray, dtype: Any
    ) -> "Whitened":
        n_rows = len(chosen)
        size = max(_CELLS_PER_BATCH // rows.width, 1)
        dense = np.empty((n_rows, rows.width), dtype)
        squares = np.empty(n_rows)
        for first in range(0, n_rows, size):
            span = slice(first, first + size)
            batch = rows.take(chosen[span]).data - whitener.plain_mean
            batch *= whitener.scale
            batch = whitener.whiten(batch)
            with np.errstate(over="ignore"):  # The squares show it too.
                dense[span] = batch
                squares[span] = np.einsum("ij,ij->i", batch, batch)
        slots = np.zeros(0, np.uint32)
        zeros = np.zeros(n_rows)
        return cls(
            whitener=whitener,
            source=rows,
            chosen=chosen,
            slots=slots,
            sparse=CsrRows(np.zeros(0, dtype), slots, np.zeros(n_rows + 1, np.int64), 0),
            dense=dense,
            centring=zeros,
            along_mean=zeros,
            squares=squares,
            is_dense=True,
        )

    def __len__(self) -> int:
        return len(self.squares)

    def take(self, chosen: np.ndarray) -> "Whitened":
        rows = self.sparse
        arrays = rows.data, rows.indices, rows.indptr
        values, columns, starts = copy_rows(arrays, chosen.astype(np.int64))
        return Whitened(
            whitener=self.whitener,
            source=self.source,
            chosen=self.chosen[chosen],
            slots=self.slots,
            sparse=CsrRows(values, columns, starts, rows.width),
            dense=self.dense[chosen],
            centring=self.centring[chosen],
            along_mean=self.along_mean[chosen],
            squares=self.squares[chosen],
            cancellation=self.cancellation,
            is_dense=self.is_dense,
        )

    @property
    def is_rounded(self) -> bool:
        return self.dense.dtype == np.float32

    @property
    def has_unit_rows(self) -> bool:
        """Whether the last rows are those of an L1 penalty."""
        return not self.is_dense and self.centring[-1] == 0

    @property
    def dense_lines(self) -> slice:
        """Where the solver's `parts` has the sum of the dense parts, after a line for each slot."""
        return slice(self.slots.size, -2)

    @property
    def n_parts(self) -> int:
        """The last two lines of `parts` have the sums of the c_i and of the b_i."""
        return self.slots.size + self.dense.shape[1] + 2

    @property
    def arrays(self) -> tuple:
        """What the compiled loops take. The factors' products count against the others."""
        rows = self.sparse
        sign = 1.0 if self.is_dense else -1.0
        return rows.data, rows.indices, rows.indptr, self.dense, sign

    @property
    def centred_along_mean(self) -> np.ndarray:
        """The b_i with which r_i'r_j = x_i'x_j - c_i b_j - c_j b_i."""
        return self.along_mean - self.centring * (self.whitener.mean_square / 2)

    def margins_and_variance(self, weights: np.ndarray) -> tuple[np.ndarray, float]:
        """Each sparse row's r_i'w, and w'Sw, for a scaled w."""
        whitener = self.whitener
        margins = self.sparse.times(weights[self.slots]) - self.centring * (whitener.mean @ weights)
        along_factors = weights[whitener.loaded] @ whitener.factors
        return margins, weights @ weights + along_factors @ along_factors

    def gram(self, chosen: np.ndarray | None = None) -> np.ndarray:
        """The products r_i'S⁻¹r_j of those rows, or of all."""
        chosen = np.arange(len(self)) if chosen is None else chosen
        dense = self.dense[chosen].astype(np.float64, copy=False)
        if self.is_dense:
            return dense @ dense.T
        X = self.sparse.take(chosen).to_matrix()
        gram = X @ X.T if isinstance(X, np.ndarray) else (X @ X.T).toarray()
        cross = np.outer(self.centring[chosen], self.centred_along_mean[chosen])
        return gram - dense @ dense.T - cross - cross.T

    def products_of_halves(self) -> np.ndarray:
        """r_i'S⁻¹r_j for each row i of the first half, and the row j in its place in the second."""
        first = slice(len(self) // 2)
        second = slice(len(self) // 2, None)
        dense = np.einsum("ij,ij->i", self.dense[first], self.dense[second])
        if self.is_dense:
            return dense
        X = self.sparse.to_scipy()
        along = self.centred_along_mean
        cross = self.centring[first] * along[second] + self.centring[second] * along[first]
        return X[first].multiply(X[second]).sum(axis=1) - dense - cross
