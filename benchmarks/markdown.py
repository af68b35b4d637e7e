"""Rows as a Markdown table."""

from typing import Any


def _cell(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int | float):
        return f"{value:,.10g}"
    return "" if value is None else str(value).replace("|", r"\|")


def format_table(rows: list[dict[str, Any]]) -> str:
    """A column for every key of any row. Columns of numbers are set to the right."""
    titles = list(dict.fromkeys(title for row in rows for title in row))
    rules = [
        "---" if any(isinstance(row.get(title), str) for row in rows) else "--:" for title in titles
    ]
    lines = [map(_cell, titles), rules, *([_cell(row.get(t)) for t in titles] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
