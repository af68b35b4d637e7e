"""`fastmoc update`, `recalibrate` and `label-errors`: what keeps a model and its labels right."""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import click
import numpy as np

from fastmoc.cli.console import print_table, shows_progress, spell, status
from fastmoc.cli.inputs import FileData, open_data, read_files
from fastmoc.cli.options import TableOptions
from fastmoc.cli.predictor import Predictor, name_labels, read_estimator
from fastmoc.cli.texts import Texts, as_known, as_text, columns_for
from fastmoc.cli.train import checked_params, summarise
from fastmoc.data.errors import shorten
from fastmoc.data.matrix import Matrix
from fastmoc.data.threads import count_threads
from fastmoc.io.model_file import SavedModel, write_model
from fastmoc.model.fitted import FittedModel
from fastmoc.model.history import KeptRows
from fastmoc.model.thresholds import Rule
from fastmoc.prepare.inputs import prepare
from fastmoc.prepare.params import SvcParams
from fastmoc.records.atomic import is_replaced, locked
from fastmoc.training.label_errors import find_errors
from fastmoc.updates import recalibrate as recalibration
from fastmoc.updates.partial_fit import Update

# Takes the saved estimator, its model, the rows, their y and the label of each of its columns.
Change = Callable[[SavedModel, FittedModel, Matrix, Any, Any], FittedModel]


def _labels_for(model: FittedModel, data: FileData) -> tuple[Any, np.ndarray | None]:
    """A file's labels as the model numbers them. It has a column for a label only if in use."""
    y = data.y
    labels = model.labels
    if labels.kind == "multilabel":
        return data.used_columns(labels.classes[0])
    if y is not None and labels.kind == "binary" and y.ndim == 1:
        common = labels.classes[1 - labels.rare]
        known = labels.classes.tolist()
        if common in (0, -1):  # Files write the negatives either way.
            y = np.where(np.isin(y, [0, -1]) & ~np.isin(y, known), common, y)
    return y, None


def _rewrite(
    paths: Sequence[str],
    path: str,
    change: Change,
    what: str,
    check: Callable[[SavedModel], Any],
    *,
    table: TableOptions,
    n_jobs: int | None = None,
    **reading: Any,
) -> None:
    if not is_replaced(path):
        raise click.UsageError(f"{path} is written again in place, so it must be a plain file.")
    with locked(path):
        saved = read_estimator(path)
        n_threads = count_threads(n_jobs)
        check(saved)
        model = saved.model
        assert model is not None
        if table.is_for(saved.text, path, reading):
            texts = Texts.read(paths, table.dialect(), columns_for(table, saved.text, path))
            is_labelled = texts.columns.label or not saved.parameters.get("background")
            y = as_known(texts.read_labels(model.labels), model.labels) if is_labelled else None
            data = texts.vectorized(y, n_threads, saved.text, path)
            model = change(saved, model, data.rows, y, None)
        else:
            predictor = Predictor(path, model, n_threads)
            predictor.check_numbered()
            data = read_files(predictor.open_data(*paths, **reading), n_threads)
            model = _by_number(model, data, partial(change, saved))
        write_model(replace(saved, attributes=saved.attributes | {"model_": model}), path)
    summarise(path, what, data)


def _by_number(model: FittedModel, data: FileData, change: Callable[..., Any]) -> FittedModel:
    """An svmlight file knows labels by their numbers alone."""
    names = model.labels.columns
    numbered = replace(model.labels, columns=None)
    model = change(replace(model, labels=numbered), data.rows, *_labels_for(model, data))
    if names is None:
        return model
    names = np.append(names, model.labels.classes[len(names) :].astype(object))
    return replace(model, labels=replace(model.labels, columns=names))


def update(paths: Sequence[str], path: str, **options: Any) -> None:
    def check(saved: SavedModel) -> None:
        if saved.kind != "RareSVC" or saved.model is None:
            raise ValueError(
                f"{path} is a {saved.kind}, and only a RareSVC can be updated. Train it with "
                "--keep-rows, and without the moment model's options."
            )
        if saved.model.history is None:
            raise ValueError(
                f"{path} lacks the rows that an update needs. Train it again with --keep-rows."
            )

    def change(saved: SavedModel, model: FittedModel, rows: Matrix, y: Any, classes: Any) -> Any:
        given = {"keep_rows": True, "n_jobs": options.get("n_jobs"), "verbose": shows_progress()}
        params = checked_params(saved.kind, saved.parameters | given)
        assert isinstance(params, SvcParams)
        if y is None and params.background is None:
            raise ValueError(f"{paths[0]}: no row has a label. Label the rows.")
        step = Update.of(model, KeptRows.of(rows, np.ones(len(rows))), y, classes, params)
        saved.attributes.pop("cv_results_", None)
        saved.parameters["keep_rows"] = True
        return model if step is None else step.run()

    _rewrite(paths, path, change, "updated with", check, **options)


def recalibrate(data: str, path: str, **options: Any) -> None:
    def check(saved: SavedModel) -> None:
        if saved.model is None:
            raise ValueError(f"{path} is an {saved.kind}, which cannot be recalibrated.")

    def change(saved: SavedModel, model: FittedModel, rows: Matrix, y: Any, classes: Any) -> Any:
        if y is None:
            raise ValueError(f"{data}: no row has a label. Label the rows.")
        rule = Rule(*map(saved.parameters.get, Rule.__dataclass_fields__))
        weights = np.ones(len(rows))
        prior = saved.parameters.get("prior")
        return recalibration.recalibrate(model, rows, y, weights, rule, prior, classes)

    _rewrite([data], path, change, "recalibrated on", check, **options)


def label_errors(
    path: str,
    *,
    top: int,
    table: TableOptions,
    as_json: bool = False,
    n_jobs: int | None = None,
    **reading: Any,
) -> None:
    params = SvcParams(n_jobs=n_jobs, verbose=shows_progress())
    shown = {}
    if table.is_for(None, None, reading):
        keep = reading.get("keep", ())
        char_ngrams = reading.get("char_ngrams", False)
        texts = Texts.read([path], table.dialect(), columns_for(table, None), keep)
        data = texts.vectorized(texts.read_labels(), params.n_threads, None, "", char_ngrams)
        shown = dict(zip(keep, texts.kept, strict=True)) | {"text": list(texts.texts)}
    else:
        data = read_files(open_data([path], None, **reading), params.n_threads)
    if data.y is None:
        raise ValueError(f"{path}: no row has a label, so there is none to check.")
    found = find_errors(prepare(data.source, data.y, None, params), params, None, top)
    labels = found["label"] if data.label_numbers is None else data.label_numbers[found["label"]]
    columns = {
        "row": (found["row"] + 1).tolist(),
        "label": name_labels(labels),
        "given": name_labels(found["given"]),
        "probability": found["probability"].tolist(),
    }
    for name, cells in shown.items():
        columns[f"kept_{name}" if name in columns else name] = [
            as_text(cells[i]) for i in found["row"]
        ]
    rows = list(zip(*columns.values(), strict=True))
    if as_json:
        status()
        click.echo(json.dumps([dict(zip(columns, row, strict=True)) for row in rows]))
    else:
        print_table([list(map(_for_terminal, row)) for row in [list(columns), *rows]])


def _for_terminal(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else spell(shorten(str(value)))
