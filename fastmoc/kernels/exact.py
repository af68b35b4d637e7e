"""The exact form: libsvm's one-class SVM on the kernel among the whitened positives.

    min ½ a'Ka,   0 ≤ a_i ≤ s_i,   Σ a_i = ν n₊

A margin is libsvm's decision value plus one, so that the boundary is at one as in every form.
"""

from dataclasses import replace

import numpy as np
from scipy.linalg.lapack import dpstrf
from sklearn.svm import OneClassSVM

from fastmoc.background.background import Background
from fastmoc.decision.calibration import Calibration, Scored
from fastmoc.evidence.moment import effective_dimension
from fastmoc.kernels.basis import Basis, KernelScorer
from fastmoc.kernels.functions import Kernel
from fastmoc.kernels.landmarks import KernelFit
from fastmoc.kernels.pool import N_FOLDS, Group, Pool
from fastmoc.parallel import map_in_order
from fastmoc.solvers.solution import Outcome
from fastmoc.training.params import MomentParams

MAX_POSITIVES = 10_000
_N_IMAGINED = 1024


def _solve(
    gram: np.ndarray, weights: np.ndarray, params: MomentParams
) -> tuple[np.ndarray, float, int]:
    """Return a, libsvm's offset, and its steps counted in passes over the positives."""
    svm = OneClassSVM(
        kernel="precomputed",
        nu=min(params.nu, 1 - 1e-9),  # At one, libsvm's offset is infinite.
        tol=max(params.stopping.tol, 1e-12),
        max_iter=min(params.stopping.max_iter * len(weights), 2**31 - 1),
    ).fit(gram, sample_weight=weights)
    dual = np.zeros(len(weights))
    dual[svm.support_] = svm.dual_coef_[0]
    return dual, float(svm.offset_[0]), max(-(-svm.n_iter_ // len(weights)), 1)


def _fit_label(
    pool: Pool, basis: Basis, label: Group, params: MomentParams
) -> tuple[np.ndarray, float, int, np.ndarray]:
    """As `_solve`, and each positive's margin from a fit without its fold."""
    if len(label) == 0:
        return np.zeros(0), 0.0, 1, np.zeros(0)
    rows, folds = pool.rows(label.members), pool.folds[label.members]
    gram = replace(basis, rows=rows).values(rows)
    # libsvm keeps float32 of all but the diagonal, whose last bits would then break its ties.
    np.positive(gram, out=gram, dtype=np.float32)
    dual, offset, n_iter = _solve(gram, label.weights, params)
    sums = gram @ dual
    for fold in range(N_FOLDS):
        seen = folds != fold
        if seen.any() and not seen.all():
            part = _solve(gram[np.ix_(seen, seen)], label.weights[seen], params)[0]
            sums[~seen] = gram[np.ix_(~seen, seen)] @ part * (dual.sum() / part.sum())
    return dual, offset - 1, n_iter, sums - (offset - 1)


def _imagined_negatives(model: KernelScorer, background: Background, seed: int) -> Scored:
    """For want of rows: the margins of a round normal cloud with the whitened variance.

    A draw needs coordinates only in the span of the basis. The rest adds to g(x, x) alone.
    """
    basis, rng = model.basis, np.random.default_rng(seed)
    products, squares = basis.products(basis.rows)
    root, pivots, rank, _ = dpstrf(products, lower=True, overwrite_a=True)
    coordinates = np.tril(root[:, :rank])[pivots.argsort()]
    dimension = max(np.count_nonzero(background.moments.variance), rank, 1)
    variance = effective_dimension(basis.whitener) / dimension
    draws = rng.normal(scale=np.sqrt(variance), size=(_N_IMAGINED, rank))
    outside = rng.gamma((dimension - rank) / 2, 2 * variance, _N_IMAGINED)
    values = basis.kernel.apply(draws @ coordinates.T, (draws**2).sum(axis=1) + outside, squares)
    weights = np.full(_N_IMAGINED, background.moments.total / _N_IMAGINED)
    return Scored(values @ model.coef[:, 0] - model.offsets[0], weights, 0.0)


def fit_exactly(
    pool: Pool, background: Background, kernel: Kernel, params: MomentParams
) -> KernelFit:
    """Fit a one-class SVM to each label of the pool."""
    positives = pool.positives()
    if len(positives) > MAX_POSITIVES:
        raise ValueError(
            f"n_landmarks=None takes at most {MAX_POSITIVES:,} distinct positives over all "
            f"labels, and there are {len(positives):,}. Give n_landmarks a number, such as 500."
        )
    basis = Basis.of(background.whitener(params.ridge), kernel, pool.rows(positives))
    duals, offsets, n_iters, held_out = zip(
        *map_in_order(
            lambda label: _fit_label(pool, basis, label, params), pool.labels, params.n_threads
        ),
        strict=True,
    )
    coef = np.zeros((len(positives), len(duals)))
    for column, label, dual in zip(coef.T, pool.labels, duals, strict=True):
        column[positives.searchsorted(label.members)] = dual
    support = np.flatnonzero(coef.any(axis=1))
    basis = replace(basis, rows=basis.rows.take(support))
    model = KernelScorer(basis, coef[support], np.array(offsets))

    reference = pool.scored_reference()
    margins = np.ascontiguousarray(model.margins(pool.rows(reference.members)).T)

    def calibration(label: Group, own: np.ndarray, scores: np.ndarray) -> Calibration:
        if len(label) == 0:
            return Calibration.unlearnt(always=False)
        if len(reference):
            negatives = pool.negatives(label, reference, scores)
        else:
            negatives = _imagined_negatives(model, background, params.random_state)
        return pool.calibration(label, own, negatives, params.prior)

    return KernelFit(
        model,
        list(map(calibration, pool.labels, held_out, margins)),
        [Outcome.SOLVED if len(label) else Outcome.NO_POSITIVES for label in pool.labels],
        np.full(len(duals), np.nan),
        np.array(n_iters),
    )
