"""`export_liblinear`: a linear model in LIBLINEAR's text format."""

import os
from typing import IO, TYPE_CHECKING

import numpy as np

from fastmoc.data.errors import warn
from fastmoc.model.fitted import LinearModel
from fastmoc.records.atomic import atomic_write

if TYPE_CHECKING:
    from fastmoc.estimators.linear import LinearRareClassifier

_C_INT = np.iinfo(np.int32)
_NUMBERS_PER_WRITE = 2**16


def _integer_labels(classes: np.ndarray) -> list[int]:
    names = classes.tolist()
    for name in names:
        is_whole = isinstance(name, int | float) and name % 1 == 0
        if not (is_whole and _C_INT.min <= name <= _C_INT.max):
            raise ValueError(
                f"LIBLINEAR's labels are 32-bit integers, and the model has the class {name!r}. "
                "Number the classes (LabelEncoder does) and fit again."
            )
    return list(map(int, names))


def _check_exportable(model: LinearModel) -> None:
    if model.labels.kind == "multilabel":
        raise ValueError(
            "LIBLINEAR's format has no multi-label form. Fit and export each label as a "
            "two-class model, on one shared background, or use fastmoc.save."
        )
    # It counts the weights in an int, with the bias as one more feature.
    n_scores = 1 if len(model.labels.classes) == 2 else len(model.labels)
    if (model.n_features + 1) * n_scores > _C_INT.max:
        raise ValueError(
            f"LIBLINEAR holds at most {_C_INT.max:,} weights, and the model has "
            f"{n_scores:,} x {model.n_features + 1:,}. Hash into fewer columns, or use "
            "fastmoc.save."
        )


def _write_weights(file: IO[str], weights: np.ndarray, ids: np.ndarray, width: int) -> None:
    """A line for each of `width` columns. Those outside `ids` are zeros."""
    order = ids.argsort()
    ids = ids[order]
    step = max(_NUMBERS_PER_WRITE // weights.shape[1], 1)
    zeros = " ".join("0" * weights.shape[1])
    for start in range(0, width, step):
        lines = [zeros] * min(step, width - start)
        first, stop = ids.searchsorted([start, start + step])
        used = slice(first, stop)
        for j, row in zip(ids[used].tolist(), weights[order[used]].tolist(), strict=True):
            lines[j - start] = " ".join(map(repr, row))
        file.write("\n".join(lines) + "\n")


def write_liblinear(model: LinearModel, path: str | os.PathLike[str]) -> None:
    _check_exportable(model)
    encoding = model.labels
    labels = _integer_labels(encoding.classes)

    # The intercepts are the weights of one more feature.
    weights = np.column_stack([model.weights(label) for label in range(len(encoding))])
    weights = np.vstack([weights, model.intercepts()])

    # Of two classes, LIBLINEAR has one score, which is above zero for its first label.
    if len(labels) == 2:
        if encoding.kind == "multiclass":  # The other classes were removed.
            weights = np.diff(weights)
        if encoding.rare:
            labels.reverse()
        else:
            weights = -weights

    columns = model.scorer.whitener.columns
    ids = np.append(columns.ids.astype(np.int64), columns.width)
    width = columns.width
    if model.background.index_base == 0:  # LIBLINEAR's first line is for index 1.
        if weights[ids == 0].any():
            message = (
                "The model uses feature 0, and LIBLINEAR refuses a row that has that index. For "
                "such rows, add 1 to every index of the training files and train again."
            )
            warn(UserWarning(message))
        weights = weights[ids > 0]
        ids = ids[ids > 0] - 1
        width -= 1

    with atomic_write(path, "w") as file:
        file.write(
            "solver_type L2R_L2LOSS_SVC\n"
            f"nr_class {len(labels)}\nlabel {' '.join(map(str, labels))}\n"
            f"nr_feature {width}\nbias 1\nw\n"
        )
        _write_weights(file, weights, ids, width + 1)


def export_liblinear(model: "LinearRareClassifier", path: str | os.PathLike[str]) -> None:
    """Write a two-class or multiclass linear model for LIBLINEAR's `predict`.

    Features keep the numbers that they had in the training files, where the model knows its index
    base. Otherwise column j of X becomes feature j + 1. The rare class of two is the first label.
    LIBLINEAR gives the labels of `predict`, threshold included, and no probabilities. The file
    appears whole or not at all.

    Parameters
    ----------
    model : RareSVC, MomentClassifier or MomentClassifierCV
        A fitted model, with classes that are integers.
    path : str or path
        Where to write.

    Examples
    --------
    >>> from fastmoc import MomentClassifier, datasets, export_liblinear
    >>> X, y = datasets.make_corpus(2000, 500, prior=0.05)
    >>> export_liblinear(MomentClassifier().fit(X, y), "model.txt")
    """
    from fastmoc.estimators.linear import LinearRareClassifier  # It imports scikit-learn.

    if not isinstance(model, LinearRareClassifier):
        raise TypeError(
            "LIBLINEAR's format holds a linear model: a fitted RareSVC, MomentClassifier or "
            f"MomentClassifierCV, not a {type(model).__name__}. Use fastmoc.save for the rest."
        )
    write_liblinear(model.model_, path)
