"""Parsed rows kept on disk, since reading arrays back is many times faster than parsing text."""

import pickle
import shutil
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import suppress
from typing import IO

from fastmoc.data.errors import warn
from fastmoc.readers.parsing import CsrBuilder

# The spool only saves time, so it must not take the room that other programs need.
_SHARE_OF_FREE_SPACE = 0.5


class Spool:
    """Blocks in a temporary file. The system deletes it however the process ends.

    If the disk has no room for them, it warns and closes itself.
    """

    def __init__(self) -> None:
        self.is_closed = False
        self._file: IO[bytes] | None = None
        self._starts: list[int] = []
        self._room = 0.0

    def add(self, block: CsrBuilder) -> None:
        if self.is_closed:
            return
        try:
            file = self._file or self._open()
            if file.tell() + block.n_bytes > self._room:
                self._give_up("they would take over half of its free space")
                return
            self._starts.append(file.tell())
            pickle.dump(block, file, pickle.HIGHEST_PROTOCOL)
            file.flush()
        except OSError as error:
            self._give_up(error.strerror or str(error))

    def __iter__(self) -> Iterator[CsrBuilder]:
        for start in self._starts:
            assert self._file is not None
            self._file.seek(start)  # Another pass may have moved the file meanwhile.
            yield pickle.load(self._file)

    def close(self) -> None:
        self.is_closed = True
        if self._file is not None:
            with suppress(OSError):  # Closing tries again to write what a full disk refused.
                self._file.close()

    def _open(self) -> IO[bytes]:
        self._room = _SHARE_OF_FREE_SPACE * shutil.disk_usage(tempfile.gettempdir()).free
        self._file = tempfile.TemporaryFile(prefix="fastmoc-")  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        return self._file

    def _give_up(self, cause: str) -> None:
        self.close()
        message = (
            f"The parsed rows cannot be kept in {tempfile.tempdir or 'a temporary folder'}: "
            f"{cause}. Every pass will parse the text again, which is several times slower. "
            "Set TMPDIR to a folder with more room."
        )
        warn(UserWarning(message))
