"""What the linear classifiers share: weights, explanations, and labels that come and go."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from fastmoc.compiled import read_only
from fastmoc.data.checks import check_number, in_form_of, is_frame
from fastmoc.estimators.base import RareClassifier
from fastmoc.model.linear import LinearScorer
from fastmoc.prepare.false_alarms import as_false_alarms
from fastmoc.prepare.inputs import prepare
from fastmoc.prepare.params import MomentParams, SvcParams
from fastmoc.prepare.training_set import TrainingSet
from fastmoc.training.search import CostSearch
from fastmoc.updates.add_label import Examples, add_label, remove_label

_MAX_COEF_SIZE = 2**30


class Plan(NamedTuple):
    """The data of a fit, and its parameters after any search.

    `found` has the attributes that the search leaves, once the fit has succeeded.
    """

    data: TrainingSet
    params: MomentParams | SvcParams
    search: CostSearch | None = None
    found: dict[str, Any] | None = None

    @property
    def c_multiples(self) -> np.ndarray | None:
        return None if self.search is None else self.search.c_multiples


class LinearRareClassifier(RareClassifier[LinearScorer]):
    n_nonzero: int | None

    def _label_params(self) -> MomentParams | SvcParams:
        """The checked parameters with which this estimator fits a label."""
        raise NotImplementedError

    def _plan(self, X: Any, y: Any, sample_weight: Any, false_alarms: Any, groups: Any) -> Plan:
        params = self._label_params()
        return Plan(prepare(X, y, sample_weight, params, false_alarms, groups), params)

    @property
    def penalty(self) -> str:
        """For `SelectFromModel`, which keeps every feature with a weight only under "l1"."""
        is_sparse = self.n_nonzero is not None or getattr(self, "l1", 0.0) > 0
        return "l1" if is_sparse else "l2"

    @property
    def coef_(self) -> np.ndarray:
        """Dense weights, a row for each label, built anew on each request."""
        model = self.model_
        shape = (len(model.labels), model.n_features)
        columns = model.scorer.whitener.columns
        if shape[0] > 1 and shape[0] * shape[1] > _MAX_COEF_SIZE:
            raise AttributeError(
                f"coef_ would hold {shape[0]:,} x {shape[1]:,} numbers. "
                "Use top_features(label=...) for one label at a time."
            )
        coef = np.zeros(shape)
        for label, row in enumerate(coef):
            row[columns.selector] = model.weights(label)
        return read_only(coef)

    @property
    def intercept_(self) -> np.ndarray:
        """Each label's bias, with its threshold included."""
        return read_only(self.model_.intercepts())

    @property
    def C_(self) -> Any:
        """The cost of the fitted model."""
        return self._per_label(self.model_.reports.C)

    @property
    def margin_threshold_(self) -> Any:
        """b = 1 + m'w, the value of x'w on the positives' margin, for w pointing to them."""
        sides = [-1 if each.is_complement else 1 for each in self.model_.calibrations]
        return self._per_label(self.model_.scorer.offsets + sides)

    def add_label(
        self,
        X: Any,
        label: Any = None,
        sample_weight: ArrayLike | None = None,
        *,
        prior: float | None = None,
        false_alarms: Any = None,
        replace: bool = False,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Add a label from its positives alone, leaving the other labels exactly as they are.

        A multiclass model gains a class. Any other gains a last column; a two-class model thus
        becomes one of two labels, the first of them its rare class. The label is cut by the
        estimator's threshold parameters. A model that was stored needs ``keep_rows=True`` for this.

        Parameters
        ----------
        X : matrix of shape (n_positives, n_features)
            The label's positives.
        label : class or name, default=None
            Its name. By default the next integer.
        sample_weight : array of shape (n_positives,), default=None
            Counts: a weight of 3 is the row three times.
        prior : float, default=None
            The label's share of all rows. By default it is estimated, except for a class of a
            multiclass model, whose rows are counted.
        false_alarms : matrix of shape (n_rows, n_features), default=None
            Rows known not to have the label, whose scores are pushed down.
        replace : bool, default=False
            If the model has a label of that name, fit it anew in its place. It keeps its prior,
            class weights and threshold rule and, in `RareSVC`, the negatives that shaped it.
        groups : array of shape (n_positives,), default=None
            Rows that share a source, as in `fit`.

        Returns
        -------
        self
            This estimator.
        """
        rows = self._checked_rows(X)
        if self.model_.background.sampled is None:
            raise ValueError(
                "add_label needs the background's sample of raw rows to set a threshold, and this "
                "model has none. A stored model has one only if it was fitted with "
                "keep_rows=True, and with a sample_size above 0. Fit it again in that way."
            )
        if replace and label is None:
            raise ValueError("replace=True needs the label that it replaces. Pass label.")
        model = self.model_
        alarms = as_false_alarms(false_alarms, rows, model.background, model.feature_names)
        params = dataclasses.replace(self._label_params(), prior=prior, class_weight=None)
        examples = Examples(rows, sample_weight, groups, alarms)
        with self._lock():
            self.model_ = add_label(self.model_, label, replace, examples, params)
        return self

    def remove_label(self, label: Any) -> Self:
        """Remove a label or a class, leaving the other labels exactly as they are.

        Parameters
        ----------
        label : class or name
            One of `classes_` or `label_names_`.

        Returns
        -------
        self
            This estimator, whose later columns have each moved one to the left.
        """
        with self._lock():
            self.model_ = remove_label(self.model_, label)
        return self

    def top_features(
        self, n: int = 10, *, label: Any = None, feature_names: Sequence[str] | None = None
    ) -> list[tuple[Any, float]]:
        """List the features that speak most for a label.

        Parameters
        ----------
        n : int, default=10
            The most features to list.
        label : class or name, default=None
            One of `classes_` or `label_names_`. For two classes it defaults to the rare one.
        feature_names : sequence of str, default=None
            A name for each column. By default those of the training data or the background, and
            without any, a feature is given by its column number.

        Returns
        -------
        list of (feature, weight)
            The largest weight comes first.
        """
        check_number("n", n, 1, whole=True)
        return self.model_.top_features(n, label, feature_names)

    def explain(
        self, x: Any, n: int = 10, *, label: Any = None, feature_names: Sequence[str] | None = None
    ) -> list[tuple[Any, float]]:
        """List the features that move one row's score most.

        Parameters
        ----------
        x : matrix of shape (1, n_features), or array of shape (n_features,)
            The row.
        n : int, default=10
            The most features to list.
        label : class or name, default=None
            One of `classes_` or `label_names_`. For two classes it defaults to the rare one.
        feature_names : sequence of str, default=None
            A name for each column, as in `top_features`.

        Returns
        -------
        list of (feature, value times weight)
            Positive parts speak for the label, and negative ones against it.
        """
        check_number("n", n, 1, whole=True)
        if not is_frame(x) and np.ndim(x) == 1:
            x = x.to_frame().T if hasattr(x, "iloc") else np.reshape(x, (1, -1))
        row = self._checked_rows(x)
        if len(row) != 1:
            raise ValueError(f"explain takes one row, not {len(row)}. Pass X[[i]].")
        return self.model_.explain(row, n, label, feature_names)

    def contributions(self, X: Any, label: Any = None) -> Any:
        """Give each entry's part in its row's score, which is its value times its weight.

        Parameters
        ----------
        X : sparse matrix, array or data frame of shape (n_samples, n_features)
            The rows.
        label : class or name, default=None
            One of `classes_` or `label_names_`. For two classes it defaults to the rare one.

        Returns
        -------
        sparse matrix, array or data frame of shape (n_samples, n_features)
            It has the form of X. Positive parts speak for the label, and negative ones against it.
        """
        return in_form_of(X, self.model_.contributions(self._checked_rows(X), label))
