"""A table's file of text, decompressed and decoded.

Python does this for DuckDB, which knows few codecs and refuses mixed line ends.
"""

import codecs
import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import IO

from fastmoc.readers import compression
from fastmoc.readers.tables.dialect import LONG_ROW, MAX_ROW_BYTES, Dialect

# These take the byte-order mark off by themselves.
_MARKED_CODECS = ("utf-8-sig", "utf-16", "utf-32")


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


class TextFile:
    """Once a line is read, `has_mark` tells whether the file starts with a byte-order mark."""

    def __init__(self, path: str, dialect: Dialect) -> None:
        self._path = path
        self._dialect = dialect
        self.has_mark = codecs.lookup(dialect.encoding).name in _MARKED_CODECS

    def lines(self, splits_long: bool = False) -> Iterator[bytes]:
        """Each as UTF-8 with a line feed. One that is too long for a row is split, or refused."""
        path = self._path
        dialect = self._dialect
        if os.path.isfile(path):
            dialect.check_size(path, os.path.getsize(path))
        number = 1
        n_bytes = 0
        with _opened(path) as file:
            # A bad byte becomes a surrogate, which fails to encode, and so shows its line.
            text = io.TextIOWrapper(file, dialect.encoding, "surrogateescape")
            try:
                for line in iter(partial(text.readline, MAX_ROW_BYTES + 1), ""):
                    encoded = line.encode()
                    if len(encoded) > MAX_ROW_BYTES and not splits_long:
                        raise ValueError(f"{path}, line {number} {LONG_ROW}. Shorten it.")
                    if n_bytes == 0:
                        encoded = self._first(encoded)
                    n_bytes += len(line)
                    if n_bytes > dialect.max_bytes:
                        dialect.check_size(path, n_bytes)
                    yield encoded
                    number += line[-1] == "\n"
            except UnicodeError:
                raise ValueError(
                    f"{path}, line {number} is not {dialect.encoding} text. Name its --encoding: "
                    "Excel writes cp1252 on Windows, and utf-16 as 'Unicode Text'.",
                ) from None
            finally:
                text.detach()

    def _first(self, line: bytes) -> bytes:
        if b"\0" in line:  # As in UTF-16 that is read as UTF-8.
            raise UnicodeError
        self.has_mark |= line.startswith(codecs.BOM_UTF8)
        return line.removeprefix(codecs.BOM_UTF8)
