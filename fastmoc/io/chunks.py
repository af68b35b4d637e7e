"""Files, folders and open streams as chunks of whole lines, and errors that say where they are."""

import bz2
import gzip
import io
import lzma
import os
import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import IO, Any, TypeAlias

import numpy as np

MAX_LINE_LENGTH = 2**27

File: TypeAlias = str | os.PathLike[str] | IO[Any]
Files: TypeAlias = File | Sequence[File]

_DECOMPRESSORS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}


class SvmlightError(ValueError):
    """A file that cannot be read as asked. The message names the file, the line and the cause."""


def quote(word: str) -> str:
    return repr(word if len(word) <= 40 else word[:40] + "...")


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


class _Bytes(io.RawIOBase):
    """The bytes of an open file up to an offset. Closing this leaves the file open."""

    def __init__(self, file: IO[Any], start: int | None, stop: int | None) -> None:
        self._file, self._position, self._stop = file, start, stop

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        if self._position is None:
            data = self._file.read(size)
        else:  # Another pass may have moved the file meanwhile.
            self._file.seek(self._position)
            limit = size if self._stop is None else min(size, self._stop - self._position)
            data, self._position = self._file.read(limit), self._file.tell()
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
        return self.stream is None and Path(self.name).suffix.lower() in _DECOMPRESSORS

    @property
    def is_rereadable(self) -> bool:
        if self.stream is not None:
            return self.start is not None
        return os.path.isfile(self.name) or not os.path.exists(self.name)

    @property
    def size(self) -> int:
        """The bytes on disk, or zero where that is unknown."""
        return os.path.getsize(self.name) if self.stream is None else 0

    def split(self, size: int) -> list["Span"]:
        """Spans of about `size` bytes that other machines can read. A compressed file is one."""
        whole, cuts = replace(self, name=os.path.abspath(self.name)), [0]
        if self.is_compressed:
            return [whole]
        with open(self.name, "rb") as file:
            # Only the first span looks for a header, so it reaches past the leading comments.
            while _is_skipped(file.readline(MAX_LINE_LENGTH).decode("utf-8-sig", "replace")):
                pass
            while file.seek(size, os.SEEK_CUR) < self.size:
                if len(file.readline(MAX_LINE_LENGTH + 2)) > MAX_LINE_LENGTH + 1:
                    raise SvmlightError(
                        f"{self.name}: no line feed in {MAX_LINE_LENGTH:,} bytes, so workers "
                        "cannot share the file; end its lines with LF or CRLF"
                    )
                cuts.append(file.tell())
        return [replace(whole, start=a, stop=b) for a, b in pairwise([*cuts, self.size])]

    def chunks(self, size: int, progress: Callable[[int], object] | None = None) -> Iterator[Chunk]:
        """Yield about `size` characters at a time. `progress` is told the bytes read."""
        with ExitStack() as stack:
            file = (
                stack.enter_context(open(self.name, "rb")) if self.stream is None else self.stream
            )
            raw: Any = _Bytes(file, self.start, self.stop)
            if self.is_compressed:
                raw = _DECOMPRESSORS[Path(self.name).suffix.lower()](file)
            stream = stack.enter_context(io.TextIOWrapper(raw, "utf-8-sig", "replace"))
            line, is_leading = 1, self.stream is not None or not self.start
            while text := self._read_lines(stream, 0 if is_leading else size, line):
                ended = text if text.endswith("\n") else text + "\n"
                yield (chunk := Chunk(self.name, line, ended.encode(), is_leading))
                line, is_leading = line + chunk.n_lines, is_leading and _is_skipped(ended)
                if progress is not None and self.stream is None and file.seekable():
                    progress(file.tell())
            # bz2 and lzma stop silently at a later stream that starts badly.
            if self.is_compressed and file.read(1).strip(b"\0"):
                raise SvmlightError(
                    f"{self.name}, line {line}: the data from here on is corrupt; "
                    "get the file again"
                )

    def _read_lines(self, stream: io.TextIOWrapper, size: int, line: int) -> str:
        try:
            head = stream.read(size)
            n_begun = len(head) - head.rfind("\n") - 1
            tail = stream.readline(MAX_LINE_LENGTH + 1 - n_begun)
        except (EOFError, OSError, zlib.error, lzma.LZMAError) as error:
            if getattr(error, "errno", None) or isinstance(error, io.UnsupportedOperation):
                raise  # The system failed, not the file's contents.
            raise SvmlightError(
                f"{self.name}, line {line} or later: the compressed data is truncated or corrupt "
                f"({error}); get the file again, or correct its suffix"
            ) from error
        if n_begun + len(tail) - tail.endswith("\n") > MAX_LINE_LENGTH:
            line += head.count("\n")
            raise SvmlightError(
                f"{self.name}, line {line}: the line is over the limit of {MAX_LINE_LENGTH:,} "
                "characters; put each row on its own line"
            )
        return head + tail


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
        is_open = hasattr(file, "read")
        spans += [_open_span(file)] if is_open else map(Span, _list_files(os.fsdecode(file)))
    return spans


def _open_span(stream: IO[Any]) -> Span:
    name = getattr(stream, "name", None)
    try:
        start = stream.tell() if stream.seekable() else None
    except (AttributeError, OSError):
        start = None  # It can still be read once.
    return Span(name if name and isinstance(name, str) else "<open file>", stream, start)


def _list_files(path: str, is_top: bool = True) -> list[str]:
    if not os.path.isdir(path):
        return [path]
    # Spark and Hadoop keep their markers and checksums under names that start with _ or a dot.
    names = [name for name in os.listdir(path) if not name.startswith(("_", "."))]
    names.sort(key=lambda name: (re.sub(r"\d+", lambda run: run[0].zfill(20), name), name))
    found = [file for name in names for file in _list_files(os.path.join(path, name), False)]
    if is_top and not found:
        raise SvmlightError(f"{path}: the folder holds no files; check how it was written")
    return found
