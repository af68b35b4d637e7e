"""`RareSVC`'s automatic C and level, from one short descent on a label's mined rows.

Its eight lanes train four costs, each on either half of the observations. So every row has a
held-out margin under each cost, and the log-loss of those margins chooses among them.
"""

import math
from dataclasses import dataclass

import numpy as np

from fastmoc.compiled.solve import UNBOUNDED
from fastmoc.compiled.trial import measure_costs
from fastmoc.solver.dual import Descent, Lanes
from fastmoc.solver.problem import Problem
from fastmoc.training.working_set import WorkingSet

_COSTS = 0.02 * 5.0 ** np.arange(4)
_LOG_COSTS = np.log(_COSTS)
# The problem is posed at this cost and level, and the lanes multiply its cost.
TRIAL_C = _COSTS[0] / 2
TRIAL_LEVEL = 0.11
# An unfinished descent makes a large cost look worse than it is. The trial goes on until the third
# cost has this gap, which takes three passes on text and more on logs. The fourth is seldom chosen.
_TOL = 0.02
_MAX_PASSES = 24
# C is chosen to a quarter of a doubling, so that rounding seldom changes it.
_CANDIDATES = _COSTS[0] * 2 ** (np.arange(29) / 4)
# A few positives measure little, so each doubling away from a usual C costs its square in nats.
# That C is this number times the root of the share of the log-loss that the margins explain.
_USUAL_C = 0.32
_LEAST_EXPLAINED = 0.01
# The rule for the level. A higher level loses precision, and a lower one gains none.
_BALANCED_LEVEL = 0.07
_BALANCE = 0.46
_BALANCE_SLOPE = 2.5
_LEVEL_RANGE = (0.04, 0.33)

# Lanes 2k and 2k + 1 have cost k, and leave out the first and the second half. The rows that are
# never held out are in both, at half their weight.
_GAINS = np.kron(_COSTS / TRIAL_C, [[0.0, 1.0], [1.0, 0.0], [0.5, 0.5]])
# This takes values at the costs to their cubic at the candidates, on a logarithmic scale.
_CUBIC = np.vander(np.log(_CANDIDATES), 4) @ np.linalg.inv(np.vander(_LOG_COSTS, 4))


@dataclass(frozen=True)
class Trial:
    """Each cost's held-out log-loss and balance, and the dual variables of its two lanes.

    `null_loss` is the log-loss of a model that ignores the rows.
    """

    losses: np.ndarray
    null_loss: float
    balances: np.ndarray
    dual: np.ndarray

    @classmethod
    def run(
        cls,
        problem: Problem,
        working: WorkingSet,
        is_unrivalled: np.ndarray,
        n_observed: float,
        odds: float,
    ) -> "Trial":
        """The problem must have the trial's cost and level.

        Its positives count as `n_observed` rows, and all the negatives weigh `odds` times as much.
        An unrivalled positive ranked below every negative that was mined.
        """
        halves = working.halves
        lanes = Lanes(own=halves, kinds=halves, gains=_GAINS)
        descent = Descent(problem.rows, problem.terms(), lanes=lanes, order=problem.order)
        tols = np.array([_TOL] * 6 + [UNBOUNDED] * 2)
        n_passes = min(_MAX_PASSES, problem.stopping.max_iter)
        n_left = n_passes
        while n_left > 0 and not descent.run(n_left, problem.stopping.seed, tols):
            n_left = n_passes - descent.n_passes

        losses, balances = np.empty((2, _COSTS.size))
        measure_costs(
            descent.dual,
            descent.margins,
            halves,
            working.counts,
            working.weights,
            is_unrivalled,
            odds,
            n_observed,
            losses,
            balances,
        )
        null_loss = n_observed * (math.log1p(odds) + odds * math.log1p(1 / odds))
        return cls(losses, null_loss, balances, descent.dual)

    def cost(self) -> float:
        explained = max(1 - np.minimum.reduce(self.losses) / self.null_loss, _LEAST_EXPLAINED)
        doublings = np.log2(_CANDIDATES / (_USUAL_C * math.sqrt(explained)))
        return float(_CANDIDATES[(_CUBIC @ self.losses + doublings**2).argmin()])

    def level(self, C: float) -> float:
        """The level, from how hard the negatives push for each unit that the positives pull.

        In an SVM with a bias, the two are equal. Here the mean takes up whatever the mined
        negatives do not. A lower level gives them more, which sharpens the top of the ranking and
        takes longer.
        """
        balance = np.interp(math.log(C), _LOG_COSTS, self.balances)
        level = _BALANCED_LEVEL * math.exp(_BALANCE_SLOPE * min(balance - _BALANCE, 1.0))
        return min(max(round(level * 200) / 200, _LEVEL_RANGE[0]), _LEVEL_RANGE[1])

    def start(self, C: float) -> np.ndarray:
        """Dual variables from which to solve at that cost."""
        nearest = np.abs(_LOG_COSTS - math.log(C)).argmin()
        both_halves = self.dual[:, 2 * nearest] + self.dual[:, 2 * nearest + 1]
        return np.multiply(both_halves, min(C / _COSTS[nearest], 1.0), dtype=np.float64)
