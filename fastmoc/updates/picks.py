"""Whether a batch was picked for its high scores, as when someone checks a model's top rows.

Such rows teach well. But their positives are the easy ones and their negatives the hard ones, so
they would set a recall, a rate and a prior that hold for no other rows. They show by what they
lack: a batch that is drawn as the earlier rows were has some low scores.
"""

import math

import numpy as np

from fastmoc.compiled.scores import HIGHEST, NEGATIVES, POSITIVES
from fastmoc.data.matrix import Matrix
from fastmoc.model.calibration import Calibration
from fastmoc.model.fitted import LinearModel

# A batch counts as picked if chance would give so high a floor less often than this.
_CHANCE = 1e-4
# Its negatives must all be in this top share, so that a mere drift upwards does not count.
_TOP_OF_NEGATIVES = 0.25
# Its positives count as high only if they are all in this top share.
_TOP_OF_POSITIVES = 0.75
# A row or two at a time would otherwise lose the very top of the negatives.
_FEWEST_ROWS = 5
# Of a larger batch, about this many rows are scored.
_SCORED_ROWS = 1024


def is_picked(model: LinearModel, rows: Matrix, positives: list[np.ndarray]) -> bool:
    """`positives` has the rows with each of the model's labels."""
    if model.labels.kind == "multiclass" or len(rows) < _FEWEST_ROWS:
        return False
    scored = np.arange(0, len(rows), math.ceil(len(rows) / _SCORED_ROWS))
    has_no_label = np.ones(len(scored), bool)
    best_tails = np.ones(len(scored))
    chances = []

    # The rows may be the top of one label.
    for label, margins in enumerate(model.margins_by_label(rows.take(scored))):
        calibration = model.calibrations[label]
        if not (len(calibration.bins) and calibration.is_measured):
            continue
        has_label = np.zeros(len(rows), bool)
        has_label[positives[label]] = True
        has_label = has_label[scored]
        tails = _negative_tails(calibration, margins)
        has_no_label &= ~has_label
        best_tails = np.minimum(best_tails, tails)
        if tails[~has_label].max(initial=0.0) <= _TOP_OF_NEGATIVES:
            of_positives = _chance_of_positives(calibration, margins[has_label])
            chances.append(of_positives * _chance_of_negatives(tails[~has_label]))
    n_labels = len(model.labels)
    if n_labels * min(chances, default=1.0) < _CHANCE:
        return True

    # Or each may be at the top of some label, as those that a tagger flags are.
    tails = n_labels * best_tails[has_no_label]
    return tails.max(initial=0.0) <= _TOP_OF_NEGATIVES and _chance_of_negatives(tails) < _CHANCE


def _negative_tails(calibration: Calibration, margins: np.ndarray) -> np.ndarray:
    """The share of negatives at or above each margin, with the row itself as one more."""
    bins = calibration.bins
    above = np.append(bins[::-1, NEGATIVES].cumsum()[::-1], 0.0)
    above += calibration.negative_observation_weight
    return above[bins[:, HIGHEST].searchsorted(margins)] / above[0]


def _chance_of_negatives(tails: np.ndarray) -> float:
    """That so many negatives all score as high as the lowest of these."""
    return float(tails.max(initial=0.0)) ** len(tails)


def _chance_of_positives(calibration: Calibration, margins: np.ndarray) -> float:
    """That so many positives all score above as many of the earlier ones as these do."""
    if not len(margins):
        return 1.0
    bins = calibration.bins
    n_earlier = calibration.n_positives
    above = bins[bins[:, HIGHEST] >= margins.min(), POSITIVES].sum()
    n_above = above / calibration.positive_observation_weight
    if n_above > _TOP_OF_POSITIVES * n_earlier:
        return 1.0
    new = np.arange(1, len(margins) + 1)
    return float(np.prod((n_above + new) / (n_earlier + new)))
