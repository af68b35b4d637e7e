"""The commands on tables of texts, as people save them."""

import bz2
import csv
import gzip
import io
import json
import lzma
import re
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline

from fastmoc import RareSVC, load, save
from fastmoc.cli import options
from fastmoc.readers.tables.dialect import MAX_ROW_BYTES, Dialect
from tests.builders import assert_same

WORDS = {"007": "agent secret", "NA": "missing value", "true": "café naïve", "New York": "subway"}
TRAIN = "--text subject --text body --label topic"


def make_tickets(n_rows=240, seed=0):
    rng, rows = np.random.default_rng(seed), []
    filler = ["my", "the", "it's", "order,", 'a "b"', "please;", "help\nme", "#1", "today"]
    for number in range(n_rows):
        topic, other = rng.choice(list(WORDS), 2).tolist()
        tags = sorted({topic, other} if number % 3 == 0 else {topic}) if number % 7 else []
        body = " ".join([*rng.choice(filler, 4), *(WORDS[tag] for tag in tags)])
        subject = rng.choice(WORDS[topic].split()) if number % 7 else "hello"
        topic = topic if number % 7 else "other"
        rows.append([f"{number:04}", subject, body, topic, ",".join(tags)])
    return pd.DataFrame(rows, columns=["id", "subject", "body", "topic", "tags"])


TICKETS = make_tickets()
TEXTS = (TICKETS.subject + "\n" + TICKETS.body).tolist()
CSV = TICKETS.to_csv(index=False, lineterminator="\n")


@pytest.fixture
def tickets(cli):
    Path("tickets.csv").write_text(CSV, "utf-8")


def read(text, **keywords):
    return pd.read_csv(io.StringIO(text), dtype=str, keep_default_na=False, **keywords)


def test_from_a_table_to_a_tagger_and_back(cli, tickets):
    report = cli(f"train tickets.csv model {TRAIN} --report").out
    assert all(name in report for name in WORDS)
    for _ in range(2):  # It knows its own output again.
        cli("predict tickets.csv model tagged.csv --keep id --top-k 2")
    tagged, model = read(Path("tagged.csv").read_text("utf-8")), load("model")
    assert tagged.columns.tolist() == ["id", "label_1", "probability_1", "label_2", "probability_2"]
    assert tagged.id.equals(TICKETS.id)
    assert (tagged.label_1 == TICKETS.topic).mean() > 0.9
    assert tagged.label_1.tolist() == model.predict(TEXTS).tolist()
    exact = read(cli("predict tickets.csv model --probabilities").out)
    assert exact.columns.tolist() == [f"probability_{name}" for name in model.classes_]
    assert_same(exact.astype(float), model.predict_proba(TEXTS))
    assert model.columns_["text"] == ["subject", "body"]
    save(model, "again")
    assert cli("predict tickets.csv again").out == cli("predict tickets.csv model").out


def written(sep=",", **keywords):
    return TICKETS.to_csv(index=False, sep=sep, **{"lineterminator": "\n"} | keywords)


def with_lines(*lines):
    return CSV.replace("\n0100,", "\n" + "".join(lines) + "0100,")


VARIANTS = {
    "semicolons.csv": (written(";").encode(), ""),
    "pipes.txt": (written("|").encode(), ""),
    "tabs.tsv": (written("\t").encode(), ""),
    "colons.txt": (written(":").encode(), "--separator :"),
    "all_quoted.csv": (written(quoting=csv.QUOTE_ALL).encode(), ""),
    "all_quoted_semicolons.csv": (written(";", quoting=csv.QUOTE_ALL).encode(), ""),
    "all_quoted_tabs.txt": (written("\t", quoting=csv.QUOTE_ALL).encode(), ""),
    "commas_in_header.tsv": (written("\t").replace("tags", "a,b,c,d,e,f,g", 1).encode(), ""),
    "inches_in_header.csv": (CSV.replace("tags", '5" tags', 1).encode(), ""),
    "two_line_header.csv": (CSV.replace("tags", '"all\ntags"', 1).encode(), ""),
    "curly.csv": (CSV.replace("'", "’").encode(), ""),
    "bom_crlf.csv": (CSV.replace("\n", "\r\n").encode("utf-8-sig"), ""),
    "mixed_ends.csv": (CSV.replace("\n0", "\r\n0", 50).replace("\n02", "\r02").encode(), ""),
    "no_last_newline.csv": (CSV.rstrip().encode(), ""),
    "empty_rows.csv": (("\n,,,,\n" + with_lines("\n", ",,,,\n", "   \n") + "\n\n").encode(), ""),
    "header_case.csv": (
        CSV.replace("id,subject,body,topic", "ID, Subject ,BODY,Topic").encode(),
        "",
    ),
    "spaced_labels.csv": (CSV.replace(",NA,", ", NA ,", 9).encode(), ""),
    "title.csv": (("Tickets, all of them\n\n" + CSV).encode(), "--skip-lines 1"),
    "windows.csv": (CSV.encode("cp1252"), "--encoding cp1252"),
    "unicode.txt": (written("\t").encode("utf-16"), "--encoding utf-16"),
    "x[1]'s.csv.gz": (gzip.compress(CSV.encode()), ""),
    "packed.csv.bz2": (bz2.compress(CSV.encode()), ""),
    "packed.TSV.xz": (lzma.compress(written("\t").encode()), ""),
    "lines.jsonl": (TICKETS.to_json(orient="records", lines=True).encode(), ""),
    "array.json.gz": (gzip.compress(TICKETS.to_json(orient="records", indent=1).encode()), ""),
    "x[1].parquet": (TICKETS.to_parquet(), ""),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_a_file_as_people_save_it_gives_the_clean_files_model(cli, tickets, name):
    content, flags = VARIANTS[name]
    Path(name).write_bytes(content)
    cli(f"train tickets.csv clean {TRAIN}")
    assert cli(f"train {name} model {TRAIN} {flags}").err == ""
    assert Path("model").read_bytes() == Path("clean").read_bytes()
    cli("predict tickets.csv model expected.jsonl --keep id")
    cli(f"predict {name} model found.jsonl --keep id {flags}")
    expected = Path("expected.jsonl").read_text("utf-8").splitlines()
    if name == "empty_rows.csv":
        expected.insert(100, '{"id": "", "label": null, "probability": null}')
    assert Path("found.jsonl").read_text("utf-8").splitlines() == expected


def test_several_files_a_folder_and_standard_input(cli, tickets, monkeypatch):
    Path("parts").mkdir()
    TICKETS[:100].to_csv("parts/1.csv", index=False)
    TICKETS[100:].iloc[:, ::-1].to_parquet("parts/2.parquet")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(CSV.encode())))
    for number, data in enumerate(["tickets.csv", "parts", "parts/1.csv parts/2.parquet", "-"]):
        cli(f"train {data} model{number} {TRAIN}")
        assert Path(f"model{number}").read_bytes() == Path("model0").read_bytes()


LINE = CSV[: CSV.index("\n0100,")].count("\n") + 2


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "Tickets\n" + CSV, "no column 'subject', only 'Tickets'.*--skip-lines"),
        ("a.csv", CSV.encode("cp1252"), r"line \d+ is not utf-8.*--encoding"),
        ("a.csv", CSV.encode("utf-16-le"), "line 1 is not utf-8.*--encoding"),
        ("a.csv", with_lines("1,a\n"), f"line {LINE} has fewer cells"),
        ("a.csv", with_lines("\n", "1,a,b,c,d,e\n"), f"line {LINE + 1} has more cells"),
        ("a.csv", CSV + '1,"a,b,c,d\n2,a,b,c,d\n', "has a quote that is not closed"),
        ("a.csv", with_lines("1,a,b,,\n"), "row 101 .* has no label.*--skip-unlabelled"),
        ("a.csv", CSV.replace("topic,tags", "Topic,TOPIC", 1), "columns 'Topic', 'TOPIC'"),
        ("a.csv", "", "is empty"),
        ("a.csv", "subject,body,topic\n", "no rows"),
        ("a.csv", "subject,body,topic\na,b,x\nc,d,y\n", "nothing to learn"),
        ("a.csv", with_lines("1,a,b," + "x" * 1001 + ",\n"), "label of over 1,000"),
        ("a.tsv", 'subject\tbody\ttopic\n"a\tb\tx\nc"\td\ty\n', "1 rows if.* 2 if.*--no-quoting"),
        ("a.csv.gz", gzip.compress(CSV.encode())[:-20], "cannot be decompressed"),
        ("a.csv.bz2", bz2.compress(CSV.encode()) + b"x" * 99_999, "cannot be decompressed"),
        ("a.jsonl", '{"subject": "a"}\n{"subject":\n', "a.jsonl, row 2 is not a whole JSON"),
        ("a.jsonl", "[1]\n", "row 1 is not a whole JSON"),
        ("a.parquet", CSV, "cannot be read"),
        ("a.xlsx", "PK", "cannot be read as a workbook"),
    ],
    ids=lambda value: value[-30:] if isinstance(value, str) else "bytes",
)
def test_an_ambiguous_or_broken_file_gets_a_message_that_names_the_cause(
    cli, name, content, message
):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    [line] = cli(f"train {name} model {TRAIN}", 1).err.splitlines()
    assert re.search(message, line), line
    assert not Path("model").exists()


def test_a_quote_left_open_in_the_header_is_named(cli):
    Path("a.csv").write_text('text,"label\n' + "red apple,fruit\n" * 500)
    assert "header has a quote" in cli("train a.csv model --text text --label label", 1).err


def test_stray_quotes_in_a_tsv_swallow_no_rows(cli, tickets):
    cli(f"train tickets.csv model {TRAIN}")
    Path("a.tsv").write_text('subject\tbody\n"Hi\tone\n"Ho" he said\t5" nails\nthree\t"\n')
    kept = read(cli("predict a.tsv model --keep subject").out, sep="\t").subject
    assert kept.tolist() == ['"Hi', '"Ho" he said', "three"]
    Path("b.tsv").write_text('subject\tbody\n"a\tb\nc"\td\n')
    outputs = [cli(f"predict b.tsv model --{x}quoting").out for x in ("", "no-")]
    assert [len(read(each, sep="\t")) for each in outputs] == [1, 2]


def test_every_record_gets_one_row_even_an_empty_or_a_huge_one(cli, tickets):
    cli("train tickets.csv model --text body --label topic")
    texts = ["subway", "", "a\n\nb", "secret " * 150_000]
    pd.DataFrame({"body": texts}).to_csv("new.csv", index=False)
    expected = np.where([1, 0, 1, 1], load("model").predict(texts), "").tolist()
    assert read(cli("predict new.csv model").out).label.tolist() == expected
    Path("new.csv").write_text("body\nsubway\n\nagent\n")
    assert read(cli("predict new.csv model").out).label.tolist() == ["New York", "", "007"]
    Path("new.csv").write_text("body\n")
    assert cli("predict new.csv model").out == "label,probability\n"


@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz", "a.parquet"])
def test_a_cell_or_a_file_past_its_limit_is_refused(cli, name, monkeypatch):
    big = TICKETS.assign(body=["x" * (MAX_ROW_BYTES + 1), *TICKETS.body[1:]])
    write = "to_parquet" if name.endswith("parquet") else "to_csv"
    getattr(big, write)(name)
    assert "8,388,608" in cli(f"train {name} model {TRAIN}", 1).err
    getattr(TICKETS, write)(name)
    monkeypatch.setattr(options.TableOptions, "dialect", lambda _: Dialect(max_bytes=9000))
    assert "over 9,000 bytes" in cli(f"train {name} model {TRAIN}", 1).err


def test_three_ways_of_writing_tags_give_one_model(cli, tickets):
    lists = TICKETS.tags.map(lambda cell: [tag for tag in cell.split(",") if tag])
    TICKETS.assign(tags=lists).to_json("a.jsonl", orient="records", lines=True)
    TICKETS.assign(tags=lists).to_parquet("a.parquet")
    TICKETS.assign(tags=lists.map(" | ".join) + "|").to_csv("a.csv", index=False)
    answers = [("yes", "No"), ("1", "0"), ("x", ""), ("TRUE", "false")]
    ticks = {
        name[:3]: [yes if name in tags else no for tags in lists]
        for name, (yes, no) in zip(sorted(WORDS), answers, strict=True)
    }
    TICKETS.assign(**ticks).to_csv("b.csv", index=False)
    cli("train tickets.csv model --text body --label tags --label-separator ,")
    assert load("model")[-1].label_names_.tolist() == sorted(WORDS)
    assert (
        read(cli("predict tickets.csv model").out)
        .labels.str.split(",")
        .map(set)
        .equals(TICKETS.tags.str.split(",").map(set))
    )
    for data in [
        "a.jsonl --label tags",
        "a.parquet --label tags",
        "a.csv --label tags --label-separator |",
        "b.csv" + "".join(f" --label {name}" for name in ticks),
    ]:
        cli(f"train {data} other --text body")
        assert_same(load("other").predict_proba(TEXTS), load("model").predict_proba(TEXTS))
        assert json.loads(cli(f"evaluate {data.split()[0]} other --json").out)["accuracy"] > 0.95


@pytest.mark.parametrize(
    ("cell", "message"), [("maybe", "'maybe' in 'b'"), ("", "is blank in 'b'")]
)
def test_columns_of_yes_and_no_must_say_so(cli, cell, message):
    TICKETS.assign(a="no", b=["yes", "no"] * 119 + ["no", cell]).to_csv("a.csv")
    assert message in cli("train a.csv model --text body --label a --label b", 1).err


def test_numbers_and_truths_in_json_stay_as_written(cli):
    values = [7, "007", True, 1.5]
    rows = [{"a/b~": f"w{i % 4} w{i % 4}x", "y": values[i % 4]} for i in range(40)]
    Path("a.jsonl").write_text("\n".join(map(json.dumps, rows)))
    cli("train a.jsonl model --text a/b~ --label y")
    assert load("model").classes_.tolist() == ["007", "1.5", "7", "true"]


@pytest.mark.parametrize("flags", ["", "--label-separator ,"])
def test_both_forms_of_an_accent_are_one_label(cli, flags):
    topics = TICKETS.topic.replace({"007": "caf\xe9", "NA": "cafe\u0301"})
    TICKETS.assign(topic=topics).to_csv("a.csv")
    report = json.loads(cli(f"train a.csv model {TRAIN} {flags} --report --json").out)
    names = [each["label"] for each in report["labels"]]
    assert names == ["New York", "caf\xe9", "other", "true"]


def test_the_manuals_commands_run(cli):
    for name in "tickets", "new", "checked":
        Path(f"{name}.csv").write_text(CSV, "utf-8")
    text = (Path(__file__).parents[2] / "docs/tables.md").read_text("utf-8")
    for line in re.findall(r"^fastmoc (.*\.csv.*)", text, re.MULTILINE):
        cli(line)
    assert read(Path("tagged.csv").read_text("utf-8")).id.equals(TICKETS.id)


def test_evaluate_matches_by_name_and_counts_the_labels_that_it_does_not_know(cli, tickets):
    cli(f"train tickets.csv model {TRAIN}")
    test = make_tickets(100, 1)
    test.loc[:2, "topic"] = "", "Boston", "Boston"
    test.to_csv("test.csv")
    assert "--skip-unlabelled" in cli("evaluate test.csv model", 1).err
    result = cli("evaluate test.csv model --json --top-k 1 --keep-unlabelled")
    assert "'', 'Boston', which model lacks, 3 times" in result.err
    figures, predicted = (
        json.loads(result.out),
        load("model").predict(test.subject + "\n" + test.body),
    )
    assert (
        figures["accuracy"] == figures["top_k"][0]["precision"] == (predicted == test.topic).mean()
    )
    assert {
        row["label"]: row["positives"] for row in figures["labels"]
    } == test.topic.value_counts().to_dict()


def test_another_vectorisers_words_are_those_that_explain_gives(cli, tickets):
    vectorizer, model = TfidfVectorizer(ngram_range=(1, 2)), RareSVC()
    save(make_pipeline(vectorizer, model).fit(TEXTS, TICKETS.topic), "model")
    tagged = read(cli("predict tickets.csv model --text subject --text body --explain 2").out)
    names = vectorizer.get_feature_names_out()
    for text, label, words in zip(TEXTS[:30], tagged.label, tagged.words, strict=False):
        parts = model.explain(vectorizer.transform([text]), 99, label=label, feature_names=names)
        assert words == "; ".join([word for word, part in parts if part > 0][:2])
    assert "subway:" in cli("inspect model --top-features 2").out


def test_no_cell_can_run_as_a_formula(cli):
    cells = ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =x", "\t=x", "a\r=x", "-1.5"]
    frame = pd.DataFrame(
        {"=id": cells * 5, "text": ["= a", "- b"] * 20, "label": ["=a", "-b"] * 20}
    )
    frame.to_parquet("a.parquet")
    cli("train a.parquet model --text text --label label")
    rows = list(
        csv.reader(
            io.StringIO(cli("predict a.parquet model --keep =id --keep label --explain 1").out)
        )
    )
    assert rows[0] == ["'=id", "label", "predicted_label", "probability", "words"]
    assert [row[0] for row in rows[1:9]] == [*("'" + cell for cell in cells[:6]), "a\n=x", "-1.5"]
    assert {cell for row in rows for cell in row if cell.startswith(tuple("=+-@"))} == {"-1.5"}


@pytest.mark.parametrize("content", [CSV, "text,label,probability\na,b,0.5\n", "id,label\n1,a\n"])
def test_predictions_replace_no_other_table(cli, tickets, content):
    cli(f"train tickets.csv model {TRAIN}")
    Path("mine.csv").write_text(content, "utf-8")
    assert "does not hold predictions" in cli("predict tickets.csv model mine.csv --keep id", 2).err
    assert Path("mine.csv").read_text("utf-8") == content


@pytest.mark.parametrize("labels", ["--label topic", "--label tags --label-separator ,"])
def test_the_other_commands_read_tables_too(cli, tickets, labels):
    TICKETS[~TICKETS.tags.str.contains("true")].to_csv("early.csv")
    assert "accuracy" in cli(f"train tickets.csv -v 2 --text body {labels}").out
    cli(f"train early.csv model --text body {labels} --keep-rows")
    cli("update tickets.csv model")
    assert "true" in load("model")[-1].report()["label"]
    cli("recalibrate tickets.csv model")
    assert "true" in cli("inspect model --report").out
    wrong = TICKETS.copy()
    wrong.loc[(row := (TICKETS.tags == "007").argmax()), ["topic", "tags"]] = "NA"
    wrong.to_csv("wrong.csv")
    command = f"label-errors wrong.csv --text subject --text body {labels} --keep id -n 1"
    [found] = json.loads(cli(f"{command} --json").out)
    assert (found["row"], found["id"], found["text"]) == (row + 1, TICKETS.id[row], TEXTS[row])
    assert read(cli(command).out).text.tolist() == [TEXTS[row]]


def test_a_background_of_texts_serves_examples_alone(cli, tickets):
    cli("background tickets.csv pool --text body")
    is_topic = TICKETS.tags.str.contains("New York")
    TICKETS[is_topic][:25].to_csv("examples.csv")
    cli("train examples.csv model --background pool --pos-label city")
    assert ((read(cli("predict tickets.csv model").out).label == "city") == is_topic).mean() > 0.9
    vectorizer, background = load("pool")
    assert background.n_features == len(vectorizer.get_feature_names_out())


def test_a_pipeline_from_python_serves_the_command(cli):
    y = (TICKETS.topic == "007").to_numpy()
    save(make_pipeline(TfidfVectorizer(), RareSVC(keep_rows=True)).fit(TICKETS.body, y), "model")
    TICKETS.assign(spy=np.where(y, "TRUE", "FALSE")).to_csv("a.csv")
    assert "--text" in cli("predict a.csv model", 2).err
    assert set(read(cli("predict a.csv model --text body").out).label) == {"True", "False"}
    result = cli("evaluate a.csv model --text body --label spy --json")
    assert json.loads(result.out)["accuracy"] == load("model").score(TICKETS.body, y)
    cli("update a.csv model --text body --label spy")
    assert load("model").classes_.tolist() == [False, True]


@pytest.mark.parametrize("flags", ["", "--char-ngrams"])
@pytest.mark.parametrize("letters", ["的一是不了人我在有他", "กขคงจฉชซญด", "कखगघचछजझटठ"])
def test_scripts_without_spaces_or_with_vowel_signs(cli, flags, letters):
    rng, y = np.random.default_rng(0), np.arange(400) % 4 == 0
    parts = rng.choice(list(letters[2:]), (400, 10)).astype(object)
    is_hindi = letters[0] == "क"
    parts[:, 5] = np.where(y, *((" कि ", " का ") if is_hindi else (letters[:2], letters[1::-1])))
    frame = pd.DataFrame({"text": parts.sum(axis=1), "y": y})
    frame[:200].to_csv("a.csv")
    cli(f"train a.csv model --text text --label y {flags}")
    assert load("model").score(frame.text[200:], y[200:].astype(str)) > 0.95


@pytest.mark.parametrize(
    ("command", "status", "message"),
    [
        ("train tickets.csv out", 1, "--text and --label"),
        ("train tickets.csv out --text body", 2, "--label"),
        ("train tickets.csv out --label topic", 2, "--text is not given"),
        (f"train tickets.csv out {TRAIN} --stream", 2, "is for svmlight files"),
        (f"train tickets.csv out {TRAIN} --encoding hex", 2, "text encodings"),
        (f"train tickets.csv out {TRAIN} --pos-label NA", 1, "for two classes"),
        ("predict tickets.csv numeric --text body", 2, "holds no vectoriser"),
        ("predict binary numeric --keep id", 2, "is for tables"),
        ("predict binary model", 1, "no column 'subject'"),
        ("predict tickets.csv model out.xlsx", 2, "CSV or TSV"),
        ("export model out", 1, "no vectoriser"),
    ],
)
def test_tables_and_svmlight_files_are_not_confused(cli, data, tickets, command, status, message):
    cli("train binary numeric")
    cli(f"train tickets.csv model {TRAIN}")
    assert message in cli(command, status).err


def test_without_duckdb_the_message_names_the_extra(cli, tickets, monkeypatch):
    monkeypatch.setitem(sys.modules, "duckdb", None)
    assert "tables extra" in cli(f"train tickets.csv model {TRAIN}", 1).err


@pytest.mark.parametrize(
    ("name", "flags", "least"),
    [
        ("banking77_{}.csv", "--label category", 0.885),
        ("goemotions_{}.tsv.gz", "--label labels --label-separator ,", 0.595),
    ],
)
def test_the_first_label_of_real_texts(cli, real_data, name, flags, least):
    for part in "train", "test":
        Path(name.format(part)).symlink_to((real_data / "text" / name.format(part)).resolve())
    cli(f"train {name.format('train')} model --text text {flags}")
    cli(f"predict {name.format('test')} model first.csv --top-k 1")
    first = pd.read_csv("first.csv").label_1
    truth = pd.read_csv(name.format("test"), sep="\t" if "tsv" in name else ",").iloc[:, 1]
    assert np.mean([a in b.split(",") for a, b in zip(first, truth, strict=True)]) > least
