"""Kernel values between any rows and a few fixed ones, without whitening either."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fastmoc.background.precision import Precision
from fastmoc.compiled.rows import add_sparse_product
from fastmoc.kernels.functions import Kernel
from fastmoc.rows import Rows
from fastmoc.solvers.whitened import Whitened

_VALUES_PER_BATCH = 2**19
# A dense table of the basis multiplies fastest, and is used when it fits in this many numbers.
_DENSE_LIMIT = 2**22


@dataclass(frozen=True)
class Basis:
    """The functions k(·, b) for each b in `rows`, all of whose columns have a slot."""

    precision: Precision
    kernel: Kernel
    rows: Rows

    @classmethod
    def of(cls, precision: Precision, kernel: Kernel, rows: Rows) -> "Basis":
        return cls(precision.including(rows.indices), kernel, rows)

    def __len__(self) -> int:
        return len(self.rows)

    def __getstate__(self) -> dict[str, Any]:
        return {name: self.__dict__[name] for name in self.__dataclass_fields__}

    @cached_property
    def _prepared(self) -> tuple[np.ndarray | Rows, np.ndarray, np.ndarray]:
        """The scaled basis with a row for each slot, the rest of g, and each g(b, b)."""
        own = Whitened.of(self.precision, self.precision.columns.select(self.rows))
        n_slots, scaled = len(self.precision.scale), own.rows
        over_slots = Rows(scaled.data, own.slots[scaled.indices], scaled.indptr, n_slots)
        by_slot = over_slots.to_scipy().T.tocsr()
        is_small = scaled.is_dense or n_slots * len(self) <= _DENSE_LIMIT
        # A row's (G'r, 1, m'x) times this is what the factors and the mean add to x'b.
        rest = np.vstack(
            [-own.low_rank[:, :-2].T, own.mean_square - own.low_rank[:, -1], -np.ones(len(self))]
        )
        return by_slot.toarray() if is_small else Rows.from_scipy(by_slot), rest, own.squares

    def _squares_without_slots(self, rows: Rows) -> np.ndarray | float:
        """Columns that neither background nor basis has add to g(x, x) and to nothing else."""
        if self.precision.columns.index is None:
            return 0.0
        is_unseen = self.precision.columns.find(rows.indices) < 0
        scaled = rows.data[is_unseen].astype(np.float64) * self.precision.unseen_scale
        owners = rows.indptr.searchsorted(np.flatnonzero(is_unseen), "right") - 1
        return np.bincount(owners, scaled * scaled, len(rows))

    def products(self, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        """g(x, b) for every row and basis row, and each g(x, x)."""
        by_slot, rest, _ = self._prepared
        batch = Whitened.of(self.precision, self.precision.columns.select(rows))
        products, scaled = batch.low_rank @ rest, batch.rows
        if scaled.is_dense and isinstance(by_slot, np.ndarray):
            products += scaled.to_matrix() @ by_slot
        elif isinstance(by_slot, np.ndarray):
            products += scaled.to_scipy() @ by_slot[batch.slots]
        else:
            add_sparse_product(*scaled.arrays, *by_slot.take(batch.slots).arrays, products)
        return products, batch.squares + self._squares_without_slots(rows)

    def batches(self, rows: Rows) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield spans of the rows with their kernel values, in bounded memory."""
        size = max(_VALUES_PER_BATCH // len(self), 1)
        for start in range(0, len(rows), size):
            products, squares = self.products(rows.slice(start, start + size))
            if not np.isfinite(squares).all():
                raise ValueError(
                    "X has a row so far from the background that its distance overflows. "
                    "Remove it, or clip its values."
                )
            values = self.kernel.apply(products, squares, self._prepared[2])
            yield slice(start, start + size), values

    def values(self, rows: Rows) -> np.ndarray:
        """k(x, b) for every row and basis row."""
        out = np.empty((len(rows), len(self)))
        for span, values in self.batches(rows):
            out[span] = values
        return out


@dataclass(frozen=True)
class KernelModel:
    """A label's margin is Σ coef_b k(x, b) - offset. `coef` has a column for each label."""

    basis: Basis
    coef: np.ndarray
    offsets: np.ndarray

    def margins(self, rows: Rows) -> np.ndarray:
        out = np.empty((len(rows), len(self.offsets)))
        for span, values in self.basis.batches(rows):
            out[span] = values @ self.coef - self.offsets
        return out
