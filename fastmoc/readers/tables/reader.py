"""What the readers of all formats share: finding columns, and fetching their cells."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

from fastmoc.data.errors import name_some
from fastmoc.readers.tables.columns import (
    Column,
    Form,
    json_column,
    list_column,
    partition_columns,
)
from fastmoc.readers.tables.database import Database, literal
from fastmoc.readers.tables.dialect import MAX_ROW_BYTES, Dialect

_ROWS_PER_BATCH = 2048
# DuckDB's types for whole numbers in JSON. Few programs take one, and Parquet lacks the other.
_WHOLE_TYPES = re.compile(r'"(?:UBIGINT|HUGEINT)"(?!:)')

# A list comes from JSON, from Parquet, or from columns of one name. Only a null is None.
Cell: TypeAlias = str | list[str | None] | None


class Style(NamedTuple):
    """What an output takes over from the file `path`. `has_mark` is of the byte-order mark."""

    path: str
    separator: str = ","
    has_mark: bool = False


class TableBatch(NamedTuple):
    """Some `rows`, numbered from 1, with the `cells` of some columns and the `copies` of others."""

    rows: Sequence[int]
    cells: list[list[Cell]]
    copies: list[Sequence[str]]


def _plain(name: str) -> str:
    return name.strip().casefold()


class TableReader:
    """An open file. The SQL `_source` reads it, and `_is_filled` is false of an empty row."""

    _source: str
    _is_filled = "true"
    _remedy = ""

    def __init__(self, path: str, dialect: Dialect, database: Database) -> None:
        self.path = path
        self.style = Style(path)
        self._dialect = dialect
        self._database = database
        self.own_columns = self._open()
        names = {_plain(column.name) for column in self.own_columns}
        of_folders = [x for x in partition_columns(path) if _plain(x.name) not in names]
        self.columns = self.own_columns + of_folders

    def _open(self) -> list[Column]:
        raise NotImplementedError

    def _value(self, what: str) -> Any:
        return self._database.value(f"SELECT {what} FROM {self._source}")

    def find_all(self, name: str) -> list[Column]:
        """The columns of that name, or else the value at a path such as `data.text`."""
        if found := self._named(name) or self._nested(name):
            return found
        names = name_some(column.name for column in self.columns) or "none at all"
        raise ValueError(f"{self.path} has no column {name!r}, only {names}.{self._remedy}")

    def find(self, name: str) -> Column:
        found = self.find_all(name)
        return found[0] if len(found) == 1 else list_column(found)

    def find_text(self, name: str) -> Column:
        """As `find`, but a format may refuse what cannot be a column of texts."""
        return self.find(name)

    def _named(self, name: str) -> list[Column]:
        """A name may differ in case and outer spaces, if it then stands for only one."""
        if exact := [column for column in self.columns if column.name == name]:
            return exact
        found = [column for column in self.columns if _plain(column.name) == _plain(name)]
        spellings = dict.fromkeys(column.name for column in found)
        if len(spellings) > 1:
            raise ValueError(
                f"{self.path} has the columns {name_some(spellings)}. Spell {name!r} as one is."
            )
        return found

    def _nested(self, name: str) -> list[Column]:
        outer, *keys = name.split(".")
        holders = [column for column in self._named(outer) if column.items]
        inner = [json_column(name, column.json, keys) for column in holders]
        return [column for column in inner if self._value(f"count({column.json})")]

    def type_of(self, column: Column) -> str:
        """DuckDB's name for it. Values of several types are all text."""
        if column.sql_type:
            return column.sql_type
        structure = self._value(f"coalesce(json_group_structure({column.json}), '\"NULL\"')")
        if not self._value(f"bool_or(TRY_CAST({column.text} AS UBIGINT) >= {2**63})"):
            structure = _WHOLE_TYPES.sub('"BIGINT"', structure)
        found = self._database.value(f"SELECT typeof(from_json('null', {literal(structure)}))")
        return "VARCHAR" if found == "JSON" else found

    def count(self) -> int:
        """The number of rows. It must come before `batches`, and refuses a faulty file."""
        return self._value("count(*)")

    def batches(
        self, columns: Sequence[Column], copied: Sequence[Column], form: Form, keeps_empty: bool
    ) -> Iterator[TableBatch]:
        """Some rows at a time. A file without rows gives one batch of none."""
        wanted = [sql for column in columns for sql in (column.text, column.items) if sql]
        wanted += [column.sql(form) for column in copied]
        result = self._database.connection.execute(
            f"SELECT row_number() OVER (), {', '.join(wanted)} FROM {self._source} "
            f"QUALIFY {'true' if keeps_empty else self._is_filled}"
        )
        n_bytes = 0
        rows = result.fetchmany(_ROWS_PER_BATCH)
        if not rows:
            yield TableBatch([], [[] for _ in columns], [[] for _ in copied])
        while rows:
            found = zip(*rows, strict=True)
            numbers = next(found)
            cells = []
            for column in columns:
                texts = next(found)
                n_bytes += self._size(texts)
                if column.items:
                    pairs = zip(texts, next(found), strict=True)
                    cells.append([text if items is None else items for text, items in pairs])
                else:
                    cells.append(list(texts))
            copies: list[Sequence[str]] = list(found)
            n_bytes += sum(map(self._size, copies))
            self._dialect.check_size(self.path, n_bytes)
            yield TableBatch(numbers, cells, copies)
            rows = result.fetchmany(_ROWS_PER_BATCH)

    def _size(self, texts: Sequence[str | None]) -> int:
        sizes = [len(text) for text in texts if text]
        if max(sizes, default=0) > MAX_ROW_BYTES:
            raise ValueError(
                f"{self.path} has a cell of over {MAX_ROW_BYTES:,} characters, which is the limit. "
                "Shorten it."
            )
        return sum(sizes)


class SheetReader(TableReader):
    """A format whose first row names its columns, unless the user says that it has no header."""

    _remedy = (
        " If a title stands above the header, pass --skip-lines. If there is no header, pass "
        "--no-header, and name the columns 1, 2 and so on."
    )

    def _names(self, first_row: Sequence[str]) -> list[str]:
        if self._dialect.no_header:
            return [str(place + 1) for place in range(len(first_row))]
        return list(first_row)

    def find_text(self, name: str) -> Column:
        """A model that knows its texts as column 1 must not take a first row's 1 for that name."""
        column = self.find(name)
        has_words = any(re.search(r"\D", each.name) for each in self.columns)
        if name.isdecimal() and has_words and not self._dialect.no_header:
            raise ValueError(
                f"{self.path} has {name!r} in its first row, which may not be a header. If it is "
                "none, pass --no-header. Otherwise give that column a name that is no number."
            )
        return column
