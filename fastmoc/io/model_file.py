"""`save` and `load`, and beneath them files that are read and written without scikit-learn.

docs/model-files.md defines the format.
"""

import os
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, NamedTuple

from fastmoc.background.background import BACKGROUND_FIELDS, Background
from fastmoc.data.checks import check_flag
from fastmoc.data.errors import warn
from fastmoc.io.vectorizer import TEXT_FIELDS, SavedText
from fastmoc.model.fitted import FittedModel
from fastmoc.model.saved import (
    MOMENT_FIELDS,
    SEARCH_FIELDS,
    SHARED,
    SVC_FIELDS,
    as_stored,
    from_before_keep_rows,
)
from fastmoc.records.archive import (
    Path,
    opened,
    too_new,
    write_record,
)
from fastmoc.records.fields import (
    Context,
    Damaged,
    Record,
    Table,
    Value,
    Values,
    read_field,
    require,
)

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator

_LINEAR_FIELDS = {
    "MomentClassifier": MOMENT_FIELDS,
    "MomentClassifierCV": SEARCH_FIELDS,
    "RareSVC": SVC_FIELDS,
}
_PIPELINE_KINDS = ("Background", *_LINEAR_FIELDS, "KernelMomentClassifier")
_EVIDENCE_KINDS = ("EvidenceSVC", "EvidenceOneClassSVM")
KINDS = _PIPELINE_KINDS + _EVIDENCE_KINDS


def _fields_of(kind: str) -> Table:
    """Only the modules that this kind of estimator needs are imported."""
    if kind in _LINEAR_FIELDS:
        return _LINEAR_FIELDS[kind]
    if kind == "KernelMomentClassifier":
        from fastmoc.kernels.scorer import KERNEL_FIELDS

        return KERNEL_FIELDS
    from fastmoc.evidence.saved import ONE_CLASS_FIELDS, TWO_CLASS_FIELDS

    return TWO_CLASS_FIELDS if kind == "EvidenceSVC" else ONE_CLASS_FIELDS


@dataclass(frozen=True)
class SavedModel:
    """A fitted estimator as a file holds it.

    `kind` is the name of its class. A parameter that `parameters` lacks has its default.
    `attributes` are the fitted ones, such as "model_" and "best_params_". `text` has the steps
    before it, if it was the end of a pipeline.
    """

    kind: str
    parameters: dict[str, Any]
    attributes: dict[str, Any]
    text: SavedText | None = None

    @property
    def model(self) -> FittedModel[Any] | None:
        """The model of a linear or kernel classifier. The evidence estimators have none."""
        return self.attributes.get("model_")

    def to_estimator(self, name: str = "The file") -> "BaseEstimator":
        """Build the estimator, which imports scikit-learn. `name` is for the error message."""
        estimator = resolve_name(f"fastmoc:{self.kind}")()
        if unknown := self.parameters.keys() - estimator.get_params(deep=False):
            raise too_new(name, f"the parameter {min(unknown)!r}, which this release lacks")
        vars(estimator).update(self.parameters | self.attributes)
        return estimator


class FileContents(NamedTuple):
    """What a file holds, and the steps before it if it was the end of a pipeline."""

    saved: SavedModel | Background
    text: SavedText | None


def save(obj: Any, path: Path, *, sample: bool | None = None) -> None:
    """Write a background or a fitted estimator to a file that every later release can open.

    The file holds no pickle. It appears whole or not at all, and a failure leaves an existing
    file as it was. A review's file is never replaced. An estimator's parameter that is not plain
    data, such as a callable, is left out with a warning. A vectoriser with such a parameter is
    refused.

    Parameters
    ----------
    obj : Background, fitted fastmoc estimator, or pipeline
        What to save. A pipeline has a `TextVectorizer` or one of scikit-learn's, perhaps a
        `TfidfTransformer`, and then a linear or kernel classifier. For any other, or for a
        subclass, use pickle, joblib or skops.
    path : str or path
        Where to write. No suffix is added.
    sample : bool, default=None
        Whether to keep the raw rows that it has. By default an estimator keeps them
        only with ``keep_rows=True``, and a `Background` always does. No score or threshold of a
        fitted model needs them; labels fitted later do.

    Examples
    --------
    >>> from fastmoc import MomentClassifier, datasets, save
    >>> X, y = datasets.make_corpus(2000, 500, prior=0.05)
    >>> save(MomentClassifier().fit(X, y), "model.fastmoc")
    """
    if sample is not None:
        check_flag("sample", sample)
    is_pipeline = type(obj).__name__ == "Pipeline" and type(obj).__module__ == "sklearn.pipeline"
    has_text = is_pipeline and len(obj.steps) > 1
    last = obj[-1] if has_text else obj
    kind = type(last).__name__
    kinds = _PIPELINE_KINDS if has_text else KINDS
    if kind not in kinds or type(last) is not resolve_name(f"fastmoc:{kind}"):
        where = " as the last step" if has_text else ""
        raise TypeError(
            f"save(obj, path) takes a {', '.join(kinds[:-1])} or {kinds[-1]}{where}, not a {kind}. "
            "For a subclass or another pipeline, use pickle, joblib or skops."
        )
    if kind == "Background":
        text = SavedText.of_pipeline(obj, last.n_features) if has_text else None
        keeps_sample = sample is None or sample
        write_background(last if keeps_sample else last.without_sample(), path, text)
    elif last.__sklearn_is_fitted__():
        text = SavedText.of_pipeline(obj, last.n_features_in_) if has_text else None
        saved = SavedModel(kind, last.get_params(deep=False), vars(last), text)
        write_model(saved, path, sample=sample)
    else:
        from sklearn.exceptions import NotFittedError

        raise NotFittedError(f"This {kind} is not fitted yet. Fit it, then save.")


def load(path: Path) -> Any:
    """Read a background or a fitted estimator that `save` wrote.

    Nothing in the file is executed, and every shape, index and number is checked first.

    Parameters
    ----------
    path : str or path
        The file.

    Returns
    -------
    Background, fitted estimator or pipeline
        An object of the class that was saved. A file that the command made from a table gives a
        pipeline, whose `columns_` names that table's columns.

    Raises
    ------
    ValueError
        If the file is of another kind, is truncated or corrupt, or needs a later release.

    Examples
    --------
    >>> from fastmoc import Background, datasets, load, save
    >>> X, y = datasets.make_corpus(2000, 500, prior=0.05)
    >>> save(Background.from_data(X, rank=4), "background.fastmoc")
    >>> load("background.fastmoc")
    <Background of 2,000 rows x 500 features, rank 4>
    """
    saved, text = read_file(path)
    name = os.fspath(path)
    last = saved if isinstance(saved, Background) else saved.to_estimator(name)
    return last if text is None else text.pipeline(last, name)


def _text_record(text: SavedText | None) -> Record:
    if text is None:
        return {}
    try:
        record = TEXT_FIELDS.write(text, Context("file"))
        TEXT_FIELDS.read(record, Context("file"))  # Refuse now what could not be loaded later.
    except Damaged as error:
        raise ValueError(f"This pipeline cannot be saved: its {error}. Fit it again.") from None
    return {"text": record}


def write_background(background: Background, path: Path, text: SavedText | None = None) -> None:
    record = BACKGROUND_FIELDS.write(vars(background), Context("file")) | _text_record(text)
    write_record(record, path, "Background", BACKGROUND_FIELDS)


def write_model(saved: SavedModel, path: Path, *, sample: bool | None = None) -> None:
    state = as_stored(saved.attributes | saved.parameters, sample)
    context = Context("file")
    record: Record = {"background": None, "parameters": {}}
    for name in saved.parameters:
        value = state[name]
        if not isinstance(value, Background):
            record["parameters"] |= _parameter(name, value, context)
        elif value is state["model_"].background:
            record["given_background"] = SHARED
        else:
            record["given_background"] = BACKGROUND_FIELDS.write(vars(value), context)
    table = _fields_of(saved.kind)
    record |= table.write(state, context) | _text_record(_without_unused_terms(saved, state))
    write_record(record, path, saved.kind, table)


def _without_unused_terms(saved: SavedModel, state: dict[str, Any]) -> SavedText | None:
    """A model that keeps raw rows may yet learn more, and so keeps every term."""
    text = saved.text
    if text is None or text.vocabulary is None or saved.kind not in _LINEAR_FIELDS:
        return text
    model = state["model_"]
    if model.history is not None or model.background.sampled is not None:
        return text
    return text.with_vocabulary(text.vocabulary.keeping(model.scorer.is_used()))


def _parameter(name: str, value: Any, context: Context) -> Record:
    try:
        return {name: Value().write(value, context)}
    except TypeError:
        message = (
            f"A model file cannot hold the parameter {name}, a {type(value).__name__}. The loaded "
            f"model will score the same, with {name} at its default: set it again before refitting."
        )
        warn(UserWarning(message))
        return {}


def read_model(path: Path) -> SavedModel | Background:
    return read_file(path).saved


def read_file(path: Path) -> FileContents:
    context = Context("file")
    with opened(path) as (kind, record):
        text = read_field(record, "text", TEXT_FIELDS, context, optional=True)
        if text is not None:
            is_its_own = text.width == record.get("n_features") and kind not in _EVIDENCE_KINDS
            require(is_its_own, "is another model's", "text")
        if kind == "Background":
            return FileContents(BACKGROUND_FIELDS.read(record, context), text)
        if kind == "Review":
            raise ValueError(f"{path} is a review. Open it with Review.load(path, X).")
        if kind not in KINDS:
            raise too_new(path, f"a {kind!r}, which this release lacks")

        attributes = _fields_of(kind).read(record, context)
        parameters = read_field(record, "parameters", Values(), context)

        # The background that was given as a parameter is stored once if it is the model's own.
        given = record.get("given_background")
        if isinstance(given, str):
            require(given == SHARED and "model_" in attributes, "is unknown", "given_background")
            parameters["background"] = attributes["model_"].background
        elif given is not None:
            parameters["background"] = read_field(
                record, "given_background", BACKGROUND_FIELDS, context
            )

        # Earlier releases had no keep_rows.
        if "model_" in attributes and "keep_rows" not in parameters:
            upgraded = from_before_keep_rows(attributes | parameters)
            parameters["keep_rows"] = upgraded["keep_rows"]
            attributes["model_"] = upgraded["model_"]
        return FileContents(SavedModel(kind, parameters, attributes, text), text)
