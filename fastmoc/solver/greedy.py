"""The greedy choice of features for a problem of squared hinges, in the fit and all its folds."""

from dataclasses import replace

import numpy as np

from fastmoc.compiled import aligned
from fastmoc.compiled import greedy as loops
from fastmoc.compiled.copies import DIRECTIONS, SKETCH_SIZE, sketch_columns
from fastmoc.compiled.working_set import N_FOLDS
from fastmoc.data.matrix import Matrix
from fastmoc.solver.dual import Lanes, gap_scale, objective_at_zero
from fastmoc.solver.problem import Problem

# A step adds up to this share of the features that a lane has, and at least the second number.
# Smaller steps take longer, for the same precision.
_GROWTH = 0.5
_LEAST_STEP = 3
# Sweeps over the chosen features after each step.
_SWEEPS = 1
# A column with this cosine to a chosen one is its near-copy.
# At 0.8 distinct k-mers were passed over, and at 0.95 noisy copies got in.
_NEAR = 0.9
_LANES = (0,) * (N_FOLDS + 1)


class Greedy:
    """Chooses among the slots `pool`, over which `rows` are. Its arrays have a column a lane.

    The columns that have ever ranked near the top are `tried`. Each of those has a line of `masks`,
    which is one in the lanes that chose it, of scaled `weights`, and of `discounts`, by which its
    worth is multiplied.
    """

    def __init__(self, problem: Problem, rows: Matrix, pool: np.ndarray, lanes: Lanes) -> None:
        self.rows = rows
        self.pool = pool
        self._whitener = problem.rows.whitener.restricted(pool)
        columns = rows.minus(self._whitener.shift).to_csr().transposed()
        self._columns = replace(columns, data=columns.data.astype(np.float64, copy=False)).arrays
        self._lines = aligned((int(loops.LINES_PER_ROW) * len(rows), len(_LANES)), np.float64)
        self._sums = aligned((int(loops.N_SUMS) + self._whitener.rank, len(_LANES)), np.float64)
        # The first arguments of every compiled loop.
        self._state = (self._columns, self._whitener.arrays, self._lines, self._sums)
        self._terms = problem.terms()
        self._lanes = lanes
        self._at_zero = objective_at_zero(self._terms)
        self._roots = np.sqrt(problem.weights)

        self.tried = np.zeros(0, np.int64)
        self.masks = np.zeros((0, len(_LANES)))
        self.weights = np.zeros((0, len(_LANES)))
        self.discounts = np.zeros((0, len(_LANES)))
        self._sketches = np.zeros((0, SKETCH_SIZE), np.float32)
        self._signatures = np.zeros(0, np.uint64)

    @property
    def n_copies(self) -> int:
        """How many near-copies of its features the fit has passed over."""
        # Every other column has a discount of zero or one.
        return int(np.count_nonzero(self.discounts[:, 0] % 1))

    def dual(self, lane: int) -> np.ndarray:
        return self._lines[int(loops.RESIDUAL) :: int(loops.LINES_PER_ROW), lane]

    def margins(self, lane: int) -> np.ndarray:
        scores = self._lines[int(loops.SCORE) :: int(loops.LINES_PER_ROW), lane]
        return scores - self._sums[int(loops.OFFSET), lane]

    def refit(self, n_sweeps: int) -> np.ndarray:
        """Improve the weights. Returns a bound on each lane's relative duality gap."""
        totals = np.empty((2, len(_LANES)))
        losses = (self._terms, self._lanes.kinds, self._lanes.gains)
        chosen = (self.tried, self.masks, self.weights)
        loops.refit(*self._state, *losses, *chosen, n_sweeps, totals, _LANES)
        gaps, objectives = totals / 2
        return gaps / np.maximum(gap_scale(objectives, objectives - gaps, self._at_zero), 1e-300)

    def choose(self, size: int) -> None:
        """Add features until every lane has that many, or no other would lower its objective."""
        worth = np.empty((len(self.pool), len(_LANES)))
        while True:
            self.refit(_SWEEPS)
            counts = self.masks.sum(axis=0)
            room = np.minimum(np.maximum(_GROWTH * counts, _LEAST_STEP), size - counts)
            if not room.any():
                return
            loops.find_worth(*self._state, worth, _LANES)
            worth[self.tried] *= self.discounts
            room[worth.max(axis=0) <= 0] = 0
            if not room.any():
                return
            self._offer(worth.T.copy(), room.astype(np.int64))

    def _offer(self, worth: np.ndarray, room: np.ndarray) -> None:
        """Offer each lane twice as many columns as it has room for, the worthiest first."""
        count = min(2 * int(room.max()), worth.shape[1])
        best = np.argpartition(worth, -count, axis=1)[:, -count:]
        best_worth = np.take_along_axis(worth, best, axis=1)
        best = np.take_along_axis(best, np.lexsort((best, -best_worth)), axis=1)
        self._try(np.setdiff1d(best, self.tried))

        # The loop knows a column by its place in `tried`.
        order = self.tried.argsort()
        offers = order[self.tried.searchsorted(best, sorter=order)]
        floors = best_worth.min(axis=1) / 2
        loops.admit(
            *self._state,
            self.tried,
            self.masks,
            self.weights,
            self.discounts,
            self._sketches,
            self._signatures,
            _NEAR,
            offers,
            floors,
            room,
            _LANES,
        )

    def _try(self, new: np.ndarray) -> None:
        """Add those columns to `tried`, as yet chosen by no lane."""
        scale, mean, _, _ = self._whitener.arrays
        sketches = np.empty((len(new), SKETCH_SIZE), np.float32)
        signatures = np.empty(len(new), np.uint64)
        sketch_columns(
            self._columns, new, scale, mean, self._roots, DIRECTIONS, sketches, signatures
        )

        shape = (len(new), len(_LANES))
        self.tried = np.concatenate([self.tried, new])
        self.masks = np.concatenate([self.masks, np.zeros(shape)])
        self.weights = np.concatenate([self.weights, np.zeros(shape)])
        self.discounts = np.concatenate([self.discounts, np.ones(shape)])
        self._sketches = np.concatenate([self._sketches, sketches])
        self._signatures = np.concatenate([self._signatures, signatures])
