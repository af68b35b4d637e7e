"""From any `y` to labels: for each, the rows that have it."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from fastmoc.checks import as_rows
from fastmoc.errors import ParameterError, warn
from fastmoc.model.labels import LabelEncoding


@dataclass(frozen=True)
class Targets:
    """`members` holds each label's rows, less those of zero weight. `y` is the checked input."""

    labels: LabelEncoding
    members: list[np.ndarray]
    has_negatives: bool = True
    y: Any = None

    def background_weights(self, weights: np.ndarray) -> np.ndarray:
        """Two classes summarise the common one; more labels share a summary of all rows."""
        if self.labels.kind != "binary":
            return weights
        weights = weights.copy()
        weights[self.members[0]] = 0.0
        return weights


def positives_only(weights: np.ndarray, pos_label: Any) -> Targets:
    """Every row is a positive. The class that it is told from gets the obvious name."""
    name = 1 if pos_label is None else pos_label
    if isinstance(name, str):
        other: Any = f"not {name}"
    else:
        other = not name if isinstance(name, bool | np.bool_) else int(name == 0)
    classes = np.array(sorted([name, other]))
    return Targets(
        LabelEncoding("binary", classes, int(name > other)), [np.flatnonzero(weights > 0)], False
    )


def _indicator_targets(y: Any, weights: np.ndarray) -> Targets:
    Y = as_rows(y, "y").to_csr().to_scipy().tocsc() if sparse.issparse(y) else y
    values = Y.data if sparse.issparse(y) else Y
    if values.dtype.kind not in "biuf" or not ((values == 0) | (values == 1)).all():
        raise ValueError(
            "Unknown label type: a 2-D y must be an indicator matrix of 0 and 1. "
            "MultiLabelBinarizer makes one."
        )
    Y = sparse.csc_array(Y != 0)
    members = [
        rows[weights[rows] > 0] for rows in np.split(Y.indices.astype(np.int64), Y.indptr[1:-1])
    ]
    if not any(map(len, members)):
        raise ValueError("y has no positives. Give at least one row of one label a 1.")
    return Targets(
        LabelEncoding("multilabel", np.arange(Y.shape[1]), is_sparse=sparse.issparse(y)), members
    )


def holds_classes(y: Any) -> bool:
    """Whether `y` has a class for each row, rather than being an indicator matrix or None."""
    return y is not None and (y.ndim == 1 or (y.shape[1] == 1 and not sparse.issparse(y)))


def find_classes(y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted classes, and each row's position among them."""
    if y.dtype.kind in "biuf":
        # Two classes are the usual case, and sorting y would be a tenth of the fit.
        ends = np.array([y.min(), y.max()])
        if not np.isfinite(ends).all():
            raise ValueError("y contains NaN or infinity. Drop the rows that have no label.")
        if y.dtype.kind == "f" and (y % 1).any():
            raise ValueError("Unknown label type: continuous. Classes are integers or strings.")
        is_high = y == ends[1]
        if ends[0] != ends[1] and (is_high | (y == ends[0])).all():
            return ends, is_high
        return np.unique(y, return_inverse=True)
    from sklearn.utils.multiclass import check_classification_targets  # Slow to import.

    try:
        check_classification_targets(y)
        return np.unique(y, return_inverse=True)
    except TypeError as error:
        raise ValueError("y mixes types or has missing labels. Use strings or integers.") from error


def _rare_class(classes: np.ndarray, totals: np.ndarray, pos_label: Any) -> int:
    if pos_label is None:
        return int(totals[1] <= totals[0] * (1 + 1e-12))
    if pos_label not in classes.tolist():
        message = f"pos_label={pos_label!r} is not among the classes {classes.tolist()}."
        raise ParameterError(message, "pos_label")
    return classes.tolist().index(pos_label)


def read_targets(y: Any, weights: np.ndarray, pos_label: Any, has_background: bool) -> Targets:
    """Check `y`, which is binary, multiclass, an indicator matrix or, given a background, None."""
    if y is None:
        if has_background:
            return positives_only(weights, pos_label)
        raise ValueError(
            "fit requires y to be passed, but the target y is None. "
            "To fit from positives alone, set background=."
        )
    try:
        y = y if sparse.issparse(y) else np.asarray(y)
    except ValueError as error:
        raise ValueError(
            "y is ragged. Turn lists of labels into a matrix with MultiLabelBinarizer."
        ) from error
    if y.ndim not in (1, 2) or y.shape[0] != len(weights):
        raise ValueError(
            f"Found inconsistent numbers of samples: X has {len(weights)} rows and y has shape "
            f"{y.shape}. y should be a 1d array or an indicator matrix, with a row for each."
        )
    if sparse.issparse(y) and y.ndim == 1:
        y = y.toarray()
    if not sparse.issparse(y) and y.shape[1:] == (1,):
        from sklearn.exceptions import DataConversionWarning

        message = "A column-vector y was passed when a 1d array was expected. Pass y.ravel()."
        warn(DataConversionWarning(message))
        y = y.ravel()
    if y.ndim == 2:
        targets = _indicator_targets(y, weights)
    else:
        targets = _class_targets(*find_classes(y), weights, pos_label, has_background)
    if pos_label is not None and targets.labels.kind != "binary":
        message = f"pos_label is for two classes, and these labels are {targets.labels.kind}."
        raise ParameterError(f"{message} Leave it out.", "pos_label")
    return replace(targets, y=sparse.csr_array(y) if sparse.issparse(y) else y)


def _class_targets(
    classes: np.ndarray,
    codes: np.ndarray,
    weights: np.ndarray,
    pos_label: Any,
    has_background: bool,
) -> Targets:
    if len(classes) == 2:
        high = np.sum(weights, where=codes.astype(bool, copy=False))
        totals = np.array([np.sum(weights, where=codes == 0), high])
    else:
        totals = np.bincount(codes, weights)
    present, counted = np.flatnonzero(totals), weights > 0
    classes = classes[present]
    if len(classes) == 1:
        only = classes.tolist()[0]
        is_positive = only not in (0, -1) if pos_label is None else only == pos_label
        if has_background and is_positive:
            return positives_only(weights, only)
        raise ValueError(
            f"y has only one class, {only!r}, so there are no "
            + (
                "negatives. Add some, or set background=."
                if is_positive
                else "positives. Add some."
            )
        )
    if len(classes) == 2:
        rare = _rare_class(classes, totals[present], pos_label)
        return Targets(
            LabelEncoding("binary", classes, rare),
            [np.flatnonzero((codes == present[rare]) & counted)],
        )
    order = np.flatnonzero(counted)
    order = order[codes[order].argsort(kind="stable")]
    members = np.split(order, codes[order].searchsorted(present[1:]))
    return Targets(LabelEncoding("multiclass", classes), members)
