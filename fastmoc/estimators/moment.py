"""`MomentClassifier`, and `MomentClassifierCV`, which chooses its parameters."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastmoc.background.background import Background
from fastmoc.data.checks import check_few, refuse_dask
from fastmoc.estimators.linear import LinearRareClassifier, Plan
from fastmoc.estimators.scoring import as_model_scorer
from fastmoc.model.saved import MOMENT_FIELDS, SEARCH_FIELDS
from fastmoc.prepare.inputs import prepare
from fastmoc.prepare.params import MomentParams
from fastmoc.solver.l1_limit import MAX_FEATURES, L1Limit
from fastmoc.training.loop import fit_linear
from fastmoc.training.search import Grid, make_folds, search_moment


class MomentClassifier(LinearRareClassifier):
    """A linear SVM that meets the negatives only through their mean and covariance.

    It ranks well overall, and fits a new label from its positives in about a millisecond. Where
    there are labelled negatives, `RareSVC` is more precise at the top of the ranking.

    Parameters
    ----------
    nu : float in (0, 1], default=0.5
        The largest share of the positives left inside the margin.
    C : float, inf or "evidence", default=None
        If set, solve the C form with this cost and ignore `nu`. Infinity is the hard margin.
        "evidence" chooses the cost without folds.
    l1 : float, default=0.0
        The L1 penalty, which gives exact zeros. `l1_max_` zeroes every weight.
    n_nonzero : int, default=None
        Keep at most this many features a label. A near-copy of a chosen column is taken only when
        no other column is left. It cannot be combined with `l1`.
    ridge : float, default=15.0
        Adds ``ridge * trace / n_samples`` to the diagonal of the negatives' covariance. A column in
        far larger units than the others is treated as if it had been scaled down first.
    rank : int, default=16
        The number of factors in the covariance, where `fit` builds the background.
    background : Background, default=None
        A summary of the negatives to use as it is. `fit` then needs only positives.
    hard_negatives : float, default=0
        Solve again against the highest-scoring negatives, this many for each positive. From 1 to
        10 raises average precision, and the larger values cost some AUC.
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
        The share of positives among the rows to be scored. By default it is their share in
        training, or an estimate where X is only examples or a hand-picked batch.
    pos_label : class, default=None
        The rare class of two. By default it is the one with clearly fewer rows, or else a yes or
        `classes_[1]`. Beside a background, it is the one that lies farther from its mean.
    class_weight : dict, list of dict or "balanced", default=None
        The cost of a mistake on each class. It multiplies the weights in training, and moves the
        default threshold. Rare classes do not need it. For many labels, the classes are 0 and 1.
    sample_size : int, default=4096
        How many raw rows the background keeps in memory, to calibrate labels that are added later.
    keep_rows : bool, default=False
        Whether a file or pickle of the fitted model holds a sample of raw training rows.
        A loaded model needs them for `add_label`, and for nothing that it has learnt already.
    tol : float, default=0.001
        Stop at this duality gap. It is relative to twice the gain over zero weights, or to the
        objective if that is less.
    max_iter : int, default=10000
        The most passes over the positives in one solve.
    warm_start : bool, default=False
        Start from the previous solution, if it was for as many positives.
    n_jobs : int, default=None
        The number of threads, or of the workers of `joblib.parallel_config`. The model does not
        depend on it.
    random_state : int, generator or None, default=0
        Seeds the background and the solver's order.
    verbose : int, default=0
        Above zero, a bar on standard error shows how many labels have been fitted.

    Attributes
    ----------
    classes_ : array of shape (n_classes,)
        The classes, or for an indicator matrix its column numbers.
    label_names_ : array of shape (n_labels,)
        The columns of `y`, if it was a data frame.
    coef_ : array of shape (n_labels, n_features)
        The weights. Two classes have one row.
    intercept_ : array of shape (n_labels,)
        The bias, with the threshold included.
    C_ : float, or array of shape (n_labels,)
        The cost at which the C form has the same solution.
    dual_gap_, n_iter_ : number, or array of shape (n_labels,)
        The duality gap on the scale of `tol`, and the passes that it took.
    l1_max_ : float
        The least `l1` that zeroes every weight. For two classes, it is computed on request.
    fpr_bound_ : float, or array of shape (n_labels,)
        The worst false-positive rate of any negatives with the same mean and variance.
    prior_ : float, or array of shape (n_labels,)
        The share of positives that the probabilities assume: given, counted or estimated.
    background_ : Background
        The background that was given or built.

    Examples
    --------
    >>> from fastmoc import Background, MomentClassifier, datasets
    >>> X, y = datasets.make_corpus(4000, 2000, prior=0.05)
    >>> model = MomentClassifier(background=Background.from_data(X)).fit(X[y == 1][:20])
    >>> model.decision_function(X).shape
    (4000,)
    """

    _fields = MOMENT_FIELDS

    def __init__(
        self,
        *,
        nu: float = 0.5,
        C: float | str | None = None,
        l1: float = 0.0,
        n_nonzero: int | None = None,
        ridge: float = 15.0,
        rank: int = 16,
        background: Background | None = None,
        hard_negatives: float = 0,
        threshold: str | float | None = None,
        max_fpr: float | None = None,
        min_recall: float | None = None,
        min_precision: float | None = None,
        prior: float | None = None,
        pos_label: Any = None,
        class_weight: Any = None,
        sample_size: int = 4096,
        keep_rows: bool = False,
        tol: float = 1e-3,
        max_iter: int = 10_000,
        warm_start: bool = False,
        n_jobs: int | None = None,
        random_state: Any = 0,
        verbose: int = 0,
    ) -> None:
        self.nu = nu
        self.C = C
        self.l1 = l1
        self.n_nonzero = n_nonzero
        self.ridge = ridge
        self.rank = rank
        self.background = background
        self.hard_negatives = hard_negatives
        self.threshold = threshold
        self.max_fpr = max_fpr
        self.min_recall = min_recall
        self.min_precision = min_precision
        self.prior = prior
        self.pos_label = pos_label
        self.class_weight = class_weight
        self.sample_size = sample_size
        self.keep_rows = keep_rows
        self.tol = tol
        self.max_iter = max_iter
        self.warm_start = warm_start
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def _label_params(self) -> MomentParams:
        return self._params(MomentParams)

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: ArrayLike | None = None,
        *,
        false_alarms: Any = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Fit every label of `y`, or with a background and no `y`, one whose positives are X.

        Parameters
        ----------
        X : sparse matrix, array, data frame or Dask array of shape (n_samples, n_features)
            The rows.
        y : array of classes, or indicator matrix of shape (n_samples, n_labels), default=None
            An indicator matrix may be dense, sparse or a data frame.
        sample_weight : array of shape (n_samples,), default=None
            Counts: a weight of 3 is the row three times.
        false_alarms : matrix of shape (n_rows, n_features), default=None
            Rows known to be negative for every label, whose scores are pushed down.
        groups : array of shape (n_samples,), default=None
            Rows that share a source, such as a document or a customer. They are held out together,
            so that thresholds and probabilities hold for new sources.

        Returns
        -------
        MomentClassifier
            This estimator, fitted.
        """
        is_warm = self.warm_start and self.__sklearn_is_fitted__()
        starts = self.model_.warm_starts if is_warm else None
        plan = self._plan(X, y, sample_weight, false_alarms, groups)
        self.model_ = fit_linear(plan.data, plan.params, starts=starts)
        return self

    @property
    def l1_max_(self) -> float:
        """The least `l1` that zeroes every weight. In the ν form it takes a linear programme."""
        model = self.model_
        value = model.l1_max
        if isinstance(value, L1Limit):
            value, is_least = value.find()
            if not is_least:
                raise AttributeError(
                    f"l1_max_ of these positives turns on more than {MAX_FEATURES:,} features, "
                    f"which is the limit in the ν form. It is at most {value:.6g}. Start from "
                    "that, or set C, whose l1_max_ has no limit."
                )
            self.model_ = replace(model, l1_max=value)
        if value is None and len(model.labels) == 1:
            raise AttributeError(
                "l1_max_ needs the positives, which were left out when this model was stored. "
                "Read it before saving, or fit again."
            )
        if value is None:
            raise AttributeError("l1_max_ differs between labels. Fit one alone to read its own.")
        return value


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
        The share of positives among the rows to be scored. By default it is their share in
        training, or an estimate where X is only examples or a hand-picked batch.
    pos_label : class, default=None
        The rare class of two. By default it is the one with clearly fewer rows, or else a yes or
        `classes_[1]`. Beside a background, it is the one that lies farther from its mean.
    class_weight : dict, list of dict or "balanced", default=None
        The cost of a mistake on each class. It multiplies the weights in training, and moves the
        default threshold. Rare classes do not need it. For many labels, the classes are 0 and 1.
    sample_size : int, default=4096
        How many raw rows the background keeps in memory, to calibrate labels that are added later.
    keep_rows : bool, default=False
        Whether a file or pickle of the fitted model holds a sample of raw training rows.
        A loaded model needs them for `add_label`, and for nothing that it has learnt already.
    tol : float, default=0.001
        Stop at this duality gap. It is relative to twice the gain over zero weights, or to the
        objective if that is less.
    max_iter : int, default=10000
        The most passes over the positives in one solve.
    n_jobs : int, default=None
        The number of threads, or of the workers of `joblib.parallel_config`. The model does not
        depend on it.
    random_state : int, generator or None, default=0
        Seeds the background, the solver's order and the folds.
    verbose : int, default=0
        Above zero, a bar on standard error shows how many labels have been fitted.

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

    best_params_: dict[str, Any]
    _fields = SEARCH_FIELDS
    C = None
    l1 = 0.0
    n_nonzero = None
    warm_start = False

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
        keep_rows: bool = False,
        tol: float = 1e-3,
        max_iter: int = 10_000,
        n_jobs: int | None = None,
        random_state: Any = 0,
        verbose: int = 0,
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
        self.keep_rows = keep_rows
        self.tol = tol
        self.max_iter = max_iter
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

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
            Rows that share a source, such as a document or a customer. They are held out together,
            so that thresholds and probabilities hold for new sources.

        Returns
        -------
        MomentClassifierCV
            This estimator, fitted.
        """
        plan = self._plan(X, y, sample_weight, false_alarms, groups)
        self.model_ = fit_linear(plan.data, plan.params)
        self.__dict__.update(plan.found or {})
        return self

    def _plan(self, X: Any, y: Any, sample_weight: Any, false_alarms: Any, groups: Any) -> Plan:
        grid = self._grid()
        candidates = grid.candidates
        scoring = as_model_scorer(self.scoring, MomentClassifier)
        params = [self._params(MomentParams, **candidate) for candidate in candidates]
        refuse_dask(X)
        data = prepare(X, y, sample_weight, params[0], false_alarms, groups)
        scores = search_moment(make_folds(data, params[0], self.cv), params[0], grid, scoring)

        means = scores.mean(axis=0)
        best = int(np.nanargmax(means.round(12)))
        results = {name: np.array([each[name] for each in candidates]) for name in vars(grid)}
        results |= {"mean_test_score": means, "std_test_score": scores.std(axis=0)}
        found = {
            "best_params_": candidates[best],
            "best_score_": float(means[best]),
            "cv_results_": results,
        }
        return Plan(data, params[best], found=found)

    def _grid(self) -> Grid:
        lists = {
            name: np.ravel(check_few(name, getattr(self, name))).tolist()
            for name in ("nu", "ridge", "hard_negatives")
        }
        n_candidates = math.prod(map(len, lists.values()))
        check_few("The grid", range(n_candidates))
        if not n_candidates:
            raise ValueError("nu, ridge and hard_negatives each need at least one candidate.")
        return Grid(**lists)
