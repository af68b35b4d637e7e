"""One job under a cap on memory and time, on Linux: `capped.py FOLDER JOB SCALE`."""

import gzip
import resource
import sys
from pathlib import Path
from time import perf_counter

import numpy as np
from peak_memory import rise_during
from scipy import sparse

from fastmoc import Background, RareSVC, Review
from fastmoc.cli.commands import fastmoc
from fastmoc.cli.console import run

MAX_BYTES, MAX_SECONDS = 8 * 10**9, 300


def prepare(job, X, y, scale, folder):
    """Return the job as a call, with one of its sizes multiplied by `scale`."""
    if job == "classes":
        classes = np.arange(X.shape[0]) % (100 * scale)
        return lambda: RareSVC().fit(X, classes)
    if job == "rank":
        return lambda: Background.from_data(X, 100 * scale)
    if job == "columns":
        X = sparse.hstack([X[np.roll(np.arange(len(y)), copy)] for copy in range(scale)], "csr")
        return lambda: RareSVC().fit(X, y)
    if job == "gzip":
        rows = (" ".join(f"{j + 1}:1" for j in row) for row in np.split(X.indices, X.indptr[1:-1]))
        text = "".join(map("{} {}\n".format, y.tolist(), rows)).encode()
        (folder / "rows.gz").write_bytes(gzip.compress(text, 1) * 5 * scale)
        words = ["train", "-q", str(folder / "rows.gz"), str(folder / "model")]
        return lambda: run(fastmoc, words) and sys.exit(1)
    if job == "scores":
        model = RareSVC().fit(X, np.arange(X.shape[0]) % 100)
    X, y = sparse.vstack([X] * 10 * scale, "csr"), np.tile(y, 10 * scale)
    X.data *= np.random.default_rng(0).uniform(0.5, 1.5, X.nnz)
    if job == "scores":
        return lambda: model.predict_proba(X)
    if job == "rows":
        return lambda: RareSVC().fit(X, y)

    def review():
        review = Review(X, query=X[[y.argmax()]])
        for _ in range(10):
            review.record(rows := review.next(20), y[rows])
            review.can_stop()
        review.save(folder / f"review{perf_counter()}")

    return review


if __name__ == "__main__":
    folder, job, scale = Path(sys.argv[1]), sys.argv[2], int(sys.argv[3])
    resource.setrlimit(resource.RLIMIT_AS, (MAX_BYTES, MAX_BYTES))
    resource.setrlimit(resource.RLIMIT_CPU, (MAX_SECONDS, MAX_SECONDS))
    X, Y = (sparse.load_npz(folder / f"{stem}.npz") for stem in "XY")
    y = Y.toarray().ravel()
    prepare(job, X, y, 1, folder)()  # Loads the compiled code.
    call = prepare(job, X, y, scale, folder)
    start = perf_counter()
    peak = rise_during(call)
    np.savez(folder / "result.npz", peak=peak, seconds=perf_counter() - start)
