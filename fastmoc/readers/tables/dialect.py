"""How a table's file is written, and how large it may be."""

from dataclasses import dataclass
from pathlib import Path

from fastmoc.readers import compression

MAX_ROW_BYTES = 2**23
MAX_COLUMNS = 2**14
LONG_ROW = f"starts a row of over {MAX_ROW_BYTES:,} bytes, which is the limit"

TSV = (".tsv", ".tab")
JSON_LINES = (".jsonl", ".ndjson")
PARQUET = (".parquet", ".pq")
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


@dataclass(frozen=True, kw_only=True)
class Dialect:
    """None is left to the file. `max_bytes` limits its text."""

    encoding: str = "utf-8"
    separator: str | None = None
    skip_lines: int = 0
    no_header: bool = False
    quoting: bool | None = None
    escape: str = '"'
    sheet: str | None = None
    max_bytes: int = 2**31

    def check_size(self, name: str, n_bytes: int) -> None:
        if n_bytes > self.max_bytes:
            raise ValueError(
                f"{name} holds over {self.max_bytes:,} bytes of text, which is the limit for this "
                "command. Split it, or take a sample."
            )


def suffix_of(path: str) -> str:
    """Without that of any compression."""
    name = Path(path.lower())
    return Path(name.stem).suffix if compression.is_compressed(path) else name.suffix
