"""`moment_path`: the models along a falling L1 penalty."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from fastmoc.checks import check_number
from fastmoc.estimators.moment import MomentClassifier


@dataclass(frozen=True)
class MomentPath:
    """One model a step, from the largest penalty down.

    Attributes
    ----------
    l1, intercept, dual_gap : arrays of shape (n_steps,)
    coef : sparse array of shape (n_steps, n_features)
    """

    l1: np.ndarray
    coef: sparse.csr_array
    intercept: np.ndarray
    dual_gap: np.ndarray

    @property
    def n_nonzero(self) -> np.ndarray:
        return np.diff(self.coef.indptr)


def moment_path(
    X: Any,
    y: Any = None,
    *,
    l1: ArrayLike | None = None,
    n_steps: int = 20,
    ratio: float = 0.01,
    sample_weight: ArrayLike | None = None,
    **params: Any,
) -> MomentPath:
    """Fit one label at many L1 penalties, on one background, each from the last one's solution.

    Parameters
    ----------
    X, y, sample_weight
        As in `MomentClassifier.fit`, for two classes or for positives alone.
    l1 : array, optional
        The penalties. By default `n_steps` of them fall geometrically from `l1_max_`, where
        every weight is zero, to `ratio` times that.
    n_steps : int
    ratio : float
    **params
        Any other parameter of `MomentClassifier`. With `C` set, features enter one at a time;
        the ν form starts with as many as it takes to give a margin to 1 - ν of the positives.
    """
    check_number("n_steps", n_steps, 1, whole=True)
    check_number("ratio", ratio, 0, 1, "()")
    model = MomentClassifier(**params).fit(X, y, sample_weight)
    if model._scheme.kind != "binary":
        raise ValueError("moment_path follows one label. Pass a y of two classes.")
    limit = model.l1_max_ if l1 is None else None
    if l1 is not None:
        penalties = np.sort(np.asarray(l1, float).ravel())[::-1]
    elif 0 < model.l1_max_ < np.inf:
        penalties = model.l1_max_ * np.geomspace(1, ratio, n_steps)
    else:
        raise ValueError(f"l1_max_ is {model.l1_max_} here. Set a finite C, or pass l1 yourself.")
    if len(penalties) == 0:
        raise ValueError("l1 is empty. Pass at least one penalty, or None.")

    model.set_params(background=model.background_, warm_start=True)
    steps = []
    for penalty in penalties:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "l1=.* zeroes every weight")
            # At l1_max_ itself the answer is zero too, but slow to prove.
            model.set_params(l1=2 * penalty if penalty == limit else penalty).fit(
                X, y, sample_weight
            )
        weights = model._linear.weights(0, 1).T * model._gains
        ids, kept = model._linear.precision.columns.ids, np.flatnonzero(weights)
        row = sparse.csr_array(
            (weights[0, kept], ids[kept], [0, len(kept)]), (1, model.n_features_in_)
        )
        steps.append((row, model.intercept_[0], model.dual_gap_))
    coefs, intercepts, gaps = zip(*steps, strict=True)
    return MomentPath(
        penalties,
        sparse.vstack(coefs, "csr").sorted_indices(),
        np.array(intercepts),
        np.array(gaps),
    )
