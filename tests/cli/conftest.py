from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.datasets import dump_svmlight_file

from fastmoc.cli.commands import fastmoc
from fastmoc.cli.console import run


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Run a command line in an empty folder, and require an exit status."""
    monkeypatch.chdir(tmp_path)

    def call(line, status=0):
        found = run(fastmoc, line.split())
        result = capsys.readouterr()
        assert found == status, result.err
        return result

    return call


@pytest.fixture
def data(cli):
    """Synthetic rows with ties, as the one-based files `binary`, `multiclass` and `multilabel`."""
    rng = np.random.default_rng(0)
    Y = (rng.random((300, 3)) < 0.12).astype(int)
    X = (rng.random((300, 9)) < 0.15 + 0.6 * np.tile(Y, 3)).astype(float)
    targets = {
        "binary": 2 * Y[:, 0] - 1,
        "rare_first": 2 - Y[:, 0],
        "multiclass": (Y[:, :2] * [1, 2]).max(axis=1) + 5,
        "multilabel": Y,
    }
    for name, y in targets.items():
        dump_svmlight_file(X, y, name, zero_based=False, multilabel=y.ndim == 2)
    return SimpleNamespace(X=X, **targets)
