"""svmlight files as the commands' rows: in memory, streamed, or read by a cluster's workers."""

import logging
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from typing import Any, ClassVar

import numpy as np
from scipy import sparse

from fastmoc.cli.console import reading, status
from fastmoc.cli.labels import NamedLabels, tell_of_merges
from fastmoc.cli.rows import Batch, FileData, LabelledBlocks, LabelNeed, Rows, SavedColumns
from fastmoc.data.blocks import Block, Part, Source
from fastmoc.data.checks import as_rows
from fastmoc.data.errors import warn
from fastmoc.data.sources import MemorySource, StreamSource
from fastmoc.model.labels import LabelEncoding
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


@dataclass(frozen=True)
class SvmlightRows(Rows):
    """The columns line up with those of the `saved` file, or of the file `like`."""

    has_text_classes: ClassVar[bool] = False

    paths: Sequence[str]
    saved: SavedColumns | None
    zero_based: bool | None = None
    like: str | None = None
    n_features: int | None = None
    multilabel: bool | None = None
    stream: bool | None = None
    scheduler: str | None = None

    @contextmanager
    def load(
        self, n_threads: int, labels: LabelNeed, may_stream: bool = True
    ) -> Iterator[FileData]:
        reader = self._reader(self.multilabel, skip_labels=labels == "ignored")
        if self.scheduler is not None:
            with _on_cluster(reader, self.scheduler) as data:
                yield data
        elif may_stream and (_should_stream(reader) if self.stream is None else self.stream):
            with closing(reader.spool()):
                yield _stream_files(reader, n_threads)
        else:
            yield _read_files(reader, n_threads)

    def load_for(
        self, known: LabelEncoding, n_threads: int, labels: LabelNeed, is_learnt: bool = False
    ) -> tuple[FileData, NamedLabels | None]:
        is_ignored = labels == "ignored"
        reader = self._reader(None, skip_labels=True) if is_ignored else self._reader_for(known)
        X, y = reader.read()
        data = _in_memory(X, None, _checked_layout(reader), n_threads)
        if is_ignored or (not data.is_labelled and known.kind != "multilabel"):
            return data, None
        named, twins = by_name(y, known).respelt(known)
        tell_of_merges(twins)
        return data, named

    def labelled_blocks(self, known: LabelEncoding) -> LabelledBlocks:
        reader = self._reader_for(known)
        whole = None
        if _should_stream(reader):
            reader.spool()
        else:
            whole = [reader.read()]
        scan = reader.scan
        has_two_classes = scan.smallest_label < scan.largest_label.value
        if known.kind == "multiclass" or (known.kind == "binary" and has_two_classes):
            scan.check_blank_labels(reader.options)

        def blocks() -> Iterator[tuple[sparse.csr_matrix, NamedLabels]]:
            for X, y in whole or reader.blocks():
                named, _ = by_name(y, known).respelt(known)
                yield X, named

        return blocks

    def batches(self, n_threads: int) -> Iterator[Batch]:
        return map(Batch, self._reader(self.multilabel, skip_labels=True).stream_features())

    def _reader_for(self, known: LabelEncoding) -> SvmlightReader:
        assert self.saved is not None
        if any(isinstance(name, str) for name in known.classes[known.label_classes].tolist()):
            raise ValueError(
                f"The classes of {self.saved.path} are words, and a file's labels are numbers. "
                "Use predict."
            )
        expects_lists = self.multilabel is None and known.kind == "multilabel"
        return self._reader(True if expects_lists else self.multilabel)

    def _reader(self, multilabel: bool | None, skip_labels: bool = False) -> SvmlightReader:
        options = ReadOptions(
            zero_based=self.zero_based,
            n_features=self.n_features,
            multilabel=multilabel,
            skip_labels=skip_labels,
            remedies=_FLAGS,
        )
        if self.like is not None:
            asked = ReadOptions(zero_based=self.zero_based, skip_labels=True, remedies=_FLAGS)
            other = SvmlightReader(self.like, asked, progress=reading(self.like))
            options = options.like(other.layout, self.like)
        if self.saved is not None:
            options = _suited_to(options, self.saved)
        files = [sys.stdin.buffer if path == "-" else path for path in self.paths]
        return SvmlightReader(files, options, progress=reading(self.paths[0]))


def _suited_to(options: ReadOptions, saved: SavedColumns) -> ReadOptions:
    options = replace(options, n_features=saved.n_features)
    if saved.index_base is None:
        return options
    if options.zero_based not in (None, saved.index_base == 0):
        raise ValueError(
            f"{saved.path} counts features from {saved.index_base}, and so must this data. "
            "Drop --zero-based, --one-based and --like, or make it again with the right one."
        )
    return replace(options, zero_based=saved.index_base == 0, base_owner=saved.path)


def by_name(y: Any, known: LabelEncoding) -> NamedLabels:
    """A file knows labels by their numbers alone, and a model may have names for them."""
    if sparse.issparse(y):
        used = np.unique(y.indices)
        labels = NamedLabels(used.tolist(), _keep_labels(y, used).astype(bool))
    else:
        classes, codes = np.unique(y, return_inverse=True)
        labels = NamedLabels.of_classes(classes.tolist(), codes)
    if known.kind != "multilabel" or known.columns is None:
        return labels
    names = dict(zip(known.classes.tolist(), known.names.tolist(), strict=True))
    return labels.renamed({number: names[number] for number in labels.names if number in names})


def _should_stream(reader: SvmlightReader) -> bool:
    sizes = accumulate(span.estimate_text_size(LARGE_TEXT) for span in reader.spans)
    return reader.is_rereadable and any(size > LARGE_TEXT for size in sizes)


def _file_data(source: Source, y: Any, layout: Layout, numbers: np.ndarray | None) -> FileData:
    return FileData(source, y, layout.n_rows, layout.n_features, numbers, layout.n_labels != 0)


def _in_memory(X: Any, y: Any, layout: Layout, n_threads: int) -> FileData:
    source = MemorySource(as_rows(X), np.ones(layout.n_rows), n_threads)
    source.index_base = 0 if layout.zero_based else 1
    return _file_data(source, y, layout, None)


def _read_files(reader: SvmlightReader, n_threads: int) -> FileData:
    X, y = reader.read()
    layout = _checked_layout(reader)
    data = _in_memory(X, None if layout.n_labels == 0 else y, layout, n_threads)
    if not isinstance(data.y, sparse.csr_matrix):
        return data
    used = np.unique(data.y.indices)
    if not _drops_unused(used, layout):
        return data
    return replace(data, y=_keep_labels(data.y, used), label_numbers=used)


def _stream_files(reader: SvmlightReader, n_threads: int) -> FileData:
    """Read the blocks again for each pass."""
    layout = _checked_layout(reader)

    def blocks() -> Iterator[Block]:
        start = 0
        for X, y in reader.blocks(with_labels=layout.n_labels != 0):
            yield Block(as_rows(X), np.ones(X.shape[0]), start, y)
            start += X.shape[0]

    return _out_of_core(StreamSource(blocks, n_threads), reader)


def _share_files(reader: SvmlightReader) -> FileData:
    """Let Dask's workers read the files, which they must find at the same paths."""
    import dask  # Dask is optional.
    from dask.delayed import delayed

    from fastmoc.data.dask import DaskSource

    reader.check_rereadable()
    files = [span.split(BYTES_PER_SPAN) for span in reader.spans]
    # Dask would take a dataclass apart if it were an argument, so each goes in a partial.
    tasks = [[delayed(partial(scan_span, s, reader.options))() for s in file] for file in files]
    try:
        scans = list(dask.compute(*tasks))
        reader.adopt_scans(scans)
        layout = _checked_layout(reader)
    except SvmlightError:
        # Only a read from the top can name the line.
        _checked_layout(SvmlightReader(reader.names, reader.options))
        raise
    blocks = []
    start = 0
    for spans, their_scans in zip(files, scans, strict=True):
        for span, scan in zip(spans, their_scans, strict=True):
            n_rows = scan.count_rows(layout.multilabel)
            if n_rows:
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
    if (scan.smallest_label, scan.largest_label.value) == (0, 1):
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
    source.index_base = 0 if layout.zero_based else 1
    return _file_data(source, None, layout, numbers)


@contextmanager
def _on_cluster(reader: SvmlightReader, scheduler: str) -> Iterator[FileData]:
    """The cluster stays connected meanwhile, and its workers also share out the labels."""
    if any(span.stream is not None for span in reader.spans):
        raise ValueError("The workers of --scheduler cannot read standard input. Name a file.")
    try:
        from distributed import Client
        from joblib import parallel_config
    except ImportError as error:
        raise ValueError("--scheduler needs Dask. Install fastmoc with its dask extra.") from error
    reader.check_rereadable()
    logging.getLogger("distributed").setLevel(logging.CRITICAL)  # It logs what it raises.
    with Client(scheduler, timeout=_SECONDS_TO_CONNECT) as client:
        if not client.nthreads():
            status(f"Waiting for a worker to join {scheduler}")
            client.wait_for_workers(1)
        status("Scanning on the cluster")
        with parallel_config(backend="dask"):
            yield _share_files(reader)
