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
DUAL, PRIMAL = 1, 2


@dataclass(frozen=True)
class Setting:
    """A solver as LIBLINEAR numbers them, and a cost. `weighted` means cost-sensitive."""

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


@remembered
def subsampled_ranking(corpus: Corpus, label: int, setting: Setting, ratio: int) -> Row:
    return quality(corpus, label, fit_subsampled(corpus.X, corpus.y(label), ratio, setting))


def tuned_quality(corpus: Corpus, weighted: bool) -> Row:
    """The mean ranking of the test rows at the tuned C, over the corpus's measured labels."""
    setting = tuned(corpus, weighted)
    return mean_row([label_ranking(corpus, k, setting) for k in corpus.measured_labels], 4)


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


def validated(corpus: Corpus, measure: Callable[..., Row], *settings: Any) -> Row:
    """The mean of `measure(fold, label, *settings)` on rows held out from the training rows."""
    if corpus.Y.shape[1] == 1 and not corpus.is_large:  # One fold would have too few positives.
        tasks = [(fold, 0) for fold in folds(corpus) if fold.Y_test.nnz]
    else:
        fold = corpus.validation
        tasks = [(fold, label) for label in fold.spread(16 if corpus.is_large else 32)]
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
def tuned(corpus: Corpus, weighted: bool, ratio: int | None = None, metric: str = "") -> Setting:
    """The best C on validation rows: by default for AUC if weighted, else for precision."""
    measure = label_ranking if ratio is None else partial(subsampled_ranking, ratio=ratio)
    metric = metric or (AUC if weighted else AP)
    return best_setting(corpus, weighted, lambda each: validated(corpus, measure, each)[metric])


@cache
def fastest(corpus: Corpus, weighted: bool) -> Setting:
    """The tuned C, with whichever solver of the squared hinge is faster here and now."""
    converted(corpus)

    def seconds(setting: Setting) -> float:
        labels = corpus.spread(1 if corpus.is_large and weighted else 2)
        return sum(timed(partial(fit, corpus, label, setting))[0] for label in labels)

    best = tuned(corpus, weighted)
    return min((replace(best, solver=solver) for solver in (DUAL, PRIMAL)), key=seconds)
