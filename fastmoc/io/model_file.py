"""`save` and `load`, and beneath them files that are read and written without scikit-learn.

docs/model-files.md defines the format.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import fastmoc
from fastmoc.background.background import Background
from fastmoc.errors import warn
from fastmoc.io import tables
from fastmoc.io.archive import Archive, is_archive, write_archive
from fastmoc.io.atomic import atomic_write
from fastmoc.io.fields import (
    Context,
    Damaged,
    Integer,
    Record,
    Table,
    Value,
    Values,
    read_field,
    require,
)
from fastmoc.io.tables import BACKGROUND, ESTIMATORS, SHARED, VERSION
from fastmoc.model.fitted import FittedModel

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator

Path = str | os.PathLike[str]
KINDS = ("Background", *ESTIMATORS)


@dataclass(frozen=True)
class SavedModel:
    """A fitted estimator as a file holds it.

    `kind` is the name of its class. A parameter that `parameters` lacks has its default.
    `attributes` are the fitted ones, such as "model_" and "best_params_".
    """

    kind: str
    parameters: dict[str, Any]
    attributes: dict[str, Any]

    @property
    def model(self) -> FittedModel[Any] | None:
        """The model of a linear or kernel classifier. The evidence estimators have none."""
        return self.attributes.get("model_")

    def to_estimator(self, name: str = "The file") -> "BaseEstimator":
        """Build the estimator, which imports scikit-learn. `name` is for the error message."""
        estimator = getattr(fastmoc, self.kind)()
        if unknown := self.parameters.keys() - estimator.get_params(deep=False):
            raise _newer(name, f"the parameter {min(unknown)!r}, which this release lacks")
        vars(estimator).update(self.parameters | self.attributes)
        return estimator


def save(obj: Any, path: Path, *, sample: bool = True) -> None:
    """Write a background or a fitted estimator to a file that every later release can open.

    The file holds no pickle. It appears whole or not at all, and a failure leaves an existing
    file as it was. A parameter that is not plain data, such as a callable, is left out with a
    warning.

    Parameters
    ----------
    obj : Background or fitted fastmoc estimator
        What to save. For a pipeline or a subclass, use pickle, joblib or skops.
    path : str or path
        Where to write. No suffix is added.
    sample : bool, default=True
        Whether to keep the raw rows of a background's sample. No score or threshold of a fitted
        model needs them; labels fitted later do.

    Examples
    --------
    >>> from fastmoc import MomentClassifier, datasets, save
    >>> X, y = datasets.make_corpus(2000, 500, prior=0.05)
    >>> save(MomentClassifier().fit(X, y), "model.fastmoc")
    """
    kind = type(obj).__name__
    if kind not in KINDS or type(obj) is not getattr(fastmoc, kind):
        raise TypeError(
            f"save(obj, path) takes a {', '.join(KINDS[:-1])} or {KINDS[-1]}, not a {kind}. "
            "For a pipeline or a subclass, use pickle, joblib or skops."
        )
    if sample not in (True, False):
        raise ValueError(f"sample must be True or False, not {sample!r}.")
    if kind == "Background":
        write_object(vars(obj if sample else obj.without_sample()), path, kind, BACKGROUND)
    elif obj.__sklearn_is_fitted__():
        write_model(SavedModel(kind, obj.get_params(deep=False), vars(obj)), path, sample=sample)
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
    Background or fitted estimator
        An object of the class that was saved.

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
    saved = read_model(path)
    return saved if isinstance(saved, Background) else saved.to_estimator(os.fspath(path))


def write_model(saved: SavedModel, path: Path, *, sample: bool = True) -> None:
    state, context = saved.attributes | saved.parameters, Context("file")
    if not sample or state.get("sample_size") == 0:
        state = tables.without_raw_rows(state)
    record: Record = {"background": None, "parameters": {}}
    for name in saved.parameters:
        value = state[name]
        if isinstance(value, Background):
            is_shared = value is state["model_"].background
            record["given_background"] = (
                SHARED if is_shared else BACKGROUND.write(vars(value), context)
            )
        elif not _is_added_default(name, value):
            record["parameters"] |= _parameter(name, value, context)
    table = ESTIMATORS[saved.kind]
    _write(record | table.write(state, context), path, saved.kind, table, context)


def _is_added_default(name: str, value: Any) -> bool:
    if name not in tables.ADDED_PARAMETERS:
        return False
    default = tables.ADDED_PARAMETERS[name]
    return type(value) is type(default) and value == default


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
    context = Context("file")
    with _opened(path) as (kind, record):
        if kind == "Background":
            return BACKGROUND.read(record, context)
        if kind == "Review":
            raise ValueError(f"{path} is a review. Open it with Review.load(path, X).")
        if kind not in ESTIMATORS:
            raise _newer(path, f"a {kind!r}, which this release lacks")
        attributes = ESTIMATORS[kind].read(record, context)
        parameters = read_field(record, "parameters", Values(), context)
        if isinstance(given := record.get("given_background"), str):
            require(given == SHARED and "model_" in attributes, "is unknown", "given_background")
            parameters["background"] = attributes["model_"].background
        elif given is not None:
            parameters["background"] = read_field(record, "given_background", BACKGROUND, context)
        return SavedModel(kind, parameters, attributes)


def write_object(obj: Any, path: Path, kind: str, table: Table) -> None:
    """Write any object by its table."""
    context = Context("file")
    _write(table.write(obj, context), path, kind, table, context)


def read_object(path: Path, kind: str, table: Table) -> Any:
    with _opened(path) as (found, record):
        if found != kind:
            raise ValueError(f"{path} holds a {found}, not a {kind}. Open it with fastmoc.load.")
        return table.read(record, Context("file"))


def _write(record: Record, path: Path, kind: str, table: Table, context: Context) -> None:
    try:  # It is better to hear of a fault now than when the file is all that is left.
        table.read(record, context)
    except Damaged as error:
        raise ValueError(f"This {kind} cannot be saved: {error}. Fit it again.") from None
    with atomic_write(path) as file:
        write_archive(file, {"version": max(context.versions), "kind": kind, **record})


def _newer(path: Path, novelty: str) -> ValueError:
    return ValueError(f"{path} comes from a newer fastmoc: it has {novelty}. Upgrade fastmoc.")


@contextmanager
def _opened(path: Path) -> Iterator[tuple[str, Record]]:
    """A file's kind and record. A fault that the block finds in them is reported as the file's."""
    with open(os.fspath(path), "rb") as file:
        if not file.seekable():
            raise ValueError(f"{path} is a pipe, and load needs to seek. Copy it to a file first.")
        if not is_archive(file):
            raise ValueError(
                f"{path} is {'not a fastmoc file' if file.tell() else 'empty'}. Give the path of "
                "a model or background that fastmoc saved."
            )
        try:
            archive = Archive(file)
            manifest = archive.manifest()
            require(isinstance(manifest, dict), "is not a record", "its manifest")
            if (version := read_field(manifest, "version", Integer(1), Context("file"))) > VERSION:
                novelty = f"format version {version}, and this release reads up to {VERSION}"
                raise _newer(path, novelty)
            require(isinstance(manifest.get("kind"), str), "is not a name", "kind")
            record = archive.with_arrays(manifest)
            require(isinstance(record, dict), "is not a record", "its manifest")
            yield manifest["kind"], record
        except (Damaged, RecursionError) as error:
            raise ValueError(f"{path} is damaged: {error}. Copy or save it again.") from None
