"""`RareSVC`'s automatic C and level, from one short descent on a label's mined rows.

Its eight lanes train four costs, each on either half of the observations. So every row has a
held-out margin under each cost, and the log-loss of those margins chooses among them.
"""

import math
from dataclasses import dataclass

import numpy as np

from fastmoc.compiled import read_only
from fastmoc.compiled.scores import calibrated_loss
from fastmoc.compiled.solve import UNBOUNDED
from fastmoc.solver.dual import NEVER_HELD_OUT, Descent, Lanes
from fastmoc.solver.problem import Problem
from fastmoc.training.labels import Split

_COSTS = 0.02 * 5.0 ** np.arange(4)
# The problem is posed at this cost and level, and the lanes multiply its cost.
TRIAL_C, TRIAL_LEVEL = _COSTS[0] / 2, 0.11
# An unfinished descent makes a large cost look worse than it is. The trial goes on until the third
# cost has this gap, which takes three passes on text and more on logs. The fourth is seldom chosen.
_TOL, _MAX_PASSES = 0.02, 24
# C is chosen to a quarter of a doubling, so that rounding seldom changes it.
_CANDIDATES = _COSTS[0] * 2 ** (np.arange(29) / 4)
# A few positives measure little, so each doubling away from a usual C costs its square in nats.
# That C is this number times the root of the share of the log-loss that the margins explain.
_USUAL_C, _LEAST_EXPLAINED = 0.56, 0.01
# The rule for the level. A higher level loses precision, and a lower one gains none.
_BALANCED_LEVEL, _BALANCE, _BALANCE_SLOPE, _LEVEL_RANGE = 0.07, 0.46, 2.5, (0.04, 0.33)

# Lanes 2k and 2k + 1 have cost k, and leave out the first and the second half. The rows that are
# never held out are in both, at half their weight.
_GAINS = np.kron(_COSTS / TRIAL_C, [[0.0, 1.0], [1.0, 0.0], [0.5, 0.5]])
# This takes values at the costs to their cubic at the candidates, on a logarithmic scale.
_CUBIC = np.vander(np.log(_CANDIDATES), 4) @ np.linalg.inv(np.vander(np.log(_COSTS), 4))


@dataclass(frozen=True)
class Trial:
    """`dual` has a column for each cost, and `held_out` has a line of margins for each."""

    problem: Problem
    dual: np.ndarray
    held_out: np.ndarray

    @classmethod
    def run(cls, problem: Problem, split: Split) -> "Trial":
        """The problem must have the trial's cost and level."""
        halves = np.where(split.folds == NEVER_HELD_OUT, 2, split.observations % 2)
        lanes = Lanes(own=halves % 2, kinds=halves, gains=_GAINS)
        descent = Descent(problem.rows, problem.terms(), lanes=lanes, order=problem.order)
        tols = np.repeat([_TOL, _TOL, _TOL, UNBOUNDED], 2)
        n_passes = min(_MAX_PASSES, problem.stopping.max_iter)
        while descent.n_passes < n_passes:
            if descent.run(n_passes - descent.n_passes, problem.stopping.seed, tols):
                break

        by_half = descent.margins[:, ::2], descent.margins[:, 1::2]
        is_second = (halves == 1)[:, None]
        held_out = np.where(is_second, by_half[1], by_half[0])
        fitted = np.where(is_second, by_half[0], by_half[1])
        dual = descent.dual[:, ::2] + descent.dual[:, 1::2]
        return cls(problem, dual, np.ascontiguousarray(split.without_one(fitted.T, held_out.T)))

    def cost(self, n_observations: float, unmined_weight: float) -> float:
        """The positives count as `n_observations`. The negatives that were not mined score zero."""
        weights, n_positives = read_only(self.problem.weights), self.problem.n_positives
        losses = np.array(
            [
                calibrated_loss(margins, weights, n_positives, unmined_weight, n_observations)
                for margins in self.held_out
            ]
        )
        odds = (weights[n_positives:].sum() + unmined_weight) / weights[:n_positives].sum()
        without_margins = n_observations * (math.log1p(odds) + odds * math.log1p(1 / odds))
        usual = _USUAL_C * math.sqrt(max(1 - losses.min() / without_margins, _LEAST_EXPLAINED))
        penalised = _CUBIC @ losses + np.log2(_CANDIDATES / usual) ** 2
        return float(_CANDIDATES[penalised.argmin()])

    def level(self, C: float) -> float:
        """The level, from how hard the negatives push for each unit that the positives pull.

        In an SVM with a bias, the two are equal. Here the mean takes up whatever the mined
        negatives do not. A lower level gives them more, which sharpens the top of the ranking and
        takes longer.
        """
        n_positives = self.problem.n_positives
        pulls = np.ones(n_positives) @ self.dual[:n_positives]
        pushes = -np.ones(len(self.dual) - n_positives) @ self.dual[n_positives:]
        balance = np.interp(math.log(C), np.log(_COSTS), pushes / np.where(pulls > 0, pulls, 1.0))
        level = _BALANCED_LEVEL * math.exp(_BALANCE_SLOPE * min(balance - _BALANCE, 1.0))
        return min(max(round(level * 200) / 200, _LEVEL_RANGE[0]), _LEVEL_RANGE[1])

    def start(self, C: float) -> np.ndarray:
        """Dual variables from which to solve at that cost."""
        nearest = np.abs(np.log(_COSTS / C)).argmin()
        return self.dual[:, nearest].astype(np.float64) * min(C / _COSTS[nearest], 1.0)
