"""Synthetic logs, as one-hot rows with a rare event. Their rows look alike by chance."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
from scipy import sparse
from scipy.special import expit
from sklearn.preprocessing import OneHotEncoder


def click_log(
    n_rows: int, fields: Sequence[int], base: float = -4.5, effect: float = 0.5, seed: int = 0
) -> tuple[sparse.csr_matrix, np.ndarray]:
    """Independent fields, each with so many categories, whose frequencies follow Zipf's law.

    A click has the log-odds `base` on average. Each category adds a normal draw of size `effect`.
    """
    rng = np.random.default_rng(seed)
    codes, log_odds = [], np.full(n_rows, float(base))
    for n_categories in fields:
        shares = 1 / np.arange(1, n_categories + 1)
        shares /= shares.sum()
        effects = rng.normal(0, effect, n_categories)
        codes.append(rng.choice(n_categories, n_rows, p=shares))
        log_odds += effects[codes[-1]] - effects @ shares
    return OneHotEncoder().fit_transform(np.transpose(codes)), rng.random(n_rows) < expit(log_odds)


def access_log(
    n_rows: int, pairs: bool = True, seed: int = 0
) -> tuple[sparse.csr_matrix, np.ndarray]:
    """Requests for resources, of which a few are denied. A requester's role fixes most fields.

    With `pairs`, every two fields make a further one.
    """
    rng = np.random.default_rng(seed)
    n_roles, n_resources = 1200, 2500
    roles = rng.choice(n_roles, n_rows, p=rng.dirichlet(np.full(n_roles, 4.0)))
    resources = rng.zipf(1.3, n_rows) % n_resources
    codes = [rng.integers(size, size=n_roles)[roles] for size in (1000, 300, 150, 80, 50, 20)]
    codes.append(resources)
    if pairs:
        codes += [first * n_resources + second for first, second in combinations(codes, 2)]
    log_odds = rng.normal(-4.3, 2, n_roles)[roles] + rng.normal(0, 0.7, n_resources)[resources]
    X = OneHotEncoder().fit_transform(np.transpose(codes)) / np.sqrt(len(codes))
    return X, rng.random(n_rows) < expit(log_odds)
