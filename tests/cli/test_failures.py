"""Errors are one line, nothing is lost, and the process behaves in a shell."""

import signal
import subprocess
import sys
from pathlib import Path

import pytest

from fastmoc.cli.commands import train
from fastmoc.cli.console import with_flags
from fastmoc.errors import ParameterError

FASTMOC = [sys.executable, "-m", "fastmoc"]


@pytest.mark.parametrize(
    ("line", "status", "words"),
    [
        ("train absent out", 2, "'absent' does not exist"),
        ("train binary", 2, "Missing argument 'MODEL'"),
        ("train binary out --threshold best", 2, "not a number, nor f1 or margin"),
        ("train binary out --nu 2", 1, "--nu must be"),
        ("train binary out --l1 1 --n-nonzero 2", 1, "--l1 and --n-nonzero"),
        ("train binary out --max-fpr 0.1 --min-recall 0.9", 1, "--max-fpr and --min-recall"),
        ("train binary out --pos-label 4", 1, "--pos-label 4 is not among"),
        ("train binary out --background corpus --rank 2", 2, "fixed by --background"),
        ("train binary out --background corpus --zero-based", 1, "counts features from 1"),
        ("train binary out --background multiclass", 1, "not a fastmoc file"),
        ("train zero out --one-based", 1, "line 1: feature index 0 in a file read as one-based"),
        ("train multilabel out --no-multilabel", 1, "pass --multilabel"),
        ("train unlabelled out", 1, "pass --background"),
        ("train real out --stream", 1, "line 1: label '0.5' is not a class"),
        ("train broken model", 1, "broken, line 2"),
        ("train binary ./binary", 2, "is the input"),
        ("train binary link", 2, "is the input"),
        ("train binary corpus --background corpus", 2, "is the input"),
        ("train binary nowhere/out", 2, "no folder nowhere"),
        ("train binary -", 2, "give its name"),
        ("background binary multiclass", 2, "not a fastmoc file"),
        ("background binary out --rank -1", 1, "--rank must be"),
        ("predict binary model model", 2, "is the input"),
        ("predict broken model multiclass", 1, "broken, line 2"),
        ("predict zero model out", 1, "make that one again with --zero-based"),
        ("predict binary corpus", 1, "is a background"),
        ("predict model binary", 1, "not a fastmoc file"),
        ("predict binary model --scores --top-k 1", 2, "Choose one"),
        ("export model model", 2, "is the input"),
        ("inspect corpus --top-features 1", 1, "needs a linear model"),
    ],
)
def test_an_error_is_one_line_and_changes_no_file(cli, data, line, status, words):
    Path("broken").write_text("1 1:1\n-1 2:x\n")
    Path("zero").write_text("1 0:1\n-1 2:1\n")
    Path("unlabelled").write_text("1:1\n2:1\n")
    Path("real").write_text("0.5 1:1\n1 2:1\n")
    Path("link").symlink_to("binary")
    cli("train binary model")
    cli("background binary corpus")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    result = cli(line, status)
    assert (result.out, result.err.count("\n")) == ("", 1)
    assert result.err.startswith("fastmoc: error: ")
    assert words in result.err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.filterwarnings("default")
def test_a_warning_is_one_line(cli, data):
    (line,) = cli("train binary model --max-fpr 1e-9").err.splitlines()
    assert line.startswith("fastmoc: warning: There are too few negatives to resolve --max-fpr")


def test_file_names_are_not_taken_for_parameters():
    message = "runs/nu=0.5/max_fpr.txt, line 2: 'n_jobs' is no label"
    assert with_flags(ParameterError(message, "nu", "max_fpr", "n_jobs"), train) == message


def test_ctrl_c_is_quiet_and_leaves_no_file(cli, data, monkeypatch):
    cli("train binary model")
    before = set(Path().iterdir())
    monkeypatch.setattr(
        "fastmoc.cli.prediction._label_lines", lambda *_: signal.default_int_handler(2, None)
    )
    assert cli("predict binary model out", 130).err == ""
    assert set(Path().iterdir()) == before


def test_progress_shows_on_a_terminal_only(cli, data, monkeypatch):
    assert cli("train binary model --stream").err == ""
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert "Reading binary, pass" in cli("train binary model --stream").err


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "fastmoc", "train", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "--hard-negatives" in result.stdout
    assert "click" in imported
    assert not imported & {"sklearn", "numba", "numpy", "scipy", "dask"}


@pytest.mark.skipif(not Path("/dev/stdin").exists(), reason="needs /dev/stdin")
def test_in_a_pipeline_whose_reader_has_gone(cli, data):
    cli("train binary model")
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([*FASTMOC, "predict", "/dev/stdin", "model"], **pipes) as process:
        process.stdout.close()
        process.stdin.write(b"1:1\n" * 10)
        process.stdin.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)
