"""How good each row's top labels are, as extreme classification measures it.

No function makes a dense array of rows by labels.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from fastmoc.data.checks import as_labels, as_rows, check_number, is_frame
from fastmoc.data.errors import name_some
from fastmoc.model.ranking import TopLabels

__all__ = ["ndcg_at_k", "precision_at_k", "propensities", "recall_at_k"]


def _as_indicators(y: Any, name: str) -> sparse.csr_array:
    if not (sparse.issparse(y) or is_frame(y)) and as_labels(y).ndim != 2:
        raise ValueError(
            f"{name} must be an indicator matrix, with a column for each label. Make one with "
            "LabelBinarizer or MultiLabelBinarizer."
        )
    Y = sparse.csr_array(as_rows(y, name).to_matrix(), copy=True)
    Y.eliminate_zeros()
    if (Y.data != 1).any():
        raise ValueError(
            f"{name} must hold only 0 and 1, not {name_some(Y.data[Y.data != 1][:1])}."
        )
    return Y


def _label_columns(labels: np.ndarray, y_true: Any, width: int) -> np.ndarray:
    """The column of each label, and -1 for an empty place."""
    if labels.dtype.kind not in "iu":
        names = getattr(y_true, "column_names", getattr(y_true, "columns", range(width)))
        columns = {None: -1} | {name: column for column, name in enumerate(names)}
        unknown = set(labels.ravel().tolist()) - columns.keys()
        if unknown:
            raise ValueError(
                f"labels has {name_some(unknown)}, which is no column of y_true. Give the labels "
                "as column numbers, or y_true as a data frame with those names."
            )
        return np.vectorize(columns.get, [np.int64])(labels)
    if not -1 <= labels.min() <= labels.max() < width:
        raise ValueError(
            f"labels must be columns of y_true, from 0 to {width - 1}, or -1 for an empty place."
        )
    return labels.astype(np.int64)


def _inverse_propensities(given: ArrayLike, n_labels: int) -> np.ndarray:
    chances = np.asarray(given, np.float64)
    if chances.shape != (n_labels,) or not (np.isfinite(chances) & (chances > 0)).all():
        raise ValueError(
            f"propensities must be {n_labels} numbers above zero, one for each label. Use "
            "propensities(y) of the training labels."
        )
    return 1 / chances


def _top_labels(
    y_true: Any, labels: ArrayLike, k: int | None, chances: ArrayLike | None
) -> TopLabels:
    Y = _as_indicators(y_true, "y_true")
    labels = np.asarray(labels)
    if labels.ndim != 2 or len(labels) != Y.shape[0] or not labels.size:
        raise ValueError(
            f"labels has shape {labels.shape}. Give the first result of predict_top_k, with a row "
            f"for each of y_true's {Y.shape[0]}."
        )
    if k is not None:
        check_number("k", k, 1, whole=True)
        # Fewer than k places will do if they can hold every label that occurs.
        n_distinct = len(set(labels.ravel().tolist()) - {None, -1})
        if labels.shape[1] < min(k, n_distinct):
            raise ValueError(f"labels has {labels.shape[1]} a row. Call predict_top_k with k={k}.")
    top = _label_columns(labels[:, :k], y_true, Y.shape[1])
    rising = np.sort(top, axis=1)
    is_repeat = (rising[:, 1:] == rising[:, :-1]) & (rising[:, 1:] >= 0)
    if is_repeat.any():
        raise ValueError("A row of labels has the same label twice. List each once.")
    weights = None if chances is None else _inverse_propensities(chances, Y.shape[1])
    return TopLabels.of(Y, top, k or top.shape[1], weights)


def precision_at_k(
    y_true: Any, labels: ArrayLike, k: int | None = None, *, propensities: ArrayLike | None = None
) -> float:
    """The share of the first `k` places that hold a true label. An empty place is a miss.

    Parameters
    ----------
    y_true : sparse matrix, array or data frame of shape (n_samples, n_labels)
        The true labels, as 0 and 1.
    labels : array of shape (n_samples, n_places)
        Each row's labels from `predict_top_k`, as column numbers or as a data frame's names.
    k : int, default=None
        The number of places to count. By default, all.
    propensities : array of shape (n_labels,), default=None
        A true label then counts as one over its propensity, and the result is a share of the best
        that any ranking could reach.

    Returns
    -------
    float
        The mean over the rows.

    Examples
    --------
    >>> from fastmoc.metrics import precision_at_k
    >>> precision_at_k([[1, 0, 1], [0, 1, 0]], [[2, 0], [0, 1]])
    0.75
    """
    return _top_labels(y_true, labels, k, propensities).precision()


def recall_at_k(
    y_true: Any, labels: ArrayLike, k: int | None = None, *, propensities: ArrayLike | None = None
) -> float:
    """The share of a row's true labels that are in its first `k` places.

    Parameters
    ----------
    y_true : sparse matrix, array or data frame of shape (n_samples, n_labels)
        The true labels, as 0 and 1. A row without any scores 0.
    labels : array of shape (n_samples, n_places)
        As in `precision_at_k`.
    k : int, default=None
        The number of places to count. By default, all.
    propensities : array of shape (n_labels,), default=None
        As in `precision_at_k`.

    Returns
    -------
    float
        The mean over the rows.
    """
    return _top_labels(y_true, labels, k, propensities).recall()


def ndcg_at_k(
    y_true: Any, labels: ArrayLike, k: int | None = None, *, propensities: ArrayLike | None = None
) -> float:
    """The normalised discounted cumulative gain, in which place i counts 1 / log2(i + 1).

    Parameters
    ----------
    y_true : sparse matrix, array or data frame of shape (n_samples, n_labels)
        The true labels, as 0 and 1. A row without any scores 0.
    labels : array of shape (n_samples, n_places)
        As in `precision_at_k`.
    k : int, default=None
        The number of places to count. By default, all.
    propensities : array of shape (n_labels,), default=None
        As in `precision_at_k`.

    Returns
    -------
    float
        The mean over the rows.
    """
    return _top_labels(y_true, labels, k, propensities).ndcg()


def propensities(y: Any, *, a: float = 0.55, b: float = 1.5) -> np.ndarray:
    """Estimate how often each label is given where it applies, which is seldom for rare ones.

    This is the model of Jain, Prabhu and Varma (KDD 2016). A label with m of n rows has the
    propensity 1 / (1 + (ln n − 1) ((b + 1) / (m + b))^a).

    Parameters
    ----------
    y : sparse matrix, array or data frame of shape (n_samples, n_labels)
        The training labels, as 0 and 1.
    a : float, default=0.55
        The model's A.
    b : float, default=1.5
        The model's B.

    Returns
    -------
    array of shape (n_labels,)
        Each label's propensity.
    """
    check_number("a", a, 0)
    check_number("b", b, 0, ends="()")
    Y = _as_indicators(y, "y")
    counts = np.bincount(Y.indices, minlength=Y.shape[1])
    size_term = max(np.log(Y.shape[0]) - 1, 0.0)
    return 1 / (1 + size_term * ((b + 1) / (counts + b)) ** a)
