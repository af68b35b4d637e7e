"""The rounds of `RareSVC`: score all rows, add the top ones to the working set, and solve again.

A label is done when its duality gap over all rows is small, which usually takes one round.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np

from fastmoc.background.whitener import Whitener
from fastmoc.compiled.panels import LANES
from fastmoc.data.blocks import Block
from fastmoc.data.matrix import CsrRows
from fastmoc.data.sources import MemorySource
from fastmoc.model.linear import LinearScorer
from fastmoc.solver.solution import Solution
from fastmoc.training.data import TrainingSet
from fastmoc.training.index import RowIndex
from fastmoc.training.mining import Mined, Query, Scan, outside_loss, scan_block, scan_source
from fastmoc.training.params import SvcParams
from fastmoc.training.trainer import LabelFit, Trainer, locate
from fastmoc.training.working_set import WorkingSet

# A pass mines this many negatives for each positive, and no fewer than the second number. An index
# finds fewer, since it serves fits in which each label's time counts most.
_MINED_PER_POSITIVE, _MIN_MINED, _MIN_SEARCHED = 12, 500, 300
# Past about this many entries, they would cost more than another pass over the rows.
_MAX_MINED_ENTRIES = 2**21
# An index fails about one label in ten, and this many have enough such labels to share a pass.
_LABELS_PER_JOB = 128
# Reading a stream is slow, so one pass serves this many labels.
_LABELS_PER_PASS = 64
# With many labels, `prune="auto"` drops this share of each one's w'Sw.
_PRUNE = 0.02


def _used_columns(block: Block) -> np.ndarray:
    return block.rows.compact()[0]


@dataclass(frozen=True, kw_only=True)
class SvcTrainer(Trainer[SvcParams]):
    @classmethod
    def of(cls, data: TrainingSet, whitener: Whitener, params: SvcParams) -> Self:
        # A mined row pushes on all of its columns, which a given background need not have seen.
        if params.background and data.targets.has_negatives and whitener.columns.index is not None:
            source = data.source or MemorySource(data.rows, data.weights)
            whitener = whitener.including(source.reduce(_used_columns, np.union1d))
        return super().of(data, whitener, params)

    @property
    def batch_size(self) -> int:
        if self.index is not None:
            return _LABELS_PER_JOB
        return max(super().batch_size, _LABELS_PER_PASS if self.data.source else 0)

    @property
    def _needs_index(self) -> bool:
        # An index misses a few rows, which only a loose tolerance can afford.
        return super()._needs_index and self.params.tol >= SvcParams.tol

    def _rows_read(self, n_positives: int) -> int:
        return max(_MINED_PER_POSITIVE * n_positives, _MIN_MINED)

    @cached_property
    def _prune(self) -> float:
        if not isinstance(self.params.prune, str):
            return self.params.prune
        return _PRUNE if self.has_many_labels and isinstance(self.data.rows, CsrRows) else 0.0

    def fit_labels(
        self, numbers: list[int], factors: np.ndarray | None
    ) -> Iterator[tuple[LabelFit, np.ndarray]]:
        """Yield each label's fit as it converges, with its margins on the reference."""
        multiples = [1.0] * len(numbers) if factors is None else factors[numbers].tolist()
        if self.index is not None:
            yield from self._fit_through_index(self.index, numbers, multiples)
            return
        pending = self._first_round(numbers, multiples, self.data.targets.has_negatives)
        while pending:
            solutions = [each.solution.pruned(self.whitener, self._prune) for each in pending]
            scans, unfinished = self._scan(pending, solutions), []
            for working, solution, scan in zip(pending, solutions, scans, strict=True):
                if working.is_done(scan.loss):
                    yield self._finish(working, solution, scan)
                else:
                    unfinished.append((working, scan))
            pending = [working for working, _ in unfinished]
            self.map(WorkingSet.next_round, pending, [scan.top() for _, scan in unfinished])

    def _fit_through_index(
        self, index: RowIndex, numbers: list[int], factors: list[float]
    ) -> Iterator[tuple[LabelFit, np.ndarray]]:
        """One label at a time, so that its rows stay in cache.

        Labels that the index fails wait for one another, and then share a pass over all rows.
        """
        new = (self._first_round([n], [f], True)[0] for n, f in zip(numbers, factors, strict=True))
        ready: list[WorkingSet] = []
        waiting: list[WorkingSet] = []
        while (working := ready.pop() if ready else next(new, None)) or waiting:
            if working is not None:
                solution = working.solution.pruned(self.whitener, self._prune)
                if (scan := self._scan_shortlist(index, working, solution)) is None:
                    waiting.append(working)
                elif working.is_done(scan.loss):
                    yield self._finish(working, solution, scan)
                else:
                    working.next_round(scan.top())
                    ready.append(working)
            if working is None or len(waiting) == LANES:
                scorer = LinearScorer.of(self.whitener, [each.solution for each in waiting])
                for each, margins in zip(waiting, scorer.each_margins(index.rows), strict=True):
                    query = self._query(each)
                    found = scan_block(Block(index.rows, index.weights, 0), margins, query).top()
                    top = np.append(each.mined.numbers, found.numbers)
                    each.shortlist = index.shortlist(
                        top, self.data.targets.members[each.label.number]
                    )
                    each.next_round(found)
                ready, waiting = ready + waiting, []

    def solve_paths(self, numbers: list[int], factors: list[float], mines: bool) -> list[Solution]:
        """The labels' solutions at one multiple of C after another, from one round of mining."""

        def solve_path(working: WorkingSet) -> dict[float, WorkingSet]:
            path = {1.0: working}
            for factor in sorted(set(factors) - {1.0}, key=lambda each: abs(math.log(each))):
                nearest = min(path, key=lambda other: abs(math.log(other / factor)))
                path[factor] = path[nearest].at_cost(working.C * factor)
            return path

        paths = self.map(solve_path, self._first_round(numbers, [1.0] * len(numbers), mines))
        return [path[factor].solution for factor in factors for path in paths]

    def _first_round(
        self, numbers: list[int], factors: list[float], mines: bool
    ) -> list[WorkingSet]:
        def start(number: int, factor: float) -> WorkingSet:
            return WorkingSet(self, self.label(number), factor)

        def solve(working: WorkingSet, scan: Scan) -> None:
            mined = scan.top()
            if mined.weights.max(initial=0.0) > 1:
                # Counting by weight mines the same rows as if a weight were so many copies.
                wanted = max(_MINED_PER_POSITIVE * working.label.weights.sum(), _MIN_MINED)
                order = np.argsort(-mined.margins)
                mined = mined.take(order[: mined.weights[order].cumsum().searchsorted(wanted) + 1])
            working.first_round(mined)

        sets = self.map(start, numbers, factors)
        self.map(solve, sets, self._scan(sets, [each.solution for each in sets], mines))
        return sets

    def _query(self, working: WorkingSet) -> Query:
        data, label = self.data, working.label
        # A mined row also costs its low-rank part, which is about 32 entries' worth.
        affordable = int(_MAX_MINED_ENTRIES / (data.rows.nnz / len(data.rows) + 32))
        wanted = _MINED_PER_POSITIVE * max(len(label.rows), label.weights.sum())
        size = int(min(wanted, max(affordable, 3 * len(label.rows))))
        n_support = int(np.count_nonzero(working.solution.dual[working.places]))
        known = np.concatenate([data.positive_numbers(label.number), working.mined.numbers])
        return Query(known, working.level, max(size, _MIN_MINED, 2 * n_support))

    def _scan(
        self, sets: list[WorkingSet], solutions: list[Solution], mines: bool = True
    ) -> list[Scan]:
        """Score the labelled rows. A background's sample is unlabelled, and is never mined."""
        data, reference = self.data, self.reference
        if reference is None or not (mines and data.targets.has_negatives):
            return [Scan(0.0, partial(Mined.none, data.rows))] * len(sets)
        if self.index is not None:
            return list(map(partial(self._search, self.index), sets))
        queries = list(map(self._query, sets))
        if data.source is None and reference.chosen is None:
            scan = partial(scan_block, Block(reference.rows, reference.weights, 0))
            return list(map(scan, self.score(solutions), queries))
        source = data.source or MemorySource(data.rows, data.weights, self.n_threads)
        return scan_source(source, LinearScorer.of(self.whitener, solutions), queries)

    def _search(self, index: RowIndex, working: WorkingSet) -> Scan:
        """Give the label its shortlist."""
        positives = self.data.targets.members[working.label.number]
        size = max(_MINED_PER_POSITIVE * len(working.label.rows), _MIN_SEARCHED)
        working.shortlist, scores = index.search(working.solution, positives, size)
        top = working.shortlist.numbers[working.shortlist.is_top]
        return Scan(np.inf, partial(index.mined, top, scores[top]))

    def _scan_shortlist(
        self, index: RowIndex, working: WorkingSet, solution: Solution
    ) -> Scan | None:
        """Score the shortlist alone. None says that its sample shows much loss beyond its top."""
        shortlist, mined, level = working.shortlist, working.mined.numbers, working.level
        assert shortlist is not None
        margins = np.full(len(shortlist.numbers), np.nan)
        known = shortlist.numbers.searchsorted(mined)
        margins[known] = solution.margins[working.places]
        is_unknown = np.isnan(margins)
        margins[is_unknown] = index.margins(solution, shortlist.numbers[is_unknown])
        beyond = outside_loss(margins, shortlist.weights * ~shortlist.is_top, known, level)
        if not working.is_done(beyond) and shortlist.misses(margins, level):
            return None
        loss = outside_loss(margins, shortlist.weights * shortlist.is_top, known, level)
        new = np.delete(np.arange(len(margins)), known)
        new = new[shortlist.is_top[new]]
        return Scan(loss, partial(index.mined, shortlist.numbers[new], margins[new]), margins)

    def _finish(
        self, working: WorkingSet, solution: Solution, scan: Scan
    ) -> tuple[LabelFit, np.ndarray]:
        """The fit, which says where its mined rows are among those that calibrate it."""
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
