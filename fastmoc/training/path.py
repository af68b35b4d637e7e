"""One label at many L1 penalties. Each solve starts from the last, and all share their scans."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from fastmoc.data.errors import warn
from fastmoc.model.fitted import LinearModel
from fastmoc.prepare.params import MomentParams
from fastmoc.prepare.training_set import TrainingSet
from fastmoc.solver.solution import Outcome
from fastmoc.training.assembly import OUTCOME_WARNINGS, TrainedLabel, make_model, warn_of_outcomes
from fastmoc.training.held_out import hold_out
from fastmoc.training.look_alikes import part_look_alikes
from fastmoc.training.moment import FirstStage, l1_limit, train_moment
from fastmoc.training.scan import in_panels
from fastmoc.training.scheduling import run_alone, run_together
from fastmoc.training.trainer import Positives, Trainer


@dataclass(frozen=True)
class PathTrainer:
    trainer: Trainer[MomentParams]
    positives: Positives

    @classmethod
    def of(cls, data: TrainingSet, params: MomentParams, n_steps: int) -> "PathTrainer":
        trainer = Trainer.of(data, data.background.whitener(params.ridge), params, n_steps)
        positives = run_alone(trainer, part_look_alikes(trainer, trainer.positives(0)))
        # The evidence ignores the penalty, so one C serves every step.
        params = replace(params, C=FirstStage.of(trainer, params, positives).C)
        return cls(replace(trainer, params=params), positives)

    def zeroing_penalty(self) -> float:
        """`l1_max_`, or a bound on it where that is past its limit."""
        value, _ = l1_limit(self.trainer, self.positives, self.trainer.params.C).find()
        return value

    def models(self, penalties: list[float]) -> Iterator[LinearModel]:
        trainer = self.trainer
        start = None
        for panel in in_panels(penalties):
            fits = []
            for penalty in panel:
                step = replace(trainer, params=replace(trainer.params, l1=penalty))
                fits.append(run_alone(step, train_moment(step, self.positives, start)))
                start = fits[-1].start

            # One scan gives the held-out margins of a whole panel of steps.
            held_out = dict(run_together(trainer, (hold_out(trainer, fit) for fit in fits)))
            for position, fit in enumerate(fits):
                trained = TrainedLabel.of(trainer, fit, held_out[position])
                model, outcomes = make_model(trainer, [trained], warn)
                # On a path, a penalty that zeroes every weight is no mistake.
                outcomes = [Outcome.SOLVED] if panel[position] else outcomes
                warn_of_outcomes(model, outcomes, OUTCOME_WARNINGS, trainer.params, warn)
                yield model
