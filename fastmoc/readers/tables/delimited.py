"""CSV and TSV. Every cell is read as it was written, never as a number."""

import re
from itertools import chain, islice
from typing import NamedTuple

from fastmoc.readers.tables.columns import Column, text_column
from fastmoc.readers.tables.database import literal, path_literal
from fastmoc.readers.tables.dialect import LONG_ROW, MAX_COLUMNS, MAX_ROW_BYTES, TSV, suffix_of
from fastmoc.readers.tables.lines import TextFile
from fastmoc.readers.tables.reader import SheetReader, Style

_MAX_HEADER_LINES = 100
# DuckDB holds the rows that it rejects in memory, and lines of spaces are among them.
_MAX_REJECTED = 2**16
# A quote at a cell's start that is not yet closed, so that the cell goes on in the next line.
_OPEN_CELL = re.compile(rb'(?:^|[,;|\t])"(?:[^"]|"")*+\Z')
# Left to guess, DuckDB takes apostrophes for quotes, and skips lines that it does not like.
_DIALECT = (
    "header=false, skip=0, comment='', new_line='\\n', hive_partitioning=false, strict_mode=true, "
    f"max_line_size={MAX_ROW_BYTES}, buffer_size={2 * MAX_ROW_BYTES}"
)
_FAULTS = {
    "MISSING COLUMNS": "has fewer cells than the header. Fill it up, or delete it",
    "TOO MANY COLUMNS": "has more cells than the header. Put quotes round a cell that holds {!r}",
    "UNQUOTED VALUE": "has a quote that is not closed at the end of its cell. Write an inner quote "
    "twice, or pass --no-quoting if quotes are plain text",
    "LINE SIZE OVER MAXIMUM": f"{LONG_ROW}. Close its quote, or shorten it",
}
_BACKSLASH = "has a backslash before a quote. If inner quotes are written so, pass --escape '\\'"


class _Fault(NamedTuple):
    """A row that DuckDB rejected: the byte at which it starts, DuckDB's cause, and its text."""

    position: int
    kind: str
    text: str


class _Reading(NamedTuple):
    """What one way of reading a file gave. `fault` is the first, if it has any."""

    n_rows: int
    fault: _Fault | None


class Delimited(SheetReader):
    """The first row alone tells the separator, so that one ragged row cannot change it."""

    _remedy = f"{SheetReader._remedy} See also --separator."

    def _open(self) -> list[Column]:
        dialect = self._dialect
        file = TextFile(self.path, dialect)
        lines = file.lines()
        header = b""
        self._n_lines_above = sum(1 for _ in islice(lines, dialect.skip_lines))
        # A spreadsheet writes an empty row as its separators.
        blank = b" \n" if dialect.no_header else b' ,;|\t"\n'
        for line in lines:
            if not header and not line.strip(blank):
                self._n_lines_above += 1
                continue
            header += line
            if not self._ends_inside_quotes(header):
                break
            if header.count(b"\n") > _MAX_HEADER_LINES or len(header) > MAX_ROW_BYTES:
                raise ValueError(f"{self.path}: its header {_FAULTS['UNQUOTED VALUE']}.")
        if not header:
            raise ValueError(
                f"{self.path} is empty. It needs a header, and then a line for each row."
            )
        if dialect.no_header:
            self._rest = chain([header], lines)
        else:
            self._rest = chain(lines)
            self._n_lines_above += header.count(b"\n")

        separator, first_row = self._read_header(header.rstrip(b"\n") + b"\n")
        self.style = Style(self.path, separator, file.has_mark)
        self._cells = [f"c{place}" for place in range(len(first_row))]
        self._is_filled = f"trim(concat({', '.join(self._cells)})) <> ''"
        pairs = zip(self._names(first_row), self._cells, strict=True)
        return [text_column(name, f"coalesce({cell}, '')") for name, cell in pairs]

    def _ends_inside_quotes(self, header: bytes) -> bool:
        if self._dialect.escape != '"':
            header = header.replace(f'{self._dialect.escape}"'.encode(), b"")
        if self._dialect.quoting is False or header.count(b'"') % 2 == 0:
            return False
        return _OPEN_CELL.search(header) is not None

    def _options(self, path: str, is_quoted: bool) -> str:
        quote = literal('"' if is_quoted else "")
        escape = literal(self._dialect.escape if is_quoted else "")
        return f"{path_literal(path)}, {_DIALECT}, quote={quote}, escape={escape}"

    def _read_header(self, header: bytes) -> tuple[str, list[str]]:
        """The separator, and the cells."""
        if max(map(header.count, b",;|\t")) > MAX_COLUMNS:
            raise ValueError(f"{self.path} has over {MAX_COLUMNS:,} columns, which is the limit.")
        is_tsv = suffix_of(self.path) in TSV
        given = self._dialect.separator
        if not given and is_tsv and b"\t" in header:
            given = "\t"
        path = self._database.write("header", [header])
        options = f"{self._options(path, self._dialect.quoting is not False)}, all_varchar=true"
        if given:
            options += f", delim={literal(given)}"
        separator = self._database.value(f"SELECT Delimiter FROM sniff_csv({options})")
        cells, *_ = self._database.rows(f"FROM read_csv({options})")
        if len(cells) == 1 and not given and is_tsv:
            separator = "\t"
        return separator, [cell or "" for cell in cells]

    def _try(self, path: str, is_quoted: bool) -> _Reading:
        """Read in that way, and leave `_source` reading so."""
        types = ", ".join(f"{cell}: 'VARCHAR'" for cell in self._cells)
        read = (
            f"read_csv({self._options(path, is_quoted)}, delim={literal(self.style.separator)}, "
            f"auto_detect=false, columns={{{types}}}"
        )

        # Read every cell once with the faults stored, as an error would not say where it is.
        database = self._database
        [(n_rows, _)] = database.rows(
            f"SELECT count(*), bool_or({self._is_filled}) "
            f"FROM {read}, store_rejects=true, rejects_limit={_MAX_REJECTED})"
        )
        # A line of spaces is no fault, unless so many are stored that they may hide one.
        n_rejected = database.value("SELECT count(*) FROM reject_errors")
        faults = database.rows(
            "SELECT line_byte_position, error_type, csv_line FROM reject_errors "
            f"WHERE regexp_matches(csv_line, '\\S') OR {n_rejected >= _MAX_REJECTED} "
            "ORDER BY line_byte_position, error_type <> 'UNQUOTED VALUE' LIMIT 1"
        )
        database.rows("DROP TABLE reject_errors; DROP TABLE reject_scans")
        self._source = f"{read}, ignore_errors={n_rejected > 0})"
        return _Reading(n_rows, _Fault(*faults[0]) if faults else None)

    def count(self) -> int:
        path = self._database.write("rows", self._rest)
        dialect = self._dialect
        if dialect.quoting is None and dialect.escape == '"' and self.style.separator == "\t":
            reading = self._try_both_ways(path)
        else:
            reading = self._try(path, dialect.quoting is not False)
        if (fault := reading.fault) is not None:
            cause = _FAULTS.get(fault.kind, "cannot be read. Correct it")
            if '\\"' in fault.text and dialect.escape == '"':
                cause = _BACKSLASH
            elif dialect.no_header and not dialect.separator:
                cause = "does not fit the first row, if {!r} parts the cells. Name the --separator"
            line = self._n_lines_above + _line_at(path, fault.position)
            raise ValueError(f"{self.path}, line {line} {cause.format(self.style.separator)}.")
        return reading.n_rows

    def _try_both_ways(self, path: str) -> _Reading:
        """Many programs write tab-separated text without quoting it."""
        plain = self._try(path, is_quoted=False)
        quoted = self._try(path, is_quoted=True)
        if quoted.fault is not None:
            if plain.fault is None:
                return self._try(path, is_quoted=False)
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
