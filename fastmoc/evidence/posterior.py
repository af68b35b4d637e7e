"""The SVM as a Gaussian process: its likelihood, its most probable function and its evidence.

The likelihood of a margin t is k(C) exp(-C h(t)), where h(t) = max(0, 1 - t). With the labels
folded into the kernel K, every evidence in this package is built on

    Z = E prod exp(-cost_i h(t_i)),   t ~ N(0, K)

The integrand peaks at t = Ka, where a solves the SVM dual

    max  sum(a) - a'Ka/2,   0 <= a_i <= cost_i

libsvm cannot solve that, because its free bias adds an equality constraint. Two approximations
of ln Z start from this mode: a cheap one after Laplace, and expectation propagation.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg
from scipy.linalg import blas, lapack
from scipy.special import erfcx, log_expit, log_ndtr
from sklearn.exceptions import ConvergenceWarning

from fastmoc.compiled.box_qp import ascend
from fastmoc.data.errors import warn
from fastmoc.evidence.gram import ABSENT, Gram, LazyRows

_MIN_VARIANCE = 1e-30
_MAX_ROUNDS = 2000
_STEPS_PER_ROUND = 500
_FEWEST_FETCHED = 64
# Variances are read from diag(B^-1), which halves the work but takes a division by tau.
_MIN_PRECISION = 1e-8
_DAMPING = 0.9
_MEAN_STEPS = 3
_MAX_SWEEPS = 100


def hinge(margin: ArrayLike) -> np.ndarray:
    """h(t) = max(0, 1 - t)."""
    return np.maximum(0.0, 1.0 - np.asarray(margin))


def log_label_constant(C: float) -> float:
    """ln k(C), the largest constant that keeps the two labels' probabilities within 1."""
    return float(log_expit(2 * C))


def log_acceptance_parts(
    mean: ArrayLike, variance: ArrayLike, C: ArrayLike
) -> tuple[np.ndarray, np.ndarray]:
    """The logarithms of what t > 1 and t < 1 add to E exp(-C h(t)), for normal t."""
    spread = np.sqrt(np.maximum(variance, _MIN_VARIANCE))
    z = (np.asarray(mean) - 1) / spread
    tilt = np.asarray(C) * spread
    shifted = z + tilt
    # The two branches are equal. Each is used where the other would lose its digits.
    inside = np.where(
        shifted > 0,
        np.log(erfcx(np.abs(shifted) / np.sqrt(2)) / 2) - z**2 / 2,
        tilt * (z + tilt / 2) + log_ndtr(-shifted),
    )
    return log_ndtr(z), inside


def log_acceptance(mean: ArrayLike, variance: ArrayLike, C: ArrayLike) -> np.ndarray:
    """ln g = ln E exp(-C h(t)), for t normal with this mean and variance."""
    return np.logaddexp(*log_acceptance_parts(mean, variance, C))


def label_log_odds(score: ArrayLike, C: float) -> np.ndarray:
    """ln q(+1)/q(-1), where q(y) = k(C) exp(-C h(y score))."""
    return C * (hinge(np.negative(score)) - hinge(score))


def log_labelled(score: ArrayLike, C: float) -> np.ndarray:
    """ln(q(+1) + q(-1)): the chance of a label, as opposed to "I don't know"."""
    size = np.abs(score)
    loss = hinge(size)
    return log_label_constant(C) - C * loss + np.log1p(np.exp(-C * (1 + size - loss)))


@dataclass(frozen=True)
class Mode:
    """A solution of the dual: its variables, their upper bounds and the margins K alpha."""

    alpha: np.ndarray
    costs: np.ndarray
    margins: np.ndarray

    @property
    def objective(self) -> float:
        """a't/2 + sum(cost * hinge). The dual's value is used, as it converges sooner."""
        return float(self.alpha.sum() - self.alpha @ self.margins / 2)


def find_mode(gram: Gram, costs: np.ndarray, start: Mode | None = None, tol: float = 1e-3) -> Mode:
    """Solve the dual until no margin is further than `tol` from its optimality condition.

    `start` is any feasible point, with its margins under this `gram`.
    """
    gram = LazyRows.of(gram)
    shape = gram.store.shape
    if shape != (len(costs), len(costs)):
        raise ValueError(f"{len(costs)} rows need a square Gram matrix; got shape {shape}.")
    if start is None or not start.alpha.any():
        alpha = np.zeros(len(costs))
        slope = np.ones(len(costs))
    else:
        # Start from the best multiple of the old solution that the new bounds allow.
        is_used = start.alpha > 0
        room = (costs[is_used] / start.costs[is_used]).min()
        norm = start.alpha @ start.margins
        total = start.alpha.sum()
        multiple = room if room * norm <= total else total / norm
        alpha = np.minimum(multiple * start.alpha, costs)
        slope = 1 - multiple * start.margins
    for _ in range(_MAX_ROUNDS):
        worst = ascend(gram.store, gram.slots, costs, alpha, slope, tol, _STEPS_PER_ROUND)
        if worst <= tol:
            break
        _fetch_violators(gram, slope * (costs > 0), worst, tol)
    else:
        warn(
            ConvergenceWarning(
                f"The SVM solver stopped with margins more than {tol:g} from optimal. Use a "
                "smaller C, or smaller sample weights, which multiply it."
            )
        )
    return Mode(alpha, costs, 1 - slope)


def _fetch_violators(gram: LazyRows, slope: np.ndarray, worst: float, tol: float) -> None:
    """If an absent row has the `worst` violation, fetch some of those furthest inside the margin.

    Fitting them often settles the others.
    """
    waiting = np.flatnonzero((gram.slots == ABSENT) & (slope > tol))
    if len(waiting) and slope[waiting].max() >= worst:
        worst_first = waiting[np.argsort(-slope[waiting], kind="stable")]
        gram.fetch(worst_first[: max(_FEWEST_FETCHED, gram.n_stored // 4)])


def mode_path(gram: Gram, weights: np.ndarray, Cs: Iterable[float]) -> Iterator[Mode]:
    """Yield the mode at each of the increasing `Cs`, each started from the one before."""
    mode = None
    for C in Cs:
        mode = find_mode(gram, C * weights, mode)
        yield mode


def margin_rows(mode: Mode) -> tuple[np.ndarray, np.ndarray]:
    """The rows on the margin, and their entries of R = diag(sqrt(2 pi) a (cost - a)/cost).

    R is zero for all other rows, because the hinge has no curvature except at its kink.
    """
    r = np.sqrt(2 * np.pi) * mode.alpha * (1 - mode.alpha / mode.costs)
    rows = np.flatnonzero(r > 0)
    return rows, r[rows]


def curvature(gram: Gram, mode: Mode) -> np.ndarray:
    """R K R over the rows on the margin."""
    rows, r = margin_rows(mode)
    block = LazyRows.of(gram).block(rows)
    block *= r
    block *= r[:, None]
    return block


def cholesky_plus_identity(matrix: np.ndarray) -> np.ndarray:
    """The lower Cholesky factor of I + `matrix`, written over the symmetric `matrix`."""
    # At a huge cost the 1 is lost in the matrix's rounding error, which the second term covers.
    matrix[np.diag_indices_from(matrix)] += 1 + 1e-11 * matrix.diagonal()
    # The transpose is in LAPACK's order, which saves a copy.
    return linalg.cholesky(matrix.T, lower=True, overwrite_a=True, check_finite=False)


def laplace_log_z(gram: Gram, mode: Mode) -> float:
    """The smoothed Laplace value,  ln Z ~ -objective - ln det(I + R K R)/2.

    Without the I, the determinant would vanish as a row leaves the margin, and ln Z diverge.
    """
    factor = cholesky_plus_identity(curvature(gram, mode))
    return -mode.objective - float(np.log(factor.diagonal()).sum())


def rescaled_log_z(mode: Mode, spectrum: np.ndarray, amplitudes: np.ndarray) -> np.ndarray:
    """ln Z for the kernel s2 K and the costs cost/s2, at each s2 in `amplitudes`.

    All of them have the same margins, so the eigenvalues of one `curvature` serve them all.
    """
    log_det = np.log1p(np.maximum(spectrum, 0) / amplitudes[:, None]).sum(axis=1)
    return -mode.objective / amplitudes - log_det / 2


class Cavities(Protocol):
    """Each margin's distribution without its own site, for fixed precisions `tau`.

    `half_log_det` is of B = I + T K T, where T = diag(sqrt(tau)).
    """

    variance: np.ndarray
    half_log_det: float

    def means(self, eta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The cavities' means, and beta, for which K beta is the posterior's mean."""


class _ExactCavities:
    """The cost is that of factoring B."""

    def __init__(self, gram: np.ndarray, tau: np.ndarray) -> None:
        self.gram = gram
        self.root = np.sqrt(tau)
        scaled = gram * self.root
        scaled *= self.root[:, None]
        factor = cholesky_plus_identity(scaled)
        self.half_log_det = float(np.log(factor.diagonal()).sum())
        self.inverse, _ = lapack.dtrtri(factor, lower=1, overwrite_c=1)
        diagonal = np.einsum("ij,ij->j", self.inverse, self.inverse)
        self.variance = np.maximum(1 / diagonal - 1, np.finfo(float).eps) / tau

    def means(self, eta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        half = blas.dtrmv(self.inverse, self.root * (self.gram @ eta), lower=1)
        beta = eta - self.root * blas.dtrmv(self.inverse, half, lower=1, trans=1)
        return self.gram @ beta - self.variance * beta, beta


class _Tilted(NamedTuple):
    """ln g, its derivative in the mean, and the ratio by which the factor shrinks the variance."""

    log_g: np.ndarray
    slope: np.ndarray
    shrink: np.ndarray


def _tilted_moments(mean: np.ndarray, variance: np.ndarray, costs: np.ndarray) -> _Tilted:
    outside, inside = log_acceptance_parts(mean, variance, costs)
    log_g = np.logaddexp(outside, inside)
    slope = costs * np.exp(inside - log_g)
    at_kink = np.exp(-((mean - 1) ** 2) / (2 * variance) - log_g) / np.sqrt(2 * np.pi * variance)
    second = slope * (slope - costs) + costs * at_kink
    return _Tilted(log_g, slope, np.clip(1 - variance * second, _MIN_PRECISION, 1))


class Settled(NamedTuple):
    """The end of expectation propagation. K beta is the posterior's mean."""

    log_z: float
    beta: np.ndarray


def propagated_log_z(gram: Gram, mode: Mode, max_sweeps: int = _MAX_SWEEPS) -> float:
    """ln Z by expectation propagation, or the Laplace value if that does not settle."""
    whole = gram if isinstance(gram, np.ndarray) else gram.whole()
    settled = propagate(partial(_ExactCavities, whole), mode, max_sweeps=max_sweeps)
    return laplace_log_z(gram, mode) if settled is None else settled.log_z


def propagate(
    cavities_of: Callable[[np.ndarray], Cavities],
    mode: Mode,
    tol: float = 0.02,
    max_sweeps: int = _MAX_SWEEPS,
) -> Settled | None:
    """Expectation propagation, from the Laplace approximation around `mode`. It warns if it fails.

    Each factor of Z is replaced by a Gaussian site, exp(-tau t^2/2 + eta t). A sweep moves all
    sites at once towards the mean and variance that the true factor would give. It stops when no
    margin's mean or spread would move by `tol` standard deviations. ln Z is stationary at the
    solution, so its error is of the order of `tol` squared.
    """
    rows, r = margin_rows(mode)
    tau = np.full(len(mode.costs), _MIN_PRECISION)
    tau[rows] += r**2
    eta = mode.alpha + tau * mode.margins
    damping = _DAMPING
    previous = np.inf
    for _ in range(max_sweeps):
        cavities = cavities_of(tau)
        variance = cavities.variance
        gain = 1 + tau * variance

        # The means settle slowest, and moving them needs no new factorisation.
        trial = eta
        shift = np.inf
        for _ in range(1 + _MEAN_STEPS):
            trial_mean, trial_beta = cavities.means(trial)
            tilted = _tilted_moments(trial_mean, variance, mode.costs)
            trial_shift = np.abs((tilted.slope - trial_beta) * np.sqrt(variance * gain)).max()
            if trial_shift >= shift:
                break
            eta = trial
            mean = trial_mean
            beta = trial_beta
            shift = trial_shift
            log_g, slope, shrink = tilted
            trial = eta + gain * (slope - beta)

        # Stop once the sites agree with the true factors.
        log_z = float(np.sum(log_g + (np.log(gain) - mean * beta) / 2)) - cavities.half_log_det
        del cavities  # Otherwise two factors would be in memory at once.
        mismatch = max(shift, np.abs(np.sqrt(shrink * gain) - 1).max())
        if mismatch <= tol:
            return Settled(log_z, beta)

        # Parallel updates overshoot when the margins are strongly correlated.
        damping = max(damping / 2, 0.1) if mismatch > previous else min(damping * 1.2, _DAMPING)
        previous = mismatch
        target = np.maximum((1 / shrink - 1) / variance, _MIN_PRECISION)
        tau = tau + damping * (target - tau)
        eta = eta + damping * (slope + target * (mean + variance * slope) - eta)
    warn(
        ConvergenceWarning(
            f"Expectation propagation did not settle in {max_sweeps} sweeps, so log_evidence_ is "
            "the Laplace value, which runs high. The classifier is unaffected. Try a smaller C."
        )
    )
    return None


def prior_factor(kernel: np.ndarray) -> np.ndarray:
    """L with L L' = `kernel`. Its columns are orthogonal, and the negligible ones are left out."""
    values, vectors = linalg.eigh(kernel)
    kept = values > 1e-10 * values[-1]
    return vectors[:, kept] * np.sqrt(values[kept])
