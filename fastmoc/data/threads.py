"""Threads whose results arrive in order, so that no sum depends on `n_jobs`.

Numba's own thread pools abort after a fork or under several Python threads; a pool made for
one call does neither.
"""

import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from itertools import islice
from numbers import Integral
from typing import TypeVar

from fastmoc.data.errors import ParameterError

Item = TypeVar("Item")
Result = TypeVar("Result")

MAX_THREADS = 1024


class _Worker(threading.local):
    abandoned: threading.Event | None = None


_worker = _Worker()


def stop_if_abandoned() -> None:
    """Ctrl-C reaches only the main thread, so a long loop in a worker calls this now and then."""
    abandoned = _worker.abandoned
    if abandoned is not None and abandoned.is_set():
        raise CancelledError


def count_threads(n_jobs: int | None) -> int:
    """scikit-learn's convention: -1 is every core, and None is one unless joblib is told more."""
    if n_jobs is None:
        if "joblib" not in sys.modules:  # It is slow to import.
            return 1
    elif not isinstance(n_jobs, Integral) or n_jobs == 0 or n_jobs > MAX_THREADS:
        message = f"n_jobs must be a non-zero integer up to {MAX_THREADS:,}, not {n_jobs!r}."
        raise ParameterError(message, "n_jobs")
    elif n_jobs > 0:
        return int(n_jobs)
    from joblib import effective_n_jobs

    return effective_n_jobs(n_jobs)


def map_in_order(
    function: Callable[[Item], Result], items: Iterable[Item], n_threads: int
) -> Iterator[Result]:
    """Like `map`. Unlike an executor's own, it holds only a few items and results at a time."""
    if n_threads == 1 or (isinstance(items, list | range) and len(items) < 2):
        yield from map(function, items)
        return
    abandoned = threading.Event()
    pool = ThreadPoolExecutor(
        n_threads, initializer=setattr, initargs=(_worker, "abandoned", abandoned)
    )
    futures = (pool.submit(function, item) for item in items)
    try:
        waiting = deque(islice(futures, 2 * n_threads))
        while waiting:
            waiting.extend(islice(futures, 1))
            yield waiting.popleft().result()
    finally:
        abandoned.set()
        pool.shutdown(wait=False, cancel_futures=True)
