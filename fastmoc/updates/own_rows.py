"""Whether rows that are said to be new are those that a model was trained on."""

import numpy as np

from fastmoc.data.lookup import find_copies
from fastmoc.data.matrix import Matrix, find_distinct
from fastmoc.model.fitted import FittedModel
from fastmoc.model.history import mark
from fastmoc.prepare.labels import Labelling

# Rows are the model's own if over this share of them are, beyond those that chance would repeat.
# Fewer, such as some reposts, move a recall by less than its noise.
_MOST_OWN = 0.1


def are_own_rows(
    model: FittedModel, rows: Matrix, labelling: Labelling, has_own_background: bool
) -> bool:
    """It can tell only from the raw rows that it holds. A given background's are not its own."""
    history = model.history
    if history is not None and history.is_whole:
        # It has every positive, and those are the rows that it flatters most.
        classes = model.labels.label_classes.tolist()
        is_held = mark([history.members[each] for each in classes], len(history.rows))
        is_new = mark([labelling.members[each] for each in classes], len(rows))
        held = history.rows.take(np.flatnonzero(is_held))
        if _are_among(rows.take(np.flatnonzero(is_new)), held.matrix, held.weights, coverage=1.0):
            return True
    background = model.background
    sample = background.sampled
    if sample is None or not has_own_background:
        return False
    weights = sample.weights if sample.own_weights is None else sample.own_weights
    coverage = len(sample) / max(background.n_rows or background.n_samples, len(sample))
    return _are_among(rows, sample.rows, weights, coverage)


def _are_among(rows: Matrix, held: Matrix, weights: np.ndarray, coverage: float) -> bool:
    """The `held` rows are the share `coverage` of the training rows.

    New rows of a log repeat old ones too. Good and Turing's estimate says how often a new row
    equals one that was seen once, from how many were seen twice.
    """
    if not (len(rows) and len(held)):
        return False
    firsts, distinct_rows, _ = find_distinct(held)
    counts = np.bincount(distinct_rows, np.maximum(weights / np.median(weights), 1.0)).round()
    singles = firsts[counts == 1]
    if not len(singles):
        return False
    n_found = len(np.unique(find_copies(rows, held.take(singles)).originals))

    n_doubles = np.count_nonzero(counts == 2)
    per_double = 2 * len(rows) / counts.sum()
    by_chance = per_double * n_doubles
    noise = np.sqrt(by_chance + per_double**2 * (n_doubles + 1))
    excess = n_found - by_chance
    most_findable = min(len(singles), coverage * len(rows))
    return bool(excess > 3 * noise + 4 and excess > _MOST_OWN * most_findable)
