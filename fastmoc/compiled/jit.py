"""The one way in which this package compiles a loop, and keeps its machine code."""

import hashlib
import pickle
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module, resources
from pathlib import Path
from typing import Any

import numba
import numba.extending
from numba.core import caching, runtime, serialize

# These let sums vectorise. Full fastmath would also assume that there is no NaN.
_REORDER_SUMS = {"reassoc", "contract"}

# A loop's machine code includes the loops that it calls, so it depends on every file here.
_SOURCES = hashlib.sha256(numba.__version__.encode())
for _file in sorted(resources.files("fastmoc.compiled").iterdir(), key=str):
    if _file.name.endswith((".py", ".pyc")) and _file.is_file():
        _SOURCES.update(_file.read_bytes())


def _checksum(code: bytes) -> bytes:
    return hashlib.sha256(_SOURCES.digest() + code).digest()


class _Cache(caching.FunctionCache):
    """A file for each signature of a loop, which is used only if its checksum is right.

    Numba's own cache watches one source file, and fails on a damaged index or a full disk. Here
    the checksum covers the code and all its sources, so a stale, cut or mixed file is a miss.
    """

    def _path(self, signature: Any, codegen: Any) -> Path:
        key = hashlib.sha256(repr(self._index_key(signature, codegen)).encode()).hexdigest()
        return Path(self.cache_path, f"{self._impl.filename_base}.{key[:16]}.nbc")

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            stored = self._path(sig, target_context.codegen()).read_bytes()
        except OSError:
            return None
        checksum, code = stored[:32], stored[32:]
        if checksum != _checksum(code):
            return None
        # Numba would start its whole compiler here. Finished code needs only these symbols.
        runtime.rtsys.initialize(target_context)
        import_module("numba.cpython.hashing")
        return self._impl.rebuild(target_context, pickle.loads(code))

    def save_overload(self, sig: Any, data: Any) -> None:
        if self._impl.check_cachable(data):
            code = serialize.dumps(self._impl.reduce(data))
            with suppress(OSError):
                self._path(sig, data.codegen).write_bytes(_checksum(code) + code)


def _compile(function: Callable[..., Any], **options: Any) -> Any:
    options |= {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    loop: Any = numba.njit(**options)(function)
    with suppress(RuntimeError):  # Numba found no writable cache directory.
        loop._cache = _Cache(function)
    return loop


def jit(function: Callable[..., Any]) -> Any:
    """Compile on first use, release the GIL, cache on disk and let sums be reordered."""
    return _compile(function, fastmath=_REORDER_SUMS)


def jit_strict(function: Callable[..., Any]) -> Any:
    """Like `jit`, with sums in the order written: faster than gathers where rows are short."""
    return _compile(function, fastmath=False)  # Left unset, it would follow the first caller.


def jit_inline(function: Callable[..., Any]) -> Any:
    """For a step of a strict loop. It holds no references, so that calling it counts none."""
    return _compile(function, fastmath=False, forceinline=True, no_cpython_wrapper=True, _nrt=False)


def intrinsic(function: Callable[..., Any]) -> Any:
    """Numba's `intrinsic`, whose own annotation counts the typing context as an argument."""
    return numba.extending.intrinsic(function)
