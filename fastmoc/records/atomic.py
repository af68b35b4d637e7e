"""Write a file whole or not at all."""

import errno
import io
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any, Literal

_DESCRIPTOR = re.compile(r"(?:/dev|/proc/(\d+)(?:/task/\d+)?)/fd/(\d+)")
_MOST_LINKS = 40


def find_descriptor(path: str) -> int | None:
    """The descriptor of this process that a path such as /dev/stdout stands for, if any."""
    for _ in range(_MOST_LINKS):
        folder, name = os.path.split(path)
        found = _DESCRIPTOR.fullmatch(os.path.join(os.path.realpath(folder), name))
        if found and found[1] in (None, str(os.getpid())):
            return int(found[2])
        if not os.path.islink(path):
            break
        path = os.path.join(folder, os.readlink(path))
    return None


class _Descriptor(io.FileIO):
    """Writers must not seek back in it, since a shell's >> sends every write to the end."""

    def seekable(self) -> bool:
        return False


@contextmanager
def atomic_write(
    path: str | os.PathLike[str], mode: Literal["wb", "w"] = "wb"
) -> Iterator[IO[Any]]:
    """Open a file that takes the place of `path` only if the block ends without an error.

    Otherwise it acts as `open` does: it follows a symbolic link, keeps an existing file's
    permissions and refuses a read-only one. Text is UTF-8 with bare line feeds. A pipe, a device
    or a descriptor cannot be replaced, and is written directly. A file that is a mount point, or
    whose folder is read-only, is overwritten once the new one is complete.
    """
    text: dict[str, Any] = {} if mode == "wb" else {"encoding": "utf-8", "newline": "\n"}
    path = os.fspath(path)
    if (descriptor := find_descriptor(path)) is not None:
        # Opening the path afresh would empty the file that the shell has opened for us.
        sys.stdout.flush()
        binary = io.BufferedWriter(_Descriptor(descriptor, "w", closefd=False))
        with binary if mode == "wb" else io.TextIOWrapper(binary, **text) as direct:
            yield direct
        return
    is_special = os.path.exists(path) and not os.path.isfile(path)
    if is_special or not os.path.basename(path):
        with open(path, mode, **text) as file:
            yield file
        return

    target = os.path.realpath(path)
    folder, replaces = os.path.dirname(target), os.path.exists(target)
    if replaces and not os.access(folder, os.W_OK):
        folder = tempfile.gettempdir()
    temporary = os.path.join(folder, f".{os.urandom(8).hex()}.part")
    try:
        if replaces:
            os.close(os.open(path, os.O_WRONLY))
        with open(temporary, mode.replace("w", "x"), **text) as file:
            if replaces:
                shutil.copymode(target, temporary)
            yield file
            file.flush()
            os.fsync(file.fileno())
        _replace(temporary, target)
    except BaseException as error:
        with suppress(OSError):
            os.remove(temporary)
        if isinstance(error, OSError) and error.filename == temporary:
            raise OSError(error.errno, error.strerror, path) from None
        raise


def _replace(temporary: str, target: str) -> None:
    try:
        os.replace(temporary, target)
    except OSError as error:
        # A container's bind mount cannot be renamed over, nor can a file in a read-only folder.
        if error.errno not in (errno.EBUSY, errno.EXDEV, errno.EROFS, errno.EACCES, errno.EPERM):
            raise
        shutil.copyfile(temporary, target)
        os.remove(temporary)
