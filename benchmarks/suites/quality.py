"""How good are the rankings, the decisions and the probabilities, beside tuned LIBLINEAR?"""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, precision_recall_curve

from benchmarks import peer
from benchmarks.cache import remembered
from benchmarks.data import CORPORA, NOT_TEXT, Corpus, corpora, imbalanced_tables
from benchmarks.measure import (
    AP,
    AUC,
    Options,
    Row,
    Table,
    Tables,
    column,
    mean_row,
    span,
)
from fastmoc import MomentClassifier, MomentClassifierCV, RareSVC

TIMED = False
FOLLOWS_DATA = True

HINDSIGHT, OTHER_DATA = "LIBLINEAR at its best C in hindsight", "Logs, molecules and proteins"
REPORT_ERROR = "Of its average precision"
OWN_THRESHOLD = "each label's own"
SHARED_THRESHOLDS = np.arange(-9, 3) / 10
MODELS = {
    "`RareSVC()`": RareSVC(),
    '`RareSVC(C="cv")`': RareSVC(C="cv"),
    "`MomentClassifier()`": MomentClassifier(),
    "`MomentClassifier(hard_negatives=3)`": MomentClassifier(hard_negatives=3),
    "`MomentClassifierCV()`": MomentClassifierCV(),
}


def fitted(model: Any, corpus: Corpus, labels: Sequence[int]) -> Any:
    model = clone(model).set_params(pos_label=1 if len(labels) == 1 else None)
    return model.fit(corpus.X, corpus.target(labels))


@cache
def rankings(corpus: Corpus) -> dict[str, Row]:
    labels, found = corpus.measured_labels, {}
    for name, model in MODELS.items():
        scores = fitted(model, corpus, labels).decision_function(corpus.X_test)
        found[name] = peer.mean_quality(corpus, labels, scores)
    return found | {
        peer.PLAIN: peer.tuned_quality(corpus, weighted=False),
        HINDSIGHT: peer.quality_in_hindsight(corpus),
        peer.WEIGHTED: peer.tuned_quality(corpus, weighted=True),
    }


def ranking_rows(groups: dict[str, list[Corpus]], metric: str) -> list[Row]:
    means = {
        name: mean_row([{model: r[metric] for model, r in rankings(c).items()} for c in group])
        for name, group in groups.items()
    }
    models = next(iter(means.values()))
    return [{"Model": model} | {name: means[name][model] for name in means} for model in models]


def report_errors(corpus: Corpus, groups: np.ndarray | None) -> Row:
    """The mean figures of `report()`, less those on the test rows."""
    errors = []
    for label in corpus.measured_labels:
        model = RareSVC(pos_label=1).fit(corpus.X, corpus.y(label), groups=groups)
        report, truth = model.report(), peer.quality(corpus, label, model)
        errors.append(
            {
                AUC: report["auc"][0] - truth[AUC],
                AP: report["average_precision"][0] - truth[AP],
            }
        )
    return mean_row(errors)


def against_logistic(corpus: Corpus) -> Row:
    row: Row = {
        "Corpus": corpus.name,
        f"{AUC}, `RareSVC`": round(rankings(corpus)["`RareSVC()`"][AUC], 3),
        f"{AUC}, logistic regression": round(peer.logistic_quality(corpus)[AUC], 3),
    }
    errors = report_errors(corpus, None)
    row |= {"Error of the report's AUC": errors[AUC], REPORT_ERROR: errors[AP]}
    if corpus.groups is not None:
        errors = report_errors(corpus, corpus.groups[: corpus.X.shape[0]])
        row |= {"With `groups`: AUC": errors[AUC], "With `groups`: precision": errors[AP]}
    return row


def f1_score(truth: np.ndarray, flagged: np.ndarray) -> float:
    """As scikit-learn's, whose checks would take longer than the fits."""
    return 2 * np.count_nonzero(truth[flagged]) / max(np.count_nonzero(truth) + flagged.sum(), 1)


@remembered
def peer_decisions(corpus: Corpus, label: int, setting: peer.Setting) -> Row:
    """The test F1 at each threshold, and the log-loss, with both learnt from held-out scores."""
    y, held_out = corpus.y(label), np.zeros(corpus.X.shape[0])
    for number, fold in enumerate(peer.folds(corpus)):
        model = peer.fit(fold, label, setting)
        held_out[corpus.held_out(number)] = model.decision_function(fold.X_test)
    precision, recall, cuts = precision_recall_curve(y, held_out)
    own = cuts[np.argmax((precision * recall / (precision + recall + 1e-12))[:-1])]
    sigmoid = LogisticRegression(C=1e4).fit(held_out[:, None], y)
    scores = peer.fit(corpus, label, setting).decision_function(corpus.X_test)
    truth = corpus.y_test(label)
    thresholds = {OWN_THRESHOLD: own} | {f"{cut:g}": cut for cut in SHARED_THRESHOLDS}
    return {name: f1_score(truth, scores >= cut) for name, cut in thresholds.items()} | {
        "loss": log_loss(truth, sigmoid.predict_proba(scores[:, None]))
    }


def our_decisions(model: Any, corpus: Corpus, labels: Sequence[int]) -> Row:
    """The macro-F1 and the mean log-loss of a fitted model on the test rows."""
    truths, shape = list(map(corpus.y_test, labels)), (corpus.X_test.shape[0], -1)
    flagged = model.decision_function(corpus.X_test).reshape(shape).T > 0
    probabilities = model.predict_proba(corpus.X_test).T[-len(labels) :]
    return {
        "F1": np.mean(list(map(f1_score, truths, flagged))),
        "loss": np.mean(list(map(log_loss, truths, probabilities))),
    }


def decision_rows(corpus: Corpus) -> tuple[Row, Row]:
    labels = corpus.spread(16) if corpus.is_large else corpus.measured_labels

    def validated(setting: peer.Setting) -> Row:
        return peer.validated(corpus, peer_decisions, setting)

    def best_threshold(setting: peer.Setting) -> tuple[float, str]:
        return max((f1, name) for name, f1 in validated(setting).items() if name != "loss")

    def tested(setting: peer.Setting) -> Row:
        return mean_row([peer_decisions(corpus, label, setting) for label in labels], 9)

    for_f1 = peer.best_setting(corpus, False, lambda setting: best_threshold(setting)[0])
    for_loss = peer.best_setting(corpus, False, lambda each: -np.log(validated(each)["loss"]))
    threshold, their_loss = best_threshold(for_f1)[1], tested(for_loss)["loss"]
    f1, loss = ({"Corpus": corpus.name, "Labels": len(labels)} for _ in range(2))
    for kind in (RareSVC, MomentClassifier):
        ours = our_decisions(fitted(kind(threshold="f1"), corpus, labels), corpus, labels)
        f1[f"`{kind.__name__}`"] = round(ours["F1"], 3)
        loss[f"`{kind.__name__}`"] = round(ours["loss"] / their_loss, 3)
    f1["LIBLINEAR"] = round(tested(for_f1)[threshold], 3)
    f1 |= {"Its C": round(for_f1.C, 3), "Its threshold": threshold}
    return f1, loss | {"LIBLINEAR's log-loss": round(their_loss, 5), "Its C": round(for_loss.C, 3)}


def run(options: Options) -> list[Table]:
    every, tables = corpora(options, CORPORA + NOT_TEXT), imbalanced_tables(options)
    groups = {corpus.name: [corpus] for corpus in every} | (
        {"imb_ tables": tables} if tables else {}
    )
    costs = ", ".join(
        f"{peer.tuned(c, False).C:.2g} and {peer.tuned(c, True).C:.2g} on {c.name}" for c in every
    )
    f1, loss = zip(*map(decision_rows, every), strict=True)
    return [
        Table(
            AP,
            "These are means on the test rows, over all the labels of a small corpus and over 48 "
            "of a large one, spread from rare to common. fastmoc fits the labels in one call. The "
            "last column is the mean over three splits of each imb_ table, where LIBLINEAR has a C "
            "for each split. Hindsight chooses C on the test rows, which no user can. The tuned C, "
            f"without and with class weights, is {costs}.",
            ranking_rows(groups, AP),
        ),
        Table(AUC, "These are the same fits.", ranking_rows(groups, AUC)),
        Table(
            OTHER_DATA,
            "Logistic regression is LIBLINEAR's, with its C tuned for AUC on validation rows. An "
            "error is a figure of `RareSVC`'s `report()` less that on the test rows. Those come "
            "from other scaffolds or proteins, which the model is told of only with `groups`.",
            list(map(against_logistic, corpora(options, NOT_TEXT))),
        ),
        Table(
            "Macro-F1",
            'fastmoc has `threshold="f1"` and its other defaults. LIBLINEAR, which is the solver '
            "behind `LinearSVC`, has the C and the kind of threshold that give the best macro-F1 "
            "on validation rows: one number for all labels, or each label's own from three-fold "
            "cross-validation. A large corpus is measured on 16 labels.",
            list(f1),
        ),
        Table(
            "Log-loss",
            "The figure for each of our models is its mean test log-loss divided by LIBLINEAR's, "
            "so less than 1 is better. LIBLINEAR has a sigmoid fitted to its three-fold held-out "
            "scores, and the C that gives the least log-loss on validation rows.",
            list(loss),
        ),
    ]


def findings(tables: Tables) -> str:
    def against_peer(metric: str, model: str) -> str:
        rows = {row["Model"]: list(row.values())[1:] for row in tables[metric]}
        return span(np.subtract(rows[model], rows["LIBLINEAR"]).round(3) + 0, "+.3f")

    svc, _, moment = list(MODELS)[:3]
    f1 = (row["`RareSVC`"] - row["LIBLINEAR"] for row in tables["Macro-F1"])
    return f"""## Quality

These are [our scores](benchmarks/quality.md) less those of tuned LIBLINEAR, from the worst data set
to the best.

| Model | {AP} | {AUC} |
|---|---|---|
| {svc} | {against_peer(AP, svc)} | {against_peer(AUC, svc)} |
| {moment} | {against_peer(AP, moment)} | {against_peer(AUC, moment)} |

With `threshold="f1"`, the macro-F1 of `RareSVC` differs by {span(f1, "+.3f")}. On logs, molecules
and proteins, the average precision in `report()` is off by
{span(column(tables[OTHER_DATA], REPORT_ERROR), "+.3f")}."""
