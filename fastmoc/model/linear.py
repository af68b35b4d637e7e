"""The weights of many labels, stored as sparse plus low rank, and their margins."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np

from fastmoc.background.whitener import Whitener
from fastmoc.compiled.panels import LANES, new_panel
from fastmoc.compiled.rows import add_sparse_product
from fastmoc.matrix import CsrRows, Matrix
from fastmoc.solvers.solution import Solution

# Dense weights score fastest, and are cached when they fit in this many numbers.
_DENSE_LIMIT = 2**23
# A panel costs about as much as four single vectors, however few of its lanes are used.
_FEW_LABELS = 3
_ROWS_PER_BATCH = 2048


@dataclass(frozen=True, kw_only=True)
class LinearScorer:
    """A label's margin is x'sparse_part - factor_coef'F'x - mean_coef m'x - offset.

    Each part has a row or an entry for each label, and means what it does in `Solution`.
    """

    whitener: Whitener
    sparse_part: CsrRows
    factor_coef: np.ndarray
    mean_coef: np.ndarray
    offsets: np.ndarray

    @classmethod
    def of(cls, whitener: Whitener, solutions: Sequence[Solution]) -> "LinearScorer":
        width = len(whitener.columns)
        parts = [CsrRows(s.values, s.slots, np.array([0, len(s.slots)]), width) for s in solutions]
        return cls(
            whitener=whitener,
            sparse_part=CsrRows.stack(parts),
            factor_coef=np.array([each.factor_coef for each in solutions]),
            mean_coef=np.array([each.mean_coef for each in solutions]),
            offsets=np.array([each.offset for each in solutions]),
        )

    @classmethod
    def join(cls, scorers: Sequence["LinearScorer"]) -> "LinearScorer":
        """All their labels. The last one's whitener must include the slots of the others."""
        if len(scorers) == 1:
            return scorers[0]
        return cls(
            whitener=scorers[-1].whitener,
            sparse_part=CsrRows.stack([each.sparse_part for each in scorers]),
            factor_coef=np.concatenate([each.factor_coef for each in scorers]),
            mean_coef=np.concatenate([each.mean_coef for each in scorers]),
            offsets=np.concatenate([each.offsets for each in scorers]),
        )

    def take(self, labels: np.ndarray) -> "LinearScorer":
        return LinearScorer(
            whitener=self.whitener,
            sparse_part=self.sparse_part.take(labels),
            factor_coef=self.factor_coef[labels],
            mean_coef=self.mean_coef[labels],
            offsets=self.offsets[labels],
        )

    def __len__(self) -> int:
        return len(self.offsets)

    def __getstate__(self) -> dict[str, Any]:
        return {name: vars(self)[name] for name in self.__dataclass_fields__}

    def weights(self, label: int) -> np.ndarray:
        """That label's w on every slot."""
        part = self.sparse_part.slice(label, label + 1)
        factor_coef, mean_coef = self.factor_coef[label], self.mean_coef[label]
        return self.whitener.weights(part.indices, part.data, factor_coef, mean_coef)

    @cached_property
    def _vectors(self) -> list[np.ndarray]:
        return list(map(self.weights, range(len(self))))

    @cached_property
    def _panels(self) -> list[tuple[np.ndarray, np.ndarray]]:
        panels = []
        for first in range(0, len(self), LANES):
            panel = new_panel(len(self.whitener.scale), np.float64)
            start = new_panel(1, np.float64)
            labels = range(first, min(first + LANES, len(self)))
            panel[:, : len(labels)] = np.array(list(map(self.weights, labels))).T
            start[0, : len(labels)] = -self.offsets[labels]
            panels.append((panel, start))
        return panels

    @cached_property
    def _by_slot(self) -> CsrRows:
        return self.sparse_part.transposed()

    @staticmethod
    def batch_size(whitener: Whitener) -> int:
        """How many labels are best scored together."""
        return LANES if LANES * len(whitener.scale) <= _DENSE_LIMIT else 16 * LANES

    def margins(self, rows: Matrix) -> np.ndarray:
        """(x - m)'w, of shape (rows, labels)."""
        return self.slot_margins(rows.select(self.whitener.columns))

    def slot_margins(self, rows: Matrix, order: Literal["C", "F"] = "C") -> np.ndarray:
        """The margins of rows that are already over slots, in that memory order."""
        if len(self) == 1:
            return rows.times(self._vectors[0], self.offsets[0])[:, None]
        out = np.empty((len(rows), len(self)), order=order)
        if len(self) <= _FEW_LABELS:
            for label, vector in enumerate(self._vectors):
                out[:, label] = rows.times(vector, self.offsets[label])
        elif max(len(self), LANES) * len(self.whitener.scale) <= _DENSE_LIMIT:
            for number, (panel, start) in enumerate(self._panels):
                rows.times_panel(panel, start, out[:, number * LANES : (number + 1) * LANES])
        else:
            for first in range(0, len(rows), _ROWS_PER_BATCH):
                batch = rows.slice(first, first + _ROWS_PER_BATCH).to_csr()
                projection = self.whitener.project(batch)
                margins = -projection.along_factors @ self.factor_coef.T - self.offsets
                margins -= np.outer(projection.along_mean, self.mean_coef)
                add_sparse_product(*batch.arrays, *self._by_slot.arrays, margins)
                out[first : first + _ROWS_PER_BATCH] = margins
        return out
