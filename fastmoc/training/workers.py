"""Workers, each of which owns a share of the labels from start to end.

They are threads, unless `joblib.parallel_config` names processes or a cluster.
"""

import heapq
import math
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from functools import partial
from typing import Any

from fastmoc.data.blocks import Source
from fastmoc.data.progress import Progress
from fastmoc.data.threads import map_in_order
from fastmoc.training.scheduling import LABELS_PER_STREAM_PASS, run_together
from fastmoc.training.trainer import Result, Steps, Trainer

# A share's last passes serve few labels, and its results wait for one another in memory.
_LARGEST_SHARE = 256
# A label costs about as much as its positives and this many more.
_FIXED_COST = 100


def run_labels(
    trainer: Trainer, steps: Callable[[int], Steps[Result]], labels: list[int], verbose: int = 0
) -> Iterator[tuple[int, Result]]:
    """Yield each label with the result of its steps, in any order. A result should be small."""
    backend = _backend(trainer)
    shares = _share_out(trainer, labels, backend)
    with closing(Progress(len(labels), "label", verbose)) as progress:
        if len(shares) == 1:
            yield from _run(trainer, steps, labels, progress, trainer.params.n_threads)
        elif backend is None:
            # joblib's own threads would go on after Ctrl-C, and it looks for results every 10 ms.
            run_share = partial(_run_share, trainer, steps, progress)
            for results in map_in_order(run_share, shares, trainer.params.n_threads):
                yield from results
        else:
            for results in _in_processes(trainer, steps, shares, backend):
                progress.advance(len(results))
                yield from results


def _run(
    trainer: Trainer,
    steps: Callable[[int], Steps[Result]],
    labels: list[int],
    progress: Progress | None,
    n_threads: int = 1,
) -> Iterator[tuple[int, Result]]:
    for position, result in run_together(trainer, map(steps, labels), n_threads):
        if progress is not None:
            progress.advance(1)
        yield labels[position], result


def _run_share(
    trainer: Trainer,
    steps: Callable[[int], Steps[Result]],
    progress: Progress | None,
    share: list[int],
) -> list[tuple[int, Result]]:
    return list(_run(trainer, steps, share, progress))


def _backend(trainer: Trainer) -> Any:
    """joblib's backend, or None if the workers are threads."""
    if trainer.params.n_threads == 1 or "joblib" not in sys.modules:  # It is slow to import.
        return None
    backend, _ = sys.modules["joblib"].parallel.get_active_backend(prefer="threads")
    return None if getattr(backend, "uses_threads", False) else backend


def _share_out(trainer: Trainer, labels: list[int], backend: Any) -> list[list[int]]:
    """Shares of about equal cost."""
    n_workers = trainer.params.n_threads
    if n_workers == 1 or len(labels) < 2:
        return [labels]
    if trainer.stream is None:
        n_shares = n_workers * math.ceil(len(labels) / (n_workers * _LARGEST_SHARE))
    elif hasattr(backend, "client") and _is_on_cluster(trainer.stream.source):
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


def _is_on_cluster(source: Source) -> bool:
    from fastmoc.data.dask import DaskSource  # Dask is optional.

    return isinstance(source, DaskSource)


def _in_processes(
    trainer: Trainer, steps: Callable[[int], Steps[Result]], shares: list[list[int]], backend: Any
) -> Iterable[list[tuple[int, Result]]]:
    """Each worker gets the rows once: as a memory map, or from the cluster."""
    from joblib import Parallel, delayed

    run_share: Any = partial(_run_share, trainer, steps, None)
    if hasattr(backend, "client"):
        from fastmoc.data.dask import share_with_workers  # Dask is optional.

        run_share = share_with_workers(run_share, backend.client)
    parallel = Parallel(
        trainer.params.n_threads,
        batch_size=1,
        mmap_mode="c",  # Read-only arrays would have every loop compiled again.
        return_as="generator_unordered" if backend.supports_return_generator else "list",
    )
    return parallel(delayed(_call)(run_share, share) for share in shares)


def _call(function: Callable[[list[int]], Any], share: list[int]) -> Any:
    """Dask fetches a shared function only if it is an argument."""
    return function(share)
