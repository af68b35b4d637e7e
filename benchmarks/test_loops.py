"""The compiled loops, one by one: `pytest benchmarks/test_loops.py`.

Each group has SciPy's nearest operation beside ours, on the same synthetic rows.
"""

import numpy as np
import pytest

from fastmoc import Background, MomentClassifier
from fastmoc.compiled import products
from fastmoc.data.checks import as_rows
from fastmoc.datasets import make_corpus


@pytest.fixture(scope="module", params=[14, 78], ids="{} words a row".format)
def corpus(request):
    return make_corpus(50_000, words_per_row=request.param)


@pytest.fixture(scope="module")
def X(corpus):
    return corpus[0]


@pytest.fixture(scope="module")
def rows(X):
    return as_rows(X)


@pytest.fixture(scope="module")
def panel(X):
    panel = products.new_panel(X.shape[1], np.float32)
    panel[:] = np.random.default_rng(0).normal(size=panel.shape)
    return panel


def measure(benchmark, group, X, function, *arguments):
    benchmark.group = f"{group}, {X.nnz / X.shape[0]:.0f} non-zeros a row"
    function(*arguments)  # Compiles.
    return benchmark(function, *arguments)


def test_scipy_vector_product(benchmark, X):
    product = measure(benchmark, "one pass", X, X.dot, np.ones(X.shape[1]))
    np.testing.assert_allclose(product, X.sum(axis=1).A1)


def test_multiply_vector(benchmark, X, rows):
    vector = np.random.default_rng(0).random(X.shape[1])
    np.testing.assert_allclose(measure(benchmark, "one pass", X, rows.times, vector), X @ vector)


def test_as_rows(benchmark, X):
    assert measure(benchmark, "one pass", X, as_rows, X).nnz == X.nnz


def test_power_sums(benchmark, X, rows):
    sums = measure(benchmark, "one pass", X, rows.power_sums, np.ones(X.shape[0]), 1.0)
    np.testing.assert_allclose(sums.first, X.sum(axis=0).A1)


def test_fingerprint(benchmark, X, rows):
    identities, _ = measure(benchmark, "one pass", X, rows.fingerprints)
    assert len(np.unique(identities)) > 0.99 * X.shape[0]


def test_scipy_two_products(benchmark, X, panel):
    single = X.astype(np.float32)
    out = measure(benchmark, "panel", X, lambda: single.T @ (single @ panel))
    assert out.shape == panel.shape


def test_sweep(benchmark, X, rows, panel):
    weights, start = np.ones(X.shape[0]), products.new_panel(1, np.float32)

    def sweep():
        out = products.new_panel(len(panel) + 1, np.float32)
        products.sweep(*rows.arrays, weights, 1.0, panel, start, out)
        return out[:-1]

    expected = X.T @ (X @ panel)
    out = measure(benchmark, "panel", X, sweep)
    np.testing.assert_allclose(out, expected, atol=1e-4 * abs(expected).max())


def test_multiply_panel(benchmark, X, rows, panel):
    single, panel = panel, products.new_panel(len(panel), np.float64)
    panel[:] = single
    start, out = products.new_panel(1, np.float64), np.empty((X.shape[0], panel.shape[1]))
    measure(benchmark, "panel", X, rows.times_panel, panel, start, out)
    np.testing.assert_allclose(out, X @ panel, atol=1e-4)


@pytest.mark.parametrize("form", [{}, {"C": 1e-3}, {"n_nonzero": 100}], ids=str)
def test_descent(benchmark, corpus, form):
    """The solver's loops share much state, so they are timed through a new label."""
    X, y = corpus
    model = MomentClassifier(background=Background.from_data(X).without_sample(), **form)
    assert measure(benchmark, "solve", X, model.fit, X[y == 1]).dual_gap_ <= model.tol
