"""`fit_kernel`: from a training set to a fitted model, on landmarks or in the exact form."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
from scipy.linalg.lapack import dpstrf

from fastmoc.background.background import Background
from fastmoc.data.checks import check_number
from fastmoc.data.errors import name_some, warn
from fastmoc.data.progress import show_progress
from fastmoc.data.threads import map_in_order
from fastmoc.evidence.one_class import run_libsvm
from fastmoc.kernels.data import N_FOLDS, KernelData, RowSet
from fastmoc.kernels.landmarks import MAX_LANDMARKS, KernelFit, fit_on_landmarks
from fastmoc.kernels.scorer import KERNELS, Basis, Kernel, KernelScorer
from fastmoc.model.calibration import Calibration, Scored
from fastmoc.model.fitted import FittedModel, Reports
from fastmoc.model.softmax import Softmax, compete
from fastmoc.model.thresholds import find_cuts
from fastmoc.prepare.params import MomentParams
from fastmoc.prepare.training_set import TrainingSet
from fastmoc.solver.solution import Outcome
from fastmoc.training.loop import OUTCOME_WARNINGS, warn_of_outcomes

MAX_POSITIVES = 10_000
_N_SIMULATED = 1024
_EXACT_FORM_RANK = 16
_WARNINGS = OUTCOME_WARNINGS | {
    Outcome.MEAN_DIRECTION: (
        "For label {} the background's mean lies among the positives even in feature space, so "
        "the direction of their mean is used instead. Raise nu, gamma or n_landmarks."
    ),
    Outcome.CONSTANT: (
        "The positives of label {} have the background's mean in feature space, so its score is "
        "constant. Check the labels and gamma."
    ),
}


def _solve(
    gram: np.ndarray, weights: np.ndarray, params: MomentParams
) -> tuple[np.ndarray, float, int]:
    """The exact form is libsvm's one-class SVM on the kernel among the whitened positives.

        min ½ a'Ka,   0 ≤ a_i ≤ s_i,   Σ a_i = ν n₊

    Returns a, libsvm's offset, and its steps counted in passes over the positives. A margin is
    libsvm's decision value plus one, so that the boundary is at one as in every form.
    """
    # libsvm's tolerance is absolute, so it shrinks where the dual variables sum to less than one.
    tol = max(params.tol, 1e-12) * min(params.nu * weights.sum(), 1.0)
    max_steps = min(params.max_iter * len(weights), 2**31 - 1)
    dual, offset, steps = run_libsvm(gram, weights, params.nu, tol=tol, max_steps=max_steps)
    return dual, offset, max(-(-steps // len(weights)), 1)


def _fit_label(
    data: KernelData, basis: Basis, label: RowSet, params: MomentParams
) -> tuple[np.ndarray, float, int, np.ndarray]:
    """As `_solve`, and each positive's margin from a fit without its fold."""
    if len(label) == 0:
        return np.zeros(0), 0.0, 1, np.zeros(0)
    rows = data.rows(label.members)
    folds = data.folds[label.members]
    gram = replace(basis, rows=rows).values(rows)
    # libsvm keeps float32 of all but the diagonal, whose last bits would then break its ties.
    np.positive(gram, out=gram, dtype=np.float32)
    dual, offset, n_iter = _solve(gram, label.weights, params)
    sums = gram @ dual
    offset = min(offset, label.highest_cut(sums, params.nu))
    for fold in range(N_FOLDS):
        seen = folds != fold
        if seen.any() and not seen.all():
            part = _solve(gram[np.ix_(seen, seen)], label.weights[seen], params)[0]
            sums[~seen] = gram[np.ix_(~seen, seen)] @ part * (dual.sum() / part.sum())
    return dual, offset - 1, n_iter, sums - (offset - 1)


def _simulated_negatives(model: KernelScorer, background: Background, seed: int) -> Scored:
    """The margins of a round normal cloud with the whitened variance, for want of negative rows.

    A draw needs coordinates only in the span of the basis. The rest adds to g(x, x) alone.
    """
    basis = model.basis
    rng = np.random.default_rng(seed)
    products, squares = basis.products(basis.rows)
    root, pivots, rank, _ = dpstrf(products, lower=True, overwrite_a=True)
    coordinates = np.tril(root[:, :rank])[pivots.argsort()]
    dimension = max(np.count_nonzero(background.moments.variance), rank, 1)
    variance = background.effective_dimension(basis.whitener) / dimension
    draws = rng.normal(scale=np.sqrt(variance), size=(_N_SIMULATED, rank))
    outside = rng.gamma((dimension - rank) / 2, 2 * variance, _N_SIMULATED)
    values = basis.kernel.apply(draws @ coordinates.T, (draws**2).sum(axis=1) + outside, squares)
    weights = np.full(_N_SIMULATED, background.moments.total / _N_SIMULATED)
    return Scored(values @ model.coef[:, 0] - model.offsets[0], weights, 0.0)


def fit_exactly(
    data: KernelData, background: Background, kernel: Kernel, params: MomentParams
) -> KernelFit:
    """Fit a one-class SVM to each label."""
    positives = data.positives()
    if len(positives) > MAX_POSITIVES:
        raise ValueError(
            f"n_landmarks=None takes at most {MAX_POSITIVES:,} distinct positives over all "
            f"labels, and there are {len(positives):,}. Give n_landmarks a number, such as 500."
        )
    basis = Basis.of(background.whitener(params.ridge), kernel, data.rows(positives))
    solved = map_in_order(
        lambda label: _fit_label(data, basis, label, params), data.labels, params.n_threads
    )
    fits = show_progress(solved, len(data.labels), "label", params.verbose)
    duals, offsets, n_iters, held_out = zip(*fits, strict=True)
    coef = np.zeros((len(positives), len(duals)))
    for column, label, dual in zip(coef.T, data.labels, duals, strict=True):
        column[positives.searchsorted(label.members)] = dual
    support = np.flatnonzero(coef.any(axis=1))
    basis = replace(basis, rows=basis.rows.take(support))
    model = KernelScorer(basis, coef[support], np.array(offsets))

    reference = data.scored_reference()
    margins = np.ascontiguousarray(model.margins(data.rows(reference.members)).T)
    of_background = model.margins(data.rows(data.background.members)) if data.may_be_batch else None

    def calibration(number: int, own: np.ndarray, scores: np.ndarray) -> Calibration:
        label = data.labels[number]
        observed = data.observed[number]
        if len(label) == 0:
            return Calibration.unlearnt(always=False)
        if len(reference):
            negatives = data.negatives(label, observed, reference, scores.copy())
        else:
            negatives = _simulated_negatives(model, background, params.random_state)
        is_own = label.weights_of(reference.members) > 0
        scores[is_own] = own[label.members.searchsorted(reference.members[is_own])]
        sample = None if of_background is None else of_background[:, number]
        return data.calibration(number, label, own, negatives, params.prior, sample)

    return KernelFit(
        model,
        list(map(calibration, range(len(duals)), held_out, margins)),
        [Outcome.SOLVED if len(label) else Outcome.NO_POSITIVES for label in data.labels],
        np.full(len(duals), np.nan),
        np.array(n_iters),
        reference,
        margins,
    )


@dataclass(kw_only=True)
class KernelParams(MomentParams):
    """Those of `KernelMomentClassifier`."""

    solves_complements: ClassVar[bool] = False

    kernel: str
    gamma: float | str
    degree: int
    coef0: float
    n_landmarks: int | None

    def __post_init__(self) -> None:
        if not (isinstance(self.kernel, str) and self.kernel in KERNELS):
            raise ValueError(
                f"kernel must be one of {name_some(KERNELS)}, not {self.kernel!r}. For a linear "
                "kernel, use MomentClassifier."
            )
        if not (isinstance(self.gamma, str) and self.gamma == "scale"):
            check_number("gamma (unless 'scale')", self.gamma, 0, ends="()")
        if self.n_landmarks is not None:
            check_number(
                "n_landmarks (unless None)", self.n_landmarks, 1, MAX_LANDMARKS, "[]", True
            )
        check_number("degree", self.degree, 1, whole=True)
        check_number("coef0", self.coef0, -np.inf, ends="()")
        if self.rank is None:
            self.rank = _EXACT_FORM_RANK if self.n_landmarks is None else 0
        super().__post_init__()


def fit_kernel(data: TrainingSet, params: KernelParams) -> FittedModel[KernelScorer]:
    background = data.background
    labels = data.targets.labels
    sample = None if params.background is None else background.sampled
    whitener = background.whitener(params.ridge)
    gamma = params.gamma
    seed = params.random_state
    distinct = KernelData.of(data, sample, whitener, seed)
    if isinstance(gamma, str):
        gamma = 1 / (2 * background.effective_dimension(whitener) or 1.0)
    kernel = Kernel(params.kernel, float(gamma), int(params.degree), float(params.coef0))
    if params.n_landmarks is None:
        fit = fit_exactly(distinct, background, kernel, params)
    elif len(distinct.reference):
        fit = fit_on_landmarks(distinct, whitener, kernel, params.n_landmarks, params)
    else:
        raise ValueError(
            "Landmarks need negative rows, and this background kept none. Pass negatives in "
            "X and y, build the background with a sample, or set n_landmarks=None."
        )
    calibrations = fit.calibrations
    softmax = Softmax()
    if labels.kind == "multiclass":
        calibrations = [each.without_knee() for each in calibrations]
        rivals = distinct.rivals(fit.scored, fit.margins, calibrations)
        calibrations, softmax = compete(calibrations, rivals)
    model = FittedModel(
        scorer=fit.model,
        labels=labels,
        calibrations=calibrations,
        cuts=find_cuts(calibrations, params.rule, labels.names, warn),
        reports=Reports(dual_gap=fit.gaps, n_iter=fit.n_iters, C=np.full(len(labels), np.nan)),
        background=background,
        feature_names=data.feature_names,
        softmax=softmax,
    )
    warn_of_outcomes(model, fit.outcomes, _WARNINGS, params, warn)
    return model
