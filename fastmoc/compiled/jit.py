"""The one way in which this package compiles a loop."""

from collections.abc import Callable
from typing import Any

import numba
import numba.extending

# These let sums vectorise. Full fastmath would also assume that there is no NaN.
_REORDER_SUMS = {"reassoc", "contract"}


def _compile(function: Callable[..., Any], **options: Any) -> Any:
    options |= {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # Numba found no writable cache directory.
        return numba.njit(**options)(function)


def jit(function: Callable[..., Any]) -> Any:
    """Compile on first use, release the GIL, cache on disk and let sums be reordered."""
    return _compile(function, fastmath=_REORDER_SUMS)


def jit_strict(function: Callable[..., Any]) -> Any:
    """Like `jit`, with sums in the order written: faster than gathers where rows are short."""
    return _compile(function)


def jit_inline(function: Callable[..., Any]) -> Any:
    """For a step of a strict loop. It holds no references, so that calling it counts none."""
    return _compile(function, forceinline=True, _nrt=False)


def intrinsic(function: Callable[..., Any]) -> Any:
    """Numba's `intrinsic`, whose own annotation counts the typing context as an argument."""
    return numba.extending.intrinsic(function)
