"""`PathDisplay`: the weights along an L1 path."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from fastmoc.data.checks import canonical_csr, check_number
from fastmoc.estimators.path import MomentPath
from fastmoc.plotting.shared import axes_or_new

_MAX_COUNT_TICKS = 7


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

        # Only the features that are ever in use are made dense, largest weight first.
        used, slots = np.unique(coef.indices, return_inverse=True)
        weights = sparse.csr_array((coef.data, slots, coef.indptr), (len(l1), len(used))).toarray()
        order = np.argsort(-np.abs(weights).max(axis=0), kind="stable")
        named = order[:n_named]

        ax = axes_or_new(ax)
        from matplotlib.collections import LineCollection

        others = [np.column_stack([l1, weights[:, j]]) for j in order[n_named:]]
        self.other_lines_ = ax.add_collection(LineCollection(others, color="0.75", linewidth=0.5))
        self.lines_ = [ax.plot(l1, weights[:, j], marker=".")[0] for j in named]
        if self.lines_:
            features = used[named] if names is None else names[used[named]]
            # Words are filled in afterwards, since a legend may drop those that start with "_".
            blanks = [""] * len(named)
            legend = ax.legend(self.lines_, blanks, loc="upper left", bbox_to_anchor=(1, 1))
            for text, feature in zip(legend.get_texts(), features, strict=True):
                text.set_text(str(feature))
                text.set_parse_math(False)  # Words may hold dollar signs.

        # The penalty falls from left to right, and may reach zero.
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
