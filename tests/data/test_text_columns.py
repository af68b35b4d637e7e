"""Text labels and groups mean the same in every kind of column."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from fastmoc import RareSVC
from fastmoc.model.history import hash_groups
from tests.builders import text

X, y = text()
FORMS = {
    "list": list,
    "unicode": np.array,
    "objects": lambda values: np.array(values, object),
    "pandas": pd.Series,
    "pandas objects": lambda values: pd.Series(values, dtype=object),
    "pandas strings": lambda values: pd.Series(values, dtype="string[python]"),
    "pandas Arrow": lambda values: pd.Series(values, dtype=pd.ArrowDtype(pa.string())),
    "categories": lambda values: pd.Series(
        pd.Categorical(values, ["unused", *sorted(set(values) - {None}, reverse=True)])
    ),
    "Polars": pl.Series,
}


@pytest.fixture(params=FORMS)
def form(request):
    return FORMS[request.param]


@pytest.mark.parametrize("names", [["other", "Élan"], ["b", "", "a", "B"]], ids=str)
def test_labels_give_the_model_of_their_numbers(form, names):
    codes = y if len(names) == 2 else np.arange(len(y)) % len(names)
    labels = [names[code] for code in codes]
    classes, numbers = np.unique(labels, return_inverse=True)
    model = RareSVC().fit(X, form(labels))
    assert model.classes_.tolist() == classes.tolist()
    np.testing.assert_array_equal(model.coef_, RareSVC().fit(X, numbers).coef_)


def test_groups_give_the_model_of_their_numbers(form):
    names = [f"{'éaZ'[row % 3]}{row % 41}" for row in range(len(y))]
    expected = RareSVC().fit(X, y, groups=3 * np.unique(names, return_inverse=True)[1])
    model = RareSVC().fit(X, y, groups=form(names))
    np.testing.assert_array_equal(model.predict_proba(X), expected.predict_proba(X))


def test_the_hashes_that_models_store_keep_their_values(form):
    assert hash_groups(form(["b", "é", "b"]), 3).tolist() == [
        3105583762311513292,
        8140590213192357389,
        3105583762311513292,
    ]
    assert hash_groups([1, 0, 1], 3).tolist() == [
        4259241206155935355,
        4246866556266386882,
        4259241206155935355,
    ]


@pytest.mark.parametrize("name", [name for name in FORMS if name != "unicode"])
@pytest.mark.parametrize("n_missing", [1, len(y) - 2])
def test_missing_text_is_refused(name, n_missing):
    values = FORMS[name](["a", "b"] + ["a"] * (len(y) - 2 - n_missing) + [None] * n_missing)
    with pytest.raises(ValueError, match=r"missing|NaN|Unknown label type"):
        RareSVC().fit(X, values)
    with pytest.raises(ValueError, match="missing values"):
        RareSVC().fit(X, y, groups=values)
