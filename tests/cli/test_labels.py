"""A table's labels mean the same, however they are spelt and in however many columns."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from fastmoc import load
from tests.builders import assert_same

TOPICS = ["parcel is late", "reset my password", "refund my invoice"]


def rows(seed=0, count=120):
    rng = np.random.default_rng(seed)
    topic = np.arange(count) % 3
    noise = (" ".join(f"w{i}" for i in rng.integers(30, size=5)) for _ in topic)
    texts = [f"{TOPICS[each]} {words}" for each, words in zip(topic, noise, strict=True)]
    return pd.DataFrame({"text": texts}), topic


def write(name, classes, seed=0):
    frame, topic = rows(seed)
    frame.assign(y=np.array(classes)[topic]).to_csv(name, index=False)


def write_ticks(name, seed=0, ticks=("0", "1"), **columns):
    frame, topic = rows(seed)
    cells = {column: np.where(topic == own, ticks[1], ticks[0]) for column, own in columns.items()}
    frame.assign(**cells).to_csv(name, index=False)


@pytest.mark.parametrize("twin", ["Other", "OTHER", "other.", "ｏｔｈｅｒ"])
@pytest.mark.parametrize("flags", ["", "--label-separator ,"])
def test_twins_in_one_table_are_its_commonest_spelling(cli, twin, flags):
    write("clean.csv", ["ship", "login", "other"])
    mixed = pd.read_csv("clean.csv")
    mixed.loc[(mixed.y == "other") & (mixed.index < 30), "y"] = twin
    mixed.to_csv("mixed.csv", index=False)
    cli(f"train clean.csv clean --text text --label y {flags}")
    assert f"{twin!r} as 'other'" in cli(f"train mixed.csv model --text text --label y {flags}").err
    assert_same(load("model").predict_proba(mixed.text), load("clean").predict_proba(mixed.text))


@pytest.mark.parametrize(
    ("first", "later"),
    [
        (["ship", "login", "other"], ["SHIP", "Login", "other"]),
        (["1", "2", "3"], ["1.0", "2.0", "3.0"]),
        (["True", "False", "False"], ["TRUE", "false", "FALSE"]),
        (["yes", "no", "no"], ["1", "0", "0"]),
        (["1", "0", "0"], ["+1", "-1", "-1"]),
    ],
    ids=str,
)
def test_later_commands_read_other_spellings_as_the_models(cli, first, later):
    write("first.csv", first)
    results = []
    for classes in first, later:
        write("more.csv", classes, seed=1)
        write("checked.csv", classes, seed=2)
        cli("train first.csv model --text text --label y --keep-rows")
        updated = cli("update more.csv model")
        assert ("merged" in updated.err) == (classes is later)
        assert "new labels" not in updated.out
        cli("recalibrate checked.csv model")
        results.append(cli("evaluate more.csv model --json").out)
    assert results[0] == results[1]
    assert load("model").classes_.tolist() == sorted(set(first))


@pytest.mark.parametrize("classes", [["-1", "0", "1"], ["7", "07", "007"], ["1.1", "1.10", "no"]])
def test_labels_that_differ_stay_apart(cli, classes):
    write("a.csv", classes)
    assert not cli("train a.csv model --text text --label y").err
    assert load("model").classes_.tolist() == sorted(classes)


def test_update_lists_the_labels_that_it_adds(cli):
    write("first.csv", ["ship", "other", "other"])
    write("more.csv", ["ship", "log, in", "other"], seed=1)
    cli("train first.csv model --text text --label y --keep-rows")
    assert cli("update more.csv model").out.endswith('; new labels: "log, in"\n')


def test_a_column_of_ticks_is_one_tag_whatever_its_case_and_company(cli):
    write_ticks("first.csv", Ship=0, Login=1)
    write_ticks("more.csv", 1, Ship=0, Login=1, Billing=2)
    cli("train first.csv model --text text --label Ship --label Login --keep-rows")
    cli("update more.csv model --label ship --label LOGIN")
    result = cli("update more.csv model --label Billing")
    assert "counts as having 'Ship', 'Login'" in result.err
    assert load("model")[-1].label_names_.tolist() == ["Ship", "Login", "Billing"]
    [ship, *_] = json.loads(cli("evaluate more.csv model --label ship --json").out)["labels"]
    assert (ship["label"], ship["positives"]) == ("Ship", 40)


@pytest.mark.parametrize("tick", ["x", "yes", "1"])
def test_one_column_of_ticks_and_blanks_is_a_tag(cli, tick):
    write_ticks("a.csv", ticks=("", tick), urgent=0)
    cli("train a.csv model --text text --label urgent")
    assert load("model")[-1].label_names_.tolist() == ["urgent"]
    assert json.loads(cli("evaluate a.csv model --json").out)["accuracy"] == 1


def test_a_tag_that_no_checked_row_has_is_recalibrated_too(cli):
    write("first.csv", ["ship", "login", ""])
    frame, topic = rows(1, 600)
    frame.assign(y=np.array(["ship", "", ""])[topic]).to_csv("checked.csv", index=False)
    cli("train first.csv model --text text --label y --label-separator ,")
    assert not cli("recalibrate checked.csv model").err
    assert load("model")[-1].prior_[0] < 0.01


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet", "a.csv"])
def test_nan_is_a_missing_label(cli, name):
    frame, topic = rows()
    y = np.array([1.0, 2.0, np.nan])[topic]
    if name == "a.jsonl":
        records = ({"text": text, "y": each} for text, each in zip(frame.text, y, strict=True))
        Path(name).write_text("\n".join(map(json.dumps, records)))
    elif name == "a.csv":
        frame.assign(y=y).to_csv(name, na_rep="NaN")
    else:
        pl = pytest.importorskip("polars")
        pl.DataFrame({"text": list(frame.text), "y": y}).write_parquet(name)
    assert "has no label, so 40 of" in cli(f"train {name} model --text text --label y", 1).err
