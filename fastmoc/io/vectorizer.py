"""The steps of a pipeline that turn texts into rows, as plain data that a model file can hold."""

import re
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from pkgutil import resolve_name
from typing import Any, ClassVar

import numpy as np
from scipy import sparse

from fastmoc.records.fields import (
    Choice,
    Context,
    Damaged,
    Field,
    Floats,
    Table,
    Text,
    Value,
    Values,
    Width,
    read_field,
    require,
)
from fastmoc.text.learning import TextParams
from fastmoc.text.vocabulary import VOCABULARY_FIELDS, Vocabulary

_VECTORIZERS = ("TfidfVectorizer", "CountVectorizer", "HashingVectorizer")
_TRANSFORMER = "TfidfTransformer"
# These go by their sizes, since C's long has 32 bits on Windows.
_DTYPES = (
    "bool",
    *(f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)),
    *(f"float{bits}" for bits in (16, 32, 64)),
)
_PICKLE = "Use pickle, joblib or skops for this pipeline."


@dataclass(frozen=True)
class TextColumns:
    """Where a table has its texts, labels and groups. Several texts are joined by line feeds."""

    text: list[str]
    label: list[str]
    label_separator: str | None = None
    group: str | None = None


@dataclass(frozen=True)
class TextStep:
    """A fitted object of scikit-learn's class `kind`. `terms` has each column's word."""

    name: str
    kind: str
    parameters: dict[str, Any]
    terms: list[str] | None
    idf: np.ndarray | None

    @classmethod
    def of(cls, name: str, step: Any, kinds: tuple[str, ...]) -> "TextStep":
        from sklearn.feature_extraction import text
        from sklearn.utils.validation import check_is_fitted

        kind = type(step).__name__
        if kind not in kinds or type(step) is not getattr(text, kind):
            raise TypeError(
                f"A model file cannot hold the step {name!r}, a {kind}. Before the classifier it "
                f"takes a TextVectorizer, {', '.join(_VECTORIZERS)}, and after that a "
                f"{_TRANSFORMER}. {_PICKLE}"
            )
        parameters = {key: _plain(name, key, value) for key, value in step.get_params().items()}
        terms = step.get_feature_names_out().tolist() if "vocabulary" in parameters else None
        if kind == _TRANSFORMER:
            check_is_fitted(step)
        idf = step.idf_ if parameters.get("use_idf") else None
        return cls(name, kind, parameters, terms, idf)

    def build(self, width: int) -> Any:
        """Fitting on one empty text sets up the object, and the stored arrays then replace that."""
        from sklearn.feature_extraction import text

        parameters = dict(self.parameters)
        if "dtype" in parameters:
            parameters["dtype"] = np.dtype(parameters["dtype"]).type
        step = getattr(text, self.kind)(**parameters)
        if self.terms is not None:
            step.set_params(vocabulary=self.terms)
        with warnings.catch_warnings(action="ignore"):  # They would be about that empty text.
            step.fit(sparse.csr_matrix((1, width)) if self.kind == _TRANSFORMER else [""])
        if self.idf is not None:
            step.idf_ = self.idf
        if self.terms is not None:
            step.set_params(vocabulary=parameters.get("vocabulary"))
            step.fixed_vocabulary_ = step.vocabulary is not None
        return step


def _plain(step: str, name: str, value: Any) -> Any:
    if name == "dtype":
        return np.dtype(value).name
    try:
        # Any other input would have the texts name files to be read.
        if name == "input" and value != "content":
            raise TypeError
        plain = sorted(value) if isinstance(value, set | frozenset) else value
        Value().write(plain, Context("file"))
    except TypeError:
        what = "a function" if callable(value) else f"{value!r:.40}"
        message = f"A model file cannot hold {name} of the step {step!r}, which is {what}."
        raise TypeError(f"{message} {_PICKLE}") from None
    return plain


@dataclass(frozen=True)
class VocabularyStep:
    """A fitted `TextVectorizer`."""

    kind: ClassVar[str] = "TextVectorizer"

    name: str
    params: TextParams
    vocabulary: Vocabulary

    @property
    def terms(self) -> list[str]:
        return self.vocabulary.names

    def build(self, width: int) -> Any:
        step = resolve_name(f"fastmoc:{self.kind}")(**vars(self.params))
        step._vocabulary = self.vocabulary
        return step


@dataclass(frozen=True)
class SavedText:
    """`last_name` is that of the pipeline's last step. `columns` are those of its table."""

    vectorizer: TextStep | VocabularyStep
    transformer: TextStep | None
    last_name: str
    width: int
    columns: TextColumns | None = None

    @classmethod
    def of_pipeline(cls, pipeline: Any, width: int) -> "SavedText":
        (first_name, first), *middle, (last_name, _) = pipeline.steps
        vectorizer: TextStep | VocabularyStep
        if type(first) is resolve_name(f"fastmoc:{VocabularyStep.kind}"):
            vectorizer = VocabularyStep(first_name, first._params(), first._fitted())
        else:
            vectorizer = TextStep.of(first_name, first, _VECTORIZERS)
        transformer = None
        for name, step in middle:
            # After one transformer, no kind of step is allowed.
            kinds = (_TRANSFORMER,) if transformer is None else ()
            transformer = TextStep.of(name, step, kinds)
        text = cls(vectorizer, transformer, last_name, width)
        columns = getattr(pipeline, "columns_", {})
        if hasattr(first, "feature_names_in_"):
            columns = {"label": []} | columns | {"text": first.feature_names_in_.tolist()}
        return replace(text, columns=TextColumns(**columns)) if columns else text

    @property
    def vocabulary(self) -> Vocabulary | None:
        """That of a `TextVectorizer` whose rows go straight to the model."""
        if isinstance(self.vectorizer, VocabularyStep) and self.transformer is None:
            return self.vectorizer.vocabulary
        return None

    def with_vocabulary(self, vocabulary: Vocabulary) -> "SavedText":
        assert isinstance(self.vectorizer, VocabularyStep)
        step = replace(self.vectorizer, vocabulary=vocabulary)
        return replace(self, vectorizer=step, width=len(vocabulary))

    def transform(self, path: str, n_threads: int) -> Callable[[Iterable[str]], sparse.csr_matrix]:
        """What turns texts into rows. Only scikit-learn's own steps import it."""
        if self.vocabulary is not None:
            return partial(self.vocabulary.transform, n_threads=n_threads)
        steps = self.steps(path)

        def through_steps(texts: Any) -> sparse.csr_matrix:
            for _, step in steps:
                texts = step.transform(texts)
            return texts

        return through_steps

    def steps(self, path: str) -> list[tuple[str, Any]]:
        """`path` is for the error message."""
        stored = filter(None, (self.vectorizer, self.transformer))
        try:
            return [(step.name, step.build(self.width)) for step in stored]
        except (TypeError, ValueError, re.error) as error:
            raise ValueError(
                f"{path} has a vectoriser that this scikit-learn cannot build: {error}"
            ) from None

    def pipeline(self, last: Any, path: str) -> Any:
        from sklearn.pipeline import Pipeline

        pipeline = Pipeline([*self.steps(path), (self.last_name, last)])
        if self.columns is not None:
            pipeline.columns_ = dict(vars(self.columns))
            if isinstance(self.vectorizer, VocabularyStep):
                pipeline[0].feature_names_in_ = np.array(self.columns.text, object)
        return pipeline


class _Texts:
    def write(self, value: list[str], context: Context) -> list[str]:
        return list(value)

    def read(self, node: Any, context: Context) -> list[str]:
        require(isinstance(node, list) and set(map(type, node)) <= {str}, "is not a list of texts")
        return node


def _step_fields(*kinds: str) -> Table:
    return Table(
        TextStep,
        [
            Field("name", "name", Text()),
            Field("kind", "kind", Choice(*kinds)),
            Field("parameters", "parameters", Values()),
            Field("terms", "terms", _Texts(), optional=True),
            Field("idf", "idf", Floats(None, or_single=True), optional=True),
        ],
    )


def _vocabulary_step(name: str, params: dict[str, Any], vocabulary: Vocabulary) -> VocabularyStep:
    try:
        return VocabularyStep(name, TextParams(**params), vocabulary)
    except (TypeError, ValueError):
        raise Damaged("parameters", "are not those of this release's TextVectorizer") from None


_VOCABULARY_STEP = Table(
    _vocabulary_step,
    [
        Field("name", "name", Text()),
        Field("parameters", "params", Values(), get=lambda step: vars(step.params)),
        Field("vocabulary", "vocabulary", VOCABULARY_FIELDS),
    ],
)


class _Vectorizer:
    """Ours or scikit-learn's, as its kind says."""

    def write(self, value: TextStep | VocabularyStep, context: Context) -> Any:
        return {"kind": value.kind} | self._fields(value.kind).write(value, context)

    def read(self, node: Any, context: Context) -> TextStep | VocabularyStep:
        return self._fields(read_field(node, "kind", Text(), context)).read(node, context)

    def _fields(self, kind: str) -> Table:
        return _VOCABULARY_STEP if kind == VocabularyStep.kind else _step_fields(*_VECTORIZERS)


def _checked_text(**parts: Any) -> SavedText:
    text = SavedText(**parts)
    first = text.vectorizer
    if isinstance(first, VocabularyStep):
        width: Any = len(first.vocabulary)
    else:
        parameters = first.parameters
        width = parameters.get("n_features") if first.terms is None else len(first.terms)
        require((first.terms is None) == (first.kind == "HashingVectorizer"), "is missing", "terms")
        require(parameters.get("input") == "content", "is not 'content'", "vectorizer/input")
        require(parameters.get("dtype") in _DTYPES, "is not a type of number", "vectorizer/dtype")
    require(width == text.width, "does not make the model's columns", "vectorizer")
    for step in first, text.transformer:
        if not isinstance(step, TextStep):
            continue
        expected = text.width if step.parameters.get("use_idf") else None
        found = None if step.idf is None else len(step.idf)
        if found != expected:
            raise Damaged("idf", "does not have a number for each column")
    return text


_COLUMN_FIELDS = [
    Field("text", "text", _Texts()),
    Field("label", "label", _Texts()),
    Field("label_separator", "label_separator", Text(), optional=True),
    Field("group", "group", Text(), optional=True),
]
TEXT_FIELDS = Table(
    _checked_text,
    [
        Field("n_features", "width", Width()),
        Field("vectorizer", "vectorizer", _Vectorizer()),
        Field("transformer", "transformer", _step_fields(_TRANSFORMER), optional=True),
        Field("last_step", "last_name", Text()),
        Field("columns", "columns", Table(TextColumns, _COLUMN_FIELDS), optional=True),
    ],
)
