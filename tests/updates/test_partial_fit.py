"""`partial_fit` gives nearly the model of one fit, whatever the batches."""

import copy
import pickle
import sys
from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.metrics import average_precision_score

from fastmoc import Background, RareSVC, load, save
from fastmoc.training import keeping as keeper
from tests.builders import TIGHT, assert_same, corpus, table, text, topics, widened
from tests.model.test_promises import assert_rates_hold
from tests.training.test_svc import Objective, stream

pytestmark = pytest.mark.filterwarnings("error")


def keeping(**params):
    return RareSVC(keep_rows=True, **params)


def in_batches(model, X, y, n_batches=5, order=None, weights=None):
    for rows in np.array_split(np.arange(X.shape[0]) if order is None else order, n_batches):
        model.partial_fit(
            X[rows], y[rows], sample_weight=None if weights is None else weights[rows]
        )
    return model


@cache
def large():
    X, Y = corpus(50_000, 2000, 4, share=0.004, length=25, signal=0.2)
    return X[:30_000], Y[:30_000], X[30_000:], Y[30_000:]


@pytest.fixture
def small_history(monkeypatch):
    """Small data is then thinned, as large data is."""
    monkeypatch.setattr(keeper, "SAMPLE_SIZE", 300)
    monkeypatch.setattr(keeper, "_MIN_KEPT", 50)
    monkeypatch.setattr(keeper, "_KEPT_PER_POSITIVE", 3)


def quality(model, X, y):
    return average_precision_score(y, model.decision_function(X))


def test_it_exists_only_with_keep_rows():
    assert not hasattr(RareSVC(), "partial_fit")
    with pytest.raises(AttributeError, match="keep_rows=True"):
        RareSVC().partial_fit(*text())
    with pytest.raises(ValueError, match=r"lacks the rows.*keep_rows=True"):
        RareSVC().fit(*text()).set_params(keep_rows=True).partial_fit(*text())


@given(
    seed=st.integers(0, 1000),
    n_batches=st.integers(1, 6),
    data=st.sampled_from([text(), table(), topics(), corpus(n_labels=3)]),
    is_weighted=st.booleans(),
    class_weight=st.sampled_from([None, "balanced"]),
)
def test_while_all_rows_are_kept_it_is_one_fit(seed, n_batches, data, is_weighted, class_weight):
    (X, y), rng = data, np.random.default_rng(seed)
    order = rng.permutation(len(y))
    weights = rng.integers(0, 3, len(y)) / 4 if is_weighted else np.ones(len(y))
    params = {"C": 0.3, "level": 0.1, "class_weight": class_weight, "rank": 0, **TIGHT}
    model = in_batches(keeping(**params), X, y, n_batches, order, weights)
    whole = RareSVC(**params).fit(X[order], y[order], weights[order])
    assert_same(model.predict_proba(X), whole.predict_proba(X), 1e-3)
    np.testing.assert_array_equal(model.classes_, whole.classes_)


@pytest.mark.parametrize("order", ["random", "positives first", "positives last"])
def test_ten_batches_rank_as_one_fit_does_and_keep_its_rates(order):
    X, Y, X_new, Y_new = large()
    keys = {"random": 0, "positives first": -1, "positives last": 1}[order] * Y.any(axis=1)
    model = in_batches(keeping(), X, Y, 10, np.argsort(keys, kind="stable"))
    assert quality(model, X_new, Y_new) > quality(RareSVC().fit(X, Y), X_new, Y_new) - 0.01
    assert_rates_hold(model, X_new, Y_new)
    assert_same(model.prior_, Y.mean(axis=0), 1e-6)
    assert_same(model.background_.variance, Background.from_data(X, 0).variance)


def test_the_size_follows_the_positives_and_not_the_rows():
    X, Y, more, Y_more = large()
    model = keeping().fit(X, Y[:, 0])
    size = len(pickle.dumps(model))
    negatives = more[Y_more[:, 0] == 0]
    in_batches(model, negatives, np.zeros(negatives.shape[0], int), 4)
    assert len(pickle.dumps(model)) < 1.1 * size
    assert model.report()["positives"] == Y[:, 0].sum()


@pytest.mark.usefixtures("small_history")
@pytest.mark.parametrize("store", [sparse.csr_matrix, np.asarray], ids=["sparse", "dense"])
@pytest.mark.parametrize(
    "params",
    [{}, {"rank": 4}, {"class_weight": {0: 0.1, 1: 1}}, {"n_nonzero": 12}, {"C": "cv"}],
    ids=str,
)
def test_a_thinned_history_serves_every_kind_of_fit(store, params):
    X, y = text(6000, share=0.02)
    X, weights = store(X.toarray()), (np.arange(4000) % 3 + 1) / 10
    model = in_batches(keeping(**params), X[:4000], y[:4000], 4, weights=weights)
    whole = RareSVC(**params).fit(X[:4000], y[:4000], weights)
    assert quality(model, X[4000:], y[4000:]) > quality(whole, X[4000:], y[4000:]) - 0.02
    assert_same(model.background_.mean, whole.background_.mean)
    assert model.background_.n_samples == pytest.approx(whole.background_.n_samples, rel=0.01)
    assert model.prior_ == pytest.approx(whole.prior_)


@pytest.mark.usefixtures("small_history")
def test_later_rows_may_use_new_columns_of_hashed_data():
    X, Y = corpus(4000, 3000, 2, share=0.03)
    X = widened(X, 2**22)[0]
    model = in_batches(keeping().fit(X[:300], Y[:300]), X[300:2900], Y[300:2900])
    in_batches(model, X[2900:3000], Y[2900:3000], 4)
    whole = RareSVC().fit(X[:3000], Y[:3000])
    assert quality(model, X[3000:], Y[3000:]) > quality(whole, X[3000:], Y[3000:]) - 0.02


def test_a_small_batch_solves_only_the_labels_that_it_moves():
    X, Y = corpus(3000, 150, 3, share=0.04, signal=0.15)
    model = keeping(rank=0).fit(X[:2950], Y[:2950])
    before, batch = model.coef_, Y[2950:].copy()
    batch[:30, 1] = 1
    model.partial_fit(X[2950:], batch)
    assert (model.coef_ != before).any(axis=1).tolist() == [False, True, False]
    Y = np.vstack([Y[:2950], batch])
    np.testing.assert_array_equal(model.report()["positives"], Y.sum(axis=0))
    assert_same(model.prior_, Y.mean(axis=0))
    for label in range(3):
        objective = Objective.of(model, X, Y[:, label], label=label)
        excess = 1 - objective.optimum()[0] / objective.at(model.coef_[label])
        assert excess <= model.dual_gap_[label] + 1e-3 <= model.tol + 1e-3


def test_many_small_batches_keep_the_rates():
    X, Y, X_new, Y_new = large()
    model = in_batches(keeping().fit(X[:26_000], Y[:26_000]), X[26_000:], Y[26_000:], 21)
    assert_rates_hold(model, X_new, Y_new)
    assert_same(model.prior_, Y.mean(axis=0), 1e-6)


@pytest.mark.parametrize("classes", [None, ["ham", "spam"]])
@pytest.mark.parametrize("names", [("ham", "spam"), ("spam", "ham")])
@pytest.mark.parametrize("first", [0, 1])
def test_batches_of_one_class_each(classes, names, first):
    X, y = text()
    labels, model = np.array(names)[y], keeping(max_fpr=0.05)
    model.partial_fit(X[y == first], labels[y == first], classes)
    assert set(model.predict(X)) == {names[first]}
    model.partial_fit(X[y != first], labels[y != first])
    assert model.classes_.tolist() == ["ham", "spam"]
    whole = RareSVC(max_fpr=0.05).fit(X, labels)
    assert (model.predict(X) == whole.predict(X)).mean() > 0.98


@pytest.mark.parametrize("classes", [None, [0, 1, 2, 3]])
def test_classes_may_come_one_at_a_time(classes):
    (X, y), model = topics(), keeping()
    for name in range(4):
        model.partial_fit(X[y == name], y[y == name], classes)
        assert model.predict_proba(X).shape[1] == (4 if classes else max(name + 1, 2))
        assert np.isfinite(model.predict_proba(X)).all()
        assert (model.predict(X[y <= name]) == y[y <= name]).mean() > 0.9
    assert (model.predict(X) == RareSVC().fit(X, y).predict(X)).mean() > 0.98


@pytest.mark.usefixtures("small_history")
def test_a_third_class_joins_a_rare_one_and_the_rest():
    X, Y = corpus(6000, 300, 2, share=0.03)
    y = np.where(Y[:, 1], 2, Y[:, 0])
    model = keeping().fit(X[:2000][y[:2000] < 2], y[:2000][y[:2000] < 2])
    in_batches(model, X[2000:4000], y[2000:4000], 2)
    assert model.background_.n_samples == pytest.approx(4000 - (y[:2000] == 2).sum())
    assert (model.predict(X[4000:])[y[4000:] > 0] == y[4000:][y[4000:] > 0]).mean() > 0.75


def test_labels_are_matched_by_name_and_keep_their_places_and_thresholds():
    X, Y = corpus(3000, n_labels=4)
    Y = pd.DataFrame(Y, columns=list("abcd"))
    is_early, is_late = (Y.d == 0) & (Y.index < 1500), (Y.a == 0) & (Y.index >= 1500)
    model = keeping(threshold="f1").fit(X[is_early.values], Y[is_early][["a", "b", "c"]])
    model.set_threshold(max_fpr=0.2, label="b")
    model.partial_fit(X[is_late.values], Y[is_late][["d", "c", "b"]])
    assert model.label_names_.tolist() == list("abcd")
    report = model.report()
    assert report["fpr"][1] == pytest.approx(0.2, abs=0.01)
    assert (report["f1"][[0, 2, 3]] > 0.75).all()
    np.testing.assert_array_equal(report["positives"], Y[is_early | is_late].sum())


def test_columns_without_names_may_grow_or_be_named_by_classes():
    X, Y = corpus(n_labels=3)
    model = keeping().partial_fit(X[:300], sparse.csr_array(Y[:300, :2]))
    model.partial_fit(X[300:590], Y[300:590]).partial_fit(X[590:], Y[590:, [2, 0]], classes=[2, 0])
    assert sparse.issparse(model.predict(X))
    assert model.report()["positives"].tolist() == [
        Y[:, 0].sum(),
        Y[:590, 1].sum(),
        Y[300:, 2].sum(),
    ]
    named = keeping().partial_fit(X, Y, classes=list("abc"))
    assert named.label_names_.tolist() == list("abc")


def test_a_new_label_in_a_small_batch_is_learnt():
    X, Y = corpus(3000, n_labels=3, signal=0.4)
    early, late = np.flatnonzero(Y[:, 2] == 0)[:2000], np.flatnonzero(Y[:, 2])[:40]
    model = keeping().fit(X[early], Y[early, :2]).partial_fit(X[late], Y[late])
    assert quality(model, X[2500:], Y[2500:]) > 0.9


def test_an_empty_or_weightless_batch_changes_nothing():
    X, y = text()
    model = keeping().fit(X, y)
    stored = pickle.dumps(model)
    model.partial_fit(X[:0], y[:0]).partial_fit(X, y, sample_weight=np.zeros(len(y)))
    assert pickle.dumps(model) == stored


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda X, y: (X[:, :-1], y), "features"),
        (lambda X, y: (X * np.nan, y), "NaN"),
        (lambda X, y: (X, y[1:]), "inconsistent"),
        (lambda X, y: (X, y.astype(str)), "another spelling"),
        (lambda X, y: (X, np.array(["ham", "spam"])[y]), "mix text and numbers"),
        (lambda X, y: (X, np.c_[y, y]), "indicator matrix"),
        (lambda X, y: (X, y, [0, 2]), "classes lacks"),
        (lambda X, y: (X, y, None, -y), "negative"),
        (lambda X, y: (X, y + (np.arange(len(y)) % 7 == 0)), "does not apply to multiclass"),
        (lambda X, y: (X, None), "requires y"),
    ],
)
def test_a_refused_batch_leaves_the_model_as_it_was(change, message):
    model = keeping(max_fpr=0.05).fit(*text())
    stored = pickle.dumps(model)
    with pytest.raises(ValueError, match=message):
        model.partial_fit(*change(*text(seed=1)))
    assert pickle.dumps(model) == stored


def test_columns_that_cannot_be_matched_are_refused():
    X, Y = corpus(n_labels=3)
    model = keeping().fit(X, Y)
    with pytest.raises(ValueError, match=r"2 columns and the model 3 labels"):
        model.partial_fit(X, Y[:, :2])
    with pytest.raises(ValueError, match=r"names such as 'a'.*only numbers"):
        model.partial_fit(X, pd.DataFrame(Y, columns=list("abc")))


def test_an_interrupt_leaves_the_model_as_it_was(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    model = keeping(verbose=1).fit(*text())
    stored = pickle.dumps(model)
    monkeypatch.setattr(sys.stderr, "write", interrupt)  # The progress bar is the first to write.
    with pytest.raises(KeyboardInterrupt):
        model.partial_fit(*text(seed=1))
    monkeypatch.undo()
    assert pickle.dumps(model) == stored


@pytest.mark.parametrize("data", [text(), table(), corpus(n_labels=3), topics()])
def test_a_stored_model_goes_on_as_the_one_in_memory_does(data, tmp_path):
    X, y = data
    X, cut = X.copy(), X.shape[0] // 2
    model = keeping().partial_fit(X[::2], y[::2], groups=np.arange(cut) // 3)
    save(model, tmp_path / "model")
    twins = [load(tmp_path / "model"), pickle.loads(pickle.dumps(model)), copy.deepcopy(model)]
    scores = model.partial_fit(X[1::2], y[1::2]).decision_function(X)
    for twin in twins:
        assert_same(twin.partial_fit(X[1::2], y[1::2]).decision_function(X), scores)
    save(model, tmp_path / "model", sample=False)
    assert not any("history" in name for name in np.load(tmp_path / "model"))


def test_it_keeps_no_view_of_the_callers_rows():
    X, y = table()
    rows = X.copy()
    model = keeping().partial_fit(rows, y)
    rows[:] = 0
    expected = keeping().fit(X, y).partial_fit(X, y)
    assert_same(model.partial_fit(X, y).coef_, expected.coef_)


def test_frames_must_keep_their_columns():
    X, y = table()
    frame = pd.DataFrame(X, columns=list("abcdefgh"))
    model = keeping().partial_fit(frame[::2], y[::2]).partial_fit(frame[1::2], y[1::2])
    assert model.feature_names_in_.tolist() == list("abcdefgh")
    with pytest.raises(ValueError, match="feature names"):
        model.partial_fit(frame[frame.columns[::-1]], y)


def test_groups_may_span_batches_and_false_alarms_are_remembered():
    X, y = text(1200)
    groups, alarms = (np.arange(1200) % 100).astype(str), X[y == 0][:20]
    model = keeping(**TIGHT).fit(X[:600], y[:600], false_alarms=alarms, groups=groups[:600])
    model.partial_fit(X[600:], y[600:], groups=groups[600:])
    whole = RareSVC(**TIGHT).fit(X, y, false_alarms=alarms, groups=groups)
    assert_same(model.predict_proba(X), whole.predict_proba(X), 1e-3)


def test_it_follows_a_fit_on_a_stream(monkeypatch):
    monkeypatch.setattr("fastmoc.prepare.streams.SAMPLE_ROWS", 2000)
    X, y = text(9000, share=0.02)
    model = keeping().fit(stream(X[:6000], y[:6000])).partial_fit(X[6000:7000], y[6000:7000])
    assert model.prior_ == pytest.approx(y[:7000].mean())
    whole = RareSVC().fit(X[:7000], y[:7000])
    assert quality(model, X[7000:], y[7000:]) > quality(whole, X[7000:], y[7000:]) - 0.02


def test_positives_alone_add_up_on_a_given_background():
    X, y = text(2000)
    background, examples = Background.from_data(X), X[y == 1][:40]
    model = keeping(background=background).fit(examples[:20]).partial_fit(examples[20:], None)
    assert_same(
        model.predict_proba(X), RareSVC(background=background).fit(examples).predict_proba(X)
    )
    assert model.partial_fit(X[y == 0][:30], np.zeros(30, int)).background_ is background


@pytest.mark.parametrize("n_first", [1, 2])
def test_an_added_label_does_not_take_the_earlier_rows_for_negatives(n_first):
    X, Y = corpus(4000, n_labels=n_first + 1)
    first = Y[:2000, :n_first] if n_first > 1 else Y[:2000, 0]
    model = keeping().fit(X[:2000], first).add_label(X[Y[:, -1] == 1][:30])
    model.set_threshold(min_recall=0.8, label=model.classes_[-1])
    model.partial_fit(X[2000:2500], Y[2000:2500]).partial_fit(X[2500:3000], Y[2500:3000])
    report = model.report()
    assert report["positives"].tolist() == [*Y[:3000, :-1].sum(axis=0), 30 + Y[2000:3000, -1].sum()]
    assert report["recall"][-1] == pytest.approx(0.8, abs=0.03)
    assert 0.05 < model.prior_[-1] < 0.2
    assert quality(model, X[3000:], Y[3000:]) > 0.9
    assert (
        len(model.remove_label(model.classes_[0]).partial_fit(X[3000:], Y[3000:, 1:]).classes_)
        == n_first
    )


def test_classes_that_were_added_replaced_or_removed_stay_so():
    X, y = topics(5, 1000)
    model = keeping().fit(X[:500][y[:500] < 4], y[:500][y[:500] < 4])
    model.add_label(X[:500][y[:500] == 4], 4).remove_label(0)
    model.add_label(X[y == 2][:25], 2, replace=True).partial_fit(
        X[500:][y[500:] > 0], y[500:][y[500:] > 0]
    )
    counts = np.bincount(y)[1:]
    counts[1] = 25 + (y[500:] == 2).sum()
    assert model.classes_.tolist() == [1, 2, 3, 4]
    np.testing.assert_array_equal(model.report()["positives"], counts)


def test_a_replaced_rare_class_keeps_its_new_positives():
    X, y = text(1200)
    model = keeping().fit(X[:600], y[:600]).add_label(X[y == 1][:20], 1, replace=True)
    assert model.partial_fit(X[600:], y[600:]).report()["positives"] == 20 + y[600:].sum()


def test_a_small_batch_follows_new_parameters():
    X, y = text(3000)
    model = keeping().fit(X[:2900], y[:2900]).set_params(n_nonzero=10, C=5.0, prior=0.3)
    model.partial_fit(X[2900:2910], y[2900:2910])
    assert (np.count_nonzero(model.coef_), model.C_, model.prior_) == (10, 5.0, 0.3)


@pytest.mark.usefixtures("small_history")
def test_a_search_and_a_rank_come_and_go_with_their_parameters():
    X, y = text(3000, share=0.02)
    model = keeping(rank=0).fit(X[:2900], y[:2900])
    model.set_params(C="cv", rank=3).partial_fit(X[2900:2910], y[2900:2910])
    assert model.C_ in model.cv_results_["C"]
    assert model.background_.rank == 3
    assert model.set_params(C=0.7).partial_fit(X[2910:2920], y[2910:2920]).C_ == 0.7


def test_equal_numbers_are_one_group_in_any_batch():
    (X, y), groups = text(1200), np.arange(1200) % 100
    fits = [
        keeping()
        .fit(X[:600], y[:600], groups=groups[:600])
        .partial_fit(X[600:], y[600:], groups=groups[600:].astype(kind))
        for kind in (int, float, np.float32, object)
    ]
    for model in fits[1:]:
        np.testing.assert_array_equal(model.predict_proba(X), fits[0].predict_proba(X))


def test_the_false_alarms_of_an_added_tag_outlast_updates_and_files(tmp_path):
    X, Y = corpus(3000, n_labels=3)
    alarms = X[:2000][(Y[:2000, 0] == 1) & (Y[:2000, 2] == 0)][:40]
    margins = []
    for given_alarms in alarms, None:
        model = keeping().fit(X[:2000], Y[:2000, :2])
        model.add_label(X[(Y[:, 0] | Y[:, 2]) == 1][:60], false_alarms=given_alarms)
        save(model, tmp_path / "model")
        model = load(tmp_path / "model").partial_fit(X[2000:], Y[2000:])
        margins.append(model.set_threshold("margin").decision_function(alarms)[:, 2].mean())
    assert margins[0] < margins[1] - 0.03
