"""The main job beside scikit-learn's LIBLINEAR, on a synthetic corpus."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from statistics import median
from time import perf_counter
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse
from sklearn.metrics import average_precision_score, roc_auc_score
from sklearn.svm import LinearSVC
from threadpoolctl import threadpool_limits

from fastmoc.background.background import Background
from fastmoc.data.checks import check_number
from fastmoc.datasets import make_corpus
from fastmoc.estimators.moment import MomentClassifier
from fastmoc.estimators.svc import RareSVC

Say = Callable[[str], Any]

_COSTS = (0.0001, 0.0003, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0)
_FIRST_COST = 0.1
_PRIOR = 0.005
_FEWEST_POSITIVES = 80
# The L1 penalty is this share of the one that zeroes every weight.
_L1_SHARE = 0.1
# A quicker fit is repeated for this many seconds, and its median time is taken.
_TIMING_SECONDS = 0.5
_COLUMNS = "{:<48}{:>11}{:>10}{:>7}{:>7}"
_NOTES = """\
AP (average precision) judges the top of the ranking, and AUC the whole of it. Both
are on the test rows, and higher is better. Speed-ups are over the faster LinearSVC.

Each time is a whole fit from the sparse matrix, input checks included. fastmoc has
its defaults, and also calibrates its probabilities. The new label is the same one,
learnt from its positive rows and a Background: a summary of the unlabelled corpus.
The L1 penalty is about a tenth of l1_max_, at which every weight would be zero.

LinearSVC is scikit-learn's LIBLINEAR, with the faster of its two solvers. Its C was
tuned on validation rows, for AP without class weights and for AUC with them.
"""

_Model: TypeAlias = LinearSVC | MomentClassifier | RareSVC


@dataclass(frozen=True)
class _Result:
    name: str
    seconds: float
    model: _Model


def _seconds(call: Callable[..., Any], *args: Any) -> float:
    start = perf_counter()
    call(*args)
    return perf_counter() - start


def _timed_fit(name: str, model: _Model, *data: Any) -> _Result:
    times: list[float] = []
    while sum(times) < _TIMING_SECONDS:
        times.append(_seconds(model.fit, *data))
    return _Result(name, median(times), model)


def _best_cost(score: Callable[[float], float]) -> float:
    """Walk uphill from the first cost, to one that neither of its neighbours beats."""
    score = cache(score)
    best = _COSTS.index(_FIRST_COST)
    for step in (1, -1):
        while 0 <= best + step < len(_COSTS) and score(_COSTS[best + step]) > score(_COSTS[best]):
            best += step
    return _COSTS[best]


def _tuned_peer(X: Any, y: np.ndarray, is_weighted: bool, progress: Say) -> _Result:
    """LIBLINEAR with its best C and its faster solver, as tried on one half of the rows."""
    metric = roc_auc_score if is_weighted else average_precision_score
    weight = "balanced" if is_weighted else None
    half = len(y) // 2
    X_fit = X[:half]
    y_fit = y[:half]
    X_held = X[half:]
    y_held = y[half:]

    def name(C: float) -> str:
        return f"LinearSVC(C={C:g}" + (', class_weight="balanced")' if is_weighted else ")")

    def liblinear(C: float, dual: bool) -> LinearSVC:
        # These are LIBLINEAR's own tolerances. scikit-learn's tighter default would slow it down.
        tol = 0.1 if dual else 0.01
        return LinearSVC(C=C, dual=dual, tol=tol, class_weight=weight, random_state=0)

    @cache
    def trial(C: float, dual: bool) -> _Result:
        progress(f"Tuning {name(C)}, {'dual' if dual else 'primal'} solver")
        model = liblinear(C, dual)
        return _Result(name(C), _seconds(model.fit, X_fit, y_fit), model)

    def quality(C: float) -> float:
        return metric(y_held, trial(C, dual=True).model.decision_function(X_held))

    C = _best_cost(quality)
    dual = trial(C, dual=True).seconds < trial(C, dual=False).seconds
    progress(f"Timing {name(C)}")
    return _timed_fit(name(C), liblinear(C, dual), X, y)


def _row(result: _Result, baseline: float, X: Any, y: np.ndarray) -> str:
    scores = result.model.decision_function(X)
    time = f"{1000 * result.seconds:,.1f} ms"
    speed_up = f"{baseline / result.seconds:,.1f}x"
    precision = f"{average_precision_score(y, scores):.3f}"
    auc = f"{roc_auc_score(y, scores):.3f}"
    return _COLUMNS.format(f"  {result.name}", time, speed_up, precision, auc)


def run_demo(
    n_rows: int = 200_000,
    n_features: int = 50_000,
    echo: Say = print,
    progress: Say = lambda step: None,
) -> None:
    """Time fastmoc and tuned LIBLINEAR on a generated corpus, one thread each.

    Parameters
    ----------
    n_rows : int, default=200_000
        Training rows, at least 200. A quarter as many again are generated for testing.
    n_features : int, default=50_000
        The size of the vocabulary, at least 100.
    echo : callable, default=print
        Prints one line.
    progress : callable, optional
        Shows the step in hand, in place of the last one. An empty string clears it.
    """
    check_number("n_rows", n_rows, 200, whole=True)
    check_number("n_features", n_features, 100, whole=True)
    echo(f"Finding a rare topic in synthetic text: {n_rows:,} rows by {n_features:,} words.")
    progress("Generating the corpus")
    prior = max(_PRIOR, _FEWEST_POSITIVES / n_rows)
    X, labels = make_corpus(n_rows + n_rows // 4, n_features, n_labels=2, prior=prior)
    y = sparse.csr_array(labels).toarray()[:, 0]
    X_test = X[n_rows:]
    y_test = y[n_rows:]
    X = X[:n_rows]
    y = y[:n_rows]
    positives = X[y == 1]
    progress("")
    echo(f"{y.sum():,} of those rows are positive, and {len(y_test):,} more rows are for testing.")

    with threadpool_limits(1):
        # Fit each model once before it is timed, so that no time includes compiling.
        progress("Loading fastmoc's compiled loops. The first run on a machine compiles them")
        start = perf_counter()
        svc = RareSVC().fit(X, y)
        moment = MomentClassifier().fit(X, y)
        first_fits = perf_counter() - start
        background = Background.from_data(X)
        new = MomentClassifier(background=background).fit(positives)
        l1 = float(f"{_L1_SHARE * moment.l1_max_:.2g}")
        lasso = MomentClassifier(l1=l1).fit(X, y)

        progress("Timing fastmoc")
        svc_result = _timed_fit("RareSVC()", svc, X, y)
        moment_result = _timed_fit("MomentClassifier()", moment, X, y)
        lasso_result = _timed_fit(f"MomentClassifier(l1={l1:g})", lasso, X, y)
        new_result = _timed_fit("MomentClassifier(background=background)", new, positives)
        background_seconds = _seconds(Background.from_data, X)
        peers = [_tuned_peer(X, y, is_weighted, progress) for is_weighted in (False, True)]
    progress("")

    baseline = min(peer.seconds for peer in peers)
    sections = {
        "From the labelled rows": [svc_result, *peers],
        "With the negatives only summarised": [moment_result],
        f"With an L1 penalty, which keeps {np.count_nonzero(lasso.coef_):,} words": [lasso_result],
        "A new label, from its positives alone": [new_result],
    }
    echo("")
    echo(_COLUMNS.format("Synthetic data, one thread", "time", "speed-up", "AP", "AUC"))
    for title, results in sections.items():
        echo(title)
        for result in results:
            echo(_row(result, baseline, X_test, y_test))
    for line in (
        "",
        *_NOTES.splitlines(),
        "",
        f"The times leave out that tuning, the Background ({background_seconds:.2f} s, once for "
        "all labels) and",
        f"fastmoc's first two fits ({first_fits:.1f} s), which compile its loops or load them.",
    ):
        echo(line)
