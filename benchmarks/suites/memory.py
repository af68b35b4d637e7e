"""Peak memory of `fit` beyond the data: as it is, hashed very wide, and with 10,000 labels."""

import numpy as np
from scipy import sparse

from benchmarks.child import run_script
from benchmarks.data import main_corpus
from benchmarks.measure import Options, Table, rounded, target
from fastmoc.datasets import make_corpus

TIMED = False
FOLLOWS_DATA = True


def hashed(X: sparse.csr_matrix, width: int) -> sparse.csr_matrix:
    """X with each column moved to a random one of `width`."""
    columns = np.random.default_rng(0).integers(width, size=X.shape[1], dtype=np.int32)
    wide = sparse.csr_matrix((X.data, columns[X.indices], X.indptr), (X.shape[0], width), copy=True)
    wide.sum_duplicates()
    return wide


def run(options: Options) -> list[Table]:
    corpus = main_corpus(options)
    y = corpus.y(corpus.spread(1)[0])
    n_rows, width, n_labels = (5000, 10_000, 100) if options.quick else (500_000, 10**6, 10_000)
    many = make_corpus(n_rows, width, n_labels=n_labels, prior=100 / n_rows)
    cases = (
        (corpus.name, corpus.X, y, 60),
        (f"{corpus.name} hashed into 2^24 columns", hashed(corpus.X, 2**24), y, 500),
        (f"{n_labels:,} synthetic labels", *many, 2000),
    )
    rows, targets = [], []
    for name, X, Y, limit in cases:
        peak = float(run_script("peak_memory", X, Y)["peak"]) / 1e6
        rows.append(
            {
                "Data": name,
                "Rows": X.shape[0],
                "Columns": X.shape[1],
                "X (MB)": rounded((X.data.nbytes + X.indices.nbytes + X.indptr.nbytes) / 1e6),
                "Peak beyond the data (MB)": rounded(peak),
            }
        )
        targets.append(target(f"Peak MB of `fit` beyond the data: {name}", peak, at_most=limit))
    method = (
        "The rise in a process's peak resident memory during `MomentClassifier().fit`, with the "
        "data and the compiled code already loaded and freed memory returned to the system. The "
        "fitted model is included. Each synthetic label has 100 positives. It needs Linux."
    )
    return [
        Table("Targets for memory", "From the table below.", targets),
        Table("Peak memory", method, rows),
    ]
