"""svmlight files as blocks that the workers of a Dask cluster read for themselves."""

import io
import logging
import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from itertools import accumulate
from typing import Any, BinaryIO

import numpy as np

from fastmoc.background.blocks import Block, stack_rows
from fastmoc.checks import as_rows
from fastmoc.cli.console import status
from fastmoc.cli.inputs import check_classes, is_compressed, schema_of
from fastmoc.io.svmlight_file import _Pile
from fastmoc.io.svmlight_layout import Layout
from fastmoc.io.svmlight_rows import parse_header, parse_rows
from fastmoc.io.svmlight_text import Chunk, read_chunks

try:
    import dask
    from dask.delayed import delayed
    from distributed import Client

    from fastmoc.background.dask_source import DaskSource
except ImportError as error:
    raise ValueError("--scheduler needs Dask: pip install 'fastmoc[dask]'") from error

BYTES_PER_TASK = 2**25
_SECONDS_TO_CONNECT = 10


def _line_start(file: BinaryIO, offset: int) -> int:
    """The first start of a line at or after `offset`."""
    file.seek(max(offset - 1, 0))
    return file.tell() + len(file.readline()) if offset else 0


def _header_lines(path: str) -> int:
    """How many lines come before the rows, if the last of them is a header."""
    first = next(read_chunks(path, 1, None))
    return first.first_line if parse_header(first) else 0


def _read_span(
    path: str, layout: Layout, span: tuple[int, int] | None, is_labelled: bool = False
) -> tuple[Any, Any]:
    """`X, y` of the lines that start in a span of bytes, from a file that has been scanned."""
    if span is None:
        file = schema_of(layout).open(path)
        return file.read() if is_labelled else (stack_rows(list(file.feature_blocks())), None)
    with open(path, "rb") as raw:
        start, stop = (_line_start(raw, offset) for offset in span)
        raw.seek(start)
        text = io.TextIOWrapper(io.BytesIO(raw.read(stop - start)), "utf-8-sig", "replace").read()
    if start == 0:
        text = text.split("\n", _header_lines(path))[-1]
    dtype, pile = np.dtype(np.float64), _Pile()
    pile.add(parse_rows(Chunk(path, 1, (text + "\n").encode()), dtype))
    X = pile.features(dtype, layout.zero_based, layout.n_features, layout.multilabel)
    return X, pile.labels(layout) if is_labelled else None


def _count_rows(path: str, layout: Layout, span: tuple[int, int] | None) -> int:
    return layout.n_rows if span is None else _read_span(path, layout, span)[0].shape[0]


def _read_block(piece: tuple[Any, ...], start: int, is_labelled: bool) -> Block:
    path, layout, span = piece
    X, y = _read_span(path, layout, span, is_labelled)
    if is_labelled:
        check_classes(path, y)
    return Block(as_rows(X), np.ones(X.shape[0]), start, y)


def _spans(path: str) -> Sequence[tuple[int, int] | None]:
    if is_compressed(path):
        return [None]
    size = os.path.getsize(path)
    return [(at, min(at + BYTES_PER_TASK, size)) for at in range(0, size, BYTES_PER_TASK)]


class Cluster(AbstractContextManager["Cluster"]):
    """A connection to a scheduler, which runs all Dask work until it is closed."""

    def __init__(self, address: str) -> None:
        logging.getLogger("distributed").setLevel(logging.CRITICAL)  # It logs what it raises.
        self.client = Client(address, timeout=_SECONDS_TO_CONNECT)
        if not self.client.nthreads():
            status(f"Waiting for a worker to join {address}")
            self.client.wait_for_workers(1)

    def __exit__(self, *_: object) -> None:
        self.client.close()

    def map(self, function: Callable[..., Any], paths: Iterable[str], *rest: Any) -> Any:
        status("Scanning on the cluster")
        tasks = zip(map(os.path.abspath, paths), *rest, strict=True)
        return dask.compute(*(delayed(function)(*arguments) for arguments in tasks))

    def source(
        self, paths: Sequence[str], layouts: Sequence[Layout], is_labelled: bool
    ) -> DaskSource:
        """The rows of scanned files. Numbering them costs a pass."""
        pieces = [
            (os.path.abspath(path), layout, span)
            for path, layout in zip(paths, layouts, strict=True)
            for span in _spans(path)
        ]
        counts = self.map(_count_rows, *zip(*pieces, strict=True))
        if sum(counts) != sum(layout.n_rows for layout in layouts):
            raise ValueError(
                f"{paths[0]}: the data changed after its scan, or differs between machines; "
                "give all of them the same files, and start again"
            )
        status(f"Reading {len(pieces):,} blocks on the cluster")
        starts = accumulate(counts, initial=0)
        return DaskSource(
            [
                delayed(_read_block)(piece, start, is_labelled)
                for piece, count, start in zip(pieces, counts, starts, strict=False)
                if count
            ]
        )
