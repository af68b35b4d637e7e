"""Errors and warnings that know which parameters they name.

The command line shows those names as its own flags.
"""

import inspect
import math
import warnings
from collections.abc import Callable
from typing import Any

# Where a fit sends its warnings. Filters would silence them too, but for every thread at once.
Warn = Callable[[Warning], None]
MAX_DENSE_SIZE = 2**32


class NamesParameters(Exception):
    """`parameters` are the Python names that the message mentions."""

    def __init__(self, message: str, *parameters: str) -> None:
        super().__init__(message)
        self.parameters = parameters


class ParameterError(NamesParameters, ValueError):
    """Bad input whose cause or remedy is a parameter."""


class ParameterWarning(NamesParameters, UserWarning):
    """A doubtful result whose cause or remedy is a parameter."""


def warn(warning: Warning) -> None:
    """Issue a warning from the first line outside this package, however deep the call."""
    frame = inspect.currentframe()
    level = 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] == "fastmoc":
        frame = frame.f_back
        level += 1
    warnings.warn(warning, stacklevel=level)


def ignore(warning: Warning) -> None:
    """The `Warn` of a fit whose warnings a later fit will repeat."""


def shorten(text: str, length: int = 60) -> str:
    """The start of a user's text, which may be a whole document."""
    return text if len(text) <= length else f"{text[:length]}..."


def name_some(values: Any) -> str:
    """The first few values, for a message."""
    names = values.tolist() if hasattr(values, "tolist") else list(values)
    some = ", ".join(shorten(repr(name)) for name in names[:5])
    return f"{some} and {len(names) - 5} more" if len(names) > 5 else some


def check_dense_size(shape: tuple[int, ...], what: str, remedy: str) -> None:
    """Refuse a result so large that filling it would only end in the process being killed."""
    if math.prod(shape) > MAX_DENSE_SIZE:
        raise ValueError(
            f"{what} would hold {' x '.join(f'{n:,}' for n in shape)} numbers, and the limit is "
            f"{MAX_DENSE_SIZE:,}. {remedy}"
        )
