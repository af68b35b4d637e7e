"""What a fitted linear moment classifier shows of itself: weights and explanations."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastmoc.background.background import Background
from fastmoc.checks import check_number
from fastmoc.estimators.base import RareClassifier, name_some
from fastmoc.rows import Rows
from fastmoc.solvers.linear import LinearModel

_MAX_COEF_SIZE = 2**30
_LABELS_PER_BATCH = 16


class LinearRareClassifier(RareClassifier):
    """A subclass's `fit` sets `_linear` and `background_`."""

    _linear: LinearModel
    background_: Background

    def __dir__(self) -> list[str]:
        # scikit-learn's `dir` and HTML repr read every attribute, and these are costly to build.
        return [name for name in object.__dir__(self) if name not in ("coef_", "l1_max_")]

    def _margins(self, rows: Rows) -> np.ndarray:
        return self._linear.margins(self._linear.precision.columns.select(rows))

    @property
    def coef_(self) -> np.ndarray:
        """Dense weights, a row for each label, built anew on each request."""
        self._check_fitted()
        model, columns = self._linear, self._linear.precision.columns
        if len(model) > 1 and len(model) * columns.width > _MAX_COEF_SIZE:
            raise AttributeError(
                f"coef_ would hold {len(model):,} x {columns.width:,} numbers. "
                "Use top_features(label=...) for one label at a time."
            )
        coef, gains = np.zeros((len(model), columns.width)), self._gains
        kept = columns.selector
        for first in range(0, len(model), _LABELS_PER_BATCH):
            labels = slice(first, first + _LABELS_PER_BATCH)
            # Adding zero turns -0.0 into 0.0.
            coef[labels, kept] = (model.weights(labels.start, labels.stop) * gains[labels]).T + 0.0
        return coef

    @property
    def intercept_(self) -> np.ndarray:
        """Each label's bias, with its threshold included."""
        self._check_fitted()
        return -self._gains * (self._linear.offsets + self._cuts)

    @property
    def margin_threshold_(self) -> Any:
        """b = 1 + m'w, the value of x'w on the positives' margin, for w pointing to them."""
        self._check_fitted()
        return self._per_label(1 + self._linear.offsets)

    def _label_weights(self, label: Any) -> np.ndarray:
        """One label's weights over the slots, as `coef_` has them but positive for the label."""
        self._check_fitted()
        scheme = self._scheme
        if label is None and scheme.kind == "binary":
            label = scheme.labels[0]
        if label not in (names := scheme.classes.tolist()):
            raise ValueError(f"label must be one of {name_some(scheme.classes)}, not {label!r}.")
        if scheme.kind == "binary":
            sign = 1.0 if names.index(label) == scheme.rare else -1.0
            return self._linear.weights(0, 1).ravel() * sign
        number = names.index(label)
        return self._linear.weights(number, number + 1).ravel() * self._gains[number]

    def _named(
        self, slots: np.ndarray, values: np.ndarray, feature_names: Sequence[str] | None
    ) -> list[tuple[Any, float]]:
        names = getattr(self, "feature_names_in_", self.background_.feature_names)
        names = names if feature_names is None else np.asarray(feature_names)
        if names is not None and len(names) != self.n_features_in_:
            raise ValueError(f"Give {self.n_features_in_} feature_names, not {len(names)}.")
        ids = self._linear.precision.columns.ids[slots]
        return list(
            zip((ids if names is None else names[ids]).tolist(), values.tolist(), strict=True)
        )

    def top_features(
        self, n: int = 10, *, label: Any = None, feature_names: Sequence[str] | None = None
    ) -> list[tuple[Any, float]]:
        """The `n` features that speak most for a label, as (feature, weight), largest first.

        `label` is one of `classes_`; for two classes it defaults to the rare one. A feature is
        given by name where `feature_names`, the training data or the background has names, and
        otherwise by column number.
        """
        check_number("n", n, 1, whole=True)
        weights = self._label_weights(label)
        slots = np.flatnonzero(weights > 0)
        slots = slots[np.argsort(-weights[slots], kind="stable")[:n]]
        return self._named(slots, weights[slots], feature_names)

    def explain(
        self, x: Any, n: int = 10, *, label: Any = None, feature_names: Sequence[str] | None = None
    ) -> list[tuple[Any, float]]:
        """The `n` features that move one row's score most, as (feature, value times weight).

        Positive parts speak for the label and negative ones against it. `label` and
        `feature_names` are as in `top_features`.
        """
        check_number("n", n, 1, whole=True)
        if getattr(x, "ndim", 2) == 1 or (isinstance(x, list) and np.ndim(x) == 1):
            x = x.to_frame().T if hasattr(x, "to_frame") else np.reshape(x, (1, -1))
        row = self._checked_rows(x)
        if len(row) != 1:
            raise ValueError(f"explain takes one row, not {len(row)}. Pass X[[i]].")
        row = self._linear.precision.columns.select(row)
        parts = row.data * self._label_weights(label)[row.indices]
        order = np.argsort(-np.abs(parts), kind="stable")[: min(n, np.count_nonzero(parts))]
        return self._named(row.indices[order], parts[order], feature_names)
