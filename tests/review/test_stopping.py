"""A review does not stop early, however its pool is written and its reader behaves."""

import numpy as np
import pytest
from scipy import sparse

from fastmoc import Review
from fastmoc.datasets import make_corpus
from tests.review.test_review import NEGATIVES, POSITIVES, X, read, started, y


def recall_at_the_stop(review):
    while not review.can_stop(recall=0.9):
        read(review, 1, 25)
    return review.labels.sum() / y.sum()


@pytest.mark.parametrize("has_looked_at_all", [False, True])
def test_a_list_of_excluded_records_is_no_dry_run(has_looked_at_all):
    review = started(n_rounds=1)
    if has_looked_at_all:
        review.next(len(y))
    review.record(np.setdiff1d(NEGATIVES, review.rows)[:1200], False)
    assert review.p_value() > 0.5
    assert recall_at_the_stop(review) >= 0.9


def test_the_order_of_recording_within_an_offer_does_not_matter():
    in_order, relevant_first = started(), started()
    rows = in_order.next(700)
    in_order.record(rows, y[rows])
    rows = relevant_first.next(700)
    relevant_first.record(rows[y[rows]], True)
    for row in np.sort(rows[~y[rows]]):
        relevant_first.record(row, False)
    assert relevant_first.p_value() == in_order.p_value() < 1


def test_an_offer_outlives_the_process_that_made_it(tmp_path):
    review, path = started(n_rounds=10), tmp_path / "review"
    review.save(path)
    unsaved_offer, rows = Review.load(path, X), review.next(50)
    review.save(path)
    saved_offer = Review.load(path, X)
    review.record(rows, y[rows])
    unsaved_offer.record(rows, y[rows])
    for row in rows:
        saved_offer.record(row, y[row])
    assert review.p_value() == unsaved_offer.p_value() == saved_offer.p_value() < 0.9


@pytest.mark.parametrize("placeholder", [0, 1], ids=["empty", "placeholder"])
def test_records_without_a_text_are_all_read_but_not_first(placeholder):
    is_blank = np.random.default_rng(0).random(len(y)) < 0.25
    is_blank[POSITIVES[0]] = False
    pool = sparse.hstack([X.multiply(~is_blank[:, None]), placeholder * is_blank[:, None]], "csr")
    review = started(pool)
    assert recall_at_the_stop(review) >= 0.9
    assert not is_blank[review.rows[:25]].any()
    assert len(review.rows) < review.n_rows
    assert review.stopping_point() > np.flatnonzero(is_blank[review.rows])[-10]


def test_an_empty_record_cannot_start_a_review():
    review = Review(sparse.vstack([X, 0 * X[:1]]))
    review.record(len(y), True)
    with pytest.raises(ValueError, match="only empty ones"):
        review.next()


def test_ties_come_in_a_random_but_repeatable_order():
    rows, is_relevant = make_corpus(200, 500, prior=0.1)
    pool = sparse.vstack([rows, rows[np.full(500, is_relevant.argmin())]], "csr")
    orders = [Review(pool, query=rows[[is_relevant.argmax()]]).next(700) for _ in range(2)]
    np.testing.assert_array_equal(*orders)
    assert abs(np.corrcoef(orders[0][orders[0] >= 200], np.arange(500))[0, 1]) < 0.15


def test_a_skipped_row_is_unread_and_not_offered_again():
    review = started(n_rounds=10)
    before, rows = review.p_value(), review.next(5)
    review.skip(rows[:3])
    assert (review.p_value(), len(review.rows)) == (before, 201)
    assert sorted(review.skipped) == sorted(rows[:3])
    assert review.next(2).tolist() == rows[3:].tolist()
    with pytest.raises(ValueError, match="has an answer already"):
        review.skip([rows[3], review.rows[0]])
    review.record(rows, y[rows])
    never_skipped = started(n_rounds=10)
    never_skipped.record(never_skipped.next(5), y[rows])
    assert (len(review.skipped), review.p_value()) == (0, never_skipped.p_value())


def test_a_few_skipped_rows_do_not_hold_a_review_up():
    review = started()
    review.skip(review.next(2))
    assert recall_at_the_stop(review) >= 0.9
    assert len(review.rows) < len(y) - 100


def test_skipping_a_quarter_of_the_rows_never_passes_for_a_high_recall():
    review, is_unclear = started(), np.random.default_rng(0).random(len(y)) < 0.25
    while len(review.rows) + len(review.skipped) < len(y):
        assert not review.can_stop(recall=0.9)
        rows = review.next(25)
        review.skip(rows[is_unclear[rows]])
        review.record(rows[~is_unclear[rows]], y[rows[~is_unclear[rows]]])
    assert review.can_stop(recall=0.6)
    with pytest.raises(ValueError, match="that you skipped are left"):
        review.next()
