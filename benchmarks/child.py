"""Measurements that need a process of their own. The scripts are in benchmarks/scripts."""

import json
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from scipy import sparse

_SCRIPTS = Path(__file__).parent / "scripts"
# Multicore LIBLINEAR takes the import name of liblinear-official, so they have to live apart.
_RIVALS = ("liblinear-multicore", "libmultilabel", "napkinxc")


class ChildFailed(RuntimeError):
    """A child process did not start, or did not finish."""


def run_script(
    name: str,
    X: sparse.csr_matrix,
    Y: Any,
    *arguments: str,
    python: Sequence[str] = (sys.executable,),
    environment: dict[str, str] | None = None,
) -> dict[str, np.ndarray]:
    """Run a script on a folder that holds X.npz and Y.npz, and return the arrays that it saves."""
    with TemporaryDirectory() as folder:
        Y = sparse.csr_matrix(Y if Y.ndim == 2 else Y[:, None])
        for stem, matrix in (("X", X), ("Y", Y)):
            sparse.save_npz(Path(folder, f"{stem}.npz"), matrix, compressed=False)
        command = [*python, str(_SCRIPTS / f"{name}.py"), folder, *arguments]
        environment = os.environ | (environment or {})
        try:
            done = subprocess.run(command, env=environment, capture_output=True, text=True)
        except FileNotFoundError:
            raise ChildFailed(f"{python[0]} is not installed") from None
        if done.returncode:
            print(done.stderr, file=sys.stderr)
            raise ChildFailed(f"its process ended with status {done.returncode}")
        with np.load(Path(folder, "result.npz")) as file:
            return dict(file)


def run_rival(name: str, X: sparse.csr_matrix, Y: Any, **settings: Any) -> dict[str, np.ndarray]:
    """Train a library of `_RIVALS`. Return its `seconds`, `weights` (bias last) and `version`."""
    python = ["uv", "run", "--quiet", "--no-project", "--isolated", "--python", sys.executable]
    python += [f"--with={package}" for package in _RIVALS] + ["python"]
    return run_script("rivals", X, Y, name, json.dumps(settings), python=python)


def rival_scores(result: dict[str, np.ndarray], X: sparse.csr_matrix) -> np.ndarray:
    return X @ result["weights"][:-1] + result["weights"][-1]
