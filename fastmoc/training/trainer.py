"""The solves of a batch of labels: first on their positives, then against hard negatives."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fastmoc.background.precision import Precision
from fastmoc.parallel import map_in_order
from fastmoc.rows import Rows
from fastmoc.solvers.forms import Form, Negatives, solve, solve_with_negatives
from fastmoc.solvers.solution import Outcome, Solution
from fastmoc.solvers.whitened import Whitened
from fastmoc.training.label import Label, Reference
from fastmoc.training.mining import Mined, mine


@dataclass(frozen=True)
class Recipe:
    """The checked parameters of a fit. `by_evidence` chooses each label's C."""

    form: Form
    ridge: float
    hard_negatives: float
    prior: float | None = None
    by_evidence: bool = False


@dataclass(frozen=True)
class Attempt:
    """A label's solution. `mined` are the rows of the reference that it was solved against."""

    label: Label
    form: Form
    solution: Solution
    mined: Mined | None = None

    @property
    def cost(self) -> float:
        """The C at which the C form has this solution."""
        if self.form.C is not None:
            return self.form.C
        if self.solution.outcome is not Outcome.SOLVED:
            return np.nan
        return 2 / (self.form.nu * self.label.weights.sum() * self.solution.rho)


def _cost_by_evidence(precision: Precision, label: Label) -> float:
    # Slow to import.
    from fastmoc.evidence.moment import MAX_POSITIVES, choose_moment_cost, effective_dimension

    if len(label.rows) > MAX_POSITIVES:
        raise ValueError(
            f"C='evidence' takes at most {MAX_POSITIVES:,} distinct positives a label, and one "
            f"has {len(label.rows):,}. Leave C at None, or use MomentClassifierCV."
        )
    gram = Whitened.of(precision, label.rows).gram()
    return choose_moment_cost(gram, label.weights, max(effective_dimension(precision), 1.0)).C


@dataclass(frozen=True)
class Trainer:
    precision: Precision
    reference: Reference | None
    recipe: Recipe
    false_alarms: Rows | None = None
    n_threads: int = 1

    def solve(self, labels: list[Label], starts: Sequence[Solution | None]) -> list[Attempt]:
        jobs = list(zip(labels, starts, strict=True))
        return list(map_in_order(lambda job: self._solve(*job), jobs, self.n_threads))

    def margins(self, attempts: list[Attempt]) -> list[np.ndarray]:
        """Each attempt's margins on the reference, with NaN for its label's own members."""
        if self.reference is None:
            return [np.zeros(0)] * len(attempts)
        solutions, labels = [each.solution for each in attempts], [each.label for each in attempts]
        return self.reference.margins(self.precision, solutions, labels)

    def solve_again(self, firsts: list[Attempt], margins: list[np.ndarray]) -> list[Attempt]:
        jobs = list(zip(firsts, margins, strict=True))
        return list(map_in_order(lambda job: self._solve_again(*job), jobs, self.n_threads))

    def _solve(self, label: Label, start: Solution | None) -> Attempt:
        precision, form = self.precision, self.recipe.form
        if len(label.rows) == 0:
            constant = Solution.constant(precision, 0)
            return Attempt(label, form, replace(constant, outcome=Outcome.NO_POSITIVES))
        if self.recipe.by_evidence:
            form = replace(form, C=_cost_by_evidence(precision, label))
        if start is not None and (
            (len(start.dual), len(start.mixing)) != (len(label.rows), precision.rank + 2)
            or start.slots.max(initial=0) >= len(precision.columns)
        ):
            start = None
        return Attempt(label, form, solve(precision, label.rows, label.weights, form, start))

    def _solve_again(self, first: Attempt, margins: np.ndarray) -> Attempt:
        label, mined, groups = first.label, first.mined, []
        if len(first.solution.slots) == 0:
            return first
        if self.recipe.hard_negatives and self.reference is not None:
            mined = mine(self.precision, self.reference, margins, label, self.recipe.hard_negatives)
            groups.append(mined.negatives)
        if self.false_alarms is not None:
            groups.append(Negatives(self.false_alarms, np.ones(len(self.false_alarms)), 0.0))
        solution = solve_with_negatives(
            self.precision, label.rows, label.weights, first.form, first.solution, groups
        )
        return Attempt(label, first.form, solution, mined)
