"""How long does one label take, from the raw matrix to a calibrated model?"""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from statistics import median
from typing import Any

import numpy as np

from benchmarks import peer, rivals
from benchmarks.data import CLICKS, CORPORA, NOT_TEXT, Corpus, corpora, imbalanced_tables
from benchmarks.measure import (
    AP,
    AUC,
    FASTER,
    Options,
    Plot,
    Row,
    Table,
    Tables,
    column,
    mean_row,
    milliseconds,
    race,
    rounded,
    span,
    speed_up,
    timed,
)
from benchmarks.peer import PLAIN, WEIGHTED
from benchmarks.rivals import Rival
from fastmoc import Background, MomentClassifier, MomentClassifierCV, RareSVC

FOLLOWS_DATA = True

SVC, MOMENT, NEW_LABEL = "RareSVC", "MomentClassifier", "New label"
SVC_WEIGHTED = "RareSVC against cost-sensitive LIBLINEAR"
EARLY, LASSO = "Peers that stop early", "An L1 penalty"
LARGE = ("gcide", "tibsid", "hiv", CLICKS)
N_TIMED, N_WEIGHTS = 6, 200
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


@cache
def seconds(corpus: Corpus) -> dict[str, np.ndarray]:
    """Each method's time for each timed label."""
    races = [race(fits(corpus, label)) for label in corpus.spread(N_TIMED)]
    return {method: np.array([each[method][0] for each in races]) for method in races[0]}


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
        f"{theirs} (ms)": milliseconds(median(times[theirs])),
        FASTER: rounded(median(times[theirs]) / median(times[ours]), 2),
    }
    for metric in (AP, AUC):
        row[f"{metric}, ours"] = round(quality(corpus, ours)[metric], 3)
        row[f"{metric}, theirs"] = round(quality(corpus, theirs)[metric], 3)
    return row


def against_early(corpus: Corpus, rival: Rival) -> Row:
    ours, theirs = comparison(corpus, SVC, PLAIN), rivals.measure(corpus, rival, N_TIMED)
    return {
        "Corpus": corpus.name,
        "Peer": rival.method,
        "Setting": rival.setting,
        "Its time (ms)": theirs[rivals.TIME],
        FASTER: rounded(theirs[rivals.TIME] / ours["Ours (ms)"], 2),
        f"{AP}, ours": ours[f"{AP}, ours"],
        f"{AP}, theirs": round(theirs[AP], 3),
    }


def early_stopping(large: list[Corpus]) -> Table:
    method = (
        "A user who wants speed stops a solver early. These are the fits of `RareSVC` above, "
        "against LIBLINEAR's dual solver with 10 and 100 times its usual tolerance, and against "
        "Snap ML's squared hinge after one pass and three. Each has its own C, tuned on validation "
        "rows, no class weights, and its input converted beforehand."
    )
    if not rivals.has_snap():
        method += " Snap ML was not installed for this run: add `--with snapml` to `uv run`."
    rows = [against_early(corpus, rival) for corpus in large for rival in rivals.stopped_early()]
    return Table(EARLY, method, rows)


def l1_for_size(X: Any, y: np.ndarray) -> float:
    def count(l1: float) -> int:
        return np.count_nonzero(MomentClassifier(l1=l1, pos_label=1).fit(X, y).coef_)

    fewest = np.log10(MomentClassifier(pos_label=1).fit(X, y).l1_max_)
    return peer.value_for_size(count, N_WEIGHTS, fewest, most=fewest - 4)


def against_l1(corpus: Corpus) -> Row:
    runs: dict[str, list[Row]] = {"ours": [], "theirs": []}
    for label in corpus.spread(N_TIMED):
        X, y = corpus.X, corpus.y(label)
        setting = peer.l1_setting(corpus, label, N_WEIGHTS, weighted=True)
        calls = {
            "ours": partial(MomentClassifier(l1=l1_for_size(X, y), pos_label=1).fit, X, y),
            "theirs": partial(peer.converted(corpus).fit, y, setting),
        }
        for side, (time, model) in race(calls).items():
            found = {"Time": time, "Weights": np.count_nonzero(model.coef_)}
            runs[side].append(found | peer.quality(corpus, label, model))

    ours, theirs = (median(column(each, "Time")) for each in runs.values())
    row = {
        "Corpus": corpus.name,
        "Ours (ms)": milliseconds(ours),
        "Cost-sensitive L1 LIBLINEAR (ms)": milliseconds(theirs),
        FASTER: rounded(theirs / ours, 2),
    }
    for title, decimals in (("Weights", 0), (AP, 3), (AUC, 3)):
        for side, each in runs.items():
            row[f"{title}, {side}"] = mean_row(each, decimals)[title]
    return row


def time_and_quality(corpus: Corpus) -> Table:
    rows = [
        {"Method": method, "Setting": "", rivals.TIME: milliseconds(median(times))}
        | quality(corpus, method)
        for method, times in seconds(corpus).items()
        if method != NEW_LABEL
    ]
    cheap = [Rival(rivals.SAMPLED, ratio) for ratio in (3, 10, 30, 100, 300)]
    cheap += [Rival(rivals.SGD, epochs) for epochs in (1, 5)]
    rows += [rivals.measure(corpus, rival, N_TIMED) for rival in cheap + rivals.stopped_early()]
    method = (
        f"The fits above on {corpus.name}, beside two more cheap ways to train a linear SVM. "
        "Sampling keeps from 3 to 300 random negatives for each positive, and its time includes "
        "drawing and converting them. `SGDClassifier` has the modified Huber loss. Neither has "
        "class weights, and each point has its regularisation tuned for average precision on "
        "validation rows."
    )
    title = "Fitting one label of {} ({:,} x {:,}) on one thread".format(
        corpus.name, *corpus.X.shape
    )
    plot = Plot("time_and_quality", rivals.TIME, AP, "Method", log_x=True, title=title)
    return Table("Time against quality", method, rows, plot)


def by_topic(texts: list[Corpus]) -> Table:
    def row(topic: str, positives: int | None, ours: float, theirs: float) -> Row:
        times = {"New label (ms)": milliseconds(ours), f"{WEIGHTED} (ms)": milliseconds(theirs)}
        return {"Topic": topic, "Positives": positives, **times, "Ratio": round(theirs / ours)}

    rows = [
        row(f"{corpus.name} {corpus.label_names[label]}", corpus.Y[:, label].nnz, ours, theirs)
        for corpus in texts
        for label, ours, theirs in zip(
            corpus.spread(N_TIMED),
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
            {"Ours (s)": ours, "Peer (s)": theirs}
            | {"Our score": peer.quality(corpus, label, model)[metric]}
            | {"Its score": peer.quality(corpus, label, refit)[metric]}
        )
    means, name = mean_row(runs, 6), group[0].name if len(group) == 1 else "imb_ tables"
    ratio = {FASTER: rounded(means["Peer (s)"] / means["Ours (s)"], 2)}
    means = {title: rounded(value) for title, value in means.items()}
    names = {"Model": type(model).__name__, "Peer": WEIGHTED if weighted else PLAIN, "Corpus": name}
    return names | ratio | means


def run(options: Options) -> list[Table]:
    every, large = corpora(options, CORPORA + NOT_TEXT), corpora(options, LARGE)
    texts = corpora(options)

    def settings(weighted: bool) -> str:
        return ", ".join(f"`{peer.fastest(each, weighted)}` on {each.name}" for each in every)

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
            [comparison(corpus, SVC, PLAIN) for corpus in every],
        ),
        Table(
            SVC_WEIGHTED,
            f"These are the same fits, against cost-sensitive LIBLINEAR with {settings(True)}.",
            [comparison(corpus, SVC, WEIGHTED) for corpus in every],
        ),
        early_stopping(large),
        time_and_quality(every[0]),
        Table(
            "MomentClassifier",
            "`MomentClassifier().fit(X, y)` is timed in the same way, against those cost-sensitive "
            "fits.",
            [comparison(corpus, MOMENT, WEIGHTED) for corpus in every],
        ),
        Table(
            LASSO,
            "`MomentClassifier(l1=...).fit(X, y)` is timed in the same way, against LIBLINEAR's "
            "`-s 5` with class weights. Each side has its penalty found beforehand, to keep about "
            f"{N_WEIGHTS} weights. The number of weights and the quality are means over the timed "
            "labels.",
            list(map(against_l1, large)),
        ),
        Table(
            "A new label",
            "`MomentClassifier(background=...).fit(X_positive)` on a background of all training "
            "rows that has been used before, against the same cost-sensitive fits. Our time "
            "includes validation and calibration, and leaves out building the background.",
            [comparison(corpus, NEW_LABEL, WEIGHTED) for corpus in every],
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

    return f"""## One label

![Time against average precision](images/time_and_quality.png)

We time a warm process, from the raw matrix to a calibrated model. Against LIBLINEAR,
[`RareSVC`](benchmarks/one_label.md) is {speed_up(tables[SVC])}.
Its average precision differs by {gap(SVC, AP)}.
Against cost-sensitive LIBLINEAR it is {speed_up(tables[SVC_WEIGHTED])}. Peers that are stopped
early come closest, at ratios of {span(column(tables[EARLY], FASTER))},
and differences of {gap(EARLY, AP)}.

Against cost-sensitive LIBLINEAR, `MomentClassifier` is {speed_up(tables[MOMENT])}, with an AUC that
differs by {gap(MOMENT, AUC)}."""
