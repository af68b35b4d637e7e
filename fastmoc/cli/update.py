"""`fastmoc update`, `add-label` and `recalibrate`, which change a saved model in place."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any
from unicodedata import normalize

import click
import numpy as np

from fastmoc.cli.console import shows_progress, spell
from fastmoc.cli.labels import NamedLabels
from fastmoc.cli.loading import open_rows
from fastmoc.cli.predictor import Predictor, read_estimator
from fastmoc.cli.rows import FileData, LabelNeed
from fastmoc.cli.train import checked_params, summarise
from fastmoc.data.errors import name_some, warn
from fastmoc.data.threads import count_threads
from fastmoc.io.model_file import SavedModel, write_model
from fastmoc.model.fitted import FittedModel
from fastmoc.model.history import KeptRows, hash_groups
from fastmoc.model.labels import NEW, LabelEncoding
from fastmoc.model.linear import LinearScorer
from fastmoc.model.spelling import find_twins, plain_form
from fastmoc.model.thresholds import Rule
from fastmoc.prepare.params import SvcParams
from fastmoc.records.atomic import is_replaced, locked
from fastmoc.updates import add_label as adding
from fastmoc.updates import recalibrate as recalibration
from fastmoc.updates.partial_fit import Update
from fastmoc.updates.widening import widen_background, widen_model


@contextmanager
def _held(path: str) -> Iterator[SavedModel]:
    """The saved estimator, which no other command may change meanwhile."""
    if not is_replaced(path):
        raise click.UsageError(f"{path} is written again in place, so it must be a plain file.")
    with locked(path):
        yield read_estimator(path)


def _load(
    paths: Sequence[str],
    path: str,
    saved: SavedModel,
    need: LabelNeed,
    settings: dict[str, Any],
    is_learnt: bool = False,
) -> tuple[FileData, NamedLabels | None]:
    assert saved.model is not None
    n_threads = count_threads(settings.get("n_jobs"))
    rows = open_rows(paths, settings, Predictor(path, saved.model, n_threads, saved.text).columns)
    data, labels = rows.load_for(saved.model.labels, n_threads, need, is_learnt)
    if labels is None and need == "required":
        raise ValueError(f"{paths[0]}: no row has a label. Label the rows.")
    return data, labels


def _write(saved: SavedModel, model: FittedModel, path: str) -> None:
    write_model(replace(saved, attributes=saved.attributes | {"model_": model}), path)


def update(paths: Sequence[str], path: str, **settings: Any) -> None:
    with _held(path) as saved:
        earlier = _updatable_model(saved, path)
        saved.parameters["keep_rows"] = True
        saved.attributes.pop("cv_results_", None)
        own = {"n_jobs": settings.get("n_jobs"), "verbose": shows_progress()}
        params = checked_params(saved.kind, saved.parameters | own)
        assert isinstance(params, SvcParams)

        need: LabelNeed = "required" if params.background is None else "optional"
        data, labels = _load(paths, path, saved, need, settings, is_learnt=True)
        saved = _with_new_terms(saved, data, path)
        params = replace(params, background=saved.parameters.get("background"))
        y = None
        if labels is not None:
            _warn_of_absent_columns(labels, earlier.labels, paths[0])
            y = labels.as_y(earlier.labels.names.tolist()[:1])  # A matrix needs a column.
        groups = hash_groups(data.groups, data.n_rows)
        batch = KeptRows.of(data.rows, np.ones(data.n_rows), groups=groups)
        step = Update.of(earlier, batch, y, None, params)
        model = earlier if step is None else step.run()

        is_new = model.labels.class_origins(earlier.labels) == NEW
        if saved.text is None and model.labels.kind == "multilabel":
            # An svmlight file knows a label by its number, whatever its position.
            classes = np.where(is_new, model.labels.names, model.labels.classes).astype(np.int64)
            model = replace(model, labels=replace(model.labels, classes=classes))
        _write(saved, model, path)

    names = np.array(Predictor(path, model, 1, saved.text).class_names, object)
    added = ", ".join(spell(name, ",") for name in names[is_new])
    summarise(path, "updated with", data, f"; new labels: {added}" if added else "")


def add_label(
    paths: Sequence[str],
    path: str,
    name: str,
    *,
    prior: float | None = None,
    replaces: bool = False,
    **settings: Any,
) -> None:
    with _held(path) as saved:
        model = saved.model
        if model is None or not isinstance(model.scorer, LinearScorer):
            raise ValueError(f"{path} is no linear classifier, so it takes no new label.")
        if model.background.sampled is None:
            raise ValueError(
                f"{path} holds no sample of raw rows, which a new label needs for its threshold. "
                "Train it again with --keep-rows."
            )
        label = _as_model_spells(name, model.labels, is_number=saved.text is None)
        if model.labels.has(label) and not replaces:
            raise ValueError(
                f"{path} already has the label {label!r}. Choose another name, or pass --replace."
            )
        own = {"prior": prior, "class_weight": None, "n_jobs": settings.get("n_jobs")}
        chosen = saved.attributes.get("best_params_", {})
        params = checked_params(saved.kind, saved.parameters | chosen | own)

        data, _ = _load(paths, path, saved, "ignored", settings, is_learnt=True)
        saved = _with_new_terms(saved, data, path)
        model = widen_model(model, data.n_features)
        examples = adding.Examples(data.rows, groups=data.groups)
        _write(saved, adding.add_label(model, label, replaces, examples, params), path)
    summarise(path, f"learnt {spell(str(label))} from", data)


def _as_model_spells(name: str, known: LabelEncoding, is_number: bool) -> str | int:
    """A model of svmlight files numbers its labels, as those files do."""
    name = normalize("NFC", name.strip())
    if not name:
        raise click.UsageError("NAME is empty. Give the label a name.")
    names = known.class_names.tolist()
    spelling = find_twins([name], names, are_classes=False).get(name, name)
    if spelling in names or all(isinstance(each, str) for each in names):
        return spelling
    if isinstance(number := plain_form(name), int):
        return number
    if is_number or known.kind == "multiclass":
        raise click.UsageError("The model's labels are numbers, so NAME must be one.")
    return name


def _with_new_terms(saved: SavedModel, data: FileData, path: str) -> SavedModel:
    if saved.text is None or data.text is None:
        return saved
    if data.text.vocabulary is None:
        if saved.text.vectorizer.terms is not None:
            message = (
                f"{path} has a {saved.text.vectorizer.kind}, which ignores new words. For a model "
                "that learns them, train again on all the rows."
            )
            warn(UserWarning(message))
        return saved
    parameters = saved.parameters
    if (background := parameters.get("background")) is not None:
        parameters = parameters | {"background": widen_background(background, data.n_features)}
    text = saved.text.with_vocabulary(data.text.vocabulary)
    return replace(saved, parameters=parameters, text=text)


def _updatable_model(saved: SavedModel, path: str) -> FittedModel:
    if saved.kind != "RareSVC" or saved.model is None:
        raise ValueError(
            f"{path} is a {saved.kind}, and only a RareSVC can be updated. Train it with "
            "--keep-rows, and without the moment model's options."
        )
    if saved.model.history is None or not saved.model.history.is_whole:
        raise ValueError(
            f"{path} lacks the rows that an update needs. Train it again with --keep-rows."
        )
    return saved.model


def _warn_of_absent_columns(labels: NamedLabels, known: LabelEncoding, path: str) -> None:
    named = set(labels.names)
    absent = [name for name in known.names.tolist() if name not in named]
    if labels.are_columns and known.kind == "multilabel" and absent:
        message = (
            f"No row of {path} counts as having {name_some(absent)}. If some do, give those tags' "
            "columns with --label too."
        )
        warn(UserWarning(message))


def recalibrate(data_path: str, path: str, **settings: Any) -> None:
    with _held(path) as saved:
        model = saved.model
        if model is None:
            raise ValueError(f"{path} is an {saved.kind}, which cannot be recalibrated.")
        data, labels = _load([data_path], path, saved, "required", settings)
        assert labels is not None
        # A list of a row's tags also says which ones it lacks.
        y = labels.as_y([] if labels.are_columns else model.labels.names.tolist())
        parameters = saved.parameters
        model = recalibration.recalibrate(
            model,
            data.rows,
            y,
            np.ones(data.n_rows),
            Rule(*map(parameters.get, Rule.__dataclass_fields__)),
            parameters.get("prior"),
            has_own_background=parameters.get("background") is None,
        )
        _write(saved, model, path)
    summarise(path, "recalibrated on", data)
