"""The commands' data: svmlight files in memory, streamed, or read by the workers of a cluster."""

import logging
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np
from scipy import sparse

from fastmoc.cli.console import reading, status
from fastmoc.data.blocks import Block, Part, Source
from fastmoc.data.checks import as_rows
from fastmoc.data.errors import warn
from fastmoc.data.matrix import Matrix
from fastmoc.data.sources import MemorySource, StreamSource
from fastmoc.io.vectorizer import SavedText
from fastmoc.readers.chunks import Span, SvmlightError
from fastmoc.readers.layout import FileScan, Layout, ReadOptions, Remedies
from fastmoc.readers.svmlight import SvmlightReader, read_span, scan_span

# Files with more text than this are streamed. Their matrix would take up to three times as much.
LARGE_TEXT = 2**28
BYTES_PER_SPAN = 2**25
# Up to here, a label number that no row uses keeps its column.
MAX_UNUSED_LABELS = 2**12
_FLAGS = Remedies("--zero-based", "--one-based", "--multilabel", "--no-multilabel", "--like")
_SECONDS_TO_CONNECT = 10


def should_stream(reader: SvmlightReader) -> bool:
    sizes = accumulate(span.estimate_text_size(LARGE_TEXT) for span in reader.spans)
    return reader.is_rereadable and any(size > LARGE_TEXT for size in sizes)


@dataclass(frozen=True)
class FileData:
    """The rows of some files. `y` is None if the blocks carry it, or if no row has a label.

    `label_numbers` has the label of each column of `y`, if the unused ones were dropped. `text`
    made the rows of a table.
    """

    source: Source
    y: Any
    n_rows: int
    n_features: int
    label_numbers: np.ndarray | None = None
    is_labelled: bool = True
    text: SavedText | None = None

    @property
    def rows(self) -> Matrix:
        assert isinstance(self.source, MemorySource)
        return self.source.rows

    def used_columns(self, spare: int) -> tuple[sparse.csr_matrix, np.ndarray]:
        """The columns of a multi-label `y` that have rows, with the `spare`, and their numbers."""
        if self.y is None:
            return sparse.csr_matrix((self.n_rows, 1)), np.array([spare])
        if self.label_numbers is not None:
            return self.y, self.label_numbers
        used = np.union1d(self.y.indices, [spare])
        return _keep_labels(self.y, used), used


def _file_data(source: Source, y: Any, layout: Layout, numbers: np.ndarray | None) -> FileData:
    return FileData(source, y, layout.n_rows, layout.n_features, numbers, layout.n_labels != 0)


def read_files(reader: SvmlightReader, n_threads: int) -> FileData:
    """Read all rows into memory."""
    X, y = reader.read()
    layout = _checked_layout(reader)
    numbers = None
    source = MemorySource(as_rows(X), np.ones(layout.n_rows), n_threads)
    source.index_base = int(not layout.zero_based)
    if isinstance(y, sparse.csr_matrix) and _drops_unused(used := np.unique(y.indices), layout):
        y = _keep_labels(y, used)
        numbers = used
    return _file_data(source, None if layout.n_labels == 0 else y, layout, numbers)


def stream_files(reader: SvmlightReader, n_threads: int) -> FileData:
    """Read the files again for each pass."""
    reader.check_rereadable()
    layout = _checked_layout(reader)

    def blocks() -> Iterator[Block]:
        start = 0
        for X, y in reader.blocks(with_labels=layout.n_labels != 0):
            yield Block(as_rows(X), np.ones(X.shape[0]), start, y)
            start += X.shape[0]

    return _out_of_core(StreamSource(blocks, n_threads), reader)


def share_files(reader: SvmlightReader) -> FileData:
    """Let Dask's workers read the files, which they must find at the same paths."""
    import dask  # Dask is optional.
    from dask.delayed import delayed

    from fastmoc.data.dask import DaskSource

    reader.check_rereadable()
    files = [span.split(BYTES_PER_SPAN) for span in reader.spans]
    # Dask would take a dataclass apart if it were an argument, so each goes in a partial.
    tasks = [[delayed(partial(scan_span, s, reader.options))() for s in file] for file in files]
    try:
        reader.adopt_scans(scans := list(dask.compute(*tasks)))
        layout = _checked_layout(reader)
    except SvmlightError:
        # Only a read from the top can name the line.
        _checked_layout(SvmlightReader(reader.names, reader.options))
        raise
    blocks = []
    start = 0
    for spans, their_scans in zip(files, scans, strict=True):
        for span, scan in zip(spans, their_scans, strict=True):
            if n_rows := scan.count_rows(layout.multilabel):
                read = partial(_read_block, span, reader.options, layout, scan, start)
                blocks.append(delayed(read)())
            start += n_rows
    return _out_of_core(DaskSource(blocks), reader)


def _read_block(
    span: Span, options: ReadOptions, layout: Layout, scan: FileScan, start: int
) -> Block:
    X, y = read_span(span, options, layout, scan)
    return Block(as_rows(X), np.ones(X.shape[0]), start, None if layout.n_labels == 0 else y)


def _checked_layout(reader: SvmlightReader) -> Layout:
    scan = reader.scan
    if not reader.options.skip_labels:
        scan.check_labels(reader.options)
    layout = reader.layout
    if (scan.smallest_label, scan.largest_label[0]) == (0, 1):
        scan.check_blank_labels(reader.options)
    scan.check_has_features(reader.names[0])
    if scan.non_integer_label:
        raise SvmlightError(f"{scan.non_integer_label} is not a class; number them with integers")
    return layout


def _drops_unused(used: np.ndarray, layout: Layout) -> bool:
    """Whether so many label numbers are unused that they get no column. If so, it warns."""
    n_unused = (layout.n_labels or 0) - len(used)
    if not len(used) or n_unused <= max(MAX_UNUSED_LABELS, len(used)):
        return False
    message = (
        f"No row has {n_unused:,} of the label numbers, so the model holds only the {len(used):,} "
        "in use. Its columns of scores are in their order, which predict --header shows."
    )
    warn(UserWarning(message))
    return True


def _keep_labels(Y: sparse.csr_matrix, used: np.ndarray) -> sparse.csr_matrix:
    # SciPy's own selection of columns allocates for every one of them.
    parts = Y.data, used.searchsorted(Y.indices), Y.indptr
    return sparse.csr_matrix(parts, shape=(Y.shape[0], len(used)))


def _used_labels(block: Block) -> np.ndarray:
    return np.unique(block.y.indices)


def _visit_renumbered(function: Callable[[Block], Part], used: np.ndarray, block: Block) -> Part:
    return function(replace(block, y=_keep_labels(block.y, used)))


class _UsedLabels(Source):
    """A source whose `y` has a column only for each label in use."""

    def __init__(self, source: Source, used: np.ndarray) -> None:
        self.source = source
        self.used = used

    def reduce(
        self, function: Callable[[Block], Part], merge: Callable[[Part, Part], Part]
    ) -> Part:
        return self.source.reduce(partial(_visit_renumbered, function, self.used), merge)


def _out_of_core(source: Source, reader: SvmlightReader) -> FileData:
    layout = reader.layout
    numbers = None
    if not reader.options.skip_labels and (layout.n_labels or 0) > MAX_UNUSED_LABELS:
        used = source.reduce(_used_labels, np.union1d)
        if _drops_unused(used, layout):
            source = _UsedLabels(source, used)
            numbers = used
    source.index_base = int(not layout.zero_based)
    return _file_data(source, None, layout, numbers)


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
        owner = like if options.zero_based is None else None
        options = replace(options, zero_based=other.zero_based, n_features=width, base_owner=owner)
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
