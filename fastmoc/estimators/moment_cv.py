"""`MomentClassifierCV`."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastmoc.background.background import Background
from fastmoc.checks import refuse_dask
from fastmoc.estimators.moment import MomentClassifier
from fastmoc.estimators.scoring import as_model_scorer
from fastmoc.training.data import prepare
from fastmoc.training.fit import fit_linear
from fastmoc.training.params import MomentParams
from fastmoc.training.search import Grid, make_folds, search_moment


class MomentClassifierCV(MomentClassifier):
    """A `MomentClassifier` that chooses `nu`, `ridge` and `hard_negatives` by cross-validation.

    One choice serves all labels. Each fold builds its background, and mines its hard negatives,
    from its training rows alone; a given `background` is used as it is, so it should not
    summarise the rows of X. From positives alone, the background's sample is the negatives.

    Parameters
    ----------
    nu : float or sequence of float, default=(0.5, 0.8)
        The candidates for `nu`. Every combination with the next two is tried.
    ridge : float or sequence of float, default=(15.0, 60.0)
        The candidates for `ridge`.
    hard_negatives : float or sequence of float, default=(0, 3, 10)
        The candidates for `hard_negatives`.
    scoring : str or callable, default="average_precision"
        Any scikit-learn scorer. Of two classes it judges the rare one. "average_precision" and
        "roc_auc" need no thresholds, and are many times faster than the others.
    cv : int, splitter or iterable of (train, test), default=3
        An integer gives shuffled folds, stratified where `y` has classes.
    rank : int, default=16
        The number of factors in the covariance, where `fit` builds the background.
    background : Background, default=None
        A summary of the negatives to use as it is. `fit` then needs only positives.
    threshold : "f1", "margin" or float, default=None
        Cut for the best F1, on the positives' margin, or at this probability. By default the
        cut is at a probability of one half.
    max_fpr : float, default=None
        Cut at this false-positive rate instead.
    min_recall : float, default=None
        Cut at this recall instead.
    min_precision : float, default=None
        Cut at this precision instead.
    prior : float, default=None
        The share of positives among the rows to be scored. By default, their share in training.
    pos_label : class, default=None
        The rare class of two. By default it is the one with less weight, except that with a
        background it is 1 for the classes 0 and 1, or -1 and 1.
    class_weight : dict, list of dict or "balanced", default=None
        Multiplies the weights of each class, once the rare class is chosen. Rare classes do not
        need it. For many labels, the classes of each are 0 and 1.
    sample_size : int, default=4096
        How many raw rows the background keeps, to calibrate labels that are added later. With 0,
        no row of the data is in any pickle or file of the model.
    tol : float, default=0.001
        Stop at this duality gap, relative to the objective.
    max_iter : int, default=10000
        The most passes over the positives in one solve.
    n_jobs : int, default=None
        The number of threads. The model does not depend on it.
    random_state : int, generator or None, default=0
        Seeds the background, the solver's order and the folds.

    Attributes
    ----------
    best_params_ : dict
        The chosen candidate. The model is that of `MomentClassifier` with it, on all rows.
    best_score_ : float
        Its mean score over the folds.
    cv_results_ : dict of arrays
        Each candidate's "nu", "ridge", "hard_negatives", "mean_test_score" and "std_test_score".

    Examples
    --------
    >>> from fastmoc import MomentClassifierCV, datasets
    >>> X, y = datasets.make_corpus(2000, 500, prior=0.05)
    >>> sorted(MomentClassifierCV().fit(X, y).best_params_)
    ['hard_negatives', 'nu', 'ridge']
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
        min_precision: float | None = None,
        prior: float | None = None,
        pos_label: Any = None,
        class_weight: Any = None,
        sample_size: int = 4096,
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
        self.min_precision = min_precision
        self.prior = prior
        self.pos_label = pos_label
        self.class_weight = class_weight
        self.sample_size = sample_size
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
        """Search, and then fit all rows with the best candidate.

        Parameters
        ----------
        X : sparse matrix, array or data frame of shape (n_samples, n_features)
            The rows.
        y : array of classes, or indicator matrix of shape (n_samples, n_labels), default=None
            An indicator matrix may be dense, sparse or a data frame.
        sample_weight : array of shape (n_samples,), default=None
            Counts: a weight of 3 is the row three times.
        false_alarms : matrix of shape (n_rows, n_features), default=None
            Further rows that are known to be negative for every label.
        groups : array of shape (n_samples,), default=None
            Rows of one group stay on one side of each fold.

        Returns
        -------
        MomentClassifierCV
            This estimator, fitted.
        """
        grid = Grid(
            *(np.ravel(each).tolist() for each in (self.nu, self.ridge, self.hard_negatives))
        )
        if not grid.candidates:
            raise ValueError("nu, ridge and hard_negatives each need at least one candidate.")
        scoring = as_model_scorer(self.scoring, MomentClassifier)
        params = [self._params(MomentParams, **candidate) for candidate in grid.candidates]
        refuse_dask(X)
        data = prepare(X, y, sample_weight, params[0], false_alarms)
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
