"""`Trainer`: what all the labels of one fit share, and the stages that every model needs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, Generic, Self, TypeVar

import numpy as np

from fastmoc.background.whitener import ProjectedRows, Whitener
from fastmoc.data.blocks import is_drawn, row_keys
from fastmoc.data.matrix import CsrRows, Matrix, find_distinct
from fastmoc.data.threads import map_in_order
from fastmoc.model.linear import LinearScorer
from fastmoc.solver.problem import LabelProblem
from fastmoc.solver.solution import Solution
from fastmoc.solver.whitened import project_rows
from fastmoc.training.data import TrainingSet
from fastmoc.training.folds import unit_weight
from fastmoc.training.index import RowIndex, Shortlist
from fastmoc.training.params import FitParams

Result = TypeVar("Result")
Params = TypeVar("Params", bound=FitParams)

# Past these sizes the reference is a sample of X, so that scoring it stays a small part of a fit.
_MAX_REFERENCE_ROWS = 2**20
_MAX_REFERENCE_SCORES = 2**28
_MIN_REFERENCE_ROWS = 2**14
# From this many labels on, an index can repay its cost, and `RareSVC` prunes its weights.
_MANY_LABELS = 200
_FEW_LABELS = 3
_ENTRIES_PER_BATCH = 2**20

_no_rows = partial(np.zeros, 0, np.int64)


@dataclass(frozen=True)
class Label:
    """One label's distinct positives over slots, in an order that ignores how they came.

    `numbers` says which rows of the data they are. `members` are the rows of the reference that
    are positives of this label. `unit` is the weight of a row that is given once: one, unless the
    weights are too small to be counts.
    """

    number: int
    numbers: np.ndarray
    rows: CsrRows
    weights: np.ndarray
    members: np.ndarray
    unit: float = 1.0


@dataclass(frozen=True, kw_only=True)
class LabelFit:
    """A label's problem and its solution. `C` and `level` are what is reported for it.

    The rows `mined` of the reference are in the problem, as its rows `places`. `start` is where
    a later fit may begin. A `shortlist` takes the place of the reference for this label.
    """

    label: Label
    problem: LabelProblem
    solution: Solution
    C: float
    level: float | None = None
    start: Solution | None = None
    shortlist: Shortlist | None = None
    mined: np.ndarray = field(default_factory=_no_rows)
    places: np.ndarray = field(default_factory=_no_rows)


@dataclass(frozen=True)
class Reference:
    """Rows over slots that stand for the negatives, once a label's own members are left out.

    `sample` is set where they are a background's, which may hold unlabelled positives.
    `chosen` says which rows of X these are, where they are not all of them.
    """

    rows: Matrix
    weights: np.ndarray
    sample: ProjectedRows | None = None
    chosen: np.ndarray | None = None

    @classmethod
    def of(cls, data: TrainingSet, whitener: Whitener, seed: int) -> "Reference | None":
        if not data.targets.has_negatives:
            sample, sampled = data.background.projected_sample(whitener), data.background.sampled
            return cls(sample.rows, sampled.weights, sample) if sample and sampled else None
        rows, weights, chosen = data.rows, data.weights, None
        size = _MAX_REFERENCE_SCORES // max(data.targets.n_used, 1)
        size = min(max(size, _MIN_REFERENCE_ROWS), _MAX_REFERENCE_ROWS)
        if len(rows) > size:
            rate = size / np.count_nonzero(weights)
            chosen = np.flatnonzero(is_drawn(row_keys(0, len(rows), seed), rate) & (weights > 0))
            rows, weights = rows.take(chosen), weights[chosen] / min(rate, 1.0)
        return cls(rows.select(whitener.columns), weights, chosen=chosen)

    def positions(self, row_numbers: np.ndarray) -> np.ndarray:
        """Where those rows of X are among these, if they are."""
        return row_numbers if self.chosen is None else locate(row_numbers, self.chosen)[0]


def locate(wanted: np.ndarray, rising: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return where the wanted numbers are in `rising`, and which of them are there at all."""
    found = rising[:-1].searchsorted(wanted)
    which = np.flatnonzero(rising[found] == wanted)
    return found[which], which


@dataclass(frozen=True, kw_only=True)
class Trainer(Generic[Params]):
    """The whitener has a slot for each column that a label may weigh.

    Threads go to the batches of labels. `n_threads` is what is left for the labels of a batch.
    """

    data: TrainingSet
    params: Params
    whitener: Whitener
    reference: Reference | None
    n_threads: int

    @classmethod
    def of(cls, data: TrainingSet, whitener: Whitener, params: Params) -> Self:
        members = data.targets.members
        is_one_batch = data.targets.n_used <= LinearScorer.batch_size(whitener)
        if whitener.columns.index is not None:
            rows = data.rows.take(members[0]) if len(members) == 1 else data.rows
            whitener = whitener.including(rows.used_columns)
        if data.false_alarms is not None:
            whitener = whitener.including(data.false_alarms.used_columns)
        return cls(
            data=data,
            params=params,
            whitener=whitener,
            reference=Reference.of(data, whitener, params.random_state),
            n_threads=params.n_threads if is_one_batch else 1,
        )

    @property
    def has_many_labels(self) -> bool:
        return self.data.targets.n_used >= _MANY_LABELS

    @property
    def _needs_index(self) -> bool:
        """Whether labels are too many for each to score all the rows."""
        n_scores = self.data.targets.n_used * len(self.data.rows)
        return self.has_many_labels and n_scores > _MAX_REFERENCE_SCORES

    def _rows_read(self, n_positives: int) -> int:
        """About how many rows the solver reads for such a label."""
        return n_positives

    @cached_property
    def _projected(self) -> np.ndarray | None:
        """`project_rows` of all the data, if the labels will together read most of it."""
        data, rows, whitener = self.data, self.data.rows, self.whitener
        is_plain = data.source is None and data.false_alarms is None and whitener.shift is None
        if not (is_plain and isinstance(rows, CsrRows) and data.targets.n_used > _FEW_LABELS):
            return None
        n_read = sum(self._rows_read(len(each)) for each in data.targets.members if len(each))
        if not (self._needs_index or n_read > len(rows) > _MIN_REFERENCE_ROWS):
            return None
        projected = np.empty((len(rows), whitener.rank + 2))
        for start, stop in rows.split(rows.nnz // _ENTRIES_PER_BATCH):
            batch = rows.slice(start, stop).select(whitener.columns)
            projected[start:stop] = project_rows(whitener, batch)
        return projected

    def projections(self, numbers: np.ndarray) -> np.ndarray | None:
        """`project_rows` of those rows of the data, if it is at hand."""
        return None if self._projected is None else self._projected.take(numbers, axis=0)

    @cached_property
    def index(self) -> RowIndex | None:
        if self._projected is None or not self._needs_index:
            return None
        data, whitener = self.data, self.whitener
        rows = data.rows.select(whitener.columns).to_csr()
        return RowIndex(rows, data.weights, self._projected, whitener, self.params.random_state)

    @property
    def batch_size(self) -> int:
        """How many labels are fitted together."""
        return LinearScorer.batch_size(self.whitener)

    def map(self, function: Callable[..., Result], *arguments: Sequence[Any]) -> list[Result]:
        jobs = list(zip(*arguments, strict=True))
        return list(map_in_order(lambda job: function(*job), jobs, self.n_threads))

    def label(self, number: int) -> Label:
        """Gather that label's positives, and merge the identical ones."""
        data, sample = self.data, self.data.background.sampled
        members = data.targets.members[number]
        rows = data.rows if len(members) == len(data.rows) else data.rows.take(members)
        firsts, places, hashes = find_distinct(rows)
        if self.reference is None:
            known = _no_rows()
        elif data.targets.has_negatives or sample is None:
            known = self.reference.positions(members)
        else:
            known = sample.copies_of(hashes)
        rows = rows.take(firsts).select(self.whitener.columns).to_csr()
        weights = data.positive_weights(number)
        merged = np.bincount(places, weights)
        return Label(number, members[firsts], rows, merged, known, unit_weight(weights))

    @cached_property
    def alarm_copies(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows of the reference that are also false alarms, and which alarm each one is."""
        if self.reference is None or self.data.false_alarms is None:
            return _no_rows(), _no_rows()
        alarms = self.data.false_alarms.select(self.whitener.columns).fingerprints()[0]
        order, hashes = alarms.argsort(), self.reference.rows.fingerprints()[0]
        nearest = order[alarms[order[:-1]].searchsorted(hashes)]
        copies = np.flatnonzero(alarms[nearest] == hashes)
        return copies, nearest[copies]

    def score(self, solutions: list[Solution]) -> list[np.ndarray]:
        """Each solution's margins on the reference."""
        reference = self.reference
        if reference is None:
            return [np.zeros(0)] * len(solutions)
        if reference.sample is not None:
            return [_sample_margins(reference.sample, solution) for solution in solutions]
        return list(
            LinearScorer.of(self.whitener, solutions).each_margins(reference.rows, self.n_threads)
        )

    def margins(self, fits: list[LabelFit]) -> list[np.ndarray]:
        """Each fit's margins on the reference, with NaN for its label's own members."""
        margins = self.score([fit.solution for fit in fits])
        for scores, fit in zip(margins, fits, strict=True):
            scores[fit.label.members] = np.nan
        return margins


def _sample_margins(sample: ProjectedRows, solution: Solution) -> np.ndarray:
    vector = np.zeros(sample.local.width + 1)
    vector[sample.place.take(solution.slots, mode="clip")] = solution.values
    margins = sample.local.times(vector[:-1], solution.offset)
    margins -= sample.along_factors @ solution.factor_coef
    margins -= sample.along_mean * solution.mean_coef
    return margins
