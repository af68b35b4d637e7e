"""The moment model's two stages: a solve on the positives, and one more against hard negatives.

    C form    min  w'Sw + C Σ s_i max(0, 1 - z_i'w) + η‖w‖₁
    ν form    min  ½ w'Sw - ρ + 1/(ν n₊) Σ s_i max(0, ρ - z_i'w) + η‖w‖₁,  then w ← w/ρ

The hard negatives are the top `hard_negatives` x n₊ rows of the reference. They are asked to fall
to the level of the next one, so one number sets both how many there are and how hard they push.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from fastmoc.background.whitener import Whitener
from fastmoc.data.errors import ParameterError
from fastmoc.data.matrix import CsrRows, find_distinct
from fastmoc.solver.losses import Hinge, Loss, NuHinge, SquaredHinge
from fastmoc.solver.problem import LabelProblem
from fastmoc.solver.solution import Outcome, Solution
from fastmoc.solver.whitened import Whitened
from fastmoc.training.params import MomentParams
from fastmoc.training.trainer import Label, LabelFit, Reference, Trainer

# The range of the hard negatives' level. The negatives' mean is at 0, the positives' margin at 1.
_LEVELS = (0.03, 0.7)
# The top rows that an index finds for calibration: so many for each positive, and at least so many.
_SHORTLIST_PER_POSITIVE, _MIN_SHORTLIST = 8, 200


def fit_moment_labels(
    trainer: Trainer[MomentParams], numbers: list[int], starts: list[Solution] | None
) -> Iterator[tuple[LabelFit, np.ndarray]]:
    """The fits of a batch of labels, each with its margins on the reference."""
    params, labels = trainer.params, list(map(trainer.label, numbers))
    is_warm = starts is not None and len(starts) == len(trainer.data.targets.members)
    warm = [starts[number] if starts and is_warm else None for number in numbers]
    if params.hard_negatives and trainer.reference is None:
        raise ParameterError(
            "hard_negatives needs rows to search, and this background kept none. Pass negatives "
            "in X and y, or build the background with a sample.",
            "hard_negatives",
        )
    fits = solve_positives(trainer, params, labels, warm)
    if params.hard_negatives or trainer.data.false_alarms is not None:
        fits = solve_against_negatives(trainer, params, fits, trainer.margins(fits))
    if trainer.index is None or params.hard_negatives:
        yield from zip(fits, trainer.margins(fits), strict=True)
        return
    for fit in fits:
        positives = trainer.data.targets.members[fit.label.number]
        size = max(_SHORTLIST_PER_POSITIVE * len(positives), _MIN_SHORTLIST)
        shortlist, margins = trainer.index.checked_search(fit.solution, positives, size)
        yield replace(fit, shortlist=shortlist), margins


def solve_positives(
    trainer: Trainer, params: MomentParams, labels: list[Label], starts: list[Solution | None]
) -> list[LabelFit]:
    """The first stage. A start that was for another number of rows is ignored."""
    whitener = trainer.whitener

    def solve(label: Label, start: Solution | None) -> LabelFit:
        C = _cost_by_evidence(whitener, label) if isinstance(params.C, str) else params.C
        problem = LabelProblem(
            whitener=whitener,
            rows=label.rows,
            weights=label.weights,
            loss=NuHinge(params.nu) if C is None else NuHinge(0) if np.inf == C else Hinge(C / 2),
            l1=params.l1 if C is None else params.l1 / 2,
            n_nonzero=params.n_nonzero,
            stopping=params.stopping,
            projected=trainer.projections(label.numbers),
        )
        if start is not None and (
            (len(start.dual), len(start.factor_coef)) != (len(label.rows), whitener.rank)
            or start.slots.max(initial=0) >= len(whitener.columns)
        ):
            start = None
        solution = problem.solve(start)
        if C is None:
            is_solved = solution.outcome is Outcome.SOLVED
            C = 2 * problem.hinge(solution).cost / solution.rho if is_solved else np.nan
        return LabelFit(label=label, problem=problem, solution=solution, C=float(C), start=solution)

    return trainer.map(solve, labels, starts)


def _cost_by_evidence(whitener: Whitener, label: Label) -> float | None:
    # Slow to import.
    from fastmoc.evidence.moment import MAX_POSITIVES, choose_moment_cost, effective_dimension

    if len(label.rows) == 0:
        return None
    if len(label.rows) > MAX_POSITIVES:
        raise ValueError(
            f"C='evidence' takes at most {MAX_POSITIVES:,} distinct positives a label, and one "
            f"has {len(label.rows):,}. Leave C at None, or use MomentClassifierCV."
        )
    gram = Whitened.of(whitener, label.rows).gram()
    return choose_moment_cost(gram, label.weights, max(effective_dimension(whitener), 1.0)).C


def solve_against_negatives(
    trainer: Trainer, params: MomentParams, fits: list[LabelFit], margins: list[np.ndarray]
) -> list[LabelFit]:
    """The second stage: the C form, with ½ C s_j max(0, z_j'w - level)² for each negative."""
    whitener, reference, alarms = trainer.whitener, trainer.reference, trainer.data.false_alarms
    alarms = None if alarms is None else alarms.select(whitener.columns)

    def solve(fit: LabelFit, scores: np.ndarray) -> LabelFit:
        label, first = fit.label, fit.solution
        if len(first.slots) == 0:
            return fit
        hinge = fit.problem.hinge(first)
        # A hard margin's cost is infinite, so the largest that it actually pays stands in.
        cost = (np.minimum(hinge.costs(label.weights), first.dual.max()) / label.weights).max() / 2
        rows, weights, negatives = [label.rows], [label.weights], list[tuple[Loss, int]]()
        if params.hard_negatives and reference is not None:
            mined, level = _mine(reference, scores, params.hard_negatives * label.weights.sum())
            hard = reference.rows.take(mined)
            firsts, places, _ = find_distinct(hard)
            rows.append(_on_features_of(label.rows, hard.take(firsts).to_csr(), whitener))
            weights.append(np.bincount(places, reference.weights[mined]))
            negatives.append((SquaredHinge(cost, level, is_positive=False), len(firsts)))
            fit = replace(fit, mined=mined, places=len(label.rows) + places)
        if alarms is not None:
            copies, originals = trainer.alarm_copies
            places = np.append(fit.places, sum(map(len, rows)) + originals)
            fit = replace(fit, mined=np.append(fit.mined, copies), places=places)
            rows.append(alarms)
            weights.append(np.full(len(alarms), trainer.data.targets.negative_factor))
            negatives.append((SquaredHinge(cost, 0.0, is_positive=False), len(alarms)))
        problem = replace(
            fit.problem,
            rows=CsrRows.stack(rows),
            weights=np.concatenate(weights),
            loss=hinge,
            negatives=tuple(negatives),
            first_stage=fit.problem,
            projected=None,
            l1=fit.problem.l1 / (first.rho if params.C is None else 1),
        )
        dual = np.pad(first.dual, (0, len(problem.rows) - len(label.rows)))
        solution = problem.solve(replace(first, dual=dual, rho=1.0))
        solution = replace(
            solution,
            n_iter=first.n_iter + solution.n_iter,
            outcome=first.outcome if solution.outcome is Outcome.SOLVED else solution.outcome,
        )
        return replace(fit, problem=problem, solution=solution)

    return trainer.map(solve, fits, margins)


def _mine(reference: Reference, margins: np.ndarray, wanted: float) -> tuple[np.ndarray, float]:
    """Return the top rows of the reference, of total weight `wanted`, and the next one's margin."""
    weights = reference.weights
    top = np.flatnonzero((margins > _LEVELS[0]) & (weights > 0))
    enough = int(wanted / weights[top].min(initial=np.inf)) + 2
    if len(top) > enough:
        top = top[np.argpartition(-margins[top], enough)[:enough]]
    top = top[np.argsort(-margins[top])]
    count = int(weights[top].cumsum().searchsorted(wanted * (1 + 1e-12), "right"))
    level = min(margins[top[count]], _LEVELS[1]) if count < len(top) else _LEVELS[0]
    return np.sort(top[margins[top] > level]), float(level)


def _on_features_of(positives: CsrRows, rows: CsrRows, whitener: Whitener) -> CsrRows:
    """The rows without the features that no positive has. Weights there would only fit noise.

    Common columns stay too, since a zero there is far from the mean and says something.
    """
    keeps = np.abs(whitener.mean) > 1
    if whitener.shift is not None:
        keeps |= whitener.shift != 0
    keeps[positives.indices[positives.data != 0]] = True
    if keeps.all():
        return rows
    slots = np.where(keeps.take(rows.indices), rows.indices.view(np.int32), -1)
    return rows.renumber(slots, positives.width)
