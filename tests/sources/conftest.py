import numpy as np
import pytest
from scipy import sparse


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
