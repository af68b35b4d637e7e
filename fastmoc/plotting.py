"""Plots in scikit-learn's Display style. Drawing needs Matplotlib, from the `plot` extra."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import BaseEstimator, is_outlier_detector
from sklearn.pipeline import Pipeline
from sklearn.utils import check_array, check_consistent_length, column_or_1d

from fastmoc.data.checks import as_labels, as_rows, canonical_csr, check_number, column_names
from fastmoc.estimators.base import RareClassifier
from fastmoc.estimators.path import MomentPath
from fastmoc.model.labels import LabelEncoding
from fastmoc.review.review import Review

__all__ = ["EvidenceDisplay", "HeldOutDisplay", "PathDisplay", "ReviewDisplay", "ScoreDisplay"]

_CURVE_POINTS = 400
_MAX_COUNT_TICKS = 7


def _axes_or_new(ax: Any) -> Any:
    if ax is not None:
        return ax
    try:
        import matplotlib.pyplot as plt
    except ImportError as error:
        raise ImportError(
            "Plotting needs Matplotlib. Install it, or fastmoc with its plot extra."
        ) from error
    return plt.subplots(layout="constrained")[1]


def _as_scores(values: ArrayLike, name: str) -> np.ndarray:
    return column_or_1d(check_array(values, ensure_2d=False, dtype=np.float64, input_name=name))


def _positive_class(y: np.ndarray, pos_label: Any) -> Any:
    classes, counts = np.unique(y, return_counts=True)
    if len(classes) != 2:
        raise ValueError(
            f"ScoreDisplay needs rows of two classes, not {len(classes)}. For one class among "
            "many, pass label to from_estimator."
        )
    if pos_label is not None and pos_label not in classes.tolist():
        raise ValueError(f"pos_label must be one of {classes.tolist()}, not {pos_label!r}.")
    return classes[int(counts[1] <= counts[0])] if pos_label is None else pos_label


def _last_step(estimator: BaseEstimator) -> BaseEstimator:
    while isinstance(estimator, Pipeline):
        estimator = estimator[-1]
    return estimator


def _one_label(estimator: BaseEstimator, y: Any, label: Any) -> tuple[int, np.ndarray]:
    """The column of the scores that holds this label, and which rows have it."""
    names = getattr(_last_step(estimator), "label_names_", None)
    labels = LabelEncoding("multilabel", estimator.classes_, columns=names)
    column = labels.find(label)
    if len(getattr(y, "shape", None) or np.shape(y)) == 1:
        return column, column_or_1d(y) == estimator.classes_[column]
    Y = as_rows(y, "y")
    given = column_names(y)
    if names is not None and given is not None:
        place = LabelEncoding("multilabel", given).find(names[column])
    elif Y.width == len(labels):
        place = column
    else:
        raise ValueError(f"y has {Y.width} columns. Give one for each of {len(labels)} labels.")
    return column, Y.times(np.eye(1, Y.width, place)[0]) != 0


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
        pos_label = label if pos_label is None else pos_label
        if pos_label is None and isinstance(model := _last_step(estimator), RareClassifier):
            pos_label = model.model_.labels.names[0]
        y = column_or_1d(as_labels(y))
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

        ax = _axes_or_new(ax)

        def histogram(scores: np.ndarray, name: str, colour: str) -> Any:
            shares = np.histogram(scores, edges)[0] / len(scores)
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


class HeldOutDisplay:
    """A label's precision against its recall on held-out rows, with its threshold marked.

    Parameters
    ----------
    precision : array-like of shape (n_points,)
        The curve's precisions, as from `held_out_curve`.
    recall : array-like of shape (n_points,)
        Its recalls.
    operating_point : tuple of (precision, recall), default=None
        Where the threshold lies.
    name : str, default=None
        The curve's entry in the legend.

    Attributes
    ----------
    line_ : Line2D
        The curve.
    threshold_marker_ : Line2D or None
        The operating point.
    ax_ : matplotlib Axes
        The axes that were drawn on.
    figure_ : matplotlib Figure
        Their figure.

    Examples
    --------
    >>> from fastmoc import RareSVC, datasets
    >>> from fastmoc.plotting import HeldOutDisplay
    >>> model = RareSVC().fit(*datasets.make_corpus(4000, 2000, prior=0.05))
    >>> HeldOutDisplay.from_estimator(model).ax_.get_xlabel()
    'Recall'
    """

    def __init__(
        self,
        precision: ArrayLike,
        recall: ArrayLike,
        *,
        operating_point: tuple[float, float] | None = None,
        name: str | None = None,
    ) -> None:
        self.precision = precision
        self.recall = recall
        self.operating_point = operating_point
        self.name = name

    @classmethod
    def from_estimator(cls, estimator: BaseEstimator, *, label: Any = None, ax: Any = None) -> Self:
        """Draw what a fitted model knows of one label. It needs no data.

        Parameters
        ----------
        estimator : estimator
            A fitted linear or kernel classifier, or a pipeline that ends in one.
        label : class, name or column number, default=None
            The one to draw, where the estimator has many classes or labels.
        ax : matplotlib Axes, default=None
            Where to draw. By default, on a new figure.

        Returns
        -------
        HeldOutDisplay
            The display, with its artists as attributes.
        """
        if not isinstance(model := _last_step(estimator), RareClassifier):
            raise TypeError(
                f"A {type(model).__name__} keeps no held-out scores. Use scikit-learn's "
                "PrecisionRecallDisplay on test rows."
            )
        precision, recall, _ = model.held_out_curve(label)
        place = model.model_.labels.find_label(label)
        row = {name: values[place] for name, values in model.report().items()}
        if np.isnan(precision[0]):
            raise ValueError(
                f"Label {row['label']} was learnt without labelled negatives, so its precision is "
                "not known. Call recalibrate with checked rows first."
            )
        point = None if np.isnan(row["precision"]) else (row["precision"], row["recall"])
        name = f"{row['label']}: average precision {row['average_precision']:.2f}"
        return cls(precision, recall, operating_point=point, name=name).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw the display.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw. By default, on a new figure.

        Returns
        -------
        HeldOutDisplay
            The display, with its artists as attributes.
        """
        ax = _axes_or_new(ax)
        self.threshold_marker_ = None
        # A label's name is the user's text, and no formula.
        name = "Held-out rows" if self.name is None else f" {self.name}".replace("$", r"\$")
        (self.line_,) = ax.plot(self.recall, self.precision, drawstyle="steps-post", label=name)
        if self.operating_point is not None:
            precision, recall = self.operating_point
            text = f"Threshold: precision {precision:.0%}, recall {recall:.0%}"
            (self.threshold_marker_,) = ax.plot(
                recall, precision, "o", color=self.line_.get_color(), label=text
            )
        ax.set(xlabel="Recall", ylabel="Precision", xlim=(0, 1.01), ylim=(0, 1.03))
        ax.legend(loc="lower left", fontsize="small")
        self.ax_ = ax
        self.figure_ = ax.figure
        return self


class ReviewDisplay:
    """The relevant rows found against the rows read, with the point at which to stop.

    Parameters
    ----------
    labels : array-like of shape (n_read,)
        Whether each row was relevant, in the order of reading.
    n_rows : int
        The number of rows in the pool.
    stopping_point : int, default=None
        The number of rows after which the review could stop, if it has got that far.

    Attributes
    ----------
    line_ : Line2D
        The number of relevant rows found.
    random_line_ : Line2D
        What reading in random order would find, if the pool held no more than were found.
    stopping_line_ : Line2D or None
        The stopping point.
    ax_ : matplotlib Axes
        The axes that were drawn on.
    figure_ : matplotlib Figure
        Their figure.

    Examples
    --------
    >>> from fastmoc.plotting import ReviewDisplay
    >>> display = ReviewDisplay([1, 1, 0, 1, 0, 0], n_rows=20).plot()
    >>> display.line_.get_ydata()
    array([0, 1, 2, 2, 3, 3, 3])
    """

    def __init__(
        self, labels: ArrayLike, n_rows: int, *, stopping_point: int | None = None
    ) -> None:
        self.labels = labels
        self.n_rows = n_rows
        self.stopping_point = stopping_point

    @classmethod
    def from_review(
        cls, review: Review, *, recall: float = 0.9, confidence: float = 0.95, ax: Any = None
    ) -> Self:
        """Draw a review as it stands.

        Parameters
        ----------
        review : Review
            The review, finished or not.
        recall : float, default=0.9
            The share of the relevant rows that the stopping test asks for.
        confidence : float, default=0.95
            The confidence of that test.
        ax : matplotlib Axes, default=None
            Where to draw. By default, on a new figure.

        Returns
        -------
        ReviewDisplay
            The display, with its artists as attributes.
        """
        stop = review.stopping_point(recall, confidence)
        return cls(review.labels, review.n_rows, stopping_point=stop).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw the display.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw. By default, on a new figure.

        Returns
        -------
        ReviewDisplay
            The display, with its artists as attributes.
        """
        labels = np.asarray(self.labels)
        n_rows = self.n_rows
        stop = self.stopping_point
        if labels.ndim != 1 or not np.isin(labels, (0, 1)).all():
            raise ValueError("labels must be a list of True and False, or of 1 and 0.")
        check_number("n_rows", n_rows, max(len(labels), 1), whole=True)
        if stop is not None:
            check_number("stopping_point", stop, 0, len(labels), "[]", whole=True)
        found = np.append(0, labels.astype(int).cumsum())

        ax = _axes_or_new(ax)
        label = f"{found[-1]:,} found in {len(labels):,} rows"
        (self.line_,) = ax.plot(found, "C1", drawstyle="steps-post", label=label, zorder=3)
        (self.random_line_,) = ax.plot(
            [0, n_rows], [0, found[-1]], "--", color="0.6", linewidth=1, label="Random order"
        )
        self.stopping_line_ = None
        if stop is not None:
            label = f"Can stop after {stop:,} rows\n({stop / n_rows:.0%} of the pool)"
            self.stopping_line_ = ax.axvline(stop, color="k", linewidth=1, label=label)
        ax.set(xlim=(0, n_rows), ylim=(0, None), xlabel="Rows read", ylabel="Relevant rows found")
        ax.locator_params(integer=True)
        ax.legend(loc="upper left", bbox_to_anchor=(1, 1), fontsize="small")
        self.ax_ = ax
        self.figure_ = ax.figure
        return self


class PathDisplay:
    """The weights along an L1 path, with the number of features in use on the upper axis.

    Parameters
    ----------
    l1 : array-like of shape (n_steps,)
        The L1 penalty of each step.
    coef : array-like or sparse matrix of shape (n_steps, n_features)
        The weights at each step.
    feature_names : sequence of str, default=None
        By default, features are named by their column number.

    Attributes
    ----------
    lines_ : list of Line2D
        The named features, largest weight first.
    other_lines_ : LineCollection
        Every other feature that is ever non-zero.
    count_axis_ : SecondaryAxis
        The upper axis.
    ax_ : matplotlib Axes
        The axes that were drawn on.
    figure_ : matplotlib Figure
        Their figure.

    Examples
    --------
    >>> from fastmoc import moment_path
    >>> from fastmoc.datasets import make_corpus
    >>> from fastmoc.plotting import PathDisplay
    >>> path = moment_path(*make_corpus(2000, 500, prior=0.05), n_steps=5)
    >>> len(PathDisplay.from_path(path, n_named=3).lines_)
    3
    """

    def __init__(
        self, l1: ArrayLike, coef: Any, *, feature_names: Sequence[str] | None = None
    ) -> None:
        self.l1 = l1
        self.coef = coef
        self.feature_names = feature_names

    @classmethod
    def from_path(
        cls,
        path: MomentPath,
        *,
        feature_names: Sequence[str] | None = None,
        n_named: int = 8,
        ax: Any = None,
    ) -> Self:
        """Draw the result of `moment_path`.

        Parameters
        ----------
        path : MomentPath
            What `moment_path` returned.
        feature_names : sequence of str, default=None
            By default, features are named by their column number.
        n_named : int, default=8
            How many features, those of the largest weight, get a colour and a name.
        ax : matplotlib Axes, default=None
            Where to draw. By default, on a new figure.

        Returns
        -------
        PathDisplay
            The display, with its artists as attributes.
        """
        return cls(path.l1, path.coef, feature_names=feature_names).plot(ax, n_named=n_named)

    def plot(self, ax: Any = None, *, n_named: int = 8) -> Self:
        """Draw the display.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw. By default, on a new figure.
        n_named : int, default=8
            How many features, those of the largest weight, get a colour and a name.

        Returns
        -------
        PathDisplay
            The display, with its artists as attributes.
        """
        check_number("n_named", n_named, 0, whole=True)
        l1 = np.asarray(self.l1, float)
        coef = self.coef if sparse.issparse(self.coef) else sparse.csr_array(np.asarray(self.coef))
        coef = canonical_csr(coef, "coef")
        if l1.shape != coef.shape[:1]:
            raise ValueError(f"Give one l1 for each of coef's {coef.shape[0]} rows, not {l1.size}.")
        names = None if self.feature_names is None else np.asarray(self.feature_names)
        if names is not None and len(names) != coef.shape[1]:
            raise ValueError(f"Give {coef.shape[1]} feature_names, not {len(names)}.")
        used, slots = np.unique(coef.indices, return_inverse=True)
        weights = sparse.csr_array((coef.data, slots, coef.indptr), (len(l1), len(used))).toarray()
        order = np.argsort(-np.abs(weights).max(axis=0), kind="stable")

        ax = _axes_or_new(ax)
        from matplotlib.collections import LineCollection

        others = [np.column_stack([l1, weights[:, j]]) for j in order[n_named:]]
        self.other_lines_ = ax.add_collection(LineCollection(others, color="0.75", linewidth=0.5))
        self.lines_ = [ax.plot(l1, weights[:, j], marker=".")[0] for j in order[:n_named]]
        if self.lines_:
            named = used[order[:n_named]] if names is None else names[used[order[:n_named]]]
            legend = ax.legend(
                self.lines_, map(str, named), loc="upper left", bbox_to_anchor=(1, 1)
            )
            for text in legend.get_texts():
                text.set_parse_math(False)  # Words may hold dollar signs.
        if (l1 > 0).all():
            ax.set_xscale("log")
        else:
            ax.set_xscale("symlog", linthresh=l1.min(where=l1 > 0, initial=1.0))
        ax.autoscale_view()
        ax.xaxis.set_inverted(True)
        ax.set(xlabel="L1 penalty", ylabel="Weight")

        ticks = np.unique(np.linspace(0, len(l1) - 1, _MAX_COUNT_TICKS).round().astype(int))
        self.count_axis_ = ax.secondary_xaxis("top", xlabel="Features in use")
        self.count_axis_.set_ticks(l1[ticks], np.count_nonzero(weights[ticks], axis=1))
        self.count_axis_.tick_params(which="minor", top=False, labeltop=False)
        self.ax_ = ax
        self.figure_ = ax.figure
        return self


class EvidenceDisplay:
    """The log evidence of every candidate, less that of the best one, which is marked.

    The kernel's gamma runs along the horizontal axis, with a line for each C or nu. Where gamma
    was fixed, the other parameter takes its place.

    Parameters
    ----------
    grid : dict of arrays
        An `evidence_grid_`: the columns "gamma", "log_evidence" and "nu" or "C".

    Attributes
    ----------
    lines_ : list of Line2D
        A line for each value of the second parameter.
    best_marker_ : Line2D
        The star on the chosen candidate.
    ax_ : matplotlib Axes
        The axes that were drawn on.
    figure_ : matplotlib Figure
        Their figure.

    Examples
    --------
    >>> from sklearn.datasets import make_moons
    >>> from fastmoc import EvidenceSVC
    >>> from fastmoc.plotting import EvidenceDisplay
    >>> model = EvidenceSVC(C=[1, 10]).fit(*make_moons(100, noise=0.3, random_state=0))
    >>> len(EvidenceDisplay.from_estimator(model).lines_)
    2
    """

    def __init__(self, grid: Mapping[str, ArrayLike]) -> None:
        self.grid = grid

    @classmethod
    def from_estimator(cls, estimator: BaseEstimator, *, ax: Any = None) -> Self:
        """Draw the candidates that an estimator tried.

        Parameters
        ----------
        estimator : estimator
            A fitted `EvidenceSVC` or `EvidenceOneClassSVM`, or a pipeline that ends in one.
        ax : matplotlib Axes, default=None
            Where to draw. By default, on a new figure.

        Returns
        -------
        EvidenceDisplay
            The display, with its artists as attributes.
        """
        estimator = _last_step(estimator)
        if not hasattr(estimator, "evidence_grid_"):
            raise ValueError(
                f"This {type(estimator).__name__} has no evidence_grid_. "
                "Pass a fitted EvidenceSVC or EvidenceOneClassSVM."
            )
        return cls(estimator.evidence_grid_).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw the display.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw. By default, on a new figure.

        Returns
        -------
        EvidenceDisplay
            The display, with its artists as attributes.
        """
        # A one-class grid has a C as well, but as an outcome for each gamma and nu.
        along = "gamma"
        across = "nu" if "nu" in self.grid else "C"
        if missing := [name for name in (along, across, "log_evidence") if name not in self.grid]:
            raise ValueError(f"grid lacks {missing}. Pass a fitted model's evidence_grid_.")
        if np.ptp(self.grid[along]) == 0 < np.ptp(self.grid[across]):
            along, across = across, along
        x, groups, evidence = (np.asarray(self.grid[k]) for k in (along, across, "log_evidence"))
        best = np.nanargmax(evidence)
        evidence = evidence - evidence[best]

        ax = _axes_or_new(ax)
        from matplotlib import colormaps

        values = np.unique(groups)
        order = np.argsort(x)
        self.lines_ = []
        colours = colormaps["viridis"](np.linspace(0.1, 0.9, len(values)))
        for value, colour in zip(values, colours, strict=True):
            rows = order[groups[order] == value]
            label = f"{across} = {value:.3g}"
            self.lines_ += ax.plot(x[rows], evidence[rows], ".-", color=colour, label=label)
        label = f"Best: {along} = {x[best]:.3g},\n{across} = {groups[best]:.3g}"
        (self.best_marker_,) = ax.plot(x[best], evidence[best], "C3*", markersize=13, label=label)
        # Poor candidates lie thousands of nats down, and would flatten the peak on a linear axis.
        ax.set_yscale("symlog", linthresh=10)
        ax.set(xscale="log", xlabel=along, ylabel="Log evidence, relative to the best")
        ax.set_ylim(1.3 * evidence.min(where=np.isfinite(evidence), initial=-10), 1)
        ax.legend(loc="upper left", bbox_to_anchor=(1, 1))
        self.ax_ = ax
        self.figure_ = ax.figure
        return self
