"""`ReviewDisplay`: the progress of a review."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastmoc.data.checks import check_number
from fastmoc.plotting.shared import axes_or_new
from fastmoc.review.review import Review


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

        ax = axes_or_new(ax)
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
