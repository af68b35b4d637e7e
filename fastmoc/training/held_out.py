"""A fitted label's margins as they would be on new rows.

A row flatters its own margin in two ways. If it shaped the solution, it takes its margin from the
solution without its fold. If it is part of the background's mean, its leverage there is given back.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from fastmoc.background.near_copies import MAX_COPIES
from fastmoc.compiled import held_out as loops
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
_NO_WEIGHTS = np.zeros(0)
_NO_LEVERAGE = MeanLeverage(1.0, _NO_WEIGHTS, _NO_WEIGHTS)


@dataclass(frozen=True)
class _ProblemMargins:
    """The `margins` of the working set's rows, each without its fold.

    `typical` is the size of a margin's terms, and `pull` is what a leverage is multiplied by.
    """

    margins: np.ndarray
    typical: float
    pull: float

    @classmethod
    def of(cls, fit: LabelFit) -> "_ProblemMargins":
        solution = fit.solution
        margins, largest, pull = loops.without_own_fold(
            solution.margins,
            solution.held_out,
            solution.dual,
            fit.working.observations,
            fit.working.counts,
            fit.positives.repeats.size,
            fit.positives.observed.is_discrete,
        )
        return cls(margins, min(largest, 1.0), pull)

    def correct(
        self,
        margins: np.ndarray,
        rows: np.ndarray,
        leverage: MeanLeverage | None,
        rounding: float,
        copies: np.ndarray = _NO_WEIGHTS,
    ) -> None:
        """Correct those rows' margins in place, for their leverage and for rounding."""
        pull = 0.0 if leverage is None else self.pull
        arrays = (leverage or _NO_LEVERAGE).arrays
        loops.correct(margins, rows, copies, arrays, pull, rounding, self.typical)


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
    problem = _ProblemMargins.of(fit)
    positives = _of_positives(trainer, fit, problem, leverage)
    if pool is None or (pool.is_unlabelled and len(own_rows) == len(pool.weights)):
        negatives = assumed_negatives(fit.solution.variance, trainer.data.background.n_samples)
        return Margins(positives, negatives, NO_ROWS)

    # Score the pool, unless training has just done so.
    scan = fit.scan
    if scan is None:
        known = np.concatenate([own_rows, fit.working.pool_rows])
        scan = yield Query(fit.solution, known, pool.top_size)
    pool_rows, negatives = _of_negatives(pool, fit, problem, scan, leverage)
    if pool.is_unlabelled and len(own_rows) and _has_chance_copies(pool, fit):
        copies = _chance_copies(pool, fit)
        problem.correct(copies.margins, own_rows, None, _ROUNDING)
        pool_rows = np.concatenate([pool_rows, own_rows])
        negatives = negatives.joined(copies)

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


def _of_positives(
    trainer: Trainer, fit: LabelFit, problem: _ProblemMargins, leverage: MeanLeverage | None
) -> Scored:
    positives = fit.positives
    rows = positives.distinct.source_rows
    # Rows without any of a sparse solution's features tie, and must stay together.
    if leverage is None or fit.solution.is_sparse:
        leverage = None
    elif not leverage.has_positives:
        if not trainer.data.targets.has_negatives and len(positives.pool_rows):
            # The sample shows that the background has these rows.
            squares = positives.whitened.squares
            leverage = replace(leverage, weights=positives.weights, squares=squares)
            rows = np.arange(len(rows))
        else:
            leverage = None
    margins = problem.margins[: rows.size].copy()
    problem.correct(margins, rows, leverage, -_ROUNDING)
    return scored_positives(trainer, positives, fit.working, margins)


def _of_negatives(
    pool: Pool, fit: LabelFit, problem: _ProblemMargins, scan: Scan, leverage: MeanLeverage | None
) -> tuple[np.ndarray, Scored]:
    """The rows in the working set, the others at the top, and a sample that stands for the rest."""
    working = fit.working
    own_rows = fit.positives.pool_rows
    scanned = scan.known[own_rows.size :]
    total = pool.total - np.add.reduce(pool.weights[own_rows]) if pool.top_size else np.nan
    rows, margins, weights = loops.list_negatives(
        (working.pool_rows, scanned, working.problem_rows, fit.solution.margins, problem.margins),
        (scan.top.source_rows, scan.top.margins),
        (pool.sample, scan.sample, pool.sample_weights),
        pool.weights,
        total,
    )

    # Near-copies leave the mean together. A row with many is a kind that new rows repeat.
    copies = _NO_WEIGHTS
    if leverage is not None and working.pool_rows.size and pool.groups is None:
        copies = loops.weigh_copies(working.observations, working.problem_rows, weights, MAX_COPIES)
    problem.correct(margins, rows, leverage, _ROUNDING, copies)
    return rows, scored_negatives(pool, fit.positives, rows, margins, weights)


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
    matches = find_copies(sample.rows.take(positives.pool_rows), positives.distinct.rows())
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
