"""`fastmoc train`, with its cross-validation, and `fastmoc background`."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import fields, replace
from pkgutil import resolve_name
from typing import Any

import click
import numpy as np
from scipy import sparse

from fastmoc.background.background import Background
from fastmoc.cli.console import is_quiet, printable, shows_progress, status
from fastmoc.cli.figures import Verdicts, judge, measure, print_figures, print_report
from fastmoc.cli.loading import open_rows
from fastmoc.cli.options import with_numbered_classes
from fastmoc.cli.predictor import Predictor
from fastmoc.cli.rows import FileData, LabelNeed, SavedColumns
from fastmoc.cli.svmlight import by_name
from fastmoc.data.errors import ParameterError, warn
from fastmoc.data.sources import MemorySource
from fastmoc.data.threads import count_threads
from fastmoc.io.model_file import SavedModel, read_file, write_background, write_model
from fastmoc.model.fitted import LinearModel
from fastmoc.model.saved import as_stored
from fastmoc.prepare.inputs import prepare
from fastmoc.prepare.params import MomentParams, SvcParams
from fastmoc.prepare.targets import Targets, label_first_fit
from fastmoc.records.atomic import is_replaced
from fastmoc.training.loop import fit_linear

# The estimators' parameters that a plain fit has no use for. A file lists them all the same.
_OTHER_DEFAULTS: dict[str, dict[str, Any]] = {
    "MomentClassifier": {"warm_start": False},
    "RareSVC": {"scoring": "average_precision", "cv": 3},
}


def checked_params(kind: str, given: dict[str, Any]) -> MomentParams | SvcParams:
    """The checked parameters of the estimator of that class name, less those of its search."""
    own = {name: value for name, value in given.items() if name not in ("scoring", "cv")}
    return SvcParams(**own) if kind == "RareSVC" else MomentParams(**own)


def _fit(kind: str, given: dict[str, Any], data: FileData) -> tuple[LinearModel, SavedModel]:
    """Only a search goes through the estimator, which imports scikit-learn."""
    params = replace(checked_params(kind, given), verbose=shows_progress())
    if kind == "MomentClassifierCV" or params.C == "cv":
        search = resolve_name(f"fastmoc:{kind}")(**given, verbose=params.verbose)
        model = search.fit(data.source, data.y).model_
        parameters = search.set_params(verbose=0).get_params(deep=False)
        found = {name: value for name, value in vars(search).items() if name.endswith("_")}
    else:
        model = fit_linear(prepare(data.source, data.y, None, params), params)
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
    rows = open_rows(paths, given, columns)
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
            print_figures(_cross_validate(kind, given, data, folds), as_json)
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


def _held_out_rows(y: Any, n_folds: int, seed: int) -> list[np.ndarray]:
    """The rows of each fold. They are shuffled, and stratified where `y` has classes."""
    from sklearn.model_selection import KFold, StratifiedKFold  # Slow to import.

    if n_folds > y.shape[0]:
        raise ParameterError(f"folds must be at most the {y.shape[0]} rows.", "folds")
    if not sparse.issparse(y):
        classes, counts = np.unique(y, return_counts=True)
        if counts.min() < 2:
            raise ValueError(
                f"Cross-validation needs two rows of each class, and {classes[counts.argmin()]} "
                "has one. Add a row, or drop that class."
            )
        if n_folds > counts.max():
            n_folds = int(counts.max())
            warn(UserWarning(f"No class has over {n_folds} rows, which limits the folds."))
    splitter = KFold if sparse.issparse(y) else StratifiedKFold
    folds = splitter(n_folds, shuffle=True, random_state=seed)
    with warnings.catch_warnings():
        # The figures are of all folds together, so it does no harm that some lack a class.
        warnings.filterwarnings("ignore", "The least populated class")
        return [held_out for _, held_out in folds.split(np.empty(y.shape[0]), y)]


def _cross_validate(
    kind: str, given: dict[str, Any], data: FileData, n_folds: int
) -> dict[str, Any]:
    """The figures of all folds together."""
    params = checked_params(kind, given)
    rows = data.rows
    targets = Targets.of(label_first_fit(data.y, np.ones(len(rows)), params, rows))
    if not targets.has_negatives:
        raise ValueError("Cross-validation needs negatives, and every row is a positive.")
    labels = targets.labels
    if labels.kind == "binary":  # The folds must agree on the rare class.
        given = given | {"pos_label": labels.rare_class}

    folds = _held_out_rows(data.y, n_folds, params.random_state)
    models: list[LinearModel] = []
    for number, held_out in enumerate(folds, 1):
        status(f"Fitting fold {number} of {len(folds)}")
        kept = np.delete(np.arange(len(rows)), held_out)
        source = MemorySource(rows.take(kept), np.ones(len(kept)), params.n_threads)
        part = replace(data, source=source, y=data.y[kept], label_numbers=None)
        model, _ = _fit(kind, given, part)
        models.append(as_stored({"model_": model})["model_"])

    def batches() -> Iterator[Verdicts]:
        for held_out, model in zip(folds, models, strict=True):
            X = rows.take(held_out).to_csr().to_scipy()
            y = by_name(data.y[held_out], model.labels)
            yield from judge(Predictor("", model, params.n_threads), X, y)

    names = labels.names if data.label_numbers is None else data.label_numbers
    return measure(batches, list(map(str, names)))
