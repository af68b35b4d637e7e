"""The mode of the posterior: an SVM whose bias, if any, is part of its kernel.

    max  sum(a) - a'Ka/2,   0 <= a_i <= cost_i

Labels are folded into K, so t = Ka holds the margins. libsvm cannot solve this, as its free
bias adds an equality constraint.
"""

import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from fastmoc.compiled.box_qp import ascend

_MAX_ROUNDS = 2000
_STEPS_PER_ROUND = 500


@dataclass(frozen=True)
class Mode:
    """A solution of the dual: its variables, their upper bounds and the margins K alpha."""

    alpha: np.ndarray
    costs: np.ndarray
    margins: np.ndarray

    @property
    def objective(self) -> float:
        """a't/2 + sum(cost * hinge), taken from the dual, which an inexact solve moves less."""
        return float(self.alpha.sum() - self.alpha @ self.margins / 2)


def find_mode(
    gram: np.ndarray, costs: np.ndarray, start: Mode | None = None, tol: float = 1e-3
) -> Mode:
    """Solve the dual until no margin is further than `tol` from its optimality condition.

    `start` is a solution for the same `gram` and costs that are no larger.
    """
    if gram.shape != (len(costs), len(costs)):
        raise ValueError(f"{len(costs)} rows need a square Gram matrix; got shape {gram.shape}.")
    if start is None:
        alpha, slope = np.zeros(len(costs)), np.ones(len(costs))
    else:
        # The best multiple of the old solution that the new bounds allow.
        room, norm = (costs / start.costs).min(), start.alpha @ start.margins
        stretch = room if room * norm <= start.alpha.sum() else start.alpha.sum() / norm
        alpha, slope = np.minimum(stretch * start.alpha, costs), 1 - stretch * start.margins
    for _ in range(_MAX_ROUNDS):
        if ascend(gram, costs, alpha, slope, tol, _STEPS_PER_ROUND) <= tol:
            break
    else:
        warnings.warn(
            f"The SVM solver stopped with margins more than {tol:g} from optimal. Use a smaller "
            "C, or smaller sample weights, which multiply it.",
            ConvergenceWarning,
            stacklevel=2,
        )
    return Mode(alpha, costs, 1 - slope)


def mode_path(gram: np.ndarray, weights: np.ndarray, Cs: Iterable[float]) -> Iterator[Mode]:
    """Yield the mode at each of the increasing `Cs`, each started from the one before."""
    mode = None
    for C in Cs:
        mode = find_mode(gram, C * weights, mode)
        yield mode
