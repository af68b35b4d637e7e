"""docs/benchmarks.md, its pages and their pictures, written from the JSON results."""

import json
import textwrap
from pathlib import Path
from typing import Any

from benchmarks.markdown import format_table
from benchmarks.measure import Plot, in_words
from benchmarks.plots import draw
from benchmarks.runner import suite_named, suite_names

_INTRODUCTION = Path(__file__).with_name("introduction.md")
_METHODS = Path(__file__).with_name("methods.md")


def write_report(results: Path, docs: Path) -> Path:
    """Write a page for each suite in `results`, and return the path of the page of findings."""
    paths = (results / f"{name}.json" for name in suite_names())
    records = {path.stem: json.loads(path.read_text("utf-8")) for path in paths if path.is_file()}
    for folder in ("benchmarks", "images"):
        (docs / folder).mkdir(parents=True, exist_ok=True)
    for name, record in records.items():
        _write(docs / "benchmarks" / f"{name}.md", _suite_page(name, record, docs / "images"))
    _write(docs / "benchmarks" / "methods.md", [_METHODS.read_text("utf-8")])
    _write(docs / "benchmarks.md", _first_page(records))
    return docs / "benchmarks.md"


def _write(path: Path, blocks: list[str]) -> None:
    notice = "<!-- Written by `python -m benchmarks report`. Change benchmarks/, not this file. -->"
    path.write_text("\n\n".join(block.strip() for block in [*blocks, notice]) + "\n", "utf-8")


def _wrap(text: str) -> str:
    return textwrap.fill(text, 100, break_long_words=False, break_on_hyphens=False)


def _wrap_paragraphs(markdown: str) -> list[str]:
    blocks = markdown.strip().split("\n\n")
    return [block if block[0] in "#|!-" else _wrap(" ".join(block.split())) for block in blocks]


def _link(name: str) -> str:
    return f"[{name.replace('_', ' ')}](benchmarks/{name}.md)"


def _machine(record: dict[str, Any]) -> str:
    processor, cores, memory, system = record["hardware"].values()
    versions = ", ".join(f"{name} {number}" for name, number in record["versions"].items())
    return f"{processor}, {cores} cores, {memory} GB, {system}; {versions}."


def _suite_page(name: str, record: dict[str, Any], images: Path) -> list[str]:
    flags = " --quick" * record["quick"] + (f" --data {record['data']}" if record["data"] else "")
    blocks = [
        f"# Benchmarks: {name.replace('_', ' ')}",
        _wrap(
            f"{record['summary']} See also the [findings](../benchmarks.md) in brief, and the "
            "[methods](methods.md) that all the pages share."
        ),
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
    blocks = [_INTRODUCTION.read_text("utf-8")]
    if any(record["quick"] for record in records.values()):
        blocks.append("**These come from a quick run on small data, and say little about speed.**")
    of_all = {
        f"{name}: {table['title']}": table["rows"]
        for name, record in records.items()
        for table in record["tables"]
    }
    for name, record in records.items():
        if findings := getattr(suite_named(name), "findings", None):
            tables = {table["title"]: table["rows"] for table in record["tables"]}
            blocks += _wrap_paragraphs(findings(of_all | tables))
    others = [name for name in records if f"(benchmarks/{name}.md)" not in "".join(blocks)]
    if others:
        blocks += ["## Other measurements", _wrap(f"See also {in_words(map(_link, others))}.")]
    return blocks
