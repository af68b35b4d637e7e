"""Checks on where a command will write, made before any long work."""

import os
from collections.abc import Sequence

import click


def check_output(path: str, inputs: Sequence[str | None], *, is_text: bool = False) -> None:
    """Refuse a path that is an input or has no folder. Only text may go to "-"."""
    if path == "-":
        if not is_text:
            raise click.UsageError("This output is a file: give its name in place of '-'.")
        return
    for other in filter(None, inputs):
        if os.path.isfile(path) and os.path.samefile(path, other):
            raise click.UsageError(f"The output {path} is the input {other}. Name another file.")
    if not os.path.isdir(folder := os.path.dirname(path) or "."):
        raise click.UsageError(f"There is no folder {folder} for the output. Create it first.")


def check_replaceable(path: str) -> None:
    """With an argument left out or swapped, the output is someone's data."""
    from fastmoc.io.archive import is_archive

    if os.path.isfile(path) and os.path.getsize(path):
        with open(path, "rb") as file:
            if not is_archive(file):
                raise click.UsageError(
                    f"The output {path} exists, and is not a fastmoc file. The last argument is "
                    "the file to write: name a new one, or delete this one first."
                )
