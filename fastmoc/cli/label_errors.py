"""`fastmoc label-errors`."""

import json
import sys
from collections.abc import Sequence
from typing import Any

import click
import numpy as np

from fastmoc.cli.console import print_table, shows_progress, spell, status
from fastmoc.cli.loading import open_rows
from fastmoc.cli.outputs import check_holds_suspects
from fastmoc.cli.predictor import name_labels
from fastmoc.cli.rows import FileData, Kept, OutputColumn, Rows
from fastmoc.cli.table_files import form_for, open_table_file, output_column
from fastmoc.cli.tables import TableRows
from fastmoc.data.errors import shorten
from fastmoc.prepare.inputs import prepare
from fastmoc.prepare.params import SvcParams
from fastmoc.readers.tables.columns import Form
from fastmoc.readers.tables.reader import Style
from fastmoc.training.label_errors import find_errors


def label_errors(
    path: str,
    output: str,
    *,
    top: int,
    as_json: bool = False,
    n_jobs: int | None = None,
    **settings: Any,
) -> None:
    form = form_for(output)
    params = SvcParams(n_jobs=n_jobs, verbose=shows_progress())
    opened = open_rows([path], settings, keeps_texts=True, output=output)
    with opened.load(params.n_threads, "required", may_stream=False) as data:
        if data.y is None:
            raise ValueError(f"{path}: no row has a label, so there is none to check.")
        prepared = prepare(data.source, data.y, None, params)
        found = find_errors(prepared, params, None, top)

    rows = found["row"].tolist()
    kept = (data.shown or Kept(Style(path), range(1, data.n_rows + 1), [])).take(rows)
    own = _findings(found, data, kept, form)
    texts = []
    if data.texts is not None and not _has_texts(kept, opened):
        texts = [output_column(form, "text", "VARCHAR", (data.texts[row] for row in rows))]
    taken = {column.name for column in [*own, *texts]}
    copied = [
        x._replace(name=f"kept_{x.name}") if x.name.casefold() in taken else x for x in kept.columns
    ]
    columns = [*own, *copied, *texts]

    status()
    if as_json:
        cells: dict[str, Sequence[Any]] = {column.name: column.cells for column in columns}
        cells |= {"row": kept.rows, "probability": found["probability"].tolist()}
        records = zip(*cells.values(), strict=True)
        click.echo(json.dumps([dict(zip(cells, record, strict=True)) for record in records]))
    elif output == "-" and sys.stdout.isatty():
        lines = zip(*([column.name, *column.cells] for column in columns), strict=True)
        print_table([[spell(shorten(cell)) for cell in line] for line in lines])
    else:
        with open_table_file(output) as table:
            header = table.header([column.name for column in columns])
            check_holds_suspects(output, kept.style.separator, header)
            table.write(columns, kept.style)


def _findings(
    found: dict[str, np.ndarray], data: FileData, kept: Kept, form: Form
) -> list[OutputColumn]:
    labels = found["label"] if data.label_numbers is None else data.label_numbers[found["label"]]
    probabilities = found["probability"].tolist()
    return [
        output_column(form, "row", "BIGINT", kept.rows),
        output_column(form, "label", "VARCHAR", name_labels(labels)),
        output_column(form, "given", "VARCHAR", name_labels(found["given"])),
        output_column(form, "suggested", "VARCHAR", name_labels(found["suggested"])),
        output_column(form, "probability", "DOUBLE", probabilities, "{:.4g}".format),
    ]


def _has_texts(kept: Kept, opened: Rows) -> bool:
    """Whether the kept columns show each row's texts already."""
    assert isinstance(opened, TableRows)
    names = {column.name.casefold() for column in kept.columns}
    return all(name.casefold() in names for name in opened.columns.text)
