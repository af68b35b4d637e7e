"""Measurements that need a process of their own. The scripts are in benchmarks/scripts."""

import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from scipy import sparse

SCRIPTS = Path(__file__).parent / "scripts"
LOCAL = Path(__file__).parent / "local"
# pip compiles Python's bytecode as it installs, but not every installer does.
_BYTECODE = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(LOCAL / "bytecode")}


def python_with(*requirements: str) -> list[str]:
    """The command for a Python that has those packages, in an environment that uv keeps."""
    isolated = ["uv", "run", "--quiet", "--no-project", "--isolated", "--python", sys.executable]
    return [*isolated, *(f"--with={each}" for each in requirements), "python"]


def run_program(*command: Any, environment: dict[str, str] | None = None) -> None:
    words, environment = list(map(str, command)), os.environ | _BYTECODE | (environment or {})
    done = subprocess.run(words, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{' '.join(words)} ended with status {done.returncode}:\n{done.stderr}")


def run_fastmoc(*arguments: Any) -> None:
    run_program(sys.executable, "-m", "fastmoc", *arguments)


def run_script(
    name: str,
    X: sparse.csr_matrix,
    Y: Any,
    *arguments: Any,
    python: Sequence[str] = (sys.executable,),
    environment: dict[str, str] | None = None,
) -> dict[str, np.ndarray]:
    """Run a script on a folder that holds X.npz and Y.npz, and return the arrays that it saves."""
    with TemporaryDirectory() as folder:
        Y = sparse.csr_matrix(Y if Y.ndim == 2 else Y[:, None])
        for stem, matrix in (("X", X), ("Y", Y)):
            sparse.save_npz(Path(folder, f"{stem}.npz"), matrix, compressed=False)
        run_program(*python, SCRIPTS / f"{name}.py", folder, *arguments, environment=environment)
        with np.load(Path(folder, "result.npz")) as file:
            return dict(file)


def peak_of_fastmoc(*arguments: Any) -> float:
    """Run the command, and return the peak of its resident memory in MB."""
    unused = sparse.csr_matrix((1, 1))
    return float(run_script("peak_memory", unused, unused, *arguments)["peak"]) / 1e6
