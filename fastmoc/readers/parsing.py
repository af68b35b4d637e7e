"""Chunks of svmlight text as arrays, and those arrays gathered into matrices."""

import re
from collections import defaultdict
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from fastmoc.compiled.svmlight import MAX_INDEX, parse_lines
from fastmoc.data.errors import shorten
from fastmoc.readers.chunks import Chunk

LABEL_WEIGHT_ADVICE = "XGBoost's label:weight is not supported, so remove the weights"

_WORD = re.compile(rb"[^ \t\n#]*")
_NUMBER = re.compile(rb"[-+.\deE]+")
_NOT_FINITE = re.compile(r"[-+]?(nan|inf|infinity)", re.IGNORECASE)
_NOT_TEXT = re.compile(rb"[\0-\x08\x0e-\x19\x1b-\x1f]")


@dataclass(frozen=True)
class ParsedChunk:
    """The rows of one chunk, with indices as they are written, and sorted within each row.

    The `starts` are offsets into the text, for messages. `integer_labels` holds the labels
    exactly, if all are integers. `descents` marks the entries whose index, as written, did not
    exceed the one before it in its row.
    """

    chunk: Chunk
    row_starts: np.ndarray
    indptr: np.ndarray
    indices: np.ndarray
    values: np.ndarray
    descents: np.ndarray
    label_counts: np.ndarray
    labels: np.ndarray
    integer_labels: np.ndarray | None
    label_starts: np.ndarray

    @cached_property
    def first_bytes(self) -> np.ndarray:
        return np.frombuffer(self.chunk.text, np.uint8)[self.row_starts]

    @cached_property
    def is_lone_space(self) -> np.ndarray:
        second_bytes = np.frombuffer(self.chunk.text, np.uint8)[self.row_starts + 1]
        return (self.first_bytes == ord(" ")) & (second_bytes == ord("\n"))

    def place_of_value(self, position: int | np.integer) -> str:
        row = np.searchsorted(self.indptr, position, side="right") - 1
        return self.chunk.place(self.row_starts[row])

    def quote_word(self, offset: int) -> str:
        return _quote(_word_at(self.chunk, offset))

    def quote_label(self, position: int | np.integer) -> str:
        """The start of a message about a label: where it is, and how it is written."""
        start = self.label_starts[position]
        return f"{self.chunk.place(start)}: label {_quote(_number_at(self.chunk, start))}"


def parse_chunk(chunk: Chunk, dtype: np.dtype, skip_labels: bool) -> ParsedChunk:
    """Parse a chunk, and refuse whatever is wrong under any index base and kind of label."""
    # The counts of these characters bound the sizes, so the compiled loop needs no checks.
    row_starts = np.empty(chunk.n_lines + 1, np.int32)
    indptr = np.empty(chunk.n_lines + 1, np.int32)
    label_indptr = np.empty(chunk.n_lines + 1, np.int32)
    values = np.empty(chunk.count(":"))
    labels = np.empty(chunk.n_lines + chunk.count(","))
    indices = np.empty(len(values), np.int32)
    value_starts = np.empty(len(values), np.int32)
    label_starts = np.empty(len(labels), np.int32)
    n_rows, fault = parse_lines(
        np.frombuffer(chunk.text, np.uint8),
        skip_labels,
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

    # Cut the arrays to what was filled.
    indptr = indptr[: n_rows + 1]
    indices = indices[: indptr[-1]]
    values = _finish_numbers(chunk, values[: indptr[-1]], value_starts, dtype)
    label_counts = np.diff(label_indptr[: n_rows + 1])
    n_labels = 0 if skip_labels else label_indptr[n_rows]
    labels = _finish_numbers(chunk, labels[:n_labels], label_starts, labels.dtype)

    # Sort the rows if any needs it. A descent that is left is then a repeated index.
    descents = _find_descents(indptr, indices)
    if descents.any():
        X = sparse.csr_matrix((values, indices, indptr), shape=(n_rows, MAX_INDEX + 1))
        X.sort_indices()
        indices = X.indices.astype(np.int32)
        values = X.data
        repeats = _find_descents(indptr, indices)
        if repeats.any():
            row = np.searchsorted(indptr, repeats.argmax(), side="right") - 1
            cause = f"feature {indices[repeats.argmax()]} appears twice; keep one value for it"
            if not label_counts[row]:
                cause += f". {LABEL_WEIGHT_ADVICE} if it has them"
            raise chunk.error(row_starts[row], cause)
    return ParsedChunk(
        chunk=chunk,
        row_starts=row_starts[:n_rows],
        indptr=indptr,
        indices=indices,
        values=values,
        descents=descents,
        label_counts=label_counts,
        labels=labels,
        integer_labels=_as_integers(chunk, labels, label_starts),
        label_starts=label_starts,
    )


def is_digit(characters: np.ndarray) -> np.ndarray:
    return (characters >= ord("0")) & (characters <= ord("9"))


def _quote(word: str) -> str:
    return repr(shorten(word, 40))


def _word_at(chunk: Chunk, offset: int) -> str:
    return next(_WORD.finditer(chunk.text, offset)).group().decode()


def _number_at(chunk: Chunk, offset: int) -> str:
    number = _NUMBER.match(chunk.text, offset)
    assert number is not None
    return number.group().decode()


def _finish_numbers(
    chunk: Chunk, numbers: np.ndarray, starts: np.ndarray, dtype: np.dtype
) -> np.ndarray:
    """Convert the few numbers that the compiled loop left in doubt, and cast them all."""
    doubtful = np.flatnonzero(np.isnan(numbers))
    numbers[doubtful] = [float(_number_at(chunk, start)) for start in starts[doubtful].tolist()]
    with np.errstate(over="ignore", under="ignore"):
        numbers = numbers.astype(dtype, copy=False)
    overflows = np.isinf(numbers)
    if overflows.any():
        start = starts[overflows.argmax()]
        cause = f"{_quote(_number_at(chunk, start))} is too large for {dtype}; scale the data down"
        raise chunk.error(start, cause)
    return numbers


def _as_integers(chunk: Chunk, labels: np.ndarray, starts: np.ndarray) -> np.ndarray | None:
    is_large = np.abs(labels) >= 2**53  # From here on, floats skip integers.
    integers = np.where(is_large, 0, labels).astype(np.int64)
    are_integers = bool(np.all(is_large | (integers == labels)))
    for position in np.flatnonzero(is_large):
        written = _number_at(chunk, starts[position])
        label = Decimal(written)
        if -(2**63) <= label < 2**63 and label == int(label):
            integers[position] = int(label)
        elif written.lstrip("+-").isdigit():  # As floats, distinct classes would merge.
            cause = f"label {_quote(written)} does not fit in 64 bits; renumber the labels"
            raise chunk.error(starts[position], cause)
        else:
            are_integers = False
    return integers if are_integers else None


def _find_descents(indptr: np.ndarray, indices: np.ndarray) -> np.ndarray:
    marks = np.empty(len(indices) + 1, bool)
    np.less_equal(indices[1:], indices[:-1], out=marks[1:-1])
    marks[indptr] = False
    return marks


def _diagnose(chunk: Chunk, offset: int) -> str:
    """Say what is wrong with the word that the compiled loop stopped at."""
    text = chunk.text
    line_start = text.rfind(b"\n", 0, offset) + 1
    line_end = text.find(b"\n", offset)
    word = _word_at(chunk, offset)
    is_first = not text[line_start:offset].strip()
    index, colon, value = word.partition(":")
    if "\ufffd" in word or _NOT_TEXT.search(text, line_start, line_end):
        return (
            "this is not UTF-8 text; unpack an archive such as .tar.gz or .zip, or save the text "
            "as UTF-8. A single compressed file is read if its name ends in .gz, .bz2 or .xz"
        )
    if b"__label__" in text[line_start:line_end]:
        return (
            "this is fastText's format, which is not read; put the texts and their labels in two "
            "columns of a table, and name those with the command's --text and --label"
        )
    if not word.isascii() and len(word.split()) > 1:
        return f"{_quote(word)} holds an unusual space; separate the words with plain spaces"
    if not colon and not is_first:
        return f"expected index:value, found {_quote(word)}; only the first word holds labels"
    if not colon:
        return (
            f"label {_quote(word)} is not a number; a row reads '3 12:0.5 40:1', or starts with "
            "'3,17' if it has several labels"
        )
    if re.search("[,;]", index):
        return f"{_quote(word)} joins several words; separate the label and the features by spaces"
    if index == "qid" and value and not re.search("[,:]", value):
        return f"the query id follows a label:weight. {LABEL_WEIGHT_ADVICE}"
    if index == "qid":
        return f"the query id in {_quote(word)} is malformed; write it as in qid:3"
    if not (index.isascii() and index.isdigit()):
        cause = f"the index in {_quote(word)} is not a whole number from 0 up; write as in 12:0.5"
        is_label = is_first and _NUMBER.fullmatch(index.encode())
        return f"{cause}. {LABEL_WEIGHT_ADVICE} if it has them" if is_label else cause
    if Decimal(index) > MAX_INDEX:
        return (
            f"feature index {_quote(index)} is over the limit of {MAX_INDEX:,}; "
            "renumber the features, or hash them into fewer columns"
        )
    if _NOT_FINITE.fullmatch(value):
        return f"the value in {_quote(word)} is not finite; replace it, or leave the feature out"
    return f"the value in {_quote(word)} is not a number; write as in 12:0.5, with spaces between"


class CsrBuilder:
    """Rows gathered from chunks. `features` edits them in place, so it can be called only once."""

    def __init__(self, dtype: np.dtype) -> None:
        self.dtype = dtype
        self.n_characters = 0
        # A bytearray grows in place, where joining arrays would hold the data twice.
        self._buffers: dict[str, bytearray] = defaultdict(bytearray)

    @property
    def n_bytes(self) -> int:
        return sum(map(len, self._buffers.values()))

    def add(self, parsed: ParsedChunk) -> None:
        self.n_characters += len(parsed.chunk.text)
        parts = {
            "values": parsed.values,
            "indices": parsed.indices,
            "value_counts": np.diff(parsed.indptr),
            "labels": parsed.labels,
            "integer_labels": parsed.integer_labels,
            "label_counts": parsed.label_counts,
            "is_lone_space": parsed.is_lone_space,
        }
        for name, part in parts.items():
            if part is not None:
                self._buffers[name] += part.data

    def features(self, zero_based: bool, width: int, multilabel: bool) -> sparse.csr_matrix:
        indices = self._array("indices", np.int32)
        counts = self._array("value_counts", np.int32)
        if not zero_based:
            indices -= 1
        if not multilabel:
            counts = counts[~self._array("is_lone_space", bool)]
        return _to_csr(self._array("values", self.dtype), indices, counts, width)

    def labels(self, dtype: np.dtype, n_labels: int | None) -> np.ndarray | sparse.csr_matrix:
        """A label for each row or, given `n_labels`, an indicator matrix."""
        if n_labels is None:
            return self._array("integer_labels" if dtype.kind == "i" else "labels", dtype)
        columns = self._array("labels", np.float64).astype(np.int32)
        counts = self._array("label_counts", np.int32)
        Y = _to_csr(np.ones(len(columns), bool), columns, counts, n_labels)
        Y.sum_duplicates()
        return Y.astype(dtype)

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
        values = values[is_kept]
        columns = columns[is_kept]
    return sparse.csr_matrix((values, columns, indptr), shape=(len(counts), width))
