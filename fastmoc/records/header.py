"""What the first bytes of a file say that it holds."""

import os
import re
from typing import IO

MANIFEST = "fastmoc.json"
# The manifest comes first, so its name follows ZIP's first header even in a truncated file.
_NAME_OFFSET = 30
_KIND = re.compile(rb'"kind": "(?P<kind>\w+)"')


def is_archive(file: IO[bytes]) -> bool:
    """Whether the file starts as one of ours does."""
    return file.read(_NAME_OFFSET + len(MANIFEST))[_NAME_OFFSET:] == MANIFEST.encode()


def kind_of(path: str | os.PathLike[str]) -> str | None:
    """What a fastmoc file holds, by the start of its manifest. Any other file gives None."""
    with open(path, "rb") as file:
        if not is_archive(file):
            return None
        found = _KIND.search(file.read(256))
    return found["kind"].decode() if found else None
