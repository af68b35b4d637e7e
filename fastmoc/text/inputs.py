"""The caller's texts, in any container, as checked chunks of strings."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np
from scipy import sparse

from fastmoc.data.errors import name_some, shorten

# A chunk ends once it has this many characters, so that its arrays stay in the processor's cache.
CHUNK_CHARACTERS = 2**17
# Compiled loops count a chunk's terms in 32 bits, and normalising can make a text 18 times as long.
MAX_CHARACTERS = 2**24
_ROWS_PER_SLICE = 4096
_WANTED = "Give a list of texts, or a data frame of text columns."


def _as_frame_or_series(X: Any) -> Any:
    if isinstance(X, list | tuple | Iterator | np.ndarray):
        return None
    import narwhals as nw  # Slow to import.

    wrapped = nw.from_native(X, eager_only=True, allow_series=True, pass_through=True)
    return wrapped if isinstance(wrapped, nw.DataFrame | nw.Series) else None


def column_names_of(X: Any) -> list[str] | None:
    """Those of a data frame, if they are all strings."""
    names = getattr(_as_frame_or_series(X), "columns", None)
    return names if names and all(isinstance(name, str) for name in names) else None


def _find_column(name: str, present: list[Any]) -> Any:
    """As in the command, a name may differ in case and outer spaces."""
    if name in present:
        return name
    alike = [own for own in present if str(own).strip().casefold() == name.strip().casefold()]
    if len(alike) != 1:
        raise ValueError(
            f"X has no column {name!r}, only {name_some(present)}. Give it the columns of text "
            "that the vectoriser was fitted on."
        )
    return alike[0]


def _cells_of(column: Any) -> Iterator[Any]:
    starts = range(0, len(column), _ROWS_PER_SLICE)
    return chain.from_iterable(
        column[start : start + _ROWS_PER_SLICE].to_list() for start in starts
    )


def _is_missing(cell: Any) -> bool:
    is_nan = isinstance(cell, float | np.floating) and np.isnan(cell)
    return cell is None or bool(is_nan) or type(cell).__name__ in ("NAType", "NaTType")


def _checked(cells: Iterable[Any], where: str) -> Iterator[str]:
    for row, cell in enumerate(cells):
        if isinstance(cell, str):
            yield cell
        elif _is_missing(cell):
            yield ""
        else:
            remedy = "Decode it" if isinstance(cell, bytes) else "Give one string for each row"
            raise TypeError(
                f"Row {row:,} of {where} is not a text but the {type(cell).__name__} "
                f"{shorten(repr(cell))}. {remedy}."
            )


def _joined(columns: Mapping[Any, Iterable[Any]]) -> Iterator[str]:
    if not columns:
        raise ValueError(f"X has no columns. {_WANTED}")
    checked = [_checked(cells, f"the column {name!r}") for name, cells in columns.items()]
    return map("\n".join, zip(*checked, strict=True))


def read_texts(X: Any, names: Sequence[str] | None = None) -> Iterator[str]:
    """A text for each row. A data frame gives its columns of those `names`, or else all, joined."""
    if isinstance(X, str | bytes):
        raise TypeError("X is a single text. Put it in a list.")
    if isinstance(X, np.ndarray) and X.ndim == 2:
        return _joined(dict(enumerate(X.T)))
    wrapped = _as_frame_or_series(X)
    if hasattr(wrapped, "columns"):
        present = wrapped.columns
        chosen = present if names is None else [_find_column(name, present) for name in names]
        return _joined({name: _cells_of(wrapped.get_column(name)) for name in chosen})
    if wrapped is not None:
        return _checked(_cells_of(wrapped), "X")

    # A mapping or a lazy frame would give the names of its columns.
    has_columns = isinstance(X, Mapping) or hasattr(type(X), "columns")
    if has_columns or sparse.issparse(X) or not isinstance(X, Iterable):
        raise TypeError(f"X is a {type(X).__name__}. {_WANTED}")
    return _checked(X, "X")


def in_chunks(texts: Iterable[str]) -> Iterator[list[str]]:
    chunk: list[str] = []
    size = 0
    for text in texts:
        chunk.append(text)
        size += len(text) + 1
        if size > CHUNK_CHARACTERS:
            if len(text) > MAX_CHARACTERS:
                raise ValueError(
                    f"The text {shorten(text)!r} has over {MAX_CHARACTERS:,} characters, which is "
                    "the limit. Split it."
                )
            yield chunk
            chunk = []
            size = 0
    if chunk:
        yield chunk
