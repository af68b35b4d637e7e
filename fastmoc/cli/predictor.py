"""A saved model as the commands use it."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from scipy import sparse

from fastmoc.background.background import Background
from fastmoc.cli.inputs import SavedColumns, open_data
from fastmoc.data.checks import as_rows
from fastmoc.data.threads import count_threads
from fastmoc.io.model_file import SavedModel, read_model
from fastmoc.io.vectorizer import SavedText
from fastmoc.model.fitted import FittedModel
from fastmoc.model.labels import LabelEncoding
from fastmoc.readers.svmlight import SvmlightReader

if TYPE_CHECKING:
    from fastmoc.estimators.evidence import EvidenceOneClassSVM, EvidenceSVC

EvidenceModel: TypeAlias = "EvidenceSVC | EvidenceOneClassSVM"

_SCORES_PER_BATCH = 2**21


def name_labels(labels: np.ndarray) -> list[str]:
    """Labels as svmlight files have them: True and 1.0 are both 1."""
    return [name if isinstance(name, str) else str(int(name)) for name in labels.tolist()]


class Predictor:
    """With `text` it reads tables, and without it svmlight files."""

    labels: LabelEncoding
    columns: SavedColumns
    text: SavedText | None = None

    def __init__(
        self, path: str, model: FittedModel, n_threads: int, text: SavedText | None = None
    ) -> None:
        self.text = text
        self.model = model
        self._n_threads = n_threads
        self.labels = model.labels
        self.columns = SavedColumns(path, model.n_features, model.background.index_base)

    @property
    def class_names(self) -> list[str]:
        labels = self.labels
        names = labels.classes if labels.columns is None else labels.columns
        return list(map(str, names.tolist())) if self.text else name_labels(names)

    @property
    def label_numbers(self) -> np.ndarray:
        """How a file writes each label, whatever its name."""
        return replace(self.labels, columns=None).names

    @property
    def label_names(self) -> list[str]:
        names = self.class_names
        return [names[self.labels.rare]] if self.labels.kind == "binary" else names

    def check_numbered(self) -> None:
        if any(isinstance(name, str) for name in self.label_numbers.tolist()):
            raise ValueError(
                f"The classes of {self.columns.path} are words, and a file's labels are numbers. "
                "Use predict."
            )

    def open_data(self, *paths: str, **given: Any) -> SvmlightReader:
        if self.labels.kind == "multilabel":
            given.setdefault("multilabel", True)
        return open_data(paths, self.columns, **given)

    def batches(self, n_rows: int) -> Iterator[slice]:
        """Rows whose scores for all labels fit in memory."""
        size = max(_SCORES_PER_BATCH // len(self.labels.classes), 1)
        return (slice(start, start + size) for start in range(0, n_rows, size))

    def decision_function(self, X: sparse.csr_matrix) -> np.ndarray:
        return self.model.decision_function(as_rows(X), self._n_threads)

    def is_above(self, scores: np.ndarray) -> np.ndarray:
        """Whether each decision score picks its label, or the second of two classes."""
        return scores > 0

    def predict_proba(self, X: sparse.csr_matrix) -> np.ndarray:
        return self.model.predict_proba(as_rows(X), self._n_threads)

    def top_k(
        self, X: sparse.csr_matrix, k: int, floor: float | str | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The positions of each row's best classes, or -1, and their probabilities."""
        both = self.model.top_k(as_rows(X), self._n_threads, k=k, floor=floor)
        return both[:, 0].astype(int), both[:, 1]


class _EvidencePredictor(Predictor):
    """The evidence estimators hold no `FittedModel`. The one-class one calls its outliers -1."""

    def __init__(self, path: str, estimator: EvidenceModel) -> None:
        # A file has no column names to check against those of a training data frame.
        if hasattr(estimator, "feature_names_in_"):
            del estimator.feature_names_in_
        self._estimator = estimator
        self._is_one_class = not hasattr(estimator, "classes_")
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

    def top_k(
        self, X: sparse.csr_matrix, k: int, floor: float | str | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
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
    saved = read_estimator(path)
    n_threads = count_threads(n_jobs)
    if saved.model is None:
        return _EvidencePredictor(path, saved.to_estimator(path))
    return Predictor(path, saved.model, n_threads, saved.text)
