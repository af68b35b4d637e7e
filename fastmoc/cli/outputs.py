"""Where a command may write. With an argument left out or swapped, the output is someone's work.

So an existing file is replaced only by another of its kind.
"""

import csv
import os
import re
from collections.abc import Collection, Sequence
from itertools import dropwhile
from typing import Literal, NoReturn

import click

from fastmoc.records.atomic import is_replaced

Kind = Literal["model", "background", "LIBLINEAR model", "predictions"]

_START = 2**16
# As `repr` writes a float. Other programs' data seldom has only such numbers.
_FLOAT = r"-?(?:\d+\.\d*[1-9]|\d+\.0|\d(?:\.\d+)?e[-+]\d\d+)"
_QUOTED = r'"(?:[^"\\]|\\.)*"'
_TOP_LABEL = re.compile(rf"(?:{_QUOTED}|[^ :]+):({_FLOAT})(?: |$)")
_LABEL = re.compile(rf"(?:^|,)({_QUOTED}|[^,]*)")
_SCORES = re.compile(rf"{_FLOAT}(?: {_FLOAT})*")
_OWN_COLUMNS = re.compile(
    r"labels?\nprobabilit(y|ies)\n(words\n)?|label_1\n(\w+_\d+\n)+|((probability|score)_.*\n)+"
)
_CLASS = re.compile(r"-?\d*|[^\W\d][\w .-]{0,40}")


def _start_of(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read(_START)


def _has_content(path: str) -> bool:
    return path != "-" and is_replaced(path) and os.path.getsize(path) > 0


def _kind_of(path: str) -> str | None:
    from fastmoc.records.archive import kind_of  # It imports NumPy.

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


def _is_prediction(line: str, names: Collection[str]) -> bool:
    labels = _LABEL.findall(line)
    if line in names or _SCORES.fullmatch(line) or _CLASS.fullmatch(line):
        return True
    if len(set(labels)) == len(labels) and all(label in names for label in labels):
        return True
    if all(label.isdecimal() and len(label) < 20 for label in labels):
        return list(map(int, labels)) == sorted(set(map(int, labels)))
    # Rows of features have this form too, but their values do not always fall.
    probabilities = [1.0, *map(float, _TOP_LABEL.findall(line)), 0.0]
    return not _TOP_LABEL.sub("", line) and probabilities == sorted(probabilities, reverse=True)


def check_holds_predictions(path: str, names: Collection[str]) -> None:
    """Refuse an existing file whose first lines `predict` cannot have written.

    `names` are the model's labels, as `predict` spells them.
    """
    if not _has_content(path):
        return
    start = _start_of(path)
    if len(start) == _START:
        # The last line is cut. It is dropped, unless it is needed to judge a header.
        end = start.rfind(b"\n")
        if start.count(b"\n") < 2:
            end = max(end, start.rfind(b" "))
        start = start[:end] if end > 0 else start
    first, *rest = start.decode(errors="replace").removesuffix("\n").split("\n")
    is_header = rest and (_CLASS.fullmatch(first[:40]) or _SCORES.fullmatch(rest[0]))
    if not all(_is_prediction(line, names) for line in (rest if is_header else [first, *rest])):
        _refuse(path, "does not hold predictions")


def check_holds_table(path: str, delimiter: str, kept: Collection[str]) -> None:
    """Refuse an existing file unless its header is some of the `kept` columns, and then ours."""
    if _has_content(path):
        first = _start_of(path).decode(errors="replace").partition("\n")[0].replace("\r", "\\r")
        names = next(csv.reader([first], delimiter=delimiter), [])
        own = [name.removeprefix("predicted_") for name in dropwhile(kept.__contains__, names)]
        if not _OWN_COLUMNS.fullmatch("\n".join(own) + "\n"):
            _refuse(path, "does not hold predictions with these kept columns")
