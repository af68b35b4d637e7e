"""The one way in which this package compiles a loop, and keeps its machine code."""

import gc
import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import resources
from typing import Any, NoReturn

import numba
import numba.extending

# These let sums vectorise. Full fastmath would also assume that there is no NaN.
_REORDER_SUMS = {"reassoc", "contract"}

_SOURCES = hashlib.sha256()
for _file in sorted(resources.files("fastmoc.compiled").iterdir(), key=str):
    if _file.name.endswith(".py"):
        _SOURCES.update(_file.read_bytes())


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
    try:
        loop = numba.njit(cache=True, **options)(function)
    except RuntimeError:  # There is no folder in which to write a cache.
        loop = numba.njit(**options)(function)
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
