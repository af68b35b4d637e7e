"""`Trainer`, which holds what all the labels of one fit share, and one label's `Positives`."""

from collections.abc import Generator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Generic, TypeVar

import numpy as np

from fastmoc.background.whitener import Whitener
from fastmoc.data.blocks import Block
from fastmoc.data.lookup import Matches, find_copies
from fastmoc.data.matrix import Matrix
from fastmoc.data.sources import MemorySource
from fastmoc.prepare.params import FitParams
from fastmoc.prepare.training_set import TrainingSet
from fastmoc.solver.solution import Solution
from fastmoc.solver.whitened import Whitened
from fastmoc.training.folds import count_repeats, sort_distinct, unit_weight
from fastmoc.training.observations import Observations
from fastmoc.training.pool import Pool
from fastmoc.training.scan import NO_ROWS, Query, Scan, Selection, StreamScanner

Result = TypeVar("Result")
Params = TypeVar("Params", bound=FitParams)
# A label's training. It yields a query whenever it needs a scan, so that many labels can share one.
Steps = Generator[Query, Scan, Result]


@dataclass(frozen=True)
class Positives:
    """The `distinct` positives of one label, in an order that ignores how they came.

    They weigh `total`, and `repeats` says how often each was given. `distinct_rows` has the
    position among them of each positive that was given. `pool_rows` are the label's positives in
    the trainer's pool. A negative that is given once has the weight `negative_unit`.
    """

    label: int
    distinct: Selection
    total: float
    whitened: Whitened
    observed: Observations
    pool_rows: np.ndarray
    distinct_rows: np.ndarray
    repeats: np.ndarray
    negative_unit: float

    def __len__(self) -> int:
        return self.repeats.size

    @property
    def weights(self) -> np.ndarray:
        return self.distinct.weights


_NO_COPIES = Matches(NO_ROWS, NO_ROWS)


def _used_columns(block: Block) -> np.ndarray:
    columns, _ = block.rows.compact()
    return columns


def _widened(whitener: Whitener, data: TrainingSet, params: FitParams) -> Whitener:
    """The whitener, with a slot for each column that a label may weigh."""
    members = data.targets.members
    if whitener.columns.index is not None:
        rows = data.rows.take(members[0]) if len(members) == 1 else data.rows
        whitener = whitener.including(rows.used_columns)
        # A mined row pushes on all its columns, which a given background need not have seen.
        if params.mines_all_rows and params.background and data.targets.has_negatives:
            source = data.stream.source if data.stream else MemorySource(data.rows, data.weights)
            whitener = whitener.including(source.reduce(_used_columns, np.union1d))
    if data.false_alarms is not None:
        whitener = whitener.including(data.false_alarms.rows.used_columns)
    return whitener


@dataclass(frozen=True)
class Trainer(Generic[Params]):
    """`rows` are the data's, over the slots of the whitener.

    The `pool` stands for the negatives, and is None beside a background without a sample. `stream`
    scans the rows that are not in memory. `alarm_copies` are the pool's copies of the `alarms`.
    """

    data: TrainingSet
    params: Params
    whitener: Whitener
    rows: Matrix
    pool: Pool | None
    stream: StreamScanner | None
    alarms: Selection
    alarm_copies: Matches

    @classmethod
    def of(
        cls, data: TrainingSet, whitener: Whitener, params: Params, n_steps: int = 1
    ) -> "Trainer[Params]":
        """`n_steps` is how many solutions each label will have."""
        whitener = _widened(whitener, data, params)
        rows = data.rows.select(whitener.columns)
        stream = None
        pool: Pool | None
        if data.targets.has_negatives:
            pool = Pool.of_rows(data, rows, whitener, params, n_steps)
            if params.mines_all_rows and data.stream is not None:
                n_labels = data.targets.n_used
                stream = StreamScanner(data.stream.source, whitener, n_labels, pool.dtype)
        else:
            pool = Pool.of_sample(data.background, whitener)

        alarms = Selection.of(rows, NO_ROWS, np.zeros(0))
        copies = _NO_COPIES
        if data.false_alarms is not None:
            given = data.false_alarms.rows.select(whitener.columns)
            alarms = Selection.of(given, np.arange(len(given)), data.false_alarms.weights)
            copies = _NO_COPIES if pool is None else find_copies(pool.rows, given)
        return cls(data, params, whitener, rows, pool, stream, alarms, copies)

    @cached_property
    def entries_per_row(self) -> float:
        return self.rows.nnz / len(self.rows)

    @cached_property
    def against_sample(self) -> tuple["Trainer[Params]", Matches]:
        """A trainer whose pool is the background's sample, and that sample's copies of X's rows."""
        sample = Pool.of_sample(self.data.background, self.whitener)
        assert sample is not None
        data = replace(self.data, targets=replace(self.data.targets, has_negatives=False))
        alone = replace(self, data=data, pool=sample, alarm_copies=_NO_COPIES)
        return alone, find_copies(sample.rows, self.rows)

    def positives(self, label: int) -> Positives:
        """Gather that label's positives, and merge the identical ones."""
        data = self.data
        members = data.targets.members[label]
        whitened = Whitened.of(self.whitener, self.rows, members, may_round=self.params.may_round)
        weights = data.positive_weights(label)
        firsts, places, weights = sort_distinct(self.rows, members, whitened.squares, weights)
        distinct = Selection.of(self.rows, members[firsts], weights)

        # A class weight is no count of rows.
        plain_weights = data.plain_weights[members]
        unit = unit_weight(plain_weights)
        groups = None if data.groups is None else data.groups[data.to_data_rows(members)]
        repeats = count_repeats(places, plain_weights / unit, groups)

        # A background's sample may hold copies of the positives.
        sample = data.background.sampled
        if data.targets.has_negatives:
            pool_rows = members
        elif sample is None:
            pool_rows = NO_ROWS
        else:
            hashes, _ = data.rows.take(distinct.positions).fingerprints()
            pool_rows = sample.copies_of(hashes)
        return Positives(
            label=label,
            distinct=distinct,
            total=np.add.reduce(weights),
            whitened=whitened.take(firsts),
            observed=Observations.of(self.rows, distinct.positions, self.whitener),
            pool_rows=pool_rows,
            distinct_rows=places,
            repeats=repeats,
            negative_unit=unit * data.targets.negative_weight,
        )

    def scan(self, queries: list[Query]) -> list[Scan]:
        """Answer queries that all ask for the same rows, in one pass."""
        if self.stream is not None and queries[0].of_stream:
            return self.stream.scan(queries)
        assert self.pool is not None
        return self.pool.scanner.scan(queries)

    def copies_of_alarms(self, positives: Positives) -> Matches:
        """`alarm_copies`, less the label's own positives."""
        copies = self.alarm_copies
        if not copies.found.size:
            return copies
        is_negative = ~np.isin(copies.found, positives.pool_rows)
        return Matches(copies.found[is_negative], copies.originals[is_negative])

    def query(
        self,
        positives: Positives,
        solution: Solution,
        size: int,
        level: float = np.inf,
        mined: np.ndarray = NO_ROWS,
    ) -> Query:
        """For the label's top negatives that are neither false alarms nor `mined` already."""
        if self.stream is not None:
            known = np.concatenate([self.data.to_data_rows(positives.pool_rows), mined])
            return Query(solution, known, size, level, of_stream=True)
        alarms = self.copies_of_alarms(positives).found
        known = np.concatenate([positives.pool_rows, mined, alarms])
        return Query(solution, known, size, level, needs_sample=level < np.inf)
