"""Rows that can be read again and again, a block at a time: from memory, a stream or Dask."""

from typing import Any

from fastmoc.checks import UncheckedRows, as_weights, column_names, is_dask
from fastmoc.sources.blocks import MemorySource, Source


def as_source(X: Any, sample_weight: Any = None, y: Any = None, n_threads: int = 1) -> Source:
    """Check X, and give it in blocks. Those of a Dask array get their part of `y`.

    A source passed as X brings its own weights and labels.
    """
    if isinstance(X, Source):
        return X
    if is_dask(X):
        from fastmoc.sources.dask import from_arrays  # Dask is optional.

        return from_arrays(X, sample_weight, y)
    rows = UncheckedRows(X, n_threads=n_threads)
    return MemorySource(rows, as_weights(sample_weight, len(rows)), n_threads, column_names(X))
