"""A sheet of a workbook. Calamine reads it, and DuckDB gets each row as an array in JSON."""

import datetime
import json
import os
import zipfile
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, dropwhile, islice
from typing import Any

from fastmoc.data.errors import name_some
from fastmoc.readers import compression
from fastmoc.readers.tables.columns import Column, json_column
from fastmoc.readers.tables.reader import SheetReader
from fastmoc.readers.tables.records import json_source

# Calamine holds a whole sheet in memory, with its empty cells.
MAX_WORKBOOK_BYTES = 2**29
MAX_SHEET_CELLS = 2**24
# Beyond this, the digits of a float are not those that were typed.
_MAX_WHOLE = 2**53
_FAR_CELLS = (
    f"spans over {MAX_SHEET_CELLS:,} cells, which is the limit. Delete any stray cells far from "
    "the table, or save the sheet as CSV."
)


def _as_value(cell: Any) -> Any:
    """A workbook stores all numbers as floats."""
    if isinstance(cell, float) and cell.is_integer() and abs(cell) <= _MAX_WHOLE:
        return int(cell)
    return None if cell == "" else cell


def _as_text(value: Any) -> str:
    """A date, a time, or an error such as #N/A. Also any cell of the header."""
    return "" if value is None else str(getattr(value, "value", value))


def _is_empty(row: list[Any]) -> bool:
    return all(cell == "" for cell in row)


class Workbook(SheetReader):
    def _open(self) -> list[Column]:
        sheet = self._load_sheet()
        _, first_column = sheet.start
        # The rows come from the top of the sheet, but without the empty columns on its left.
        rows = ([""] * first_column + row for row in sheet.iter_rows(preserve_errors=True))
        table = dropwhile(_is_empty, islice(rows, self._dialect.skip_lines, None))
        header = next(table, None)
        if header is None:
            raise ValueError(f"{self.path} has no row after those of --skip-lines. Skip fewer.")
        names = self._names([_as_text(_as_value(cell)) for cell in header])
        self._types: list[set[type]] = [set() for _ in names]
        lines = self._lines(chain([header], table) if self._dialect.no_header else table)
        path = self._database.write("rows", lines)
        self._source = json_source(path, "format='newline_delimited'")
        self._is_filled = """trim(array_to_string(from_json(json, '["VARCHAR"]'), '')) <> ''"""
        return [self._column(name, place) for place, name in enumerate(names)][first_column:]

    def _lines(self, rows: Iterable[list[Any]]) -> Iterator[bytes]:
        encode = json.JSONEncoder(ensure_ascii=False, default=_as_text).encode
        n_bytes = 0
        for row in rows:
            values = list(map(_as_value, row))
            for types, value in zip(self._types, values, strict=True):
                types.add(type(value))
            line = f"{encode(values)}\n".encode()
            n_bytes += len(line)
            self._dialect.check_size(self.path, n_bytes)
            yield line

    def _column(self, name: str, place: int) -> Column:
        cell = json_column(name, "json", [str(place)])
        is_truth = f"json_type({cell.json}) = 'BOOLEAN'"
        text = f"if({is_truth}, upper({cell.text}), {cell.text})"
        column = Column(name=name, text=f"coalesce({text}, '')", json=cell.json)
        # JSON has no dates.
        types = self._types[place] - {type(None)}
        if types and types <= {datetime.date, datetime.datetime}:
            return replace(column, sql_type="TIMESTAMP" if datetime.datetime in types else "DATE")
        return column

    def _load_sheet(self) -> Any:
        try:
            import python_calamine as calamine
        except ImportError as error:
            message = "Workbooks need python-calamine. Install fastmoc with its tables extra."
            raise ValueError(message) from error
        if compression.is_compressed(self.path):
            raise ValueError(f"{self.path} is a compressed workbook. Decompress it first.")
        try:
            self._check_inflated_size()
            with calamine.load_workbook(self.path) as workbook:
                shown = calamine.SheetVisibleEnum.Visible
                names = [x.name for x in workbook.sheets_metadata if x.visible == shown]
                return self._choose_sheet(workbook, names)
        except (calamine.CalamineError, zipfile.BadZipFile) as error:
            if "Cell limit" in str(error):
                raise ValueError(f"A sheet of {self.path} {_FAR_CELLS}") from None
            raise ValueError(
                f"{self.path} cannot be read as a workbook: {error}. Save it again as .xlsx "
                "without a password, or if it is plain text, name it .csv."
            ) from None

    def _check_inflated_size(self) -> None:
        n_bytes = os.path.getsize(self.path)
        if zipfile.is_zipfile(self.path):
            with zipfile.ZipFile(self.path) as archive:
                n_bytes = sum(member.file_size for member in archive.infolist())
        if n_bytes > MAX_WORKBOOK_BYTES:
            raise ValueError(
                f"{self.path} inflates to over {MAX_WORKBOOK_BYTES:,} bytes, which is the limit "
                "for a workbook. Save the sheet as CSV."
            )

    def _choose_sheet(self, workbook: Any, visible: list[str]) -> Any:
        """The one that was named, or else the only visible one with any cells."""
        names = visible
        if (wanted := self._dialect.sheet) is not None:
            names = [name for name in workbook.sheet_names if name.casefold() == wanted.casefold()]
            if not names:
                only = name_some(workbook.sheet_names)
                raise ValueError(f"{self.path} has no sheet {wanted!r}, only {only}. Name one.")
        chosen = None
        for name in names:
            sheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
            if sheet.end is None:
                continue
            if chosen is not None:
                raise ValueError(
                    f"{self.path} has data in more than one of its sheets {name_some(names)}. "
                    "Choose one with --sheet."
                )
            chosen = sheet
        if chosen is None:
            raise ValueError(f"{self.path} has no cells in {name_some(names)}. See --sheet.")
        last_row, last_column = chosen.end
        if (last_row + 1) * (last_column + 1) > MAX_SHEET_CELLS:
            raise ValueError(f"The sheet {chosen.name!r} of {self.path} {_FAR_CELLS}")
        return chosen
