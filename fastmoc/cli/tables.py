"""Tables as the commands' rows: texts through a vectoriser, and labels by name."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import ClassVar, Literal, NamedTuple

import click
import numpy as np
from scipy import sparse

from fastmoc.cli.console import counting, status
from fastmoc.cli.keeping import Keep, joined, kept_columns, kept_of
from fastmoc.cli.labels import NamedLabels
from fastmoc.cli.options import TableOptions
from fastmoc.cli.rows import Batch, FileData, Kept, LabelledBlocks, LabelNeed, Rows, SavedColumns
from fastmoc.cli.table_labels import LabelCells, as_text
from fastmoc.data.checks import as_rows
from fastmoc.data.errors import name_some, shorten, warn
from fastmoc.data.matrix import CsrRows
from fastmoc.data.sources import MemorySource
from fastmoc.io.vectorizer import SavedText, TextColumns, VocabularyStep
from fastmoc.model.labels import LabelEncoding
from fastmoc.readers.chunks import list_files
from fastmoc.readers.tables import Cell, Dialect, open_table
from fastmoc.text.learning import Learner, TextParams

# Rows to predict are not held in memory, so only the temporary copy limits their file.
MAX_PREDICTED_BYTES = 2**36
# A message shows so many characters of a row's text.
_SHOWN = 30


class _Part(NamedTuple):
    """Some rows of the file `path`: their joined texts, and the cells of some other columns."""

    path: str
    texts: list[str]
    cells: list[list[Cell]]
    kept: Kept


def _read_parts(
    paths: Sequence[str],
    dialect: Dialect,
    text: Sequence[str],
    others: Sequence[str],
    keep: Keep,
    is_predicting: bool = False,
) -> Iterator[_Part]:
    """An empty row gets a row of predictions, but is nothing to learn from."""
    kept_names = None
    for given in paths:
        for path in [given] if given == "-" else list_files(given):
            status(f"Opening {path}")
            with open_table(path, dialect) as table:
                columns = [*map(table.find_text, text), *map(table.find, others)]
                copied = kept_columns(table, keep, kept_names)
                kept_names = [column.name for column in copied]
                with counting("Tagging" if is_predicting else "Reading", table.count()) as advance:
                    as_kept = kept_of(table, copied, keep.form)
                    for batch in table.batches(columns, copied, keep.form, is_predicting):
                        parts = (map(as_text, cells) for cells in batch.cells[: len(text)])
                        texts = list(map("\n".join, zip(*parts, strict=True)))
                        yield _Part(path, texts, batch.cells[len(text) :], as_kept(batch))
                        advance(len(texts))


class _Table:
    """What is kept of some files' rows: some columns' `cells`, and the `texts` or their starts."""

    def __init__(self, names: Sequence[str], keeps_texts: bool) -> None:
        self.texts: list[str] = []
        self.cells: dict[str, list[Cell]] = {name: [] for name in names}
        self.kept: list[Kept] = []
        self.left: np.ndarray | None = None
        self._length = None if keeps_texts else _SHOWN + 1
        self._paths_by_first_row: dict[int, str] = {}

    def passing(self, parts: Iterable[_Part]) -> Iterator[str]:
        """Yield the texts of those parts, which are then added."""
        last_path = None
        for part in parts:
            if part.path != last_path:
                self._paths_by_first_row[len(self.texts)] = part.path
                last_path = part.path
            self.texts.extend([text[: self._length] for text in part.texts])
            for column, cells in zip(self.cells.values(), part.cells, strict=True):
                column.extend(cells)
            if self._length is None:
                self.kept.append(part.kept)
            yield from part.texts

    def skip(self, is_skipped: np.ndarray) -> None:
        """`left` then has the earlier positions of the other rows."""
        self.left = np.flatnonzero(~is_skipped)
        rows = self.left.tolist()
        self.texts = [self.texts[row] for row in rows]
        self.cells = {name: [cells[row] for row in rows] for name, cells in self.cells.items()}

    def shown(self) -> Kept:
        kept = joined(self.kept)
        return kept if self.left is None else kept.take(self.left.tolist())

    def describe_row(self, row: int) -> str:
        position = row if self.left is None else int(self.left[row])
        start = max(first for first in self._paths_by_first_row if first <= position)
        path = self._paths_by_first_row[start]
        return f"{path}, row {position - start + 1} ({shorten(self.texts[row], _SHOWN)!r})"

    def groups(self, column: str) -> np.ndarray:
        """A row with a blank cell is a group by itself, here and in any later batch."""
        names = (as_text(cell).strip() for cell in self.cells[column])
        rows = enumerate(zip(names, self.texts, strict=True))
        return np.array([name or f"\n{row} {text}" for row, (name, text) in rows], object)


def check_has_terms(n_terms: int, columns: TextColumns) -> None:
    if not n_terms:
        raise ValueError(
            f"No word of {name_some(columns.text)} is in two different texts, so there is nothing "
            "to learn. Give more rows that are not copies, or name the column of texts."
        )


@dataclass(frozen=True)
class TableRows(Rows):
    """`keep` tells the columns that are copied to the output."""

    has_text_classes: ClassVar[bool] = True

    paths: Sequence[str]
    options: TableOptions
    saved: SavedColumns | None
    char_ngrams: bool | Literal["auto"] = "auto"
    keep: Keep = field(default_factory=Keep)
    keeps_texts: bool = False
    multilabel: bool | None = None

    @property
    def columns(self) -> TextColumns:
        """Those that were named, or else those that the saved file remembers."""
        options = self.options
        remembered = self._remembered
        text = [*options.text] or remembered.text
        if not text:
            assert self.saved is not None
            message = f"{self.saved.path} does not know its columns. Name them with --text."
            raise click.UsageError(message)
        separator = options.label_separator
        if separator is None and len(options.label) < 2 and self.multilabel is not False:
            separator = remembered.label_separator
        group = remembered.group if options.group is None else options.group or None
        return TextColumns(text, [*options.label] or remembered.label, separator, group)

    @contextmanager
    def load(
        self, n_threads: int, labels: LabelNeed, may_stream: bool = True
    ) -> Iterator[FileData]:
        # A saved background's own labels and groups say nothing of these rows.
        options = self.options
        label = [*options.label]
        columns = TextColumns(
            self.columns.text, label, options.label_separator, options.group or None
        )
        table, data = self._read(columns, None, n_threads, labels)
        if columns.label:
            named = self._read_labels(table, columns, None)
            if not named.indicators.nnz:
                raise ValueError(f"{self.paths[0]}: no row has a label. Check --label.")
            data = replace(data, y=named.as_y())
        check_has_terms(data.n_features, columns)
        if self.keeps_texts:
            data = replace(data, texts=table.texts, shown=table.shown())
        del table  # Its cells would otherwise be held throughout the fit.
        yield data

    def load_for(
        self, known: LabelEncoding, n_threads: int, labels: LabelNeed, is_learnt: bool = False
    ) -> tuple[FileData, NamedLabels | None]:
        columns = self.columns
        if not is_learnt:
            columns = replace(columns, group=None)
        if labels == "ignored":
            columns = replace(columns, label=[])
        table, data = self._read(columns, known, n_threads, labels, may_grow=is_learnt)
        return data, self._read_labels(table, columns, known) if columns.label else None

    def labelled_blocks(self, known: LabelEncoding) -> LabelledBlocks:
        assert self.saved is not None
        columns = replace(self.columns, group=None)
        table, data = self._read(columns, known, 1, "required")
        named = self._read_labels(table, columns, known, allows_no_class=True)
        if known.kind != "multilabel" and not named.are_classes:
            raise ValueError(
                f"{self.saved.path} gives each row one class, and {self.paths[0]} has a column for "
                "each tag. Check --label."
            )
        X = data.rows.to_csr().to_scipy()
        return lambda: [(X, named)]

    def batches(self, n_threads: int) -> Iterator[Batch]:
        assert self.saved is not None
        assert self.saved.text is not None
        transform = self.saved.text.transform(self.saved.path, n_threads)
        dialect = replace(self.options.dialect(), max_bytes=MAX_PREDICTED_BYTES)
        text = self.columns.text
        for part in _read_parts(self.paths, dialect, text, (), self.keep, is_predicting=True):
            # Some vectorisers refuse a batch without rows.
            X = transform(part.texts) if part.texts else sparse.csr_matrix((0, 0))
            yield Batch(X, part.texts, part.kept)

    @property
    def _remembered(self) -> TextColumns:
        text = None if self.saved is None else self.saved.text
        return TextColumns([], []) if text is None or text.columns is None else text.columns

    def _read(
        self,
        columns: TextColumns,
        known: LabelEncoding | None,
        n_threads: int,
        labels: LabelNeed,
        may_grow: bool = False,
    ) -> tuple[_Table, FileData]:
        """The rows have no `y` yet."""
        if labels == "required" and not columns.label:
            raise click.UsageError("Name the column of labels with --label.")
        skips = bool(self.options.skip_unlabelled and columns.label)
        names = [*columns.label, *filter(None, [columns.group])]
        table = _Table(names, self.keeps_texts or skips)
        dialect = self.options.dialect()
        parts = _read_parts(self.paths, dialect, columns.text, list(table.cells), self.keep)
        texts = table.passing(parts)
        first = next(texts, None)
        if first is None:
            raise ValueError(f"{self.paths[0]} has a header and no rows. Give it some.")
        texts = chain([first], texts)
        if skips:  # Those rows have no say in the vocabulary either.
            deque(texts, maxlen=0)
            self._skip_unlabelled(table, columns, known)
            texts = iter(table.texts)

        text, X = self._vectorize(texts, n_threads, may_grow)
        n_rows, n_features = X.shape
        source = MemorySource(CsrRows.from_scipy(X), np.ones(n_rows), n_threads)
        groups = None if columns.group is None else table.groups(columns.group)
        text = replace(text, columns=columns)
        return table, FileData(source, None, n_rows, n_features, groups=groups, text=text)

    def _label_cells(
        self, table: _Table, columns: TextColumns, known: LabelEncoding | None
    ) -> LabelCells:
        cells = [table.cells[name] for name in columns.label]
        is_new_column = columns.label != self._remembered.label
        return LabelCells(columns, cells, table.describe_row, is_new_column, known, self.multilabel)

    def _skip_unlabelled(
        self, table: _Table, columns: TextColumns, known: LabelEncoding | None
    ) -> None:
        is_unlabelled = self._label_cells(table, columns, known).unlabelled()
        if is_unlabelled.all():
            raise ValueError(f"{self.paths[0]}: no row has a label. Check --label.")
        table.skip(is_unlabelled)
        count = f"{is_unlabelled.sum():,} of the {len(is_unlabelled):,} rows"
        warn(UserWarning(f"Skipped {count} as unlabelled."))

    def _read_labels(
        self,
        table: _Table,
        columns: TextColumns,
        known: LabelEncoding | None,
        allows_no_class: bool = False,
    ) -> NamedLabels:
        # After a skip, the rows that are left were labelled.
        keeps_unlabelled = self.options.skip_unlabelled is not None
        return self._label_cells(table, columns, known).read(keeps_unlabelled, allows_no_class)

    def _vectorize(
        self, texts: Iterable[str], n_threads: int, may_grow: bool
    ) -> tuple[SavedText, sparse.csr_matrix]:
        """By the vectoriser of the saved file, or else by a new one."""
        if self.saved is None:
            params = TextParams(char_ngrams=self.char_ngrams)
            vocabulary, X = Learner(replace(params, n_jobs=n_threads)).learn_and_transform(texts)
            step = VocabularyStep("textvectorizer", params, vocabulary)
            return SavedText(step, None, "classifier", len(vocabulary)), X

        text = self.saved.text
        assert text is not None
        if may_grow and isinstance(text.vectorizer, VocabularyStep) and text.vocabulary:
            learner = Learner(replace(text.vectorizer.params, n_jobs=n_threads), text.vocabulary)
            vocabulary, X = learner.learn_and_transform(texts)
            return text.with_vocabulary(vocabulary), X
        X = text.transform(self.saved.path, n_threads)(texts)
        return text, as_rows(X).to_csr().to_scipy()
