"""Time against quality, with the cheap rivals, some of which are faster than we are."""

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import SGDClassifier

from benchmarks import peer
from benchmarks.cache import remembered
from benchmarks.child import ChildFailed, run_rival
from benchmarks.data import Corpus, main_corpus
from benchmarks.measure import Options, Plot, Table, timed, timed_warm
from benchmarks.peer import AP, AUC
from fastmoc import MomentClassifier

TIMED = True
FOLLOWS_DATA = True

# A method, its setting, and the seconds and model for each label.
Point = tuple[str, str, list[tuple[float, Any]]]


def on_labels(
    corpus: Corpus, fit: Callable[[Any, np.ndarray], Any], clock: Any = timed_warm
) -> list[tuple[float, Any]]:
    return [clock(partial(fit, corpus.X, corpus.y(label))) for label in peer.timing_labels(corpus)]


def fit_moments(X: Any, y: np.ndarray, **parameters: Any) -> MomentClassifier:
    return MomentClassifier(pos_label=1, **parameters).fit(X, y)


def fit_sgd(X: Any, y: np.ndarray, step: int, epochs: int) -> SGDClassifier:
    model = SGDClassifier(
        alpha=10 ** (-step / 2 - 5), class_weight="balanced", max_iter=epochs, random_state=0
    )
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return model.fit(X, y)


@remembered
def sgd_auc(corpus: Corpus, step: int, epochs: int) -> float:
    labels = peer.tuning_labels(corpus)
    models = [fit_sgd(corpus.X, corpus.y(label), step, epochs) for label in labels]
    return peer.ranking_of_models(corpus, labels, models)[AUC]


def points(corpus: Corpus) -> Iterator[Point]:
    for count in (0, 1, 3, 10):
        runs = on_labels(corpus, partial(fit_moments, hard_negatives=count))
        yield "MomentClassifier", f"`hard_negatives={count}`", runs
    yield "MomentClassifier, 2 threads", "", on_labels(corpus, partial(fit_moments, n_jobs=2))
    for ratio in (1, 3, 10, 30, 100):
        C = peer.subsampled_cost(corpus, ratio)
        runs = on_labels(corpus, partial(peer.fit_subsampled, ratio=ratio, C=C))
        yield "Subsampled negatives", f"1:{ratio}, `-c {C:.3g}`", runs
    for epochs in (1, 5):
        step = peer.climb(lambda step, epochs=epochs: sgd_auc(corpus, step, epochs), -4)
        runs = on_labels(corpus, partial(fit_sgd, step=step, epochs=epochs), timed)
        yield "SGDClassifier", f"`max_iter={epochs}`, `alpha={10 ** (-step / 2 - 5):.3g}`", runs
    unweighted = peer.Setting(1, peer.best_cost(corpus, AP, 1, weighted=False), weighted=False)
    for setting in [*sorted(set(peer.fastest(corpus).values())), unweighted]:
        name = "Cost-sensitive LIBLINEAR" if setting.weighted else "Unweighted LIBLINEAR"
        yield name, f"`{setting}`", peer.timed_runs(corpus, setting)


def multicore(corpus: Corpus) -> Iterator[Point]:
    labels = peer.timing_labels(corpus)
    settings = peer.contenders(corpus)[0][:2]  # -s 1 and -s 2 at their best C.
    arguments = [f"{s.arguments(corpus.y(label))} -m 2" for s in settings for label in labels]
    result = run_rival(
        "liblinear-multicore", corpus.X, corpus.Y[:, labels * 2], arguments=arguments
    )
    runs = [
        (seconds, peer.Fit(seconds, weights[:-1], weights[-1]))
        for seconds, weights in zip(result["seconds"], result["weights"].T, strict=True)
    ]
    for setting, own in zip(settings, (runs[: len(labels)], runs[len(labels) :]), strict=True):
        yield "Multicore LIBLINEAR, 2 threads", f"`{setting}`", own


def run(options: Options) -> list[Table]:
    corpus = main_corpus(options)
    found, skipped = list(points(corpus)), ""
    try:
        found += multicore(corpus)
    except ChildFailed as error:
        skipped = f" Multicore LIBLINEAR was skipped, as {error}."
    rows = [
        {"Method": name, "Setting": setting} | peer.summary(corpus, runs)
        for name, setting, runs in found
    ]
    method = (
        f"One label at a time on {corpus.name}'s {corpus.X.shape[0]:,} training rows: the median "
        f"time and the mean test quality over {len(peer.timing_labels(corpus))} labels spread from "
        "rare to common. One thread unless stated. Ours is a cold fit with everything included. "
        "Subsampling is cost-sensitive `-s 1`, and includes drawing and converting its rows; the "
        "other LIBLINEAR times leave conversion out. `SGDClassifier` has balanced class weights. "
        "Each rival's regularisation is tuned on validation rows, for average precision where it "
        "is unweighted and otherwise for AUC. Whatever lies to our left is faster." + skipped
    )
    plot = Plot("time_and_quality", "Time (ms)", (AUC, AP), "Method", log_x=True)
    return [Table("Time against quality", method, rows, plot)]
