"""Tables as the commands' rows: texts through a vectoriser, and labels by name."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

import click
import numpy as np
from scipy import sparse

from fastmoc.cli.console import counting, status
from fastmoc.cli.labels import NamedLabels
from fastmoc.cli.options import TableOptions
from fastmoc.cli.rows import Batch, FileData, LabelledBlocks, LabelNeed, Rows, SavedColumns
from fastmoc.cli.table_labels import LabelCells, as_text
from fastmoc.cli.vocabulary import fit_characters, fit_words
from fastmoc.data.checks import as_rows
from fastmoc.data.errors import name_some, shorten
from fastmoc.data.sources import MemorySource
from fastmoc.io.vectorizer import SavedText, TextColumns
from fastmoc.model.labels import LabelEncoding
from fastmoc.readers.chunks import list_files
from fastmoc.readers.tables import Cell, Dialect, open_table

# Rows to predict are not held in memory, so only the temporary copy limits their file.
MAX_PREDICTED_BYTES = 2**36


class _Part(NamedTuple):
    """Some rows of the file `path`: their joined texts, and the cells of some other columns."""

    path: str
    texts: list[str]
    cells: list[list[Cell]]


def _read_parts(
    paths: Sequence[str], dialect: Dialect, text: Sequence[str], others: Sequence[str], doing: str
) -> Iterator[_Part]:
    for given in paths:
        for path in [given] if given == "-" else list_files(given):
            status(f"Opening {path}")
            with open_table(path, dialect) as table:
                positions = list(map(table.find, [*text, *others]))
                with counting(doing, table.count()) as advance:
                    for columns in table.batches(positions):
                        rows = zip(*columns[: len(text)], strict=True)
                        texts = ["\n".join(map(as_text, row)) for row in rows]
                        yield _Part(path, texts, columns[len(text) :])
                        advance(len(texts))


@dataclass(frozen=True)
class _Table:
    """The rows of some files. `starts` has the number of each file's first row."""

    texts: list[str]
    cells: list[list[Cell]]
    starts: dict[int, str]

    def describe_row(self, row: int) -> str:
        start = max(first for first in self.starts if first <= row)
        return f"{self.starts[start]}, row {row - start + 1} ({shorten(self.texts[row], 30)!r})"


@dataclass(frozen=True)
class TableRows(Rows):
    """`keep` names the columns that are copied to the output. With `shows_rows`, so are texts."""

    has_text_classes: ClassVar[bool] = True

    paths: Sequence[str]
    options: TableOptions
    saved: SavedColumns | None
    char_ngrams: bool = False
    keep: Sequence[str] = ()
    shows_rows: bool = False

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
        if separator is None and len(options.label) < 2:
            separator = remembered.label_separator
        return TextColumns(text, [*options.label] or remembered.label, separator)

    @contextmanager
    def load(
        self, n_threads: int, labels: LabelNeed, may_stream: bool = True
    ) -> Iterator[FileData]:
        # A saved background's own labels say nothing of these rows.
        options = self.options
        columns = TextColumns(self.columns.text, [*options.label], options.label_separator)
        if labels == "required" and not columns.label:
            raise click.UsageError("Name the column of labels with --label.")
        table = self._read(columns)
        y = None
        if columns.label:
            named = self._label_cells(table, columns).read()
            if not named.indicators.nnz:
                raise ValueError(f"{self.paths[0]}: no row has a label. Check --label.")
            y = named.as_y()
        data = replace(self._vectorized(table, columns, n_threads), y=y)
        if self.shows_rows:
            kept = zip(self.keep, table.cells[len(columns.label) :], strict=True)
            shown = {name: list(map(as_text, cells)) for name, cells in kept}
            data = replace(data, shown=shown | {"text": table.texts})
        del table  # The texts would otherwise be held throughout the fit.
        yield data

    def load_for(
        self, known: LabelEncoding, n_threads: int, labels: LabelNeed
    ) -> tuple[FileData, NamedLabels | None]:
        columns = self.columns
        table = self._read(columns)
        named = None
        if columns.label or labels == "required":
            named = self._label_cells(table, columns).read(known)
        return self._vectorized(table, columns, n_threads), named

    def labelled_blocks(self, known: LabelEncoding) -> LabelledBlocks:
        assert self.saved is not None
        columns = self.columns
        table = self._read(columns)
        named = self._label_cells(table, columns).read(known, allows_blank=True)
        if known.kind != "multilabel" and not named.are_classes:
            raise ValueError(
                f"{self.saved.path} gives each row one class, and {self.paths[0]} has lists. "
                "Check --label."
            )
        X = self._vectorized(table, columns, 1).rows.to_csr().to_scipy()
        return lambda: [(X, named)]

    def batches(self) -> Iterator[Batch]:
        vectorize = self.saved_vectorizer()
        dialect = replace(self.options.dialect(), max_bytes=MAX_PREDICTED_BYTES)
        for part in _read_parts(self.paths, dialect, self.columns.text, self.keep, "Tagging"):
            yield Batch(vectorize(part.texts), [list(map(as_text, each)) for each in part.cells])

    def saved_vectorizer(self) -> Callable[[Any], sparse.csr_matrix]:
        """The saved file's steps from texts to rows."""
        assert self.saved is not None
        assert self.saved.text is not None
        steps = self.saved.text.steps(self.saved.path)

        def vectorize(texts: Any) -> sparse.csr_matrix:
            for _, step in steps:
                texts = step.transform(texts)
            return texts

        return vectorize

    @property
    def _remembered(self) -> TextColumns:
        text = None if self.saved is None else self.saved.text
        return TextColumns([], []) if text is None or text.columns is None else text.columns

    def _read(self, columns: TextColumns) -> _Table:
        """The cells are those of the labels, and then those to keep."""
        names = [*columns.label, *self.keep]
        table = _Table([], [[] for _ in names], {})
        last_path = None
        for part in _read_parts(self.paths, self.options.dialect(), columns.text, names, "Reading"):
            if part.path != last_path:
                table.starts[len(table.texts)] = part.path
                last_path = part.path
            table.texts.extend(part.texts)
            for column, cells in zip(table.cells, part.cells, strict=True):
                column.extend(cells)
        if not table.texts:
            raise ValueError(f"{self.paths[0]} has a header and no rows. Give it some.")
        return table

    def _label_cells(self, table: _Table, columns: TextColumns) -> LabelCells:
        cells = table.cells[: len(columns.label)]
        is_new_column = columns.label != self._remembered.label
        return LabelCells(columns, cells, table.describe_row, is_new_column)

    def _vectorized(self, table: _Table, columns: TextColumns, n_threads: int) -> FileData:
        """The rows, by the vectoriser of the saved file, or else by a new one."""
        with counting("Vectorising", len(table.texts)) as advance:
            texts = _counted(table.texts, advance)
            if self.saved is not None and self.saved.text is not None:
                text = self.saved.text
                X = self.saved_vectorizer()(texts)
            else:
                try:
                    X, step = fit_characters(texts) if self.char_ngrams else fit_words(texts)
                except ValueError:
                    raise ValueError(
                        f"No word of {name_some(columns.text)} is in two rows, so there is "
                        "nothing to learn. Give more rows, or name the column of texts."
                    ) from None
                text = SavedText(step, None, "classifier", X.shape[1])
        n_rows, n_features = X.shape
        source = MemorySource(as_rows(X), np.ones(n_rows), n_threads)
        return FileData(source, None, n_rows, n_features, text=replace(text, columns=columns))


def _counted(texts: list[str], advance: Callable[[int], Any]) -> Iterator[str]:
    for text in texts:
        yield text
        advance(1)
