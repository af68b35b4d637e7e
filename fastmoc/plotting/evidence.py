"""`EvidenceDisplay`: the evidence of each candidate."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from fastmoc.plotting.shared import axes_or_new, last_step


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
        estimator = last_step(estimator)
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
        missing = [name for name in (along, across, "log_evidence") if name not in self.grid]
        if missing:
            raise ValueError(f"grid lacks {missing}. Pass a fitted model's evidence_grid_.")
        if np.ptp(self.grid[along]) == 0 and np.ptp(self.grid[across]) > 0:
            along, across = across, along
        x = np.asarray(self.grid[along])
        groups = np.asarray(self.grid[across])
        evidence = np.asarray(self.grid["log_evidence"])
        best = np.nanargmax(evidence)
        evidence = evidence - evidence[best]

        ax = axes_or_new(ax)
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
