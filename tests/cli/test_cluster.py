"""RareSVC on a cluster is the model of the fit in memory."""

import pytest
from numpy.testing import assert_allclose

from fastmoc import load


@pytest.fixture(scope="module")
def scheduler():
    """A worker thread, reached over loopback."""
    distributed = pytest.importorskip("distributed")
    with distributed.LocalCluster(
        n_workers=1,
        threads_per_worker=1,
        processes=False,
        protocol="tcp",
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    ) as cluster:
        yield cluster.scheduler_address


@pytest.mark.parametrize("line", ["binary --search", "multilabel --tol 1e-6"])
def test_svc_on_a_scheduler(cli, data, scheduler, monkeypatch, line):
    monkeypatch.setattr("fastmoc.cli.svmlight.BYTES_PER_SPAN", 2000)
    cli(f"train {line} here --model svc")
    cli(f"train {line} there --model svc --scheduler {scheduler}")
    scores = [load(name).decision_function(data.X) for name in ("here", "there")]
    assert_allclose(*scores, atol=1e-5)


@pytest.mark.parametrize("is_kept_whole", [True, False])
def test_a_scheduler_spreads_the_labels(cli, data, cluster, monkeypatch, is_kept_whole):
    distributed = pytest.importorskip("distributed")
    if not is_kept_whole:
        monkeypatch.setattr("fastmoc.prepare.streams.SAMPLE_ROWS", 32)
        monkeypatch.setattr("fastmoc.training.workers.LABELS_PER_STREAM_PASS", 2)
    cli("train multilabel here --tol 1e-6 --stream")
    with distributed.Client(cluster), distributed.get_task_stream() as stream:
        cli(f"train multilabel there --tol 1e-6 --scheduler {cluster.scheduler_address}")
    assert sum("batch" in str(task["key"]) for task in stream.data) == 2
    scores = [load(name).decision_function(data.X) for name in ("here", "there")]
    assert_allclose(*scores, atol=1e-3)
