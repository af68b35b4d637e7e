"""How the labels of one worker share their passes over the rows.

A label's training is a generator: it solves, yields a query when it needs every row scored, and
goes on from the answer.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

from fastmoc.compiled.scan import LABELS_PER_PANEL
from fastmoc.data.threads import map_in_order, stop_if_abandoned
from fastmoc.training.scan import Query, Scan
from fastmoc.training.trainer import Result, Steps, Trainer

# Reading a stream is slow, so one pass serves this many labels.
LABELS_PER_STREAM_PASS = 128
# A label holds some 200 bytes for each row that it knows or asks for. In memory, no more labels
# start once those that wait have this many rows, or as many as the data.
_MOST_WAITING_ROWS = 2**20


@dataclass
class _Job:
    """Steps that wait for the answer to their `query`, have it in `scan`, or have a `result`."""

    position: int
    steps: Steps[Any]
    query: Query | None = None
    scan: Scan | None = None
    result: Any = None
    n_rows: int = 0

    def advance(self) -> "_Job":
        """Run to the next query, or to the end."""
        stop_if_abandoned()
        try:
            self.query = self.steps.send(self.scan)  # type: ignore[arg-type]
            self.n_rows = self.query.known.size + self.query.size
        except StopIteration as end:
            self.query = None
            self.result = end.value
        self.scan = None
        return self


def run_together(
    trainer: Trainer, all_steps: Iterable[Steps[Result]], n_threads: int = 1
) -> Iterator[tuple[int, Result]]:
    """Yield each result with its position, as it is ready. None depends on the others.

    The threads are for labels that cannot be shared out, such as those that wait for one stream.
    """
    unstarted = (_Job(position, steps) for position, steps in enumerate(all_steps))
    ready: list[_Job] = []
    on_memory: list[_Job] = []
    on_stream: list[_Job] = []
    while True:
        # A job that ends makes room for another, so that each pass serves as many as it can.
        ready += islice(unstarted, _room(trainer, ready, on_memory + on_stream))
        if ready:
            for job in map_in_order(_Job.advance, ready, n_threads):
                if job.query is None:
                    yield job.position, job.result
                    job.result = None
                elif job.query.of_stream:
                    on_stream.append(job)
                else:
                    on_memory.append(job)
            ready = []
        elif on_memory:  # These come first, so that each pass over a stream is a full one.
            ready = _answer(trainer, on_memory)
            on_memory = []
        elif on_stream:
            ready = _answer(trainer, on_stream)
            on_stream = []
        else:
            return


def _room(trainer: Trainer, ready: list[_Job], waiting: list[_Job]) -> int:
    """How many more jobs may start now. A job's size shows only once it has started."""
    n_jobs = len(ready) + len(waiting)
    if trainer.stream:
        return LABELS_PER_STREAM_PASS - n_jobs
    if ready or n_jobs == LABELS_PER_PANEL:
        return 0
    n_rows = sum([job.n_rows for job in waiting])
    return 1 if n_rows < max(_MOST_WAITING_ROWS, len(trainer.data.weights)) else 0


def run_alone(trainer: Trainer, steps: Steps[Result]) -> Result:
    [(_, result)] = run_together(trainer, [steps])
    return result


def _answer(trainer: Trainer, jobs: list[_Job]) -> list[_Job]:
    scans = trainer.scan([job.query for job in jobs if job.query is not None])
    for job, scan in zip(jobs, scans, strict=True):
        job.scan = scan
    return jobs
