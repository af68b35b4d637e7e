"""The linear model on Nyström features: both moments of the negatives in feature space.

With k(x) the kernel values at the landmarks and K those among them, the features are
φ = |K|^-½ k, where |K| has K's eigenvalues without their signs. The ν form on φ with
S = Cov φ + λI is the ν form on k with S = Cov k + λ|K|. That is the one solved here, because a
fold drops a landmark by dropping its row and column.

A landmark scores too high, a fitted positive too, and a fitted negative too low. So thresholds
come from folds: each row is scored by a model that met it in none of those roles.
"""

from dataclasses import dataclass
from functools import reduce
from operator import add

import numpy as np
from scipy import linalg

from fastmoc.background.factors import Factors
from fastmoc.background.moments import Moments
from fastmoc.background.whitener import Whitener
from fastmoc.data.columns import Columns
from fastmoc.data.matrix import DenseRows, Matrix
from fastmoc.data.progress import show_progress
from fastmoc.data.threads import map_in_order
from fastmoc.kernels.data import MAX_ROWS, N_FOLDS, KernelData, RowSet
from fastmoc.kernels.scorer import Basis, Kernel, KernelScorer
from fastmoc.model.calibration import Calibration
from fastmoc.prepare.params import MomentParams
from fastmoc.solver.dual import NEVER_HELD_OUT
from fastmoc.solver.problem import NuHinge, Problem
from fastmoc.solver.solution import Outcome, Solution
from fastmoc.solver.whitened import Whitened

MAX_LANDMARKS = 4096
# Keeps S positive definite where the landmarks' features depend on each other.
_JITTER = 1e-9


@dataclass(frozen=True)
class KernelFit:
    """A fit's model, and its reports with an entry for each label.

    `margins` are held out, with a line for each label and a column for each of the rows `scored`.
    """

    model: KernelScorer
    calibrations: list[Calibration]
    outcomes: list[Outcome]
    gaps: np.ndarray
    n_iters: np.ndarray
    scored: RowSet
    margins: np.ndarray


def choose_landmarks(data: KernelData, count: int) -> np.ndarray:
    """Up to half are positives, shared evenly among the labels, and the rest are background."""
    # Shifting makes this draw independent of the samples of rows, which would favour landmarks.
    uniforms = np.roll(data.uniforms, 1)
    ranks = np.full(len(uniforms), np.inf)
    for label in data.labels:
        members = label.members[np.argsort(uniforms[label.members] / label.weights)]
        ranks[members] = np.minimum(ranks[members], np.arange(len(members)))
    positives = np.lexsort((uniforms, ranks))[: np.isfinite(ranks).sum()]
    others = data.background.members[
        np.argsort(uniforms[data.background.members] / data.background.weights)
    ]
    half = (count + 1) // 2
    order = np.concatenate([positives[:half], others, positives[half:]])
    return np.sort(order[np.sort(np.unique(order, return_index=True)[1])[:count]])


@dataclass(frozen=True)
class _Sums:
    """Weighted sums of 1, v and vv', where v is the kernel values less a common centre."""

    total: float
    first: np.ndarray
    second: np.ndarray

    @classmethod
    def of(cls, basis: Basis, rows: Matrix, weights: np.ndarray, centre: np.ndarray) -> "_Sums":
        first = np.zeros(len(basis))
        second = np.zeros((len(basis), len(basis)))
        for span, values in basis.batches(rows):
            values -= centre
            first += weights[span] @ values
            values *= np.sqrt(weights[span])[:, None]
            second += values.T @ values
        return cls(float(weights.sum()), first, second)

    def __add__(self, other: "_Sums") -> "_Sums":
        return _Sums(self.total + other.total, self.first + other.first, self.second + other.second)

    def covariance(self) -> np.ndarray:
        mean = self.first / self.total
        return self.second / self.total - np.outer(mean, mean)


@dataclass(frozen=True)
class _FeatureSpace:
    """The landmarks that a fold has `kept`, and on them the background: m and S = root root'."""

    kept: np.ndarray
    mean: np.ndarray
    root: np.ndarray

    def solve(
        self, values: np.ndarray, weights: np.ndarray, params: MomentParams
    ) -> tuple[np.ndarray, Solution]:
        """Fit positives with these kernel values. Returns the coefficients, then the offset."""
        centred = values[:, self.kept] - self.mean
        whitened = linalg.solve_triangular(self.root, centred.T, lower=True, check_finite=False).T
        whitener = _identity(len(self.kept))
        rows = Whitened.of(whitener, DenseRows(whitened))
        loss = NuHinge(params.nu)
        solution = Problem(rows=rows, weights=weights, loss=loss, stopping=params.stopping).solve()
        w = solution.weights(whitener)
        coef = linalg.solve_triangular(self.root, w, lower=True, trans="T", check_finite=False)
        hyperplane = np.zeros(values.shape[1] + 1)
        hyperplane[self.kept] = coef
        hyperplane[-1] = self.mean @ coef
        return hyperplane, solution


def _identity(width: int) -> Whitener:
    moments = Moments(Columns(width), 1.0, np.zeros(width), np.ones(width))
    return Whitener.of(moments, np.ones(width), Factors(Columns(width), np.zeros((width, 0))), 0.0)


def _spaces(
    data: KernelData, basis: Basis, landmarks: np.ndarray, ridge: float, n_threads: int
) -> list[_FeatureSpace]:
    """The space without each fold, and last the one with every row."""
    gram = basis.values(basis.rows)
    spectrum, vectors = linalg.eigh(gram, driver="evd", check_finite=False)
    sizes = np.maximum(np.abs(spectrum), _JITTER * np.abs(spectrum).max() or 1.0)
    metric = (vectors * sizes) @ vectors.T
    centre = np.median(gram, axis=0)
    group = data.background.sampled(MAX_ROWS, data.uniforms)

    def sum_fold(fold: int) -> _Sums:
        chosen = data.negative_folds[group.members] == fold
        return _Sums.of(basis, data.rows(group.members[chosen]), group.weights[chosen], centre)

    parts = list(map_in_order(sum_fold, [*range(N_FOLDS), NEVER_HELD_OUT], n_threads))
    whole = reduce(add, parts)
    trace = max(float(np.vdot(vectors / sizes, whole.covariance() @ vectors)), 0.0)
    n_observed = data.n_observed * len(group) / len(data.background)
    shrinkage = max(ridge * trace / n_observed, _JITTER * sizes.mean())

    def without(fold: int) -> _FeatureSpace:
        sums = reduce(add, (part for i, part in enumerate(parts[:-1]) if i != fold), parts[-1])
        sums = sums if sums.total else whole
        kept = np.flatnonzero(data.folds[landmarks] != fold)
        kept = kept if len(kept) else np.arange(len(landmarks))
        S = (sums.covariance() + shrinkage * metric)[np.ix_(kept, kept)]
        S[np.diag_indices_from(S)] += _JITTER * S.diagonal()
        root = linalg.cholesky(S, lower=True, check_finite=False)
        return _FeatureSpace(kept, (centre + sums.first / sums.total)[kept], root)

    return list(map_in_order(without, range(N_FOLDS + 1), n_threads))


@dataclass(frozen=True)
class _LabelFit:
    """`hyperplanes` has coefficients and an offset for each space. `held_out` are margins."""

    hyperplanes: np.ndarray
    positives: RowSet
    held_out: np.ndarray
    outcome: Outcome
    gap: float
    n_iter: int


def _fit_label(
    data: KernelData, basis: Basis, spaces: list[_FeatureSpace], label: RowSet, params: MomentParams
) -> _LabelFit:
    if len(label) == 0:
        hyperplanes = np.zeros((len(spaces), len(basis) + 1))
        return _LabelFit(hyperplanes, label, np.zeros(0), Outcome.NO_POSITIVES, 0.0, 1)
    label = label.sampled(MAX_ROWS, data.uniforms)
    values = basis.values(data.rows(label.members))
    folds = data.folds[label.members]
    final, solution = spaces[-1].solve(values, label.weights, params)
    if solution.outcome is Outcome.SOLVED:
        final[-1] = min(final[-1], label.highest_cut(values @ final[:-1], params.nu) - 1)
    hyperplanes = np.tile(final, (len(spaces), 1))
    for fold, space in enumerate(spaces[:-1]):
        if (seen := folds != fold).any():
            hyperplane, part = space.solve(values[seen], label.weights[seen], params)
            # Scaling to the full model's w'Sw makes the folds' margins comparable with its own.
            hyperplanes[fold] = hyperplane * np.sqrt(solution.variance / (part.variance or np.inf))
    held_out = (values @ hyperplanes[:, :-1].T - hyperplanes[:, -1])[np.arange(len(label)), folds]
    return _LabelFit(
        hyperplanes, label, held_out, solution.outcome, solution.gap, max(solution.n_iter, 1)
    )


def fit_on_landmarks(
    data: KernelData, whitener: Whitener, kernel: Kernel, count: int, params: MomentParams
) -> KernelFit:
    """Fit every label on `count` landmarks, which all of them share."""
    landmarks = choose_landmarks(data, count)
    n_threads = params.n_threads
    basis = Basis.of(whitener, kernel, data.rows(landmarks))
    spaces = _spaces(data, basis, landmarks, params.ridge, n_threads)
    solved = map_in_order(
        lambda label: _fit_label(data, basis, spaces, label, params), data.labels, n_threads
    )
    fits = list(show_progress(solved, len(data.labels), "label", params.verbose))
    reference = data.scored_reference()

    def model_without(fold: int) -> KernelScorer:
        hyperplanes = np.column_stack([fit.hyperplanes[fold] for fit in fits])
        return KernelScorer(basis, hyperplanes[:-1], hyperplanes[-1])

    def held_out(rows: RowSet) -> np.ndarray:
        margins = np.empty((len(fits), len(rows)))

        def score(fold: int) -> None:
            chosen = data.negative_folds[rows.members] == fold
            margins[:, chosen] = model_without(fold).margins(data.rows(rows.members[chosen])).T

        list(map_in_order(score, [*range(N_FOLDS), NEVER_HELD_OUT], n_threads))
        return margins

    margins = held_out(reference)
    of_background = held_out(data.background) if data.may_be_batch else None
    if not data.is_given:
        # The mean holds each negative's value at its own landmark, which lifts every new row. The
        # lift falls with the root of the number of rows, of which a fold has fewer.
        for fit, scores in zip(fits, margins, strict=True):
            lift = np.average(scores, weights=data.background.weights_of(reference.members))
            lift *= 1 - np.sqrt(1 - 1 / N_FOLDS)
            scores -= lift
            fit.held_out[:] -= lift
    calibrations = [
        data.calibration(
            number,
            fit.positives,
            fit.held_out,
            data.negatives(label, observed, reference, scores),
            params.prior,
            None if of_background is None else of_background[number],
        )
        if len(label)
        else Calibration.unlearnt(always=False)
        for number, (label, observed, fit, scores) in enumerate(
            zip(data.labels, data.observed, fits, margins, strict=True)
        )
    ]
    return KernelFit(
        model_without(NEVER_HELD_OUT),
        calibrations,
        [fit.outcome for fit in fits],
        np.array([fit.gap for fit in fits]),
        np.array([fit.n_iter for fit in fits]),
        reference,
        margins,
    )
