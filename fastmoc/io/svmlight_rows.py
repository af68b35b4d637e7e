"""A chunk of svmlight text as arrays, with indices and labels as they are written."""

import re
from dataclasses import dataclass
from decimal import Decimal

import numpy as np
from scipy import sparse

from fastmoc.compiled.svmlight import MAX_INDEX, parse_lines
from fastmoc.io.svmlight_text import Chunk, quote

_HEADER = re.compile(rb"[ \t]*(\d{1,18})[ \t]+(\d{1,18})[ \t]+(\d{1,18})[ \t]*(?:#.*)?\n")
_NUMBER = re.compile(rb"[-+.\deE]+")
_NOT_FINITE = re.compile(r"[-+]?(nan|inf|infinity)", re.IGNORECASE)


@dataclass(frozen=True)
class Header:
    """The first line of a file from the Extreme Classification Repository."""

    line: int
    n_rows: int
    n_features: int
    n_labels: int


@dataclass(frozen=True)
class Rows:
    """The rows of one chunk. The `starts` are offsets into its text, for messages.

    Indices ascend within each row. `integer_labels` holds the labels exactly, if all are integers.
    """

    chunk: Chunk
    row_starts: np.ndarray
    indptr: np.ndarray
    indices: np.ndarray
    values: np.ndarray
    label_indptr: np.ndarray
    labels: np.ndarray
    integer_labels: np.ndarray | None
    label_starts: np.ndarray

    def line_of_value(self, position: int) -> int:
        row = np.searchsorted(self.indptr, position, side="right") - 1
        return self.chunk.line_at(self.row_starts[row])

    def is_lone_space(self) -> np.ndarray:
        text = np.frombuffer(self.chunk.text, np.uint8)
        return (text[self.row_starts] == ord(" ")) & (text[self.row_starts + 1] == ord("\n"))


def parse_header(chunk: Chunk) -> Header | None:
    match = _HEADER.fullmatch(chunk.text)
    if match is None:
        return None
    header = Header(chunk.first_line, *map(int, match.groups()))
    if max(header.n_features, header.n_labels) > MAX_INDEX:
        cause = f"the header's feature or label count is over the limit of {MAX_INDEX:,}"
        raise chunk.error(0, f"{cause}; correct the header")
    return header


def parse_rows(chunk: Chunk, dtype: np.dtype) -> Rows:
    """Parse a chunk, and refuse whatever is wrong under any index base and kind of label."""
    row_starts, indptr, label_indptr = np.empty((3, chunk.n_lines + 1), np.int32)
    values, labels = np.empty(chunk.count(":")), np.empty(chunk.n_lines + chunk.count(","))
    indices, value_starts = np.empty(len(values), np.int32), np.empty(len(values), np.int32)
    label_starts = np.empty(len(labels), np.int32)
    n_rows, fault = parse_lines(
        np.frombuffer(chunk.text, np.uint8),
        row_starts,
        indptr,
        indices,
        values,
        value_starts,
        label_indptr,
        labels,
        label_starts,
    )
    if fault >= 0:
        raise chunk.error(fault, _diagnose(chunk, fault))

    indptr, label_indptr = indptr[: n_rows + 1], label_indptr[: n_rows + 1]
    values = _finish_numbers(chunk, values[: indptr[-1]], value_starts, dtype)
    labels = _finish_numbers(chunk, labels[: label_indptr[-1]], label_starts, labels.dtype)
    indices, values = _sort_rows(chunk, row_starts, indptr, indices[: indptr[-1]], values)
    integer_labels = _as_integers(chunk, labels, label_starts)
    return Rows(
        chunk,
        row_starts[:n_rows],
        indptr,
        indices,
        values,
        label_indptr,
        labels,
        integer_labels,
        label_starts,
    )


def number_at(chunk: Chunk, offset: int) -> str:
    number = _NUMBER.match(chunk.text, offset)
    assert number is not None
    return number[0].decode()


def _finish_numbers(
    chunk: Chunk, numbers: np.ndarray, starts: np.ndarray, dtype: np.dtype
) -> np.ndarray:
    """Convert the few numbers that the compiled loop left in doubt, and cast them all."""
    doubtful = np.flatnonzero(np.isnan(numbers))
    numbers[doubtful] = [float(number_at(chunk, start)) for start in starts[doubtful].tolist()]
    with np.errstate(over="ignore", under="ignore"):
        numbers = numbers.astype(dtype, copy=False)
    if (overflows := np.isinf(numbers)).any():
        start = starts[overflows.argmax()]
        cause = f"{quote(number_at(chunk, start))} is too large for {dtype}; scale the data down"
        raise chunk.error(start, cause)
    return numbers


def _as_integers(chunk: Chunk, labels: np.ndarray, starts: np.ndarray) -> np.ndarray | None:
    is_large = np.abs(labels) >= 2**53  # From here on, floats skip integers.
    integers = np.where(is_large, 0, labels).astype(np.int64)
    are_integers = bool(np.all(is_large | (integers == labels)))
    for position in np.flatnonzero(is_large):
        written = number_at(chunk, starts[position])
        label = Decimal(written)
        if -(2**63) <= label < 2**63 and label == int(label):
            integers[position] = int(label)
        elif written.lstrip("+-").isdigit():  # As floats, distinct classes would merge.
            cause = f"label {quote(written)} does not fit in 64 bits; renumber the labels"
            raise chunk.error(starts[position], cause)
        else:
            are_integers = False
    return integers if are_integers else None


def _sort_rows(
    chunk: Chunk,
    row_starts: np.ndarray,
    indptr: np.ndarray,
    indices: np.ndarray,
    values: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    if not _out_of_order(indptr, indices).any():
        return indices, values
    X = sparse.csr_matrix((values, indices, indptr), shape=(len(indptr) - 1, MAX_INDEX + 1))
    X.sort_indices()
    if (repeats := _out_of_order(indptr, X.indices)).any():
        position = repeats.argmax()
        row = np.searchsorted(indptr, position, side="right") - 1
        cause = f"feature {X.indices[position]} appears twice; keep one value for it"
        raise chunk.error(row_starts[row], cause)
    return X.indices.astype(np.int32), X.data


def _out_of_order(indptr: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Mark each index that does not exceed the one before it in its row."""
    marks = np.empty(len(indices) + 1, bool)
    np.less_equal(indices[1:], indices[:-1], out=marks[1:-1])
    marks[indptr] = False
    return marks


def _diagnose(chunk: Chunk, offset: int) -> str:
    """Say what is wrong with the word that the compiled loop stopped at."""
    word = chunk.word_at(offset)
    index, colon, value = word.partition(":")
    if "\0" in word or "\ufffd" in word:
        return (
            "this is not UTF-8 text; save it as UTF-8, or if it is compressed, "
            "end its name in .gz, .bz2 or .xz"
        )
    if not colon:
        if chunk.text[chunk.text.rfind(b"\n", 0, offset) + 1 : offset].strip():
            return f"expected index:value, found {quote(word)}; only the first word holds labels"
        return f"label {quote(word)} is not a number; write a number, or numbers joined as in 3,17"
    if index == "qid":
        return f"the query id in {quote(word)} is not a number; write it as in qid:3"
    if not (index.isascii() and index.isdigit()):
        return f"the index in {quote(word)} is not a whole number from 0 up; write as in 12:0.5"
    if Decimal(index) > MAX_INDEX:
        return (
            f"feature index {quote(index)} is over the limit of {MAX_INDEX:,}; "
            "renumber the features, or hash them into fewer columns"
        )
    if _NOT_FINITE.fullmatch(value):
        return f"the value in {quote(word)} is not finite; replace it, or leave the feature out"
    return f"the value in {quote(word)} is not a number; write as in 12:0.5, with spaces between"
