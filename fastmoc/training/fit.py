"""`fit_linear`: solve and calibrate the labels in batches, and say which did not end as asked."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from fastmoc.data import errors
from fastmoc.data.errors import ParameterWarning, Warn, name_some
from fastmoc.data.threads import map_in_order
from fastmoc.model.calibration import Calibration
from fastmoc.model.fitted import FittedModel, LinearModel, Reports
from fastmoc.model.linear import LinearScorer
from fastmoc.model.thresholds import find_cuts
from fastmoc.solver.problem import LabelProblem
from fastmoc.solver.solution import Outcome, Solution
from fastmoc.training.data import TrainingSet
from fastmoc.training.held_out import calibrate_label
from fastmoc.training.moment import fit_moment_labels
from fastmoc.training.params import FitParams, MomentParams, SvcParams
from fastmoc.training.ridge import warn_if_inflated
from fastmoc.training.svc import SvcTrainer
from fastmoc.training.trainer import LabelFit, Trainer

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


@dataclass(frozen=True, kw_only=True)
class _Kept:
    """What the model keeps of a label's fit. Together, the labels' rows can outweigh X."""

    solution: Solution
    calibration: Calibration
    C: float
    level: float | None
    start: Solution | None
    problem: LabelProblem | None

    @classmethod
    def of(cls, fit: LabelFit, calibration: Calibration, keeps_problem: bool) -> "_Kept":
        start, problem = fit.start, fit.problem.first_stage or fit.problem
        if start is not None and not start.is_sparse:
            start = replace(start, slots=start.slots[:0].copy(), values=np.zeros(0))
        return cls(
            solution=replace(fit.solution, dual=np.zeros(0), margins=np.zeros(0)),
            calibration=calibration,
            C=fit.C,
            level=fit.level,
            start=start,
            problem=replace(problem) if keeps_problem else None,  # The copy has no cached arrays.
        )


def fit_linear(
    data: TrainingSet,
    params: MomentParams | SvcParams,
    *,
    starts: list[Solution] | None = None,
    factors: np.ndarray | None = None,
    beside: LinearModel | None = None,
    warn: Warn = errors.warn,
) -> LinearModel:
    """Fit every label of the data.

    `starts` are an earlier moment model's `warm_starts`. `factors` multiply each label's C in an
    SVC. `beside` is a model that the result will be joined to, whose slots and ridge it shares.
    """
    whitener = data.background.whitener(params.ridge) if beside is None else beside.scorer.whitener
    if beside is None:
        warn_if_inflated(data.background, data.feature_names, whitener.ridge, warn)
    members, labels = data.targets.members, data.targets.labels
    trainer: Trainer[Any]
    fit_labels: Callable[[list[int]], Iterable[tuple[LabelFit, np.ndarray]]]
    if isinstance(params, SvcParams):
        trainer = SvcTrainer.of(data, whitener, params)
        fit_labels = partial(trainer.fit_labels, factors=factors)
    else:
        trainer = Trainer.of(data, whitener, params)
        fit_labels = partial(fit_moment_labels, trainer, starts=starts)

    # Labels without positives all have the same model, so the first of them stands for the rest.
    is_empty = np.array([len(rows) == 0 for rows in members])
    stand_ins = np.where(is_empty, is_empty.argmax(), np.arange(len(members)))
    distinct = np.flatnonzero(stand_ins == np.arange(len(members)))
    numbers, size = distinct.tolist(), trainer.batch_size
    _ = trainer.index  # Built now, so that the threads share one.
    keeps_problem = len(members) == 1 and isinstance(params, MomentParams)

    def fit_batch(first: int) -> dict[int, _Kept]:
        return {
            fit.label.number: _Kept.of(
                fit, calibrate_label(trainer, fit, margins, params.prior), keeps_problem
            )
            for fit, margins in fit_labels(numbers[first : first + size])
        }

    fitted: dict[int, _Kept] = {}
    for batch in map_in_order(fit_batch, range(0, len(numbers), size), params.n_threads):
        fitted |= batch
    kept = [fitted[number] for number in numbers]
    solutions, calibrations = [each.solution for each in kept], [each.calibration for each in kept]
    if labels.kind == "multiclass":
        calibrations = [each.straightened() for each in calibrations]
    model = FittedModel(
        scorer=LinearScorer.of(trainer.whitener, solutions),
        labels=labels,
        calibrations=calibrations,
        cuts=find_cuts(calibrations, params.rule, labels.names[distinct], warn),
        reports=Reports(
            dual_gap=np.array([each.gap for each in solutions]),
            n_iter=np.array([max(each.n_iter, 1) for each in solutions]),
            C=np.array([each.C for each in kept]),
            level=None if kept[0].level is None else np.array([each.level for each in kept]),
        ),
        background=data.background,
        feature_names=data.feature_names,
        warm_starts=[each.start for each in kept if each.start is not None],
        l1_max=kept[0].problem,
    )
    outcomes, messages = [each.outcome for each in solutions], OUTCOME_WARNINGS
    if len(numbers) < len(members):
        places = distinct.searchsorted(stand_ins)
        starts = model.warm_starts and [model.warm_starts[place] for place in places.tolist()]
        model = replace(model.select(places, labels), warm_starts=starts)
        outcomes = [outcomes[place] for place in places.tolist()]
    if isinstance(params, MomentParams) and params.l1 and Outcome.CONSTANT in outcomes:
        limit = "" if kept[0].problem is None else f"={kept[0].problem.l1_max():.6g}"
        messages = messages | {
            Outcome.CONSTANT: f"l1={params.l1:g} zeroes every weight of label {{}}, so its score "
            f"is constant. Use an l1 below l1_max_{limit}."
        }
    warn_of_outcomes(model, outcomes, messages, params, warn)
    return model


def warn_of_outcomes(
    model: FittedModel,
    outcomes: Sequence[Outcome],
    messages: dict[Outcome, str],
    params: FitParams,
    warn: Warn,
) -> None:
    """One warning for each cause, naming its labels."""
    names, gaps = model.labels.names, model.reports.dual_gap
    outcomes = [
        Outcome.NO_NEGATIVES if calibration.prior == 1 else outcome
        for calibration, outcome in zip(model.calibrations, outcomes, strict=True)
    ]
    for outcome in dict.fromkeys(outcomes):
        if outcome is not Outcome.SOLVED:
            affected = name_some(names[[each is outcome for each in outcomes]])
            warn(ParameterWarning(messages[outcome].format(affected), "nu", "C", "l1"))
    if (gaps > params.tol).any():
        from sklearn.exceptions import ConvergenceWarning  # Slow to import, and seldom needed.

        warning = ConvergenceWarning(
            f"Label {name_some(names[gaps > params.tol])} did not converge in "
            f"max_iter={params.max_iter} passes: the duality gap is {gaps.max():.3g} of the "
            f"objective, above tol={params.tol:g}. Raise max_iter, tol or ridge."
        )
        warning.parameters = ("max_iter", "tol", "ridge")
        warn(warning)
