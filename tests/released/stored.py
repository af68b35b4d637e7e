"""The objects that release 718d77f saved and pickled."""

from functools import partial

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline

from fastmoc import RareSVC, Review
from tests.released.data import RELEASES
from tests.released.pickles import PICKLES, fitted, frame, from_positives, texts, wide, words

FOLDER = RELEASES["718d77f"] / "stored"
# A model file holds none of these.
ONLY_PICKLED = ("pipeline", "svc_pipeline", "subclass", "path", "svd")
_AS_IN_THE_FIRST_RELEASE = (
    *("pipeline", "binary", "cost", "warm_start", "multiclass", "subclass", "search", "kernel"),
    *("kernel_exact", "evidence_svc", "evidence_one_class", "background", "path", "svd"),
)


def with_upkeep(data):
    Y = pd.DataFrame(data.Y[:, :2], columns=["art", "law"])
    model = RareSVC(rank=2, threshold="f1", prune=0.02).fit(data.X, Y)
    return model.add_label(data.positives(2), "sea").set_threshold(max_fpr=0.1, label="law")


# Each name's data, and how its object was made from that data.
STORED = {name: PICKLES[f"{name}.pkl"] for name in _AS_IN_THE_FIRST_RELEASE} | {
    "svc": (words, fitted(RareSVC(rank=2, min_precision=0.5))),
    "svc_frame": (frame, fitted(RareSVC(class_weight="balanced"))),
    "svc_wide": (wide, fitted(RareSVC(rank=2), "classes")),
    "svc_search": (words, fitted(RareSVC(rank=0, C="cv", sample_size=0))),
    "svc_positives": (words, partial(from_positives, kind=RareSVC)),
    "svc_upkeep": (words, with_upkeep),
    "svc_pipeline": (texts, fitted(make_pipeline(TfidfVectorizer(), RareSVC(rank=2)))),
}


def review():
    data = words()
    review = Review(data.X, query=data.test[:1])
    review.record([140, 141], data.y[140:142], known=True)
    review.record(np.arange(40), data.y[:40])
    return review
