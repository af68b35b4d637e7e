"""At its defaults, no command leaks a row, destroys a file or misreads one."""

import gzip
import json
import pickle
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import dump_svmlight_file

import fastmoc
from fastmoc import MomentClassifier, RareSVC, Review, load, save
from fastmoc.readers.chunks import Span
from tests.builders import corpus


def facts(cli, path):
    lines = cli(f"inspect {path}").out.splitlines()
    return {name: value.strip() for name, value in (line.split("  ", 1) for line in lines)}


@pytest.mark.parametrize(
    ("flags", "n_rows"),
    [
        ("", 0),
        ("--keep-rows", 600),
        ("--keep-rows --model moment", 300),
        ("--keep-rows --no-sample", 0),
    ],
)
def test_a_model_holds_rows_only_if_asked_to(cli, data, flags, n_rows):
    cli(f"train multiclass model {flags}")
    assert facts(cli, "model")["raw rows held"] == str(n_rows)
    result = cli("train binary next --background model", 0 if n_rows else 1)
    assert facts(cli, "next")["raw rows held"] == "0" if n_rows else "--keep-rows" in result.err


def test_inspect_counts_the_rows_of_every_kind_of_file(cli, data):
    X, y = data.X + np.random.default_rng(0).random(data.X.shape), data.binary
    detector = fastmoc.EvidenceOneClassSVM(gamma=0.5).fit(X[:60])
    two_samples = RareSVC(keep_rows=True, sample_size=7).fit(X, y)
    two_samples.set_params(background=fastmoc.Background.from_data(X[:9]))
    for obj, n_rows in [
        (fastmoc.Background.from_data(X), 300),
        (fastmoc.KernelMomentClassifier(n_landmarks=20).fit(X, y), 20),
        (detector, len(detector.support_)),
        (two_samples, two_samples.background_.sample.shape[0] + 9 + len(X)),
    ]:
        save(obj, "file")
        assert facts(cli, "file")["raw rows held"] == str(n_rows)
    Review(X, query=X[:2]).save("review")
    assert facts(cli, "review")["raw rows held"] == "2"


WRITERS = {
    "model": "train binary",
    "background": "background binary",
    "exported": "export model",
    "predictions": "predict binary model",
}
OTHER_FILES = {
    "unlabelled": b"1:1 4:0.5\n2:0.25 3:0.5\n",
    "falling": b"1:1 4:0.5\n2:1 3:0.50\n",
    "packed.gz": gzip.compress(b"1 1:1\n"),
    "numbers.csv": b"1,0,3\n0,5,1\n",
    "table.csv": b"id,text\n1,hello\n",
    "table.tsv": b"id\ttext\n1\thello\n",
    "matrix": b"1 0 3\n0 5 1\n",
    "texts": b"Where is my order?\nThanks, it came.\n",
    "words": b"oil\nbarrel\nprice\n",
    "ids": b"1041\n1042\n1057\n",
    "model.pkl": pickle.dumps(RareSVC()),
}


@pytest.mark.parametrize("kind", WRITERS)
def test_a_file_is_replaced_only_by_its_own_kind(cli, data, kind):
    for name, line in WRITERS.items():
        cli(f"{line} {name}")
        shutil.copy(name, f"old_{name}")
    for name, content in OTHER_FILES.items():
        Path(name).write_bytes(content)
    Review(data.X).save("review")
    Path("link").symlink_to("review")
    Path("empty").touch()
    others = [f"old_{name}" for name in WRITERS if name != kind]
    for name in [*others, *OTHER_FILES, "review", "link", "multiclass", "multilabel"]:
        before = Path(name).read_bytes()
        assert "name a new one, or delete" in cli(f"{WRITERS[kind]} {name}", 2).err
        assert Path(name).read_bytes() == before
    for name in ("empty", f"old_{kind}"):
        cli(f"{WRITERS[kind]} {name}")
        assert Path(name).read_bytes() == Path(kind).read_bytes()


@pytest.mark.parametrize("header", ["", "--header"])
def test_predictions_of_any_form_replace_each_other(cli, data, header):
    for kind in ("binary", "multiclass", "multilabel"):
        cli(f"train {kind} {kind}.model")
    names = ["sport", "New York, NY", "a:b"]
    save(RareSVC().fit(data.X, pd.DataFrame(data.multilabel, columns=names)), "named.model")
    Path("long").write_text(Path("binary").read_text() * 10)
    for model in ("binary", "multiclass", "multilabel", "named"):
        for form in ("", "--scores", "--probabilities", "--top-k 2", ""):
            cli(f"predict long {model}.model out --one-based {form} {header}")
            assert len(Path("out").read_text().splitlines()) == 3000 + bool(header)


@pytest.mark.parametrize("n_rows", [1, 5000])
def test_rows_of_several_labels_with_commas_in_them_are_predictions(cli, data, n_rows):
    names = ["sport", "New York, NY", "a:b"]
    save(RareSVC().fit(data.X, pd.DataFrame(data.multilabel, columns=names)), "named.model")
    Path("out").write_text('sport,"New York, NY"\n' * n_rows)
    cli("predict binary named.model out --one-based")
    assert len(Path("out").read_text().splitlines()) == 300


@pytest.mark.parametrize("form", ["--top-k 3", "--top-k 3 --header", "--probabilities --header"])
def test_predictions_are_known_again_however_long_their_lines(cli, data, form):
    names = [f"{first} {'long name ' * 3000}" for first in "abc"]
    save(RareSVC().fit(data.X, pd.DataFrame(data.multilabel, columns=names)), "named.model")
    Path("rows").write_text("1:1\n2:1\n")
    Path("expected").write_text(cli(f"predict rows named.model --one-based {form}").out)
    shutil.copy("expected", "out")
    cli(f"predict rows named.model out --one-based {form}")
    assert Path("out").read_text() == Path("expected").read_text()


@pytest.mark.parametrize("how", ["predict {} model --scores", "evaluate {} model"])
@pytest.mark.parametrize("zero_based", [True, False])
def test_a_files_own_comment_gives_its_base(cli, data, how, zero_based):
    for name, base in ("train", zero_based), ("test", not zero_based):
        dump_svmlight_file(data.X, data.binary, name, zero_based=base, comment="news")
    cli("train train model")
    assert cli(how.format("test")) == cli(how.format("train"))


def test_blank_labels_among_classes_are_not_taken_for_negatives(cli, data):
    dump_svmlight_file(data.X, data.binary > 0, "whole", zero_based=False)
    Path("blanks").write_text(Path("whole").read_text() + " 1:1 4:1\n")
    cli("train whole model")
    for line in ("evaluate blanks model", "train blanks other", "train blanks other --stream"):
        assert re.search("line 301: the row has no label.*--multilabel", cli(line, 1).err)
        cli(f"{line} --multilabel")


@pytest.mark.filterwarnings("default")
@pytest.mark.parametrize("kind", ["binary", "multiclass", "multilabel"])
def test_labels_that_the_model_lacks_are_listed_and_counted(cli, data, kind):
    cli(f"train {kind} model")
    known = json.loads(cli(f"evaluate {kind} model --json").out)
    Path("later").write_text(Path(kind).read_text() + "77 2:1\n" * 100)
    result = cli("evaluate later model --json")
    figures = json.loads(result.out)
    last = figures["labels"][-1]
    assert (last["label"], last["positives"], last["recall"]) == ("77", 100, 0)
    assert figures["accuracy"] == pytest.approx(known["accuracy"] * 300 / 400)
    assert figures["mean"]["recall"] < known["mean"]["recall"]
    assert "'77', which model lacks" in result.err


def test_rows_without_features_or_under_a_header_are_predicted(cli, data):
    cli("train binary model")
    empty = load("model").predict(np.zeros((1, 9)))[0]
    Path("rows").write_text("-1\n1\n-1\n")
    assert cli("predict rows model").out == f"{empty}\n" * 3
    assert "3 rows" in cli("evaluate rows model").out
    Path("headed").write_text("2 9\n1:1 4:1\n9:1\n")
    Path("plain").write_text("1:1 4:1\n9:1\n")
    assert cli("predict headed model --scores") == cli("predict plain model --scores")


@pytest.mark.filterwarnings("default")
def test_users_text_never_reaches_a_terminal_raw(cli, data):
    name = "\x1b[31mspam\nsecond\x9b"
    frame = pd.DataFrame(data.X).add_prefix(name)
    model = MomentClassifier(pos_label=name, class_weight={name: 2})
    save(model.fit(frame, np.where(data.binary > 0, name, "other")), "model")
    shutil.copy("binary", "\x1b[2Jdata")
    results = [cli("inspect model --top-features 2"), cli("inspect \x1b[2Jdata", 1)]
    results.append(cli("train binary \x1b[2Jmodel"))
    for form in ("", "--top-k 1", "--scores --header"):
        results.append(cli(f"predict binary model --one-based {form}"))
    text = "".join(result.out + result.err for result in results)
    assert text.replace("\n", "").isprintable()
    assert "\nsecond" not in text


@pytest.mark.parametrize("n_lines", [10, 10**6])
def test_a_compressed_file_is_judged_by_its_text(tmp_path, n_lines):
    (path := tmp_path / "rows.gz").write_bytes(gzip.compress(b"1 1:1 2:1\n" * n_lines))
    assert Span(str(path)).estimate_text_size(2**30) == 10 * n_lines
    assert (Span(str(path)).estimate_text_size(2**21) > 2**21) == (n_lines > 10)


@pytest.mark.parametrize(("model", "estimator"), [("svc", RareSVC), ("moment", MomentClassifier)])
def test_the_help_states_the_defaults_that_are_used(cli, model, estimator):
    text = " ".join(cli("train --help").out.split())
    for name in ("tol", "ridge"):
        entry = text.partition(f"--{name} FLOAT")[2].partition("]")[0]
        assert f"{getattr(estimator(), name):g} for {model}" in entry


def test_inspect_shows_a_threshold_that_one_label_was_given(cli):
    X, Y = corpus(n_labels=2)
    save(RareSVC().fit(X, Y).set_threshold(max_fpr=0.25, label=1), "file")
    assert facts(cli, "file")["threshold of 1"] == "max_fpr=0.25"
