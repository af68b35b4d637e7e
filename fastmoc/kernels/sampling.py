"""A training set that is too large for a kernel, cut down to a weighted sample."""

from dataclasses import replace

import numpy as np

from fastmoc.data.blocks import priority_sample
from fastmoc.prepare.labels import Labelling
from fastmoc.prepare.training_set import TrainingSet


def thinned(data: TrainingSet, size: int, seed: int) -> TrainingSet:
    """At most `size` of the rows with weight. The labels' positives get up to half of the room."""
    weights = data.weights
    if len(weights) <= size and weights.all():
        return data
    boosts = np.ones(len(weights))
    for members in filter(len, data.targets.members):
        boosts[members] += weights.sum() / weights[members].sum() / data.targets.n_used
    counted = np.flatnonzero(weights)
    boosted = (weights * boosts)[counted]
    uniforms = 1 - np.random.default_rng(seed).random(len(counted))
    drawn, raised = priority_sample(boosted, size, uniforms)
    kept = counted[drawn]
    multiplicity = raised / boosted[drawn]

    positions = np.full(len(weights), -1)
    positions[kept] = np.arange(len(kept))

    def among_kept(lists: list[np.ndarray]) -> list[np.ndarray]:
        return [positions[rows][positions[rows] >= 0] for rows in lists]

    targets = data.targets
    labelling = Labelling.of_members(targets.labels, among_kept(targets.labelling.members))
    return replace(
        data,
        rows=data.rows.take(kept),
        weights=weights[kept] * multiplicity,
        plain_weights=data.plain_weights[kept] * multiplicity,
        targets=replace(targets, labelling=labelling, members=among_kept(targets.members)),
        groups=None
        if data.groups is None
        else np.unique(data.groups[kept], return_inverse=True)[1],
    )
