"""One svmlight file, read whole or in blocks under one layout."""

import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from numbers import Integral
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from fastmoc.compiled.svmlight import MAX_INDEX
from fastmoc.io.svmlight_layout import Layout, Survey
from fastmoc.io.svmlight_rows import Rows, parse_header, parse_rows
from fastmoc.io.svmlight_text import MAX_LINE_LENGTH, Progress, SvmlightError, read_chunks

BLOCK_SIZE = 2**24
_CHUNK_SIZE = 2**19  # Small enough for a chunk and its arrays to stay in the processor's cache.

FilePath = str | os.PathLike[str]
Switch = bool | Literal["auto"]
Labels: TypeAlias = np.ndarray | sparse.csr_matrix


class SvmlightFile:
    """An svmlight file and the options to read it with, which are those of `read_svmlight`.

    `progress(bytes_read, file_size)` is called through every pass, in bytes on disk.
    """

    def __init__(
        self,
        path: FilePath,
        *,
        zero_based: Switch = "auto",
        n_features: int | None = None,
        multilabel: Switch = "auto",
        n_labels: int | None = None,
        dtype: DTypeLike = np.float64,
        block_size: int = BLOCK_SIZE,
        progress: Progress | None = None,
    ) -> None:
        self.path = os.fsdecode(path)
        self.dtype = np.dtype(dtype)
        if self.dtype not in (np.float32, np.float64):
            raise ValueError(f"dtype must be float32 or float64, not {self.dtype}")
        self.block_size = _check_count("block_size", block_size, 1, MAX_LINE_LENGTH)
        self.progress = progress
        self._asked = Survey(
            self.path,
            _check_switch("zero_based", zero_based),
            None if n_features is None else _check_count("n_features", n_features),
            _check_switch("multilabel", multilabel),
            None if n_labels is None else _check_count("n_labels", n_labels),
        )
        if n_labels is not None:
            if self._asked.multilabel is False:
                raise ValueError("n_labels is for multi-label files; drop it or multilabel=False")
            self._asked.multilabel = True
        self._seen: Survey | None = None

    @property
    def layout(self) -> Layout:
        """The base, width, kind of label and row count. Scans the file unless a pass has ended."""
        return self._survey().layout()

    def read(self) -> tuple[sparse.csr_matrix, Labels]:
        """Return `X, y` for the whole file, in one pass."""
        survey, pile = replace(self._asked), Pile()
        for rows in self._pass(survey):
            survey.check_labels()
            pile.add(rows)
        layout = survey.layout()
        X = pile.features(self.dtype, layout.zero_based, layout.n_features, layout.multilabel)
        return X, pile.labels(layout)

    def blocks(self) -> Iterator[tuple[sparse.csr_matrix, Labels]]:
        """Yield `X, y` for each `block_size` characters or so. The first call scans the file."""
        self._check_rereadable()
        self._survey().check_labels()
        layout, survey = self.layout, replace(self._asked)
        for pile in self._piles(survey, layout.zero_based, layout.multilabel):
            X = pile.features(self.dtype, layout.zero_based, layout.n_features, layout.multilabel)
            survey.check_labels()
            if layout.label_dtype.kind == "i" and not survey.has_integer_labels:
                raise self._changed()
            yield X, pile.labels(layout)

    def feature_blocks(self) -> Iterator[sparse.csr_matrix]:
        """Yield the blocks of `X` alone, whether or not the rows have labels.

        No scan is needed if `zero_based`, `n_features` and `multilabel` were all given.
        """
        survey = replace(self._asked)
        zero_based, width, multilabel = survey.zero_based, survey.n_features, survey.multilabel
        if zero_based is None or width is None or multilabel is None:
            self._check_rereadable()
            layout = self.layout
            zero_based, width, multilabel = layout.zero_based, layout.n_features, layout.multilabel
        for pile in self._piles(survey, zero_based, multilabel):
            yield pile.features(self.dtype, zero_based, width, multilabel)

    def _survey(self) -> Survey:
        if self._seen is None:
            for _ in self._pass(replace(self._asked)):
                pass
        assert self._seen is not None
        return self._seen

    def _pass(self, survey: Survey) -> Iterator[Rows]:
        """Parse the file from top to bottom, noting in `survey` what it holds."""
        chunks = read_chunks(self.path, min(self.block_size, _CHUNK_SIZE), self.progress)
        for number, chunk in enumerate(chunks):
            if number == 0 and (header := parse_header(chunk)):
                survey.header = header
                continue
            rows = parse_rows(chunk, self.dtype)
            survey.add(rows)
            yield rows
        if self._seen is not None and survey != self._seen:
            raise self._changed()
        survey.layout()  # Raises if the file as a whole is unusable.
        self._seen = survey

    def _piles(self, survey: Survey, zero_based: bool, multilabel: bool) -> Iterator["Pile"]:
        pile = Pile()
        for rows in self._pass(survey):
            # Only a file that was rewritten after its scan can break the layout.
            if (survey.has_index_zero and not zero_based) or survey.is_multilabel > multilabel:
                raise self._changed()
            if multilabel or not rows.is_lone_space().all():
                pile.add(rows)
            if pile.n_characters >= self.block_size and pile.n_rows:
                yield pile
                pile = Pile()
        if pile.n_rows:
            yield pile

    def _check_rereadable(self) -> None:
        if os.path.exists(self.path) and not os.path.isfile(self.path):
            raise SvmlightError(
                f"{self.path}: blocks need more than one pass, so a regular file; "
                "save the data to one, or read it whole"
            )

    def _changed(self) -> SvmlightError:
        return SvmlightError(f"{self.path}: the file changed between two passes; start again")


class Pile:
    """Rows gathered from chunks. `features` edits them in place, so it can be called only once."""

    def __init__(self) -> None:
        self.n_rows = self.n_characters = 0
        # A bytearray grows in place, where joining arrays would hold the data twice.
        self._buffers: dict[str, bytearray] = defaultdict(bytearray)

    def add(self, rows: Rows) -> None:
        self.n_rows += len(rows.row_starts)
        self.n_characters += len(rows.chunk.text)
        parts = {
            "values": rows.values,
            "indices": rows.indices,
            "value_counts": np.diff(rows.indptr),
            "labels": rows.labels,
            "integer_labels": rows.integer_labels,
            "label_counts": np.diff(rows.label_indptr),
            "is_lone_space": rows.is_lone_space(),
        }
        for name, part in parts.items():
            if part is not None:
                self._buffers[name] += part.data

    def features(
        self, dtype: np.dtype, zero_based: bool, width: int, multilabel: bool
    ) -> sparse.csr_matrix:
        indices, counts = self._array("indices", np.int32), self._array("value_counts", np.int32)
        if not zero_based:
            indices -= 1
        if not multilabel:
            counts = counts[~self._array("is_lone_space", bool)]
        return _to_csr(self._array("values", dtype), indices, counts, width)

    def labels(self, layout: Layout) -> Labels:
        if layout.n_labels is None:
            name = "integer_labels" if layout.label_dtype.kind == "i" else "labels"
            return self._array(name, layout.label_dtype)
        columns = self._array("labels", np.float64).astype(np.int32)
        counts = self._array("label_counts", np.int32)
        Y = _to_csr(np.ones(len(columns), bool), columns, counts, layout.n_labels)
        Y.sum_duplicates()
        return Y.astype(layout.label_dtype)

    def _array(self, name: str, dtype: DTypeLike) -> np.ndarray:
        return np.frombuffer(self._buffers[name], dtype)


def _to_csr(
    values: np.ndarray, columns: np.ndarray, counts: np.ndarray, width: int
) -> sparse.csr_matrix:
    """Build rows of `counts` entries each, less the entries beyond `width`."""
    indptr = np.concatenate([[0], np.cumsum(counts, dtype=np.int64)])
    if len(columns) and int(columns.max()) >= width:
        is_kept = columns < width
        indptr -= np.searchsorted(np.flatnonzero(~is_kept), indptr)
        values, columns = values[is_kept], columns[is_kept]
    return sparse.csr_matrix((values, columns, indptr), shape=(len(counts), width))


def _check_switch(name: str, value: Switch) -> bool | None:
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if value != "auto":
        raise ValueError(f"{name} must be True, False or 'auto', not {value!r}")
    return None


def _check_count(name: str, value: int, low: int = 0, high: int = MAX_INDEX + 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= value <= high:
        raise ValueError(f"{name} must be an integer from {low} to {high:,}, not {value!r}")
    return int(value)
