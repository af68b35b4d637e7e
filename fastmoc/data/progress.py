"""The progress bar of a long fit."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

Item = TypeVar("Item")


def show_progress(
    items: Iterable[Item], total: int | None, unit: str, verbose: int
) -> Iterator[Item]:
    """The same items. With `verbose`, standard error counts them as they come."""
    if not verbose:
        return iter(items)
    from tqdm import tqdm  # Slow to import. Its text form needs no widgets in a notebook.

    return iter(tqdm(items, desc=f"Fitting {unit}s", total=total, unit=unit))
