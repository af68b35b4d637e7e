"""What every suite shares: its options, its result type and its clock."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from statistics import median
from typing import Any


@dataclass(frozen=True)
class Options:
    """What the command line asked of a suite."""

    quick: bool = False


@dataclass(frozen=True)
class Table:
    """One measured table. `method` says what was run and what each time includes."""

    title: str
    method: str
    rows: list[dict[str, Any]]


def timed(call: Callable[[], Any], repeats: int = 1) -> tuple[float, Any]:
    """Return the median seconds of `repeats` calls, and the last call's result."""
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = call()
        seconds.append(time.perf_counter() - start)
    return median(seconds), result
