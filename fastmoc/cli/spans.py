"""Parts of an svmlight file that separate machines can read, and the merging of their surveys."""

import io
import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, BinaryIO

import numpy as np

from fastmoc.cli.inputs import is_compressed
from fastmoc.io.svmlight_file import Pile
from fastmoc.io.svmlight_layout import Layout, Survey
from fastmoc.io.svmlight_rows import Header, Rows, parse_header, parse_rows
from fastmoc.io.svmlight_text import MAX_LINE_LENGTH, Chunk, SvmlightError, read_chunks

BYTES_PER_SPAN = 2**25
_CHUNK_SIZE = 2**19
_FLOAT = np.dtype(np.float64)


@dataclass(frozen=True)
class Span:
    """The lines that start between two offsets. A compressed file is one span.

    A span cannot know its line numbers, so those in its errors count from its own start.
    """

    path: str
    start: int
    stop: int
    header: Header | None

    @classmethod
    def all_of(cls, path: str) -> list["Span"]:
        size = max(os.path.getsize(path), 1)
        first = next(read_chunks(path, 1, None), None)
        header = None if first is None else parse_header(first)
        if is_compressed(path):
            return [cls(path, 0, size, header)]
        with open(path, "rb") as file:  # The first span must hold the header.
            head = sum(
                len(file.readline(MAX_LINE_LENGTH)) for _ in range(header.line if header else 0)
            )
        cuts = [0, *range(head + BYTES_PER_SPAN, size, BYTES_PER_SPAN), size]
        return [cls(path, start, stop, header) for start, stop in pairwise(cuts)]

    def survey(self, asked: Survey) -> Survey:
        """What the span holds. `asked` has the options, and has seen nothing."""
        survey = replace(asked, header=self.header)
        for rows in self._parsed():
            survey.add(rows)
        return survey

    def read(self, layout: Layout, *, is_labelled: bool) -> tuple[Any, Any]:
        """`X, y` under the whole file's layout, with None for `y` unless `is_labelled`."""
        pile = Pile()
        for rows in self._parsed():
            pile.add(rows)
        X = pile.features(_FLOAT, layout.zero_based, layout.n_features, layout.multilabel)
        return X, pile.labels(layout) if is_labelled else None

    def _parsed(self) -> Iterator[Rows]:
        header = self.header if self.start == 0 else None
        if is_compressed(self.path):
            for number, chunk in enumerate(read_chunks(self.path, _CHUNK_SIZE, None)):
                if number or not header:
                    yield parse_rows(chunk, _FLOAT)
            return
        with open(self.path, "rb") as file:
            start, stop = self._line_start(file, self.start), self._line_start(file, self.stop)
            file.seek(start)
            text = io.TextIOWrapper(io.BytesIO(file.read(stop - start)), "utf-8-sig", "replace")
        for _ in range(header.line if header else 0):
            text.readline()
        while lines := text.read(_CHUNK_SIZE) + text.readline():
            yield parse_rows(Chunk(self.path, 1, (lines + "\n").encode()), _FLOAT)

    def _line_start(self, file: BinaryIO, offset: int) -> int:
        """The first start of a line at or after `offset`."""
        if offset == 0:
            return 0
        file.seek(offset - 1)
        if len(file.readline(MAX_LINE_LENGTH + 2)) > MAX_LINE_LENGTH + 1:
            raise SvmlightError(
                f"{self.path}: no line feed in {MAX_LINE_LENGTH:,} bytes, so workers cannot share "
                "the file; end its lines with LF or CRLF"
            )
        return file.tell()


def merge_surveys(first: Survey, second: Survey) -> Survey:
    """The survey of two consecutive spans."""
    return replace(
        first,
        n_rows=first.n_rows + second.n_rows,
        n_lone_spaces=first.n_lone_spaces + second.n_lone_spaces,
        has_index_zero=first.has_index_zero or second.has_index_zero,
        largest_index=max(first.largest_index, second.largest_index),
        largest_label=max(first.largest_label, second.largest_label),
        has_integer_labels=first.has_integer_labels and second.has_integer_labels,
        not_one_label=first.not_one_label or second.not_one_label,
        not_a_column=first.not_a_column or second.not_a_column,
    )
