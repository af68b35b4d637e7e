import math
import re

import numpy as np
import pytest
from sklearn.metrics import average_precision_score, roc_auc_score
from sklearn.svm import LinearSVC

from fastmoc import MomentClassifier, RareSVC
from fastmoc.cli import demo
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
    l1 = float(re.search(r"\(l1=(.+)\)", "\n".join(lines))[1])
    for model in (RareSVC(), MomentClassifier(), MomentClassifier(l1=l1)):
        scores = model.fit(X[:4000], y[:4000]).decision_function(X[4000:])
        expected = [metric(y[4000:], scores) for metric in (average_precision_score, roc_auc_score)]
        assert rows[repr(model)][2:] == pytest.approx(expected, abs=6e-4)
    assert 0 < np.count_nonzero(model.coef_) < 1500
    assert f"keeps {np.count_nonzero(model.coef_):,} words" in "\n".join(lines)
    models = [name.split("(")[0] for name in rows]
    assert models == ["RareSVC", *["LinearSVC"] * 2, *["MomentClassifier"] * 3]
    assert all(auc > 0.8 for *_, auc in rows.values())
    assert all(len(line) <= 88 and "\n" not in line for line in lines)
    for words in ("synthetic", "one thread", "compile", "A new label"):
        assert words in "\n".join(lines)


def test_speed_ups_are_over_the_fastest_peer(monkeypatch):
    def seconds(fit, *data):
        model = fit(*data)
        if isinstance(model, LinearSVC):
            return (3.0 if model.dual else 2.0) * (2 if model.class_weight else 1)
        return 0.002 if getattr(model, "background", None) else 0.1

    monkeypatch.setattr(demo, "_seconds", seconds)
    _, rows = run(monkeypatch, 200, 100)
    expected = [[100, 20], [2000, 1], [4000, 0.5], [100, 20], [100, 20], [2, 1000]]
    assert [row[:2] for row in rows.values()] == expected


@pytest.mark.parametrize("peak", demo._COSTS)
def test_the_peer_gets_its_best_cost(peak):
    assert demo._best_cost(lambda C: -abs(math.log(C / peak))) == peak


def test_progress_is_cleared_before_each_line(monkeypatch):
    monkeypatch.setattr(demo, "_TIMING_SECONDS", 1e-9)
    shown, steps = [""], []
    demo.run_demo(200, 100, lambda line: steps.append(shown[-1]), shown.append)
    assert set(steps) == {""}
    assert any(step.startswith("Tuning LinearSVC") for step in shown)


@pytest.mark.parametrize(("size", "name"), [((199, 100), "n_rows"), ((200, 99), "n_features")])
def test_too_small_a_corpus_is_refused(size, name):
    with pytest.raises(ValueError, match=name):
        demo.run_demo(*size)
