"""Tables of text, read by DuckDB: CSV and TSV, JSON Lines and Parquet.

Python first decompresses and decodes a file of text into a temporary copy, since DuckDB knows few
codecs and refuses mixed line ends. Every cell is read as it was written, never as a number.
"""

import glob
import io
import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any, NamedTuple, TypeAlias

from fastmoc.data.errors import name_some, shorten, warn
from fastmoc.readers import compression

MAX_ROW_BYTES = 2**23
MAX_COLUMNS = 2**14
_ROWS_PER_BATCH = 2048
_MAX_HEADER_LINES = 100
# A quote at a cell's start that is not yet closed, so that the cell goes on in the next line.
_OPEN_CELL = re.compile(rb'(?:^|[,;|\t])"(?:[^"]|"")*+\Z')
_SPREADSHEETS = (".xlsx", ".xlsm", ".xls", ".ods", ".numbers")
# Left to guess, DuckDB takes apostrophes for quotes, and skips lines that it does not like.
_DIALECT = "header=false, skip=0, comment='', new_line='\\n', hive_partitioning=false"
_FAULTS = {
    "MISSING COLUMNS": "has fewer cells than the header. Fill it up, or delete it",
    "TOO MANY COLUMNS": "has more cells than the header. Put quotes round a cell that holds {!r}",
    "UNQUOTED VALUE": "has a quote that is not closed at the end of its cell. Write an inner quote "
    "twice, or pass --no-quoting if quotes are plain text",
    "LINE SIZE OVER MAXIMUM": f"starts a row of over {MAX_ROW_BYTES:,} bytes, which is the limit. "
    "Close its quote, or shorten it",
}

# A list comes from JSON or Parquet.
Cell: TypeAlias = str | list[str | None] | None


@dataclass(frozen=True, kw_only=True)
class Dialect:
    """How a file is written. None is left to the file. `max_bytes` limits its text."""

    encoding: str = "utf-8"
    separator: str | None = None
    skip_lines: int = 0
    quoting: bool | None = None
    max_bytes: int = 2**31

    def check_size(self, name: str, n_bytes: int) -> None:
        if n_bytes > self.max_bytes:
            raise ValueError(
                f"{name} holds over {self.max_bytes:,} bytes of text, which is the limit for this "
                "command. Split it, or take a sample."
            )


def suffix_of(path: str) -> str:
    """Without that of any compression."""
    name = Path(path.lower())
    return Path(name.stem).suffix if compression.is_compressed(path) else name.suffix


@contextmanager
def _opened(path: str) -> Iterator[IO[bytes]]:
    if path == "-":
        yield sys.stdin.buffer
        return
    with open(path, "rb") as file:
        if not compression.is_compressed(path):
            yield file
            return
        try:
            yield compression.decompressed(file, path)
            if compression.has_unread_data(file):
                raise EOFError("its later data is corrupt")
        except compression.DECOMPRESSION_ERRORS as error:
            raise ValueError(f"{path} cannot be decompressed: {error}. Copy it again.") from None


def _lines(path: str, dialect: Dialect) -> Iterator[bytes]:
    """Each line as UTF-8 with a line feed. One that has only spaces is emptied."""
    if os.path.isfile(path):
        dialect.check_size(path, os.path.getsize(path))
    number = 0
    n_bytes = 0
    with _opened(path) as file:
        # A bad byte becomes a surrogate, which fails to encode, and so shows its line.
        text = io.TextIOWrapper(file, dialect.encoding, "surrogateescape")
        try:
            for line in iter(partial(text.readline, MAX_ROW_BYTES + 1), ""):
                if number == 0:
                    line = line.removeprefix("\ufeff")
                encoded = b"\n" if line.isspace() else line.encode()
                if number == 0 and b"\0" in encoded:  # As in UTF-16 that is read as UTF-8.
                    raise UnicodeError
                number += 1
                n_bytes += len(line)
                if max(len(line), len(encoded)) > MAX_ROW_BYTES:
                    raise ValueError(f"{path}, line {number} {_FAULTS['LINE SIZE OVER MAXIMUM']}.")
                if n_bytes > dialect.max_bytes:
                    dialect.check_size(path, n_bytes)
                yield encoded
        except UnicodeError:
            raise ValueError(
                f"{path}, line {number + 1} is not {dialect.encoding} text. Name its --encoding: "
                "Excel writes cp1252 on Windows, and utf-16 as 'Unicode Text'.",
            ) from None
        finally:
            text.detach()


class TableReader:
    """An open file. `columns` are its names, and `_source` is the SQL that reads it."""

    columns: list[str]
    _source: str
    _remedy = ""

    def __init__(self, path: str, dialect: Dialect, database: Any, folder: str) -> None:
        self.path = path
        self._dialect = dialect
        self._database = database
        self._folder = folder
        self._parameters: dict[str, Any] = {}
        self._open()

    def _open(self) -> None:
        raise NotImplementedError

    def _cell(self, column: int) -> list[str]:
        """The SQL of a cell as text and, where it may be one, as a list."""
        raise NotImplementedError

    def _query(self, what: str) -> Any:
        return self._database.execute(f"SELECT {what} FROM {self._source}", self._parameters)

    def _copy(self, name: str, lines: Any) -> str:
        path = os.path.join(self._folder, name)
        with open(path, "wb") as file:
            file.writelines(lines)
        return path

    def find(self, name: str) -> int:
        """The column of that name, or else the one that differs only in case and outer spaces."""
        for form in str, lambda text: text.strip().casefold():
            found = [place for place, own in enumerate(self.columns) if form(own) == form(name)]
            if len(found) > 1:
                raise ValueError(f"{self.path} has {len(found)} columns {name!r}. Rename one.")
            if found:
                return found[0]
        raise ValueError(
            f"{self.path} has no column {name!r}, only {name_some(self.columns) or 'none at all'}."
            f"{self._remedy}",
        )

    def count(self) -> int:
        """The number of rows. It must come before `batches`, and refuses a faulty file."""
        return self._query("count(*)").fetchone()[0]

    def batches(self, places: Sequence[int]) -> Iterator[list[list[Cell]]]:
        """Those columns, for some rows at a time."""
        forms = list(map(self._cell, places))
        n_bytes = 0
        result = self._query(", ".join(sql for each in forms for sql in each))
        while rows := result.fetchmany(_ROWS_PER_BATCH):
            # Each column comes as its texts, and then perhaps as its lists.
            found = zip(*rows, strict=True)
            batch = []
            for each in forms:
                texts, *lists = islice(found, len(each))
                sizes = [len(text) for text in texts if text]
                if max(sizes, default=0) > MAX_ROW_BYTES:
                    raise ValueError(
                        f"{self.path} has a cell of over {MAX_ROW_BYTES:,} characters, which is "
                        "the limit. Shorten it."
                    )
                n_bytes += sum(sizes)
                self._dialect.check_size(self.path, n_bytes)
                if lists:
                    pairs = zip(texts, *lists, strict=True)
                    batch.append([text if items is None else items for text, items in pairs])
                else:
                    batch.append(list(texts))
            yield batch


class _Fault(NamedTuple):
    """A row that DuckDB rejected: the byte at which it starts, and DuckDB's name for the cause."""

    position: int
    kind: str


class _Reading(NamedTuple):
    """What one way of reading a file gave. `fault` is the first, if it has any."""

    n_rows: int
    n_blank: int
    fault: _Fault | None


class _Delimited(TableReader):
    """The header alone tells the separator, so that one ragged row cannot change it."""

    _remedy = " If a title stands above the header, pass --skip-lines. See also --separator."

    def _open(self) -> None:
        lines = _lines(self.path, self._dialect)
        header = b""
        self._n_lines_above = sum(1 for _ in islice(lines, self._dialect.skip_lines))
        for line in lines:
            self._n_lines_above += 1
            if not header and not line.strip(b' ,;|\t"\n'):
                continue  # A spreadsheet writes an empty row as its separators.
            header += line
            if not self._ends_inside_quotes(header):
                break
            if header.count(b"\n") > _MAX_HEADER_LINES or len(header) > MAX_ROW_BYTES:
                raise ValueError(f"{self.path}: its header {_FAULTS['UNQUOTED VALUE']}.")
        if not header:
            raise ValueError(
                f"{self.path} is empty. It needs a header, and then a line for each row."
            )
        self._read_header(header.rstrip(b"\n") + b"\n")
        self._rest = lines

    def _ends_inside_quotes(self, header: bytes) -> bool:
        if self._dialect.quoting is False or header.count(b'"') % 2 == 0:
            return False
        return _OPEN_CELL.search(header) is not None

    def _read_header(self, header: bytes) -> None:
        path = self._copy("header", [header])
        is_tsv = suffix_of(self.path) in (".tsv", ".tab")
        given = self._dialect.separator
        if not given and is_tsv and b"\t" in header:
            given = "\t"
        quote = "" if self._dialect.quoting is False else '"'
        options = f"{_DIALECT}, all_varchar=true, quote=$quote, escape=$quote, strict_mode=true"
        values = {"path": glob.escape(path), "quote": quote}
        if given:
            options += ", delim=$separator"
            values["separator"] = given
        if max(map(header.count, b",;|\t")) > MAX_COLUMNS:
            raise ValueError(f"{self.path} has over {MAX_COLUMNS:,} columns, which is the limit.")
        ask = partial(self._database.execute, parameters=values)
        [self._separator] = ask(f"SELECT Delimiter FROM sniff_csv($path, {options})").fetchone()
        names = ask(f"SELECT * FROM read_csv($path, {options})").fetchone()
        self.columns = [name or "" for name in names]
        if len(names) == 1 and not given and is_tsv:
            self._separator = "\t"

    def _cell(self, column: int) -> list[str]:
        return [f"coalesce(c{column}, '')"]

    def _try(self, path: str, quote: str) -> _Reading:
        """Read with that quote, and leave `_source` reading so."""
        names = [f"c{place}" for place in range(len(self.columns))]
        read = (
            f"read_csv($path, {_DIALECT}, auto_detect=false, delim=$separator, columns=$columns, "
            "quote=$quote, escape=$quote, strict_mode=true, allow_quoted_nulls=false, "
            f"max_line_size={MAX_ROW_BYTES}, buffer_size={2 * MAX_ROW_BYTES}"
        )
        # In a single column, a pair of quotes is an empty text, and a blank line is no row.
        is_row = f"trim(concat({', '.join(names)})) <> ''" if len(names) > 1 else "c0 IS NOT NULL"
        self._parameters = {
            "path": glob.escape(path),
            "separator": self._separator,
            "quote": quote,
            "columns": dict.fromkeys(names, "VARCHAR"),
        }

        # Count the rows once with their faults stored, as an error would not say where it is.
        self._source = f"{read}, store_rejects=true, rejects_limit=1)"
        [(n_rows, n_all)] = self._query(f"count(*) FILTER ({is_row}), count(*)").fetchall()
        ask = self._database.execute
        rejected = ask("SELECT line_byte_position, error_type FROM reject_errors").fetchone()
        ask("DROP TABLE reject_errors; DROP TABLE reject_scans")
        self._source = f"{read}) WHERE {is_row}"
        fault = None if rejected is None else _Fault(*rejected)
        return _Reading(n_rows, n_all - n_rows, fault)

    def count(self) -> int:
        path = self._copy("rows", self._rest)
        quoting = self._dialect.quoting
        if quoting is None and self._separator == "\t":
            reading = self._try_both_ways(path)
        else:
            reading = self._try(path, "" if quoting is False else '"')
        if reading.fault is not None:
            cause = _FAULTS.get(reading.fault.kind, "cannot be read. Correct it")
            line = self._n_lines_above + _line_at(path, reading.fault.position)
            raise ValueError(f"{self.path}, line {line} {cause.format(self._separator)}.")
        if reading.n_blank and len(self.columns) == 1:
            message = f"{self.path}: blank lines are no rows, and it has {reading.n_blank:,}."
            warn(UserWarning(f'{message} Write an empty text as "".'))
        return reading.n_rows

    def _try_both_ways(self, path: str) -> _Reading:
        """Many programs write tab-separated text without quoting it."""
        plain = self._try(path, "")
        quoted = self._try(path, '"')
        if quoted.fault is not None:
            if plain.fault is None:
                return self._try(path, "")
            # The right way of reading gets further.
            return quoted._replace(fault=max(quoted.fault, plain.fault))
        if plain.fault is None and plain.n_rows != quoted.n_rows:
            raise ValueError(
                f"{self.path} has {quoted.n_rows:,} rows if quotes enclose its cells, and "
                f"{plain.n_rows:,} if they are plain text. Say which, with --quoting or "
                "--no-quoting."
            )
        return quoted


def _line_at(path: str, position: int) -> int:
    """The first line from that byte on that is not blank. DuckDB's own number counts rows."""
    number = 0
    with open(path, "rb") as file:
        for line in file:
            number += 1
            position -= len(line)
            if position < 0 and line != b"\n":
                break
    return number


class _JsonLines(TableReader):
    def _open(self) -> None:
        lines = islice(_lines(self.path, self._dialect), self._dialect.skip_lines, None)
        self._parameters = {"path": glob.escape(self._copy("rows", lines))}
        if suffix_of(self.path) == ".json":
            form = "format='auto'"
        else:
            # A broken line then reads as null. DuckDB's own error would name the wrong one.
            form = "format='newline_delimited', ignore_errors=true"
        self._source = (
            f"read_json_objects($path, {form}, hive_partitioning=false, "
            f"maximum_object_size={2 * MAX_ROW_BYTES}) WITH ORDINALITY"
        )
        is_faulty = "json_type(json) IS DISTINCT FROM 'OBJECT'"
        [(row,)] = self._query(f"min(ordinality) FILTER ({is_faulty})").fetchall()
        if row is not None:
            raise ValueError(f"{self.path}, row {row} is not a whole JSON object. Correct it.")
        keys = self._query("DISTINCT unnest(json_keys(json))").fetchall()
        self.columns = sorted(key for (key,) in keys)

    def _cell(self, column: int) -> list[str]:
        pointer = "/" + self.columns[column].replace("~", "~0").replace("/", "~1")
        self._parameters[f"key{column}"] = pointer
        key = f"$key{column}::VARCHAR"
        items = f"""from_json(json -> {key}, '["VARCHAR"]')"""
        return [f"(json ->> {key})", f"CASE json_type(json, {key}) WHEN 'ARRAY' THEN {items} END"]


class _Parquet(TableReader):
    def _open(self) -> None:
        self._parameters = {"path": glob.escape(os.path.abspath(self.path))}
        self._source = "read_parquet($path, hive_partitioning=false)"
        described = self._database.execute(f"DESCRIBE FROM {self._source}", self._parameters)
        schema = described.fetchall()
        self.columns = [name for name, *_ in schema]
        self._types = [sql_type for _, sql_type, *_ in schema]

    def _cell(self, column: int) -> list[str]:
        kinds = ["VARCHAR", "VARCHAR[]"] if self._types[column].endswith("]") else ["VARCHAR"]
        return [f"CAST(#{column + 1} AS {kind})" for kind in kinds]


_KINDS: dict[str, type[TableReader]] = {
    ".parquet": _Parquet,
    ".pq": _Parquet,
    ".jsonl": _JsonLines,
    ".ndjson": _JsonLines,
    ".json": _JsonLines,
}


@contextmanager
def open_table(path: str, dialect: Dialect) -> Iterator[TableReader]:
    """The suffix tells the kind of file. Any other than JSON's and Parquet's is delimited text."""
    if suffix_of(path) in _SPREADSHEETS:
        raise ValueError(f"{path} is a spreadsheet's own file. Save it as CSV.")
    try:
        import duckdb
    except ImportError as error:
        raise ValueError("Tables need DuckDB. Install fastmoc with its tables extra.") from error
    # By default it would download extensions, and spill into the working folder.
    offline = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    with TemporaryDirectory() as folder:
        config: dict[str, Any] = offline | {"threads": 1, "temp_directory": folder}
        with duckdb.connect(config=config) as database:
            database.execute("SET enable_progress_bar = false")
            reader = _KINDS.get(suffix_of(path), _Delimited)
            try:
                yield reader(path, dialect, database, folder)
            except duckdb.Error as error:
                cause = str(error).splitlines()[0]
                for copy in "rows", "header":
                    cause = cause.replace(os.path.join(folder, copy), path)
                raise ValueError(f"{path} cannot be read: {shorten(cause, 300)}") from None
