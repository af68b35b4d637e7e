"""Operating points: where to cut a label's margins, and the bound on its false positives."""

import math
from dataclasses import dataclass
from numbers import Real

import numpy as np

from fastmoc.compiled.scores import HIGHEST, LOWEST, NEGATIVES, POSITIVES
from fastmoc.data.checks import check_number
from fastmoc.data.errors import ParameterError, ParameterWarning, Warn, name_some
from fastmoc.model.calibration import Calibration, bend, unbend

_NAMED = ("f1", "margin")
# A cut's weight falls by a factor of e for each this many standard errors of F1 below the best.
# A whole standard error cost up to 0.009 of macro-F1.
_F1_SMOOTHING = 0.25
# A cut is worth its F1 if a positive is surely that many times as likely to pass it as a negative
# is, or else if it has that precision. Random labels then flag almost no rows, and real ones
# keep their F1.
_LEAST_LIKELIHOOD_RATIO = 2.0
_LEAST_PRECISION = 0.25
# A precision that would not survive so many more false alarms rests on a few lucky rows.
_SPARE_FALSE_ALARMS = 2
# The tail beyond the highest negative is judged from this many, or from a tenth of them all.
_TAIL_SIZE = 20
# A row on the margin must pass it, however its score is rounded.
_MARGIN = 1 - 1e-9


@dataclass(frozen=True)
class Rule:
    """At most one of the four is set. With none, the cut is at even odds."""

    threshold: str | float | None = None
    max_fpr: float | None = None
    min_recall: float | None = None
    min_precision: float | None = None

    def __post_init__(self) -> None:
        if len(self.settings) > 1:
            raise ParameterError(
                f"{' and '.join(self.settings)} contradict each other: one threshold can keep "
                "only one promise. Set one of them and leave the rest out.",
                *self.settings,
            )
        if isinstance(self.threshold, str) and self.threshold not in _NAMED:
            raise ParameterError(
                f"threshold must be None, 'f1', 'margin' or a probability, not {self.threshold!r}.",
                "threshold",
            )
        for name in self.settings:
            if name == "threshold" and isinstance(self.threshold, str):
                continue
            ends = "(]" if name == "min_recall" else "()"
            check_number(name, getattr(self, name), 0, 1, ends)

    @property
    def settings(self) -> list[str]:
        return [name for name, value in vars(self).items() if value is not None]

    def __str__(self) -> str:
        return ", ".join(f"{name}={getattr(self, name)}" for name in self.settings) or "even odds"

    def check_applies(self, kind: str, prior: float | None = None) -> None:
        settings = self.settings if prior is None else [*self.settings, "prior"]
        if kind == "multiclass" and settings:
            raise ParameterError(
                f"{settings[0]} does not apply to multiclass labels, where the likeliest class "
                "wins. To decide each class apart, make the labels multilabel, as an indicator "
                "matrix does.",
                settings[0],
                "multilabel",
            )


def false_positive_bound(calibration: Calibration, cut: float) -> float:
    """Cantelli's bound on the share of negatives at or above `cut`, whatever their distribution."""
    distance = cut - calibration.mean
    return calibration.variance / (calibration.variance + distance**2) if distance > 0 else 1.0


def _cut_below(calibration: Calibration, index: int, lean: float = 0.5) -> float:
    """A margin between a bin and the one beneath it. `lean` runs from the lower to the upper."""
    bins = calibration.bins
    nudge = 1e-9 * (np.abs(bins[:, :2]).max() or 1.0)
    low = bins[index - 1, HIGHEST] if index > 0 else bins[0, LOWEST] - 2 * nudge
    high = bins[index, LOWEST] if index < len(bins) else low + 2 * nudge
    step = min(max(lean * (high - low), nudge), high - low - nudge)
    return float(low + (step if high - low > 2 * nudge else (high - low) / 2))


def cuts_below_bins(calibration: Calibration) -> np.ndarray:
    """For each bin, a cut that it is the last to pass."""
    return np.array([_cut_below(calibration, index) for index in range(len(calibration.bins))])


def _passable(weights: np.ndarray, rate: float, observation_weight: float) -> tuple[int, bool]:
    """How many leading bins can be passed so that a new row falls in them at `rate` or less.

    The new row counts as one more observation, as in a conformal quantile. Also returns
    whether there are enough rows for that rate.
    """
    passed = weights.cumsum()
    allowed = rate * (passed[-1] + observation_weight) - observation_weight + 1e-12 * passed[-1]
    return int(passed.searchsorted(max(allowed, 0.0), "right")), bool(allowed >= 0)


def _shares_above(calibration: Calibration) -> tuple[np.ndarray, np.ndarray]:
    """The shares of all new rows that are false alarms and hits, for a cut below each bin."""
    above = calibration.bins[::-1, [NEGATIVES, POSITIVES]].cumsum(axis=0)[::-1]
    false_alarms, hits = (above / above[0] * [1 - calibration.prior, calibration.prior]).T
    return false_alarms, hits


def _cut_past(calibration: Calibration, n_passed: int) -> float:
    """The lowest cut that only the top `n_passed` bins pass."""
    return _cut_below(calibration, len(calibration.bins) - n_passed, lean=0.0)


def _cut_at_fpr(calibration: Calibration, rate: float) -> tuple[float, bool]:
    """Past the highest negative, the tail is taken to fall as a power, as heavy ones do."""
    if not calibration.is_measured:
        return calibration.mean + math.sqrt(calibration.variance * (1 / rate - 1)), True
    bins = calibration.bins[::-1]
    observation_weight = calibration.negative_observation_weight
    n_passed, is_resolved = _passable(bins[:, NEGATIVES], rate, observation_weight)
    cut = _cut_past(calibration, n_passed)
    if is_resolved:
        return cut, True
    counts = bins[:, NEGATIVES] / observation_weight
    distances = bins[:, HIGHEST] - calibration.mean
    size = min(_TAIL_SIZE, counts.sum() / 10)
    end = max(int(counts.cumsum().searchsorted(size)) + 1, n_passed + 1)
    # No distribution with this variance has a heavier tail than Cantelli's bound.
    distance = math.sqrt(calibration.variance * (1 / rate - 1))
    if end < len(bins) and distances[end] > 0:
        logs = counts[:end] @ np.log(distances[:end] / distances[end])
        power = logs / counts[:end].sum()
        rarity = 1 / (rate * (counts.sum() + 1))
        distance = min(
            distance, (cut - calibration.mean) * math.exp(min(power * math.log(rarity), 50))
        )
    return max(cut, calibration.mean + distance), False


def _cut_at_recall(calibration: Calibration, recall: float) -> tuple[float, bool]:
    """Below the lowest positive, their margins are taken to be normal."""
    bins = calibration.bins
    observation_weight = calibration.positive_observation_weight
    n_lost, is_resolved = _passable(bins[:, POSITIVES], 1 - recall, observation_weight)
    cut = _cut_below(calibration, n_lost, lean=1.0)
    n = calibration.n_positives
    if is_resolved or n < 2:
        return cut, is_resolved
    from scipy.special import stdtrit  # Slow to import.

    shares = bins[:, POSITIVES] / bins[:, POSITIVES].sum()
    margins = bins[:, :2].mean(axis=1)
    mean = shares @ margins
    spread = math.sqrt(shares @ (margins - mean) ** 2 * (n + 1) / (n - 1))
    predicted = mean - spread * stdtrit(n - 1, min(recall, 1 - 0.01 / n))
    # At worst, a positive below all the others scores as a negative does.
    n_safe = 0
    if n_lost:
        n_safe, _ = _passable(bins[:n_lost, NEGATIVES], (1 - recall) * (n + 1), 0.0)
    return min(cut, max(predicted, _cut_below(calibration, n_safe, lean=1.0))), False


def _cut_at_precision(calibration: Calibration, precision: float) -> tuple[float, bool]:
    """The lowest cut with that precision, or else one that no negative passes, and which it is."""
    false_alarms, hits = _shares_above(calibration)
    one = calibration.negative_observation_weight / calibration.bins[:, NEGATIVES].sum()
    one = one * (1 - calibration.prior) + 1e-300
    # A new false alarm is counted in, as for the other rates.
    precisions = hits / (hits + false_alarms + one)
    cautious = hits / (hits + false_alarms + _SPARE_FALSE_ALARMS * one)
    if cautious.max() < precision:
        return _cut_past(calibration, int(np.count_nonzero(false_alarms == 0))), False
    return _cut_below(calibration, int((precisions >= precision).argmax())), True


def _best_f1(calibration: Calibration) -> tuple[float, bool]:
    """Return the cut for the best F1, and whether there is one that tells the classes apart.

    A label that cannot be learnt has its best F1 where every row passes, so such cuts are left out.
    """
    prior = calibration.prior
    false_alarms, hits = _shares_above(calibration)
    recall = np.minimum(hits / prior, 1.0)
    n = calibration.n_positives
    # The lower end of Wilson's interval, at two standard errors.
    least_recall = (n * recall + 2 - 2 * np.sqrt(n * recall * (1 - recall) + 1)) / (n + 4)
    is_telling = least_recall > _LEAST_LIKELIHOOD_RATIO * false_alarms / (1 - prior)
    is_telling = (is_telling | (hits >= _LEAST_PRECISION * (hits + false_alarms))) & (hits > 0)
    # Higher cuts are safer still, even where too few positives are left to show it.
    is_telling = np.logical_or.accumulate(is_telling)
    if not is_telling.any():
        return _cut_past(calibration, 0), False
    f1 = np.where(is_telling, 2 * hits / (hits + false_alarms + prior), 0.0)
    return _smoothed_cut(calibration, f1, is_telling), True


def _smoothed_cut(calibration: Calibration, f1: np.ndarray, is_telling: np.ndarray) -> float:
    """The mean of the cuts, each weighted by how plausibly it is the best.

    F1's maximum over few positives is mostly noise, and this mean does better on new rows.
    """
    bins = calibration.bins
    error = math.sqrt((f1.max() * (1 - f1.max()) + 1e-3) / calibration.n_positives)
    plausibility = np.exp((f1 - f1.max()) / (_F1_SMOOTHING * error))
    # The cuts between two bins' middles all give about the upper bin's F1.
    weights = np.where(is_telling, plausibility, 0.0)[1:] * np.diff(bins[:, :2].mean(axis=1))
    if f1.argmax() == 0 or not weights.any():
        return _cut_below(calibration, int(f1.argmax()))
    return float(np.average((bins[:-1, HIGHEST] + bins[1:, LOWEST]) / 2, weights=weights))


def _cut_at_probability(calibration: Calibration, probability: float) -> float:
    midpoint = bend(calibration.midpoint, calibration.knee)
    odds = probability / (1 - probability)
    return unbend(midpoint + math.log(odds) / calibration.slope, calibration.knee)


def find_cut(calibration: Calibration, rule: Rule) -> tuple[float, bool]:
    """The margin above which the label is predicted, and whether the data supports the rule."""
    if len(calibration.bins) == 0:
        return calibration.midpoint, True
    if rule.max_fpr is not None:
        return _cut_at_fpr(calibration, rule.max_fpr)
    if rule.min_recall is not None:
        return _cut_at_recall(calibration, rule.min_recall)
    if rule.min_precision is not None:
        return _cut_at_precision(calibration, rule.min_precision)
    if rule.threshold == "f1":
        return _best_f1(calibration)
    if rule.threshold == "margin":
        return -_MARGIN if calibration.is_complement else _MARGIN, True
    if isinstance(rule.threshold, Real):
        return _cut_at_probability(calibration, float(rule.threshold)), True
    return calibration.midpoint + calibration.cost_shift, True


_UNSUPPORTED = {
    "threshold": (
        "Label {labels} cannot be told from the other rows, so under {asked} it will seldom be "
        "predicted. Check its labels, or give more positives."
    ),
    "min_precision": (
        "No threshold reaches {asked} for label {labels}, so it will seldom be predicted. Ask for "
        "less, or give more labelled rows (from a background: prior, and a larger sample_size)."
    ),
    "max_fpr": (
        "There are too few negatives to resolve {asked} for label {labels}, once copies and uneven "
        "weights are allowed for, so the threshold is a cautious guess beyond them. Ask for less, "
        "or give more negatives (from a background: a larger sample_size)."
    ),
    "min_recall": (
        "There are too few positives to resolve {asked} for label {labels}, once copies and uneven "
        "weights are allowed for, so the threshold is a cautious guess beyond them. Ask for less, "
        "or give more positives."
    ),
}


def find_cuts(
    calibrations: list[Calibration], rule: Rule, names: np.ndarray, warn: Warn
) -> np.ndarray:
    """Each label's cut, with one warning for all whose data cannot support the rule."""
    cuts, supported = zip(*(find_cut(each, rule) for each in calibrations), strict=True)
    if not all(supported):
        labels = name_some(names[~np.array(supported)])
        name = rule.settings[0]
        message = _UNSUPPORTED[name].format(labels=labels, asked=rule)
        warn(ParameterWarning(message, name, "sample_size"))
    return np.array(cuts)
