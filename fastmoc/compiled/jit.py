"""The one way in which this package compiles a loop, and keeps its machine code."""

import hashlib
from collections.abc import Callable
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


def _compile(function: Callable[..., Any], **options: Any) -> Any:
    if numba.config.DISABLE_JIT:  # type: ignore[attr-defined]
        return _refuse_to_interpret
    options |= {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    # Numba's cache watches only a loop's own file, but the loop also holds code from the others.
    # Its entries go by name, so a name that follows all the sources keeps them fresh.
    function.__qualname__ += f"_{_SOURCES.hexdigest()[:8]}"
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # There is no folder in which to write a cache.
        return numba.njit(**options)(function)


def jit(function: Callable[..., Any]) -> Any:
    """Compile on first use, release the GIL, cache on disk and let sums be reordered."""
    return _compile(function, fastmath=_REORDER_SUMS)


def jit_strict(function: Callable[..., Any]) -> Any:
    """Like `jit`, with sums in the order written: faster than gathers where rows are short."""
    return _compile(function, fastmath=False)  # Left unset, it would follow the first caller.


def jit_inline(function: Callable[..., Any]) -> Any:
    """For a step of a strict loop."""
    return _compile(function, fastmath=False, forceinline=True, no_cpython_wrapper=True)


def intrinsic(function: Callable[..., Any]) -> Any:
    """Numba's `intrinsic`, whose own annotation counts the typing context as an argument."""
    return numba.extending.intrinsic(function)
