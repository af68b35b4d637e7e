"""`fastmoc train`, with its cross-validation, and `fastmoc background`."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import fields, replace
from pkgutil import resolve_name
from typing import Any

import click
import numpy as np
from scipy import sparse

from fastmoc.background.background import Background
from fastmoc.cli.console import is_quiet, printable, shows_progress, status
from fastmoc.cli.evaluation import Scored, measure, print_figures, print_report, score_rows
from fastmoc.cli.inputs import FileData, SavedColumns, load_data, open_data
from fastmoc.cli.prediction import Predictor
from fastmoc.data.errors import ParameterError, warn
from fastmoc.data.sources import MemorySource
from fastmoc.data.threads import count_threads
from fastmoc.io.layout import Layout
from fastmoc.io.model_file import SavedModel, read_model, save, write_model
from fastmoc.model.fitted import LinearModel
from fastmoc.model.saved import as_stored
from fastmoc.records.atomic import is_replaced
from fastmoc.training.data import prepare
from fastmoc.training.loop import fit_linear
from fastmoc.training.params import FitParams, MomentParams, SvcParams
from fastmoc.training.targets import read_targets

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
        model, found = fit_linear(prepare(data.source, data.y, None, params), params), {}
        defaults = {field.name: field.default for field in fields(params)}
        parameters = defaults | _OTHER_DEFAULTS[kind] | given
    if model.background.index_base is None:
        background = model.background.replace(index_base=data.source.index_base)
        model = replace(model, background=background)
    if data.label_numbers is not None:
        model = replace(model, labels=replace(model.labels, classes=data.label_numbers))
    return model, SavedModel(kind, parameters, found | {"model_": model})


def _read_background(path: str) -> Background:
    saved = read_model(path)
    if isinstance(saved, Background):
        return saved
    if saved.model is None:
        raise ValueError(f"{path} holds no background. Make one with 'fastmoc background'.")
    if saved.model.background.sampled is None:
        raise ValueError(
            f"{path} holds no sample of raw rows, which new labels need for their thresholds. "
            "Train it with --keep-rows (keep_rows=True), or use 'fastmoc background'."
        )
    return saved.model.background


def train(
    paths: Sequence[str],
    output: str,
    kind: str,
    *,
    background: str | None = None,
    stream: bool | None = None,
    scheduler: str | None = None,
    no_sample: bool = False,
    folds: int | None = None,
    report: bool = False,
    as_json: bool = False,
    **given: Any,
) -> None:
    """Fit the estimator of that kind and save it, or with `folds` print how well it does."""
    names = ("zero_based", "n_features", "multilabel", "like")
    reading, columns = {name: given.pop(name) for name in names if name in given}, None
    n_threads = checked_params(
        kind, given
    ).n_threads  # A bad option should not wait for a long read.
    if background is not None:
        shared = _read_background(background)
        columns = SavedColumns(background, shared.n_features, shared.index_base)
    reader = open_data(paths, columns, **reading)
    with load_data(reader, False if folds else stream, scheduler, n_threads) as data:
        if background is not None:
            given["background"] = shared.replace(index_base=data.source.index_base)
        if data.layout.n_labels == 0 and (folds or background is None):
            raise ValueError(
                f"{paths[0]}: no row has a label; label the rows (label:weight is not supported)"
                + ("" if folds else ", or if all are positives, pass --background")
            )
        if folds:
            _cross_validate(kind, given, data, folds, as_json)
            return
        status("Fitting")
        model, saved = _fit(kind, given, data)
    write_model(saved, output, sample=False if no_sample else None)
    n_labels, note = len(model.labels), _search_result(model, saved)
    if not as_json:
        summarise(output, f"{n_labels:,} label{'s' * (n_labels != 1)} from", data.layout, note)
    if report:
        print_report(model, as_json, err=not is_replaced(output))


def _cross_validate(
    kind: str, given: dict[str, Any], data: FileData, n_folds: int, as_json: bool
) -> None:
    def fit(part: FileData, pos_label: Any) -> LinearModel:
        return _fit(kind, given | {"pos_label": pos_label}, part)[0]

    print_figures(cross_validate(fit, data, checked_params(kind, given), n_folds), as_json)


def _search_result(model: LinearModel, saved: SavedModel) -> str:
    chosen = saved.attributes.get("best_params_", {})
    flags = [f"--{name.replace('_', '-')} {value:g}" for name, value in chosen.items()]
    if saved.parameters.get("C") == "cv" and len(model.labels) == 1:
        flags = [f"-C {model.reports.C[0]:.3g}"]
    return f"; the search chose {' '.join(flags)}" if flags else ""


def build_background(
    paths: Sequence[str],
    output: str,
    *,
    zero_based: bool | None = None,
    n_features: int | None = None,
    like: str | None = None,
    scheduler: str | None = None,
    n_jobs: int | None = None,
    **given: Any,
) -> None:
    reader = open_data(
        paths, None, like, zero_based=zero_based, n_features=n_features, skip_labels=True
    )
    with load_data(reader, None, scheduler, count_threads(n_jobs)) as data:
        background = Background.from_data(data.source, **given)
    save(background, output)
    summarise(output, "a background of", data.layout)


def summarise(output: str, what: str, layout: Layout, note: str = "") -> None:
    status()
    if not is_quiet():
        click.echo(
            f"{printable(output)}: {what} {layout.n_rows:,} rows and {layout.n_features:,} "
            f"features, counted from {int(not layout.zero_based)}{note}",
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
    folds = (KFold if sparse.issparse(y) else StratifiedKFold)(
        n_folds, shuffle=True, random_state=seed
    )
    with warnings.catch_warnings():
        # The figures are of all folds together, so it does no harm that some lack a class.
        warnings.filterwarnings("ignore", "The least populated class")
        return [held_out for _, held_out in folds.split(np.empty(y.shape[0]), y)]


def cross_validate(
    fit: Callable[[FileData, Any], LinearModel], data: FileData, params: FitParams, n_folds: int
) -> dict[str, Any]:
    """The figures of all folds together. `fit` takes some of the rows, and the rare class."""
    assert isinstance(data.source, MemorySource)
    rows, y = data.source.rows, data.y
    targets = read_targets(y, np.ones(len(rows)), params.pos_label, params.background, rows)
    if not targets.has_negatives:
        raise ValueError("Cross-validation needs negatives, and every row is a positive.")
    # The folds must agree on the rare class.
    rare = targets.labels.names.item() if targets.labels.kind == "binary" else None
    folds = _held_out_rows(y, n_folds, params.random_state)
    models: list[LinearModel] = []
    for number, held_out in enumerate(folds, 1):
        status(f"Fitting fold {number} of {len(folds)}")
        kept = np.delete(np.arange(len(rows)), held_out)
        source = MemorySource(rows.take(kept), np.ones(len(kept)), params.n_threads)
        part = replace(data, source=source, y=y[kept], label_numbers=None)
        models.append(as_stored({"model_": fit(part, rare)})["model_"])

    def batches() -> Iterator[Scored]:
        for held_out, model in zip(folds, models, strict=True):
            X = rows.take(held_out).to_csr().to_scipy()
            yield from score_rows(Predictor("", model, params.n_threads), X, y[held_out])

    names = targets.labels.names if data.label_numbers is None else data.label_numbers
    return measure(batches, list(map(str, names)))
