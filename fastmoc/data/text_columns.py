"""A column of strings as numbers. `np.unique` sorts every row, which takes longer than a fit."""

from collections import Counter, defaultdict
from itertools import count
from typing import Any, NamedTuple

import numpy as np

_N_PROBES = 64


class Numbered(NamedTuple):
    """The distinct values in rising order, and each row's position among them."""

    names: np.ndarray
    positions: np.ndarray


def number_text(column: Any) -> Numbered | None:
    """None unless it is an array or a pandas column that has a string in every row."""
    is_pandas = hasattr(column, "factorize")
    if not (is_pandas or type(column) is np.ndarray):
        return None
    if column.ndim != 1 or column.dtype.kind not in "OUT":
        return None
    holds_objects = column.dtype == object or getattr(column.dtype, "storage", "") == "python"
    try:
        if is_pandas and not holds_objects:
            found = _by_pandas(column)
        else:
            found = _by_dictionary(np.asarray(column))
    except (TypeError, ValueError):  # Values that cannot be hashed or compared are no strings.
        return None
    names = found.names
    if set(map(type, names)) != {str} or found.positions.min() < 0:
        return None
    order = np.array(sorted(range(len(names)), key=names.__getitem__))
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(order))
    dtype = object if is_pandas else column.dtype
    return Numbered(np.array(names, dtype)[order], ranks[found.positions])


class _Found(NamedTuple):
    """The distinct values in any order, and each row's position, which is -1 if it is missing."""

    names: list[Any]
    positions: np.ndarray


def _by_pandas(column: Any) -> _Found:
    """It reads Arrow's strings and categories without making a Python string of each row."""
    # Arrow sorts as Python does, and faster.
    positions, names = column.factorize(sort=True)
    return _Found(np.asarray(names, object).tolist(), positions)


def _by_dictionary(column: np.ndarray) -> _Found:
    # Labels are mostly one class, and a comparison finds its rows much sooner than a look-up.
    probes = Counter(column[:: max(len(column) // _N_PROBES, 1)].tolist())
    common = [name for name, times in probes.items() if 2 * times > probes.total()]
    others = np.flatnonzero(column != np.array(common, column.dtype)) if common else slice(None)

    numbers = defaultdict(count(len(common)).__next__, dict.fromkeys(common, 0))
    positions = np.zeros(len(column), np.intp)
    positions[others] = np.fromiter(map(numbers.__getitem__, column[others].tolist()), np.intp)
    return _Found(list(numbers), positions)
