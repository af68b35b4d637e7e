"""Read svmlight and LIBSVM files, whole or in blocks under one layout."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property, reduce
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from fastmoc.compiled.svmlight import MAX_INDEX
from fastmoc.data.checks import check_number
from fastmoc.data.errors import ParameterError
from fastmoc.readers.chunks import MAX_LINE_LENGTH, Files, Span, SvmlightError, list_spans
from fastmoc.readers.layout import FileScan, Layout, ReadOptions, scan_chunks
from fastmoc.readers.parsing import CsrBuilder, ParsedChunk
from fastmoc.readers.spool import Spool

BLOCK_SIZE = 2**24
_CHUNK_SIZE = 2**19  # Small enough for a chunk and its arrays to stay in the processor's cache.

Switch = bool | Literal["auto"]
Labels: TypeAlias = np.ndarray | sparse.csr_matrix


def read_svmlight(
    path: Files,
    *,
    like: Files | None = None,
    zero_based: Switch = "auto",
    n_features: int | None = None,
    multilabel: Switch = "auto",
    n_labels: int | None = None,
    dtype: DTypeLike = np.float64,
) -> tuple[sparse.csr_matrix, Labels]:
    """Read a binary, multiclass or multi-label svmlight file.

    Parameters
    ----------
    path : str, path-like, open file or list of those
        A file, a folder of parts, or several of them, whose rows are stacked. A name that ends in
        .gz, .bz2 or .xz is decompressed. An open file is read from its position, and left open.
    like : str, path-like, open file or list of those, default=None
        Another file, usually the training file, whose columns this one must share. It is scanned
        for whichever of the next four options are not given. A comment in which this file states
        its own index base still holds.
    zero_based : bool or "auto", default="auto"
        Whether the first feature has index 0 or 1. "auto" follows the comment that scikit-learn
        writes. Without one it takes 0 if the file has that index or a header, and otherwise
        assumes 1. With `n_features` it raises an error rather than assume that.
    n_features : int, default=None
        The width of `X`. Features beyond it are ignored. By default, what the file needs.
    multilabel : bool or "auto", default="auto"
        Whether `y` is an indicator matrix. With "auto" it is if a header counts labels, or any row
        has no label or several.
    n_labels : int, default=None
        The width of the indicator matrix. Labels beyond it are ignored. Implies `multilabel`.
    dtype : {numpy.float64, numpy.float32}, default=numpy.float64
        The type of the values in `X`.

    Returns
    -------
    X : scipy.sparse.csr_matrix of shape (n_samples, n_features)
        With sorted indices, 32 bits wide where they fit.
    y : ndarray of shape (n_samples,) or csr_matrix of shape (n_samples, n_labels)
        The labels, as int64 if all are integers and otherwise as float64. For a multi-label file,
        a matrix with a 1 in column j of each row that has label j.

    Raises
    ------
    ValueError
        If the file is malformed. The message names the file, the line and the cause.

    Examples
    --------
    >>> from io import StringIO
    >>> from fastmoc import read_svmlight
    >>> X, y = read_svmlight(StringIO("1 1:0.5 3:2\\n-1 2:1\\n"))
    >>> X.toarray().tolist(), y.tolist()
    ([[0.5, 0.0, 2.0], [0.0, 1.0, 0.0]], [1, -1])
    """
    options = _check_options(like, zero_based, n_features, multilabel, n_labels, dtype)
    return SvmlightReader(path, options).read()


def read_svmlight_blocks(
    path: Files,
    *,
    return_y: bool = False,
    block_size: int = BLOCK_SIZE,
    like: Files | None = None,
    zero_based: Switch = "auto",
    n_features: int | None = None,
    multilabel: Switch = "auto",
    n_labels: int | None = None,
    dtype: DTypeLike = np.float64,
) -> Callable[[], Iterator[Any]]:
    """Return a function that reads an svmlight file in blocks of rows, afresh on each call.

    The blocks stack to what `read_svmlight` returns. To that end, the first call scans the file
    for its index base, its width and its kind of label.

    Parameters
    ----------
    path : str, path-like, open file or list of those
        As in `read_svmlight`. An open file must be seekable.
    return_y : bool, default=False
        Whether each block is a pair `X, y`, or `X` alone as `Background.from_blocks` takes it.
    block_size : int, default=2**24
        Roughly how many characters of text make a block, up to 2**27. Rows are never split.
    like : str, path-like, open file or list of those, default=None
        Another file whose columns this one must share.
    zero_based : bool or "auto", default="auto"
        Whether the first feature has index 0 or 1, as in `read_svmlight`.
    n_features : int, default=None
        The width of `X`. By default, what the file needs.
    multilabel : bool or "auto", default="auto"
        Whether `y` is an indicator matrix, as in `read_svmlight`.
    n_labels : int, default=None
        The width of the indicator matrix. By default, what the file needs.
    dtype : {numpy.float64, numpy.float32}, default=numpy.float64
        The type of the values in `X`.

    Returns
    -------
    callable
        Takes no arguments and returns an iterator over the blocks.

    Examples
    --------
    >>> from io import StringIO
    >>> from fastmoc import read_svmlight_blocks
    >>> blocks = read_svmlight_blocks(StringIO("1 1:0.5 3:2\\n-1 2:1\\n"), block_size=1)
    >>> [X.toarray().tolist() for X in blocks()]
    [[[0.5, 0.0, 2.0]], [[0.0, 1.0, 0.0]]]
    """
    options = _check_options(like, zero_based, n_features, multilabel, n_labels, dtype)
    block_size = _check_count("block_size", block_size, 1, MAX_LINE_LENGTH)
    reader = SvmlightReader(path, options, block_size=block_size)
    return reader.blocks if return_y else reader.feature_blocks


def _check_options(
    like: Files | None,
    zero_based: Switch,
    n_features: int | None,
    multilabel: Switch,
    n_labels: int | None,
    dtype: DTypeLike,
) -> ReadOptions:
    options = ReadOptions(
        zero_based=_check_switch("zero_based", zero_based),
        n_features=None if n_features is None else _check_count("n_features", n_features),
        multilabel=_check_switch("multilabel", multilabel),
        n_labels=None if n_labels is None else _check_count("n_labels", n_labels),
        dtype=np.dtype(dtype),
    )
    if options.dtype not in (np.float32, np.float64):
        raise ParameterError(f"dtype must be float32 or float64, not {options.dtype}", "dtype")
    if like is not None:
        other = SvmlightReader(like, replace(options, n_features=None, n_labels=None)).layout
        options = options.like(other, "the file given as like")
        if n_labels is None:
            options = replace(options, n_labels=other.n_labels)
    if options.n_labels is None:
        return options
    if options.multilabel is False:
        message = "n_labels is for multi-label files; drop it or multilabel=False"
        raise ParameterError(message, "n_labels", "multilabel")
    return replace(options, multilabel=True)


def _check_switch(name: str, value: Switch) -> bool | None:
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if value != "auto":
        raise ParameterError(f"{name} must be True, False or 'auto', not {value!r}", name)
    return None


def _check_count(name: str, value: int, low: int = 0, high: int = MAX_INDEX + 1) -> int:
    check_number(name, value, low, high, "[]", whole=True)
    return int(value)


class SvmlightReader:
    """Passes over svmlight files. `progress` makes a tqdm bar for each, from its `total` bytes."""

    def __init__(
        self,
        files: Files,
        options: ReadOptions,
        *,
        block_size: int = BLOCK_SIZE,
        progress: Callable[..., Any] | None = None,
    ) -> None:
        self.spans = list_spans(files)
        self.options = options
        self.names = [span.name for span in self.spans]
        self._block_size = block_size
        self._progress = progress
        self._scan: FileScan | None = None
        self._spool: Spool | None = None
        self._names_by_base: dict[bool, str] = {}

    @property
    def is_rereadable(self) -> bool:
        return all(span.is_rereadable for span in self.spans)

    @property
    def scan(self) -> FileScan:
        """What the files hold. This reads them, unless a pass has ended already."""
        if self._scan is None:
            for _ in self._parse():
                pass
        assert self._scan is not None
        return self._scan

    @cached_property
    def layout(self) -> Layout:
        return self.scan.layout(self.options, self.names)

    def adopt_scans(self, scans: list[list[FileScan]]) -> None:
        """Take the place of a scan with those made elsewhere, for each span of each file."""
        files = [reduce(FileScan.merge, parts) for parts in scans]
        for name, file in zip(self.names, files, strict=True):
            self._check_file(name, file, is_complete=True)
        self._scan = reduce(FileScan.merge, files)

    def spool(self) -> Spool:
        """Scan the files, and keep their rows on disk for `blocks` until the spool is closed."""
        self.check_rereadable()
        spool = Spool()
        try:
            for builder, _ in self._gather(self._block_size):
                spool.add(builder)
        except BaseException:
            spool.close()
            raise
        self._spool = spool
        return spool

    def read(self) -> tuple[sparse.csr_matrix, Labels]:
        """Return `X, y` for all rows, in one pass."""
        builder = CsrBuilder(self.options.dtype)
        with_labels = not self.options.skip_labels
        for parsed, seen in self._parse():
            if with_labels:
                seen.check_labels(self.options)
            builder.add(parsed)
        return _build(builder, self.layout, with_labels)

    def blocks(self, with_labels: bool = True) -> Iterator[tuple[sparse.csr_matrix, Any]]:
        """Yield `X, y` for each `block_size` characters or so. The first call scans the files."""
        self.check_rereadable()
        if self.options.skip_labels:
            with_labels = False
        if with_labels:
            self.scan.check_labels(self.options)
        layout = self.layout
        spool = self._spool
        builders = self._parse_again(with_labels) if spool is None or spool.is_closed else spool
        for builder in builders:
            X, y = _build(builder, layout, with_labels)
            if X.shape[0]:
                yield X, y

    def _parse_again(self, with_labels: bool) -> Iterator[CsrBuilder]:
        for builder, seen in self._gather(self._block_size):
            if self._contradicts_scan(seen):
                raise self._changed()
            if with_labels:
                seen.check_labels(self.options)
            yield builder

    def _contradicts_scan(self, seen: FileScan) -> bool:
        """Whether a later pass has met rows that the layout cannot hold."""
        if seen.index_zero and not self.layout.zero_based:
            return True
        if seen.is_multilabel(self.options) and not self.layout.multilabel:
            return True
        return bool(seen.non_integer_label) and not self.scan.non_integer_label

    def feature_blocks(self) -> Iterator[sparse.csr_matrix]:
        """Yield the blocks of `X` alone, with no scan first if the options leave nothing open."""
        options = self.options
        if None in (options.zero_based, options.n_features, options.multilabel):
            return (X for X, _ in self.blocks(with_labels=False))
        return self.stream_features()

    def stream_features(self) -> Iterator[sparse.csr_matrix]:
        """Yield blocks of a known width in a single pass, and a pipe's rows as they arrive."""
        options = self.options
        if options.zero_based is None:  # Any row may settle the base.
            if self.is_rereadable:
                yield from self.feature_blocks()
            else:
                X, _ = self.read()
                yield X
            return
        # A pipe's first block may be a single row, which is too little to judge a file by.
        checks_next = self.is_rereadable
        n_dropped = 0
        size = self._block_size if self.is_rereadable else 1
        for builder, seen in self._gather(size, waits_for_feature=True):
            is_last = seen is self._scan
            if checks_next or is_last:
                seen.layout(options, self.names)  # Only for what it refuses, or warns of.
                checks_next = False
            seen.check_words()
            multilabel = seen.is_multilabel(options)
            if not multilabel:
                n_dropped = seen.n_lone_spaces
            elif n_dropped:
                raise SvmlightError(
                    f"{seen.several_labels or seen.no_label}: only this row shows that the file is "
                    "multi-label, where a line of one space is a row; pass "
                    + options.remedies.multilabel
                )
            assert options.n_features is not None
            X = builder.features(bool(seen.known_base(options)), options.n_features, multilabel)
            if X.shape[0]:
                yield X

    def check_rereadable(self) -> None:
        for span in self.spans:
            if not span.is_rereadable:
                raise SvmlightError(
                    f"{span.name}: blocks need more than one pass, so it cannot be a pipe; "
                    "save the data to a regular file, or read it whole"
                )

    def _parse(self) -> Iterator[tuple[ParsedChunk, FileScan]]:
        """Yield each chunk, with what the files have held up to its end."""
        earlier = FileScan()
        total = sum(span.size for span in self.spans)
        progress = self._progress(total=total) if self._progress else nullcontext()
        with progress as bar:
            for span in self.spans:
                file = FileScan()
                chunks = span.chunks(min(self._block_size, _CHUNK_SIZE), bar)
                for parsed, scan in scan_chunks(chunks, self.options):
                    file = file.merge(scan)
                    self._check_file(span.name, file, is_complete=False)
                    if parsed is not None:
                        yield parsed, earlier.merge(file)
                self._check_file(span.name, file, is_complete=True)
                earlier = earlier.merge(file)
        if self._scan not in (None, earlier):
            raise self._changed()
        self._scan = earlier

    def _check_file(self, name: str, file: FileScan, is_complete: bool) -> None:
        file.check_file(self.options, is_complete)
        if is_complete and len(self.spans) > 1:
            file.check_is_no_table(name)
        zero_based = file.known_base(self.options)
        if file.has_features and zero_based is not None:
            self._names_by_base.setdefault(zero_based, name)
        if len(self._names_by_base) > 1:
            raise SvmlightError(
                f"{self._names_by_base[True]} counts its features from 0, and "
                f"{self._names_by_base[False]} from 1; number them alike, or read them apart"
            )

    def _gather(
        self, size: int, waits_for_feature: bool = False
    ) -> Iterator[tuple[CsrBuilder, FileScan]]:
        builder = CsrBuilder(self.options.dtype)
        for parsed, seen in self._parse():
            builder.add(parsed)
            # Until a row has a feature, a first pass cannot tell the file from a table.
            is_in_doubt = waits_for_feature and self._scan is None and seen.may_be_table
            if builder.n_characters >= size and not is_in_doubt:
                yield builder, seen
                builder = CsrBuilder(self.options.dtype)
        yield builder, self.scan

    def _changed(self) -> SvmlightError:
        return SvmlightError(f"{self.names[0]}: the data changed between two passes; start again")


def _build(builder: CsrBuilder, layout: Layout, with_labels: bool) -> tuple[sparse.csr_matrix, Any]:
    X = builder.features(layout.zero_based, layout.n_features, layout.multilabel)
    y = builder.labels(layout.label_dtype, layout.n_labels) if with_labels else None
    return X, y


def scan_span(span: Span, options: ReadOptions) -> FileScan:
    """What one span of a file holds, for `SvmlightReader.adopt_scans`."""
    scans = (scan for _, scan in scan_chunks(span.chunks(_CHUNK_SIZE), options))
    return reduce(FileScan.merge, scans, FileScan())


def read_span(
    span: Span, options: ReadOptions, layout: Layout, expected: FileScan
) -> tuple[sparse.csr_matrix, Labels | None]:
    """`X, y` of one span, under the layout of all the files. `expected` is its earlier scan."""
    builder = CsrBuilder(options.dtype)
    seen = FileScan()
    for parsed, scan in scan_chunks(span.chunks(_CHUNK_SIZE), options):
        seen = seen.merge(scan)
        if parsed is not None:
            builder.add(parsed)
    if seen != expected:
        raise SvmlightError(
            f"{span.name}: the file changed after its scan, or differs between machines; "
            "give all of them the same file, and start again"
        )
    return _build(builder, layout, not options.skip_labels)
