"""From any `y` to labels: for each, the rows that have it."""

from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
from scipy import sparse

from fastmoc.background.background import Background
from fastmoc.data.checks import as_labels, as_rows, check_number, count_scale
from fastmoc.data.errors import ParameterError, ParameterWarning, name_some, warn
from fastmoc.data.matrix import Matrix
from fastmoc.model.calibration import Calibration, Scored, is_hand_picked, make_calibration
from fastmoc.model.labels import LabelEncoding
from fastmoc.solver.whitened import Whitened

# Each label without positives still takes room in the model, and a column in every score.
MAX_UNUSED_LABELS = 2**18
MAX_CLASSES = 2**16
_MANY_CLASSES = 1000
_LIKENESS_ROWS = 256
_LIKENESS_RIDGE = 200.0


@dataclass(frozen=True)
class Targets:
    """`members` holds each label's rows, less those of zero weight. `y` is the checked input.

    `positive_factors` multiply the weights of each label's members, for that label alone.
    `class_weights` has what each label's negatives and positives were weighed by. The members of
    a label with `is_complement` are the rows that lack it. `earlier_prior` is that of a
    fit which this one replaces, if it had labelled negatives. The sample then hides no positives.
    """

    labels: LabelEncoding
    members: list[np.ndarray]
    has_negatives: bool = True
    y: Any = None
    positive_factors: np.ndarray | None = None
    class_weights: np.ndarray | None = None
    is_complement: np.ndarray | None = None
    earlier_prior: float | None = None

    def weights_of_classes(self, label: int) -> tuple[float, float]:
        return (
            (1.0, 1.0) if self.class_weights is None else tuple(self.class_weights[label].tolist())
        )

    def is_turned(self, label: int) -> bool:
        return self.is_complement is not None and bool(self.is_complement[label])

    def calibrate(
        self,
        label: int,
        negatives: Scored,
        positives: Scored,
        prior: float | None,
        sample: Scored | None = None,
    ) -> Calibration:
        """That label's calibration, from the held-out margins of the rows without and with it.

        A background's `sample` takes the place of the negatives if those were hand-picked.
        """
        (low, high) = self.weights_of_classes(label)
        competes = self.labels.kind == "multiclass"
        is_sample = not self.has_negatives and self.earlier_prior is None
        # Competing classes have no cut to move, so their weights stay in their probabilities.
        # A background's sample has no class weight in it.
        ratio = 1.0 if competes else high if is_sample else high / low
        if sample is not None and sample.weights.any() and negatives.weights.any():
            sample = Scored(sample.margins, sample.weights * low, sample.resolution * low)
            if is_sample := is_hand_picked(negatives, positives, sample, ratio):
                negatives = sample
        calibration = make_calibration(
            negatives,
            positives,
            prior,
            ratio=ratio,
            # Beside competing classes, the sample's rows each have one of those.
            hides_positives=is_sample and not competes,
            earlier_prior=self.earlier_prior,
        )
        return replace(
            calibration,
            is_labelled=not is_sample,
            negative_weight=1.0 if competes else low,
            positive_weight=high,
            is_complement=self.is_turned(label),
        )

    @property
    def negative_factor(self) -> float:
        """The class weight of rows that are negative for every label."""
        return self.weights_of_classes(0)[0]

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
    """A data frame's columns, unless they are just their own positions."""
    names = list(getattr(y, "column_names", getattr(y, "columns", [])))
    is_usable = all(isinstance(name, str | int) for name in names)
    return np.array(names, dtype=object) if is_usable and names != [*range(len(names))] else None


def _refuse_stray_label(Y: Any, names: np.ndarray | None) -> None:
    """Name the first value that is not 0 or 1, if there is one."""
    values = Y.data if sparse.issparse(Y) else Y.ravel()
    if values.dtype == object:
        is_stray = [not (isinstance(v, Real | np.bool_) and v in (0, 1)) for v in values]
    else:
        is_stray = (values != 0) & (values != 1)
    for place in np.flatnonzero(is_stray)[:1]:
        if sparse.issparse(Y):
            row = Y.indptr.searchsorted(place, "right") - 1
            column = Y.indices[place]
        else:
            row, column = divmod(place, Y.shape[1])
        raise ValueError(
            f"Unknown label type: a 2-D y must be an indicator matrix of 0 and 1, and row {row} "
            f"has {name_some(values[[place]])} in column "
            f"{column if names is None else name_some(names[[column]])}. Correct it, or make the "
            "matrix with MultiLabelBinarizer."
        )


def rows_of_columns(y: Any, weights: np.ndarray, names: np.ndarray | None) -> list[np.ndarray]:
    """Check an indicator matrix, and list the rows with weight that have each of its labels."""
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
    return members


def rows_of_classes(codes: np.ndarray, weights: np.ndarray, n_classes: int) -> list[np.ndarray]:
    """The rows with weight in each class, given each row's position among the classes."""
    order = np.flatnonzero(weights > 0)
    order = order[codes[order].argsort(kind="stable")]
    return np.split(order, codes[order].searchsorted(np.arange(1, n_classes)))


def _indicator_targets(y: Any, weights: np.ndarray, names: np.ndarray | None) -> Targets:
    if not any(map(len, members := rows_of_columns(y, weights, names))):
        raise ValueError("The labels have no positives. Give at least one row a label.")
    classes = np.arange(len(members))
    is_sparse = sparse.issparse(y)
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
    try:
        if set(map(type, y.tolist())) != {str}:
            from sklearn.utils.multiclass import check_classification_targets  # Slow to import.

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


def is_clearly_fewer(count: float, other: float) -> bool:
    """Of classes nearer in size than this, chance would pick the smaller."""
    return count < 0.75 * other


def choose_rare(
    classes: np.ndarray, counts: np.ndarray, pos_label: Any, farther: int | None = None
) -> int:
    """Which of two sorted classes is rare, given each one's rows. Weights have no say.

    Beside a background the rows are often a hand-picked batch, whose shares mean nothing, and
    `farther` is the class that lies farther from its mean.
    """
    names = classes.tolist()
    if pos_label is None:
        return int(not is_clearly_fewer(*counts)) if farther is None else farther
    # cross_val_predict gives the estimator its classes as 0 and 1, whatever their names.
    is_renumbered = names == [0, 1] and classes.dtype.kind == "i"
    hint = " cross_val_predict renumbers the classes, so there give it y == pos_label instead."
    if pos_label not in names:
        message = (
            f"pos_label={name_some([pos_label])} is not among the classes [{name_some(names)}]."
        )
        raise ParameterError(message + hint * is_renumbered, "pos_label")
    rare = names.index(pos_label)
    if is_renumbered and farther is None and counts[rare] > 4 * counts[1 - rare]:
        message = f"pos_label={pos_label} has {counts[rare] / counts.sum():.0%} of the rows."
        warn(ParameterWarning(message + hint, "pos_label"))
    return rare


def _farther_class(
    rows: Matrix, sides: list[np.ndarray], classes: np.ndarray, background: Background
) -> int:
    """Which class lies farther from the mean, as shown by how alike its rows are about it."""
    whitener = background.whitener(_LIKENESS_RIDGE)
    likeness = np.zeros(2)
    error = np.zeros(2)
    for side, members in enumerate(sides):
        some = rows.take(members[:: -(-len(members) // _LIKENESS_ROWS)])
        wider = whitener.including(some.used_columns)
        gram = Whitened.of(wider, some.select(wider.columns)).gram()
        norms = np.sqrt(gram.diagonal()) + 1e-150
        cosines = (gram / norms / norms[:, None])[np.triu_indices(len(some), 1)]
        if len(cosines):
            likeness[side] = cosines.mean()
            error[side] = cosines.std() / np.sqrt(len(some))
    # Hand-picked negatives may be far out too, so the usual names are overruled only clearly.
    if classes.tolist() in ([0, 1], [-1, 1]):
        return int(likeness[0] - error[0] <= 10 * max(likeness[1], 0.0) or len(sides[0]) < 5)
    return int(likeness[1] >= likeness[0])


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
    targets: Targets, weights: np.ndarray, class_weight: Any, n_rows: float | None = None
) -> tuple[Targets, np.ndarray]:
    """Return the targets and the weights under `class_weight`. The rows may stand for `n_rows`."""
    labels = targets.labels
    total = weights.sum()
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
        factors /= factors[:, :1]
        return replace(targets, positive_factors=factors[:, 1], class_weights=factors), weights
    if labels.kind == "binary":
        totals = np.roll([totals[0], total - totals[0]], labels.rare)
    if not targets.has_negatives and isinstance(class_weight, str):
        raise ParameterError(
            "class_weight='balanced' needs rows of both classes. Give a dict, or sample_weight.",
            "class_weight",
        )
    factors = class_factors(class_weight, labels.classes, totals)
    if targets.has_negatives:
        factors *= count_scale(factors @ totals, n_rows or int(np.count_nonzero(weights)))
    return weigh_classes(targets, weights, factors)


def class_codes(targets: Targets, n_rows: int) -> np.ndarray:
    """Each row's position among the classes. That of a row without weight is arbitrary."""
    labels = targets.labels
    codes = np.full(n_rows, 1 - labels.rare)
    turned = sorted(range(len(labels)), key=lambda label: not targets.is_turned(label))
    for label in turned:
        rows = slice(None) if targets.is_turned(label) else targets.members[label]
        codes[rows] = labels.rare if labels.kind == "binary" else label
    return codes


def weigh_classes(
    targets: Targets, weights: np.ndarray, factors: np.ndarray
) -> tuple[Targets, np.ndarray]:
    """Multiply the weights of each of two or more classes by its factor."""
    labels = targets.labels
    weighted = weights * factors[class_codes(targets, len(weights))]
    if labels.kind == "binary":
        both = factors[[1 - labels.rare, labels.rare]] * targets.weights_of_classes(0)
        return replace(targets, class_weights=both[None]), weighted
    both = np.c_[np.ones(len(factors)), factors]
    earlier = 1.0 if targets.class_weights is None else targets.class_weights
    return replace(targets, class_weights=both * earlier), weighted


def with_complements(targets: Targets, weights: np.ndarray) -> Targets:
    """A label that most rows have lies at the background's mean, so the other rows are sought."""
    if targets.labels.kind == "binary":
        return targets
    total = weights.sum()
    counted = np.flatnonzero(weights > 0)
    members = list(targets.members)
    fewest = total / 2 / weights.max()
    is_complement = np.array(
        [fewest < len(rows) < len(counted) and weights[rows].sum() > total / 2 for rows in members]
    )
    if not is_complement.any():
        return targets
    for label in np.flatnonzero(is_complement):
        members[label] = np.setdiff1d(counted, members[label], assume_unique=True)
    factors = targets.positive_factors
    factors = None if factors is None else np.where(is_complement, 1 / factors, factors)
    return replace(targets, members=members, positive_factors=factors, is_complement=is_complement)


def as_targets(y: Any, n_rows: int, *, has_columns: bool = False) -> Any:
    """A vector of classes, or a matrix. One dense column is a vector, unless `has_columns`."""
    y = y if sparse.issparse(y) else as_labels(y)
    if y.ndim not in (1, 2) or y.shape[0] != n_rows:
        raise ValueError(
            f"Found inconsistent numbers of samples: X has {n_rows} rows and y has shape "
            f"{y.shape}. y should be a 1d array or an indicator matrix, with a row for each."
        )
    if sparse.issparse(y) and y.ndim == 1:
        y = y.toarray()
    if not (sparse.issparse(y) or has_columns) and y.shape[1:] == (1,):
        from sklearn.exceptions import DataConversionWarning

        message = "A column-vector y was passed when a 1d array was expected. Pass y.ravel()."
        warn(DataConversionWarning(message))
        y = y.ravel()
    return y


def check_takes_pos_label(labels: LabelEncoding, pos_label: Any) -> None:
    if pos_label is not None and labels.kind != "binary":
        message = f"pos_label is for two classes, and these labels are {labels.kind}."
        raise ParameterError(f"{message} Leave it out.", "pos_label")


def is_positive_class(name: Any, pos_label: Any) -> bool:
    """Whether rows that are all of this class are positives."""
    return name not in (0, -1) if pos_label is None else name == pos_label


def read_targets(
    y: Any,
    weights: np.ndarray,
    pos_label: Any,
    background: Background | None,
    rows: Matrix | None = None,
) -> Targets:
    """Check `y`, which is binary, multiclass, an indicator matrix or, given a background, None.

    The `rows` are needed only beside a background.
    """
    if y is None:
        if background is not None:
            return positives_only(weights, pos_label)
        raise ValueError(
            "fit requires y to be passed, but the target y is None. "
            "To fit from positives alone, set background=."
        )
    names = label_names(y)
    y = as_targets(y, len(weights))
    if y.ndim == 2:
        targets = _indicator_targets(y, weights, names)
    else:
        targets = _class_targets(*find_classes(y), weights, pos_label, background, rows)
    check_takes_pos_label(targets.labels, pos_label)
    return replace(targets, y=sparse.csr_array(y) if sparse.issparse(y) else y)


def _class_targets(
    classes: np.ndarray,
    codes: np.ndarray,
    weights: np.ndarray,
    pos_label: Any,
    background: Background | None,
    rows: Matrix | None,
) -> Targets:
    check_class_count(len(classes), len(codes))
    counted = weights > 0
    if len(classes) == 2:
        codes = codes.astype(bool, copy=False)
        n_high = np.count_nonzero(codes & counted)
        counts = np.array([np.count_nonzero(counted) - n_high, n_high])
    else:
        counts = np.bincount(codes, counted)
    present = np.flatnonzero(counts)
    among = " among the rows with weight" if len(present) < len(classes) else ""
    classes = classes[present]
    if len(classes) == 1:
        only = classes.tolist()[0]
        is_positive = is_positive_class(only, pos_label)
        if background is not None and is_positive:
            return positives_only(weights, only)
        remedy = (
            "negatives. Add some, or set background." if is_positive else "positives. Add some."
        )
        message = f"The labels have only one class{among}, {only!r}, so there are no {remedy}"
        raise ParameterError(message, "background")
    if len(classes) == 2:
        is_high = (codes if codes.dtype == bool else codes == present[1]) & counted
        farther = None
        if background is not None and rows is not None:
            sides = [np.flatnonzero(counted & ~is_high), np.flatnonzero(is_high)]
            farther = (
                1 if pos_label is not None else _farther_class(rows, sides, classes, background)
            )
        rare = choose_rare(classes, counts[present], pos_label, farther)
        positives = np.flatnonzero(is_high if rare else counted & ~is_high)
        return Targets(LabelEncoding("binary", classes, rare), [positives])
    members = rows_of_classes(codes, weights, len(counts))
    return Targets(LabelEncoding("multiclass", classes), [members[each] for each in present])
