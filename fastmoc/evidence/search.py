"""The search of a grid of kernel widths and costs, for the pair with the most evidence."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fastmoc.evidence.gram import LazyRows, SignedKernels
from fastmoc.evidence.posterior import Mode, find_mode, laplace_log_z, mode_path

# Evidence within this share of the best is level ground, which a climb crosses: the structure
# that only a narrow kernel can see leaves all the wide ones about equal.
_LEVEL = 0.02


class Candidate(NamedTuple):
    """The positions of a gamma and of a C in their rising lists."""

    row: int
    column: int


class Trial(NamedTuple):
    """A candidate's solution, and its evidence by the Laplace value."""

    candidate: Candidate
    mode: Mode
    log_evidence: float


def best_of(trials: list[Trial]) -> Trial:
    return max(trials, key=lambda trial: trial.log_evidence)


@dataclass(frozen=True)
class Grid:
    """`constants` has what each candidate's evidence adds to its ln Z."""

    kernels: SignedKernels
    weights: np.ndarray
    gammas: np.ndarray
    Cs: np.ndarray
    constants: np.ndarray

    def try_all(self) -> list[Trial]:
        trials = []
        for row, gamma in enumerate(self.gammas):
            gram = self.kernels.gram(gamma)
            for column, mode in enumerate(mode_path(gram, self.weights, self.Cs)):
                trials.append(self._judge(Candidate(row, column), gram, mode))
        return trials

    def climb(self, start: Candidate) -> list[Trial]:
        """Go to narrower kernels and then to wider ones, each way until the evidence has fallen."""
        trials = self._climb_costs(start, None)
        first = best_of(trials)
        for rows in range(start.row + 1, len(self.gammas)), reversed(range(start.row)):
            last = first
            for row in rows:
                highest = best_of(trials).log_evidence
                if last.log_evidence < highest - _LEVEL * abs(highest):
                    break
                found = self._climb_costs(Candidate(row, last.candidate.column), last.mode)
                last = best_of(found)
                trials += found
        return sorted(trials, key=lambda trial: trial.candidate)

    def _climb_costs(self, start: Candidate, near: Mode | None) -> list[Trial]:
        """Try the costs of one gamma up to their peak. `near` is the mode of another gamma."""
        gram = self.kernels.gram(self.gammas[start.row])

        def attempt(column: int, earlier: Mode | None) -> Trial:
            mode = find_mode(gram, self.Cs[column] * self.weights, earlier)
            return self._judge(Candidate(start.row, column), gram, mode)

        if near is not None:
            near = replace(near, margins=gram.times(near.alpha))
        trials = [attempt(start.column, near)]
        for step in 1, -1:
            peak = trials[0]
            while peak is best_of(trials) and 0 <= peak.candidate.column + step < len(self.Cs):
                peak = attempt(peak.candidate.column + step, peak.mode)
                trials.append(peak)
        return trials

    def _judge(self, candidate: Candidate, gram: LazyRows, mode: Mode) -> Trial:
        return Trial(candidate, mode, laplace_log_z(gram, mode) + self.constants[candidate])
