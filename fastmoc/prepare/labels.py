"""The one reader of `y`. It finds the rows that have each name, and extends an encoding by them.

A first fit has no encoding yet, and a later call extends the model's.
"""

from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
from scipy import sparse

from fastmoc.data.checks import as_labels, as_rows, is_frame
from fastmoc.data.errors import name_some, warn
from fastmoc.data.text_columns import Numbered, number_text
from fastmoc.model.history import NO_POSITIONS
from fastmoc.model.labels import LabelEncoding, of_classes
from fastmoc.records.fields import starts_of

# Each label without positives still takes room in the model, and a column in every score.
MAX_UNUSED_LABELS = 2**18
MAX_CLASSES = 2**16
MANY_CLASSES = 1000


@dataclass(frozen=True)
class Labelling:
    """`members` has the rows with weight in each of the encoding's classes.

    `is_named` says which classes `y` spoke of: a frame may lack some labels' columns. `y` is the
    checked input, if there was one.
    """

    encoding: LabelEncoding
    members: list[np.ndarray]
    is_named: np.ndarray
    y: Any = None

    @classmethod
    def of_members(cls, encoding: LabelEncoding, members: list[np.ndarray]) -> "Labelling":
        return cls(encoding, members, np.ones(len(members), bool))

    def as_y(self, n_rows: int) -> Any:
        """The labels in the form that scikit-learn's splitters and scorers take."""
        if self.y is not None:
            return self.y
        if self.encoding.kind == "multilabel":
            rows = np.concatenate(self.members)
            columns = np.ones(len(rows), int), rows, starts_of(self.members)
            return sparse.csc_array(columns, (n_rows, len(self.members))).tocsr()
        y = self.encoding.classes[:1].repeat(n_rows)
        for name, rows in zip(self.encoding.classes, self.members, strict=True):
            y[rows] = name
        return y


def read_labels(
    y: Any,
    weights: np.ndarray,
    known: LabelEncoding | None = None,
    *,
    classes: Any = None,
    stand_in: Any = None,
) -> Labelling:
    """Check `y`, which has a class for each row or is an indicator matrix.

    `classes` announces classes that have no rows yet, or names the columns. While there is only
    one class, the other is called `stand_in`, or has an obvious name.
    """
    names = column_labels(y)
    text = number_text(y)
    checked: Any = y
    if text is not None:
        checked = text.names[text.positions]
    elif not sparse.issparse(y):
        checked = as_labels(y)
    if checked.ndim not in (1, 2) or checked.shape[0] != len(weights):
        raise ValueError(
            f"Found inconsistent numbers of samples: X has {len(weights)} rows and y has shape "
            f"{checked.shape}. y should be a 1d array or an indicator matrix, with a row for each."
        )
    if sparse.issparse(checked) and checked.ndim == 1:
        checked = checked.toarray()

    # A model of one named column gains a label when another column comes.
    if known is not None and known.kind == "binary" and known.columns is not None:
        has_other_names = names is not None and names.tolist() != known.columns.tolist()
        known = known.as_tags() if has_other_names else known

    if known is not None and known.kind == "multilabel":
        if checked.ndim == 1 and len(known) > 1:
            raise _wrong_form("a class for each row", "an indicator matrix")
        checked = checked[:, None] if checked.ndim == 1 else checked
    elif holds_classes(checked):
        numbered = text or find_classes(checked.ravel())
        return _read_classes(checked, numbered, weights, known, names, classes, stand_in)
    elif known is not None:
        raise _wrong_form("an indicator matrix", "a class for each row")
    matrix = _checked_sparse(checked) if sparse.issparse(checked) else checked
    if names is None:
        names = _name_columns(checked.shape[1], known, classes, is_frame(y))
    labelling = _read_columns(matrix, weights, known, names)
    if known is not None:
        return labelling
    return replace(labelling, y=sparse.csr_array(checked) if sparse.issparse(checked) else checked)


def _wrong_form(given: str, wanted: str) -> ValueError:
    return ValueError(
        f"y is {given}, and this model takes {wanted}. Give the labels in the form that it was "
        "fitted on."
    )


def holds_classes(y: Any) -> bool:
    """Whether `y` has a class for each row, rather than being an indicator matrix or None."""
    if y is None:
        return False
    return y.ndim == 1 or (y.shape[1] == 1 and not sparse.issparse(y))


def column_labels(y: Any) -> np.ndarray | None:
    """A data frame's columns, unless they are just their own positions."""
    if hasattr(y, "column_names"):
        return np.array(y.column_names, dtype=object)
    names = list(getattr(y, "columns", []))
    is_usable = all(isinstance(name, str | int) for name in names)
    return np.array(names, dtype=object) if is_usable and names != [*range(len(names))] else None


def _match(encoding: LabelEncoding, names: list[Any], rows: list[np.ndarray]) -> list[np.ndarray]:
    """The rows of those names, in the order of the encoding's classes."""
    rows_of_name = dict(zip(names, rows, strict=True))
    return [rows_of_name.get(name, NO_POSITIONS) for name in encoding.class_names.tolist()]


def _new_names(known: LabelEncoding, names: list[Any]) -> list[Any]:
    present = set(known.class_names.tolist())
    return [name for name in names if name not in present]


# A class for each row


def _read_classes(
    y: np.ndarray,
    numbered: Numbered,
    weights: np.ndarray,
    known: LabelEncoding | None,
    column: np.ndarray | None,
    classes: Any,
    stand_in: Any,
) -> Labelling:
    """`column` has the name of a frame's only column."""
    found, codes = numbered
    check_class_count(len(found), len(codes))
    is_tag = column is not None and set(found.tolist()) <= {0, 1}
    is_tag = is_tag and (known is None or known.columns is not None)
    if y.ndim == 2 and not is_tag:
        from sklearn.exceptions import DataConversionWarning  # Slow to import.

        message = "A column-vector y was passed when a 1d array was expected. Pass y.ravel()."
        warn(DataConversionWarning(message))

    # A class whose rows all lack weight is no class.
    rows = rows_of_classes(codes, weights, len(found))
    found = found[[len(each) > 0 for each in rows]]
    rows = [each for each in rows if len(each)]
    listed = found if classes is None else _announced(classes, found)

    if known is None:
        encoding = of_classes(listed)
    else:
        known.refuse_twins(listed.tolist(), None if classes is None else listed.tolist())
        encoding = known.extended(_new_names(known, listed.tolist()))
    if len(encoding.classes) == 1:
        encoding = with_second_class(encoding.classes.tolist()[0], stand_in)
    if encoding.kind == "binary":
        earlier_column = None if known is None else known.columns
        encoding = replace(encoding, columns=column if is_tag else earlier_column)
    members = _match(encoding, found.tolist(), rows)
    return Labelling(encoding, members, np.ones(len(members), bool), y.ravel())


def _announced(classes: Any, found: np.ndarray) -> np.ndarray:
    announced, _ = find_classes(as_labels(classes).ravel())
    listed = set(announced.tolist())
    if unknown := [name for name in found.tolist() if name not in listed]:
        raise ValueError(
            f"y has the class {name_some(unknown)}, which classes lacks. Add it there, or leave "
            "classes out."
        )
    return announced


def with_second_class(name: Any, other: Any = None) -> LabelEncoding:
    """That class, as the rare one of two. The other has the obvious name, unless it is given."""
    is_text = isinstance(name, str)
    if other is None or other == name or isinstance(other, str) != is_text:
        if is_text:
            other = f"not {name}"
        elif isinstance(name, bool | np.bool_):
            other = not name
        else:
            other = 1 if name == 0 else 0
    classes = sorted([name, other])
    return LabelEncoding("binary", np.array(classes), classes.index(name))


def find_classes(y: np.ndarray) -> Numbered:
    """Return the sorted classes, and each row's position among them."""
    if y.dtype.kind in "biuf":
        return _find_numbered_classes(y)
    if text := number_text(y):
        return text
    from sklearn.utils.multiclass import check_classification_targets  # Slow to import.

    try:
        check_classification_targets(y)
        return Numbered(*np.unique(y, return_inverse=True))
    except TypeError as error:
        raise ValueError("y mixes types or has missing labels. Use strings or integers.") from error


def _find_numbered_classes(y: np.ndarray) -> Numbered:
    ends = np.array([y.min(), y.max()])
    if not np.isfinite(ends).all():
        raise ValueError("y contains NaN or infinity. Drop the rows that have no label.")
    # Two classes are the usual case, and sorting y would be a tenth of the fit.
    is_high = y == ends[1]
    is_pair = ends[0] != ends[1] and (is_high | (y == ends[0])).all()
    classes, codes = (ends, is_high) if is_pair else np.unique(y, return_inverse=True)
    if y.dtype.kind == "f" and (classes % 1).any():
        raise ValueError("Unknown label type: continuous. Classes are integers or strings.")
    return Numbered(classes, codes)


def check_class_count(n_classes: int, n_rows: int) -> None:
    """Each class is a fit of its own, so a column of ids or prices would run for hours."""
    if n_classes > MAX_CLASSES or n_classes > max(MANY_CLASSES, n_rows / 2):
        raise ValueError(
            f"y has {n_classes:,} classes in {n_rows:,} rows, so it looks like ids or amounts. "
            f"The limit is {MAX_CLASSES:,} classes, and past {MANY_CLASSES:,} they need two rows "
            "each on average. Pass the column of labels, or merge the smallest classes."
        )


def rows_of_classes(codes: np.ndarray, weights: np.ndarray, n_classes: int) -> list[np.ndarray]:
    """The rows with weight in each class, given each row's position among the classes."""
    is_counted = weights > 0
    if n_classes == 2:
        is_second = codes.astype(bool, copy=False)
        return [np.flatnonzero(is_counted & ~is_second), np.flatnonzero(is_counted & is_second)]
    rows = np.flatnonzero(is_counted)
    rows = rows[codes[rows].argsort(kind="stable")]
    return np.split(rows, codes[rows].searchsorted(np.arange(1, n_classes)))


# A column for each label


def _read_columns(
    y: Any, weights: np.ndarray, known: LabelEncoding | None, names: np.ndarray | None
) -> Labelling:
    """`names` are those of the columns. A first fit may have none."""
    rows = _rows_of_columns(y, weights, names)
    if known is None or names is None:
        first = LabelEncoding("multilabel", np.arange(len(rows)), 1, sparse.issparse(y), names)
        return Labelling.of_members(first, rows)

    listed = names.tolist()
    _check_can_match(known, listed)
    known.refuse_twins(listed, distinct=listed)
    encoding = known.extended(_new_names(known, listed))
    named = set(listed)
    is_named = np.array([name in named for name in encoding.names.tolist()])
    return Labelling(encoding, _match(encoding, listed, rows), is_named)


def _check_can_match(known: LabelEncoding, names: list[Any]) -> None:
    known_names = known.names.tolist()
    if len(set(names)) < len(names):
        raise ValueError(f"Give each of y's {len(names)} columns a name of its own.")
    if len(set(known_names)) < len(known_names):
        raise ValueError("Several of the model's labels have one name. Fit it with distinct names.")
    are_words = all(isinstance(name, str) for name in names)
    if are_words and not any(isinstance(name, str) for name in known_names):
        raise ValueError(
            f"y's columns have names such as {name_some(names[:1])}, and the model's labels only "
            "numbers. Give the columns without names, in the model's order."
        )


def _name_columns(
    width: int, known: LabelEncoding | None, classes: Any, is_in_frame: bool
) -> np.ndarray | None:
    """The labels of columns that have no names of their own."""
    positions = list(range(width))
    given = None if classes is None else np.ravel(classes).tolist()
    if given is not None and given != positions:
        if len(given) != width or len(set(given)) < width:
            raise ValueError(f"Give each of y's {width} columns a name of its own, in classes.")
        return np.array(given, object)
    if known is None:
        return None

    # A frame's default columns are names to a model that was fitted on named ones.
    names = known.names.tolist()
    numbers = [name for name in names if isinstance(name, int)]
    are_names = given is not None
    if is_in_frame:
        are_names = are_names or known.columns is not None or names == positions
    if are_names and numbers == names:
        return np.array(positions, object)

    # Otherwise they are the model's labels in its order, and then any new ones.
    if width < len(names):
        raise ValueError(
            f"y has {width} columns and the model {len(names)} labels. Give a column for each, or "
            "name the columns, in a data frame or with classes."
        )
    if given is None and _may_be_shifted(known, width):
        raise ValueError(
            f"y's {width} columns have no names, and may still be those from before a label was "
            f"removed or left out. The model's labels are {name_some(names)}. Name the columns, "
            "in a data frame or with classes."
        )
    first_new = max([len(names), *(number + 1 for number in numbers)])
    return np.array([*names, *range(first_new, first_new + width - len(names))], object)


def _may_be_shifted(known: LabelEncoding, width: int) -> bool:
    """Whether so many columns could be other labels than the model's, in its order."""
    if known.earlier_width is not None and width >= known.earlier_width:
        return True
    numbers = known.classes.tolist()
    are_in_place = all(each == i for i, each in enumerate(numbers) if isinstance(each, int))
    return width > len(known) and not are_in_place


def _checked_sparse(y: Any) -> sparse.csr_array:
    """Nothing may be made for each column before this."""
    Y = as_rows(y, "y").to_csr().to_scipy()
    n_spare = Y.shape[1] - MAX_UNUSED_LABELS
    if n_spare > 0 and n_spare > len(np.unique(Y.indices)):
        raise ValueError(
            f"Over {MAX_UNUSED_LABELS:,} of the {Y.shape[1]:,} labels have no positives. "
            "Number the labels in use from zero, as MultiLabelBinarizer does."
        )
    return Y


def _rows_of_columns(Y: Any, weights: np.ndarray, names: np.ndarray | None) -> list[np.ndarray]:
    """Check an indicator matrix, and list the rows with weight that have each of its labels."""
    _refuse_stray_value(Y, names)
    Y = sparse.csc_array(Y != 0)
    members = [NO_POSITIONS] * Y.shape[1]
    for label in np.flatnonzero(np.diff(Y.indptr)):
        rows = Y.indices[Y.indptr[label] : Y.indptr[label + 1]].astype(np.int64)
        members[label] = rows[weights[rows] > 0]
    return members


def _refuse_stray_value(Y: Any, names: np.ndarray | None) -> None:
    """Name the first value that is not 0 or 1, if there is one."""
    values = Y.data if sparse.issparse(Y) else Y.ravel()
    if values.dtype == object:
        is_stray = [not (isinstance(v, Real | np.bool_) and v in (0, 1)) for v in values]
    else:
        is_stray = (values != 0) & (values != 1)
    if not np.any(is_stray):
        return
    entry = int(np.argmax(is_stray))
    if sparse.issparse(Y):
        row = Y.indptr.searchsorted(entry, "right") - 1
        column = Y.indices[entry]
    else:
        row, column = divmod(entry, Y.shape[1])
    raise ValueError(
        f"Unknown label type: a 2-D y must be an indicator matrix of 0 and 1, and row {row} "
        f"has {name_some(values[[entry]])} in column "
        f"{column if names is None else name_some(names[[column]])}. Correct it, or make the "
        "matrix with MultiLabelBinarizer."
    )
