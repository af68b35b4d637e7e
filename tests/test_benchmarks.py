import gzip
import json
import re
import sys
from types import ModuleType

import numpy as np
import pytest
from click.testing import CliRunner
from sklearn.datasets import dump_svmlight_file
from sklearn.svm import LinearSVC

from benchmarks import cache, data, peer, runner
from benchmarks.__main__ import main
from benchmarks.gcide import rebuild_gcide
from benchmarks.measure import Options, Table, target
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


def test_suites_run_on_a_file_and_are_reported(file, tmp_path):
    done = invoke("--quick", "--data", file, "--results", tmp_path, "speed", "talk")
    assert done.exit_code == 0, done.output
    record = json.loads((tmp_path / "speed.json").read_text("utf-8"))
    assert record["versions"]["numpy"] == np.__version__
    assert record["hardware"]["Cores"] >= 1

    assert invoke("--results", tmp_path, "report").exit_code == 0
    first_page = (tmp_path / "benchmarks.md").read_text("utf-8")
    assert all(row["What"] in first_page for row in record["tables"][0]["rows"])
    links = [
        page.parent / link
        for page in tmp_path.rglob("*.md")
        for link in re.findall(r"\]\(([^#)]+)\)", page.read_text("utf-8"))
    ]
    assert any(link.suffix == ".png" for link in links)
    assert all(link.is_file() for link in links)


def test_a_failing_suite_loses_no_other(tmp_path, monkeypatch):
    runs = {"broken": lambda _: 1 / 0, "sound": lambda _: [Table("T", "M", [{"n": np.int8(3)}])]}
    for name, run in runs.items():
        suite = ModuleType(name, "A suite.")
        suite.run = run
        monkeypatch.setitem(sys.modules, f"benchmarks.suites.{name}", suite)
    assert runner.run_suites(list(runs), Options(), tmp_path) == ["broken"]
    assert json.loads((tmp_path / "sound.json").read_text())["tables"][0]["rows"] == [{"n": 3}]
    assert not (tmp_path / "broken.json").exists()


@pytest.mark.parametrize("options", [Options(quick=True), Options(data="synthetic")])
def test_other_runs_leave_the_published_results(options):
    assert "local" in runner.results_folder(options).parts


def test_mistakes_are_named(tmp_path):
    assert "Choose from" in invoke("sped").output
    assert "has no results" in invoke("--results", tmp_path, "report").output
    assert "neither a file nor a corpus" in invoke("--data", tmp_path / "absent", "speed").output


def test_a_target_is_judged_before_rounding():
    assert target("", 9.999, at_least=10)["Met"] == "no"
    assert target("", 0.013, at_least=0.005, at_most=0.012)["Met"] == "no"
    assert target("", 0, at_most=0)["Met"] == "yes"


def test_the_peer_is_a_balanced_linear_svm(file):
    corpus = data.load_corpus(file)
    fit = peer.Liblinear(corpus.X).fit(corpus.y(0), peer.Setting(2, 0.1))
    expected = LinearSVC(C=0.1, class_weight="balanced").fit(corpus.X, corpus.y(0))
    np.testing.assert_allclose(
        fit.decision_function(corpus.X_test), expected.decision_function(corpus.X_test), atol=0.02
    )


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
