"""A small batch of competing classes solves few of them, and still gives the model of one fit."""

import copy
import pickle
import sys
from functools import cache

import numpy as np
import pytest
from sklearn.metrics import log_loss

from fastmoc import RareSVC, load, save
from tests.builders import assert_same, corpus

pytestmark = pytest.mark.filterwarnings("error")
N_CLASSES, N_FIRST, N_ROWS = 12, 4000, 4600


@cache
def classes(kind):
    """Overlapping classes of uneven sizes. The rows from `N_ROWS` on are for testing."""
    if kind == "text":
        X, Y = corpus(30_000, 800, N_CLASSES, 1 / N_CLASSES, signal=0.12)
        single = np.flatnonzero(Y.sum(axis=1) == 1)
        X, y = X[single], Y[single].argmax(axis=1)
        is_kept = np.random.default_rng(0).random(len(y)) > y / 16
        return X[is_kept], y[is_kept]
    rng = np.random.default_rng(0)
    shares = np.linspace(3, 1, N_CLASSES)
    y = rng.choice(N_CLASSES, 8000, p=shares / shares.sum())
    return rng.normal(0, 0.5, (N_CLASSES, 30))[y] + rng.normal(size=(len(y), 30)), y


def started(X, y, **params):
    return RareSVC(keep_rows=True, **params).fit(X[:N_FIRST], y[:N_FIRST])


def solved_again(before, after):
    """A class's weights keep their direction unless it is solved."""
    old, new = (x.coef_ / np.linalg.norm(x.coef_, axis=1, keepdims=True) for x in (before, after))
    return np.flatnonzero(np.abs(old - new).max(axis=1) > 1e-9).tolist()


def assert_like_one_fit(model, whole, X, y):
    X, y = X[N_ROWS:], y[N_ROWS:]
    np.testing.assert_array_equal(model.classes_, whole.classes_)
    assert model.score(X, y) == pytest.approx(whole.score(X, y), abs=0.01)
    loss, expected = (log_loss(y, each.predict_proba(X)) for each in (model, whole))
    assert loss == pytest.approx(expected, rel=0.03)
    report, expected = model.report(), whole.report()
    np.testing.assert_allclose(report["positives"], expected["positives"], atol=1)
    for figure in "average_precision", "precision", "recall":
        assert report[figure].mean() == pytest.approx(expected[figure].mean(), abs=0.015)
        np.testing.assert_allclose(report[figure], expected[figure], atol=0.08)
    assert (model.dual_gap_ <= model.tol).all()


@pytest.mark.parametrize("kind", ["text", "table"])
def test_only_the_classes_that_it_moves_are_solved(kind):
    X, y = classes(kind)
    before = started(X, y)
    others = N_FIRST + np.flatnonzero(y[N_FIRST:] != 3)[:8]
    after = copy.copy(before).partial_fit(X[others], np.full(8, 3))
    assert 3 in solved_again(before, after)
    assert len(solved_again(before, after)) <= N_CLASSES // 3


@pytest.mark.parametrize("kind", ["text", "table"])
@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_many_in_a_row_give_the_model_of_one_fit(kind, class_weight):
    X, y = classes(kind)
    model, counts = started(X, y, class_weight=class_weight), []
    for stop in range(N_FIRST + 20, N_ROWS + 1, 20):
        before = copy.copy(model)
        model.partial_fit(X[stop - 20 : stop], y[stop - 20 : stop])
        counts.append(len(solved_again(before, model)))
        if stop - N_FIRST in (180, 600):
            whole = RareSVC(class_weight=class_weight).fit(X[:stop], y[:stop])
            assert_like_one_fit(model, whole, X, y)
    assert np.mean(counts) < N_CLASSES / 3


@pytest.mark.parametrize("kind", ["text", "table"])
@pytest.mark.parametrize("n_known", [0, 10])
@pytest.mark.parametrize("is_declared", [False, True])
def test_a_class_that_is_new_or_has_grown_is_reported_as_in_one_fit(kind, n_known, is_declared):
    X, y = classes(kind)
    own = np.flatnonzero(y[:N_FIRST] == 4)[: n_known + 90]
    first = np.r_[np.flatnonzero(y[:N_FIRST] != 4), own[:n_known]]
    model = RareSVC(keep_rows=True)
    model.partial_fit(X[first], y[first], range(N_CLASSES) if is_declared else None)
    for rows in np.flatnonzero(y[N_FIRST:] == 0)[:5] + N_FIRST, own[n_known:]:
        model.partial_fit(X[rows], y[rows])
        first = np.r_[first, rows]
    assert_like_one_fit(model, RareSVC().fit(X[first], y[first]), X, y)


@pytest.mark.parametrize("are_tags", [False, True])
@pytest.mark.parametrize("by_group", [False, True])
def test_rows_that_the_weights_have_seen_are_counted_but_flatter_no_figure(are_tags, by_group):
    X, y = classes("text")
    X, y, groups = X[:1500], y[:1500], np.arange(1500) if by_group else None
    Y = (y[:, None] == np.arange(N_CLASSES)).astype(int) if are_tags else y
    before = RareSVC(keep_rows=True).fit(X, Y, groups=groups)
    seen = np.argsort(-before.decision_function(X)[np.arange(len(y)), y])[:600:10]
    batch = X[seen] * 1.001 if by_group else X[seen]
    after = copy.copy(before).partial_fit(batch, Y[seen], groups=seen if by_group else None)
    assert solved_again(before, after) == []
    assert after.report()["positives"].sum() == len(y) + len(seen)
    assert_same(after.report()["auc"], before.report()["auc"])
    if not are_tags:
        assert_same(after.report()["recall"], before.report()["recall"])


@pytest.mark.parametrize("kind", ["text", "table"])
def test_a_stored_model_takes_it_as_the_one_in_memory_does(kind, tmp_path):
    X, y = classes(kind)
    model = started(X, y, class_weight={0: 0.5, 7: 3.0})
    for start in range(N_FIRST, N_FIRST + 160, 40):
        save(model, tmp_path / "model")
        twins = load(tmp_path / "model"), pickle.loads(pickle.dumps(model))
        for each in model, *twins:
            each.partial_fit(X[start : start + 40], y[start : start + 40])
        for twin in twins:
            assert_same(twin.predict_proba(X), model.predict_proba(X))
            assert_same(twin.report()["precision"], model.report()["precision"])


def test_an_interrupt_while_a_class_is_solved_leaves_the_model_as_it_was(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    X, y = classes("text")
    model = started(X, y, verbose=1)
    stored = pickle.dumps(model)
    monkeypatch.setattr(sys.stderr, "write", interrupt)  # The progress bar is the first to write.
    with pytest.raises(KeyboardInterrupt):
        model.partial_fit(X[N_FIRST : N_FIRST + 8], np.full(8, 3))
    monkeypatch.undo()
    assert pickle.dumps(model) == stored
