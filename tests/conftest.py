import os

# The tests run in a process for each core, so further threads would only get in each other's way.
os.environ.setdefault("OMP_NUM_THREADS", "1")

import numpy as np
import pytest
from hypothesis import settings
from scipy import sparse

import fastmoc
from benchmarks.data import DATA
from fastmoc.records import archive

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    if not DATA.is_dir():
        pytest.skip("the real data sets are absent: set FASTMOC_DATA to their folder")
    return DATA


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


@pytest.fixture(scope="session")
def corpus():
    """Synthetic rows, wide and long enough for the randomized factors, and three rare labels."""
    rng = np.random.default_rng(0)
    n_rows, width, length = 9000, 700, 40
    Y = rng.random((n_rows, 3)) < 0.02
    Y[:2000] = False
    columns = (width * rng.random((n_rows, length)) ** 2).astype(int)
    for label in range(3):
        columns[Y[:, label], 2 * label : 2 * label + 2] = rng.integers(
            600 + 10 * label, 610 + 10 * label, (Y[:, label].sum(), 2)
        )
    rows = np.arange(n_rows).repeat(length)
    X = sparse.csr_array((rng.random(rows.size), (rows, columns.ravel())), (n_rows, width))
    return X, Y


@pytest.fixture(scope="session")
def cluster():
    """Two worker processes on loopback."""
    distributed = pytest.importorskip("distributed")
    with distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        processes=True,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    ) as cluster:
        yield cluster
