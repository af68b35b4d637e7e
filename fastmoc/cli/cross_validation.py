"""`fastmoc train -v`: each row is scored by a model that knows nothing of it."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from fastmoc.background.background import Background
from fastmoc.background.near_copies import number_near_copies
from fastmoc.cli.console import status
from fastmoc.cli.figures import Verdicts, judge, measure
from fastmoc.cli.predictor import Predictor
from fastmoc.cli.rows import FileData
from fastmoc.cli.svmlight import by_name
from fastmoc.cli.tables import check_has_terms
from fastmoc.data.checks import as_groups
from fastmoc.data.errors import ParameterError, warn
from fastmoc.data.matrix import CsrRows
from fastmoc.data.sources import MemorySource
from fastmoc.model.fitted import LinearModel
from fastmoc.model.saved import as_stored
from fastmoc.prepare.params import FitParams, SvcParams
from fastmoc.prepare.targets import Targets, label_first_fit
from fastmoc.text.learning import Learner, TextParams
from fastmoc.training.folds import join_groups

# Fits some rows, with those parameters in place of the command's.
Fit = Callable[[FileData, dict[str, Any]], LinearModel]


def _number_groups(data: FileData) -> np.ndarray:
    """Number the rows as they occur, with one number for a text, its near-copies and its group.

    Rows of numbers may be alike by chance, as in a log, so each of those is by itself.
    """
    positions = np.arange(data.n_rows)
    if data.texts is None:
        return positions
    whitener = Background.from_data(data.source, rank=0, sample_size=0).whitener(SvcParams.ridge)
    copies = number_near_copies(data.rows.select(whitener.columns), positions, whitener)[0]
    groups = as_groups(data.groups, data.n_rows)
    return copies if groups is None else join_groups(copies, groups)


def _held_out_rows(y: Any, groups: np.ndarray, n_folds: int, seed: int) -> list[np.ndarray]:
    """The rows of each fold. Groups are shuffled, and stratified where `y` has classes."""
    from sklearn.model_selection import KFold, StratifiedKFold  # Slow to import.

    _, firsts, groups = np.unique(groups, return_index=True, return_inverse=True)
    if n_folds > len(firsts):
        rows = "rows" if len(firsts) == len(groups) else "different texts or groups"
        raise ParameterError(f"folds must be at most the {len(firsts)} {rows}.", "folds")
    if not sparse.issparse(y):
        classes, counts = np.unique(y, return_counts=True)
        if counts.min() < 2:
            raise ValueError(
                f"Cross-validation needs two rows of each class, and {classes[counts.argmin()]} "
                "has one. Add a row, or drop that class."
            )
        most = int(np.unique(y[firsts], return_counts=True)[1].max())
        if most < 2:
            raise ValueError("Each class has only one text or group. Add some different ones.")
        if n_folds > most:
            n_folds = most
            warn(UserWarning(f"No class has over {n_folds} rows, which limits the folds."))
    splitter = KFold if sparse.issparse(y) else StratifiedKFold
    folds = splitter(n_folds, shuffle=True, random_state=seed)
    with warnings.catch_warnings():
        # The figures are of all folds together, so it does no harm that some lack a class.
        warnings.filterwarnings("ignore", "The least populated class")
        splits = list(folds.split(firsts, y[firsts]))
    return [np.flatnonzero(np.isin(groups, held_out)) for _, held_out in splits]


def _split(
    data: FileData, held_out: np.ndarray, params: FitParams
) -> tuple[FileData, sparse.csr_matrix]:
    """Return the other rows, and the held-out ones, which have no say in the vocabulary."""
    kept = np.delete(np.arange(data.n_rows), held_out)
    text = data.text
    if text is None or params.background is not None:
        rows = data.rows.take(kept)
        X = data.rows.take(held_out).to_csr().to_scipy()
    else:
        assert data.texts is not None
        assert text.vocabulary is not None
        assert text.columns is not None
        has_runs = text.vocabulary.analyzer.has_runs
        learner = Learner(TextParams(char_ngrams=has_runs, n_jobs=params.n_threads))
        vocabulary, training = learner.learn_and_transform(data.texts[row] for row in kept)
        check_has_terms(len(vocabulary), text.columns)
        rows = CsrRows.from_scipy(training)
        X = vocabulary.transform((data.texts[row] for row in held_out), params.n_threads)
        text = text.with_vocabulary(vocabulary)
    source = MemorySource(rows, np.ones(len(kept)), params.n_threads)
    groups = None if data.groups is None else data.groups[kept]
    part = replace(data, source=source, y=data.y[kept], groups=groups, text=text)
    return replace(part, label_numbers=None), X


def cross_validate(fit: Fit, data: FileData, params: FitParams, n_folds: int) -> dict[str, Any]:
    """The figures of all folds together."""
    targets = Targets.of(label_first_fit(data.y, np.ones(data.n_rows), params, data.rows))
    if not targets.has_negatives:
        raise ValueError("Cross-validation needs negatives, and every row is a positive.")
    labels = targets.labels
    # The folds must agree on the rare class.
    fixed = {"pos_label": labels.rare_class} if labels.kind == "binary" else {}

    folds = _held_out_rows(data.y, _number_groups(data), n_folds, params.random_state)
    fitted = []
    for number, held_out in enumerate(folds, 1):
        status(f"Fitting fold {number} of {len(folds)}")
        part, X = _split(data, held_out, params)
        model = as_stored({"model_": fit(part, fixed)})["model_"]
        predictor = Predictor("", model, params.n_threads, part.text)
        fitted.append((predictor, X, by_name(data.y[held_out], model.labels)))

    def batches() -> Iterator[Verdicts]:
        for predictor, X, y in fitted:
            yield from judge(predictor, X, y)

    names = labels.names if data.label_numbers is None else data.label_numbers
    return measure(batches, list(map(str, names)))
