"""Threads, forks, Ctrl-C and the cache of compiled code."""

import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from textwrap import dedent

import joblib
import numpy as np
import pytest

import fastmoc
from fastmoc import Background, MomentClassifier, centered_svd
from fastmoc.data.threads import count_threads
from tests.builders import assert_same, corpus, models, text

ROOT = Path(fastmoc.__file__).parents[1]
POSIX = pytest.mark.skipif(os.name != "posix", reason="needs fork and SIGINT")


def run(script, cwd=ROOT, env=None):
    command = [sys.executable, "-c", dedent(script)]
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def large():
    """Enough entries for several blocks, and so for several threads."""
    return text(60_000, 3000, share=0.005, length=50)


@pytest.mark.parametrize("n_jobs", [3, -1])
def test_threads_do_not_change_a_decomposition(n_jobs):
    X, _ = large()
    assert_same(Background.from_data(X, n_jobs=n_jobs).factors, Background.from_data(X).factors, 0)
    assert_same(centered_svd(X, 3, n_jobs=n_jobs).components, centered_svd(X, 3).components, 0)


@pytest.mark.parametrize(
    ("kind", "params"), models([{}, {"l1": 0.005}, {"hard_negatives": 2}], {}, {"C": "cv"})
)
@pytest.mark.parametrize(
    "data", [large, lambda: corpus(n_labels=5), lambda: corpus(2000, 600, 40, 0.02)]
)
def test_threads_do_not_change_a_model(kind, data, params):
    X, y = data()
    serial, threaded = (kind(**params, n_jobs=n).fit(X, y) for n in (None, 3))
    assert_same(threaded.decision_function(X), serial.decision_function(X), 0)


def test_concurrent_fits_on_one_background_equal_serial_ones():
    X, y = text(2000, 600)

    def fit(background, ridge):
        model = MomentClassifier(background=background, ridge=ridge, n_jobs=2)
        return (model.fit(X[y == 1]) if background else model.fit(X, y)).decision_function(X)

    ridges = range(1, 25)
    serial = list(map(fit, [Background.from_data(X), None] * 12, ridges))
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(fit, [Background.from_data(X), None] * 12, ridges))
    assert_same(together, serial, 0)


def test_the_seed_alone_decides_the_model():
    X, y = text(2000, 600)
    seeds = [0, 0, 1, np.random.RandomState(0), np.random.default_rng(0), None, 2**32 - 1]
    first, again, *others = (MomentClassifier(random_state=seed).fit(X, y).coef_ for seed in seeds)
    assert_same(again, first, 0)
    for other in others:
        assert 0.98 < np.corrcoef(first, other)[0, 1] < 1 - 1e-12


@POSIX
def test_a_forked_child_fits_the_same_model():
    script = """
        import os
        from fastmoc import MomentClassifier
        from tests.builders import models, corpus

        def fit():
            return MomentClassifier(n_jobs=2).fit(*corpus(n_labels=5)).coef_

        before = fit()
        if os.fork() == 0:
            os._exit(int((fit() != before).any()))
        print(os.wait()[1])
    """
    assert run(script) == "0"


@POSIX
@pytest.mark.parametrize("n_jobs", [1, 2])
def test_ctrl_c_stops_a_fit_that_would_never_end(n_jobs):
    script = f"""
        import logging, signal
        from fastmoc import MomentClassifier
        from tests.builders import models, corpus

        class Announce(logging.Handler):
            def emit(self, record):
                logging.getLogger("fastmoc").setLevel("INFO")
                print("solving", flush=True)

        signal.signal(signal.SIGINT, signal.default_int_handler)
        X, Y = corpus(4000, 300, 2, share=0.4, signal=0.0)
        MomentClassifier(C=1.0).fit(*corpus(n_labels=2))
        logging.getLogger("fastmoc").addHandler(Announce())
        logging.getLogger("fastmoc").setLevel("DEBUG")
        MomentClassifier(C=1e9, tol=0, max_iter=10**9, n_jobs={n_jobs}).fit(X, Y)
    """
    command, pipe = [sys.executable, "-c", dedent(script)], subprocess.PIPE
    with subprocess.Popen(command, cwd=ROOT, stdout=pipe, stderr=pipe, text=True) as child:
        try:
            assert "solving" in child.stdout.readline()
            child.send_signal(signal.SIGINT)
            assert "KeyboardInterrupt" in child.communicate(timeout=20)[1]
        finally:
            child.kill()


def exercise():
    X, Y = corpus(n_labels=3)
    for params in ({}, {"l1": 0.005}, {"n_nonzero": 9, "hard_negatives": 1}):
        for y in (Y, Y[:, 0]):
            MomentClassifier(**params).fit(X, y).predict_proba(X)
    centered_svd(X, 3)


def test_a_second_process_compiles_nothing():
    exercise()
    script = """
        from numba.core import event
        from tests.estimators.test_processes import exercise

        with event.install_recorder("numba:compile") as recorder:
            exercise()
        print([str(entry.data["dispatcher"]) for _, entry in recorder.buffer])
    """
    assert run(script) == "[]"


@POSIX
def test_it_runs_where_no_cache_can_be_written(tmp_path):
    # A file in place of each folder stops even root from writing there.
    package, blocked = tmp_path / "fastmoc", tmp_path / "blocked"
    shutil.copytree(ROOT / "fastmoc", package, ignore=shutil.ignore_patterns("__pycache__"))
    for path in (
        blocked,
        *(init.with_name("__pycache__") for init in package.rglob("__init__.py")),
    ):
        path.touch()
    homes = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), str(blocked))
    script = """
        import fastmoc
        from scipy import sparse

        fastmoc.MomentClassifier
        print(fastmoc.__file__, fastmoc.Background.from_data(sparse.eye(2), rank=0).mean[0])
    """
    assert run(script, tmp_path, os.environ | homes) == f"{package / '__init__.py'} 0.5"
    assert not list(tmp_path.rglob("*.nbc"))


def test_n_jobs_follows_joblibs_context():
    with joblib.parallel_config(n_jobs=3):
        assert [count_threads(n_jobs) for n_jobs in (None, 2)] == [3, 2]
    assert [count_threads(n_jobs) for n_jobs in (None, -1)] == [1, joblib.cpu_count()]
