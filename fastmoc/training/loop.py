"""The one path by which every linear model is trained.

A label's training is a generator: it solves, yields a query when it needs every row scored, and
goes on from the answer. `run_together` lets the labels that wait share each pass over the rows.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from fastmoc.compiled.scan import LABELS_PER_PANEL
from fastmoc.data import errors
from fastmoc.data.errors import Warn
from fastmoc.data.progress import show_progress
from fastmoc.data.threads import map_in_order
from fastmoc.model.fitted import LinearModel
from fastmoc.prepare.params import MomentParams, SvcParams
from fastmoc.prepare.training_set import TrainingSet
from fastmoc.solver.solution import Outcome, Solution
from fastmoc.training.assembly import OUTCOME_WARNINGS, make_model, warn_of_outcomes
from fastmoc.training.calibrating import HeldOut
from fastmoc.training.held_out import hold_out
from fastmoc.training.moment import MomentObjective
from fastmoc.training.objective import Objective
from fastmoc.training.scan import Query, Scan
from fastmoc.training.svc import SvcObjective
from fastmoc.training.trainer import Result, Steps, Trainer
from fastmoc.training.working_set import LabelFit

# Reading a stream is slow, so one pass serves this many labels.
_LABELS_PER_STREAM_PASS = 128

# Is shown each label as it is finished.
Watch = Callable[[Trainer, LabelFit, HeldOut], None]


@dataclass
class _Job:
    """Steps that wait for the answer to their `query`, have it in `scan`, or have a `result`."""

    position: int
    steps: Steps[Any]
    query: Query | None = None
    scan: Scan | None = None
    result: Any = None

    def advance(self) -> "_Job":
        """Run to the next query, or to the end."""
        try:
            self.query = self.steps.send(self.scan)  # type: ignore[arg-type]
        except StopIteration as end:
            self.query = None
            self.result = end.value
        self.scan = None
        return self

    @property
    def waits_for_stream(self) -> bool:
        return self.query is not None and self.query.of_stream


def run_together(
    trainer: Trainer, all_steps: Iterable[Steps[Result]]
) -> Iterator[tuple[int, Result]]:
    """Yield each result with its position, as it is ready. None depends on the others."""
    n_threads = trainer.params.n_threads
    most_jobs = _LABELS_PER_STREAM_PASS if trainer.stream else LABELS_PER_PANEL * n_threads
    unstarted = (_Job(position, steps) for position, steps in enumerate(all_steps))
    ready: list[_Job] = []
    waiting: list[_Job] = []
    while True:
        # A job that ends makes room for another, so that each pass serves as many as it can.
        ready += islice(unstarted, most_jobs - len(waiting) - len(ready))
        if ready:
            for job in map_in_order(_Job.advance, ready, n_threads):
                if job.query is None:
                    yield job.position, job.result
                    job.result = None
                else:
                    waiting.append(job)
            ready = []
        elif waiting:
            # Rows in memory come first, so that each pass over a stream is a full one.
            in_memory = [job for job in waiting if not job.waits_for_stream]
            on_stream = [job for job in waiting if job.waits_for_stream]
            ready = in_memory or on_stream
            waiting = on_stream if in_memory else []
            _answer(trainer, ready)
        else:
            return


def run_alone(trainer: Trainer, steps: Steps[Result]) -> Result:
    [(_, result)] = run_together(trainer, [steps])
    return result


def _answer(trainer: Trainer, jobs: list[_Job]) -> None:
    scans = trainer.scan([job.query for job in jobs if job.query is not None])
    for job, scan in zip(jobs, scans, strict=True):
        job.scan = scan


def _fit_labels(
    objective: Objective, watch: Watch | None = None
) -> Iterator[tuple[LabelFit, HeldOut]]:
    """Fit each label that has positives, and yield it with its rows' held-out margins."""
    trainer = objective.trainer

    def steps(label: int) -> Steps[tuple[LabelFit, HeldOut]]:
        fit = yield from objective.train(trainer.positives(label))
        held_out = yield from hold_out(trainer, fit)
        return fit, held_out

    labels = [label for label, rows in enumerate(trainer.data.targets.members) if len(rows)]
    results = run_together(trainer, map(steps, labels))
    for _, (fit, held_out) in show_progress(results, len(labels), "label", trainer.params.verbose):
        objective.add(fit, held_out)
        if watch is not None:
            watch(trainer, fit, held_out)
        yield fit, held_out


def fit_linear(
    data: TrainingSet,
    params: MomentParams | SvcParams,
    *,
    starts: list[Solution] | None = None,
    c_multiples: np.ndarray | None = None,
    joined_to: LinearModel | None = None,
    watch: Watch | None = None,
    messages: dict[Outcome, str] = OUTCOME_WARNINGS,
    warn: Warn = errors.warn,
) -> LinearModel:
    """Fit every label of the data.

    `starts` are an earlier moment model's `warm_starts`, and `c_multiples` multiply each label's C
    in an SVC. The result may be meant to be `joined_to` a model. It then shares that model's slots
    and ridge, competes with its classes, and keeps no rows. `messages` are the warnings to give.
    """
    if joined_to is None:
        whitener = data.background.whitener(params.ridge)
    else:
        whitener = joined_to.scorer.whitener
    objective: Objective
    if isinstance(params, SvcParams):
        trainer = Trainer.of(data, whitener, params)
        objective = SvcObjective(trainer, c_multiples, keeps_rows=joined_to is None)
    else:
        objective = MomentObjective(Trainer.of(data, whitener, params), starts)
    return fit_objective(objective, joined_to, watch, messages, warn)


def fit_objective(
    objective: Objective,
    joined_to: LinearModel | None = None,
    watch: Watch | None = None,
    messages: dict[Outcome, str] = OUTCOME_WARNINGS,
    warn: Warn = errors.warn,
) -> LinearModel:
    """Train, hold out and calibrate each label, and make the model of them all."""
    trainer = objective.trainer
    model, outcomes = make_model(trainer, _fit_labels(objective, watch), warn, joined_to)
    if Outcome.CONSTANT in outcomes:
        message = objective.explain_constant() or messages[Outcome.CONSTANT]
        messages = messages | {Outcome.CONSTANT: message}
    warn_of_outcomes(model, outcomes, messages, trainer.params, warn)
    return objective.complete(model)
