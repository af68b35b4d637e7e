"""`fastmoc predict`: a row of output for each row of DATA, a batch at a time."""

from collections.abc import Iterator
from typing import Any

from fastmoc.cli.loading import open_rows
from fastmoc.cli.predictor import Predictor, Wanted, open_model
from fastmoc.cli.rows import Batch, Rows
from fastmoc.cli.table_files import open_table_file, open_text_output
from fastmoc.cli.tables import TableRows
from fastmoc.cli.writers import LineWriter, TableWriter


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
    rows = open_rows([data], settings, predictor.columns, output=output)
    wanted = Wanted(scores, probabilities, top_k, min_proba)
    if isinstance(rows, TableRows):
        writer = TableWriter(predictor, wanted, output, rows, settings.get("explain"))
        with open_table_file(output) as table:
            for batch in _batches(rows, predictor):
                writer.write(batch, table)
        writer.finish()
    else:
        lines = LineWriter(predictor, wanted, output, header)
        with open_text_output(output) as out:
            for batch in _batches(rows, predictor):
                lines.write(batch, out)


def _batches(rows: Rows, predictor: Predictor) -> Iterator[Batch]:
    for batch in rows.batches(predictor.n_threads):
        if batch.kept is not None and not batch.texts:
            yield batch  # A table without rows still has columns.
        yield from map(batch.take, predictor.batches(batch.X.shape[0]))
