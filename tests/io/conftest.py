import numpy as np
import pytest
from scipy import sparse

import fastmoc
from fastmoc.records import archive


@pytest.fixture(scope="session")
def small():
    """Sparse rows, a rare label, three classes and three labels."""
    X = sparse.random_array((240, 30), density=0.2, rng=np.random.default_rng(0), format="csr")
    topics = X[:, :12].toarray().reshape(-1, 3, 4).sum(axis=2)
    Y = (topics > 0.9).astype(int)
    return X, Y[:, 0], topics.argmax(axis=1), Y


@pytest.fixture(scope="session")
def widen():
    def widen(X, width=2**24):
        indices = X.indices.astype(np.int64) * 7919 * 31 % width
        return sparse.csr_array((X.data, indices, X.indptr), shape=(X.shape[0], width))

    return widen


@pytest.fixture
def reloaded(tmp_path):
    def reloaded(obj, **options):
        fastmoc.save(obj, tmp_path / "saved", **options)
        return fastmoc.load(tmp_path / "saved")

    return reloaded


@pytest.fixture
def deflating(monkeypatch):
    """Small files are compressed as large ones are."""
    monkeypatch.setattr(archive, "_LARGE_FILE", 0)
