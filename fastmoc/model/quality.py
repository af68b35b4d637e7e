"""How good each label is, read from the histogram of its held-out margins."""

import numpy as np

from fastmoc.compiled.scores import HIGHEST, LOWEST, NEGATIVES, POSITIVES
from fastmoc.data.errors import name_some
from fastmoc.model.calibration import Calibration
from fastmoc.model.fitted import FittedModel
from fastmoc.model.thresholds import cuts_below_bins

FIGURES = ("average_precision", "auc", "precision", "recall", "f1", "fpr")


def _counts(model: FittedModel) -> np.ndarray:
    """Each label's positives, without their class weight."""
    return np.array([x.bins[:, POSITIVES].sum() / x.positive_weight for x in model.calibrations])


def _shares(model: FittedModel) -> np.ndarray:
    """The priors of competing classes have their class weights in them, which these have not."""
    if model.labels.kind == "multiclass":
        counts = _counts(model)
        return counts / (counts.sum() or 1.0)
    return np.array([each.prior for each in model.calibrations])


def _tails(calibration: Calibration) -> np.ndarray:
    """The false-positive rate and the recall of a cut below each bin, and of one above them all."""
    above = calibration.bins[::-1, [NEGATIVES, POSITIVES]].cumsum(axis=0)[::-1]
    return np.vstack([above / above[0], [0.0, 0.0]]).T


def _precision(fpr: np.ndarray, recall: np.ndarray, share: float | np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return share * recall / (share * recall + (1 - share) * fpr)


def _average_precision(calibration: Calibration, share: float) -> float:
    """On average, a positive has half of its bin above it, or all of a tie."""
    bins = calibration.bins
    tails = _tails(calibration)
    inside = -np.diff(tails)
    own = [[0.0], [1.0]] * np.minimum(inside[1], 1 / calibration.n_positives)
    is_tie = bins[:, LOWEST] == bins[:, HIGHEST]
    below = np.where(is_tie, 0.0, (inside - own) / 2)
    fpr, recall = tails[:, :-1] - below
    return float(inside[1] @ np.nan_to_num(_precision(fpr, recall, share)))


def _rates_at(calibration: Calibration, cut: float) -> np.ndarray:
    """The false-positive rate and the recall. A bin's rows are taken to be spread over it."""
    bins = calibration.bins
    (low, high) = calibration.bins[:, [LOWEST, HIGHEST]].T
    passed = np.divide(
        high - cut, high - low, out=(high > cut).astype(float), where=high > low
    ).clip(0, 1)
    sides = bins[:, [NEGATIVES, POSITIVES]]
    return passed @ sides / sides.sum(axis=0)


def has_negatives(calibration: Calibration) -> bool:
    """Whether its histogram is of positives and of rows that are known to be negative."""
    return len(calibration.bins) > 0 and calibration.is_labelled and calibration.is_measured


def report(model: FittedModel) -> dict[str, np.ndarray]:
    """A figure that the held-out rows cannot tell is NaN."""
    shares = _shares(model)
    cuts = model.cuts.tolist()
    average_precision, auc, fpr, recall = np.full((4, len(shares)), np.nan)
    for label, calibration in enumerate(model.calibrations):
        if has_negatives(calibration):
            fprs, recalls = _tails(calibration)
            average_precision[label] = _average_precision(calibration, shares[label])
            auc[label] = -np.trapezoid(recalls, fprs)
            fpr[label], recall[label] = _rates_at(calibration, cuts[label])
        elif len(calibration.bins):
            recall[label] = _rates_at(calibration, cuts[label])[1]
    if model.labels.kind == "multiclass":
        rates = model.softmax.rates
        fpr, recall = np.full((2, len(shares)), np.nan) if rates is None else rates.T.copy()
    with np.errstate(invalid="ignore"):
        f1 = 2 * shares * recall / (shares * (1 + recall) + (1 - shares) * fpr)
    figures = average_precision, auc, _precision(fpr, recall, shares), recall, f1, fpr
    return {
        "label": model.labels.names.copy(),
        "positives": np.rint(_counts(model).clip(max=2**62)).astype(np.int64),
        **dict(zip(FIGURES, figures, strict=True)),
    }


def held_out_curve(model: FittedModel, label: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Precisions, recalls and rising thresholds, as scikit-learn has them."""
    calibration = model.calibrations[label]
    if not len(calibration.bins):
        raise ValueError(
            f"Label {name_some(model.labels.names[[label]])} lacked positives or negatives in "
            "training, so it has no curve. Fit it on rows of both kinds."
        )
    fpr, recall = _tails(calibration)
    precision = _precision(fpr, recall, _shares(model)[label])
    # Far out, neighbouring cuts round to one probability.
    probabilities = calibration.probabilities(cuts_below_bins(calibration))
    thresholds, kept = np.unique(probabilities.clip(1e-300, 1 - 2**-53), return_index=True)
    precision = precision[kept] if has_negatives(calibration) else np.full(len(kept), np.nan)
    return np.append(precision, 1.0), np.append(recall[kept], 0.0), thresholds
