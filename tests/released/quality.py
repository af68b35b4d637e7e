"""Fresh fits through the public interface, and their quality on rows that they never saw."""

from functools import cache, partial

import numpy as np
from sklearn.metrics import average_precision_score, roc_auc_score

from fastmoc import (
    Background,
    KernelMomentClassifier,
    MomentClassifier,
    MomentClassifierCV,
    RareSVC,
)
from tests.released.data import Data, corpus, hashed, table

N_JUDGED = 6000


@cache
def text():
    return corpus(N_JUDGED + 3000, 2000, 30)


@cache
def wide_text():
    return hashed(text())


@cache
def numbers():
    return table(N_JUDGED + 1500)


def on_labels(kind, data, *, weighted=False, **params):
    return kind(**params).fit(data.X, data.Y, data.weights if weighted else None)


def on_classes(kind, data):
    return kind().fit(data.X, data.classes)


def on_one_label(kind, data, **params):
    return kind(**params).fit(data.X, data.y).add_label(data.positives(1))


def on_positives(kind, data):
    model = kind(background=Background.from_data(data.X)).fit(data.positives(0))
    return model.add_label(data.positives(1))


def _for_both(name, data, fit):
    return {
        f"{name}_svc": (data, partial(fit, RareSVC)),
        f"{name}_moment": (data, partial(fit, MomentClassifier)),
    }


moment, kernel = partial(on_labels, MomentClassifier), partial(on_labels, KernelMomentClassifier)
FITS = {
    **_for_both("text", text, on_labels),
    **_for_both("hashed", wide_text, on_labels),
    **_for_both("table", numbers, on_labels),
    **_for_both("weights", text, partial(on_labels, weighted=True)),
    **_for_both("classes", text, on_classes),
    **_for_both("added", text, on_one_label),
    **_for_both("positives", text, on_positives),
    "svc_search": (text, partial(on_labels, RareSVC, C="cv")),
    "svc_pruned": (text, partial(on_labels, RareSVC, prune=0.02)),
    "moment_search": (text, partial(on_labels, MomentClassifierCV)),
    "C": (text, partial(moment, C=0.05)),
    "C_evidence": (text, partial(moment, C="evidence")),
    "l1": (text, partial(moment, l1=0.003)),
    "n_nonzero": (text, partial(moment, n_nonzero=15)),
    "hard_negatives": (text, partial(moment, hard_negatives=3)),
    "kernel": (numbers, partial(kernel, n_landmarks=60)),
    "kernel_exact": (numbers, partial(kernel, n_landmarks=None)),
}


def measure(name):
    """The mean over the first two labels of average precision, AUC and log-loss."""
    make_data, fit = FITS[name]
    X, Y, _ = make_data()
    model = fit(Data(X[N_JUDGED:], Y[N_JUDGED:], None))
    judged = Data(X[:N_JUDGED], Y[:N_JUDGED], None)
    truth = judged.classes[:, None] == ["art", "law"] if "classes" in name else judged.Y[:, :2]
    probabilities = model.predict_proba(judged.X)[:, :2]
    return {
        "average_precision": average_precision_score(truth, probabilities),
        "auc": roc_auc_score(truth, probabilities),
        "log_loss": -np.log(np.where(truth, probabilities, 1 - probabilities)).mean(),
    }
