"""A saved model as `predict` and `evaluate` use it, and the names of its labels."""

import json
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from scipy import sparse

from fastmoc.background.background import Background
from fastmoc.checks import as_rows
from fastmoc.cli.inputs import SavedColumns, open_data
from fastmoc.io.model_file import SavedModel, read_model
from fastmoc.model.fitted import FittedModel
from fastmoc.model.labels import LabelEncoding
from fastmoc.parallel import count_threads
from fastmoc.svmlight.reader import SvmlightReader

if TYPE_CHECKING:
    from fastmoc import EvidenceOneClassSVM, EvidenceSVC

EvidenceModel: TypeAlias = "EvidenceSVC | EvidenceOneClassSVM"

_SCORES_PER_BATCH = 2**21


def name_labels(labels: np.ndarray) -> list[str]:
    """Labels as svmlight files have them: True and 1.0 are both 1."""
    return [name if isinstance(name, str) else str(int(name)) for name in labels.tolist()]


def spell(name: str, separators: str = "") -> str:
    """A name as it is, or as a JSON string if it could break its line or its column."""
    if name and name.isprintable() and name[0] != '"' and not set(name) & set(separators):
        return name
    return json.dumps(name, ensure_ascii=not name.isprintable())


class Predictor:
    """A saved model, as the commands that score use it."""

    labels: LabelEncoding
    columns: SavedColumns

    def __init__(self, path: str, model: FittedModel, n_threads: int) -> None:
        self._model, self._n_threads, self.labels = model, n_threads, model.labels
        self.columns = SavedColumns(path, model.n_features, model.background.index_base)

    @property
    def class_names(self) -> list[str]:
        labels = self.labels
        return name_labels(labels.classes if labels.columns is None else labels.columns)

    @property
    def label_numbers(self) -> np.ndarray:
        """How a file writes each label, whatever its name."""
        return replace(self.labels, columns=None).names

    @property
    def label_names(self) -> list[str]:
        names = self.class_names
        return [names[self.labels.rare]] if self.labels.kind == "binary" else names

    def open_data(self, path: str, **given: Any) -> SvmlightReader:
        if self.labels.kind == "multilabel":
            given.setdefault("multilabel", True)
        return open_data([path], self.columns, **given)

    def batches(self, n_rows: int) -> Iterator[slice]:
        """Rows whose scores for all labels fit in memory."""
        size = max(_SCORES_PER_BATCH // len(self.labels.classes), 1)
        return (slice(start, start + size) for start in range(0, n_rows, size))

    def decision_function(self, X: sparse.csr_matrix) -> np.ndarray:
        return self._model.decision_function(as_rows(X), self._n_threads)

    def is_above(self, scores: np.ndarray) -> np.ndarray:
        """Whether each decision score picks its label, or the second of two classes."""
        return scores > 0

    def predict_proba(self, X: sparse.csr_matrix) -> np.ndarray:
        return self._model.predict_proba(as_rows(X), self._n_threads)

    def top_k(self, X: sparse.csr_matrix, k: int) -> tuple[np.ndarray, np.ndarray]:
        """The positions of each row's best classes, and their probabilities."""
        both = self._model.top_k(as_rows(X), self._n_threads, k=k)
        return both[:, 0].astype(int), both[:, 1]


class _EvidencePredictor(Predictor):
    """The evidence estimators hold no `FittedModel`. The one-class one calls its outliers -1."""

    def __init__(self, path: str, estimator: EvidenceModel) -> None:
        # A file has no column names to check against those of a training data frame.
        if hasattr(estimator, "feature_names_in_"):
            del estimator.feature_names_in_
        self._estimator, self._is_one_class = estimator, not hasattr(estimator, "classes_")
        classes = getattr(estimator, "classes_", np.array([-1, 1]))
        self.labels = LabelEncoding("binary", classes, int(not self._is_one_class))
        self.columns = SavedColumns(path, estimator.n_features_in_, None)

    def decision_function(self, X: sparse.csr_matrix) -> np.ndarray:
        return self._estimator.decision_function(X)

    def is_above(self, scores: np.ndarray) -> np.ndarray:
        return scores >= 0 if self._is_one_class else scores > 0

    def predict_proba(self, X: sparse.csr_matrix) -> np.ndarray:
        if not hasattr(self._estimator, "predict_proba"):
            raise self._lacks("probabilities")
        return self._estimator.predict_proba(X)

    def top_k(self, X: sparse.csr_matrix, k: int) -> tuple[np.ndarray, np.ndarray]:
        raise self._lacks("top labels")

    def _lacks(self, what: str) -> ValueError:
        kind = type(self._estimator).__name__
        return ValueError(f"{self.columns.path} is an {kind}, with no {what}. Try --scores.")


def read_estimator(path: str) -> SavedModel:
    saved = read_model(path)
    if isinstance(saved, Background):
        raise ValueError(f"{path} is a background, not a model. Pass it to train --background.")
    return saved


def open_model(path: str, n_jobs: int | None) -> Predictor:
    saved, n_threads = read_estimator(path), count_threads(n_jobs)
    if saved.model is None:
        return _EvidencePredictor(path, saved.to_estimator(path))
    return Predictor(path, saved.model, n_threads)
