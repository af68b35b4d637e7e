"""A fitted label's margins as they would be on new rows, and their calibration.

A row that shaped the solution flatters its own margin. So the problem is solved again without
each fold of such rows, starting from the whole solution, and a row takes its margin from the
solution that never saw it.
"""

import math
from dataclasses import replace

import numpy as np

from fastmoc.compiled.folds import IDLE, NEVER_HELD_OUT, refit_folds
from fastmoc.model.calibration import Calibration, Scored, assumed_negatives, make_calibration
from fastmoc.solver.losses import NuHinge, SquaredHinge
from fastmoc.solver.problem import LabelProblem
from fastmoc.solver.solution import Outcome, Solution
from fastmoc.training.folds import Observations
from fastmoc.training.trainer import LabelFit, Reference, Trainer

_N_FOLDS = 5
# Refits against negatives are slow, so they stop once they have held out this many positives.
_ENOUGH = 300
# A refit stops at this multiple of the fit's tolerance, or after this many passes.
_TOL_FACTOR, _MAX_TOL = 30, 0.03
_MAX_PASSES = 100


def calibrate_label(
    trainer: Trainer, fit: LabelFit, margins: np.ndarray, prior: float | None
) -> Calibration:
    """`margins` are those of the reference's rows, and are overwritten."""
    label, solution, reference = fit.label, fit.solution, trainer.reference
    n_positives = len(label.rows)
    if n_positives == 0:
        return Calibration.unlearnt(always=False)
    observed = Observations.of(fit.problem.whitened, label.weights, label.unit)
    is_sample, n_refits = not trainer.data.targets.has_negatives, _N_FOLDS
    if fit.problem.negatives and not (is_sample or observed.is_discrete):
        count = label.weights.sum() / observed.resolution
        n_refits = min(math.ceil(_N_FOLDS * _ENOUGH / count - 1e-9), _N_FOLDS)
    unseen = held_out_margins(fit.problem, solution, observed, n_refits)
    positives = Scored(unseen[:n_positives], label.weights, observed.resolution)
    if reference is None or (is_sample and len(label.members) == len(margins)):
        negatives = assumed_negatives(solution.variance, trainer.data.background.n_samples)
        calibration = make_calibration(negatives, positives, prior, is_sample=True)
        return replace(calibration, mean=0.0, variance=solution.variance)

    if len(fit.mined):
        margins[fit.mined] += (unseen - solution.margins)[fit.places]
    weights = reference.weights
    if is_sample and len(label.members):
        weights = _restore_chance_copies(reference, fit, observed.is_discrete, margins)
    negatives = Scored(margins, weights)
    if fit.shortlist is not None:
        negatives = Scored(margins, fit.shortlist.weights, fit.shortlist.resolution)
    if n_refits < _N_FOLDS:
        negatives = _standing_in(negatives, fit.mined[solution.dual[fit.places] != 0])[0]
        positives, gain = _standing_in(positives, np.arange(n_positives))
        positives = replace(positives, resolution=observed.resolution * gain)
    return make_calibration(
        negatives, positives, prior, is_sample=is_sample, is_discrete=observed.is_discrete
    )


def _standing_in(scored: Scored, rows: np.ndarray) -> tuple[Scored, float]:
    """Let those of the rows that have a margin carry the weight of all. Also returns their gain."""
    weights = scored.weights.copy()
    held = weights[rows] @ ~np.isnan(scored.margins[rows])
    gain = float(weights[rows].sum() / held) if held else 1.0
    weights[rows] *= gain
    return replace(scored, weights=weights), gain


def _restore_chance_copies(
    sample: Reference, fit: LabelFit, is_discrete: bool, margins: np.ndarray
) -> np.ndarray:
    """Give margins to the sample's copies of positives, where most are other rows that look alike.

    Returns the sample's weights, less those of the positives themselves.
    """
    label, copied = fit.label, sample.weights[fit.label.members]
    total, typical = label.weights.sum(), copied.mean()
    if not is_discrete and copied.sum() < total + 3 * math.sqrt(total * typical) + typical:
        return sample.weights
    hashes = label.rows.fingerprints()[0]
    order, wanted = hashes.argsort(), sample.rows.take(label.members).fingerprints()[0]
    original = order[hashes[order[:-1]].searchsorted(wanted)]
    margins[label.members] = fit.solution.margins[original]
    # The background holds no larger a share of the positives than the clearest have copies for.
    found = np.bincount(original, copied, len(hashes))
    clearest = np.argsort(-fit.solution.margins[: len(hashes)])
    seen, due = found[clearest].cumsum(), label.weights[clearest].cumsum()
    quarter = due.searchsorted(total / 4)
    spare = seen - due * min(seen[quarter] / due[quarter], 1.0)
    # Where the sample drew fewer copies than are due, the next clearest rows make up for them.
    weights, others = sample.weights.copy(), np.empty(len(found))
    others[clearest] = np.diff(np.maximum.accumulate(np.append(0.0, spare)))
    weights[label.members] *= others[original] / found[original]
    return weights


def held_out_margins(
    problem: LabelProblem, solution: Solution, observed: Observations, n_refits: int = _N_FOLDS
) -> np.ndarray:
    """Each row's margin had it been left out, along with its copies.

    It is NaN for the rows of any fold past the first `n_refits`.
    """
    groups, margins = observed.groups, solution.margins.copy()
    n_positives = len(groups)
    if solution.outcome is Outcome.CONSTANT:
        return margins
    # A negative that does not push would have the same margin if it were left out.
    folds = np.full(len(margins), IDLE)
    if groups.any():
        folds[:n_positives] = np.fmod(groups, _N_FOLDS)
    else:  # Nothing would be left without them. Halfway to the negatives is the neutral guess.
        folds[:n_positives] = NEVER_HELD_OUT
        margins[:n_positives] /= 2
    if len(margins) > n_positives:
        pushing = n_positives + solution.dual[n_positives:].nonzero()[0]
        folds[pushing] = np.fmod(
            observed.group(problem.whitened, pushing, problem.weights), _N_FOLDS
        )
    # Each refit leaves out one of all the folds, however few of them are solved.
    n_folds = int(folds[:n_positives].max()) + 1
    if n_refits < _N_FOLDS:
        margins[folds >= n_refits] = np.nan
        folds[folds >= n_refits] = NEVER_HELD_OUT
    tol = min(_TOL_FACTOR * problem.stopping.tol, _MAX_TOL)
    if problem.l1 or problem.n_nonzero:
        _refit_sparse(problem, solution, folds, tol, margins)
    else:
        _refit_dense(problem, solution, folds, n_folds, tol, margins)
    return margins


def _refit_sparse(
    problem: LabelProblem, solution: Solution, folds: np.ndarray, tol: float, margins: np.ndarray
) -> None:
    """Each refit chooses its features afresh, since the choice flatters the rows as well."""
    problem = replace(problem, stopping=replace(problem.stopping, tol=tol))
    positives = slice(problem.n_positives)
    for fold in range(folds.max() + 1):
        is_held = folds == fold
        weights = np.where(is_held, 0.0, problem.weights)
        # The losses keep their balance with the penalty.
        weights *= problem.weights[positives].sum() / weights[positives].sum()
        refit = problem.solve(solution, weights)
        scale = math.sqrt(solution.variance / refit.variance) if refit.variance else 0.0
        # Rows with none of the features all tie, and a cut must not fall between their estimates.
        is_tied = np.abs(refit.margins + refit.offset) <= 1e-12 * abs(refit.offset)
        margins[is_held] = np.where(is_tied, -solution.offset, refit.margins * scale)[is_held]


def _refit_dense(
    problem: LabelProblem,
    solution: Solution,
    folds: np.ndarray,
    n_folds: int,
    tol: float,
    margins: np.ndarray,
) -> None:
    """All the refits in one compiled call, since each takes less time than its Python would."""
    whitened, rho = problem.whitened, solution.rho
    loss, weights = problem.loss, problem.weights
    # With squared hinges on both sides, w'Sw grows with the rows while the margins keep their
    # scale. So a refit is not rescaled, and its rows make up for the weight that is held out.
    rescales = not (problem.negatives and isinstance(loss, SquaredHinge))
    if not rescales and n_folds > 1:
        weights = weights * (n_folds / (n_folds - 1))
    is_mean = solution.outcome is Outcome.MEAN_DIRECTION and isinstance(loss, NuHinge)
    terms = NuHinge(1.0).terms(weights) if is_mean else problem.terms(weights)
    parts = np.zeros((2, whitened.low_rank.shape[1] + len(whitened.slots)))
    margins *= rho
    refit_folds(
        *whitened.rows.arrays, whitened.low_rank, whitened.whitener.mean_square, whitened.squares,
        terms, solution.dual * rho, solution.variance * rho**2, rho, folds, int(folds.max()) + 1,
        rescales, tol, _MAX_PASSES, problem.stopping.seed,
        parts, np.empty((2, len(folds))), np.empty_like(folds), margins,
    )  # fmt: skip
    margins /= rho
