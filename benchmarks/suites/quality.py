"""Rankings, thresholds and probabilities on real corpora, against tuned linear SVMs."""

import warnings
from functools import cache
from typing import Any

import numpy as np
from sklearn.calibration import CalibratedClassifierCV
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import f1_score, log_loss
from sklearn.svm import LinearSVC

import fastmoc
from benchmarks import peer
from benchmarks.cache import remembered
from benchmarks.data import Corpus, corpora
from benchmarks.measure import Options, Table, target
from benchmarks.peer import AP, AUC

TIMED = False
FOLLOWS_DATA = True

Rows = list[dict[str, Any]]
SCORINGS = {AUC: "roc_auc", AP: "average_precision"}
LABELS = "Means on test rows, over the labels with at least 10 training and 3 test positives."


def fit_all(corpus: Corpus, model: Any) -> Any:
    return model.fit(corpus.X, corpus.target(corpus.labels()))


def decisions(corpus: Corpus, model: Any) -> np.ndarray:
    return model.decision_function(corpus.X_test).reshape(corpus.X_test.shape[0], -1)


def ranking_of(corpus: Corpus, model: Any) -> dict[str, float]:
    return peer.ranking_of_columns(corpus, corpus.labels(), decisions(corpus, model))


@cache
def default_model(corpus: Corpus) -> Any:
    return fit_all(corpus, fastmoc.MomentClassifier())


def one_at_a_time(corpus: Corpus) -> dict[str, float]:
    rankings = []
    for label in corpus.labels():
        model = fastmoc.MomentClassifier(pos_label=1).fit(corpus.X, corpus.y(label))
        rankings.append(peer.ranking(corpus.y_test(label), model.decision_function(corpus.X_test)))
    return peer.mean_of(rankings)


def rankings(corpus: Corpus, targets: Rows) -> Rows:
    rows = []

    def add(model: str, chosen: Any, scores: dict[str, float]) -> dict[str, float]:
        rows.append(
            {"Corpus": corpus.name, "Model": model, "Chosen": str(chosen)} | peer.shown(scores)
        )
        return scores

    def add_peer(name: str, metric: str, weighted: bool) -> float:
        setting = peer.tuned(corpus, metric, weighted)
        scores = peer.mean_ranking(corpus, corpus.labels(), setting)
        return add(f"{name} LIBLINEAR, tuned for {SCORINGS[metric]}", setting, scores)[metric]

    weighted = {metric: add_peer("Cost-sensitive", metric, True) for metric in SCORINGS}
    unweighted = add_peer("Unweighted", AP, False)
    default = add("`MomentClassifier()`, a label at a time", "", one_at_a_time(corpus))
    add("`MomentClassifier()`, all labels at once", "", ranking_of(corpus, default_model(corpus)))
    if corpus.name != "bibtex":
        what = f"{corpus.name}: AUC at the defaults, less cost-sensitive LIBLINEAR's"
        targets.append(target(what, default[AUC] - weighted[AUC], at_least=-peer.AUC_TOLERANCE))
    ours = {}
    for metric, scoring in SCORINGS.items():
        model = fit_all(corpus, fastmoc.MomentClassifierCV(scoring=scoring))
        chosen = ", ".join(f"{name}={value:g}" for name, value in model.best_params_.items())
        name = f'`MomentClassifierCV(scoring="{scoring}")`'
        ours[metric] = add(name, chosen, ranking_of(corpus, model))[metric]
    for metric, rival, lead, least in (
        ("AUC", "cost-sensitive", ours[AUC] - weighted[AUC], 0),
        ("average precision", "cost-sensitive", ours[AP] - weighted[AP], 0),
        ("average precision", "unweighted", ours[AP] - unweighted, -0.01),
    ):
        what = f"{corpus.name}: `MomentClassifierCV`'s {metric}, less {rival} LIBLINEAR's"
        targets.append(target(what, lead, at_least=least))
    return rows


def hard_negatives(corpus: Corpus) -> Rows:
    rows = []
    for count in (0, 1, 3, 10):
        scores = ranking_of(corpus, fit_all(corpus, fastmoc.MomentClassifier(hard_negatives=count)))
        rows.append({"Corpus": corpus.name, "hard_negatives": count} | peer.shown(scores))
    return rows


def predictions(corpus: Corpus, **rule: Any) -> np.ndarray:
    model = default_model(corpus)
    with warnings.catch_warnings():
        # The rarest labels cannot resolve a rate. They are left out, or count against us.
        warnings.filterwarnings("ignore", "There are too few")
        predicted = decisions(corpus, model.set_threshold(**rule)) > 0
    model.set_threshold()
    return predicted


def rates(corpus: Corpus, targets: Rows) -> dict[str, Any]:
    truth = corpus.Y_test[:, corpus.labels()].toarray() > 0
    fpr = np.mean(predictions(corpus, max_fpr=0.01), axis=0, where=~truth)
    what = f"{corpus.name}: false-positive rate at `max_fpr=0.01`"
    targets.append(target(what, fpr.mean(), at_least=0.005, at_most=0.012))
    row = {"Corpus": corpus.name, "Mean rate": round(fpr.mean(), 4), "Highest": round(fpr.max(), 4)}
    is_common = np.isin(corpus.labels(), corpus.labels(100))
    if is_common.any():
        recall = np.mean(predictions(corpus, min_recall=0.9), axis=0, where=truth)[is_common]
        what = f"{corpus.name}: recall at `min_recall=0.9`"
        targets.append(target(what, recall.mean(), at_least=0.88, at_most=0.96))
        row |= {"Mean recall": round(recall.mean(), 3), "Lowest": round(recall.min(), 3)}
    return row


def _fit_quietly(model: Any, corpus: Corpus, label: int) -> Any:
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return model.fit(corpus.X, corpus.y(label))


@remembered
def svc_f1(corpus: Corpus, label: int, class_weight: str | None) -> float:
    model = _fit_quietly(LinearSVC(class_weight=class_weight, random_state=0), corpus, label)
    return f1_score(corpus.y_test(label), model.predict(corpus.X_test))


@remembered
def svc_log_loss(corpus: Corpus, label: int) -> float:
    model = CalibratedClassifierCV(LinearSVC(class_weight="balanced", random_state=0))
    probabilities = _fit_quietly(model, corpus, label).predict_proba(corpus.X_test)
    return log_loss(corpus.y_test(label), probabilities)


def f1_labels(corpus: Corpus) -> np.ndarray:
    return corpus.spread(8) if corpus.is_large else corpus.labels()


def log_loss_labels(corpus: Corpus) -> np.ndarray:
    return corpus.spread(np.clip(12_000_000 // corpus.X.nnz, 4, 24))


def macro_f1(corpus: Corpus, targets: Rows) -> dict[str, Any]:
    labels = f1_labels(corpus).tolist()
    sharper = fit_all(corpus, fastmoc.MomentClassifier(threshold="f1", hard_negatives=3))
    columns = corpus.labels().searchsorted(labels)
    ours, with_hard = (
        np.mean(list(map(f1_score, map(corpus.y_test, labels), predicted.T[columns])))
        for predicted in (predictions(corpus, threshold="f1"), decisions(corpus, sharper) > 0)
    )
    plain, balanced = (
        np.mean([svc_f1(corpus, label, weight) for label in labels])
        for weight in (None, "balanced")
    )
    what = f'{corpus.name}: macro-F1 at `threshold="f1"`, less the better `LinearSVC`\'s'
    targets.append(target(what, ours - max(plain, balanced), at_least=0))
    return {
        "Corpus": corpus.name,
        "Labels": len(labels),
        '`threshold="f1"`': round(ours, 4),
        "With `hard_negatives=3`": round(with_hard, 4),
        "`LinearSVC()`": round(plain, 4),
        '`LinearSVC(class_weight="balanced")`': round(balanced, 4),
    }


def probabilities(corpus: Corpus, targets: Rows) -> dict[str, Any]:
    labels = log_loss_labels(corpus).tolist()
    columns = corpus.labels().searchsorted(labels) if len(corpus.labels()) > 1 else [1]
    predicted = default_model(corpus).predict_proba(corpus.X_test)[:, columns]
    ours = np.mean(list(map(log_loss, map(corpus.y_test, labels), predicted.T)))
    theirs = np.mean([svc_log_loss(corpus, label) for label in labels])
    what = f"{corpus.name}: log-loss, over calibrated `LinearSVC`'s"
    targets.append(target(what, ours / theirs, at_most=1.1))
    return {
        "Corpus": corpus.name,
        "Labels": len(labels),
        "`predict_proba`": round(ours, 5),
        "Calibrated `LinearSVC`": round(theirs, 5),
    }


def run(options: Options) -> list[Table]:
    everything, targets = corpora(options), []
    tables = [
        Table(
            "Rankings",
            f"{LABELS} Both sides tune on training rows alone. {peer.TUNING} It also has the "
            "better of the hinge (-s 3) and the squared hinge (-s 1, -s 2).",
            [row for corpus in everything for row in rankings(corpus, targets)],
        ),
        Table(
            "Hard negatives",
            f"{LABELS} All labels are fitted at once, with the other parameters at their defaults.",
            [row for corpus in everything for row in hard_negatives(corpus)],
        ),
        Table(
            "Promised rates",
            "The test false-positive rate at `max_fpr=0.01` over all labels, and the test recall "
            "at `min_recall=0.9` over the labels with 100 training positives or more.",
            [rates(corpus, targets) for corpus in everything],
        ),
        Table(
            "Macro-F1",
            "Every model is otherwise at its defaults. A corpus of over 50,000 rows is measured "
            "on 8 labels spread from rare to common, because the peers are slow there.",
            [macro_f1(corpus, targets) for corpus in everything],
        ),
        Table(
            "Log-loss",
            "Mean test log-loss over labels spread from rare to common. The peer is "
            '`CalibratedClassifierCV(LinearSVC(class_weight="balanced"))`, with five fits a label.',
            [probabilities(corpus, targets) for corpus in everything],
        ),
    ]
    return [Table("Targets for quality", "From the tables below.", targets), *tables]
