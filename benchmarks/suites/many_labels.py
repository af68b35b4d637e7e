"""Every label at once, and the search over parameters, against one-vs-rest libraries."""

from functools import partial
from typing import Any

import numpy as np
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import KFold

from benchmarks import peer
from benchmarks.child import ChildFailed, rival_scores, run_rival
from benchmarks.data import Corpus, main_corpus
from benchmarks.measure import Options, Table, rounded, target, timed, timed_warm
from fastmoc import MomentClassifier, MomentClassifierCV

TIMED = True
FOLLOWS_DATA = True

Rows = list[dict[str, Any]]
MOST_LABELS = 48


def row(
    corpus: Corpus, name: str, labels: np.ndarray, seconds: float, scores: np.ndarray
) -> dict[str, Any]:
    quality = peer.shown(peer.ranking_of_columns(corpus, labels, scores))
    return {"Model": name, "Labels": len(labels), "Seconds": rounded(seconds)} | quality


def ours(corpus: Corpus, labels: np.ndarray) -> dict[str, Any]:
    fit = partial(MomentClassifier(threshold="f1").fit, corpus.X, corpus.target(labels))
    seconds, model = timed_warm(fit)
    name = '`MomentClassifier(threshold="f1")`'
    return row(corpus, name, labels, seconds, model.decision_function(corpus.X_test))


def with_ratios(rows: Rows) -> Rows:
    for each in rows[1:]:
        if "Seconds" in each:
            each["Times ours"] = rounded(each["Seconds"] / rows[0]["Seconds"])
    return rows


def one_vs_rest(corpus: Corpus, targets: Rows) -> Table:
    labels, roles = corpus.spread(MOST_LABELS), peer.fastest(corpus)
    rows = {None: ours(corpus, labels)}
    for role, setting in roles.items():
        fits = [peer.timed_fit(corpus, label, setting) for label in labels.tolist()]
        scores = np.column_stack([fit.decision_function(corpus.X_test) for fit in fits])
        seconds = sum(fit.seconds for fit in fits)
        rows[setting] = row(corpus, f"LIBLINEAR `{setting}`", labels, seconds, scores)
        what = f"{len(labels)} labels, times faster than {role} (`{setting}`)"
        targets.append(target(what, seconds / rows[None]["Seconds"], at_least=100))
    method = (
        f"{corpus.name}'s {corpus.X.shape[0]:,} training rows, on one thread. Ours runs from the "
        "raw matrix to calibrated labels with thresholds. Cost-sensitive LIBLINEAR is one fit a "
        "label, without data conversion or thresholds, at the settings of the speed suite. Quality "
        "is the mean on test rows."
    )
    return Table("All labels", method, with_ratios(list(rows.values())))


def libraries(corpus: Corpus) -> Table:
    labels = corpus.spread(MOST_LABELS)
    C = peer.best_cost(corpus, peer.AP, 1, weighted=False)
    rivals = {
        "libmultilabel": ("LibMultiLabel {} `train_1vsrest`", {"arguments": f"-s 1 -B 1 -c {C}"}),
        "napkinxc": ("napkinXC {} `BR`", {}),
    }
    rows = [ours(corpus, labels)]
    for package, (name, settings) in rivals.items():
        try:
            result = run_rival(package, corpus.X, corpus.Y[:, labels], **settings)
        except ChildFailed as error:
            rows.append({"Model": f"{package}: skipped, as {error}"})
            continue
        scores = rival_scores(result, corpus.X_test)
        rows.append(
            row(corpus, name.format(result["version"]), labels, result["seconds"][0], scores)
        )
    method = (
        "The same rows, on one thread, with each library's data conversion included. Neither "
        f"weights the classes. LibMultiLabel has `-s 1 -B 1 -c {C:.3g}`, the best C for average "
        "precision on validation rows. napkinXC is at its defaults, which are logistic regression "
        "with small weights pruned, and writes its model to disk as it trains."
    )
    return Table("Multi-label libraries", method, with_ratios(rows))


def peer_search(
    corpus: Corpus, label: int, folds: list[Any], settings: list[peer.Setting]
) -> tuple[float, np.ndarray]:
    """The seconds that LIBLINEAR spends in a search and its refit, and the test scores."""
    y, seconds, aucs = corpus.y(label), 0.0, np.zeros(len(settings))
    for train, held_out in folds:
        converted, X_held_out = peer.Liblinear(corpus.X[train]), corpus.X[held_out]
        for number, setting in enumerate(settings):
            fit = converted.fit(y[train], setting)
            seconds += fit.seconds
            aucs[number] += roc_auc_score(y[held_out], fit.decision_function(X_held_out))
    refit = peer.timed_fit(corpus, label, settings[aucs.argmax()])
    return seconds + refit.seconds, refit.decision_function(corpus.X_test)


def search(corpus: Corpus, targets: Rows) -> Table:
    few, labels = corpus.spread(3), corpus.spread(MOST_LABELS)
    folds = list(KFold(3, shuffle=True, random_state=0).split(corpus.X))
    best = peer.fastest(corpus)[peer.AT_BEST]
    settings = [peer.Setting(best.solver, best.C * 10 ** (step / 2)) for step in range(-2, 3)]

    def our_search(chosen: np.ndarray) -> tuple[float, np.ndarray]:
        model = MomentClassifierCV(scoring="roc_auc", cv=folds)
        seconds, _ = timed(partial(model.fit, corpus.X, corpus.target(chosen)))
        return seconds, model.decision_function(corpus.X_test)

    def in_turn(name: str, runs: list[tuple[float, np.ndarray]]) -> dict[str, Any]:
        seconds, scores = zip(*runs, strict=True)
        return row(corpus, f"{name}, a label at a time", few, sum(seconds), np.column_stack(scores))

    for warm_up in (few[:1], few):
        our_search(warm_up)
    theirs = in_turn("LIBLINEAR", [peer_search(corpus, k, folds, settings) for k in few.tolist()])
    singly = in_turn("`MomentClassifierCV`", [our_search(label) for label in few[:, None]])
    at_once = row(corpus, "`MomentClassifierCV`, all at once", labels, *our_search(labels))
    scaled = theirs["Seconds"] * len(labels) / len(few)
    estimate = {"Model": "LIBLINEAR, scaled up", "Labels": len(labels), "Seconds": rounded(scaled)}
    for what, ratio in (
        ("one label", theirs["Seconds"] / singly["Seconds"]),
        (
            f"{len(labels)} labels (the peer's time scaled from {len(few)})",
            scaled / at_once["Seconds"],
        ),
    ):
        targets.append(target(f"`MomentClassifierCV`, times faster: {what}", ratio, at_least=20))
    method = (
        "Both sides search the same three folds for AUC and refit, on one thread. Ours tries its "
        f"default candidates, with everything included. Cost-sensitive LIBLINEAR tries five values "
        f"of C in half decades around `{best}`, and only its training is timed. It is run on "
        f"{len(few)} labels spread from rare to common; its time for all is an estimate."
    )
    return Table("Searching for parameters", method, [singly, theirs, at_once, estimate])


def run(options: Options) -> list[Table]:
    corpus, targets = main_corpus(options), []
    tables = [one_vs_rest(corpus, targets), libraries(corpus), search(corpus, targets)]
    method = f"On {corpus.name}, from the tables below."
    return [Table("Targets for many labels", method, targets), *tables]
