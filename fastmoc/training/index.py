"""An inverted index, which finds a label's top rows without scoring them all.

With thousands of labels, scoring every row for each is most of the work. But a label's first
solution is nearly sparse, so the rows that hold its strongest features include nearly all of its
top. Those rows, and a weighted sample of the others, then stand for all the negatives.
"""

import threading
from dataclasses import dataclass

import numpy as np

from fastmoc.background.whitener import Whitener
from fastmoc.compiled import labels as loops
from fastmoc.compiled import read_only
from fastmoc.data.blocks import priority_sample, row_keys
from fastmoc.data.matrix import CsrRows
from fastmoc.solver.solution import Solution
from fastmoc.training.mining import Mined, highest

_SAMPLE_ROWS = 512
# The search reads this many entries of the index for each row that it must find.
_ENTRIES_PER_ROW = 200
# The search has failed if this many rows of the sample belong at the very top. One or two are
# often there by chance. The very top is that share of what was found, and above that margin.
_MISSES, _TOP_SHARE, _LEAST_TOP = 3, 0.05, 0.05
_ENTRIES_PER_BATCH = 2**20


@dataclass(frozen=True)
class Shortlist:
    """One label's negatives, by rising row number: its top rows, and a sample of the others.

    The weights of the sample are scaled up. `resolution` is the typical weight of a top row.
    """

    numbers: np.ndarray
    weights: np.ndarray
    is_top: np.ndarray
    resolution: float

    def misses(self, margins: np.ndarray, bar: float) -> bool:
        """Whether the sample shows that many rows above that margin are not in the top."""
        return int(np.count_nonzero((margins > bar) & ~self.is_top)) >= _MISSES


class RowIndex:
    """Rows over slots, also stored by column, with what `project_rows` gives for them."""

    def __init__(
        self,
        rows: CsrRows,
        weights: np.ndarray,
        projected: np.ndarray,
        whitener: Whitener,
        seed: int,
    ) -> None:
        self.rows, self.weights, self.projected, self.whitener = rows, weights, projected, whitener
        # Single precision is enough to search by, once the entries are scaled into its range.
        scaled = np.empty(rows.nnz, np.float32)
        for first in range(0, rows.nnz, _ENTRIES_PER_BATCH):
            span = slice(first, first + _ENTRIES_PER_BATCH)
            scaled[span] = rows.data[span] * whitener.scale[rows.indices[span]]
        self.postings = CsrRows(scaled, rows.indices, rows.indptr, rows.width).transposed()
        squares = rows.power_sums(np.ones(len(rows)), 1.0).second
        self.typical_entry = np.sqrt(squares / np.maximum(self.postings.lengths, 1))
        uniforms = (row_keys(0, len(rows), seed) + 1.0) / 2**64
        self.sample, self.sample_weights = priority_sample(weights, _SAMPLE_ROWS, uniforms)
        self.total, self.unweighted = weights.sum(), np.flatnonzero(weights == 0)
        self._scratch = threading.local()

    def margins(self, solution: Solution, numbers: np.ndarray) -> np.ndarray:
        """The exact margins of those rows."""
        if not hasattr(self._scratch, "vector"):
            self._scratch.vector = np.zeros(self.rows.width)
        coef = np.concatenate([solution.factor_coef, (solution.mean_coef,)])
        out = np.empty(len(numbers))
        loops.score_chosen(
            *self.rows.arrays, self.projected, numbers, read_only(solution.slots),
            read_only(solution.values), coef, self._scratch.vector, out,
        )  # fmt: skip
        return out - solution.offset

    def mined(self, numbers: np.ndarray, margins: np.ndarray) -> Mined:
        return Mined(self.rows, numbers, numbers, self.weights[numbers], margins)

    def search(
        self, solution: Solution, positives: np.ndarray, size: int
    ) -> tuple[Shortlist, np.ndarray]:
        """Return a shortlist with about `size` top rows, and a rough score for every row."""
        order = np.argsort(-np.abs(solution.values * self.typical_entry[solution.slots]))
        slots, scores = solution.slots[order], np.zeros(len(self.rows), np.float32)
        values = solution.values[order] / self.whitener.scale[slots]
        loops.score_by_postings(
            *self.postings.arrays, slots, values, _ENTRIES_PER_ROW * size, scores
        )
        scores[positives] = scores[self.unweighted] = 0.0
        return self.shortlist(highest(scores, size), positives), scores

    def checked_search(
        self, solution: Solution, positives: np.ndarray, size: int
    ) -> tuple[Shortlist, np.ndarray]:
        """Return a shortlist that is seen to hold the very top, and its margins."""
        shortlist, _ = self.search(solution, positives, size)
        margins = self.margins(solution, shortlist.numbers)
        top = np.sort(margins[shortlist.is_top])
        bar = max(top[-int(_TOP_SHARE * len(top)) - 1] if len(top) else 0.0, _LEAST_TOP)
        if shortlist.misses(margins, bar):
            margins = self.rows.times(solution.weights(self.whitener), solution.offset)
            margins[positives] = margins[self.unweighted] = 0.0
            shortlist = self.shortlist(highest(margins, size), positives)
            margins = margins[shortlist.numbers]
        return shortlist, margins

    def shortlist(self, top: np.ndarray, positives: np.ndarray) -> Shortlist:
        """Those top rows, with the sample's other negatives."""
        is_free = np.ones(len(self.rows), bool)
        is_free[top] = is_free[positives] = False
        is_sampled, own = is_free[self.sample], self.weights[top]
        weights, top_total = self.sample_weights[is_sampled], own.sum()
        rest = max(self.total - top_total - self.weights[positives].sum(), 0.0)
        numbers = np.concatenate([top, self.sample[is_sampled]])
        weights = np.concatenate([own, weights * (rest / (weights.sum() or 1.0))])
        order = numbers.argsort(kind="stable")
        resolution = own @ own / top_total if len(top) else weights.max(initial=1.0)
        return Shortlist(numbers[order], weights[order], order < len(top), float(resolution))
