"""The one path by which every linear model is trained.

A label's training is a generator: it solves, yields a query when it needs every row scored, and
goes on from the answer. `run_together` lets the labels that wait share each pass over the rows.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from fastmoc.compiled.scan import LABELS_PER_PANEL
from fastmoc.data import errors
from fastmoc.data.errors import ParameterWarning, Warn, name_some
from fastmoc.data.progress import show_progress
from fastmoc.data.threads import map_in_order
from fastmoc.model.calibration import Calibration
from fastmoc.model.fitted import FittedModel, LinearModel, Reports
from fastmoc.model.linear import LinearScorer
from fastmoc.model.softmax import Rivals, Softmax, compete, join
from fastmoc.model.thresholds import find_cuts
from fastmoc.prepare.params import FitParams, MomentParams, SvcParams
from fastmoc.prepare.targets import class_codes
from fastmoc.prepare.training_set import TrainingSet
from fastmoc.solver.l1_limit import L1Limit
from fastmoc.solver.solution import Outcome, Solution
from fastmoc.training.hard_negatives import HardNegatives
from fastmoc.training.held_out import HeldOut, hold_out, margins_of_sample
from fastmoc.training.look_alikes import part_look_alikes
from fastmoc.training.moment import l1_limit, train_moment
from fastmoc.training.scan import Query, Scan
from fastmoc.training.svc import train_svc
from fastmoc.training.thinning import Thinning
from fastmoc.training.trainer import Label, LabelFit, Result, Steps, Trainer

# Reading a stream is slow, so one pass serves this many labels.
_LABELS_PER_STREAM_PASS = 128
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


def _advance(job: tuple[int, Steps[Any], Scan | None]) -> tuple[int, Steps[Any] | None, Any]:
    """Run a label to its next query. If it ends instead, give None and its result."""
    number, steps, scan = job
    try:
        return number, steps, steps.send(scan)  # type: ignore[arg-type]
    except StopIteration as end:
        return number, None, end.value


def run_together(
    trainer: Trainer, all_steps: Iterable[Steps[Result]]
) -> Iterator[tuple[int, Result]]:
    """Yield each result with its position, as it is ready. None depends on the others."""
    n_threads = trainer.params.n_threads
    unstarted = enumerate(all_steps)
    width = _LABELS_PER_STREAM_PASS if trainer.stream else LABELS_PER_PANEL * n_threads
    waiting: list[tuple[int, Steps[Any], Query]] = []
    jobs: list[tuple[int, Steps[Any], Scan | None]] = []
    while True:
        jobs += [(*each, None) for each in islice(unstarted, width - len(waiting) - len(jobs))]
        if jobs:
            for number, steps, outcome in map_in_order(_advance, jobs, n_threads):
                if steps is None:
                    yield number, outcome
                else:
                    waiting.append((number, steps, outcome))
            jobs = []
        elif waiting:
            # Rows in memory come first, so that each pass over a stream is a full one.
            served = [each for each in waiting if not each[2].of_stream] or waiting
            waiting = [each for each in waiting if each[2].of_stream > served[0][2].of_stream]
            scans = trainer.scan([query for _, _, query in served])
            jobs = [(*each[:2], scan) for each, scan in zip(served, scans, strict=True)]
        else:
            return


def fit_labels(
    trainer: Trainer, starts: list[Solution] | None = None, factors: np.ndarray | None = None
) -> Iterator[tuple[LabelFit, HeldOut]]:
    """Fit each label that has positives, and yield it with its rows' held-out margins."""

    def steps(number: int) -> Steps[tuple[LabelFit, HeldOut]]:
        label = trainer.label(number)
        if isinstance(trainer.params, SvcParams):
            fit = yield from train_svc(trainer, label, 1.0 if factors is None else factors[number])
        else:
            label = yield from part_look_alikes(trainer, label)
            fit = yield from train_moment(trainer, label, starts[number] if starts else None)
        return fit, (yield from hold_out(trainer, fit))

    numbers = [number for number, rows in enumerate(trainer.data.targets.members) if len(rows)]
    results = (result for _, result in run_together(trainer, map(steps, numbers)))
    return show_progress(results, len(numbers), "label", trainer.params.verbose)


def fit_linear(
    data: TrainingSet,
    params: MomentParams | SvcParams,
    *,
    starts: list[Solution] | None = None,
    factors: np.ndarray | None = None,
    beside: LinearModel | None = None,
    watch: Callable[[Trainer, LabelFit, HeldOut], None] | None = None,
    awaits_rows: bool = False,
    warn: Warn = errors.warn,
) -> LinearModel:
    """Fit every label of the data.

    `starts` are an earlier moment model's `warm_starts`. `factors` multiply each label's C in an
    SVC. `beside` is a model that the result will be joined to, whose slots and ridge it shares,
    and with whose classes a new one competes. `watch` is shown each label as it is finished.
    If the model `awaits_rows`, a label that lacks positives or negatives gets no warning.
    """
    whitener = data.background.whitener(params.ridge) if beside is None else beside.scorer.whitener
    trainer = Trainer.of(data, whitener, params)
    starts = starts if starts and len(starts) == len(data.targets.labels) else None
    hard = HardNegatives(trainer) if isinstance(params, SvcParams) and not data.history else None
    thinning = Thinning(trainer, data.history) if data.history and beside is None else None

    def watched(both: tuple[LabelFit, HeldOut]) -> tuple[LabelFit, HeldOut]:
        if hard is not None:
            hard.add(both[0])
        if thinning is not None:
            thinning.add(*both)
        if watch is not None:
            watch(trainer, *both)
        return both

    fits = map(watched, fit_labels(trainer, starts, factors))
    model, outcomes = make_model(trainer, fits, beside, warn)
    model = replace(
        model,
        negatives=hard.kept() if hard else None,
        history=thinning.history(factors) if thinning else None,
    )
    awaited = (Outcome.NO_POSITIVES, Outcome.NO_NEGATIVES) if awaits_rows else ()
    messages = {
        outcome: text for outcome, text in OUTCOME_WARNINGS.items() if outcome not in awaited
    }
    if isinstance(params, MomentParams) and params.l1 and Outcome.CONSTANT in outcomes:
        limit, is_least = model.l1_max.find() if isinstance(model.l1_max, L1Limit) else (0, False)
        messages = messages | {
            Outcome.CONSTANT: f"l1={params.l1:g} zeroes every weight of label {{}}, so its score "
            f"is constant. Use an l1 below l1_max_{f'={limit:.6g}' * is_least}."
        }
    warn_of_outcomes(model, outcomes, messages, params, warn)
    return model


def make_model(
    trainer: Trainer,
    fits: Iterable[tuple[LabelFit, HeldOut]],
    beside: LinearModel | None,
    warn: Warn,
) -> tuple[LinearModel, list[Outcome]]:
    """The model of those labels, and how each one's solve came out."""
    data = trainer.data
    params = trainer.params
    labels = trainer.data.targets.labels
    is_svc = isinstance(params, SvcParams)
    limit = None
    # These stand for the labels without positives.
    nothing = replace(Solution.constant(trainer.whitener, 0), outcome=Outcome.NO_POSITIVES)
    solutions = [nothing] * len(labels)
    new_starts = [nothing] * len(labels)
    calibrations = [Calibration.unlearnt(always=False)] * len(labels)
    costs = np.full(len(labels), np.nan)
    levels = np.zeros(len(labels))
    rivals = None
    if labels.kind == "multiclass" and beside is None and (pool := trainer.negatives):
        rivals = Rivals(class_codes(data.targets, len(data.rows))[pool.sample], pool.sample_weights)
    # Only what the model needs is kept of each fit. Together, their rows can outweigh X.
    for fit, held_out in fits:
        number = fit.label.number
        label = fit.label
        calibration = held_out.calibration
        if labels.kind == "multiclass":
            calibration = calibration.straightened()
        solutions[number] = (
            fit.solution.turned() if calibration.is_complement else fit.solution.bare()
        )
        costs[number] = fit.C
        levels[number] = fit.level
        calibrations[number] = calibration
        if rivals is not None:
            assert trainer.negatives is not None
            rivals.add(number, margins_of_sample(trainer.negatives, label, held_out), calibration)
        elif labels.kind == "multiclass":
            assert beside is not None
            calibrations[number] = _join_classes(trainer, label, held_out, beside)
        if isinstance(params, MomentParams) and fit.start is not None:
            new_starts[number] = fit.start.as_start()
            limit = l1_limit(trainer, label, fit.C) if len(labels) == 1 else None
    softmax = Softmax()
    if rivals is not None:
        calibrations, softmax = compete(calibrations, rivals)
    model = FittedModel(
        scorer=LinearScorer.of(trainer.whitener, solutions),
        labels=labels,
        calibrations=calibrations,
        cuts=find_cuts(calibrations, params.rule, labels.names, warn),
        reports=Reports(
            dual_gap=np.array([each.gap for each in solutions]),
            n_iter=np.array([max(each.n_iter, 1) for each in solutions]),
            C=costs,
            level=levels if is_svc else None,
        ),
        background=data.background,
        feature_names=data.feature_names,
        softmax=softmax,
        warm_starts=None if is_svc else new_starts,
        l1_max=limit,
    )
    return model, [each.outcome for each in solutions]


def _join_classes(
    trainer: Trainer, label: Label, held_out: HeldOut, model: LinearModel
) -> Calibration:
    """Set a new class's logit by its held-out positives against the background's sample."""
    from scipy.special import logsumexp  # Slow to import.

    data = trainer.data
    positives = held_out.positives
    negatives = held_out.negatives
    calibration = held_out.calibration.straightened()
    assert data.background.sampled is not None
    if not len(held_out.rows):
        return calibration
    parts = (
        data.background.sampled.rows.take(held_out.rows),
        data.rows.take(label.positives.positions),
    )
    logits = (model.softmax.saturate(model.decision_function(each)) for each in parts)
    rivals = np.concatenate([logsumexp(each, axis=1) for each in logits])
    return join(calibration, negatives, positives, rivals, model.softmax)


def warn_of_outcomes(
    model: FittedModel,
    outcomes: Sequence[Outcome],
    messages: dict[Outcome, str],
    params: FitParams,
    warn: Warn,
) -> None:
    """One warning for each cause, naming its labels."""
    names = model.labels.names
    gaps = model.reports.dual_gap
    outcomes = [
        Outcome.NO_NEGATIVES if calibration.prior == 1 else outcome
        for calibration, outcome in zip(model.calibrations, outcomes, strict=True)
    ]
    for outcome in dict.fromkeys(outcomes):
        if outcome in messages:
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
