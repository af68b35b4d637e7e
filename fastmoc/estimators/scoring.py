"""scikit-learn's scorers, applied to the models that a search fits."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.metrics import check_scoring

from fastmoc.errors import ParameterError, ParameterWarning, warn
from fastmoc.estimators.linear import LinearRareClassifier
from fastmoc.matrix import Matrix
from fastmoc.model.fitted import LinearModel
from fastmoc.training.search import METRICS, ModelScorer


def _takes(function: Callable[..., Any], name: str) -> bool:
    parameters = inspect.signature(function).parameters
    return name in parameters or any(each.kind is each.VAR_KEYWORD for each in parameters.values())


def as_model_scorer(scoring: Any, kind: type[LinearRareClassifier]) -> str | ModelScorer:
    """The name of a metric that needs only a ranking, or else a judge of whole models."""
    if not (scoring is None or isinstance(scoring, str) or callable(scoring)):
        raise ParameterError(f"scoring must be one scorer or its name, not {scoring!r}.", "scoring")
    if isinstance(scoring, str) and scoring in METRICS:
        return scoring
    scorer = check_scoring(kind(), scoring)
    # A scorer from `make_scorer` shows its metric and keywords only under these names.
    metric, keywords = getattr(scorer, "_score_func", scorer), getattr(scorer, "_kwargs", {})
    judges_one = metric is not scorer and "pos_label" in inspect.signature(metric).parameters
    judges_one &= keywords.get("pos_label") is None and "labels" not in keywords

    def score(model: LinearModel, rows: Matrix, y: Any, weights: np.ndarray) -> float:
        labels, y = model.labels, y.toarray() if sparse.issparse(y) else y
        if labels.kind == "binary" and judges_one:
            # Left to itself it would judge class 1, so the rare class is given that name.
            y, labels = (y == labels.names[0]) * 1, replace(labels, classes=np.arange(2), rare=1)
        elif labels.kind == "multilabel" and len(labels) == 2:
            # Two numbers would pass for two classes, and lose a column of the probabilities.
            labels = replace(labels, classes=np.eye(2, dtype=int))
        estimator = kind()
        estimator.model_ = replace(model, labels=labels, feature_names=None)
        if not np.ptp(weights):
            return scorer(estimator, rows.to_matrix(), y)
        if _takes(metric, "sample_weight"):
            return scorer(estimator, rows.to_matrix(), y, sample_weight=weights)
        message = "scoring takes no sample_weight, so all rows count alike. Let it take one."
        warn(ParameterWarning(message, "scoring"))
        return scorer(estimator, rows.to_matrix(), y)

    return score
