"""The one optimiser: a box-constrained dual, solved to a duality gap.

For rows r_i, with the losses of `losses`,

    primal   min ½ w'Sw + Σ loss_i(r_i'w)
    dual     min ½ v'S⁻¹v + Σ (½ softness_i a_i² - target_i a_i),  lower_i ≤ a_i ≤ upper_i

with v = Σ a_i r_i and w = S⁻¹v. A data row is r = x - m, and an L1 penalty has a row r = e_j for
each feature. In the ν form the positives' target is the variable ρ, the primal gains -ρ, and the
dual gains the constraint Σ a_i = 1 over the positives.
"""

import logging
from dataclasses import dataclass

import numpy as np

from fastmoc.compiled import descent
from fastmoc.compiled.descent import CURVATURE, LOWER, SHARE, SOFTNESS, UPPER
from fastmoc.data.threads import stop_if_abandoned
from fastmoc.solver.active_set import settle
from fastmoc.solver.whitened import Whitened

_LOG = logging.getLogger("fastmoc")
# Multiplications in one compiled call, which is how long Ctrl-C may have to wait.
_WORK_PER_CALL = 50_000_000
_PASSES_PER_CALL = 32
_PASSES_BEFORE_SETTLING = 100
# A row is wild if its square is this many times the median.
_WILD = 1e6


@dataclass(frozen=True)
class Stopping:
    """Stop at a gap of `tol` times the objective, or after `max_iter` passes over the rows."""

    tol: float
    max_iter: int
    seed: int


@dataclass(frozen=True, kw_only=True)
class Optimum:
    """A dual point, and the primal point that certifies it.

    `sparse_part`, `factor_part`, `centring` and `along_mean` are the sums of those parts of the
    `Whitened` rows, weighted by `dual`. `weights` is w, scaled, if the problem has L1 terms, and
    otherwise empty. `size` is the objective's magnitude, against which `gap` is judged.
    `vanished` says that the ν form's optimum is w = ρ = 0.
    """

    dual: np.ndarray
    margins: np.ndarray
    sparse_part: np.ndarray
    factor_part: np.ndarray
    centring: float
    along_mean: float
    weights: np.ndarray
    variance: float
    rho: float
    gap: float
    size: float
    vanished: bool
    n_iter: int


def _exact_zeros(
    whitened: Whitened, terms: np.ndarray, dual: np.ndarray, margins: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float]:
    """Keep the w_j whose penalty is at its bound. Returns w, its margins and w'Sw."""
    whitener = whitened.whitener
    unit = slice(len(dual) - len(whitener.scale), None)
    is_kept = (np.abs(dual[unit]) >= terms[unit, UPPER]) & (dual[unit] * margins[unit] < 0)
    weights = np.where(is_kept, margins[unit], 0.0)
    margins = whitened.rows.times(weights[whitened.slots], whitener.mean @ weights)
    margins[unit] = weights
    along_factors = weights[whitener.loaded] @ whitener.factors
    return weights, margins, weights @ weights + along_factors @ along_factors


def minimise(
    whitened: Whitened,
    terms: np.ndarray,
    start: np.ndarray,
    stopping: Stopping,
    *,
    may_give_up: bool = False,
) -> Optimum:
    """Descend from `start` until the gap, recomputed from the dual point alone, is small.

    With `may_give_up`, a ν form whose w is tiny and still has no margin after long work counts
    as vanished: what is left of such a w is noise, and could take millions of passes to settle.
    """
    n_rows, n_shared = len(terms), int(np.count_nonzero(terms[:, SHARE]))
    dual = np.minimum(np.maximum(start, terms[:, LOWER]), terms[:, UPPER])
    has_l1 = whitened.centring[-1] == 0.0
    sparse_part, dense_part = np.empty(len(whitened.slots)), np.empty(whitened.low_rank.shape[1])
    margins = np.empty(n_rows)
    arrays = (*whitened.rows.arrays, whitened.low_rank, whitened.whitener.mean_square)

    squares = whitened.squares
    if (
        n_shared
        and squares.max() > _WILD * (middle := np.partition(squares, n_rows // 2)[n_rows // 2]) > 0
    ):
        # One wild cell must not set the scales by which the other rows are judged.
        is_wild = squares > _WILD * middle
        dual[is_wild], squares = 0.0, np.where(is_wild, middle, squares)
    typical = squares.sum() / n_rows or 1.0
    np.maximum(whitened.squares + terms[:, SOFTNESS], 1e-30 * typical, out=terms[:, CURVATURE])
    # Of the powers of n from 1 to 2, this one took the fewest passes on both text and tables.
    stiffness = squares[:n_shared].sum() / n_shared**1.5 if n_shared else 0.0
    steps_per_call = int(_WORK_PER_CALL / (whitened.rows.nnz / n_rows + len(dense_part) + 20))
    steps, multiplier, settle_at = 0, None, _PASSES_BEFORE_SETTLING
    while True:
        descent.restore_sum(dual, terms, n_shared)
        descent.evaluate(*arrays, dual, sparse_part, dense_part, margins)
        square = max(float(dual @ margins), 0.0)
        weights, scores, variance = (
            _exact_zeros(whitened, terms, dual, margins) if has_l1 else (dual[:0], margins, square)
        )
        rho, primal, bound = descent.objective_terms(
            terms, dual, scores, scores[:n_shared].argsort()
        )
        primal, bound = primal + variance / 2, bound - square / 2
        gap, size = max(primal - bound, 0.0), abs(bound if n_shared else primal)
        n_iter, vanished = -(-steps // n_rows), False
        if n_shared:
            if steps == 0:
                first = square
                rounding = 1e-15 * (
                    sparse_part @ sparse_part + whitened.whitener.mean_square + typical
                )
            is_hopeless = may_give_up and n_iter > 2 * _PASSES_BEFORE_SETTLING and primal >= 0
            vanished = bool(square < (1e-5 if is_hopeless else 1e-12) * first + rounding)
        _LOG.debug("pass %d: objective %.6g, duality gap %.3g", n_iter, primal, gap)
        if vanished or gap <= stopping.tol * size or n_iter >= stopping.max_iter:
            return Optimum(
                dual=dual,
                margins=scores,
                sparse_part=sparse_part,
                factor_part=dense_part[:-2],
                centring=dense_part[-2],
                along_mean=dense_part[-1],
                weights=weights,
                variance=variance,
                rho=rho if n_shared else 1.0,
                gap=gap,
                size=size,
                vanished=vanished,
                n_iter=n_iter,
            )

        stop_if_abandoned()
        if n_iter >= settle_at:
            settle(whitened, terms, dual, margins, rho)
            multiplier, settle_at = None, n_iter * 3 // 2
            continue
        # The C form's primal starts far above its optimum, and the dual is the better guide.
        enough = min(stopping.tol * (size if n_shared else max(bound, 0.01 * size)), gap / 2)
        passes = min(_PASSES_PER_CALL, stopping.max_iter - n_iter)
        budget = max(min((passes - 1) * n_rows, steps_per_call), 1)
        multiplier = rho if multiplier is None else multiplier
        taken, multiplier = descent.descend(
            *arrays, terms, dual, sparse_part, dense_part, np.arange(n_rows),
            multiplier, stiffness, enough, budget, stopping.seed + steps,
        )  # fmt: skip
        steps += taken
