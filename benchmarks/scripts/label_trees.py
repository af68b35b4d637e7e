"""Train and test a label tree: `label_trees.py FOLDER PACKAGE N_TRAINING N_TIMED N_THREADS`."""

import sys
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from time import perf_counter

import numpy as np
from scipy import sparse

# The seconds of training, and a function from one row to its top five labels.
Trained = tuple[float, Callable[[sparse.csr_matrix], list[int]]]


def pairs(row: sparse.csr_matrix) -> list[tuple[int, float]]:
    return list(zip(row.indices.tolist(), row.data.tolist(), strict=True))


def omikuji(X: sparse.csr_matrix, Y: sparse.csr_matrix, path: Path, n_threads: int) -> Trained:
    from omikuji import Model, _ThreadPoolHandle, lib

    data = path.with_suffix(".txt")
    with data.open("w") as file:
        print(*X.shape, Y.shape[1], file=file)
        for row, labels in zip(X, Y.tolil().rows, strict=True):
            print(",".join(map(str, labels)), *(f"{j}:{x:.6g}" for j, x in pairs(row)), file=file)
    # `Model.train_on_data` would count the reading of that file as training.
    pool = _ThreadPoolHandle(n_threads)
    rows = lib.load_omikuji_data_set(bytes(data), pool.ptr)
    start = perf_counter()
    model = Model(lib.train_omikuji_model(rows, Model.default_hyper_param(), pool.ptr), pool)
    seconds = perf_counter() - start
    model.save(str(path))
    model.densify_weights()
    return seconds, lambda row: [label for label, _ in model.predict(pairs(row), top_k=5)]


def napkinxc(X: sparse.csr_matrix, Y: sparse.csr_matrix, path: Path, n_threads: int) -> Trained:
    from napkinxc.models import PLT

    model = PLT(str(path), threads=n_threads, seed=0)
    start = perf_counter()
    model.fit(X, Y)
    seconds = perf_counter() - start
    model.load()
    return seconds, lambda row: model.predict(row, top_k=5)[0]


if __name__ == "__main__":
    folder, package = Path(sys.argv[1]), sys.argv[2]
    n_train, n_timed, n_threads = map(int, sys.argv[3:])
    X, Y = (sparse.load_npz(folder / f"{stem}.npz").astype(np.float32) for stem in "XY")
    train = {"omikuji": omikuji, "napkinxc": napkinxc}[package]
    seconds, top_five = train(X[:n_train], Y, folder / "model", n_threads)
    top, row_seconds = [], []
    for row in X[n_train:]:
        start = perf_counter()
        top.append(top_five(row))
        row_seconds.append(perf_counter() - start)
    np.savez(
        folder / "result.npz",
        seconds=seconds,
        top=top,
        row_seconds=np.median(row_seconds[:n_timed]),
        size=sum(file.stat().st_size for file in (folder / "model").iterdir()),
        version=version(package),
    )
