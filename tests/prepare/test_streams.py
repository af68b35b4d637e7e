"""Fits from a stream of labelled blocks, against fits in memory."""

from itertools import pairwise

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from fastmoc import Background, MomentClassifier
from fastmoc.data.blocks import Block
from fastmoc.data.checks import as_rows
from fastmoc.data.sources import StreamSource
from fastmoc.prepare import streams
from fastmoc.prepare.inputs import prepare
from fastmoc.prepare.params import MomentParams

pytestmark = pytest.mark.filterwarnings("ignore:.*reduced hull")

CUTS = [0, 1, 1, 1500, 4000, 9000]


def stream(X, y, weights=None):
    weights = np.ones(X.shape[0]) if weights is None else weights
    blocks = [
        Block(as_rows(X[a:b], allow_empty=True), weights[a:b], a, None if y is None else y[a:b])
        for a, b in pairwise(CUTS)
    ]
    return StreamSource(lambda: blocks)


TARGETS = {
    "binary": lambda Y: Y[:, 0],
    "rare class is 0": lambda Y: 1 - Y[:, 0],
    "strings": lambda Y: np.where(Y[:, 0], "a", "b"),
    "multiclass": lambda Y: Y.argmax(axis=1) + Y.any(axis=1),
    "dense indicator": lambda Y: Y,
    "sparse indicator": sparse.csr_array,
}


@pytest.mark.parametrize("kind", TARGETS)
def test_equals_the_fit_in_memory(corpus, kind):
    X, y = corpus[0], TARGETS[kind](corpus[1])
    weights = np.random.default_rng(0).integers(0, 3, X.shape[0]).astype(float)
    expected = MomentClassifier().fit(X, y, weights)
    model = MomentClassifier().fit(stream(X, y, weights))
    assert_array_equal(model.classes_, expected.classes_)
    assert_allclose(model.background_.variance, expected.background_.variance, rtol=1e-9)
    assert_allclose(model.decision_function(X), expected.decision_function(X), atol=1e-4)


@pytest.mark.parametrize("is_labelled", [False, True])
def test_a_given_background_is_used(corpus, is_labelled):
    X, y = corpus[0], corpus[1][:, 0] if is_labelled else None
    background = Background.from_data(X[:2000])
    model = MomentClassifier(background=background).fit(stream(X, y))
    assert model.background_ is background
    assert_allclose(model.coef_, MomentClassifier(background=background).fit(X, y).coef_)


@pytest.mark.parametrize("kind", ["binary", "sparse indicator"])
def test_keeps_the_positives_and_a_bounded_sample(corpus, monkeypatch, kind):
    monkeypatch.setattr(streams, "SAMPLE_ROWS", 2000)
    X, y = corpus[0], TARGETS[kind](corpus[1])
    is_positive = y if kind == "binary" else corpus[1].any(axis=1)
    kept = prepare(stream(X, y), None, None, MomentClassifier()._params(MomentParams))
    assert len(kept.rows) - is_positive.sum() == pytest.approx(2000, abs=20)
    assert kept.weights.sum() == pytest.approx(9000)
    assert_array_equal(kept.weights[kept.targets.members[0]], np.ones(corpus[1][:, 0].sum()))

    model = MomentClassifier(max_fpr=0.05).fit(stream(X, y))
    assert_allclose(model.coef_, MomentClassifier().fit(X, y).coef_, atol=1e-4)
    is_flagged = model.decision_function(X).reshape(9000, -1)[:, 0] > 0
    assert is_flagged[~corpus[1][:, 0]].mean() == pytest.approx(0.05, abs=0.012)
    with pytest.warns(UserWarning, match="too few negatives"):
        model.set_threshold(max_fpr=1 / 5000)


def test_warns_when_most_rows_are_positives(corpus, monkeypatch):
    monkeypatch.setattr(streams, "SAMPLE_ROWS", 2000)
    with pytest.warns(UserWarning, match="9,000 of the 9,000 rows are positives"):
        MomentClassifier().fit(stream(corpus[0], TARGETS["multiclass"](corpus[1])))


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (None, "requires y"),
        (np.zeros(9000), "only one class"),
        (np.full(9000, np.nan), "NaN"),
        (np.arange(9000) / 7, "continuous"),
        (sparse.csr_array((9000, 2)), "no positives"),
    ],
)
def test_bad_labels(corpus, y, message):
    with pytest.raises(ValueError, match=message):
        MomentClassifier().fit(stream(corpus[0], y))
