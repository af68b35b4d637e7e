"""How good are the parameters that evidence chooses, and how fast, beside grid search?"""

from collections.abc import Iterator
from functools import partial
from itertools import islice

import numpy as np
from sklearn.calibration import CalibratedClassifierCV
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, OneClassSVM

from benchmarks import peer
from benchmarks.data import corpora, load_table, table_names
from benchmarks.measure import AP, FASTER, Options, Table, mean_row, timed
from fastmoc import Background, EvidenceOneClassSVM, EvidenceSVC, MomentClassifier

Split = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]
GROUPS = {"ad_": "ad_ (design)", "imb_": "imb_ (held out)"}
TEST_ROWS = 2000
DESIGN = (
    "The recipe was designed on the ad_ tables, on other splits, and on a few of scikit-learn's "
    "small and synthetic sets. The imb_ tables were held out from that; some share a source with "
    "an ad_ table, and the method was checked on them once before."
)


def splits(prefix: str, size: int, seeds: int, quick: bool, clean: bool = False) -> Iterator[Split]:
    """Standardised training and test rows of each table. `clean` trains on normal rows only."""
    for name in table_names(prefix)[: 1 if quick else None]:
        table = load_table(name)
        X, y = table["X"].astype(np.float64), table["y"].astype(int)
        for seed in range(100, 100 + (1 if quick else seeds)):
            train, test = train_test_split(
                np.arange(len(y)), test_size=0.4, stratify=y, random_state=seed
            )
            if clean:
                train = train[y[train] == 0]
            train, test = (
                _at_most(rows, y, limit, seed) for rows, limit in ((train, size), (test, TEST_ROWS))
            )
            scaler = StandardScaler().fit(X[train])
            yield scaler.transform(X[train]), y[train], scaler.transform(X[test]), y[test]


def _at_most(rows: np.ndarray, y: np.ndarray, limit: int, seed: int) -> np.ndarray:
    if len(rows) <= limit + 1:
        return rows
    return train_test_split(rows, train_size=limit, stratify=y[rows], random_state=seed)[0]


def one_class_speed(quick: bool) -> Table:
    large, small = (2500, 500) if quick else (50_000, 10_000)
    rng = np.random.default_rng(0)
    blobs = rng.normal(size=(large + TEST_ROWS, 20))
    blobs += 3 * rng.normal(size=(5, 20))[rng.integers(5, size=len(blobs))]
    is_wide = rng.random(len(blobs)) < 0.02
    blobs[is_wide] += rng.normal(size=(is_wide.sum(), 20))
    EvidenceOneClassSVM().fit(blobs[:50])  # Loads the compiled code.
    shuttle = load_table("ad_shuttle")
    rows = []
    for name, X, y in (("ad_shuttle", shuttle["X"], shuttle["y"]), ("synthetic", blobs, is_wide)):
        X, X_test, _, y_test = train_test_split(
            X.astype(np.float64), y, test_size=TEST_ROWS, stratify=y, random_state=0
        )
        scaler = StandardScaler().fit(X[:large])
        X, X_test = scaler.transform(X[:large]), scaler.transform(X_test)
        seconds, model = timed(partial(EvidenceOneClassSVM().fit, X))
        peer_seconds, plain = timed(partial(OneClassSVM().fit, X[:small]))
        rows.append(
            {
                "Data": name,
                "Rows": len(X),
                "Seconds": round(seconds, 2),
                "AUC": round(roc_auc_score(y_test, -model.score_samples(X_test)), 3),
                "OneClassSVM rows": small,
                "OneClassSVM seconds": round(peer_seconds, 2),
                "OneClassSVM AUC": round(roc_auc_score(y_test, -plain.score_samples(X_test)), 3),
                "Time ratio": round(seconds / peer_seconds, 2),
            }
        )
    method = (
        "One fit of EvidenceOneClassSVM() on all the training rows, with its search and threshold, "
        "against one of OneClassSVM() on fewer. Anomalies are left in. The synthetic rows are five "
        "normal clusters in 20 dimensions, and 2% of them have twice the variance. One thread."
    )
    return Table("One-class SVM: many rows", method, rows)


def against_search(X: np.ndarray, y: np.ndarray, X_test: np.ndarray, y_test: np.ndarray) -> dict:
    seconds, model = timed(partial(EvidenceSVC().fit, X, y))
    candidates = {name: np.unique(model.evidence_grid_[name]) for name in ("C", "gamma")}
    search_seconds, search = timed(partial(GridSearchCV(SVC(), candidates, cv=5).fit, X, y))
    folds = min(5, int(y.sum()))
    platt = CalibratedClassifierCV(search.best_estimator_, cv=folds, ensemble=False).fit(X, y)
    return {
        "Error": 1 - model.score(X_test, y_test),
        "Search error": 1 - search.score(X_test, y_test),
        "SVC() error": 1 - SVC().fit(X, y).score(X_test, y_test),
        "Log loss": log_loss(y_test, model.predict_proba(X_test)),
        "Search + Platt log loss": log_loss(y_test, platt.predict_proba(X_test)),
        "Seconds": seconds,
        "Search seconds": search_seconds,
    }


def two_class_quality(quick: bool) -> Table:
    EvidenceSVC().fit([[0.0], [1.0]], [0, 1])  # Compile outside the clock.
    rows = []
    for prefix, group in GROUPS.items():
        row = mean_row([against_search(*split) for split in splits(prefix, 400, 1, quick)], 4)
        speedup = round(row["Search seconds"] / row["Seconds"], 1)
        rows.append({"Tables": group} | row | {FASTER: speedup})
    method = (
        "EvidenceSVC() against a five-fold GridSearchCV of SVC over the same 64 candidates. Means "
        "over tables, one split each, with at most 400 training rows and standardised columns. "
        "EvidenceSVC's time includes its probabilities and its final evidence; the search's "
        "includes its refit but not Platt scaling. Neither includes compiling. One thread. "
        + DESIGN
    )
    return Table("Two-class SVM: evidence against grid search", method, rows)


def normalizer_effect(quick: bool) -> Table:
    rows = []
    for normalize in (False, True):
        runs = []
        for X, y, X_test, y_test in islice(splits("ad_", 100, 1, quick), 0, None, 4):
            seconds, model = timed(partial(EvidenceSVC(normalize=normalize).fit, X, y))
            error = 1 - model.score(X_test, y_test)
            runs.append({"Error": error, "log2 of C": np.log2(model.C_), "Seconds": seconds})
        rows.append({"normalize": normalize} | mean_row(runs))
    method = "EvidenceSVC on at most 100 training rows. Means over every fourth ad_ table."
    return Table("Two-class SVM: with and without the normaliser", method, rows)


def moment_cost(quick: bool) -> Table:
    rows = []
    for corpus in corpora(Options(quick), ("gcide", "rcv1", "reuters21578", "bibtex")):
        background, runs = Background.from_data(corpus.X), []
        for label in corpus.spread(1 if quick else 8):
            positives = corpus.X[corpus.y(label) > 0]
            models = {C: MomentClassifier(C=C, background=background) for C in ("evidence", None)}
            scores = [peer.quality(corpus, label, m.fit(positives))[AP] for m in models.values()]
            runs.append(dict(zip(('`C="evidence"`', "The default"), scores, strict=True)))
        rows.append({"Corpus": corpus.name} | mean_row(runs))
    method = "The mean test average precision of eight new labels, spread from rare to common."
    return Table("MomentClassifier: C by evidence", method, rows)


def run(options: Options) -> list[Table]:
    parts = one_class_speed, two_class_quality, normalizer_effect, moment_cost
    return [part(options.quick) for part in parts]
