import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.metrics import roc_auc_score
from sklearn.svm import LinearSVC

from fastmoc.datasets import make_corpus


@given(
    n_rows=st.integers(2, 60),
    n_features=st.integers(2, 300),
    n_labels=st.integers(1, 30),
    density=st.floats(0, 0.79),
    prior=st.floats(1e-6, 1 - 1e-6),
)
def test_any_shape_gives_unit_rows_and_both_classes(n_rows, n_features, n_labels, density, prior):
    words = max(density * n_features, 1)
    X, y = make_corpus(n_rows, n_features, n_labels=n_labels, words_per_row=words, prior=prior)
    X.check_format(full_check=True)
    assert (X.format, X.shape) == ("csr", (n_rows, n_features))
    assert X.indices.dtype == X.indptr.dtype == np.int32
    assert X.has_canonical_format
    assert X.data.min() > 0
    np.testing.assert_allclose(sparse.linalg.norm(X, axis=1), 1)

    assert y.shape == ((n_rows,) if n_labels == 1 else (n_rows, n_labels))
    assert sparse.issparse(y) == (n_labels > 1)
    marks = y[:, None] if n_labels == 1 else y.toarray()
    assert all(set(column) == {0, 1} for column in marks.T)
    assert np.abs(marks.sum(axis=0) - prior * n_rows).max() <= 1


@pytest.mark.parametrize(("n_features", "words"), [(50_000, 78), (1000, 5), (100, 78)])
def test_rows_have_the_asked_number_of_words(n_features, words):
    X, _ = make_corpus(5000, n_features, words_per_row=words)
    assert X.nnz / 5000 == pytest.approx(words, rel=0.05)


def test_the_seed_decides_the_corpus():
    (X, y), (same_X, same_y), (_, other_y) = (
        make_corpus(500, 500, prior=0.1, random_state=seed) for seed in (1, 1, 2)
    )
    assert (same_X != X).nnz == 0
    assert (y == same_y).all()
    assert (y != other_y).any()


def test_word_frequencies_follow_zipfs_law():
    X, _ = make_corpus(10_000, 20_000)
    frequency = np.sort(np.bincount(X.indices))[::-1]
    slope = np.log(frequency[5000] / frequency[50]) / np.log(100)
    assert -1.2 < slope < -0.7


@pytest.mark.parametrize("n_labels", [1, 20])
def test_a_label_can_be_learnt_but_not_perfectly(n_labels):
    X, y = make_corpus(16_000, 10_000, n_labels=n_labels, prior=0.03)
    y = y if n_labels == 1 else y[:, -1].toarray().ravel()
    peer = LinearSVC(C=0.1, class_weight="balanced").fit(X[:10_000], y[:10_000])
    assert 0.93 < roc_auc_score(y[10_000:], peer.decision_function(X[10_000:])) < 0.995


@pytest.mark.parametrize(
    "bad",
    [
        {"n_rows": 1},
        {"n_rows": 10.5},
        {"n_features": 50},
        {"n_labels": 0},
        {"words_per_row": 0},
        {"prior": 1},
        {"prior": np.nan},
        {"random_state": "a"},
    ],
)
def test_a_bad_argument_is_named(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        make_corpus(**bad)
