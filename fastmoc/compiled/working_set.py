"""Loops that make a working set: they merge its identical rows, and deal them all to folds."""

import numpy as np
from numba import uint64

from fastmoc.compiled.arrays import empty, zeros
from fastmoc.compiled.copies import first_of_group
from fastmoc.compiled.jit import jit_strict
from fastmoc.compiled.order import float32_bits, sort_by
from fastmoc.compiled.rows import GOLDEN, fingerprint_row

# With the fit, they fill a vector. With three folds, max_fpr=0.01 gave up to 0.014, and ten gained
# only 0.3% of log-loss over five.
N_FOLDS = 7
# In place of an observation or a fold, for a row that is in every lane.
NEVER_HELD_OUT = -1
# In place of a half, for such a row.
BOTH_HALVES = 2


@jit_strict
def sort_distinct(
    rows: tuple, chosen: np.ndarray, squares: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """List one copy of each chosen row of those CSR arrays, by rising square.

    Returns the list, each row's place in it, and the weight of each listed row with its copies.
    """
    n_rows = len(chosen)
    sizes = empty(n_rows, np.uint32)
    order = empty(n_rows, np.int32)
    for i in range(n_rows):
        sizes[i] = float32_bits(squares[i])
        order[i] = i
    sort_by(sizes, order)

    # Only rows that tie can be copies, so only they are read.
    hashes = empty(n_rows, np.uint64)
    projections = empty(n_rows, np.float64)
    places = empty(n_rows, np.int32)
    tied = empty(n_rows, np.int32)
    n_tied = 0
    largest = 0.0
    for place in range(n_rows):
        i = order[place]
        ties_last = place > 0 and sizes[order[place - 1]] == sizes[i]
        if ties_last or (place + 1 < n_rows and sizes[order[place + 1]] == sizes[i]):
            hashes[i], projections[i] = fingerprint_row(rows, chosen[i])
            largest = projections[i] if projections[i] > largest else largest
            places[n_tied] = place
            tied[n_tied] = i
            n_tied += 1

    # Their projections break the ties whatever the scale of X, and bring copies together.
    if n_tied:
        tied = tied[:n_tied]
        keys = empty(n_rows, np.uint32)
        for row in tied:
            keys[row] = float32_bits(projections[row] / largest)
        sort_by(keys, tied)
        sort_by(sizes, tied)
        for k in range(n_tied):
            order[places[k]] = tied[k]

    # The list takes the place of the order, which is read ahead of it.
    merged = empty(n_rows, np.float64)
    last = -1
    for place in range(n_rows):
        i = order[place]
        if last < 0 or sizes[i] != sizes[order[last]] or hashes[i] != hashes[order[last]]:
            last += 1
            order[last] = i
            merged[last] = 0.0
        merged[last] += weights[i]
        places[i] = last
    return order[: last + 1], places, merged[: last + 1]


@jit_strict
def describe_mined(margins: np.ndarray, weights: np.ndarray) -> tuple[int, float, float]:
    """Return how many of those margins differ, the least, and the largest weight."""
    n_bits = 1
    while 1 << n_bits < 2 * len(margins):
        n_bits += 1
    table = zeros(1 << n_bits, np.float64)
    count = 0
    least = np.inf
    heaviest = 0.0
    for i in range(len(margins)):
        margin = margins[i]
        least = margin if margin < least else least
        heaviest = weights[i] if weights[i] > heaviest else heaviest
        # A mined margin is above zero, which marks an empty cell.
        cell = np.int64(np.float64(margin).view(np.uint64) * GOLDEN >> uint64(64 - n_bits))
        while table[cell] != 0.0 and table[cell] != margin:
            cell = (cell + 1) & (len(table) - 1)
        count += table[cell] != margin
        table[cell] = margin
    return count, least, heaviest


@jit_strict
def join_sides(
    positives: tuple, negatives: tuple, firsts: np.ndarray, distinct_rows: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Return the `weights`, `order`, `originals`, `observations` and `counts` of a `WorkingSet`.

    Each side has the weights, observations and counts of its distinct rows. `firsts` lists the
    distinct negatives, and `distinct_rows` has each negative's place in that list.
    """
    own_weights, own_observations, own_counts = positives
    other_weights, other_observations, other_counts = negatives
    n_positives = len(own_weights)
    n_rows = n_positives + len(distinct_rows)
    weights = empty(n_rows, np.float64)
    order = empty(n_positives + len(firsts), np.int32)
    originals = empty(n_rows, np.int32)
    observations = empty(n_rows, np.int32)
    counts = empty(n_rows, np.float64)

    first_other = 1
    for i in range(n_positives):
        weights[i] = own_weights[i]
        order[i] = originals[i] = i
        observations[i] = own_observations[i]
        counts[i] = own_counts[i]
        if observations[i] >= first_other:
            first_other = observations[i] + 1

    # The first of identical negatives has the weight of them all.
    for i in range(n_positives, n_rows):
        place = distinct_rows[i - n_positives]
        original = n_positives + firsts[place]
        weights[i] = other_weights[place] if i == original else 0.0
        order[n_positives + place] = originals[i] = original
        number = other_observations[place]
        observations[i] = number if number == NEVER_HELD_OUT else number + first_other
        counts[i] = other_counts[place]
    return weights, order, originals, observations, counts


@jit_strict
def deal(observations: np.ndarray, n_positives: int) -> tuple[np.ndarray, np.ndarray]:
    """Deal the observations in turn, and return each row's fold and its half."""
    # Without the positives' only observation, nothing would be left to train on.
    kept = 0
    for i in range(n_positives):
        if observations[i] != 0:
            kept = NEVER_HELD_OUT
    folds = empty(len(observations), np.int8)
    halves = empty(len(observations), np.int8)
    for i in range(len(observations)):
        number = observations[i]
        is_held = number != NEVER_HELD_OUT and number != kept
        folds[i] = np.uint32(number) % np.uint32(N_FOLDS) if is_held else NEVER_HELD_OUT
        halves[i] = number & 1 if is_held else BOTH_HALVES
    return folds, halves


@jit_strict
def join_groups(observations: np.ndarray, groups: np.ndarray, n_groups: int) -> np.ndarray:
    """Number the observations again as they occur, now that the rows of a group are one as well."""
    # Link the groups that share an observation.
    parents = np.arange(n_groups)
    group_of_observation = np.full(observations.max() + 1, -1)
    held = np.flatnonzero(observations != NEVER_HELD_OUT)
    for i in held:
        if group_of_observation[observations[i]] < 0:
            group_of_observation[observations[i]] = groups[i]
        other = first_of_group(parents, group_of_observation[observations[i]])
        parents[first_of_group(parents, groups[i])] = other
    sizes = np.zeros(n_groups, np.int64)
    for i in held:
        sizes[first_of_group(parents, groups[i])] += 1

    # Near-copies that chain a fold's worth of groups together are a kind that new groups repeat.
    numbers = np.full(n_groups, -1)
    renumbered = observations.copy()
    count = 0
    for i in held:
        joined = first_of_group(parents, groups[i])
        if sizes[joined] * N_FOLDS > len(held):
            joined = groups[i]
        if numbers[joined] < 0:
            numbers[joined] = count
            count += 1
        renumbered[i] = numbers[joined]
    return renumbered


@jit_strict
def find_hard(
    margins: np.ndarray, problem_rows: np.ndarray, rows: np.ndarray, floor: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the `rows` whose margins, at `problem_rows`, are above the floor, and the margins."""
    count = 0
    for i in problem_rows:
        count += margins[i] > floor
    # A row is written whether it is hard or not, so there is room for one more.
    hard = empty(count + 1, np.int32)
    their_margins = empty(count + 1, np.float32)
    count = 0
    for k in range(len(rows)):
        hard[count] = rows[k]
        their_margins[count] = margins[problem_rows[k]]
        count += margins[problem_rows[k]] > floor
    return hard[:count], their_margins[:count]
