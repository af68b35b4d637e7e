"""Time a new process, and count what it compiles: `first_run.py FOLDER CLASS`."""

import sys
from pathlib import Path
from time import perf_counter

if __name__ == "__main__":
    start = perf_counter()
    import numpy as np
    from numba.core.event import install_recorder
    from scipy import sparse

    import fastmoc

    kind = getattr(fastmoc, sys.argv[2])
    importing = perf_counter() - start
    folder = Path(sys.argv[1])
    X, y = sparse.load_npz(folder / "X.npz"), sparse.load_npz(folder / "Y.npz").toarray().ravel()
    with install_recorder("numba:compile") as recorder:
        start = perf_counter()
        model = kind().fit(X, y)
        fitted = perf_counter()
        model.predict(X)
        seconds = [importing, fitted - start, perf_counter() - fitted]
    compiled = sum(event.is_start for _, event in recorder.buffer)
    np.savez(folder / "result.npz", seconds=seconds, compiled=compiled)
