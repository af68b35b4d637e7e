"""The tables that the commands write: CSV and TSV, JSON Lines and Parquet."""

import csv
import json
import re
import shutil
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from itertools import count
from typing import IO, Any

import click

from fastmoc.cli.console import printable
from fastmoc.cli.rows import OutputColumn
from fastmoc.readers import compression
from fastmoc.readers.tables.columns import Form
from fastmoc.readers.tables.database import Database, literal, open_database, path_literal
from fastmoc.readers.tables.dialect import JSON_LINES, PARQUET, TSV, WORKBOOKS, suffix_of
from fastmoc.readers.tables.reader import Style
from fastmoc.records.atomic import atomic_write

_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r]")
_NUMBER = re.compile(r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
# DuckDB's default for the longest line of JSON.
_LEAST_OBJECT_SIZE = 2**24

as_json = json.JSONEncoder(ensure_ascii=False).encode


def form_for(output: str) -> Form:
    """The form of the cells that such a file takes."""
    suffix = suffix_of(output)
    if suffix in (*WORKBOOKS, ".json") or compression.is_compressed(output):
        raise click.UsageError(
            f"The output is CSV or TSV, JSON Lines or Parquet, and not what {output} says. Name "
            "it .csv, which Excel opens, or .tsv, .jsonl or .parquet."
        )
    if suffix in PARQUET:
        return "typed"
    return "json" if suffix in JSON_LINES else "text"


def output_column(
    form: Form, name: str, sql_type: str, values: Iterable[Any], spell: Callable[[Any], str] = str
) -> OutputColumn:
    """`spell` gives the text of a value that is not None, for a file that has only text."""
    if form == "text":
        cells = ["" if value is None else spell(value) for value in values]
    else:
        cells = list(map(as_json, values))
    return OutputColumn(name, frozenset([sql_type]), cells)


def as_cell(text: str) -> str:
    """A spreadsheet shows what follows an apostrophe as text, and does not run it."""
    is_formula = _FORMULA.match(text) and not _NUMBER.fullmatch(text)
    # The csv module would leave a carriage return unquoted, where it would end the row.
    return ("'" + text if is_formula else text).replace("\r\n", "\n").replace("\r", "\n")


def _distinct(names: Sequence[str]) -> list[str]:
    """A column without a name gets its number, and a name that is taken gets a suffix."""
    found: dict[str, str] = {}
    for number, name in enumerate(names, 1):
        spelling = name = name or str(number)
        suffixes = count(2)
        while spelling.casefold() in found:
            spelling = f"{name}_{next(suffixes)}"
        found[spelling.casefold()] = spelling
    return list(found.values())


def _json_lines(names: Sequence[str], columns: Sequence[OutputColumn]) -> Iterator[str]:
    keys = [f"{as_json(name)}: " for name in names]
    for row in zip(*(column.cells for column in columns), strict=True):
        yield "{" + ", ".join(map(str.__add__, keys, row)) + "}\n"


class TableFile(ABC):
    """The first batch names the columns, and may have no rows."""

    def header(self, names: Sequence[str]) -> list[str]:
        """Those names as the file has them."""
        return _distinct(names)

    @abstractmethod
    def write(self, columns: Sequence[OutputColumn], style: Style) -> None:
        """Add some rows, which came from a file of that style."""


class _Delimited(TableFile):
    def __init__(self, path: str, out: IO[str]) -> None:
        self._path = path
        self._out = out
        self._is_shown = out.isatty()
        self._writer: Any = None

    def header(self, names: Sequence[str]) -> list[str]:
        return list(self._as_cells(names))

    def write(self, columns: Sequence[OutputColumn], style: Style) -> None:
        if self._writer is None:
            # Excel takes a file for UTF-8 only if it has the mark.
            is_for_excel = suffix_of(style.path) in WORKBOOKS and self._path != "-"
            if (style.has_mark or is_for_excel) and not self._is_shown:
                self._out.write("\ufeff")
            separator = self._separator(style)
            self._writer = csv.writer(self._out, delimiter=separator, lineterminator="\n")
            self._writer.writerow(self.header([column.name for column in columns]))
        self._writer.writerows(zip(*(self._as_cells(x.cells) for x in columns), strict=True))

    def _separator(self, style: Style) -> str:
        """That of the input, unless the output's name asks for another format."""
        suffix = suffix_of(self._path)
        if suffix in TSV:
            return "\t"
        becomes_csv = suffix == ".csv" and suffix_of(style.path) != ".csv"
        if becomes_csv and style.separator == "\t":
            return ","
        return style.separator

    def _as_cells(self, texts: Iterable[str]) -> Iterable[str]:
        cells = map(as_cell, texts)
        return map(printable, cells) if self._is_shown else cells


class _JsonLines(TableFile):
    def __init__(self, out: IO[str]) -> None:
        self._out = out

    def write(self, columns: Sequence[OutputColumn], style: Style) -> None:
        names = self.header([column.name for column in columns])
        self._out.writelines(_json_lines(names, columns))


class _Parquet(TableFile):
    """The rows wait in a temporary file of JSON Lines, from which DuckDB writes them all."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._types: dict[str, set[str]] = {}
        self._longest = _LEAST_OBJECT_SIZE

    def write(self, columns: Sequence[OutputColumn], style: Style) -> None:
        names = self.header([column.name for column in columns])
        for name, column in zip(names, columns, strict=True):
            self._types.setdefault(name, set()).update(column.types)
        lines = [line.encode() for line in _json_lines(self._keys, columns)]
        self._longest = max([self._longest, *map(len, lines)])
        self._database.write("rows", lines)

    @property
    def _keys(self) -> list[str]:
        return [f"c{place}" for place in range(len(self._types))]

    def copy_to(self, out: IO[bytes]) -> None:
        database = self._database
        as_read = ", ".join(f"{key}: 'JSON'" for key in self._keys)
        source = (
            f"read_json({path_literal(database.path('rows'))}, columns={{{as_read}}}, "
            "format='newline_delimited', hive_partitioning=false, "
            f"maximum_object_size={self._longest})"
        )
        values = ", ".join(map(self._value, self._keys, self._types))
        path = database.path("table")
        database.rows(f"COPY (SELECT {values} FROM {source}) TO {literal(path)} (FORMAT parquet)")
        with open(path, "rb") as file:
            shutil.copyfileobj(file, out)

    def _value(self, key: str, name: str) -> str:
        """The SQL of a column, in a type that holds those of all the input's files."""
        union = " UNION ALL ".join(f"SELECT NULL::{each}" for each in sorted(self._types[name]))
        sql_type = self._database.value(f"SELECT column_type FROM (DESCRIBE {union})")
        quoted = name.replace('"', '""')
        return (
            f"CASE json_type({key}) WHEN 'VARCHAR' THEN CAST({key} ->> '$' AS {sql_type}) "
            f'ELSE from_json({key}, {literal(as_json(sql_type))}) END AS "{quoted}"'
        )


@contextmanager
def open_text_output(path: str) -> Iterator[IO[str]]:
    with nullcontext(sys.stdout) if path == "-" else atomic_write(path, "w") as out:
        yield out


@contextmanager
def open_table_file(path: str) -> Iterator[TableFile]:
    """It takes cells in the form that `form_for` gives."""
    form = form_for(path)
    if form == "typed":
        with atomic_write(path) as binary, open_database(path, "cannot be written") as database:
            table = _Parquet(database)
            yield table
            table.copy_to(binary)
    else:
        with open_text_output(path) as out:
            yield _JsonLines(out) if form == "json" else _Delimited(path, out)
