import gzip
import json
import re
import sys
from pkgutil import resolve_name
from types import ModuleType

import numpy as np
import pytest
from click.testing import CliRunner
from sklearn.datasets import dump_svmlight_file
from sklearn.svm import LinearSVC

from benchmarks import cache, data, peer, report, runner, special_cases
from benchmarks.__main__ import main
from benchmarks.gcide import rebuild_gcide
from benchmarks.measure import Options, Plot, Table, column, race, span
from benchmarks.rivals import LOOSE, Rival
from benchmarks.suites import ablation
from fastmoc.datasets import make_corpus


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "FOLDER", tmp_path / "cache")


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    path = str(tmp_path_factory.mktemp("data") / "rows.svm")
    dump_svmlight_file(*make_corpus(1200, 150, words_per_row=15, prior=0.08), path)
    return path


def invoke(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def test_suites_run_on_a_file_and_their_pages_link_up(file, tmp_path):
    done = invoke("--quick", "--data", file, "--results", tmp_path, "one_label")
    assert done.exit_code == 0, done.output
    record = json.loads((tmp_path / "one_label.json").read_text("utf-8"))
    assert record["hardware"]["Cores"] >= 1
    ratio = record["tables"][0]["rows"][0]["Times as fast"]
    findings = " ".join((tmp_path / "benchmarks.md").read_text("utf-8").split())
    assert f"{ratio:g} times as fast" in findings
    links = [
        page.parent / link
        for page in tmp_path.rglob("*.md")
        for link in re.findall(r"\]\(([^#)]+)\)", page.read_text("utf-8"))
    ]
    assert any(link.suffix == ".png" for link in links)
    assert [link.name for link in links if not link.is_file()] == ["quality.md"]


def add_suite(monkeypatch, name, **contents):
    suite, names = ModuleType(name, "A suite."), runner.suite_names()
    vars(suite).update(contents)
    monkeypatch.setitem(sys.modules, f"benchmarks.suites.{name}", suite)
    for module in (runner, report):
        monkeypatch.setattr(module, "suite_names", lambda: [*names, name])


def test_a_failing_suite_loses_no_other_and_findings_follow_the_results(tmp_path, monkeypatch):
    rows = [{"x": 1, "y": np.int8(3), "line": "a"}, {"x": 2, "y": 12, "line": "a"}]
    add_suite(monkeypatch, "broken", run=lambda _: 1 / 0)
    add_suite(
        monkeypatch,
        "sound",
        run=lambda _: [Table("T", "M", rows, Plot("picture", "x", "y", "line"))],
        findings=lambda tables: f"It was {span(column(tables['T'], 'y'))}.",
    )
    done = invoke("--results", tmp_path, "broken", "sound")
    assert done.exit_code == 1
    assert "These suites failed: broken." in done.output
    record = json.loads((tmp_path / "sound.json").read_text("utf-8"))
    assert record["tables"][0]["rows"] == rows
    assert not (tmp_path / "broken.json").exists()
    assert invoke("--results", tmp_path, "report").exit_code == 0
    assert record["versions"]["numpy"] == np.__version__
    assert "It was 3 to 12." in (tmp_path / "benchmarks.md").read_text("utf-8")
    assert (tmp_path / "images" / "picture.png").is_file()


def test_a_suite_without_its_program_is_skipped_and_says_so(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    done = invoke("--quick", "--data", "synthetic", "--results", tmp_path, "command_line")
    assert done.exit_code == 0
    assert "Skipping command_line: it needs liblinear-train" in done.output
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("options", [Options(quick=True), Options(data="synthetic")])
def test_other_runs_leave_the_published_results(options):
    assert "local" in runner.results_folder(options).parts


def test_with_no_data_and_no_dictionary_the_runs_are_synthetic(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(data, "DATA", tmp_path / "absent")
    monkeypatch.setattr(data, "DICTIONARY", tmp_path / "absent")
    data._at_hand.cache_clear()
    found = data.corpora(Options(quick=True), data.NOT_TEXT)
    data._at_hand.cache_clear()
    assert [corpus.name for corpus in found] == ["synthetic"]
    assert "on synthetic data" in capsys.readouterr().err


def test_a_loose_tolerance_stops_the_peer_early(file):
    corpus, setting = data.load_corpus(file), peer.Setting(2, 1.0, weighted=False)
    exact = peer.fit(corpus, 0, setting).coef_
    tight, loose = (Rival(LOOSE, each).fit(corpus, corpus.y(0), setting) for each in (0.01, 10))
    assert 3 * np.linalg.norm(tight.coef_ - exact) < np.linalg.norm(loose.coef_ - exact)


def test_mistakes_are_named(tmp_path):
    assert "Choose from" in invoke("sped").output
    assert "has no results" in invoke("--results", tmp_path, "report").output
    with pytest.raises(FileNotFoundError, match="neither a file nor a corpus"):
        data.load_corpus(str(tmp_path / "absent"))


def test_both_sides_of_a_race_run_equally_often():
    runs = []
    results = race({name: lambda name=name: runs.append(name) or name for name in "ab"}, 3)
    assert sorted(runs) == list("aaabbb")
    assert [result for _, result in results.values()] == ["a", "b"]


def test_the_peer_is_a_balanced_linear_svm(file):
    corpus = data.load_corpus(file)
    fit = peer.Liblinear(corpus.X).fit(corpus.y(0), peer.Setting(2, 0.1))
    expected = LinearSVC(C=0.1, class_weight="balanced").fit(corpus.X, corpus.y(0))
    np.testing.assert_allclose(
        fit.decision_function(corpus.X_test), expected.decision_function(corpus.X_test), atol=0.02
    )


def test_every_ablated_constant_exists():
    names = {
        (name, job.model): job for job in ablation.JOBS for each in job.variants for name in each
    }
    assert all(ablation.current_value(job, name) is not None for (name, _), job in names.items())


def test_every_special_case_can_be_switched_off():
    names = [name for case in special_cases.CASES for name in case.off]
    assert all(resolve_name(f"fastmoc.{name}") is not None for name in names)


def test_the_search_for_C_crosses_level_ground():
    assert peer.climb(lambda step: max(0.9, 1 - 0.04 * abs(step - 2)), -6) == 2
    assert peer.climb(lambda step: -abs(step + 7), -4) == -7


def test_scores_are_remembered_by_data_and_settings(file):
    calls = []

    @cache.remembered
    def rows_times(corpus, factor):
        calls.append(factor)
        return corpus.X.shape[0] * factor

    corpus = data.load_corpus(file)
    cases = [(corpus, 1), (corpus, 2), (corpus.validation, 1), (corpus, 1)]
    assert [rows_times(*case) for case in cases] == [900, 1800, 600, 900]
    assert calls == [1, 2, 1]


def test_gcide_loses_its_tags_and_marks(tmp_path):
    entry = "Fern \\Furn\\, n. (Bot.)\n   A green plant.\n   [1913 Webster]\n\nToo short\n\n"
    path = tmp_path / "gcide.dict.dz"
    path.write_bytes(gzip.compress((100 * entry + "Writ, n. (Law) An order.\n").encode()))
    counts, Y, names = rebuild_gcide(path)
    assert names.tolist() == ["Bot"]
    assert Y.toarray().ravel().tolist() == [1] * 100 + [0]
    assert counts.getnnz(axis=1).tolist() == [3] * 101
