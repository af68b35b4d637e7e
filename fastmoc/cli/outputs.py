"""Where a command may write. With an argument left out or swapped, the output is someone's work.

So an existing file is replaced only by another of its kind.
"""

import csv
import io
import json
import os
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from itertools import chain, dropwhile
from typing import Literal, NoReturn

import click

from fastmoc.records.atomic import is_replaced
from fastmoc.records.header import kind_of

Kind = Literal["model", "background", "LIBLINEAR model", "predictions"]

_START = 2**16
_LONGEST_LINE = 2**24
# As `repr` writes a float. Other programs' data seldom has only such numbers.
_FLOAT = r"-?(?:\d+\.\d*[1-9]|\d+\.0|\d(?:\.\d+)?e[-+]\d\d+)"
_QUOTED = r'"(?:[^"\\]|\\.)*"'
_TOP_LABEL = re.compile(rf"(?:{_QUOTED}|[^ :]+):({_FLOAT})(?: |$)")
_LABEL = re.compile(rf"(?:^|,)({_QUOTED}|[^,]*)")
_SCORES = re.compile(rf"{_FLOAT}(?: {_FLOAT})*")
_LINE_HEADER = re.compile(r"labels?|top_1( top_\d+)*")
_NUMBERED_LABELS = re.compile(r"-?\d{1,19}|(\d{1,19}(,\d{1,19})+)?")
# The names of a table's own columns, each with a NUL after it.
_OWN_COLUMNS = re.compile(
    r"labels?\0probabilit(y|ies)\0(words\0)?|label_1\0(\w+_\d+\0)+|((probability|score)_[^\0]*\0)+"
)
_SUSPECT_COLUMNS = ["row", "label", "given", "suggested", "probability"]


def _start_of(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read(_START)


def _has_content(path: str) -> bool:
    return path != "-" and is_replaced(path) and os.path.getsize(path) > 0


def _kind_of(path: str) -> str | None:
    if (kind := kind_of(path)) is None:
        return "LIBLINEAR model" if _start_of(path).startswith(b"solver_type ") else None
    return kind.lower() if kind in ("Background", "Review") else "model"


def holds_data(path: str) -> bool:
    """Whether this is a folder, or a file that is neither empty nor a model."""
    return os.path.isdir(path) or (_has_content(path) and _kind_of(path) is None)


def _refuse(path: str, fault: str) -> NoReturn:
    raise click.UsageError(
        f"The output {path} exists, and {fault}. The last argument is the file to write: name a "
        "new one, or delete this one first."
    )


def check_output(path: str, inputs: Sequence[str | None], kind: Kind) -> None:
    """Refuse a path that is an input, has no folder, or holds something of another kind."""
    if path == "-":
        if kind != "predictions":
            raise click.UsageError("This output is a file: give its name in place of '-'.")
        return
    for other in filter(os.path.exists, filter(None, inputs)):
        if os.path.isfile(path) and os.path.samefile(path, other):
            raise click.UsageError(f"The output {path} is the input {other}. Name another file.")
        inside = os.path.join(os.path.realpath(other), "")
        if os.path.isdir(other) and os.path.realpath(path).startswith(inside):
            raise click.UsageError(
                f"The output {path} is in the input {other}, and would be read as one of its "
                "parts. Put it elsewhere."
            )
    if "-" in inputs and is_replaced(path) and os.path.samestat(os.stat(path), os.fstat(0)):
        raise click.UsageError(f"The output {path} is the input on '-'. Name another file.")
    folder = os.path.dirname(path) or "."
    if not os.path.isdir(folder):
        raise click.UsageError(f"There is no folder {folder} for the output. Create it first.")
    if not _has_content(path):
        return
    found = _kind_of(path)
    if found is not None and found != kind:
        _refuse(path, f"is a {found}")
    if found is None and kind != "predictions":
        _refuse(path, f"is not a {kind if kind == 'LIBLINEAR model' else 'fastmoc file'}")


def _first_lines(path: str) -> list[str]:
    """Whole lines with their ends, from about the first `_START` bytes."""
    with open(path, "rb") as file:
        start = file.read(_START) + file.readline(_LONGEST_LINE)
        if start.count(b"\n") == 1:  # A header is judged by the line after it.
            start += file.readline(_LONGEST_LINE)
    return list(io.StringIO(start.decode("utf-8-sig", errors="replace")))


def _is_prediction(line: str, names: Collection[str]) -> bool:
    labels = _LABEL.findall(line)
    if line in names or _SCORES.fullmatch(line):
        return True
    if len(set(labels)) == len(labels) and all(label in names for label in labels):
        return True
    # Rows of features have this form too, but their values do not always fall.
    probabilities = [1.0, *map(float, _TOP_LABEL.findall(line)), 0.0]
    return not _TOP_LABEL.sub("", line) and probabilities == sorted(probabilities, reverse=True)


def _are_numbered_labels(lines: Sequence[str]) -> bool:
    """Another model's labels come again and again, unlike ids, and rise within a line."""
    if not all(map(_NUMBERED_LABELS.fullmatch, lines)):
        return False
    rows = [list(map(int, line.split(","))) for line in lines if line]
    labels = list(chain.from_iterable(rows))
    return all(row == sorted(set(row)) for row in rows) and 2 * len(set(labels)) <= len(labels)


def check_holds_predictions(path: str, names: Collection[str]) -> None:
    """Refuse an existing file whose first lines `predict` cannot have written.

    `names` are the model's labels, as `predict` spells them.
    """
    if not _has_content(path):
        return
    lines = [line.rstrip("\n") for line in _first_lines(path)]
    if len(lines) > 1 and (_LINE_HEADER.fullmatch(lines[0]) or _SCORES.fullmatch(lines[1])):
        del lines[0]
    if not (all(_is_prediction(line, names) for line in lines) or _are_numbered_labels(lines)):
        _refuse(path, "does not hold predictions")


def _headers_of(path: str, separator: str) -> list[list[str]]:
    """The names of a table's columns, in each way that it may have been written."""
    from fastmoc.readers.tables import Dialect, open_table  # It imports NumPy.
    from fastmoc.readers.tables.dialect import JSON_LINES, PARQUET, suffix_of

    try:
        if suffix_of(path) in PARQUET:
            with open_table(path, Dialect()) as table:
                return [[column.name for column in table.own_columns]]
        lines = _first_lines(path)
        if suffix_of(path) in JSON_LINES:
            first = json.loads(lines[0])
            return [list(first)] if isinstance(first, dict) else []
    except (ValueError, IndexError):
        return []
    headers = []
    for delimiter in {separator, *",;|\t"}:
        with suppress(csv.Error):  # With the wrong separator, a wide header is one huge cell.
            headers.append(next(csv.reader(lines, delimiter=delimiter), []))
    return headers


def check_holds_table(path: str, separator: str, kept: Collection[str]) -> None:
    """Refuse an existing file unless its header is some of the `kept` columns, and then ours."""

    def is_ours(header: list[str]) -> bool:
        own = (name.removeprefix("predicted_") for name in dropwhile(kept.__contains__, header))
        return _OWN_COLUMNS.fullmatch("".join(f"{name}\0" for name in own)) is not None

    if _has_content(path) and not any(map(is_ours, _headers_of(path, separator))):
        _refuse(path, "does not hold predictions with these kept columns")


def check_holds_suspects(path: str, separator: str, names: Collection[str]) -> None:
    """Refuse an existing file unless `label-errors` wrote it, with no column beyond `names`."""

    def is_ours(header: list[str]) -> bool:
        return header[: len(_SUSPECT_COLUMNS)] == _SUSPECT_COLUMNS and {*header} <= {*names, "text"}

    if _has_content(path) and not any(map(is_ours, _headers_of(path, separator))):
        _refuse(path, "does not hold label errors with these kept columns")
