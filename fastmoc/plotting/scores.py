"""`ScoreDisplay`."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import is_outlier_detector
from sklearn.utils import check_array, check_consistent_length, column_or_1d

from fastmoc.checks import check_number
from fastmoc.plotting.axes import axes_or_new

_CURVE_POINTS = 400


def _as_scores(values: ArrayLike, name: str) -> np.ndarray:
    return column_or_1d(check_array(values, ensure_2d=False, dtype=np.float64, input_name=name))


def _positive_class(y: np.ndarray, pos_label: Any) -> Any:
    classes, counts = np.unique(y, return_counts=True)
    if len(classes) != 2:
        raise ValueError(
            f"ScoreDisplay needs rows of two classes, not {len(classes)}. For one class among "
            "many, pass y == label and that label's scores to from_predictions."
        )
    if pos_label is not None and pos_label not in classes.tolist():
        raise ValueError(f"pos_label must be one of {classes.tolist()}, not {pos_label!r}.")
    return classes[int(counts[1] <= counts[0])] if pos_label is None else pos_label


def _percent(share: float) -> str:
    return f"{100 * share:.3g}%"


class ScoreDisplay:
    """Both classes' scores, the threshold, and the false-positive rate with its worst case.

    The worst case at a threshold t is v / (v + (t − μ)²), where μ and v are the mean and variance
    of the negatives' scores. No distribution with those two moments has more of its scores above
    t. They are measured on the rows that are drawn, so use held-out rows.

    Parameters
    ----------
    negative_scores, positive_scores : 1-d arrays
    threshold : float
        A score above it is predicted positive.

    Attributes
    ----------
    fpr_, fpr_bound_, recall_ : float
        At the threshold: the false-positive rate, its worst case, and the recall.
    negative_histogram_, positive_histogram_ : StepPatch
        Each bin's share of its class.
    threshold_line_, fpr_line_, bound_line_ : Line2D
    ax_, figure_ : Axes and Figure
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
        estimator: Any,
        X: Any,
        y: ArrayLike,
        *,
        pos_label: Any = None,
        n_bins: int = 50,
        ax: Any = None,
    ) -> Self:
        """Draw the `decision_function` of a two-class model or outlier detector, cut at zero.

        `pos_label` is by default the rarer class of `y`. Where it is ``classes_[0]``, or a
        detector's -1, the scores are negated, so that the positives always lie to the right.
        `n_bins` and `ax` are as in `plot`.
        """
        scores = estimator.decision_function(X)
        if scores.ndim != 1:
            raise ValueError(
                f"The estimator scores {scores.shape[1]} labels. Pass one column of its "
                "decision_function to ScoreDisplay.from_predictions."
            )
        y = np.asarray(column_or_1d(y))
        classes = [-1, 1] if is_outlier_detector(estimator) else estimator.classes_.tolist()
        if not set(y.tolist()) <= set(classes):
            raise ValueError(f"y must hold the classes that the estimator predicts, {classes}.")
        pos_label = _positive_class(y, pos_label)
        scores = scores if pos_label == classes[1] else -scores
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
        """Draw scores that rise with `pos_label`, by default the rarer class of `y_true`."""
        y, scores = column_or_1d(y_true), _as_scores(y_score, "y_score")
        check_consistent_length(y, scores)
        is_positive = y == _positive_class(y, pos_label)
        display = cls(scores[~is_positive], scores[is_positive], threshold=threshold)
        return display.plot(ax, n_bins=n_bins)

    def plot(self, ax: Any = None, *, n_bins: int = 50) -> Self:
        """Draw on `ax` or a new figure, with `n_bins` bins across both classes' scores."""
        check_number("n_bins", n_bins, 1, whole=True)
        check_number("threshold", self.threshold, -np.inf, ends="()")
        negatives = np.sort(_as_scores(self.negative_scores, "negative_scores"))
        positives = _as_scores(self.positive_scores, "positive_scores")
        edges = np.histogram_bin_edges(np.r_[negatives, positives, self.threshold], n_bins)
        cuts = np.union1d(np.linspace(edges[0], edges[-1], _CURVE_POINTS), self.threshold)
        fpr = 1 - negatives.searchsorted(cuts, "right") / len(negatives)
        variance, excess = negatives.var(), np.maximum(cuts - negatives.mean(), 0) ** 2
        bound = np.divide(variance, variance + excess, out=np.ones(len(cuts)), where=excess > 0)
        at_threshold = cuts.searchsorted(self.threshold)
        self.fpr_, self.fpr_bound_ = float(fpr[at_threshold]), float(bound[at_threshold])
        self.recall_ = float(np.mean(positives > self.threshold))

        ax = axes_or_new(ax)

        def histogram(scores: np.ndarray, name: str, colour: str) -> Any:
            shares, label = np.histogram(scores, edges)[0] / len(scores), f"{len(scores):,} {name}"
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
        self.ax_, self.figure_ = ax, ax.figure
        return self
