"""Threads whose results arrive in order, so that no sum depends on `n_jobs`.

Numba's own thread pools abort after a fork or under several Python threads; a pool made for
one call does neither.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from numbers import Integral
from typing import Any, TypeVar

from fastmoc.data.errors import ParameterError

Item = TypeVar("Item")
Result = TypeVar("Result")

_worker = threading.local()


def stop_if_abandoned() -> None:
    """Ctrl-C reaches only the main thread, so a long loop in a worker calls this now and then."""
    abandoned = getattr(_worker, "abandoned", None)
    if abandoned is not None and abandoned.is_set():
        raise CancelledError


def count_threads(n_jobs: int | None) -> int:
    """scikit-learn's convention: None is one thread, -1 is every core, -2 all but one."""
    if n_jobs is None:
        return 1
    if not isinstance(n_jobs, Integral) or n_jobs == 0:
        raise ParameterError(f"n_jobs must be a non-zero integer, not {n_jobs!r}.", "n_jobs")
    if n_jobs > 0:
        return int(n_jobs)
    from joblib import cpu_count  # Slow to import.

    return max(cpu_count() + 1 + n_jobs, 1)


def _next_result(function: Callable[[Item], Result], waiting: deque[list[Any]]) -> Result:
    """The first result. Until it is ready, this thread takes on items that no worker has begun."""
    first = waiting[0]
    for entry in waiting:
        if first[1].done():
            break
        if entry[1].cancel():
            entry[1] = Future()
            try:
                entry[1].set_result(function(entry[0]))
            except Exception as error:  # Raised in its turn, as a worker's would be.
                entry[1].set_exception(error)
    return waiting.popleft()[1].result()


def map_in_order(
    function: Callable[[Item], Result], items: Iterable[Item], n_threads: int
) -> Iterator[Result]:
    """Like `map`, holding only a few results at a time.

    The caller is one of the threads. If it slept instead, two new threads would often start on
    the same core, and a short job would end before they were moved apart.
    """
    if n_threads == 1 or (isinstance(items, list | range) and len(items) < 2):
        yield from map(function, items)
        return
    abandoned = threading.Event()
    pool = ThreadPoolExecutor(
        n_threads - 1, initializer=setattr, initargs=(_worker, "abandoned", abandoned)
    )
    waiting: deque[list[Any]] = deque()
    try:
        for item in items:
            waiting.append([item, pool.submit(function, item)])
            if len(waiting) > 2 * n_threads:
                yield _next_result(function, waiting)
        while waiting:
            yield _next_result(function, waiting)
    finally:
        abandoned.set()
        pool.shutdown(wait=False, cancel_futures=True)
