"""The test of whether a label's alike rows are copies.

Copies, such as reposts, are held out together: each would vouch for the others, and new rows will
not repeat them. But rows of logs and molecules look alike by chance, and new rows will do so too.
The labels tell the two apart, since the copies of a positive are positives.
"""

import math
from dataclasses import replace

import numpy as np

from fastmoc.background.near_copies import find_neighbours
from fastmoc.background.whitener import Whitener
from fastmoc.compiled.rows import GOLDEN
from fastmoc.data.matrix import Matrix
from fastmoc.solver.problem import NuHinge, Problem
from fastmoc.training.observations import Copies, Observations
from fastmoc.training.scan import NO_ROWS, Query, Selection
from fastmoc.training.trainer import Positives, Steps, Trainer

# Alike rows are not copies if chance explains over this share of them. On validation rows it
# explains under 0.2 in news, whose copies are reposts, and over 0.3 in logs and molecules.
_CHANCE_SHARE = 0.25
# Chance must also explain the alike rows of this share of all the positives.
_LEAST_SHARE = 0.05
# The test is made only if repeats are over this share of the positives and over that number, or
# over the last share of the mined negatives. Fewer hardly matter, and count as copies.
_MANY_POSITIVES = 0.1
_FEW_ROWS = 4
_MANY_NEGATIVES = 0.25
# The test looks at this many positives.
_N_PROBES = 64
# Where training has mined no negatives, the test scans for this many a positive, in that range.
_NEGATIVES_PER_POSITIVE = 12
_NEGATIVES_RANGE = (400, 2**14)


def part_look_alikes(
    trainer: Trainer, positives: Positives, mined: Selection | None = None, n_distinct: int = 0
) -> Steps[Positives]:
    """The positives, with no rows joined that only look alike.

    `n_distinct` of the `mined` negatives differ from one another.
    """
    if not _has_many_repeats(positives, mined, n_distinct):
        return positives
    negatives = mined
    if not negatives:
        negatives = yield from _resembling_negatives(trainer, positives)
    rows = positives.distinct.joined(negatives).rows()
    repeats = np.concatenate([positives.repeats, negatives.weights / positives.negative_unit])
    copies = _test_copies(rows, repeats, len(positives), trainer.whitener)
    if copies is Copies.NEAR:
        return positives
    if copies is Copies.IDENTICAL:
        return replace(positives, observed=Observations.identical(len(positives)))
    return replace(positives, observed=Observations.discrete(positives.repeats))


def _has_many_repeats(positives: Positives, mined: Selection | None, n_distinct: int) -> bool:
    n_positives = np.add.reduce(positives.repeats)
    n_repeats = n_positives - positives.observed.n_numbers
    if n_repeats > max(_MANY_POSITIVES * n_positives, _FEW_ROWS):
        return True
    if mined is None:
        return False
    total = np.add.reduce(mined.weights)
    return n_distinct < (1 - _MANY_NEGATIVES) * total / positives.negative_unit


def _resembling_negatives(trainer: Trainer, positives: Positives) -> Steps[Selection]:
    """Those that lie farthest in the direction of the positives' mean."""
    n_positives = len(positives)
    if trainer.pool is None:
        return positives.distinct.take(NO_ROWS)
    mean_direction = Problem(
        rows=positives.whitened,
        weights=np.ones(n_positives),
        loss=NuHinge(1.0),
        stopping=trainer.params.stopping,
    ).solve()
    size = int(np.clip(_NEGATIVES_PER_POSITIVE * n_positives, *_NEGATIVES_RANGE))
    scan = yield Query(mean_direction, positives.pool_rows, size)
    return scan.top


def _test_copies(rows: Matrix, repeats: np.ndarray, n_positives: int, whitener: Whitener) -> Copies:
    """Test whether the rows that are like a positive are so by chance.

    `rows` are the distinct positives, and then the negatives that resemble them. Each was given
    `repeats` times. A negative is no copy of a positive, and nor is a row that chance would repeat.
    """
    probes = np.arange(0, n_positives, math.ceil(n_positives / _N_PROBES))
    nearest, negative_twins = find_neighbours(rows, repeats, n_positives, probes, whitener)
    own_twins = repeats[probes] - 1
    chance_twins = repeats[:n_positives].sum() * _chance_of_twins(rows.take(probes))

    near_by_chance = np.maximum(nearest >= n_positives, chance_twins / np.maximum(own_twins, 1))
    if not _is_chance(near_by_chance, nearest >= 0):
        return Copies.NEAR
    twins = own_twins + negative_twins
    identical_by_chance = (negative_twins + chance_twins) / np.maximum(twins, 1)
    return Copies.NONE if _is_chance(identical_by_chance, twins > 0) else Copies.IDENTICAL


def _is_chance(explained: np.ndarray, has_alike: np.ndarray) -> bool:
    """`explained` has the share of each probe's alike rows that chance explains."""
    share = np.minimum(explained, 1.0).mean()
    return bool(share > max(_CHANCE_SHARE * has_alike.mean(), _LEAST_SHARE))


def _chance_of_twins(distinct: Matrix) -> float:
    """The probability that two rows are equal, if each cell is drawn from its column of these.

    It is far from zero only where a row is a few categories. Those may decide the label, and then
    no negative would show that they repeat by chance.
    """
    rows = distinct.to_csr()
    is_set = rows.data != 0
    if not is_set.any():
        return 1.0
    values = rows.data[is_set].astype(np.float64).view(np.uint64) * GOLDEN >> np.uint64(32)
    cells = rows.indices[is_set].astype(np.uint64) << np.uint64(32) | values
    cells, n_equal = np.unique(cells, return_counts=True)
    firsts = np.flatnonzero(np.diff(cells >> np.uint64(32), prepend=np.uint64(2**32)))
    n_zeros = len(rows) - np.add.reduceat(n_equal, firsts)
    n_equal_pairs = np.add.reduceat(n_equal**2, firsts) + n_zeros**2
    return float(np.prod(n_equal_pairs / len(rows) ** 2))
