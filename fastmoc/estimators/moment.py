"""`MomentClassifier`."""

from dataclasses import replace
from typing import Any, Self

from numpy.typing import ArrayLike

from fastmoc.background.background import Background
from fastmoc.estimators.linear import LinearRareClassifier
from fastmoc.solvers.problem import LabelProblem
from fastmoc.training.data import prepare
from fastmoc.training.fit import fit_linear
from fastmoc.training.moment import l1_max
from fastmoc.training.params import MomentParams


class MomentClassifier(LinearRareClassifier):
    """A linear SVM that meets the negatives only through their mean and covariance.

    Parameters
    ----------
    nu : float in (0, 1]
        The largest share of the positives left inside the margin.
    C : float, inf or "evidence", optional
        If set, solve the C form with this cost and ignore `nu`. Infinity is the hard margin.
        "evidence" chooses the cost without folds.
    l1 : float
        The L1 penalty, which gives exact zeros. `l1_max_` zeroes every weight.
    n_nonzero : int, optional
        Keep at most this many features a label. Not together with `l1`.
    ridge : float
        Adds ``ridge * trace / n_samples`` to the covariance's diagonal.
    rank : int
        The number of factors, where `fit` builds the background.
    background : Background, optional
        A summary to use as it is. `fit` then needs only positives.
    hard_negatives : float
        Solve again against the highest-scoring negatives, this many for each positive.
        From 1 to 10 raises average precision; the larger values cost some AUC. 0 is none.
    threshold : "f1", "margin" or float, optional
        Cut for the best F1, on the positives' margin, or at this probability. By default the
        cut is at a probability of one half.
    max_fpr, min_recall : float, optional
        Cut at this false-positive rate, or at this recall, instead.
    prior : float, optional
        The share of positives among the rows to be scored. By default, their share in training.
    pos_label : optional
        The rare class of two. By default the lighter one, or else ``classes_[1]``.
    tol : float
        Stop at this duality gap, relative to the objective.
    max_iter : int
        The most passes over the positives in one solve.
    warm_start : bool
        Start from the previous solution, if it was for as many positives.
    n_jobs : int, optional
        Threads. The model does not depend on it.
    random_state : int, generator or None

    Attributes
    ----------
    classes_ : array
    coef_, intercept_ : arrays of shape (n_labels, n_features) and (n_labels,)
    background_ : Background
    dual_gap_, n_iter_ : number, or array with one for each label
        The duality gap relative to the objective, and the passes that it took.
    l1_max_ : float
        The least `l1` that zeroes every weight. For two classes, computed on request.
    C_ : float or array
        The cost at which the C form has the same solution.
    fpr_bound_, fpr_bound_source_, margin_threshold_
        The worst-case false-positive rate, what it rests on, and b = 1 + m'w.
    """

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
        prior: float | None = None,
        pos_label: Any = None,
        tol: float = 1e-3,
        max_iter: int = 10_000,
        warm_start: bool = False,
        n_jobs: int | None = None,
        random_state: Any = 0,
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
        self.prior = prior
        self.pos_label = pos_label
        self.tol = tol
        self.max_iter = max_iter
        self.warm_start = warm_start
        self.n_jobs = n_jobs
        self.random_state = random_state

    def _label_params(self) -> MomentParams:
        return self._params(MomentParams)

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: ArrayLike | None = None,
        *,
        false_alarms: Any = None,
    ) -> Self:
        """Fit every label of `y`, or with a background and no `y`, one whose positives are X.

        Parameters
        ----------
        X : sparse matrix, array, data frame or Dask array of shape (n_samples, n_features)
        y : array of classes, or dense or sparse indicator matrix, optional
        sample_weight : array of shape (n_samples,), optional
            Counts: a weight of 3 is the row three times.
        false_alarms : matrix of shape (n_rows, n_features), optional
            Rows known to be negative for every label, whose scores are pushed down.
        """
        params = self._label_params()
        is_warm = self.warm_start and self.__sklearn_is_fitted__()
        data = prepare(X, y, sample_weight, params, false_alarms)
        self.model_ = fit_linear(data, params, starts=self.model_.warm_starts if is_warm else None)
        return self

    @property
    def l1_max_(self) -> float:
        """The least `l1` that zeroes every weight. In the ν form it takes a linear programme."""
        model = self.model_
        if isinstance(value := model.l1_max, LabelProblem):
            value = l1_max(value)
            self.model_ = replace(model, l1_max=value)
        if value is None and len(model.labels) == 1:
            raise AttributeError(
                "l1_max_ needs the positives, which a model file leaves out. "
                "Read it before saving, or fit again."
            )
        if value is None:
            raise AttributeError("l1_max_ differs between labels. Fit one alone to read its own.")
        return value
