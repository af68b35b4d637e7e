"""The main job beside scikit-learn's LIBLINEAR, on a synthetic corpus."""

from collections.abc import Callable
from dataclasses import dataclass
from statistics import median
from time import perf_counter
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.metrics import average_precision_score, roc_auc_score
from sklearn.svm import LinearSVC
from threadpoolctl import threadpool_limits

from fastmoc.checks import check_number
from fastmoc.datasets import make_corpus
from fastmoc.estimators.moment import MomentClassifier

_COSTS = (0.001, 0.01, 0.1, 1.0)
_METRICS = (roc_auc_score, average_precision_score)
_PRIOR = 0.005
_FEWEST_POSITIVES = 80
# A quicker fit is repeated for this many seconds, and its median time is taken.
_TIMING_SECONDS = 0.5
_COLUMNS = "{:<44}{:>11}{:>9}{:>7}{:>7}"
_NOTES = """\
AUC and AP (average precision) are on the test rows. Speed-ups are over the table's
fastest LinearSVC. A time is a whole fit from the CSR matrix, input checks included:
for LinearSVC its copy of the data, and for fastmoc the background and calibration.
A new label reuses that background and is given only its positive rows.
LinearSVC has balanced class weights and the faster of its primal and dual solvers.
Its C is chosen on held-out training rows, and that search is not in its time."""


@dataclass(frozen=True)
class _Result:
    name: str
    seconds: float
    model: Any


def _seconds(call: Callable[..., Any], *args: Any) -> float:
    start = perf_counter()
    call(*args)
    return perf_counter() - start


def _timed_fit(name: str, model: Any, *data: Any) -> _Result:
    times: list[float] = []
    while sum(times) < _TIMING_SECONDS:
        times.append(_seconds(model.fit, *data))
    return _Result(name, median(times), model)


def _liblinear(C: float, dual: bool) -> LinearSVC:
    # These are LIBLINEAR's own tolerances. scikit-learn's tighter default would slow it down.
    tol = 0.1 if dual else 0.01
    return LinearSVC(C=C, dual=dual, tol=tol, class_weight="balanced", random_state=0)


def _choose_costs(X: Any, y: np.ndarray) -> list[float]:
    """The best C by each metric, on the last quarter of the rows."""
    n = len(y) * 3 // 4
    X_fit, X_held = X[:n], X[n:]
    scores = [_liblinear(C, True).fit(X_fit, y[:n]).decision_function(X_held) for C in _COSTS]
    return [_COSTS[np.argmax([metric(y[n:], s) for s in scores])] for metric in _METRICS]


def _fastest_peer(C: float, chosen_for: str, X: Any, y: np.ndarray) -> _Result:
    results = [
        _timed_fit(f"LinearSVC(C={C:g}), {form}, best {chosen_for}", _liblinear(C, dual), X, y)
        for form, dual in (("dual", True), ("primal", False))
    ]
    return min(results, key=lambda result: result.seconds)


def _table(title: str, peers: list[_Result], ours: list[_Result], X: Any, y: Any) -> list[str]:
    baseline = min(peer.seconds for peer in peers)
    lines = ["", _COLUMNS.format(title, "time", "speed-up", "AUC", "AP")]
    for result in peers + ours:
        scores = result.model.decision_function(X)
        time, speed_up = f"{1000 * result.seconds:,.1f} ms", f"{baseline / result.seconds:,.1f}x"
        quality = (f"{metric(y, scores):.3f}" for metric in _METRICS)
        lines.append(_COLUMNS.format(f"  {result.name}", time, speed_up, *quality))
    return lines


def run_demo(
    n_rows: int = 200_000, n_features: int = 50_000, echo: Callable[[str], Any] = print
) -> None:
    """Time fastmoc and cost-sensitive LIBLINEAR on a generated corpus, one thread each.

    Parameters
    ----------
    n_rows : int
        Training rows, at least 200. A quarter as many again are generated for testing.
    n_features : int
        At least 100.
    echo : callable
        Prints one line.
    """
    check_number("n_rows", n_rows, 200, whole=True)
    check_number("n_features", n_features, 100, whole=True)
    prior = max(_PRIOR, _FEWEST_POSITIVES / n_rows)
    echo(f"Generating synthetic text: {n_rows:,} training rows x {n_features:,} features.")
    X, labels = make_corpus(n_rows + n_rows // 4, n_features, n_labels=2, prior=prior)
    X, X_test = X[:n_rows], X[n_rows:]
    (y, y_new), (y_test, y_new_test) = np.split(
        sparse.csr_array(labels).toarray().T, [n_rows], axis=1
    )
    X_new = X[y_new == 1]
    echo(f"{X.nnz / n_rows:.0f} words a row, {y.sum():,} positives, {len(y_test):,} test rows.")

    with threadpool_limits(1):
        echo("Fitting fastmoc on one thread. The first run on a machine compiles it.")
        first_fit = _seconds(MomentClassifier().fit, X, y)
        plain = _timed_fit("MomentClassifier()", MomentClassifier(), X, y)
        mined = MomentClassifier(hard_negatives=3)
        on_background = MomentClassifier(background=plain.model.background_)
        ours = [plain, _timed_fit("MomentClassifier(hard_negatives=3)", mined.fit(X, y), X, y)]
        new = _timed_fit("MomentClassifier(background=...)", on_background.fit(X_new), X_new)

        echo("Tuning and fitting scikit-learn's LIBLINEAR (LinearSVC) on one thread.")
        for_auc, for_precision = _choose_costs(X, y)
        aims = {for_auc: "AUC", for_precision: "AUC and AP" if for_auc == for_precision else "AP"}
        peers = [_fastest_peer(C, aim, X, y) for C, aim in aims.items()]
        new_peer = _fastest_peer(for_auc, "AUC above", X, y_new)

    for line in (
        *_table("From the raw matrix (synthetic)", peers, ours, X_test, y_test),
        *_table("A new label (synthetic)", [new_peer], [new], X_test, y_new_test),
        "",
        *_NOTES.splitlines(),
        f"Compilation is left out: fastmoc's first fit took {first_fit:.2f} s, with compiling its",
        "loops or loading them from the cache on disk.",
    ):
        echo(line)
