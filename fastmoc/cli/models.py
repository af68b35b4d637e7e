"""Saved files: opening one, reading data that lines up with it, `inspect` and `export`."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, TypeAlias

import click
import numpy as np
from scipy import sparse

from fastmoc.background.background import Background
from fastmoc.checks import as_rows
from fastmoc.cli.console import reading
from fastmoc.decision.thresholds import false_positive_bound
from fastmoc.io.liblinear import write_liblinear
from fastmoc.io.model_file import SavedModel, read_model
from fastmoc.model.fitted import FittedModel, LinearModel
from fastmoc.model.labels import LabelEncoding
from fastmoc.model.linear import LinearScorer
from fastmoc.parallel import count_threads
from fastmoc.svmlight.reader import SvmlightReader
from fastmoc.svmlight.scan import ReadOptions

if TYPE_CHECKING:
    from fastmoc import EvidenceOneClassSVM, EvidenceSVC

EvidenceModel: TypeAlias = "EvidenceSVC | EvidenceOneClassSVM"

_SCORES_PER_BATCH = 2**21


@dataclass(frozen=True)
class SavedColumns:
    """The columns of a saved model or background, which data must share."""

    path: str
    n_features: int
    index_base: int | None


def open_data(
    paths: Sequence[str], saved: SavedColumns | None, like: str | None = None, **given: Any
) -> SvmlightReader:
    """A reader whose columns line up with a saved file's, or with those of the file `like`."""
    options = ReadOptions(**given)
    if like is not None:
        asked = ReadOptions(zero_based=options.zero_based, skip_labels=True)
        other = SvmlightReader(like, asked, progress=reading(like)).layout
        width = other.n_features if options.n_features is None else options.n_features
        options = replace(options, zero_based=other.zero_based, n_features=width)
    if saved is not None:
        options = replace(options, n_features=saved.n_features)
    if saved is not None and saved.index_base is not None:
        if options.zero_based not in (None, saved.index_base == 0):
            raise ValueError(
                f"{saved.path} counts features from {saved.index_base}, and so must this data. "
                "Drop --zero-based, --one-based and --like, or make it again with the right one."
            )
        options = replace(options, zero_based=saved.index_base == 0, base_owner=saved.path)
    return SvmlightReader(list(paths), options, progress=reading(paths[0]))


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
        return name_labels(self.labels.classes)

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


def _read_estimator(path: str) -> SavedModel:
    saved = read_model(path)
    if isinstance(saved, Background):
        raise ValueError(f"{path} is a background, not a model. Pass it to train --background.")
    return saved


def open_model(path: str, n_jobs: int | None) -> Predictor:
    saved, n_threads = _read_estimator(path), count_threads(n_jobs)
    if saved.model is None:
        return _EvidencePredictor(path, saved.to_estimator(path))
    return Predictor(path, saved.model, n_threads)


def _kind(saved: SavedModel | Background) -> str:
    return saved.kind if isinstance(saved, SavedModel) else "Background"


def _linear_model(saved: SavedModel | Background, path: str, what: str) -> LinearModel:
    model = saved.model if isinstance(saved, SavedModel) else None
    if model is not None and isinstance(model.scorer, LinearScorer):
        return model
    raise ValueError(f"{what} needs a linear model, and {path} is a {_kind(saved)}.")


Facts = Iterator[tuple[str, object]]


def _background_facts(background: Background) -> Facts:
    sample, base = background.sampled, background.index_base
    yield "features", background.n_features
    yield "index base", "unknown" if base is None else base
    yield "background rows", f"{background.n_samples:.15g}"
    yield "background rank", background.rank
    yield "raw rows held", 0 if sample is None else len(sample)


def _parameter_facts(saved: SavedModel) -> Facts:
    for name, value in sorted(saved.parameters.items()):
        if value is not None and name != "background":
            yield name, value
    for name, value in saved.attributes.get("best_params_", {}).items():
        yield f"best {name}", value


def _model_facts(path: str, model: FittedModel) -> Facts:
    predictor = Predictor(path, model, 1)
    yield "task", model.labels.kind
    yield "classes", " ".join(spell(name, " ") for name in predictor.class_names)
    if model.labels.kind == "binary":
        calibration = model.calibrations[0]
        bound = false_positive_bound(calibration, model.cuts[0])
        source = "measured" if calibration.is_measured else "model"
        yield "rare class", spell(predictor.label_names[0])
        yield "fpr bound", f"{bound:.4g} ({source} variance)"
    yield from _background_facts(model.background)
    yield "duality gap", f"{model.reports.dual_gap.max():.3g}"


def _evidence_facts(estimator: EvidenceModel) -> Facts:
    if hasattr(estimator, "classes_"):
        yield "classes", " ".join(spell(name, " ") for name in name_labels(estimator.classes_))
    yield "features", estimator.n_features_in_


def _top_features(path: str, model: LinearModel, count: int) -> Facts:
    names, base = Predictor(path, model, 1).label_names, model.background.index_base or 0
    for label, name in zip(model.labels.names.tolist(), names, strict=True):
        pairs = (
            f"{spell(feature) if isinstance(feature, str) else feature + base}:{weight:.4g}"
            for feature, weight in model.top_features(count, label)
        )
        yield f"top of {spell(name)}", " ".join(pairs)


def inspect(path: str, top_features: int | None) -> None:
    saved = read_model(path)
    facts: list[tuple[str, object]] = [("kind", _kind(saved))]
    if isinstance(saved, Background):
        facts += _background_facts(saved)
    elif saved.model is None:
        facts += [*_evidence_facts(saved.to_estimator(path)), *_parameter_facts(saved)]
    else:
        facts += [*_model_facts(path, saved.model), *_parameter_facts(saved)]
    if top_features:
        facts += _top_features(path, _linear_model(saved, path, "--top-features"), top_features)
    width = max(len(name) for name, _ in facts)
    click.echo("\n".join(f"{name:<{width}}  {value}" for name, value in facts))


def export(path: str, output: str) -> None:
    write_liblinear(_linear_model(_read_estimator(path), path, "LIBLINEAR's format"), output)
