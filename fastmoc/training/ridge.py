"""Warnings for data that inflates the ridge, which is `ridge` x total variance / total weight."""

import numpy as np

from fastmoc.background.background import Background
from fastmoc.data.errors import ParameterWarning, Warn, name_some

# Up to this many columns swamp the rest if they hold that share of the variance, and average
# that multiple of the next column's.
_MAX_COLUMNS, _SHARE, _MULTIPLE = 10, 0.8, 50
# A ridge under this share of a column's variance does it no harm.
_HARMLESS = 0.1


def _swamping_slots(variance: np.ndarray, ridge_share: float) -> np.ndarray:
    """The few slots that raise the ridge, which is that share of the total, over all the others."""
    total = variance.sum()
    if variance.max(initial=0.0) * _MAX_COLUMNS > _SHARE * total:
        top = np.argsort(-variance)[: _MAX_COLUMNS + 1]
        for count, following in enumerate(variance[top[1:]], 1):
            held = variance[top[:count]].sum()
            is_apart = held > _SHARE * total and held / count > _MULTIPLE * following
            if is_apart and 0 < _HARMLESS * following < ridge_share * total:
                return top[:count]
    return np.zeros(0, np.int64)


def warn_if_inflated(
    background: Background, names: np.ndarray | None, ridge: float, warn: Warn
) -> None:
    """`names` are those of X's columns, where the background may have none."""
    moments = background.moments
    if moments.total < 1 + 1e-6 and ridge >= 1 and moments.variance.any():
        message = (
            f"The weights of the background's rows sum to {moments.total:.3g}. Weights count rows, "
            "so the model is regularised as if it had seen one row at most, and ranks less well. "
            "Multiply sample_weight, or class_weight, by the number of rows."
        )
        warn(ParameterWarning(message, "sample_weight", "class_weight"))
    elif len(slots := _swamping_slots(moments.variance, ridge / moments.total)):
        ids = moments.columns.ids[slots]
        names = background.feature_names if names is None else names
        share = moments.variance[slots].sum() / moments.variance.sum()
        message = (
            f"Column {name_some(ids if names is None else names[ids])} holds {share:.1%} of the "
            "variance, which swamps the ridge: the other columns are shrunk too much to count. "
            "Look there for wild values, or scale the columns, as StandardScaler does for a table "
            "and TfidfTransformer for counts."
        )
        warn(UserWarning(message))
