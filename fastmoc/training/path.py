"""One label at many L1 penalties. Each solve starts from the last, and all share their scans."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from fastmoc.data.errors import warn
from fastmoc.model.fitted import LinearModel
from fastmoc.prepare.params import MomentParams
from fastmoc.prepare.training_set import TrainingSet
from fastmoc.solver.solution import Outcome
from fastmoc.training.held_out import hold_out
from fastmoc.training.look_alikes import part_look_alikes
from fastmoc.training.loop import OUTCOME_WARNINGS, make_model, run_together, warn_of_outcomes
from fastmoc.training.moment import FirstStage, l1_limit, train_moment
from fastmoc.training.scan import in_panels
from fastmoc.training.trainer import Label, Trainer


@dataclass(frozen=True)
class PathTrainer:
    trainer: Trainer[MomentParams]
    label: Label

    @classmethod
    def of(cls, data: TrainingSet, params: MomentParams, n_steps: int) -> "PathTrainer":
        trainer = Trainer.of(data, data.background.whitener(params.ridge), params, n_steps)
        [(_, label)] = run_together(trainer, [part_look_alikes(trainer, trainer.label(0))])
        # The evidence ignores the penalty, so one C serves every step.
        params = replace(params, C=FirstStage.of(trainer, params, label).C)
        return cls(replace(trainer, params=params), label)

    def zeroing_penalty(self) -> float:
        """`l1_max_`, or a bound on it where that is past its limit."""
        return l1_limit(self.trainer, self.label, self.trainer.params.C).find()[0]

    def models(self, penalties: list[float]) -> Iterator[LinearModel]:
        trainer = self.trainer
        params = self.trainer.params
        start = None
        for some in in_panels(penalties):
            fits = []
            for penalty in some:
                step = replace(trainer, params=replace(params, l1=penalty))
                [(_, fit)] = run_together(step, [train_moment(step, self.label, start)])
                fits.append(fit)
                start = fit.start
            held_out = dict(run_together(trainer, (hold_out(trainer, fit) for fit in fits)))
            for place, fit in enumerate(fits):
                model, outcomes = make_model(trainer, [(fit, held_out[place])], None, warn)
                # On a path, a penalty that zeroes every weight is no mistake.
                outcomes = [Outcome.SOLVED] if some[place] else outcomes
                warn_of_outcomes(model, outcomes, OUTCOME_WARNINGS, params, warn)
                yield model
