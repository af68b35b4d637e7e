"""A saved model as the commands use it, and `fastmoc predict`, a block of rows at a time."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from dataclasses import replace
from functools import lru_cache
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np
from scipy import sparse

from fastmoc.background.background import Background
from fastmoc.cli.console import spell, status
from fastmoc.cli.inputs import SavedColumns, open_data
from fastmoc.cli.outputs import check_holds_predictions
from fastmoc.data.checks import as_rows
from fastmoc.data.threads import count_threads
from fastmoc.io.model_file import SavedModel, read_model
from fastmoc.io.svmlight import SvmlightReader
from fastmoc.model.fitted import FittedModel
from fastmoc.model.labels import LabelEncoding
from fastmoc.records.atomic import atomic_write

if TYPE_CHECKING:
    from fastmoc.estimators.evidence import EvidenceOneClassSVM, EvidenceSVC

EvidenceModel: TypeAlias = "EvidenceSVC | EvidenceOneClassSVM"

_SCORES_PER_BATCH = 2**21


def name_labels(labels: np.ndarray) -> list[str]:
    """Labels as svmlight files have them: True and 1.0 are both 1."""
    return [name if isinstance(name, str) else str(int(name)) for name in labels.tolist()]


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
        return self._model.decision_function(as_rows(X), self._n_threads)

    def is_above(self, scores: np.ndarray) -> np.ndarray:
        """Whether each decision score picks its label, or the second of two classes."""
        return scores > 0

    def predict_proba(self, X: sparse.csr_matrix) -> np.ndarray:
        return self._model.predict_proba(as_rows(X), self._n_threads)

    def top_k(
        self, X: sparse.csr_matrix, k: int, floor: float | str | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The positions of each row's best classes, or -1, and their probabilities."""
        both = self._model.top_k(as_rows(X), self._n_threads, k=k, floor=floor)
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
    saved, n_threads = read_estimator(path), count_threads(n_jobs)
    if saved.model is None:
        return _EvidencePredictor(path, saved.to_estimator(path))
    return Predictor(path, saved.model, n_threads)


class _Lines(NamedTuple):
    """A line for each row, and the names of their columns."""

    columns: list[str]
    rows: Iterable[str]


@lru_cache(1)
def _spelt(predictor: Predictor, separators: str) -> np.ndarray:
    return np.array([spell(name, separators) for name in predictor.class_names], object)


def _label_lines(predictor: Predictor, X: sparse.csr_matrix) -> _Lines:
    scores, kind = predictor.decision_function(X), predictor.labels.kind
    if kind != "multilabel":
        best = predictor.is_above(scores).astype(int) if kind == "binary" else scores.argmax(axis=1)
        return _Lines(["label"], _spelt(predictor, "")[best])
    flagged = sparse.csr_array(predictor.is_above(scores))
    found = _spelt(predictor, ",")[flagged.indices].tolist()
    return _Lines(["labels"], (",".join(found[a:b]) for a, b in pairwise(flagged.indptr.tolist())))


def _number_lines(predictor: Predictor, values: np.ndarray) -> _Lines:
    # The one score of two classes speaks for the second.
    values = values.reshape(len(values), -1)
    columns = _spelt(predictor, " ")[-values.shape[1] :].tolist()
    return _Lines(columns, (" ".join(map(repr, row)) for row in values.tolist()))


def _top_lines(
    predictor: Predictor, X: sparse.csr_matrix, k: int, floor: float | str | None
) -> _Lines:
    best, probabilities = predictor.top_k(X, k, floor)
    counts = np.count_nonzero(best >= 0, axis=1).tolist()
    rows = zip(_spelt(predictor, " :")[best], probabilities.tolist(), counts, strict=True)
    columns = [f"top_{place + 1}" for place in range(best.shape[1])]
    return _Lines(columns, (" ".join(map("{}:{!r}".format, x[:n], p)) for x, p, n in rows))


def predict(
    data: str,
    path: str,
    output: str,
    *,
    scores: bool = False,
    probabilities: bool = False,
    top_k: int | None = None,
    min_proba: float | str | None = None,
    header: bool = False,
    n_jobs: int | None = None,
    **reading: Any,
) -> None:
    predictor = open_model(path, n_jobs)
    check_holds_predictions(output, {*_spelt(predictor, ""), *_spelt(predictor, ",")})

    def lines_of(X: sparse.csr_matrix) -> _Lines:
        if top_k:
            return _top_lines(predictor, X, top_k, min_proba)
        if scores:
            return _number_lines(predictor, predictor.decision_function(X))
        if probabilities:
            return _number_lines(predictor, predictor.predict_proba(X))
        return _label_lines(predictor, X)

    reader = predictor.open_data(data, skip_labels=True, **reading)
    with nullcontext(sys.stdout) if output == "-" else atomic_write(output, "w") as out:
        for X in reader.stream_features():
            for rows in predictor.batches(X.shape[0]):
                lines = lines_of(X[rows])
                status()
                if header:
                    out.write(" ".join(lines.columns) + "\n")
                    header = False
                out.write("\n".join(lines.rows) + "\n")
            out.flush()
