"""Finding the suites, running them, and saving each one's tables with what they ran on."""

import json
import os
import pkgutil
import platform
import shutil
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict
from datetime import date
from functools import partial
from importlib import import_module
from importlib.metadata import version
from itertools import groupby
from pathlib import Path
from typing import Any

import psutil
from joblib import Parallel, delayed
from llvmlite.binding import get_host_cpu_name

from benchmarks import data, suites
from benchmarks.markdown import format_table
from benchmarks.measure import Options, timed

PUBLISHED = Path(__file__).parent / "results"
DOCS = Path(__file__).parents[1] / "docs"
_PACKAGES = ("fastmoc", "numpy", "scipy", "numba", "scikit-learn", "liblinear-official")


def suite_names() -> list[str]:
    found = [module.name for module in pkgutil.iter_modules(suites.__path__)]
    return sorted(found, key=lambda name: (*suites.ORDER, name).index(name))


def suite_named(name: str) -> Any:
    return import_module(f"benchmarks.suites.{name}")


def usable_suites(options: Options) -> list[str]:
    """Every suite, or without the prepared data those that can run on any corpus."""
    if data.DATA.is_dir() and not options.data:
        return suite_names()
    return [name for name in suite_names() if getattr(suite_named(name), "FOLLOWS_DATA", False)]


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
    names: Sequence[str], options: Options, folder: Path, n_jobs: int = 1
) -> Iterator[tuple[str, bool]]:
    """Run the suites, and yield each name and False if it failed. A timed suite runs alone."""
    for is_timed, group in groupby(names, lambda name: getattr(suite_named(name), "TIMED", True)):
        tasks = [delayed(_attempt)(name, options, folder) for name in group]
        n_processes = 1 if is_timed else min(n_jobs, len(tasks))
        yield from Parallel(n_processes, batch_size=1, return_as="generator")(tasks)


def _attempt(name: str, options: Options, folder: Path) -> tuple[str, bool]:
    for program, package in getattr(suite_named(name), "PROGRAMS", {}).items():
        if shutil.which(program) is None:
            print(f"Skipping {name}: it needs {program}, from Debian's {package}.", flush=True)
            return name, True
    print(f"Running {name}", flush=True)
    try:
        _run_suite(suite_named(name), options, folder / f"{name}.json")
    except FileNotFoundError as error:
        print(f"{name}: {error}", file=sys.stderr)
    except Exception:
        traceback.print_exc()
    else:
        return name, True
    return name, False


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
        if table["rows"] and not (table["plot"] and table["plot"]["replaces_table"]):
            print(f"\n{table['title']}\n\n{format_table(table['rows'])}")
    print(f"\nWrote {path} after {seconds:.0f} s\n", flush=True)
