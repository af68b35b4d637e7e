"""Every way of storing a matrix gives one model, and bad input an error that says why."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.exceptions import NotFittedError

from fastmoc import Background, MomentClassifier, RareSVC, centered_svd
from tests.builders import (
    LINEAR,
    TIGHT,
    assert_same,
    corpus,
    dense,
    frozen,
    models,
    table,
    text,
    widened,
)


def with_long_indices(X):
    X = sparse.csr_array(X, copy=True)
    X.indices, X.indptr = X.indices.astype(np.int64), X.indptr.astype(np.int64)
    return X


def unsorted(X):
    order = np.lexsort((-X.indices, X.tocoo().row))
    return frozen(sparse.csr_array((X.data[order], X.indices[order], X.indptr), X.shape))


def with_repeated_entries(X):
    X = unsorted(X)
    return frozen(
        sparse.csr_array((X.data.repeat(2) / 2, X.indices.repeat(2), X.indptr * 2), X.shape)
    )


def with_stored_zeros(X):
    full = sparse.csr_array(np.ones(X.shape))
    full.data = X.toarray().ravel()
    return full


def with_spare_capacity(X):
    X = X.copy()
    X.data, X.indices = np.r_[X.data, np.nan], np.r_[X.indices, np.int32(-1)]
    return X


STORES = {
    "int64 indices": with_long_indices,
    "unsorted": unsorted,
    "repeated entries": with_repeated_entries,
    "stored zeros": with_stored_zeros,
    "spare capacity": with_spare_capacity,
    "csc": sparse.csc_array,
    "coo": sparse.coo_matrix,
    "lil": sparse.lil_array,
    "bsr": lambda X: sparse.bsr_array(X, blocksize=(2, 2)),
    "dense": lambda X: frozen(X.toarray()),
    "fortran": lambda X: X.toarray(order="F"),
    "strided": lambda X: X.toarray().repeat(2, axis=1)[:, ::2],
    "big-endian": lambda X: X.toarray().astype(">f8"),
    "lists": lambda X: X.toarray().tolist(),
}


@pytest.mark.parametrize("store", STORES)
@pytest.mark.parametrize(("kind", "params"), models([{}, {"hard_negatives": 2}], {}))
def test_storage_does_not_change_the_model(kind, store, params):
    X, y = text(400, 200, signal=0.1)
    plain, stored = kind(**params, **TIGHT).fit(X, y), STORES[store](X)
    model = kind(**params, **TIGHT).fit(stored, y)
    assert_same(model.coef_, plain.coef_, 1e-4)
    assert_same(model.decision_function(stored), plain.decision_function(X), 1e-4)


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int64, np.float32, np.longdouble])
@pytest.mark.parametrize("store", [sparse.csr_array, dense])
@LINEAR
def test_any_real_type_gives_the_same_model(kind, dtype, store):
    X, y = text(400, 200)
    plain = kind(**TIGHT).fit((X > 0).astype(float), y)
    model = kind(**TIGHT).fit(store((X > 0).astype(dtype)), y)
    assert_same(model.coef_, plain.coef_, 1e-4)


@pytest.mark.parametrize("store", [unsorted, with_repeated_entries])
@pytest.mark.parametrize("n_rows", [400, 20_000])
def test_read_only_single_precision_input_is_left_as_it_was(store, n_rows):
    X, y = text(n_rows, 200)
    stored = store(X.astype(np.float32))
    before = stored.data.copy(), stored.indices.copy()
    model = MomentClassifier(n_jobs=2).fit(stored, y, frozen(np.ones(n_rows)))
    assert_same(model.background_.variance, X[y == 0].toarray().var(axis=0), 1e-6)
    assert_same(model.decision_function(stored), model.decision_function(X), 1e-6)
    np.testing.assert_array_equal(stored.data, before[0])
    np.testing.assert_array_equal(stored.indices, before[1])


def test_a_model_keeps_no_view_of_the_callers_arrays():
    X, y = table(distance=6.0)
    rows, weights, moments = X.copy(), np.ones(len(y)), [np.zeros(8), np.ones(8), np.ones((8, 1))]
    built, given = Background.from_data(rows, sample_weight=weights), Background(*moments, 10)
    model = MomentClassifier().fit(rows, y, weights)
    for array in (rows, weights, *moments):
        array[:] = np.nan
    assert model.l1_max_ == MomentClassifier().fit(X, y).l1_max_
    assert_same(built.sample, X, 0)
    assert np.isfinite(MomentClassifier(background=built).fit(X[y == 1]).intercept_)
    assert_same(given.diag, np.ones(8), 0)


@pytest.mark.parametrize(
    ("kind", "params"), models([{}, {"l1": 0.005}, {"n_nonzero": 8}, {"hard_negatives": 2}], {})
)
def test_empty_columns_change_nothing(kind, params):
    X, y = text(250, 2000)
    wide, ids = widened(X, 2**20)
    plain, model = (kind(**params, **TIGHT).fit(rows, y) for rows in (X, wide))
    assert_same(model.coef_[:, ids], plain.coef_, 1e-4)
    assert np.count_nonzero(model.coef_) == np.count_nonzero(plain.coef_)
    unseen = text(250, 2000, seed=1)[0]
    scores = model.decision_function(widened(unseen, 2**20)[0])
    assert_same(scores, plain.decision_function(unseen), 1e-4)


@pytest.mark.parametrize("width", [2**24, 2**31 - 1])
def test_memory_follows_the_used_columns(width):
    def use_everything(X, Y):
        centered_svd(X, 5)
        MomentClassifier(background=Background.from_data(X[:200])).fit(X[Y[:, 0] == 1]).predict(X)
        for y, model in [
            (Y[:, 0], MomentClassifier(l1=0.005)),
            (Y, MomentClassifier(n_nonzero=9)),
            (Y, MomentClassifier(hard_negatives=1)),
            (Y, RareSVC(C="cv")),
        ]:
            model.fit(X, y).add_label(X[Y[:, 1] == 1])
            model.predict(X), model.predict_proba(X), model.predict_top_k(X), model.intercept_
            model.top_features(label=1), model.explain(X[[0]], label=1)

    X, Y = corpus(300, 2000, 2)
    wide = widened(X, width)[0]
    use_everything(widened(X, 2**24)[0], Y)  # Compiling allocates too.
    tracemalloc.start()
    try:
        use_everything(wide, Y)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 2**26


def doors():
    X, y = text(100, 40)
    fitted, background = MomentClassifier().fit(X, y), Background.from_data(X)
    return [
        lambda bad: MomentClassifier().fit(bad, y),
        lambda bad: RareSVC().fit(bad, y),
        lambda bad: RareSVC(background=background).fit(bad, y),
        lambda bad: MomentClassifier().fit(X, y, false_alarms=bad),
        MomentClassifier(background=background).fit,
        fitted.predict,
        fitted.predict_top_k,
        fitted.add_label,
        Background.from_data,
        lambda bad: centered_svd(bad, 2),
    ]


@pytest.mark.parametrize("store", [sparse.csr_array, sparse.csc_array, np.asarray])
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_values_that_are_not_finite_are_refused(store, value):
    X = text(100, 40)[0].toarray()
    X[-1, -1] = value
    for door in doors():
        with pytest.raises(ValueError, match=r"NaN|infinity"):
            door(store(X))


@pytest.mark.parametrize("store", [sparse.csr_array, with_long_indices, sparse.csc_array])
@pytest.mark.parametrize(
    ("array", "position", "value"),
    [
        ("indices", 5, 100),
        ("indices", -1, 2**31 - 1),
        ("indices", 0, -1),
        ("indptr", 3, 0),
        ("indptr", 0, 1),
        ("indptr", 1, -5),
        ("indptr", -1, 10**6),
    ],
)
def test_malformed_matrices_are_refused(store, array, position, value):
    X = store(text(100, 40)[0].copy())
    getattr(X, array)[position] = value
    for door in doors():
        with pytest.raises(ValueError, match="malformed sparse matrix"):
            door(X)


def test_a_long_index_does_not_wrap_into_range():
    X = with_long_indices(text(100, 40)[0])
    X.indices[0] += 2**32
    with pytest.raises(ValueError, match="malformed sparse matrix"):
        Background.from_data(X)


@pytest.mark.parametrize(
    ("y", "params", "message"),
    [
        ([0, 0, 0, 0], {}, "no positives"),
        ([1, 1, 1, 1], {}, "no negatives"),
        (["a"] * 4, {"pos_label": "b"}, "no positives"),
        (np.zeros((4, 2)), {}, "no positives"),
        (None, {}, "background="),
        ([0, 1, 0], {}, "4 rows"),
        ([0, 1, np.nan, 0], {}, "NaN"),
        (["a", None, "b", "a"], {}, "missing labels"),
        (pd.Series(["a", None, "b", "a"]), {}, "missing labels|NaN"),
        ([0.5, 1.5, 0.5, 0.5], {}, "continuous"),
        (np.full((4, 2), 2), {}, "indicator matrix of 0 and 1"),
        ([[0], [0, 1], [], [1]], {}, "MultiLabelBinarizer"),
        ([0, 1, 0, 0], {"pos_label": 2}, "not among the classes"),
        ([0, 1, 2, 0], {"pos_label": 2}, "pos_label is for two classes"),
    ],
)
@LINEAR
def test_bad_targets_are_refused(kind, y, params, message):
    with pytest.raises(ValueError, match=message):
        kind(**params).fit(np.eye(4), y)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1, 1, 1], "one a row"),
        ([1, -1, 1, 1], "negative"),
        ([1, np.nan, 1, 1], "NaN"),
        ([0, 0, 0, 0], "weights are zero"),
        ([1, 0, 1, 1], "no positives"),
        ([0, 1, 0, 0], "no negatives"),
    ],
)
@LINEAR
def test_bad_weights_are_refused(kind, weights, message):
    with pytest.raises(ValueError, match=message):
        kind().fit(np.eye(4), [0, 1, 0, 0], weights)


BAD_PARAMETERS = {
    "nu": [0, 1.1, np.nan, "half"],
    "C": [0, -1, np.nan, "auto"],
    "l1": [-1, np.inf],
    "n_nonzero": [0, 2.5],
    "ridge": [-1, np.inf],
    "rank": [-1, 1.5, None],
    "background": [np.eye(4)],
    "hard_negatives": [-1, np.eye(4)],
    "threshold": ["best", 0, 1, [0.5], np.array([0.2, 0.5])],
    "max_fpr": [0, 1, "f1", np.array([0.2, 0.5])],
    "min_recall": [0, 90],
    "prior": [0, 1],
    "tol": [-1],
    "max_iter": [0, 1.5],
    "n_jobs": [0, 1.5],
    "random_state": [-1, "seed"],
}


@pytest.mark.parametrize(
    ("name", "value"), [(name, each) for name, values in BAD_PARAMETERS.items() for each in values]
)
def test_a_bad_parameter_is_named(name, value):
    with pytest.raises(ValueError, match=rf"^{name}\b.* must be"):
        MomentClassifier(**{name: value}).fit(*table())


@LINEAR
def test_another_width_is_refused(kind):
    X, y = text(100, 40)
    with pytest.raises(ValueError, match="X has 39 features, but the background has 40"):
        kind(background=Background.from_data(X)).fit(X[:, 1:], y)
    with pytest.raises(ValueError, match="false_alarms has 39 features"):
        kind().fit(X, y, false_alarms=X[:, 1:])
    model = kind().fit(X, y)
    for method in (model.predict, model.add_label, model.explain):
        with pytest.raises(ValueError, match=r"39 features.*40"):
            method(X[:1, 1:])


def test_another_vocabulary_of_the_same_width_is_refused():
    X, y = table(width=3)
    background = Background.from_data(pd.DataFrame(X, columns=list("abc")))
    with pytest.raises(ValueError, match="column 1 is 'c', not 'b'"):
        MomentClassifier(background=background).fit(pd.DataFrame(X, columns=list("acb")), y)


@pytest.mark.parametrize("change", [{"C": np.inf}, {"min_recall": 0.5, "max_fpr": 0.5}])
def test_a_failed_fit_leaves_the_last_model(change):
    X, y = text()
    model = MomentClassifier().fit(X, y)
    scores = model.decision_function(X)
    with pytest.raises(ValueError, match=r"infeasible|contradict"):
        model.set_params(**change).fit(*table(400, 3, 100, distance=0.0))
    assert_same(model.decision_function(X), scores, 0)


def test_nothing_works_before_fit():
    model = MomentClassifier()
    for method in (model.predict_top_k, model.add_label, model.explain):
        with pytest.raises(NotFittedError):
            method(np.eye(1))
    for method in (model.set_threshold, model.top_features):
        with pytest.raises(NotFittedError):
            method()
    assert not any(hasattr(model, name) for name in ("coef_", "l1_max_", "fpr_bound_"))
