"""Cached machine code is never stale, and a bad cache costs only a compilation."""

import errno
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numba
import pytest

from fastmoc.compiled import jit


def double(x):
    return 2 * x


def was_compiled(x=21):
    """Run the loop as a new process would, with nothing in memory."""
    loop = jit.jit(double)
    assert loop(x) == 2 * x
    return not loop.stats.cache_hits


@pytest.fixture
def entry(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    assert was_compiled()
    (path,) = tmp_path.rglob("*.nbc")
    return path


def test_each_signature_is_compiled_once(entry):
    assert [was_compiled(x) for x in (21, 0.25, 0.25, 21)] == [False, True, False, False]


@pytest.mark.parametrize(
    "damage",
    [lambda _: b"", lambda code: code[:-100], lambda code: code[:900] + b"\xff" * 9 + code[909:]],
)
def test_a_damaged_file_is_compiled_again_and_mended(entry, damage):
    entry.write_bytes(damage(entry.read_bytes()))
    assert [was_compiled(), was_compiled()] == [True, False]


def test_a_file_that_cannot_be_opened(entry):
    entry.unlink()
    entry.mkdir()
    assert was_compiled()


def test_a_full_disk(entry, monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", fail)
    assert [was_compiled(0.25), was_compiled(0.25)] == [True, True]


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
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    for value, expected in (1, "1 0"), (1, "1 1"), (2, "2 0"):
        (folder / "inner.py").write_text(f"{start}@jit\ndef inner(): return {value}\n")
        command = [sys.executable, "-B", "-c", script]
        output = subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)
        assert output.strip() == expected
