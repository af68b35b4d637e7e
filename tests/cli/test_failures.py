"""Errors are one line, and nothing is lost."""

import signal
import sys
from pathlib import Path

import pytest

from fastmoc.cli.commands import train
from fastmoc.cli.console import with_flags
from fastmoc.data.errors import ParameterError


@pytest.mark.parametrize(
    ("line", "status", "words"),
    [
        ("train absent out", 2, "'absent' does not exist"),
        ("train binary", 2, "Missing argument 'MODEL'"),
        ("train binary out --threshold best", 2, "not a number, nor f1 or margin"),
        ("train binary out --nu 2", 1, "not 2.0. See --nu."),
        ("train binary out --l1 1 --n-nonzero 2", 1, "See --l1, --n-nonzero."),
        ("train binary out --max-fpr 0.1 --min-recall 0.9", 1, "See --max-fpr, --min-recall."),
        ("train binary out --pos-label 4", 1, "not among the classes [-1, 1]. See --pos-label"),
        ("train binary out --background corpus --rank 2", 2, "fixed by --background"),
        ("train binary out --background corpus --zero-based", 1, "counts features from 1"),
        ("train binary out --background multiclass", 1, "not a fastmoc file"),
        ("train zero out --one-based", 1, "line 1: feature index 0 in a file read as one-based"),
        ("train multilabel out --no-multilabel", 1, "pass --multilabel"),
        ("train unlabelled out", 1, "pass --background"),
        ("train real out --stream", 1, "line 1: label '0.5' is not a class"),
        ("train broken model", 1, "broken, line 2"),
        ("train C=1.svm out", 1, "error: C=1.svm, line 2"),
        ("train binary broken out", 1, "broken, line 2"),
        ("train multiclass table out", 1, "table: no row has a feature"),
        ("train . out", 2, "would be read as one of its parts"),
        ("train weighted out", 1, "label:weight"),
        ("train fasttext out", 1, "fastText's format"),
        ("predict fasttext model out", 1, "fastText's format"),
        ("train binary out --model svc --nu 0.3", 2, "--nu is not an option of --model svc"),
        ("train binary out --level 0.1 --nu 0.5", 2, "--level is not an option of --model moment"),
        ("train binary out --model svc -C evidence", 2, "is for --model moment"),
        ("train binary out --search -c 1", 2, "-C cannot be set with --search"),
        ("train binary out --cv 4", 2, "use -v FOLDS"),
        ("train binary out --json", 2, "-v FOLDS"),
        ("train binary -v 3 --stream", 2, "in memory"),
        ("train binary -v 301", 1, "at most the 300 rows"),
        ("train binary out --class-weight 5", 2, "such as 1:5,-1:1"),
        ("train -s 2 binary out", 2, "--model svc"),
        ("train -w1 5 binary out", 2, "--class-weight 1:5"),
        ("train -w-1 5 binary out", 2, "--class-weight"),
        ("train -B 1 -R binary out", 2, "intercept"),
        ("train -e 0.1 binary out", 2, "--tol"),
        ("train -C binary", 2, "use --search"),
        ("predict -b 1 binary model out", 2, "--probabilities"),
        ("predict table model out", 1, "not an svmlight file"),
        ("predict titled model out", 1, "line 1: 'label,features' stands alone"),
        ("predict weighted model out", 1, "label:weight"),
        ("evaluate table model", 1, "not an svmlight file"),
        ("train binary ./binary", 2, "is the input"),
        ("train binary link", 2, "is the input"),
        ("train binary corpus --background corpus", 2, "is the input"),
        ("train binary nowhere/out", 2, "no folder nowhere"),
        ("train binary -", 2, "give its name"),
        ("background binary multiclass", 2, "not a fastmoc file"),
        ("background binary out --rank -1", 1, "not -1. See --rank."),
        ("predict binary model model", 2, "is the input"),
        ("predict broken model labels", 1, "broken, line 2"),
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
    Path("C=1.svm").write_text("1 1:1\n-1 2:x\n")
    Path("table").write_text("1,0,3\n0,5,1\n")
    Path("titled").write_text("label,features\n1 1:1\n")
    Path("weighted").write_text("1:5 2:1\n0:1 2:1\n")
    Path("fasttext").write_text("__label__spam cheap pills\n__label__ham see you at 12:30\n")
    Path("labels").write_text("1\n-1\n")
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
    assert line.startswith("fastmoc: warning: There are too few negatives to resolve max_fpr")
    assert "See --max-fpr" in line


def test_help_lists_the_options(cli):
    assert "--hard-negatives" in cli("train --help").out


def test_a_message_is_kept_whole_and_gains_only_its_own_flags():
    error = ParameterError("nu=2 is too large for C=1.svm.", "nu", "l1", "warm_start")
    assert with_flags(error, train) == "nu=2 is too large for C=1.svm. See --nu."


def test_ctrl_c_is_quiet_and_leaves_no_file(cli, data, monkeypatch):
    cli("train binary model")
    before = set(Path().iterdir())
    monkeypatch.setattr(
        "fastmoc.cli.writers.LineWriter.write", lambda *_: signal.default_int_handler(2, None)
    )
    assert cli("predict binary model out", 130).err == ""
    assert set(Path().iterdir()) == before


def test_progress_shows_on_a_terminal_only(cli, data, monkeypatch):
    assert cli("train binary model --stream").err == ""
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert "Reading binary:" in cli("train binary model --stream").err
    assert cli("train -q binary model --stream") == ("", "")
