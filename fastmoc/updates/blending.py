"""A label's calibration from checked rows, which leans on the earlier one where they are few.

There are three things to learn: the positives' margins, the negatives' margins, and the share of
positives. For each, the earlier calibration makes up the observations that the new rows lack. The
more the new rows contradict it, the fewer it may supply.
"""

from dataclasses import replace

import numpy as np

from fastmoc.compiled.scores import HIGHEST, LOWEST, NEGATIVES, POSITIVES
from fastmoc.model.calibration import Calibration, Scored, make_calibration
from fastmoc.model.hidden import without_hidden_positives

# So many positives need no help, and nor do the negatives that come with them.
_ENOUGH_POSITIVES = 50
# A common label needs this many negatives all the same, to resolve a low rate.
_ENOUGH_NEGATIVES = 2000
# Two sets of margins are compared above these quantiles of the earlier one.
_QUANTILES = (0.1, 0.25, 0.5, 0.75, 0.9, 0.97, 0.99)
# Without any drift, the largest deviance at those stays under this about 19 times in 20.
_USUAL_DEVIANCE = 7.0


def blend(
    earlier: Calibration, negatives: Scored, positives: Scored, prior: float | None, ratio: float
) -> Calibration:
    """Either side may be empty. `ratio` is as in `make_calibration`."""
    share = _blend_share(earlier, negatives, positives, ratio)
    bins = earlier.bins
    if not earlier.is_labelled:
        bins = without_hidden_positives(bins, share)

    earlier_positives = _from_bins(bins, POSITIVES, earlier.positive_observation_weight)
    positives = _topped_up(positives, earlier_positives, _ENOUGH_POSITIVES)
    if earlier.is_measured or not negatives.n_observed:
        earlier_negatives = _from_bins(bins, NEGATIVES, earlier.negative_observation_weight)
        n_enough = max(_ENOUGH_POSITIVES * (1 - share) / share, _ENOUGH_NEGATIVES)
        negatives = _topped_up(negatives, earlier_negatives, n_enough)

    return make_calibration(
        negatives,
        positives,
        prior,
        ratio=ratio,
        earlier_prior=share,
        negative_weight=earlier.negative_weight,
        positive_weight=earlier.positive_weight,
        is_complement=earlier.is_complement,
    )


def _blend_share(earlier: Calibration, negatives: Scored, positives: Scored, ratio: float) -> float:
    own = positives.weights.sum()
    share = own / (own + ratio * negatives.weights.sum())
    n_rows = positives.n_observed + negatives.n_observed
    if not negatives.n_observed:  # A share of one would leave nothing to decide.
        n_lacking = 1 / (1 - earlier.prior)
    else:
        n_lacking = max(_ENOUGH_POSITIVES - positives.n_observed, 0.0) / earlier.prior
    n_earlier = earlier.n_positives / earlier.prior
    deviance = _deviance(share, n_rows, earlier.prior, n_earlier)
    n_lent = min(n_lacking, n_earlier, _most_lent(deviance, n_rows))
    return float((n_rows * share + n_lent * earlier.prior) / (n_rows + n_lent))


def _from_bins(bins: np.ndarray, side: int, observation_weight: float) -> Scored:
    """Half of each bin's weight goes to either end of it."""
    bins = bins[bins[:, side] > 0]
    margins = np.concatenate([bins[:, LOWEST], bins[:, HIGHEST]])
    return Scored(margins, np.tile(bins[:, side] / 2, 2), observation_weight)


def _topped_up(new: Scored, earlier: Scored, n_enough: float) -> Scored:
    n_new = new.n_observed
    if not n_new:
        return earlier
    if n_new >= n_enough or not earlier.n_observed:
        return new
    deviances = [
        _deviance(new.share_above(cut), n_new, earlier.share_above(cut), earlier.n_observed)
        for cut in map(earlier.quantile, _QUANTILES)
    ]
    n_lent = min(n_enough - n_new, earlier.n_observed, _most_lent(max(deviances), n_new))
    lent = earlier.times(n_lent * new.observation_weight / earlier.weights.sum())

    # Many light rows lend more than their weight says, as in Kish's effective sample size.
    weight = np.average([new.observation_weight, lent.observation_weight], weights=[n_new, n_lent])
    return replace(new.joined(lent), observation_weight=float(weight))


def _deviance(share: float, n_new: float, earlier_share: float, n_earlier: float) -> float:
    """Twice the gain in log-likelihood, if two samples may each have a share of their own."""
    from scipy.special import rel_entr  # Slow to import.

    counts = np.array([n_new, n_earlier])
    shares = np.array([share, earlier_share]).clip(0.0, 1.0)
    both = min(counts @ shares / counts.sum(), 1.0)
    return float(2 * counts @ (rel_entr(shares, both) + rel_entr(1 - shares, 1 - both)))


def _most_lent(deviance: float, n_new: float) -> float:
    """What the earlier rows are worth. A drift as large as the noise of k rows leaves them k."""
    if deviance <= _USUAL_DEVIANCE:
        return np.inf
    # Among many labels, a deviance just past the usual is still likelier to be chance.
    drift = deviance * (1 - _USUAL_DEVIANCE / deviance) ** 3
    return n_new / drift
