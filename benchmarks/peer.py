"""The main peer, LIBLINEAR: running it, choosing its C on training rows, and timing it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from statistics import median
from typing import Any

import numpy as np
from liblinear.liblinearutil import parameter, problem, train
from scipy import sparse
from sklearn.metrics import average_precision_score, roc_auc_score

from benchmarks.cache import remembered
from benchmarks.data import Corpus
from benchmarks.measure import milliseconds, timed

AUC, AP = "AUC", "Average precision"
AUC_TOLERANCE = 0.003
AT_BEST = "the fastest solver at its best C"
NEAR_BEST = f"the fastest setting within {AUC_TOLERANCE} of the best AUC"
TUNING = (
    "LIBLINEAR has its bias on, and cost-sensitive means class weights of n / (2 n_class). It has "
    "one C for all of a corpus's labels: the best, in steps of half a decade, on a held-out third "
    "of the training rows, averaged over labels spread from rare to common (8 on a corpus of over "
    "50,000 rows, else 24)."
)
# C is 10 ** (step / 2).
_STEPS = range(-12, 7)
_LEVEL = 1e-4


@dataclass(frozen=True, order=True)
class Setting:
    """A solver as LIBLINEAR numbers them, and a cost."""

    solver: int
    C: float
    weighted: bool = True

    def __str__(self) -> str:
        return f"-s {self.solver} -c {self.C:.3g}"

    def arguments(self, y: np.ndarray) -> str:
        share = float(np.mean(y))
        weights = f" -w1 {0.5 / share} -w-1 {0.5 / (1 - share)}" if self.weighted else ""
        return f"-q -B 1 -s {self.solver} -c {self.C}{weights}"


@dataclass(frozen=True)
class Fit:
    """A linear model, and the seconds that it took to train."""

    seconds: float
    coef: np.ndarray
    intercept: float

    def decision_function(self, X: sparse.csr_matrix) -> np.ndarray:
        return X @ self.coef + self.intercept


class Liblinear:
    """A matrix in LIBLINEAR's format, converted once for any number of fits."""

    def __init__(self, X: sparse.csr_matrix) -> None:
        self._problem = problem(np.zeros(X.shape[0]), X, bias=1)

    def fit(self, y: np.ndarray, setting: Setting) -> Fit:
        # Labels of ±1 make a positive score mean the positive class.
        np.ctypeslib.as_array(self._problem.y, y.shape)[:] = 2.0 * y - 1
        seconds, model = timed(partial(train, self._problem, parameter(setting.arguments(y))))
        weights = np.ctypeslib.as_array(model.w, (self._problem.n,)).copy()
        return Fit(seconds, weights[:-1], weights[-1])


@lru_cache(maxsize=2)
def converted(corpus: Corpus) -> Liblinear:
    return Liblinear(corpus.X)


@cache
def timed_fit(corpus: Corpus, label: int, setting: Setting) -> Fit:
    """One fit, which all the suites of a run share."""
    return converted(corpus).fit(corpus.y(label), setting)


def ranking(y: np.ndarray, scores: np.ndarray) -> dict[str, float]:
    return {AUC: roc_auc_score(y, scores), AP: average_precision_score(y, scores)}


def mean_of(rows: list[dict[str, float]]) -> dict[str, float]:
    return {key: float(np.mean([row[key] for row in rows])) for key in rows[0]}


def ranking_of_columns(
    corpus: Corpus, labels: Sequence[int], scores: np.ndarray
) -> dict[str, float]:
    """The mean ranking on the test rows, from a column of scores for each label."""
    columns = zip(labels, scores.reshape(len(scores), -1).T, strict=True)
    return mean_of([ranking(corpus.y_test(label), column) for label, column in columns])


def ranking_of_models(
    corpus: Corpus, labels: Sequence[int], models: Sequence[Any]
) -> dict[str, float]:
    """The same, from a model for each label."""
    scores = np.column_stack([model.decision_function(corpus.X_test) for model in models])
    return ranking_of_columns(corpus, labels, scores)


def shown(scores: dict[str, float]) -> dict[str, float]:
    return {metric: round(value, 4) for metric, value in scores.items()}


@remembered
def label_ranking(corpus: Corpus, label: int, setting: Setting) -> dict[str, float]:
    fit = converted(corpus).fit(corpus.y(label), setting)
    return ranking(corpus.y_test(label), fit.decision_function(corpus.X_test))


def mean_ranking(corpus: Corpus, labels: np.ndarray, setting: Setting) -> dict[str, float]:
    return mean_of([label_ranking(corpus, label, setting) for label in labels.tolist()])


def tuning_labels(corpus: Corpus) -> np.ndarray:
    return corpus.validation.spread(8 if corpus.is_large else 24, at_least=5)


def squared_hinge_solver(corpus: Corpus) -> int:
    """-s 1 and -s 2 minimise the same objective, so quality needs only the quicker of them."""
    return 2 if corpus.is_large else 1


def _at(solver: int, step: int, weighted: bool = True) -> Setting:
    return Setting(solver, 10 ** (step / 2), weighted)


@cache
def _validated(corpus: Corpus, metric: str, solver: int, weighted: bool, step: int) -> float:
    setting = _at(solver if solver == 3 else squared_hinge_solver(corpus), step, weighted)
    return mean_ranking(corpus.validation, tuning_labels(corpus), setting)[metric]


def climb(score: Callable[[int], float], start: int) -> int:
    """The step at which `score` peaks, found by walking uphill from `start`.

    Below some C the model hardly changes, so the walk to larger steps also crosses level ground.
    """
    best = start
    for direction, slack in ((1, _LEVEL), (-1, 0)):
        step = start + direction
        while step in _STEPS and score(step) > score(best) - slack:
            best = max(best, step, key=score)
            step += direction
    return best


def _peak(corpus: Corpus, metric: str, solver: int, weighted: bool) -> tuple[float, int]:
    score = partial(_validated, corpus, metric, solver, weighted)
    step = climb(score, (-4 if weighted else -1) + (solver == 3))
    return score(step), step


def best_cost(corpus: Corpus, metric: str, solver: int, weighted: bool) -> float:
    return _at(solver, _peak(corpus, metric, solver, weighted)[1]).C


def tuned(corpus: Corpus, metric: str, weighted: bool = True) -> Setting:
    """The loss, hinge or squared hinge, and the C that do best on validation rows."""
    peaks = {s: _peak(corpus, metric, s, weighted) for s in (squared_hinge_solver(corpus), 3)}
    solver = max(peaks, key=lambda solver: peaks[solver][0])
    return _at(solver, peaks[solver][1], weighted)


@cache
def contenders(corpus: Corpus) -> tuple[list[Setting], list[Setting]]:
    """Each solver at its best C; and at its best and least C within tolerance of the best AUC."""
    peaks = {solver: _peak(corpus, AUC, solver, True) for solver in (1, 2, 3)}
    enough = max(auc for auc, _ in peaks.values()) - AUC_TOLERANCE
    near = []
    for solver, (auc, best) in peaks.items():
        if auc >= enough:
            least = best
            while (
                least - 1 in _STEPS and _validated(corpus, AUC, solver, True, least - 1) >= enough
            ):
                least -= 1
            near += [_at(solver, step) for step in sorted({least, best})]
    return [_at(solver, step) for solver, (_, step) in peaks.items()], near


def timing_labels(corpus: Corpus) -> list[int]:
    return corpus.spread(6).tolist()


def timed_runs(corpus: Corpus, setting: Setting) -> list[tuple[float, Any]]:
    """The seconds and the model for each timing label."""
    fits = [timed_fit(corpus, label, setting) for label in timing_labels(corpus)]
    return [(fit.seconds, fit) for fit in fits]


def summary(corpus: Corpus, runs: list[tuple[float, Any]]) -> dict[str, float]:
    """The median time and mean test quality of a run for each timing label."""
    seconds, models = zip(*runs, strict=True)
    scores = ranking_of_models(corpus, timing_labels(corpus), models)
    return {"Time (ms)": milliseconds(median(seconds))} | shown(scores)


def fastest(corpus: Corpus) -> dict[str, Setting]:
    """The two settings that speed is measured against."""

    def seconds(setting: Setting) -> float:
        return median(seconds for seconds, _ in timed_runs(corpus, setting))

    at_best, near = contenders(corpus)
    return {AT_BEST: min(at_best, key=seconds), NEAR_BEST: min(near, key=seconds)}


def subsample(y: np.ndarray, ratio: int, seed: int = 0) -> np.ndarray:
    """The positives' rows, and `ratio` random negatives for each."""
    positives, negatives = np.flatnonzero(y), np.flatnonzero(y == 0)
    count = min(ratio * len(positives), len(negatives))
    return np.r_[positives, np.random.default_rng(seed).choice(negatives, count, replace=False)]


def fit_subsampled(X: sparse.csr_matrix, y: np.ndarray, ratio: int, C: float, seed: int = 0) -> Fit:
    rows = subsample(y, ratio, seed)
    return Liblinear(X[rows]).fit(y[rows], Setting(1, C))


@remembered
def _subsampled_auc(corpus: Corpus, label: int, ratio: int, C: float) -> float:
    fit = fit_subsampled(corpus.X, corpus.y(label), ratio, C)
    return roc_auc_score(corpus.y_test(label), fit.decision_function(corpus.X_test))


def subsampled_cost(corpus: Corpus, ratio: int) -> float:
    """The best C for subsampled negatives, chosen like that of `tuned`."""
    labels = tuning_labels(corpus).tolist()

    def score(step: int) -> float:
        C = _at(1, step).C
        return np.mean([_subsampled_auc(corpus.validation, label, ratio, C) for label in labels])

    return _at(1, climb(score, -1)).C
