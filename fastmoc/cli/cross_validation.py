"""`fastmoc train -v`: each row is scored by a model that was fitted without its fold."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from fastmoc.cli.console import status
from fastmoc.cli.evaluation import Scored, measure, score_rows
from fastmoc.cli.predictor import Predictor
from fastmoc.errors import ParameterError
from fastmoc.model.fitted import LinearModel
from fastmoc.sources.blocks import MemorySource
from fastmoc.sources.files import FileData
from fastmoc.training.params import FitParams
from fastmoc.training.targets import read_targets


def _assign_folds(y: Any, n_folds: int, seed: int) -> np.ndarray:
    """Each row's fold. Rows are shuffled, and each class is dealt out in turn."""
    if n_folds > y.shape[0]:
        raise ParameterError(f"folds must be at most the {y.shape[0]} rows.", "folds")
    order = np.random.default_rng(seed).permutation(y.shape[0])
    if not sparse.issparse(y):
        classes, counts = np.unique(y, return_counts=True)
        if counts.min() < 2:
            raise ValueError(
                f"Cross-validation needs two rows of each class, and {classes[counts.argmin()]} "
                "has one. Add a row, or drop that class."
            )
        order = order[y[order].argsort(kind="stable")]
    return order.argsort() % n_folds


def cross_validate(
    fit: Callable[[FileData, Any], LinearModel], data: FileData, params: FitParams, n_folds: int
) -> dict[str, Any]:
    """The figures of all folds together. `fit` takes some of the rows, and the rare class."""
    assert isinstance(data.source, MemorySource)
    rows, y = data.source.rows, data.y
    targets = read_targets(y, np.ones(len(rows)), params.pos_label, params.background)
    if not targets.has_negatives:
        raise ValueError("Cross-validation needs negatives, and every row is a positive.")
    # The folds must agree on the rare class.
    rare = targets.labels.names.item() if targets.labels.kind == "binary" else None
    fold_of = _assign_folds(y, n_folds, params.random_state)
    models: list[LinearModel] = []
    for fold in range(n_folds):
        status(f"Fitting fold {fold + 1} of {n_folds}")
        kept = np.flatnonzero(fold_of != fold)
        source = MemorySource(rows.take(kept), np.ones(len(kept)), params.n_threads)
        part = replace(data, source=source, y=y[kept], label_numbers=None)
        models.append(fit(part, rare).without_sample())

    def batches() -> Iterator[Scored]:
        for fold, model in enumerate(models):
            held_out = np.flatnonzero(fold_of == fold)
            X = rows.take(held_out).to_csr().to_scipy()
            yield from score_rows(Predictor("", model, params.n_threads), X, y[held_out])

    names = targets.labels.names if data.label_numbers is None else data.label_numbers
    return measure(batches, list(map(str, names)))
