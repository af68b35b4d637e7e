"""Seeded fits through the public interface, and the values of each that are pinned.

`margins` gives what no calibration can move. `calibrated` gives cuts and probabilities.
"""

from functools import cache, partial

import numpy as np
from scipy import sparse

import fastmoc
from fastmoc import (
    Background,
    EvidenceOneClassSVM,
    EvidenceSVC,
    KernelMomentClassifier,
    MomentClassifier,
    MomentClassifierCV,
)
from tests.released.data import corpus, hashed, large_corpus, table

RULES = {
    "default": {},
    "f1": {"threshold": "f1"},
    "margin": {"threshold": "margin"},
    "probability": {"threshold": 0.2},
    "max_fpr": {"max_fpr": 0.02},
    "min_recall": {"min_recall": 0.8},
}


def fit(data=corpus, target="y", kind=MomentClassifier, *, weighted=False, **params):
    data = data()
    weights = data.weights if weighted else None
    return kind(**params).fit(data.X, getattr(data, target), weights), data.test


def converted(data, convert):
    return lambda: data()._replace(X=convert(data().X), test=convert(data().test))


def single(X):
    return X.astype(np.float32)


def wide_corpus():
    return hashed(corpus(width=2000))


def wide_table():
    return table(700, 300)


def small_table():
    return table(120, 4, 0.3)


def from_positives(data=corpus, kind=MomentClassifier, sample_size=4096, **params):
    data = data()
    background = Background.from_data(data.X, 8, sample_size=sample_size)
    return kind(background=background, **params).fit(data.positives()), data.test


def with_false_alarms():
    X, Y, test = corpus()
    alarms = X[np.flatnonzero(Y[:, 1] > Y[:, 0])]
    return MomentClassifier().fit(X, Y[:, 0], false_alarms=alarms), test


def with_added_label():
    model, test = fit()
    return model.add_label(corpus().positives(1), prior=0.05), test


def with_added_class():
    data = corpus()
    known = np.flatnonzero(data.classes != "law")
    model = MomentClassifier().fit(data.X[known], data.classes[known])
    return model.add_label(data.positives(1), "law"), data.test


def warm_started():
    model, test = fit(warm_start=True)
    return model.set_params(nu=0.4).fit(corpus().X, corpus().y), test


def with_sparse_labels():
    X, Y, test = large_corpus()
    return MomentClassifier().fit(X, sparse.csr_array(Y)), test


def blocks_of(X):
    return [X[start : start + 5000] for start in range(0, X.shape[0], 5000)]


def streamed(target):
    import dask.array

    data = large_corpus()
    X = dask.array.from_array(sparse.csr_matrix(data.X), (5000, -1), asarray=False)
    return MomentClassifier().fit(X, getattr(data, target)), data.test


def mean_difference(model, X, y):
    """A scorer that the search has no fast path for, and that no calibration can move."""
    scores = standardized(model.decision_function(X))
    return scores[y == 1].mean() - scores[y == 0].mean()


search = partial(fit, kind=MomentClassifierCV)
kernel = partial(fit, kind=KernelMomentClassifier, n_landmarks=60)

CLASSIFIERS = {
    "nu": fit,
    "nu_small": partial(fit, nu=0.1, ridge=2.0, rank=4),
    "rank_zero": partial(fit, rank=0),
    "C": partial(fit, C=0.05),
    "hard_margin": partial(fit, partial(corpus, width=2000), C=np.inf),
    "C_evidence": partial(fit, C="evidence"),
    "l1_nu": partial(fit, l1=0.01),
    "l1_C": partial(fit, C=0.05, l1=0.01),
    "n_nonzero": partial(fit, n_nonzero=15),
    "n_nonzero_C": partial(fit, n_nonzero=8, C=0.05),
    "n_nonzero_large": partial(fit, large_corpus, "Y", n_nonzero=40),
    "n_nonzero_few": partial(fit, large_corpus, "Y", n_nonzero=3),
    "hard_negatives": partial(fit, hard_negatives=3),
    "hard_negatives_C": partial(fit, hard_negatives=3, C=0.05),
    "hard_negatives_few": partial(fit, hard_negatives=0.2, nu=0.3),
    "hard_negatives_l1": partial(fit, hard_negatives=2, l1=0.01),
    "hard_negatives_large": partial(fit, large_corpus, "Y", hard_negatives=10),
    "false_alarms": with_false_alarms,
    "warm_start": warm_started,
    "prior": partial(fit, prior=0.01),
    "pos_label": partial(fit, table, pos_label=0, nu=0.99),
    "positives_alone": from_positives,
    "positives_no_sample": partial(from_positives, sample_size=0),
    "positives_hard_negatives": partial(from_positives, large_corpus, hard_negatives=3),
    "weights": partial(fit, weighted=True),
    "weights_large": partial(fit, large_corpus, weighted=True, hard_negatives=2),
    "multiclass": partial(fit, target="classes"),
    "multilabel": partial(fit, target="Y"),
    "multilabel_sparse": with_sparse_labels,
    "add_label": with_added_label,
    "add_class": with_added_class,
    "dense": partial(fit, table),
    "dense_l1": partial(fit, table, C=0.1, l1=0.1),
    "dense_multilabel": partial(fit, table, "Y", hard_negatives=2, weighted=True),
    "dense_wide": partial(fit, wide_table),
    "dense_float32": partial(fit, converted(table, single)),
    "float32": partial(fit, converted(corpus, single)),
    "few_rows": partial(fit, partial(corpus, 150, 2000, prior=0.1)),
    "hashed": partial(fit, wide_corpus),
    "hashed_multilabel": partial(fit, wide_corpus, "Y"),
    "large": partial(fit, large_corpus),
    "large_seed": partial(fit, large_corpus, random_state=7, n_jobs=2),
    "stream": partial(streamed, "y"),
    "stream_multilabel": partial(streamed, "Y"),
    "search": search,
    "search_auc": partial(search, target="Y", scoring="roc_auc", weighted=True, ridge=15.0),
    "search_scorer": partial(search, scoring=mean_difference, ridge=15.0),
    "search_positives": partial(from_positives, kind=MomentClassifierCV),
    "kernel": partial(kernel, table),
    "kernel_poly": partial(kernel, table, kernel="poly", degree=2, coef0=1.0, weighted=True),
    "kernel_sigmoid": partial(kernel, table, kernel="sigmoid"),
    "kernel_sparse": partial(kernel, target="Y"),
    "kernel_multiclass": partial(kernel, table, "classes"),
    "kernel_positives": partial(from_positives, table, KernelMomentClassifier, n_landmarks=60),
    "kernel_exact": partial(kernel, table, n_landmarks=None),
    "kernel_exact_sparse": partial(kernel, n_landmarks=None),
}


@cache
def fitted(name):
    return CLASSIFIERS[name]()


def standardized(scores):
    return (scores - scores.mean(axis=0)) / scores.std(axis=0)


def is_multiclass(model):
    """Only the multiclass cases have classes that are strings."""
    return model.classes_.dtype.kind == "U"


def classifier_margins(name):
    model, test = fitted(name)
    if is_multiclass(model):
        # The calibration stretches and shifts each class's margins, which this undoes.
        values = {"scores": standardized(model.decision_function(test))}
    else:
        values = {"scores": model.set_threshold("margin").decision_function(test)}
    for attribute in ("margin_threshold_", "C_", "gamma_", "best_score_"):
        if hasattr(model, attribute):
            values[attribute] = getattr(model, attribute)
    if name in ("nu", "C", "dense", "positives_alone", "weights"):
        values["l1_max_"] = model.l1_max_
    return values | getattr(model, "cv_results_", {})


def calibrated(name):
    model, test = fitted(name)
    values = {"probabilities": model.predict_proba(test)}
    if is_multiclass(model):
        return values | {"scores": model.decision_function(test)}
    margins = model.set_threshold("margin").decision_function(test[:1])
    for rule, settings in RULES.items():
        scores = model.set_threshold(**settings).decision_function(test[:1])
        values[f"cut_{rule}"] = 1 + margins - scores
        values[f"fpr_bound_{rule}"] = model.fpr_bound_
    return values


def attributes(obj, *names):
    return {name: getattr(obj, name) for name in names}


def evidence_svc(weighted=False, data=small_table, **params):
    model, test = fit(data, kind=EvidenceSVC, weighted=weighted, **params)
    return {
        "scores": model.decision_function(test),
        "probabilities": model.predict_proba(test),
        "dont_know": model.dont_know_proba(test),
        "grid": model.evidence_grid_["log_evidence"],
    } | attributes(model, "C_", "gamma_", "log_evidence_", "sharpness_")


def normalized_choice():
    """The normaliser is a Monte Carlo estimate that rounding redraws, so only its choice holds."""
    values = evidence_svc(C=[0.5, 16], gamma=0.05, normalize=True)
    return {name: values[name] for name in ("scores", "C_")}


def evidence_one_class(weighted=False, data=small_table, **params):
    model, test = fit(data, kind=EvidenceOneClassSVM, weighted=weighted, **params)
    return {
        "scores": model.score_samples(test),
        "acceptance": model.acceptance_proba(test),
        "grid": model.evidence_grid_["log_evidence"],
    } | attributes(model, "C_", "gamma_", "nu_", "log_evidence_", "offset_")


def path(data=corpus, **params):
    data = data()
    result = fastmoc.moment_path(data.X, data.y, n_steps=5, threshold="margin", **params)
    scores = (data.test @ result.coef.T).toarray() + result.intercept
    return {"scores": scores} | attributes(result, "l1", "n_nonzero")


def summary(background, test):
    """What a background says of some rows. The signs of its factors cancel."""
    loadings = test @ background.factors
    values = {name: test @ getattr(background, name) for name in ("mean", "variance", "diag")}
    return values | {
        "covariance": loadings @ loadings[:4].T,
        "n_samples": background.n_samples,
        "sample": (background.sample @ test[:8].T).sum(axis=0),
    }


def background(data, weighted=False, **params):
    data = data()
    weights = data.weights if weighted else None
    return summary(Background.from_data(data.X, sample_weight=weights, **params), data.test)


def background_of_blocks():
    X, _, test = large_corpus()
    return summary(Background.from_blocks(blocks_of(X), 8, sample_size=500), test)


def merged_background():
    X, _, test = large_corpus()
    first, second, third = (Background.from_data(part, 8, sample_size=500) for part in blocks_of(X))
    return summary(first.merge(second).merge(third), test)


def svd(data):
    X, _, test = data()
    result = fastmoc.centered_svd(X, 4)
    return {
        "singular_values": result.singular_values,
        "scores": test @ result.components.T,
        "mean": test @ result.mean,
    }


MARGINS = {name: partial(classifier_margins, name) for name in CLASSIFIERS} | {
    "evidence_svc": evidence_svc,
    "evidence_svc_sparse": partial(evidence_svc, True, partial(corpus, 100, prior=0.3), C=[1, 4]),
    "evidence_svc_normalized": normalized_choice,
    "one_class": evidence_one_class,
    "one_class_auto": partial(evidence_one_class, True, nu="auto", trim=0, max_samples=60),
    "one_class_sparse": partial(evidence_one_class, data=partial(corpus, 100), standardize=False),
    "path_nu": partial(path, tol=1e-7, ratio=0.05),
    "path_C": partial(path, C=0.05),
    "background": partial(background, corpus),
    "background_dense": partial(background, table, rank=3),
    "background_large": partial(background, large_corpus, True, rank=8, sample_size=500),
    "background_blocks": background_of_blocks,
    "background_merged": merged_background,
    "svd": partial(svd, corpus),
    "svd_dense": partial(svd, wide_table),
    "svd_large": partial(svd, large_corpus),
}
CALIBRATED = {name: partial(calibrated, name) for name in CLASSIFIERS}
