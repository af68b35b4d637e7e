"""The labels of later rows, matched by name with those that a model has."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from fastmoc.data.checks import as_labels, is_frame
from fastmoc.data.errors import name_some
from fastmoc.model.history import NO_POSITIONS
from fastmoc.model.labels import LabelEncoding
from fastmoc.prepare.targets import (
    as_targets,
    check_class_count,
    find_classes,
    label_names,
    rows_of_classes,
    rows_of_columns,
)

# The rows that have each class or label, by its name.
Named = dict[Any, np.ndarray]


def read_classes(y: np.ndarray, weights: np.ndarray, classes: Any = None) -> Named:
    """The classes that have rows with weight, and any that `classes` announces."""
    names, codes = find_classes(y)
    check_class_count(len(names), len(y))
    found = zip(names.tolist(), rows_of_classes(codes, weights, len(names)), strict=True)
    named = {name: rows for name, rows in found if len(rows)}
    if classes is None:
        return named
    announced = dict.fromkeys(find_classes(as_labels(classes).ravel())[0].tolist(), NO_POSITIONS)
    if unknown := [name for name in named if name not in announced]:
        raise ValueError(
            f"y has the class {name_some(unknown)}, which classes lacks. Add it there, or leave "
            "classes out."
        )
    return announced | named


def _column_names(labels: LabelEncoding | None, y: Any, width: int, classes: Any) -> list[Any]:
    """The label of each column. Columns without names are the model's, in its order."""
    known = [] if labels is None else labels.names.tolist()
    names = label_names(y)
    is_positions = classes is not None and np.ravel(classes).tolist() == [*range(width)]
    if names is None and classes is not None and not is_positions:
        names = np.ravel(classes)
    if names is not None:
        if len(names) != width or len(set(names.tolist())) < width:
            raise ValueError(f"Give each of y's {width} columns a name of its own, in classes.")
        return names.tolist()
    # A frame's default columns are names only to a model that was fitted on named ones.
    is_numbered = is_positions or (is_frame(y) and labels and labels.columns is not None)
    if labels is None or (is_numbered and all(isinstance(name, int) for name in known)):
        return [*range(width)]
    if width < len(known):
        raise ValueError(
            f"y has {width} columns and the model {len(known)} labels. Give a column for each, or "
            "name the columns, in a data frame or with classes."
        )
    first = max([len(known), *(name + 1 for name in known if isinstance(name, int))])
    return [*known, *range(first, first + width - len(known))]


def read_batch(
    labels: LabelEncoding | None, y: Any, weights: np.ndarray, classes: Any = None
) -> tuple[Named, bool]:
    """Check `y` against a model's labels. Also returns whether it is an indicator matrix."""
    has_columns = labels is not None and labels.kind == "multilabel"
    checked = as_targets(y, len(weights), has_columns=has_columns)
    if has_columns and checked.ndim == 1 and len(labels or ()) == 1:
        checked = checked[:, None]
    if labels is not None and has_columns != (checked.ndim == 2):
        forms = "a class for each row", "an indicator matrix"
        raise ValueError(
            f"y is {forms[not has_columns]}, and this model takes {forms[has_columns]}. Give the "
            "labels in the form that it was fitted on."
        )
    if checked.ndim == 1:
        return read_classes(checked, weights, classes), False
    members = rows_of_columns(checked, weights, label_names(y))
    names = _column_names(labels, y, len(members), classes)
    if labels is not None and len(set(labels.names.tolist())) < len(labels):
        raise ValueError("Several of the model's labels have one name. Fit it with distinct names.")
    if (
        labels is not None
        and _is_text(names) == {True}
        and _is_text(labels.names.tolist()) == {False}
    ):
        raise ValueError(
            f"y's columns have names such as {name_some(names[:1])}, and the model's labels only "
            "numbers. Give the columns without names, in the model's order."
        )
    return dict(zip(names, members, strict=True)), True


def _is_text(names: list[Any]) -> set[bool]:
    return {isinstance(name, str) for name in names}


def encode_columns(labels: LabelEncoding | None, names: list[Any], y: Any) -> LabelEncoding:
    """The model's labels, and after them those of these names that it lacks."""
    if labels is None:
        columns = None if names == [*range(len(names))] else np.array(names, object)
        return LabelEncoding("multilabel", np.arange(len(names)), 1, sparse.issparse(y), columns)
    known = set(labels.names.tolist())
    if not (new := [name for name in names if name not in known]):
        return labels
    every = [*labels.names.tolist(), *new]
    if labels.columns is None:
        return replace(labels, classes=np.array(every, object if True in _is_text(every) else None))
    classes = np.append(labels.classes, np.arange(len(labels), len(every)))
    return replace(labels, classes=classes, columns=np.array(every, object))


def encode_classes(labels: LabelEncoding | None, names: list[Any]) -> LabelEncoding:
    """Two classes or more, in order. Which of two is rare is left to be chosen."""
    if len(_is_text(names)) > 1:
        raise ValueError(
            f"The classes {name_some(names)} mix text and numbers. Name a batch's classes as those "
            "of the earlier rows were named."
        )
    if labels is not None and set(names) == set(labels.classes.tolist()):
        return labels
    return LabelEncoding("binary" if len(names) == 2 else "multiclass", np.array(sorted(names)))
