"""svmlight files as blocks that the workers of a Dask cluster read for themselves."""

import logging
import os
from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import reduce

import numpy as np

from fastmoc.checks import as_rows
from fastmoc.cli.console import status
from fastmoc.cli.inputs import Schema, check_classes
from fastmoc.cli.spans import Span, merge_surveys
from fastmoc.io.svmlight import SvmlightError
from fastmoc.io.svmlight_layout import Layout, Survey
from fastmoc.sources.blocks import Block

try:
    import dask
    from dask.delayed import delayed
    from distributed import Client

    from fastmoc.sources.dask import DaskSource
except ImportError as error:
    raise ValueError("--scheduler needs Dask. Install fastmoc with its dask extra.") from error

_SECONDS_TO_CONNECT = 10


def _read_block(span: Span, layout: Layout, start: int, n_rows: int, is_labelled: bool) -> Block:
    X, y = span.read(layout, is_labelled=is_labelled)
    if X.shape[0] != n_rows:
        raise SvmlightError(
            f"{span.path}: the file changed after its scan, or differs between machines; "
            "give all of them the same file, and start again"
        )
    if is_labelled:
        check_classes(span.path, y)
    return Block(as_rows(X), np.ones(n_rows), start, y)


class Cluster(AbstractContextManager["Cluster"]):
    """A connection to a scheduler, which runs all Dask work until it is closed."""

    def __init__(self, address: str) -> None:
        logging.getLogger("distributed").setLevel(logging.CRITICAL)  # It logs what it raises.
        self._scanned: list[list[tuple[Span, Survey]]] = []
        self._client = Client(address, timeout=_SECONDS_TO_CONNECT)
        if not self._client.nthreads():
            status(f"Waiting for a worker to join {address}")
            self._client.wait_for_workers(1)

    def __exit__(self, *_: object) -> None:
        self._client.close()

    def scan(self, paths: Sequence[str], schema: Schema, *, labels: bool = False) -> list[Layout]:
        """Each file's layout. With `labels`, those must suit it too."""
        status("Scanning on the cluster")
        spans, tasks = [Span.all_of(os.path.abspath(path)) for path in paths], []
        for path, parts in zip(paths, spans, strict=True):
            asked = Survey(path, schema.zero_based, schema.n_features, schema.multilabel, None)
            tasks.append([delayed(Span.survey)(span, asked) for span in parts])
        try:
            surveys = dask.compute(*tasks)
            wholes = [reduce(merge_surveys, parts) for parts in surveys]
            for whole in wholes if labels else ():
                whole.check_labels()
            layouts = [whole.layout() for whole in wholes]
        except SvmlightError:
            for path in paths:  # Only a read from the top can name the line.
                file = schema.open(path)
                next(file.blocks() if labels else file.feature_blocks())
            raise
        self._scanned = [list(zip(*pair, strict=True)) for pair in zip(spans, surveys, strict=True)]
        return layouts

    def source(self, layouts: Sequence[Layout], *, is_labelled: bool) -> DaskSource:
        """The rows of the files last scanned, under these layouts."""
        blocks, start = [], 0
        for parts, layout in zip(self._scanned, layouts, strict=True):
            for span, survey in parts:
                if n_rows := survey.n_rows + layout.multilabel * survey.n_lone_spaces:
                    blocks.append(delayed(_read_block)(span, layout, start, n_rows, is_labelled))
                start += n_rows
        status(f"Reading {len(blocks):,} blocks on the cluster")
        return DaskSource(blocks)
