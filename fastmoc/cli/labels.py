"""A file's labels by name, and the merging of their spellings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from fastmoc.data.errors import shorten, warn
from fastmoc.model.labels import LabelEncoding
from fastmoc.model.spelling import find_twins

_MOST_MERGES_SHOWN = 5


class NamedIndicators(sparse.csr_matrix):
    """A sparse `y` whose columns have names, as those of a data frame do."""

    column_names: list[Any]


@dataclass(frozen=True)
class NamedLabels:
    """`indicators` has a column for each of the `names`.

    With `are_classes`, each row has just one. With `are_columns`, the file has a column for each,
    and so says nothing of any other label.
    """

    names: list[Any]
    indicators: sparse.csr_matrix
    are_classes: bool = False
    are_columns: bool = False

    @classmethod
    def of_classes(cls, names: list[Any], codes: np.ndarray) -> "NamedLabels":
        parts = np.ones(len(codes), bool), codes, np.arange(len(codes) + 1)
        return cls(names, sparse.csr_matrix(parts, (len(codes), len(names))), are_classes=True)

    @classmethod
    def of_members(
        cls, members: Mapping[Any, Sequence[int]], n_rows: int, are_columns: bool = False
    ) -> "NamedLabels":
        """From the rising rows that have each name."""
        rows = [row for each in members.values() for row in each]
        starts = np.cumsum([0, *map(len, members.values())])
        columns = np.ones(len(rows), bool), np.array(rows, np.int64), starts
        indicators = sparse.csc_matrix(columns, (n_rows, len(members))).tocsr()
        return cls(list(members), indicators, are_columns=are_columns)

    def take(self, rows: np.ndarray) -> "NamedLabels":
        return replace(self, indicators=self.indicators[rows])

    def renamed(self, new_names: Mapping[Any, Any]) -> "NamedLabels":
        """Names that become the same share a column, in the place of the first that keeps it."""
        if not new_names:
            return self
        renamed = [new_names.get(name, name) for name in self.names]
        kept = [name for name in self.names if name not in new_names]
        names = list(dict.fromkeys([*kept, *renamed]))
        return NamedLabels(names, self._under(renamed, names), self.are_classes, self.are_columns)

    def respelt(self, known: LabelEncoding | None) -> tuple["NamedLabels", dict[Any, Any]]:
        """Spell each label as the model does, or else in its commonest way.

        Also returns what became of each other spelling.
        """
        counts = np.bincount(self.indicators.indices, minlength=len(self.names))
        commonest_first = [self.names[i] for i in np.argsort(-counts, kind="stable")]
        twins = find_twins(
            commonest_first,
            [] if known is None else known.class_names.tolist(),
            are_classes=self.are_classes if known is None else known.kind != "multilabel",
        )
        return self.renamed(twins), twins

    def columns(self, names: list[Any]) -> sparse.csr_matrix:
        """The indicators of those names, which the file need not have."""
        return self._under(self.names, names)

    def as_y(self, more_names: Sequence[Any] = ()) -> Any:
        """As a fit takes them. Tags also get an empty column for each of `more_names`."""
        if self.are_classes:
            has_text = any(isinstance(name, str) for name in self.names)
            return np.array(self.names, object if has_text else None)[self.indicators.indices]
        names = list(dict.fromkeys([*self.names, *more_names]))
        y = NamedIndicators(self.columns(names), dtype=np.int8)
        y.column_names = names
        return y

    def _under(self, own_names: list[Any], names: list[Any]) -> sparse.csr_matrix:
        """The indicators of `names`, if their present columns were called `own_names`."""
        positions = {name: position for position, name in enumerate(names)}
        columns = np.array([positions.get(name, -1) for name in own_names], np.int64)
        entries = self.indicators.tocoo()
        is_kept = columns[entries.col] >= 0
        cells = entries.row[is_kept], columns[entries.col[is_kept]]
        return sparse.csr_matrix((entries.data[is_kept], cells), (entries.shape[0], len(names)))


def tell_of_merges(twins: Mapping[Any, Any]) -> None:
    """A table has only text, so the text of a model's number or truth is no other spelling."""
    merges = [
        f"{shorten(repr(name))} as {shorten(repr(spelling))}"
        for name, spelling in twins.items()
        if name != str(spelling)
    ]
    if not merges:
        return
    shown = ", ".join(merges[:_MOST_MERGES_SHOWN])
    if len(merges) > _MOST_MERGES_SHOWN:
        shown += f" and {len(merges) - _MOST_MERGES_SHOWN:,} more"
    warn(UserWarning(f"Spellings of one label were merged: {shown}. Rename any that differ."))
