"""Parquet, which DuckDB reads in place."""

from dataclasses import replace

from fastmoc.readers.tables.columns import Column, json_column
from fastmoc.readers.tables.database import path_literal
from fastmoc.readers.tables.reader import TableReader

_NESTED_TYPES = ("STRUCT", "MAP", "UNION", "JSON", "VARIANT")


class Parquet(TableReader):
    _remedy = " A field of a struct is named as in data.text."

    def _open(self) -> list[Column]:
        options = f"{path_literal(self.path)}, hive_partitioning=false"
        self._source = f"read_parquet({options})"
        schema = self._database.rows(
            f"SELECT column_name, column_type FROM (DESCRIBE FROM {self._source})"
        )
        # Older writers store text as bytes. They are read as text, but copied to Parquet as bytes.
        n_stored = 0
        if any("BLOB" in sql_type for _, sql_type in schema):
            decoded = f"read_parquet({options}, binary_as_string=true) AS decoded"
            self._source += f" POSITIONAL JOIN {decoded}"
            n_stored = len(schema)
        return [
            _column(name, sql_type, stored=f"#{place}", decoded=f"#{n_stored + place}")
            for place, (name, sql_type) in enumerate(schema, 1)
        ]


def _column(name: str, sql_type: str, stored: str, decoded: str) -> Column:
    json = f"to_json({decoded})"
    if sql_type.endswith("]") or sql_type.startswith(_NESTED_TYPES):
        column = json_column(name, json)
    else:
        column = Column(name=name, text=f"CAST({decoded} AS VARCHAR)", json=json)
    # JSON has no bytes, and rounds long decimals. DuckDB's own text of a value casts back to it.
    return replace(column, typed=f"to_json(CAST({stored} AS VARCHAR))", sql_type=sql_type)
