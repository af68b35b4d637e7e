"""No column swamps the ridge, whatever its unit."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.metrics import average_precision_score

from fastmoc import Background, KernelMomentClassifier, MomentClassifier, RareSVC, Review
from tests.builders import LINEAR, assert_same, ridge_shape, table, text

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize(
    "kind", [RareSVC, MomentClassifier, partial(KernelMomentClassifier, n_landmarks=600, tol=1e-7)]
)
@pytest.mark.parametrize("width", [3, 30, 50])
def test_a_table_scores_alike_in_any_units(kind, width):
    X, y = table(600, width, 60)
    units = 10.0 ** np.random.default_rng(0).integers(-6, 7, width)
    plain, model = (kind(threshold="margin").fit(rows, y) for rows in (X, X * units))
    assert_same(model.decision_function(X * units), plain.decision_function(X), 1e-3)


def test_a_review_ranks_alike_in_any_units():
    X, y = table(600, 6, 60)
    orders = []
    for rows in (X, X * [1, 1, 1e4, 1, 1e-3, 1]):
        review = Review(rows)
        review.record(np.arange(50, 80), y[50:80])
        orders.append(review.next(20).tolist())
    assert orders[0] == orders[1]


def with_length(X, y):
    return sparse.hstack([X, np.random.default_rng(0).poisson(500, (len(y), 1))], "csr")


def with_wild_cell(row):
    def change(X, y):
        X = X.tolil()
        X[row(y), 17] = 9999.0
        return X.tocsr()

    return change


@LINEAR
@pytest.mark.parametrize(
    "change",
    [with_length, with_wild_cell(np.argmin), with_wild_cell(np.argmax)],
    ids=["raw count", "wild negative", "wild positive"],
)
def test_text_ranks_as_well_beside_a_large_value(kind, change):
    X, y = text(6000, 1500, share=0.05, signal=0.12)

    def precision(rows):
        scores = kind().fit(rows[:3000], y[:3000]).decision_function(rows[3000:])
        return average_precision_score(y[3000:], scores)

    assert precision(change(X, y)) > precision(X) - 0.015


@given(seed=st.integers(0, 1000), width=st.integers(1, 200), spread=st.floats(0, 4))
def test_the_ridge_is_that_of_the_capped_variances(seed, width, spread):
    rng = np.random.default_rng(seed)
    variance = rng.lognormal(0, spread, width)
    background = Background(np.zeros(width), variance, np.zeros((width, 0)), 100)
    # One positive has the closed form w = S⁻¹z / z'S⁻¹z.
    direction = 1 / (variance + 15 * ridge_shape(background) / 100)
    model = MomentClassifier(background=background).fit(np.ones((1, width)))
    assert_same(model.coef_[0], direction / direction.sum(), 1e-6)


def test_merged_backgrounds_do_not_depend_on_units():
    X, units = table(600, 30)[0], np.logspace(-4, 4, 30)
    plain, scaled = (
        Background.from_data(rows[:300], 30).merge(Background.from_data(rows[300:], 4))
        for rows in (X, X * units)
    )
    assert_same(scaled.diag / units**2, plain.diag, 1e-6)


@LINEAR
def test_columns_of_uneven_scale_give_a_good_model_and_no_warning(kind):
    X, y = text(2000)
    assert kind().fit((X > 0) * 1.0, y).score((X > 0) * 1.0, y) > 0.95
    X, y = table(5000, distance=6.0)
    assert kind().fit(X * np.linspace(1, 5, 8), y).score(X * np.linspace(1, 5, 8), y) > 0.99
    assert kind(ridge=0.01, C=1.0).fit(X * np.r_[30, np.ones(7)], y).coef_.all()
