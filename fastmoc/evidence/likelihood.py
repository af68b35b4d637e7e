"""The hinge loss as a likelihood: k(C) exp(-C h(t)), with h(t) = max(0, 1 - t)."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import erfcx, log_expit, log_ndtr

_MIN_VARIANCE = 1e-30


def hinge(margin: ArrayLike) -> np.ndarray:
    """h(t)."""
    return np.maximum(0.0, 1.0 - np.asarray(margin))


def log_label_constant(C: float) -> float:
    """ln k(C), the largest constant that keeps the two labels' probabilities within 1."""
    return float(log_expit(2 * C))


def log_acceptance_parts(
    mean: ArrayLike, variance: ArrayLike, C: ArrayLike
) -> tuple[np.ndarray, np.ndarray]:
    """The logarithms of what t > 1 and t < 1 add to E exp(-C h(t)), for normal t."""
    spread = np.sqrt(np.maximum(variance, _MIN_VARIANCE))
    z, tilt = (np.asarray(mean) - 1) / spread, np.asarray(C) * spread
    shifted = z + tilt
    # Two forms of one quantity. Each subtracts huge numbers where the other does not.
    inside = np.where(
        shifted > 0,
        np.log(erfcx(np.abs(shifted) / np.sqrt(2)) / 2) - z**2 / 2,
        tilt * (z + tilt / 2) + log_ndtr(-shifted),
    )
    return log_ndtr(z), inside


def log_acceptance(mean: ArrayLike, variance: ArrayLike, C: ArrayLike) -> np.ndarray:
    """ln g = ln E exp(-C h(t)), for t normal with this mean and variance."""
    return np.logaddexp(*log_acceptance_parts(mean, variance, C))


def label_log_odds(score: ArrayLike, C: float) -> np.ndarray:
    """ln q(+1)/q(-1), where q(y) = k(C) exp(-C h(y score))."""
    return C * (hinge(np.negative(score)) - hinge(score))


def log_labelled(score: ArrayLike, C: float) -> np.ndarray:
    """ln(q(+1) + q(-1)): the chance of a label, as opposed to "I don't know"."""
    size = np.abs(score)
    loss = hinge(size)
    return log_label_constant(C) - C * loss + np.log1p(np.exp(-C * (1 + size - loss)))
