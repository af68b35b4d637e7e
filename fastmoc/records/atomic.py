"""Write a file whole or not at all."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import IO, Any, Literal

from boltons.fileutils import atomic_save

_DESCRIPTOR = re.compile(r"(?:/dev|/proc/(?P<process>\d+)(?:/task/\d+)?)/fd/(?P<descriptor>\d+)")
_MOST_LINKS = 40


def _find_descriptor(path: str) -> int | None:
    """The descriptor of this process that a path such as /dev/stdout stands for, if any."""
    for _ in range(_MOST_LINKS):
        folder, name = os.path.split(path)
        found = _DESCRIPTOR.fullmatch(os.path.join(os.path.realpath(folder), name))
        if found and found["process"] in (None, str(os.getpid())):
            return int(found["descriptor"])
        if not os.path.islink(path):
            break
        path = os.path.join(folder, os.readlink(path))
    return None


def is_replaced(path: str) -> bool:
    """Whether writing there takes the place of a file, unlike writing to a pipe or a device."""
    return os.path.isfile(path) and _find_descriptor(path) is None


def locked(path: str) -> AbstractContextManager[Any]:
    """Held from reading a file to writing it again, so that no other process's change is lost."""
    from filelock import FileLock  # Slow to import.

    folder, name = os.path.split(os.path.realpath(path))
    os.stat(folder)  # The lock would create a folder that is missing.
    return FileLock(os.path.join(folder, f".{name}.lock"))


@contextmanager
def atomic_write(
    path: str | os.PathLike[str], mode: Literal["wb", "w"] = "wb"
) -> Iterator[IO[Any]]:
    """Open a file that takes the place of `path` only if the block ends without an error.

    Otherwise it acts as `open` does: it follows a symbolic link, keeps an existing file's
    permissions and refuses a read-only one. Text is UTF-8 with bare line feeds. A pipe, a device
    or a descriptor cannot be replaced, and is written directly.
    """
    text: dict[str, Any] = {} if mode == "wb" else {"encoding": "utf-8", "newline": "\n"}
    path = os.fspath(path)
    if not is_replaced(path) and (os.path.exists(path) or not os.path.basename(path)):
        # Opening a descriptor's path afresh would empty the file that the shell has opened for us.
        descriptor = _find_descriptor(path)
        sys.stdout.flush()
        with open(path if descriptor is None else os.dup(descriptor), mode, **text) as file:
            yield file
        return

    # Renaming would replace even a read-only file, so the right to write to it is tried first.
    if os.path.exists(path):
        os.close(os.open(path, os.O_WRONLY))
    part = f".{os.urandom(8).hex()}.part"
    try:
        with (
            atomic_save(os.path.realpath(path), part_file=part, buffering=0) as raw,
            open(raw.fileno(), mode, closefd=False, **text) as file,
        ):
            yield file
    except OSError as error:
        # An error about the temporary file should name the caller's path.
        if not str(error.filename).endswith(part):
            raise
        reason = error.strerror
        if os.path.exists(path):
            reason = (
                f"{reason}. It cannot be replaced in one step, so it was left as it is. Write to "
                "a folder that you may change, and in a container mount the folder, not the file"
            )
        raise OSError(error.errno, reason, path) from None
