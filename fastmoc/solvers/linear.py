"""The weights of many labels, stored as sparse plus low rank, and their scores."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np

from fastmoc.background.precision import Precision
from fastmoc.compiled.lanes import LANES, multiply_panel, new_panel
from fastmoc.compiled.rows import add_sparse_product
from fastmoc.rows import Rows, read_only
from fastmoc.solvers.solution import Solution

# Dense weights score fastest, and are cached when they fit in this many numbers.
_DENSE_LIMIT = 2**23
# A panel costs about as much as four single vectors, however few of its lanes are used.
_FEW_LABELS = 3
_ROWS_PER_BATCH = 2048


@dataclass(frozen=True)
class LinearModel:
    """A label's margin is x'sparse_part - mixing'(F'x, 1, m'x), as in `Solution`.

    Both parts have a row for each label. Rows to be scored are over the precision's slots.
    """

    precision: Precision
    sparse_part: Rows
    mixing: np.ndarray

    @classmethod
    def of(cls, precision: Precision, solutions: Sequence[Solution]) -> "LinearModel":
        width = len(precision.columns)
        parts = [Rows(s.values, s.slots, np.array([0, len(s.slots)]), width) for s in solutions]
        return cls(precision, Rows.stack(parts), np.array([s.mixing for s in solutions]))

    @classmethod
    def join(cls, models: Sequence["LinearModel"]) -> "LinearModel":
        """All their labels. The last one's precision must include the slots of the others."""
        if len(models) == 1:
            return models[0]
        sparse_part = Rows.stack([model.sparse_part for model in models])
        return cls(models[-1].precision, sparse_part, np.vstack([model.mixing for model in models]))

    def __len__(self) -> int:
        return len(self.mixing)

    def __getstate__(self) -> dict[str, Any]:
        return {name: self.__dict__[name] for name in self.__dataclass_fields__}

    def take(self, labels: np.ndarray) -> "LinearModel":
        return LinearModel(self.precision, self.sparse_part.take(labels), self.mixing[labels])

    @property
    def offsets(self) -> np.ndarray:
        """m'w for each label."""
        return self.mixing[:, -2]

    def weights(self, start: int, stop: int) -> np.ndarray:
        """The dense w of those labels over the slots, one a column."""
        dense = self.precision.combine(self.mixing[start:stop].T)
        dense *= -self.precision.scale[:, None]
        part = self.sparse_part.slice(start, stop)
        dense[part.indices, np.arange(len(part)).repeat(np.diff(part.indptr))] += part.data
        return dense

    @cached_property
    def _vectors(self) -> list[np.ndarray]:
        return [self.weights(label, label + 1).ravel() for label in range(len(self))]

    @cached_property
    def _panels(self) -> list[tuple[np.ndarray, np.ndarray]]:
        panels = []
        for first in range(0, len(self), LANES):
            panel, start = (
                new_panel(len(self.precision.scale), np.float64),
                new_panel(1, np.float64),
            )
            offsets = self.offsets[first : first + LANES]
            panel[:, : len(offsets)] = self.weights(first, first + LANES)
            start[0, : len(offsets)] = -offsets
            panels.append((read_only(panel), read_only(start)))
        return panels

    @cached_property
    def _by_slot(self) -> Rows:
        return Rows.from_scipy(self.sparse_part.to_scipy().T.tocsr())

    @staticmethod
    def batch_size(precision: Precision) -> int:
        """How many labels are best scored together."""
        return LANES if LANES * len(precision.scale) <= _DENSE_LIMIT else 16 * LANES

    def margins(self, rows: Rows, order: Literal["C", "F"] = "C") -> np.ndarray:
        """(x - m)'w, of shape (rows, labels) and in that memory order."""
        if len(self) == 1:
            return rows.times(self._vectors[0], self.offsets[0])[:, None]
        out = np.empty((len(rows), len(self)), order=order)
        if len(self) <= _FEW_LABELS:
            for label, vector in enumerate(self._vectors):
                out[:, label] = rows.times(vector, self.offsets[label])
            return out
        if max(len(self), LANES) * len(self.precision.scale) <= _DENSE_LIMIT:
            for first, (panel, start) in zip(range(0, len(self), LANES), self._panels, strict=True):
                multiply_panel(
                    *rows.arrays, panel, start, np.empty(LANES), out[:, first : first + LANES]
                )
            return out
        for first in range(0, len(rows), _ROWS_PER_BATCH):
            batch = rows.slice(first, first + _ROWS_PER_BATCH)
            margins = -self.precision.project(batch)[1] @ self.mixing.T
            add_sparse_product(*batch.arrays, *self._by_slot.arrays, margins)
            out[first : first + _ROWS_PER_BATCH] = margins
        return out
