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


def run(options: Options) -> list[Table]:
    rows, quick = [], options.quick
    for clean in (True, False):
        for prefix, group in GROUPS.items():
            runs = [detector_aucs(*split) for split in splits(prefix, 500, 2, quick, clean)]
            training = "normal only" if clean else "anomalies left in"
            rows.append({"Training rows": training, "Tables": group} | mean_row(runs))
    method = (
        "Mean test AUC over tables and two splits, with at most 500 training rows and standardised "
        "columns. In the imb_ tables the rare class is the anomaly. Best of the grid is "
        "OneClassSVM at whichever candidate gamma the test labels favour, which no user can know. "
        + DESIGN
    )
    return [Table(TITLE, method, rows)]


def findings(tables: Tables) -> str:
    default, neighbour = (
        span((row["EvidenceOneClassSVM"] - row[rival] for row in tables[TITLE]), "+.3f")
        for rival in ("OneClassSVM", "5th neighbour")
    )
    return f"""## Anomalies

The AUC of [`EvidenceOneClassSVM`](benchmarks/anomalies.md) differs by {default} from that of
`OneClassSVM()`, and by {neighbour} from that of a simple nearest-neighbour distance."""
