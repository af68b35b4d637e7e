"""What each release since 718d77f saved or pickled opens whole, and stays in use."""

import pickle

import numpy as np
import pytest
from sklearn.base import clone

import fastmoc
from fastmoc import Review
from tests.released.data import RELEASES
from tests.released.pickles import observe, words
from tests.released.stored import ONLY_PICKLED, STORED, observe_review, review
from tests.released.test_pickles import assert_as_pinned, assert_same

FILES = [
    (release, f"{name}.{suffix}")
    for release, names in STORED.items()
    for name in names
    for suffix in (["pkl"] if name in ONLY_PICKLED else ["pkl", "fastmoc"])
]


def load(file, release="718d77f"):
    path = RELEASES[release] / "stored" / file
    return pickle.loads(path.read_bytes()) if path.suffix == ".pkl" else fastmoc.load(path)


def assert_as_stored(release, name, obj):
    observed = observe(obj, STORED[release][name][0]().test)
    assert_as_pinned(RELEASES[release] / "stored" / "observed.npz", name, observed)


@pytest.mark.parametrize(("release", "file"), FILES)
def test_it_scores_as_it_did_and_is_stored_again(release, file, tmp_path):
    name, obj = file.partition(".")[0], load(file, release)
    assert_as_stored(release, name, obj)
    assert_as_stored(release, name, pickle.loads(pickle.dumps(obj)))
    if name not in ONLY_PICKLED:
        fastmoc.save(obj, tmp_path / "again")
        assert_as_stored(release, name, fastmoc.load(tmp_path / "again"))


@pytest.mark.parametrize("n_rows", [2, 60])
@pytest.mark.parametrize("suffix", ["pkl", "fastmoc"])
@pytest.mark.parametrize(
    ("name", "target"),
    [("binary", "y"), ("groups", "y"), ("alarms", "y"), ("classes", "classes"), ("labels", "Y")],
)
def test_with_its_rows_it_learns_from_more(name, target, suffix, n_rows):
    model, data = load(f"rows_{name}.{suffix}", "bdad8e7"), words()
    first = np.flatnonzero(data.y)[0]
    batch = slice(first, first + n_rows)
    before, scores = model.report()["positives"], model.decision_function(data.test)
    groups = np.arange(n_rows) if name == "groups" else None
    model.partial_fit(data.X[batch], getattr(data, target)[batch], groups=groups)
    assert model.report()["positives"][0] == before[0] + data.y[batch].sum()
    assert np.corrcoef(model.decision_function(data.test).ravel(), scores.ravel())[0, 1] > 0.8


@pytest.mark.parametrize("suffix", ["pkl", "fastmoc"])
@pytest.mark.parametrize("name", ["binary", "svc", "svc_frame", "svc_positives"])
def test_it_gains_a_label_and_fits_again(name, suffix):
    model, data = load(f"{name}.{suffix}"), STORED["718d77f"][name][0]()
    before = model.decision_function(data.test)
    scores = model.add_label(data.X[data.Y[:, 1] == 1]).decision_function(data.test)
    np.testing.assert_array_equal(scores[:, 0], before)
    assert scores[:, 1].std() > 0
    fresh = clone(model).fit(data.X, data.y).decision_function(data.test)
    assert_same(model.fit(data.X, data.y).decision_function(data.test), fresh)


def test_a_review_resumes():
    fresh = review()
    path = RELEASES["718d77f"] / "stored" / "review.fastmoc"
    for stored in (Review.load(path, words().X), load("review.pkl")):
        np.testing.assert_array_equal(stored.rows, fresh.rows)
        np.testing.assert_array_equal(stored.labels, fresh.labels)
        np.testing.assert_array_equal(stored.next(5), fresh.next(5))
        assert stored.p_value() == pytest.approx(54 / 55)  # Its last 40 answers count as draws.


def test_a_review_with_skipped_rows_resumes():
    folder = RELEASES["bdad8e7"] / "stored"
    for stored in (
        Review.load(folder / "review.fastmoc", words().X),
        load("review.pkl", "bdad8e7"),
    ):
        assert_as_pinned(folder / "observed.npz", "review", observe_review(stored))
        assert not np.isin(stored.next(5), stored.rows).any()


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
