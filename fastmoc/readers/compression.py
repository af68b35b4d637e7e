"""Compressed files: which they are, how they are opened, and how their damage shows."""

import bz2
import gzip
import lzma
import zlib
from pathlib import Path
from typing import IO, Any

_OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
#: What a read of truncated or corrupt data raises.
DECOMPRESSION_ERRORS = (EOFError, OSError, lzma.LZMAError, zlib.error)


def is_compressed(path: str) -> bool:
    return Path(path).suffix.lower() in _OPENERS


def decompressed(file: IO[bytes], path: str) -> Any:
    """The contents of the open file, in the format that the suffix of `path` names."""
    return _OPENERS[Path(path).suffix.lower()](file)


def has_unread_data(file: IO[bytes]) -> bool:
    """Ask once the contents have ended: bz2 and lzma stop silently at a damaged later stream."""
    return bool(file.read(1).strip(b"\0"))
