"""What the commands ask of their DATA, whether it is a table or svmlight files."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
from scipy import sparse

from fastmoc.cli.labels import NamedLabels
from fastmoc.data.blocks import Source
from fastmoc.data.matrix import Matrix
from fastmoc.data.sources import MemorySource
from fastmoc.io.vectorizer import SavedText
from fastmoc.model.labels import LabelEncoding
from fastmoc.readers.tables.reader import Style

LabelNeed = Literal["required", "optional", "ignored"]
# Gives the rows and their labels afresh, some at a time.
LabelledBlocks = Callable[[], Iterable[tuple[sparse.csr_matrix, NamedLabels]]]


@dataclass(frozen=True)
class SavedColumns:
    """The columns of a saved model or background, which data must share.

    With `text` it reads tables, and without it svmlight files.
    """

    path: str
    n_features: int
    index_base: int | None
    text: SavedText | None = None


class OutputColumn(NamedTuple):
    """Its `cells` are text or JSON, as the output takes them.

    `types` are DuckDB's, for Parquet. Cells from several files may have several.
    """

    name: str
    types: frozenset[str]
    cells: Sequence[str]


class Kept(NamedTuple):
    """What an output takes over from some `rows` of a table, which count from 1."""

    style: Style
    rows: Sequence[int]
    columns: Sequence[OutputColumn]

    def take(self, rows: Sequence[int]) -> "Kept":
        columns = [x._replace(cells=[x.cells[row] for row in rows]) for x in self.columns]
        return Kept(self.style, [self.rows[row] for row in rows], columns)


@dataclass(frozen=True)
class FileData:
    """The rows of some files. `y` is None if the blocks carry it, or if no row has a label.

    `label_numbers` has the label of each column of `y`, if the unused ones were dropped. `text`
    made the rows of a table. If they were asked for, `texts` are its texts, and `shown` has the
    other columns by which a person knows a row. `groups` names each row's source.
    """

    source: Source
    y: Any
    n_rows: int
    n_features: int
    label_numbers: np.ndarray | None = None
    is_labelled: bool = True
    groups: np.ndarray | None = None
    text: SavedText | None = None
    texts: list[str] | None = None
    shown: Kept | None = None

    @property
    def rows(self) -> Matrix:
        assert isinstance(self.source, MemorySource)
        return self.source.rows


class Batch(NamedTuple):
    """Some rows to predict, and for a table their texts and the cells that the output keeps."""

    X: sparse.csr_matrix
    texts: Sequence[str] = ()
    kept: Kept | None = None

    def take(self, rows: slice) -> "Batch":
        n_rows = self.X.shape[0]
        positions = range(n_rows)[rows]
        if len(positions) == n_rows:
            return self
        return Batch(self.X[rows], self.texts[rows], self.kept and self.kept.take(positions))


class Rows(ABC):
    """Nothing is read until one of these methods asks for it."""

    has_text_classes: ClassVar[bool]

    @abstractmethod
    def load(
        self, n_threads: int, labels: LabelNeed, may_stream: bool = True
    ) -> AbstractContextManager[FileData]:
        """For a first fit."""

    @abstractmethod
    def load_for(
        self, known: LabelEncoding, n_threads: int, labels: LabelNeed, is_learnt: bool = False
    ) -> tuple[FileData, NamedLabels | None]:
        """In memory, with any labels named as that model names them.

        If the table `is_learnt` from, its groups are read, and its new terms get further columns.
        """

    @abstractmethod
    def labelled_blocks(self, known: LabelEncoding) -> LabelledBlocks:
        """As `load_for`, but perhaps a block at a time."""

    @abstractmethod
    def batches(self, n_threads: int) -> Iterator[Batch]:
        """The rows alone, in memory that does not follow their number."""
