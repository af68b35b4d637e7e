"""A fitted label's margins as they would be on new rows, and their calibration.

A row flatters its own margin in two ways. If it shaped the solution, it takes its margin from the
solution without its fold. If it is part of the background's mean, its share there is given back.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from fastmoc.background.near_copies import MAX_COPIES
from fastmoc.model.calibration import (
    Calibration,
    Scored,
    assumed_negatives,
)
from fastmoc.prepare.training_set import TrainingSet
from fastmoc.solver.dual import NEVER_HELD_OUT
from fastmoc.training.folds import grouped_resolution, resolution_of
from fastmoc.training.negatives import Negatives, Shares
from fastmoc.training.observations import Copies
from fastmoc.training.scan import Query, Scan
from fastmoc.training.short_texts import find_stretches
from fastmoc.training.trainer import Label, LabelFit, Steps, Trainer

# Single precision errs by less than this share of a margin's terms. Negatives are moved up by as
# much and positives down, so that a cut beside a tie leaves all of the tie on the intended side.
_ROUNDING = 1e-5


@dataclass(frozen=True)
class HeldOut:
    """The margins of a label's distinct positives and of the negatives, and their calibration.

    `rows` are the negatives' positions. Those at the top are all there, and a weighted sample
    stands for the others.
    """

    positives: Scored
    negatives: Scored
    rows: np.ndarray
    calibration: Calibration


def hold_out(trainer: Trainer, fit: LabelFit) -> Steps[HeldOut]:
    targets = trainer.data.targets
    number = fit.label.number
    sample = None
    positives, negatives, rows = yield from _find_margins(trainer, fit)
    if trainer.data.may_be_batch(trainer.params.background):
        _, sample, _ = yield from _find_margins(*trainer.against_sample(fit))
        sample = sample if sample.resolution else None

    def calibrate(negatives: Scored, positives: Scored) -> Calibration:
        if targets.is_turned(number):
            negatives, positives = positives.mirrored(), negatives.mirrored()
        return targets.calibrate(number, negatives, positives, trainer.params.prior, sample)

    calibration = calibrate(negatives, positives)
    are_classes = targets.labels.kind == "multiclass" and targets.has_negatives
    if are_classes and targets.class_weights is not None:
        # The report reads the histogram, in which the other classes must mix as they occur.
        unweighted = calibrate(
            _without_class_weights(negatives, trainer.data, rows),
            _without_class_weights(positives, trainer.data, fit.label.positives.numbers),
        )
        calibration = replace(calibration.straightened(), bins=unweighted.bins)
    if negatives.resolution == 0:
        calibration = replace(calibration, mean=0.0, variance=fit.solution.variance)
    return HeldOut(positives, negatives, rows, calibration)


def _without_class_weights(scored: Scored, data: TrainingSet, rows: np.ndarray) -> Scored:
    """The total weight stays as it is."""
    weighted = data.weights[rows]
    weights = scored.weights * data.plain_weights[rows] / np.where(weighted > 0, weighted, 1.0)
    return replace(scored, weights=weights * (scored.weights.sum() / (weights.sum() or 1.0)))


def _find_margins(trainer: Trainer, fit: LabelFit) -> Steps[tuple[Scored, Scored, np.ndarray]]:
    """Those of the positives and of the negatives, and the negatives' positions."""
    label = fit.label
    solution = fit.solution
    pool = trainer.negatives
    # New rows will repeat rows that recur by chance, and be as much a part of the mean.
    shares = None if pool is None or label.observed.copies is Copies.NONE else pool.shares
    if pool is not None and shares is not None and solution.is_sparse:
        shares = pool.shares_on(
            solution.slots, trainer.whitener, trainer.params.n_nonzero is not None
        )
    margins = _of_problem(fit)
    positives = _of_positives(trainer, fit, margins[: len(label.positives)], shares)
    if pool is None or (pool.is_unlabelled and len(label.members) == len(pool.weights)):
        negatives = assumed_negatives(solution.variance, trainer.data.background.n_samples)
        return positives, negatives, label.members[:0]

    if fit.scan is None and trainer.alarm_copies.size:  # A mined row may be a false alarm as well.
        kept, firsts = np.unique(fit.kept, return_index=True)
        fit = replace(fit, kept=kept, places=fit.places[firsts])
    known = np.concatenate([label.members, fit.kept])
    scan = fit.scan or (yield Query(solution, known, pool.top_size))
    rows, negatives = _of_negatives(pool, fit, margins, scan, shares)
    if pool.is_unlabelled and len(label.members):
        copies = _chance_copies(pool, fit)
        rows = np.concatenate([rows, label.members[: len(copies.weights)]])
        margins, weights = map(np.concatenate, zip(negatives.arrays, copies.arrays, strict=True))
        negatives = Scored(margins, weights, negatives.resolution)
    negatives = replace(negatives, margins=negatives.margins + _rounding(fit, negatives.margins))
    if pool.stretches is not None:
        negatives = _stretched(negatives, pool.stretches[rows], solution.offset)
        if (own := _stretches_of_positives(trainer, pool)) is not None:
            positives = _stretched(positives, own[label.positives.numbers], solution.offset)
    return positives, negatives, rows


def _stretches_of_positives(trainer: Trainer, pool: Negatives) -> np.ndarray | None:
    """For the rows of X, which are not those of a background's sample."""
    data = trainer.data
    return find_stretches(data.rows, data.background) if pool.is_unlabelled else pool.stretches


def _stretched(scored: Scored, stretches: np.ndarray, offset: float) -> Scored:
    return replace(scored, margins=(scored.margins + offset) * stretches - offset)


def margins_of_sample(pool: Negatives, label: Label, held_out: HeldOut) -> np.ndarray:
    """The held-out margin of each row in the pool's sample, whatever its class."""
    rows = np.concatenate([held_out.rows, label.members])
    margins = np.concatenate([held_out.negatives.margins, held_out.positives.margins[label.places]])
    places = pool.sample[:-1].searchsorted(rows)
    is_drawn = pool.sample[places] == rows
    found = np.zeros(len(pool.sample))
    found[places[is_drawn]] = margins[is_drawn]
    return -found if held_out.calibration.is_complement else found


def _rounding(fit: LabelFit, margins: np.ndarray) -> np.ndarray:
    typical = np.abs(fit.solution.margins).max()
    return _ROUNDING * (np.abs(margins) + min(typical, 1.0))


def _mean_pull(fit: LabelFit) -> float:
    """What a share is multiplied by. Where the mean flatters no negative, none is corrected."""
    return max(float(fit.solution.dual.sum()), 0.0)


def _of_problem(fit: LabelFit) -> np.ndarray:
    """The margins of the problem's rows, each without its fold."""
    solution = fit.solution
    split = fit.split
    n_positives = len(fit.label.positives)
    # Leaving out an observation that does not push would change nothing.
    pushes = np.zeros(split.observations.max() + 2, bool)
    pushes[split.observations[solution.dual != 0]] = pushes[split.observations[:n_positives]] = True
    held_out = split.without_one(solution.margins, solution.held_out)
    margins = np.where(pushes[split.observations], held_out, solution.margins)
    if fit.label.observed.copies is Copies.NONE:
        # A fold's noise must not lift a positive above the negatives that equal it.
        own = slice(n_positives)
        margins[own] = np.minimum(margins[own], solution.margins[own])
    if not split.observations[:n_positives].any():
        # Nothing would be left without them. Halfway to the negatives is the neutral guess.
        margins[:n_positives] /= 2
    return margins


def _of_positives(
    trainer: Trainer, fit: LabelFit, margins: np.ndarray, shares: Shares | None
) -> Scored:
    positives = fit.label.positives
    observed = fit.label.observed
    split = fit.split
    targets = trainer.data.targets
    observations = split.observations[: len(positives)]
    # Rows without any of a sparse solution's features tie, and must stay together.
    if shares is not None and not fit.solution.is_sparse:
        if shares.has_positives:
            margins = margins + _mean_pull(fit) * shares.of(positives.numbers)
        elif not targets.has_negatives and len(fit.label.members):
            # The sample shows that the background has these rows.
            given = replace(shares, weights=positives.weights, squares=fit.label.whitened.squares)
            margins = margins + _mean_pull(fit) * given.of(np.arange(len(margins)))
    resolution = observed.resolution(positives.weights)
    if split.groups is not None and NEVER_HELD_OUT not in observations:
        together = resolution_of(np.bincount(observations, positives.weights))
        resolution = grouped_resolution(resolution, together, margins, observations)
    return Scored(margins - _rounding(fit, margins), positives.weights, resolution)


def _of_negatives(
    pool: Negatives,
    fit: LabelFit,
    of_problem: np.ndarray,
    scan: Scan,
    shares: Shares | None,
) -> tuple[np.ndarray, Scored]:
    """The rows in the problem, the others at the top, and a sample that stands for the rest."""
    top = scan.top
    label = fit.label
    split = fit.split
    n_kept = len(fit.kept)
    # The least margin of the top may be part of a tie, so the sample stands for it.
    floor = top.margins.min(initial=np.inf)
    top = top.take(top.margins > floor)
    is_rest = (scan.sample <= floor) & (scan.sample > -np.inf)
    rows = np.concatenate([fit.kept, top.numbers, pool.sample[is_rest]])
    # The problem's own margins are from before pruning, so only their difference is taken.
    kept = scan.known[len(label.members) :] + (of_problem - fit.solution.margins)[fit.places]
    margins = np.concatenate([kept, top.margins, scan.sample[is_rest]])
    listed = np.concatenate([pool.weights[fit.kept], top.weights])
    sampled = pool.sample_weights[is_rest]
    if pool.top_size and len(sampled):
        rest = pool.total - pool.weights[label.members].sum() - listed.sum()
        sampled *= max(rest, 0.0) / sampled.sum()
    repeat_by_chance = label.observed.copies is Copies.NONE
    resolution = pool.resolutions[1 if repeat_by_chance else 0]
    if pool.groups is not None:
        is_drawn = np.isin(rows, pool.sample)
        groups = pool.groups[rows[is_drawn]]
        resolution = grouped_resolution(resolution, pool.resolutions[2], margins[is_drawn], groups)
    if shares is not None:
        copies = np.zeros(len(rows))
        if n_kept and pool.groups is None:
            observations = split.observations[fit.places]
            totals = np.bincount(observations, pool.weights[fit.kept])
            # A row with many copies is a kind that new rows repeat.
            copies[:n_kept] = (totals * (np.bincount(observations) <= MAX_COPIES))[observations]
        margins += _mean_pull(fit) * shares.of(rows, copies)
    return rows, Scored(margins, np.concatenate([listed, sampled]), resolution)


def _chance_copies(sample: Negatives, fit: LabelFit) -> Scored:
    """The sample's copies of positives, where most are other rows that merely look alike."""
    label = fit.label
    copied = sample.weights[fit.label.members]
    weights = fit.label.positives.weights
    total = weights.sum()
    typical = copied.mean()
    is_few = copied.sum() < total + 3 * math.sqrt(total * typical) + typical
    if is_few and label.observed.copies is not Copies.NONE:
        return Scored(np.zeros(0), np.zeros(0))
    hashes = label.rows.fingerprints()[0]
    order = hashes.argsort()
    wanted = sample.rows.take(label.members).fingerprints()[0]
    original = order[hashes[order[:-1]].searchsorted(wanted)]
    # The background holds no larger a share of the positives than the clearest have copies for.
    found = np.bincount(original, copied, len(hashes))
    clearest = np.argsort(-fit.solution.margins[: len(hashes)])
    seen = found[clearest].cumsum()
    due = weights[clearest].cumsum()
    quarter = due.searchsorted(total / 4)
    spare = seen - due * min(seen[quarter] / due[quarter], 1.0)
    # Where the sample drew fewer copies than are due, the next clearest rows make up for them.
    others = np.empty(len(found))
    others[clearest] = np.diff(np.maximum.accumulate(np.append(0.0, spare)))
    return Scored(fit.solution.margins[original], copied * others[original] / found[original])
