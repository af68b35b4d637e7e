"""The commands' data from tables: texts through a vectoriser, and labels by name."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any
from unicodedata import normalize

import click
import numpy as np
from scipy import sparse

from fastmoc.cli.console import counting, status
from fastmoc.cli.inputs import FileData
from fastmoc.cli.options import TableOptions
from fastmoc.cli.vocabulary import fit_characters, fit_words
from fastmoc.data.checks import as_rows
from fastmoc.data.errors import name_some, shorten, warn
from fastmoc.data.sources import MemorySource
from fastmoc.io.vectorizer import SavedText, TextColumns
from fastmoc.model.labels import LabelEncoding
from fastmoc.readers.chunks import list_files
from fastmoc.readers.tables import Cell, Dialect, open_table

MAX_LABEL_LENGTH = 1000
_YES = {"1", "1.0", "yes", "y", "true", "x"}
_NO = {"0", "0.0", "no", "n", "false"}


class NamedIndicators(sparse.csr_matrix):
    """A sparse `y` whose columns have names, as those of a data frame do."""

    column_names: list[Any]


def as_text(cell: Cell) -> str:
    return ", ".join(filter(None, cell)) if isinstance(cell, list) else cell or ""


def as_label(text: str) -> str:
    """An accent may be stored with its letter or after it, and looks the same either way."""
    return normalize("NFC", text.strip())


def read_columns(
    paths: Sequence[str], dialect: Dialect, text: Sequence[str], others: Sequence[str], doing: str
) -> Iterator[tuple[str, list[str], list[list[Cell]]]]:
    """For some rows at a time: their file, their joined texts, and the other columns."""
    for path in [file for each in paths for file in ([each] if each == "-" else list_files(each))]:
        status(f"Opening {path}")
        with open_table(path, dialect) as table:
            places = list(map(table.find, [*text, *others]))
            with counting(doing, table.count()) as advance:
                for columns in table.batches(places):
                    rows = zip(*columns[: len(text)], strict=True)
                    yield path, ["\n".join(map(as_text, row)) for row in rows], columns[len(text) :]
                    advance(len(columns[0]))


def _counted(texts: list[str], advance: Callable[[int], Any]) -> Iterator[str]:
    for text in texts:
        yield text
        advance(1)


class Vectorizer:
    """A file's steps from texts to rows."""

    def __init__(self, text: SavedText, path: str) -> None:
        self._steps = [step for _, step in text.steps(path)]

    def transform(self, texts: Any) -> sparse.csr_matrix:
        for step in self._steps:
            texts = step.transform(texts)
        return texts


def columns_for(options: TableOptions, text: SavedText | None, path: str = "") -> TextColumns:
    """Those that were named, or else those that the saved file remembers."""
    known = text.columns if text and text.columns else TextColumns([], [])
    if not (options.text or known.text):
        raise click.UsageError(f"{path} does not know its columns. Name them with --text.")
    separator = options.label_separator or (None if options.label[1:] else known.label_separator)
    return TextColumns([*options.text] or known.text, [*options.label] or known.label, separator)


@dataclass(frozen=True)
class Texts:
    """The rows of some tables. `starts` has the number of each file's first row."""

    texts: list[str]
    labels: list[list[Cell]]
    kept: list[list[Cell]]
    columns: TextColumns
    starts: dict[int, str]

    @classmethod
    def read(
        cls, paths: Sequence[str], dialect: Dialect, columns: TextColumns, keep: Sequence[str] = ()
    ) -> "Texts":
        names = [*columns.label, *keep]
        starts = {}
        last = None
        texts = list[str]()
        others = [list[Cell]() for _ in names]
        for path, more, cells in read_columns(paths, dialect, columns.text, names, "Reading"):
            if path != last:
                starts[len(texts)] = last = path
            texts += more
            for column, part in zip(others, cells, strict=True):
                column += part
        if not texts:
            raise ValueError(f"{paths[0]} has a header and no rows. Give it some.")
        n_labels = len(columns.label)
        return cls(texts, others[:n_labels], others[n_labels:], columns, starts)

    def _place(self, row: int) -> str:
        start = max(first for first in self.starts if first <= row)
        return f"{self.starts[start]}, row {row - start + 1} ({shorten(self.texts[row], 30)!r})"

    def read_labels(self, known: LabelEncoding | None = None, allows_blank: bool = False) -> Any:
        """`y`: classes as text, or named indicators. `known` are the labels of a model."""
        names = self.columns.label
        separator = self.columns.label_separator
        if not names:
            raise click.UsageError("Name the column of labels with --label.")
        is_tagger = known is not None and known.kind == "multilabel"
        if names[1:] or (
            known and is_tagger and not separator and names[0] in known.names.tolist()
        ):
            return self._indicators(names, list(map(self._ticked, names, self.labels)))
        [cells] = self.labels
        if not (separator or is_tagger or any(isinstance(cell, list) for cell in cells)):
            return self._classes(cells, allows_blank)
        members: dict[str, list[int]] = {}
        for row, cell in enumerate(cells):
            tags = cell if isinstance(cell, list) else (cell or "").split(separator or "\0")
            for tag in {as_label(each) for each in tags if each} - {""}:
                members.setdefault(tag, []).append(row)
        if known is not None and is_tagger and not members:  # A matrix needs a column.
            members[str(known.names[0])] = []
        self._check_names(found := sorted(members))
        return self._indicators(found, [members[name] for name in found])

    def _indicators(self, names: Sequence[str], members: list[list[int]]) -> NamedIndicators:
        rows = [row for each in members for row in each]
        starts = np.cumsum([0, *map(len, members)])
        shape = len(self.texts), len(names)
        y = NamedIndicators(sparse.csc_matrix((np.ones(len(rows), np.int8), rows, starts), shape))
        y.column_names = list(names)
        return y

    def _ticked(self, name: str, cells: list[Cell]) -> list[int]:
        """The rows that say yes."""
        answers = [as_text(cell).strip().casefold() for cell in cells]
        seen = dict.fromkeys(answers)
        if strays := [answer for answer in seen if answer and answer not in _YES | _NO]:
            raise ValueError(
                f"{self._place(answers.index(strays[0]))} has {name_some(strays[:1])} in {name!r}. "
                "Several columns of labels must each hold yes and no, true and false, or 1 and 0."
            )
        if "" in seen and _NO & seen.keys():
            raise ValueError(
                f"{self._place(answers.index(''))} is blank in {name!r}, where other rows say no, "
                "so it may not have been checked. Fill in the blanks, or delete those rows."
            )
        return [row for row, answer in enumerate(answers) if answer in _YES]

    def _classes(self, cells: list[Cell], allows_blank: bool) -> np.ndarray:
        classes = [as_label(as_text(cell)) for cell in cells]
        counts = Counter(classes)
        if counts[""] and not allows_blank:
            raise ValueError(
                f"{self._place(classes.index(''))} has no label, as {counts['']:,} of the "
                f"{len(classes):,} rows have not. Label or delete them. If a row may have any "
                "number of labels, pass --label-separator."
            )
        self._check_names(list(counts))
        return np.array(classes, object)

    def _check_names(self, names: list[str]) -> None:
        column = self.columns.label[0]
        known = set(names)
        if max(map(len, names), default=0) > MAX_LABEL_LENGTH:
            raise ValueError(
                f"{column!r} has a label of over {MAX_LABEL_LENGTH:,} characters, which is the "
                "limit. Check that it is the column of labels."
            )
        lists = [
            name
            for name in names
            if re.fullmatch(r"\[.*\]|\[['\"].*", name)
            or (len(parts := re.split(r"\s*[,;|]\s*", name)) > 1 and known.intersection(parts))
        ]
        if lists:
            message = (
                f"Labels such as {name_some(lists[:3])} look like lists, and each is taken as one "
                "name. To split them, write them without brackets, and pass --label-separator."
            )
            warn(UserWarning(message))
        plain = {name: normalize("NFKC", name).casefold().rstrip(".") for name in names}
        counts = Counter(plain.values())
        if twins := sorted(
            (name for name in names if counts[plain[name]] > 1), key=plain.__getitem__
        ):
            message = (
                f"The labels {name_some(twins)} differ only in case, width or a full stop. They "
                "are kept apart, so spell them alike if they are one."
            )
            warn(UserWarning(message))

    def vectorized(
        self,
        y: Any,
        n_threads: int,
        saved: SavedText | None,
        path: str = "",
        char_ngrams: bool = False,
    ) -> FileData:
        """The rows, by the vectoriser of the saved file `path`, or else by a new one."""
        with counting("Vectorising", len(self.texts)) as advance:
            texts = _counted(self.texts, advance)
            if saved is not None:
                X = Vectorizer(saved, path).transform(texts)
            else:
                try:
                    X, step = (fit_characters if char_ngrams else fit_words)(texts)
                except ValueError:
                    raise ValueError(
                        f"No word of {name_some(self.columns.text)} is in two rows, so there is "
                        "nothing to learn. Give more rows, or name the column of texts."
                    ) from None
                saved = SavedText(step, None, "classifier", X.shape[1])
        source = MemorySource(as_rows(X), np.ones(X.shape[0]), n_threads)
        return FileData(
            source, y, X.shape[0], X.shape[1], text=replace(saved, columns=self.columns)
        )


def as_known(y: Any, labels: LabelEncoding) -> Any:
    """Labels in the types that a model has for them. A table has only text, and Python may not."""
    known = {
        normalize("NFC", str(name)): name
        for name in (labels.names if sparse.issparse(y) else labels.classes).tolist()
    }
    for name in [each for each in known.values() if not isinstance(each, str)]:
        known |= {str(name).lower(): name, str(name).upper(): name, str(int(name)): name}
    if sparse.issparse(y):
        y.column_names = [known.get(name, name) for name in y.column_names]
        return y
    classes = [known.get(name, name) for name in y.tolist()]
    return np.array(classes, object if any(isinstance(each, str) for each in classes) else None)
