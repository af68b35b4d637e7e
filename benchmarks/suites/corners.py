"""How fast are the less usual inputs: many rows for a kernel, gzip, arrays of zeros and text?"""

import gzip
import io
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from sklearn.datasets import dump_svmlight_file, load_svmlight_file
from sklearn.metrics import average_precision_score
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, LinearSVC

from benchmarks.child import run_fastmoc
from benchmarks.data import Corpus, corpora, load_table, table_names
from benchmarks.measure import (
    AP,
    FASTER,
    Options,
    Row,
    Table,
    milliseconds,
    race,
    rounded,
    timed,
)
from fastmoc import EvidenceSVC, RareSVC, load

EVIDENCE = "EvidenceSVC on thousands of rows"
ZEROS = "Mostly zero arrays"
_FEWEST_TABLE_ROWS = 1700


def first_corpus(options: Options, name: str) -> tuple[Corpus, int]:
    """A corpus, and its label of middling frequency."""
    corpus = next(iter(corpora(options, (name,))))
    return corpus, corpus.spread(1)[0]


def evidence_row(name: str, most_rows: int) -> Row:
    table = load_table(name)
    X, y = table["X"].astype(np.float64), table["y"].astype(int)
    n_rows = min(most_rows, int(0.7 * len(y)))
    X, X_test, y, y_test = train_test_split(
        X, y, train_size=n_rows, test_size=min(len(y) - n_rows, 5000), stratify=y, random_state=0
    )
    scaler = StandardScaler().fit(X)
    X, X_test = scaler.transform(X), scaler.transform(X_test)
    grid = {"C": 10.0 ** np.arange(-1, 4), "gamma": 2.0 ** np.arange(-5, 4, 2) / X.shape[1]}
    seconds, model = timed(partial(EvidenceSVC().fit, X, y))
    search_seconds, search = timed(partial(GridSearchCV(SVC(), grid, cv=5).fit, X, y))
    return {
        "Table": name,
        "Rows": n_rows,
        "Support vectors": len(model.support_),
        "Seconds": rounded(seconds),
        "Search seconds": rounded(search_seconds),
        FASTER: rounded(search_seconds / seconds, 2),
        "Error": round(1 - model.score(X_test, y_test), 4),
        "Search error": round(1 - search.score(X_test, y_test), 4),
    }


def evidence(options: Options) -> Table:
    EvidenceSVC().fit([[0.0], [1.0]], [0, 1])  # Compile outside the clock.
    names = [*table_names("ad_"), *table_names("imb_")]
    names = [name for name in names if len(load_table(name)["y"]) >= _FEWEST_TABLE_ROWS]
    if options.quick:
        rows = [evidence_row(names[0], 700)]
    else:
        rows = [evidence_row(name, 4900) for name in names]
    method = (
        "EvidenceSVC() against a five-fold GridSearchCV of SVC over 25 candidates: C from 0.1 to "
        "1,000, and gamma from 1/32 to 8 over the number of columns. Every table of at least "
        f"{_FEWEST_TABLE_ROWS:,} rows, with one split and standardised columns. One thread."
    )
    return Table(EVIDENCE, method, rows)


def gzip_file(options: Options) -> Table:
    corpus, label = first_corpus(options, "gcide")
    text = io.BytesIO()
    dump_svmlight_file(corpus.X, corpus.y(label), text, comment="Indices start at zero.")
    packed = gzip.compress(text.getvalue(), 1)

    def quality(model: RareSVC | LinearSVC) -> float:
        scores = model.decision_function(corpus.X_test[:, : model.n_features_in_])
        return round(average_precision_score(corpus.y_test(label), scores), 3)

    def load_and_fit(path: Path) -> LinearSVC:
        X, y = load_svmlight_file(path, zero_based=True)
        X.indices, X.indptr = X.indices.astype(np.int32), X.indptr.astype(np.int32)
        return LinearSVC().fit(X, y)

    rows = []
    with TemporaryDirectory() as folder:
        path, output = Path(folder, "rows.gz"), Path(folder, "model")
        train = partial(run_fastmoc, "train", "-q", "--stream", path, output)
        for copies in (1,) if options.quick else (1, 10):
            path.write_bytes(packed * copies)
            train()  # Compile outside the clock.
            seconds, _ = timed(train)
            peer_seconds, peer = timed(partial(load_and_fit, path))
            rows.append(
                {
                    "Rows": copies * corpus.X.shape[0],
                    "Seconds": rounded(seconds),
                    "Peer seconds": rounded(peer_seconds),
                    FASTER: rounded(peer_seconds / seconds, 2),
                    AP: quality(load(output)),
                    f"Peer {AP.lower()}": quality(peer),
                }
            )
    method = (
        f"`fastmoc train --stream` on a gzip file of one {corpus.name} label, with the start of "
        "its process. The peer is `load_svmlight_file` and `LinearSVC()`, which hold all the rows "
        "in memory. The larger file repeats the smaller."
    )
    return Table("A streamed gzip file", method, rows)


def mostly_zero(options: Options) -> Table:
    forms = {"C order": np.asarray, "Fortran order": np.asfortranarray, "pandas": pd.DataFrame}
    rows = []
    for name in ("bibtex",) if options.quick else ("bibtex", "ohsumed", "phospho_t"):
        corpus, label = first_corpus(options, name)
        y, y_test = corpus.y(label), corpus.y_test(label)
        for form, make in forms.items():
            X = make(corpus.X.toarray())
            runs = race(
                {"own": partial(RareSVC().fit, X, y), "peer": partial(LinearSVC().fit, X, y)}
            )
            (seconds, model), (peer_seconds, peer) = runs.values()
            own_ap, peer_ap = (
                round(average_precision_score(y_test, each.decision_function(corpus.X_test)), 3)
                for each in (model, peer)
            )
            rows.append(
                {
                    "Corpus": corpus.name,
                    "Form": form,
                    "Time (ms)": milliseconds(seconds),
                    "LinearSVC (ms)": milliseconds(peer_seconds),
                    FASTER: rounded(peer_seconds / seconds, 2),
                    AP: own_ap,
                    f"LinearSVC {AP.lower()}": peer_ap,
                }
            )
    method = "RareSVC() and LinearSVC() on the same dense input, for one label. Medians of three."
    return Table(ZEROS, method, rows)


def text_columns(options: Options) -> Table:
    corpus, label = first_corpus(options, "gcide")
    X, y = corpus.X, corpus.y(label)
    words = np.where(y, "rare", "common")
    sources = np.random.default_rng(0).integers(len(y) // 20, size=len(y))
    names = pd.Series(np.char.add("source ", sources.astype(str)))
    plain = "Integer labels"
    calls = {
        plain: partial(RareSVC().fit, X, y),
        "A Series of text labels": partial(RareSVC().fit, X, pd.Series(words)),
        "The same, as objects": partial(RareSVC().fit, X, pd.Series(words, dtype=object)),
        "Integer groups": partial(RareSVC().fit, X, y, groups=sources),
        "A Series of text groups": partial(RareSVC().fit, X, y, groups=names),
        "LinearSVC() on the text labels": partial(LinearSVC().fit, X, pd.Series(words)),
    }
    times = {name: seconds for name, (seconds, _) in race(calls, 7).items()}
    rows = [
        {"Fit": name, "Time (ms)": milliseconds(each), "Time ratio": round(each / times[plain], 2)}
        for name, each in times.items()
    ]
    method = (
        f"RareSVC() on one {corpus.name} label. The groups are random, of about 20 rows each. "
        "Medians of seven."
    )
    return Table("Text labels and groups", method, rows)


def run(options: Options) -> list[Table]:
    return [part(options) for part in (evidence, gzip_file, mostly_zero, text_columns)]
