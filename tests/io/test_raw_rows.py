"""Unless it is asked to, a stored model holds no row of the data."""

import copy
import pickle

import joblib
import numpy as np
import pytest
import skops.io
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.model_selection import cross_val_score

import fastmoc
from fastmoc import Background, KernelMomentClassifier, MomentClassifier, RareSVC

ROWS = sparse.random_array((300, 20), density=0.3, rng=np.random.default_rng(0), format="csr")
X, UNLABELLED, ALARMS, LATE = ROWS[:150], ROWS[150:270], ROWS[270:280], ROWS[280:]
y = X[:, :3].sum(axis=1) > 1


def count_values(content, rows=ROWS):
    """How many of the rows' values these bytes hold, at any alignment."""
    words = np.ndarray(len(content) - 7, np.uint64, content, strides=1)
    return np.isin(rows.data.view(np.uint64), words).sum()


@pytest.fixture
def counts(tmp_path):
    def stored_forms(model):
        yield pickle.dumps(model)
        yield skops.io.dumps(model)
        joblib.dump(model, path := tmp_path / "stored")
        yield path.read_bytes()
        if hasattr(model, "classes_"):
            fastmoc.save(model, path)
            yield path.read_bytes()

    return lambda model: list(map(count_values, stored_forms(model)))


@pytest.mark.parametrize("has_background", [False, True])
@pytest.mark.parametrize(
    "estimator",
    [
        RareSVC(),
        RareSVC(C="cv", cv=2),
        MomentClassifier(warm_start=True),
        MomentClassifier(C=1.0, hard_negatives=2),
        MomentClassifier(n_nonzero=5, warm_start=True),
        fastmoc.MomentClassifierCV(nu=0.5, ridge=15, hard_negatives=1, cv=2),
    ],
    ids=repr,
)
def test_by_default_no_raw_value_is_stored(estimator, has_background, counts):
    background = Background.from_data(UNLABELLED, rank=2) if has_background else None
    model = clone(estimator).set_params(background=background)
    assert not any(counts(model.fit(X, y, false_alarms=ALARMS)))
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict_proba(X), model.predict_proba(X))
    assert not any(counts(model.add_label(LATE, "late", false_alarms=ALARMS)))
    assert model.background_.sample is not None
    # The search does find the rows where they are kept, and either setting can follow the fit.
    assert all(counts(model.set_params(keep_rows=True)))
    assert not any(counts(model.set_params(sample_size=0)))
    assert not any(counts(clone(model)))


def test_a_kernel_model_holds_only_its_landmarks(counts):
    model = KernelMomentClassifier(n_landmarks=5).fit(X, y)
    assert max(counts(model)) <= 5 * 20 < min(counts(model.set_params(keep_rows=True)))


def test_a_reviews_model_holds_no_row_of_the_pool(counts):
    review = fastmoc.Review(X)
    review.record(np.arange(30), y[:30])
    assert not any(counts(review.model))


@pytest.mark.parametrize("keep_rows", [False, True])
@pytest.mark.parametrize("sample", [None, False, True])
def test_save_can_overrule_the_estimator(keep_rows, sample, tmp_path):
    model, path = MomentClassifier(keep_rows=keep_rows).fit(X, y), tmp_path / "model"
    fastmoc.save(model, path, sample=sample)
    is_kept = keep_rows if sample is None else sample
    assert count_values(path.read_bytes()) == is_kept * X[~y].nnz
    loaded = fastmoc.load(path)
    assert loaded.keep_rows == keep_rows
    assert_array_equal(loaded.set_threshold("f1").predict(X), model.set_threshold("f1").predict(X))
    if is_kept:
        assert_array_equal(loaded.add_label(LATE).predict(X), model.add_label(LATE).predict(X))
    else:
        with pytest.raises(ValueError, match="keep_rows=True"):
            loaded.add_label(LATE)


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_a_copy_in_memory_keeps_everything(duplicate):
    model = MomentClassifier().fit(X, y)
    twin = duplicate(model)
    assert twin.l1_max_ == model.l1_max_
    assert twin.add_label(LATE).classes_.tolist() == [True, 2]
    assert model.classes_.tolist() == [False, True]


def test_a_background_alone_or_before_a_fit_stays_whole(tmp_path):
    background = Background.from_data(UNLABELLED)
    fastmoc.save(background, tmp_path / "background")
    assert count_values((tmp_path / "background").read_bytes()) == UNLABELLED.nnz
    search = MomentClassifier(background=background, max_fpr=0.1)
    assert count_values(pickle.dumps(search)) == UNLABELLED.nnz
    scores = [cross_val_score(search, X, y, cv=2, n_jobs=n_jobs) for n_jobs in (1, 2)]
    assert_array_equal(*scores)


@pytest.mark.parametrize("kind", [RareSVC, MomentClassifier, KernelMomentClassifier])
def test_a_sample_that_was_left_out_unasked_is_missed_aloud(kind, reloaded):
    model = kind(background=Background.from_data(UNLABELLED), max_fpr=0.1).fit(X[y])
    for stored in (reloaded(model), pickle.loads(pickle.dumps(model))):
        for again in (stored, clone(stored), kind(background=reloaded(stored.background_))):
            with pytest.raises(ValueError, match="keep_rows=True"):
                again.fit(X[y])
        assert stored.fit(X, y).predict(X).any()


def test_models_that_share_a_background_share_it_in_a_pickle():
    background = Background.from_data(UNLABELLED)
    models = [kind(background=background).fit(X[y]) for kind in (RareSVC, MomentClassifier)]
    first, second = pickle.loads(pickle.dumps(models))
    assert first.background is first.background_ is second.background_
