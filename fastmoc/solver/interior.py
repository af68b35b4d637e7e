"""Mehrotra's interior-point method, for problems of few columns that are nearly linear.

    min  ½ u'Qu + c'u + Σ loss_i(r_i'u)

The losses are those of `problem`. Descent can need millions of passes on such a problem. This takes
a few dozen steps whatever its conditioning, and each one factorises a matrix of columns by columns.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from fastmoc.compiled.lasso import add_products
from fastmoc.compiled.solve import LOWER, SOFTNESS, TARGET, UNBOUNDED, UPPER
from fastmoc.data.matrix import CsrRows
from fastmoc.data.threads import stop_if_abandoned

_MAX_STEPS = 100
_PRECISION = 1e-12
# A step goes this share of the way to the nearest bound.
_REACH = 0.995
# From this share of entries on, a column's products are faster as an array.
_DENSE_SHARE = 0.05


class CentredRows:
    """The rows r_i = x_i - centring_i mean. Only columns with many entries are centred outright."""

    def __init__(self, X: sparse.sparray, centring: np.ndarray, mean: np.ndarray) -> None:
        X = sparse.csc_array(X)
        is_dense = np.diff(X.indptr) > _DENSE_SHARE * X.shape[0]
        self._dense_columns = np.flatnonzero(is_dense)
        self._sparse_columns = np.flatnonzero(~is_dense)
        self._places = np.r_[self._dense_columns, self._sparse_columns].argsort()
        # The last dense column centres the sparse ones.
        dense = X[:, is_dense].toarray() - np.outer(centring, mean[is_dense])
        self._dense = np.ascontiguousarray(np.c_[dense, centring])
        self._sparse_mean = mean[~is_dense]
        self._sparse_t = CsrRows.from_scipy(X[:, ~is_dense].T)
        self._sparse = self._sparse_t.transposed()

    def times(self, vector: np.ndarray) -> np.ndarray:
        rest = vector[self._sparse_columns]
        dense = np.append(vector[self._dense_columns], -(self._sparse_mean @ rest))
        return self._dense @ dense + self._sparse.times(rest)

    def weighted_sum(self, weights: np.ndarray) -> np.ndarray:
        dense = weights @ self._dense
        rest = self._sparse_t.times(weights) - dense[-1] * self._sparse_mean
        return np.concatenate([dense[:-1], rest])[self._places]

    def gram(self, weights: np.ndarray) -> np.ndarray:
        """Σ weights_i r_i r_i'."""
        mean = self._sparse_mean
        rooted = self._dense * np.sqrt(weights)[:, None]
        dense = rooted.T @ rooted
        cross = np.zeros((len(mean), len(dense)))
        rest = np.zeros((len(mean), len(mean)))
        add_products(self._sparse.arrays, weights, self._dense, cross, rest)

        # Centre the sparse columns, on one side of their products and then on the other.
        rest -= np.outer(cross[:, -1], mean)
        cross -= np.outer(mean, dense[-1])
        rest -= np.outer(mean, cross[:, -1])
        top = np.concatenate([dense[:-1, :-1], cross[:, :-1].T], axis=1)
        blocks = np.concatenate([top, np.concatenate([cross[:, :-1], rest], axis=1)])
        return blocks.take(self._places, axis=0).take(self._places, axis=1)


class _Direction(NamedTuple):
    """A change to each part of an `_Iterate`."""

    primal: np.ndarray
    dual: np.ndarray
    slacks: np.ndarray
    multipliers: np.ndarray


class _Iterate:
    """u and the dual variables, with a slack and a multiplier for each of their finite bounds."""

    def __init__(self, terms: np.ndarray, width: int) -> None:
        self.lower = terms[:, LOWER]
        self.upper = terms[:, UPPER]
        self.is_free = self.lower < self.upper

        # Each finite bound has the row that owns it, and a sign: 1 if lower and -1 if upper.
        bounds = np.array([self.lower, self.upper])
        is_finite = np.abs(bounds) < UNBOUNDED
        sides, self.owners = np.nonzero(is_finite & self.is_free)
        self.signs = 1.0 - 2 * sides

        # A variable with one bound starts as far from it as all the others together can reach.
        ranges = (self.upper - self.lower)[is_finite.all(axis=0) & self.is_free]
        typical = np.median(ranges)
        reach = typical * len(ranges)
        self.primal = np.zeros(width)
        ends = np.where(is_finite, bounds, [self.upper - reach, self.lower + reach])
        self.dual = ends.mean(axis=0)
        self.slacks = self.signs * (self.dual[self.owners] - bounds[sides, self.owners])
        self.multipliers = typical / self.slacks

    def by_row(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.owners, values, len(self.dual))

    def longest_step(self, direction: _Direction) -> float:
        """The share of that direction that leaves every slack and multiplier positive."""
        steepest = min(
            (direction.slacks / self.slacks).min(), (direction.multipliers / self.multipliers).min()
        )
        return min(_REACH / max(-steepest, 1e-300), 1.0)


def solve_interior(
    rows: CentredRows, terms: np.ndarray, quadratic: np.ndarray, linear: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return u and the dual variables, as exact as rounding allows."""
    point = _Iterate(terms, len(linear))
    infeasibility = 1.0
    least_size = 1e-18 * (point.slacks @ point.multipliers)
    for _ in range(_MAX_STEPS):
        stop_if_abandoned()
        u = point.primal
        size = u @ quadratic @ u + abs(linear @ u) + abs(terms[:, TARGET] @ point.dual)
        gap = point.slacks @ point.multipliers
        if infeasibility < _PRECISION and gap < max(_PRECISION * size, least_size):
            break
        try:
            infeasibility *= 1 - _step(point, rows, terms, quadratic, linear)
        except np.linalg.LinAlgError:  # Rounding has taken over.
            break
    return point.primal, point.dual.clip(point.lower, point.upper)


def _step(
    point: _Iterate, rows: CentredRows, terms: np.ndarray, quadratic: np.ndarray, linear: np.ndarray
) -> float:
    """Move the point by a predictor and a corrector. Returns the share of the step taken."""
    from scipy.linalg import cho_factor, cho_solve  # Slow to import.

    # Eliminating the dual variables leaves a system in u, which both directions share.
    slacks = point.slacks
    multipliers = point.multipliers
    softness = terms[:, SOFTNESS]
    curvature = softness + point.by_row(multipliers / slacks)
    inverse = np.divide(1.0, curvature, out=np.zeros(len(terms)), where=point.is_free)
    system = quadratic + rows.gram(inverse)
    # Copied columns would leave it singular.
    system[np.diag_indices_from(system)] *= 1 + 1e-14
    cholesky = cho_factor(system, overwrite_a=True, check_finite=False)
    shortfall = terms[:, TARGET] - softness * point.dual - rows.times(point.primal)
    slope = quadratic @ point.primal + linear

    def towards(products: np.ndarray) -> _Direction:
        """Newton's step to where each slack times its multiplier is that product."""
        moves = inverse * (shortfall + point.by_row(point.signs * products / slacks))
        pull = rows.weighted_sum(point.dual + moves)
        primal = cho_solve(cholesky, pull - slope, check_finite=False)
        dual = moves - inverse * rows.times(primal)
        of_slacks = point.signs * dual[point.owners]
        of_multipliers = (products - multipliers * of_slacks) / slacks - multipliers
        return _Direction(primal, dual, of_slacks, of_multipliers)

    # The predictor aims at a gap of zero, and shows how much of the gap a step would leave.
    predictor = towards(np.zeros(len(slacks)))
    share = point.longest_step(predictor)
    gap = slacks @ multipliers
    left = (slacks + share * predictor.slacks) @ (multipliers + share * predictor.multipliers) / gap

    # The corrector aims at the cube of that, less the products that Newton's step leaves out.
    corrector = towards(left**3 * gap / len(slacks) - predictor.slacks * predictor.multipliers)
    share = point.longest_step(corrector)
    point.primal += share * corrector.primal
    point.dual += share * corrector.dual
    point.slacks += share * corrector.slacks
    point.multipliers += share * corrector.multipliers
    return share
