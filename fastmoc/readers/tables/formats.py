"""`open_table`: the reader for a file's name."""

from collections.abc import Iterator
from contextlib import contextmanager

from fastmoc.readers.tables.database import QueryError, open_database
from fastmoc.readers.tables.delimited import Delimited
from fastmoc.readers.tables.dialect import (
    JSON_LINES,
    MAX_ROW_BYTES,
    PARQUET,
    WORKBOOKS,
    Dialect,
    suffix_of,
)
from fastmoc.readers.tables.parquet import Parquet
from fastmoc.readers.tables.reader import TableReader
from fastmoc.readers.tables.records import RECORDS_REMEDY, Records
from fastmoc.readers.tables.workbook import Workbook

_READERS: dict[str, type[TableReader]] = {
    **dict.fromkeys(PARQUET, Parquet),
    **dict.fromkeys([*JSON_LINES, ".json"], Records),
    **dict.fromkeys(WORKBOOKS, Workbook),
}
# What to say in place of those errors of DuckDB's whose advice a user cannot follow.
_CAUSES = {
    "maximum_object_size": f"has a JSON object of over {MAX_ROW_BYTES:,} bytes, which is the limit "
    f"for a row. {RECORDS_REMEDY}",
    "Invalid string encoding": "has bytes that are not UTF-8 text in a column that is read. Store "
    "texts as UTF-8, and keep other bytes only in a .parquet output.",
}


@contextmanager
def open_table(path: str, dialect: Dialect) -> Iterator[TableReader]:
    """The suffix tells the kind of file. One that is not known is delimited text."""
    suffix = suffix_of(path)
    if suffix == ".numbers":
        raise ValueError(f"{path} is a file of Apple's Numbers. Export it as Excel or CSV.")
    try:
        with open_database(path, "cannot be read") as database:
            yield _READERS.get(suffix, Delimited)(path, dialect, database)
    except QueryError as error:
        for sign, cause in _CAUSES.items():
            if sign in str(error):
                raise ValueError(f"{path} {cause}") from None
        raise
