"""The one path by which every linear model is trained."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from fastmoc.data import errors
from fastmoc.data.errors import Warn
from fastmoc.model.fitted import LinearModel
from fastmoc.prepare.params import MomentParams, SvcParams
from fastmoc.prepare.training_set import TrainingSet
from fastmoc.solver.solution import Outcome, Solution
from fastmoc.training.assembly import OUTCOME_WARNINGS, TrainedLabel, make_model, warn_of_outcomes
from fastmoc.training.calibrating import HeldOut
from fastmoc.training.held_out import hold_out
from fastmoc.training.moment import MomentObjective
from fastmoc.training.objective import Objective
from fastmoc.training.svc import SvcObjective
from fastmoc.training.trainer import Steps, Trainer
from fastmoc.training.workers import run_labels
from fastmoc.training.working_set import LabelFit

Found = TypeVar("Found")


@dataclass(frozen=True)
class Watch(Generic[Found]):
    """A worker calls `find` on each label that it has finished, and the result goes to `found`."""

    find: Callable[[Trainer, LabelFit, HeldOut], Found]
    found: dict[int, Found] = field(default_factory=dict)


class _Finished(NamedTuple):
    """What a worker sends back of a label: for the model, for its objective, and for a watch."""

    trained: TrainedLabel
    kept: Any
    found: Any


def _fit_label(
    objective: Objective,
    rivals: LinearModel | None,
    find: Callable[[Trainer, LabelFit, HeldOut], Any] | None,
    label: int,
) -> Steps[_Finished]:
    """One label, from its positives to its calibration."""
    trainer = objective.trainer
    fit = yield from objective.train(trainer.positives(label))
    held_out = yield from hold_out(trainer, fit)
    return _Finished(
        trained=TrainedLabel.of(trainer, fit, held_out, rivals),
        kept=objective.keep(fit, held_out),
        found=None if find is None else find(trainer, fit, held_out),
    )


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
    targets = trainer.data.targets
    rivals = joined_to if targets.labels.kind == "multiclass" else None
    steps = partial(_fit_label, objective, rivals, None if watch is None else watch.find)
    labels = [label for label, rows in enumerate(targets.members) if len(rows)]
    kept = {}

    def trained_labels() -> Iterator[TrainedLabel]:
        for label, finished in run_labels(trainer, steps, labels, trainer.params.verbose):
            kept[label] = finished.kept
            if watch is not None:
                watch.found[label] = finished.found
            yield finished.trained

    model, outcomes = make_model(trainer, trained_labels(), warn)
    model = objective.complete(model, kept)
    if Outcome.CONSTANT in outcomes:
        message = objective.explain_constant(model) or messages[Outcome.CONSTANT]
        messages = messages | {Outcome.CONSTANT: message}
    warn_of_outcomes(model, outcomes, messages, trainer.params, warn)
    return model
