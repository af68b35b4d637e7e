"""Cached machine code is never stale, and nothing depends on a cache."""

import os
import shutil
import subprocess
import sys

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
