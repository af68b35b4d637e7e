"""The evidence estimators take a table as it comes."""

import numpy as np
import pytest
from scipy import sparse
from scipy.signal import lfilter
from sklearn.metrics import roc_auc_score

from fastmoc import EvidenceOneClassSVM, EvidenceSVC, load, save
from tests.builders import assert_same, text

BOTH = pytest.mark.parametrize("kind", [EvidenceSVC, EvidenceOneClassSVM])
RNG = np.random.default_rng(0)
y = RNG.random(1300) < 0.1
X = RNG.normal(size=(1300, 6)) + np.outer(y, [4, 0, 0, 0, 0, 0])


def scores(kind, X):
    """Higher is rarer. The first 300 rows are for training, and the detector sees no anomaly."""
    if kind is EvidenceSVC:
        return kind().fit(X[:300], y[:300]).decision_function(X[300:])
    return -kind().fit(X[:300][~y[:300]]).score_samples(X[300:])


def with_wild_cells():
    wild = X.copy()
    wild[np.flatnonzero(~y)[:3], 0] = -999
    return wild


SHARES = 1 / np.arange(1, 31)
TABLES = {
    "wild cells": with_wild_cells(),
    "category": np.c_[X, np.eye(30)[RNG.choice(30, len(X), p=SHARES / SHARES.sum())]],
    "constant": np.c_[X, np.full(len(X), 9.96921e36)],
    "units": X * [1e-4, 1, 1, 1e5, 1, 1],
}


@BOTH
@pytest.mark.parametrize("name", TABLES)
def test_an_untidy_table_ranks_as_the_tidy_one_does(kind, name):
    untidy, tidy = (roc_auc_score(y[300:], scores(kind, each)) for each in (TABLES[name], X))
    assert untidy > tidy - 0.02


def test_the_detector_ignores_each_columns_unit():
    assert_same(scores(EvidenceOneClassSVM, TABLES["units"]), scores(EvidenceOneClassSVM, X), 1e-4)


def test_rows_of_unit_length_are_left_as_they_are():
    assert (EvidenceOneClassSVM().fit(text(200)[0]).scale_ == 1).all()


def test_rounding_does_not_hide_the_outliers_that_were_fitted():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(600, 8))
    rows[:12] *= 4
    detector = EvidenceOneClassSVM(contamination=0.02).fit(rows)
    assert (detector.predict(rows[:12].round(4)) == -1).sum() >= 10


def test_the_false_alarm_rate_holds_on_a_series():
    rates = []
    for rng in map(np.random.default_rng, range(3)):
        series = lfilter([1], [1, -0.95], rng.normal(size=(10_000, 10)), axis=0)[200:]
        detector = EvidenceOneClassSVM(contamination=0.02).fit(series[:1500])
        rates.append(np.mean(detector.predict(series[1500:]) == -1))
    assert 0.005 < np.mean(rates) < 0.05


def test_fit_predict_flags_its_share_of_a_series():
    series = lfilter([1], [1, -0.97], np.random.default_rng(0).normal(size=(1500, 5)), axis=0)
    flagged = EvidenceOneClassSVM(contamination=0.1).fit_predict(series) == -1
    assert flagged.mean() == pytest.approx(0.1, abs=0.005)


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(("value", "change"), [(0, 1), (0, 1e-4), (0, 1e4), (230, 0.1)])
def test_a_change_in_a_constant_column_is_found_whatever_its_unit(store, value, change, tmp_path):
    X = np.c_[np.random.default_rng(0).normal(size=(700, 10)), np.full(700, value)]
    save(EvidenceOneClassSVM(contamination=0.02).fit(store(X[:400])), tmp_path / "detector")
    detector, changed = load(tmp_path / "detector"), X[400:] + change * np.eye(11)[10]
    assert (detector.predict(store(changed)) == -1).all()
    assert np.mean(detector.predict(store(X[400:].astype(np.float32))) == -1) < 0.06


def test_a_new_category_is_no_outlier_where_rare_categories_are_usual():
    rng = np.random.default_rng(0)
    X = np.c_[rng.normal(size=(1200, 5)), np.eye(2000)[rng.zipf(1.4, 1200) % 2000]]
    detector = EvidenceOneClassSVM(contamination=0.02).fit(sparse.csr_array(X[:600]))
    assert np.mean(detector.predict(sparse.csr_array(X[600:])) == -1) < 0.05
