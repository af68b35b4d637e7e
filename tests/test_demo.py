import re

import pytest

from fastmoc import MomentClassifier, demo
from fastmoc.datasets import make_corpus

ROW = re.compile(r"  (.+?) +([\d,.]+) ms +([\d,.]+)x +([\d.]+) +([\d.]+)")


def run(monkeypatch, n_rows, n_features):
    monkeypatch.setattr(demo, "_TIMING_SECONDS", 1e-9)
    lines = []
    demo.run_demo(n_rows, n_features, lines.append)
    found = [match.groups() for match in map(ROW.fullmatch, lines) if match]
    return lines, {name: [float(x.replace(",", "")) for x in rest] for name, *rest in found}


def test_the_table_reports_quality_on_the_test_rows(monkeypatch):
    lines, rows = run(monkeypatch, 4000, 3000)
    X, labels = make_corpus(5000, 3000, n_labels=2, prior=0.02)
    y = labels.toarray()[:, 0]
    scores = MomentClassifier().fit(X[:4000], y[:4000]).decision_function(X[4000:])
    expected = [metric(y[4000:], scores) for metric in demo._METRICS]
    assert rows["MomentClassifier()"][2:] == pytest.approx(expected, abs=6e-4)
    assert all(auc > 0.8 for _, _, auc, _ in rows.values())
    assert all(len(line) <= 88 and "\n" not in line for line in lines)
    for words in ("synthetic", "one thread", "Compilation", "A new label"):
        assert words in "\n".join(lines)


def test_speed_ups_are_over_the_fastest_peer(monkeypatch):
    def seconds(fit, *data):
        model = fit(*data)
        if isinstance(model, MomentClassifier):
            return 0.002 if model.background else 0.1
        return 3.0 if model.dual else 2.0

    monkeypatch.setattr(demo, "_seconds", seconds)
    _, rows = run(monkeypatch, 200, 100)
    assert rows["MomentClassifier()"][:2] == [100, 20]
    assert rows["MomentClassifier(background=...)"][:2] == [2, 1000]
    peers = {name: row[:2] for name, row in rows.items() if name.startswith("LinearSVC")}
    assert len(peers) >= 2
    assert all("primal" in name and row == [2000, 1] for name, row in peers.items())


@pytest.mark.parametrize(("size", "name"), [((199, 100), "n_rows"), ((200, 99), "n_features")])
def test_too_small_a_corpus_is_refused(size, name):
    with pytest.raises(ValueError, match=name):
        demo.run_demo(*size)
