"""The one way in which this package compiles a loop, and keeps its machine code."""

import gc
import hashlib
import pickle
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib import resources
from typing import Any, NoReturn

import numba
import numba.extending
from numba.core.caching import FunctionCache, IndexDataCacheFile

# These let sums vectorise. Full fastmath would also assume that there is no NaN.
_REORDER_SUMS = {"reassoc", "contract"}

_SOURCES = hashlib.sha256()
for _file in sorted(resources.files("fastmoc.compiled").iterdir(), key=str):
    if _file.name.endswith(".py"):
        _SOURCES.update(_file.read_bytes())


class _CheckedFiles(IndexDataCacheFile):
    """A loop's cache files. A damaged one counts as absent, and so is written again."""

    def _load_index(self) -> dict[Any, str]:
        try:
            return dict(super()._load_index())
        except Exception:  # A damaged pickle fails in many ways.
            return {}

    def save(self, key: Any, data: Any) -> None:
        content = self._dump((numba.__version__, key, data))
        super().save(key, (zlib.crc32(content), content))

    def load(self, key: Any) -> Any:
        try:
            checksum, content = super().load(key)
            # Damaged machine code would crash the process.
            if zlib.crc32(content) != checksum:
                return None
            version, own_key, data = pickle.loads(content)
        except Exception:
            return None
        # After a failed write, the index may point to the code for other types.
        return data if (version, own_key) == (numba.__version__, key) else None


class _Cache(FunctionCache):
    """Numba's cache, in which a fault costs only the time to compile."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        stamp = self._impl.locator.get_source_stamp()
        self._cache_file = _CheckedFiles(self.cache_path, self._impl.filename_base, stamp)

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError, ValueError):  # The second is for a damaged name in the index.
            super().save_overload(sig, data)


def _refuse_to_interpret(*_: Any) -> NoReturn:
    raise RuntimeError(
        "NUMBA_DISABLE_JIT is set, and fastmoc's loops run only when they are compiled. "
        "Unset it for the process that uses fastmoc."
    )


@contextmanager
def _without_collection() -> Iterator[None]:
    """The compiler makes so many objects that collecting them would take a fifth of its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _compile(function: Callable[..., Any], **options: Any) -> Any:
    if numba.config.DISABLE_JIT:  # type: ignore[attr-defined]
        return _refuse_to_interpret
    options |= {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    # Numba's cache watches only a loop's own file, but the loop also holds code from the others.
    # Its entries go by name, so a name that follows all the sources keeps them fresh.
    function.__qualname__ += f"_{_SOURCES.hexdigest()[:8]}"
    loop = numba.njit(**options)(function)
    with suppress(RuntimeError, OSError):  # There is no folder in which to write a cache.
        loop._cache = _Cache(function)
    loop.compile = _without_collection()(loop.compile)
    return loop


def jit(function: Callable[..., Any]) -> Any:
    """Compile on first use, release the GIL, cache on disk and let sums be reordered."""
    return _compile(function, fastmath=_REORDER_SUMS)


def jit_strict(function: Callable[..., Any]) -> Any:
    """Like `jit`, with sums in the order written: faster than gathers where rows are short."""
    return _compile(function, fastmath=False)  # Left unset, it would follow the first caller.


def jit_step(function: Callable[..., Any]) -> Any:
    """For a step that only other loops call, which then needs no entry from Python."""
    return _compile(function, fastmath=False, no_cpython_wrapper=True)


def jit_fast_step(function: Callable[..., Any]) -> Any:
    """Like `jit_step`, with sums that may be reordered."""
    return _compile(function, fastmath=_REORDER_SUMS, no_cpython_wrapper=True)


def jit_inline(function: Callable[..., Any]) -> Any:
    """For a step that is too short to be called."""
    return _compile(function, fastmath=False, forceinline=True, no_cpython_wrapper=True)


def intrinsic(function: Callable[..., Any]) -> Any:
    """Numba's `intrinsic`, whose own annotation counts the typing context as an argument."""
    return numba.extending.intrinsic(function)
