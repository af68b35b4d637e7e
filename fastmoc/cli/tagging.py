"""`fastmoc predict` on a table: a table of the kept columns, the labels and their words."""

import csv
import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from itertools import chain, pairwise
from typing import Any

import click
import numpy as np
from scipy import sparse

from fastmoc.cli.console import printable
from fastmoc.cli.options import TableOptions
from fastmoc.cli.outputs import check_holds_table
from fastmoc.cli.predictor import Predictor
from fastmoc.cli.texts import Vectorizer, as_text, columns_for, read_columns
from fastmoc.data.checks import as_rows
from fastmoc.model.linear import LinearScorer
from fastmoc.readers.tables import suffix_of
from fastmoc.records.atomic import atomic_write

# Rows are not held in memory, so only the temporary copy limits a file.
MAX_BYTES = 2**36
_OTHER_FORMATS = (
    ".parquet",
    ".pq",
    ".json",
    ".jsonl",
    ".ndjson",
    ".xlsx",
    ".xls",
    ".gz",
    ".bz2",
    ".xz",
)
_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r]")
_NUMBER = re.compile(r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")


def as_cell(text: str) -> str:
    """A spreadsheet shows what follows an apostrophe as text, and does not run it."""
    is_formula = _FORMULA.match(text) and not _NUMBER.fullmatch(text)
    # The csv module would leave a carriage return unquoted, where it would end the row.
    return ("'" + text if is_formula else text).replace("\r\n", "\n").replace("\r", "\n")


@dataclass(frozen=True, kw_only=True)
class _Tagger:
    """Makes our own columns of the output. `terms` are the words that `explain` lists."""

    predictor: Predictor
    scores: bool = False
    probabilities: bool = False
    top_k: int | None = None
    min_proba: float | str | None = None
    explain: int | None = None
    separator: str = ","
    terms: Sequence[str] = ()

    def columns(self, X: sparse.csr_matrix) -> dict[str, list[str]]:
        predictor = self.predictor
        if self.scores or self.probabilities:
            values = (predictor.decision_function if self.scores else predictor.predict_proba)(X)
            values = values.reshape(len(values), -1)
            title = "score" if self.scores else "probability"
            pairs = zip(predictor.class_names[-values.shape[1] :], values.T.tolist(), strict=True)
            return {f"{title}_{name}": list(map(repr, column)) for name, column in pairs}
        if self.top_k:
            parts = self._places(X, self.top_k, self.min_proba)
            return {
                f"{title}_{place + 1}": cells[:, place].tolist()
                for place in range(parts["label"].shape[1])
                for title, cells in parts.items()
            }
        if predictor.labels.kind != "multilabel":
            return {title: x[:, 0].tolist() for title, x in self._places(X, 1, "threshold").items()}
        most = int(np.count_nonzero(predictor.decision_function(X) > 0, axis=1).max())
        parts = self._places(X, max(most, 1), "threshold")
        counts = (parts["probability"] != "").sum(axis=1).tolist()
        joints = {"labels": self.separator, "probabilities": " ", "words": " | "}
        return {
            title: [joints[title].join(row[:n]) for row, n in zip(cells, counts, strict=True)]
            for title, cells in zip(joints, parts.values(), strict=False)
        }

    def _places(self, X: sparse.csr_matrix, k: int, floor: Any) -> dict[str, np.ndarray]:
        """Each row's best labels as text. An empty place is blank."""
        top, chances = self.predictor.top_k(X, k, floor)
        digits = np.array([f"{each:.6g}" for each in chances.ravel().tolist()], object)
        parts = {
            "label": np.array([*self.predictor.class_names, ""], object)[top],
            "probability": np.where(top < 0, "", digits.reshape(top.shape)),
        }
        return parts | {"words": self._words(X, top)} if self.explain else parts

    def _words(self, X: sparse.csr_matrix, top: np.ndarray) -> np.ndarray:
        """The words of each row that speak most for each of its labels."""
        model = self.predictor.model
        words = np.full(top.shape, "", object)
        model = replace(model, labels=replace(model.labels, columns=None))
        for label in np.unique(top[top >= 0]):
            rows, places = np.nonzero(top == label)
            parts = model.contributions(as_rows(X[rows]), model.labels.classes[label]).to_csr()
            order = np.lexsort((-parts.data, np.arange(len(rows)).repeat(parts.lengths)))
            columns = np.where(parts.data > 0, parts.indices.astype(np.int64), -1)[order].tolist()
            words[rows, places] = [
                "; ".join(self.terms[j] for j in columns[start:stop][: self.explain] if j >= 0)
                for start, stop in pairwise(parts.indptr.tolist())
            ]
        return words


def tag(
    data: str,
    predictor: Predictor,
    output: str,
    table: TableOptions,
    keep: Sequence[str] = (),
    **wanted: Any,
) -> None:
    text = predictor.text
    path = predictor.columns.path
    assert text is not None
    if os.path.splitext(output.lower())[1] in _OTHER_FORMATS:
        raise click.UsageError(f"The output is CSV or TSV, and not what {output} says. Rename it.")
    terms = text.vectorizer.terms
    if wanted.get("explain") and not (terms and isinstance(predictor.model.scorer, LinearScorer)):
        raise ValueError(
            f"--explain needs a linear model and its vocabulary, and {path} lacks one."
        )
    columns = columns_for(table, text, path)
    vectorizer = Vectorizer(text, path)
    separator = columns.label_separator or ","
    tagger = _Tagger(predictor=predictor, separator=separator, terms=terms or (), **wanted)
    delimiter = "\t" if suffix_of(output) in (".tsv", ".tab") else ","
    check_holds_table(output, delimiter, list(map(as_cell, keep)))

    def rows() -> Iterator[Sequence[str]]:
        dialect = replace(table.dialect(), max_bytes=MAX_BYTES)
        batches = read_columns([data], dialect, columns.text, keep, "Tagging")
        first = next(batches, None)  # A faulty file is refused before anything is written.
        taken = {name.casefold() for name in keep}
        own = tagger.columns(vectorizer.transform([""]))
        yield [*keep, *(f"predicted_{name}" if name.casefold() in taken else name for name in own)]
        for _, texts, kept in chain([first], batches) if first else ():
            X = vectorizer.transform(texts)
            for some in predictor.batches(len(texts)):
                found = tagger.columns(X[some]).values()
                yield from zip(*(map(as_text, each[some]) for each in kept), *found, strict=True)

    is_shown = output == "-" and sys.stdout.isatty()
    with nullcontext(sys.stdout) if output == "-" else atomic_write(output, "w") as out:
        writer = csv.writer(out, delimiter=delimiter, lineterminator="\n")
        for row in rows():
            writer.writerow(map(printable, map(as_cell, row)) if is_shown else map(as_cell, row))
