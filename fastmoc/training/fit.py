"""Fit labels in batches: solve each, score the reference for all at once, then profile each."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fastmoc.background.precision import Precision
from fastmoc.background.summary import Summary
from fastmoc.decision.profile import Profile, Scored, assumed_negatives, held_out, make_profile
from fastmoc.parallel import map_in_order
from fastmoc.rows import Rows
from fastmoc.solvers.forms import Form, l1_max
from fastmoc.solvers.linear import LinearModel
from fastmoc.solvers.solution import Outcome, Solution
from fastmoc.training.label import Label, Reference
from fastmoc.training.targets import Targets
from fastmoc.training.trainer import Attempt, Recipe, Trainer


@dataclass(frozen=True)
class Fitted:
    """A fit's results, one for each label. `only_label` is kept where there is just one."""

    model: LinearModel
    profiles: list[Profile]
    outcomes: list[Outcome]
    gaps: np.ndarray
    n_iters: np.ndarray
    costs: np.ndarray
    starts: list[Solution]
    form: Form
    only_label: tuple[Label, Form] | None

    def l1_max(self) -> float:
        assert self.only_label is not None
        label, form = self.only_label
        return l1_max(self.model.precision, label.rows, label.weights, form)


def _profile(trainer: Trainer, attempt: Attempt, margins: np.ndarray, n_samples: float) -> Profile:
    label, solution, reference = attempt.label, attempt.solution, trainer.reference
    n_positives, prior = len(label.rows), trainer.recipe.prior
    if n_positives == 0:
        return Profile.unlearnt(always=False)
    unseen = held_out(solution.margins[:n_positives], solution.own[:n_positives])
    positives = Scored(unseen, label.weights, label.grain)
    is_sample = reference is not None and reference.sample is not None
    if reference is None or (is_sample and len(label.members) == len(margins)):
        profile = make_profile(assumed_negatives(solution.variance, n_samples), positives, prior)
        return replace(profile, mean=0.0, variance=solution.variance)
    if attempt.mined is not None:
        # A mined row helped to push itself down, and would flatter the thresholds.
        margins[attempt.mined.positions] -= solution.own[n_positives + attempt.mined.places]
    negatives = Scored(margins, reference.weights, reference.grain)
    return make_profile(negatives, positives, prior, may_hide_positives=is_sample)


def _as_start(solution: Solution) -> Solution:
    """Only what a warm start reads: the dual point, and the features if the rest are zero."""
    nothing = np.zeros(0)
    slots, values = (solution.slots, solution.values) if solution.is_sparse else (nothing, nothing)
    return Solution(
        slots, values, solution.mixing, 0.0, solution.dual, nothing, nothing, solution.rho, 0.0, 0
    )


def _fit_batch(
    trainer: Trainer, labels: list[Label], starts: Sequence[Solution | None], n_samples: float
) -> Fitted:
    firsts = trainer.solve(labels, starts)
    attempts = firsts
    if trainer.recipe.hard_negatives or trainer.false_alarms is not None:
        attempts = trainer.solve_again(firsts, trainer.margins(firsts))
    solutions = [attempt.solution for attempt in attempts]
    profiles = [
        _profile(trainer, attempt, margins, n_samples)
        for attempt, margins in zip(attempts, trainer.margins(attempts), strict=True)
    ]
    return Fitted(
        LinearModel.of(trainer.precision, solutions),
        profiles,
        [
            solution.outcome if profile.prior < 1 else Outcome.NO_NEGATIVES
            for solution, profile in zip(solutions, profiles, strict=True)
        ],
        np.array([solution.gap for solution in solutions]),
        np.array([max(solution.n_iter, 1) for solution in solutions]),
        np.array([first.cost for first in firsts]),
        [_as_start(first.solution) for first in firsts],
        trainer.recipe.form,
        (labels[0], firsts[0].form),
    )


def _join(batches: list[Fitted]) -> Fitted:
    def chained(name: str) -> list:
        return [item for batch in batches for item in getattr(batch, name)]

    return Fitted(
        LinearModel.join([batch.model for batch in batches]),
        chained("profiles"),
        chained("outcomes"),
        np.array(chained("gaps")),
        np.array(chained("n_iters")),
        np.array(chained("costs")),
        chained("starts"),
        batches[0].form,
        None,
    )


def fit_labels(
    summary: Summary,
    rows: Rows,
    weights: np.ndarray,
    targets: Targets,
    recipe: Recipe,
    *,
    false_alarms: Rows | None = None,
    precision: Precision | None = None,
    starts: list[Solution] | None = None,
    n_threads: int = 1,
) -> Fitted:
    """Fit all the labels of `targets`. `precision` is an earlier model's, to keep its slots."""
    n_labels = len(targets.members)
    precision = summary.precision(recipe.ridge) if precision is None else precision
    if precision.columns.index is not None:
        positives = rows.take(targets.members[0]) if n_labels == 1 else rows
        precision = precision.including(positives.indices)
    if false_alarms is not None:
        precision = precision.including(false_alarms.indices)
        false_alarms = precision.columns.select(false_alarms)
    reference: Reference | None
    if targets.has_negatives:
        reference = Reference.of_rows(precision, rows, weights, n_labels, recipe.form.stopping.seed)
    else:
        reference = Reference.of_sample(summary, precision)
    if reference is None and recipe.hard_negatives:
        raise ValueError(
            "hard_negatives needs rows to search, and this background kept none. Pass negatives "
            "in X and y, or as false_alarms, or build the background with a sample."
        )

    size = LinearModel.batch_size(precision)
    trainer = Trainer(
        precision, reference, recipe, false_alarms, n_threads if n_labels <= size else 1
    )
    warm = starts if starts is not None and len(starts) == n_labels else [None] * n_labels

    def make_label(members: np.ndarray) -> Label:
        known = (
            reference.positions(members) if reference and targets.has_negatives else summary.sample
        )
        positives = rows if len(members) == len(rows) else rows.take(members)
        return Label.of(precision.columns, positives, weights[members], known)

    def fit_batch(first: int) -> Fitted:
        # Labels are made a batch at a time, since together they can outweigh X.
        batch = slice(first, first + size)
        labels = list(map(make_label, targets.members[batch]))
        fitted = _fit_batch(trainer, labels, warm[batch], summary.moments.total)
        return fitted if n_labels == 1 else replace(fitted, only_label=None)

    batches = list(map_in_order(fit_batch, range(0, n_labels, size), n_threads))
    return batches[0] if len(batches) == 1 else _join(batches)
