"""Open svmlight files so that their columns line up with a model's, or with each other's."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from fastmoc.cli.console import reading
from fastmoc.io.svmlight import SvmlightError, SvmlightFile
from fastmoc.io.svmlight_layout import Layout

# Files with more text than this are streamed. Their matrix would take up to three times as much.
LARGE_TEXT = 2**28
_COMPRESSED, _USUAL_COMPRESSION = (".gz", ".bz2", ".xz"), 4


def is_compressed(path: str) -> bool:
    return path.lower().endswith(_COMPRESSED)


def is_large(paths: Sequence[str]) -> bool:
    sizes = (os.path.getsize(p) * (_USUAL_COMPRESSION if is_compressed(p) else 1) for p in paths)
    return sum(sizes) > LARGE_TEXT


def check_rereadable(paths: Sequence[str]) -> None:
    for path in paths:
        if not os.path.isfile(path):
            raise ValueError(f"{path} is read several times, so it cannot be a pipe. Save it.")


@dataclass(frozen=True)
class Schema:
    """How to read a file; None leaves it open. `owner` is the saved file that set the base."""

    zero_based: bool | None = None
    n_features: int | None = None
    multilabel: bool | None = None
    owner: str | None = None

    def like(self, path: str | None) -> "Schema":
        """Take whatever is open from another svmlight file."""
        if path is None:
            return self
        layout = Schema(self.zero_based).open(path).layout
        width = layout.n_features if self.n_features is None else self.n_features
        return replace(self, zero_based=layout.zero_based, n_features=width)

    def of_saved(self, path: str, n_features: int, index_base: int | None) -> "Schema":
        """Take the width of a model or background, and its base if it knows it."""
        if index_base is None:
            return replace(self, n_features=n_features)
        if self.zero_based not in (None, index_base == 0):
            raise ValueError(
                f"{path} counts features from {index_base}, and so must this data. Drop "
                "--zero-based, --one-based and --like, or make it again with the right one."
            )
        return replace(self, zero_based=index_base == 0, n_features=n_features, owner=path)

    def open(self, path: str) -> SvmlightFile:
        return SvmlightFile(
            path,
            zero_based="auto" if self.zero_based is None else self.zero_based,
            n_features=self.n_features,
            multilabel="auto" if self.multilabel is None else self.multilabel,
            progress=reading(path),
        )

    @contextmanager
    def advising(self) -> Iterator[None]:
        """The reader advises another base, which only the saved file's maker can choose."""
        try:
            yield
        except SvmlightError as error:
            if self.owner is None:
                raise
            advice = (
                f"{self.owner} counts from 1, so renumber this file, or make that one again with "
                "--zero-based"
            )
            raise SvmlightError(str(error).replace("pass zero_based=True", advice, 1)) from None


def check_classes(path: str, y: Any) -> None:
    if y.dtype.kind == "f" and len(odd := y[y % 1 != 0]):
        raise ValueError(f"{path}: the label {odd[0]:g} is not a class; number them with integers")


def _scan_here(paths: Sequence[str], schema: Schema) -> list[Layout]:
    return [schema.open(path).layout for path in paths]


def scan_files(
    paths: Sequence[str], schema: Schema, scan: Callable[..., list[Layout]] | None = None
) -> list[Layout]:
    """Every file's layout, under one base and one width. `scan` may be a cluster's."""
    # Under a known width the reader would not guess one file's base; many files may settle it.
    loose = schema if len(paths) == 1 else replace(schema, n_features=None)
    layouts = (scan or _scan_here)(paths, loose)
    zero_based = any(layout.zero_based for layout in layouts)
    width = schema.n_features
    if width is None:
        width = max(one.n_features + (zero_based and not one.zero_based) for one in layouts)
    return [replace(layout, zero_based=zero_based, n_features=width) for layout in layouts]


def schema_of(layout: Layout) -> Schema:
    return Schema(layout.zero_based, layout.n_features, layout.multilabel)
