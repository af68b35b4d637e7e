"""The one loader of benchmark data."""

import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any

import joblib
import numpy as np
from scipy import sparse
from sklearn.datasets import fetch_rcv1
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import LabelBinarizer, StandardScaler, normalize

from benchmarks.gcide import DICTIONARY, rebuild_gcide
from benchmarks.logs import access_log, click_log
from benchmarks.measure import Options

DATA = Path(os.environ.get("FASTMOC_DATA", Path(__file__).parents[2] / "shared" / "data"))
CORPORA = ("gcide", "tibsid", "rcv1", "reuters21578", "bibtex", "ohsumed", "goemotions")
SITES = ("phospho_s", "phospho_t", "phospho_y")
CLICKS = "synthetic-clicks"
NOT_TEXT = ("hiv", *SITES, CLICKS)
# In these, most rows have look-alikes.
ACCESS, FEW_FIELDS = "synthetic-access", "synthetic-few-fields"
_CLICK_FIELDS = (4, 7, 24, 50, 200, 1000, 5000, 20_000)
_QUICK_ROWS = 4000
_QUICK_LABELS = 5


@dataclass(frozen=True, eq=False)
class Corpus:
    """Rows and their label indicators, split into training and test rows.

    `groups` numbers the training rows and then the test rows; no split parts a group. A label
    is measured if it has `min_positives` training positives.
    """

    name: str
    X: sparse.csr_matrix
    Y: sparse.csc_matrix
    X_test: sparse.csr_matrix
    Y_test: sparse.csc_matrix
    label_names: np.ndarray
    groups: np.ndarray | None = None
    min_positives: int = 10

    def trainable(self, at_least: int | None = None) -> np.ndarray:
        """The labels with enough training positives."""
        return np.flatnonzero(self.Y.getnnz(axis=0) >= (at_least or self.min_positives))

    def labels(self, at_least: int | None = None) -> np.ndarray:
        """Those of them with three positives in the test rows."""
        labels = self.trainable(at_least)
        return labels[self.Y_test.getnnz(axis=0)[labels] >= 3]

    def spread(self, count: int) -> list[int]:
        """Up to `count` labels, rarest first, one from the middle of each band of frequency."""
        labels = self.labels()
        labels = labels[np.argsort(self.Y.getnnz(axis=0)[labels], kind="stable")]
        bands = np.array_split(labels, min(count, len(labels)))
        return [int(band[len(band) // 2]) for band in bands]

    def commonest(self, count: int, at_least: int | None = None) -> list[int]:
        """Up to `count` labels, commonest first."""
        labels = self.labels(at_least)
        return labels[np.argsort(-self.Y.getnnz(axis=0)[labels], kind="stable")[:count]].tolist()

    def target(self, labels: Sequence[int]) -> np.ndarray | sparse.csc_matrix:
        """What `fit` takes for these labels: an indicator matrix, or a vector for one."""
        return self.y(labels[0]) if len(labels) == 1 else self.Y[:, labels]

    def y(self, label: int) -> np.ndarray:
        return self.Y[:, label].toarray().ravel()

    def y_test(self, label: int) -> np.ndarray:
        return self.Y_test[:, label].toarray().ravel()

    @property
    def is_large(self) -> bool:
        """Whether a peer takes too long to be run on every label in every setting."""
        return self.X.shape[0] > 50_000

    @cached_property
    def measured_labels(self) -> list[int]:
        """The labels over which quality is averaged."""
        return self.spread(48 if self.is_large else self.Y.shape[1])

    @cached_property
    def fingerprint(self) -> str:
        parts = (self.X, self.Y, self.X_test, self.Y_test)
        return joblib.hash([(M.shape, M.data, M.indices, M.indptr) for M in parts])

    def held_out(self, fold: int) -> np.ndarray:
        """A mask of one of three random thirds of the training rows."""
        groups = None if self.groups is None else self.groups[: self.X.shape[0]]
        return random_rows(self.X.shape[0], 1 / 3, groups=groups, skip=fold / 3)

    def fold(self, number: int) -> "Corpus":
        """The training rows alone, with one third of them as the test rows."""
        least = 2 * self.min_positives // 3
        return self._split(self.X, self.Y, self.held_out(number), min_positives=least)

    @cached_property
    def validation(self) -> "Corpus":
        return self.fold(0)

    def resplit(self, seed: int) -> "Corpus":
        """All the rows, split afresh in the same proportion."""
        X, Y = sparse.vstack([self.X, self.X_test]), sparse.vstack([self.Y, self.Y_test])
        is_test = random_rows(X.shape[0], self.X_test.shape[0] / X.shape[0], seed, self.groups)
        return self._split(X, Y, is_test, min_positives=self.min_positives)

    def _split(self, X: Any, Y: Any, is_test: np.ndarray, min_positives: int) -> "Corpus":
        groups = None if self.groups is None else self.groups[: X.shape[0]]
        corpus = split(self.name, X, Y, is_test, self.label_names, groups)
        return replace(corpus, min_positives=min_positives)


def random_rows(
    n_rows: int, share: float, seed: int = 0, groups: np.ndarray | None = None, skip: float = 0
) -> np.ndarray:
    """A mask of that share of the rows, or of their groups, after the first `skip` of them."""
    if groups is not None:
        distinct, groups = np.unique(groups, return_inverse=True)
        return random_rows(len(distinct), share, seed, skip=skip)[groups]
    ranks = np.random.default_rng(seed).permutation(n_rows)
    return (ranks >= round(skip * n_rows)) & (ranks < round((skip + share) * n_rows))


def split(
    name: str, X: Any, Y: Any, is_test: np.ndarray, names: Any, groups: np.ndarray | None = None
) -> Corpus:
    X, Y = sparse.csr_matrix(X, dtype=np.float64), sparse.csr_matrix(Y, dtype=np.int8)
    X.sort_indices()
    if groups is not None:
        groups = np.r_[groups[~is_test], groups[is_test]]
    parts = X[~is_test], Y[~is_test].tocsc(), X[is_test], Y[is_test].tocsc()
    return Corpus(name, *parts, np.asarray(names), groups)


def _tf_idf(counts: sparse.csr_matrix, is_test: np.ndarray) -> sparse.csr_matrix:
    counts = counts.astype(np.float64)
    return TfidfTransformer(sublinear_tf=True).fit(counts[~is_test]).transform(counts)


def _prepared(name: str) -> Corpus:
    with np.load(DATA / f"{name}.npz") as file:
        X = sparse.csr_matrix((file["data"], file["indices"], file["indptr"]), file["shape"])
        ones = np.ones(len(file["y_indices"]), np.int8)
        Y = sparse.csr_matrix((ones, file["y_indices"], file["y_indptr"]), file["y_shape"])
        is_test, names = file["is_test"].astype(bool), file["label_names"]
        groups = file.get("group")
    if name != "rcv1":  # It comes as tf-idf.
        X = _tf_idf(X, is_test)
    corpus = split(name, X, Y, is_test, names, groups)
    return replace(corpus, min_positives=50) if name == "tibsid" else corpus


def _debian_gcide() -> Corpus:
    counts, Y, names = rebuild_gcide()
    is_test = random_rows(counts.shape[0], 1 - 200_000 / counts.shape[0])
    return split("gcide-debian", _tf_idf(counts, is_test), Y, is_test, names)


def _full_rcv1() -> Corpus:
    rcv1 = fetch_rcv1()
    is_test = random_rows(rcv1.data.shape[0], 0.25)
    return split("rcv1-full", rcv1.data, rcv1.target, is_test, np.asarray(rcv1.target_names))


def _svmlight(path: Path) -> Corpus:
    from fastmoc import read_svmlight

    if not path.is_file():
        raise FileNotFoundError(
            f"{path} is neither a file nor a corpus. Give an svmlight file, one of "
            f"{', '.join(_BUILT)}, or set FASTMOC_DATA to a folder that holds {path}.npz."
        )
    X, Y = read_svmlight(path)
    if sparse.issparse(Y):
        names = np.arange(Y.shape[1])
    else:
        names, classes, counts = np.unique(Y, return_inverse=True, return_counts=True)
        if len(names) == 2:
            Y, names = (classes == counts.argmin())[:, None], names[[counts.argmin()]]
        else:
            Y = LabelBinarizer(sparse_output=True).fit_transform(classes)
    corpus = split(path.name, X, Y, random_rows(X.shape[0], 0.25), names.astype(str))
    if not len(corpus.labels()):
        raise ValueError(f"No label of {path} has 10 training and 3 test rows. Give more rows.")
    return corpus


def synthetic_corpus(n_rows: int = 200_000, n_features: int = 50_000, **settings: float) -> Corpus:
    """Generated rows of RCV1's density, and a fifth as many again to test on."""
    from fastmoc.datasets import make_corpus

    total = n_rows + n_rows // 5
    X, Y = make_corpus(total, n_features, **{"n_labels": 6} | settings)
    Y = Y if sparse.issparse(Y) else Y[:, None]
    return split("synthetic", X, Y, np.arange(total) >= n_rows, np.arange(Y.shape[1]).astype(str))


def _log(name: str, X: sparse.csr_matrix, y: np.ndarray) -> Corpus:
    is_test = np.arange(len(y)) >= 2 * len(y) // 3
    return split(name, normalize(X), y[:, None], is_test, ["event"])


_BUILT = {
    "gcide-debian": _debian_gcide,
    "rcv1-full": _full_rcv1,
    "synthetic": synthetic_corpus,
    CLICKS: lambda: _log(CLICKS, *click_log(300_000, _CLICK_FIELDS, effect=0.4)),
    ACCESS: lambda: _log(ACCESS, *access_log(60_000)),
    FEW_FIELDS: lambda: _log(FEW_FIELDS, *click_log(300_000, (10, 10, 10))),
}
_STAND_INS = {"gcide": "gcide-debian", "rcv1": "rcv1-full"}


@cache
def load_corpus(name: str) -> Corpus:
    """A prepared corpus or its public stand-in, one that is built here, or an svmlight file."""
    if name in (*CORPORA, "hiv") and (DATA / f"{name}.npz").is_file():
        return _prepared(name)
    if name in SITES:
        return load_sites(name)
    if name in _STAND_INS:
        return load_corpus(_STAND_INS[name])
    return _BUILT[name]() if name in _BUILT else _svmlight(Path(name))


@cache
def _shortened(name: str) -> Corpus:
    is_built = name == "synthetic"
    corpus = synthetic_corpus(_QUICK_ROWS, 2000, prior=0.03) if is_built else load_corpus(name)
    labels = np.argsort(-corpus.Y.getnnz(axis=0), kind="stable")[:_QUICK_LABELS]
    train, test = (
        random_rows(X.shape[0], _QUICK_ROWS / X.shape[0]) for X in (corpus.X, corpus.X_test)
    )
    return replace(
        corpus,
        X=corpus.X[train],
        Y=corpus.Y[train][:, labels],
        X_test=corpus.X_test[test],
        Y_test=corpus.Y_test[test][:, labels],
        label_names=corpus.label_names[labels],
        groups=None if corpus.groups is None else corpus.groups[np.r_[train, test]],
        min_positives=10,
    )


@cache
def _at_hand() -> str:
    """The corpus to use without the prepared data. RCV1 is a large download, so it is not that."""
    if DICTIONARY.is_file():
        return "gcide"
    print(
        "No data was named, and Debian's dict-gcide is not installed: these runs are on synthetic "
        "data. See --data in `python -m benchmarks --help`.",
        file=sys.stderr,
    )
    return "synthetic"


def corpora(options: Options, names: tuple[str, ...] = CORPORA) -> list[Corpus]:
    """The corpora for a suite: the one that was asked for, or else those of `names` at hand.

    Quick mode keeps a few thousand rows and the commonest labels of each.
    """
    if options.data:
        names = (options.data,)
    elif not DATA.is_dir():
        names = (_at_hand(),)
    return [(_shortened if options.quick else load_corpus)(name) for name in names]


def main_corpus(options: Options, name: str = "gcide") -> Corpus:
    """That corpus, or else the one at hand."""
    return corpora(options, (name,))[0]


def svmlight_rows(X: sparse.csr_matrix) -> list[str]:
    """Each row as one-based svmlight text with six digits, without its label."""
    pairs = list(map("{}:{:.6g}".format, (X.indices + 1).tolist(), X.data.tolist()))
    return [" ".join(pairs[start:stop]) for start, stop in pairwise(X.indptr.tolist())]


def table_names(prefix: str) -> list[str]:
    return sorted(path.stem for path in (DATA / "tables").glob(f"{prefix}*.npz"))


def load_table(name: str) -> dict[str, np.ndarray]:
    """Return `X` and `y`, and `group` for the phosphorylation tables."""
    with np.load(DATA / "tables" / f"{name}.npz") as file:
        return dict(file)


def imbalanced_tables(options: Options, seeds: Sequence[int] = (0, 1, 2)) -> list[Corpus]:
    """Each imb_ table, standardised, with a stratified quarter held out for each seed."""
    tables = []
    for name in [] if options.data else table_names("imb_")[: 1 if options.quick else None]:
        table = load_table(name)
        X, y, rows = table["X"].astype(np.float64), table["y"], np.arange(len(table["y"]))
        for seed in seeds:
            train, test = train_test_split(rows, test_size=0.25, stratify=y, random_state=seed)
            scaled = StandardScaler().fit(X[train]).transform(X)
            tables.append(split(name, scaled, y[:, None], np.isin(rows, test), ["rare"]))
    return tables


def load_sites(name: str) -> Corpus:
    """A phosphorylation table as unit rows, with a quarter of its proteins held out."""
    table = load_table(name)
    X, groups = normalize(sparse.csr_matrix(table["X"]).astype(np.float64)), table["group"]
    is_test = random_rows(len(groups), 0.25, groups=groups)
    return split(name, X, table["y"][:, None], is_test, ["site"], groups)
