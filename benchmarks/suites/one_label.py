"""How long does one label take, from the raw matrix to a calibrated model?"""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from statistics import median
from typing import Any

import numpy as np
from sklearn.linear_model import SGDClassifier

from benchmarks import peer
from benchmarks.cache import remembered
from benchmarks.data import Corpus, corpora, imbalanced_tables
from benchmarks.measure import (
    AP,
    AUC,
    FASTER,
    Options,
    Plot,
    Row,
    Table,
    Tables,
    mean_row,
    milliseconds,
    race,
    rounded,
    span,
    speed_up,
    timed,
)
from fastmoc import Background, MomentClassifier, MomentClassifierCV, RareSVC

FOLLOWS_DATA = True

SVC, MOMENT, NEW_LABEL = "RareSVC", "MomentClassifier", "New label"
PLAIN, WEIGHTED = "LIBLINEAR", "Cost-sensitive LIBLINEAR"
N_TIMED = 6
# The milliseconds that the talk gives for each topic, with its method and with LIBLINEAR.
TALK_TIMES = {
    2: (33, 1088),
    9: (49, 1451),
    25: (56, 1211),
    33: (74, 1788),
    59: (62, 1299),
    84: (56, 2056),
}


@cache
def background_of(corpus: Corpus) -> Background:
    return Background.from_data(corpus.X)


def fits(corpus: Corpus, label: int) -> dict[str, Callable[[], Any]]:
    """Each method's fit of a label, with its input ready."""
    X, y, liblinear = corpus.X, corpus.y(label), peer.converted(corpus)
    return {
        SVC: partial(RareSVC(pos_label=1).fit, X, y),
        MOMENT: partial(MomentClassifier(pos_label=1).fit, X, y),
        NEW_LABEL: partial(MomentClassifier(background=background_of(corpus)).fit, X[y > 0]),
        PLAIN: partial(liblinear.fit, y, peer.fastest(corpus, False)),
        WEIGHTED: partial(liblinear.fit, y, peer.fastest(corpus, True)),
    }


def timed_labels(corpus: Corpus, weighted: bool) -> list[int]:
    # Cost-sensitive LIBLINEAR takes several seconds a fit on a corpus with this many entries.
    return corpus.spread(N_TIMED // 2 if weighted and corpus.X.nnz > 5e6 else N_TIMED)


@cache
def seconds(corpus: Corpus) -> dict[str, np.ndarray]:
    """Each method's time for each timed label."""
    times = {}
    for methods in ((SVC, PLAIN), (MOMENT, NEW_LABEL, WEIGHTED)):
        ready = (fits(corpus, label) for label in timed_labels(corpus, WEIGHTED in methods))
        races = [race({method: calls[method] for method in methods}) for calls in ready]
        times |= {method: np.array([each[method][0] for each in races]) for method in methods}
    return times


@cache
def quality(corpus: Corpus, method: str) -> Row:
    if method in (PLAIN, WEIGHTED):
        return peer.tuned_quality(corpus, method == WEIGHTED)
    labels = corpus.measured_labels
    return mean_row([peer.quality(corpus, k, fits(corpus, k)[method]()) for k in labels], 4)


def comparison(corpus: Corpus, ours: str, theirs: str) -> Row:
    times = seconds(corpus)
    row = {
        "Corpus": corpus.name,
        "Ours (ms)": milliseconds(median(times[ours])),
        "LIBLINEAR (ms)": milliseconds(median(times[theirs])),
        FASTER: rounded(median(times[theirs]) / median(times[ours]), 2),
    }
    for metric in (AP, AUC):
        row[f"{metric}, ours"] = round(quality(corpus, ours)[metric], 3)
        row[f"{metric}, theirs"] = round(quality(corpus, theirs)[metric], 3)
    return row


def fit_sgd(X: Any, y: np.ndarray, epochs: int, setting: peer.Setting) -> SGDClassifier:
    alpha = 1 / (setting.C * len(y))
    model = SGDClassifier("modified_huber", alpha=alpha, max_iter=epochs, tol=None, random_state=0)
    return model.fit(X, y)


@remembered
def sgd_ranking(corpus: Corpus, label: int, setting: peer.Setting, epochs: int) -> Row:
    return peer.quality(corpus, label, fit_sgd(corpus.X, corpus.y(label), epochs, setting))


def shortcut(corpus: Corpus, fit: Any, measure: Any, **size: int) -> Row:
    """The time and quality of a cheap rival, with its C tuned for average precision."""
    measure = partial(measure, **size)
    best = peer.best_setting(corpus, False, lambda each: peer.validated(corpus, measure, each)[AP])
    fit = partial(fit, corpus.X, setting=best, **size)
    times = race({label: partial(fit, corpus.y(label)) for label in corpus.spread(N_TIMED)})
    scores = mean_row([measure(corpus, label, best) for label in corpus.measured_labels], 4)
    return {"Time (ms)": milliseconds(median(time for time, _ in times.values()))} | scores


def time_and_quality(corpus: Corpus) -> Table:
    rows = [
        {"Method": method, "Setting": "", "Time (ms)": milliseconds(median(times))}
        | quality(corpus, method)
        for method, times in seconds(corpus).items()
        if method != NEW_LABEL
    ]
    for ratio in (3, 10, 30, 100, 300):
        point = shortcut(corpus, peer.fit_subsampled, peer.subsampled_ranking, ratio=ratio)
        rows.append({"Method": "LIBLINEAR on sampled negatives", "Setting": f"1:{ratio}"} | point)
    for epochs in (1, 5):
        point = shortcut(corpus, fit_sgd, sgd_ranking, epochs=epochs)
        rows.append({"Method": "SGDClassifier", "Setting": f"max_iter={epochs}"} | point)
    method = (
        f"The fits above on {corpus.name}, beside two cheap ways to train a linear SVM. Sampling "
        "keeps from 3 to 300 random negatives for each positive, and its time includes drawing and "
        "converting them. `SGDClassifier` has the modified Huber loss. Neither has class weights, "
        "and each point has its regularisation tuned for average precision on validation rows."
    )
    title = "Fitting one label of {} ({:,} x {:,}) on one thread".format(
        corpus.name, *corpus.X.shape
    )
    plot = Plot(
        "time_and_quality", "Time (ms)", AP, "Method", log_x=True, named_points=True, title=title
    )
    return Table("Time against quality", method, rows, plot)


def by_topic(texts: list[Corpus]) -> Table:
    def row(topic: str, positives: int | None, ours: float, theirs: float) -> Row:
        times = {"New label (ms)": milliseconds(ours), "LIBLINEAR (ms)": milliseconds(theirs)}
        return {"Topic": topic, "Positives": positives, **times, "Ratio": round(theirs / ours)}

    rows = [
        row(f"{corpus.name} {corpus.label_names[label]}", corpus.Y[:, label].nnz, ours, theirs)
        for corpus in texts
        for label, ours, theirs in zip(
            timed_labels(corpus, True),
            *map(seconds(corpus).get, (NEW_LABEL, WEIGHTED)),
            strict=True,
        )
    ]
    for topic, (ours, theirs) in TALK_TIMES.items():
        rows.append(row(f"The talk: RCV1 topic {topic}", None, ours / 1e3, theirs / 1e3))
    method = (
        "These are the times of a new label, one topic at a time. The talk's rows come from "
        "another machine and about 200,000 RCV1 stories, and appear to time the solve alone."
    )
    return Table("The talk's table of times", method, rows)


def peer_search(corpus: Corpus, label: int, weighted: bool) -> tuple[float, peer.Fit]:
    """The seconds of training in a search over five values of C and its refit, and the model."""
    middle, metric = peer.fastest(corpus, weighted), AUC if weighted else AP
    settings = [replace(middle, C=middle.C * 10 ** (step / 2)) for step in range(-2, 3)]
    total, scores = 0.0, np.zeros(len(settings))
    for fold in peer.folds(corpus):
        for number, setting in enumerate(settings):
            time, model = timed(partial(peer.converted(fold).fit, fold.y(label), setting))
            total += time
            scores[number] += peer.quality(fold, label, model)[metric]
    best = settings[scores.argmax()]
    time, model = timed(partial(peer.converted(corpus).fit, corpus.y(label), best))
    return total + time, model


def search(group: list[Corpus], model: Any, weighted: bool) -> Row:
    tasks = [(each, label) for each in group for label in each.spread(2 if each.is_large else 6)]
    metric, runs = AUC if weighted else AP, []
    model.fit(group[0].X, group[0].y(tasks[0][1]))  # Loads the compiled code.
    for corpus, label in tasks:
        ours, _ = timed(partial(model.fit, corpus.X, corpus.y(label)))
        theirs, refit = peer_search(corpus, label, weighted)
        runs.append(
            {"Ours (s)": ours, "LIBLINEAR (s)": theirs}
            | {"Our score": peer.quality(corpus, label, model)[metric]}
            | {"Its score": peer.quality(corpus, label, refit)[metric]}
        )
    means, name = mean_row(runs, 6), group[0].name if len(group) == 1 else "imb_ tables"
    ratio = {FASTER: rounded(means["LIBLINEAR (s)"] / means["Ours (s)"], 2)}
    means = {title: rounded(value) for title, value in means.items()}
    return {"Model": type(model).__name__, "Corpus": name} | ratio | means


def run(options: Options) -> list[Table]:
    texts = corpora(options)

    def settings(weighted: bool) -> str:
        return ", ".join(f"`{peer.fastest(each, weighted)}` on {each.name}" for each in texts)

    tables = imbalanced_tables(options, seeds=(0,))
    groups = [[corpus] for corpus in texts] + [tables] * bool(tables)
    searches = [search(group, RareSVC(C="cv", cv=3, pos_label=1), False) for group in groups]
    searches.append(search(texts[:1], MomentClassifierCV(scoring="roc_auc", pos_label=1), True))
    return [
        Table(
            "RareSVC",
            "`RareSVC().fit(X, y)` is timed from the raw matrix, with validation, background and "
            "calibration, against LIBLINEAR's training alone. Each side fits a label three times, "
            f"and a time is the median of those runs and then of {N_TIMED} labels spread from rare "
            "to common. Quality is the mean on test rows over all the labels of a small corpus, "
            f"and over 48 of a large one. LIBLINEAR has no class weights, and {settings(False)}.",
            [comparison(corpus, SVC, PLAIN) for corpus in texts],
        ),
        time_and_quality(texts[0]),
        Table(
            "MomentClassifier",
            "`MomentClassifier().fit(X, y)` is timed in the same way, against cost-sensitive "
            f"LIBLINEAR with {settings(True)}. A corpus of over five million entries is timed on "
            "half as many labels.",
            [comparison(corpus, MOMENT, WEIGHTED) for corpus in texts],
        ),
        Table(
            "A new label",
            "`MomentClassifier(background=...).fit(X_positive)` on a background of all training "
            "rows that has been used before, against the same cost-sensitive fits. Our time "
            "includes validation and calibration, and leaves out building the background.",
            [comparison(corpus, NEW_LABEL, WEIGHTED) for corpus in texts],
        ),
        by_topic(corpora(options, ("gcide", "rcv1"))),
        Table(
            "Searching for parameters",
            "Each side runs once a label, searches on three folds and refits. LIBLINEAR tries five "
            "values of C in half decades around its best, and only its training is timed. The "
            'score is average precision for `RareSVC(C="cv")`, against LIBLINEAR without class '
            "weights. It is AUC for `MomentClassifierCV`, against cost-sensitive LIBLINEAR. These "
            "are means over two labels of a large corpus and six of a small one, so the "
            "[quality page](quality.md) is the better guide to the scores.",
            searches,
        ),
    ]


def findings(tables: Tables) -> str:
    def gap(title: str, metric: str) -> str:
        gaps = (row[f"{metric}, ours"] - row[f"{metric}, theirs"] for row in tables[title])
        return span((round(each, 3) + 0 for each in gaps), "+.3f")

    searches = [row for row in tables["Searching for parameters"] if row["Model"] == SVC]
    return f"""## One label

![Time against average precision](images/time_and_quality.png)

In the picture, better is up and to the left.
Against LIBLINEAR, [`RareSVC`](benchmarks/one_label.md) is {speed_up(tables[SVC])},
from the raw matrix to a calibrated model. Its average precision differs by {gap(SVC, AP)}. Against
a search over five values of LIBLINEAR's C, `RareSVC(C="cv")` is {speed_up(searches)}. A ratio below
1 means that fastmoc is the slower.

`MomentClassifier` gives up precision for speed. Against cost-sensitive LIBLINEAR it is
{speed_up(tables[MOMENT])}, with an AUC that differs by {gap(MOMENT, AUC)}. Once the negatives are
summarised in a `Background`, a new label from its positives alone is
{speed_up(tables["A new label"])}."""
