"""The probabilities of competing classes: a softmax, fitted to the rows' held-out margins.

With t_k the log-odds of class k against all the others, its logit is exp(u + d_k) t_k + b_k. All
classes share u. Each one's own d_k and b_k are held near zero, so that a class with few rows in the
sample keeps what its own calibration found.

Where classes overlap, a row can be far inside two of them, and which margin is larger says little.
So a fitted saturation s flattens high logits: z becomes z - s log(1 + exp(z)). At 0 that is a plain
softmax, and at 1 it normalises each class's sigmoid.

A row of no class moves few of the logits, so they are less dispersed than those of real rows. Below
the dispersion that nearly all rows reach, its probabilities fade towards equal ones.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fastmoc.compiled.scores import softmax_loss
from fastmoc.model.calibration import Calibration, Scored

# The standard deviations of the normal priors of u, of each d and of each b.
_COMMON_SPREAD = 0.5
_DEVIATION_SPREAD = 0.3
_BIAS_SPREAD = 0.3
_SATURATION_SPREAD = 0.5
# Those of d and b are halved for a class with this many rows, and shrink further with fewer.
_ROWS_FOR_FREEDOM = 200
# A class that is added later was learnt otherwise than its rivals, so its bias is left freer.
_NEWCOMER_SPREAD = 4.0
# Slopes turn about the log-odds at which classes typically compete.
_PIVOT = -2.0
# A row lists this many of its likeliest classes.
_MAX_RIVALS = 32
# Small classes are sampled more densely, so a row may count as this many on average.
_ROWS_STOOD_FOR = 8
# This share of the rows fades, by this power of their dispersion. So many rows measure it.
_FADING_SHARE = 0.1
FADING_POWER = 4
_DISPERSION_ROWS = 512
# With few classes, a low dispersion is mostly a close contest. At this many, the share is halved.
_FEW_CLASSES = 10
# The fit ends within about this many standard errors of its optimum.
_TOL = 0.2


@dataclass(frozen=True)
class Softmax:
    """What the classes share. The defaults normalise each class's sigmoid.

    `rates` has each class's false-positive rate and recall, among the held-out rows.
    """

    saturation: float = 1.0
    least_dispersion: float = 0.0
    rates: np.ndarray | None = None

    def saturate(self, logits: np.ndarray) -> np.ndarray:
        # Written so that at 1 a high logit is not subtracted from itself.
        return (1 - self.saturation) * logits - self.saturation * np.logaddexp(0.0, -logits)

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        from scipy.special import softmax  # Slow to import.

        saturated = self.saturate(logits)
        if self.least_dispersion:
            dispersion = np.minimum(logits.std(axis=1, keepdims=True), self.least_dispersion)
            saturated *= (dispersion / self.least_dispersion) ** FADING_POWER
        return softmax(saturated, axis=1)


class Contest(NamedTuple):
    """For each class, the weight of its rows, of those that it won, and of others that it won."""

    totals: np.ndarray
    hits: np.ndarray
    false_alarms: np.ndarray

    @classmethod
    def of(
        cls, own_classes: np.ndarray, winners: np.ndarray, weights: np.ndarray, n_classes: int
    ) -> "Contest":
        is_right = winners == own_classes
        return cls(
            totals=np.bincount(own_classes, weights, n_classes),
            hits=np.bincount(winners[is_right], weights[is_right], n_classes),
            false_alarms=np.bincount(winners[~is_right], weights[~is_right], n_classes),
        )

    @classmethod
    def at_rates(cls, rates: np.ndarray, totals: np.ndarray) -> "Contest":
        """The one that gives those `rates`. A class whose recall is unknown has no rows in it."""
        fpr, recall = rates.T
        totals = np.where(np.isnan(recall), 0.0, totals)
        false_alarms = np.nan_to_num(fpr) * (totals.sum() - totals)
        return cls(totals, np.nan_to_num(recall) * totals, false_alarms)

    def joined(self, other: "Contest") -> "Contest":
        return Contest(*map(np.add, self, other))

    def rates(self) -> np.ndarray:
        """Each class's false-positive rate and recall."""
        others = self.totals.sum() - self.totals
        with np.errstate(invalid="ignore"):
            return np.column_stack([self.false_alarms / others, self.hits / self.totals])


class _Tables(NamedTuple):
    """Each row's log-odds and their classes, with its own first, and the offset of its pool."""

    odds: np.ndarray
    classes: np.ndarray
    offsets: np.ndarray


class Rivals:
    """Some rows' log-odds for their likeliest classes, gathered a class at a time.

    A row's other classes are pooled as one more. Their sum of odds is kept, and their mean log-odds
    as weighted by the odds, which says how that sum follows the common slope.
    """

    def __init__(self, own_classes: np.ndarray, weights: np.ndarray) -> None:
        self._own_classes = own_classes
        self.weights = weights
        n_rows = len(weights)
        self._odds = np.zeros((n_rows, 0))
        self._classes = np.zeros((n_rows, 0), np.uint32)
        self._pooled = np.zeros((2, n_rows))
        self._waiting: dict[int, np.ndarray] = {}
        self._few = slice(None, None, max(n_rows // _DISPERSION_ROWS, 1))
        self._odds_of_few: dict[int, np.ndarray] = {}

    def add(self, number: int, margins: np.ndarray, calibration: Calibration) -> None:
        """`calibration` must be straight."""
        self._waiting[number] = calibration.slope * (margins - calibration.midpoint) - _PIVOT
        self._odds_of_few[number] = self._waiting[number][self._few].astype(np.float32)
        if len(self._waiting) == 3 * _MAX_RIVALS:
            self._keep_likeliest()

    def least_dispersion(self, slopes: np.ndarray, biases: np.ndarray) -> float:
        """The standard deviation of a row's logits, at the quantile below which they fade."""
        numbers = sorted(self._odds_of_few)
        weights = self.weights[self._few]
        logits = np.array([self._odds_of_few[k] * slopes[k] + biases[k] for k in numbers])
        dispersions = logits.std(axis=0)
        order = dispersions.argsort()
        share = _FADING_SHARE * len(numbers) / (len(numbers) + _FEW_CLASSES)
        place = weights[order].cumsum().searchsorted(share * weights.sum())
        return float(dispersions[order[place]])

    def rates(self, winners: np.ndarray, class_weights: np.ndarray) -> np.ndarray:
        """Each class's false-positive rate and recall, where the rows go to those classes."""
        own = self._own_classes
        return Contest.of(
            own, winners, self.weights / class_weights[own], len(class_weights)
        ).rates()

    def _keep_likeliest(self) -> None:
        numbers = np.tile(np.fromiter(self._waiting, np.uint32), (len(self.weights), 1))
        new = np.array(list(self._waiting.values())).reshape(numbers.shape[::-1]).T
        odds = np.c_[self._odds, new]
        classes = np.c_[self._classes, numbers]
        if odds.shape[1] > _MAX_RIVALS:
            top, rest = np.hsplit(np.argpartition(-odds, _MAX_RIVALS), [_MAX_RIVALS])
            others = np.take_along_axis(odds, rest, 1).clip(-50, 50)
            # Sums of whole multiples of this step are exact, so the classes may come in any order.
            terms = np.round(np.exp(others) * 2**24)
            self._pooled += terms.sum(axis=1), np.round(terms * others).sum(axis=1)
            odds = np.take_along_axis(odds, top, 1)
            classes = np.take_along_axis(classes, top, 1)
        self._odds = odds
        self._classes = classes
        self._waiting = {}

    def tables(self, n_classes: int) -> _Tables:
        self._keep_likeliest()
        total = np.maximum(self._pooled[0], 1e-6)
        mean = self._pooled[1] / total
        odds = np.c_[self._odds, mean]
        classes = np.c_[self._classes, np.full(len(mean), n_classes, np.uint32)]
        is_own = classes == self._own_classes[:, None]
        is_own[:, -1] = ~is_own.any(axis=1)
        order = np.where(is_own, -1, classes.astype(np.int64)).argsort()
        offsets = np.log(total / 2**24) - mean
        odds = np.take_along_axis(odds, order, 1)
        return _Tables(odds, np.take_along_axis(classes, order, 1), offsets)


def _with_logit(calibration: Calibration, slope: float, bias: float) -> Calibration:
    """With the log-odds t turned into slope * (t - pivot) + pivot + bias."""
    midpoint = calibration.midpoint + (_PIVOT - (_PIVOT + bias) / slope) / calibration.slope
    return replace(calibration, slope=calibration.slope * slope, midpoint=midpoint)


class _Shape(NamedTuple):
    """Each class's slope and bias, with the pool's last, and the saturation."""

    slopes: np.ndarray
    biases: np.ndarray
    saturation: float


def compete(
    calibrations: list[Calibration],
    rivals: Rivals,
    earlier: Softmax | None = None,
    n_rows: float = np.inf,
) -> tuple[list[Calibration], Softmax]:
    """The classes' calibrations, with their logits as their log-odds, and what they share.

    If the log-odds are those of an `earlier` softmax, it moves as far as `n_rows` justify.
    """
    tables = rivals.tables(len(calibrations))
    # The weights must claim no more observations than there are.
    n_positives = sum(each.n_positives for each in calibrations)
    n_observed = min(n_positives, _ROWS_STOOD_FOR * len(rivals.weights), n_rows)
    weights = rivals.weights * (n_observed / (rivals.weights.sum() or 1.0))
    trust = 1.0 if earlier is None else n_rows / (n_rows + _DISPERSION_ROWS)
    usual_saturation = 0.0 if earlier is None else earlier.saturation
    shape = _fit_shape(tables, weights, n_observed, len(calibrations) + 1, usual_saturation, trust)

    # The rows' winners give each class's rates.
    classes = tables.classes
    logits = tables.odds * shape.slopes[classes] + shape.biases[classes]
    logits[classes == len(calibrations)] = -np.inf
    winners = classes[np.arange(len(classes)), logits.argmax(axis=1)]
    rates = rivals.rates(winners, np.array([each.positive_weight for each in calibrations]))

    dispersion = rivals.least_dispersion(shape.slopes, shape.biases)
    if earlier is not None:
        dispersion = trust * dispersion + (1 - trust) * earlier.least_dispersion
    slopes = shape.slopes[:-1].tolist()
    biases = shape.biases[:-1].tolist()
    competing = list(map(_with_logit, calibrations, slopes, biases))
    return competing, Softmax(shape.saturation, dispersion, rates)


def _fit_shape(
    tables: _Tables,
    weights: np.ndarray,
    n_observed: float,
    n_classes: int,
    usual_saturation: float,
    trust: float,
) -> _Shape:
    """The most probable shape. `trust` narrows the priors of what all classes share."""
    from scipy.optimize import minimize  # Slow to import.

    counts = np.bincount(tables.classes[:, 0], weights, n_classes)
    freedom = counts / (counts + _ROWS_FOR_FREEDOM)
    freedom[-1] = 0.0  # The pool has none.
    spreads = np.r_[
        trust * _SATURATION_SPREAD,
        trust * _COMMON_SPREAD,
        _DEVIATION_SPREAD * freedom,
        _BIAS_SPREAD * freedom,
    ]

    # The variables are in units in which the objective curves about equally in every direction.
    counts = np.minimum(counts, n_observed - counts)
    shrinkage = 1 / (1 + np.r_[counts.sum() / 8, counts.sum(), counts, counts / 4] * spreads**2)
    units = spreads * np.sqrt(shrinkage)

    def unpack(x: np.ndarray) -> _Shape:
        [saturation], common, deviations, biases = np.split(units * x, [1, 2, 2 + n_classes])
        slopes = np.exp((common + deviations).clip(-30, 30))
        return _Shape(slopes, biases, float(np.clip(usual_saturation + saturation, 0.0, 1.0)))

    def objective(x: np.ndarray) -> tuple[float, np.ndarray]:
        slopes, biases, saturation = unpack(x)
        gradient = np.zeros((3, n_classes))
        odds, classes, offsets = tables
        loss = softmax_loss(
            odds, classes, weights, offsets, slopes, biases + _PIVOT, saturation, gradient
        )
        by_slopes, by_biases, by_saturation = gradient
        by_slopes *= slopes
        by_x = units * np.r_[by_saturation.sum(), by_slopes.sum(), by_slopes, by_biases]
        return loss + shrinkage @ x**2 / 2, by_x + shrinkage * x

    options = {"gtol": _TOL, "ftol": 0.0, "maxiter": 200}
    of_saturation = -usual_saturation / units[0], (1 - usual_saturation) / units[0]
    bounds = [of_saturation] + [(None, None)] * (len(units) - 1)
    start = np.zeros(len(units))
    found = minimize(objective, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
    return unpack(found.x)


def with_earlier_logit(new: Calibration, earlier: Calibration) -> Calibration:
    """A class's new calibration, changed as the softmax had changed its earlier one."""
    new = new.without_knee()
    plain = earlier.against_the_rest()
    slope = new.slope * earlier.slope / plain.slope
    bias = earlier.slope * (plain.midpoint - earlier.midpoint)
    return replace(new, slope=slope, midpoint=new.midpoint - bias / slope)


def join(
    calibration: Calibration,
    negatives: Scored,
    positives: Scored,
    rival_logits: np.ndarray,
    softmax: Softmax,
) -> Calibration:
    """A new class's calibration, against the other classes, which do not move.

    `rival_logits` is the log-sum of their saturated logits, for the negatives and then positives.
    """
    from scipy.optimize import minimize  # Slow to import.

    n = calibration.n_positives
    prior = calibration.prior
    of_negatives = negatives.weights * (n * (1 - prior) / prior / negatives.weights.sum())
    of_positives = positives.weights * (n / positives.weights.sum())
    weights = np.concatenate([of_negatives, of_positives])
    signs = np.repeat([-1.0, 1.0], [len(of_negatives), len(of_positives)])
    margins = np.concatenate([negatives.margins, positives.margins])
    odds = calibration.slope * (margins - calibration.midpoint) - _PIVOT
    spreads = np.array([_COMMON_SPREAD, _NEWCOMER_SPREAD])

    def objective(x: np.ndarray) -> float:
        log_slope, bias = x * spreads
        logits = np.exp(min(log_slope, 30)) * odds + _PIVOT + bias
        leads = signs * (softmax.saturate(logits) - rival_logits)
        return weights @ np.logaddexp(0.0, -leads) + x @ x / 2

    log_slope, bias = minimize(objective, np.zeros(2), tol=0.01).x * spreads
    return _with_logit(calibration, float(np.exp(log_slope)), float(bias))
