"""JSON with an object for each row: on a line of its own, or in one array."""

import re
from collections.abc import Iterable, Iterator
from itertools import islice

from fastmoc.readers.tables.columns import Column, json_column
from fastmoc.readers.tables.database import path_literal
from fastmoc.readers.tables.dialect import JSON_LINES, MAX_ROW_BYTES, suffix_of
from fastmoc.readers.tables.lines import TextFile
from fastmoc.readers.tables.reader import TableReader

RECORDS_REMEDY = (
    "Write an object for each row, as pandas does with to_json(orient='records', lines=True)."
)
_ESCAPE = re.compile(
    rb"\\(?:\\|ud[89ab]\w\w\\ud[c-f]\w\w|(?P<half>ud[89a-f]\w\w))", flags=re.IGNORECASE
)
_SURROGATE = re.compile(rb"\\u[dD]")


def _mend(text: bytes) -> bytes:
    if not _SURROGATE.search(text):
        return text
    return _ESCAPE.sub(lambda found: rb"\ufffd" if found["half"] else found[0], text)


def _without_half_characters(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """A text that was cut inside an emoji is valid JSON, but DuckDB refuses it."""
    rest = b""
    for piece in pieces:
        piece = rest + piece
        # A piece of a long line may end inside an escape, and none goes past a quote.
        end = piece.rfind(b'"') + 1
        if piece.endswith(b"\n") or len(piece) - end > MAX_ROW_BYTES:
            end = len(piece)
        rest = piece[end:]
        yield _mend(piece[:end])
    yield _mend(rest)


def json_source(path: str, options: str) -> str:
    """The SQL that reads each of a file's values whole, as the column `json`."""
    return (
        f"read_json_objects({path_literal(path)}, {options}, hive_partitioning=false, "
        f"maximum_object_size={2 * MAX_ROW_BYTES})"
    )


class Records(TableReader):
    _remedy = " A key within another is named as in data.text."

    def _open(self) -> list[Column]:
        has_lines = suffix_of(self.path) in JSON_LINES
        lines = TextFile(self.path, self._dialect).lines(splits_long=not has_lines)
        lines = islice(lines, self._dialect.skip_lines, None)
        path = self._database.write("rows", _without_half_characters(lines))
        # A broken line then reads as null. DuckDB's own error would name the wrong one.
        form = "format='newline_delimited', ignore_errors=true" if has_lines else "format='auto'"
        read = json_source(path, form)
        self._source = f"{read} WITH ORDINALITY"
        # DuckDB 1.4 lets a line with text after its value through, and `json_type` then fails.
        kind = "try(json_type(json))"
        row = self._value(f"min(ordinality) FILTER ({kind} IS DISTINCT FROM 'OBJECT')")
        if row is not None:
            other = " If the file is one array, or is indented, name it .json." if has_lines else ""
            raise ValueError(
                f"{self.path}, row {row} is not a whole JSON object. {RECORDS_REMEDY}{other}"
            )
        self._source = read
        self._n_rows = super().count()
        if self._n_rows == 0:
            raise ValueError(f"{self.path} is empty. It needs a JSON object for each row.")
        if self._n_rows == 1:
            self._remedy += f" The file is one object, which is one row. {RECORDS_REMEDY}"
        keys = self._database.rows(f"SELECT DISTINCT unnest(json_keys(json)) FROM {read}")
        # Only the first row gives an order to the columns.
        first = self._database.rows(f"SELECT unnest(json_keys(json)) FROM (FROM {read} LIMIT 1)")
        return [json_column(key, "json", [key]) for (key,) in dict.fromkeys(first + sorted(keys))]

    def count(self) -> int:
        return self._n_rows

    def find_text(self, name: str) -> Column:
        column = self.find(name)
        holds_several = f"json_type({column.json}) = 'OBJECT' OR len({column.items or '[]'}) > 1"
        if self._n_rows == 1 and self._value(holds_several):
            raise ValueError(
                f"{self.path} is one object whose {name!r} is no single text, so it may hold a "
                f"table by its columns. {RECORDS_REMEDY} If it is one row, name a single text in "
                f"it, as in --text {name}.0 or {name}.body."
            )
        return column
