"""Write a file whole or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any, Literal


@contextmanager
def atomic_write(
    path: str | os.PathLike[str], mode: Literal["wb", "w"] = "wb"
) -> Iterator[IO[Any]]:
    """Open a file that takes the place of `path` only if the block ends without an error.

    Otherwise it acts as `open` does: it follows a symbolic link, keeps an existing file's
    permissions and refuses a read-only one. Text is UTF-8 with bare line feeds. A pipe or a
    device cannot be replaced, and is written directly.
    """
    text: dict[str, Any] = {} if mode == "wb" else {"encoding": "utf-8", "newline": "\n"}
    path = os.fspath(path)
    is_special = os.path.exists(path) and not os.path.isfile(path)
    if is_special or not os.path.basename(path):
        with open(path, mode, **text) as file:
            yield file
        return

    target = os.path.realpath(path)
    temporary = os.path.join(os.path.dirname(target), f".{secrets.token_hex(8)}.part")
    try:
        if replaces := os.path.exists(target):
            os.close(os.open(path, os.O_WRONLY))
        with open(temporary, mode.replace("w", "x"), **text) as file:
            if replaces:
                shutil.copymode(target, temporary)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, target)
    except BaseException as error:
        with suppress(OSError):
            os.remove(temporary)
        if isinstance(error, OSError) and error.filename == temporary:
            raise OSError(error.errno, error.strerror, path) from None
        raise
