"""The training of one label of `RareSVC`.

    min  ½ w'Tw + C Σ₊ s_i max(0, 1 - z_i'w)² + C Σ₋ s_j max(0, z_j'w - level)²

with T = (n / ridge) S. Divided by n / ridge, this is a `Problem`. It is solved on the positives and
the *mined* negatives. The other rows have a dual variable of zero, so they add only their loss to
the duality gap, and a scan finds that.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from fastmoc.compiled.working_set import describe_mined
from fastmoc.data.matrix import CsrRows
from fastmoc.model.fitted import LinearModel
from fastmoc.prepare.params import SvcParams
from fastmoc.prepare.training_set import TrainingSet
from fastmoc.solver.dual import Stopping
from fastmoc.solver.problem import Problem, SquaredHinge
from fastmoc.solver.solution import Solution
from fastmoc.solver.subset import BestSubset
from fastmoc.solver.whitened import Whitened
from fastmoc.training.calibrating import HeldOut
from fastmoc.training.keeping import NEAR_LEVEL, Keeper, Needs, find_needs
from fastmoc.training.look_alikes import part_look_alikes
from fastmoc.training.objective import Objective
from fastmoc.training.scan import Scan, Selection, highest
from fastmoc.training.trainer import Positives, Steps, Trainer
from fastmoc.training.tuning import TRIAL_C, TRIAL_LEVEL, Trial
from fastmoc.training.working_set import LabelFit, WorkingSet

# A scan mines this many negatives for each positive, and no fewer than the second number.
# With fewer, more labels need a third pass over the rows.
_MINED_PER_POSITIVE = 12
_MIN_MINED = 400
# Under a weak label, over this share of the positives rank below all of those. C cannot be measured
# without their rivals, so the second number times as many rows are mined.
_MOST_UNRIVALLED = 0.1
_MINING_GROWTH = 4
# Past about this many entries, they would cost more than another scan.
_MAX_MINED_ENTRIES = 2**21
# The mined rows double while they must, so only a solve that `max_iter` cuts short gets this far.
_MAX_ROUNDS = 50
# The share of `tol` for the mined rows. The rest is for the others, since a round costs far more.
_INNER_SHARE = 0.2
# With this many labels, `prune="auto"` drops that share of each one's w'Sw.
# The model shrinks, and keeps its precision.
_MANY_LABELS = 200
_PRUNE = 0.02
# The rough solve that proposes the first negatives has this many epochs, at this C by default.
_PROPOSAL_EPOCHS = 2
_PROPOSAL_C = 0.32
# Without labelled negatives there is nothing to measure C on, and a low value is safe.
_C_OF_POSITIVES_ALONE = 0.16


class _Settings(NamedTuple):
    C: float
    level: float


class _FirstRows(NamedTuple):
    """The negatives that are mined first, and whether each distinct positive ranked below them.

    Identical rows have equal margins, of which there are `n_distinct`.
    """

    mined: Selection
    n_distinct: int
    is_unrivalled: np.ndarray


class _Kept(NamedTuple):
    level: float
    needs: Needs | None


class SvcObjective(Objective[SvcParams]):
    """`c_multiples` multiply each label's C. With `keeps_rows`, the model gets a history."""

    def __init__(
        self, trainer: Trainer[SvcParams], c_multiples: np.ndarray | None, keeps_rows: bool
    ) -> None:
        self.trainer = trainer
        n_labels = len(trainer.data.targets.labels)
        self._c_multiples = np.ones(n_labels) if c_multiples is None else c_multiples
        self._keeps_rows = keeps_rows

    def train(self, positives: Positives) -> Steps[LabelFit]:
        return _train(self.trainer, positives, self._c_multiples[positives.label])

    def keep(self, fit: LabelFit, held_out: HeldOut) -> _Kept:
        needs = find_needs(self.trainer, fit, held_out) if self._keeps_rows else None
        return _Kept(fit.level, needs)

    def complete(self, model: LinearModel, kept: dict[int, _Kept]) -> LinearModel:
        levels = np.zeros(len(model.calibrations))
        levels[list(kept)] = [each.level for each in kept.values()]
        history = None
        if self._keeps_rows:
            needs = {label: each.needs for label, each in kept.items() if each.needs is not None}
            history = Keeper(self.trainer, needs).history(self._c_multiples)
        return replace(model, reports=replace(model.reports, level=levels), history=history)


def _train(trainer: Trainer[SvcParams], positives: Positives, c_multiple: float) -> Steps[LabelFit]:
    """Mine, solve and scan until the duality gap over all rows is small."""
    params = trainer.params
    mined, n_distinct, is_unrivalled = yield from _mine_first(trainer, positives)
    positives = yield from part_look_alikes(trainer, positives, mined, n_distinct)
    n_fixed = positives.repeats.size + trainer.alarms.weights.size
    n_iter = 0
    dual = None
    for _ in range(_MAX_ROUNDS):
        # Solve on the working set. The first round also chooses C and the level.
        round_ = _Round.of(trainer, positives, mined)
        working = round_.working
        if dual is None:
            settings, dual = round_.tune(is_unrivalled, c_multiple)
        else:
            dual = np.bincount(working.originals, dual, dual.size)
        solution = round_.solve(settings, dual)
        n_iter += solution.n_iter
        # Many labels wait at the scan at once, so each holds little.
        del round_
        dual = None
        scan = None
        outside_gap = 0.0
        if not trainer.data.targets.has_negatives or trainer.pool is None:
            break

        # Scan the other rows for their loss, and for the top that calibration lists.
        n_support = int(np.count_nonzero(solution.dual[n_fixed:]))
        n_wanted = max(_n_wanted(trainer, positives), 2 * n_support)
        n_listed = 0 if trainer.stream else trainer.pool.top_size - mined.weights.size
        size = max(n_wanted, n_listed)
        scan = yield trainer.query(positives, solution, size, settings.level, mined.source_rows)
        cost = settings.C * trainer.whitener.ridge / trainer.data.background.n_samples
        if scan.loss:
            outside_gap = cost * scan.loss / solution.gap_scale
        # More rows cannot help a solve that `max_iter` has left with a larger gap than theirs.
        if outside_gap <= max(params.tol - solution.gap, solution.gap):
            break
        mined, dual = _mine_again(params, mined, solution, scan, settings.level, n_wanted)

    return LabelFit(
        positives=positives,
        working=working,
        solution=solution.changed(gap=solution.gap + outside_gap, n_iter=n_iter),
        scan=None if trainer.stream else scan,
        C=settings.C,
        level=settings.level,
    )


def solve_costs(
    trainer: Trainer[SvcParams], positives: Positives, c_multiples: list[float]
) -> Steps[list[Solution]]:
    """The solutions at those multiples of the automatic C, from one round of mining."""
    mined, n_distinct, is_unrivalled = yield from _mine_first(trainer, positives)
    positives = yield from part_look_alikes(trainer, positives, mined, n_distinct)
    round_ = _Round.of(trainer, positives, mined)
    settings, start = round_.tune(is_unrivalled)

    def problem_at(multiple: float) -> Problem:
        return round_.problem(settings._replace(C=settings.C * multiple))

    if (size := trainer.params.n_nonzero) is not None:
        rows = round_.working.rows()
        return [BestSubset(problem_at(each), rows, size).solve() for each in c_multiples]

    # Each solve starts from the nearest that is done.
    problem = problem_at(1.0)
    path = {1.0: problem.finish(problem.descent(start))}
    for multiple in sorted(set(c_multiples) - {1.0}, key=lambda each: abs(math.log(each))):
        nearest = min(path, key=lambda other: abs(math.log(other / multiple)))
        path[multiple] = problem_at(multiple).solve(path[nearest])
    return [path[multiple] for multiple in c_multiples]


def svc_problem(
    rows: Whitened,
    weights: np.ndarray,
    n_positives: int,
    n_samples: float,
    C: float,
    level: float,
    **options: Any,
) -> Problem:
    """`rows` are the positives and then the negatives. `n_samples` is the background's."""
    cost = C * rows.whitener.ridge / n_samples
    loss = SquaredHinge(cost, 1.0, is_positive=True)
    n_negatives = weights.size - n_positives
    if n_negatives:
        options["others"] = ((SquaredHinge(cost, level, is_positive=False), n_negatives),)
    return Problem(rows=rows, weights=weights, loss=loss, **options)


def prune_share(data: TrainingSet, params: SvcParams) -> float:
    if params.n_nonzero is not None:
        return 0.0
    if not isinstance(params.prune, str):
        return params.prune
    is_many = data.targets.n_used >= _MANY_LABELS and isinstance(data.rows, CsrRows)
    return _PRUNE if is_many else 0.0


@dataclass(frozen=True)
class _Round:
    """The problems on one working set."""

    trainer: Trainer[SvcParams]
    positives: Positives
    working: WorkingSet
    whitened: Whitened

    @classmethod
    def of(cls, trainer: Trainer[SvcParams], positives: Positives, mined: Selection) -> "_Round":
        return cls(trainer, positives, *WorkingSet.gather(trainer, positives, mined))

    def problem(self, settings: _Settings) -> Problem:
        params = self.trainer.params
        return svc_problem(
            self.whitened,
            self.working.weights,
            self.positives.repeats.size,
            self.trainer.data.background.n_samples,
            settings.C,
            settings.level,
            stopping=Stopping(_INNER_SHARE * params.tol, params.max_iter, params.random_state),
            order=self.working.order,
            prune=prune_share(self.trainer.data, params),
        )

    def solve(self, settings: _Settings, start: np.ndarray | None) -> Solution:
        problem = self.problem(settings)
        folds = self.working.folds
        if (size := self.trainer.params.n_nonzero) is not None:
            return BestSubset(problem, self.working.rows(), size).solve(None, folds)
        return problem.finish(problem.descent(start, folds))

    def tune(
        self, is_unrivalled: np.ndarray, c_multiple: float = 1.0
    ) -> tuple[_Settings, np.ndarray | None]:
        """Choose what is automatic, and return a start for the solve."""
        params = self.trainer.params
        C, level = _first_settings(self.trainer)
        has_negatives = self.working.weights.size > self.positives.repeats.size
        is_automatic = isinstance(params.C, str) or isinstance(params.level, str)
        if not (has_negatives and is_automatic):
            return _Settings(C * c_multiple, level), None

        positives = self.positives
        n_observed = positives.total / positives.observed.observation_weight(positives.weights)
        odds = self._weight_of_negatives() / positives.total
        problem = self.problem(_Settings(TRIAL_C, TRIAL_LEVEL))
        trial = Trial.run(problem, self.working, is_unrivalled, n_observed, odds)
        if isinstance(params.C, str) and self.trainer.data.targets.has_negatives:
            C = trial.cost()
        if isinstance(params.level, str):
            level = trial.level(C)
        return _Settings(C * c_multiple, level), trial.start(C * c_multiple)

    def _weight_of_negatives(self) -> float:
        """Whether they are mined or not."""
        data = self.trainer.data
        pool = self.trainer.pool
        in_problem = np.add.reduce(self.working.weights[self.positives.repeats.size :])
        if pool is None or not data.targets.has_negatives:
            return in_problem
        return max(in_problem, pool.total - np.add.reduce(data.weights[self.positives.pool_rows]))


def _first_settings(trainer: Trainer[SvcParams]) -> _Settings:
    C = trainer.params.C
    level = trainer.params.level
    if isinstance(C, str):
        C = _PROPOSAL_C if trainer.data.targets.has_negatives else _C_OF_POSITIVES_ALONE
    return _Settings(float(C), TRIAL_LEVEL if isinstance(level, str) else float(level))


def _n_wanted(trainer: Trainer, positives: Positives, multiple: int = 1) -> int:
    """How many rows a scan mines at first, or that multiple of them as far as they are cheap."""
    # A mined row costs about 32 entries' worth besides its own.
    affordable = _MAX_MINED_ENTRIES / (trainer.entries_per_row + 32)
    n_positives = positives.repeats.size
    wanted = multiple * max(_MINED_PER_POSITIVE * max(n_positives, positives.total), _MIN_MINED)
    return max(int(min(wanted, max(affordable, 3 * n_positives))), _MIN_MINED)


def _mine_first(trainer: Trainer[SvcParams], positives: Positives) -> Steps[_FirstRows]:
    """The negatives that rank highest after a rough solve, down to where most positives score."""
    n_positives = positives.repeats.size
    if not trainer.data.targets.has_negatives:
        return _FirstRows(positives.distinct.take(slice(0)), 0, np.zeros(n_positives, bool))
    proposal = _propose(trainer, positives)
    multiple = 1
    while True:
        size = _n_wanted(trainer, positives, multiple)
        scan = yield trainer.query(positives, proposal, size)
        mined = scan.top
        n_distinct, least, heaviest = describe_mined(mined.margins, mined.weights)
        if heaviest > 1:
            # Counting by weight mines the same rows as if a weight were so many copies.
            order = np.argsort(-mined.margins)
            wanted = multiple * max(_MINED_PER_POSITIVE * positives.total, _MIN_MINED)
            mined = mined.take(order[: mined.weights[order].cumsum().searchsorted(wanted) + 1])
            n_distinct, least, _ = describe_mined(mined.margins, mined.weights)
        is_unrivalled = np.zeros(n_positives, bool)
        is_unrivalled[positives.distinct_rows] = scan.known[: positives.distinct_rows.size] < least
        if positives.weights @ is_unrivalled <= _MOST_UNRIVALLED * positives.total:
            return _FirstRows(mined, n_distinct, is_unrivalled)

        multiple *= _MINING_GROWTH
        has_all = len(mined) == len(scan.top) < size
        can_afford_no_more = len(mined) == size == _n_wanted(trainer, positives, multiple)
        if has_all or can_afford_no_more:
            return _FirstRows(mined, n_distinct, is_unrivalled)


def _propose(trainer: Trainer[SvcParams], positives: Positives) -> Solution:
    """A rough solution on the positives alone."""
    C, level = _first_settings(trainer)
    rows = positives.whitened
    n_samples = trainer.data.background.n_samples
    stopping = trainer.params.stopping
    weights = positives.weights
    problem = svc_problem(rows, weights, weights.size, n_samples, C, level, stopping=stopping)
    descent = problem.descent()
    descent.run(_PROPOSAL_EPOCHS, trainer.params.random_state)
    return Solution.of_parts(rows, descent.parts[:, 0].astype(np.float64))


def _mine_again(
    params: SvcParams, mined: Selection, solution: Solution, scan: Scan, level: float, size: int
) -> tuple[Selection, np.ndarray]:
    """Return the mined rows that still matter with up to `size` more, and a start for them all."""
    n_fixed = len(solution.dual) - len(mined)
    floor = NEAR_LEVEL * level
    mined = replace(mined, margins=solution.margins[n_fixed:])
    mined_dual = solution.dual[n_fixed:]
    # Each round chooses its features afresh, and would go back to those that a row ruled out.
    if params.n_nonzero is None:
        is_kept = (mined.margins > floor) | (mined_dual != 0)
        mined = mined.take(is_kept)
        mined_dual = mined_dual[is_kept]
    found = scan.top.take(highest(scan.top.margins - floor, size))
    dual = np.concatenate([solution.dual[:n_fixed], mined_dual, np.zeros(len(found))])
    return mined.joined(found), dual
