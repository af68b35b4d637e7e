"""`PathDisplay`."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from fastmoc.checks import canonical_csr, check_number
from fastmoc.estimators.path import MomentPath
from fastmoc.plotting.axes import axes_or_new

_MOST_COUNT_TICKS = 7


class PathDisplay:
    """The weights along an L1 path, with the number of features in use on the upper axis.

    Parameters
    ----------
    l1 : array of shape (n_steps,)
    coef : sparse matrix or array of shape (n_steps, n_features)
    feature_names : sequence of str, optional
        By default features are named by their column number.

    Attributes
    ----------
    lines_ : list of Line2D
        The named features, largest weight first.
    other_lines_ : LineCollection
        Every other feature that is ever non-zero.
    count_axis_ : SecondaryAxis
    ax_, figure_ : Axes and Figure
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
        """Draw the result of `moment_path`. `n_named` and `ax` are as in `plot`."""
        return cls(path.l1, path.coef, feature_names=feature_names).plot(ax, n_named=n_named)

    def plot(self, ax: Any = None, *, n_named: int = 8) -> Self:
        """Draw on `ax` or a new figure, naming the `n_named` features of the largest weight."""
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

        ax = axes_or_new(ax)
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

        ticks = np.unique(np.linspace(0, len(l1) - 1, _MOST_COUNT_TICKS).round().astype(int))
        self.count_axis_ = ax.secondary_xaxis("top", xlabel="Features in use")
        self.count_axis_.set_ticks(l1[ticks], np.count_nonzero(weights[ticks], axis=1))
        self.count_axis_.tick_params(which="minor", top=False, labeltop=False)
        self.ax_, self.figure_ = ax, ax.figure
        return self
