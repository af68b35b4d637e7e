"""Cross-validated ranking quality of many candidates, sharing all the work that they can.

In one fold, every candidate shares the background, each ridge its precision, and each ν its
first solution, from which the next ν and all the hard-negative solves start.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from fastmoc.background.summary import Summary
from fastmoc.parallel import map_in_order
from fastmoc.rows import Rows
from fastmoc.solvers.forms import Form
from fastmoc.solvers.linear import LinearModel
from fastmoc.training.label import Label, Reference
from fastmoc.training.trainer import Attempt, Recipe, Trainer

Metric = Callable[["Ranking"], float]


@dataclass(frozen=True)
class Grid:
    nu: list[float]
    ridge: list[float]
    hard_negatives: list[float]

    @property
    def candidates(self) -> list[dict[str, float]]:
        return [
            {"nu": nu, "ridge": ridge, "hard_negatives": multiple}
            for ridge in self.ridge
            for multiple in self.hard_negatives
            for nu in self.nu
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
    """`train` and `test` weigh every row, and are zero for the rows on the other side."""

    summary: Summary
    train: np.ndarray
    test: np.ndarray


def score_fold(
    rows: Rows,
    members: list[np.ndarray],
    fold: Fold,
    grid: Grid,
    form: Form,
    metric: Metric,
    n_threads: int,
) -> np.ndarray | None:
    """Each candidate's mean over the labels that this fold can judge, or None if it has none."""
    tested = np.flatnonzero(fold.test)
    splits = [(each[fold.train[each] > 0], each[fold.test[each] > 0]) for each in members]
    splits = [(train, test) for train, test in splits if len(train) and 0 < len(test) < len(tested)]
    if not splits:
        return None
    precisions = [fold.summary.precision(ridge).including(rows.indices) for ridge in grid.ridge]
    columns = precisions[0].columns
    reference = Reference.of_rows(precisions[0], rows, fold.train, len(splits), form.stopping.seed)
    test_rows, test_weights = columns.select(rows.take(tested)), fold.test[tested]

    def score_batch(batch: list[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
        labels = [
            Label.of(columns, rows.take(train), fold.train[train], reference.positions(train))
            for train, _ in batch
        ]
        answers = [tested.searchsorted(test) for _, test in batch] * len(grid.nu)
        scores = []
        for precision in precisions:
            trainer = Trainer(precision, reference, Recipe(form, precision.ridge, 0))
            attempts = _solve_grid(trainer, labels, grid)
            model = LinearModel.of(precision, [attempt.solution for attempt in attempts])
            for number, margins in enumerate(model.margins(test_rows, order="F").T):
                scores.append(
                    metric(Ranking.of(margins, test_weights, answers[number % len(answers)]))
                )
        return np.reshape(scores, (-1, len(batch))).sum(axis=1)

    size = max(LinearModel.batch_size(precisions[0]) // len(grid.nu), 1)
    batches = [splits[first : first + size] for first in range(0, len(splits), size)]
    return sum(map_in_order(score_batch, batches, n_threads), np.zeros(1)) / len(splits)


def _solve_grid(trainer: Trainer, labels: list[Label], grid: Grid) -> list[Attempt]:
    """An attempt for each hard_negatives, ν and label, the last varying fastest."""
    recipe, firsts = trainer.recipe, list[Attempt]()
    for nu in grid.nu:
        starts = [firsts[i].solution if firsts else None for i in range(-len(labels), 0)]
        at_nu = replace(recipe, form=replace(recipe.form, nu=nu))
        firsts += replace(trainer, recipe=at_nu).solve(labels, starts)
    margins = trainer.margins(firsts) if any(grid.hard_negatives) else []
    attempts = []
    for multiple in grid.hard_negatives:
        miner = replace(trainer, recipe=replace(recipe, hard_negatives=multiple))
        attempts += miner.solve_again(firsts, margins) if multiple else firsts
    return attempts
