"""Workers, each of which owns a share of the labels from start to end.

They are joblib's threads, or the processes or cluster of `joblib.parallel_config`.
"""

import heapq
import math
import threading
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from fastmoc.data.progress import Progress
from fastmoc.data.threads import working_for
from fastmoc.training.scheduling import LABELS_PER_STREAM_PASS, run_together
from fastmoc.training.trainer import Result, Steps, Trainer

# A share's last passes serve few labels, and its results wait for one another in memory.
_LARGEST_SHARE = 256
# A label costs about as much as its positives and this many more.
_FIXED_COST = 100


@dataclass(frozen=True)
class _Caller:
    """What a worker thread shares with the fit. A copy in another process reaches nobody."""

    progress: Progress = field(default_factory=Progress)
    abandoned: threading.Event = field(default_factory=threading.Event)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Caller, ()


def run_labels(
    trainer: Trainer, steps: Callable[[int], Steps[Result]], labels: list[int], verbose: int = 0
) -> Iterator[tuple[int, Result]]:
    """Yield each label with the result of its steps, in any order. A result should be small."""
    with closing(Progress(len(labels), "label", verbose)) as progress:
        shares = _share_out(trainer, labels)
        if len(shares) > 1:
            results = _on_workers(trainer, steps, shares, _Caller(progress))
        else:
            results = _run(trainer, steps, labels, trainer.params.n_threads)
        for label, result in results:
            progress.finish(label)
            yield label, result


def _run(
    trainer: Trainer, steps: Callable[[int], Steps[Result]], labels: list[int], n_threads: int
) -> Iterator[tuple[int, Result]]:
    for position, result in run_together(trainer, map(steps, labels), n_threads):
        yield labels[position], result


def _share_out(trainer: Trainer, labels: list[int]) -> list[list[int]]:
    """Shares of about equal cost."""
    n_workers = trainer.params.n_workers
    if n_workers == 1 or len(labels) < 2:
        return [labels]
    if trainer.stream is None:
        n_shares = n_workers * math.ceil(len(labels) / (n_workers * _LARGEST_SHARE))
    elif _is_on_cluster(trainer.stream.source):
        # Each share reads the whole stream, so there are no more than one worker would need passes.
        n_shares = math.ceil(len(labels) / LABELS_PER_STREAM_PASS)
    else:
        return [labels]

    # The dearest label goes to the cheapest share.
    members = trainer.data.targets.members
    shares: list[list[int]] = [[] for _ in range(min(n_shares, len(labels)))]
    costs = [(0, share) for share in range(len(shares))]
    for label in sorted(labels, key=lambda label: -len(members[label])):
        cost, share = costs[0]
        shares[share].append(label)
        heapq.heapreplace(costs, (cost + len(members[label]) + _FIXED_COST, share))
    return [sorted(share) for share in shares]


def _backend() -> Any:
    from joblib.parallel import get_active_backend  # Slow to import.

    backend, _ = get_active_backend(prefer="threads")
    return backend


def _is_on_cluster(source: Any) -> bool:
    if not hasattr(_backend(), "client"):
        return False
    from fastmoc.data.dask import DaskSource  # Dask is optional.

    return isinstance(source, DaskSource)


def _on_workers(
    trainer: Trainer,
    steps: Callable[[int], Steps[Result]],
    shares: list[list[int]],
    caller: _Caller,
) -> Iterator[tuple[int, Result]]:
    from joblib import Parallel, delayed  # Slow to import.

    backend = _backend()
    run_share: Any = partial(_run_share, trainer, steps, caller)
    if hasattr(backend, "client"):
        from fastmoc.data.dask import share_with_workers  # Dask is optional.

        run_share = share_with_workers(run_share, backend.client)
    parallel = Parallel(
        trainer.params.n_workers,
        prefer="threads",
        batch_size=1,
        mmap_mode="c",  # Read-only arrays would have every loop compiled again.
        return_as="generator_unordered" if backend.supports_return_generator else "list",
    )
    try:
        for results in parallel(delayed(_call)(run_share, share) for share in shares):
            yield from results
    finally:
        caller.abandoned.set()


def _call(function: Callable[[list[int]], Any], share: list[int]) -> Any:
    """Dask fetches a shared function only if it is an argument."""
    return function(share)


def _run_share(
    trainer: Trainer, steps: Callable[[int], Steps[Result]], caller: _Caller, share: list[int]
) -> list[tuple[int, Result]]:
    results = []
    with working_for(caller.abandoned):
        for label, result in _run(trainer, steps, share, n_threads=1):
            caller.progress.finish(label)
            results.append((label, result))
    return results
