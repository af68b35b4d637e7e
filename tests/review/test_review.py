import pickle
from pathlib import Path

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import fastmoc
from fastmoc import Background, RareSVC, Review
from fastmoc.datasets import make_corpus

X, y = make_corpus(1500, 2000, words_per_row=40, prior=0.05)
y = y > 0
POSITIVES, NEGATIVES = np.flatnonzero(y), np.flatnonzero(~y)
TABLE = np.random.default_rng(0).normal(size=(1500, 6)) + 1.2 * y[:, None] + [0, 0, 0, 0, 0, 1e5]


def read(review, n_rounds, size=20):
    for _ in range(n_rounds):
        rows = review.next(size)
        review.record(rows, y[rows])
    return review


def started(pool=X, n_rounds=0):
    review = Review(pool)
    review.record(POSITIVES[0], True)
    return read(review, n_rounds)


def spread_out(rows):
    arrays = rows.data, rows.indices * 2**19, rows.indptr
    return sparse.csr_array(arrays, (rows.shape[0], 2**30))


@pytest.mark.parametrize("pool", [X, TABLE], ids=["sparse", "dense"])
def test_it_stops_with_the_recall_asked_for_and_finds_most_rows_early(pool):
    review = started(pool)
    while not review.can_stop(recall=0.9, confidence=0.95):
        assert review.p_value(0.9) > 0.05
        read(review, 1, 40)
    assert review.p_value(0.9) <= 0.05
    assert review.labels.sum() >= 0.9 * y.sum()
    assert review.stopping_point() <= len(review.rows) < len(y)
    assert review.labels[: len(y) // 5].sum() > 0.7 * y.sum()
    np.testing.assert_array_equal(review.labels, y[review.rows])


@pytest.mark.parametrize("n_rounds", [0, 8])
@pytest.mark.parametrize(
    "pool", [X, X.astype(np.float32), spread_out(X), TABLE], ids=["sparse", "32", "wide", "dense"]
)
def test_the_model_ranks_as_the_review_does(pool, n_rounds):
    review = started(pool, n_rounds)
    assert type(review.model) is RareSVC
    assert review.model.classes_.tolist() == [False, True]
    scores = review.model.decision_function(pool)
    best = np.sort(np.delete(scores, review.rows))[::-1]
    np.testing.assert_allclose(scores[review.next(len(y))], best, atol=1e-5 * np.ptp(scores))


def test_the_model_solves_the_stated_problem():
    review = started(TABLE, 8)
    model, background = review.model, review.model.background_
    assert background.n_samples == len(y)
    covariance = np.diag(background.diag) + background.factors @ background.factors.T
    T = np.trace(covariance) * np.eye(6) + len(y) / model.ridge * covariance
    Z, labels, w = TABLE[review.rows] - background.mean, review.labels, cp.Variable(6)
    assert (model.C, model.level, model.ridge) == (3, 0, 9)
    loss = cp.sum_squares(cp.pos(1 - Z[labels] @ w))
    loss += (
        0.15 * labels.sum() / (~labels).sum() * cp.sum_squares(cp.pos(Z[~labels] @ w - model.level))
    )
    cp.Problem(cp.Minimize(cp.quad_form(w, T) / 2 + model.C * loss)).solve()
    np.testing.assert_allclose(model.coef_[0], w.value, atol=0.05 * np.abs(w.value).max())


def test_the_models_threshold_rests_on_the_pool_and_not_on_the_rows_read(tmp_path):
    fastmoc.save(started(n_rounds=15).model.set_threshold(max_fpr=0.05), tmp_path / "model")
    assert 0.025 < fastmoc.load(tmp_path / "model").predict(X[NEGATIVES]).mean() < 0.06


def test_a_correction_keeps_its_place_and_leaves_no_trace():
    right = started(n_rounds=2)
    corrected, wrong = Review(X), right.labels ^ (np.arange(41) % 7 == 3)
    corrected.record(right.rows, wrong)
    before = corrected.next(30), corrected.model
    corrected.record(np.tile(right.rows[::-1], 2), np.append(wrong, right.labels[::-1]))
    np.testing.assert_array_equal(corrected.rows, right.rows)
    np.testing.assert_array_equal(corrected.labels, right.labels)
    assert corrected.next(30).tolist() == right.next(30).tolist() != before[0].tolist()
    assert corrected.model is not before[1]


def test_a_query_guides_the_review_but_is_not_found():
    review = Review(X[100:], query=X[POSITIVES[POSITIVES < 100]])
    assert y[100:][review.next(20)].mean() > 4 * y.mean()
    assert (len(review.rows), review.p_value(), review.stopping_point()) == (0, 1.0, None)
    assert review.model.decision_function(X[100:]).argmax() == review.next()[0]


def test_known_answers_teach_the_model_and_do_not_stop_the_review():
    known, drawn = started(), started()
    rows = known.next(1400)
    known.record(rows, False, known=True)
    drawn.record(drawn.next(1400), False)
    known.record(rows, False)  # A correction does not make them draws.
    assert known.p_value() == 1 > 10 * drawn.p_value()
    np.testing.assert_array_equal(known.next(10), drawn.next(10))


def test_a_pool_with_nothing_left():
    review = started()
    review.record(NEGATIVES, 0)
    rows = review.next(1000)
    assert sorted(rows) == POSITIVES[1:].tolist()
    review.record(rows, 1)
    assert review.can_stop(recall=1.0)
    with pytest.raises(ValueError, match="all 1,500 rows of the pool have been read"):
        review.next()


@pytest.mark.parametrize("query", [None, X[:2]], ids=["plain", "query"])
def test_it_resumes_where_it_was(query, tmp_path):
    review, path = Review(X, query=query), tmp_path / "review"
    review.record(POSITIVES[:2], True)
    review.record(NEGATIVES[:500], False, known=True)
    read(review, 3).save(path)
    for resumed in Review.load(path, X.tocoo()), pickle.loads(pickle.dumps(review)):
        np.testing.assert_array_equal(resumed.rows, review.rows)
        np.testing.assert_array_equal(resumed.labels, review.labels)
        np.testing.assert_array_equal(resumed.next(50), review.next(50))
        assert resumed.p_value(0.2) == review.p_value(0.2) < 1
    assert b"fastmoc." not in pickle.dumps(review)


def test_a_file_of_the_first_release_with_reviews_opens_whole():
    pool = np.arange(24.0).reshape(8, 3) % 7
    review = Review.load(Path(__file__).parents[1] / "io/fixtures/screening.review", pool)
    assert (review.rows.tolist(), review.labels.tolist()) == ([5, 0, 2], [False, True, False])
    assert review.p_value() == pytest.approx(5 / 6)  # Row 5 was known, so it is not a draw.
    assert review.model.class_weight == {False: 0.15}  # The query is a second positive.


def test_another_pool_or_file_is_refused(tmp_path):
    path, swapped = tmp_path / "review", np.r_[0:7, 8, 7, 9:1500]
    Review(X).save(path)
    assert len(Review.load(path, X.astype(np.float32)).rows) == 0
    for other, fault in (X[1:], "shape"), (X[swapped], "row 7, 8 differs"), (X[:, ::-1], "row 0"):
        with pytest.raises(ValueError, match=f"another pool.*{fault}"):
            Review.load(path, other)
    with pytest.raises(ValueError, match=r"Review\.load"):
        fastmoc.load(path)
    fastmoc.save(Background.from_data(TABLE), tmp_path / "background")
    with pytest.raises(ValueError, match="not a Review"):
        Review.load(tmp_path / "background", TABLE)


@pytest.mark.filterwarnings("error")
def test_a_frames_names_are_checked():
    frame = pd.DataFrame(TABLE, columns=list("abcdef"))
    review = started(frame, 2)
    np.testing.assert_array_equal(review.next(9), started(TABLE, 2).next(9))
    assert review.model.decision_function(frame).shape == y.shape
    with pytest.raises(ValueError, match="feature names"):
        review.model.predict(frame[list("fedcba")])
    with pytest.raises(ValueError, match="feature names"):
        Review(frame, query=frame[list("fedcba")][:1])


@pytest.fixture(scope="module")
def blank():
    return Review(TABLE)


@pytest.mark.parametrize(
    ("rows", "labels", "message"),
    [
        ([1, 2], [1, -1], "Unknown label -1"),
        ([1, 2], [True, "False"], "Unknown label 'False'"),
        ([1, 2], [1.0, np.nan], "Unknown label nan"),
        ([1, 2], pd.array([True, None]), "Unknown label <NA>"),
        ([1, 2], [True], "2 rows"),
        ([1, 1500], True, "Row 1500 is out of range"),
        ([1, -1], True, "Row -1 is out of range"),
        ([1.5], True, "row numbers"),
        (y, True, "flatnonzero"),
    ],
)
def test_bad_answers_are_named_and_none_is_recorded(blank, rows, labels, message):
    with pytest.raises(ValueError, match=message):
        blank.record(rows, labels)
    assert len(blank.rows) == 0


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (Review.next, "no relevant row yet"),
        (Review.can_stop, "no relevant row yet"),
        (lambda review: review.model, "no relevant row yet"),
        (lambda review: review.next(0), "n must be"),
        (lambda review: review.can_stop(recall=90), "recall must be"),
        (lambda _: started(TABLE).can_stop(confidence=95), "confidence must be"),
        (lambda _: started(TABLE).labels.fill(False), "read-only"),
        (lambda _: Review(TABLE, query="words"), "vectorizer.transform"),
        (lambda _: Review(TABLE, query=TABLE[:1, :5]), "5 features"),
        (lambda _: Review(X, query=0 * X[:1]), "no feature in common"),
    ],
)
def test_other_mistakes_are_named(blank, call, message):
    with pytest.raises(ValueError, match=message):
        call(blank)
