"""scikit-learn's scorers as judges of a fold's model."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import get_config
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import check_scoring, get_scorer
from sklearn.utils.metadata_routing import get_routing_for_object

from fastmoc.data.errors import ParameterError, ParameterWarning, warn
from fastmoc.data.matrix import Matrix
from fastmoc.estimators.linear import LinearRareClassifier
from fastmoc.model.fitted import LinearModel
from fastmoc.training.search import METRICS, ModelScorer


def _assumes_class_one(scorer: Any) -> bool:
    """Whether it judges one class, and takes that to be 1 for want of a `pos_label`.

    A scorer has no public attribute for this, but it refuses a classifier that lacks the class.
    """
    if not isinstance(scorer, type(get_scorer("f1"))):
        return False
    unfitted = LogisticRegression()
    unfitted.classes_ = np.array([2, 3])
    try:
        if "pos_label=1" not in repr(scorer):
            scorer(unfitted, None, None)
    except (AttributeError, TypeError, ValueError) as error:
        return "pos_label=1 " in str(error)
    return False


def _declines_weights(scorer: Any) -> bool:
    if not (get_config()["enable_metadata_routing"] and hasattr(scorer, "set_score_request")):
        return False
    return get_routing_for_object(scorer).score.requests.get("sample_weight") is False


def as_model_scorer(scoring: Any, kind: type[LinearRareClassifier]) -> str | ModelScorer:
    """The name of a metric that needs only a ranking, or else a judge of whole models."""
    if not (scoring is None or isinstance(scoring, str) or callable(scoring)):
        raise ParameterError(f"scoring must be one scorer or its name, not {scoring!r}.", "scoring")
    if isinstance(scoring, str) and scoring in METRICS:
        return scoring
    scorer = check_scoring(kind(), scoring)
    judges_one = _assumes_class_one(scorer)
    is_unweighted = _declines_weights(scorer)

    def score(model: LinearModel, rows: Matrix, y: Any, weights: np.ndarray) -> float:
        labels = model.labels
        y = y.toarray() if sparse.issparse(y) else y
        if labels.kind == "binary" and judges_one:
            # Left to itself it would judge class 1, so the rare class is given that name.
            y = (y == labels.rare_class).astype(int)
            labels = replace(labels, classes=np.arange(2), rare=1)
        elif labels.kind == "multilabel" and len(labels) == 2:
            # Two numbers would pass for two classes, and lose a column of the probabilities.
            labels = replace(labels, classes=np.eye(2, dtype=int))
        estimator = kind()
        estimator.model_ = replace(model, labels=labels, feature_names=None)
        if is_unweighted or not np.ptp(weights):
            return scorer(estimator, rows.to_matrix(), y)
        try:
            return scorer(estimator, rows.to_matrix(), y, sample_weight=weights)
        except TypeError as error:
            if "'sample_weight'" not in str(error):
                raise
        message = "scoring takes no sample_weight, so all rows count alike. Let it take one."
        warn(ParameterWarning(message, "scoring"))
        return scorer(estimator, rows.to_matrix(), y)

    return score
