"""`RareSVC`."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.metaestimators import available_if

from fastmoc.background.background import Background
from fastmoc.data.checks import as_rows, as_weights, column_names, has_grown_from, refuse_dask
from fastmoc.estimators.base import check_columns
from fastmoc.estimators.linear import LinearRareClassifier, Plan
from fastmoc.estimators.scoring import as_model_scorer
from fastmoc.model.fitted import LinearModel
from fastmoc.model.history import KeptRows, hash_groups
from fastmoc.model.saved import SVC_FIELDS
from fastmoc.prepare.inputs import prepare
from fastmoc.prepare.params import SvcParams
from fastmoc.training.loop import fit_linear
from fastmoc.training.search import C_MULTIPLES, CostSearch, make_folds, search_svc
from fastmoc.updates.partial_fit import Update


class RareSVC(LinearRareClassifier):
    """A linear SVM for rare classes, which needs no tuning.

    It meets most negatives only through their mean and covariance, and the few that resemble the
    positives one by one. Given a background, it also learns from positives alone.

    Parameters
    ----------
    C : float, "auto" or "cv", default="auto"
        The cost of a row on the wrong side. Clean labels suit a larger one, and noisy labels a
        smaller. "auto" gives each label 0.02 to 2.56, by the log-loss of its held-out rows. "cv"
        tries from half to four times that by cross-validation.
    level : float in [0, 1) or "auto", default="auto"
        Negatives are pushed down to this score, where the average row scores 0 and positives are
        pushed up to 1. A lower level favours the top of the ranking, and takes longer. "auto"
        chooses it for each label, from 0.04 to 0.33, by how hard its negatives push back.
    ridge : float, default=200.0
        Adds ``ridge * trace / n_samples`` to the diagonal of the negatives' covariance. A column in
        far larger units than the others is treated as if it had been scaled down first.
    rank : int or "auto", default="auto"
        The number of factors in that covariance, where `fit` builds the background. "auto" is 16,
        but 0 for wide, sparse data such as text, where factors add time and no precision.
    background : Background, default=None
        A summary of the negatives to use as it is. `fit` then needs only positives, and any
        negatives that it is given are the ones met one by one.
    prune : float in [0, 1) or "auto", default="auto"
        Drop each label's smallest weights, up to this share of its penalty. "auto" is 0.02 for
        sparse data with 200 labels or more, and otherwise 0, which keeps every weight. This
        shrinks the model and its file. `coef_` stays dense, since it includes the mean's part.
    n_nonzero : int, default=None
        Keep at most this many features a label, in place of `prune`. A near-copy of a chosen column
        is taken only when no other column is left.
    threshold : "f1", "margin" or float, default=None
        Cut for the best F1, at a score of 1, or at this probability. By default the cut is at a
        probability of one half.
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
    scoring : str or callable, default="average_precision"
        What ``C="cv"`` maximises. "average_precision" and "roc_auc" choose for each label apart.
        Any other scikit-learn scorer is slower, and chooses one multiple of "auto" for all.
    cv : int, splitter or iterable of (train, test), default=3
        The folds of ``C="cv"``. An integer gives shuffled folds, stratified where `y` has classes.
    sample_size : int, default=4096
        How many raw rows the background keeps in memory, to calibrate labels that are added later.
    keep_rows : bool, default=False
        Whether the model keeps the raw rows that `partial_fit` needs: its positives, the negatives
        that resemble them, and a sample of the rest. Its file or pickle then holds them too, and
        only then can a loaded model serve `add_label`.
    tol : float, default=0.05
        Stop at this duality gap over all rows. It is relative to twice the gain over zero weights,
        or to the objective if that is less.
    max_iter : int, default=10000
        The most passes in one solve, over the positives and the negatives that resemble them.
    n_jobs : int, default=None
        The number of threads, or of the workers of `joblib.parallel_config`. The model does not
        depend on it.
    random_state : int, generator or None, default=0
        Seeds the background, the solver's order and the folds.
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
    C_, level_ : float, or array of shape (n_labels,)
        The cost and the level that were used.
    dual_gap_ : float, or array of shape (n_labels,)
        The duality gap over all rows, on the scale of `tol`.
    cv_results_ : dict of arrays
        With ``C="cv"``, each candidate's "C" and "mean_test_score". Many labels have a row each.
    prior_ : float, or array of shape (n_labels,)
        The share of positives that the probabilities assume: given, counted or estimated.
    background_ : Background
        The background that was given or built.

    See Also
    --------
    MomentClassifier : Faster still, and less precise at the top of the ranking.

    Examples
    --------
    >>> from fastmoc import RareSVC, datasets
    >>> X, y = datasets.make_corpus(4000, 2000, prior=0.05)
    >>> model = RareSVC(max_fpr=0.01).fit(X[:3000], y[:3000])
    >>> model.predict_proba(X[3000:]).shape
    (1000, 2)
    """

    _fields = SVC_FIELDS

    def __init__(
        self,
        *,
        C: float | str = "auto",
        level: float | str = "auto",
        ridge: float = 200.0,
        rank: int | str = "auto",
        background: Background | None = None,
        prune: float | str = "auto",
        n_nonzero: int | None = None,
        threshold: str | float | None = None,
        max_fpr: float | None = None,
        min_recall: float | None = None,
        min_precision: float | None = None,
        prior: float | None = None,
        pos_label: Any = None,
        class_weight: Any = None,
        scoring: str | Callable[..., float] = "average_precision",
        cv: Any = 3,
        sample_size: int = 4096,
        keep_rows: bool = False,
        tol: float = 0.05,
        max_iter: int = 10_000,
        n_jobs: int | None = None,
        random_state: Any = 0,
        verbose: int = 0,
    ) -> None:
        self.C = C
        self.level = level
        self.ridge = ridge
        self.rank = rank
        self.background = background
        self.prune = prune
        self.n_nonzero = n_nonzero
        self.threshold = threshold
        self.max_fpr = max_fpr
        self.min_recall = min_recall
        self.min_precision = min_precision
        self.prior = prior
        self.pos_label = pos_label
        self.class_weight = class_weight
        self.scoring = scoring
        self.cv = cv
        self.sample_size = sample_size
        self.keep_rows = keep_rows
        self.tol = tol
        self.max_iter = max_iter
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def _label_params(self) -> SvcParams:
        return self._params(SvcParams)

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
            Further rows that are known to be negative for every label.
        groups : array of shape (n_samples,), default=None
            Rows that share a source, such as a document or a customer. They are held out together,
            so that thresholds and probabilities hold for new sources.

        Returns
        -------
        RareSVC
            This estimator, fitted.
        """
        plan = self._plan(X, y, sample_weight, false_alarms, groups)
        model = fit_linear(plan.data, plan.params, c_multiples=plan.c_multiples)
        self._set_fitted(model, plan.search)
        return self

    def _plan(self, X: Any, y: Any, sample_weight: Any, false_alarms: Any, groups: Any) -> Plan:
        params = self._label_params()
        scoring = as_model_scorer(self.scoring, RareSVC)
        data = prepare(X, y, sample_weight, params, false_alarms, groups)
        if params.C != "cv":
            return Plan(data, params)
        search = search_svc(data, make_folds(data, params, self.cv), params, scoring)
        return Plan(data, params, search)

    def _set_fitted(self, model: LinearModel, search: CostSearch | None) -> None:
        self.model_ = model
        self.__dict__.pop("cv_results_", None)
        if search is not None:
            costs = np.outer(model.reports.C / search.c_multiples, C_MULTIPLES)
            labels = 0 if model.labels.kind == "binary" else slice(None)
            self.cv_results_ = {"C": costs[labels], "mean_test_score": search.scores[labels]}

    def __getattr__(self, name: str) -> Any:
        if name == "partial_fit":  # The message of `available_if` names no remedy.
            raise AttributeError(
                "partial_fit needs some of the earlier rows. Set keep_rows=True before the first "
                "fit."
            )
        return object.__getattribute__(self, name)

    @available_if(lambda self: self.keep_rows)
    def partial_fit(
        self,
        X: Any,
        y: Any,
        classes: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        *,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Learn from more rows, nearly as if they had been in one fit with all the earlier ones.

        It needs ``keep_rows=True``, and may come first or follow `fit`. A batch may bring new
        labels, or have no positives. If it is refused, the model stays as it was.

        Parameters
        ----------
        X : sparse matrix, array or data frame of shape (n_samples, n_features)
            The new rows alone. Those of a `TextVectorizer` may have the further columns that its
            own `partial_fit` has added.
        y : array of classes, or indicator matrix of shape (n_samples, n_labels)
            Named columns are matched by name, and no row has a label whose column is absent.
            Columns without names are the model's labels in order, and then any new ones. After
            `remove_label`, as many as it had before need names.
        classes : array, default=None
            All the classes, if the model is to list some before they have rows. For an indicator
            matrix without names, the label of each column.
        sample_weight : array of shape (n_samples,), default=None
            Counts, on the scale of the earlier rows' weights.
        groups : array of shape (n_samples,), default=None
            Rows that share a source, as in `fit`. A group may span batches.

        Returns
        -------
        RareSVC
            This estimator.
        """
        params = self._label_params()
        refuse_dask(X)
        with self._lock():
            old = self.model_ if self.__sklearn_is_fitted__() else None
            rows = as_rows(X, allow_empty=old is not None)
            names = column_names(X)
            if old is None:
                if params.background is not None:
                    params.background.check_matches("X", rows.width, names)
            elif not has_grown_from(X, old.n_features):
                check_columns(self, X, rows.width)
                old.background.check_matches("X", rows.width, names)
            weights = as_weights(sample_weight, len(rows), allow_zero=True)
            batch = KeptRows.of(rows, weights, groups=hash_groups(groups, len(rows)))
            update = Update.of(old, batch, y, classes, params, names)
            if update is not None:
                search = self._search_update(update) if update.needs_search else None
                self._set_fitted(update.run(search.c_multiples if search else None), search)
        return self

    def _search_update(self, update: Update) -> CostSearch | None:
        data = update.training_set()
        if not data.targets.n_used:
            return None
        folds = make_folds(data, update.params, self.cv)
        return search_svc(data, folds, update.params, as_model_scorer(self.scoring, RareSVC))

    @property
    def level_(self) -> Any:
        """The score down to which negatives were pushed."""
        return self._per_label(self.model_.reports.level)
