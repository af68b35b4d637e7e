"""From fitted labels to a `FittedModel`, and the warnings of how their solves came out."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

import numpy as np

from fastmoc.data.errors import ParameterWarning, Warn, name_some
from fastmoc.data.lookup import find_sorted
from fastmoc.model.calibration import Calibration
from fastmoc.model.fitted import FittedModel, LinearModel, Reports, Scorer
from fastmoc.model.linear import LinearScorer
from fastmoc.model.softmax import Rivals, Softmax, compete, join
from fastmoc.model.thresholds import find_cuts
from fastmoc.prepare.params import FitParams
from fastmoc.prepare.training_set import TrainingSet
from fastmoc.solver.solution import Outcome, Solution
from fastmoc.training.calibrating import HeldOut
from fastmoc.training.trainer import Positives, Trainer
from fastmoc.training.working_set import LabelFit

S = TypeVar("S", bound=Scorer)

OUTCOME_WARNINGS = {
    Outcome.NO_POSITIVES: "Label {} has no positives in training, and will never be predicted.",
    Outcome.NO_NEGATIVES: "Label {} has no negatives in training, and will always be predicted.",
    Outcome.MEAN_DIRECTION: (
        "For label {} the background's mean lies among the positives (inside their reduced hull), "
        "so the ν form has no margin. The direction of the positives' mean is used instead. "
        "Raise nu or set C; labels unrelated to the features also do this."
    ),
    Outcome.CONSTANT: (
        "The positives of label {} have the same mean as the background, so its score is "
        "constant. Check the labels, or try KernelMomentClassifier."
    ),
}


class Calibrated(NamedTuple):
    """`of_sample` has a competing class's held-out margin on each row of the pool's sample."""

    calibration: Calibration
    of_sample: np.ndarray | None = None

    @classmethod
    def of(
        cls,
        trainer: Trainer,
        positives: Positives,
        held_out: HeldOut,
        rivals: LinearModel | None = None,
    ) -> "Calibrated":
        """A class competes with the others of its fit, or else with the model `rivals`.

        One that is solved again on all their rows has a logit already, which its caller restores.
        """
        targets = trainer.data.targets
        if targets.labels.kind != "multiclass" or (rivals is not None and targets.has_negatives):
            return cls(held_out.calibration)
        if rivals is not None:
            return cls(_as_new_class(trainer.data, positives, held_out, rivals))
        pool = trainer.pool
        assert pool is not None
        rows, margins = held_out.of_pool_rows(positives)
        drawn = find_sorted(rows, pool.sample)
        of_sample = np.zeros(len(pool.sample))
        of_sample[drawn.originals] = margins[drawn.found]
        return cls(held_out.calibration.without_knee(), of_sample)


class TrainedLabel(NamedTuple):
    """What a model needs of a label's fit. Together, the fits' rows can outweigh X."""

    label: int
    solution: Solution
    C: float
    calibrated: Calibrated

    @classmethod
    def of(
        cls, trainer: Trainer, fit: LabelFit, held_out: HeldOut, rivals: LinearModel | None = None
    ) -> "TrainedLabel":
        is_complement = held_out.calibration.is_complement
        solution = fit.solution.negated() if is_complement else fit.solution.bare()
        calibrated = Calibrated.of(trainer, fit.positives, held_out, rivals)
        return cls(fit.positives.label, solution, fit.C, calibrated)


def _as_new_class(
    data: TrainingSet, positives: Positives, held_out: HeldOut, model: LinearModel
) -> Calibration:
    """Set a new class's logit by its held-out positives against the background's sample."""
    from scipy.special import logsumexp  # Slow to import.

    margins = held_out.margins
    calibration = held_out.calibration.without_knee()
    assert data.background.sampled is not None
    if not len(margins.pool_rows):
        return calibration
    rival_logits = []
    sampled = data.background.sampled.rows.take(margins.pool_rows)
    for rows in sampled, data.rows.take(positives.distinct.positions):
        logits = model.softmax.saturate(model.decision_function(rows))
        rival_logits.append(logsumexp(logits, axis=1))
    rivals = np.concatenate(rival_logits)
    return join(calibration, margins.negatives, margins.positives, rivals, model.softmax)


class Assembly:
    """Gathers each label's calibration, in any order."""

    def __init__(self, trainer: Trainer) -> None:
        self._trainer = trainer
        n_labels = len(trainer.data.targets.labels)
        self._calibrations = [Calibration.unlearnt(always=False)] * n_labels
        self._rivals: Rivals | None = None

    def add(self, label: int, calibrated: Calibrated) -> None:
        self._calibrations[label] = calibrated.calibration
        if calibrated.of_sample is None:
            return
        if self._rivals is None:
            data = self._trainer.data
            pool = self._trainer.pool
            assert pool is not None
            codes = data.targets.class_codes(len(data.rows))
            self._rivals = Rivals(codes[pool.sample], pool.sample_weights)
        self._rivals.add(label, calibrated.of_sample, calibrated.calibration)

    def model(self, scorer: S, reports: Reports, warn: Warn) -> FittedModel[S]:
        data = self._trainer.data
        labels = data.targets.labels
        calibrations = self._calibrations
        softmax = Softmax()
        if self._rivals is not None:
            calibrations, softmax = compete(calibrations, self._rivals)
        return FittedModel(
            scorer=scorer,
            labels=labels,
            calibrations=calibrations,
            cuts=find_cuts(calibrations, self._trainer.params.rule, labels.names, warn),
            reports=reports,
            background=data.background,
            feature_names=data.feature_names,
            softmax=softmax,
        )


def make_model(
    trainer: Trainer, labels: Iterable[TrainedLabel], warn: Warn
) -> tuple[LinearModel, list[Outcome]]:
    """The linear model of those labels, and how each one's solve came out."""
    n_labels = len(trainer.data.targets.labels)
    unlearnt = replace(Solution.constant(trainer.whitener, 0), outcome=Outcome.NO_POSITIVES)
    solutions = [unlearnt] * n_labels
    costs = np.full(n_labels, np.nan)
    assembly = Assembly(trainer)
    for each in labels:
        solutions[each.label] = each.solution
        costs[each.label] = each.C
        assembly.add(each.label, each.calibrated)
    reports = Reports(
        dual_gap=np.array([each.gap for each in solutions]),
        n_iter=np.array([max(each.n_iter, 1) for each in solutions]),
        C=costs,
    )
    model = assembly.model(LinearScorer.of(trainer.whitener, solutions), reports, warn)
    return model, [each.outcome for each in solutions]


def warn_of_outcomes(
    model: FittedModel,
    outcomes: Sequence[Outcome],
    messages: dict[Outcome, str],
    params: FitParams,
    warn: Warn,
) -> None:
    """One warning for each cause that has a message, naming its labels."""
    names = model.labels.names
    outcomes = [
        Outcome.NO_NEGATIVES if calibration.prior == 1 else outcome
        for calibration, outcome in zip(model.calibrations, outcomes, strict=True)
    ]
    for outcome in dict.fromkeys(outcomes):
        if outcome in messages:
            affected = name_some(names[[each is outcome for each in outcomes]])
            warn(ParameterWarning(messages[outcome].format(affected), "nu", "C", "l1"))

    gaps = model.reports.dual_gap
    if (gaps > params.tol).any():
        from sklearn.exceptions import ConvergenceWarning  # Slow to import, and seldom needed.

        warning = ConvergenceWarning(
            f"Label {name_some(names[gaps > params.tol])} did not converge in "
            f"max_iter={params.max_iter} passes: the duality gap is {gaps.max():.3g} of the "
            f"objective, above tol={params.tol:g}. Raise max_iter, tol or ridge."
        )
        warning.parameters = ("max_iter", "tol", "ridge")
        warn(warning)
