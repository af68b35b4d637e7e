"""The objects that each release since 718d77f saved and pickled."""

from functools import partial

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline

from fastmoc import MomentClassifier, RareSVC, Review
from tests.released.pickles import PICKLES, fitted, frame, from_positives, texts, wide, words

# A model file holds none of these.
ONLY_PICKLED = ("pipeline", "svc_pipeline", "subclass", "path", "svd")
_AS_IN_THE_FIRST_RELEASE = (
    *("pipeline", "binary", "cost", "warm_start", "multiclass", "subclass", "search", "kernel"),
    *("kernel_exact", "evidence_svc", "evidence_one_class", "background", "path", "svd"),
)


def with_upkeep(data, **params):
    Y = pd.DataFrame(data.Y[:, :2], columns=["art", "law"])
    model = RareSVC(rank=2, threshold="f1", prune=0.02, **params).fit(data.X, Y)
    return model.add_label(data.positives(2), "sea").set_threshold(max_fpr=0.1, label="law")


def in_batches(data, target="y", groups=None):
    """The last batch is so small that it waits for the next solve."""
    model, y = RareSVC(keep_rows=True), getattr(data, target)
    for rows in slice(100), slice(100, 147), slice(147, None):
        model.partial_fit(data.X[rows], y[rows], groups=None if groups is None else groups[rows])
    return model


def recalibrated(data):
    model = RareSVC(keep_rows=True, min_recall=0.7).fit(data.X[:90], data.y[:90])
    return model.recalibrate(data.X[90:], data.y[90:])


def with_false_alarms(data):
    return RareSVC(keep_rows=True).fit(data.X, data.y, false_alarms=data.test[:5])


# Each name's data, and how its object was made from that data.
_SECOND_RELEASE = {name: PICKLES[f"{name}.pkl"] for name in _AS_IN_THE_FIRST_RELEASE} | {
    "svc": (words, fitted(RareSVC(rank=2, min_precision=0.5))),
    "svc_frame": (frame, fitted(RareSVC(class_weight="balanced"))),
    "svc_wide": (wide, fitted(RareSVC(rank=2), "classes")),
    "svc_search": (words, fitted(RareSVC(rank=0, C="cv", sample_size=0))),
    "svc_positives": (words, partial(from_positives, kind=RareSVC)),
    "svc_upkeep": (words, with_upkeep),
    "svc_pipeline": (texts, fitted(make_pipeline(TfidfVectorizer(), RareSVC(rank=2)))),
}
_THIRD_RELEASE = _SECOND_RELEASE | {
    "svc_small": (words, fitted(RareSVC(n_nonzero=5))),
    "rows_binary": (words, in_batches),
    "rows_classes": (words, partial(in_batches, target="classes")),
    "rows_labels": (words, partial(in_batches, target="Y")),
    "rows_groups": (words, partial(in_batches, groups=np.arange(150) // 3)),
    "rows_upkeep": (words, partial(with_upkeep, keep_rows=True)),
    "rows_recalibrated": (words, recalibrated),
    "rows_alarms": (words, with_false_alarms),
    "rows_moment": (words, fitted(MomentClassifier(rank=2, keep_rows=True))),
}
STORED = {"718d77f": _SECOND_RELEASE, "bdad8e7": _THIRD_RELEASE}


def review():
    data = words()
    review = Review(data.X, query=data.test[:1])
    review.record([140, 141], data.y[140:142], known=True)
    review.record(np.arange(40), data.y[:40])
    return review


def review_with_a_skip():
    review = Review(words().X)
    review.record(int(words().y.argmax()), True, known=True)
    for _ in range(3):
        skipped, *read = review.next(10)
        review.skip(skipped)
        review.record(read, words().y[read])
    return review


def observe_review(review):
    return {"rows": review.rows, "labels": review.labels, "p_value": review.p_value()}
