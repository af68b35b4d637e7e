"""The correction for short texts, whose vocabulary was made from the training rows.

Such a vocabulary has words that one row alone uses. A new row loses its own such words before it is
scaled to unit length, so the rest of it scores higher than a training row's would.
"""

from dataclasses import replace

import numpy as np

from fastmoc.background.background import Background
from fastmoc.data.matrix import CsrRows, Matrix

# With fewer words of their own than this a row, new rows score like the training rows.
_FEW_OWN_WORDS = 0.05
# With more empty columns than this for each such word, the vocabulary was made from other rows. A
# background's sample allows the second number, since the background may lack the positives.
_MOST_EMPTY = 0.01
MOST_EMPTY_IN_SAMPLE = 0.1


def find_stretches(
    rows: Matrix, background: Background, most_empty: float = _MOST_EMPTY
) -> np.ndarray | None:
    """What each row's other entries would grow by, were it a new text. None if that is nothing."""
    moments = background.moments
    n_rows = background.n_rows
    if not isinstance(rows, CsrRows) or not n_rows or 2 * len(moments.mean) < rows.width:
        return None

    # The moments tell whether it is worth a pass over the rows.
    mean_squares = moments.variance + moments.mean**2
    n_own_words = np.count_nonzero(moments.mean**2 * n_rows < 1.2 * mean_squares)
    n_unseen = rows.width - np.count_nonzero(moments.mean)
    # The rows that the background lacks may have words of their own, too.
    most_unseen = n_own_words * (most_empty + 3 * max(len(rows) / n_rows - 1, 0)) + 5
    if n_own_words < _FEW_OWN_WORDS * n_rows or n_unseen > most_unseen:
        return None

    mean, mean_squares = map(moments.columns.expand, (moments.mean, mean_squares))
    counts = np.bincount(rows.indices, minlength=rows.width)
    if np.count_nonzero((counts == 0) & (mean == 0)) > most_empty * n_own_words + 5:
        return None
    squares = replace(rows, data=np.square(rows.data, dtype=np.float64))
    whole = squares.times(np.ones(rows.width))
    if np.mean(np.abs(whole - np.median(whole)) < 0.01 * whole) < 0.8:
        return None

    # Where one row gives all of a column's mean, the mean square is that times the row's value.
    values = np.bincount(rows.indices, rows.data, rows.width) / moments.unit
    is_own = (counts == 1) & np.isclose(mean * values, mean_squares, rtol=1e-4, atol=0.0)
    shared = squares.times(np.where(is_own, 0.0, 1.0))
    return np.sqrt(np.divide(whole, shared, out=np.ones(len(rows)), where=shared > 0))
