"""A DuckDB database in memory, with a temporary folder for the files that it reads."""

import errno
import glob
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from tempfile import TemporaryDirectory
from typing import Any

from fastmoc.data.errors import shorten

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def literal(text: str) -> str:
    """The text as a string of SQL. Given a parameter instead, DuckDB 1.4 would import pandas."""
    return "'" + text.replace("'", "''") + "'"


def path_literal(path: str) -> str:
    """DuckDB takes the name of a file to read for a pattern."""
    return literal(glob.escape(os.path.abspath(path)))


@dataclass(frozen=True)
class Database:
    connection: Any
    folder: str

    def rows(self, query: str) -> list[tuple[Any, ...]]:
        return self.connection.execute(query).fetchall()

    def value(self, query: str) -> Any:
        [(value,)] = self.rows(query)
        return value

    def path(self, name: str) -> str:
        return os.path.join(self.folder, name)

    def write(self, name: str, lines: Iterable[bytes]) -> str:
        """Add the lines to that temporary file, and return its path."""
        try:
            with open(self.path(name), "ab") as file:
                file.writelines(lines)
        except OSError as error:
            if error.errno not in _NO_ROOM:
                raise
            raise _no_room(self.folder, os.strerror(error.errno)) from None
        return self.path(name)


def _no_room(folder: str, reason: str) -> OSError:
    return OSError(
        f"A temporary copy of the table does not fit in {os.path.dirname(folder)}: {reason}. "
        "Make room there, or name another folder in the variable TMPDIR."
    )


class QueryError(ValueError):
    """DuckDB could not do what it was asked."""


@contextmanager
def open_database(path: str, failure: str) -> Iterator[Database]:
    """DuckDB's errors are told as a `failure` of `path`, for which the temporary files stand."""
    try:
        import duckdb
    except ImportError as error:
        raise ValueError("Tables need DuckDB. Install fastmoc with its tables extra.") from error
    # By default it would download extensions, and spill into the working folder.
    offline = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    with TemporaryDirectory() as folder:
        config: dict[str, Any] = offline | {"threads": 1, "temp_directory": folder}
        with duckdb.connect(config=config) as connection:
            connection.execute("SET enable_progress_bar = false")
            database = Database(connection, folder)
            try:
                yield database
            except duckdb.Error as error:
                cause = str(error).splitlines()[0]
                for reason in map(os.strerror, _NO_ROOM):
                    if cause.endswith(reason):
                        raise _no_room(folder, reason) from None
                for copy in os.listdir(folder):
                    cause = cause.replace(database.path(copy), path)
                raise QueryError(f"{path} {failure}: {shorten(cause, 300)}") from None
