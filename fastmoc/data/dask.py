"""Row blocks on Dask, which only schedules the block functions that threads and streams run.

Dask's own arithmetic fails on SciPy blocks, or is silently wrong, so none of it is used.
"""

import copy
import pickle
import re
import sys
from collections.abc import Callable, Sequence
from functools import cached_property, reduce
from itertools import accumulate, pairwise
from typing import Any
from uuid import uuid4

import cloudpickle
import dask
import dask.array as da
import numpy as np
from dask.delayed import delayed
from dask.utils import key_split
from scipy import sparse

from fastmoc.compiled import aligned
from fastmoc.data.blocks import Block, Part, Source, stack_arrays
from fastmoc.data.checks import as_rows, as_weights, is_dask, refuse_masked

_PARTS_PER_MERGE = 4
# The tasks of shuffles on disk and between workers, which join rows as they happen to arrive.
_UNORDERED_SHUFFLE = re.compile("shuffle-partition|shuffle-transfer|join-transfer")
# The warning would advise scattering the shared function.
_NO_SIZE_WARNING = {"distributed.admin.large-graph-warning-threshold": "1 TB"}


class _SharedFunction:
    """A function with large arrays, frozen as it is now, and opened once on each worker."""

    def __init__(self, function: Callable[..., Any]) -> None:
        buffers: list[pickle.PickleBuffer] = []
        self.pickled = cloudpickle.dumps(function, protocol=5, buffer_callback=buffers.append)
        self.buffers = [bytes(buffer.raw()) for buffer in buffers]

    def __getstate__(self) -> dict[str, Any]:
        return {"pickled": self.pickled, "buffers": self.buffers}

    def __sizeof__(self) -> int:
        return len(self.pickled) + sum(map(len, self.buffers))

    @cached_property
    def function(self) -> Callable[..., Any]:
        return pickle.loads(self.pickled, buffers=map(_aligned, self.buffers))

    def __call__(self, argument: Any) -> Any:
        return self.function(argument)


def _aligned(buffer: bytes) -> np.ndarray:
    """A copy that starts on a cache line, as a panel must to be swept at full speed."""
    memory = aligned((1, len(buffer)), np.uint8).ravel()
    memory[:] = np.frombuffer(buffer, np.uint8)
    return memory


def _shared(function: Callable[..., Any]) -> Any:
    """One node of the graph for all tasks. Unlike scattered data, it outlives any worker."""
    return delayed(_SharedFunction(function), name=f"shared-{uuid4().hex}", traverse=False)


def share_with_workers(function: Callable[[Any], Any], client: Any) -> Any:
    """A future of the function, which each worker that needs it fetches once."""
    with dask.config.set(_NO_SIZE_WARNING):
        return client.submit(_as_it_is, _SharedFunction(function), pure=False)


def _as_it_is(shared: _SharedFunction) -> _SharedFunction:
    return shared


def _visit(shared: _SharedFunction, block: Block) -> Any:
    return shared(block)


def _merge(merge: Callable[[Part, Part], Part], first: Part, *rest: Part) -> Part:
    # A merge may reuse its first argument, which Dask keeps in case a task must run again.
    return reduce(merge, rest, copy.deepcopy(first))


class DaskSource(Source):
    """Delayed, non-empty `Block`s. Their `origins` are held so that persisted data stays."""

    def __init__(self, blocks: Sequence[Any], origins: Any = None) -> None:
        if not blocks:
            raise ValueError("X has 0 sample(s); pass at least one row.")
        self.blocks = blocks
        self.origins = origins

    def reduce(
        self, function: Callable[[Block], Part], merge: Callable[[Part, Part], Part]
    ) -> Part:
        shared = _shared(function)
        parts = [delayed(_visit)(shared, block) for block in self.blocks]
        while len(parts) > 1:
            parts = [
                delayed(_merge)(merge, *parts[first : first + _PARTS_PER_MERGE])
                for first in range(0, len(parts), _PARTS_PER_MERGE)
            ]
        # Undoing a setting made before `distributed` is imported would erase all its defaults.
        with dask.config.set(_NO_SIZE_WARNING if "distributed" in sys.modules else {}):
            return parts[0].compute()


def _check_matrix(X: Any) -> None:
    if not isinstance(X, da.Array):
        raise ValueError(
            f"X is a Dask {type(X).__name__}. Pass a Dask array, as from X.to_dask_array()."
        )
    if X.ndim != 2:
        raise ValueError(f"X must be 2-D, not of shape {X.shape}. Reshape your data.")


def _side_by_side(chunks: list[Any]) -> Any:
    """Whole rows from their column chunks."""
    if len(chunks) == 1:
        return chunks[0]
    if not any(map(sparse.issparse, chunks)):
        return np.hstack(chunks)
    checked = [
        as_rows(chunk, allow_empty=True).to_csr().to_scipy() for chunk in chunks if chunk.shape[1]
    ]
    return sparse.hstack(checked, "csr")


def _row_chunks(array: da.Array) -> tuple[list[Any], list[int]]:
    """Delayed chunks of whole rows, and their bounds. Unknown sizes cost a pass."""
    grid = array.to_delayed().reshape(array.numblocks[0], -1)
    chunks = [row[0] if len(row) == 1 else delayed(_side_by_side)(list(row)) for row in grid]
    lengths = array.chunks[0]
    if np.isnan(lengths).any():
        lengths = dask.compute(*(row[0].shape[0] for row in grid))
    return chunks, [0, *accumulate(lengths)]


def _sliceable(values: Any) -> Any:
    """CSR for a sparse matrix. A sparse vector has one number a row, so it may be dense."""
    if not sparse.issparse(values):
        refuse_masked(values, "y or sample_weight")
        return np.asarray(values)
    return values.toarray() if values.ndim == 1 else values.tocsr()


def _check_order_is_fixed(array: da.Array, name: str, partners: str = "labels") -> None:
    """Columns of one frame go through separate shuffles, even when they are computed together."""
    if any(_UNORDERED_SHUFFLE.search(key_split(key)) for key in array.__dask_graph__()):
        raise ValueError(
            f"{name} comes from a Dask frame that is merged, sorted or shuffled, whose rows come "
            f"in another order each time, and so would not line up with their {partners}. Call "
            "frame = frame.persist() first, and take X and the other columns from that."
        )


def _cut(chunk: Any, start: int, stop: int) -> Any:
    return _sliceable(chunk)[start:stop]


def _cut_like(values: Any, name: str, bounds: list[int]) -> Callable[[int, int], Any]:
    """A function that gives a range of the rows of `y` or `sample_weight`, wherever they are."""
    if is_dask(values):
        values = da.asarray(values)
        _check_order_is_fixed(values, name)
        n_rows = 0
        if values.ndim:
            chunks, own_bounds = _row_chunks(values)
            n_rows = own_bounds[-1]
    else:
        values = _sliceable(values)
        n_rows = values.shape[0] if values.ndim else 0
    if n_rows != bounds[-1]:
        raise ValueError(
            f"Found inconsistent numbers of samples: X has {bounds[-1]} rows and {name} has "
            f"{n_rows}. Give {name} a row for each."
        )

    def rows_between(start: int, stop: int) -> Any:
        if not is_dask(values):
            return delayed(values[start:stop], traverse=False)
        first, last = np.searchsorted(own_bounds, [start, stop - 1], "right") - 1
        pieces = [
            delayed(_cut)(chunks[i], max(start - own_bounds[i], 0), stop - own_bounds[i])
            for i in range(first, last + 1)
        ]
        return delayed(stack_arrays)(pieces)

    return rows_between


def _block(X: Any, sample_weight: Any, y: Any, start: int, shape: tuple[int, int]) -> Block:
    name = f"The block of X at row {start}"
    rows = as_rows(X, name, allow_empty=True)
    if (len(rows), rows.width) != shape:
        raise ValueError(
            f"{name} has shape {(len(rows), rows.width)}, but the Dask array declares {shape}. "
            "Declare its true shape, with np.nan for an unknown number of rows."
        )
    return Block(rows, as_weights(sample_weight, len(rows), allow_zero=True), start, y)


def from_arrays(X: Any, sample_weight: Any = None, y: Any = None) -> DaskSource:
    """The blocks of a Dask array. The other two may be in memory, or chunked in any way."""
    _check_matrix(X)
    is_one_weight = sample_weight is None or np.isscalar(sample_weight)
    if y is not None or not is_one_weight:
        _check_order_is_fixed(X, "X")
    chunks, bounds = _row_chunks(X)
    width = chunks[0].shape[1].compute() if np.isnan(X.shape[1]) else X.shape[1]
    weights_between = None if is_one_weight else _cut_like(sample_weight, "sample_weight", bounds)
    labels_between = None if y is None else _cut_like(y, "y", bounds)
    blocks = []
    for chunk, (start, stop) in zip(chunks, pairwise(bounds), strict=True):
        if stop == start:
            continue
        weights = sample_weight if weights_between is None else weights_between(start, stop)
        labels = None if labels_between is None else labels_between(start, stop)
        blocks.append(delayed(_block)(chunk, weights, labels, start, (stop - start, width)))
    return DaskSource(blocks, (X, sample_weight, y))


def _map_block(chunks: list[Any], shared: _SharedFunction, nothing: Any) -> Any:
    return shared.function(_side_by_side(chunks)) if chunks[0].shape[0] else nothing


def map_rows(function: Callable[[Any], Any], X: Any, width: int) -> da.Array:
    """Lazily apply a function from a matrix of `width` columns to a result for each row."""
    _check_matrix(X)
    _check_order_is_fixed(X, "X", "scores")
    # One blank row gives the result's type and shape, or the error for a wrong width.
    given_width = width if np.isnan(X.shape[1]) else X.shape[1]
    nothing = function(sparse.csr_array((1, given_width)))[:0]
    new_axes = dict(zip("kl", nothing.shape[1:], strict=False))
    return da.blockwise(
        _map_block,
        ("i", *new_axes),
        X,
        "ij",
        shared=_shared(function),
        nothing=nothing,
        new_axes=new_axes,
        concatenate=False,
        align_arrays=False,
        meta=nothing,
        name=f"score-{uuid4().hex}",
    )
