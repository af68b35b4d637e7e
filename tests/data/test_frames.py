"""pandas, Polars and Arrow give the model of the same array, and their names are checked."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from fastmoc import (
    Background,
    EvidenceSVC,
    KernelMomentClassifier,
    MomentClassifier,
    MomentClassifierCV,
)
from fastmoc.data.checks import as_rows, column_names
from fastmoc.data.matrix import CsrRows
from tests.builders import assert_same, table

X, y = table(120, 3, 20)
COLUMNS = dict(zip("abc", X.T, strict=True))
REORDERED = dict(reversed(COLUMNS.items()))


@pytest.fixture(params=[pd.DataFrame, pl.DataFrame, pa.table, pa.record_batch])
def frame(request):
    return request.param


@pytest.mark.filterwarnings("error:.*feature names")
@pytest.mark.parametrize(
    "make",
    [
        MomentClassifier,
        lambda: MomentClassifierCV(cv=2),
        lambda: KernelMomentClassifier(n_landmarks=20),
        lambda: EvidenceSVC(C=1.0, gamma=0.1),
    ],
)
def test_a_frame_gives_the_model_of_its_array(frame, make):
    model = make().fit(frame(COLUMNS), y)
    assert model.feature_names_in_.tolist() == list("abc")
    assert_same(model.decision_function(frame(COLUMNS)), make().fit(X, y).decision_function(X))
    with pytest.raises(ValueError, match="feature names"):
        model.predict(frame(REORDERED))


def test_blocks_keep_their_names(frame):
    whole = frame(COLUMNS)
    background = Background.from_blocks([X[:10], whole[10:50], whole[50:50], whole[50:]])
    assert background.feature_names.tolist() == list("abc")
    assert_same(background.variance, X.var(axis=0))
    with pytest.raises(ValueError, match=r"Block 2 .* column 0 is 'c', not 'a'"):
        Background.from_blocks([whole, X, frame(REORDERED)])


@pytest.mark.filterwarnings("ignore:X has feature names")
def test_names_are_checked_wherever_rows_come_in(frame):
    right, wrong = frame(COLUMNS), frame(REORDERED)
    named, unnamed = Background.from_data(right), Background.from_data(X)
    fitted = MomentClassifier(background=unnamed).fit(right, y)
    for door in [
        lambda: named.merge(Background.from_data(wrong)),
        lambda: MomentClassifier(background=named).fit(wrong[:20]),
        lambda: MomentClassifier(background=named).fit(X[:20]).predict(wrong),
        lambda: MomentClassifier().fit(right, y, false_alarms=wrong),
        lambda: MomentClassifier(background=unnamed).fit(right, y, false_alarms=wrong),
        lambda: fitted.add_label(wrong[:20]),
        lambda: fitted.add_label(right[:20], false_alarms=wrong),
        lambda: fitted.explain(wrong[:1]),
    ]:
        with pytest.raises(ValueError, match="feature names"):
            door()


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([1.0, np.nan], "NaN or infinity in column 'odd'. Impute"),
        ([1, None], "NaN or infinity in column 'odd'. Impute"),
        ([True, None], "NaN or infinity in column 'odd'. Impute"),
        (["red", "blue"], "not real numbers in column 'odd'. Drop"),
        (np.array(["2020-01-01", "2021-01-01"], "M8[ms]"), "not real numbers in column 'odd'"),
    ],
)
def test_the_column_at_fault_is_named(frame, values, message):
    with pytest.raises(ValueError, match=message):
        Background.from_data(frame({"fine": [0.5, 1.5], "odd": values}))


def test_mixed_types_are_read_as_numbers(frame):
    mixed = frame({"a": [0.5, 1.5], "b": [True, False], "c": [2**24 + 1, 3]})
    assert as_rows(mixed).data.tolist() == [[0.5, 1, 2**24 + 1], [1.5, 0, 3]]


def test_labels_may_be_a_frame(frame):
    labels = frame({"first": y, "last": y[::-1]})
    assert column_names(labels).tolist() == ["first", "last"]
    expected = MomentClassifier().fit(X, np.column_stack([y, y[::-1]]))
    assert_same(MomentClassifier().fit(X, labels).coef_, expected.coef_)


def test_the_types_of_pandas():
    values = np.array([[0.0, 2.0], [3.0, 0.0]])
    assert isinstance(as_rows(pd.DataFrame(values).astype(pd.SparseDtype(float, 0))), CsrRows)
    for dtype in ["Int64", "double[pyarrow]", "category", object, pd.SparseDtype(float, 2.0)]:
        assert_same(as_rows(pd.DataFrame(values).astype(dtype)).to_matrix(), values)
    for dtype in ["Int64", object]:
        with pytest.raises(ValueError, match="NaN or infinity in column 'a'"):
            as_rows(pd.DataFrame({"a": [1, pd.NA]}, dtype=dtype))


def test_a_lazy_frame_is_refused():
    with pytest.raises(ValueError, match="collect"):
        MomentClassifier().fit(pl.LazyFrame(COLUMNS), y)


def test_contributions_come_as_the_same_kind_of_frame(frame):
    rows = frame(COLUMNS)
    model = MomentClassifier().fit(rows, y)
    parts = model.contributions(rows)
    assert type(parts) is (pa.Table if frame is pa.record_batch else type(rows))
    assert column_names(parts).tolist() == list("abc")
    assert_same(as_rows(parts).to_matrix(), X * model.coef_)


def test_contributions_of_a_sparse_frame_stay_sparse_and_keep_its_index():
    cells = X * (X > 1)
    rows = pd.DataFrame(cells, np.arange(len(X))[::-1]).astype(pd.SparseDtype(float, 0.0))
    model = MomentClassifier().fit(rows, y)
    parts = model.contributions(rows)
    assert parts.index.equals(rows.index)
    assert parts.sparse.density == rows.sparse.density
    assert_same(parts.to_numpy(), cells * model.coef_)
