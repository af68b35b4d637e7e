"""The problem of `RareSVC`, on a label's positives and a working set of its negatives.

    min  ½ w'Tw + C Σ₊ s_i max(0, 1 - z_i'w)² + C Σ₋ s_j max(0, z_j'w - level)²

with T = (n / ridge) S. Divided by n / ridge, this is a `LabelProblem`. Rows outside the working
set have a dual variable of zero, so they add only their loss to the duality gap.
"""

import math
from copy import copy
from dataclasses import replace
from typing import Self

import numpy as np

from fastmoc.background.background import Background
from fastmoc.background.whitener import Whitener
from fastmoc.data.matrix import CsrRows, find_distinct
from fastmoc.solver.dual import Stopping
from fastmoc.solver.losses import SquaredHinge
from fastmoc.solver.problem import LabelProblem
from fastmoc.solver.solution import Solution
from fastmoc.training.index import Shortlist
from fastmoc.training.mining import Mined
from fastmoc.training.params import SvcParams
from fastmoc.training.trainer import Label, Trainer

# After the first round, a row belongs in the working set only above this share of the level.
_NEAR_LEVEL = 0.6
# A solve that only guides the mining or the level needs no smaller gap than this, or twice `tol`.
_ROUGH_TOL = 0.1
# The automatic level starts here, and moves by one step towards that balance.
_FIRST_LEVEL, _BALANCE, _BALANCE_SLOPE = 0.11, 0.68, 0.8
# Only labels of a few positives would go lower, where it doubles their work.
_MIN_LEVEL = 0.065
# The working set doubles while it must, so only a solve that `max_iter` cuts short gets this far.
_MAX_ROUNDS = 50
# Among more rows than this, copies are merged only if they are over that share of them.
_FEW_ROWS, _FEW_COPIES = 500, 0.1


def automatic_cost(background: Background, n_positives: float) -> float:
    """Few positives in many dimensions are easy to separate by chance, so they get a smaller C."""
    return min(0.3 * (1 + n_positives / background.effective_rank()), 1.0)


def automatic_level(dual: np.ndarray, n_positives: int) -> float:
    """The level, from the dual variables of a solution at `_FIRST_LEVEL`.

    In an SVM with a bias, the negatives push exactly as hard as the positives pull. Here the mean
    takes up whatever the mined negatives do not, and the ranking is best where they take about
    two thirds. A lower level gives them more. Rounding keeps the solver's noise out of it.
    """
    balance = -dual[n_positives:].sum() / (dual[:n_positives].sum() or 1.0)
    level = _FIRST_LEVEL * math.exp(min(balance - _BALANCE, 1.0) / _BALANCE_SLOPE)
    return max(round(level * 200) / 200, _MIN_LEVEL)


def svc_problem(
    whitener: Whitener,
    rows: CsrRows,
    weights: np.ndarray,
    n_positives: int,
    params: SvcParams,
    n_samples: float,
    C: float,
    level: float,
    *,
    is_rough: bool = False,
    projected: np.ndarray | None = None,
) -> LabelProblem:
    """`rows` are the positives and then the negatives. `n_samples` is the background's."""
    cost, n_negatives = C * whitener.ridge / n_samples, len(rows) - n_positives
    negatives = SquaredHinge(cost, level, is_positive=False)
    # Most of the tolerance is left for the rows outside, since another round costs far more.
    tol = min(_ROUGH_TOL, 2 * params.tol) if is_rough else params.tol / 10
    return LabelProblem(
        whitener=whitener,
        rows=rows,
        weights=weights,
        loss=SquaredHinge(cost, 1.0, is_positive=True),
        negatives=((negatives, n_negatives),) if n_negatives else (),
        stopping=Stopping(tol, params.max_iter, params.random_state),
        projected=projected,
    )


class WorkingSet:
    """A label's problem so far. Its rows are the positives, the false alarms and then `mined`.

    Identical mined rows may share one row of the problem, and `places` says which. With an index,
    `shortlist` stands for all the negatives.
    """

    problem: LabelProblem
    solution: Solution

    def __init__(self, trainer: Trainer[SvcParams], label: Label, factor: float) -> None:
        """Solve without any mined row: roughly, if negatives will follow. `factor` multiplies C."""
        data, C, level = trainer.data, trainer.params.C, trainer.params.level
        rows, weights = label.rows, label.weights
        C = automatic_cost(data.background, weights.sum()) if isinstance(C, str) else C
        self.trainer, self.label, self.C = trainer, label, float(C * factor)
        self.level = _FIRST_LEVEL if isinstance(level, str) else float(level)
        self.mined, self.places = Mined.none(rows), np.zeros(0, np.int64)
        self.shortlist: Shortlist | None = None
        self._n_rounds = 0
        if (alarms := data.false_alarms) is not None:
            rows = CsrRows.stack([rows, alarms.select(trainer.whitener.columns)])
            weights = np.append(weights, np.full(len(alarms), data.targets.negative_factor))
        self._n_fixed, self._is_rough = len(rows), data.targets.has_negatives or alarms is not None
        self.problem = self._problem(rows, weights, trainer.projections(label.numbers))
        self.solution = self.problem.solve()

    def _problem(
        self, rows: CsrRows, weights: np.ndarray, projected: np.ndarray | None = None
    ) -> LabelProblem:
        trainer = self.trainer
        return svc_problem(
            trainer.whitener, rows, weights, len(self.label.rows), trainer.params,
            trainer.data.background.n_samples, self.C, self.level,
            is_rough=self._is_rough, projected=projected,
        )  # fmt: skip

    def _solve(self, problem: LabelProblem, dual: np.ndarray) -> None:
        solution = problem.solve(replace(self.solution, dual=dual))
        self.problem = problem
        self.solution = replace(solution, n_iter=self.solution.n_iter + solution.n_iter)

    def _solve_same_rows(self) -> None:
        problem = self._problem(self.problem.rows, self.problem.weights)
        self._solve(problem.sharing_rows(self.problem), self.solution.dual)

    def _solve_with(self, mined: Mined, mined_dual: np.ndarray, may_repeat: bool = True) -> None:
        fixed = slice(self._n_fixed)
        projected = self.trainer.projections(np.concatenate([self.label.numbers, mined.numbers]))
        rows, places = mined.rows(), np.arange(len(mined))
        # The old problem's rows are let go first, so that memory never holds two.
        self.problem = self._problem(
            self.problem.rows.take(np.arange(self._n_fixed)), self.problem.weights[fixed]
        )
        # Copies slow the solver a little. Among many labels, finding them would cost more.
        if may_repeat and projected is None:
            firsts, places, _ = find_distinct(rows)
            rows = rows.take(firsts)
        self.mined, self.places = mined, self._n_fixed + places
        rows = CsrRows.stack([self.problem.rows, rows.to_csr()])
        weights = np.concatenate([self.problem.weights, np.bincount(places, mined.weights)])
        dual = np.concatenate([self.solution.dual[fixed], np.bincount(places, mined_dual)])
        self._solve(self._problem(rows, weights, projected), dual)

    def first_round(self, mined: Mined) -> None:
        """Solve with those rows. If the level is automatic, move it and solve again."""
        is_automatic = self.trainer.params.level == "auto"
        if len(mined):
            self._is_rough = is_automatic
            may_repeat = True
            if len(mined) > _FEW_ROWS:
                # Copies have equal margins, which are quicker to compare than the rows.
                mined = mined.take(mined.margins.argsort())
                may_repeat = bool(np.mean(np.diff(mined.margins) == 0) > _FEW_COPIES)
            self._solve_with(mined, np.zeros(len(mined)), may_repeat)
        if self._is_rough:
            if is_automatic:
                self.level = automatic_level(self.solution.dual, len(self.label.rows))
            self._is_rough = False
            self._solve_same_rows()

    def next_round(self, found: Mined) -> None:
        """Solve again on the rows near the level, both old and newly found."""
        solution, old, near = self.solution, self.places, _NEAR_LEVEL * self.level
        dual = solution.dual[old] * self.mined.weights / self.problem.weights[old]
        kept = np.flatnonzero((solution.margins[old] > near) | (dual != 0))
        found = found.take(np.flatnonzero(found.margins > near))
        mined = self.mined.take(kept).joined(found) if len(kept) else found
        self._n_rounds += 1
        self._solve_with(mined, np.append(dual[kept], np.zeros(len(found))))

    def at_cost(self, C: float) -> Self:
        """A copy that is solved on the same rows at another C."""
        other = copy(self)
        other.C = C
        other._solve_same_rows()
        return other

    def is_done(self, loss: float) -> bool:
        """Whether that loss of the rows outside leaves the duality gap small enough."""
        # More rows cannot help a solve that `max_iter` has left with a larger gap than theirs.
        enough = max(self.trainer.params.tol - self.solution.gap, self.solution.gap)
        return self.share_of_objective(loss) <= enough or self._n_rounds >= _MAX_ROUNDS

    def share_of_objective(self, loss: float) -> float:
        """What a loss of rows outside the problem adds to its relative duality gap."""
        assert isinstance(self.problem.loss, SquaredHinge)
        loss *= self.problem.loss.cost
        return loss and loss / (loss + self.solution.objective)
