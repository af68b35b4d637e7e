"""`EvidenceDisplay`."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.pipeline import Pipeline

from fastmoc.plotting.axes import axes_or_new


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
    best_marker_ : Line2D
    ax_, figure_ : Axes and Figure
    """

    def __init__(self, grid: Mapping[str, ArrayLike]) -> None:
        self.grid = grid

    @classmethod
    def from_estimator(cls, estimator: Any, *, ax: Any = None) -> Self:
        """Draw a fitted `EvidenceSVC` or `EvidenceOneClassSVM`, or a pipeline that ends in one."""
        while isinstance(estimator, Pipeline):
            estimator = estimator[-1]
        if not hasattr(estimator, "evidence_grid_"):
            raise ValueError(
                f"This {type(estimator).__name__} has no evidence_grid_. "
                "Pass a fitted EvidenceSVC or EvidenceOneClassSVM."
            )
        return cls(estimator.evidence_grid_).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw on `ax`, or on a new figure."""
        # A one-class grid has a C as well, but as an outcome for each gamma and nu.
        along, across = "gamma", "nu" if "nu" in self.grid else "C"
        if missing := [name for name in (along, across, "log_evidence") if name not in self.grid]:
            raise ValueError(f"grid lacks {missing}. Pass a fitted model's evidence_grid_.")
        if np.ptp(self.grid[along]) == 0 < np.ptp(self.grid[across]):
            along, across = across, along
        x, groups, evidence = (np.asarray(self.grid[k]) for k in (along, across, "log_evidence"))
        best = np.nanargmax(evidence)
        evidence = evidence - evidence[best]

        ax = axes_or_new(ax)
        from matplotlib import colormaps

        values, order, self.lines_ = np.unique(groups), np.argsort(x), []
        colours = colormaps["viridis"](np.linspace(0.1, 0.9, len(values)))
        for value, colour in zip(values, colours, strict=True):
            rows, label = order[groups[order] == value], f"{across} = {value:.3g}"
            self.lines_ += ax.plot(x[rows], evidence[rows], ".-", color=colour, label=label)
        label = f"Best: {along} = {x[best]:.3g},\n{across} = {groups[best]:.3g}"
        (self.best_marker_,) = ax.plot(x[best], evidence[best], "C3*", markersize=13, label=label)
        # Poor candidates lie thousands of nats down, and would flatten the peak on a linear axis.
        ax.set_yscale("symlog", linthresh=10)
        ax.set(xscale="log", xlabel=along, ylabel="Log evidence, relative to the best")
        ax.set_ylim(1.3 * evidence.min(where=np.isfinite(evidence), initial=-10), 1)
        ax.legend(loc="upper left", bbox_to_anchor=(1, 1))
        self.ax_, self.figure_ = ax, ax.figure
        return self
