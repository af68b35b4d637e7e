"""The main peer, LIBLINEAR: running it, and choosing its settings on training rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np
from liblinear.liblinearutil import parameter, problem, train
from scipy import sparse

from benchmarks.cache import remembered
from benchmarks.data import Corpus
from benchmarks.measure import AP, AUC, Row, mean_row, ranking, timed

# C is 10 ** (step / 2).
_STEPS = range(-12, 7)
_FLAT = 1e-4
LOGISTIC, DUAL, PRIMAL, L1 = 0, 1, 2, 5
PLAIN, WEIGHTED = "LIBLINEAR", "Cost-sensitive LIBLINEAR"


@dataclass(frozen=True)
class Setting:
    """A solver as LIBLINEAR numbers them, and a cost. `weighted` means cost-sensitive.

    A `tolerance` replaces the solver's own.
    """

    solver: int
    C: float
    weighted: bool = True
    tolerance: float | None = None

    def __str__(self) -> str:
        return f"-s {self.solver} -c {self.C:.3g}"

    def arguments(self, y: np.ndarray) -> str:
        share = float(np.mean(y))
        weights = f" -w1 {0.5 / share} -w-1 {0.5 / (1 - share)}" if self.weighted else ""
        tolerance = f" -e {self.tolerance}" if self.tolerance else ""
        return f"-q -B 1 -s {self.solver} -c {self.C}{weights}{tolerance}"


@dataclass(frozen=True)
class Fit:
    """A linear model."""

    coef_: np.ndarray
    intercept_: float

    def decision_function(self, X: sparse.csr_matrix) -> np.ndarray:
        return X @ self.coef_ + self.intercept_


class Liblinear:
    """A matrix in LIBLINEAR's format, converted once for any number of fits."""

    def __init__(self, X: sparse.csr_matrix) -> None:
        self._problem = problem(np.zeros(X.shape[0]), X, bias=1)

    def fit(self, y: np.ndarray, setting: Setting) -> Fit:
        # Labels of ±1 make a positive score mean the positive class.
        np.ctypeslib.as_array(self._problem.y, y.shape)[:] = 2.0 * y - 1
        model = train(self._problem, parameter(setting.arguments(y)))
        weights = np.ctypeslib.as_array(model.w, (self._problem.n,)).copy()
        return Fit(weights[:-1], weights[-1])


@lru_cache(maxsize=4)
def converted(corpus: Corpus) -> Liblinear:
    return Liblinear(corpus.X)


@lru_cache(maxsize=1)
def folds(corpus: Corpus) -> list[Corpus]:
    return [corpus.fold(number) for number in range(3)]


def fit(corpus: Corpus, label: int, setting: Setting) -> Fit:
    return converted(corpus).fit(corpus.y(label), setting)


def fit_subsampled(X: sparse.csr_matrix, y: np.ndarray, ratio: int, setting: Setting) -> Fit:
    """Fit on the positives, and `ratio` random negatives for each."""
    positives, negatives = np.flatnonzero(y), np.flatnonzero(y == 0)
    count = min(ratio * len(positives), len(negatives))
    rows = np.r_[positives, np.random.default_rng(0).choice(negatives, count, replace=False)]
    return Liblinear(X[rows]).fit(y[rows], setting)


def quality(corpus: Corpus, label: int, model: Any) -> Row:
    return ranking(corpus.y_test(label), model.decision_function(corpus.X_test))


def mean_quality(corpus: Corpus, labels: Sequence[int], scores: np.ndarray) -> Row:
    """The mean ranking of the test rows, from a column of scores for each label."""
    columns = scores.reshape(len(scores), -1).T
    return mean_row(list(map(ranking, map(corpus.y_test, labels), columns)), 4)


@remembered
def label_ranking(corpus: Corpus, label: int, setting: Setting) -> Row:
    return quality(corpus, label, fit(corpus, label, setting))


def quality_at(corpus: Corpus, setting: Setting) -> Row:
    """The mean ranking of the test rows, over the corpus's measured labels."""
    return mean_row([label_ranking(corpus, k, setting) for k in corpus.measured_labels], 4)


def tuned_quality(corpus: Corpus, weighted: bool) -> Row:
    return quality_at(corpus, tuned(corpus, weighted))


def quality_in_hindsight(corpus: Corpus) -> Row:
    """Without class weights, at the C that has the best average precision on the test rows."""
    return quality_at(corpus, best_setting(corpus, False, lambda at: quality_at(corpus, at)[AP]))


def logistic_quality(corpus: Corpus) -> Row:
    """Of logistic regression, at the C that is best for AUC on validation rows."""

    def score(setting: Setting) -> float:
        return validated(corpus, label_ranking, replace(setting, solver=LOGISTIC))[AUC]

    return quality_at(corpus, replace(best_setting(corpus, False, score), solver=LOGISTIC))


def climb(score: Callable[[int], float], start: int) -> int:
    """The step at which `score` peaks, found by walking uphill from `start`.

    Below some C the model hardly changes, so the walk to larger steps also crosses flat ground.
    """
    best = start
    for direction, slack in ((1, _FLAT), (-1, 0)):
        step = start + direction
        while step in _STEPS and score(step) > score(best) - slack:
            best = max(best, step, key=score)
            step += direction
    return best


def validated(
    corpus: Corpus, measure: Callable[..., Row], *settings: Any, n_labels: int = 16
) -> Row:
    """The mean of `measure(fold, label, *settings)` on rows held out from the training rows.

    `n_labels` is for a large corpus.
    """
    if corpus.Y.shape[1] == 1 and not corpus.is_large:  # One fold would have too few positives.
        tasks = [(fold, 0) for fold in folds(corpus) if fold.Y_test.nnz]
    else:
        fold = corpus.validation
        tasks = [(fold, label) for label in fold.spread(n_labels if corpus.is_large else 32)]
    return mean_row([measure(*task, *settings) for task in tasks], 9)


def best_setting(corpus: Corpus, weighted: bool, score: Callable[[Setting], float]) -> Setting:
    """The C that scores highest, with whichever solver usually reaches the optimum sooner."""
    is_table = corpus.X.shape[1] < 1000
    solver = PRIMAL if is_table or (weighted and corpus.is_large) else DUAL

    def at(step: int) -> Setting:
        return Setting(solver, 10 ** (step / 2), weighted)

    if corpus.name.startswith("imb_"):  # These are quick to fit, and their curves are rough.
        return max(map(at, range(-8, 3)), key=score)
    return at(climb(cache(lambda step: score(at(step))), -3 if weighted else -1))


@cache
def tuned(corpus: Corpus, weighted: bool) -> Setting:
    """The best C on validation rows: for AUC if weighted, else for precision."""
    # Average precision is noisy, and with fewer labels the search misses the best C.
    metric, n_labels = (AUC, 16) if weighted else (AP, 48)

    def score(setting: Setting) -> float:
        return validated(corpus, label_ranking, setting, n_labels=n_labels)[metric]

    return best_setting(corpus, weighted, score)


@cache
def fastest(corpus: Corpus, weighted: bool) -> Setting:
    """The tuned C, with whichever solver of the squared hinge is faster here and now."""
    converted(corpus)

    def seconds(setting: Setting) -> float:
        labels = corpus.spread(1 if corpus.is_large and weighted else 2)
        return sum(timed(partial(fit, corpus, label, setting))[0] for label in labels)

    best = tuned(corpus, weighted)
    return min((replace(best, solver=solver) for solver in (DUAL, PRIMAL)), key=seconds)


def value_for_size(count: Callable[[float], int], size: int, fewest: float, most: float) -> float:
    """The value at which `count` is about `size`, by bisection between those powers of ten."""
    for _ in range(10):
        middle = (fewest + most) / 2
        found = count(10**middle)
        if abs(found - size) <= 0.03 * size:
            break
        if found < size:
            fewest = middle
        else:
            most = middle
    return 10**middle


@remembered
def l1_cost(corpus: Corpus, label: int, size: int, weighted: bool) -> float:
    def count(C: float) -> int:
        return np.count_nonzero(fit(corpus, label, Setting(L1, C, weighted)).coef_)

    fewest, most = (-6.0, 0.0) if weighted else (-3.5, 2.5)
    return value_for_size(count, size, fewest, most)


def l1_setting(corpus: Corpus, label: int, size: int, weighted: bool = False) -> Setting:
    """The L1 solver, at the C that keeps about that many features."""
    return Setting(L1, l1_cost(corpus, label, size, weighted), weighted)
