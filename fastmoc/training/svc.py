"""The problem of `RareSVC`, solved on a working set of negatives that grows until the gap is small.

    min  ½ w'Tw + C Σ₊ s_i max(0, 1 - z_i'w)² + C Σ₋ s_j max(0, z_j'w - level)²,   T = (n / ridge) S

Divided by n / ridge, this is a `LabelProblem`. Rows outside the working set have a dual variable
of zero, so the duality gap over all rows is the working set's gap plus their loss.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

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
from fastmoc.training.mining import Mined, Query, Scan, scan_memory, scan_source
from fastmoc.training.params import SvcParams
from fastmoc.training.trainer import Label, LabelFit, Trainer, locate

# The first round mines this many negatives for each positive, and no fewer than the second number.
_MINED_PER_POSITIVE, _MIN_MINED = 30, 500
# Past about this many entries a round would cost more than another pass over the rows.
_MAX_MINED_ENTRIES = 2**20
# The working set doubles while it must, so only a solve that `max_iter` cuts short gets this far.
_MAX_ROUNDS = 50
# Reading a stream is slow, so one pass serves this many labels.
_LABELS_PER_PASS = 64
# From this many labels on, `prune="auto"` drops that share of each one's w'Sw.
_MANY_LABELS, _PRUNE = 200, 0.02


def effective_width(background: Background) -> float:
    """The number of equally variable columns that would spread the variance as evenly."""
    variance = background.moments.variance
    largest = variance.max(initial=0.0)
    return (
        float((variance / largest).sum() ** 2 / np.square(variance / largest).sum())
        if largest
        else 1.0
    )


def settings(params: SvcParams, density: float) -> tuple[float, float]:
    """Return C and the level for a label with that many positives for each effective column.

    Few positives in many columns are easy to separate by chance, so they get a smaller C.
    """
    C = min(0.3 * (1 + density), 1.5) if isinstance(params.C, str) else params.C
    level = min(max(0.2 * density**0.2, 0.05), 0.16) if params.level == "auto" else params.level
    return float(C), float(level)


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
        # The other half of the tolerance is left for the rows outside the working set.
        stopping=replace(params.stopping, tol=params.tol / 2),
    )


@dataclass(frozen=True, kw_only=True)
class _WorkingSet:
    """A label's problem so far. Its rows are the positives, the false alarms and then `mined`.

    Identical mined rows share one row of the problem, and `places` says which.
    """

    label: Label
    C: float
    level: float
    mined: Mined
    places: np.ndarray
    problem: LabelProblem
    solution: Solution

    def outside_gap(self, scan: Scan) -> float:
        """What the rows outside add to the duality gap, as a share of the objective."""
        assert isinstance(self.problem.loss, SquaredHinge)
        loss = self.problem.loss.cost * scan.loss
        return loss and loss / (loss + self.solution.objective)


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
    def batch_size(self) -> int:
        return max(super().batch_size, _LABELS_PER_PASS if self.data.source else 0)

    @cached_property
    def _width(self) -> float:
        return effective_width(self.data.background)

    @cached_property
    def _prune(self) -> float:
        if not isinstance(self.params.prune, str):
            return self.params.prune
        has_many = self.data.targets.n_used >= _MANY_LABELS
        return _PRUNE if has_many and isinstance(self.data.rows, CsrRows) else 0.0

    def _problem(
        self, label: Label, rows: CsrRows, weights: np.ndarray, C: float, level: float
    ) -> LabelProblem:
        n_samples = self.data.background.n_samples
        return svc_problem(
            self.whitener, rows, weights, len(label.rows), self.params, n_samples, C, level
        )

    def _start(self, number: int, factor: float = 1.0) -> _WorkingSet:
        """Solve without any mined row. `factor` multiplies C."""
        label, alarms = self.label(number), self.data.false_alarms
        rows, weights = label.rows, label.weights
        C, level = settings(self.params, weights.sum() / self._width)
        if alarms is not None:
            rows = CsrRows.stack([rows, alarms.select(self.whitener.columns)])
            weights = np.append(weights, np.full(len(alarms), self.data.targets.negative_factor))
        problem = self._problem(label, rows, weights, C * factor, level)
        return _WorkingSet(
            label=label,
            C=C * factor,
            level=level,
            mined=Mined.none(rows.width),
            places=np.zeros(0, np.int64),
            problem=problem,
            solution=problem.solve(),
        )

    def _query(self, working: _WorkingSet) -> Query:
        data, n_positives = self.data, len(working.label.rows)
        # A mined row also costs its low-rank part, which is about 32 entries' worth.
        affordable = int(_MAX_MINED_ENTRIES / (data.rows.nnz / len(data.rows) + 32))
        size = min(_MINED_PER_POSITIVE * n_positives, max(affordable, 3 * n_positives))
        n_support = int(np.count_nonzero(working.solution.dual[working.places]))
        known = np.concatenate([data.positive_numbers(working.label.number), working.mined.numbers])
        return Query(known, working.level, max(size, _MIN_MINED, 2 * n_support))

    def _scan(self, sets: list[_WorkingSet], solutions: list[Solution]) -> list[Scan]:
        """Score every labelled row. A background's sample is unlabelled, and is never mined."""
        data, reference = self.data, self.reference
        if reference is None or not data.targets.has_negatives:
            return [Scan(0.0, partial(Mined.none, 0))] * len(sets)
        queries = list(map(self._query, sets))
        if data.source is None and reference.chosen is None:
            return scan_memory(reference.rows, reference.weights, self.score(solutions), queries)
        source = data.source or MemorySource(data.rows, data.weights, self.n_threads)
        return scan_source(source, LinearScorer.of(self.whitener, solutions), queries)

    def _extend(self, working: _WorkingSet, scan: Scan) -> _WorkingSet:
        """Solve again with the scan's top rows, and without rows that fell well below the level."""
        problem, solution, old = working.problem, working.solution, working.places
        mined, n_fixed = scan.top(), int(old.min(initial=len(problem.rows)))
        dual = np.zeros(len(mined))
        if len(old):
            shares = solution.dual[old] * working.mined.weights / problem.weights[old]
            kept = np.flatnonzero((solution.margins[old] > working.level / 2) | (shares != 0))
            mined, dual = working.mined.take(kept).joined(mined), np.append(shares[kept], dual)
        firsts, places, _ = find_distinct(mined.rows)
        problem = self._problem(
            working.label,
            CsrRows.stack([problem.rows.slice(0, n_fixed), mined.rows.take(firsts)]),
            np.concatenate([problem.weights[:n_fixed], np.bincount(places, mined.weights)]),
            working.C,
            working.level,
        )
        dual = np.concatenate([solution.dual[:n_fixed], np.bincount(places, dual)])
        solved = problem.solve(replace(solution, dual=dual))
        solved = replace(solved, n_iter=solution.n_iter + solved.n_iter)
        return replace(
            working, mined=mined, places=n_fixed + places, problem=problem, solution=solved
        )

    def _finish(
        self, working: _WorkingSet, solution: Solution, scan: Scan
    ) -> tuple[LabelFit, np.ndarray]:
        mined, places = working.mined.numbers, working.places
        chosen = None if self.reference is None else self.reference.chosen
        for numbers in (self.data.numbers, chosen):
            if numbers is not None:
                mined, which = locate(mined, numbers)
                places = places[which]
        copies, originals = self.alarm_copies
        outside = working.outside_gap(scan)
        fit = LabelFit(
            label=working.label,
            problem=working.problem,
            solution=replace(solution, gap=outside + solution.gap * (1 - outside)),
            C=working.C,
            level=working.level,
            mined=np.append(mined, copies),
            places=np.append(places, len(working.label.rows) + originals),
        )
        if scan.margins is None:
            return fit, self.margins([fit])[0]
        scan.margins[fit.label.members] = np.nan
        return fit, scan.margins

    def fit_labels(
        self, numbers: list[int], factors: np.ndarray | None
    ) -> Iterator[tuple[LabelFit, np.ndarray]]:
        """Yield each label's fit as it converges, with its margins on the reference."""
        multiples = np.ones(len(numbers)) if factors is None else factors[numbers]
        pending = self.map(self._start, numbers, multiples.tolist())
        for rounds_left in reversed(range(_MAX_ROUNDS)):
            solutions = [self.compacted(each.solution, self._prune) for each in pending]
            unfinished = []
            for working, solution, scan in zip(
                pending, solutions, self._scan(pending, solutions), strict=True
            ):
                # More rows cannot help a solve that `max_iter` has left with a larger gap.
                enough = max(self.params.tol - solution.gap, solution.gap)
                if rounds_left and working.outside_gap(scan) > enough:
                    unfinished.append((working, scan))
                else:
                    yield self._finish(working, solution, scan)
            if not unfinished:
                return
            pending = self.map(self._extend, *zip(*unfinished, strict=True))

    def solve_paths(self, numbers: list[int], factors: list[float], mines: bool) -> list[Solution]:
        """The labels' solutions at one multiple of C after another, from one round of mining."""
        sets = self.map(self._start, numbers)
        if mines:
            sets = self.map(self._extend, sets, self._scan(sets, [each.solution for each in sets]))

        def solve_path(working: _WorkingSet) -> dict[float, Solution]:
            problem, solved = working.problem, {1.0: working.solution}
            for factor in sorted(set(factors) - {1.0}, key=lambda each: abs(math.log(each))):
                nearest = min(solved, key=lambda other: abs(math.log(other / factor)))
                other = self._problem(
                    working.label, problem.rows, problem.weights, working.C * factor, working.level
                )
                solved[factor] = other.sharing_rows(problem).solve(solved[nearest])
            return solved

        paths = self.map(solve_path, sets)
        return [path[factor] for factor in factors for path in paths]


def _used_columns(block: Block) -> np.ndarray:
    return block.rows.compact()[0]
