"""No saved answer is ever lost."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from fastmoc import Review, export_liblinear, save
from fastmoc.records.atomic import atomic_write
from tests.review.test_review import X, started, y


@pytest.fixture
def path(tmp_path):
    started(n_rounds=10).save(tmp_path / "review")
    return tmp_path / "review"


def answers(review):
    return dict(zip(review.rows.tolist(), review.labels.tolist(), strict=True))


def test_two_readers_share_an_offer_as_one_would_read_it(path):
    first, second, alone = (Review.load(path, X) for _ in range(3))
    rows = alone.next(40)
    alone.record(rows, y[rows])
    for reader, part in (first, rows[:20]), (second, rows[20:]):
        reader.next(40)
        reader.record(part, y[part])
        reader.save(path)
    first.save(path)
    for review in first, second, Review.load(path, X):
        assert (answers(review), review.p_value()) == (answers(alone), alone.p_value())
        np.testing.assert_array_equal(review.next(10), alone.next(10))


def test_corrections_and_skips_survive_another_readers_save(path):
    first, second = Review.load(path, X), Review.load(path, X)
    first.record(first.rows[1], not first.labels[1])
    first.skip(skipped := first.next(2))
    first.save(path)
    second.record(skipped[0], True)
    second.save(path)
    for review in Review.load(path, X), pickle.loads(pickle.dumps(second)):
        assert answers(review) == answers(first) | {skipped[0]: True}
        assert review.skipped.tolist() == [skipped[1]]


def test_readers_who_disagree_are_told_and_lose_nothing(path):
    first, second = Review.load(path, X), Review.load(path, X)
    row, other = first.next(2)
    first.record(row, True)
    first.save(path)
    second.record([row, other], False)
    with pytest.raises(ValueError, match=f"opposite answer for row {row}"):
        second.save(path)
    assert answers(Review.load(path, X)) == answers(first)
    second.record(row, True)
    second.save(path)
    assert answers(Review.load(path, X)) == answers(first) | {other: False}


def test_a_backup_does_not_undo_a_correction(path, tmp_path):
    review = Review.load(path, X)
    review.record(review.rows[1], corrected := not review.labels[1])
    review.save(tmp_path / "backup")
    review.save(path)
    assert review.labels[1] == Review.load(path, X).labels[1] == corrected


@pytest.mark.parametrize("pool", [X, X[:, 1:]], ids=["same pool", "other pool"])
def test_another_review_replaces_the_file_only_if_it_has_all_its_answers(path, pool):
    old, new, before = Review.load(path, X), started(pool), path.read_bytes()
    with pytest.raises(ValueError, match="would erase 200 of its answers"):
        new.save(path)
    assert path.read_bytes() == before
    new.record(old.rows, old.labels, known=True)
    new.save(path)
    assert answers(Review.load(path, pool)) == answers(old)


def test_saves_at_the_same_moment(path):
    readers = [Review.load(path, X) for _ in range(4)]
    rows = readers[0].next(40)

    def read_and_save(reader, part):
        for row in part:
            reader.record(row, y[row], known=True)
            reader.save(path)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(read_and_save, readers, np.split(rows, 4)))
    assert set(rows) < set(Review.load(path, X).rows)


@pytest.mark.parametrize(
    "write",
    [save, export_liblinear, lambda model, path: save(model.background_, path)],
    ids=["model", "export", "background"],
)
def test_nothing_but_a_review_replaces_a_review(path, write):
    before = path.read_bytes()
    with pytest.raises(ValueError, match="holds a review, whose answers would be erased"):
        write(Review.load(path, X).model, path)
    assert path.read_bytes() == before


def test_a_review_that_appears_during_another_write_is_kept(tmp_path):
    review, path = started(), tmp_path / "new"
    with pytest.raises(ValueError, match="holds a review"), atomic_write(path):
        review.save(path)
    assert answers(Review.load(path, X)) == answers(review)
