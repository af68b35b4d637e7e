"""`MomentClassifier`."""

from dataclasses import replace
from operator import itemgetter
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastmoc.background.background import Background
from fastmoc.background.blocks import MemorySource, out_of_core
from fastmoc.background.summary import summarise
from fastmoc.checks import as_rows, as_seed, as_weights, check_number, column_names
from fastmoc.estimators.linear import LinearRareClassifier
from fastmoc.estimators.reporting import warn_of_outcomes
from fastmoc.parallel import count_threads
from fastmoc.rows import Rows
from fastmoc.solvers.dual import Stopping
from fastmoc.solvers.forms import Form, l1_max
from fastmoc.solvers.linear import LinearModel
from fastmoc.solvers.solution import Solution
from fastmoc.training.condense import condense
from fastmoc.training.fit import fit_labels
from fastmoc.training.label import Label
from fastmoc.training.targets import positives_only, read_targets
from fastmoc.training.trainer import Recipe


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

    _starts: list[Solution] | None
    # The positives wait here until l1_max_ is read, and then give way to its value.
    _l1_max: tuple[Label, Form] | float | None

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

    def _tunable(self) -> dict[str, Any]:
        """The parameters that `MomentClassifierCV` chooses."""
        return {"nu": self.nu, "ridge": self.ridge, "hard_negatives": self.hard_negatives}

    def _recipe(self, tunable: dict[str, Any] | None = None) -> Recipe:
        """Check the parameters, and gather those that training reads."""
        nu, ridge, multiple = itemgetter("nu", "ridge", "hard_negatives")(
            tunable or self._tunable()
        )
        check_number("nu", nu, 0, 1, "(]")
        by_evidence = isinstance(self.C, str) and self.C == "evidence"
        if self.C is not None and not by_evidence:
            check_number("C (unless None or 'evidence')", self.C, 0, ends="(]")
        for name, value in (("l1", self.l1), ("ridge", ridge), ("hard_negatives", multiple)):
            check_number(name, value, 0)
        check_number("tol", self.tol, 0, 1)
        check_number("rank", self.rank, 0, whole=True)
        check_number("max_iter", self.max_iter, 1, whole=True)
        if self.n_nonzero is not None:
            check_number("n_nonzero", self.n_nonzero, 1, whole=True)
            if self.l1:
                raise ValueError("l1 and n_nonzero both set the sparsity. Use one of them.")
        if not isinstance(self.background, Background | None):
            raise ValueError("background must be a Background. Use Background.from_data(X).")
        stopping = Stopping(self.tol, self.max_iter, as_seed(self.random_state))
        cost = None if self.C is None or by_evidence else float(self.C)
        form = Form(nu, cost, self.l1, self.n_nonzero, stopping)
        return Recipe(form, ridge, multiple, self.prior, by_evidence)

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
        recipe, rule, n_threads = self._recipe(), self._rule(), count_threads(self.n_jobs)
        names, background, kept = column_names(X), self.background, None
        if (stream := out_of_core(X, sample_weight, y)) is not None:
            rank = self.rank if background is None else None
            kept = condense(stream, self.pos_label, rank, recipe.form.stopping.seed)
            rows, weights, targets = kept.rows, kept.weights, kept.targets
            background = background if kept.summary is None else Background._of(kept.summary)
        else:
            rows = as_rows(X, n_threads=n_threads)
            weights = as_weights(sample_weight, len(rows))
            targets = read_targets(y, weights, self.pos_label, background is not None)
        self._check_rule_fits(rule, targets.scheme)
        if background is None:
            source = MemorySource(rows, targets.background_weights(weights), n_threads)
            summary = summarise(source, self.rank, recipe.form.stopping.seed, trust_pilot=True)
            background = Background._of(summary, names)
        background._check_fits("X", rows.width, names)

        starts = self.__dict__.get("_starts") if self.warm_start else None
        alarms = _checked_alarms(false_alarms, background)
        fitted = fit_labels(
            background._summary, rows, weights, targets, recipe,
            false_alarms=alarms, starts=starts, n_threads=n_threads,
        )  # fmt: skip
        warn_of_outcomes(fitted, targets.scheme)
        profiles = fitted.profiles if kept is None else kept.coarsened(fitted.profiles)
        self._set_labels(targets.scheme, profiles, rule)
        self._set_input(rows.width, names)
        self.background_, self._linear, self._starts = background, fitted.model, fitted.starts
        self._set_reports(fitted.gaps, fitted.n_iters, fitted.costs)
        self._l1_max = fitted.only_label
        return self

    def _set_reports(self, *reports: np.ndarray) -> None:
        self.dual_gap_, self.n_iter_, self.C_ = map(self._per_label, reports)

    @property
    def l1_max_(self) -> float:
        """The least `l1` that zeroes every weight. In the ν form it takes a linear programme."""
        self._check_fitted()
        if self._l1_max is None and len(self._cuts) == 1:
            raise AttributeError(
                "l1_max_ needs the positives, which a model file leaves out. "
                "Read it before saving, or fit again."
            )
        if self._l1_max is None:
            raise AttributeError("l1_max_ differs between labels. Fit one alone to read its own.")
        if isinstance(self._l1_max, tuple):
            label, form = self._l1_max
            self._l1_max = l1_max(self._linear.precision, label.rows, label.weights, form)
        return self._l1_max

    def add_label(
        self,
        X: Any,
        label: Any = None,
        sample_weight: ArrayLike | None = None,
        *,
        prior: float | None = None,
        false_alarms: Any = None,
    ) -> Self:
        """Add a label from its positives X alone, leaving the other labels as they are.

        A multiclass model gains a class. Any other gains a last column; a two-class model thus
        becomes one of two labels, the first of them its rare class.

        Parameters
        ----------
        X : matrix of shape (n_positives, n_features)
        label : optional
            Its name in `classes_`. By default the next integer.
        sample_weight, false_alarms
            As in `fit`.
        prior : float, optional
            The label's share of all rows. Give it if X is only some of its rows.
        """
        rows = self._checked_rows(X)
        weights, recipe = as_weights(sample_weight, len(rows)), self._recipe()
        if prior is not None:
            check_number("prior", prior, 0, 1, "()")
        scheme, order = self._scheme.with_label(label)
        targets = positives_only(weights, None)
        fitted = fit_labels(
            self.background_._summary, rows, weights, targets,
            replace(recipe, ridge=self._linear.precision.ridge, prior=prior or self.prior),
            false_alarms=_checked_alarms(false_alarms, self.background_),
            precision=self._linear.precision,
        )  # fmt: skip
        warn_of_outcomes(fitted, replace(scheme, classes=scheme.classes[[order.argmax()]]))
        reports = zip(
            (self.dual_gap_, self.n_iter_, self.C_),
            (fitted.gaps, fitted.n_iters, fitted.costs),
            strict=True,
        )
        profiles = self._profiles + fitted.profiles
        self._set_labels(scheme, [profiles[i] for i in order], self._rule())
        model = LinearModel.join([self._linear, fitted.model])
        self._linear = model if order[-1] == len(order) - 1 else model.take(order)
        self._set_reports(*(np.append(old, new)[order] for old, new in reports))
        self._starts, self._l1_max = None, None
        return self


def _checked_alarms(false_alarms: Any, background: Background) -> Rows | None:
    if false_alarms is None:
        return None
    rows = as_rows(false_alarms, "false_alarms", allow_empty=True)
    background._check_fits("false_alarms", rows.width, column_names(false_alarms))
    return rows if len(rows) else None
