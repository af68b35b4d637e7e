"""A table's columns, as the SQL that gives their cells in each form."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal
from urllib.parse import unquote

from fastmoc.readers.tables.database import literal

#: How cells are copied to an output: as text, as JSON, or as JSON that casts to their own type.
Form = Literal["text", "json", "typed"]

_PARTITION = re.compile(r"(?P<name>[^=]+)=(?P<value>.*)")
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True, kw_only=True)
class Column:
    """`items` gives the cells that are lists, and null for the others.

    `typed` stands in for `json` where that would lose something. Without a `sql_type`, the type is
    that of the values.
    """

    name: str
    text: str
    json: str
    items: str | None = None
    typed: str | None = None
    sql_type: str | None = None

    def sql(self, form: Form) -> str:
        if form == "text":
            return f"coalesce({self.text}, '')"
        json = self.typed if form == "typed" and self.typed else self.json
        return f"coalesce(CAST({json} AS VARCHAR), 'null')"


def text_column(name: str, text: str) -> Column:
    return Column(name=name, text=text, json=f"to_json({text})", sql_type="VARCHAR")


def json_column(name: str, json: str, keys: Sequence[str] = ()) -> Column:
    """The value under those keys, each within the last. An object's text is its JSON."""
    pointer = "".join("/" + key.replace("~", "~0").replace("/", "~1") for key in keys)
    place = literal(pointer or "$")
    value = f"({json} -> {place})"
    items = f"""from_json({value}, '["VARCHAR"]')"""
    return Column(
        name=name,
        text=f"({json} ->> {place})",
        json=value,
        items=f"CASE json_type({json}, {place}) WHEN 'ARRAY' THEN {items} END",
    )


def list_column(columns: Sequence[Column]) -> Column:
    """Columns of one name, over which an export has spread a list."""
    items = f"[{', '.join(column.text for column in columns)}]"
    json = f"to_json({items})"
    return Column(name=columns[0].name, text=json, json=json, items=items)


def partition_columns(path: str) -> list[Column]:
    """The cells that folders such as `topic=billing` give to all rows of a file.

    DuckDB's own option would not see the folders of a file that it reads from a copy.
    """
    columns = {}
    for found in filter(None, map(_PARTITION.fullmatch, Path(path).parent.parts)):
        name = unquote(found["name"])
        value = "NULL" if found["value"] == _NULL_PARTITION else literal(unquote(found["value"]))
        columns[name] = text_column(name, f"CAST({value} AS VARCHAR)")
    return list(columns.values())
