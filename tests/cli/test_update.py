"""The commands that report on a model, update it, and check its labels."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import dump_svmlight_file

from fastmoc import RareSVC, find_label_errors, load, metrics, read_svmlight, save
from tests.builders import assert_same

FILES = pytest.mark.parametrize("name", ["binary", "rare_first", "multiclass", "multilabel"])


@FILES
def test_the_report_is_the_models_own(cli, data, name):
    figures = json.loads(cli(f"train {name} model --report --json").out)
    assert figures == json.loads(cli("inspect model --report --json").out)
    assert [row["f1"] for row in figures["labels"]] == load("model").report()["f1"].tolist()
    assert cli("inspect model --report").out in cli(f"train {name} model --report").out


@FILES
def test_update_and_recalibrate_are_those_of_the_estimator(cli, data, name):
    X, y = read_svmlight(name)
    cli(f"train {name} model --model svc --keep-rows")
    expected = load("model").partial_fit(X, y)
    assert "updated with 300 rows" in cli(f"update {name} model").out
    assert_same(load("model").predict_proba(X), expected.predict_proba(X))
    assert load("model").background_.index_base == 1
    cli(f"recalibrate {name} model")
    assert_same(load("model").predict_proba(X), expected.recalibrate(X, y).predict_proba(X))


def test_an_update_may_bring_a_label_or_lack_one_and_keeps_the_names(cli, data):
    save(
        RareSVC(keep_rows=True).fit(data.X, pd.DataFrame(data.multilabel, columns=list("abc"))),
        "model",
    )
    Path("more").write_text("7 1:1 2:1\n1,7 2:1 4:1\n 5:1\n")
    cli("update more model --one-based")
    model = load("model")
    assert (model.classes_.tolist(), model.label_names_.tolist()) == ([0, 1, 2, 7], [*"abc", 7])
    assert (model.report()["positives"] - [*data.multilabel.sum(axis=0), 0]).tolist() == [
        0,
        1,
        0,
        2,
    ]


def test_negatives_may_be_written_either_way(cli, data):
    dump_svmlight_file(data.X, data.binary > 0, "zeros", zero_based=False)
    cli("train binary model --model svc --keep-rows")
    cli("update zeros model")
    assert load("model").classes_.tolist() == [-1, 1]


@pytest.mark.parametrize(
    ("flags", "command", "message"),
    [
        ("--model moment --keep-rows", "update binary model", "only a RareSVC"),
        ("--model svc", "update binary model", "--keep-rows"),
        ("--model svc --keep-rows", "update multilabel model", "takes a class for each row"),
        ("", "recalibrate multiclass model", "which the model lacks"),
        ("", "update model binary", "not a fastmoc file"),
    ],
)
def test_a_refusal_leaves_every_file_as_it_was(cli, data, flags, command, message):
    cli(f"train binary model {flags}")
    before = [Path(name).read_bytes() for name in ("model", "binary")]
    assert message in cli(command, 1).err
    assert [Path(name).read_bytes() for name in ("model", "binary")] == before


@FILES
def test_label_errors_are_those_of_the_function(cli, data, name):
    expected = find_label_errors(RareSVC(), *read_svmlight(name), n=7)
    found = pd.DataFrame(json.loads(cli(f"label-errors {name} -n 7 --json").out))
    np.testing.assert_array_equal(found.row, expected["row"] + 1)
    np.testing.assert_array_equal(found.label.astype(int), expected["label"])
    assert len(cli(f"label-errors {name} -n 7").out.splitlines()) == 8


def test_top_k_has_a_floor_and_its_measures(cli, data):
    cli("train multilabel model")
    labels = load("model").predict_top_k(data.X, 2, min_proba=0.3)[0]
    for _ in range(2):  # It knows its own output again.
        cli("predict multilabel model out --top-k 2 --min-proba 0.3")
    lines = Path("out").read_text().splitlines()
    assert [[int(x[0]) for x in line.split()] for line in lines] == [[*x[x >= 0]] for x in labels]
    assert "--top-k" in cli("predict multilabel model --min-proba 0.3", 2).err
    labels = load("model").predict_top_k(data.X, 2)[0]
    for row in json.loads(cli("evaluate multilabel model --top-k 2 --json").out)["top_k"]:
        for name in ("precision", "recall", "ndcg"):
            measure = getattr(metrics, f"{name}_at_k")
            assert row[name] == pytest.approx(measure(data.multilabel, labels, row["k"]))


@pytest.mark.parametrize("name", ["binary", "multiclass"])
def test_of_classes_precision_at_one_is_the_accuracy(cli, data, name):
    cli(f"train {name} model")
    *_, accuracy, top = cli(f"evaluate {name} model --top-k 1").out.splitlines()
    assert top.startswith(f"precision@1 {accuracy.split()[-1]}")
