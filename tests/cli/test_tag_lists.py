"""However a table writes its tags, they give the plain table's model or a refusal that helps."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from fastmoc import load
from tests.builders import assert_same

TAGS = ["billing", "it's late", "log in", "refund", "urgent"]
TRAIN = "--text text --label tags"


def make(sizes=(1, 1, 2, 3), n_rows=200, seed=0):
    """Synthetic texts, and the list of each one's tags."""
    rng = np.random.default_rng(seed)
    chosen = [sorted(rng.choice(5, rng.choice(sizes), replace=False)) for _ in range(n_rows)]
    words = ([f"t{tag}{rng.integers(4)}" for tag in tags * 3] for tags in chosen)
    texts = [" ".join([*each, *(f"w{i}" for i in rng.integers(40, size=5))]) for each in words]
    return texts, [[TAGS[tag] for tag in tags] for tags in chosen]


TEXTS, LISTS = make((0, 1, 1, 2, 3))


def write(name, cells, texts=TEXTS):
    if name.endswith(".jsonl"):
        rows = ({"text": text, "tags": cell} for text, cell in zip(texts, cells, strict=True))
        Path(name).write_text("\n".join(map(json.dumps, rows)))
    else:
        frame = pd.DataFrame({"text": texts, "tags": list(cells)})
        (frame.to_parquet if name.endswith(".parquet") else frame.to_csv)(name)


def assert_as_plain(cli, cells, flags, texts=TEXTS):
    write("plain.csv", cells, texts)
    cli(f"train plain.csv plain {TRAIN} {flags}")
    assert_same(load("model").predict_proba(TEXTS), load("plain").predict_proba(TEXTS))


def ticks(tags, yes=1, no=0):
    return {tag: yes if tag in tags else no for tag in TAGS}


@pytest.mark.parametrize(
    ("name", "form", "flags"),
    [
        ("a.csv", repr, ""),
        ("a.csv", repr, "--label-separator ,"),
        ("a.csv", json.dumps, ""),
        ("a.csv", lambda tags: repr(tuple(tags)), ""),
        ("a.csv", lambda tags: repr(set(tags)), ""),
        ("a.csv", lambda tags: str(np.array(tags)), ""),
        ("a.csv", lambda tags: f"[{', '.join(tags)}]", "--label-separator ,"),
        ("a.csv", lambda tags: f"{{{','.join(tags)}}}", "--label-separator ,"),
        ("a.csv", lambda tags: tags[0] if len(tags) == 1 else json.dumps({"choices": tags}), ""),
        ("a.csv", lambda tags: repr(ticks(tags, True, False)), ""),
        ("a.jsonl", lambda tags: ticks(tags, 1.0, 0.0), ""),
        ("a.jsonl", lambda tags: dict.fromkeys(tags, True), ""),
        ("a.jsonl", lambda tags: list(ticks(tags).values()), ""),
        ("a.parquet", lambda tags: list(ticks(tags, True, False).values()), ""),
        ("a.csv", lambda tags: str(list(ticks(tags, 1.0, 0.0).values())), ""),
        ("a.csv", lambda tags: ";".join(ticks(tags, "1", "0").values()), "--label-separator ;"),
    ],
)
def test_a_list_or_an_object_is_read_as_its_tags(cli, name, form, flags):
    write(name, map(form, LISTS))
    assert not cli(f"train {name} model {TRAIN} {flags}").err
    assert_as_plain(cli, map(",".join, LISTS), "--label-separator ,")
    assert json.loads(cli(f"evaluate {name} model --json").out)["accuracy"] > 0.9


@pytest.mark.parametrize("joint", [",", ", ", "; ", "|", "#", " + ", "/", "::", "-", "\n"])
@pytest.mark.parametrize("sizes", [(1, 1, 2, 3), (2, 3)], ids=["also alone", "never alone"])
def test_joined_tags_are_refused_with_the_separator_that_reads_them(cli, joint, sizes):
    texts, lists = make(sizes)
    write("a.csv", map(joint.join, lists), texts)
    message = cli(f"train a.csv model {TRAIN}", 1).err
    assert not Path("model").exists()
    assert f"--label-separator {(joint.strip() or joint)[0]!r}" in message


def test_the_separator_is_not_a_sign_within_the_tags(cli):
    links = ([f"<http://a.example/{TAGS.index(tag)}>" for tag in tags] for tags in LISTS)
    write("a.csv", map(" ".join, links))
    assert "--label-separator ' '" in cli(f"train a.csv model {TRAIN} --multilabel", 1).err


def test_a_wrong_separator_is_refused(cli):
    write("a.csv", map("|".join, LISTS))
    assert "--label-separator '|'" in cli(f"train a.csv m {TRAIN} --label-separator ,", 1).err


@pytest.mark.parametrize(
    "classes",
    [
        ["Science", "Fiction", "Science Fiction", "History"],
        ["Salem, OR", "Portland, OR", "Portland, ME", "Bangor, ME"],
        ["Billing", "Billing > Refund", "Billing > Other", "Tech > Other"],
        ["Payday loan", "Payday loan, title loan, or personal loan", "Mortgage", "Debt"],
        ["very good", "good", "bad", "very bad"],
        ["1", "2", "1.2", "2.1"],
        ["(0, 1]", "(1, 2]", "(2, 3]", "[other]"],
    ],
    ids=lambda classes: classes[1],
)
def test_classes_with_signs_in_their_names_stay_whole(cli, classes):
    write("a.csv", classes * 50)
    cli(f"train a.csv model {TRAIN}")
    assert load("model").classes_.tolist() == sorted(classes)


def test_no_multilabel_takes_each_cell_as_one_class(cli):
    classes = ["a", "b", "a,b", "['c']"]
    write("a.csv", classes * 50)
    cli(f"train a.csv model {TRAIN} --no-multilabel")
    assert load("model").classes_.tolist() == sorted(classes)
    assert "lacks" not in cli("evaluate a.csv model").err


@pytest.mark.parametrize(
    "cell", [[{"name": "a"}], [[0, 4, "a"]], {"a": 0.7, "b": 0.3}, {"id": 7, "name": "a"}], ids=str
)
def test_deeper_structure_is_no_label(cli, cell):
    write("a.jsonl", [*LISTS[:-1], cell])
    assert re.search("row 200 .* list of names", cli(f"train a.jsonl model {TRAIN}", 1).err)


@pytest.mark.parametrize("form", [list, repr, lambda tags: list(ticks(tags).values())])
def test_lists_of_one_label_are_competing_classes(cli, form):
    texts, lists = make([1])
    write("a.jsonl", map(form, lists), texts)
    cli(f"train a.jsonl model {TRAIN}")
    assert_as_plain(cli, [tags[0] for tags in lists], "", texts)
    write("several.jsonl", map(form, LISTS))
    assert "lists several labels" in cli("evaluate several.jsonl model", 1).err


def test_the_advice_for_a_rate_on_classes_works(cli):
    texts, lists = make([1])
    write("a.csv", [tags[0] for tags in lists], texts)
    assert "--multilabel" in cli(f"train a.csv model {TRAIN} --min-precision 0.9", 1).err
    cli(f"train a.csv model {TRAIN} --min-precision 0.9 --multilabel")
    assert load("model").predict(texts).shape == (200, 5)


def test_several_columns_of_names_are_a_rows_tags(cli):
    pd.DataFrame([[*tags, "", "", ""][:3] for tags in LISTS], columns=list("abc")).assign(
        text=TEXTS
    ).to_csv("a.csv")
    cli("train a.csv model --text text --label a --label b --label c")
    assert_as_plain(cli, map(",".join, LISTS), "--label-separator ,")


@pytest.mark.parametrize("answers", [["oui", "non"], ["low", "mid", "high"], ["yes", "no", "?"]])
def test_columns_of_unknown_answers_are_no_names(cli, answers):
    cells = np.random.default_rng(0).choice(answers, (200, 2))
    pd.DataFrame(cells, columns=list("ab")).assign(text=TEXTS).to_csv("a.csv")
    assert "yes and no" in cli("train a.csv model --text text --label a --label b", 1).err


@pytest.mark.parametrize("flags", ["", "--label-separator ;", "--multilabel"])
def test_ids_are_no_labels(cli, flags):
    write("a.csv", range(1200), TEXTS * 6)
    assert "looks like ids" in cli(f"train a.csv model {TRAIN} {flags}", 1).err


# Rows that nobody has labelled

MORE_TEXTS, _ = make(seed=1)


@pytest.mark.parametrize(
    ("name", "form", "blank", "flags"),
    [
        ("a.jsonl", list, None, ""),
        ("a.parquet", list, None, ""),
        ("a.jsonl", list, [], ""),
        ("a.csv", ",".join, "", "--label-separator ,"),
    ],
)
def test_an_unfinished_export_is_refused_until_its_rest_is_skipped(cli, name, form, blank, flags):
    texts, lists = [*TEXTS, "t00"], [*LISTS, TAGS[:1]]
    write(name, [*map(form, lists), *[blank] * 200], texts + MORE_TEXTS)
    message = cli(f"train {name} model {TRAIN} {flags}", 1).err
    assert re.search("row 202 .* 200 of the 401 rows .* --skip-unlabelled", message)
    assert "200 of the 401" in cli(f"train {name} model {TRAIN} {flags} --skip-unlabelled").err
    assert_as_plain(cli, map(",".join, lists), "--label-separator ,", texts)
    assert "--skip-unlabelled" in cli(f"evaluate {name} model", 1).err
    assert "from 401 rows" in cli(f"train {name} model {TRAIN} {flags} --keep-unlabelled").out


def test_classes_with_blanks_can_be_used(cli):
    texts, lists = make([0, 1, 1])
    write("a.csv", map("".join, lists), texts)
    for flag in "", "--keep-unlabelled":
        assert "--skip-unlabelled" in cli(f"train a.csv model {TRAIN} {flag}", 1).err
    cli(f"train a.csv model {TRAIN} --skip-unlabelled")
    done = [row for row, tags in enumerate(lists) if tags]
    assert_as_plain(cli, [lists[row][0] for row in done], "", [texts[row] for row in done])


def test_a_blank_among_yes_and_no_is_unlabelled(cli):
    frame = pd.DataFrame(map(ticks, LISTS), dtype=object).assign(text=TEXTS)
    frame.loc[[3, 9], "urgent"] = None
    frame.to_csv("a.csv")
    line = "train a.csv model --text text --label billing --label urgent"
    assert re.search("row 4 .* 2 of the 200", cli(line, 1).err)
    assert "from 198 rows" in cli(f"{line} --skip-unlabelled").out


@pytest.mark.parametrize("order", ["sorted", "rare", "clustered"])
def test_long_gaps_that_have_a_reason_are_no_unfinished_export(cli, order):
    rng = np.random.default_rng(0)
    tags = {
        "sorted": np.repeat(["a", "a,b", "b", ""], [100, 50, 50, 1800]),
        "rare": np.where(rng.random(2000) < 0.004, "a", ""),
        "clustered": np.where(rng.random(200) < 0.05, "a", "").repeat(10),
    }[order]
    write("a.csv", tags, make(n_rows=2000)[0])
    assert "from 2,000 rows" in cli(f"train a.csv model {TRAIN} --label-separator ,").out
