"""`Objective`: what differs between the linear models, in the training of one fit."""

from abc import ABC, abstractmethod
from typing import Generic

from fastmoc.model.fitted import LinearModel
from fastmoc.training.calibrating import HeldOut
from fastmoc.training.trainer import Params, Positives, Steps, Trainer
from fastmoc.training.working_set import LabelFit


class Objective(ABC, Generic[Params]):
    """Trains labels, and gathers what only its kind of model keeps of them."""

    trainer: Trainer[Params]

    @abstractmethod
    def train(self, positives: Positives) -> Steps[LabelFit]:
        """Solve one label. Several may run at once, in threads."""

    def add(self, fit: LabelFit, held_out: HeldOut) -> None:
        """Take note of a label that is finished."""

    def complete(self, model: LinearModel) -> LinearModel:
        """The model with what was gathered."""
        return model

    def explain_constant(self) -> str | None:
        """The warning for a label whose weights are all zero, if a parameter is to blame."""
        return None
