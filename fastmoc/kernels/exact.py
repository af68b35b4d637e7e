"""The exact form: libsvm's one-class SVM on the kernel among a label's whitened positives.

    min ½ a'Ka,   0 ≤ a_i ≤ s_i,   Σ a_i = ν n₊

A margin is libsvm's decision value plus one, so that the boundary is at one as in every form. The
folds and the calibration are those of the linear models.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.linalg.lapack import dpstrf

from fastmoc.background.background import Background
from fastmoc.background.whitener import Whitener
from fastmoc.compiled.working_set import N_FOLDS
from fastmoc.data.errors import warn
from fastmoc.data.lookup import find_copies
from fastmoc.data.matrix import Matrix, find_distinct
from fastmoc.data.progress import show_progress
from fastmoc.evidence.one_class import run_libsvm
from fastmoc.kernels.params import KernelParams
from fastmoc.kernels.sampling import thinned
from fastmoc.kernels.scorer import Basis, Kernel, KernelScorer, highest_cut
from fastmoc.model.calibration import Scored
from fastmoc.model.fitted import FittedModel, Reports
from fastmoc.model.history import mark
from fastmoc.prepare.training_set import TrainingSet
from fastmoc.solver.solution import Outcome
from fastmoc.training.assembly import OUTCOME_WARNINGS, Assembly, Calibrated, warn_of_outcomes
from fastmoc.training.calibrating import (
    HeldOut,
    Margins,
    calibrate,
    scored_negatives,
    scored_positives,
)
from fastmoc.training.look_alikes import part_look_alikes
from fastmoc.training.pool import Pool
from fastmoc.training.scan import NO_ROWS
from fastmoc.training.scheduling import run_together
from fastmoc.training.trainer import Positives, Steps, Trainer
from fastmoc.training.working_set import WorkingSet

MAX_POSITIVES = 10_000
# Thresholds rest on a sample of the rows past either of these sizes.
_MAX_ROWS = 2**17
_MAX_MARGINS = 2**24
_N_SIMULATED = 1024


@dataclass(frozen=True)
class _OneClassFit:
    """`held_out` has each distinct positive's margin from a fit without its fold."""

    positives: Positives
    working: WorkingSet
    dual: np.ndarray
    offset: float
    n_iter: int
    held_out: np.ndarray


def fit_exactly(
    data: TrainingSet, whitener: Whitener, kernel: Kernel, params: KernelParams
) -> FittedModel[KernelScorer]:
    n_labels = len(data.targets.labels)
    is_positive = mark(data.targets.members, len(data.rows))
    candidates = _distinct_positives(data.rows.take(np.flatnonzero(is_positive)))
    size = max(min(_MAX_ROWS, _MAX_MARGINS // n_labels), 4 * MAX_POSITIVES)
    data = thinned(data, size, params.random_state)
    trainer = Trainer.of(data, whitener, params)
    basis = Basis.of(whitener, kernel, candidates)

    # Solve each label, and keep the rows that support any.
    labels = [label for label, rows in enumerate(data.targets.members) if len(rows)]
    results = run_together(
        trainer, map(partial(_fit_label, trainer, basis), labels), params.n_threads
    )
    fits = [fit for _, fit in show_progress(results, len(labels), "label", params.verbose)]
    coef = np.zeros((len(candidates), n_labels))
    offsets = np.zeros(n_labels)
    n_iters = np.ones(n_labels, np.int64)
    for fit in fits:
        label = fit.positives.label
        own = data.rows.take(fit.positives.distinct.source_rows)
        np.add.at(coef[:, label], find_copies(own, candidates).originals, fit.dual)
        offsets[label] = fit.offset
        n_iters[label] = fit.n_iter
    support = np.flatnonzero(coef.any(axis=1))
    scorer = KernelScorer(replace(basis, rows=candidates.take(support)), coef[support], offsets)

    # The negatives do not shape this form, so their margins need no holding out.
    assembly = Assembly(trainer)
    for fit, held_out in zip(fits, _hold_out(trainer, scorer, fits), strict=True):
        assembly.add(fit.positives.label, Calibrated.of(trainer, fit.positives, held_out))
    unknown = np.full(n_labels, np.nan)
    model = assembly.model(scorer, Reports(dual_gap=unknown, n_iter=n_iters, C=unknown), warn)
    members = data.targets.members
    outcomes = [Outcome.SOLVED if len(rows) else Outcome.NO_POSITIVES for rows in members]
    warn_of_outcomes(model, outcomes, OUTCOME_WARNINGS, params, warn)
    return model


def _distinct_positives(rows: Matrix) -> Matrix:
    firsts, _, _ = find_distinct(rows)
    if len(firsts) > MAX_POSITIVES:
        raise ValueError(
            f"n_landmarks=None takes at most {MAX_POSITIVES:,} distinct positives over all "
            f"labels, and there are {len(firsts):,}. Give n_landmarks a number, such as 500."
        )
    return rows.take(firsts)


def _fit_label(trainer: Trainer[KernelParams], basis: Basis, label: int) -> Steps[_OneClassFit]:
    params = trainer.params
    positives = yield from part_look_alikes(trainer, trainer.positives(label))
    working = WorkingSet.of_positives(trainer, positives)
    weights = positives.weights
    rows = trainer.data.rows.take(positives.distinct.source_rows)
    gram = replace(basis, rows=rows).values(rows)
    # libsvm keeps float32 of all but the diagonal, whose last bits would then break its ties.
    np.positive(gram, out=gram, dtype=np.float32)
    dual, offset, n_iter = _solve(gram, weights, params)

    sums = gram @ dual
    offset = min(offset, highest_cut(sums, weights, params.nu)) - 1

    held_out = sums.copy()
    for fold in range(N_FOLDS):
        is_held = working.folds == fold
        if is_held.any() and not is_held.all():
            part, _, _ = _solve(gram[np.ix_(~is_held, ~is_held)], weights[~is_held], params)
            held_out[is_held] = gram[np.ix_(is_held, ~is_held)] @ part * (dual.sum() / part.sum())
    # A fold lacks all of a row's observations, but a new row would lack only its own.
    margins = sums + (held_out - sums) / working.counts - offset
    return _OneClassFit(positives, working, dual, offset, n_iter, margins)


def _solve(
    gram: np.ndarray, weights: np.ndarray, params: KernelParams
) -> tuple[np.ndarray, float, int]:
    """Return a, libsvm's offset, and its steps counted in passes over the positives."""
    # libsvm's tolerance is absolute, so it shrinks where the dual variables sum to less than one.
    tol = max(params.tol, 1e-12) * min(params.nu * weights.sum(), 1.0)
    max_steps = min(params.max_iter * len(weights), 2**31 - 1)
    dual, offset, steps = run_libsvm(gram, weights, params.nu, tol=tol, max_steps=max_steps)
    return dual, offset, max(-(-steps // len(weights)), 1)


def _hold_out(trainer: Trainer, scorer: KernelScorer, fits: list[_OneClassFit]) -> list[HeldOut]:
    data = trainer.data
    sample = data.background.sampled
    of_rows = scorer.margins(data.rows) if data.targets.has_negatives else None
    needs_sample = of_rows is None or data.may_be_batch(trainer.params.background)
    of_sample = scorer.margins(sample.rows) if sample is not None and needs_sample else None

    def hold_out(fit: _OneClassFit) -> HeldOut:
        positives = fit.positives
        rows = NO_ROWS
        negatives = None
        of_pool = of_sample if of_rows is None else of_rows
        if trainer.pool is not None and of_pool is not None:
            rows, negatives = _others(trainer.pool, positives, positives.pool_rows, of_pool)
        if negatives is None or (of_rows is None and not len(rows)):
            negatives = _simulated(scorer, data.background, trainer.params.random_state)

        beside_batch = None
        if of_rows is not None and of_sample is not None:
            alone, copies = trainer.against_sample
            own_rows = copies.found[np.isin(copies.originals, positives.pool_rows)]
            assert alone.pool is not None
            _, beside_batch = _others(alone.pool, positives, own_rows, of_sample)

        own = fit.held_out
        if not fit.working.observations.any() and negatives.weights.any():
            # Nothing would be left without them. Halfway to the negatives is the neutral guess.
            own = (own + np.average(negatives.margins, weights=negatives.weights)) / 2
        margins = Margins(scored_positives(trainer, positives, fit.working, own), negatives, rows)
        return HeldOut(margins, calibrate(trainer, positives, margins, beside_batch))

    return list(map(hold_out, fits))


def _others(
    pool: Pool, positives: Positives, own_rows: np.ndarray, margins: np.ndarray
) -> tuple[np.ndarray, Scored]:
    """Return the pool's rows that are not the label's own, and its margins on them."""
    rows = np.delete(np.arange(len(pool.weights)), own_rows)
    own = margins[rows, positives.label]
    return rows, scored_negatives(pool, positives, rows, own, pool.weights[rows])


def _simulated(scorer: KernelScorer, background: Background, seed: int) -> Scored:
    """The margins of a round normal cloud with the whitened variance, for want of negative rows.

    A draw needs coordinates only in the span of the basis. The rest adds to g(x, x) alone.
    """
    basis = scorer.basis
    products, squares = basis.products(basis.rows)
    root, pivots, rank, _ = dpstrf(products, lower=True, overwrite_a=True)
    coordinates = np.tril(root[:, :rank])[pivots.argsort()]
    dimension = max(np.count_nonzero(background.moments.variance), rank, 1)
    variance = background.effective_dimension(basis.whitener) / dimension

    generator = np.random.default_rng(seed)
    draws = generator.normal(scale=np.sqrt(variance), size=(_N_SIMULATED, rank))
    outside = generator.gamma((dimension - rank) / 2, 2 * variance, _N_SIMULATED)
    values = basis.kernel.apply(draws @ coordinates.T, (draws**2).sum(axis=1) + outside, squares)
    weights = np.full(_N_SIMULATED, background.moments.total / _N_SIMULATED)
    return Scored(values @ scorer.coef[:, 0] - scorer.offsets[0], weights, 0.0)
