"""Labels run apart, in threads, in processes or on a cluster, and give the same model."""

import os

import numpy as np
import pytest
from joblib import parallel_config
from numpy.testing import assert_array_equal
from sklearn.base import clone

from fastmoc import Background, MomentClassifier, RareSVC, find_label_errors
from fastmoc.training import workers
from tests.builders import corpus

X, Y = corpus(3000, 800, 9)
CLASSES = np.where(Y.any(axis=1), Y.argmax(axis=1), -1)
WEIGHTS = 1.0 + np.arange(len(Y)) % 3
JOBS = {
    "tags": (RareSVC(max_fpr=0.01, keep_rows=True), X, Y, {}),
    "classes": (RareSVC(), X, CLASSES, {"sample_weight": WEIGHTS}),
    "groups": (RareSVC(), X, Y, {"groups": np.arange(len(Y)) // 4, "false_alarms": X[:9]}),
    "search": (RareSVC(C="cv"), X, Y, {}),
    "dense": (MomentClassifier(hard_negatives=2), X[:, :60].toarray(), Y, {}),
    "background": (MomentClassifier(background=Background.from_data(X)), X[:400], Y[:400], {}),
}


def scores(job, **params):
    model, rows, y, keywords = JOBS[job]
    model = clone(model).set_params(**params).fit(rows, y, **keywords)
    return np.c_[model.decision_function(rows), model.predict_proba(rows)]


@pytest.fixture
def client(cluster):
    distributed = pytest.importorskip("distributed")
    with distributed.Client(cluster) as client, parallel_config(backend="dask"):
        yield client


@pytest.fixture
def small_shares(monkeypatch):
    monkeypatch.setattr(workers, "_LARGEST_SHARE", 2)


@pytest.mark.parametrize("job", JOBS)
@pytest.mark.parametrize("backend", ["threading", "loky"])
def test_no_result_depends_on_the_backend(job, backend):
    expected = scores(job)
    with parallel_config(backend=backend, n_jobs=2):
        assert_array_equal(scores(job), expected)


@pytest.mark.usefixtures("small_shares")
@pytest.mark.parametrize("n_jobs", [2, 3, 20])
def test_no_result_depends_on_the_shares(n_jobs):
    assert_array_equal(scores("classes", n_jobs=n_jobs), scores("classes"))


@pytest.mark.parametrize("job", JOBS)
def test_a_cluster_gives_the_same_model(job, client):
    assert_array_equal(scores(job), scores(job, n_jobs=1))


def test_what_is_watched_comes_back_from_other_processes():
    expected = find_label_errors(RareSVC(), X, Y, 20)
    with parallel_config(backend="loky", n_jobs=2):
        assert_array_equal(find_label_errors(RareSVC(), X, Y, 20)["row"], expected["row"])


@pytest.mark.usefixtures("small_shares")
def test_each_worker_is_sent_the_rows_once(client):
    def count_large_transfers(dask_worker):
        return sum(each["total"] > X.data.nbytes for each in dask_worker.transfer_incoming_log)

    before = client.run(count_large_transfers)
    with pytest.importorskip("distributed").get_task_stream() as stream:
        scores("tags")
    shares = [task for task in stream.data if "batch" in str(task["key"])]
    assert len(shares) == 6
    after = client.run(count_large_transfers)
    assert sum(after.values()) - sum(before.values()) <= len(after) - 1


@pytest.mark.usefixtures("small_shares")
def test_a_fit_outlives_the_worker_that_holds_its_rows(tmp_path):
    distributed = pytest.importorskip("distributed")
    marker = tmp_path / "lost"

    class Failure(distributed.WorkerPlugin):
        """The first worker to begin a share dies."""

        def transition(self, key, start, finish, **_):
            if finish == "executing" and "batch" in str(key):
                try:
                    marker.touch(exist_ok=False)
                except FileExistsError:
                    return
                os._exit(1)

    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        ) as cluster,
        distributed.Client(cluster) as client,
        parallel_config(backend="dask"),
    ):
        client.register_plugin(Failure())
        found = scores("tags")
    assert marker.exists()
    assert_array_equal(found, scores("tags"))


@pytest.mark.parametrize("backend", ["threading", "loky"])
def test_progress_counts_each_label_once(backend, capsys):
    with parallel_config(backend=backend, n_jobs=2):
        scores("tags", verbose=1)
    assert "9/9 " in capsys.readouterr().err.split("\r")[-1]


@pytest.mark.parametrize("backend", ["threading", "loky"])
def test_a_workers_error_reaches_the_caller(backend):
    both_sides = np.r_[np.eye(4), -np.eye(4)]
    y = np.tile(np.eye(4, dtype=int), (2, 1))
    with parallel_config(backend=backend, n_jobs=2), pytest.raises(ValueError, match="hard margin"):
        MomentClassifier(C=np.inf).fit(both_sides, y)
