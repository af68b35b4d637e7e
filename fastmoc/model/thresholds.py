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
_F1_SMOOTHING = 0.25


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
            if not (name == "threshold" and isinstance(self.threshold, str)):
                check_number(
                    name, getattr(self, name), 0, 1, "(]" if name == "min_recall" else "()"
                )

    @property
    def settings(self) -> list[str]:
        return [name for name, value in vars(self).items() if value is not None]

    def check_applies(self, kind: str, prior: float | None = None) -> None:
        settings = self.settings + ["prior"] * (prior is not None)
        if kind == "multiclass" and settings:
            raise ParameterError(
                f"{settings[0]} does not apply to multiclass labels, where the likeliest class "
                "wins. To decide each class apart, give them as an indicator matrix (multilabel).",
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


def _passable(weights: np.ndarray, rate: float, resolution: float) -> tuple[int, bool]:
    """How many leading bins can be passed so that a new row falls in them at `rate` or less.

    The new row counts as one more observation, as in a conformal quantile. Also returns
    whether there are enough rows for that rate.
    """
    passed = weights.cumsum()
    allowed = rate * (passed[-1] + resolution) - resolution + 1e-12 * passed[-1]
    return int(passed.searchsorted(max(allowed, 0.0), "right")), bool(allowed >= 0)


def _shares_above(calibration: Calibration) -> tuple[np.ndarray, np.ndarray]:
    """The shares of all new rows that are false alarms and hits, for a cut below each bin."""
    above = calibration.bins[::-1, [NEGATIVES, POSITIVES]].cumsum(axis=0)[::-1]
    false_alarms, hits = (above / above[0] * [1 - calibration.prior, calibration.prior]).T
    return false_alarms, hits


def _cut_at_precision(calibration: Calibration, precision: float) -> tuple[float, bool]:
    """The lowest cut with that precision, or else the most precise one, and which it is."""
    false_alarms, hits = _shares_above(calibration)
    one = calibration.negative_resolution / calibration.bins[:, NEGATIVES].sum()
    one = one * (1 - calibration.prior) + 1e-300
    # A new false alarm is counted in, as for the other rates. A precision that would not survive a
    # second one rests on a few lucky rows, and is not taken as reached.
    precisions, cautious = (hits / (hits + false_alarms + count * one) for count in (1, 2))
    is_reached = bool(cautious.max() >= precision)
    best = (precisions >= precision if is_reached else cautious).argmax()
    return _cut_below(calibration, int(best)), is_reached


def _best_f1(calibration: Calibration) -> float:
    """The mean of the cuts, each weighted by how plausibly it is the best.

    F1's maximum over few positives is mostly noise, and this mean does better on new rows.
    """
    bins, prior = calibration.bins, calibration.prior
    false_alarms, hits = _shares_above(calibration)
    f1 = 2 * hits / (hits + false_alarms + prior)
    best = _cut_below(calibration, int(f1.argmax()))
    error = math.sqrt((f1.max() * (1 - f1.max()) + 1e-3) / calibration.n_positives)
    low, high = bins[:-1, HIGHEST], bins[1:, LOWEST]
    # The cuts between two bins' middles all give about the upper bin's F1.
    weights = np.exp((f1[1:] - f1.max()) / (_F1_SMOOTHING * error)) * np.diff(
        bins[:, :2].mean(axis=1)
    )
    if f1.argmax() == 0 or not weights.any():
        return best
    return float(np.average((low + high) / 2, weights=weights))


def _cut_at_probability(calibration: Calibration, probability: float) -> float:
    midpoint = bend(calibration.midpoint, calibration.knee)
    return unbend(
        midpoint + math.log(probability / (1 - probability)) / calibration.slope, calibration.knee
    )


def find_cut(calibration: Calibration, rule: Rule) -> tuple[float, bool]:
    """The margin above which the label is predicted, and whether the data resolves the rule."""
    bins = calibration.bins
    if len(bins) == 0 or not rule.settings:
        return calibration.midpoint, True
    if rule.max_fpr is not None and not calibration.is_measured:
        return calibration.mean + math.sqrt(calibration.variance * (1 / rule.max_fpr - 1)), True
    if rule.max_fpr is not None:
        count, resolved = _passable(
            bins[::-1, NEGATIVES], rule.max_fpr, calibration.negative_resolution
        )
        return _cut_below(calibration, len(bins) - count, lean=0.0), resolved
    if rule.min_recall is not None:
        count, resolved = _passable(
            bins[:, POSITIVES], 1 - rule.min_recall, calibration.positive_resolution
        )
        return _cut_below(calibration, count, lean=1.0), resolved
    if rule.min_precision is not None:
        return _cut_at_precision(calibration, rule.min_precision)
    if rule.threshold == "f1":
        return _best_f1(calibration), True
    if isinstance(rule.threshold, Real):
        return _cut_at_probability(calibration, float(rule.threshold)), True
    return 1.0, True  # The positives' margin.


def find_cuts(
    calibrations: list[Calibration], rule: Rule, names: np.ndarray, warn: Warn
) -> np.ndarray:
    """Each label's cut, with one warning for all whose data cannot resolve the rule."""
    cuts, resolved = zip(*(find_cut(each, rule) for each in calibrations), strict=True)
    if not all(resolved):
        name, labels = rule.settings[0], name_some(names[~np.array(resolved)])
        asked, side = (
            f"{name}={getattr(rule, name)}",
            "positives" if rule.min_recall else "negatives",
        )
        if rule.min_precision:
            message = (
                f"No threshold reaches {asked} for label {labels}, so the most precise one is "
                "used. Ask for less, or give more labelled rows (from a background: a larger "
                "sample_size)."
            )
        else:
            message = (
                f"There are too few {side} to resolve {asked} for label {labels}, once copies and "
                "uneven weights are allowed for. The threshold lies past all of them, and may "
                f"still miss that rate. Ask for less, or give more {side}"
            ) + ("." if rule.min_recall else " (from a background: a larger sample_size).")
        warn(ParameterWarning(message, name, "sample_size"))
    return np.array(cuts)
