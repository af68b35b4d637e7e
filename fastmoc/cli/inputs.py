"""The commands' data: files whose columns line up with a saved file's, and where they are read."""

import logging
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from fastmoc.cli.console import reading, status
from fastmoc.sources.files import FileData, read_files, share_files, should_stream, stream_files
from fastmoc.svmlight.reader import SvmlightReader
from fastmoc.svmlight.scan import ReadOptions, Remedies

_FLAGS = Remedies("--zero-based", "--one-based", "--multilabel", "--no-multilabel", "--like")
_SECONDS_TO_CONNECT = 10


@dataclass(frozen=True)
class SavedColumns:
    """The columns of a saved model or background, which data must share."""

    path: str
    n_features: int
    index_base: int | None


def open_data(
    paths: Sequence[str], saved: SavedColumns | None, like: str | None = None, **given: Any
) -> SvmlightReader:
    """A reader whose columns line up with a saved file's, or with those of the file `like`."""
    options = ReadOptions(**given, remedies=_FLAGS)
    if like is not None:
        asked = ReadOptions(zero_based=options.zero_based, skip_labels=True, remedies=_FLAGS)
        other = SvmlightReader(like, asked, progress=reading(like)).layout
        width = other.n_features if options.n_features is None else options.n_features
        options = replace(options, zero_based=other.zero_based, n_features=width)
    if saved is not None:
        options = replace(options, n_features=saved.n_features)
    if saved is not None and saved.index_base is not None:
        if options.zero_based not in (None, saved.index_base == 0):
            raise ValueError(
                f"{saved.path} counts features from {saved.index_base}, and so must this data. "
                "Drop --zero-based, --one-based and --like, or make it again with the right one."
            )
        options = replace(options, zero_based=saved.index_base == 0, base_owner=saved.path)
    files = [sys.stdin.buffer if path == "-" else path for path in paths]
    return SvmlightReader(files, options, progress=reading(paths[0]))


@contextmanager
def load_data(
    reader: SvmlightReader, stream: bool | None, scheduler: str | None, n_threads: int
) -> Iterator[FileData]:
    """The rows in memory, as a stream, or on a cluster that stays connected meanwhile."""
    if scheduler is None:
        stream = should_stream(reader) if stream is None else stream
        yield (stream_files if stream else read_files)(reader, n_threads)
        return
    if any(span.stream is not None for span in reader.spans):
        raise ValueError("The workers of --scheduler cannot read standard input. Name a file.")
    try:
        from distributed import Client
    except ImportError as error:
        raise ValueError("--scheduler needs Dask. Install fastmoc with its dask extra.") from error
    reader.check_rereadable()
    logging.getLogger("distributed").setLevel(logging.CRITICAL)  # It logs what it raises.
    with Client(scheduler, timeout=_SECONDS_TO_CONNECT) as client:
        if not client.nthreads():
            status(f"Waiting for a worker to join {scheduler}")
            client.wait_for_workers(1)
        status("Scanning on the cluster")
        yield share_files(reader)
