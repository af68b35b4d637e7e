"""The labels in a table's cells: a class, some tags, or a tick in a tag's own column."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple
from unicodedata import normalize

import numpy as np

from fastmoc.cli import tag_lists
from fastmoc.cli.labels import NamedLabels, tell_of_merges
from fastmoc.data.errors import name_some, shorten
from fastmoc.io.vectorizer import TextColumns
from fastmoc.model.labels import LabelEncoding
from fastmoc.model.spelling import as_answer, plain_form
from fastmoc.prepare.labels import MANY_CLASSES
from fastmoc.readers.tables import Cell

MAX_LABEL_LENGTH = 1000
# As JSON, Parquet and NumPy write a missing value among numbers.
_MISSING = ("NaN", "nan")
# A run of rows without a tag is no chance if it is so many times the usual gap between tags, and
# has at least that share of the rows.
_LONG_RUN = 30
_LONG_RUN_SHARE = 0.05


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


class _Content(NamedTuple):
    """What a cell holds. With `says_no` it names the tags that it lacks, so it was checked."""

    labels: Sequence[str] = ()
    is_list: bool = False
    is_null: bool = False
    says_no: bool = False


class _Reading(NamedTuple):
    """`is_unlabelled` marks the rows that nobody may have labelled, and `cause` tells why."""

    labels: NamedLabels
    is_unlabelled: np.ndarray
    cause: str


@dataclass(frozen=True)
class LabelCells:
    """The `cells` of each of the `columns` of labels, for a new model or a `known` one.

    `describe_row` names a row for a message. `is_new_column` says that the model was not trained on
    a column of this name. `multilabel` is the option, if it was given.
    """

    columns: TextColumns
    cells: list[list[Cell]]
    describe_row: Callable[[int], str]
    is_new_column: bool
    known: LabelEncoding | None
    multilabel: bool | None

    def unlabelled(self) -> np.ndarray:
        """Whether each row is one that nobody may have labelled."""
        return self._reading().is_unlabelled

    def read(self, keeps_unlabelled: bool, allows_no_class: bool = False) -> NamedLabels:
        """Spellings of one label are merged, and those of a model's labels are its own."""
        labels, is_unlabelled, cause = self._reading()
        can_keep = allows_no_class or not labels.are_classes
        if is_unlabelled.any() and not (keeps_unlabelled and can_keep):
            remedy = "--keep-unlabelled" if can_keep else "--multilabel"
            raise ValueError(
                f"{self.describe_row(int(is_unlabelled.argmax()))} {cause}, so "
                f"{is_unlabelled.sum():,} of the {len(is_unlabelled):,} rows may not have been "
                f"labelled. Pass --skip-unlabelled to leave them out, or {remedy} if no label "
                "applies to them."
            )
        self._check_names(labels)
        labels, twins = labels.respelt(self.known)
        tell_of_merges(twins)
        return labels

    def _reading(self) -> _Reading:
        if len(self.cells) == 1:
            return self._ticks() if self._is_tick_column() else self._lists(self.cells[0])
        columns = [[_as_label(as_text(cell)) for cell in cells] for cells in self.cells]
        if not _hold_names(columns):
            return self._ticks()
        return self._lists([list(row) for row in zip(*columns, strict=True)])

    @cached_property
    def _known_names(self) -> set[str]:
        return set() if self.known is None else set(map(str, self.known.class_names.tolist()))

    # A column for each tag

    def _is_tick_column(self) -> bool:
        """Whether the one column stands for the tag of its name."""
        [cells] = self.cells
        if any(isinstance(cell, list) for cell in cells):
            return False
        labels = {_as_label(as_text(cell)) for cell in set(cells)}
        ticks = {_as_tick(label) for label in labels - {""}}
        if self.known is None:
            if self.multilabel is not None:
                return self.multilabel and True in ticks and None not in ticks
            # With both a yes and a no, it has two classes.
            return not self.columns.label_separator and "" in labels and ticks == {True}
        if self.known.kind != "multilabel":
            return False
        tags = set(map(plain_form, self._known_names))
        if plain_form(self.columns.label[0]) in tags:
            return not self.columns.label_separator or None not in ticks
        names_a_tag = any(plain_form(label) in tags for label in labels)
        return self.is_new_column and bool(ticks) and None not in ticks and not names_a_tag

    def _ticks(self) -> _Reading:
        n_rows = len(self.cells[0])
        members = {}
        blanks = {}  # Of each column in which some rows say no.
        for name, cells in zip(self.columns.label, self.cells, strict=True):
            labels = [_as_label(as_text(cell)) for cell in cells]
            ticks = {label: _as_tick(label) for label in dict.fromkeys(labels) if label}
            if strays := [label for label, tick in ticks.items() if tick is None]:
                raise ValueError(
                    f"{self.describe_row(labels.index(strays[0]))} has {name_some(strays[:1])} in "
                    f"{name!r}. A tag's column must hold yes and no, true and false, or 1 and 0."
                )
            members[name] = [row for row, label in enumerate(labels) if ticks.get(label)]
            if False in ticks.values():
                blanks[name] = np.array([not label for label in labels])

        named = NamedLabels.of_members(members, n_rows, are_columns=True)
        if not blanks:
            return _with_long_runs(named)
        is_unchecked = np.logical_or.reduce(list(blanks.values()))
        name = max(blanks, key=lambda name: blanks[name][is_unchecked.argmax()])
        return _Reading(named, is_unchecked, f"is blank in {name!r}, where other rows say no")

    # A cell with a class or some tags

    def _lists(self, cells: list[Cell]) -> _Reading:
        contents, codes = self._contents(cells)
        has_several = [len(set(each.labels)) > 1 for each in contents]
        are_tags = self._are_tags(contents, any(has_several))
        if any(has_several) and not are_tags:
            row = int(np.array(has_several)[codes].argmax())
            remedy = "Drop --no-multilabel" if self.known is None else "Check --label"
            raise ValueError(
                f"{self.describe_row(row)} lists several labels, and the model gives each row one "
                f"class. {remedy}, or correct the row."
            )

        if not are_tags:
            classes = [each.labels[0] if each.labels else "" for each in contents]
            names, positions = np.unique(np.array(classes, object), return_inverse=True)
            labels = NamedLabels.of_classes(names.tolist(), positions[codes])
            is_blank = np.array([not name for name in classes])
            return _Reading(labels, is_blank[codes], "has no label")

        members: dict[str, list[int]] = {}
        for code, content in enumerate(contents):
            for tag in set(content.labels):
                members.setdefault(tag, []).append(code)
        labels = NamedLabels.of_members(dict(sorted(members.items())), len(contents)).take(codes)
        is_null = np.array([each.is_null for each in contents])[codes]
        if is_null.any() or any(each.says_no for each in contents):
            return _Reading(labels, is_null, "has null for its tags")
        return _with_long_runs(labels)

    def _are_tags(self, contents: list[_Content], has_several: bool) -> bool:
        if self.known is not None:
            return self.known.kind == "multilabel"
        if self.multilabel is not None:
            return self.multilabel
        has_empty_list = any(each.is_list and not each.labels for each in contents)
        return bool(self.columns.label_separator) or has_several or has_empty_list

    def _contents(self, cells: list[Cell]) -> tuple[list[_Content], np.ndarray]:
        """What each different cell holds, and each row's position among those."""
        positions: dict[object, int] = {}
        keys = (tuple(cell) if isinstance(cell, list) else cell for cell in cells)
        codes = np.array([positions.setdefault(key, len(positions)) for key in keys])
        contents = []
        for row in np.unique(codes, return_index=True)[1].tolist():
            try:
                contents.append(self._content(cells[row]))
            except tag_lists.NestedError:
                raise ValueError(
                    f"{self.describe_row(row)} has {shorten(as_text(cells[row]))!r} as its labels. "
                    "They must be a list of names, or an object with 1 or 0 for each name. Give "
                    "--label the field that holds those."
                ) from None

        if tag_lists.are_multi_hot([each.labels for each in contents if each.labels]):
            return list(map(_by_place, contents)), codes
        self._refuse_joined_tags(contents)
        return contents, codes

    def _content(self, cell: Cell) -> _Content:
        if cell is None or (isinstance(cell, str) and cell.strip() in _MISSING):
            return _Content(is_null=True)
        if isinstance(cell, list):
            return _Content(_as_labels(tag_lists.tags_of(cell)), is_list=True)
        text = _as_label(cell)
        if self.multilabel is False or text in self._known_names:
            return _Content(_as_labels([text]))
        if (value := tag_lists.parse_literal(text)) is not None:
            labels = _as_labels(tag_lists.tags_of(value))
            is_ticked = isinstance(value, dict) and len(value) > max(len(labels), 1)
            return _Content(labels, is_list=True, says_no=is_ticked)
        separator = self.columns.label_separator
        return _Content(_as_labels(tag_lists.split(text, separator) if separator else [text]))

    def _refuse_joined_tags(self, contents: list[_Content]) -> None:
        """Each combination of tags would become a label of its own."""
        plain = [each.labels for each in contents if each.labels and not each.is_list]
        is_split = any(len(labels) > 1 for labels in plain)
        names = {labels[0] for labels in plain} - self._known_names
        if is_split or not names or self.multilabel is False:
            return
        if max(map(len, names)) > MAX_LABEL_LENGTH:  # Another message is nearer the cause.
            return
        separator = tag_lists.find_separator(names | self._known_names)
        joined = [name for name in sorted(names) if separator and separator in name]
        if not joined:
            return
        remedy = f"Pass --label-separator {separator!r} to split them"
        if self.known is not None and self.known.kind != "multilabel":
            remedy = "The model gives each row one class. Correct them"
        raise ValueError(
            f"{self.columns.label[0]!r} has cells such as {name_some(joined[:3])}, which look like "
            f"several tags. {remedy}, or pass --no-multilabel if each is one name."
        )

    def _check_names(self, labels: NamedLabels) -> None:
        column = repr(self.columns.label[0])
        if max(map(len, labels.names), default=0) > MAX_LABEL_LENGTH:
            raise ValueError(
                f"{column} has a label of over {MAX_LABEL_LENGTH:,} characters, which is the "
                "limit. Check that it is the column of labels."
            )
        # Each label is a fit of its own. Where rows have several tags, many are rightly rare.
        n_new = len(set(labels.names) - self._known_names)
        n_uses = labels.indicators.nnz
        has_several = np.diff(labels.indicators.indptr).max() > 1
        if n_new > max(MANY_CLASSES, n_uses * (0.9 if has_several else 0.5)):
            raise ValueError(
                f"{column} has {n_new:,} different labels among its {n_uses:,}, so it looks like "
                "ids or amounts. Give --label the column of labels, or merge the smallest ones."
            )


def _as_labels(texts: Sequence[str]) -> list[str]:
    return list(filter(None, map(_as_label, texts)))


def _by_place(content: _Content) -> _Content:
    """A list of 0 and 1 as the tags that are numbered by its places."""
    places = [str(place) for place, item in enumerate(content.labels) if as_answer(item)]
    return _Content(places, is_list=True, is_null=not content.labels, says_no=True)


def _hold_names(columns: list[list[str]]) -> bool:
    """Whether several columns hold a row's tags, and not an answer each to a question.

    Answers that we do not know, such as oui and non or a rating, are few or recur within a row.
    """
    names = set().union(*columns) - {""}
    if len(names) <= 2 or any(_as_tick(name) is not None for name in names):
        return False
    rows = (list(filter(None, row)) for row in zip(*columns, strict=True))
    n_repeating = sum(len(set(row)) < len(row) for row in rows)
    return n_repeating <= len(columns[0]) / 10


def _with_long_runs(labels: NamedLabels) -> _Reading:
    """Mark each run of rows without a tag that is far too long for chance."""
    has_tag = np.diff(labels.indicators.indptr) > 0
    n_rows = len(has_tag)
    edges = np.flatnonzero(np.diff(np.r_[True, has_tag, True]))
    starts = edges[0::2]
    lengths = edges[1::2] - starts

    tags_per_row = has_tag.sum() / np.maximum(n_rows - lengths, 1)
    is_long = (lengths * tags_per_row >= _LONG_RUN) & (lengths >= _LONG_RUN_SHARE * n_rows)
    # Where tags come in clusters, as a document's sentences do, all the gaps are longer.
    if not is_long.all():
        is_long &= lengths >= _LONG_RUN * np.median(lengths[~is_long])
    if is_long.any() and _is_sorted(labels):
        is_long[:] = False

    is_unlabelled = np.zeros(n_rows, bool)
    for start, length in zip(starts[is_long], lengths[is_long], strict=True):
        is_unlabelled[start : start + length] = True
    return _Reading(labels, is_unlabelled, "starts a long run of rows without a tag")


def _is_sorted(labels: NamedLabels) -> bool:
    """Whether equal sets of tags stand together, so that the rows without any must do so too."""
    keys = labels.indicators @ np.random.default_rng(0).random(len(labels.names))
    return np.count_nonzero(np.diff(keys)) + 1 == len(np.unique(keys))
