"""`ScoreDisplay`: both classes' scores, and the false-positive rate."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, is_outlier_detector
from sklearn.utils import check_array, check_consistent_length, column_or_1d

from fastmoc.data.checks import as_labels, as_rows, check_number, column_names
from fastmoc.estimators.base import RareClassifier
from fastmoc.model.labels import LabelEncoding
from fastmoc.plotting.shared import axes_or_new, last_step

_CURVE_POINTS = 400


def _as_scores(values: ArrayLike, name: str) -> np.ndarray:
    return column_or_1d(check_array(values, ensure_2d=False, dtype=np.float64, input_name=name))


def _positive_class(y: np.ndarray, pos_label: Any) -> Any:
    classes, counts = np.unique(y, return_counts=True)
    if len(classes) != 2:
        raise ValueError(
            f"ScoreDisplay needs rows of two classes, not {len(classes)}. For one class among "
            "many, pass label to from_estimator."
        )
    if pos_label is None:
        return classes[0] if counts[0] < counts[1] else classes[1]
    if pos_label not in classes.tolist():
        raise ValueError(f"pos_label must be one of {classes.tolist()}, not {pos_label!r}.")
    return pos_label


def _one_label(estimator: BaseEstimator, y: Any, label: Any) -> tuple[int, np.ndarray]:
    """The column of the scores that holds this label, and which rows have it."""
    names = getattr(last_step(estimator), "label_names_", None)
    labels = LabelEncoding("multilabel", estimator.classes_, columns=names)
    column = labels.find(label)
    shape = getattr(y, "shape", None) or np.shape(y)
    if len(shape) == 1:
        return column, column_or_1d(y) == estimator.classes_[column]
    Y = as_rows(y, "y")
    given = column_names(y)
    if names is not None and given is not None:
        y_column = LabelEncoding("multilabel", given).find(names[column])
    elif Y.width == len(labels):
        y_column = column
    else:
        raise ValueError(f"y has {Y.width} columns. Give one for each of {len(labels)} labels.")
    selector = np.zeros(Y.width)
    selector[y_column] = 1.0
    return column, Y.times(selector) != 0


def _percent(share: float) -> str:
    return f"{100 * share:.3g}%"


class ScoreDisplay:
    """Both classes' scores, the threshold, and the false-positive rate with its worst case.

    The worst case at a threshold t is v / (v + (t − μ)²), where μ and v are the mean and variance
    of the negatives' scores. No distribution with those two moments has more of its scores above
    t. They are measured on the rows that are drawn, so use held-out rows.

    Parameters
    ----------
    negative_scores : array-like of shape (n_negatives,)
        The scores of the negative rows.
    positive_scores : array-like of shape (n_positives,)
        The scores of the positive rows.
    threshold : float, default=0.0
        A score above it is predicted positive.

    Attributes
    ----------
    fpr_, fpr_bound_, recall_ : float
        At the threshold: the false-positive rate, its worst case, and the recall.
    negative_histogram_, positive_histogram_ : StepPatch
        Each bin's share of its class.
    threshold_line_, fpr_line_, bound_line_ : Line2D
        The threshold, the false-positive rate and its worst case.
    ax_ : matplotlib Axes
        The axes that were drawn on.
    figure_ : matplotlib Figure
        Their figure.

    Examples
    --------
    >>> from fastmoc.plotting import ScoreDisplay
    >>> display = ScoreDisplay.from_predictions([0, 0, 0, 0, 1, 1], [-3, -2, -1, 1, 2, 3])
    >>> display.recall_, display.fpr_
    (1.0, 0.25)
    """

    def __init__(
        self, negative_scores: ArrayLike, positive_scores: ArrayLike, *, threshold: float = 0.0
    ) -> None:
        self.negative_scores = negative_scores
        self.positive_scores = positive_scores
        self.threshold = threshold

    @classmethod
    def from_estimator(
        cls,
        estimator: BaseEstimator,
        X: Any,
        y: Any,
        *,
        label: Any = None,
        pos_label: Any = None,
        n_bins: int = 50,
        ax: Any = None,
    ) -> Self:
        """Draw the `decision_function` of a classifier or outlier detector, cut at zero.

        Parameters
        ----------
        estimator : estimator
            A fitted classifier, outlier detector or pipeline.
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows to score.
        y : array-like of shape (n_samples,), or indicator matrix of shape (n_samples, n_labels)
            Their classes or labels. For a detector, -1 marks an outlier and 1 any other row.
        label : class, name or column number, default=None
            The one to draw, where the estimator has many classes or labels.
        pos_label : class, default=None
            Of two classes, the one to draw on the right, for which the scores are negated if need
            be. By default it is the estimator's rare class, or else the rarer class of `y`.
        n_bins : int, default=50
            The number of bins across both classes' scores.
        ax : matplotlib Axes, default=None
            Where to draw. By default, on a new figure.

        Returns
        -------
        ScoreDisplay
            The display, with its artists as attributes.
        """
        scores = estimator.decision_function(X)
        if scores.ndim != 1:
            if label is None:
                raise ValueError(
                    f"The estimator scores {scores.shape[1]} labels. Choose one with label=."
                )
            column, truth = _one_label(estimator, y, label)
            return cls.from_predictions(
                truth, scores[:, column], pos_label=True, n_bins=n_bins, ax=ax
            )

        model = last_step(estimator)
        if pos_label is None:
            pos_label = label
        if pos_label is None and isinstance(model, RareClassifier):
            pos_label = model.model_.labels.rare_class
        y = column_or_1d(as_labels(y))
        classes = [-1, 1] if is_outlier_detector(estimator) else estimator.classes_.tolist()
        if not set(y.tolist()) <= set(classes):
            raise ValueError(f"y must hold the classes that the estimator predicts, {classes}.")
        pos_label = _positive_class(y, pos_label)
        if pos_label != classes[1]:
            scores = -scores
        return cls.from_predictions(y, scores, pos_label=pos_label, n_bins=n_bins, ax=ax)

    @classmethod
    def from_predictions(
        cls,
        y_true: ArrayLike,
        y_score: ArrayLike,
        *,
        threshold: float = 0.0,
        pos_label: Any = None,
        n_bins: int = 50,
        ax: Any = None,
    ) -> Self:
        """Draw scores that were computed already.

        Parameters
        ----------
        y_true : array-like of shape (n_samples,)
            The rows' classes, of which there are two.
        y_score : array-like of shape (n_samples,)
            Scores that rise with the positive class.
        threshold : float, default=0.0
            A score above it is predicted positive.
        pos_label : label, default=None
            The positive class. By default it is the rarer one.
        n_bins : int, default=50
            The number of bins across both classes' scores.
        ax : matplotlib Axes, default=None
            Where to draw. By default, on a new figure.

        Returns
        -------
        ScoreDisplay
            The display, with its artists as attributes.
        """
        y = column_or_1d(as_labels(y_true))
        scores = _as_scores(y_score, "y_score")
        check_consistent_length(y, scores)
        is_positive = y == _positive_class(y, pos_label)
        display = cls(scores[~is_positive], scores[is_positive], threshold=threshold)
        return display.plot(ax, n_bins=n_bins)

    def plot(self, ax: Any = None, *, n_bins: int = 50) -> Self:
        """Draw the display.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw. By default, on a new figure.
        n_bins : int, default=50
            The number of bins across both classes' scores.

        Returns
        -------
        ScoreDisplay
            The display, with its artists as attributes.
        """
        check_number("n_bins", n_bins, 1, 100_000, "[]", whole=True)
        check_number("threshold", self.threshold, -np.inf, ends="()")
        negatives = np.sort(_as_scores(self.negative_scores, "negative_scores"))
        positives = _as_scores(self.positive_scores, "positive_scores")

        # The curves pass through the threshold, so that its figures are read from them.
        edges = np.histogram_bin_edges(np.r_[negatives, positives, self.threshold], n_bins)
        cuts = np.union1d(np.linspace(edges[0], edges[-1], _CURVE_POINTS), self.threshold)
        fpr = 1 - negatives.searchsorted(cuts, "right") / len(negatives)
        variance = negatives.var()
        excess = np.maximum(cuts - negatives.mean(), 0) ** 2
        bound = np.divide(variance, variance + excess, out=np.ones(len(cuts)), where=excess > 0)
        at_threshold = cuts.searchsorted(self.threshold)
        self.fpr_ = float(fpr[at_threshold])
        self.fpr_bound_ = float(bound[at_threshold])
        self.recall_ = float(np.mean(positives > self.threshold))

        ax = axes_or_new(ax)

        def histogram(scores: np.ndarray, name: str, colour: str) -> Any:
            counts, _ = np.histogram(scores, edges)
            shares = counts / len(scores)
            label = f"{len(scores):,} {name}"
            return ax.stairs(shares, edges, fill=True, alpha=0.45, color=colour, label=label)

        self.negative_histogram_ = histogram(negatives, "negatives", "C0")
        self.positive_histogram_ = histogram(positives, "positives", "C1")
        self.threshold_line_ = ax.axvline(
            self.threshold, color="k", linewidth=1, label=f"Threshold: recall {self.recall_:.0%}"
        )
        (self.fpr_line_,) = ax.plot(
            cuts, fpr, "C0", label=f"False-positive rate: {_percent(self.fpr_)}"
        )
        (self.bound_line_,) = ax.plot(
            cuts, bound, "C3--", label=f"Its worst case: {_percent(self.fpr_bound_)}"
        )
        # The lower limit shows a single row.
        lowest = 0.5 / max(len(negatives), len(positives))
        ax.set(yscale="log", ylim=(lowest, 1.5), xlabel="Score", ylabel="Share of the class")
        ax.legend(loc="upper left", bbox_to_anchor=(1, 1), fontsize="small")
        self.ax_ = ax
        self.figure_ = ax.figure
        return self
