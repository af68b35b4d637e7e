"""Write a file whole or not at all, and never over work that would be lost."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import IO, Any, Literal

from boltons.fileutils import atomic_save

from fastmoc.records.access import keep_access
from fastmoc.records.header import kind_of

_DESCRIPTOR = re.compile(r"(?:/dev|/proc/(?P<process>\d+)(?:/task/\d+)?)/fd/(?P<descriptor>\d+)")
_MOST_LINKS = 40

# The version of each file when this thread locked it.
_locked_versions: ContextVar[dict[str, tuple[int, ...]]] = ContextVar("locked_versions")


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


def _version(path: str) -> tuple[int, ...]:
    try:
        found = os.stat(path)
    except FileNotFoundError:
        return ()
    return found.st_ino, found.st_size, found.st_mtime_ns


@contextmanager
def locked(path: str) -> Iterator[None]:
    """Held from reading a file to writing it once, so that no other writer's change is lost.

    Those who ask for the lock take turns. If anyone else writes the file, the holder is refused.
    """
    from filelock import FileLock  # Slow to import.

    target = os.path.realpath(path)
    folder, name = os.path.split(target)
    os.stat(folder)  # The lock would create a folder that is missing.
    # The lock is empty and stays, so it is open to whoever may later be given the file.
    with FileLock(os.path.join(folder, f".{name}.lck"), mode=0o666):
        token = _locked_versions.set(_locked_versions.get({}) | {target: _version(target)})
        try:
            yield
        finally:
            _locked_versions.reset(token)


def _check_nothing_is_lost(path: str, is_review: bool) -> None:
    version = _version(path)
    if not version:
        return
    if version != _locked_versions.get({}).get(os.path.realpath(path), version):
        raise ValueError(
            f"{path} was written by another program meanwhile, so it was left as it is. Try again."
        )
    if not is_review and os.access(path, os.R_OK) and kind_of(path) == "Review":
        raise ValueError(
            f"{path} holds a review, whose answers would be erased. Write to another file, or "
            "delete this one first."
        )


@contextmanager
def atomic_write(
    path: str | os.PathLike[str], mode: Literal["wb", "w"] = "wb", *, is_review: bool = False
) -> Iterator[IO[Any]]:
    """Open a file that takes the place of `path` only if the block ends without an error.

    Otherwise it acts as `open` does: it follows a symbolic link, keeps an existing file's owner,
    group and permissions, and refuses a read-only one. Text is UTF-8 with bare line feeds. A pipe,
    a device or a descriptor cannot be replaced, and is written directly.

    Only a review may replace a review.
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
        with atomic_save(os.path.realpath(path), part_file=part, buffering=0) as raw:
            with suppress(FileNotFoundError):
                keep_access(path, raw.fileno())
            with open(raw.fileno(), mode, closefd=False, **text) as file:
                yield file
            # The slow step comes first, so that the renaming follows the check at once.
            os.fsync(raw.fileno())
            _check_nothing_is_lost(path, is_review)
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
