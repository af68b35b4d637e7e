"""Do thresholds keep the rates that were asked for, and do probabilities mean what they say?"""

import warnings
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import numpy as np
from scipy import sparse

from benchmarks.data import Corpus, corpora, imbalanced_tables
from benchmarks.measure import Options, Row, Table, Tables, span
from fastmoc import Background, MomentClassifier, RareSVC

TIMED = False
FOLLOWS_DATA = True

FPR, RECALL, PRECISION, MASS = "False-positive rate", "Recall", "Precision", "Probabilities"
N_LABELS, MAX_ROWS, MAX_POSITIVES = 12, 30_000, 1000
MODELS = {"`RareSVC`": RareSVC, "`MomentClassifier`": MomentClassifier}


@cache
def background(corpus: Corpus) -> Background:
    return Background.from_data(corpus.X)


def positives_alone(kind: Any, corpus: Corpus, y: np.ndarray) -> Any:
    """The background has no positives where they are common, since they would fill its top 1%."""
    rest = background(corpus) if y.mean() < 0.002 else Background.from_data(corpus.X[y == 0])
    return kind(background=rest).fit(corpus.X[y == 1])


def false_alarms(kind: Any, corpus: Corpus, y: np.ndarray) -> Any:
    first = kind(max_fpr=0.01).fit(corpus.X, y)
    return kind().fit(corpus.X, y, false_alarms=corpus.X[first.predict(corpus.X) > y])


def uneven_weights(kind: Any, corpus: Corpus, y: np.ndarray) -> Any:
    return kind().fit(corpus.X, y, np.random.default_rng(0).lognormal(0, 0.7, len(y)))


def reposts(kind: Any, corpus: Corpus, y: np.ndarray) -> Any:
    """Each positive comes a second time, with a twentieth of its entries dropped."""
    copies = corpus.X[y == 1]
    copies.data *= np.random.default_rng(0).random(copies.nnz) > 0.05
    return kind(pos_label=1).fit(sparse.vstack([corpus.X, copies]), np.r_[y, y[y == 1]])


def lasso(kind: Any, corpus: Corpus, y: np.ndarray) -> Any:
    return kind(l1=0.02 * kind().fit(corpus.X, y).l1_max_).fit(corpus.X, y)


def with_settings(**settings: Any) -> Callable[..., Any]:
    return lambda kind, corpus, y: kind(**settings).fit(corpus.X, y)


MODES = {
    "Defaults": with_settings(),
    "Positives alone": positives_alone,
    "False alarms": false_alarms,
    "Uneven weights": uneven_weights,
    "Reposts": reposts,
}
MOMENT_MODES = {
    "`l1`": lasso,
    "`n_nonzero=100`": with_settings(n_nonzero=100),
    "`hard_negatives=3`": with_settings(hard_negatives=3),
}
