"""What cannot be read rightly, or is past a limit, is refused with its cause."""

import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

import fastmoc
from fastmoc import Background, KernelMomentClassifier, MomentClassifier, RareSVC
from fastmoc.datasets import make_corpus

RNG = np.random.default_rng(0)
X = RNG.normal(size=(200, 4))
Y = (X[:, :3] > 1).astype(int)
y, ONES = Y[:, 0], np.ones(200)
CLASSIFIERS = [RareSVC, MomentClassifier, KernelMomentClassifier]


def masked(values):
    mask = np.zeros(np.shape(values), bool)
    mask[7] = True
    return np.ma.array(values, mask=mask)


@pytest.mark.parametrize("kind", [*CLASSIFIERS, fastmoc.MomentClassifierCV, fastmoc.EvidenceSVC])
def test_masked_values_are_refused_wherever_they_are(kind):
    for data in (masked(X), y), (list(masked(X)), y), (X, masked(y)), (X, y, masked(ONES)):
        with pytest.raises(ValueError, match="has masked entries"):
            kind().fit(*data)


def test_other_masked_values_are_refused_and_an_empty_mask_is_not():
    model = RareSVC().fit(np.ma.array(X), np.ma.array(Y, mask=False))
    for call in (
        lambda: RareSVC().fit(X, masked(Y)),
        lambda: RareSVC().fit(X, y, groups=masked(np.arange(200))),
        lambda: model.predict(masked(X)),
        lambda: fastmoc.Review(X).record(np.arange(200), masked(y)),
    ):
        with pytest.raises(ValueError, match="has masked entries"):
            call()


@pytest.mark.parametrize("kind", [RareSVC, fastmoc.EvidenceSVC])
def test_a_missing_label_among_words_is_no_class(kind):
    with pytest.raises(ValueError, match="y contains NaN"):
        kind().fit(X, ["spam" if each else np.nan for each in y])


@pytest.mark.parametrize(("stray", "kind"), [(7, int), ("yse", object), (np.nan, float)])
def test_a_stray_label_is_named_with_its_place(stray, kind):
    frame = pd.DataFrame(Y.astype(kind), columns=["arts", "finance", "sport"])
    frame.loc[50, "finance"] = stray
    with pytest.raises(ValueError, match=f"row 50 has {stray!r} in column 'finance'"):
        RareSVC().fit(X, frame)


def test_a_stray_label_of_a_sparse_matrix_is_named():
    with pytest.raises(ValueError, match=r"row 9 has 2\.0 in column 1"):
        RareSVC().fit(X, sparse.coo_array(([1, 2], ([3, 9], [0, 1])), shape=(200, 3)))


@pytest.mark.parametrize("form", [list, np.array, pd.Series, pd.DataFrame])
def test_an_error_quotes_no_whole_document(form):
    with pytest.raises(ValueError, match="TextVectorizer") as caught:
        RareSVC().fit(form(["The pump was checked. " * 100] * 200), y)
    assert len(str(caught.value)) < 300


@pytest.mark.parametrize("kind", [*CLASSIFIERS, fastmoc.EvidenceSVC, fastmoc.EvidenceOneClassSVM])
def test_the_names_of_a_polars_frame_are_checked(kind):
    frame = pl.DataFrame(X, schema=list("abcd"))
    model = kind().fit(frame, y)
    assert model.feature_names_in_.tolist() == list("abcd")
    for other in frame.select(list("dcba")), frame.select(list("abc")):
        with pytest.raises(ValueError, match="feature names"):
            model.predict(other)


@pytest.mark.parametrize("kind", CLASSIFIERS)
def test_ids_are_not_fitted_as_classes(kind):
    with pytest.raises(ValueError, match="2,000 classes in 2,000 rows"):
        kind().fit(RNG.normal(size=(2000, 3)), np.arange(2000))
    with pytest.raises(ValueError, match="The limit is 65,536 classes"):
        kind().fit(np.ones((210_000, 1)), np.arange(210_000) // 3)


WIDE = sparse.eye_array(3000, format="csr")
VAST = sparse.csr_array(([1.0, 2.0], ([0, 1], [5, 9])), shape=(4, 2**31))


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: Background.from_data(WIDE, 2500), "rank=2500 is over the limit of 2,048"),
        (lambda: RareSVC(rank=2500).fit(WIDE, np.arange(3000) < 9), "rank=2500"),
        (lambda: fastmoc.centered_svd(WIDE, 2500), "n_components=2500"),
        (lambda: Background.from_data(sparse.eye_array(2**19), 600), "limit of 512"),
        (lambda: Background.from_data(VAST).factors, "the limit is 4,294,967,296"),
        (lambda: RareSVC(n_jobs=10**6).fit(X, y), "n_jobs"),
        (lambda: RareSVC(C="cv", cv=10**6).fit(X, y), "cv must be"),
        (lambda: fastmoc.MomentClassifierCV(ridge=range(10**12)).fit(X, y), "ridge has"),
        (lambda: fastmoc.MomentClassifierCV(ridge=range(500)).fit(X, y), "grid has 3,000"),
        (lambda: fastmoc.EvidenceSVC(C=range(1, 10**12)).fit(X, y), "C has"),
        (lambda: fastmoc.moment_path(X, y, n_steps=10**9), "n_steps"),
        (lambda: fastmoc.evidence.sample_two_class(X, 10**12, gamma=1, C=1), "n_samples"),
        (lambda: make_corpus(10**9), "at most 536,870,912 entries"),
        (
            lambda: fastmoc.EvidenceOneClassSVM(max_samples=10**6).fit(RNG.random((100_001, 1))),
            "Lower max_samples",
        ),
    ],
)
def test_a_limit_is_named(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()


def test_a_rank_beyond_narrow_data_is_its_width():
    assert Background.from_data(X, 10**6).rank == 4


def test_scores_are_held_once_and_only_up_to_the_limit(monkeypatch):
    monkeypatch.setattr("fastmoc.model.fitted._SCORES_PER_BATCH", 2**12)
    model, rows = MomentClassifier().fit(X, np.arange(200) % 40), np.tile(X, (50, 1))
    expected = np.tile(model.predict_proba(X), (50, 1))
    tracemalloc.start()
    probabilities = model.predict_proba(rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.3 * probabilities.nbytes
    np.testing.assert_allclose(probabilities, expected)
    monkeypatch.setattr("fastmoc.data.errors.MAX_DENSE_SIZE", 10**5)
    with pytest.raises(ValueError, match=r"10,000 x 40 numbers.*predict_top_k"):
        model.decision_function(rows)
    assert model.predict_top_k(rows, 2)[0].shape == (10_000, 2)


def test_an_unnamed_label_takes_a_number_that_no_column_has():
    model = MomentClassifier().fit(X, pd.DataFrame(Y, columns=[3, 4, 12]))
    assert model.add_label(X[X[:, 3] > 1]).label_names_.tolist() == [3, 4, 12, 5]
