"""One label against LIBLINEAR; sparse models, the SVD, threads and scoring."""

import os
from functools import cache, partial
from statistics import median
from typing import Any

import numpy as np
from sklearn.decomposition import PCA

from benchmarks import peer
from benchmarks.cache import remembered
from benchmarks.data import Corpus, corpora, main_corpus
from benchmarks.measure import Options, Table, milliseconds, rounded, target, timed, timed_warm
from benchmarks.peer import AUC
from fastmoc import Background, MomentClassifier, centered_svd

TIMED = True
FOLLOWS_DATA = True

Rows = list[dict[str, Any]]
N_NONZERO = 100
# Topic, and the milliseconds that the talk gives for its method and for LIBLINEAR.
TALK_TIMES = {
    2: (33, 1088),
    9: (49, 1451),
    25: (56, 1211),
    33: (74, 1788),
    59: (62, 1299),
    84: (56, 2056),
}
TIMES = (
    "A cold fit is `MomentClassifier().fit(X, y)` from the raw matrix: validation, background, "
    "solve and calibration. A new label is `MomentClassifier(background=...).fit(X_positive)` on a "
    "background of all training rows that has been used before; it is the nearest to the talk's "
    "solve alone, and includes validation and calibration too. Both are medians of 5 runs with the "
    "code compiled, against one run of LIBLINEAR without its data conversion. One thread."
)


@cache
def background_of(corpus: Corpus) -> Background:
    return Background.from_data(corpus.X)


@cache
def cold_fit(corpus: Corpus, label: int) -> tuple[float, Any]:
    return timed_warm(partial(MomentClassifier(pos_label=1).fit, corpus.X, corpus.y(label)), 5)


@cache
def new_label(corpus: Corpus, label: int, n_nonzero: int | None = None) -> tuple[float, Any]:
    model = MomentClassifier(background=background_of(corpus), n_nonzero=n_nonzero)
    return timed_warm(partial(model.fit, corpus.X[corpus.y(label) > 0]), 5)


def speed_up(theirs: list[tuple[float, Any]], ours: list[tuple[float, Any]]) -> float:
    return median(slow / fast for (slow, _), (fast, _) in zip(theirs, ours, strict=True))


def one_label(corpus: Corpus, targets: Rows) -> Table:
    labels, roles = peer.timing_labels(corpus), peer.fastest(corpus)
    cold, new = ([fit(corpus, label) for label in labels] for fit in (cold_fit, new_label))
    rows = [
        {"Model": "Cold fit"} | peer.summary(corpus, cold),
        {"Model": "New label"} | peer.summary(corpus, new),
    ]
    at_best, near = peer.contenders(corpus)
    for setting in sorted({*at_best, *near}):
        runs = peer.timed_runs(corpus, setting)
        rows.append(
            {"Model": f"LIBLINEAR `{setting}`" + ", its best C" * (setting in at_best)}
            | peer.summary(corpus, runs)
            | {"Times the cold fit": rounded(speed_up(runs, cold))}
            | {"Times the new label": rounded(speed_up(runs, new))}
        )
    for name, ours, goals in (("Cold fit", cold, (10, 20)), ("New label", new, (300, 1000))):
        for role, setting in roles.items():
            ratio = speed_up(peer.timed_runs(corpus, setting), ours)
            what = f"{name}, times faster than {role} (`{setting}`)"
            targets += [target(what, ratio, at_least=goal) for goal in goals]
    conversion, _ = timed_warm(partial(peer.Liblinear, corpus.X))
    method = (
        f"{corpus.name}'s {corpus.X.shape[0]:,} training rows, and {len(labels)} labels spread "
        "from rare to common. Times and ratios are medians over them, and quality is their mean on "
        f"test rows. {TIMES} That conversion takes {milliseconds(conversion):g} ms. {peer.TUNING} "
        "Each solver is timed at its best C for AUC, and at its least C that is within "
        f"{peer.AUC_TOLERANCE} of the best validation AUC of any; -s 1 and -s 2 minimise the same "
        "objective, and share their validation scores."
    )
    return Table("One label", method, rows)


def by_topic(data: list[Corpus]) -> Table:
    rows, chosen = [], []
    for corpus in data:
        setting = peer.fastest(corpus)[peer.AT_BEST]
        chosen.append(f"`{setting}` on {corpus.name}")
        for label in peer.timing_labels(corpus):
            theirs = peer.timed_fit(corpus, label, setting).seconds
            (new, _), (cold, _) = new_label(corpus, label), cold_fit(corpus, label)
            rows.append(
                {
                    "Topic": f"{corpus.name} {corpus.label_names[label]}",
                    "Positives": corpus.Y[:, label].nnz,
                    "Cost-sensitive (ms)": milliseconds(theirs),
                    "New label (ms)": milliseconds(new),
                    "Speed-up": rounded(theirs / new),
                    "Cold fit (ms)": milliseconds(cold),
                    "Cold speed-up": rounded(theirs / cold),
                }
            )
    for topic, (new, theirs) in TALK_TIMES.items():
        row = {"Topic": f"The talk: RCV1 topic {topic}", "Cost-sensitive (ms)": theirs}
        rows.append(row | {"New label (ms)": new, "Speed-up": round(theirs / new)})
    method = (
        f"Times as above, against {peer.AT_BEST}: {', '.join(chosen)}. The talk's rows are from "
        "another machine and about 200,000 RCV1 stories, and appear to time the solve alone; their "
        "speed-ups are worked out from its times. The prepared rcv1 has a tenth of those rows."
    )
    return Table("The talk's table of times", method, rows)


def against_floor(data: list[Corpus]) -> Table:
    rows = []
    for corpus in data:
        X, vector = corpus.X, np.random.default_rng(0).normal(size=corpus.X.shape[1])
        product, _ = timed_warm(partial(X.dot, vector), 15)
        fit = median(cold_fit(corpus, label)[0] for label in peer.timing_labels(corpus))
        rows.append(
            {"Data": corpus.name, "Rows": X.shape[0], "Non-zeros": X.nnz}
            | {"`X @ v` (ms)": milliseconds(product), "Cold fit (ms)": milliseconds(fit)}
            | {"Multiple": rounded(fit / product)}
        )
    method = "No fit can beat reading X once, as SciPy's product does. Median over labels."
    return Table("A cold fit against one product", method, rows)


@remembered
def l1_cost(corpus: Corpus, label: int, n_nonzero: int) -> float:
    """The C at which -s 5 keeps about `n_nonzero` features, by bisection."""
    low, high, misses = -7.0, 1.0, {}
    for _ in range(12):
        middle = (low + high) / 2
        fit = peer.converted(corpus).fit(corpus.y(label), peer.Setting(5, 10**middle))
        count = np.count_nonzero(fit.coef)
        misses[10**middle] = abs(count - n_nonzero)
        if abs(count - n_nonzero) <= 0.03 * n_nonzero:
            break
        low, high = (middle, high) if count < n_nonzero else (low, middle)
    return min(misses, key=misses.__getitem__)


def sparse_models(corpus: Corpus, targets: Rows) -> Table:
    labels = peer.timing_labels(corpus)
    ours = [new_label(corpus, label, N_NONZERO) for label in labels]
    settings = [peer.Setting(5, l1_cost(corpus, label, N_NONZERO)) for label in labels]
    fits = list(map(partial(peer.timed_fit, corpus), labels, settings))
    theirs = [(fit.seconds, fit) for fit in fits]
    rows = [
        {"Model": name, "Mean features": rounded(np.count_nonzero(coef) / len(labels))}
        | peer.summary(corpus, runs)
        for name, runs, coef in (
            (f"`n_nonzero={N_NONZERO}`", ours, [model.coef_ for _, model in ours]),
            ("LIBLINEAR `-s 5`", theirs, [fit.coef for fit in fits]),
        )
    ]
    what = rows[0]["Model"]
    targets.append(target(f"{what}, times faster than `-s 5`", speed_up(theirs, ours), at_least=10))
    targets.append(target(f"{what}, AUC less `-s 5`'s", rows[0][AUC] - rows[1][AUC], at_least=0))
    method = (
        f"A new label on {corpus.name}, with the dense solve and the pruning included, against one "
        "cost-sensitive fit at a C found beforehand, for each label, to keep as many features."
    )
    return Table("Sparse models", method, rows)


def svd(corpus: Corpus, targets: Rows) -> Table:
    X, pca = corpus.X, PCA(16, svd_solver="arpack", random_state=0)
    runs = {
        "`centered_svd`": timed_warm(lambda: centered_svd(X, 16).components),
        '`PCA(svd_solver="arpack")`': timed(lambda: pca.fit(X).components_, 3),
    }
    ours, theirs = (seconds for seconds, _ in runs.values())
    variances = [(X @ components.T).var(axis=0).sum() for _, components in runs.values()]
    rows = [
        {"Method": name, "Time (ms)": milliseconds(seconds), "Captured variance": rounded(v, 4)}
        for (name, (seconds, _)), v in zip(runs.items(), variances, strict=True)
    ]
    share = variances[0] / variances[1]
    targets.append(target("`centered_svd`, times faster than ARPACK", theirs / ours, at_least=8))
    targets.append(target("`centered_svd`, share of ARPACK's variance", share, at_least=0.97))
    method = f"16 components of {corpus.name}. The variance is measured on the projected rows."
    return Table("Centred SVD", method, rows)


def threads(data: list[Corpus], targets: Rows) -> Table:
    rows = []
    for corpus in data:
        one, two = (
            timed_warm(partial(Background.from_data, corpus.X, n_jobs=n), 15)[0] for n in (1, 2)
        )
        what = f"A background of {corpus.name}, times faster on two threads"
        targets.append(target(what, one / two, at_least=1.5))
        times = {"One thread (ms)": milliseconds(one), "Two threads (ms)": milliseconds(two)}
        rows.append({"Data": corpus.name, "Non-zeros": corpus.X.nnz} | times)
    method = (
        f"`Background.from_data` on {os.cpu_count()} cores. Median of 15. The pilot and the dense "
        "algebra on d x k arrays run on one thread, and weigh more where rows are short."
    )
    return Table("Threads", method, rows)


def scoring(corpus: Corpus) -> Table:
    labels, rows = corpus.labels(), []
    models = {1: cold_fit(corpus, peer.timing_labels(corpus)[0])[1]}
    models[len(labels)] = MomentClassifier().fit(corpus.X, corpus.target(labels))
    for n_labels, model in models.items():
        weights = np.ascontiguousarray(model.coef_.T.squeeze())
        for size in sorted({min(size, corpus.X.shape[0]) for size in (1, 100, 10_000, 10**9)}):
            X, repeats = corpus.X[:size], 201 if size <= 100 else 5
            ours, _ = timed_warm(partial(model.decision_function, X), repeats)
            product, _ = timed_warm(partial(X.dot, weights), repeats)
            rows.append(
                {"Labels": n_labels, "Rows": size, "`decision_function` (ms)": milliseconds(ours)}
                | {"`X @ W` (ms)": milliseconds(product), "Multiple": rounded(ours / product)}
            )
    method = (
        f"Rows of {corpus.name}, with validation included, against SciPy's bare product with the "
        "same weights as a dense array. Medians, on one thread."
    )
    return Table("Scoring", method, rows)


def run(options: Options) -> list[Table]:
    corpus, targets = main_corpus(options), []
    tables = [
        one_label(corpus, targets),
        by_topic(corpora(options, ("gcide", "rcv1"))),
        against_floor(corpora(options, ("gcide", "rcv1", "synthetic"))),
        *(part(corpus, targets) for part in (sparse_models, svd)),
        threads(corpora(options, ("gcide", "synthetic")), targets),
        scoring(corpus),
    ]
    return [
        Table("Targets for speed", f"On {corpus.name}, from the tables below.", targets),
        *tables,
    ]
