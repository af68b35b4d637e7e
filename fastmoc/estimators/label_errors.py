"""`find_label_errors`."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.pipeline import Pipeline

from fastmoc.data.checks import check_number, refuse_dask
from fastmoc.estimators.linear import LinearRareClassifier
from fastmoc.training.label_errors import find_errors


def find_label_errors(
    estimator: Any, X: Any, y: Any, n: int = 100, *, groups: ArrayLike | None = None
) -> dict[str, np.ndarray]:
    """List the likeliest mistakes in `y`, worst first, from one fit.

    Each row is judged by the score that it had when it was held out. The rows are suspects for a
    person to check, and nothing is changed. Leave your test rows out: correcting only those that
    a model gets wrong flatters it. The order allows for each label's rarity, since a rare label has
    a low probability even on many of its true rows.

    Parameters
    ----------
    estimator : RareSVC, MomentClassifier or MomentClassifierCV, or a pipeline that ends in one
        A clone of it is fitted.
    X : matrix of shape (n_samples, n_features), or what the pipeline takes
        The rows.
    y : array of classes, or indicator matrix of shape (n_samples, n_labels)
        Their labels.
    n : int, default=100
        The most suspects to list. There are fewer if the model agrees with the rest.
    groups : array of shape (n_samples,), default=None
        Rows that share a source, which are held out together.

    Returns
    -------
    dict of arrays
        For each suspect: its "row", a "label", the "probability" that the row has that label, and
        what `y` has "given" it, which is its class or that label's 0 or 1. The model has
        "suggested" another in its place. Of two classes the label is the rare one, and of more it
        is the likeliest.

    Examples
    --------
    >>> from fastmoc import RareSVC, datasets, find_label_errors
    >>> X, y = datasets.make_corpus(4000, 2000, prior=0.05)
    >>> sorted(find_label_errors(RareSVC(), X, y))
    ['given', 'label', 'probability', 'row', 'suggested']
    """
    check_number("n", n, 1, whole=True)
    refuse_dask(X)
    if y is None:
        raise ValueError("y is None, so there are no labels to check. Pass the labels of X.")
    steps = list[Pipeline]()
    last = clone(estimator)
    while isinstance(last, Pipeline):
        if len(last) > 1:
            steps.append(last[:-1])
        last = last[-1]
    if not isinstance(last, LinearRareClassifier):
        raise TypeError(
            "estimator must be a RareSVC or a MomentClassifier, or a pipeline that ends in one, "
            f"not a {type(last).__name__}. For a curved boundary, put Nystroem before RareSVC."
        )
    for step in steps:
        X = step.fit_transform(X, y)
    plan = last.set_params(keep_rows=False)._plan(X, y, None, None, groups)
    return find_errors(plan.data, plan.params, plan.c_multiples, n)
