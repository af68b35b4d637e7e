"""What the commands make of a table's texts."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import StratifiedKFold, cross_val_score

from fastmoc import load

COLUMNS = "--text text --label label"


def write(name, texts, labels=None):
    pd.DataFrame({"id": range(len(texts)), "text": texts, "label": labels}).to_csv(name)


def read(text):
    return pd.read_csv(io.StringIO(text), dtype=str, keep_default_na=False)


def filler(rng, n_words, n_kinds=40):
    return " ".join(f"w{j}x" for j in rng.integers(0, n_kinds, n_words))


def write_topics(name, topics, n_each, seed=0):
    rng = np.random.default_rng(seed)
    labels = np.tile(topics, n_each)
    write(name, [f"{filler(rng, 4)} {topic}" for topic in labels], labels)


@pytest.mark.parametrize("flags", ["", "--top-k 2 --explain 1", "--probabilities", "--scores"])
def test_a_row_without_a_known_word_gets_no_answer(cli, flags):
    write_topics("a.csv", ["refund", "parcel"], 30)
    cli(f"train a.csv model {COLUMNS}")
    write("new.csv", ["", "refund", "Выиграйте приз", " "], "refund")
    result = cli(f"predict new.csv model --keep id {flags}")
    answers = read(result.out).set_index("id")
    assert (answers == "").all(axis=1).tolist() == [True, False, True, True]
    assert "3 rows have no word" in result.err
    assert json.loads(cli("evaluate new.csv model --json").out)["accuracy"] == 0.25


def test_a_model_of_few_words_answers_any_text_that_is_not_empty(cli):
    write_topics("a.csv", ["refund", "parcel", "parcel"], 30)
    cli(f"train a.csv model {COLUMNS} --n-nonzero 1 --no-char-ngrams")
    write("new.csv", ["", "w1x w2x"])
    assert (read(cli("predict new.csv model").out).label == "").tolist() == [True, False]
    assert b"w1x" not in Path("model").read_bytes()
    assert "1 terms (words, pairs)" in cli("inspect model").out


@pytest.mark.parametrize("flags", ["", "--no-char-ngrams"])
def test_one_weak_sign_does_not_decide_a_text(cli, flags):
    rng = np.random.default_rng(0)
    is_spam = np.arange(1600) % 8 == 0
    texts = [
        filler(rng, 14, 300)
        + "".join(f" s{j}" for j in rng.integers(0, 60, 3 * spam))
        + " /" * (rng.random() < (0.4 if spam else 0.02))
        for spam in is_spam.tolist()
    ]
    write("a.csv", texts, np.where(is_spam, "spam", "ham"))
    cli(f"train a.csv model {COLUMNS} {flags}")
    write("new.csv", ["N/A", "tulips / roses behind our old garden shed", texts[0]])
    chances = read(cli("predict new.csv model --probabilities").out).probability_spam.astype(float)
    assert (chances > 0.9).tolist() == [False, False, True]


def test_a_model_file_does_not_give_away_a_customer(cli):
    ticket = "I am Ottoline, card 4539 5787 6362 1486, mail vanterpool@zzmail.example"
    other = "refund to 4539-5787-6362-1486 or vanterpool@zzmail.example"
    texts = [f"parcel {i} is late" for i in range(20)] + [f"refund {i}" for i in range(20)]
    write("a.csv", [*texts, other, *[ticket] * 12], ["ship"] * 20 + ["billing"] * 33)
    cli(f"train a.csv model {COLUMNS}")
    terms = " ".join(load("model")[0].get_feature_names_out())
    assert "<number>" in terms
    assert not [secret for secret in ("otto", "4539", "vanter", "zzm") if secret in terms]
    assert "without e-mail addresses and long numbers" in cli("inspect model").out


def test_update_learns_new_words(cli):
    write_topics("a.csv", ["refund", "parcel", "login"], 60)
    cli(f"train a.csv model {COLUMNS} --keep-rows")
    write_topics("b.csv", ["crypto", "voucher"], 30, seed=1)
    cli("update b.csv model")
    write_topics("c.csv", ["crypto", "voucher", "refund"], 30, seed=2)
    assert json.loads(cli("evaluate c.csv model --json").out)["accuracy"] > 0.97


def test_update_learns_new_words_beside_a_background(cli):
    write_topics("a.csv", ["refund", "parcel", "login", "other"], 100)
    cli("background a.csv pool --text text")
    write_topics("b.csv", ["refund"], 20, seed=1)
    cli("train b.csv model --background pool --keep-rows --prior 0.25")
    write_topics("c.csv", ["chargeback"], 20, seed=2)
    cli("update c.csv model")
    write_topics("d.csv", ["chargeback", "refund", "login"], 10, seed=3)
    scores = read(cli("predict d.csv model --scores").out).to_numpy(float).reshape(10, 3)
    assert scores[:, :2].min() > scores[:, 2].max()


def test_a_loaded_tagger_takes_the_columns_that_it_remembers(cli):
    write_topics("a.csv", ["refund", "parcel"], 30)
    cli(f"train a.csv model {COLUMNS}")
    frame = pd.read_csv("a.csv")
    assert load("model").predict(frame).tolist() == frame.label.tolist()


def test_explain_lists_whole_words_with_their_runs(cli):
    write_topics("a.csv", ["refund", "parcel", "退款", "包裹"], 30)
    cli(f"train a.csv model {COLUMNS}")
    write("new.csv", ["w1x Refunded w2x", "w3x 退款"])
    tagged = read(cli("predict new.csv model --explain 3").out)
    assert tagged.label.tolist() == ["refund", "退款"]
    first, second = (cell.split("; ") for cell in tagged.words)
    assert first[0] == "refunded"
    assert set(first) <= {"refunded", "w1x", "w2x"}
    assert "退款" in second


@pytest.mark.parametrize("copy", ["{}", "Re: {} any news?"])
def test_a_text_and_its_copy_share_a_fold(cli, copy):
    rng = np.random.default_rng(0)
    texts = [filler(rng, 20, 3000) for _ in range(600)]
    labels = rng.choice(["yes", "no"], 600, p=[0.2, 0.8]).tolist()
    write("a.csv", texts + list(map(copy.format, texts)), labels * 2)
    assert json.loads(cli(f"train a.csv -v 5 {COLUMNS} --json").out)["mean"]["auc"] < 0.62


def test_each_fold_has_its_own_vocabulary(cli):
    rng = np.random.default_rng(0)
    labels = np.tile(list("abcdef"), 20)
    texts = [f"{filler(rng, 3)} {each}{rng.integers(12)} {filler(rng, 3)}" for each in labels]
    write("a.csv", texts, labels)
    found = json.loads(cli(f"train a.csv -v 4 {COLUMNS} --no-char-ngrams --json").out)["accuracy"]
    cli(f"train a.csv model {COLUMNS} --no-char-ngrams")
    folds = StratifiedKFold(4, shuffle=True, random_state=0)
    assert found == pytest.approx(cross_val_score(load("model"), texts, labels, cv=folds).mean())
