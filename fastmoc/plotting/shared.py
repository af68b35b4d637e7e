"""What several displays need: axes to draw on, and the model at a pipeline's end."""

from typing import Any

from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline


def axes_or_new(ax: Any) -> Any:
    if ax is not None:
        return ax
    try:
        import matplotlib.pyplot as plt
    except ImportError as error:
        raise ImportError(
            "Plotting needs Matplotlib. Install it, or fastmoc with its plot extra."
        ) from error
    _, ax = plt.subplots(layout="constrained")
    return ax


def last_step(estimator: BaseEstimator) -> BaseEstimator:
    while isinstance(estimator, Pipeline):
        estimator = estimator[-1]
    return estimator
