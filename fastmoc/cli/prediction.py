"""`fastmoc predict`, a block of rows at a time."""

import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse

from fastmoc.cli.console import status
from fastmoc.cli.inputs import Schema
from fastmoc.cli.saved import index_base, label_names, load_model
from fastmoc.io.atomic import atomic_write

_SCORES_PER_BATCH = 2**21


def is_multilabel(model: Any) -> bool:
    return hasattr(model, "model_") and model.model_.labels.kind == "multilabel"


def open_model(
    path: str,
    zero_based: bool | None = None,
    like: str | None = None,
    multilabel: bool | None = None,
    n_jobs: int | None = None,
) -> tuple[Any, Schema]:
    """A saved model, and how to read the files that it scores."""
    model = load_model(path)
    if hasattr(model, "n_jobs"):
        model.n_jobs = n_jobs
    # A file has no column names to check against those of a training data frame.
    warnings.filterwarnings("ignore", "X does not have valid feature names")
    if multilabel is None and is_multilabel(model):
        multilabel = True
    schema = Schema(zero_based, multilabel=multilabel).like(like)
    return model, schema.of_saved(path, model.n_features_in_, index_base(model))


def batches(model: Any, n_rows: int) -> Iterator[slice]:
    """Rows whose scores for all labels fit in memory."""
    size = max(_SCORES_PER_BATCH // len(getattr(model, "classes_", [0])), 1)
    return (slice(start, start + size) for start in range(0, n_rows, size))


def _label_lines(model: Any, X: Any) -> list[str]:
    predicted = model.predict(X)
    if predicted.ndim == 1:
        return label_names(predicted)
    names, flagged = np.array(label_names(model.classes_), object), sparse.csr_array(predicted)
    found = names[flagged.indices].tolist()
    return [",".join(found[start:stop]) for start, stop in pairwise(flagged.indptr.tolist())]


def _number_lines(values: np.ndarray) -> list[str]:
    return [" ".join(map(repr, row)) for row in values.reshape(len(values), -1).tolist()]


def _top_lines(labels: np.ndarray, probabilities: np.ndarray) -> list[str]:
    return [
        " ".join(map("{}:{!r}".format, label_names(names), values))
        for names, values in zip(labels, probabilities.tolist(), strict=True)
    ]


def predict(
    data: str,
    path: str,
    output: str,
    *,
    scores: bool = False,
    probabilities: bool = False,
    top_k: int | None = None,
    **reading: Any,
) -> None:
    model, schema = open_model(path, **reading)
    needed = "predict_top_k" if top_k else "predict_proba" if probabilities else "predict"
    if not hasattr(model, needed):
        raise ValueError(f"{path} is a {type(model).__name__}, with no {needed}. Try --scores.")

    def lines(X: Any) -> list[str]:
        if top_k:
            return _top_lines(*model.predict_top_k(X, top_k))
        if scores or probabilities:
            return _number_lines(model.decision_function(X) if scores else model.predict_proba(X))
        return _label_lines(model, X)

    if not os.path.isfile(data):  # A pipe cannot be scanned first.
        schema = replace(schema, multilabel=bool(schema.multilabel))
    file = schema.open(data)
    is_known = os.path.isfile(data) or schema.zero_based is not None
    with (
        schema.advising(),
        nullcontext(sys.stdout) if output == "-" else atomic_write(output, "w") as out,
    ):
        for X in file.feature_blocks() if is_known else file.read()[:1]:
            for rows in batches(model, X.shape[0]):
                text = "\n".join(lines(X[rows])) + "\n"
                status()
                out.write(text)
