"""A saved model as the commands use it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np
from scipy import sparse

from fastmoc.background.background import Background
from fastmoc.cli.rows import SavedColumns
from fastmoc.data.checks import as_rows
from fastmoc.data.threads import count_threads
from fastmoc.io.model_file import SavedModel, read_model
from fastmoc.io.vectorizer import SavedText
from fastmoc.model.fitted import FittedModel, rows_per_batch
from fastmoc.model.labels import LabelEncoding

if TYPE_CHECKING:
    from fastmoc.estimators.evidence import EvidenceOneClassSVM, EvidenceSVC

EvidenceModel: TypeAlias = "EvidenceSVC | EvidenceOneClassSVM"


@dataclass(frozen=True)
class Wanted:
    """What `predict` is to write. With none of these, it is the predicted labels."""

    scores: bool
    probabilities: bool
    top_k: int | None
    min_proba: float | str | None


class Numbers(NamedTuple):
    """Scores or probabilities, with a column for each of those classes."""

    title: str
    classes: slice
    values: np.ndarray


class Ranked(NamedTuple):
    """The positions of each row's best classes, with -1 for an empty place."""

    classes: np.ndarray
    probabilities: np.ndarray

    @property
    def counts(self) -> list[int]:
        return np.count_nonzero(self.classes >= 0, axis=1).tolist()


def name_labels(labels: np.ndarray) -> list[str]:
    """Labels as svmlight files have them: True and 1.0 are both 1."""
    return [name if isinstance(name, str) else str(int(name)) for name in labels.tolist()]


class Predictor:
    labels: LabelEncoding
    columns: SavedColumns

    def __init__(
        self, path: str, model: FittedModel, n_threads: int, text: SavedText | None = None
    ) -> None:
        self.model = model
        self.labels = model.labels
        self.columns = SavedColumns(path, model.n_features, model.background.index_base, text)
        self.n_threads = n_threads

    @property
    def class_names(self) -> list[str]:
        names = self.labels.class_names
        return list(map(str, names.tolist())) if self.columns.text else name_labels(names)

    @property
    def label_names(self) -> list[str]:
        names = self.class_names
        return [names[position] for position in self.labels.label_classes]

    def batches(self, n_rows: int) -> Iterator[slice]:
        """Rows whose scores for all labels fit in memory."""
        size = rows_per_batch(len(self.labels.classes))
        return (slice(start, start + size) for start in range(0, n_rows, size))

    def is_blank(self, X: sparse.csr_matrix) -> np.ndarray:
        """The texts without a known term, which get no answer.

        Where a model uses only a few terms, that is no sign of a strange text.
        """
        text = self.columns.text
        has_all_terms = text is not None and not (text.vocabulary and text.vocabulary.has_gaps)
        return (np.diff(X.indptr) == 0) & has_all_terms

    def columns_for(self, X: sparse.csr_matrix, wanted: Wanted) -> Numbers | Ranked | np.ndarray:
        """What is wanted, or else whether each class is predicted for each row."""
        if wanted.top_k:
            return self.top_k(X, wanted.top_k, wanted.min_proba)
        if wanted.probabilities:
            return Numbers("probability", slice(None), self.predict_proba(X))
        scores = self.decision_function(X)
        if wanted.scores:
            # The one score of two classes speaks for the second.
            return Numbers("score", slice(-scores.shape[1], None), scores)
        return self.is_predicted(scores)

    def decision_function(self, X: sparse.csr_matrix) -> np.ndarray:
        """A column for each label."""
        return self.model.decision_function(as_rows(X), self.n_threads).reshape(X.shape[0], -1)

    def is_predicted(self, scores: np.ndarray) -> np.ndarray:
        """From those scores, a column for each class."""
        return self.model.is_predicted(scores)

    def predict_proba(self, X: sparse.csr_matrix) -> np.ndarray:
        return self.model.predict_proba(as_rows(X), self.n_threads)

    def top_k(self, X: sparse.csr_matrix, k: int, floor: float | str | None = None) -> Ranked:
        both = self.model.top_k(as_rows(X), self.n_threads, k=k, floor=floor)
        return Ranked(both[:, 0].astype(int), both[:, 1])


class _EvidencePredictor(Predictor):
    """The evidence estimators hold no `FittedModel`. The one-class one calls its outliers -1."""

    def __init__(self, path: str, estimator: EvidenceModel) -> None:
        # A file has no column names to check against those of a training data frame.
        if hasattr(estimator, "feature_names_in_"):
            del estimator.feature_names_in_
        self._estimator = estimator
        self.n_threads = 1
        self._is_one_class = not hasattr(estimator, "classes_")
        classes = getattr(estimator, "classes_", np.array([-1, 1]))
        self.labels = LabelEncoding("binary", classes, rare=0 if self._is_one_class else 1)
        self.columns = SavedColumns(path, estimator.n_features_in_, None)

    def decision_function(self, X: sparse.csr_matrix) -> np.ndarray:
        return self._estimator.decision_function(X)[:, None]

    def is_predicted(self, scores: np.ndarray) -> np.ndarray:
        is_second = scores >= 0 if self._is_one_class else scores > 0
        return np.hstack([~is_second, is_second])

    def predict_proba(self, X: sparse.csr_matrix) -> np.ndarray:
        if not hasattr(self._estimator, "predict_proba"):
            raise self._lacks("probabilities")
        return self._estimator.predict_proba(X)

    def top_k(self, X: sparse.csr_matrix, k: int, floor: float | str | None = None) -> Ranked:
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
