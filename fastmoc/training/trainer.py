"""`Trainer`, which holds what all the labels of one fit share, and `Label`, which holds one."""

from collections.abc import Generator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Generic, TypeVar

import numpy as np

from fastmoc.background.whitener import Whitener
from fastmoc.data.blocks import Block
from fastmoc.data.matrix import Matrix
from fastmoc.data.sources import MemorySource
from fastmoc.prepare.params import FitParams, SvcParams
from fastmoc.prepare.training_set import TrainingSet
from fastmoc.solver.dual import N_FOLDS, NEVER_HELD_OUT
from fastmoc.solver.solution import Solution
from fastmoc.solver.whitened import Whitened
from fastmoc.training.folds import count_repeats, join_groups, sort_distinct, unit_weight
from fastmoc.training.negatives import Negatives
from fastmoc.training.observations import Observations
from fastmoc.training.scan import NO_ROWS, Query, Scan, Selection, StreamScanner

Result = TypeVar("Result")
Params = TypeVar("Params", bound=FitParams)
# A label's training. It yields a query whenever it needs a scan, so that many labels can share one.
Steps = Generator[Query, Scan, Result]


@dataclass(frozen=True)
class Label:
    """One label's distinct positives, in an order that ignores how they came.

    `rows` is a copy of them. `members` are its positives among the trainer's negatives.
    `places` has the position among the distinct ones of each positive that was given, and
    `repeats` says how often each was. A negative that is given once has the weight `negative_unit`.
    """

    number: int
    positives: Selection
    rows: Matrix
    whitened: Whitened
    observed: Observations
    members: np.ndarray
    places: np.ndarray
    repeats: np.ndarray
    negative_unit: float


@dataclass(frozen=True)
class Split:
    """Each row of a problem has an observation and a fold, and a group if the caller gave any.

    `counts` are as in `Observations`.
    """

    observations: np.ndarray
    counts: np.ndarray
    folds: np.ndarray
    groups: np.ndarray | None

    def without_one(self, fitted: np.ndarray, held_out: np.ndarray) -> np.ndarray:
        """A fold lacks all of a row's observations, but a new row would lack only its own."""
        return fitted + (held_out - fitted) / self.counts


@dataclass(frozen=True, kw_only=True)
class LabelFit:
    """A label's solution, and how the rows of its problem were split.

    `kept` says which of the trainer's negatives are in the problem, as its rows `places`. `scan` is
    of all rows but those and the label's members, if training has made one. `start` is where a
    later fit may begin.
    """

    label: Label
    solution: Solution
    split: Split
    kept: np.ndarray
    places: np.ndarray
    scan: Scan | None = None
    C: float
    level: float = 0.0
    start: Solution | None = None


def _used_columns(block: Block) -> np.ndarray:
    return block.rows.compact()[0]


@dataclass(frozen=True)
class Trainer(Generic[Params]):
    """The whitener has a slot for each column that a label may weigh. `rows` are over those.

    `stream` scans the rows that are not in memory. `alarms` are the false alarms, and
    `alarm_copies` has the positions of the negatives that equal one, above which one it is.
    """

    data: TrainingSet
    params: Params
    whitener: Whitener
    rows: Matrix
    negatives: Negatives | None
    stream: StreamScanner | None
    alarms: Selection
    alarm_copies: np.ndarray

    @classmethod
    def of(
        cls, data: TrainingSet, whitener: Whitener, params: Params, n_steps: int = 1
    ) -> "Trainer[Params]":
        """`n_steps` is how many solutions each label will have."""
        members = data.targets.members
        mines = isinstance(params, SvcParams)
        if whitener.columns.index is not None:
            rows = data.rows.take(members[0]) if len(members) == 1 else data.rows
            whitener = whitener.including(rows.used_columns)
            # A mined row pushes on all its columns, which a given background need not have seen.
            if mines and params.background and data.targets.has_negatives:
                source = data.source or MemorySource(data.rows, data.weights)
                whitener = whitener.including(source.reduce(_used_columns, np.union1d))
        if data.false_alarms is not None:
            whitener = whitener.including(data.false_alarms.rows.used_columns)
        rows = data.rows.select(whitener.columns)
        if data.targets.has_negatives:
            negatives: Negatives | None = Negatives.of_rows(data, rows, whitener, params, n_steps)
        else:
            negatives = Negatives.of_sample(data.background, whitener)
        stream = None
        if mines and data.source is not None and data.targets.has_negatives:
            assert negatives is not None
            stream = StreamScanner(data.source, whitener, data.targets.n_used, negatives.dtype)
        alarms = Selection.of(rows, NO_ROWS, np.zeros(0))
        copies = np.zeros((2, 0), np.int64)
        if data.false_alarms is not None:
            given = data.false_alarms.rows.select(whitener.columns)
            alarms = Selection.of(given, np.arange(len(given)), data.false_alarms.weights)
            copies = copies if negatives is None else _copies(negatives.rows, given)
        return cls(data, params, whitener, rows, negatives, stream, alarms, copies)

    @cached_property
    def _against_sample(self) -> tuple["Trainer[Params]", np.ndarray]:
        """A trainer for which the sample is the negatives, and the sample's copies of the rows."""
        sample = Negatives.of_sample(self.data.background, self.whitener)
        assert sample is not None
        data = replace(self.data, targets=replace(self.data.targets, has_negatives=False))
        alone = replace(self, data=data, negatives=sample, alarm_copies=self.alarm_copies[:, :0])
        return alone, _copies(sample.rows, self.rows)

    def against_sample(self, fit: LabelFit) -> tuple["Trainer[Params]", LabelFit]:
        """The same fit, with the background's sample in place of the labelled negatives."""
        alone, (copies, originals) = self._against_sample
        places = np.full(len(self.rows), -1)
        places[fit.kept] = fit.places
        members = copies[np.isin(originals, fit.label.members)]
        is_kept = places[originals] >= 0
        kept = copies[is_kept]
        label = replace(fit.label, members=members)
        [scan] = alone.scan([Query(fit.solution, np.concatenate([members, kept]), 0)])
        return alone, replace(
            fit, label=label, kept=kept, places=places[originals[is_kept]], scan=scan
        )

    def label(self, number: int) -> Label:
        """Gather that label's positives, and merge the identical ones."""
        data = self.data
        sample = self.data.background.sampled
        params = self.params
        members = data.targets.members[number]
        weights = data.positive_weights(number)
        rows = Whitened.of(self.whitener, self.rows, members, may_round=params.may_round)
        firsts, places = sort_distinct(self.rows, members, rows.squares)
        positives = Selection.of(self.rows, members[firsts], np.bincount(places, weights))
        copied = positives.rows()
        observed = Observations.of(copied, self.whitener)
        # A class weight is no count of rows.
        plain = data.plain_weights[members]
        unit = unit_weight(plain)
        groups = None if data.groups is None else data.groups[data.whole_numbers(members)]
        repeats = count_repeats(places, plain / unit, groups)
        if not data.targets.has_negatives:
            given = copied if self.rows is data.rows else data.rows.take(positives.positions)
            members = NO_ROWS if sample is None else sample.copies_of(given.fingerprints()[0])
        return Label(
            number=number,
            positives=positives,
            rows=copied,
            whitened=rows.take(firsts),
            observed=observed,
            members=members,
            places=places,
            repeats=repeats,
            negative_unit=unit * data.targets.negative_factor,
        )

    def groups_of(self, numbers: np.ndarray) -> np.ndarray | None:
        """`numbers` are in the whole data. A row from elsewhere has -1, and is its own group."""
        if (groups := self.data.groups) is None:
            return None
        return np.where(numbers < 0, len(groups) + np.arange(len(numbers)), groups[numbers])

    def scan(self, queries: list[Query]) -> list[Scan]:
        """Answer queries that all ask for the same rows, in one pass."""
        if self.stream is not None and queries[0].of_stream:
            return self.stream.scan(queries)
        assert self.negatives is not None
        return self.negatives.scanner.scan(queries)

    def copies_of_alarms(self, label: Label) -> np.ndarray:
        """`alarm_copies`, less the label's own positives."""
        copies = self.alarm_copies
        return copies[:, ~np.isin(copies[0], label.members)] if copies.size else copies

    def split(self, label: Label, negatives: Observations, numbers: np.ndarray) -> Split:
        """Deal a problem's observations to the folds in turn.

        Its rows after the positives are the `negatives`, whose `numbers` are as in `groups_of`.
        """
        own = label.observed.numbers
        others = negatives.numbers
        others = np.where(others == NEVER_HELD_OUT, others, others + (own.max(initial=0) + 1))
        observations = np.concatenate([own, others])
        numbers = np.concatenate([self.data.whole_numbers(label.positives.numbers), numbers])
        if (groups := self.groups_of(numbers)) is not None:
            observations = join_groups(observations, groups)
        folds = np.fmod(observations, N_FOLDS)
        if not observations[: len(own)].any():  # Nothing would be left to train on.
            folds[observations == 0] = NEVER_HELD_OUT
        counts = np.concatenate([label.observed.counts, negatives.counts])
        return Split(observations, counts, folds, groups)


def _copies(rows: Matrix, originals: Matrix) -> np.ndarray:
    known = originals.fingerprints()[0]
    hashes = rows.fingerprints()[0]
    order = known.argsort()
    nearest = order[known[order[:-1]].searchsorted(hashes)]
    copies = np.flatnonzero(known[nearest] == hashes)
    return np.array([copies, nearest[copies]])
