"""The correction for short texts, whose vocabulary was made from the training rows.

Such a vocabulary has words that one row alone uses. A new row loses its own such words before it is
scaled to unit length, so the rest of it scores higher than a training row's would.
"""

from dataclasses import dataclass, replace

import numpy as np

from fastmoc.background.background import Background
from fastmoc.data.matrix import CsrRows, Matrix

# With fewer words of their own than this a row, new rows score like the training rows.
_FEW_OWN_WORDS = 0.05
# With more empty columns than this for each such word, the vocabulary was made from other rows.
_MOST_EMPTY = 0.01
# A background's sample allows more, since the background may lack the positives.
MOST_EMPTY_IN_SAMPLE = 0.1


@dataclass(frozen=True)
class OwnWords:
    """`is_own` marks the columns that one row alone uses.

    `norm_ratios` has each row's length over its length without those.
    """

    is_own: np.ndarray
    norm_ratios: np.ndarray

    def as_new_texts(self, rows: CsrRows) -> CsrRows:
        """The rows as the vectoriser would give them, had it not seen them."""
        data = rows.data * self.norm_ratios.repeat(rows.lengths)
        return replace(rows, data=np.where(self.is_own[rows.indices], 0.0, data))


def find_own_words(
    rows: Matrix, background: Background, most_empty: float = _MOST_EMPTY
) -> OwnWords | None:
    """None unless these are texts of one length, many of which have words of their own."""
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

    # The vocabulary must be that of these rows, and they must have been scaled to one length.
    mean = moments.columns.expand(moments.mean)
    counts = np.bincount(rows.indices, minlength=rows.width)
    if np.count_nonzero((counts == 0) & (mean == 0)) > most_empty * n_own_words + 5:
        return None
    squares = replace(rows, data=np.square(rows.data, dtype=np.float64))
    whole = squares.times(np.ones(rows.width))
    if np.mean(np.abs(whole - np.median(whole)) < 0.01 * whole) < 0.8:
        return None

    # Where one row gives all of a column's mean, the mean square is that times the row's value.
    values = np.bincount(rows.indices, rows.data, rows.width) / moments.unit
    gives_mean = np.isclose(mean * values, moments.columns.expand(mean_squares), 1e-4, 0.0)
    is_own = (counts == 1) & gives_mean
    shared = squares.times(np.where(is_own, 0.0, 1.0))
    ratios = np.sqrt(np.divide(whole, shared, out=np.ones(len(rows)), where=shared > 0))
    return OwnWords(is_own, ratios)
