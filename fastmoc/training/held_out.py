"""A fitted label's margins as they would be on new rows.

A row flatters its own margin in two ways. If it shaped the solution, it takes its margin from the
solution without its fold. If it is part of the background's mean, its leverage there is given back.
"""

import math
from dataclasses import replace

import numpy as np

from fastmoc.background.near_copies import MAX_COPIES
from fastmoc.data.lookup import find_copies
from fastmoc.model.calibration import Scored, assumed_negatives
from fastmoc.training.calibrating import (
    HeldOut,
    Margins,
    calibrate,
    scored_negatives,
    scored_positives,
)
from fastmoc.training.leverage import MeanLeverage
from fastmoc.training.pool import Pool
from fastmoc.training.scan import NO_ROWS, Query, Scan
from fastmoc.training.trainer import Steps, Trainer
from fastmoc.training.working_set import LabelFit

# Single precision errs by less than this share of a margin's terms. Negatives are moved up by as
# much and positives down, so that a cut beside a tie leaves all of the tie on the intended side.
_ROUNDING = 1e-5


def hold_out(trainer: Trainer, fit: LabelFit) -> Steps[HeldOut]:
    margins = yield from _find_margins(trainer, fit)
    sample = None
    if trainer.data.may_be_batch(trainer.params.background):
        sample = (yield from _find_margins(*_against_sample(trainer, fit))).negatives
    calibration = calibrate(trainer, fit.positives, margins, sample)
    if not margins.negatives.is_measured:
        calibration = replace(calibration, mean=0.0, variance=fit.solution.variance)
    return HeldOut(margins, calibration)


def _against_sample(trainer: Trainer, fit: LabelFit) -> tuple[Trainer, LabelFit]:
    """The same fit, with the background's sample in place of the labelled negatives."""
    alone, copies = trainer.against_sample
    is_positive = np.isin(copies.originals, fit.positives.pool_rows)
    positives = replace(fit.positives, pool_rows=copies.found[is_positive])

    problem_rows = np.full(len(trainer.rows), -1)
    problem_rows[fit.working.pool_rows] = fit.working.problem_rows
    problem_rows = problem_rows[copies.originals]
    is_in_problem = problem_rows >= 0
    working = replace(
        fit.working,
        pool_rows=copies.found[is_in_problem],
        problem_rows=problem_rows[is_in_problem],
    )
    known = np.concatenate([positives.pool_rows, working.pool_rows])
    [scan] = alone.scan([Query(fit.solution, known, 0)])
    return alone, replace(fit, positives=positives, working=working, scan=scan)


def _find_margins(trainer: Trainer, fit: LabelFit) -> Steps[Margins]:
    pool = trainer.pool
    own_rows = fit.positives.pool_rows
    leverage = _leverage(trainer, fit)
    of_problem = _of_problem(fit)
    positives = _of_positives(trainer, fit, of_problem[: len(fit.positives)], leverage)
    if pool is None or (pool.is_unlabelled and len(own_rows) == len(pool.weights)):
        negatives = assumed_negatives(fit.solution.variance, trainer.data.background.n_samples)
        return Margins(positives, negatives, NO_ROWS)

    # Score the pool, unless training has just done so.
    scan = fit.scan
    if scan is None:
        known = np.concatenate([own_rows, fit.working.pool_rows])
        scan = yield Query(fit.solution, known, pool.top_size)
    pool_rows, negatives = _of_negatives(pool, fit, of_problem, scan, leverage)
    if pool.is_unlabelled and len(own_rows) and _has_chance_copies(pool, fit):
        pool_rows = np.concatenate([pool_rows, own_rows])
        negatives = negatives.joined(_chance_copies(pool, fit))
    negatives = replace(negatives, margins=negatives.margins + _rounding(fit, negatives.margins))

    # A new short text is scaled up, where it loses words that the vocabulary lacks.
    if pool.norm_ratios is not None:
        offset = fit.solution.offset
        negatives = _as_new_texts(negatives, pool.norm_ratios[pool_rows], offset)
        if (ratios := trainer.data.norm_ratios) is not None:
            own_ratios = ratios[fit.positives.distinct.source_rows]
            positives = _as_new_texts(positives, own_ratios, offset)
    return Margins(positives, negatives, pool_rows)


def _leverage(trainer: Trainer, fit: LabelFit) -> MeanLeverage | None:
    pool = trainer.pool
    # New rows will repeat rows that recur by chance, and be as much a part of the mean.
    if pool is None or pool.leverage is None or fit.positives.observed.is_discrete:
        return None
    if not fit.solution.is_sparse:
        return pool.leverage
    restricted = trainer.whitener.restricted(fit.solution.slots)
    return pool.leverage.on_slots(pool.rows, pool.sample, restricted)


def _as_new_texts(scored: Scored, norm_ratios: np.ndarray, offset: float) -> Scored:
    return replace(scored, margins=(scored.margins + offset) * norm_ratios - offset)


def _rounding(fit: LabelFit, margins: np.ndarray) -> np.ndarray:
    typical = np.abs(fit.solution.margins).max()
    return _ROUNDING * (np.abs(margins) + min(typical, 1.0))


def _mean_pull(fit: LabelFit) -> float:
    """What a leverage is multiplied by. Where the mean flatters no negative, none is corrected."""
    return max(float(fit.solution.dual.sum()), 0.0)


def _of_problem(fit: LabelFit) -> np.ndarray:
    """The margins of the working set's rows, each without its fold."""
    solution = fit.solution
    observations = fit.working.observations
    own = slice(len(fit.positives))
    # Leaving out an observation that does not push would change nothing.
    pushes = np.zeros(observations.max() + 2, bool)
    pushes[observations[solution.dual != 0]] = True
    pushes[observations[own]] = True
    held_out = fit.working.without_one(solution.margins, solution.held_out)
    margins = np.where(pushes[observations], held_out, solution.margins)
    if fit.positives.observed.is_discrete:
        # A fold's noise must not lift a positive above the negatives that equal it.
        margins[own] = np.minimum(margins[own], solution.margins[own])
    if not observations[own].any():
        # Nothing would be left without them. Halfway to the negatives is the neutral guess.
        margins[own] /= 2
    return margins


def _of_positives(
    trainer: Trainer, fit: LabelFit, margins: np.ndarray, leverage: MeanLeverage | None
) -> Scored:
    positives = fit.positives
    # Rows without any of a sparse solution's features tie, and must stay together.
    if leverage is not None and not fit.solution.is_sparse:
        if leverage.has_positives:
            margins = margins + _mean_pull(fit) * leverage.of(positives.distinct.source_rows)
        elif not trainer.data.targets.has_negatives and len(positives.pool_rows):
            # The sample shows that the background has these rows.
            own = replace(leverage, weights=positives.weights, squares=positives.whitened.squares)
            margins = margins + _mean_pull(fit) * own.of(np.arange(len(margins)))
    scored = scored_positives(trainer, positives, fit.working, margins)
    return replace(scored, margins=margins - _rounding(fit, margins))


def _of_negatives(
    pool: Pool, fit: LabelFit, of_problem: np.ndarray, scan: Scan, leverage: MeanLeverage | None
) -> tuple[np.ndarray, Scored]:
    """The rows in the working set, the others at the top, and a sample that stands for the rest."""
    working = fit.working
    own_rows = fit.positives.pool_rows

    # The least margin of the top may be part of a tie, so the sample stands for it.
    floor = scan.top.margins.min(initial=np.inf)
    top = scan.top.take(scan.top.margins > floor)
    is_rest = (scan.sample <= floor) & (scan.sample > -np.inf)
    rows = np.concatenate([working.pool_rows, top.source_rows, pool.sample[is_rest]])

    # The problem's own margins are from before pruning, so only their difference is taken.
    flattery = (of_problem - fit.solution.margins)[working.problem_rows]
    in_problem = scan.known[len(own_rows) :] + flattery
    margins = np.concatenate([in_problem, top.margins, scan.sample[is_rest]])

    # The sample gets the weight that is not listed.
    listed = np.concatenate([pool.weights[working.pool_rows], top.weights])
    sampled = pool.sample_weights[is_rest]
    if pool.top_size and len(sampled):
        rest = pool.total - pool.weights[own_rows].sum() - listed.sum()
        sampled *= max(rest, 0.0) / sampled.sum()
    scored = scored_negatives(pool, fit.positives, rows, margins, np.concatenate([listed, sampled]))
    if leverage is None:
        return rows, scored

    # Near-copies leave the mean together. A row with many is a kind that new rows repeat.
    copies = np.zeros(len(rows))
    if len(working.pool_rows) and pool.groups is None:
        observations = working.observations[working.problem_rows]
        totals = np.bincount(observations, pool.weights[working.pool_rows])
        totals[np.bincount(observations) > MAX_COPIES] = 0.0
        copies[: len(observations)] = totals[observations]
    return rows, replace(scored, margins=margins + _mean_pull(fit) * leverage.of(rows, copies))


def _has_chance_copies(sample: Pool, fit: LabelFit) -> bool:
    """Whether the sample has more copies of the positives than those rows themselves explain."""
    if fit.positives.observed.is_discrete:
        return True
    copied = sample.weights[fit.positives.pool_rows]
    total = fit.positives.weights.sum()
    typical = copied.mean()
    return bool(copied.sum() >= total + 3 * math.sqrt(total * typical) + typical)


def _chance_copies(sample: Pool, fit: LabelFit) -> Scored:
    """The sample's copies of positives, with the weight of those that merely look alike."""
    positives = fit.positives
    copied = sample.weights[positives.pool_rows]
    matches = find_copies(sample.rows.take(positives.pool_rows), positives.rows)
    originals = matches.originals
    found = np.bincount(originals, copied, len(positives))

    # The background holds no larger a share of the positives than the clearest have copies for.
    clearest = np.argsort(-fit.solution.margins[: len(positives)])
    seen = found[clearest].cumsum()
    due = positives.weights[clearest].cumsum()
    quarter = due.searchsorted(positives.weights.sum() / 4)
    spare = seen - due * min(seen[quarter] / due[quarter], 1.0)

    # Where the sample drew fewer copies than are due, the next clearest rows make up for them.
    others = np.empty(len(found))
    others[clearest] = np.diff(np.maximum.accumulate(np.append(0.0, spare)))
    return Scored(fit.solution.margins[originals], copied * others[originals] / found[originals])
