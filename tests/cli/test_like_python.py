"""Groups, new labels and the answers of competing classes, through the command."""

import json
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import dump_svmlight_file
from sklearn.pipeline import make_pipeline

from fastmoc import RareSVC, TextVectorizer, load
from fastmoc.cli.commands import train
from tests.builders import assert_same

TRAIN = "--text text --label y"


def sentences(n_documents, seed):
    """Synthetic sentences, which share their document's label and some of its words."""
    rng = np.random.default_rng(seed)
    rows = []
    for document in range(n_documents):
        y = int(rng.random() < 0.25)
        for _ in range(6):
            own = [f"d{seed}x{document}x{i}" for i in rng.integers(4, size=2)]
            topic = [f"t{rng.integers(8)}"] * (rng.random() < 0.15 + 0.5 * y)
            words = [*own, *topic, *(f"w{i}" for i in rng.integers(200, size=8))]
            rows.append({"text": " ".join(words), "y": str(y), "doc": f"{seed}-{document}"})
    return pd.DataFrame(rows)


def test_a_recall_holds_on_new_groups(cli):
    known = sentences(200, 0)
    known.to_csv("a.csv")
    sentences(400, 1).to_csv("new.csv")
    recalls = []
    for flag in "", "--group doc":
        cli(f"train a.csv model {TRAIN} --min-recall 0.9 --no-char-ngrams {flag}")
        recalls.append(json.loads(cli("evaluate new.csv model --json").out)["mean"]["recall"])
    assert recalls[0] < 0.6
    assert recalls[1] > 0.85
    python = make_pipeline(TextVectorizer(char_ngrams=False), RareSVC(min_recall=0.9))
    python.fit(known.text, known.y, raresvc__groups=known.doc)
    assert load("model").decision_function(known.text) == pytest.approx(
        python.decision_function(known.text), abs=0.01
    )


def test_folds_keep_a_group_together(cli):
    sentences(100, 0).to_csv("a.csv")
    line = f"train a.csv {TRAIN} -v 3 --json"
    assert json.loads(cli(line).out)["mean"]["auc"] > 0.93
    assert json.loads(cli(f"{line} --group doc").out)["mean"]["auc"] < 0.8


def test_an_update_reads_the_groups_that_the_model_remembers(cli):
    sentences(60, 0).to_csv("a.csv")
    more = sentences(140, 2)
    more.to_csv("more.csv")
    more.drop(columns="doc").to_csv("bare.csv")
    sentences(400, 1).drop(columns="doc").to_csv("new.csv")
    cli(f"train a.csv model {TRAIN} --min-recall 0.9 --group doc --keep-rows --no-char-ngrams")
    cli("update more.csv model")
    assert json.loads(cli("evaluate new.csv model --json").out)["mean"]["recall"] > 0.85
    assert "no column 'doc'" in cli("update bare.csv model", 1).err
    cli("update bare.csv model --group=")


def test_a_row_without_a_group_is_by_itself(cli):
    frame = sentences(60, 0).assign(blank="", own=range(360))
    frame.to_csv("a.csv")
    reports = [cli(f"train a.csv m {TRAIN} --group {x} --report --json") for x in ("blank", "own")]
    assert reports[0].out == reports[1].out


def topics(names, n_rows, seed):
    """Synthetic texts, of which some are hard to place."""
    rng = np.random.default_rng(seed)
    y = rng.choice(list(names), n_rows)
    shown = (
        [name if rng.random() < 0.7 else rng.choice(list(names)) for _ in range(3)] for name in y
    )
    words = ([f"{name * 3}{rng.integers(5)}" for name in each] for each in shown)
    texts = [" ".join([*each, *(f"w{i}" for i in rng.integers(50, size=5))]) for each in words]
    return pd.DataFrame({"text": texts, "y": y})


@pytest.mark.parametrize("flags", ["", "--multilabel", "--model moment --search --cv 2"])
def test_add_label_learns_a_label_and_its_new_words_from_examples(cli, flags):
    known = topics("abc", 300, 0)
    known.to_csv("a.csv")
    topics("z", 40, 1)[["text"]].to_csv("examples.csv")
    cli(f"train a.csv model {TRAIN} --keep-rows {flags}")
    before = load("model").decision_function(known.text)
    assert "learnt z from 40 rows" in cli("add-label examples.csv model z").out
    if flags == "--multilabel":
        assert_same(load("model").decision_function(known.text)[:, :3], before)

    pd.concat([topics("abc", 300, 2), topics("z", 50, 3)]).to_csv("new.csv")
    *_, new = json.loads(cli("evaluate new.csv model --json").out)["labels"]
    assert new["label"] == "z"
    assert new["f1"] > 0.9


def test_add_label_replaces_a_label_only_when_asked(cli):
    topics("abc", 300, 0).to_csv("a.csv")
    topics("a", 40, 1).to_csv("examples.csv")
    cli(f"train a.csv bare {TRAIN}")
    assert "--keep-rows" in cli("add-label examples.csv bare z", 1).err
    cli(f"train a.csv model {TRAIN} --keep-rows --multilabel")
    stored = Path("model").read_bytes()
    assert "--replace" in cli("add-label examples.csv model A", 1).err
    assert Path("model").read_bytes() == stored
    cli("add-label examples.csv model A --replace --prior 0.2")
    assert load("model")[-1].label_names_.tolist() == ["a", "b", "c"]
    assert load("model")[-1].prior_[0] == pytest.approx(0.2)


@pytest.mark.parametrize("name", ["binary", "multiclass", "multilabel"])
def test_add_label_on_svmlight_files_is_pythons(cli, data, name):
    examples = data.X[data.multilabel[:, 2] == 1]
    dump_svmlight_file(examples, np.zeros(len(examples)), "examples", zero_based=False)
    cli(f"train {name} model --keep-rows")
    python = load("model").add_label(examples, 9)
    assert "NAME must be one" in cli("add-label examples model nine", 2).err
    cli("add-label examples model 9")
    assert load("model").classes_.tolist() == python.classes_.tolist()
    assert load("model").predict_proba(data.X) == pytest.approx(
        python.predict_proba(data.X), abs=0.01
    )


def test_evaluate_lists_confusions_and_the_cuts_that_predict_obeys(cli):
    topics("abcd", 600, 0).to_csv("a.csv")
    new = topics("abcd", 1000, 1)
    new.loc[:2, "y"] = "unknown"
    new.loc[3, "text"] = "§"
    new.to_csv("new.csv")
    cli(f"train a.csv model {TRAIN}")
    result = json.loads(cli("evaluate new.csv model --json").out)

    def answers(floor):
        cli(f"predict new.csv model out.csv --keep y --top-k 1 --min-proba {floor}")
        return pd.read_csv("out.csv").dropna()

    mistakes = Counter(map(tuple, answers(0).query("y != label_1")[["y", "label_1"]].to_numpy()))
    listed = {(row["label"], row["predicted"]): row["rows"] for row in result["confusions"]}
    assert listed == dict(mistakes.most_common(10))

    assert [row["accuracy"] for row in result["min_proba"]] == [0.9, 0.95, 0.99]
    for row in result["min_proba"][:2]:
        kept = answers(row["min_proba"])
        assert (kept.y == kept.label_1).mean() >= row["accuracy"]
        assert len(kept) / 1000 == row["answered"]
        more = answers(row["min_proba"] - 0.0001)
        assert (more.y == more.label_1).mean() < row["accuracy"]
    assert f"{result['min_proba'][0]['min_proba']:.4f}" in cli("evaluate new.csv model").out


def test_an_accuracy_that_no_cut_reaches_has_none(cli):
    topics("abc", 300, 0).to_csv("a.csv")
    topics("abc", 100, 1).assign(y="other").to_csv("new.csv")
    cli(f"train a.csv model {TRAIN}")
    cuts = json.loads(cli("evaluate new.csv model --json").out)["min_proba"]
    assert [(row["min_proba"], row["answered"]) for row in cuts] == [(None, 0)] * 3


def test_the_help_of_train_has_every_option_in_a_short_section(cli):
    _, *sections = cli("train --help").out.split(":\n  -")
    assert all(section.count("\n  -") < 16 for section in sections)
    shown = [each for each in train.params if not getattr(each, "hidden", True)]
    assert sum(1 + section.count("\n  -") for section in sections) == len(shown) + 1
