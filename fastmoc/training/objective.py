"""`Objective`: what differs between the linear models, in the training of one fit."""

from abc import ABC, abstractmethod
from typing import Any, Generic

from fastmoc.model.fitted import LinearModel
from fastmoc.training.calibrating import HeldOut
from fastmoc.training.trainer import Params, Positives, Steps, Trainer
from fastmoc.training.working_set import LabelFit


class Objective(ABC, Generic[Params]):
    """Trains labels, and keeps what only its kind of model has of them.

    It never changes, since workers call `train` and `keep` at once, perhaps on copies of it.
    """

    trainer: Trainer[Params]

    @abstractmethod
    def train(self, positives: Positives) -> Steps[LabelFit]:
        """Solve one label."""

    def keep(self, fit: LabelFit, held_out: HeldOut) -> Any:
        """The little that `complete` needs of a label."""

    def complete(self, model: LinearModel, kept: dict[int, Any]) -> LinearModel:
        """The model with what was kept of each label."""
        return model

    def explain_constant(self, model: LinearModel) -> str | None:
        """The warning for a label whose weights are all zero, if a parameter is to blame."""
        return None
