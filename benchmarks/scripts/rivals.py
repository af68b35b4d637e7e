"""Train a library that has its own environment: `rivals.py FOLDER PACKAGE SETTINGS_AS_JSON`."""

import json
import sys
from importlib.metadata import version
from pathlib import Path
from time import perf_counter
from unittest.mock import patch

import numpy as np
from scipy import sparse

Result = tuple[list[float], np.ndarray]


def multicore(X: sparse.csr_matrix, Y: sparse.csr_matrix, arguments: list[str]) -> Result:
    from liblinear.liblinearutil import parameter, problem, train

    seconds, weights = [], []
    for column, options in zip(Y.T, arguments, strict=True):
        converted = problem(2.0 * column.toarray().ravel() - 1, X, bias=1)
        start = perf_counter()
        model = train(converted, parameter(options))
        seconds.append(perf_counter() - start)
        weights.append(np.ctypeslib.as_array(model.w, (converted.n,)).copy())
    return seconds, np.column_stack(weights)


def libmultilabel(X: sparse.csr_matrix, Y: sparse.csr_matrix, arguments: str) -> Result:
    from libmultilabel.linear import train_1vsrest

    # It starts a thread for each core, and has no option for fewer.
    with patch("psutil.cpu_count", return_value=1):
        train_1vsrest(Y[:100], X[:100], options=arguments, verbose=False)  # Compiles.
        start = perf_counter()
        model = train_1vsrest(Y, X, options=arguments, verbose=False)
    return [perf_counter() - start], np.asarray(model.weights)


def napkinxc(X: sparse.csr_matrix, Y: sparse.csr_matrix, **settings: object) -> Result:
    from napkinxc.models import BR

    model = BR(str(folder / "model"), threads=1, norm=False, seed=0, **settings)
    X, Y = X.astype(np.float32), Y.astype(np.float32)
    start = perf_counter()
    model.fit(X, Y)
    seconds = perf_counter() - start
    # Its weights are not exposed, but they are its log-odds for the unit rows and an empty one.
    probes = sparse.eye(X.shape[1] + 1, X.shape[1], dtype=np.float32, format="csr")
    log_odds = np.zeros((probes.shape[0], Y.shape[1]))
    for row, pairs in enumerate(model.predict_proba(probes, top_k=Y.shape[1])):
        for label, probability in pairs:
            log_odds[row, label] = probability
    log_odds = np.log(log_odds) - np.log1p(-log_odds)
    log_odds[:-1] -= log_odds[-1]
    return [seconds], log_odds


if __name__ == "__main__":
    folder, package, settings = Path(sys.argv[1]), sys.argv[2], json.loads(sys.argv[3])
    train = {"liblinear-multicore": multicore, "libmultilabel": libmultilabel, "napkinxc": napkinxc}
    X, Y = (sparse.load_npz(folder / f"{stem}.npz") for stem in "XY")
    seconds, weights = train[package](X, Y, **settings)
    np.savez(folder / "result.npz", seconds=seconds, weights=weights, version=version(package))
