"""The positives that hide in a background's unlabelled sample: how many, and their removal.

The positives' margins are distributed as the sample's times P(positive | margin), over the share
of positives. With a sigmoid for that probability, the two histograms tell where it levels off, and
so what the share is. Where it never does, they allow any small share, and the estimate stays low.
"""

from functools import cache

import numpy as np

from fastmoc.compiled.scores import NEGATIVES, POSITIVES

# The scores at which the histograms are compared, in standard deviations of the sample.
_STEP = 0.25
_LOWEST_SCORE = -4.0
_HIGHEST_SCORE = 14.0
# The sigmoids have slopes in this range, and log-odds at the mean from zero down to -(9 + 8 slope).
_SLOPES = 0.1, 8.0
# A sigmoid is only roughly the truth, so the likelihood is raised to this power.
# Doubling the sample's share above the median positive is simpler than this likelihood, but has up
# to five times the log-loss on weak labels.
_TRUST = 0.7
# The prior on the share's logarithm falls as this power of the share, since classes are rare.
_RARITY = 0.3
# Under a given prior, promised rates allow for no more than this quantile of the share, and for no
# more than that part of any tail.
_CAUTIOUS_QUANTILE = 0.05
MOST_HIDDEN = 0.75


@cache
def _sigmoids() -> np.ndarray:
    """A line for each slope and offset, and a column for each score."""
    scores = np.arange(_LOWEST_SCORE, _HIGHEST_SCORE + _STEP, _STEP)
    slopes = np.geomspace(*_SLOPES, 10)[:, None, None]
    log_odds = slopes * scores - (9 + 8 * slopes) * np.linspace(0, 1, 49)[:, None]
    return 1 / (1 + np.exp(-log_odds.reshape(-1, len(scores))))


def estimate_share(
    scores: np.ndarray, sample: np.ndarray, positives: np.ndarray, counted: float
) -> tuple[float, float]:
    """The posterior median of the share of positives in the sample, and a cautious figure.

    `sample` and `positives` count observations at each score. `counted` is the share that the
    known positives have, and an estimate below it is given as zero.
    """
    sigmoids = _sigmoids()
    cells = np.rint((scores.clip(_LOWEST_SCORE, _HIGHEST_SCORE) - _LOWEST_SCORE) / _STEP)
    sample = np.bincount(cells.astype(np.int64), sample, sigmoids.shape[1])
    positives = np.bincount(cells.astype(np.int64), positives, sigmoids.shape[1])

    # Each sigmoid implies a share. Those that are plausible are put in rising order.
    shares = sigmoids @ sample / sample.sum()
    order = np.flatnonzero((counted / 2 < shares) & (shares < 0.5))
    if len(order) == 0:
        return 0.0, 0.0
    order = order[shares[order].argsort()]
    is_seen = sample + positives > 0
    # The odds that a row with that score came from the positives, and not from the sample.
    odds = sigmoids[order][:, is_seen] * (positives.sum() / sample.sum() / shares[order, None])
    fits = np.log(odds) @ positives[is_seen] - np.log1p(odds) @ (sample + positives)[is_seen]
    mass = (np.exp(_TRUST * (fits - fits.max())) * shares[order] ** -_RARITY).cumsum()
    found = shares[order[mass.searchsorted([mass[-1] / 2, _CAUTIOUS_QUANTILE * mass[-1]])]]
    median, cautious = np.where(found > counted, found, 0.0).tolist()
    return median, cautious


def without_hidden_positives(bins: np.ndarray, share: float, most: float = 1.0) -> np.ndarray:
    """Take that share of positives out of the histogram's negatives.

    No more goes than the tail above the median positive has room for, nor than `most` of any tail.
    """
    above = bins[::-1, [NEGATIVES, POSITIVES]].cumsum(axis=0)
    negative_tail, positive_tail = (above / above[-1]).T
    median = positive_tail.searchsorted(0.5)
    share = min(share, negative_tail[median] / positive_tail[median])
    tail = np.maximum(negative_tail - share * positive_tail, (1 - most) * negative_tail)
    cleaned = bins.copy()
    # A tail must not shrink as it lengthens; of the two ways to make it so, this one ignores noise.
    cleaned[:, NEGATIVES] = -np.diff(np.minimum.accumulate(tail[::-1]), append=0.0) * above[-1, 0]
    return cleaned
