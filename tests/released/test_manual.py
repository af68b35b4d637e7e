"""The examples in the manual of release 718d77f still run."""

import gzip
import re
from pathlib import Path

import pytest
from sklearn.datasets import dump_svmlight_file

from fastmoc.cli.commands import fastmoc
from fastmoc.cli.console import run
from tests.released.data import RELEASES, corpus
from tests.test_docs import examples, run_examples

MANUAL = RELEASES["718d77f"] / "manual"


@pytest.mark.parametrize(
    "page", [page for page in sorted(MANUAL.iterdir()) if examples(page)], ids=lambda p: p.name
)
def test_its_programs_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run_examples(page)


def test_its_commands_run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    data = corpus()
    for name in ("train.txt", "test.txt", "heart_scale"):
        dump_svmlight_file(data.X, data.y, name, zero_based=False)
    dump_svmlight_file(data.positives(), data.y[data.y == 1], "examples.txt", zero_based=False)
    for name in ("day1.txt.gz", "day2.txt.gz"):
        Path(name).write_bytes(gzip.compress(Path("train.txt").read_bytes()))
    page = (MANUAL / "command-line.md").read_text("utf-8")
    lines = re.findall(r"^(?:\$ )?fastmoc (.+)", page, re.MULTILINE)
    assert len(lines) == 9
    for line in lines:
        assert run(fastmoc, line.split()) == 0, capsys.readouterr().err
    assert len(Path("labels.txt").read_text().splitlines()) == len(data.y)
