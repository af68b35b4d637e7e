"""`fastmoc predict`: a line for each row of an svmlight file, a block of rows at a time."""

import sys
from collections.abc import Iterable
from contextlib import nullcontext
from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fastmoc.cli.console import spell, status
from fastmoc.cli.options import TableOptions
from fastmoc.cli.outputs import check_holds_predictions
from fastmoc.cli.predictor import Predictor, open_model
from fastmoc.cli.tagging import tag
from fastmoc.records.atomic import atomic_write


class _Lines(NamedTuple):
    """A line for each row, and the names of their columns."""

    columns: list[str]
    rows: Iterable[str]


@lru_cache(1)
def _spelt(predictor: Predictor, separators: str) -> np.ndarray:
    return np.array([spell(name, separators) for name in predictor.class_names], object)


def _label_lines(predictor: Predictor, X: sparse.csr_matrix) -> _Lines:
    scores = predictor.decision_function(X)
    kind = predictor.labels.kind
    if kind != "multilabel":
        best = predictor.is_above(scores).astype(int) if kind == "binary" else scores.argmax(axis=1)
        return _Lines(["label"], _spelt(predictor, "")[best])
    flagged = sparse.csr_array(predictor.is_above(scores))
    found = _spelt(predictor, ",")[flagged.indices].tolist()
    return _Lines(["labels"], (",".join(found[a:b]) for a, b in pairwise(flagged.indptr.tolist())))


def _number_lines(predictor: Predictor, values: np.ndarray) -> _Lines:
    # The one score of two classes speaks for the second.
    values = values.reshape(len(values), -1)
    columns = _spelt(predictor, " ")[-values.shape[1] :].tolist()
    return _Lines(columns, (" ".join(map(repr, row)) for row in values.tolist()))


def _top_lines(
    predictor: Predictor, X: sparse.csr_matrix, k: int, floor: float | str | None
) -> _Lines:
    best, probabilities = predictor.top_k(X, k, floor)
    counts = np.count_nonzero(best >= 0, axis=1).tolist()
    rows = zip(_spelt(predictor, " :")[best], probabilities.tolist(), counts, strict=True)
    columns = [f"top_{place + 1}" for place in range(best.shape[1])]
    return _Lines(columns, (" ".join(map("{}:{!r}".format, x[:n], p)) for x, p, n in rows))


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
    table: TableOptions,
    n_jobs: int | None = None,
    **reading: Any,
) -> None:
    predictor = open_model(path, n_jobs)
    if table.is_for(predictor.text, path, reading):
        wanted: dict[str, Any] = {
            "scores": scores,
            "probabilities": probabilities,
            "min_proba": min_proba,
        }
        tag(data, predictor, output, table, top_k=top_k, **wanted, **reading)
        return
    check_holds_predictions(output, {*_spelt(predictor, ""), *_spelt(predictor, ",")})

    def lines_of(X: sparse.csr_matrix) -> _Lines:
        if top_k:
            return _top_lines(predictor, X, top_k, min_proba)
        if scores:
            return _number_lines(predictor, predictor.decision_function(X))
        if probabilities:
            return _number_lines(predictor, predictor.predict_proba(X))
        return _label_lines(predictor, X)

    reader = predictor.open_data(data, skip_labels=True, **reading)
    with nullcontext(sys.stdout) if output == "-" else atomic_write(output, "w") as out:
        for X in reader.stream_features():
            for rows in predictor.batches(X.shape[0]):
                lines = lines_of(X[rows])
                status()
                if header:
                    out.write(" ".join(lines.columns) + "\n")
                    header = False
                out.write("\n".join(lines.rows) + "\n")
            out.flush()
