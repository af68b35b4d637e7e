"""`fastmoc predict`: a row of output for each row of DATA, a batch at a time."""

import sys
from contextlib import nullcontext
from typing import Any

from fastmoc.cli.loading import open_rows
from fastmoc.cli.predictor import Wanted, open_model
from fastmoc.cli.tables import TableRows
from fastmoc.cli.writers import LineWriter, TableWriter
from fastmoc.records.atomic import atomic_write


def predict(
    data: str,
    path: str,
    output: str,
    *,
    scores: bool = False,
    probabilities: bool = False,
    top_k: int | None = None,
    min_proba: float | str | None = None,
    header: bool = False,
    n_jobs: int | None = None,
    **settings: Any,
) -> None:
    predictor = open_model(path, n_jobs)
    rows = open_rows([data], settings, predictor.columns)
    wanted = Wanted(scores, probabilities, top_k, min_proba)
    writer: TableWriter | LineWriter
    if isinstance(rows, TableRows):
        writer = TableWriter(predictor, wanted, output, rows, settings.get("explain"))
    else:
        writer = LineWriter(predictor, wanted, output, header)

    with nullcontext(sys.stdout) if output == "-" else atomic_write(output, "w") as out:
        for batch in rows.batches(predictor.n_threads):
            for some in predictor.batches(batch.X.shape[0]):
                writer.write(batch.take(some), out)
        writer.finish(out)
