"""The two-class normaliser  N(X) = E prod nu(theta_i),  theta ~ N(0, K), by Monte Carlo.

nu is the chance that a row gets a label at all. It peaks at both theta = 1 and theta = -1, so
no single Gaussian fits the integrand. At C = 0 it is 1, and the prior is exact. Particles are
carried from there through rising C, so that one run gives N for every candidate.
"""

import numpy as np
from scipy import linalg
from scipy.special import expit, logsumexp, softmax

from fastmoc.evidence.likelihood import label_log_odds, log_labelled

_PARTICLES = 128
_LEAPS = 5
# C rises as fast as leaves this share of the particles effective.
_EFFECTIVE_SHARE = 0.9
# It never rises faster than this, as the particles cannot see a region that opens up beside them.
_MAX_GROWTH = 0.07
_ACCEPTANCE = 0.7


def prior_factor(kernel: np.ndarray) -> np.ndarray:
    """L with L L' = `kernel`. Its columns are orthogonal, and the negligible ones are left out."""
    values, vectors = linalg.eigh(kernel)
    kept = values > 1e-10 * values[-1]
    return vectors[:, kept] * np.sqrt(values[kept])


def _slope(scores: np.ndarray, C: float) -> np.ndarray:
    """The derivative of ln nu."""
    positive = expit(label_log_odds(scores, C))
    return C * (positive * (scores < 1) - (1 - positive) * (scores > -1))


def _move(
    particles: np.ndarray,
    factor: np.ndarray,
    weights: np.ndarray,
    C: float,
    step: float,
    rng: np.random.Generator,
) -> float:
    """Make one Hamiltonian move of each particle, in place; return the share accepted."""
    scores = particles @ factor.T
    slope = _slope(scores, C)
    # The likelihood stiffens each direction in proportion to its prior variance.
    mass = 1 + np.mean(slope**2, axis=0) * weights @ factor**2

    def energy(position: np.ndarray, scores: np.ndarray, momentum: np.ndarray) -> np.ndarray:
        quadratic = (position**2 + momentum**2 / mass).sum(axis=1) / 2
        return quadratic - log_labelled(scores, C) @ weights

    position, momentum = particles.copy(), rng.standard_normal(particles.shape) * np.sqrt(mass)
    before = energy(position, scores, momentum)
    steps = step * rng.uniform(0.5, 1.5, (len(particles), 1))
    momentum += steps / 2 * ((slope * weights) @ factor - position)
    for leap in range(1, _LEAPS + 1):
        position += steps * momentum / mass
        scores = position @ factor.T
        force = (_slope(scores, C) * weights) @ factor - position
        momentum += steps * force / (2 if leap == _LEAPS else 1)
    accepted = energy(position, scores, momentum) - before < rng.exponential(size=len(particles))
    particles[accepted] = position[accepted]
    return float(accepted.mean())


def log_label_normalizers(
    kernel: np.ndarray, weights: np.ndarray, Cs: np.ndarray, seed: int
) -> np.ndarray:
    """ln N(X) at each of the increasing `Cs`, with row i counted `weights[i]` times."""
    rng = np.random.default_rng(seed)
    factor = prior_factor(kernel)
    particles = rng.standard_normal((_PARTICLES, factor.shape[1]))
    results = np.empty(len(Cs))
    C, stride, step, total = 0.0, 1 / weights.sum(), 0.3, 0.0
    for index, target in enumerate(Cs):
        while target > C:
            scores = particles @ factor.T
            current = log_labelled(scores, C) @ weights
            stride = min(2 * stride, _MAX_GROWTH * max(C, 1))
            while True:
                following = min(C + stride, target)
                gains = log_labelled(scores, following) @ weights - current
                shares = softmax(gains)
                if _EFFECTIVE_SHARE * _PARTICLES * (shares @ shares) <= 1:
                    break
                stride = 0.7 * (following - C)
            C = following
            total += logsumexp(gains) - np.log(_PARTICLES)
            comb = (np.arange(_PARTICLES) + rng.random()) / _PARTICLES
            particles = particles[np.searchsorted(np.cumsum(shares)[:-1], comb)]
            for _ in range(2):
                step *= np.exp(_move(particles, factor, weights, C, step, rng) - _ACCEPTANCE)
        results[index] = total
    return results
