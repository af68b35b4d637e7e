"""The one loader of benchmark data."""

import os
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import TfidfTransformer

DATA = Path(os.environ.get("FASTMOC_DATA", Path(__file__).parents[2] / "shared" / "data"))


@dataclass(frozen=True)
class Corpus:
    """tf-idf rows and their label indicators, split into training and test rows."""

    name: str
    X: sparse.csr_matrix
    Y: sparse.csc_matrix
    X_test: sparse.csr_matrix
    Y_test: sparse.csc_matrix
    label_names: np.ndarray

    def labels(self, at_least: int = 10) -> np.ndarray:
        """The labels with that many training positives, and three in the test rows."""
        train, test = self.Y.getnnz(axis=0), self.Y_test.getnnz(axis=0)
        return np.flatnonzero((train >= at_least) & (test >= 3))

    def y(self, label: int) -> np.ndarray:
        return self.Y[:, label].toarray().ravel()

    def y_test(self, label: int) -> np.ndarray:
        return self.Y_test[:, label].toarray().ravel()


@cache
def load_corpus(name: str) -> Corpus:
    with np.load(DATA / f"{name}.npz") as file:
        X = sparse.csr_matrix((file["data"], file["indices"], file["indptr"]), file["shape"])
        ones = np.ones(len(file["y_indices"]), np.int8)
        Y = sparse.csr_matrix((ones, file["y_indices"], file["y_indptr"]), file["y_shape"])
        is_test, names = file["is_test"].astype(bool), file["label_names"]
    X = X.astype(np.float64)
    if name != "rcv1":  # RCV1 comes as tf-idf.
        X = TfidfTransformer(sublinear_tf=True).fit(X[~is_test]).transform(X)
    X.sort_indices()
    return Corpus(name, X[~is_test], Y[~is_test].tocsc(), X[is_test], Y[is_test].tocsc(), names)


def table_names(prefix: str) -> list[str]:
    return sorted(path.stem for path in (DATA / "tables").glob(f"{prefix}*.npz"))


def load_table(name: str) -> dict[str, np.ndarray]:
    """Return `X` and `y`, and `group` for the phosphorylation tables."""
    with np.load(DATA / "tables" / f"{name}.npz") as file:
        return dict(file)
