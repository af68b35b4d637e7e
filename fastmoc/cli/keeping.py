"""The columns that are copied from a table to the output."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import chain

from fastmoc.cli.rows import Kept, OutputColumn
from fastmoc.data.errors import name_some
from fastmoc.readers.tables.columns import Column, Form
from fastmoc.readers.tables.reader import TableBatch, TableReader


@dataclass(frozen=True)
class Keep:
    """The columns that the user asked for, and the form in which the output takes their cells."""

    names: Sequence[str] = ()
    is_all: bool = False
    form: Form = "text"


def kept_columns(table: TableReader, keep: Keep, order: Sequence[str] | None) -> list[Column]:
    """In a folder, `order` has the names that the files before this one gave."""
    columns = list(table.columns) if keep.is_all else []
    for name in keep.names:
        columns += [replace(x, name=name) for x in table.find_all(name) if x not in columns]
    names = [column.name for column in columns]
    if order is None or names == order:
        return columns
    if odd := Counter(names) - Counter(order) or Counter(order) - Counter(names):
        raise ValueError(
            f"{table.path} and the files before it differ in the columns {name_some(odd)}. "
            "--keep only those that all files share."
        )
    return sorted(columns, key=lambda column: order.index(column.name))


def kept_of(
    table: TableReader, columns: Sequence[Column], form: Form
) -> Callable[[TableBatch], Kept]:
    """What gives the kept part of each of that table's batches."""
    # Finding a type may take a pass over the file, and only Parquet needs it.
    types = [frozenset([table.type_of(column)] if form == "typed" else []) for column in columns]
    names = [column.name for column in columns]
    return lambda batch: Kept(
        table.style, batch.rows, list(map(OutputColumn, names, types, batch.copies))
    )


def joined(parts: Sequence[Kept]) -> Kept:
    """The parts' rows, numbered as they would be in one file."""
    rows: list[int] = []
    start = 0
    for before, part in zip([parts[0], *parts], parts, strict=False):
        if part.style.path != before.style.path and rows:
            start = rows[-1]
        rows += [start + row for row in part.rows]
    columns = []
    for pieces in zip(*(part.columns for part in parts), strict=True):
        cells = list(chain.from_iterable(piece.cells for piece in pieces))
        types = frozenset().union(*(piece.types for piece in pieces))
        columns.append(OutputColumn(pieces[0].name, types, cells))
    return Kept(parts[0].style, rows, columns)
