"""`fastmoc train` and `fastmoc background`."""

from collections.abc import Sequence
from dataclasses import fields, replace
from pkgutil import resolve_name
from typing import Any

import click
from scipy import sparse

from fastmoc.background.background import Background
from fastmoc.cli.console import is_quiet, printable, shows_progress, status
from fastmoc.cli.cross_validation import cross_validate
from fastmoc.cli.figures import print_figures, print_report
from fastmoc.cli.loading import open_rows
from fastmoc.cli.options import with_numbered_classes
from fastmoc.cli.predictor import Predictor
from fastmoc.cli.rows import FileData, LabelNeed, SavedColumns
from fastmoc.data.threads import count_threads
from fastmoc.io.model_file import SavedModel, read_file, write_background, write_model
from fastmoc.model.fitted import LinearModel
from fastmoc.prepare.inputs import prepare
from fastmoc.prepare.params import MomentParams, SvcParams
from fastmoc.records.atomic import is_replaced
from fastmoc.training.loop import fit_linear

# The estimators' parameters that a plain fit has no use for. A file lists them all the same.
_OTHER_DEFAULTS: dict[str, dict[str, Any]] = {
    "MomentClassifier": {"warm_start": False},
    "RareSVC": {"scoring": "average_precision", "cv": 3},
}


def checked_params(kind: str, given: dict[str, Any]) -> MomentParams | SvcParams:
    """The checked parameters of the estimator of that class name, less those that no fit reads."""
    build = SvcParams if kind == "RareSVC" else MomentParams
    names = {field.name for field in fields(build)}
    return build(**{name: value for name, value in given.items() if name in names})


def _fit(kind: str, given: dict[str, Any], data: FileData) -> tuple[LinearModel, SavedModel]:
    """Only a search goes through the estimator, which imports scikit-learn."""
    params = replace(checked_params(kind, given), verbose=shows_progress())
    if kind == "MomentClassifierCV" or params.C == "cv":
        search = resolve_name(f"fastmoc:{kind}")(**given, verbose=params.verbose)
        model = search.fit(data.source, data.y, groups=data.groups).model_
        parameters = search.set_params(verbose=0).get_params(deep=False)
        found = {name: value for name, value in vars(search).items() if name.endswith("_")}
    else:
        model = fit_linear(prepare(data.source, data.y, None, params, groups=data.groups), params)
        found = {}
        defaults = {field.name: field.default for field in fields(params)}
        parameters = defaults | _OTHER_DEFAULTS[kind] | given
    if model.background.index_base is None:
        background = model.background.replace(index_base=data.source.index_base)
        model = replace(model, background=background)
    if data.label_numbers is not None:
        model = replace(model, labels=replace(model.labels, classes=data.label_numbers))
    return model, SavedModel(kind, parameters, found | {"model_": model}, data.text)


def _read_background(path: str) -> tuple[Background, SavedColumns]:
    saved, text = read_file(path)
    if isinstance(saved, Background):
        background = saved
    elif saved.model is None:
        raise ValueError(f"{path} holds no background. Make one with 'fastmoc background'.")
    elif saved.model.background.sampled is None:
        raise ValueError(
            f"{path} holds no sample of raw rows, which new labels need for their thresholds. "
            "Train it with --keep-rows (keep_rows=True), or use 'fastmoc background'."
        )
    else:
        background = saved.model.background
    return background, SavedColumns(path, background.n_features, background.index_base, text)


def train(
    paths: Sequence[str],
    output: str,
    kind: str,
    *,
    background: str | None = None,
    no_sample: bool = False,
    folds: int | None = None,
    report: bool = False,
    as_json: bool = False,
    **given: Any,
) -> None:
    """Fit the estimator of that kind and save it, or with `folds` print how well it does."""
    shared, columns = (None, None) if background is None else _read_background(background)
    rows = open_rows(paths, given, columns, keeps_texts=bool(folds))
    # A bad option should not wait for a long read.
    n_threads = checked_params(kind, given).n_threads
    if not rows.has_text_classes:
        with_numbered_classes(given)

    need: LabelNeed = "required" if shared is None else "optional"
    with rows.load(n_threads, need, may_stream=not folds) as data:
        if sparse.issparse(data.y):  # The classes of each tag are 0 and 1.
            with_numbered_classes(given)
        if shared is not None:
            given["background"] = shared.replace(index_base=data.source.index_base)
        if not data.is_labelled and (folds or shared is None):
            raise ValueError(
                f"{paths[0]}: no row has a label; label the rows (label:weight is not supported)"
                + ("" if folds else ", or if all are positives, pass --background")
            )
        if folds:
            figures = cross_validate(
                lambda part, fixed: _fit(kind, given | fixed, part)[0],
                data,
                checked_params(kind, given),
                folds,
            )
            print_figures(figures, as_json)
            return
        status("Fitting")
        model, saved = _fit(kind, given, data)

    write_model(saved, output, sample=False if no_sample else None)
    if not as_json:
        n_labels = len(model.labels)
        what = "1 label from" if n_labels == 1 else f"{n_labels:,} labels from"
        summarise(output, what, data, _search_result(model, saved))
    if report:
        print_report(Predictor(output, model, 1, saved.text), as_json, err=not is_replaced(output))


def _search_result(model: LinearModel, saved: SavedModel) -> str:
    chosen = saved.attributes.get("best_params_", {})
    flags = [f"--{name.replace('_', '-')} {value:g}" for name, value in chosen.items()]
    if saved.parameters.get("C") == "cv" and len(model.labels) == 1:
        flags = [f"-C {model.reports.C[0]:.3g}"]
    return f"; the search chose {' '.join(flags)}" if flags else ""


def build_background(
    paths: Sequence[str], output: str, *, n_jobs: int | None = None, **given: Any
) -> None:
    with open_rows(paths, given).load(count_threads(n_jobs), "ignored") as data:
        background = Background.from_data(data.source, **given)
    text = None if data.text is None else replace(data.text, last_name="background")
    write_background(background, output, text)
    summarise(output, "a background of", data)


def summarise(output: str, what: str, data: FileData, note: str = "") -> None:
    status()
    base = "" if data.text else f", counted from {data.source.index_base}"
    if not is_quiet():
        click.echo(
            f"{printable(output)}: {what} {data.n_rows:,} rows and {data.n_features:,} "
            f"features{base}{note}",
            # A model sent to standard output must stay whole.
            err=not is_replaced(output),
        )
