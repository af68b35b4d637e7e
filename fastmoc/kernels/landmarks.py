"""A kernel as a feature map, after which the fit is that of the linear moment model.

A landmark has a feature of its own, which no new row has. So the rows that calibrate are mapped as
if their own landmarks, and those of their group, were not there. The moments and the solve have
all the features.
"""

from dataclasses import dataclass, fields, replace
from typing import Any, cast

import numpy as np

from fastmoc.background.moments import DEFAULT_SAMPLE_SIZE
from fastmoc.background.near_copies import MAX_COPIES, number_near_copies
from fastmoc.background.whitener import Whitener
from fastmoc.compiled.working_set import N_FOLDS
from fastmoc.data.matrix import DenseRows, Matrix, WeightedRows, find_distinct, stack
from fastmoc.data.sources import MemorySource
from fastmoc.kernels.features import FeatureMap
from fastmoc.kernels.params import KernelParams
from fastmoc.kernels.sampling import thinned
from fastmoc.kernels.scorer import Basis, Kernel, KernelScorer, highest_cut
from fastmoc.model.fitted import FittedModel
from fastmoc.prepare.params import MomentParams
from fastmoc.prepare.training_set import TrainingSet, summarise_for_fit
from fastmoc.solver.problem import NuHinge, Problem
from fastmoc.solver.solution import Outcome
from fastmoc.solver.whitened import Whitened
from fastmoc.training.assembly import OUTCOME_WARNINGS
from fastmoc.training.folds import join_groups
from fastmoc.training.look_alikes import part_look_alikes
from fastmoc.training.loop import fit_objective
from fastmoc.training.objective import Objective
from fastmoc.training.trainer import Positives, Steps, Trainer
from fastmoc.training.working_set import LabelFit, WorkingSet

# The features of the training rows are held in memory, up to about this many numbers.
_MAX_FEATURE_CELLS = 2**25
# The most factors in the features' covariance. With 64, proteins lost 0.03 of average precision.
_FEATURE_RANK = 512
_WARNINGS = OUTCOME_WARNINGS | {
    Outcome.MEAN_DIRECTION: (
        "For label {} the background's mean lies among the positives even in feature space, so "
        "the direction of their mean is used instead. Raise nu, gamma or n_landmarks."
    ),
    Outcome.CONSTANT: (
        "The positives of label {} have the background's mean in feature space, so its score is "
        "constant. Check the labels and gamma."
    ),
}


def fit_on_landmarks(
    data: TrainingSet, whitener: Whitener, kernel: Kernel, params: KernelParams
) -> FittedModel[KernelScorer]:
    """Fit every label on the same landmarks."""
    assert params.n_landmarks is not None
    sample = None if params.background is None else data.background.sampled
    if sample is None and not data.targets.has_negatives:
        raise ValueError(
            "Landmarks need negative rows, and this background kept none. Pass negatives in "
            "X and y, build the background with a sample, or set n_landmarks=None."
        )
    n_given = int(np.count_nonzero(data.weights))
    data = thinned(data, _MAX_FEATURE_CELLS // params.n_landmarks, params.random_state)
    rows = _Rows.of(data, sample, whitener)
    landmarks = _choose_landmarks(data, rows, params.n_landmarks, params.random_state)
    feature_map = FeatureMap.of(Basis.of(whitener, kernel, rows.matrix.take(landmarks)))
    features = feature_map.transform(rows.matrix, np.float32, params.n_threads)

    # Summarise the negatives' features.
    shared = {field.name: getattr(params, field.name) for field in fields(MomentParams)}
    linear = replace(MomentParams(**shared), rank=_FEATURE_RANK, background=None, sample_size=0)
    source = MemorySource(DenseRows(features), rows.negative_weights, params.n_threads)
    background = summarise_for_fit(source, linear)

    # From here on, the features only calibrate.
    _map_as_new_rows(features, feature_map, landmarks[feature_map.order], rows)

    # The ridge must suit the rows at hand, and not the many that they stand for.
    if sample is None:
        linear = replace(linear, ridge=params.ridge * n_given / len(data.rows))
    else:
        # The mean is the sample's own, so each of its rows has its whole weight there.
        mapped = DenseRows(features[len(data.rows) :])
        background = background.replace(
            sampled=WeightedRows(mapped, sample.weights, sample.weights)
        )
        n_at_hand = min(background.n_samples, max(len(sample), DEFAULT_SAMPLE_SIZE))
        ridge = params.ridge * background.n_samples / n_at_hand
        linear = replace(linear, ridge=ridge, background=background)

    mapped_data = replace(data, rows=DenseRows(features[: len(data.rows)]), background=background)
    trainer = Trainer.of(mapped_data, background.whitener(linear.ridge), linear)
    model = fit_objective(_LandmarkObjective(trainer, feature_map, data.rows), messages=_WARNINGS)
    return replace(cast(Any, model), scorer=feature_map.fold_back(model.scorer))


@dataclass(frozen=True)
class _Rows:
    """X's rows, and then those of a given background's sample.

    `firsts` lists one copy of each distinct row, and `distinct_rows` says which each row is.
    `counts` say how often each distinct row was given. Near-copies, and the rows of a group, are
    one of the `observations`. `negative_weights` are those of the rows that give the moments.
    """

    matrix: Matrix
    firsts: np.ndarray
    distinct_rows: np.ndarray
    counts: np.ndarray
    observations: np.ndarray
    negative_weights: np.ndarray

    @classmethod
    def of(cls, data: TrainingSet, sample: WeightedRows | None, whitener: Whitener) -> "_Rows":
        matrix = data.rows
        weights = data.plain_weights
        negative_weights = data.targets.background_weights(data.weights)
        if sample is not None:
            matrix = stack([data.rows, sample.rows])
            weights = np.append(weights, np.ones(len(sample)))
            negative_weights = np.append(np.zeros(len(data.rows)), sample.weights)
        firsts, distinct_rows, _ = find_distinct(matrix)
        distinct = matrix.take(firsts).select(whitener.columns)
        numbers, _ = number_near_copies(distinct, np.arange(len(firsts)), whitener)
        observations = numbers[distinct_rows]
        if data.groups is not None:
            # Without a group that has more than a fold of the rows, little would be left.
            is_small = np.bincount(data.groups)[data.groups] * N_FOLDS <= len(data.rows)
            groups = np.arange(len(matrix))
            groups[np.flatnonzero(is_small)] = len(matrix) + data.groups[is_small]
            observations = join_groups(observations, groups)
        counts = np.bincount(distinct_rows, weights)
        return cls(matrix, firsts, distinct_rows, counts, observations, negative_weights)


def _map_as_new_rows(
    features: np.ndarray, feature_map: FeatureMap, landmarks: np.ndarray, rows: _Rows
) -> None:
    """Take from each row what the landmarks of its own observation give it."""
    # New rows will repeat a landmark that has many copies.
    is_rare = rows.counts[rows.distinct_rows[landmarks]] <= MAX_COPIES
    of_landmarks = rows.observations[landmarks]
    for observation in np.unique(of_landmarks[is_rare]):
        members = np.flatnonzero(rows.observations == observation)
        own = np.flatnonzero(is_rare & (of_landmarks == observation))
        features[members] = feature_map.without(features[members], own)
    # Copies must stay copies to the last bit.
    originals = rows.firsts[rows.distinct_rows]
    copies = np.flatnonzero(originals != np.arange(len(originals)))
    features[copies] = features[originals[copies]]


class _LandmarkObjective(Objective[MomentParams]):
    """The ν form, on all the features of the positives among those `rows` of X."""

    def __init__(
        self, trainer: Trainer[MomentParams], feature_map: FeatureMap, rows: Matrix
    ) -> None:
        self.trainer = trainer
        self._feature_map = feature_map
        self._rows = rows

    def train(self, positives: Positives) -> Steps[LabelFit]:
        trainer = self.trainer
        params = trainer.params
        positives = yield from part_look_alikes(trainer, positives)
        working = WorkingSet.of_positives(trainer, positives)

        # Each positive is in the problem twice: to train, and without weight as a new row.
        features = self._feature_map.transform(self._rows.take(positives.distinct.source_rows))
        rows = stack(
            [DenseRows(features).select(trainer.whitener.columns), positives.distinct.rows()]
        )
        n_positives = len(positives)
        problem = Problem(
            rows=Whitened.of(trainer.whitener, rows),
            weights=np.append(positives.weights, np.zeros(n_positives)),
            loss=NuHinge(params.nu),
            stopping=params.stopping,
            order=working.order,
        )
        solution = problem.solve(folds=np.tile(working.folds, 2))

        margins = solution.margins[:n_positives]
        lift = 0.0
        if solution.outcome is Outcome.SOLVED:
            lift = max(1 - highest_cut(margins, positives.weights, params.nu), 0.0)
        solution = replace(
            solution,
            offset=solution.offset - lift,
            dual=solution.dual[:n_positives],
            margins=margins + lift,
            held_out=solution.held_out[n_positives:] + lift,
        )
        return LabelFit(positives=positives, working=working, solution=solution, C=np.nan)


def _choose_landmarks(data: TrainingSet, rows: _Rows, count: int, seed: int) -> np.ndarray:
    """Up to half are positives, shared evenly among the labels, and the rest are negatives.

    They are drawn among the distinct rows, so that a weight acts as copies do, in any order.
    """
    n_distinct = len(rows.firsts)
    uniforms = 1 - np.random.default_rng(seed).random(n_distinct)

    def drawn(chosen: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The distinct ones among those rows, in the order of a draw by weight."""
        distinct, inverse = np.unique(rows.distinct_rows[chosen], return_inverse=True)
        return distinct[np.argsort(uniforms[distinct] / np.bincount(inverse, weights[chosen]))]

    # Each label's first positive comes before any label's second.
    ranks = np.full(n_distinct, np.inf)
    for members in filter(len, data.targets.members):
        order = drawn(members, data.weights)
        ranks[order] = np.minimum(ranks[order], np.arange(len(order)))
    positives = np.lexsort((uniforms, ranks))[: np.isfinite(ranks).sum()]
    negatives = drawn(np.flatnonzero(rows.negative_weights), rows.negative_weights)

    half = (count + 1) // 2
    order = np.concatenate([positives[:half], negatives, positives[half:]])
    _, first_places = np.unique(order, return_index=True)
    return rows.firsts[np.sort(order[np.sort(first_places)[:count]])]
