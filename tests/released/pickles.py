"""The objects that the first release pickled, and what is pinned of each."""

import pickle
from functools import partial

import joblib
import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline

import fastmoc
from fastmoc import (
    Background,
    EvidenceOneClassSVM,
    EvidenceSVC,
    KernelMomentClassifier,
    MomentClassifier,
    MomentClassifierCV,
)
from tests.released.data import FIXTURES, converted, corpus, hashed, single, table
from tests.released.golden import mean_difference

FOLDER = FIXTURES / "pickles"
ESTIMATORS = (
    MomentClassifier,
    MomentClassifierCV,
    KernelMomentClassifier,
    EvidenceSVC,
    EvidenceOneClassSVM,
)
_METHODS = ("decision_function", "predict", "predict_proba", "score_samples", "dont_know_proba")
_ATTRIBUTES = (
    *("classes_", "n_features_in_", "feature_names_in_", "intercept_", "margin_threshold_", "C_"),
    *("dual_gap_", "n_iter_", "fpr_bound_", "fpr_bound_source_", "gamma_", "best_score_"),
    *("log_evidence_", "n_samples", "rank", "index_base", "feature_names", "singular_values"),
    *("intercept", "dual_gap", "note", "level_", "label_names_", "prior_"),
)
_WEIGHTS = ("coef_", "coef", "components", "mean", "variance", "diag", "sample")


class Tagger(MomentClassifier):
    """A user's subclass, with a parameter of its own."""

    def __init__(self, language="en", nu=0.5):
        super().__init__(nu=nu, rank=2)
        self.language = language


def words():
    return corpus(150, 60, 8, 0.15)


def wide():
    return hashed(words(), 2**18)


def numbers():
    return table(100, 4, 0.2)


def as_texts(X):
    return [" ".join(f"w{j}" for j in row) for row in X.tolil().rows]


texts = converted(words, as_texts)
frame = converted(numbers, partial(pd.DataFrame, columns=["age", "mass", "pulse", "größe"]))


def fitted(model, target="y"):
    return lambda data: model.fit(data.X, getattr(data, target))


def linear(target="y", **params):
    return fitted(MomentClassifier(rank=2, **params), target)


def pipeline():
    return fitted(make_pipeline(TfidfVectorizer(), MomentClassifier(rank=2, max_fpr=0.1)))


def background_of(data, **params):
    return Background.from_data(data.X, 2, **{"sample_size": 50} | params)


def from_positives(data, kind=MomentClassifier, sample_size=50, **params):
    background = background_of(data, sample_size=sample_size, index_base=1)
    return kind(background=background, **params).fit(data.positives())


def with_unseen_columns(data):
    background = Background.from_data(data.X[:10], 2)
    model = MomentClassifier(background=background).fit(data.positives())
    return model.add_label(data.positives(1))


def with_other_background(data):
    return linear()(data).set_params(background=background_of(data))


def with_l1_max_read(data):
    model = linear(n_nonzero=10)(data)
    assert model.l1_max_
    return model


def with_note(data):
    model = Tagger("de", 0.4).fit(data.X, data.y)
    model.note = "trained on Monday"
    return model


def with_sparse_labels(data):
    return MomentClassifier(rank=2, threshold="f1").fit(data.X, sparse.csr_array(data.Y))


def constructed_background(data):
    mean = data.X.mean(axis=0)
    return Background(mean, data.X.var(axis=0), np.zeros((len(mean), 0)), 100)


_ODD_PARAMETERS = {
    "scoring": mean_difference,
    "cv": KFold(2),
    "random_state": np.random.RandomState(0),
}

# Each file's data, and how its object was made from that data.
PICKLES = {
    "pipeline.pkl": (texts, pipeline()),
    "pipeline.joblib": (texts, pipeline()),
    "binary.pkl": (words, linear()),
    "cost.pkl": (converted(words, single), linear(C=0.1, l1=0.01, min_recall=0.8)),
    "l1_max_read.pkl": (words, with_l1_max_read),
    "warm_start.pkl": (words, linear(warm_start=True, tol=1e-6)),
    "warm_start_sparse.pkl": (words, linear("Y", warm_start=True, C=0.1, l1=0.01, tol=1e-6)),
    "multiclass.pkl": (words, linear("classes", hard_negatives=2)),
    "multilabel.pkl": (words, with_sparse_labels),
    "wide.pkl": (wide, linear()),
    "wide_added.pkl": (wide, with_unseen_columns),
    "frame.pkl": (frame, linear(pos_label=0, nu=0.95)),
    "given_background.pkl": (words, from_positives),
    "no_sample.pkl": (words, partial(from_positives, sample_size=0, max_fpr=0.1)),
    "other_background.pkl": (words, with_other_background),
    "subclass.pkl": (words, with_note),
    "search.pkl": (words, fitted(MomentClassifierCV(rank=2))),
    "search_callable.pkl": (words, fitted(MomentClassifierCV(rank=2, **_ODD_PARAMETERS))),
    "kernel.pkl": (words, fitted(KernelMomentClassifier(n_landmarks=20), "Y")),
    "kernel_frame.pkl": (frame, fitted(KernelMomentClassifier(kernel="poly", n_landmarks=20))),
    "kernel_exact.pkl": (
        numbers,
        partial(from_positives, kind=KernelMomentClassifier, n_landmarks=None),
    ),
    "evidence_svc.pkl": (frame, fitted(EvidenceSVC(C=[1, 4]))),
    "evidence_one_class.pkl": (words, fitted(EvidenceOneClassSVM(standardize=False))),
    "background.pkl": (words, partial(background_of, index_base=0)),
    "background_wide.pkl": (wide, background_of),
    "background_frame.pkl": (frame, background_of),
    "background_constructed.pkl": (numbers, constructed_background),
    "path.pkl": (words, lambda data: fastmoc.moment_path(data.X, data.y, n_steps=4, C=0.1)),
    "svd.pkl": (wide, lambda data: fastmoc.centered_svd(data.X, 2)),
    "svd_used.pkl": (words, lambda data: fastmoc.centered_svd(data.X, 2)),
}


def unfitted():
    """One list, in which two of the estimators share a background."""
    background = background_of(words())
    given = [kind(background=background, nu=0.3) for kind in ESTIMATORS[:3:2]]
    return [*(kind() for kind in ESTIMATORS), *given]


def observe(obj, test):
    """All that a user can read of the object, as arrays without objects."""
    values = {name: getattr(obj, name)(test) for name in _METHODS if hasattr(obj, name)}
    values |= {name: getattr(obj, name, None) for name in _ATTRIBUTES}
    if hasattr(obj, "report"):
        values |= {f"report.{name}": column for name, column in obj.report().items()}
    if not hasattr(obj, "get_params"):
        values["l1"] = getattr(obj, "l1", None)
    for name in _WEIGHTS:
        if (weights := getattr(obj, name, None)) is not None:
            values[name] = weights @ np.cos(np.arange(weights.shape[-1]))
    arrays = {
        name: value.toarray() if sparse.issparse(value) else np.asarray(value)
        for name, value in values.items()
        if value is not None
    }
    return {name: a.astype(str) if a.dtype == object else a for name, a in arrays.items()}


def load(name):
    with open(FOLDER / name, "rb") as file:
        return (joblib if name.endswith(".joblib") else pickle).load(file)
