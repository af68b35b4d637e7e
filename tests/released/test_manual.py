"""The examples in the manual of each release since 718d77f still run."""

import gzip
import re
from pathlib import Path

import pytest
from sklearn.datasets import dump_svmlight_file

from fastmoc.cli.commands import fastmoc
from fastmoc.cli.console import run
from tests.released.data import N_TEST, RELEASES, corpus
from tests.released.taggers import write_tables
from tests.test_docs import examples, run_examples

MANUALS = {release: RELEASES[release] / "manual" for release in ("718d77f", "bdad8e7")}
PAGES = [page for manual in MANUALS.values() for page in sorted(manual.iterdir()) if examples(page)]


def commands(page):
    return re.findall(r"^(?:\$ )?fastmoc (.+)", page.read_text("utf-8"), re.MULTILINE)


@pytest.mark.parametrize("page", PAGES, ids=lambda p: f"{p.parents[1].name}/{p.name}")
def test_its_programs_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run_examples(page)


@pytest.mark.parametrize(("release", "n_commands"), [("718d77f", 9), ("bdad8e7", 7)])
def test_its_commands_run(release, n_commands, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    data = corpus()
    for name in ("train.txt", "test.txt", "heart_scale"):
        dump_svmlight_file(data.X, data.y, name, zero_based=False)
    dump_svmlight_file(data.positives(), data.y[data.y == 1], "examples.txt", zero_based=False)
    for name in ("day1.txt.gz", "day2.txt.gz"):
        Path(name).write_bytes(gzip.compress(Path("train.txt").read_bytes()))
    lines = commands(MANUALS[release] / "command-line.md")
    assert len(lines) == n_commands
    for line in lines:
        assert run(fastmoc, line.split()) == 0, capsys.readouterr().err
    assert len(Path("labels.txt").read_text().splitlines()) == len(data.y)


def test_its_commands_on_tables_run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_tables(tmp_path)
    lines = commands(MANUALS["bdad8e7"] / "tables.md")
    assert len(lines) == 4
    for line in lines:
        assert run(fastmoc, line.split()) == 0, capsys.readouterr().err
    assert len(Path("tagged.csv").read_text().splitlines()) == 1 + N_TEST
