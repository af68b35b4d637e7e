"""Cached machine code is never stale, and nothing depends on a cache."""

import errno
import os
import runpy
import shutil
import subprocess
import sys

import numba
import pytest

from fastmoc.compiled import jit


def run_python(script, folder, **environment):
    command = [sys.executable, "-B", "-c", script]
    return subprocess.run(
        command, cwd=folder, env=os.environ | environment, text=True, capture_output=True
    )


def test_a_loop_runs_with_nowhere_to_cache_it():
    namespace = {}
    exec("def double(x): return 2 * x", namespace)  # It has no file, and so no folder.
    assert jit.jit(namespace["double"])(21) == 42


def test_switching_numba_off_is_named(tmp_path):
    script = "import fastmoc, io; fastmoc.read_svmlight(io.StringIO('1 1:1'))"
    result = run_python(script, tmp_path, NUMBA_DISABLE_JIT="1")
    assert "NUMBA_DISABLE_JIT is set" in result.stderr.splitlines()[-1]


def test_an_edit_of_another_file_is_noticed(tmp_path):
    folder = tmp_path / "fastmoc" / "compiled"
    folder.mkdir(parents=True)
    shutil.copy(jit.__file__, folder)
    for package in folder, folder.parent:
        (package / "__init__.py").touch()
    start = "from fastmoc.compiled.jit import jit\n"
    (folder / "outer.py").write_text(
        f"{start}from fastmoc.compiled.inner import inner\n@jit\ndef outer(): return inner()\n"
    )
    script = "from fastmoc.compiled.outer import outer; print(outer(), len(outer.stats.cache_hits))"
    for value, expected in (1, "1 0"), (1, "1 1"), (2, "2 0"):
        (folder / "inner.py").write_text(f"{start}@jit\ndef inner(): return {value}\n")
        assert run_python(script, tmp_path, PYTHONPATH=str(tmp_path)).stdout.strip() == expected


@pytest.fixture
def new_loop(tmp_path, monkeypatch):
    """Each call gives the same loop as a new process would have it, with only its cache."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    (source := tmp_path / "loop.py").write_text("def double(x): return 2 * x\n")
    return lambda: jit.jit(runpy.run_path(source, run_name="__main__")["double"])


def flip_a_bit(content):
    middle = len(content) // 4
    return content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :]


@pytest.mark.parametrize("files", ["*.nbi", "*.nbc"])
@pytest.mark.parametrize(
    "damage",
    [lambda _: b"", lambda content: content[:50], lambda content: bytes(len(content)), flip_a_bit],
    ids=["empty", "cut", "zeros", "one bit"],
)
def test_a_damaged_cache_is_written_again(new_loop, tmp_path, files, damage):
    new_loop()(1)
    (path,) = tmp_path.rglob(files)
    path.write_bytes(damage(path.read_bytes()))
    for n_hits in 0, 1:
        loop = new_loop()
        assert (loop(21), len(loop.stats.cache_hits)) == (42, n_hits)


@pytest.mark.parametrize("refused", [".nbi", ".nbc"])
def test_a_full_disk_costs_only_time(new_loop, tmp_path, monkeypatch, refused):
    def replace(source, target, replace=os.replace):
        if target.endswith(refused):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        replace(source, target)

    # A new index may then point to this code, which is for other types.
    new_loop()(1)
    next(tmp_path.rglob("*.nbi")).unlink()
    monkeypatch.setattr(os, "replace", replace)
    assert [new_loop()(1.25) for _ in range(2)] == [2.5, 2.5]
