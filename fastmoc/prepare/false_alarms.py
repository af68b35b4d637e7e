"""The check of rows that a caller gives as known negatives."""

from typing import Any

import numpy as np

from fastmoc.background.background import Background
from fastmoc.data.checks import as_rows, check_names, column_names
from fastmoc.data.matrix import Matrix, block_spans

# False alarms this many times as large as any training row have skipped a transformation.
_FAR_OUT = 4


def as_false_alarms(
    false_alarms: Any, rows: Matrix, background: Background, feature_names: np.ndarray | None
) -> Matrix | None:
    """The false alarms, if there are any. `rows` are the others of the fit."""
    if false_alarms is None:
        return None
    alarms = as_rows(false_alarms, "false_alarms", allow_empty=True)
    names = column_names(false_alarms)
    background.check_matches("false_alarms", alarms.width, names)
    if not len(alarms):
        return None
    check_names("false_alarms", names, "X", feature_names)
    with np.errstate(over="ignore"):
        is_far_out = _are_far_out(alarms, rows, background)
    if is_far_out:
        raise ValueError(
            f"Most false_alarms are over {_FAR_OUT} times as large as any training row, so they "
            "were not transformed as X was. In a Pipeline, set transform_input=['false_alarms'] "
            "with metadata routing, or transform them yourself."
        )
    return alarms


def _are_far_out(alarms: Matrix, rows: Matrix, background: Background) -> bool:
    typical = np.sqrt(np.median(_squared_norms(alarms)))
    # The moments settle most cases without a pass over the rows.
    moments = background.moments
    usual = np.sqrt(moments.mean @ moments.mean + moments.variance.sum()) * moments.unit
    if typical <= _FAR_OUT * usual:
        return False
    known = [rows] if background.sampled is None else [rows, background.sampled.rows]
    blocks = (each.slice(*span) for each in known for span in block_spans(each))
    largest = max(_squared_norms(block).max() for block in blocks)
    return bool(typical > _FAR_OUT * np.sqrt(largest))


def _squared_norms(rows: Matrix) -> np.ndarray:
    X = rows.to_matrix()
    return (X * X).sum(axis=1)
