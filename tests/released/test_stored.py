"""What release 718d77f saved or pickled opens whole, and stays in use."""

import pickle

import numpy as np
import pytest
from sklearn.base import clone

import fastmoc
from fastmoc import Review
from tests.released.pickles import observe, words
from tests.released.stored import FOLDER, ONLY_PICKLED, STORED, review
from tests.released.test_pickles import assert_as_pinned, assert_same

FILES = [f"{name}.pkl" for name in STORED]
FILES += [f"{name}.fastmoc" for name in STORED if name not in ONLY_PICKLED]


def load(file):
    path = FOLDER / file
    return pickle.loads(path.read_bytes()) if path.suffix == ".pkl" else fastmoc.load(path)


def assert_as_stored(name, obj):
    assert_as_pinned(FOLDER / "observed.npz", name, observe(obj, STORED[name][0]().test))


@pytest.mark.parametrize("file", FILES)
def test_it_scores_as_it_did_and_is_stored_again(file, tmp_path):
    name, obj = file.partition(".")[0], load(file)
    assert_as_stored(name, obj)
    assert_as_stored(name, pickle.loads(pickle.dumps(obj)))
    if name not in ONLY_PICKLED:
        fastmoc.save(obj, tmp_path / "again")
        assert_as_stored(name, fastmoc.load(tmp_path / "again"))


@pytest.mark.parametrize("suffix", ["pkl", "fastmoc"])
@pytest.mark.parametrize("name", ["binary", "svc", "svc_frame", "svc_positives"])
def test_it_gains_a_label_and_fits_again(name, suffix):
    model, data = load(f"{name}.{suffix}"), STORED[name][0]()
    before = model.decision_function(data.test)
    scores = model.add_label(data.X[data.Y[:, 1] == 1]).decision_function(data.test)
    np.testing.assert_array_equal(scores[:, 0], before)
    assert scores[:, 1].std() > 0
    fresh = clone(model).fit(data.X, data.y).decision_function(data.test)
    assert_same(model.fit(data.X, data.y).decision_function(data.test), fresh)


def test_a_review_resumes():
    fresh = review()
    for stored in (Review.load(FOLDER / "review.fastmoc", words().X), load("review.pkl")):
        np.testing.assert_array_equal(stored.rows, fresh.rows)
        np.testing.assert_array_equal(stored.labels, fresh.labels)
        np.testing.assert_array_equal(stored.next(5), fresh.next(5))
        assert stored.p_value() == pytest.approx(54 / 55)  # Its last 40 answers count as draws.


@pytest.mark.parametrize("suffix", ["pkl", "fastmoc"])
@pytest.mark.parametrize("name", ["binary", "svc", "kernel"])
def test_it_keeps_the_rows_that_it_has_until_told_otherwise(name, suffix, tmp_path):
    model = load(f"{name}.{suffix}")
    fastmoc.save(model, tmp_path / "again")
    for copy in (fastmoc.load(tmp_path / "again"), pickle.loads(pickle.dumps(model))):
        assert copy.background_.sample.shape == model.background_.sample.shape
    assert pickle.loads(pickle.dumps(model.set_params(keep_rows=False))).background_.sample is None


@pytest.mark.parametrize("suffix", ["pkl", "fastmoc"])
def test_without_rows_it_refuses_a_label_and_fits_again(suffix):
    model, data = load(f"svc_search.{suffix}"), words()
    with pytest.raises(ValueError, match="keep_rows=True"):
        model.add_label(data.positives(1))
    fresh = clone(model).fit(data.X, data.y).decision_function(data.test)
    assert_same(model.fit(data.X, data.y).decision_function(data.test), fresh)
