"""Each command gives what the library gives."""

import json
import re
from io import StringIO
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from sklearn import metrics
from sklearn.datasets import dump_svmlight_file
from sklearn.model_selection import KFold, StratifiedKFold

import fastmoc
from fastmoc import Background, MomentClassifier, MomentClassifierCV, RareSVC, load, save
from fastmoc.cli.commands import train
from fastmoc.io.model_file import read_model

pytestmark = pytest.mark.filterwarnings("ignore:.*reduced hull")

KINDS = ["binary", "rare_first", "multiclass", "multilabel"]


def numbers(result):
    return np.loadtxt(StringIO(result.out))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("how", ["", "--stream"])
@pytest.mark.parametrize(
    ("model", "estimator"), [("--model moment", MomentClassifier), ("", RareSVC)]
)
def test_train_and_predict(cli, data, kind, how, model, estimator):
    expected, how = estimator().fit(csr_array(data.X), getattr(data, kind)), f"{how} {model}"
    assert "300 rows and 9 features, counted from 1" in cli(f"train {kind} model {how}").out
    scores = numbers(cli(f"predict {kind} model --scores"))
    assert_allclose(scores, expected.decision_function(data.X), atol=1e-6)
    probabilities = numbers(cli(f"predict {kind} model - --probabilities"))
    assert_allclose(probabilities, expected.predict_proba(data.X), atol=1e-6)
    assert cli(f"predict {kind} model out").out == ""
    assert Path("out").read_text().splitlines() == [
        ",".join(map(str, row.nonzero()[0])) if row.ndim else str(row)
        for row in expected.predict(data.X)
    ]


def test_top_k(cli, data):
    cli("train multiclass model")
    pairs = np.loadtxt(StringIO(cli("predict multiclass model --top-k 2").out.replace(":", " ")))
    labels, probabilities = load("model").predict_top_k(data.X, 2)
    assert_array_equal(pairs[:, ::2], labels)
    assert_allclose(pairs[:, 1::2], probabilities)


@pytest.mark.parametrize(
    ("flags", "parameters"),
    [
        ("--nu 0.3 --ridge 2 --rank 3", {"nu": 0.3, "ridge": 2, "rank": 3}),
        ("-C 0.5 --l1 0.01 --max-fpr 0.1", {"C": 0.5, "l1": 0.01, "max_fpr": 0.1}),
        ("--C evidence --threshold f1", {"C": "evidence", "threshold": "f1"}),
        ("--model moment --n-nonzero 3 --min-recall 0.8", {"n_nonzero": 3, "min_recall": 0.8}),
        ("--hard-negatives 2 --prior 0.01", {"hard_negatives": 2, "prior": 0.01}),
        ("--model moment --pos-label -1 --threshold 0.3", {"pos_label": -1, "threshold": 0.3}),
    ],
)
def test_options_reach_the_estimator(cli, data, flags, parameters):
    cli(f"train binary model {flags}")
    assert load("model").get_params() == MomentClassifier(**parameters).get_params()


@pytest.mark.filterwarnings("ignore:.*class_weight")
@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("-c 2 --class-weight 1:5,-1:2", RareSVC(C=2, class_weight={1: 5, -1: 2})),
        ("--min-precision 0.5 --sample-size 0", RareSVC(min_precision=0.5, sample_size=0)),
        ("--search --nu 0.4 --cv 2", MomentClassifierCV(nu=0.4, cv=2)),
        ("--model svc -c 2 --level 0.1 --prune 0.1", RareSVC(C=2, level=0.1, prune=0.1)),
        ("--model svc --n-nonzero 3 --search", RareSVC(n_nonzero=3, C="cv")),
        ("--model svc --class-weight balanced", RareSVC(class_weight="balanced")),
        ("--model svc --search --scoring f1", RareSVC(C="cv", scoring="f1")),
        ("--model svc -C cv --cv 2 --stream", RareSVC(C="cv", cv=2)),
    ],
)
def test_the_model_is_that_of_the_estimator(cli, data, flags, expected):
    summary = cli(f"train binary model {flags}").out
    assert ("the search chose -" in summary) == ("search" in flags or "cv" in flags)
    model, X = load("model"), fastmoc.read_svmlight("binary")[0]
    assert (type(model), model.get_params()) == (type(expected), expected.get_params())
    expected.fit(X, data.binary)
    assert_allclose(model.decision_function(X), expected.decision_function(X), atol=1e-6)


@pytest.mark.parametrize(("model", "estimator"), [("moment", MomentClassifier), ("svc", RareSVC)])
def test_every_parameter_has_its_option_and_is_saved(cli, data, model, estimator):
    missing = estimator().get_params().keys() - {option.name for option in train.params}
    assert missing == ({"verbose", "warm_start"} if model == "moment" else {"verbose"})
    cli(f"train binary model --model {model}")
    save(estimator().fit(data.X, data.binary), "expected")
    assert read_model("model").parameters == read_model("expected").parameters


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("model", ["moment", "svc"])
def test_cross_validation_pools_the_held_out_scores(cli, data, kind, model):
    before, y = set(Path().iterdir()), getattr(data, kind)
    result = json.loads(cli(f"train -v 3 {kind} --model {model} --json").out)
    assert set(Path().iterdir()) == before
    X, scores = fastmoc.read_svmlight(kind)[0], np.zeros((300, len(result["labels"])))
    folds = (KFold if y.ndim == 2 else StratifiedKFold)(3, shuffle=True, random_state=0)
    for train_rows, test_rows in folds.split(X, y):
        fitted = (RareSVC if model == "svc" else MomentClassifier)()
        fitted.fit(X[train_rows], y[train_rows])
        scores[test_rows] = fitted.decision_function(X[test_rows]).reshape(100, -1)
    for row, score in zip(result["labels"], scores.T, strict=True):
        truth = y[:, int(row["label"])] if y.ndim == 2 else y == int(row["label"])
        expected = metrics.roc_auc_score(truth, -score if kind == "rare_first" else score)
        assert row["auc"] == pytest.approx(expected)


@pytest.mark.filterwarnings("default")
def test_cross_validation_takes_parts_and_ignores_a_models_name(cli, data):
    assert "600 rows" in cli("train -v 2 binary binary").out
    result = cli("train -v 2 binary model")
    assert "300 rows" in result.out
    assert "model is ignored" in result.err
    assert not Path("model").exists()


@pytest.mark.parametrize("how", ["", "--stream"])
def test_parts_train_as_the_whole_does(cli, data, how):
    lines = Path("binary").read_text().splitlines(keepends=True)
    Path("parts").mkdir()
    for name, part in {"p-2": lines[:70], "p-3": [], "p-10": lines[70:], "_SUCCESS": "x"}.items():
        Path("parts", name).write_text("".join(part))
    cli("train binary whole")
    for paths in "parts", "parts/p-2 parts/p-3 parts/p-10":
        assert "300 rows" in cli(f"train {paths} model {how}").out
        assert_allclose(load("model").coef_, load("whole").coef_, atol=1e-6)


@pytest.mark.filterwarnings("default")
@pytest.mark.parametrize("how", ["", "--stream"])
def test_a_large_label_number_costs_nothing(cli, data, how):
    text, large = Path("multilabel").read_text(), 2**31 - 1
    Path("large").write_text(re.sub(r"(?m)^([01,]*)2 ", rf"\g<1>{large} ", text))
    assert "only the 3 in use" in cli(f"train large model {how}").err
    cli("train multilabel expected")
    assert cli("predict large model --scores --header").out.startswith(f"0 1 {large}\n")
    assert_allclose(load("model").coef_, load("expected").coef_, atol=1e-6)
    for one, other in (
        ("evaluate large model", "evaluate multilabel expected"),
        (
            "train large -v 2",
            "train multilabel -v 2",
        ),
    ):
        means = [json.loads(cli(f"{line} --json").out)["mean"] for line in (one, other)]
        assert means[0] == pytest.approx(means[1])


@pytest.mark.parametrize(
    ("kind", "flag", "header"),
    [
        ("binary", "", "label"),
        ("rare_first", "--scores", "2"),
        ("binary", "--probabilities", "-1 1"),
        ("multiclass", "--scores", "5 6 7"),
        ("multilabel", "", "labels"),
        ("multilabel", "--top-k 2", "top_1 top_2"),
    ],
)
def test_header(cli, data, monkeypatch, kind, flag, header):
    monkeypatch.setattr("fastmoc.model.fitted._SCORES_PER_BATCH", 200)
    cli(f"train {kind} model")
    line = f"predict {kind} model {flag}"
    assert cli(f"{line} --header").out == f"{header}\n{cli(line).out}"


def test_label_names_show_in_every_command(cli, data):
    names = ["sport", "New York, NY", "line\nbreak"]
    model = RareSVC().fit(data.X, pd.DataFrame(data.multilabel, columns=names))
    save(model, "model")
    spelt = np.array(["sport", '"New York, NY"', '"line\\nbreak"'])
    line = "predict multilabel model --one-based"
    assert cli(line).out.splitlines() == [",".join(spelt[row > 0]) for row in model.predict(data.X)]
    assert cli(f"{line} --scores --header").out.splitlines()[0] == " ".join(spelt)
    assert '"New York, NY":0.' in cli(f"{line} --top-k 1").out
    result = json.loads(cli("evaluate multilabel model --one-based --json").out)["labels"]
    assert [row["label"] for row in result] == names
    assert [row["positives"] for row in result] == data.multilabel.sum(axis=0).tolist()
    assert "top of sport" in cli("inspect model --top-features 1").out


@pytest.mark.parametrize("how", ["", "--stream", "--model moment", "--model moment --stream"])
def test_a_mostly_positive_batch_trains_the_positives(cli, data, how):
    lines = np.array(Path("binary").read_text().splitlines(keepends=True))
    Path("batch").write_text("".join([*lines[data.binary == 1], *lines[data.binary == -1][:20]]))
    cli("background binary corpus")
    cli(f"train batch model --background corpus {how}")
    (row,) = json.loads(cli("evaluate binary model --json").out)["labels"]
    assert (row["label"], row["auc"] > 0.85) == ("1", True)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("large_text", [0, 2**28])
def test_evaluate_agrees_with_scikit_learn(cli, data, monkeypatch, kind, large_text):
    monkeypatch.setattr("fastmoc.cli.svmlight.LARGE_TEXT", large_text)
    monkeypatch.setattr("fastmoc.model.fitted._SCORES_PER_BATCH", 200)
    cli(f"train {kind} model")
    result = json.loads(cli(f"evaluate {kind} model --json").out)
    X, model, y = fastmoc.read_svmlight(kind)[0], load("model"), getattr(data, kind)
    scores = model.decision_function(X).reshape(300, -1) * (-1 if kind == "rare_first" else 1)
    predicted = model.predict(X).toarray() if y.ndim == 2 else model.predict(X)
    assert result["accuracy"] == pytest.approx(metrics.accuracy_score(y, predicted))
    for row, score in zip(result["labels"], scores.T, strict=True):
        label = int(row["label"])
        truth, flagged = (v[:, label] == 1 if v.ndim == 2 else v == label for v in (y, predicted))
        assert row == pytest.approx(
            {
                "label": row["label"],
                "positives": truth.sum(),
                "auc": metrics.roc_auc_score(truth, score),
                "average_precision": metrics.average_precision_score(truth, score),
                "precision": metrics.precision_score(truth, flagged),
                "recall": metrics.recall_score(truth, flagged),
                "f1": metrics.f1_score(truth, flagged),
                "fpr": flagged[~truth].mean(),
            }
        )
    assert f"{result['mean']['auc']:.4f}" in cli(f"evaluate {kind} model").out


def test_evaluate_warns_where_no_label_occurs(cli, data):
    cli("train binary model")
    assert "name their labels alike" in cli("evaluate multiclass model").err


@pytest.mark.parametrize("base", [0, 1])
def test_a_test_file_is_never_shifted(cli, data, base):
    dump_svmlight_file(data.X, data.binary, "train", zero_based=base == 0)
    cli("train train model")
    Path("test").write_text(f"1 {3 + base}:1 500:7\n")
    expected = load("model").decision_function(np.eye(9)[[3]])
    assert_allclose(numbers(cli("predict test model --scores")), expected)


def test_a_model_from_python_needs_the_base(cli, data):
    save(MomentClassifier().fit(data.X, data.binary), "model")
    message = cli("predict binary model", 1).err
    assert all(flag in message for flag in ("--one-based", "--zero-based", "--like"))
    assert "=" not in message
    expected = load("model").predict(data.X)
    assert_array_equal(numbers(cli("predict binary model --one-based")), expected)
    assert_array_equal(numbers(cli("predict binary model --like multiclass")), expected)


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("MomentClassifierCV", {"nu": 0.5, "ridge": 15}),
        ("KernelMomentClassifier", {"n_landmarks": 20}),
        ("EvidenceSVC", {"C": 1, "gamma": 0.5}),
        ("EvidenceOneClassSVM", {"nu": 0.2, "gamma": 0.5}),
    ],
)
def test_any_saved_estimator(cli, data, name, parameters):
    model = getattr(fastmoc, name)(**parameters).fit(data.X[:90], data.binary[:90])
    save(model, "model")
    scores = numbers(cli("predict binary model --one-based --scores"))
    assert_allclose(scores, model.decision_function(data.X), atol=1e-9)
    result = json.loads(cli("evaluate binary model --one-based --json").out)
    assert result["mean"]["auc"] == pytest.approx(metrics.roc_auc_score(data.binary, scores))
    assert name in cli("inspect model").out


@pytest.mark.parametrize("large_text", [0, 2**28])
def test_a_background_of_several_files_has_one_base_and_width(cli, monkeypatch, large_text):
    monkeypatch.setattr("fastmoc.cli.svmlight.LARGE_TEXT", large_text)
    Path("a").write_text("1 1:2 3:4\n")
    Path("b").write_text("0:1\n1:6\n")
    cli("background a b out --rank 1 --sample-size 0")
    background, X = load("out"), np.array([[0, 2, 0, 4], [1, 0, 0, 0], [0, 6, 0, 0]])
    assert (background.index_base, background.rank, background.sample) == (0, 1, None)
    assert_allclose([background.mean, background.variance], [X.mean(axis=0), X.var(axis=0)])
    cli("background a b out --n-features 2")
    assert_allclose(load("out").mean, X.mean(axis=0)[:2])


@pytest.mark.parametrize("label", ["1 ", "", None])
@pytest.mark.parametrize("how", ["", "--stream"])
def test_train_on_a_background(cli, data, label, how):
    cli("background multilabel corpus")
    model, is_used = RareSVC(background=load("corpus")), data.X.any(axis=1)
    if label is None:
        cli(f"train binary model --background corpus {how}")
        model.fit(csr_array(data.X), data.binary)
    else:
        lines = np.array(Path("binary").read_text().splitlines())[(data.binary == 1) & is_used]
        Path("positives").write_text("".join(f"{label}{line[2:]} 77:1\n" for line in lines))
        cli(f"train positives model --background corpus {how}")
        model.fit(csr_array(data.X[(data.binary == 1) & is_used]))
    assert_allclose(load("model").decision_function(data.X), model.decision_function(data.X))
    assert json.loads(cli("evaluate binary model --json").out)["mean"]["auc"] > 0.8


def test_a_background_from_python_takes_the_files_base(cli, data):
    save(Background.from_data(data.X), "corpus")
    cli("train binary model --background corpus --one-based --no-sample")
    background = load("model").background_
    assert (background.index_base, background.sample) == (1, None)


def test_a_large_file_is_never_read_whole(cli, data, monkeypatch):
    monkeypatch.setattr("fastmoc.cli.svmlight.LARGE_TEXT", 100)
    monkeypatch.delattr("fastmoc.readers.svmlight.SvmlightReader.read")
    assert "300 rows" in cli("train binary model").out


def test_inspect_numbers_features_as_the_file_does(cli, data):
    cli("train binary model")
    lines = cli("inspect model --top-features 3").out.splitlines()
    facts = {name: value.strip() for name, value in (line.split("  ", 1) for line in lines)}
    assert (facts["classes"], facts["rare class"], facts["index base"]) == ("-1 1", "1", "1")
    assert {pair.split(":")[0] for pair in facts["top of 1"].split()} == {"1", "4", "7"}


def test_export(cli, data):
    cli("train binary model")
    cli("export model out")
    fastmoc.export_liblinear(load("model"), "expected")
    assert Path("out").read_text() == Path("expected").read_text()


def test_demo(cli):
    assert "3,000" in cli("demo --rows 3000 --features 2000").out
