"""Data drawn from the two models whose evidence is computed.

Both models draw a function theta from a Gaussian process and rows from a base distribution,
and start again if any row is rejected. Taken literally that almost never ends. What survives
is theta with density prior * N(theta)^n, where N is the chance that one row is kept, and then
independent rows in proportion to their chance. The samplers draw those two things.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit, softmax
from sklearn.utils import check_array

from fastmoc.data.checks import as_seed, check_number
from fastmoc.evidence.posterior import hinge, label_log_odds, log_labelled, prior_factor
from fastmoc.evidence.rbf import rbf, squared_distances

MAX_POOL_ROWS = 5000


@dataclass(frozen=True)
class Draw:
    """Rows `X`, their labels `y` (all 1 for one class), and the function's values `theta`."""

    X: np.ndarray
    y: np.ndarray
    theta: np.ndarray


def _checked_pool(pool: ArrayLike, n_samples: int, n_steps: int, **scales: float) -> np.ndarray:
    check_number("n_samples", n_samples, 1, 10**7, "[]", whole=True)
    check_number("n_steps", n_steps, 1, 10**6, "[]", whole=True)
    for name, value in scales.items():
        check_number(name, value, 0, ends="()")
    rows = check_array(pool, dtype=np.float64, input_name="pool")
    if rows.shape[0] > MAX_POOL_ROWS:
        raise ValueError(
            f"The pool may have at most {MAX_POOL_ROWS:,} rows; got {rows.shape[0]:,}. "
            "Pass a sample of it."
        )
    return rows


def _draw_accepted(
    kernel: np.ndarray,
    log_kept: Callable[[np.ndarray], np.ndarray],
    n_samples: int,
    n_steps: int,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """The indices of the surviving rows, and theta at them, by elliptical slice sampling."""

    def log_survival(theta: np.ndarray) -> float:
        values = log_kept(theta)
        return n_samples * (values.max() + np.log(np.exp(values - values.max()).mean()))

    factor = prior_factor(kernel)
    theta = factor @ rng.standard_normal(factor.shape[1])
    for _ in range(n_steps):
        other = factor @ rng.standard_normal(factor.shape[1])
        level = log_survival(theta) - rng.exponential()
        angle = rng.uniform(0, 2 * np.pi)
        low = angle - 2 * np.pi
        high = angle
        while True:
            proposal = theta * np.cos(angle) + other * np.sin(angle)
            if not log_survival(proposal) < level:
                break
            # Shrink the bracket towards the angle zero, which is theta itself.
            if angle < 0:
                low = angle
            else:
                high = angle
            angle = rng.uniform(low, high)
        theta = proposal
    rows = rng.choice(len(theta), n_samples, p=softmax(log_kept(theta)))
    return rows, theta[rows]


def sample_two_class(
    pool: ArrayLike,
    n_samples: int,
    *,
    gamma: float,
    C: float,
    n_steps: int = 500,
    random_state: int | np.random.RandomState | None = 0,
) -> Draw:
    """Draw labelled rows from the model behind `EvidenceSVC`, given that none is "I don't know".

    Parameters
    ----------
    pool : array-like of shape (n_rows, n_features)
        At most 5,000 rows, which stand for the base distribution. They are drawn with replacement.
    n_samples : int
        How many rows to draw.
    gamma : float
        The prior's covariance is exp(-gamma |x - x'|^2) + 1.
    C : float
        Label y has probability k(C) exp(-C max(0, 1 - y theta)).
    n_steps : int, default=500
        The length of the Markov chain that draws theta.
    random_state : int, RandomState or None, default=0
        The seed.

    Returns
    -------
    Draw
        `X`, labels `y` of 1 and -1, and `theta`. From about C = 2, one class tends to be
        absent.

    Examples
    --------
    >>> import numpy as np
    >>> from fastmoc.evidence import sample_two_class
    >>> pool = np.random.default_rng(0).normal(size=(200, 2))
    >>> draw = sample_two_class(pool, 50, gamma=1.0, C=1.0)
    >>> draw.X.shape, draw.y.shape
    ((50, 2), (50,))
    """
    X = _checked_pool(pool, n_samples, n_steps, gamma=gamma, C=C)
    rng = np.random.default_rng(as_seed(random_state))
    kernel = rbf(squared_distances(X - X.mean(axis=0)), gamma) + 1
    rows, theta = _draw_accepted(kernel, lambda t: log_labelled(t, C), n_samples, n_steps, rng)
    y = np.where(rng.random(n_samples) < expit(label_log_odds(theta, C)), 1, -1)
    return Draw(X[rows], y, theta)


def sample_one_class(
    pool: ArrayLike,
    n_samples: int,
    *,
    gamma: float,
    C: float,
    amplitude: float = 1.0,
    n_steps: int = 500,
    random_state: int | np.random.RandomState | None = 0,
) -> Draw:
    """Draw rows from the model behind `EvidenceOneClassSVM`, given that all are accepted.

    Parameters
    ----------
    pool : array-like of shape (n_rows, n_features)
        At most 5,000 rows, which stand for the base distribution. They are drawn with replacement.
    n_samples : int
        How many rows to draw.
    gamma : float
        The prior's covariance is amplitude * exp(-gamma |x - x'|^2).
    C : float
        A row is accepted with probability exp(-C max(0, 1 - theta)).
    amplitude : float, default=1.0
        The prior's variance. The smaller it is, the less of the pool is accepted.
    n_steps : int, default=500
        The length of the Markov chain that draws theta.
    random_state : int, RandomState or None, default=0
        The seed.

    Returns
    -------
    Draw
        `X`, labels `y` that are all 1, and `theta`.

    Examples
    --------
    >>> import numpy as np
    >>> from fastmoc.evidence import sample_one_class
    >>> pool = np.random.default_rng(0).normal(size=(200, 2))
    >>> sample_one_class(pool, 50, gamma=1.0, C=4.0, amplitude=0.02).X.shape
    (50, 2)
    """
    X = _checked_pool(pool, n_samples, n_steps, gamma=gamma, C=C, amplitude=amplitude)
    rng = np.random.default_rng(as_seed(random_state))
    kernel = amplitude * rbf(squared_distances(X - X.mean(axis=0)), gamma)
    rows, theta = _draw_accepted(kernel, lambda t: -C * hinge(t), n_samples, n_steps, rng)
    return Draw(X[rows], np.ones(n_samples, dtype=int), theta)
