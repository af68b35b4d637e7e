"""The training of one label of the moment model: on its positives, then against hard negatives.

    C form    min  w'Sw + C Σ s_i max(0, 1 - z_i'w) + η‖w‖₁
    ν form    min  ½ w'Sw - ρ + 1/(ν n₊) Σ s_i max(0, ρ - z_i'w) + η‖w‖₁,  then w ← w/ρ

The hard negatives are the top `hard_negatives` x n₊ rows. They are asked to fall to the level of
the next one, so one number sets both how many there are and how hard they push.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from fastmoc.data.errors import ParameterError
from fastmoc.model.fitted import LinearModel
from fastmoc.prepare.params import MomentParams
from fastmoc.solver.l1_limit import L1Limit
from fastmoc.solver.lasso import Lasso
from fastmoc.solver.problem import Hinge, Loss, NuHinge, Problem, SquaredHinge
from fastmoc.solver.solution import Outcome, Solution
from fastmoc.solver.subset import BestSubset
from fastmoc.solver.whitened import Whitened
from fastmoc.training.calibrating import HeldOut
from fastmoc.training.look_alikes import part_look_alikes
from fastmoc.training.objective import Objective
from fastmoc.training.scan import NO_ROWS, Selection
from fastmoc.training.trainer import Positives, Steps, Trainer
from fastmoc.training.working_set import LabelFit, WorkingSet

# The range of the hard negatives' level. The negatives' mean is at 0, the positives' margin at 1.
_LEVELS = (0.03, 0.7)


class _Kept(NamedTuple):
    start: Solution
    l1_limit: L1Limit | None


class MomentObjective(Objective[MomentParams]):
    """`starts` are an earlier model's, and are ignored unless it had as many labels."""

    def __init__(self, trainer: Trainer[MomentParams], starts: list[Solution] | None) -> None:
        self.trainer = trainer
        n_labels = len(trainer.data.targets.labels)
        self._starts = starts if starts and len(starts) == n_labels else None

    def train(self, positives: Positives) -> Steps[LabelFit]:
        positives = yield from part_look_alikes(self.trainer, positives)
        start = None if self._starts is None else self._starts[positives.label]
        return (yield from train_moment(self.trainer, positives, start))

    def keep(self, fit: LabelFit, held_out: HeldOut) -> _Kept:
        assert fit.start is not None
        is_alone = len(self.trainer.data.targets.members) == 1
        limit = l1_limit(self.trainer, fit.positives, fit.C) if is_alone else None
        return _Kept(fit.start.as_start(), limit)

    def complete(self, model: LinearModel, kept: dict[int, _Kept]) -> LinearModel:
        unlearnt = _Kept(Solution.constant(self.trainer.whitener, 0), None)
        of_labels = [kept.get(label, unlearnt) for label in range(len(model.calibrations))]
        starts = [each.start for each in of_labels]
        return replace(model, warm_starts=starts, l1_max=of_labels[0].l1_limit)

    def explain_constant(self, model: LinearModel) -> str | None:
        l1 = self.trainer.params.l1
        if not l1:
            return None
        limit = "l1_max_"
        if isinstance(model.l1_max, L1Limit):
            value, is_least = model.l1_max.find()
            limit = f"l1_max_={value:.6g}" if is_least else limit
        return (
            f"l1={l1:g} zeroes every weight of label {{}}, so its score is constant. Use an l1 "
            f"below {limit}."
        )


def train_moment(
    trainer: Trainer[MomentParams], positives: Positives, start: Solution | None
) -> Steps[LabelFit]:
    """Solve on the positives, and once more if there are negatives to push down."""
    stage = FirstStage.of(trainer, trainer.params, positives)
    multiple = trainer.params.hard_negatives
    if not (multiple or trainer.alarms.weights.size):
        return stage.fit(start, holds_out=True)
    first = stage.fit(start, holds_out=False)
    return (yield from stage.against_negatives(first, multiple, holds_out=True))


def l1_limit(trainer: Trainer[MomentParams], positives: Positives, C: Any) -> L1Limit:
    """`C` is the label's cost, which the ν form ignores."""
    loss = _positives_loss(trainer.params.nu, None if trainer.params.C is None else C)
    return L1Limit(trainer.whitener, positives.distinct.rows(), positives.weights, loss)


@dataclass(frozen=True)
class FirstStage:
    """A label's problem on its positives alone. `C` is None in the ν form."""

    trainer: Trainer
    params: MomentParams
    positives: Positives
    problem: Problem
    C: float | None

    @classmethod
    def of(cls, trainer: Trainer, params: MomentParams, positives: Positives) -> "FirstStage":
        rows = positives.whitened
        weights = positives.weights
        if rows.is_dense and params.l1:
            rows = Whitened.of(trainer.whitener, positives.distinct.rows().to_csr())
        C = _cost_by_evidence(trainer, rows, weights) if isinstance(params.C, str) else params.C
        loss = _positives_loss(params.nu, C)
        problem = Problem(rows=rows, weights=weights, loss=loss, stopping=params.stopping)
        return cls(trainer, params, positives, problem, C)

    def fit(self, start: Solution | None, holds_out: bool) -> LabelFit:
        """A start that was for other rows is ignored."""
        working = WorkingSet.of_positives(self.trainer, self.positives)
        solver = self._solver(self.problem, working, 1.0)
        start = start if start is not None and self._can_start_from(start) else None
        solution = solver.solve(start, working.folds if holds_out else None)
        if self.C is not None:
            C = self.C
        elif solution.outcome is Outcome.SOLVED:
            C = 2 * self.problem.hinge(solution.rho).cost / solution.rho
        else:
            C = np.nan
        return LabelFit(
            positives=self.positives, working=working, solution=solution, C=float(C), start=solution
        )

    def against_negatives(self, fit: LabelFit, multiple: float, holds_out: bool) -> Steps[LabelFit]:
        """The second stage: the C form, with ½ C s_j max(0, z_j'w - level)² for each negative."""
        trainer = self.trainer
        positives = self.positives
        first = fit.solution
        if len(first.slots) == 0:
            return fit

        # Gather the negatives. False alarms are pushed down to the mean.
        hinge = self.problem.hinge(first.rho)
        cost = hinge.paid_cost(positives.weights, first.dual) / 2
        others: list[tuple[Loss, int]] = []
        if len(trainer.alarms):
            others.append((SquaredHinge(cost, 0.0, is_positive=False), len(trainer.alarms)))
        mined = positives.distinct.take(NO_ROWS)
        if multiple:
            mined, level = yield from _mine(trainer, positives, first, multiple)
            others.append((SquaredHinge(cost, level, is_positive=False), len(mined)))
        working, whitened = WorkingSet.gather(trainer, positives, mined)

        # Solve again, from the first stage's solution.
        if whitened.is_dense and self.params.l1:
            whitened = Whitened.of(trainer.whitener, working.rows().to_csr())
        problem = replace(
            self.problem,
            rows=whitened,
            weights=working.weights,
            loss=hinge,
            others=tuple(others),
            order=working.order,
        )
        dual = np.pad(first.dual, (0, len(whitened) - len(positives)))
        solver = self._solver(problem, working, first.rho)
        start = replace(first, dual=dual, rho=1.0)
        solution = solver.solve(start, working.folds if holds_out else None)
        outcome = first.outcome if solution.outcome is Outcome.SOLVED else solution.outcome
        solution = replace(solution, n_iter=first.n_iter + solution.n_iter, outcome=outcome)
        return replace(fit, solution=solution, working=working)

    def _solver(
        self, problem: Problem, working: WorkingSet, rho: float
    ) -> Problem | Lasso | BestSubset:
        """`rho` is what the ν form's costs were divided by."""
        if self.params.l1:
            divisor = rho if self.C is None else 2
            return Lasso(problem, working.rows().to_csr(), self.params.l1 / divisor)
        size = self.params.n_nonzero
        return problem if size is None else BestSubset(problem, working.rows(), size)

    def _can_start_from(self, start: Solution) -> bool:
        whitener = self.trainer.whitener
        return bool(
            len(start.dual) == len(self.positives)
            and len(start.factor_coef) == whitener.rank
            and start.slots.max(initial=0) < len(whitener.columns)
        )


def _positives_loss(nu: float, C: float | None) -> Loss:
    """The solver takes half of the C form."""
    if C is None:
        return NuHinge(nu)
    return NuHinge(0) if math.isinf(C) else Hinge(C / 2)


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
    trainer: Trainer, positives: Positives, solution: Solution, multiple: float
) -> Steps[tuple[Selection, float]]:
    """Return the top negatives, of that multiple of the positives' weight, and the next margin."""
    if trainer.pool is None:
        raise ParameterError(
            "hard_negatives needs rows to search, and this background kept none. Pass negatives "
            "in X and y, or build the background with a sample.",
            "hard_negatives",
        )
    wanted = multiple * positives.total
    weights = trainer.pool.weights
    lightest = weights.min(initial=np.inf, where=weights > 0)
    enough = int(min(wanted / lightest + 2, len(weights)))
    scan = yield trainer.query(positives, solution, enough)
    top = scan.top.take(np.argsort(-scan.top.margins))
    count = int(top.weights.cumsum().searchsorted(wanted * (1 + 1e-12), "right"))
    level = float(np.clip(top.margins[count] if count < len(top) else 0.0, *_LEVELS))
    return top.take(top.margins > level), level
