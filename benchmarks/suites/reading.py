"""Reading an svmlight file, against scikit-learn's `load_svmlight_file`."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.datasets import load_svmlight_file

from benchmarks.data import load_corpus
from benchmarks.measure import Options, Table, target, timed
from fastmoc.svmlight.reader import read_svmlight, read_svmlight_blocks

VALUE_FORMATS = {
    "all 1": "1",
    "6 digits": "{:.6g}",
    "16 digits, as scikit-learn writes": "{:.16g}",
    "17 digits": "{:.17g}",
}


def run(options: Options) -> list[Table]:
    corpus = load_corpus("gcide")
    X = corpus.X[:5000] if options.quick else corpus.X
    y = 2 * corpus.y(corpus.labels()[0])[: X.shape[0]] - 1
    rows = []
    with TemporaryDirectory() as folder:
        path = Path(folder) / "gcide.txt"
        for name, value_format in VALUE_FORMATS.items():
            _write(path, X, y, value_format)
            rows.append({"Values": name} | _compare(path))
    method = (
        f"gcide's {X.shape[0]:,} training rows ({X.nnz:,} tf-idf values) and one label, as an "
        "uncompressed file in the page cache. One thread, and the median of 3 reads. Each time "
        "runs from the path to the matrix, and leaves out imports and compilation. A pass in "
        "blocks leaves out the one scan that comes before the first pass. Same values means the "
        "same indices and labels, and every value equal bit for bit."
    )
    what = "`read_svmlight`, times faster than scikit-learn's reader (values: {Values})"
    targets = [target(what.format(**row), row["Times faster"], at_least=10) for row in rows]
    return [
        Table("Targets for reading", "From the table below.", targets),
        Table("Reading an svmlight file", method, rows),
    ]


def _write(path: Path, X: sparse.csr_matrix, y: np.ndarray, value_format: str) -> None:
    pairs = list(map(("{}:" + value_format).format, (X.indices + 1).tolist(), X.data.tolist()))
    with path.open("w") as file:
        for label, start, stop in zip(y, X.indptr[:-1], X.indptr[1:], strict=True):
            print(label, " ".join(pairs[start:stop]), file=file)


def _compare(path: Path) -> dict[str, Any]:
    blocks = read_svmlight_blocks(path, return_y=True)
    next(blocks())  # Compiles and scans.
    seconds, (X, y) = timed(lambda: read_svmlight(path), repeats=3)
    block_seconds, _ = timed(lambda: sum(X.nnz for X, _ in blocks()), repeats=3)
    peer_seconds, (X_peer, y_peer) = timed(lambda: load_svmlight_file(path), repeats=3)
    same = (
        X.shape == X_peer.shape
        and np.array_equal(X.indptr, X_peer.indptr)
        and np.array_equal(X.indices, X_peer.indices)
        and X.data.tobytes() == X_peer.data.tobytes()
        and np.array_equal(y, y_peer)
    )
    return {
        "File (MB)": round(path.stat().st_size / 1e6, 1),
        "load_svmlight_file (s)": round(peer_seconds, 3),
        "read_svmlight (s)": round(seconds, 4),
        "Times faster": round(peer_seconds / seconds, 1),
        "A pass in blocks (s)": round(block_seconds, 4),
        "Same values": "yes" if same else "no",
    }
