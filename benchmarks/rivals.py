"""Cheaper ways to train a linear SVM: on fewer negatives, or for fewer passes."""

from dataclasses import dataclass, replace
from functools import cache, partial
from importlib.util import find_spec
from statistics import median
from typing import Any

from sklearn.linear_model import SGDClassifier

from benchmarks import peer
from benchmarks.cache import remembered
from benchmarks.data import Corpus
from benchmarks.measure import AP, Row, mean_row, milliseconds, race

SAMPLED, SGD = "LIBLINEAR on sampled negatives", "SGDClassifier"
LOOSE, SNAP = "LIBLINEAR, loose tolerance", "Snap ML"
TIME = "Time (ms)"
_SETTINGS = {SAMPLED: "1:{}", SGD: "max_iter={}", LOOSE: "-s 1 -e {}", SNAP: "max_iter={}"}


@dataclass(frozen=True)
class Rival:
    """A method, and the one number that trades its quality for time. None has class weights."""

    method: str
    amount: int

    @property
    def setting(self) -> str:
        return _SETTINGS[self.method].format(self.amount)

    def fit(self, corpus: Corpus, y: Any, setting: peer.Setting) -> Any:
        if self.method == SAMPLED:
            return peer.fit_subsampled(corpus.X, y, self.amount, setting)
        if self.method == LOOSE:
            loose = replace(setting, solver=peer.DUAL, tolerance=self.amount)
            return peer.converted(corpus).fit(y, loose)
        if self.method == SGD:
            alpha = 1 / (setting.C * len(y))
            model = SGDClassifier(
                "modified_huber", alpha=alpha, max_iter=self.amount, tol=None, random_state=0
            )
            return model.fit(corpus.X, y)

        from snapml import SupportVectorMachine

        model = SupportVectorMachine(
            loss="squared_hinge",
            max_iter=self.amount,
            regularizer=1 / setting.C,
            fit_intercept=True,
        )
        model.fit(_single_precision(corpus), y)
        return peer.Fit(model.coef_[0], model.intercept_[0])


@cache
def _single_precision(corpus: Corpus) -> Any:
    """Snap ML would make this copy in every fit."""
    return corpus.X.astype("float32")


def has_snap() -> bool:
    return find_spec("snapml") is not None


def stopped_early() -> list[Rival]:
    rivals = [Rival(LOOSE, 10), Rival(LOOSE, 1)]
    if has_snap():
        rivals += [Rival(SNAP, 1), Rival(SNAP, 3)]
    return rivals


@remembered
def rival_ranking(corpus: Corpus, label: int, setting: peer.Setting, rival: Rival) -> Row:
    return peer.quality(corpus, label, rival.fit(corpus, corpus.y(label), setting))


@cache
def measure(corpus: Corpus, rival: Rival, n_timed: int) -> Row:
    """Its time and quality, with its C tuned for average precision on validation rows."""
    ranking = partial(rival_ranking, rival=rival)
    best = peer.best_setting(corpus, False, lambda each: peer.validated(corpus, ranking, each)[AP])
    labels = corpus.spread(n_timed)
    times = race({label: partial(rival.fit, corpus, corpus.y(label), best) for label in labels})
    time = milliseconds(median(time for time, _ in times.values()))
    scores = mean_row([ranking(corpus, label, best) for label in corpus.measured_labels], 4)
    return {"Method": rival.method, "Setting": rival.setting, TIME: time} | scores
