"""The training of one label of the moment model: on its positives, then against hard negatives.

    C form    min  w'Sw + C Σ s_i max(0, 1 - z_i'w) + η‖w‖₁
    ν form    min  ½ w'Sw - ρ + 1/(ν n₊) Σ s_i max(0, ρ - z_i'w) + η‖w‖₁,  then w ← w/ρ

The hard negatives are the top `hard_negatives` x n₊ rows. They are asked to fall to the level of
the next one, so one number sets both how many there are and how hard they push.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastmoc.data.errors import ParameterError
from fastmoc.data.matrix import Matrix, stack
from fastmoc.prepare.params import MomentParams
from fastmoc.solver.l1_limit import L1Limit
from fastmoc.solver.lasso import Lasso
from fastmoc.solver.problem import Hinge, Loss, NuHinge, Problem, SquaredHinge
from fastmoc.solver.solution import Outcome, Solution
from fastmoc.solver.subset import BestSubset
from fastmoc.solver.whitened import Whitened
from fastmoc.training.folds import count_repeats, sort_distinct
from fastmoc.training.scan import NO_ROWS, Query, Selection
from fastmoc.training.trainer import Label, LabelFit, Steps, Trainer

# The range of the hard negatives' level. The negatives' mean is at 0, the positives' margin at 1.
_LEVELS = (0.03, 0.7)


def positives_loss(nu: float, C: float | None) -> Loss:
    """The solver takes half of the C form."""
    return NuHinge(nu) if C is None else NuHinge(0) if np.inf == C else Hinge(C / 2)


@dataclass(frozen=True)
class FirstStage:
    """A label's problem on its positives alone. `C` is None in the ν form."""

    trainer: Trainer
    params: MomentParams
    label: Label
    problem: Problem
    C: float | None

    @classmethod
    def of(cls, trainer: Trainer, params: MomentParams, label: Label) -> "FirstStage":
        rows = label.whitened
        weights = label.positives.weights
        if rows.is_dense and params.l1:
            rows = Whitened.of(trainer.whitener, label.rows.to_csr())
        C = _cost_by_evidence(trainer, rows, weights) if isinstance(params.C, str) else params.C
        loss = positives_loss(params.nu, C)
        problem = Problem(rows=rows, weights=weights, loss=loss, stopping=params.stopping)
        return cls(trainer, params, label, problem, C)

    def _solver(self, problem: Problem, rows: Matrix, rho: float) -> Problem | Lasso | BestSubset:
        """`rho` is what the ν form's costs were divided by."""
        if l1 := self.params.l1:
            return Lasso(problem, rows.to_csr(), l1 / (rho if self.C is None else 2))
        size = self.params.n_nonzero
        return problem if size is None else BestSubset(problem, rows, size)

    def fit(self, start: Solution | None, holds_out: bool) -> LabelFit:
        """A start that was for other rows is ignored."""
        trainer = self.trainer
        whitener = self.trainer.whitener
        C = self.C
        if start is not None and (
            (len(start.dual), len(start.factor_coef)) != (len(self.label.rows), whitener.rank)
            or start.slots.max(initial=0) >= len(whitener.columns)
        ):
            start = None
        split = trainer.split(self.label, self.label.observed.for_each(NO_ROWS), NO_ROWS)
        folds = split.folds if holds_out else None
        solver = self._solver(self.problem, self.label.rows, 1.0)
        solution = solver.solve(start, folds)
        if C is None:
            is_solved = solution.outcome is Outcome.SOLVED
            C = 2 * self.problem.hinge(solution.rho).cost / solution.rho if is_solved else np.nan
        return LabelFit(
            label=self.label,
            solution=solution,
            split=split,
            kept=NO_ROWS,
            places=NO_ROWS,
            C=float(C),
            start=solution,
        )

    def against_negatives(self, fit: LabelFit, multiple: float, holds_out: bool) -> Steps[LabelFit]:
        """The second stage: the C form, with ½ C s_j max(0, z_j'w - level)² for each negative."""
        trainer = self.trainer
        label = self.label
        first = fit.solution
        whitener = self.trainer.whitener
        if len(first.slots) == 0:
            return fit
        hinge = self.problem.hinge(first.rho)
        own = label.positives.weights
        cost = hinge.paid_cost(own, first.dual) / 2
        rows = [label.rows]
        weights = [own]
        others = list[tuple[Loss, int]]()
        kept = NO_ROWS
        places = NO_ROWS
        numbers = NO_ROWS
        margins = np.zeros(0)
        repeats = np.zeros(0)
        if multiple:
            mined, level = yield from _mine(trainer, label, first, multiple * own.sum())
            squares = Whitened.of(whitener, mined.matrix, mined.positions).squares
            firsts, places = sort_distinct(mined.matrix, mined.positions, squares)
            rows.append(mined.take(firsts).rows())
            weights.append(np.bincount(places, mined.weights, len(firsts)))
            others.append((SquaredHinge(cost, level, is_positive=False), len(firsts)))
            kept = mined.numbers
            places = len(own) + places
            margins = mined.margins[firsts]
            is_labelled = trainer.data.targets.has_negatives
            numbers = trainer.data.whole_numbers(kept) if is_labelled else np.full(len(kept), -1)
            # A row of a background's sample stands for others, which need not repeat it.
            given = mined.weights / label.negative_unit if is_labelled else np.ones(len(kept))
            repeats = count_repeats(places - len(own), given, trainer.groups_of(numbers))
            numbers = numbers[firsts]
        if len(alarms := trainer.alarms):
            copies = trainer.copies_of_alarms(label)
            kept = np.r_[kept, copies[0]]
            places = np.r_[places, sum(map(len, rows)) + copies[1]]
            numbers = np.r_[numbers, np.full(len(alarms), -1)]
            margins = np.r_[margins, alarms.margins]
            repeats = np.append(repeats, np.ones(len(alarms)))
            rows.append(alarms.matrix)
            weights.append(alarms.weights)
            others.append((SquaredHinge(cost, 0.0, is_positive=False), len(alarms)))
        both = stack(rows)
        all_weights = np.concatenate(weights)
        both = both.to_csr() if self.params.l1 else both
        observations = label.observed.of_negatives(
            both, np.arange(len(own), len(both)), repeats, margins, whitener
        )
        split = trainer.split(label, observations, numbers)
        problem = replace(
            self.problem,
            rows=Whitened.of(whitener, both),
            weights=all_weights,
            loss=hinge,
            others=tuple(others),
        )
        solver = self._solver(problem, both, first.rho)
        start = replace(first, dual=np.pad(first.dual, (0, len(both) - len(own))), rho=1.0)
        folds = split.folds if holds_out else None
        solution = solver.solve(start, folds)
        solution = replace(
            solution,
            n_iter=first.n_iter + solution.n_iter,
            outcome=first.outcome if solution.outcome is Outcome.SOLVED else solution.outcome,
        )
        return replace(fit, solution=solution, split=split, kept=kept, places=places)


def train_moment(
    trainer: Trainer[MomentParams], label: Label, start: Solution | None
) -> Steps[LabelFit]:
    """Solve on the positives, and once more if there are negatives to push down."""
    stage = FirstStage.of(trainer, trainer.params, label)
    multiple = trainer.params.hard_negatives
    if not (multiple or len(trainer.alarms)):
        return stage.fit(start, holds_out=True)
    return (yield from stage.against_negatives(stage.fit(start, False), multiple, holds_out=True))


def l1_limit(trainer: Trainer[MomentParams], label: Label, C: Any) -> L1Limit:
    """`C` is the label's cost, which the ν form ignores."""
    loss = positives_loss(trainer.params.nu, None if trainer.params.C is None else C)
    return L1Limit(trainer.whitener, label.rows, label.positives.weights, loss)


def _cost_by_evidence(trainer: Trainer, rows: Whitened, weights: np.ndarray) -> float:
    from fastmoc.evidence.moment import MAX_POSITIVES, choose_moment_cost  # Slow to import.

    if len(rows) > MAX_POSITIVES:
        raise ValueError(
            f"C='evidence' takes at most {MAX_POSITIVES:,} distinct positives a label, and one "
            f"has {len(rows):,}. Leave C at None, or use MomentClassifierCV."
        )
    dimension = trainer.data.background.effective_dimension(trainer.whitener)
    return choose_moment_cost(rows.gram(), weights, max(dimension, 1.0)).C


def _mine(
    trainer: Trainer, label: Label, solution: Solution, wanted: float
) -> Steps[tuple[Selection, float]]:
    """Return the top negatives, of total weight `wanted`, and the next one's margin."""
    if (negatives := trainer.negatives) is None:
        raise ParameterError(
            "hard_negatives needs rows to search, and this background kept none. Pass negatives "
            "in X and y, or build the background with a sample.",
            "hard_negatives",
        )
    lightest = negatives.weights.min(initial=np.inf, where=negatives.weights > 0)
    enough = int(min(wanted / lightest + 2, len(negatives.weights)))
    top = (yield Query(solution, label.members, enough)).top
    top = top.take(np.argsort(-top.margins))
    count = int(top.weights.cumsum().searchsorted(wanted * (1 + 1e-12), "right"))
    level = float(np.clip(top.margins[count] if count < len(top) else 0.0, *_LEVELS))
    return top.take(top.margins > level), level
