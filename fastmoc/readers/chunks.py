"""Files, folders and open streams as chunks of whole lines, and errors that say where they are."""

import codecs
import io
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import IO, Any, TypeAlias

import numpy as np

from fastmoc.readers import compression

MAX_LINE_LENGTH = 2**27
_TRIAL_SIZE = 2**20

File: TypeAlias = str | os.PathLike[str] | IO[Any]
Files: TypeAlias = File | Sequence[File]


class SvmlightError(ValueError):
    """A file that cannot be read as asked. The message names the file, the line and the cause."""


@dataclass(frozen=True)
class Chunk:
    """Whole lines of a file as UTF-8, each ending in a newline.

    `is_leading` marks a single line with no row before it, which may be a comment or a header.
    """

    name: str
    first_line: int
    text: bytes
    is_leading: bool

    @cached_property
    def n_lines(self) -> int:
        return self.count("\n")

    def count(self, character: str) -> int:
        # Several times faster than bytes.count.
        return int(np.count_nonzero(np.frombuffer(self.text, np.uint8) == ord(character)))

    def place(self, offset: int) -> str:
        n_newlines = np.count_nonzero(np.frombuffer(self.text, np.uint8, offset) == ord("\n"))
        return f"{self.name}, line {self.first_line + n_newlines}"

    def error(self, offset: int, cause: str) -> SvmlightError:
        return SvmlightError(f"{self.place(offset)}: {cause}")


class _Bytes:
    """The bytes of an open file up to an offset."""

    def __init__(self, file: IO[Any], start: int | None, stop: int | None) -> None:
        self._file = file
        self._position = start
        self._stop = stop

    def read(self, size: int) -> bytes:
        if self._position is None:
            # A pipe's `read` would wait for all of `size`.
            data = getattr(self._file, "read1", self._file.read)(size)
        else:  # Another pass may have moved the file meanwhile.
            self._file.seek(self._position)
            limit = size if self._stop is None else min(size, self._stop - self._position)
            data = self._file.read(limit)
            self._position = self._file.tell()
        return data.encode(errors="replace") if isinstance(data, str) else data


@dataclass(frozen=True)
class Span:
    """A file, or the lines between two of its byte offsets. `stream` is set if it came open.

    The line numbers of a span count from its own start.
    """

    name: str
    stream: IO[Any] | None = None
    start: int | None = None
    stop: int | None = None

    @property
    def is_compressed(self) -> bool:
        return self.stream is None and compression.is_compressed(self.name)

    @property
    def is_rereadable(self) -> bool:
        if self.stream is not None:
            return self.start is not None
        return os.path.isfile(self.name) or not os.path.exists(self.name)

    @property
    def size(self) -> int:
        """The bytes on disk, or zero where that is unknown."""
        return os.path.getsize(self.name) if self.stream is None else 0

    def estimate_text_size(self, enough: int) -> float:
        """The bytes of text, judged from a compressed file's start. It stops at `enough`."""
        if not self.is_compressed:
            return self.size
        with open(self.name, "rb") as file, compression.decompressed(file, self.name) as text:
            n_bytes = 0
            while file.tell() < _TRIAL_SIZE or file.tell() == self.size:
                data = self._read(text, _TRIAL_SIZE)
                n_bytes += len(data)
                if not data or n_bytes > enough:
                    break
            return n_bytes * self.size / max(file.tell(), 1)

    def split(self, size: int) -> list["Span"]:
        """Spans of about `size` bytes that other machines can read. A compressed file is one."""
        whole = replace(self, name=os.path.abspath(self.name))
        if self.is_compressed:
            return [whole]
        cuts = [0]
        with open(self.name, "rb") as file:
            # Only the first span looks for a header, so it reaches past the leading comments.
            while _is_skipped(file.readline(MAX_LINE_LENGTH).decode("utf-8-sig", "replace")):
                pass
            # Jump ahead, and cut at the end of the line that the jump lands in.
            while file.seek(size, os.SEEK_CUR) < self.size:
                if len(file.readline(MAX_LINE_LENGTH + 2)) > MAX_LINE_LENGTH + 1:
                    raise SvmlightError(
                        f"{self.name}: no line feed in {MAX_LINE_LENGTH:,} bytes, so workers "
                        "cannot share the file; end its lines with LF or CRLF"
                    )
                cuts.append(file.tell())
        return [replace(whole, start=a, stop=b) for a, b in pairwise([*cuts, self.size])]

    def chunks(self, size: int, bar: Any = None) -> Iterator[Chunk]:
        """Yield about `size` characters at a time, or what a pipe has. `bar` counts the bytes."""
        line = 1
        is_leading = self.stream is not None or not self.start
        pending = ""
        for text in self._texts(size, bar):
            if len(pending) + len(text.partition("\n")[0]) > MAX_LINE_LENGTH:
                raise SvmlightError(
                    f"{self.name}, line {line}: the line is over the limit of {MAX_LINE_LENGTH:,} "
                    "characters; put each row on its own line"
                )
            pending += text

            # Leading lines go one at a time, and the other whole lines together.
            start = 0
            stop = pending.rfind("\n", len(pending) - len(text)) + 1
            while start < stop:
                end = pending.find("\n", start) + 1 if is_leading else stop
                lines = pending[start:end]
                chunk = Chunk(self.name, line, lines.encode(), is_leading)
                yield chunk
                start = end
                line += chunk.n_lines
                is_leading = is_leading and _is_skipped(lines)
            pending = pending[stop:]
        if pending:
            yield Chunk(self.name, line, f"{pending}\n".encode(), is_leading)

    def _texts(self, size: int, bar: Any) -> Iterator[str]:
        utf8 = codecs.getincrementaldecoder("utf-8-sig")("replace")
        decoder = io.IncrementalNewlineDecoder(utf8, translate=True)
        with open(self.name, "rb") if self.stream is None else nullcontext(self.stream) as file:
            if self.is_compressed:
                raw = compression.decompressed(file, self.name)
            else:
                raw = _Bytes(file, self.start, self.stop)
            n_counted = 0
            while data := self._read(raw, size):
                yield decoder.decode(data)
                if bar is not None:
                    # The bar's total is the size on disk, and not that of the text.
                    is_measured = self.is_compressed and file.seekable()
                    n_new = file.tell() - n_counted if is_measured else len(data)
                    bar.update(n_new)
                    n_counted += n_new
            yield decoder.decode(b"", final=True)
            if self.is_compressed and compression.has_unread_data(file):
                raise SvmlightError(f"{self.name}: the later data is corrupt; get the file again")

    def _read(self, raw: Any, size: int) -> bytes:
        try:
            return raw.read(size)
        except compression.DECOMPRESSION_ERRORS as error:
            if getattr(error, "errno", None) or isinstance(error, io.UnsupportedOperation):
                raise  # The system failed, not the file's contents.
            raise SvmlightError(
                f"{self.name}: the compressed data is truncated or corrupt "
                f"({error}); get the file again, or correct its suffix"
            ) from error


def _is_skipped(line: str) -> bool:
    """Whether a line is a comment or blank. A lone space may be a row."""
    return line.rstrip("\r\n") != " " and line.lstrip(" \t")[:1] in ("#", "\r", "\n")


def list_spans(files: Files) -> list[Span]:
    """A span for each file, with the parts of a folder in the order of their numbers."""
    listed: Any = files if isinstance(files, list | tuple) else [files]
    if not listed:
        raise SvmlightError("The list of files is empty. Name at least one.")
    spans: list[Span] = []
    for file in listed:
        if hasattr(file, "read"):
            spans.append(_open_span(file))
        else:
            spans.extend(Span(path) for path in list_files(os.fsdecode(file)))
    return spans


def _open_span(stream: IO[Any]) -> Span:
    name = getattr(stream, "name", None)
    try:
        start = stream.tell() if stream.seekable() else None
    except (AttributeError, OSError):
        start = None  # It can still be read once.
    return Span(name if name and isinstance(name, str) else "<open file>", stream, start)


def _natural_order(name: str) -> tuple[str, str]:
    """A key by which part-2 sorts before part-10."""
    padded = re.sub(r"\d+", lambda digits: digits.group().zfill(20), name)
    return padded, name


def list_files(path: str, is_top: bool = True) -> list[str]:
    if not os.path.isdir(path):
        return [path]
    # Spark and Hadoop keep their markers and checksums under names that start with _ or a dot.
    names = [name for name in os.listdir(path) if not name.startswith(("_", "."))]
    found = []
    for name in sorted(names, key=_natural_order):
        found += list_files(os.path.join(path, name), is_top=False)
    if is_top and not found:
        raise SvmlightError(f"{path}: the folder holds no files; check how it was written")
    return found
