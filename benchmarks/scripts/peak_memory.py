"""How far one `fit` raises the resident memory of a new process. For Linux."""

import ctypes
import sys
from pathlib import Path

import numpy as np
from scipy import sparse

from fastmoc import MomentClassifier


def resident_bytes(field: str) -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(1024 * int(line.split()[1]) for line in lines if line.startswith(field))


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    X, Y = (sparse.load_npz(folder / f"{stem}.npz") for stem in "XY")
    y = Y if Y.shape[1] > 1 else Y.toarray().ravel()
    # Load the compiled code, then hand back what that fit freed, or the next would reuse it unseen.
    MomentClassifier().fit(X, Y[:, :20] if Y.shape[1] > 1 else y)
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # Resets the high-water mark.
    before = resident_bytes("VmRSS")
    MomentClassifier().fit(X, y)
    np.savez(folder / "result.npz", peak=resident_bytes("VmHWM") - before)
