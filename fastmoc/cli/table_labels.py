"""The labels in a table's cells: a class, some tags, or a tick in a tag's own column."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from unicodedata import normalize

import click
import numpy as np

from fastmoc.cli.labels import NamedLabels, tell_of_merges
from fastmoc.data.errors import name_some, warn
from fastmoc.io.vectorizer import TextColumns
from fastmoc.model.labels import LabelEncoding
from fastmoc.model.spelling import as_answer, plain_form
from fastmoc.readers.tables import Cell

MAX_LABEL_LENGTH = 1000
# As JSON, Parquet and NumPy write a missing value among numbers.
_MISSING = ("NaN", "nan")


def as_text(cell: Cell) -> str:
    return ", ".join(filter(None, cell)) if isinstance(cell, list) else cell or ""


@lru_cache(2**16)
def _as_label(text: str) -> str:
    """An accent may be stored with its letter or after it, and looks the same either way."""
    label = normalize("NFC", text.strip())
    return "" if label in _MISSING else label


def _as_tick(label: str) -> bool | None:
    """None if a label that is not blank says neither yes nor no."""
    return True if label.casefold() == "x" else as_answer(label)


@dataclass(frozen=True)
class LabelCells:
    """The `cells` of each of the `columns` of labels. `describe_row` names a row for a message.

    `is_new_column` says that the model was not trained on a column of this name.
    """

    columns: TextColumns
    cells: list[list[Cell]]
    describe_row: Callable[[int], str]
    is_new_column: bool

    def read(self, known: LabelEncoding | None = None, allows_blank: bool = False) -> NamedLabels:
        """Spellings of one label are merged, and those of a model's labels are its own."""
        if not self.columns.label:
            raise click.UsageError("Name the column of labels with --label.")
        is_tagger = known is not None and known.kind == "multilabel"
        has_lists = any(isinstance(cell, list) for cell in self.cells[0])
        if len(self.cells) > 1 or (not has_lists and self._is_tick_column(known)):
            labels = self._ticks()
        elif self.columns.label_separator or is_tagger or has_lists:
            labels = self._tags()
        else:
            labels = self._classes(allows_blank)
        labels, twins = labels.respelt(known)
        tell_of_merges(twins)
        return labels

    def _is_tick_column(self, known: LabelEncoding | None) -> bool:
        """Whether the one column stands for the tag of its name."""
        labels = {_as_label(as_text(cell)) for cell in set(self.cells[0])}
        ticks = {_as_tick(label) for label in labels - {""}}
        if known is None:  # With both a yes and a no, it has two classes.
            return not self.columns.label_separator and "" in labels and ticks == {True}
        if known.kind != "multilabel":
            return False
        tags = set(map(plain_form, known.names.tolist()))
        if plain_form(self.columns.label[0]) in tags:
            return not self.columns.label_separator or None not in ticks
        names_a_tag = any(plain_form(label) in tags for label in labels)
        return self.is_new_column and bool(ticks) and None not in ticks and not names_a_tag

    def _ticks(self) -> NamedLabels:
        columns = zip(self.columns.label, self.cells, strict=True)
        members = {name: self._ticked(name, cells) for name, cells in columns}
        return NamedLabels.of_members(members, len(self.cells[0]), are_columns=True)

    def _ticked(self, name: str, cells: list[Cell]) -> list[int]:
        """The rows that say yes."""
        labels = [_as_label(as_text(cell)) for cell in cells]
        ticks = {label: _as_tick(label) for label in dict.fromkeys(labels) if label}
        if strays := [label for label, tick in ticks.items() if tick is None]:
            raise ValueError(
                f"{self.describe_row(labels.index(strays[0]))} has {name_some(strays[:1])} in "
                f"{name!r}. A tag's column must hold yes and no, true and false, or 1 and 0."
            )
        if "" in labels and False in ticks.values():
            raise ValueError(
                f"{self.describe_row(labels.index(''))} is blank in {name!r}, where other rows say "
                "no, so it may not have been checked. Fill in the blanks, or delete those rows."
            )
        return [row for row, label in enumerate(labels) if ticks.get(label)]

    def _tags(self) -> NamedLabels:
        [cells] = self.cells
        separator = self.columns.label_separator or "\0"
        members: dict[str, list[int]] = {}
        for row, cell in enumerate(cells):
            tags = cell if isinstance(cell, list) else (cell or "").split(separator)
            for tag in {_as_label(each) for each in tags if each} - {""}:
                members.setdefault(tag, []).append(row)
        self._check_names(list(members))
        return NamedLabels.of_members(dict(sorted(members.items())), len(cells))

    def _classes(self, allows_blank: bool) -> NamedLabels:
        [cells] = self.cells
        classes = [_as_label(as_text(cell)) for cell in cells]
        codes = {name: code for code, name in enumerate(sorted(set(classes)))}
        if "" in codes and not allows_blank:
            raise ValueError(
                f"{self.describe_row(classes.index(''))} has no label, as {classes.count(''):,} of "
                f"the {len(classes):,} rows have not. Label or delete them. If a row may have any "
                "number of labels, pass --label-separator."
            )
        self._check_names(list(codes))
        return NamedLabels.of_classes(list(codes), np.array([codes[name] for name in classes]))

    def _check_names(self, names: list[str]) -> None:
        if max(map(len, names), default=0) > MAX_LABEL_LENGTH:
            raise ValueError(
                f"{self.columns.label[0]!r} has a label of over {MAX_LABEL_LENGTH:,} characters, "
                "which is the limit. Check that it is the column of labels."
            )
        known = set(names)
        if lists := [name for name in sorted(names) if _looks_like_list(name, known)]:
            message = (
                f"Labels such as {name_some(lists[:3])} look like lists, and each is taken as one "
                "name. To split them, write them without brackets, and pass --label-separator."
            )
            warn(UserWarning(message))


def _looks_like_list(name: str, known: set[str]) -> bool:
    if re.fullmatch(r"\[.*\]|\[['\"].*", name):
        return True
    parts = re.split(r"\s*[,;|]\s*", name)
    return len(parts) > 1 and not known.isdisjoint(parts)
