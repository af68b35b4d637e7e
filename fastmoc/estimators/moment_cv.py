"""`MomentClassifierCV`."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.metrics import check_scoring

from fastmoc.background.background import Background
from fastmoc.checks import refuse_dask
from fastmoc.estimators.moment import MomentClassifier
from fastmoc.matrix import Matrix
from fastmoc.model.fitted import LinearModel
from fastmoc.training.data import prepare
from fastmoc.training.fit import fit_linear
from fastmoc.training.params import MomentParams
from fastmoc.training.search import METRICS, Grid, make_folds, search_moment


class MomentClassifierCV(MomentClassifier):
    """A `MomentClassifier` that chooses `nu`, `ridge` and `hard_negatives` by cross-validation.

    One choice serves all labels. Each fold builds its background, and mines its hard negatives,
    from its training rows alone; a given `background` is used as it is, so it should not
    summarise the rows of X. From positives alone, the background's sample is the negatives.

    Parameters
    ----------
    nu, ridge, hard_negatives : float or sequence of float
        The candidates. Every combination is tried.
    scoring : str or callable
        Any scikit-learn scorer. "average_precision" and "roc_auc", averaged over the labels,
        need no thresholds and are many times faster than the others.
    cv : int, splitter or iterable of (train, test) row numbers
        An integer gives shuffled folds, stratified unless `y` is an indicator matrix.
    rank, background, threshold, max_fpr, min_recall, prior, pos_label, tol, max_iter, n_jobs, \
random_state
        As in `MomentClassifier`.

    Attributes
    ----------
    best_params_ : dict
    best_score_ : float
    cv_results_ : dict of arrays
        Each candidate's "nu", "ridge", "hard_negatives", "mean_test_score" and "std_test_score".

    The other attributes are those of `MomentClassifier`, refitted on all rows.
    """

    C, l1, n_nonzero, warm_start = None, 0.0, None, False

    def __init__(
        self,
        *,
        nu: float | Sequence[float] = (0.5, 0.8),
        ridge: float | Sequence[float] = (15.0, 60.0),
        hard_negatives: float | Sequence[float] = (0, 3, 10),
        scoring: str | Callable[..., float] = "average_precision",
        cv: Any = 3,
        rank: int = 16,
        background: Background | None = None,
        threshold: str | float | None = None,
        max_fpr: float | None = None,
        min_recall: float | None = None,
        prior: float | None = None,
        pos_label: Any = None,
        tol: float = 1e-3,
        max_iter: int = 10_000,
        n_jobs: int | None = None,
        random_state: Any = 0,
    ) -> None:
        self.nu = nu  # type: ignore[assignment]
        self.ridge = ridge  # type: ignore[assignment]
        self.hard_negatives = hard_negatives  # type: ignore[assignment]
        self.scoring = scoring
        self.cv = cv
        self.rank = rank
        self.background = background
        self.threshold = threshold
        self.max_fpr = max_fpr
        self.min_recall = min_recall
        self.prior = prior
        self.pos_label = pos_label
        self.tol = tol
        self.max_iter = max_iter
        self.n_jobs = n_jobs
        self.random_state = random_state

    def _label_params(self) -> MomentParams:
        return self._params(MomentParams, **self.best_params_)

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: ArrayLike | None = None,
        *,
        false_alarms: Any = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Search, then fit all rows as `MomentClassifier.fit` does. `groups` goes to `cv`."""
        grid = Grid(
            *(np.ravel(each).tolist() for each in (self.nu, self.ridge, self.hard_negatives))
        )
        if not grid.candidates:
            raise ValueError("nu, ridge and hard_negatives each need at least one candidate.")
        if not (isinstance(self.scoring, str) or callable(self.scoring)):
            raise ValueError(f"scoring must be one scorer or its name, not {self.scoring!r}.")
        params = [self._params(MomentParams, **candidate) for candidate in grid.candidates]
        refuse_dask(X)
        data = prepare(X, y, sample_weight, params[0], false_alarms)
        scoring = self.scoring if self.scoring in METRICS else self._apply_scorer
        scores = search_moment(
            make_folds(data, params[0], self.cv, groups), params[0], grid, scoring
        )
        means = scores.mean(axis=0)
        best = int(np.nanargmax(means.round(12)))
        self.best_params_, self.best_score_ = grid.candidates[best], float(means[best])
        self.cv_results_ = {
            **{name: np.array([each[name] for each in grid.candidates]) for name in vars(grid)},
            "mean_test_score": means,
            "std_test_score": scores.std(axis=0),
        }
        self.model_ = fit_linear(data, params[best])
        return self

    def _apply_scorer(self, model: LinearModel, rows: Matrix, y: Any, weights: np.ndarray) -> float:
        estimator = MomentClassifier()
        estimator.model_ = model
        extra = {"sample_weight": weights} if np.ptp(weights) else {}
        y = y.toarray() if sparse.issparse(y) else y
        return check_scoring(estimator, self.scoring)(estimator, rows.to_matrix(), y, **extra)
