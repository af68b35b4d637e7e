"""The progress bar of a long fit."""

import threading
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

Item = TypeVar("Item")


def _bar(items: Iterable[Any] | None, total: int | None, unit: str) -> Any:
    from tqdm import tqdm  # Slow to import. Its text form needs no widgets in a notebook.

    return tqdm(items, desc=f"Fitting {unit}s", total=total, unit=unit)


def show_progress(
    items: Iterable[Item], total: int | None, unit: str, verbose: int
) -> Iterator[Item]:
    """The same items. With `verbose`, standard error counts them as they come."""
    return iter(_bar(items, total, unit) if verbose else items)


class Progress:
    """With `verbose`, standard error counts the items that any thread has finished."""

    def __init__(self, total: int, unit: str, verbose: int) -> None:
        self._bar = _bar(None, total, unit) if verbose else None
        self._lock = threading.Lock()

    def advance(self, count: int) -> None:
        if self._bar is not None:
            with self._lock:
                self._bar.update(count)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
