"""Cross-validation, with all the work shared that can be.

A fold builds its background, and mines its negatives, from its training rows alone. For the moment
model, each ridge has one whitener, and each ν one first stage, from which the next ν and all the
second stages start. For `RareSVC`, every C shares one round of mining.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain, product
from numbers import Integral
from typing import Any

import numpy as np

from fastmoc.data.checks import MAX_CANDIDATES, check_number
from fastmoc.data.errors import ParameterError, ParameterWarning, ignore, warn
from fastmoc.data.matrix import Matrix, WeightedRows
from fastmoc.data.progress import show_progress
from fastmoc.model.fitted import LinearModel
from fastmoc.model.ranking import Ranking
from fastmoc.prepare.labels import Labelling
from fastmoc.prepare.params import FitParams, MomentParams, SvcParams
from fastmoc.prepare.training_set import TrainingSet
from fastmoc.solver.solution import Solution
from fastmoc.training.loop import fit_linear
from fastmoc.training.moment import FirstStage
from fastmoc.training.scan import for_scoring, in_panels
from fastmoc.training.svc import solve_costs
from fastmoc.training.trainer import Positives, Steps, Trainer
from fastmoc.training.workers import run_labels
from fastmoc.training.working_set import LabelFit

# The multiples of `RareSVC`'s automatic C that are tried.
C_MULTIPLES = np.array([0.5, 1.0, 2.0, 4.0])

Metric = Callable[[Ranking], float]
# Judges a whole model on rows, their y and their weights.
ModelScorer = Callable[[LinearModel, Matrix, Any, np.ndarray], float]


@dataclass(frozen=True)
class Grid:
    """The values that the moment model's search tries, in every combination."""

    nu: list[float]
    ridge: list[float]
    hard_negatives: list[float]

    @property
    def candidates(self) -> list[dict[str, Any]]:
        return [
            {"nu": nu, "ridge": ridge, "hard_negatives": multiple}
            for ridge, multiple, nu in product(self.ridge, self.hard_negatives, self.nu)
        ]


METRICS: dict[str, Metric] = {
    "roc_auc": Ranking.roc_auc,
    "average_precision": Ranking.average_precision,
}


@dataclass(frozen=True)
class Fold:
    """The training side as a set of its own, and the test side's rows, weights and labels.

    `answers` has each label's positives, as positions among the test rows.
    """

    train: TrainingSet
    tested: np.ndarray
    weights: np.ndarray
    y: Any
    answers: list[np.ndarray]

    @property
    def judged(self) -> list[int]:
        """The labels with positives to train on, and both classes to test on."""
        sides = enumerate(zip(self.train.targets.members, self.answers, strict=True))
        return [i for i, (train, test) in sides if len(train) and 0 < len(test) < len(self.tested)]

    @cached_property
    def _rows(self) -> Matrix:
        return self.train.rows.take(self.tested)

    def score(self, model: LinearModel, scorer: ModelScorer) -> float:
        return scorer(model, self._rows, self.y, self.weights)

    def rank(
        self, trainer: Trainer, solve: Callable[[Positives], Steps[list[Solution]]], metric: Metric
    ) -> np.ndarray:
        """The metric, with a row for each label that is judged and a column for each candidate."""
        judged = self.judged
        whitener = trainer.whitener
        rows = for_scoring(self._rows.select(whitener.columns), whitener, len(judged))

        def steps(label: int) -> Steps[list[float]]:
            solutions = yield from solve(trainer.positives(label))
            margins = chain.from_iterable(map(rows.margins, in_panels(solutions)))
            return [metric(Ranking.of(each, self.weights, self.answers[label])) for each in margins]

        scores = dict(run_labels(trainer, steps, judged))
        return np.array([scores[label] for label in judged])


def _against_sample(data: TrainingSet) -> TrainingSet:
    """Positives alone as a labelled set, with the background's sample as the negatives."""
    sample = data.background.sampled
    labels = data.targets.labels
    if sample is None:
        raise ValueError("The background kept no rows to validate on. Pass negatives in X and y.")
    copies = sample.copies_of(data.rows.fingerprints()[0])
    sample = sample.take(np.setdiff1d(np.arange(len(sample)), copies))
    both = WeightedRows(data.rows, data.weights).joined(sample)
    members = [np.arange(len(data.rows), len(both))] * 2
    members[labels.rare] = np.arange(len(data.rows))
    targets = replace(
        data.targets, labelling=Labelling.of_members(labels, members), has_negatives=True
    )
    plain = np.append(data.plain_weights, sample.weights)
    groups = data.groups
    groups = None if groups is None else np.r_[groups, np.arange(len(groups), len(both))]
    return replace(
        data,
        rows=both.rows,
        weights=both.weights,
        plain_weights=plain,
        targets=targets,
        groups=groups,
        multiplicity=None,
        is_picked=None,
    )


def _splits(cv: Any, y: Any, groups: Any, seed: int) -> Iterator[tuple[np.ndarray, ...]]:
    """How often each row is on each side of each split."""
    from sklearn import model_selection as selection  # Slow to import.

    if cv is None or isinstance(cv, Integral):
        check_number("cv", 5 if cv is None else cv, 2, MAX_CANDIDATES, "[]", whole=True)
        plain = selection.KFold
        stratified = selection.StratifiedKFold
        if groups is not None:
            plain = selection.GroupKFold
            stratified = selection.StratifiedGroupKFold
        kind = plain if y.ndim == 2 else stratified
        cv = kind(5 if cv is None else cv, shuffle=True, random_state=seed)
    numbers = np.arange(y.shape[0])
    for split in selection.check_cv(cv).split(numbers[:, None], y, groups):
        yield tuple(np.bincount(numbers[side], minlength=len(numbers)) for side in split)


def make_folds(data: TrainingSet, params: FitParams, cv: Any) -> Iterator[Fold]:
    """The folds that can be trained. `cv` is anything that scikit-learn's searches take."""
    if data.stream is not None and not (cv is None or isinstance(cv, Integral)):
        raise ParameterError(
            "Rows that are not in memory are cross-validated on a sample, to which a splitter "
            "cannot refer. Give cv as a number, or the rows in memory.",
            "cv",
        )
    data = data if data.targets.has_negatives else _against_sample(data)
    data = replace(data, false_alarms=None)
    targets = data.targets
    y = targets.labelling.as_y(len(data.rows))
    splits = _splits(cv, y, data.row_groups, params.random_state)
    n_folds = int(cv) if isinstance(cv, Integral) else None
    for train_counts, test_counts in show_progress(splits, n_folds, "fold", params.verbose):
        train = train_counts * data.weights
        test = test_counts * data.plain_weights
        has_positives = any(train[members].any() for members in targets.members)
        if has_positives and targets.background_weights(train).any():
            tested = np.flatnonzero(test)
            answers = [tested.searchsorted(each[test[each] > 0]) for each in targets.members]
            yield Fold(data.reweighted(train, params), tested, test[tested], y[tested], answers)


def search_moment(
    folds: Iterator[Fold], params: MomentParams, grid: Grid, scoring: str | ModelScorer
) -> np.ndarray:
    """Return the scores, with a row for each fold that has any and a column for each candidate."""
    if isinstance(scoring, str):
        scores = [_rank_grid(fold, params, grid, METRICS[scoring]) for fold in folds if fold.judged]
    else:
        scores = [_score_grid(fold, params, grid, scoring) for fold in folds]
    if not (scores and np.isfinite(scores).all(axis=0).any()):
        raise ParameterError(
            "No fold could be scored: each needs positives to train on, and both classes to "
            "test on. Give more positives or a smaller cv, or use MomentClassifier.",
            "cv",
        )
    return np.array(scores)


def _score_grid(fold: Fold, params: MomentParams, grid: Grid, scorer: ModelScorer) -> np.ndarray:
    """Any scorer may read thresholds or probabilities, so each candidate is a whole model."""
    scores = []
    starts = None
    for candidate in grid.candidates:
        # The refit repeats the warnings that matter.
        model = fit_linear(
            fold.train, replace(params, **candidate, verbose=0), starts=starts, warn=ignore
        )
        starts = model.warm_starts
        scores.append(fold.score(model, scorer))
    return np.array(scores)


def _rank_grid(fold: Fold, params: MomentParams, grid: Grid, metric: Metric) -> np.ndarray:
    """Each candidate's mean over the labels that this fold can judge."""
    data = fold.train
    means = []
    for ridge in grid.ridge:
        trainer = Trainer.of(data, data.background.whitener(ridge), params)
        means.append(fold.rank(trainer, partial(_solve_grid, trainer, grid), metric).mean(axis=0))
    return np.concatenate(means)


def _solve_grid(
    trainer: Trainer[MomentParams], grid: Grid, positives: Positives
) -> Steps[list[Solution]]:
    """One for each hard_negatives and ν, the last varying fastest."""
    stages = [FirstStage.of(trainer, replace(trainer.params, nu=nu), positives) for nu in grid.nu]
    firsts: list[LabelFit] = []
    for stage in stages:
        firsts.append(stage.fit(firsts[-1].solution if firsts else None, holds_out=False))
    solutions = []
    for multiple, (stage, fit) in product(grid.hard_negatives, zip(stages, firsts, strict=True)):
        if multiple:
            fit = yield from stage.against_negatives(fit, multiple, holds_out=False)
        solutions.append(fit.solution)
    return solutions


@dataclass(frozen=True)
class CostSearch:
    """Each label's multiple of its automatic C, and its score at each of `C_MULTIPLES`."""

    c_multiples: np.ndarray
    scores: np.ndarray


def search_svc(
    data: TrainingSet, folds: Iterator[Fold], params: SvcParams, scoring: str | ModelScorer
) -> CostSearch:
    members = data.targets.members
    has_negatives = data.targets.has_negatives
    totals = np.zeros((len(members), len(C_MULTIPLES)))
    counts = np.zeros((len(members), 1))
    for fold in folds:
        judged = fold.judged
        train = fold.train
        # The rows of a background's sample judge the candidates, and must not train them.
        train = replace(train, targets=replace(train.targets, has_negatives=has_negatives))
        if not isinstance(scoring, str):
            for place, multiple in enumerate(C_MULTIPLES):
                c_multiples = np.full(len(members), multiple)
                model = fit_linear(
                    train, replace(params, verbose=0), c_multiples=c_multiples, warn=ignore
                )
                totals[:, place] += fold.score(model, scoring)
            counts += 1
        elif judged:
            trainer = Trainer.of(train, train.background.whitener(params.ridge), params)
            solve = partial(solve_costs, trainer, c_multiples=C_MULTIPLES.tolist())
            totals[judged] += fold.rank(trainer, solve, METRICS[scoring])
            counts[judged] += 1
    if not (counts.any() and np.isfinite(totals).all(axis=0).any()):
        message = (
            "No fold could be scored, so C is left at 'auto': each needs positives to train on, "
            "and both classes to test on. Give more positives or a smaller cv."
        )
        warn(ParameterWarning(message, "C", "cv"))
    means = totals / np.where(counts, counts, np.nan)
    # A tie goes to the multiple that is nearest to the automatic C.
    gains = np.where(np.isnan(means), -np.inf, means.round(12))
    order = np.abs(np.log2(C_MULTIPLES)).argsort(kind="stable")
    return CostSearch(C_MULTIPLES[order[gains[:, order].argmax(axis=1)]], means)
