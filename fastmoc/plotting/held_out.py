"""`HeldOutDisplay`: a label's precision against its recall."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from fastmoc.estimators.base import RareClassifier
from fastmoc.plotting.shared import axes_or_new, last_step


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
        model = last_step(estimator)
        if not isinstance(model, RareClassifier):
            raise TypeError(
                f"A {type(model).__name__} keeps no held-out scores. Use scikit-learn's "
                "PrecisionRecallDisplay on test rows."
            )
        precision, recall, _ = model.held_out_curve(label)
        column = model.model_.labels.find_label(label)
        row = {name: values[column] for name, values in model.report().items()}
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
        ax = axes_or_new(ax)
        # A label's name is the user's text, and no formula.
        name = "Held-out rows" if self.name is None else f" {self.name}".replace("$", r"\$")
        (self.line_,) = ax.plot(self.recall, self.precision, drawstyle="steps-post", label=name)
        self.threshold_marker_ = None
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
