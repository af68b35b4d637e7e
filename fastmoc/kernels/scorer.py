"""`KernelScorer` and its saved fields: kernel values between any rows and a few fixed ones.

Each kernel is a function of the whitened product g(x, y) = (x - m)'S⁻¹(y - m).
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fastmoc.background.whitener import Whitener
from fastmoc.compiled.products import add_sparse_product
from fastmoc.data.matrix import CsrRows, DenseRows, Matrix
from fastmoc.model.saved import MODEL_FIELDS, WHITENER_FIELDS, build_model, build_whitener
from fastmoc.records.fields import (
    POSITIVE,
    Choice,
    Field,
    Floats,
    Integer,
    Number,
    Parts,
    Rows,
    Table,
    under,
)
from fastmoc.solver.whitened import Whitened

KERNELS = ("rbf", "poly", "sigmoid")
# libsvm holds kernel values in float32.
_LARGEST_VALUE = 1e38
_ROUNDING = 1e-6
_VALUES_PER_BATCH = 2**19
# A dense table of the basis multiplies fastest, and is used when it fits in this many numbers.
_DENSE_LIMIT = 2**22


def highest_cut(scores: np.ndarray, weights: np.ndarray, nu: float) -> float:
    """The highest cut with at most `nu` of the weight below it, allowing for rounding.

    A solver leaves the rows on the margin a little to either side of it, and at a small ν those
    can be most of the positives.
    """
    quantile = np.quantile(scores, nu, weights=weights, method="inverted_cdf")
    return float(quantile - _ROUNDING * np.abs(scores).max())


@dataclass(frozen=True)
class Kernel:
    """exp(-γ(g(x,x) + g(y,y) - 2g(x,y))), (γg + coef0)^degree or tanh(γg + coef0)."""

    name: str
    gamma: float
    degree: int
    coef0: float

    def apply(self, products: np.ndarray, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """Write the kernel over `products`. `left` and `right` are g(x,x) and g(y,y)."""
        if self.name == "rbf":
            products *= 2 * self.gamma
            products -= self.gamma * left[:, None]
            products -= self.gamma * right
            # Below -100 a value is as good as zero, and its square would be a slow subnormal.
            return np.exp(products.clip(-100.0, 0.0, out=products), out=products)
        products *= self.gamma
        products += self.coef0
        if self.name == "sigmoid":
            return np.tanh(products, out=products)
        if not max(products.max(), -products.min()) < _LARGEST_VALUE ** (1 / self.degree):
            raise ValueError(
                "The polynomial kernel overflows on these rows. Lower gamma or degree, raise "
                "ridge, or remove the rows that lie extremely far from the background."
            )
        return np.power(products, self.degree, out=products)


@dataclass(frozen=True)
class Basis:
    """The functions k(·, b) for each b in `rows`, all of whose columns have a slot."""

    whitener: Whitener
    kernel: Kernel
    rows: Matrix

    @classmethod
    def of(cls, whitener: Whitener, kernel: Kernel, rows: Matrix) -> "Basis":
        return cls(whitener.including(rows.used_columns), kernel, rows)

    def __len__(self) -> int:
        return len(self.rows)

    def __getstate__(self) -> dict[str, Any]:
        return {name: self.__dict__[name] for name in self.__dataclass_fields__}

    @cached_property
    def _prepared(self) -> tuple[np.ndarray | CsrRows, np.ndarray, np.ndarray]:
        """The scaled basis with a row for each slot, the rest of g, and each g(b, b)."""
        own = Whitened.of(self.whitener, self.rows.select(self.whitener.columns).to_csr())
        n_slots = len(self.whitener.scale)
        scaled = own.sparse
        over_slots = CsrRows(scaled.data, own.slots[scaled.indices], scaled.indptr, n_slots)
        by_slot = over_slots.to_scipy().T.tocsr()
        is_small = isinstance(self.rows, DenseRows) or n_slots * len(self) <= _DENSE_LIMIT
        # A row's (G'r, 1, m'x) times this is what the factors and the mean add to x'b.
        rest = np.vstack(
            [-own.dense.T, self.whitener.mean_square - own.along_mean, -np.ones(len(self))]
        )
        return by_slot.toarray() if is_small else CsrRows.from_scipy(by_slot), rest, own.squares

    def _squares_without_slots(self, rows: Matrix) -> np.ndarray | float:
        """Columns that neither background nor basis has add to g(x, x) and to nothing else."""
        if self.whitener.columns.index is None:
            return 0.0
        rows = rows.to_csr()
        is_unseen = self.whitener.columns.find(rows.indices) < 0
        scaled = rows.data[is_unseen].astype(np.float64) * self.whitener.unseen_scale
        owners = rows.indptr.searchsorted(np.flatnonzero(is_unseen), "right") - 1
        return np.bincount(owners, scaled * scaled, len(rows))

    def products(self, rows: Matrix) -> tuple[np.ndarray, np.ndarray]:
        """g(x, b) for every row and basis row, and each g(x, x)."""
        by_slot, rest, _ = self._prepared
        batch = Whitened.of(self.whitener, rows.select(self.whitener.columns).to_csr())
        low_rank = np.column_stack([batch.dense, batch.centring, batch.along_mean])
        products = low_rank @ rest
        scaled = batch.sparse
        is_full = isinstance(rows, DenseRows) and self.whitener.shift is None
        if is_full and isinstance(by_slot, np.ndarray):
            products += scaled.data.reshape(len(rows), -1) @ by_slot
        elif isinstance(by_slot, np.ndarray):
            products += scaled.to_scipy() @ by_slot[batch.slots]
        else:
            add_sparse_product(*scaled.arrays, *by_slot.take(batch.slots).arrays, products)
        return products, batch.squares + self._squares_without_slots(rows)

    def batches(self, rows: Matrix) -> Iterator[tuple[slice, np.ndarray]]:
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

    def values(self, rows: Matrix) -> np.ndarray:
        """k(x, b) for every row and basis row."""
        out = np.empty((len(rows), len(self)))
        for span, values in self.batches(rows):
            out[span] = values
        return out


@dataclass(frozen=True)
class KernelScorer:
    """A label's margin is Σ coef_b k(x, b) - offset. `coef` has a column for each label."""

    basis: Basis
    coef: np.ndarray
    offsets: np.ndarray

    def margins(self, rows: Matrix) -> np.ndarray:
        out = np.empty((len(rows), len(self.offsets)))
        for span, values in self.basis.batches(rows):
            out[span] = values @ self.coef - self.offsets
        return out


_KERNEL = under(
    "",
    "model_.",
    *MODEL_FIELDS,
    *under("scaling/", "scorer.basis.whitener.", *WHITENER_FIELDS),
    Field("kernel", "scorer.basis.kernel.name", Choice("rbf", "poly", "sigmoid")),
    Field("gamma", "scorer.basis.kernel.gamma", Number(POSITIVE)),
    Field("degree", "scorer.basis.kernel.degree", Integer(1)),
    Field("coef0", "scorer.basis.kernel.coef0", Number()),
    Field("landmarks", "scorer.basis.rows", Rows("landmarks", "features")),
    Field("coef", "scorer.coef", Floats("landmarks", "labels")),
    Field("offset", "scorer.offsets", Floats("labels")),
)


def _kernel(model_: Parts) -> Parts:
    scorer = model_.pop("scorer")
    basis = scorer["basis"]
    whitener = build_whitener(model_["background"], basis["whitener"])
    scorer["basis"] = Basis(whitener, Kernel(**basis["kernel"]), basis["rows"])
    return {"model_": build_model(scorer=KernelScorer(**scorer), **model_)}


KERNEL_FIELDS = Table(_kernel, _KERNEL)
