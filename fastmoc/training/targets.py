"""From any `y` to labels: for each, the rows that have it."""

import warnings
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from scipy import sparse

from fastmoc.checks import as_rows

Kind = Literal["binary", "multiclass", "multilabel"]


@dataclass(frozen=True)
class Scheme:
    """What the labels mean. A binary scheme has one label, for the class `classes[rare]`."""

    kind: Kind
    classes: np.ndarray
    rare: int = 1
    is_sparse: bool = False

    @property
    def labels(self) -> np.ndarray:
        """Each label's name."""
        return self.classes[[self.rare]] if self.kind == "binary" else self.classes

    def with_label(self, name: Any) -> tuple["Scheme", np.ndarray]:
        """This scheme with one more label, and the order that puts the labels in its columns."""
        names = self.labels.tolist()
        if name is None:
            name = (
                max((each for each in names if isinstance(each, int)), default=len(names) - 1) + 1
            )
        if name in names:
            raise ValueError(f"The model already has a label {name!r}. Choose another name.")
        is_mixed = len({isinstance(each, str) for each in [*names, name]}) > 1
        classes = np.array([*names, name], dtype=object if is_mixed else None)
        if self.kind != "multiclass":
            return Scheme("multilabel", classes, is_sparse=self.is_sparse), np.arange(len(classes))
        if is_mixed:
            raise ValueError(f"Name the new class with a label of the same type as {names[0]!r}.")
        order = classes.argsort()
        return Scheme("multiclass", classes[order]), order


@dataclass(frozen=True)
class Targets:
    """`members` holds each label's rows, less those of zero weight."""

    scheme: Scheme
    members: list[np.ndarray]
    has_negatives: bool = True

    def background_weights(self, weights: np.ndarray) -> np.ndarray:
        """Two classes summarise the common one; more labels share a summary of all rows."""
        if self.scheme.kind != "binary":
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
        Scheme("binary", classes, int(name > other)), [np.flatnonzero(weights > 0)], False
    )


def _indicator_targets(y: Any, weights: np.ndarray) -> Targets:
    Y = as_rows(y, "y").to_scipy().tocsc() if sparse.issparse(y) else y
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
        Scheme("multilabel", np.arange(Y.shape[1]), is_sparse=sparse.issparse(y)), members
    )


def _classes_and_codes(y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if y.dtype.kind in "biuf":
        # Two classes are the usual case, and sorting y would be a tenth of the fit.
        ends = np.array([y.min(), y.max()])
        if not np.isfinite(ends).all():
            raise ValueError("y contains NaN or infinity. Drop the rows that have no label.")
        is_high = y == ends[1]
        if (
            not (ends.astype(float) % 1).any()
            and ends[0] != ends[1]
            and (is_high | (y == ends[0])).all()
        ):
            return ends, is_high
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
        raise ValueError(f"pos_label={pos_label!r} is not among the classes {classes.tolist()}.")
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
        warnings.warn(message, DataConversionWarning, stacklevel=3)
        y = y.ravel()
    if y.ndim == 2:
        targets = _indicator_targets(y, weights)
    else:
        targets = _class_targets(*_classes_and_codes(y), weights, pos_label, has_background)
    if pos_label is not None and targets.scheme.kind != "binary":
        raise ValueError(
            f"pos_label is for two classes, and y is {targets.scheme.kind}. Leave it None."
        )
    return targets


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
            Scheme("binary", classes, rare), [np.flatnonzero((codes == present[rare]) & counted)]
        )
    order = np.flatnonzero(counted)
    order = order[codes[order].argsort(kind="stable")]
    members = np.split(order, codes[order].searchsorted(present[1:]))
    return Targets(Scheme("multiclass", classes), members)
