"""`fastmoc label-errors`."""

import json
from typing import Any

import click

from fastmoc.cli.console import print_table, shows_progress, spell, status
from fastmoc.cli.loading import open_rows
from fastmoc.cli.predictor import name_labels
from fastmoc.data.errors import shorten
from fastmoc.prepare.inputs import prepare
from fastmoc.prepare.params import SvcParams
from fastmoc.training.label_errors import find_errors


def label_errors(
    path: str, *, top: int, as_json: bool = False, n_jobs: int | None = None, **settings: Any
) -> None:
    params = SvcParams(n_jobs=n_jobs, verbose=shows_progress())
    opened = open_rows([path], settings, keeps_texts=True)
    with opened.load(params.n_threads, "required", may_stream=False) as data:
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
    shown = data.shown if data.texts is None else data.shown | {"text": data.texts}
    for name, cells in shown.items():
        title = f"kept_{name}" if name in columns else name
        columns[title] = [cells[row] for row in found["row"]]
    rows = list(zip(*columns.values(), strict=True))
    if as_json:
        status()
        click.echo(json.dumps([dict(zip(columns, row, strict=True)) for row in rows]))
    else:
        print_table([list(map(_for_terminal, row)) for row in [list(columns), *rows]])


def _for_terminal(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else spell(shorten(str(value)))
