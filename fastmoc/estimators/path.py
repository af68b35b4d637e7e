"""`moment_path`: the models along a falling L1 penalty."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from fastmoc.data.checks import MAX_CANDIDATES, check_few, check_number
from fastmoc.data.matrix import CsrRows
from fastmoc.model.fitted import LinearModel
from fastmoc.prepare.inputs import prepare
from fastmoc.prepare.params import MomentParams
from fastmoc.records.pickling import Picklable
from fastmoc.training.path import PathTrainer


@dataclass(frozen=True, eq=False)
class MomentPath(Picklable):
    """One model a step, from the largest penalty down.

    Attributes
    ----------
    l1 : array of shape (n_steps,)
        The penalties.
    coef : sparse array of shape (n_steps, n_features)
        The weights at each penalty.
    intercept : array of shape (n_steps,)
        The bias, with the threshold included.
    dual_gap : array of shape (n_steps,)
        The duality gap, on the scale of `tol`.
    n_nonzero : array of shape (n_steps,)
        The number of features that each model uses.

    Examples
    --------
    >>> from fastmoc import datasets, moment_path
    >>> X, y = datasets.make_corpus(1000, 500, prior=0.05)
    >>> path = moment_path(X, y, n_steps=3, ratio=0.3)
    >>> path.coef.shape, int(path.n_nonzero[0])
    ((3, 500), 0)
    """

    l1: np.ndarray
    coef: sparse.csr_array
    intercept: np.ndarray
    dual_gap: np.ndarray

    @property
    def n_nonzero(self) -> np.ndarray:
        return np.diff(self.coef.indptr)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, MomentPath):
            return NotImplemented
        return (
            np.array_equal(self.l1, other.l1)
            and np.array_equal(self.intercept, other.intercept)
            and np.array_equal(self.dual_gap, other.dual_gap)
            and self.coef.shape == other.coef.shape
            and (self.coef != other.coef).nnz == 0
        )


def moment_path(
    X: Any,
    y: Any = None,
    *,
    l1: ArrayLike | None = None,
    n_steps: int = 20,
    ratio: float = 0.01,
    sample_weight: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    **params: Any,
) -> MomentPath:
    """Fit one label at many L1 penalties, on one background, each from the last one's solution.

    Parameters
    ----------
    X : sparse matrix, array or data frame of shape (n_samples, n_features)
        The rows.
    y : array of shape (n_samples,), default=None
        Two classes. With a `background` and no `y`, every row is a positive.
    l1 : array, default=None
        The penalties. By default they fall geometrically from `l1_max_`, where every weight is
        zero.
    n_steps : int, default=20
        The number of penalties, where `l1` is not given.
    ratio : float in (0, 1), default=0.01
        The last of those penalties, as a share of the first.
    sample_weight : array of shape (n_samples,), default=None
        Counts: a weight of 3 is the row three times.
    groups : array of shape (n_samples,), default=None
        Rows that share a source, as in `MomentClassifier.fit`.
    **params
        Any other parameter of `MomentClassifier`. With `C` set, features enter one at a time;
        the ν form starts with as many as it takes to give a margin to 1 - ν of the positives.

    Returns
    -------
    MomentPath
        The model at each penalty.
    """
    check_number("n_steps", n_steps, 1, MAX_CANDIDATES, "[]", whole=True)
    check_few("l1", l1)
    check_number("ratio", ratio, 0, 1, "()")
    params.pop("warm_start", None)  # Every step is warm.
    checked = MomentParams(**params)
    data = prepare(X, y, sample_weight, checked, groups=groups)
    if data.targets.labels.kind != "binary":
        raise ValueError("moment_path follows one label. Pass a y of two classes.")
    trainer = PathTrainer.of(data, checked, n_steps if l1 is None else np.size(l1))
    limit = np.inf
    if l1 is None:
        limit = trainer.zeroing_penalty()
        if not 0 < limit < np.inf:
            raise ValueError(f"l1_max_ is {limit} here. Set a finite C, or pass l1 yourself.")
        l1 = limit * np.geomspace(1, ratio, n_steps)
    penalties = np.sort(np.asarray(l1, float).ravel())[::-1]
    if len(penalties) == 0:
        raise ValueError("l1 is empty. Pass at least one penalty, or None.")

    # That every weight is zero at the limit is slow to prove, and far above it is quick.
    solved = np.where(penalties < limit, penalties, 1e12 * limit)
    coefs = []
    intercepts = []
    gaps = []
    for model in trainer.models(solved.tolist()):
        coefs.append(_sparse_weights(model))
        intercepts.append(model.intercepts()[0])
        gaps.append(model.reports.dual_gap[0])
    coef = CsrRows.stack(coefs).to_scipy().sorted_indices()
    return MomentPath(penalties, coef, np.array(intercepts), np.array(gaps))


def _sparse_weights(model: LinearModel) -> CsrRows:
    """Its one label's row of `coef`."""
    weights = model.weights(0)
    kept = np.flatnonzero(weights != 0)
    columns = model.scorer.whitener.columns.ids[kept]
    return CsrRows(weights[kept], columns, np.array([0, len(kept)]), model.n_features)
