"""The two outputs of `predict`: lines for an svmlight file, and a table for a table."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cache
from itertools import pairwise, starmap
from typing import IO, Any, NamedTuple

import numpy as np
from scipy import sparse

from fastmoc.cli.console import spell, status
from fastmoc.cli.outputs import check_holds_predictions, check_holds_table
from fastmoc.cli.predictor import Numbers, Predictor, Ranked, Wanted
from fastmoc.cli.rows import Batch, OutputColumn
from fastmoc.cli.table_files import TableFile, as_json, output_column
from fastmoc.cli.tables import TableRows
from fastmoc.data.checks import as_rows
from fastmoc.data.errors import warn
from fastmoc.model.linear import LinearScorer
from fastmoc.text.explaining import Shares, term_shares, word_shares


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


class _Field(NamedTuple):
    """What is told of a listed label: its titles for one and for several, its type and its text."""

    title: str
    plural: str
    sql_type: str
    spell: Callable[[Any], str]
    joint: str


_LABEL = _Field("label", "labels", "VARCHAR", str, ",")
_PROBABILITY = _Field("probability", "probabilities", "DOUBLE", "{:.6g}".format, " ")
_WORDS = _Field("words", "words", "VARCHAR[]", "; ".join, " | ")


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
        self._output = output
        self._explain = explain
        self._form = rows.keep.form
        self._label = _LABEL._replace(joint=rows.columns.label_separator or _LABEL.joint)
        self._can_join_tags = not any(self._label.joint in name for name in predictor.class_names)
        self._is_checked = False
        self._n_blank = 0

    def write(self, batch: Batch, table: TableFile) -> None:
        kept = batch.kept
        assert kept is not None
        names = [column.name for column in kept.columns]
        if not self._is_checked:
            check_holds_table(self._output, kept.style.separator, table.header(names))
            self._is_checked = True
        own = self._columns(batch) if batch.texts else self._columns_without_rows()
        taken = set(map(str.casefold, names))
        own = [
            x._replace(name=f"predicted_{x.name}") if x.name.casefold() in taken else x for x in own
        ]
        table.write([*kept.columns, *own], kept.style)

    def finish(self) -> None:
        if self._n_blank:
            rows = "1 row has" if self._n_blank == 1 else f"{self._n_blank:,} rows have"
            warn(UserWarning(f"{rows} no word that the model knows, and so no answer."))

    def _columns_without_rows(self) -> list[OutputColumn]:
        """Such a table still gets its header."""
        one_row = Batch(sparse.csr_matrix((1, self._predictor.columns.n_features)), [""])
        return [x._replace(cells=[]) for x in self._answers(one_row, np.ones(1, bool))]

    def _columns(self, batch: Batch) -> list[OutputColumn]:
        is_empty = [not text or text.isspace() for text in batch.texts]
        is_blank = self._predictor.is_blank(batch.X) | is_empty
        self._n_blank += int(is_blank.sum())
        return self._answers(batch, is_blank)

    def _answers(self, batch: Batch, is_blank: np.ndarray) -> list[OutputColumn]:
        predictor = self._predictor
        found = predictor.columns_for(batch.X, self._wanted)
        if isinstance(found, Numbers):
            values = found.values.astype(object)
            values[is_blank] = None
            pairs = zip(predictor.class_names[found.classes], values.T.tolist(), strict=True)
            return [
                output_column(self._form, f"{found.title}_{name}", "DOUBLE", column, repr)
                for name, column in pairs
            ]
        if isinstance(found, Ranked):
            found.classes[is_blank] = -1
            fields = self._fields(batch, found)
            return [
                self._one(field, f"{field.title}_{place + 1}", values[:, place])
                for place in range(found.classes.shape[1])
                for field, values in fields.items()
            ]

        # A table lists the predicted labels with their probabilities, likeliest first.
        most = int(np.count_nonzero(found, axis=1).max())
        ranked = predictor.top_k(batch.X, max(most, 1), "threshold")
        ranked.classes[is_blank] = -1
        fields = self._fields(batch, ranked)
        if predictor.labels.kind != "multilabel":
            return [self._one(field, field.title, values[:, 0]) for field, values in fields.items()]
        return [self._several(field, values, ranked.counts) for field, values in fields.items()]

    def _one(self, field: _Field, name: str, values: np.ndarray) -> OutputColumn:
        return output_column(self._form, name, field.sql_type, values.tolist(), field.spell)

    def _several(self, field: _Field, values: np.ndarray, counts: list[int]) -> OutputColumn:
        def join(items: list[Any]) -> str:
            return field.joint.join(map(field.spell, items))

        lists = [row[:n] for row, n in zip(values.tolist(), counts, strict=True)]
        # Tags that hold the separator could not be told apart again.
        spell = as_json if field is self._label and not self._can_join_tags else join
        return output_column(self._form, field.plural, f"{field.sql_type}[]", lists, spell)

    def _fields(self, batch: Batch, ranked: Ranked) -> dict[_Field, np.ndarray]:
        """An empty place is None."""
        top = ranked.classes
        probabilities = ranked.probabilities.astype(object)
        probabilities[top < 0] = None
        fields = {
            self._label: np.array([*self._predictor.class_names, None], object)[top],
            _PROBABILITY: probabilities,
        }
        if self._explain:
            fields[_WORDS] = self._words(batch, top, self._explain)
        return fields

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

        words = np.full(top.shape, None, object)
        for label in np.unique(top[top >= 0]):
            rows, places = np.nonzero(top == label)
            parts = model.contributions(X.take(rows), model.labels.classes[label])
            entries = starmap(slice, pairwise(parts.indptr.tolist()))
            for row, place, own in zip(rows.tolist(), places.tolist(), entries, strict=True):
                words[row, place] = shares(row).top(parts.indices[own], parts.data[own], n_words)
        return words
