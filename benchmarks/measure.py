"""What every suite shares: its options, its result types, its clock and its measures."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Any

import numpy as np
from sklearn.metrics import average_precision_score, roc_auc_score

AUC, AP, FASTER = "AUC", "Average precision", "Times as fast"
Row = dict[str, Any]
Tables = dict[str, list[Row]]


@dataclass(frozen=True)
class Options:
    """What the command line asked of a suite. `data` is a corpus to use instead of the usual."""

    quick: bool = False
    data: str | None = None


@dataclass(frozen=True)
class Plot:
    """How to draw a table as docs/images/`name`.png. `x` to `panel` are column titles.

    There is a panel for each value of `panel`, and in it a line for each value of `series`.
    """

    name: str
    x: str
    y: str
    series: str
    panel: str | None = None
    log_x: bool = False
    log_y: bool = False
    replaces_table: bool = False
    title: str = ""


@dataclass(frozen=True)
class Table:
    """One measured table. `method` says what was run and what each time includes."""

    title: str
    method: str
    rows: list[Row]
    plot: Plot | None = None


def timed(call: Callable[[], Any]) -> tuple[float, Any]:
    """Return the seconds that a call takes, and its result."""
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result


def race(calls: Mapping[str, Callable[[], Any]], repeats: int = 3) -> dict[str, tuple[float, Any]]:
    """Time each call equally often. Return its median seconds and its last result.

    The median passes over a first call that loads compiled code.
    """
    runs = {name: [timed(call) for _ in range(repeats)] for name, call in calls.items()}
    return {name: (median(t for t, _ in each), each[-1][1]) for name, each in runs.items()}


def rounded(value: float, digits: int = 3) -> float:
    """Round to significant digits."""
    return float(f"{value:.{digits}g}")


def milliseconds(seconds: float) -> float:
    return rounded(1e3 * seconds)


def ranking(y: np.ndarray, scores: np.ndarray) -> Row:
    return {AUC: roc_auc_score(y, scores), AP: average_precision_score(y, scores)}


def mean_row(rows: Sequence[Row], decimals: int = 3) -> Row:
    return {key: round(float(np.mean([row[key] for row in rows])), decimals) for key in rows[0]}


def column(rows: Iterable[Row], title: str, **where: Any) -> list[Any]:
    """A column's values, in the rows that have the cells given by `where`."""
    return [row[title] for row in rows if title in row and where.items() <= row.items()]


def span(values: Iterable[float], style: str = ",g") -> str:
    """The range of some figures, as "3 to 12", or the one figure if they agree."""
    ordered = sorted(values)
    return " to ".join(dict.fromkeys(format(ordered[end], style) for end in (0, -1)))


def in_words(names: Iterable[str]) -> str:
    *others, last = names
    return f"{', '.join(others)} and {last}" if others else last


def speed_up(rows: Sequence[Row]) -> str:
    """The first corpus's ratio of times, with the range over all of them."""
    ratios = column(rows, FASTER)
    first = f"{ratios[0]:,g} times as fast on {rows[0]['Corpus']}"
    return f"{first} ({span(ratios)} times across the data sets)" if len(rows) > 1 else first
