"""The process behaves in a shell: what it imports, its pipes, and its completion."""

import io
import os
import select
import subprocess
import sys
from pathlib import Path

import pytest

from fastmoc.cli.commands import fastmoc
from fastmoc.cli.console import run

FASTMOC = [sys.executable, "-m", "fastmoc"]
needs_devices = pytest.mark.skipif(not Path("/dev/fd").exists(), reason="needs /dev/fd")


def modules_after(*lines):
    """The modules that a new process has imported after running these command lines."""
    script = f"""
import sys
from fastmoc.cli.commands import fastmoc
from fastmoc.cli.console import run
assert not any(run(fastmoc, line.split()) for line in {lines})
print(*sys.modules)
"""
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    return set(output.splitlines()[-1].split())


def test_help_imports_nothing_heavy():
    imported = modules_after("train --help")
    assert "click" in imported
    assert not imported & {"sklearn", "numba", "numpy", "scipy", "dask"}


def test_linear_models_import_only_what_they_need(cli, data):
    lines = (
        "background binary corpus",
        "train multilabel model --background corpus",
        "train binary model",
        "train binary model --model svc --stream",
        "predict binary model",
        "evaluate binary model",
        "inspect model",
        "export model out",
    )
    for line in lines:  # Compiling imports much more.
        cli(line)
    imported = modules_after(*lines)
    assert "numba" in imported
    assert not imported & {"sklearn", "dask", "scipy.optimize", "scipy.stats"}


def test_tables_do_not_wait_for_scikit_learn(cli):
    Path("a.csv").write_text("text,label\n" + "red apple,fruit\ngreen leek,other\n" * 10)
    lines = (
        "train a.csv model --text text --label label --report --keep-rows",
        "update a.csv model",
        "predict a.csv model --explain 1",
        "predict a.csv model out.parquet --keep-all",
        "evaluate a.csv model",
    )
    for line in lines:
        cli(line)
    assert {"duckdb", "sklearn", "pandas", "pyarrow"} & modules_after(*lines) == {"duckdb"}


@needs_devices
def test_in_a_pipeline_whose_reader_has_gone(cli, data):
    cli("train binary model")
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([*FASTMOC, "predict", "/dev/stdin", "model"], **pipes) as process:
        process.stdout.close()
        process.stdin.write(b"1:1\n" * 10)
        process.stdin.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


@needs_devices
@pytest.mark.parametrize("kind", ["binary", "multilabel"])
@pytest.mark.parametrize(
    "text", ["1:1 2:1\n \n3:1\n", "nan 1:3\ndoc-7 2:1\n?\n", "# note\n1 1:1\n\n-1\n1 2:1"]
)
def test_a_line_for_each_row_from_a_file_or_a_pipe(cli, data, monkeypatch, kind, text):
    cli(f"train {kind} model")
    Path("rows").write_text(text)
    expected = cli("predict rows model --scores").out
    assert expected.count("\n") == cli("predict rows model").out.count("\n") == 3
    source, sink = os.pipe()
    os.write(sink, text.encode())
    os.close(sink)
    assert cli(f"predict /dev/fd/{source} model --scores").out == expected
    os.close(source)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
    assert cli("predict - model --scores").out == expected


@needs_devices
def test_a_descriptor_is_appended_to(cli, data):
    cli("train binary model")
    Path("log").write_text("earlier\n")
    with open("log", "a") as log:
        cli(f"predict binary model /dev/fd/{log.fileno()}")
    assert Path("log").read_text() == "earlier\n" + cli("predict binary model").out


def test_completion(cli, monkeypatch, capsys):
    monkeypatch.setenv("_FASTMOC_COMPLETE", "bash_complete")
    monkeypatch.setenv("COMP_WORDS", "fastmoc train --min-r")
    monkeypatch.setenv("COMP_CWORD", "2")
    with pytest.raises(SystemExit):
        run(fastmoc, [])
    assert capsys.readouterr().out == "plain,--min-recall\n"


def test_globs_are_expanded_on_windows(cli, data, monkeypatch, capsys):
    monkeypatch.setattr("click.core.os", type("Windows", (), vars(os) | {"name": "nt"}))
    monkeypatch.setattr(sys, "argv", ["fastmoc", "background", "multi*", "out"])
    assert run(fastmoc) == 0
    assert "600 rows" in capsys.readouterr().out


@needs_devices
def test_a_row_is_answered_while_its_pipe_stays_open(cli, data):
    cli("train binary model")
    rows, expected = Path("binary").read_text().splitlines(), cli("predict binary model").out
    pipes = dict.fromkeys(["stdin", "stdout"], subprocess.PIPE)
    with subprocess.Popen([*FASTMOC, "predict", "-", "model"], **pipes, text=True) as process:
        for row, answer in zip(["1", *rows[:3]], ["-1", *expected.split()[:3]], strict=True):
            print(row, file=process.stdin, flush=True)
            assert select.select([process.stdout], [], [], 120)[0]
            assert process.stdout.readline().strip() == answer
