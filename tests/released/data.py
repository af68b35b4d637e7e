"""The synthetic data behind the released fixtures. Any change here invalidates them.

It draws from `RandomState`, whose stream NumPy keeps the same in every version.
"""

from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import sparse

FIXTURES = Path(__file__).parent / "fixtures"
N_TEST = 60
# Each release's folder of fixtures.
RELEASES = {"e1bc336": FIXTURES, "718d77f": FIXTURES / "718d77f", "bdad8e7": FIXTURES / "bdad8e7"}


class Data(NamedTuple):
    X: sparse.csr_array | np.ndarray
    Y: np.ndarray
    test: sparse.csr_array | np.ndarray

    @property
    def y(self):
        return self.Y[:, 0]

    @property
    def classes(self):
        first = np.where(self.Y.any(axis=1), self.Y.argmax(axis=1), 3)
        return np.array(["art", "law", "sea", "zzz"])[first]

    @property
    def weights(self):
        return np.random.RandomState(1).randint(0, 4, len(self.Y)) * 0.75

    def positives(self, label=0):
        return self.X[np.flatnonzero(self.Y[:, label])]


def _split(X, Y):
    return Data(X[N_TEST:], Y[N_TEST:], X[:N_TEST])


def _rounded(values):
    """Some fits order rows by a hash of their bits, so the last bit must not depend on the CPU."""
    return np.round(values * 4096) / 4096


def _labels(rng, n_rows, prior):
    shares = np.where(np.arange(n_rows) < N_TEST, 0.25, prior)
    return (rng.rand(n_rows, 3) < shares[:, None]).astype(int)


@cache
def corpus(n_rows=1500, width=200, n_words=20, prior=0.05):
    """Rows like tf-idf. Eight themes correlate the words, and three labels each favour some."""
    rng, n_rows = np.random.RandomState(0), n_rows + N_TEST
    Y, shape = _labels(rng, n_rows, prior), (n_rows, n_words)
    words = (width * rng.rand(*shape) ** 3).astype(int)
    themes, topics = rng.randint(width, size=(8, 12)), rng.randint(width, size=(3, 10))
    of_theme = themes[rng.randint(8, size=(n_rows, 1)), rng.randint(12, size=shape)]
    words = np.where(rng.rand(*shape) < 0.3, of_theme, words)
    for label, topic in enumerate(topics):
        is_on_topic = rng.rand(*shape) < 0.15 * Y[:, [label]]
        words = np.where(is_on_topic, topic[rng.randint(10, size=shape)], words)
    values = _rounded((0.5 + rng.rand(words.size)) * np.log(2 + words.ravel()) / 25)
    rows = np.repeat(np.arange(n_rows, dtype=np.int32), n_words)
    return _split(
        sparse.csr_array((values, (rows, words.ravel().astype(np.int32))), (n_rows, width)), Y
    )


def large_corpus():
    """Enough rows and columns that the factors come from a pilot sample of both."""
    return corpus(12_000, 8000, 30, 0.02)


def hashed(data, width=2**22):
    """The same rows, with their columns scattered as a hashing vectoriser would."""

    def scatter(X):
        columns = (X.indices.astype(np.int64) * 2654435761 % width).astype(np.int32)
        return sparse.csr_array((X.data, columns, X.indptr), (X.shape[0], width)).sorted_indices()

    return Data(scatter(data.X), data.Y, scatter(data.test))


@cache
def table(n_rows=600, width=10, prior=0.1):
    """Dense, correlated columns of unequal scale. The first lies far from zero."""
    rng, n_rows = np.random.RandomState(0), n_rows + N_TEST
    Y = _labels(rng, n_rows, prior)
    X = rng.randn(n_rows, width) + rng.randn(n_rows, 2) @ rng.randn(2, width)
    X = (X + Y @ rng.randn(3, width)) * rng.uniform(0.5, 2, width)
    X[:, 0] += 100
    return _split(_rounded(X), Y)


def converted(data, convert):
    return lambda: data()._replace(X=convert(data().X), test=convert(data().test))


def single(X):
    return X.astype(np.float32)
