"""Peak resident memory on Linux: `peak_memory.py FOLDER CLASS`, or `FOLDER COMMAND ...`."""

import ctypes
import runpy
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
from scipy import sparse

import fastmoc


def resident_bytes(field: str) -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(1024 * int(line.split()[1]) for line in lines if line.startswith(field))


def rise_during(call: Callable[[], object]) -> int:
    # Hand back what earlier work freed, or this call would reuse it unseen.
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # Resets the high-water mark.
    before = resident_bytes("VmRSS")
    call()
    return resident_bytes("VmHWM") - before


def rise_in_fit(folder: Path, kind: type) -> int:
    X, Y = (sparse.load_npz(folder / f"{stem}.npz") for stem in "XY")
    y = Y if Y.shape[1] > 1 else Y.toarray().ravel()
    kind().fit(X, Y[:, :48] if Y.shape[1] > 1 else y)  # Loads the compiled code.
    return rise_during(lambda: kind().fit(X, y))


def peak_of_command() -> int:
    try:
        runpy.run_module("fastmoc", run_name="__main__")
    except SystemExit as stop:
        if stop.code:
            raise
    return resident_bytes("VmHWM")


if __name__ == "__main__":
    folder, job = Path(sys.argv.pop(1)), sys.argv[1]
    peak = peak_of_command() if job.islower() else rise_in_fit(folder, getattr(fastmoc, job))
    np.savez(folder / "result.npz", peak=peak)
