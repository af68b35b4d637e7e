"""The ablation's table of special cases: each is switched off on the data that it is meant for."""

import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
from scipy import sparse, stats
from sklearn.metrics import f1_score, log_loss, roc_auc_score
from sklearn.preprocessing import normalize

from benchmarks.data import ACCESS, CLICKS, FEW_FIELDS, corpora
from benchmarks.logs import click_log
from benchmarks.measure import Options, Row, Table, rounded
from fastmoc import (
    Background,
    EvidenceOneClassSVM,
    KernelMomentClassifier,
    MomentClassifier,
    RareSVC,
)
from fastmoc.model import thresholds

N_LABELS = 6
TEXT = ("rcv1", "reuters21578", "ohsumed")
MIXED = (*TEXT, "hiv", "phospho_t")
LOGS = (ACCESS, FEW_FIELDS)


class Task(NamedTuple):
    """One label's training rows and validation rows."""

    X: Any
    y: np.ndarray
    X_new: Any
    y_new: np.ndarray

    def first(self, count: int) -> "Task":
        """With so many training rows, of which at least 15 are positives."""
        order = np.random.default_rng(0).permutation(len(self.y))
        rows = np.union1d(order[:count], order[self.y[order] == 1][:15])
        return self._replace(X=self.X[rows], y=self.y[rows])

    def examples(self, count: int = 30) -> np.ndarray:
        return np.random.default_rng(0).permutation(np.flatnonzero(self.y))[:count]


# Measures of a fitted model


def fpr(model: Any, task: Task, asked: float = 0.01) -> float:
    return model.set_threshold(max_fpr=asked).predict(task.X_new[task.y_new == 0]).mean()


def recall(model: Any, task: Task) -> float:
    return model.set_threshold(min_recall=0.9).predict(task.X_new[task.y_new == 1]).mean()


def loss(model: Any, task: Task) -> float:
    return log_loss(task.y_new, model.predict_proba(task.X_new)[:, -1].clip(1e-15, 1 - 1e-15))


def flagged(model: Any, task: Task) -> float:
    return model.set_threshold("f1").predict(task.X_new).mean()


MEASURES: dict[Any, str] = {
    fpr: "Rate at `max_fpr=0.01`",
    recall: "Recall at `min_recall=0.9`",
    loss: "Log-loss",
    flagged: 'Share flagged at `threshold="f1"`',
}


# Ways to fit. Each returns the model, and the task on whose new rows it is measured.


def plain(task: Task, kind: Any = RareSVC, rows: int = 20_000, **params: Any) -> tuple[Any, Task]:
    task = task.first(rows)
    return kind(**params).fit(task.X, task.y), task


def reposted(task: Task) -> tuple[Any, Task]:
    copies = task.X[task.y == 1]
    copies.data *= np.random.default_rng(0).random(copies.nnz) > 0.05
    y = np.r_[task.y, np.ones(copies.shape[0], int)]
    return RareSVC(pos_label=1).fit(sparse.vstack([task.X, copies], "csr"), y), task


def sent_again(task: Task) -> tuple[Any, Task]:
    """The clearest positives add no loss, so that their label is not solved again."""
    own = task.examples(60)
    rows = np.r_[np.flatnonzero(task.y == 0)[:20_000], own]
    model = RareSVC(keep_rows=True).fit(task.X[rows], task.y[rows])
    again = np.tile(own[model.decision_function(task.X[own]).argsort()[-3:]], 20)
    for row in again:
        model.partial_fit(task.X[[row]], task.y[[row]])
    return model, task


def oversampled(task: Task) -> tuple[Any, Task]:
    generator = np.random.default_rng(0)
    real = task.X[task.examples(100)]
    first, second = generator.integers(real.shape[0], size=(2, 1000))
    steps = generator.random((1000, 1))
    made = real[first].multiply(steps) + real[second].multiply(1 - steps)
    X = sparse.vstack([task.X[task.y == 0], real, made], "csr")
    y = np.arange(X.shape[0]) >= np.count_nonzero(task.y == 0)
    return RareSVC(pos_label=1).fit(X, y.astype(int)), task


def short_texts(task: Task, kind: Any = RareSVC) -> tuple[Any, Task]:
    """The vocabulary is that of the training rows."""
    task = task.first(2000)
    words = np.unique(task.X.indices)
    X, X_new = (normalize(each[:, words]) for each in (task.X, task.X_new))
    return kind().fit(X, task.y), task._replace(X_new=X_new)


def from_examples(task: Task, count: int = 30, **params: Any) -> tuple[Any, Task]:
    model = RareSVC(background=Background.from_data(task.X), **params)
    return model.fit(task.X[task.examples(count)]), task


def heavy_background(task: Task) -> tuple[Any, Task]:
    """Synthetic texts with many rare words. The task only seeds them."""
    generator = np.random.default_rng(int(task.y.sum()))
    words = (30_000 * generator.random((40_400, 12)) ** 4).astype(int)
    words[:400, :2] = generator.integers(100, 400, (400, 2))
    X = sparse.csr_array((np.ones(words.size), (np.arange(40_400).repeat(12), words.ravel())))
    weights = np.where(generator.random(20_000) < 0.1, 1000.0, 1.0)
    background = Background.from_data(X[400:20_400], sample_weight=weights)
    model = MomentClassifier(background=background).fit(X[:400])
    return model, task._replace(X_new=X[20_400:], y_new=np.zeros(20_000))


def top_rows(model: Any, task: Task, known: np.ndarray, count: int) -> np.ndarray:
    order = np.argsort(-model.decision_function(task.X))
    return order[~np.isin(order, known)][:count]


def hand_picked(task: Task) -> tuple[Any, Task]:
    model, _ = from_examples(task)
    rows = np.r_[task.examples(), top_rows(model, task, task.examples(), 200)]
    return model.set_params(pos_label=1).fit(task.X[rows], task.y[rows]), task


def updated_with_top(task: Task) -> tuple[Any, Task]:
    model, _ = from_examples(task, keep_rows=True)
    rows = top_rows(model, task, task.examples(), 200)
    return model.partial_fit(task.X[rows], task.y[rows]), task


def recalibrated(task: Task) -> tuple[Any, Task]:
    """On 100 of the validation rows, and measured on the others."""
    model, _ = plain(task)
    rows = np.union1d(np.arange(0, len(task.y_new), len(task.y_new) // 100), task.y_new.argmax())
    others = np.setdiff1d(np.arange(len(task.y_new)), rows)
    model.recalibrate(task.X_new[rows], task.y_new[rows])
    return model, task._replace(X_new=task.X_new[others], y_new=task.y_new[others])


def recalibrated_on_own_rows(task: Task) -> tuple[Any, Task]:
    model, task = plain(task)
    with suppress(ValueError):
        model.recalibrate(task.X, task.y)
    return model, task


def common_label(task: Task) -> tuple[Any, Task]:
    """Most rows have the last of two labels."""
    model = RareSVC().fit(task.X, np.column_stack([task.y, 1 - task.y]))
    return model, task._replace(y_new=1 - task.y_new)


def random_label(task: Task) -> tuple[Any, Task]:
    return plain(task._replace(y=np.random.default_rng(0).permutation(task.y)))


def grouped(task: Task) -> tuple[Any, Task]:
    """Synthetic customers of twelve rows each. The task only seeds them."""
    generator = np.random.default_rng(int(task.y.sum()))

    def customers(count: int, size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        groups = np.arange(count).repeat(size)
        y = (groups % 5 == 0).astype(int)
        X = 0.8 * generator.normal(size=(count, 100))[groups]
        X += 0.6 * generator.normal(size=X.shape) + 1.2 * np.outer(y, np.arange(100) < 4)
        return X, y, groups

    X, y, groups = customers(600, 12)
    X_new, y_new, _ = customers(10_000, 1)
    return MomentClassifier().fit(X, y, groups=groups), Task(X, y, X_new, y_new)


# Cases that are no single label


def of_classes(options: Options, measure: str) -> np.ndarray:
    """Each row's class is the rarest of 30 labels. Rows without any are left out of the fit."""
    found = []
    for corpus in corpora(options, (*TEXT, "bibtex")):
        fold = corpus.validation
        labels = fold.commonest(30)[::-1]
        Y, Y_new = fold.Y[:, labels].toarray(), fold.Y_test[:, labels].toarray()
        is_known, is_known_new = Y.any(axis=1), Y_new.any(axis=1)
        model = RareSVC().fit(fold.X[is_known], Y[is_known].argmax(axis=1))
        y_new = Y_new.argmax(axis=1)
        if measure == "loss":
            rows = is_known_new & np.isin(y_new, model.classes_)
            probabilities = model.predict_proba(fold.X_test[rows])
            found.append(log_loss(y_new[rows], probabilities, labels=model.classes_))
        else:
            strangers = fold.X_test[:500][:, np.random.default_rng(0).permutation(fold.X.shape[1])]
            found.append(model.predict_proba(strangers).max(axis=1).mean())
    return np.array(found)


def of_flags(options: Options) -> np.ndarray:
    found = []
    for seed in range(6):
        generator = np.random.default_rng(seed + 10)
        y = generator.random(60_000) < 0.005
        X = (generator.random((len(y), 6)) < np.where(y[:, None], 0.7, 0.15)).astype(float)
        model = RareSVC(background=Background.from_data(X)).fit(X[y])
        found.append(model.predict_proba(X)[:, 1].mean() / y.mean())
    return np.array(found)


def of_weak_logs(options: Options) -> np.ndarray:
    found = []
    for fields, seed in product([(10, 10, 10), (5, 5, 5, 5), (30, 30)], range(8, 56)):
        X, y = click_log(300_000, fields, seed=seed)
        scores = RareSVC().fit(X[:200_000], y[:200_000]).decision_function(X[200_000:])
        found.append(roc_auc_score(y[200_000:], scores))
    return np.array(found)


def of_tiny_labels(options: Options) -> np.ndarray:
    found = []
    for corpus in corpora(options, (*TEXT, "bibtex", "goemotions")):
        for fold in map(corpus.fold, range(3)):
            labels = fold.trainable(at_least=2)
            flags = RareSVC(threshold="f1").fit(fold.X, fold.Y[:, labels]).predict(fold.X_test)
            found.append(f1_score(fold.Y_test[:, labels], flags, average="macro"))
    return np.array(found)


def of_reached_precision(options: Options) -> np.ndarray:
    """For each corpus and fold, over the labels that give no warning."""
    found = []
    for corpus in corpora(options, (*TEXT, "bibtex", "goemotions")):
        for fold in map(corpus.fold, range(3)):
            precisions = []
            labels = fold.spread(24)
            model = MomentClassifier().fit(fold.X, fold.Y[:, labels])
            for position, label in enumerate(labels):
                with warnings.catch_warnings(record=True) as caught:
                    warnings.simplefilter("always")
                    model.set_threshold(min_precision=0.8, label=position)
                is_flagged = model.decision_function(fold.X_test)[:, position] > 0
                if is_flagged.any() and not caught:
                    precisions.append(fold.Y_test[is_flagged, label].mean())
            found.append(np.mean(precisions))
    return np.array(found)


def of_series(options: Options) -> np.ndarray:
    found = []
    for seed in range(4):
        steps = np.random.default_rng(seed).normal(size=(22_000, 5))
        for row in range(1, len(steps)):
            steps[row] += 0.97 * steps[row - 1]
        model = EvidenceOneClassSVM(contamination=0.1).fit(steps[:2000])
        found.append(np.mean(model.predict(steps[2000:]) == -1))
    return np.array(found)


def of_grown_class(options: Options) -> np.ndarray:
    """A class of Gaussian clusters goes from 10 rows to 100, in one small batch."""
    found = []
    for seed in range(10, 18):
        generator = np.random.default_rng(seed)
        y = generator.integers(12, size=12_000)
        X = generator.normal(0, 0.5, (12, 30))[y] + generator.normal(size=(len(y), 30))
        own = np.flatnonzero(y[:6000] == 0)
        first = np.r_[np.flatnonzero(y[:6000]), own[:10]]
        model = RareSVC(keep_rows=True).fit(X[first], y[first])
        model.partial_fit(X[own[10:100]], y[own[10:100]])
        true_recall = np.mean(model.predict(X[6000:][y[6000:] == 0]) == 0)
        found.append(abs(model.report()["recall"][0] - true_recall))
    return np.array(found)


def of_small_batches(options: Options) -> np.ndarray:
    found = []
    for corpus in corpora(options, TEXT):
        X, Y = corpus.X, corpus.Y.tocsr()[:, corpus.commonest(20)]
        model = RareSVC(keep_rows=True).fit(X[:-100], Y[:-100])
        start = time.perf_counter()
        for first in range(X.shape[0] - 100, X.shape[0], 20):
            model.partial_fit(X[first : first + 20], Y[first : first + 20])
        found.append((time.perf_counter() - start) / 5)
    return np.array(found)


@dataclass(frozen=True)
class Case:
    """`off` maps dotted names below `fastmoc` to the values that switch the case off."""

    title: str
    off: dict[str, Any]
    data: str
    measure: str
    run: Callable[[Options], np.ndarray]


def tasks(options: Options, names: tuple[str, ...]) -> Iterator[Task]:
    for corpus in corpora(options, names):
        fold = corpus.validation
        for label in fold.commonest(2 * N_LABELS)[-N_LABELS:]:
            yield Task(fold.X, fold.y(label), fold.X_test, fold.y_test(label))


def case(
    title: str, off: dict[str, Any], data: str, names: tuple[str, ...], fit: Any, measure: Any
) -> Case:
    def run(options: Options) -> np.ndarray:
        return np.array([measure(*fit(task)) for task in tasks(options, names)])

    return Case(title, off, data, MEASURES[measure], run)


def returning(value: Any) -> Callable[..., Any]:
    return lambda *_, **__: value


def none_flattered(batch: Any) -> np.ndarray:
    return np.zeros(len(batch.rows), bool)


def cut_at_highest(calibration: Any, f1: np.ndarray, _: np.ndarray) -> float:
    return thresholds._cut_below(calibration, int(f1.argmax()))


def past_the_last_negative(calibration: Any, rate: float) -> tuple[float, bool]:
    negatives = calibration.bins[::-1, thresholds.NEGATIVES]
    n_passed, _ = thresholds._passable(negatives, rate, calibration.negative_observation_weight)
    return thresholds._cut_past(calibration, n_passed), True


FEW_ROWS = partial(plain, rows=500)
KERNEL = KernelMomentClassifier
CASES = [
    case(
        "Near-copies are held out together",
        {"background.near_copies._NEAR": 0.0},
        "Every positive is reposted",
        MIXED,
        reposted,
        recall,
    ),
    case(
        "Look-alikes are held out apart",
        {"training.look_alikes._CHANCE_SHARE": 1.0},
        "Synthetic logs",
        (*LOGS, CLICKS),
        partial(plain, rows=10**6),
        loss,
    ),
    case(
        "Interpolated rows are set aside",
        {"prepare.training_set.find_interpolated": returning([])},
        "1,000 rows as SMOTE makes them",
        MIXED,
        oversampled,
        recall,
    ),
    case(
        "A row's leverage on the mean is given back",
        {"training.held_out._leverage": returning(None)},
        "`MomentClassifier` on 500 rows",
        MIXED,
        partial(FEW_ROWS, kind=MomentClassifier),
        fpr,
    ),
    case(
        "A group's leverage is given back",
        {"training.leverage.MeanLeverage.with_groups": lambda self, *_: self},
        "Synthetic groups",
        TEXT[:1],
        grouped,
        fpr,
    ),
    case(
        "A heavy row's own variance is undone",
        {"training.leverage._VARIANCE_SHARE": 0.0},
        "Synthetic texts, a tenth of them with 1,000 times the weight",
        TEXT[:1],
        heavy_background,
        fpr,
    ),
    case(
        "Short texts are scored as new ones",
        {"prepare.short_texts._FEW_OWN_WORDS": np.inf},
        "2,000 short texts and their vocabulary",
        ("goemotions", "gcide"),
        short_texts,
        fpr,
    ),
    case(
        "The same, with a kernel",
        {"prepare.short_texts._FEW_OWN_WORDS": np.inf},
        "2,000 short texts and their vocabulary",
        ("goemotions", "gcide"),
        partial(short_texts, kind=KERNEL),
        fpr,
    ),
    case(
        "A landmark calibrates without its own feature",
        {"kernels.landmarks._map_as_new_rows": returning(None)},
        "A kernel on 2,000 rows",
        ("ohsumed", "hiv", "phospho_t"),
        partial(plain, kind=KERNEL, rows=2000),
        loss,
    ),
    case(
        "A sample hides positives",
        {"model.calibration.estimate_share": returning((0.0, 0.0))},
        "30 examples",
        MIXED,
        from_examples,
        loss,
    ),
    case(
        "A hand-picked batch does not set the rates",
        {"training.calibrating.is_hand_picked": returning(False)},
        "30 examples and their top 200 rows",
        MIXED,
        hand_picked,
        loss,
    ),
    case(
        "Picked rows of an update do not calibrate",
        {"updates.partial_fit.is_picked": returning(False)},
        "30 examples, updated with their top 200 rows",
        MIXED,
        updated_with_top,
        recall,
    ),
    case(
        "Few checked rows lean on the earlier calibration",
        {"updates.blending._most_lent": returning(1e-3)},
        "`recalibrate` on 100 rows",
        MIXED,
        recalibrated,
        loss,
    ),
    case(
        "Training rows do not recalibrate",
        {"updates.recalibrate.are_own_rows": returning(False)},
        "`recalibrate` on the training rows",
        MIXED,
        recalibrated_on_own_rows,
        recall,
    ),
    case(
        "A common label is solved as its complement",
        {"prepare.params.SvcParams.solves_complements": False},
        "A label that most rows have",
        MIXED,
        common_label,
        loss,
    ),
    case(
        "The sigmoid has a knee",
        {"model.calibration.KNEE": 1000.0},
        "Defaults",
        MIXED,
        plain,
        loss,
    ),
    case(
        "F1's cut must tell the classes apart",
        {"model.thresholds._LEAST_PRECISION": 0.0},
        "Shuffled labels",
        MIXED,
        random_label,
        flagged,
    ),
    case(
        "The negatives' tail is extended",
        {"model.thresholds._cut_at_fpr": past_the_last_negative},
        "50 rows",
        MIXED,
        partial(plain, rows=50),
        fpr,
    ),
    Case(
        "A sample keeps its look-alikes of the examples",
        {"training.held_out._has_chance_copies": returning(False)},
        "Examples of six synthetic flags",
        "Mean probability over the true share",
        of_flags,
    ),
    Case(
        "A weak label mines more rows to measure C",
        {"training.svc._MOST_UNRIVALLED": 1.0},
        "Synthetic logs of few fields",
        "AUC",
        of_weak_logs,
    ),
    Case(
        "A precision must survive a second false alarm",
        {"model.thresholds._SPARE_FALSE_ALARMS": 1},
        "`MomentClassifier`, on labels without a warning",
        "Precision at `min_precision=0.8`",
        of_reached_precision,
    ),
    Case(
        "F1's cut is smoothed",
        {"model.thresholds._smoothed_cut": cut_at_highest},
        "Every label with two positives or more",
        "Macro-F1",
        of_tiny_labels,
    ),
    Case(
        "High logits saturate",
        {"model.softmax._SATURATION_SPREAD": 1e-9},
        "30 competing classes",
        "Log-loss",
        partial(of_classes, measure="loss"),
    ),
    Case(
        "Rows of no class fade",
        {"model.softmax._FADING_SHARE": 0.0},
        "Rows with shuffled columns",
        "Top probability",
        partial(of_classes, measure="strangers"),
    ),
    Case(
        "Neighbours in a series are held out together",
        {"evidence.detector._SERIES_RATIO": 0.0},
        "Synthetic series",
        "Share flagged at `contamination=0.1`",
        of_series,
    ),
    case(
        "Copies in a small batch do not calibrate",
        {"updates.small_batch.SmallBatch._is_flattered": property(none_flattered)},
        "The clearest 3 of 60 positives come 20 times more",
        MIXED,
        sent_again,
        recall,
    ),
    Case(
        "A class that has grown has all classes solved",
        {"updates.partial_fit._MOST_GROWTH": np.inf},
        "Synthetic clusters, of which one grows from 10 rows to 100",
        "Error of its reported recall",
        of_grown_class,
    ),
    Case(
        "A small batch solves only the labels that it moves",
        {"updates.partial_fit._MOST_PENDING": 0.0},
        "Batches of 20 rows, 20 labels",
        "Seconds",
        of_small_batches,
    ),
]


def measure_case(each: Case, options: Options) -> Row:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        with_it = each.run(options)
        with ExitStack() as patches:
            for name, value in each.off.items():
                patches.enter_context(patch(f"fastmoc.{name}", value))
            without = each.run(options)
    return {
        "Special case": each.title,
        "On": each.data,
        "Measure": each.measure,
        "With": rounded(np.nanmean(with_it)),
        "Without": rounded(np.nanmean(without)),
        "Standard error": rounded(stats.sem(without - with_it, nan_policy="omit"), 2),
    }


def table(options: Options) -> Table:
    method = (
        "Each is switched off in turn. A figure is the mean over the validation rows of up to "
        f"{N_LABELS} labels of each corpus, and the standard error is that of the paired "
        "differences. Most cases use three text corpora, molecules and proteins; "
        "benchmarks/special_cases.py lists them."
    )
    return Table("Special cases", method, [measure_case(each, options) for each in CASES])
