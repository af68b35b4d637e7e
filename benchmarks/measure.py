"""What every suite shares: its options, its result types and its clock."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from statistics import median
from typing import Any


@dataclass(frozen=True)
class Options:
    """What the command line asked of a suite. `data` is a corpus to use instead of the usual."""

    quick: bool = False
    data: str | None = None


@dataclass(frozen=True)
class Plot:
    """How to draw a table as docs/images/`name`.png. The other strings are column titles.

    There is a line for each value of `series`, a column of panels for each value of `panel`,
    and a row of panels for each of `y`.
    """

    name: str
    x: str
    y: tuple[str, ...]
    series: str | None = None
    panel: str | None = None
    log_x: bool = False
    log_y: bool = False
    replaces_table: bool = False


@dataclass(frozen=True)
class Table:
    """One measured table. `method` says what was run and what each time includes."""

    title: str
    method: str
    rows: list[dict[str, Any]]
    plot: Plot | None = None


def timed(call: Callable[[], Any], repeats: int = 1) -> tuple[float, Any]:
    """Return the median seconds of `repeats` calls, and the last call's result."""
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = call()
        seconds.append(time.perf_counter() - start)
    return median(seconds), result


def timed_warm(call: Callable[[], Any], repeats: int = 3) -> tuple[float, Any]:
    """Like `timed`, after one call that loads the compiled code."""
    call()
    return timed(call, repeats)


def rounded(value: float, digits: int = 3) -> float:
    """Round to significant digits."""
    return float(f"{value:.{digits}g}")


def milliseconds(seconds: float) -> float:
    return rounded(1e3 * seconds)


def target(
    what: str, value: float, *, at_least: float | None = None, at_most: float | None = None
) -> dict[str, Any]:
    """A row that sets a figure beside its target. The report gathers these on its first page."""
    if at_least is not None and at_most is not None:
        wanted = f"{at_least:,g} to {at_most:,g}"
    else:
        wanted = f"at least {at_least:,g}" if at_most is None else f"at most {at_most:,g}"
    met = (at_least is None or value >= at_least) and (at_most is None or value <= at_most)
    return {
        "What": what,
        "Measured": rounded(value),
        "Target": wanted,
        "Met": "yes" if met else "no",
    }
