"""From any `y` to labels: for each, the rows that have it."""

from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
from scipy import sparse

from fastmoc.background.background import Background
from fastmoc.data.checks import as_labels, as_rows, check_number
from fastmoc.data.errors import ParameterError, ParameterWarning, name_some, warn
from fastmoc.model.labels import LabelEncoding
from fastmoc.records.old_pickles import OldObject

# Each label without positives still takes room in the model, and a column in every score.
MAX_UNUSED_LABELS = 2**18
MAX_CLASSES, _MANY_CLASSES = 2**16, 1000
# The pickles of release e1bc336 look for this class here.
Scheme = OldObject


@dataclass(frozen=True)
class Targets:
    """`members` holds each label's rows, less those of zero weight. `y` is the checked input.

    `positive_factors` multiply the weights of each label's positives, for that label alone.
    `negative_factor` is the class weight of rows that are negative for every label.
    """

    labels: LabelEncoding
    members: list[np.ndarray]
    has_negatives: bool = True
    y: Any = None
    positive_factors: np.ndarray | None = None
    negative_factor: float = 1.0

    @cached_property
    def n_used(self) -> int:
        """The number of labels that have positives."""
        return sum(len(rows) > 0 for rows in self.members)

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


def label_names(y: Any) -> np.ndarray | None:
    """A data frame's columns, unless they could be mistaken for column numbers."""
    names = list(getattr(y, "column_names", getattr(y, "columns", [])))
    is_usable = (
        isinstance(name, str) or (isinstance(name, int) and not 0 <= name < len(names))
        for name in names
    )
    return np.array(names, dtype=object) if names and all(is_usable) else None


def _refuse_stray_label(Y: Any, names: np.ndarray | None) -> None:
    """Name the first value that is not 0 or 1, if there is one."""
    values = Y.data if sparse.issparse(Y) else Y.ravel()
    if values.dtype == object:
        is_stray = [not (isinstance(v, Real | np.bool_) and v in (0, 1)) for v in values]
    else:
        is_stray = (values != 0) & (values != 1)
    for place in np.flatnonzero(is_stray)[:1]:
        if sparse.issparse(Y):
            row, column = Y.indptr.searchsorted(place, "right") - 1, Y.indices[place]
        else:
            row, column = divmod(place, Y.shape[1])
        raise ValueError(
            f"Unknown label type: a 2-D y must be an indicator matrix of 0 and 1, and row {row} "
            f"has {name_some(values[[place]])} in column "
            f"{column if names is None else name_some(names[[column]])}. Correct it, or make the "
            "matrix with MultiLabelBinarizer."
        )


def _indicator_targets(y: Any, weights: np.ndarray, names: np.ndarray | None) -> Targets:
    Y = as_rows(y, "y").to_csr().to_scipy() if sparse.issparse(y) else y
    n_spare = y.shape[1] - MAX_UNUSED_LABELS
    if sparse.issparse(y) and n_spare > 0 and n_spare > len(np.unique(Y.indices)):
        raise ValueError(
            f"Over {MAX_UNUSED_LABELS:,} of the {y.shape[1]:,} labels have no positives. "
            "Number the labels in use from zero, as MultiLabelBinarizer does."
        )
    _refuse_stray_label(Y, names)
    Y = sparse.csc_array(Y != 0)
    members = [np.zeros(0, np.int64)] * Y.shape[1]
    for label in np.flatnonzero(np.diff(Y.indptr)):
        rows = Y.indices[Y.indptr[label] : Y.indptr[label + 1]].astype(np.int64)
        members[label] = rows[weights[rows] > 0]
    if not any(map(len, members)):
        raise ValueError("The labels have no positives. Give at least one row a label.")
    classes, is_sparse = np.arange(Y.shape[1]), sparse.issparse(y)
    return Targets(LabelEncoding("multilabel", classes, 1, is_sparse, names), members)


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
        is_high = y == ends[1]
        is_pair = ends[0] != ends[1] and (is_high | (y == ends[0])).all()
        classes, codes = (ends, is_high) if is_pair else np.unique(y, return_inverse=True)
        if y.dtype.kind == "f" and (classes % 1).any():
            raise ValueError("Unknown label type: continuous. Classes are integers or strings.")
        return classes, codes
    from sklearn.utils.multiclass import check_classification_targets  # Slow to import.

    try:
        check_classification_targets(y)
        return np.unique(y, return_inverse=True)
    except TypeError as error:
        raise ValueError("y mixes types or has missing labels. Use strings or integers.") from error


def check_class_count(n_classes: int, n_rows: int) -> None:
    """Each class is a fit of its own, so a column of ids or prices would run for hours."""
    if n_classes > MAX_CLASSES or n_classes > max(_MANY_CLASSES, n_rows / 2):
        raise ValueError(
            f"y has {n_classes:,} classes in {n_rows:,} rows, so it looks like ids or amounts. "
            f"The limit is {MAX_CLASSES:,} classes, and past {_MANY_CLASSES:,} they need two rows "
            "each on average. Pass the column of labels, or merge the smallest classes."
        )


def choose_rare(
    classes: np.ndarray,
    totals: np.ndarray,
    counts: np.ndarray,
    pos_label: Any,
    background: Background | None,
) -> int:
    """Which of two sorted classes is rare, given the weight and the number of rows of each."""
    names = classes.tolist()
    if pos_label is not None:
        if pos_label not in names:
            message = (
                f"pos_label={name_some([pos_label])} is not among the classes [{name_some(names)}]."
            )
            raise ParameterError(message, "pos_label")
        return names.index(pos_label)
    # Beside a background the rows are often a hand-picked batch, whose shares mean nothing.
    if background is not None and names in ([0, 1], [-1, 1]):
        return 1
    fewer = int(counts[1] <= counts[0])
    if abs(totals[1] - totals[0]) <= 1e-9 * totals.sum():
        rare = fewer
    else:
        rare = int(totals[1] < totals[0])
    if rare != fewer and counts[0] != counts[1]:
        doubt = f"it has less weight, although {names[fewer]!r} has fewer rows"
    elif background is not None and totals.sum() < background.n_samples / 2:
        doubt = "it is the rarer in these rows, which are few beside the background's"
    else:
        return rare
    message = f"{names[rare]!r} is taken as the rare class, since {doubt}. Name it with pos_label."
    warn(ParameterWarning(message, "pos_label"))
    return rare


def class_factors(class_weight: Any, classes: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """What `class_weight` multiplies the rows of each class by, given their total weights."""
    if isinstance(class_weight, str) and class_weight == "balanced":
        return totals.sum() / (len(totals) * np.where(totals > 0, totals, 1.0))
    if not isinstance(class_weight, dict):
        raise ParameterError(
            "class_weight must be None, 'balanced' or a dict from classes to weights, not "
            f"{class_weight!r}. Many labels also take a list with a dict for each.",
            "class_weight",
        )
    names = classes.tolist()
    # As in scikit-learn, a fold may lack a class, but then the others must all be named.
    if (unknown := class_weight.keys() - names) and set(names) - class_weight.keys():
        raise ParameterError(
            f"class_weight names {name_some(unknown)}, but the classes are {name_some(names)}.",
            "class_weight",
        )
    for factor in class_weight.values():
        check_number("class_weight", factor, 0, ends="()")
    return np.array([class_weight.get(name, 1.0) for name in names], float)


def with_class_weight(
    targets: Targets, weights: np.ndarray, class_weight: Any
) -> tuple[Targets, np.ndarray]:
    """Return the targets and the rows' weights under `class_weight`."""
    labels, total = targets.labels, weights.sum()
    if class_weight is None:
        return targets, weights
    totals = np.array([weights[rows].sum() for rows in targets.members])
    if labels.kind == "multilabel":
        # A row is positive for some labels and negative for others, so only the ratio is kept.
        rules = class_weight if isinstance(class_weight, list) else [class_weight] * len(labels)
        if len(rules) != len(labels):
            message = f"class_weight has {len(rules)} entries. Give one a label, {len(labels)}."
            raise ParameterError(message, "class_weight")
        sides = zip(rules, np.column_stack([total - totals, totals]), strict=True)
        factors = np.array([class_factors(rule, np.arange(2), both) for rule, both in sides])
        return replace(targets, positive_factors=factors[:, 1] / factors[:, 0]), weights
    if labels.kind == "binary":
        totals = np.roll([totals[0], total - totals[0]], labels.rare)
    if not targets.has_negatives and isinstance(class_weight, str):
        raise ParameterError(
            "class_weight='balanced' needs rows of both classes. Give a dict, or sample_weight.",
            "class_weight",
        )
    factors = class_factors(class_weight, labels.classes, totals)
    codes = np.full(len(weights), 1 - labels.rare)
    for label, rows in enumerate(targets.members):
        codes[rows] = labels.rare if labels.kind == "binary" else label
    if labels.kind == "binary":
        targets = replace(targets, negative_factor=factors[1 - labels.rare])
    return targets, weights * factors[codes]


def read_targets(
    y: Any, weights: np.ndarray, pos_label: Any, background: Background | None
) -> Targets:
    """Check `y`, which is binary, multiclass, an indicator matrix or, given a background, None."""
    if y is None:
        if background is not None:
            return positives_only(weights, pos_label)
        raise ValueError(
            "fit requires y to be passed, but the target y is None. "
            "To fit from positives alone, set background=."
        )
    names = label_names(y)
    y = y if sparse.issparse(y) else as_labels(y)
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
        targets = _indicator_targets(y, weights, names)
    else:
        targets = _class_targets(*find_classes(y), weights, pos_label, background)
    if pos_label is not None and targets.labels.kind != "binary":
        message = f"pos_label is for two classes, and these labels are {targets.labels.kind}."
        raise ParameterError(f"{message} Leave it out.", "pos_label")
    return replace(targets, y=sparse.csr_array(y) if sparse.issparse(y) else y)


def _class_targets(
    classes: np.ndarray,
    codes: np.ndarray,
    weights: np.ndarray,
    pos_label: Any,
    background: Background | None,
) -> Targets:
    check_class_count(len(classes), len(codes))
    if len(classes) == 2:
        codes = codes.astype(bool, copy=False)
        # Gathering the few rows of one class is several times faster than a masked sum.
        is_low_few = 2 * np.count_nonzero(codes) > len(codes)
        few = weights[np.flatnonzero(~codes if is_low_few else codes)]
        n_others = np.count_nonzero(weights > 0) - np.count_nonzero(few)
        rest = max(weights.sum() - few.sum(), np.finfo(float).tiny) if n_others else 0.0
        totals = np.array([few.sum(), rest] if is_low_few else [rest, few.sum()])
    else:
        totals = np.bincount(codes, weights)
    present, counted = np.flatnonzero(totals), weights > 0
    among = " among the rows with weight" if len(present) < len(classes) else ""
    classes = classes[present]
    if len(classes) == 1:
        only = classes.tolist()[0]
        is_positive = only not in (0, -1) if pos_label is None else only == pos_label
        if background is not None and is_positive:
            return positives_only(weights, only)
        remedy = (
            "negatives. Add some, or set background." if is_positive else "positives. Add some."
        )
        message = f"The labels have only one class{among}, {only!r}, so there are no {remedy}"
        raise ParameterError(message, "background")
    if len(classes) == 2:
        is_high = (codes if codes.dtype == bool else codes == present[1]) & counted
        n_high = np.count_nonzero(is_high)
        counts = np.array([np.count_nonzero(counted) - n_high, n_high])
        rare = choose_rare(classes, totals[present], counts, pos_label, background)
        positives = np.flatnonzero(is_high if rare else counted & ~is_high)
        return Targets(LabelEncoding("binary", classes, rare), [positives])
    order = np.flatnonzero(counted)
    order = order[codes[order].argsort(kind="stable")]
    members = np.split(order, codes[order].searchsorted(present[1:]))
    return Targets(LabelEncoding("multiclass", classes), members)
