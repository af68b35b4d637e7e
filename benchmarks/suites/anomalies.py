"""How well does `EvidenceOneClassSVM` find anomalies, with no labels to tune it?"""

from typing import Any

import numpy as np
from sklearn.ensemble import IsolationForest
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import NearestNeighbors
from sklearn.svm import OneClassSVM

from benchmarks.measure import Options, Table, Tables, mean_row, span
from benchmarks.suites.evidence import DESIGN, GROUPS, splits
from fastmoc import EvidenceOneClassSVM

TIMED = False
TITLE = "Choosing the kernel width without labels"
UNTIDY = "Untidy tables"


def detector_aucs(X: np.ndarray, _: np.ndarray, X_test: np.ndarray, y_test: np.ndarray) -> dict:
    def auc(detector: Any) -> float:
        return roc_auc_score(y_test, -detector.fit(X).score_samples(X_test))

    model = EvidenceOneClassSVM()
    neighbours = NearestNeighbors(n_neighbors=5).fit(X).kneighbors(X_test)[0]
    return {
        "EvidenceOneClassSVM": auc(model),
        "with trim=0": auc(EvidenceOneClassSVM(trim=0)),
        "OneClassSVM": auc(OneClassSVM()),
        "gamma=4/d": auc(OneClassSVM(gamma=4 / X.shape[1])),
        "5th neighbour": roc_auc_score(y_test, neighbours[:, -1]),
        "Isolation Forest": auc(IsolationForest(random_state=0)),
        "Best of the grid": max(auc(OneClassSVM(gamma=g)) for g in model.evidence_grid_["gamma"]),
    }


def untidy_aucs(X: np.ndarray, _: np.ndarray, X_test: np.ndarray, y_test: np.ndarray) -> dict:
    rng, wild, shares = np.random.default_rng(0), X.copy(), 1 / np.arange(1, 31)
    wild[rng.integers(len(X), size=X.shape[1]), np.arange(X.shape[1])] = -999
    category, test_category = (
        np.eye(30)[rng.choice(30, len(rows), p=shares / shares.sum())] for rows in (X, X_test)
    )
    changes = {
        "Wild cells": (wild, X_test),
        "A category": (np.c_[X, category], np.c_[X_test, test_category]),
    }
    detectors = {"": EvidenceOneClassSVM(), ": Isolation Forest": IsolationForest(random_state=0)}
    return {
        change + name: roc_auc_score(y_test, -detector.fit(train).score_samples(test))
        for change, (train, test) in changes.items()
        for name, detector in detectors.items()
    }


def run(options: Options) -> list[Table]:
    rows, untidy, quick = [], [], options.quick
    for clean in (True, False):
        for prefix, group in GROUPS.items():
            tables = list(splits(prefix, 500, 2, quick, clean))
            row = {
                "Training rows": "normal only" if clean else "anomalies left in",
                "Tables": group,
            }
            rows.append(row | mean_row([detector_aucs(*split) for split in tables]))
            untidy.append(row | mean_row([untidy_aucs(*split) for split in tables]))
    method = (
        "Mean test AUC over tables and two splits, with at most 500 training rows and standardised "
        "columns. In the imb_ tables the rare class is the anomaly. Best of the grid is "
        "OneClassSVM at whichever candidate gamma the test labels favour, which no user can know. "
        + DESIGN
    )
    untidy_method = (
        "Mean test AUC of `EvidenceOneClassSVM`, and then of the peer, on the same splits. With "
        "wild cells, one training value of each column is -999. The category is 30 more columns, "
        "one-hot, with shares that fall as 1/k, and has nothing to do with the anomalies. The "
        "robust scales were chosen with both groups of tables in view, on other splits."
    )
    return [Table(TITLE, method, rows), Table(UNTIDY, untidy_method, untidy)]


def findings(tables: Tables) -> str:
    default, neighbour = (
        span((row["EvidenceOneClassSVM"] - row[rival] for row in tables[TITLE]), "+.3f")
        for rival in ("OneClassSVM", "5th neighbour")
    )
    return f"""## Anomalies

The AUC of [`EvidenceOneClassSVM`](benchmarks/anomalies.md) differs by {default} from that of
`OneClassSVM()`, and by {neighbour} from that of a simple nearest-neighbour distance."""
