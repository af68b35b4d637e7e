"""Nyström's feature map, φ = |K|^-½ k(x).

k(x) are a row's kernel values at the landmarks, K are those among the landmarks, and |K| has K's
eigenvalues without their signs.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg

from fastmoc.data.matrix import Matrix
from fastmoc.data.threads import map_in_order
from fastmoc.kernels.scorer import Basis, KernelScorer
from fastmoc.model.linear import LinearScorer

# Smaller eigenvalues than this share of the largest are raised to it.
_JITTER = 1e-9
_ROWS_PER_TASK = 2048


@dataclass(frozen=True)
class FeatureMap:
    """`root` is |K|^-½. `order` says which of the given landmarks each of the basis is."""

    basis: Basis
    root: np.ndarray
    order: np.ndarray

    @classmethod
    def of(cls, basis: Basis) -> "FeatureMap":
        gram = basis.values(basis.rows)
        # In this order, the features depend on neither the order nor the units of X's columns.
        order = gram.sum(axis=1).astype(np.float32).argsort(kind="stable")
        gram = gram[np.ix_(order, order)]
        spectrum, vectors = linalg.eigh(gram, driver="evd", check_finite=False)
        sizes = np.abs(spectrum)
        sizes = np.maximum(sizes, _JITTER * sizes.max() or 1.0)
        root = (vectors / np.sqrt(sizes)) @ vectors.T
        return cls(replace(basis, rows=basis.rows.take(order)), root, order)

    def transform(self, rows: Matrix, dtype: type = np.float64, n_threads: int = 1) -> np.ndarray:
        features: np.ndarray = np.empty((len(rows), len(self.basis)), dtype)

        def fill(start: int) -> None:
            stop = start + _ROWS_PER_TASK
            features[start:stop] = self.basis.values(rows.slice(start, stop)) @ self.root

        list(map_in_order(fill, range(0, len(rows), _ROWS_PER_TASK), n_threads))
        return features

    def without(self, features: np.ndarray, landmarks: np.ndarray) -> np.ndarray:
        """Those features as they would be if the basis lacked those landmarks."""
        # These are the directions that the other landmarks do not span.
        directions, _ = np.linalg.qr(self.root[:, landmarks])
        return features - (features @ directions) @ directions.T

    def fold_back(self, linear: LinearScorer) -> KernelScorer:
        """The scorer of rows that gives that scorer's margins of their features."""
        weights = np.array([linear.weights(label) for label in range(len(linear))])
        coef = self.root @ linear.whitener.columns.expand(weights.T)
        return KernelScorer(self.basis, coef, linear.offsets)
