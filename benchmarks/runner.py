"""Finding the suites, running them, and saving each one's tables with what they ran on.

A suite may set `TIMED = False` if it reads no clock, and `FOLLOWS_DATA = True` if it takes its
corpora from `data.corpora` and so can run on any.
"""

import json
import os
import pkgutil
import platform
import sys
import traceback
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from datetime import date
from functools import partial
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import Any

import psutil
from llvmlite.binding import get_host_cpu_name

from benchmarks import data, suites
from benchmarks.markdown import format_table
from benchmarks.measure import Options, timed

PUBLISHED = Path(__file__).parent / "results"
DOCS = Path(__file__).parents[1] / "docs"
_PACKAGES = ("fastmoc", "numpy", "scipy", "numba", "scikit-learn", "liblinear-official")


def suite_names() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(suites.__path__)]


def local_folder(options: Options) -> Path:
    name = Path(options.data or "default").name + "-quick" * options.quick
    return Path(__file__).parent / "local" / "results" / name


def results_folder(options: Options) -> Path:
    """Only a full run on the prepared data may replace the published figures."""
    return PUBLISHED if options == Options() and data.DATA.is_dir() else local_folder(options)


def hardware() -> dict[str, Any]:
    processor = platform.processor() or platform.machine()
    with suppress(OSError, StopIteration):
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        processor = next(line.split(": ")[1] for line in lines if line.startswith("model name"))
    return {
        "Processor": f"{processor} ({get_host_cpu_name()})",
        "Cores": os.cpu_count(),
        "Memory (GB)": round(psutil.virtual_memory().total / 2**30),
        "System": f"{platform.system()} {platform.machine()}",
    }


def run_suites(
    names: Sequence[str], options: Options, folder: Path, only_timed: bool | None = None
) -> list[str]:
    """Run the named suites, or all that can use the data. Return the names of those that failed."""
    needs_any_data = not names and (options.data or not data.DATA.is_dir())
    failed = []
    for name in names or suite_names():
        try:
            suite = import_module(f"benchmarks.suites.{name}")
            if only_timed not in (None, getattr(suite, "TIMED", True)):
                continue
            if needs_any_data and not getattr(suite, "FOLLOWS_DATA", False):
                print(f"Skipping {name}, which has its own data. Name it to run it.")
                continue
            print(f"Running {name}", flush=True)
            _run_suite(suite, options, folder / f"{name}.json")
        except FileNotFoundError as error:
            print(f"{name}: {error}", file=sys.stderr)
            failed.append(name)
        except Exception:
            traceback.print_exc()
            failed.append(name)
    return failed


def _run_suite(suite: Any, options: Options, path: Path) -> None:
    seconds, tables = timed(partial(suite.run, options))
    record = {
        "summary": suite.__doc__.strip().splitlines()[0],
        "date": date.today().isoformat(),
        "seconds": round(seconds),
        "quick": options.quick,
        "data": options.data and Path(options.data).name,
        "hardware": hardware(),
        "versions": {"Python": platform.python_version()} | {p: version(p) for p in _PACKAGES},
        "tables": [asdict(table) for table in tables],
    }
    text = json.dumps(record, indent=1, ensure_ascii=False, default=lambda number: number.item())
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text + "\n", encoding="utf-8")
    for table in json.loads(text)["tables"]:
        if not (table["plot"] and table["plot"]["replaces_table"]):
            print(f"\n{table['title']}\n\n{format_table(table['rows'])}")
    print(f"\nWrote {path} after {seconds:.0f} s\n", flush=True)
