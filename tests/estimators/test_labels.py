"""Many labels: one background, both ways of scoring, top-k, added labels and explanations."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.metrics import roc_auc_score

from fastmoc import Background, MomentClassifier
from tests.builders import TIGHT, assert_same, corpus, dense, table, text, topics, widened


def many_used_columns():
    """Too many columns in use for dense weights, so labels are scored as sparse plus low rank."""
    X, Y = corpus(300, 200, 20, share=0.05)
    rare = sparse.random_array((300, 700_000), density=0.005, rng=0) * 0.003
    return sparse.hstack([X, rare], "csr"), Y


@pytest.mark.parametrize(
    "params",
    [{}, {"C": 0.1, "l1": 0.02}, {"n_nonzero": 8}, {"hard_negatives": 2}, {"max_fpr": 0.05}],
)
def test_each_label_is_the_model_that_it_would_be_alone(params):
    X, Y = corpus(n_labels=18, share=0.05)
    own = MomentClassifier(**params, **TIGHT).fit(X, Y)
    assert_same(own.background_.mean, dense(X).mean(axis=0))
    model = MomentClassifier(**params, **TIGHT, background=own.background_).fit(X, Y)
    assert_same(model.coef_, own.coef_)
    for label in (0, 15, 17):
        alone = MomentClassifier(**params, **TIGHT, background=model.background_).fit(
            X, Y[:, label]
        )
        assert_same(model.decision_function(X)[:, label], alone.decision_function(X), 1e-6)
        assert_same(model.predict_proba(X)[:, label], alone.predict_proba(X)[:, 1], 1e-6)


@pytest.mark.parametrize(
    "data", [topics, lambda: corpus(n_labels=18, share=0.05), many_used_columns]
)
def test_scores_are_the_weights_and_the_intercept(data):
    X, y = data()
    model = MomentClassifier(rank=3).fit(X, y)
    coef = model.coef_
    assert_same(model.decision_function(X), X @ coef.T + model.intercept_)
    assert_same(model.decision_function(X[[7]]), X[[7]] @ coef.T + model.intercept_)


def test_a_far_mean_costs_the_low_rank_scores_nothing():
    X, Y = many_used_columns()
    telling = 0.1 * (np.random.default_rng(0).normal(size=(len(Y), 1)) + 2 * Y[:, :1])
    near, far = (
        sparse.hstack([sparse.csr_array(telling + offset), X], "csr") for offset in (0, 1e7)
    )
    plain, model = (MomentClassifier(rank=0, **TIGHT).fit(rows, Y) for rows in (near, far))
    assert_same(model.decision_function(far), plain.decision_function(near), 1e-3)


def test_labels_are_stored_without_dense_weights():
    X, Y = corpus(3000, 30_000, 400, share=0.003, signal=0.4)
    model = MomentClassifier(rank=4).fit(X, sparse.csr_array(Y))
    model.predict(X[:5])
    assert len(pickle.dumps(model)) < 400 * 30_000 * 8 / 10


@pytest.mark.parametrize(
    "store",
    [
        sparse.csr_matrix,
        sparse.csc_array,
        sparse.coo_array,
        pd.DataFrame,
        lambda Y: Y > 0,
        np.ndarray.tolist,
    ],
)
def test_any_indicator_matrix_gives_the_same_predictions(store):
    X, Y = corpus(n_labels=3)
    predicted = MomentClassifier().fit(X, store(Y)).predict(X)
    assert sparse.issparse(predicted) == sparse.issparse(store(Y))
    assert_same(predicted, MomentClassifier().fit(X, Y).predict(X), 0)


def test_multiclass_scores_probabilities_and_predictions_agree():
    X, codes = topics(n_rows=1200)
    y = np.array(["d", "c", "b", "a"])[codes]
    model = MomentClassifier().fit(X[:600], y[:600])
    probabilities, scores = model.predict_proba(X), model.decision_function(X)
    assert_same(probabilities.sum(axis=1), np.ones(len(y)))
    assert_same(probabilities.argsort(axis=1), scores.argsort(axis=1), 0)
    assert (model.predict(X) == model.classes_[scores.argmax(axis=1)]).all()
    assert model.score(X[600:], y[600:]) > 0.93


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"max_fpr": 0.5},
        {"min_recall": 0.9},
        {"threshold": 1e-30},
        {"l1": 0.005, "hard_negatives": 1},
        {"prior": 0.2},
    ],
)
def test_a_label_without_positives_is_reported_and_never_predicted(params):
    X, Y = corpus(n_labels=2)
    with pytest.warns(UserWarning, match="Label 1 has no positives"):
        model = MomentClassifier(**params).fit(X, np.insert(Y, 1, 0, axis=1))
    assert not model.predict(X)[:, 1].any()
    assert model.predict_proba(X)[:, 1].max() < 1e-10
    assert 1 not in model.predict_top_k(X, 3)[0]
    assert model.top_features(label=1) == []
    assert_same(model.coef_[[0, 2]], MomentClassifier(**params).fit(X, Y).coef_)


def test_a_label_on_every_row_is_reported_and_always_predicted():
    X, Y = corpus(n_labels=2)
    with pytest.warns(UserWarning, match="abel 2 .*no negatives"):
        model = MomentClassifier().fit(X, np.c_[Y, np.ones(len(Y))])
    assert model.predict(X)[:, 2].all()


@pytest.mark.parametrize("k", [1, 3, 50])
@pytest.mark.parametrize("data", [text(), topics(), corpus(n_labels=18, share=0.05)])
def test_top_k_is_the_head_of_the_sorted_probabilities(data, k):
    X, y = data
    model = MomentClassifier().fit(X, y)
    (labels, top), probabilities = model.predict_top_k(X, k), model.predict_proba(X)
    assert_same(top, -np.sort(-probabilities, axis=1)[:, :k])
    assert_same(np.take_along_axis(probabilities, labels, axis=1), top)
    assert (np.diff(np.sort(labels, axis=1)) > 0).all()


def test_batches_of_rows_come_back_in_order():
    X, Y = corpus(n_labels=60, share=0.02)
    model, picks = MomentClassifier(n_jobs=2).fit(X, sparse.csr_array(Y)), np.arange(40_000) % 599
    assert_same(model.predict_top_k(X[picks], 2)[0], model.predict_top_k(X, 2)[0][picks], 0)
    assert_same(model.predict(X[picks]), model.predict(X)[picks], 0)


@pytest.mark.parametrize("width", [300, 2**18])
@pytest.mark.parametrize("params", [{}, {"n_nonzero": 15}, {"max_fpr": 0.05}])
def test_an_added_label_is_the_one_that_fit_would_give(params, width):
    X, Y = corpus(n_labels=3)
    X = widened(X, width)[0]
    whole = MomentClassifier(**params, **TIGHT).fit(X, Y)
    model = MomentClassifier(**params, **TIGHT).fit(X, Y[:, :2]).add_label(X[Y[:, 2] == 1])
    assert model.classes_.tolist() == [0, 1, 2]
    assert model.dual_gap_.shape == model.n_iter_.shape == (3,)
    assert_same(model.decision_function(X), whole.decision_function(X), 1e-5)
    assert_same(model.predict_proba(X), whole.predict_proba(X), 1e-5)


def test_a_label_on_columns_that_the_model_never_saw_leaves_the_others_alone():
    X, Y = corpus(n_labels=2)
    X, new = widened(X, 2**18)[0], widened(text(30, 50)[0], 2**18)[0]
    model, both = MomentClassifier().fit(X, Y), sparse.vstack([X, new])
    before = model.decision_function(both)
    model.add_label(new, "new")
    assert model.classes_.tolist() == [0, 1, "new"]
    assert_same(model.decision_function(both)[:, :2], before)
    assert_same(model.decision_function(both), both @ model.coef_.T + model.intercept_)
    assert model.predict(both)[:, 2].tolist() == [0] * 600 + [1] * 30


def test_an_added_class_takes_its_sorted_place():
    X, codes = topics(n_rows=1200)
    y, is_training = np.array(["a", "bbb", "c", "d"])[codes], np.arange(1200) < 600
    is_known = is_training & (y != "bbb")
    model = MomentClassifier().fit(X[is_known], y[is_known])
    model.add_label(X[is_training & ~is_known], "bbb")
    assert model.classes_.tolist() == ["a", "bbb", "c", "d"]
    assert model.score(X[600:], y[600:]) > 0.9


def test_a_model_of_two_classes_keeps_its_rare_one_as_the_first_label():
    X, Y = corpus(n_labels=2)
    model = MomentClassifier().fit(X, np.where(Y[:, 0], "ad", "other"))
    before = model.predict(X) == "ad"
    model.add_label(X[Y[:, 1] == 1], "news")
    assert model.classes_.tolist() == ["ad", "news"]
    assert (model.predict(X)[:, 0] == before).all()
    assert roc_auc_score(Y, model.decision_function(X)) > 0.95


@pytest.mark.parametrize(
    ("params", "message"),
    [({"label": 1}, "already has"), ({"label": "a"}, "same type"), ({"prior": 2}, "prior")],
)
def test_a_refused_label_changes_nothing(params, message):
    X, y = topics()
    model = MomentClassifier().fit(X, y)
    before = model.predict_proba(X)
    with pytest.raises(ValueError, match=message):
        model.add_label(X[:9], **params)
    assert_same(model.predict_proba(X), before, 0)


@pytest.mark.parametrize("data", [text(), topics(), corpus(n_labels=3)])
def test_explanations_are_the_weights_and_add_up_to_the_score(data):
    X, y = data
    model = MomentClassifier().fit(X, y)
    label, weights = model.classes_[-1], model.coef_[-1]
    features, values = zip(*model.top_features(5, label=label), strict=True)
    assert list(features) == np.argsort(-weights)[:5].tolist()
    assert_same(values, weights[list(features)])
    parts = dict(model.explain(X[[3]], 1000, label=label))
    assert sorted(parts) == X[[3]].indices.tolist()
    assert list(parts.values()) == sorted(parts.values(), key=abs, reverse=True)
    score = model.decision_function(X[[3]]).ravel()[-1]
    assert sum(parts.values()) + model.intercept_[-1] == pytest.approx(score)


def test_explanations_speak_for_the_rare_class_wherever_it_sorts():
    X, y = text()
    by_number, by_name = (MomentClassifier().fit(X, each) for each in (y, np.where(y, "a", "b")))
    assert by_name.top_features() == by_name.top_features(label="a") == by_number.top_features()
    assert by_name.top_features(label="b") == by_number.top_features(label=0)


def test_explanations_use_names_from_any_source():
    (X, y), names = table(width=3, distance=6.0), ["x", "y", "z"]
    frame, plain = pd.DataFrame(X, columns=names), MomentClassifier().fit(X, y)
    expected = [(names[j], value) for j, value in plain.explain(X[0])]
    background = Background.from_data(X[y == 0], feature_names=names)
    for explanation in (
        plain.explain(X[0].tolist(), feature_names=names),
        plain.explain(sparse.csr_array(X)[0], feature_names=names),
        MomentClassifier().fit(frame, y).explain(frame.iloc[0]),
        MomentClassifier(background=background).fit(X, y).explain(X[:1]),
    ):
        assert dict(explanation) == pytest.approx(dict(expected))


def test_explanations_of_wide_data_give_its_own_columns():
    X, y = text(250, 2000)
    wide, ids = widened(X, 2**20)
    plain, model = (MomentClassifier(**TIGHT).fit(rows, y) for rows in (X, wide))
    assert [j for j, _ in model.top_features()] == [ids[j] for j, _ in plain.top_features()]


def test_bad_requests_for_explanations_are_refused():
    X, y = topics()
    model = MomentClassifier().fit(X, y)
    with pytest.raises(ValueError, match="label must be one of 0, 1, 2, 3"):
        model.top_features()
    with pytest.raises(ValueError, match="300 feature_names"):
        model.top_features(label=0, feature_names=["a"])
    with pytest.raises(ValueError, match="one row"):
        model.explain(X, label=0)
    with pytest.raises(ValueError, match="k must be"):
        model.predict_top_k(X, 0)
