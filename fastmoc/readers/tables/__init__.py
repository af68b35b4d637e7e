"""Tables of text, read by DuckDB: CSV and TSV, JSON, Parquet and Excel workbooks."""

from fastmoc.readers.tables.dialect import Dialect
from fastmoc.readers.tables.formats import open_table
from fastmoc.readers.tables.reader import Cell

__all__ = ["Cell", "Dialect", "open_table"]
