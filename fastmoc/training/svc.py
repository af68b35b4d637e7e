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

from fastmoc.data.matrix import CsrRows
from fastmoc.prepare.params import SvcParams
from fastmoc.prepare.training_set import TrainingSet
from fastmoc.solver.dual import Stopping
from fastmoc.solver.problem import Problem, SquaredHinge
from fastmoc.solver.solution import Solution
from fastmoc.solver.subset import BestSubset
from fastmoc.solver.whitened import Whitened
from fastmoc.training.folds import count_repeats, sort_distinct
from fastmoc.training.look_alikes import part_look_alikes
from fastmoc.training.scan import NO_ROWS, Query, Selection, highest
from fastmoc.training.trainer import Label, LabelFit, Split, Steps, Trainer
from fastmoc.training.tuning import TRIAL_C, TRIAL_LEVEL, Trial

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
# After the first round, a row is mined only above this share of the level.
_NEAR_LEVEL = 0.6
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
    """The negatives that are mined first, and whether each distinct positive ranked below them."""

    mined: Selection
    is_unrivalled: np.ndarray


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
    n_negatives = len(rows) - n_positives
    negatives = SquaredHinge(cost, level, is_positive=False), n_negatives
    loss = SquaredHinge(cost, 1.0, is_positive=True)
    others = (negatives,) if n_negatives else ()
    return Problem(rows=rows, weights=weights, loss=loss, others=others, **options)


@dataclass(frozen=True)
class _Round:
    """The rows of one solve: the positives, the false alarms and then the mined negatives.

    Of identical negatives, one has the weight of all. `originals` names it for each row.
    """

    trainer: Trainer[SvcParams]
    label: Label
    both: Selection
    rows: Whitened
    weights: np.ndarray
    order: np.ndarray
    originals: np.ndarray
    split: Split

    @classmethod
    def of(cls, trainer: Trainer[SvcParams], label: Label, mined: Selection) -> "_Round":
        alarms = trainer.alarms
        copies = trainer.copies_of_alarms(label)
        n = len(label.positives)
        if copies.size and trainer.data.targets.has_negatives and trainer.stream is None:
            # Rows of X that are false alarms too are never mined, and weigh on the alarm instead.
            more = np.bincount(copies[1], trainer.data.weights[copies[0]], len(alarms))
            alarms = replace(alarms, weights=alarms.weights + more)
        negatives = alarms.joined(mined)
        both = label.positives.joined(negatives)
        may_round = trainer.params.may_round
        rows = Whitened.of(trainer.whitener, both.matrix, both.positions, may_round=may_round)
        firsts, places = sort_distinct(negatives.matrix, negatives.positions, rows.squares[n:])
        distinct = negatives.take(firsts)
        merged = np.bincount(places, negatives.weights)
        numbers = np.concatenate([np.full(len(alarms), -1), mined.numbers])
        given = negatives.weights / label.negative_unit
        repeats = count_repeats(places, given, trainer.groups_of(numbers))
        observed = label.observed.of_negatives(
            distinct.matrix, distinct.positions, repeats, distinct.margins, trainer.whitener
        )
        split = trainer.split(label, observed.for_each(places), numbers)
        order = np.concatenate([np.arange(n), n + firsts])
        weights = np.zeros(len(rows))
        weights[order] = np.concatenate([label.positives.weights, merged])
        originals = np.concatenate([order[:n], n + firsts[places]])
        return cls(trainer, label, both, rows, weights, order, originals, split)

    def problem(self, C: float, level: float) -> Problem:
        params = self.trainer.params
        n_samples = self.trainer.data.background.n_samples
        stopping = Stopping(_INNER_SHARE * params.tol, params.max_iter, params.random_state)
        n_positives = len(self.label.positives)
        prune = prune_share(self.trainer.data, params)
        return svc_problem(
            self.rows,
            self.weights,
            n_positives,
            n_samples,
            C,
            level,
            stopping=stopping,
            order=self.order,
            prune=prune,
        )

    def tune(
        self, is_unrivalled: np.ndarray, factor: float = 1.0
    ) -> tuple[_Settings, np.ndarray | None]:
        """Choose what is automatic, and return a start for the solve. `factor` multiplies C."""
        trainer = self.trainer
        params = self.trainer.params
        C, level = _first_settings(trainer)
        has_negatives = len(self.rows) > len(self.label.positives)
        if not (has_negatives and (isinstance(params.C, str) or isinstance(params.level, str))):
            return _Settings(C * factor, level), None
        own = self.label.positives.weights
        negatives = self.weights[len(own) :].sum()
        if trainer.negatives is not None and trainer.data.targets.has_negatives:
            labelled = trainer.negatives.total - trainer.data.weights[self.label.members].sum()
            negatives = max(negatives, labelled)
        n_observed = own.sum() / self.label.observed.resolution(own)
        problem = self.problem(TRIAL_C, TRIAL_LEVEL)
        trial = Trial.run(problem, self.split, is_unrivalled, n_observed, negatives / own.sum())
        if isinstance(params.C, str) and trainer.data.targets.has_negatives:
            C = trial.cost()
        if isinstance(params.level, str):
            level = trial.level(C)
        return _Settings(C * factor, level), trial.start(C * factor)

    def best_subset(self, problem: Problem, size: int, holds_out: bool = True) -> Solution:
        folds = self.split.folds if holds_out else None
        return BestSubset(problem, self.both.rows(), size).solve(None, folds)


def _first_settings(trainer: Trainer[SvcParams]) -> _Settings:
    C = trainer.params.C
    level = trainer.params.level
    if isinstance(C, str):
        C = _PROPOSAL_C if trainer.data.targets.has_negatives else _C_OF_POSITIVES_ALONE
    return _Settings(float(C), TRIAL_LEVEL if isinstance(level, str) else float(level))


def _query(
    trainer: Trainer, label: Label, solution: Solution, mined: np.ndarray, size: int, level: float
) -> Query:
    """For negatives that are not among the numbers `mined`."""
    if trainer.stream is not None:
        known = np.concatenate([trainer.data.whole_numbers(label.members), mined])
        return Query(solution, known, size, level, of_stream=True)
    known = np.concatenate([label.members, mined, trainer.copies_of_alarms(label)[0]])
    return Query(solution, known, size, level)


def _n_wanted(trainer: Trainer, label: Label, multiple: int = 1) -> int:
    """How many rows a scan mines at first, or that multiple of them as far as they are cheap."""
    rows = trainer.rows
    positives = label.positives
    # A mined row costs about 32 entries' worth besides its own.
    affordable = _MAX_MINED_ENTRIES / (rows.nnz / len(rows) + 32)
    wanted = multiple * _wanted_weight(max(len(positives), positives.weights.sum()))
    return max(int(min(wanted, max(affordable, 3 * len(positives)))), _MIN_MINED)


def _wanted_weight(of_positives: float) -> float:
    return max(_MINED_PER_POSITIVE * of_positives, _MIN_MINED)


def _mine_first(trainer: Trainer[SvcParams], label: Label) -> Steps[_FirstRows]:
    """The negatives that rank highest after a rough solve on the positives alone."""
    positives = label.positives
    params = trainer.params
    if not trainer.data.targets.has_negatives:
        return _FirstRows(positives.take(slice(0)), np.zeros(len(positives), bool))
    rows = label.whitened
    problem = svc_problem(
        rows, positives.weights, len(rows), trainer.data.background.n_samples,
        *_first_settings(trainer), stopping=params.stopping,
    )  # fmt: skip
    descent = problem.descent()
    descent.run(_PROPOSAL_EPOCHS, params.random_state)
    proposal = Solution.of_parts(rows, descent.parts[:, 0].astype(np.float64))
    del problem, descent  # Many labels wait here at once.
    return (yield from _mine_rivals(trainer, label, proposal))


def _mine_rivals(trainer: Trainer, label: Label, proposal: Solution) -> Steps[_FirstRows]:
    """The proposal's top negatives, down to those that score as most positives do."""
    weights = label.positives.weights
    multiple = 1
    while True:
        size = _n_wanted(trainer, label, multiple)
        scan = yield _query(trainer, label, proposal, NO_ROWS, size, np.inf)
        mined = scan.top
        wanted = multiple * _wanted_weight(weights.sum())
        if mined.weights.max(initial=0.0) > 1:
            # Counting by weight mines the same rows as if a weight were so many copies.
            order = np.argsort(-mined.margins)
            mined = mined.take(order[: mined.weights[order].cumsum().searchsorted(wanted) + 1])
        is_unrivalled = np.zeros(len(weights), bool)
        floor = mined.margins.min(initial=np.inf)
        is_unrivalled[label.places] = scan.known[: len(label.places)] < floor

        multiple *= _MINING_GROWTH
        has_enough = weights @ is_unrivalled <= _MOST_UNRIVALLED * weights.sum()
        has_all = len(mined) == len(scan.top) < size
        can_afford_no_more = len(mined) == size == _n_wanted(trainer, label, multiple)
        if has_enough or has_all or can_afford_no_more:
            return _FirstRows(mined, is_unrivalled)


def prune_share(data: TrainingSet, params: SvcParams) -> float:
    if params.n_nonzero is not None:
        return 0.0
    if not isinstance(params.prune, str):
        return params.prune
    is_many = data.targets.n_used >= _MANY_LABELS and isinstance(data.rows, CsrRows)
    return _PRUNE if is_many else 0.0


def train_svc(trainer: Trainer[SvcParams], label: Label, factor: float) -> Steps[LabelFit]:
    """Mine, solve and scan until the duality gap over all rows is small. `factor` multiplies C."""
    params = trainer.params
    negatives = trainer.negatives
    mines = trainer.data.targets.has_negatives
    mined, is_unrivalled = yield from _mine_first(trainer, label)
    label = yield from part_look_alikes(trainer, label, mined)
    n_fixed = len(label.positives) + len(trainer.alarms)
    n_iter = 0
    dual = None
    for _ in range(_MAX_ROUNDS):
        rows = _Round.of(trainer, label, mined)
        if dual is None:
            (C, level), dual = rows.tune(is_unrivalled, factor)
        else:
            dual = np.bincount(rows.originals, dual, len(dual))
        problem = rows.problem(C, level)
        if params.n_nonzero is None:
            descent = problem.descent(dual, rows.split.folds)
            solution = problem.finish(descent)
            del descent
        else:
            solution = rows.best_subset(problem, params.n_nonzero)
        split = rows.split
        n_iter = n_iter + solution.n_iter
        del rows, problem  # Many labels wait at the scan at once.
        solved = mined
        scan = None
        outside = 0.0
        if not mines or negatives is None:
            break
        size = max(_n_wanted(trainer, label), 2 * int(np.count_nonzero(solution.dual[n_fixed:])))
        listed = 0 if trainer.stream else negatives.top_size - len(mined)
        scan = yield _query(trainer, label, solution, mined.numbers, max(size, listed), level)
        loss = C * trainer.whitener.ridge / trainer.data.background.n_samples * scan.loss
        outside = loss and loss / solution.gap_scale
        # More rows cannot help a solve that `max_iter` has left with a larger gap than theirs.
        if outside <= max(params.tol - solution.gap, solution.gap):
            break
        mined = replace(mined, margins=solution.margins[n_fixed:])
        is_kept = (mined.margins > _NEAR_LEVEL * level) | (solution.dual[n_fixed:] != 0)
        # Each round chooses its features afresh, and would go back to those that a row ruled out.
        is_kept |= params.n_nonzero is not None
        found = scan.top.take(highest(scan.top.margins - _NEAR_LEVEL * level, size))
        mined = mined.take(is_kept).joined(found)
        dual = np.r_[
            solution.dual[:n_fixed], solution.dual[n_fixed:][is_kept], np.zeros(len(found))
        ]
    kept, which = trainer.data.find(solved.numbers)
    copies = trainer.copies_of_alarms(label)
    return LabelFit(
        label=label,
        solution=replace(solution, gap=solution.gap + outside, n_iter=n_iter),
        split=split,
        kept=np.concatenate([kept, copies[0]]),
        places=np.concatenate([n_fixed + which, len(label.positives) + copies[1]]),
        scan=None if trainer.stream else scan,
        C=C,
        level=level,
    )


def solve_costs(
    trainer: Trainer[SvcParams], label: Label, factors: list[float]
) -> Steps[list[Solution]]:
    """The solutions at those multiples of the automatic C, from one round of mining."""
    mined, is_unrivalled = yield from _mine_first(trainer, label)
    label = yield from part_look_alikes(trainer, label, mined)
    rows = _Round.of(trainer, label, mined)
    (C, level), start = rows.tune(is_unrivalled)
    if (size := trainer.params.n_nonzero) is not None:
        return [rows.best_subset(rows.problem(C * each, level), size, False) for each in factors]
    problem = rows.problem(C, level)
    path = {1.0: problem.finish(problem.descent(start))}
    for factor in sorted(set(factors) - {1.0}, key=lambda each: abs(math.log(each))):
        nearest = min(path, key=lambda other: abs(math.log(other / factor)))
        path[factor] = rows.problem(C * factor, level).solve(path[nearest])
    return [path[factor] for factor in factors]
