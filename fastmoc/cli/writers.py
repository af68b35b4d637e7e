"""The two outputs of `predict`: lines for an svmlight file, and a table for a table."""

import csv
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache
from itertools import pairwise, starmap
from typing import IO, Any

import click
import numpy as np
from scipy import sparse

from fastmoc.cli.console import printable, spell, status
from fastmoc.cli.outputs import check_holds_predictions, check_holds_table
from fastmoc.cli.predictor import Numbers, Predictor, Ranked, Wanted
from fastmoc.cli.rows import Batch
from fastmoc.cli.tables import TableRows
from fastmoc.data.checks import as_rows
from fastmoc.data.errors import warn
from fastmoc.model.linear import LinearScorer
from fastmoc.readers.tables import suffix_of
from fastmoc.text.explaining import Shares, term_shares, word_shares

_OTHER_FORMATS = re.compile(r"\.(parquet|pq|json|jsonl|ndjson|xlsx|xls|gz|bz2|xz)")
_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r]")
_NUMBER = re.compile(r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")


class LineWriter:
    """A line for each row. With `header`, the first line names the columns."""

    def __init__(self, predictor: Predictor, wanted: Wanted, output: str, header: bool) -> None:
        self._predictor = predictor
        self._wanted = wanted
        self._lacks_header = header
        # A name is quoted if it holds one of the signs that part it from its neighbours.
        self._spelt = {
            separators: np.array([spell(x, separators) for x in predictor.class_names], object)
            for separators in ("", ",", " ", " :")
        }
        check_holds_predictions(output, {*self._spelt[""], *self._spelt[","]})

    def write(self, batch: Batch, out: IO[str]) -> None:
        columns, lines = self._lines(batch.X)
        status()
        if self._lacks_header:
            out.write(" ".join(columns) + "\n")
            self._lacks_header = False
        out.write("\n".join(lines) + "\n")
        out.flush()

    def finish(self, out: IO[str]) -> None:
        """Without rows, there is nothing to write."""

    def _lines(self, X: sparse.csr_matrix) -> tuple[list[str], Iterable[str]]:
        """Return the names of the columns, and the lines."""
        found = self._predictor.columns_for(X, self._wanted)
        if isinstance(found, Numbers):
            lines = (" ".join(map(repr, row)) for row in found.values.tolist())
            return self._spelt[" "][found.classes].tolist(), lines
        if isinstance(found, Ranked):
            names = self._spelt[" :"][found.classes]
            rows = zip(names, found.probabilities.tolist(), found.counts, strict=True)
            columns = [f"top_{place + 1}" for place in range(names.shape[1])]
            return columns, (" ".join(map("{}:{!r}".format, x[:n], p)) for x, p, n in rows)
        if self._predictor.labels.kind != "multilabel":
            return ["label"], self._spelt[""][found.argmax(axis=1)]
        flagged = sparse.csr_array(found)
        tags = self._spelt[","][flagged.indices].tolist()
        return ["labels"], (",".join(tags[a:b]) for a, b in pairwise(flagged.indptr.tolist()))


def as_cell(text: str) -> str:
    """A spreadsheet shows what follows an apostrophe as text, and does not run it."""
    is_formula = _FORMULA.match(text) and not _NUMBER.fullmatch(text)
    # The csv module would leave a carriage return unquoted, where it would end the row.
    return ("'" + text if is_formula else text).replace("\r\n", "\n").replace("\r", "\n")


class TableWriter:
    """The kept columns, and then ours. `explain` is the number of words to give for a label."""

    def __init__(
        self,
        predictor: Predictor,
        wanted: Wanted,
        output: str,
        rows: TableRows,
        explain: int | None,
    ) -> None:
        if _OTHER_FORMATS.fullmatch(os.path.splitext(output.lower())[1]):
            message = f"The output is CSV or TSV, and not what {output} says. Rename it."
            raise click.UsageError(message)
        saved = predictor.columns
        assert saved.text is not None
        self._vocabulary = saved.text.vocabulary
        self._terms = None
        if explain and self._vocabulary is None:
            self._terms = saved.text.vectorizer.terms
        has_words = self._vocabulary is not None or self._terms is not None
        if explain and not (has_words and isinstance(predictor.model.scorer, LinearScorer)):
            raise ValueError(
                f"--explain needs a linear model and its vocabulary, and {saved.path} lacks one."
            )
        self._predictor = predictor
        self._wanted = wanted
        self._explain = explain
        self._keep = rows.keep
        self._separator = rows.columns.label_separator or ","
        self._delimiter = "\t" if suffix_of(output) in (".tsv", ".tab") else ","
        self._is_standard_output = output == "-"
        self._lacks_header = True
        self._n_blank = 0
        check_holds_table(output, self._delimiter, list(map(as_cell, rows.keep)))

    def write(self, batch: Batch, out: IO[str]) -> None:
        own = self._columns(batch)
        is_empty = [not text or text.isspace() for text in batch.texts]
        for row in np.flatnonzero(self._predictor.is_blank(batch.X) | is_empty).tolist():
            self._n_blank += 1
            for cells in own.values():
                cells[row] = ""
        self._write_header(own, out)
        self._write_rows(zip(*batch.kept, *own.values(), strict=True), out)

    def finish(self, out: IO[str]) -> None:
        """A table without rows still gets its header."""
        if self._lacks_header:
            empty_row = sparse.csr_matrix((1, self._predictor.columns.n_features))
            self._write_header(self._columns(Batch(empty_row, [""])), out)
        if self._n_blank:
            rows = "1 row has" if self._n_blank == 1 else f"{self._n_blank:,} rows have"
            warn(UserWarning(f"{rows} no word that the model knows, and so no answer."))

    def _write_header(self, own: Iterable[str], out: IO[str]) -> None:
        if self._lacks_header:
            taken = {name.casefold() for name in self._keep}
            names = [f"predicted_{name}" if name.casefold() in taken else name for name in own]
            self._write_rows([[*self._keep, *names]], out)
            self._lacks_header = False

    def _write_rows(self, rows: Iterable[Sequence[str]], out: IO[str]) -> None:
        writer = csv.writer(out, delimiter=self._delimiter, lineterminator="\n")
        is_shown = self._is_standard_output and out.isatty()
        for row in rows:
            cells = map(as_cell, row)
            writer.writerow(map(printable, cells) if is_shown else cells)

    def _columns(self, batch: Batch) -> dict[str, list[str]]:
        predictor = self._predictor
        found = predictor.columns_for(batch.X, self._wanted)
        if isinstance(found, Numbers):
            names = predictor.class_names[found.classes]
            pairs = zip(names, found.values.T.tolist(), strict=True)
            return {f"{found.title}_{name}": list(map(repr, column)) for name, column in pairs}
        if isinstance(found, Ranked):
            parts = self._as_text(batch, found)
            return {
                f"{title}_{place + 1}": cells[:, place].tolist()
                for place in range(found.classes.shape[1])
                for title, cells in parts.items()
            }

        # A table lists the predicted labels with their probabilities, likeliest first.
        most = int(np.count_nonzero(found, axis=1).max())
        ranked = predictor.top_k(batch.X, max(most, 1), "threshold")
        parts = self._as_text(batch, ranked)
        if predictor.labels.kind != "multilabel":
            return {title: cells[:, 0].tolist() for title, cells in parts.items()}
        joints = {"labels": self._separator, "probabilities": " ", "words": " | "}
        return {
            title: [joint.join(row[:n]) for row, n in zip(cells, ranked.counts, strict=True)]
            for (title, joint), cells in zip(joints.items(), parts.values(), strict=False)
        }

    def _as_text(self, batch: Batch, ranked: Ranked) -> dict[str, np.ndarray]:
        """An empty place is blank."""
        top = ranked.classes
        digits = np.array([f"{x:.6g}" for x in ranked.probabilities.ravel().tolist()], object)
        parts = {
            "label": np.array([*self._predictor.class_names, ""], object)[top],
            "probability": np.where(top < 0, "", digits.reshape(top.shape)),
        }
        if self._explain:
            parts["words"] = self._words(batch, top, self._explain)
        return parts

    def _words(self, batch: Batch, top: np.ndarray, n_words: int) -> np.ndarray:
        """The words of each row that speak most for each of its labels."""
        model: Any = self._predictor.model
        model = replace(model, labels=replace(model.labels, columns=None))
        X = as_rows(batch.X).to_csr()

        @cache
        def shares(row: int) -> Shares:
            if self._vocabulary is not None:
                return word_shares(self._vocabulary, batch.texts[row])
            return term_shares(self._terms or [], X.slice(row, row + 1).indices)

        words = np.full(top.shape, "", object)
        for label in np.unique(top[top >= 0]):
            rows, places = np.nonzero(top == label)
            parts = model.contributions(X.take(rows), model.labels.classes[label])
            entries = starmap(slice, pairwise(parts.indptr.tolist()))
            words[rows, places] = [
                "; ".join(shares(row).top(parts.indices[own], parts.data[own], n_words))
                for row, own in zip(rows.tolist(), entries, strict=True)
            ]
        return words
