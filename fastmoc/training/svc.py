"""The problem of `RareSVC`, solved on a working set of negatives that grows until the gap is small.

    min  ½ w'Tw + C Σ₊ s_i max(0, 1 - z_i'w)² + C Σ₋ s_j max(0, z_j'w - level)²,   T = (n / ridge) S

Divided by n / ridge, this is a `LabelProblem`. Rows outside the working set have a dual variable
of zero, so the duality gap over all rows is the working set's gap plus their loss.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from fastmoc.background.background import Background
from fastmoc.background.whitener import Whitener
from fastmoc.matrix import CsrRows, find_distinct
from fastmoc.model.linear import LinearScorer
from fastmoc.solvers.losses import SquaredHinge
from fastmoc.solvers.problem import LabelProblem
from fastmoc.solvers.solution import Solution
from fastmoc.sources.blocks import Block, MemorySource
from fastmoc.training.data import TrainingSet
from fastmoc.training.index import RowIndex, Shortlist
from fastmoc.training.mining import Mined, Query, Scan, outside_loss, scan_block, scan_source
from fastmoc.training.params import SvcParams
from fastmoc.training.trainer import MANY_LABELS, Label, LabelFit, Trainer, locate

# A pass mines this many negatives for each positive, and no fewer than the second number. An index
# finds fewer, since it serves fits in which each label's time counts most.
_MINED_PER_POSITIVE, _MIN_MINED, _MIN_SEARCHED = 12, 500, 300
# Past about this many entries, they would cost more than another pass over the rows.
_MAX_MINED_ENTRIES = 2**21
# After the first round, a row belongs in the working set only above this share of the level.
_NEAR_LEVEL = 0.6
# A solve that only guides the mining or the level needs no smaller gap than this.
_ROUGH_TOL = 0.1
# The automatic level starts here, and moves by one step towards that balance.
_FIRST_LEVEL, _BALANCE, _BALANCE_SLOPE = 0.11, 0.68, 0.8
# Only labels of a few positives would go lower, where it doubles their work.
_MIN_LEVEL = 0.065
# The working set doubles while it must, so only a solve that `max_iter` cuts short gets this far.
_MAX_ROUNDS = 50
# Reading a stream is slow, so one pass serves this many labels.
_LABELS_PER_PASS = 64
# With many labels, `prune="auto"` drops this share of each one's w'Sw.
_PRUNE = 0.02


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
) -> LabelProblem:
    """`rows` are the positives and then the negatives. `n_samples` is the background's."""
    cost, n_negatives = C * whitener.ridge / n_samples, len(rows) - n_positives
    negatives = SquaredHinge(cost, level, is_positive=False)
    return LabelProblem(
        whitener=whitener,
        rows=rows,
        weights=weights,
        loss=SquaredHinge(cost, 1.0, is_positive=True),
        negatives=((negatives, n_negatives),) if n_negatives else (),
        # Most of the tolerance is left for the rows outside, since another round costs far more.
        stopping=replace(params.stopping, tol=params.tol / 10),
    )


@dataclass(kw_only=True)
class _WorkingSet:
    """A label's problem so far. Its rows are the positives, the false alarms and then `mined`.

    Identical mined rows share one row of the problem, and `places` says which. With an index,
    `shortlist` stands for all the negatives.
    """

    label: Label
    C: float
    level: float
    mined: Mined
    places: np.ndarray
    problem: LabelProblem
    solution: Solution
    shortlist: Shortlist | None = None

    def share_of_objective(self, loss: float) -> float:
        """What a loss of rows outside the problem adds to its relative duality gap."""
        assert isinstance(self.problem.loss, SquaredHinge)
        loss *= self.problem.loss.cost
        return loss and loss / (loss + self.solution.objective)

    def solved(self, problem: LabelProblem, dual: np.ndarray, **changes: Any) -> "_WorkingSet":
        """With that problem in place of this one, solved from those dual variables."""
        solution = problem.solve(replace(self.solution, dual=dual))
        solution = replace(solution, n_iter=self.solution.n_iter + solution.n_iter)
        return replace(self, problem=problem, solution=solution, **changes)


@dataclass(frozen=True, kw_only=True)
class SvcTrainer(Trainer[SvcParams]):
    @classmethod
    def of(cls, data: TrainingSet, whitener: Whitener, params: SvcParams) -> Self:
        # A mined row pushes on all of its columns, which a given background need not have seen.
        if params.background and data.targets.has_negatives and whitener.columns.index is not None:
            source = data.source or MemorySource(data.rows, data.weights)
            whitener = whitener.including(source.fold(_used_columns, np.union1d))
        return super().of(data, whitener, params)

    @property
    def _is_crowded(self) -> bool:
        # An index misses a few rows, which only a loose tolerance can afford.
        return super()._is_crowded and self.params.tol >= SvcParams.tol

    @property
    def batch_size(self) -> int:
        return max(super().batch_size, _LABELS_PER_PASS if self.data.source else 0)

    @cached_property
    def _prune(self) -> float:
        if not isinstance(self.params.prune, str):
            return self.params.prune
        has_many = self.data.targets.n_used >= MANY_LABELS
        return _PRUNE if has_many and isinstance(self.data.rows, CsrRows) else 0.0

    def _visits(self, n_positives: int) -> int:
        return max(2 * _MINED_PER_POSITIVE * n_positives, _MIN_MINED)

    def _problem(
        self, label: Label, rows: CsrRows, weights: np.ndarray, C: float, level: float, rough: bool
    ) -> LabelProblem:
        n_samples, n_positives = self.data.background.n_samples, len(label.rows)
        problem = svc_problem(
            self.whitener, rows, weights, n_positives, self.params, n_samples, C, level
        )
        return (
            replace(problem, stopping=replace(problem.stopping, tol=_ROUGH_TOL))
            if rough
            else problem
        )

    def _solved_again(self, working: _WorkingSet, C: float, level: float) -> _WorkingSet:
        """On the same rows."""
        old = working.problem
        problem = self._problem(working.label, old.rows, old.weights, C, level, False)
        return working.solved(problem.sharing_rows(old), working.solution.dual, C=C, level=level)

    def _start(self, number: int, factor: float = 1.0) -> _WorkingSet:
        """Solve without any mined row. `factor` multiplies C."""
        label, alarms, params = self.label(number), self.data.false_alarms, self.params
        rows, weights, C, level = label.rows, label.weights, params.C, params.level
        C = factor * (
            automatic_cost(self.data.background, weights.sum()) if isinstance(C, str) else C
        )
        level = _FIRST_LEVEL if isinstance(level, str) else level
        if alarms is not None:
            rows = CsrRows.stack([rows, alarms.select(self.whitener.columns)])
            weights = np.append(weights, np.full(len(alarms), self.data.targets.negative_factor))
        rough = self.data.targets.has_negatives or alarms is not None
        problem = self._problem(label, rows, weights, C, level, rough)
        problem = replace(problem, projected=self.projections(label.numbers))
        return _WorkingSet(
            label=label,
            C=float(C),
            level=float(level),
            mined=Mined.none(rows),
            places=np.zeros(0, np.int64),
            problem=problem,
            solution=problem.solve(),
        )

    def _query(self, working: _WorkingSet) -> Query:
        data, n_positives = self.data, len(working.label.rows)
        # A mined row also costs its low-rank part, which is about 32 entries' worth.
        affordable = int(_MAX_MINED_ENTRIES / (data.rows.nnz / len(data.rows) + 32))
        wanted = _MINED_PER_POSITIVE * max(n_positives, working.label.weights.sum())
        size = int(min(wanted, max(affordable, 3 * n_positives)))
        n_support = int(np.count_nonzero(working.solution.dual[working.places]))
        known = np.concatenate([data.positive_numbers(working.label.number), working.mined.numbers])
        return Query(known, working.level, max(size, _MIN_MINED, 2 * n_support))

    def _scan(self, sets: list[_WorkingSet], solutions: list[Solution]) -> list[Scan]:
        """Score the labelled rows. A background's sample is unlabelled, and is never mined."""
        data, reference = self.data, self.reference
        if reference is None or not data.targets.has_negatives:
            return [Scan(0.0, partial(Mined.none, data.rows))] * len(sets)
        if self.index is not None:
            return list(map(partial(self._scan_shortlist, self.index), sets, solutions))
        queries = list(map(self._query, sets))
        if data.source is None and reference.chosen is None:
            scan = partial(scan_block, Block(reference.rows, reference.weights, 0))
            return list(map(scan, self.score(solutions), queries))
        source = data.source or MemorySource(data.rows, data.weights, self.n_threads)
        return scan_source(source, LinearScorer.of(self.whitener, solutions), queries)

    def _scan_shortlist(self, index: RowIndex, working: _WorkingSet, solution: Solution) -> Scan:
        positives, mined = self.data.targets.members[working.label.number], working.mined.numbers
        if working.shortlist is None:
            size = max(_MINED_PER_POSITIVE * len(working.label.rows), _MIN_SEARCHED)
            working.shortlist, scores = index.search(solution, positives, size)
            top = working.shortlist.numbers[working.shortlist.is_top]
            found = Mined(index.rows, top, top, index.weights[top], scores[top])
            return Scan(np.inf, lambda: found)
        shortlist = working.shortlist
        known, margins = (
            shortlist.numbers.searchsorted(mined),
            np.full(len(shortlist.numbers), np.nan),
        )
        margins[known] = solution.margins[working.places]
        unknown = np.isnan(margins)
        margins[unknown] = index.margins(solution, shortlist.numbers[unknown])
        # Only the top can be mined, so it is found anew if the sample shows much beyond it.
        beyond = outside_loss(margins, shortlist.weights * ~shortlist.is_top, known, working.level)
        if working.share_of_objective(beyond) > self.params.tol and shortlist.misses(
            margins, working.level
        ):
            shortlist, margins = index.search_all(
                solution, positives, mined, self._query(working).size
            )
            working.shortlist, known = shortlist, shortlist.numbers.searchsorted(mined)
        is_new = shortlist.is_top.copy()
        is_new[known] = False
        new = shortlist.numbers[is_new]
        found = Mined(index.rows, new, new, index.weights[new], margins[is_new])
        return Scan(
            outside_loss(found.margins, found.weights, known[:0], working.level),
            lambda: found,
            margins,
        )

    def _extend(self, working: _WorkingSet, mined: Mined, rough: bool = False) -> _WorkingSet:
        """Solve again with those rows too, and without any that fell well below the level."""
        problem, solution, old = working.problem, working.solution, working.places
        n_fixed, dual = int(old.min(initial=len(problem.rows))), np.zeros(len(mined))
        if len(old):
            shares = solution.dual[old] * working.mined.weights / problem.weights[old]
            is_near = solution.margins[old] > _NEAR_LEVEL * working.level
            kept = np.flatnonzero(is_near | (shares != 0))
            mined, dual = working.mined.take(kept).joined(mined), np.append(shares[kept], dual)
        projected = self.projections(np.concatenate([working.label.numbers, mined.numbers]))
        rows, places = mined.rows(), np.arange(len(mined))
        if (
            projected is None
        ):  # Copies only slow the solver a little, less than many labels' searches.
            firsts, places, _ = find_distinct(rows)
            rows = rows.take(firsts)
        rows = CsrRows.stack([problem.rows.slice(0, n_fixed), rows.to_csr()])
        weights = np.concatenate([problem.weights[:n_fixed], np.bincount(places, mined.weights)])
        problem = self._problem(working.label, rows, weights, working.C, working.level, rough)
        problem = replace(problem, projected=projected)
        dual = np.concatenate([solution.dual[:n_fixed], np.bincount(places, dual)])
        return working.solved(problem, dual, mined=mined, places=n_fixed + places)

    def _first_round(self, working: _WorkingSet, scan: Scan) -> _WorkingSet:
        """Solve on the top of the scan, and if the level is automatic, move it and solve again."""
        mined, label, is_automatic = scan.top(), working.label, self.params.level == "auto"
        if len(mined) and mined.weights.max() > 1:
            # Counting by weight mines the same rows as if a weight were so many copies.
            wanted = max(_MINED_PER_POSITIVE * label.weights.sum(), _MIN_MINED)
            order = np.argsort(-mined.margins)
            mined = mined.take(order[: mined.weights[order].cumsum().searchsorted(wanted) + 1])
        if len(mined):
            working = self._extend(working, mined, rough=is_automatic)
            if not is_automatic:
                return working
        level = (
            automatic_level(working.solution.dual, len(label.rows))
            if is_automatic
            else working.level
        )
        return self._solved_again(working, working.C, level)

    def _next_round(self, working: _WorkingSet, scan: Scan) -> _WorkingSet:
        mined = scan.top()
        return self._extend(
            working, mined.take(np.flatnonzero(mined.margins > _NEAR_LEVEL * working.level))
        )

    def _first_solutions(
        self, numbers: list[int], factors: list[float], mines: bool
    ) -> list[_WorkingSet]:
        sets = self.map(self._start, numbers, factors)
        if mines:
            return self.map(
                self._first_round, sets, self._scan(sets, [each.solution for each in sets])
            )
        nothing = Scan(0.0, partial(Mined.none, self.data.rows))
        is_rough = self.data.targets.has_negatives or self.data.false_alarms is not None
        return [self._first_round(each, nothing) for each in sets] if is_rough else sets

    def _finish(
        self, working: _WorkingSet, solution: Solution, scan: Scan
    ) -> tuple[LabelFit, np.ndarray]:
        mined, places, shortlist = working.mined.numbers, working.places, working.shortlist
        chosen = None if self.reference is None else self.reference.chosen
        for numbers in (self.data.numbers, chosen if shortlist is None else shortlist.numbers):
            if numbers is not None and len(mined):
                mined, which = locate(mined, numbers)
                places = places[which]
        copies, originals = self.alarm_copies
        outside = working.share_of_objective(scan.loss)
        fit = LabelFit(
            label=working.label,
            problem=working.problem,
            solution=replace(solution, gap=outside + solution.gap * (1 - outside)),
            C=working.C,
            level=working.level,
            shortlist=shortlist,
            mined=np.concatenate([mined, copies]),
            places=np.concatenate([places, len(working.label.rows) + originals]),
        )
        if scan.margins is None:
            return fit, self.margins([fit])[0]
        if shortlist is None:
            scan.margins[fit.label.members] = np.nan
        return fit, scan.margins

    def fit_labels(
        self, numbers: list[int], factors: np.ndarray | None
    ) -> Iterator[tuple[LabelFit, np.ndarray]]:
        """Yield each label's fit as it converges, with its margins on the reference."""
        multiples = [1.0] * len(numbers) if factors is None else factors[numbers].tolist()
        pending = self._first_solutions(numbers, multiples, self.data.targets.has_negatives)
        for rounds_left in reversed(range(_MAX_ROUNDS)):
            solutions = [self.compacted(each.solution, self._prune) for each in pending]
            unfinished = []
            for working, solution, scan in zip(
                pending, solutions, self._scan(pending, solutions), strict=True
            ):
                # More rows cannot help a solve that `max_iter` has left with a larger gap.
                enough = max(self.params.tol - solution.gap, solution.gap)
                if rounds_left and working.share_of_objective(scan.loss) > enough:
                    unfinished.append((working, scan))
                else:
                    yield self._finish(working, solution, scan)
            if not unfinished:
                return
            pending = self.map(self._next_round, *zip(*unfinished, strict=True))

    def solve_paths(self, numbers: list[int], factors: list[float], mines: bool) -> list[Solution]:
        """The labels' solutions at one multiple of C after another, from one round of mining."""

        def solve_path(working: _WorkingSet) -> dict[float, _WorkingSet]:
            path = {1.0: working}
            for factor in sorted(set(factors) - {1.0}, key=lambda each: abs(math.log(each))):
                nearest = min(path, key=lambda other: abs(math.log(other / factor)))
                path[factor] = self._solved_again(path[nearest], working.C * factor, working.level)
            return path

        paths = self.map(solve_path, self._first_solutions(numbers, [1.0] * len(numbers), mines))
        return [path[factor].solution for factor in factors for path in paths]


def _used_columns(block: Block) -> np.ndarray:
    return block.rows.compact()[0]
