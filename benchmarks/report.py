"""docs/benchmarks.md, its pages and their pictures, written from the JSON results."""

import json
import textwrap
from pathlib import Path
from typing import Any

from benchmarks.markdown import format_table
from benchmarks.measure import Plot
from benchmarks.plots import draw

_FIRST = ("speed", "many_labels", "tradeoff", "quality", "talk", "growth", "memory", "startup")
_INTRODUCTION = Path(__file__).with_name("introduction.md")
_CREDITS = Path(__file__).with_name("credits.md")


def write_report(results: Path, docs: Path) -> Path:
    """Write a page for each suite in `results`, and return the path of the page that lists them."""
    found = {path.stem: json.loads(path.read_text("utf-8")) for path in results.glob("*.json")}
    names = [name for name in _FIRST if name in found] + sorted(found.keys() - set(_FIRST))
    records = {name: found[name] for name in names}
    for folder in ("benchmarks", "images"):
        (docs / folder).mkdir(parents=True, exist_ok=True)
    for name, record in records.items():
        _write(docs / "benchmarks" / f"{name}.md", _suite_page(name, record, docs / "images"))
    _write(docs / "benchmarks.md", _first_page(records))
    return docs / "benchmarks.md"


def _write(path: Path, blocks: list[str]) -> None:
    notice = "<!-- Written by `python -m benchmarks report`. Change benchmarks/, not this file. -->"
    path.write_text("\n\n".join(block.strip() for block in [*blocks, notice]) + "\n", "utf-8")


def _wrap(text: str) -> str:
    return textwrap.fill(text, 100, break_long_words=False, break_on_hyphens=False)


def _link(name: str) -> str:
    return f"[{name}](benchmarks/{name}.md)"


def _machine(record: dict[str, Any]) -> str:
    processor, cores, memory, system = record["hardware"].values()
    versions = ", ".join(f"{name} {number}" for name, number in record["versions"].items())
    return f"{processor}, {cores} cores, {memory} GB, {system}; {versions}."


def _suite_page(name: str, record: dict[str, Any], images: Path) -> list[str]:
    flags = " --quick" * record["quick"] + (f" --data {record['data']}" if record["data"] else "")
    blocks = [
        f"# Benchmarks: {name.replace('_', ' ')}",
        _wrap(record["summary"] + " [All benchmarks](../benchmarks.md)."),
        _wrap(f"From `python -m benchmarks{flags} {name}` on {record['date']}: {_machine(record)}"),
    ]
    for table in record["tables"]:
        blocks += [f"## {table['title']}", _wrap(table["method"])]
        plot = table["plot"] and Plot(**table["plot"])
        if plot:
            draw(plot, table["rows"], images / f"{plot.name}.png")
            blocks.append(f"![{table['title']}](../images/{plot.name}.png)")
        if table["rows"] and not (plot and plot.replaces_table):
            blocks.append(format_table(table["rows"]))
    return blocks


def _first_page(records: dict[str, dict[str, Any]]) -> list[str]:
    targets = [
        {key: row[key] for key in ("What", "Measured", "Target", "Met")} | {"Method": _link(name)}
        for name, record in records.items()
        for table in record["tables"]
        for row in table["rows"]
        if row.keys() >= {"What", "Measured", "Target", "Met"}
    ]
    pages = [{"Suite": _link(name), "Measures": r["summary"]} for name, r in records.items()]
    blocks = [_INTRODUCTION.read_text("utf-8"), "## Results", format_table(pages)]
    if any(record["quick"] for record in records.values()):
        blocks.append("**These come from a quick run on small data, and say little about speed.**")
    blocks += ["## Hardware", *map(_wrap, dict.fromkeys(map(_machine, records.values())))]
    if targets:
        met = sum(row["Met"] == "yes" for row in targets)
        blocks += [
            "## Targets",
            f"{met} of {len(targets)} are met. Kernels and evidence have pages of their own.",
            format_table(targets),
        ]
    return [*blocks, _CREDITS.read_text("utf-8")]
