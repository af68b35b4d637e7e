"""What the linear classifiers share: weights, explanations, and labels that come and go."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastmoc.checks import check_number
from fastmoc.estimators.base import RareClassifier
from fastmoc.frames import check_names, column_names, is_frame
from fastmoc.model.linear import LinearScorer
from fastmoc.training.data import prepare_label
from fastmoc.training.fit import fit_linear
from fastmoc.training.params import MomentParams

_MAX_COEF_SIZE = 2**30


class LinearRareClassifier(RareClassifier[LinearScorer]):
    def _label_params(self) -> MomentParams:
        """The checked parameters with which this estimator fits a label."""
        raise NotImplementedError

    @property
    def coef_(self) -> np.ndarray:
        """Dense weights, a row for each label, built anew on each request."""
        model = self.model_
        shape, columns = (len(model.labels), model.n_features), model.scorer.whitener.columns
        if shape[0] > 1 and shape[0] * shape[1] > _MAX_COEF_SIZE:
            raise AttributeError(
                f"coef_ would hold {shape[0]:,} x {shape[1]:,} numbers. "
                "Use top_features(label=...) for one label at a time."
            )
        coef = np.zeros(shape)
        for label, row in enumerate(coef):
            row[columns.selector] = model.weights(label)
        return coef

    @property
    def intercept_(self) -> np.ndarray:
        """Each label's bias, with its threshold included."""
        return self.model_.intercepts()

    @property
    def C_(self) -> Any:
        """The cost of the fitted model."""
        return self._per_label(self.model_.reports.C)

    @property
    def margin_threshold_(self) -> Any:
        """b = 1 + m'w, the value of x'w on the positives' margin, for w pointing to them."""
        return self._per_label(1 + self.model_.scorer.offsets)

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
        model, rows, params = self.model_, self._checked_rows(X), self._label_params()
        params = replace(params, prior=params.prior if prior is None else prior)
        labels, order = model.labels.with_label(label)
        alone = replace(labels, classes=labels.classes[[order.argmax()]])
        data = prepare_label(rows, sample_weight, alone, model.background, false_alarms)
        if data.false_alarms is not None:
            check_names("false_alarms", column_names(false_alarms), "X", model.feature_names)
        self.model_ = model.joined(fit_linear(data, params, beside=model)).select(order, labels)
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
            One of `classes_`. For two classes it defaults to the rare one.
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
            One of `classes_`. For two classes it defaults to the rare one.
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
