"""Labels have names, and come, go and move without touching the others."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.datasets import load_digits
from sklearn.metrics import average_precision_score

from fastmoc import RareSVC
from fastmoc.model import linear
from tests.builders import LINEAR, assert_same, corpus, text, topics

NAMES = ["art", "law", "war"]


def tagger(kind=RareSVC, frame=pd.DataFrame):
    X, Y = corpus(n_labels=3)
    return kind().fit(X, frame(dict(zip(NAMES, Y.T, strict=True)))), X, Y


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_a_frames_columns_name_the_labels(frame):
    model, X, Y = tagger(frame=frame)
    assert model.label_names_.tolist() == NAMES
    assert model.classes_.tolist() == [0, 1, 2]
    assert model.top_features(label="law") == model.top_features(label=1)
    assert model.explain(X[0], label="war") == model.explain(X[0], label=2)
    assert_array_equal(
        model.predict_top_k(X, names=True)[0], model.label_names_[model.predict_top_k(X)[0]]
    )
    with pytest.raises(ValueError, match="one of 'art', 'law', 'war', not 'sea'"):
        model.top_features(label="sea")
    assert not hasattr(model.fit(X, Y), "label_names_")


@LINEAR
@pytest.mark.parametrize(
    "store", [sparse.csr_array, lambda X: X.toarray()], ids=["sparse", "dense"]
)
@pytest.mark.parametrize(
    "dense_limit", [2**23, 17 * 300, 0], ids=["dense", "at the limit", "factored"]
)
@pytest.mark.parametrize("n_labels", [2, 4, 17])
def test_the_other_labels_keep_their_scores_to_the_last_bit(
    monkeypatch, kind, store, dense_limit, n_labels
):
    monkeypatch.setattr(linear, "_DENSE_LIMIT", dense_limit)
    X, Y = corpus(300, n_labels=n_labels)
    X = store(X)
    model = kind().fit(X, Y)
    before = model.decision_function(X)
    model.add_label(X[:20], "new")
    assert_array_equal(model.decision_function(X)[:, :-1], before)
    model.add_label(X[20:40], 0, replace=True).set_threshold(max_fpr=0.3, label="new")
    assert_array_equal(model.decision_function(X)[:, 1:-1], before[:, 1:])
    assert_array_equal(
        model.remove_label("new").remove_label(0).decision_function(X), before[:, 1:]
    )


@LINEAR
def test_names_follow_the_labels(kind):
    model, X, Y = tagger(kind)
    model.add_label(X[Y[:, 0] == 1], "sea").remove_label("art")
    fresh = kind(background=model.background_).fit(X[Y[:, 0] == 1])
    model.add_label(X[Y[:, 0] == 1], "law", replace=True)
    assert model.label_names_.tolist() == ["law", "war", "sea"]
    assert model.classes_.tolist() == [0, 1, "sea"]
    assert np.corrcoef(model.decision_function(X)[:, 0], fresh.decision_function(X))[0, 1] > 0.9
    assert len(model.C_) == len(model.intercept_) == 3
    # A label that was added has no negatives of its own to keep, so it is learnt as a new one is.
    model.add_label(X[Y[:, 1] == 1], "sea", replace=True)
    assert_same(model.decision_function(X)[:, 2], fresh.fit(X[Y[:, 1] == 1]).decision_function(X))


def test_one_labels_threshold_moves_alone_and_stays():
    model, X, Y = tagger()
    model.set_threshold(max_fpr=0.2, label="law").add_label(X[:20])
    rates = [model.predict(X)[Y[:, label] == 0, label].mean() for label in range(3)]
    assert 0.15 < rates[1] <= 0.21
    assert max(rates[0], rates[2]) < 0.05
    assert model.max_fpr is None


def test_a_removed_class_is_never_predicted():
    X, y = topics()
    model = RareSVC().fit(X, y).remove_label(1)
    assert model.classes_.tolist() == np.unique(model.predict(X)).tolist() == [0, 2, 3]
    assert_same(model.predict_proba(X).sum(axis=1), np.ones(len(y)))


def test_refused_changes_lose_nothing():
    X, y = text()
    model = RareSVC().fit(X, y)
    before = model.decision_function(X)
    for change, message in [
        (lambda: model.remove_label(1), "nothing to decide"),
        (lambda: model.remove_label(7), "label must be one of"),
        (lambda: model.set_threshold("f1", label=0), "must be the rare class"),
        (lambda: model.add_label(X[:5], 1), "replace=True"),
        (lambda: model.add_label(X[:5], replace=True), "needs the label"),
    ]:
        with pytest.raises(ValueError, match=message):
            change()
    assert_array_equal(model.decision_function(X), before)


@LINEAR
def test_a_new_label_takes_neither_the_first_ones_prior_nor_moves_its_cut(kind):
    X, Y = corpus(n_labels=2)
    plain, model = (kind(prior=prior).fit(X, Y[:, 0]) for prior in (None, 0.5))
    before = model.predict(X)
    for each in (plain, model.set_params(max_fpr=0.3)):
        each.add_label(X[Y[:, 1] == 1])
    assert_array_equal(model.predict(X)[:, 0], before)
    assert_same(model.predict_proba(X)[:, 1], plain.predict_proba(X)[:, 1])


@LINEAR
def test_writing_to_the_weights_raises(kind):
    model = kind().fit(*text())
    for statement in [
        "m.intercept_[0] += 1",
        "m.coef_[:] = 0",
        "m.coef_ *= 2",
        "m.intercept_ = 0",
        "m.coef_[0][3] = 1",
    ]:
        with pytest.raises((ValueError, AttributeError), match=r"read-only|no setter"):
            exec(statement, {"m": model})
    for copy in (model.coef_.copy(), model.coef_ * 2, pickle.loads(pickle.dumps(model.coef_))):
        assert type(copy) is np.ndarray
        copy[0, 0] = 1.0


def test_unused_label_numbers_cost_no_fits_and_too_many_are_refused(capsys):
    X, y = text()

    def labels(largest):
        return sparse.csr_array((np.ones(len(y)), (np.arange(len(y)), y * largest)))

    with pytest.warns(UserWarning, match="has no positives"):
        model = RareSVC(verbose=1).fit(X, labels(5000))
    assert "0/2 " in capsys.readouterr().err
    assert set(model.predict(X).indices) == {0, 5000}
    with pytest.raises(ValueError, match="Number the labels in use"):
        RareSVC().fit(X, labels(2**30))


def weak_labels(n_labels=6):
    X, Y = corpus(12_000, 2000, n_labels, share=0.04, signal=0.12)
    return X[:6000], Y[:6000], X[6000:], Y[6000:]


@LINEAR
def test_a_label_given_more_data_and_its_false_alarms_gets_no_worse(kind):
    X, Y, X_test, Y_test = weak_labels()
    model = kind(threshold="f1").fit(X[:4000], Y[:4000])
    before = average_precision_score(Y_test, model.decision_function(X_test), average=None)
    is_mistake = (model.predict(X[4000:]) == 1) & (Y[4000:] == 0)
    for label in range(6):
        mistakes = X[4000:][is_mistake[:, label]]
        model.add_label(X[Y[:, label] == 1], label, replace=True, false_alarms=mistakes)
    after = average_precision_score(Y_test, model.decision_function(X_test), average=None)
    assert (after - before).mean() > 0
    assert (after - before).min() > -0.015


@LINEAR
@pytest.mark.parametrize("params", [{}, {"prior": 0.002}, {"class_weight": {1: 10}}], ids=str)
def test_a_replaced_label_keeps_its_prior_and_weights_even_when_stored(kind, params):
    X, Y, X_test, _ = weak_labels(2)
    model = kind(keep_rows=True, **params).fit(X, Y)
    again = pickle.loads(pickle.dumps(model)).add_label(X[Y[:, 0] == 1], 0, replace=True)
    for method in "predict", "predict_proba":
        after, before = (getattr(each, method)(X_test)[:, 0].mean() for each in (again, model))
        assert after == pytest.approx(before, rel=0.3)


def test_a_replaced_label_keeps_its_own_threshold_even_when_stored():
    X, Y, X_test, Y_test = weak_labels(3)
    model = RareSVC(keep_rows=True).fit(X, Y).set_threshold(min_recall=0.9, label=2)
    model = pickle.loads(pickle.dumps(model.remove_label(0)))
    model.add_label(X[Y[:, 2] == 1], 2, replace=True)
    assert model.predict(X_test)[Y_test[:, 2] == 1, 1].mean() == pytest.approx(0.9, abs=0.06)


def test_integer_names_are_kept_and_win_over_positions():
    X, Y = corpus(n_labels=3)
    model = RareSVC().fit(X, pd.DataFrame(Y, columns=[1, 205, 307]))
    assert model.label_names_.tolist() == [1, 205, 307]
    assert model.top_features(3, label=1) == RareSVC().fit(X, Y).top_features(3, label=0)


def test_labels_added_from_several_threads_all_stay():
    model, X, _ = tagger()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda i: model.add_label(X[20 * i : 20 * i + 20], f"new {i}"), range(8)))
    assert len(set(model.label_names_)) == 11


def test_false_alarms_that_skipped_the_pipeline_are_refused():
    X, y = text()
    with pytest.raises(ValueError, match="transform_input"):
        RareSVC().fit(X, y, false_alarms=X[y == 0][:10] * 20)


@LINEAR
@pytest.mark.parametrize("is_removed_first", [True, False])
def test_a_class_that_is_taught_again_does_not_compete_with_its_own_rows(kind, is_removed_first):
    X, y = load_digits(return_X_y=True)
    model = kind().fit(X[::2], y[::2])
    if is_removed_first:
        model.remove_label(4)
    model.add_label(X[::2][y[::2] == 4][:25], 4, replace=not is_removed_first)
    assert np.mean(model.predict(X[1::2][y[1::2] == 4]) == 4) > 0.8
