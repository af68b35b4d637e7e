"""Dask arrays and `--scheduler` on a real cluster of processes, against the work in memory."""

import gzip
import os
import pickle
import subprocess
import sys
from itertools import pairwise
from operator import iadd

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import dump_svmlight_file
from sklearn.metrics import roc_auc_score

import fastmoc
from fastmoc import Background, MomentClassifier
from fastmoc.cli.commands import fastmoc as command
from fastmoc.cli.console import run
from tests.builders import text

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")

pytestmark = [
    pytest.mark.filterwarnings("ignore:.*(reduced hull|large graph)"),
]

# Uneven blocks, an empty one, one of a single row, and three without positives.
CUTS = [0, 1, 1, 1500, 2000, 4000, 7000, 9000]


@pytest.fixture
def client(cluster):
    with cluster.get_client() as client:
        yield client


def blocked(X, known=True, load=lambda block: block):
    parts = [
        da.from_delayed(
            dask.delayed(load)(X[a:b]), (b - a if known else np.nan, *X.shape[1:]), meta=X[:0]
        )
        for a, b in pairwise(CUTS)
    ]
    return da.concatenate(parts)


FORMS = {
    "csr_array": blocked,
    "csr_matrix of unknown sizes": lambda X: blocked(sparse.csr_matrix(X), known=False),
    "column chunks": lambda X: da.from_array(X, (4000, 300), asarray=False),
    "dense column chunks": lambda X: FORMS["column chunks"](X).map_blocks(
        lambda block: block.toarray(), meta=np.zeros((0, 0))
    ),
    "persisted": lambda X: blocked(X).persist(),
}


def assert_same_model(model, expected, X):
    assert_array_equal(model.classes_, expected.classes_)
    assert_allclose(model.background_.mean, expected.background_.mean, rtol=1e-9)
    assert_allclose(model.background_.variance, expected.background_.variance, rtol=1e-9)
    assert_allclose(model.decision_function(X), expected.decision_function(X), atol=1e-4)


def test_y_may_be_a_column_of_a_sparse_array(corpus):
    X, Y = corpus
    model = MomentClassifier().fit(blocked(X), sparse.csr_array(Y)[:, 0])
    assert_same_model(model, MomentClassifier().fit(X, Y[:, 0]), X)


@pytest.mark.parametrize("form", FORMS)
def test_fit_and_scores_equal_those_in_memory(client, corpus, form):
    X, y = corpus[0], corpus[1][:, 0]
    lazy = FORMS[form](X)
    model = MomentClassifier().fit(lazy, y)
    assert_same_model(model, MomentClassifier().fit(X, y), X)
    assert_allclose(model.decision_function(lazy).compute(), model.decision_function(X))


@pytest.mark.parametrize("kind", ["strings", "indicator", "sparse indicator"])
def test_labels_and_weights_may_be_chunked_in_any_way(client, corpus, kind):
    X, Y = corpus
    y = {"strings": np.where(Y[:, 0], "a", "b"), "indicator": Y}.get(kind, sparse.csr_array(Y))
    weights = np.random.default_rng(0).integers(0, 3, 9000).astype(float)
    lazy_y = da.from_array(y, (2500, 2)[: y.ndim], asarray=False)
    model = MomentClassifier().fit(blocked(X), lazy_y, blocked(weights, known=False))
    assert_same_model(model, MomentClassifier().fit(X, y, weights), X)


def test_background_equals_that_in_memory(client, corpus):
    X, weights = corpus[0], np.arange(9000) % 3
    whole, background = (Background.from_data(x, sample_weight=weights) for x in (X, blocked(X)))
    assert_allclose(background.mean, whole.mean, rtol=1e-9)
    assert_allclose(background.variance, whole.variance, rtol=1e-9)
    # The factors are found in float32, so what they leave errs by a share of the whole variance.
    assert_allclose(background.diag / whole.variance, whole.diag / whole.variance, atol=2e-5)
    assert (background.sample != whole.sample).nnz == 0


def test_scoring_is_lazy_and_keeps_the_model_as_it_was(client, corpus, tmp_path):
    X, Y = corpus
    model = MomentClassifier().fit(X, sparse.csr_array(Y))
    lazy = blocked(X, load=lambda block: (tmp_path / "read").touch() or block)
    results = [model.predict(lazy), model.predict_proba(lazy), *model.predict_top_k(lazy, 2)]
    expected = [model.predict(X), model.predict_proba(X), *model.predict_top_k(X, 2)]
    model.set_threshold(0.01)
    assert not (tmp_path / "read").exists()
    assert [each.shape for each in results] == [each.shape for each in expected]
    found = dask.compute(*results)
    assert (found[0] != expected[0]).nnz == 0
    for one, other in zip(found[1:], expected[1:], strict=True):
        assert_allclose(one, other)


def test_a_worker_killed_in_mid_pass(client, corpus, tmp_path):
    X, y = corpus[0], corpus[1][:, 0]
    test_process = os.getpid()

    def load(block):
        # The census reads this block first, and the pass for the moments second.
        if block.shape[0] == 3000 and os.getpid() != test_process:
            with open(tmp_path / "readers", "a") as file:
                print(os.getpid(), file=file)
            if len((tmp_path / "readers").read_text().split()) == 2:
                os._exit(1)
        return block

    model = MomentClassifier().fit(blocked(X, load=load), y)
    readers = (tmp_path / "readers").read_text().split()
    assert readers[2] != readers[1]
    assert_same_model(model, MomentClassifier().fit(X, y), X)


def test_a_new_process_without_a_client():
    script = """
import dask.array as da
import dask.dataframe as dd
import pandas as pd, fastmoc, scipy.sparse
X = da.from_array(scipy.sparse.eye_array(4, format="csr"), (3, 4), asarray=False)
print(fastmoc.Background.from_data(X, 0).mean.tolist())
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.strip() == "[0.25, 0.25, 0.25, 0.25]", done.stderr


def test_merges_leave_their_inputs_for_a_second_run():
    from fastmoc.data.dask import _merge

    first, second = np.ones(2), np.ones(2)
    assert [_merge(iadd, first, second).sum() for _ in range(2)] == [4, 4]


def test_arrays_reach_the_workers_aligned():
    from fastmoc.data.dask import _SharedFunction

    panels = [np.full((n, 16), n, np.float32) for n in range(1, 9)]
    received = pickle.loads(pickle.dumps(_SharedFunction(lambda: panels))).function()
    assert [panel.ctypes.data % 64 for panel in received] == [0] * 8
    assert_array_equal(np.vstack(received), np.vstack(panels))


def test_bad_arrays(corpus):
    X, y = corpus[0], corpus[1][:, 0]
    lying = da.from_delayed(dask.delayed(X), (5, 700), meta=X[:0])
    for lazy, labels, message in [
        (blocked(X), y[1:], "X has 9000 rows and y has 8999"),
        (blocked(X * np.nan), y, r"block of X at row \d+ contains NaN"),
        (lying, y[:5], "declares"),
        (da.ones(5), y[:5], "2-D"),
        (da.ones((0, 5)), y[:0], "0 sample"),
    ]:
        with pytest.raises(ValueError, match=message):
            MomentClassifier().fit(lazy, labels)
    with pytest.raises(ValueError, match="5 features"):
        MomentClassifier().fit(X, y).predict(da.ones((3, 5)))


@pytest.mark.parametrize("name", ["MomentClassifierCV", "KernelMomentClassifier", "EvidenceSVC"])
def test_other_estimators_refuse_dask(name):
    with pytest.raises(ValueError, match="compute"):
        getattr(fastmoc, name)().fit(da.eye(12), np.arange(12) % 2)


@pytest.mark.parametrize("kind", ["binary", "header"])
def test_the_command_on_a_scheduler(cluster, corpus, tmp_path, monkeypatch, kind):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("fastmoc.cli.svmlight.BYTES_PER_SPAN", 400_001)
    X, Y = sparse.csr_matrix(corpus[0][1500:4000].toarray()), corpus[1][1500:4000].astype(int)
    dump_svmlight_file(X, Y if kind == "header" else Y[:, 0], "a", multilabel=kind == "header")
    text = b"# A comment\n2500 700 3\n" * (kind == "header") + (tmp_path / "a").read_bytes()
    (tmp_path / "a").write_bytes(text.replace(b"\n", b"\r\n"))
    (tmp_path / "b.gz").write_bytes(gzip.compress(b"1 3:1 900:2\n"))
    remote = ["--scheduler", cluster.scheduler_address]
    for name, extra in [("here", []), ("there", remote)]:
        assert run(command, ["train", "a", name, *extra]) == 0
        assert run(command, ["background", "a", "b.gz", f"{name}.bg", *extra]) == 0
    assert_same_model(fastmoc.load("there"), fastmoc.load("here"), X)
    there, here = fastmoc.load("there.bg"), fastmoc.load("here.bg")
    assert (there.n_samples, there.n_features, there.index_base) == (2501, 901, 0)
    assert_allclose(there.variance, here.variance, rtol=1e-9)


def test_a_workers_error_names_the_line(cluster, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("fastmoc.cli.svmlight.BYTES_PER_SPAN", 4)
    (tmp_path / "a").write_text("1 1:1\n-1 2:x\n")
    paths = [str(tmp_path / name) for name in ("a", "model")]
    assert run(command, ["train", *paths, "--scheduler", cluster.scheduler_address]) == 1
    assert f"fastmoc: error: {paths[0]}, line 2" in capsys.readouterr().err


@pytest.mark.parametrize("how", ["merge", "sort", "shuffle"])
def test_a_frame_whose_order_is_not_fixed_must_be_persisted(how):
    dd = pytest.importorskip("dask.dataframe")
    values = np.random.default_rng(0).normal(size=(600, 2))
    table = pd.DataFrame(values, columns=["a", "b"]).assign(id=range(600), y=values[:, 0] > 1)
    frame = dd.from_pandas(table, npartitions=4)
    frame = {
        "merge": lambda: frame.drop(columns="y").merge(frame[["id", "y"]], on="id"),
        "sort": lambda: frame.sort_values("b"),
        "shuffle": lambda: frame.shuffle("id"),
    }[how]()
    with pytest.raises(ValueError, match=r"frame\.persist\(\)"):
        MomentClassifier().fit(frame[["a", "b"]].to_dask_array(), frame.y.to_dask_array())
    assert Background.from_data(frame[["a", "b"]].to_dask_array()).n_samples == 600
    fitted = MomentClassifier().fit(values, table.y)
    for score in fitted.predict, fitted.predict_proba, fitted.decision_function:
        with pytest.raises(ValueError, match=r"their scores.*frame\.persist\(\)"):
            score(frame[["a", "b"]].to_dask_array())
    frame = frame.persist()
    model = MomentClassifier().fit(frame[["a", "b"]].to_dask_array(), frame.y.to_dask_array())
    assert model.score(values, table.y) > 0.95
    scores = model.decision_function(frame[["a", "b"]].to_dask_array()).compute()
    assert_allclose(scores, model.decision_function(frame[["a", "b"]].compute().to_numpy()))


def test_masked_labels_are_refused():
    X, y = np.eye(6), np.ma.array([0, 0, 0, 0, 1, 1], mask=[1, 0, 0, 0, 0, 0])
    for labels in y, da.from_array(y, 3, asarray=False):
        with pytest.raises(ValueError, match="masked"):
            MomentClassifier().fit(da.from_array(X, 3), labels)


@pytest.mark.parametrize("kind", [MomentClassifier, fastmoc.RareSVC])
@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_weights_of_any_spread_work_across_blocks(kind, step):
    X, y = text(9000, share=0.3)
    weights = 100 * np.exp(-np.arange(9000) / 10)[::step]
    model = kind().fit(blocked(X), y, weights)
    assert roc_auc_score(y, model.decision_function(X)) > 0.75
