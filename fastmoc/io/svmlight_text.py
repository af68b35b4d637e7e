"""An svmlight file as chunks of whole lines, and errors that say where they are."""

import bz2
import gzip
import io
import lzma
import os
import re
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

MAX_LINE_LENGTH = 2**27

Progress = Callable[[int, int], object]

_DECOMPRESSORS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_WORD = re.compile(rb"[^ \t\n#]*")


class SvmlightError(ValueError):
    """A file that cannot be read as asked. The message names the file, the line and the cause."""


def error_at(path: str, line: int, cause: str) -> SvmlightError:
    return SvmlightError(f"{path}, line {line}: {cause}")


def quote(word: str) -> str:
    return repr(word if len(word) <= 40 else word[:40] + "...")


@dataclass(frozen=True)
class Chunk:
    """Whole lines of a file as UTF-8, each ending in a newline."""

    path: str
    first_line: int
    text: bytes

    @cached_property
    def n_lines(self) -> int:
        return self.count("\n")

    def count(self, character: str) -> int:
        # Several times faster than bytes.count.
        return int(np.count_nonzero(np.frombuffer(self.text, np.uint8) == ord(character)))

    def line_at(self, offset: int) -> int:
        return self.first_line + self.text.count(b"\n", 0, offset)

    def word_at(self, offset: int) -> str:
        word = _WORD.match(self.text, offset)
        assert word is not None
        return word[0].decode()

    def error(self, offset: int, cause: str) -> SvmlightError:
        return error_at(self.path, self.line_at(offset), cause)


def read_chunks(path: str, size: int, progress: Progress | None) -> Iterator[Chunk]:
    """Yield about `size` characters at a time, completed to the end of a line.

    Leading comments and empty lines are left out, and the line after them, which may be a header,
    comes alone.
    """
    decompress = _DECOMPRESSORS.get(Path(path).suffix.lower(), lambda file: file)
    with (
        open(path, "rb") as file,
        io.TextIOWrapper(decompress(file), encoding="utf-8-sig", errors="replace") as stream,
    ):
        line, has_begun = 1, False
        while text := _read_lines(stream, size if has_begun else 0, path, line):
            chunk = Chunk(path, line, (text if text.endswith("\n") else text + "\n").encode())
            line += chunk.n_lines
            has_begun = has_begun or text == " \n" or text.lstrip(" \t")[:1] not in "#\n"
            if has_begun:
                yield chunk
            if progress is not None and file.seekable():
                progress(file.tell(), os.fstat(file.fileno()).st_size)
        # bz2 and lzma stop without a word at a later stream that starts badly.
        if file.read(1).strip(b"\0"):
            raise error_at(path, line, "the data from here on is corrupt; get the file again")


def _read_lines(stream: io.TextIOWrapper, size: int, path: str, line: int) -> str:
    try:
        head = stream.read(size)
        n_begun = len(head) - head.rfind("\n") - 1
        tail = stream.readline(MAX_LINE_LENGTH + 1 - n_begun)
    except (EOFError, OSError, zlib.error, lzma.LZMAError) as error:
        if getattr(error, "errno", None):  # The system failed, not the file's contents.
            raise
        raise SvmlightError(
            f"{path}, line {line} or later: the compressed data is truncated or corrupt "
            f"({error}); get the file again, or correct its suffix"
        ) from error
    if n_begun + len(tail) - tail.endswith("\n") > MAX_LINE_LENGTH:
        cause = f"the line is over the limit of {MAX_LINE_LENGTH:,} characters; put one row a line"
        raise error_at(path, line + head.count("\n"), cause)
    return head + tail
