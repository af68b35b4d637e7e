"""Cross-validation, with all the work shared that can be.

A fold builds its background, and mines its negatives, from its training rows alone. Within it,
each ridge has one whitener, and each ν one first stage, from which the next ν and all the second
stages start.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from numbers import Integral
from typing import Any

import numpy as np

from fastmoc.errors import ParameterError, ignore
from fastmoc.matrix import Matrix, WeightedRows
from fastmoc.model.fitted import LinearModel
from fastmoc.model.linear import LinearScorer
from fastmoc.parallel import map_in_order
from fastmoc.training.data import TrainingSet
from fastmoc.training.fit import fit_linear
from fastmoc.training.moment import solve_against_negatives, solve_positives
from fastmoc.training.params import FitParams, MomentParams
from fastmoc.training.trainer import LabelFit, Trainer

# Candidates need only be ranked, which a rough solve does as well as a precise one.
_SEARCH_TOL_FACTOR = 10

Metric = Callable[["Ranking"], float]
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


def _weight_above(scores: np.ndarray, weights: np.ndarray, cuts: np.ndarray) -> np.ndarray:
    """The weight at or above each cut, and the weight strictly above it."""
    if weights.min() == weights.max():  # Sorting values alone is several times faster.
        scores = np.sort(scores.compress(scores >= cuts.min()))
        places = np.array([scores.searchsorted(cuts, side) for side in ("left", "right")])
        return (len(scores) - places) * weights[0]
    order = scores.argsort()
    scores, tail = scores[order], np.append(weights[order][::-1].cumsum()[::-1], 0.0)
    return tail[np.array([scores.searchsorted(cuts, side) for side in ("left", "right")])]


@dataclass(frozen=True)
class Ranking:
    """For each positive, the weight of all rows and of positives from its score up."""

    weights: np.ndarray
    rows_above: np.ndarray
    positives_above: np.ndarray
    total: float

    @classmethod
    def of(cls, scores: np.ndarray, weights: np.ndarray, members: np.ndarray) -> "Ranking":
        cuts, own = scores[members], weights[members]
        return cls(
            own, _weight_above(scores, weights, cuts), _weight_above(cuts, own, cuts), weights.sum()
        )

    def roc_auc(self) -> float:
        outranking = (self.rows_above - self.positives_above).mean(axis=0)
        return 1 - np.average(outranking, weights=self.weights) / (self.total - self.weights.sum())

    def average_precision(self) -> float:
        return np.average(self.positives_above[0] / self.rows_above[0], weights=self.weights)


METRICS: dict[str, Metric] = {
    "roc_auc": Ranking.roc_auc,
    "average_precision": Ranking.average_precision,
}


@dataclass(frozen=True)
class Fold:
    """The training side as a set of its own, and the test side's row numbers and weights.

    `answers` has each label's positives, as positions among the test rows.
    """

    train: TrainingSet
    tested: np.ndarray
    weights: np.ndarray
    answers: list[np.ndarray]

    @property
    def judged(self) -> list[int]:
        """The labels with positives to train on, and both classes to test on."""
        sides = enumerate(zip(self.train.targets.members, self.answers, strict=True))
        return [i for i, (train, test) in sides if len(train) and 0 < len(test) < len(self.tested)]


def _against_sample(data: TrainingSet) -> TrainingSet:
    """Positives alone as a labelled set, with the background's sample as the negatives."""
    sample, labels = data.background.sampled, data.targets.labels
    if sample is None:
        raise ValueError("The background kept no rows to validate on. Pass negatives in X and y.")
    copies = sample.copies_of(data.rows.fingerprints()[0])
    sample = sample.take(np.setdiff1d(np.arange(len(sample)), copies))
    both = WeightedRows(data.rows, data.weights).joined(sample)
    y = labels.classes[np.repeat([labels.rare, 1 - labels.rare], [len(data.rows), len(sample)])]
    targets = replace(data.targets, y=y, has_negatives=True)
    return replace(data, rows=both.rows, weights=both.weights, targets=targets)


def make_folds(data: TrainingSet, params: FitParams, cv: Any, groups: Any) -> Iterator[Fold]:
    """The folds that can be trained. `cv` is anything that scikit-learn's searches take."""
    from sklearn import model_selection  # Slow to import.

    if not data.targets.has_negatives:
        data = _against_sample(data)
        if groups is not None:
            codes = np.unique(groups, return_inverse=True)[1]
            groups = np.r_[codes, np.arange(len(codes), len(data.rows))]
    data, targets, n_rows = replace(data, false_alarms=None), data.targets, len(data.rows)
    if isinstance(cv, Integral):
        kind = model_selection.KFold if targets.y.ndim == 2 else model_selection.StratifiedKFold
        cv = kind(cv, shuffle=True, random_state=params.random_state)
    for split in model_selection.check_cv(cv).split(np.empty((n_rows, 0)), targets.y, groups):
        train, test = (data.weights * np.bincount(side, minlength=n_rows) for side in split)
        has_positives = any(train[members].any() for members in targets.members)
        if has_positives and targets.background_weights(train).any():
            tested = np.flatnonzero(test)
            answers = [tested.searchsorted(each[test[each] > 0]) for each in targets.members]
            yield Fold(data.reweighted(train, params), tested, test[tested], answers)


def search_moment(
    folds: Iterator[Fold], params: MomentParams, grid: Grid, scoring: str | ModelScorer
) -> np.ndarray:
    """Return the scores, with a row for each fold that has any and a column for each candidate."""
    if isinstance(scoring, str):
        rough = replace(params, tol=min(params.tol * _SEARCH_TOL_FACTOR, 0.999))
        scores = [_rank_grid(fold, rough, grid, METRICS[scoring]) for fold in folds if fold.judged]
    else:
        scores = [_score_grid(fold, params, grid, scoring) for fold in folds]
    if not (scores and np.isfinite(scores).all(axis=0).any()):
        raise ParameterError(
            "No fold could be scored: each needs positives to train on, and both classes to "
            "test on. Give more positives or a smaller cv, or use MomentClassifier.",
            "cv",
        )
    return np.array(scores)


def _score_grid(fold: Fold, params: MomentParams, grid: Grid, scorer: ModelScorer) -> list[float]:
    """Any scorer may read thresholds or probabilities, so each candidate is a whole model."""
    rows, y = fold.train.rows.take(fold.tested), fold.train.targets.y[fold.tested]
    scores, starts = [], None
    for candidate in grid.candidates:
        # The refit repeats the warnings that matter.
        model = fit_linear(fold.train, replace(params, **candidate), starts=starts, warn=ignore)
        starts = model.warm_starts
        scores.append(scorer(model, rows, y, fold.weights))
    return scores


def _rank_grid(fold: Fold, params: MomentParams, grid: Grid, metric: Metric) -> list[float]:
    """Each candidate's mean over the labels that this fold can judge."""
    data, judged = fold.train, fold.judged
    rows, means = data.rows.take(fold.tested), []

    def rank_batch(trainer: Trainer, tested: Matrix, batch: list[int]) -> np.ndarray:
        solutions = [fit.solution for fit in _solve_grid(trainer, params, grid, batch)]
        margins = LinearScorer.of(trainer.whitener, solutions).slot_margins(tested, "F").T
        answers = [fold.answers[label] for label in batch] * (len(solutions) // len(batch))
        scores = [
            metric(Ranking.of(each, fold.weights, members))
            for each, members in zip(margins, answers, strict=True)
        ]
        return np.reshape(scores, (-1, len(batch))).sum(axis=1)

    for ridge in grid.ridge:
        trainer = Trainer.of(data, data.background.whitener(ridge), params.random_state, 1)
        rank = partial(rank_batch, trainer, rows.select(trainer.whitener.columns))
        size = max(LinearScorer.batch_size(trainer.whitener) // len(grid.nu), 1)
        batches = [judged[first : first + size] for first in range(0, len(judged), size)]
        means += list(np.sum([*map_in_order(rank, batches, params.n_threads)], 0) / len(judged))
    return means


def _solve_grid(
    trainer: Trainer, params: MomentParams, grid: Grid, batch: list[int]
) -> list[LabelFit]:
    """A fit for each hard_negatives, ν and label, the last varying fastest."""
    labels = [trainer.label(trainer.data.targets.members[label]) for label in batch]
    firsts: list[LabelFit] = []
    for nu in grid.nu:
        starts = [firsts[i].solution if firsts else None for i in range(-len(labels), 0)]
        firsts += solve_positives(trainer, replace(params, nu=nu), labels, starts)
    margins = trainer.margins(firsts) if any(grid.hard_negatives) else []
    fits = []
    for multiple in grid.hard_negatives:
        mining = replace(params, hard_negatives=multiple)
        fits += solve_against_negatives(trainer, mining, firsts, margins) if multiple else firsts
    return fits
