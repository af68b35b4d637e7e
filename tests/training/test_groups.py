"""A group's rows are held out together, so that rates hold on new groups."""

import numpy as np
import pytest
import sklearn
from scipy import sparse
from sklearn.model_selection import GroupKFold, cross_val_score

from fastmoc import (
    Background,
    KernelMomentClassifier,
    MomentClassifier,
    MomentClassifierCV,
    RareSVC,
    moment_path,
)
from fastmoc.prepare import streams
from tests.builders import LINEAR, assert_same, table, text

KINDS = [RareSVC, MomentClassifier, MomentClassifierCV, KernelMomentClassifier]


def customers(n_customers, n_each, seed, share=0.2, width=100):
    """Most of each column's variance belongs to the customer, and so does the label."""
    rng, groups = np.random.default_rng(seed), np.arange(n_customers).repeat(n_each)
    y = (np.arange(n_customers) < share * n_customers)[groups]
    X = 0.8 * rng.normal(size=(n_customers, width))[groups]
    X += 0.6 * rng.normal(size=X.shape)
    X[:, :4] += 1.2 * y[:, None]
    return X, y, groups


def rates(model, **keywords):
    """The mean false-positive rate at 0.05 and recall at 0.9, on new customers."""
    X_new, y_new, _ = customers(5000, 1, 99)
    found = []
    for seed in range(4):
        X, y, groups = customers(150, 12, seed)
        model.fit(X, y, groups=keywords.get("groups", groups))
        false_alarms = model.set_threshold(max_fpr=0.05).predict(X_new)[~y_new].mean()
        found.append(
            (false_alarms, model.set_threshold(min_recall=0.9).predict(X_new)[y_new].mean())
        )
    return np.mean(found, axis=0)


@pytest.mark.parametrize(
    "model",
    [
        RareSVC(),
        RareSVC(C="cv"),
        MomentClassifier(),
        MomentClassifier(hard_negatives=2),
        MomentClassifier(n_nonzero=30),
        KernelMomentClassifier(n_landmarks=100),
        KernelMomentClassifier(),
    ],
    ids=str,
)
def test_rates_hold_on_new_groups(model):
    false_alarms, hits = rates(model)
    assert 0.015 < false_alarms < 0.07
    assert hits > 0.86


def test_without_groups_the_same_rows_would_mislead():
    assert rates(RareSVC(), groups=None)[1] < 0.7


def test_a_loose_rate_holds_on_new_groups_only_with_them():
    """Most of the negatives that pass such a cut were never mined."""
    X_new, y_new, _ = customers(20_000, 1, 99)
    found = []
    for seed in range(4):
        X, y, groups = customers(100, 20, seed, share=0.1)
        fits = (RareSVC(max_fpr=0.2).fit(X, y, groups=each) for each in (groups, None))
        found.append([model.predict(X_new)[~y_new].mean() for model in fits])
    with_groups, without = np.mean(found, axis=0)
    assert 0.1 < with_groups < 0.23 < without


@LINEAR
def test_positives_alone_and_an_added_label_take_groups(kind):
    X_new, y_new, _ = customers(5000, 1, 99)
    background, recalls = Background.from_data(customers(3000, 1, 98, share=0)[0]), []
    for seed in range(4):
        X, _, groups = customers(30, 12, seed, share=1)
        model = kind(background=background, min_recall=0.9).fit(X, groups=groups)
        recalls.append(model.add_label(X, groups=groups).predict(X_new)[y_new].mean(axis=0))
    assert np.mean(recalls, axis=0).min() > 0.86


@pytest.mark.parametrize("n_groups", [1, 2, 3])
@pytest.mark.parametrize("kind", [RareSVC, MomentClassifier, KernelMomentClassifier])
def test_fewer_groups_than_folds_still_give_a_model(kind, n_groups):
    X, y = table(600, 8, 90, distance=5.0)
    model = kind().fit(X, y, groups=np.array(list("abc"))[np.arange(600) % n_groups])
    assert model.score(X, y) > 0.9


def test_a_few_large_groups_whose_rows_are_unrelated_cost_no_resolution(recwarn):
    X, y = table(6000, 8, 200)
    model = RareSVC(max_fpr=0.01).fit(X, y, groups=np.arange(6000) % 5)
    assert not recwarn
    assert 0.005 < model.predict(X)[y == 0].mean() < 0.013


def test_one_group_of_positives_cannot_resolve_a_recall():
    X, y = table(600, 8, 90)
    with pytest.warns(UserWarning, match="too few positives"):
        RareSVC(min_recall=0.9).fit(X, y, groups=np.where(y, 0, np.arange(600)))


@LINEAR
@pytest.mark.parametrize("sample_rows", [2**10, 2**18])
def test_dask_takes_groups(monkeypatch, kind, sample_rows):
    da = pytest.importorskip("dask.array")
    X, y, groups = customers(300, 12, 0, share=0.1)
    weights = np.arange(len(y)) % 7 > 0
    expected = kind().fit(X, y, weights, groups=groups)
    monkeypatch.setattr(streams, "SAMPLE_ROWS", sample_rows)
    model = kind().fit(da.from_array(X, (900, -1)), y, weights, groups=groups)
    assert_same(model.coef_, expected.coef_, 1e-4)
    assert_same(model.predict_proba(X), expected.predict_proba(X), 0.15)


def test_a_path_takes_groups():
    X, y, groups = customers(100, 8, 0, width=20)
    path = moment_path(sparse.csr_array(X), y, l1=[0.01], groups=groups, tol=1e-8)
    model = MomentClassifier(l1=0.01, tol=1e-8).fit(X, y, groups=groups)
    assert path.intercept == pytest.approx(model.intercept_, rel=1e-2)


@pytest.mark.parametrize("kind", KINDS)
def test_routed_groups_reach_the_fit_without_a_request(kind):
    X, y = text()
    groups, folds = np.arange(len(y)) // 10, GroupKFold(2)
    with sklearn.config_context(enable_metadata_routing=True):
        scores = cross_val_score(
            kind(), X, y, cv=folds, params={"groups": groups}, scoring="neg_log_loss"
        )
    train, test = next(folds.split(X, y, groups))
    model = kind().fit(X[train], y[train], groups=groups[train])
    assert scores[0] == pytest.approx(
        np.log(model.predict_proba(X[test])[range(len(test)), y[test]]).mean()
    )


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("groups", "message"),
    [
        (np.arange(299), "give one a row"),
        (np.r_[np.nan, np.arange(299)], "missing values"),
        ([None, *["a"] * 299], "missing values"),
    ],
)
def test_bad_groups_are_named(kind, groups, message):
    with pytest.raises(ValueError, match=f"groups .*{message}"):
        kind().fit(*table(), groups=groups)
