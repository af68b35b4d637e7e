"""The weights of many labels, stored as sparse plus low rank, and their margins."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from fastmoc.background.whitener import Whitener
from fastmoc.compiled import read_only
from fastmoc.compiled.products import PANEL_WIDTH, factored_margins, new_panel
from fastmoc.data.matrix import CsrRows, Matrix
from fastmoc.solver.solution import Solution

# Dense weights score fastest, and are cached when they fit in this many numbers.
_DENSE_LIMIT = 2**23
# A panel costs about as much as four single vectors, however few of its columns are used.
_FEW_LABELS = 3
_ROWS_PER_BATCH = 2048


@dataclass(frozen=True, kw_only=True)
class LinearScorer:
    """A label's margin is x'sparse_part - factor_coef'F'x - mean_coef m'x - offset.

    Each part has a row or an entry for each label, and means what it does in `Solution`.

    A few labels are scored through dense weights, and many in this factored form. The two round
    differently, so a label keeps its way as others come and go. `factored` marks the labels of
    the second kind, where their number alone would not tell.
    """

    whitener: Whitener
    sparse_part: CsrRows
    factor_coef: np.ndarray
    mean_coef: np.ndarray
    offsets: np.ndarray
    factored: np.ndarray | None = None

    @classmethod
    def of(cls, whitener: Whitener, solutions: Sequence[Solution]) -> "LinearScorer":
        starts = np.cumsum([0, *(len(each.slots) for each in solutions)])
        values = np.concatenate([each.values for each in solutions])
        slots = np.concatenate([each.slots for each in solutions])
        return cls(
            whitener=whitener,
            sparse_part=CsrRows(values, slots, starts, len(whitener.columns)),
            factor_coef=np.array([each.factor_coef for each in solutions]),
            mean_coef=np.array([each.mean_coef for each in solutions]),
            offsets=np.array([each.offset for each in solutions]),
        )

    def joined(self, other: "LinearScorer") -> "LinearScorer":
        """These labels and then the other's, whose whitener must include this one's slots."""
        both = LinearScorer(
            whitener=other.whitener,
            sparse_part=CsrRows.stack([self.sparse_part, other.sparse_part]),
            factor_coef=np.concatenate([self.factor_coef, other.factor_coef]),
            mean_coef=np.concatenate([self.mean_coef, other.mean_coef]),
            offsets=np.concatenate([self.offsets, other.offsets]),
        )
        return both._scored_as(np.append(self._is_factored, both._is_factored[len(self) :]))

    def take(self, labels: np.ndarray) -> "LinearScorer":
        return LinearScorer(
            whitener=self.whitener,
            sparse_part=self.sparse_part.take(labels),
            factor_coef=self.factor_coef[labels],
            mean_coef=self.mean_coef[labels],
            offsets=self.offsets[labels],
        )._scored_as(self._is_factored[labels])

    @cached_property
    def _is_factored(self) -> np.ndarray:
        if self.factored is not None:
            return self.factored
        is_large = max(len(self), PANEL_WIDTH) * len(self.whitener.scale) > _DENSE_LIMIT
        return np.full(len(self), is_large and len(self) > _FEW_LABELS)

    def _scored_as(self, factored: np.ndarray) -> "LinearScorer":
        return self if (factored == self._is_factored).all() else replace(self, factored=factored)

    def __len__(self) -> int:
        return len(self.offsets)

    def __getstate__(self) -> dict[str, Any]:
        return {name: vars(self)[name] for name in self.__dataclass_fields__}

    def weights(self, label: int) -> np.ndarray:
        """That label's w on every slot."""
        part = self.sparse_part.slice(label, label + 1)
        factor_coef = self.factor_coef[label]
        mean_coef = self.mean_coef[label]
        return self.whitener.weights(part.indices, part.data, factor_coef, mean_coef)

    def is_used(self) -> np.ndarray:
        """Whether each column may have a weight in any label."""
        whitener = self.whitener
        is_used = np.zeros(len(whitener.columns), bool)
        is_used[self.sparse_part.indices[self.sparse_part.data != 0]] = True
        if self.mean_coef.any():
            is_used |= whitener.mean != 0
        if self.factor_coef.any():
            is_used[whitener.loaded] = True
        return whitener.columns.expand(is_used)

    @cached_property
    def _vectors(self) -> list[np.ndarray]:
        return list(map(self.weights, range(len(self))))

    @cached_property
    def _panels(self) -> list[tuple[np.ndarray, np.ndarray]]:
        panels = []
        for first in range(0, len(self), PANEL_WIDTH):
            panel = new_panel(len(self.whitener.scale), np.float64)
            start = new_panel(1, np.float64)
            labels = range(first, min(first + PANEL_WIDTH, len(self)))
            panel[:, : len(labels)] = np.array(list(map(self.weights, labels))).T
            start[0, : len(labels)] = -self.offsets[labels]
            panels.append((panel, start))
        return panels

    @cached_property
    def _factored_arrays(self) -> tuple[np.ndarray, ...]:
        coefs = np.vstack([self.offsets, self.mean_coef, self.factor_coef.T])
        return read_only(np.ascontiguousarray(coefs)), *self.sparse_part.transposed().arrays

    @cached_property
    def _kinds(self) -> list[tuple[np.ndarray, "LinearScorer"]]:
        kinds = np.flatnonzero(self._is_factored), np.flatnonzero(~self._is_factored)
        return [(labels, self.take(labels)) for labels in kinds]

    def margins(self, rows: Matrix) -> np.ndarray:
        """(x - m)'w, of shape (rows, labels)."""
        return self._slot_margins(rows.select(self.whitener.columns))

    def _slot_margins(self, rows: Matrix) -> np.ndarray:
        """The margins of rows that are already over slots."""
        is_factored = self._is_factored
        if is_factored.all():
            out = np.empty((len(rows), len(self)))
            for first in range(0, len(rows), _ROWS_PER_BATCH):
                batch = rows.slice(first, first + _ROWS_PER_BATCH).to_csr()
                low_rank = np.column_stack([np.ones(len(batch)), self.whitener.low_rank(batch)])
                part = out[first : first + _ROWS_PER_BATCH]
                factored_margins(*batch.arrays, low_rank, *self._factored_arrays, part)
            return out
        if len(self) == 1:
            return rows.times(self._vectors[0], self.offsets[0])[:, None]
        out = np.empty((len(rows), len(self)))
        if is_factored.any():
            for labels, scorer in self._kinds:
                out[:, labels] = scorer._slot_margins(rows)
        elif len(self) <= _FEW_LABELS:
            for label, vector in enumerate(self._vectors):
                out[:, label] = rows.times(vector, self.offsets[label])
        else:
            for number, (panel, start) in enumerate(self._panels):
                rows.times_panel(
                    panel, start, out[:, number * PANEL_WIDTH : (number + 1) * PANEL_WIDTH]
                )
        return out
