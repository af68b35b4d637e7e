"""One label's training data, and the rows against which labels are judged."""

from dataclasses import dataclass

import numpy as np

from fastmoc.background.precision import Precision, ProjectedSample
from fastmoc.background.sample import Sample, is_drawn, row_keys
from fastmoc.background.summary import Summary
from fastmoc.columns import Columns
from fastmoc.decision.profile import grain_of
from fastmoc.rows import Rows
from fastmoc.solvers.linear import LinearModel
from fastmoc.solvers.solution import Solution

# Past these sizes the reference is a sample of X, so that scoring it stays a small part of a fit.
_MAX_REFERENCE_ROWS = 2**20
_MAX_REFERENCE_SCORES = 2**28
_MIN_REFERENCE_ROWS = 2**14


@dataclass(frozen=True)
class Label:
    """Distinct positives over slots, in an order that does not depend on how they came.

    `members` are the rows of the reference that are positives of this label.
    """

    rows: Rows
    weights: np.ndarray
    members: np.ndarray
    grain: float

    @classmethod
    def of(
        cls, columns: Columns, rows: Rows, weights: np.ndarray, members: np.ndarray | Sample | None
    ) -> "Label":
        """Merge identical rows. For `members`, a sample is searched for copies of them."""
        if len(rows) == 0:
            return cls(rows, weights, np.zeros(0, np.int64), 1.0)
        firsts, places, identities = rows.distinct()
        merged = np.bincount(places, weights)
        if not isinstance(members, np.ndarray):
            members = firsts[:0] if members is None else members.copies_of(identities)
        return cls(columns.select(rows.take(firsts)), merged, members, float(merged.min()))


@dataclass(frozen=True)
class Reference:
    """Rows over slots that stand for the negatives, once a label's own members are left out.

    `sample` is set where they are a background's, which may hold unlabelled positives.
    `chosen` says which rows of X these are, where they are not all of them.
    """

    rows: Rows
    weights: np.ndarray
    grain: float
    sample: ProjectedSample | None = None
    chosen: np.ndarray | None = None

    @classmethod
    def of_rows(
        cls, precision: Precision, rows: Rows, weights: np.ndarray, n_labels: int, seed: int
    ) -> "Reference":
        size = min(max(_MAX_REFERENCE_SCORES // n_labels, _MIN_REFERENCE_ROWS), _MAX_REFERENCE_ROWS)
        chosen = None
        if len(rows) > size:
            rate = size / np.count_nonzero(weights)
            chosen = np.flatnonzero(is_drawn(row_keys(0, len(rows), seed), rate) & (weights > 0))
            rows, weights = rows.take(chosen), weights[chosen] / min(rate, 1.0)
        grain = grain_of(weights)
        return cls(precision.columns.select(rows), weights, grain, chosen=chosen)

    @classmethod
    def of_sample(cls, summary: Summary, precision: Precision) -> "Reference | None":
        if summary.sample is None:
            return None
        sample, weights = (
            summary.projected_sample(summary.sample, precision),
            summary.sample.weights,
        )
        return cls(sample.rows, weights, float(weights.min()), sample)

    def positions(self, row_numbers: np.ndarray) -> np.ndarray:
        """Where those rows of X are among these, if they are."""
        if self.chosen is None:
            return row_numbers
        found = np.minimum(self.chosen.searchsorted(row_numbers), len(self.chosen) - 1)
        return found[self.chosen[found] == row_numbers]

    def margins(
        self, precision: Precision, solutions: list[Solution], labels: list[Label]
    ) -> list[np.ndarray]:
        """Each label's margins on these rows, with NaN for its own members."""
        if self.sample is not None:
            margins = [self.sample.margins(s.slots, s.values, s.mixing) for s in solutions]
        else:
            margins = list(LinearModel.of(precision, solutions).margins(self.rows, order="F").T)
        for scores, label in zip(margins, labels, strict=True):
            scores[label.members] = np.nan
        return margins
