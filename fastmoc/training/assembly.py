"""From fitted labels to a `FittedModel`, and the warnings of how their solves came out."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from fastmoc.data.errors import ParameterWarning, Warn, name_some
from fastmoc.data.lookup import find_sorted
from fastmoc.model.calibration import Calibration
from fastmoc.model.fitted import FittedModel, LinearModel, Reports, Scorer
from fastmoc.model.linear import LinearScorer
from fastmoc.model.softmax import Rivals, Softmax, compete, join
from fastmoc.model.thresholds import find_cuts
from fastmoc.prepare.params import FitParams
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


class Assembly:
    """Gathers each label's calibration. New classes compete with those of the model `joined_to`."""

    def __init__(self, trainer: Trainer, joined_to: LinearModel | None = None) -> None:
        self._trainer = trainer
        self._joined_to = joined_to
        targets = trainer.data.targets
        self._calibrations = [Calibration.unlearnt(always=False)] * len(targets.labels)
        self._rivals = None
        pool = trainer.pool
        if targets.labels.kind == "multiclass" and joined_to is None and pool is not None:
            codes = targets.class_codes(len(trainer.data.rows))
            self._rivals = Rivals(codes[pool.sample], pool.sample_weights)

    def add(self, positives: Positives, held_out: HeldOut) -> None:
        calibration = held_out.calibration
        if self._rivals is not None:
            calibration = calibration.without_knee()
            self._rivals.add(positives.label, self._of_sample(positives, held_out), calibration)
        elif self._trainer.data.targets.labels.kind == "multiclass":
            calibration = self._as_new_class(positives, held_out)
        self._calibrations[positives.label] = calibration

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

    def _of_sample(self, positives: Positives, held_out: HeldOut) -> np.ndarray:
        """The held-out margin of each row in the pool's sample, whatever its class."""
        pool = self._trainer.pool
        assert pool is not None
        rows, margins = held_out.of_pool_rows(positives)
        drawn = find_sorted(rows, pool.sample)
        of_sample = np.zeros(len(pool.sample))
        of_sample[drawn.originals] = margins[drawn.found]
        return of_sample

    def _as_new_class(self, positives: Positives, held_out: HeldOut) -> Calibration:
        """Set a new class's logit by its held-out positives against the background's sample."""
        from scipy.special import logsumexp  # Slow to import.

        data = self._trainer.data
        model = self._joined_to
        margins = held_out.margins
        calibration = held_out.calibration.without_knee()
        assert model is not None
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


def make_model(
    trainer: Trainer,
    fits: Iterable[tuple[LabelFit, HeldOut]],
    warn: Warn,
    joined_to: LinearModel | None = None,
) -> tuple[LinearModel, list[Outcome]]:
    """The linear model of those labels, and how each one's solve came out."""
    n_labels = len(trainer.data.targets.labels)
    unlearnt = replace(Solution.constant(trainer.whitener, 0), outcome=Outcome.NO_POSITIVES)
    solutions = [unlearnt] * n_labels
    costs = np.full(n_labels, np.nan)
    assembly = Assembly(trainer, joined_to)
    # Only what the model needs is kept of each fit. Together, their rows can outweigh X.
    for fit, held_out in fits:
        is_complement = held_out.calibration.is_complement
        solutions[fit.label] = fit.solution.negated() if is_complement else fit.solution.bare()
        costs[fit.label] = fit.C
        assembly.add(fit.positives, held_out)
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
