"""A mostly zero array as a sparse matrix. A fit reads X many times, and then skips the zeros."""

import numpy as np
from scipy import sparse

from fastmoc.data.matrix import as_floats

# Past this share of the cells, the sparse loops gain less than the copy costs. Each row adds the
# cost of a few entries, so a narrow table is faster as it is.
_MAX_DENSITY = 0.15
_ENTRIES_PER_ROW = 8
# A smaller array takes too little time either way.
_FEWEST_CELLS = 2**18
# A copy of more entries than this must be small beside the array.
_SMALL_COPY = 2**23
_SHARE_OF_BYTES = 0.25
_BYTES_PER_ENTRY = 12
_PROBED_ROWS = 64
_CELLS_PER_BATCH = 2**17


def sparse_copy(cells: np.ndarray, is_on_disk: bool) -> sparse.csr_array | None:
    """The cells that are not zero, or None if they are too many. NaN is not zero."""
    worthwhile = _MAX_DENSITY * cells.size - _ENTRIES_PER_ROW * len(cells)
    if cells.size < _FEWEST_CELLS or worthwhile <= 0:
        return None
    # An array on disk may be larger than memory.
    affordable = 0 if is_on_disk else _SHARE_OF_BYTES * cells.nbytes / _BYTES_PER_ENTRY
    limit = min(worthwhile, max(_SMALL_COPY, affordable))

    # A few rows spare most full arrays from being read.
    probe = cells[:: max(len(cells) // _PROBED_ROWS, 1)]
    if np.count_nonzero(probe) / probe.size > 1.5 * limit / cells.size:
        return None

    # The cells are read in the order in which they lie in memory.
    if abs(cells.strides[0]) >= abs(cells.strides[1]):
        return _compress_rows(cells, limit)
    columns = _compress_rows(cells.T, limit)
    return None if columns is None else columns.T.tocsr()


def _compress_rows(cells: np.ndarray, limit: float) -> sparse.csr_array | None:
    n_rows, width = cells.shape
    size = max(_CELLS_PER_BATCH // width, 1)
    values = []
    indices = []
    indptr = np.zeros(n_rows + 1, np.int64)
    for start in range(0, n_rows, size):
        batch = cells[start : start + size]
        flat = batch.ravel()
        places = np.flatnonzero(flat != 0)
        if indptr[start] + len(places) > limit:
            return None
        ends = places.searchsorted(np.arange(1, len(batch) + 1) * width)
        indptr[start + 1 : start + 1 + len(batch)] = indptr[start] + ends
        values.append(as_floats(flat[places]))
        indices.append((places - places // width * width).astype(np.int32))
    # With one wide index array, SciPy would widen the other.
    starts = indptr.astype(np.int32) if indptr[-1] < 2**31 else indptr
    return sparse.csr_array((np.concatenate(values), np.concatenate(indices), starts), cells.shape)
