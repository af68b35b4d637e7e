"""The output goes back where the input came from, and a stopped command leaves nothing behind."""

import csv
import datetime
import io
import json
import os
import signal
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

from fastmoc import load
from fastmoc.cli.commands import fastmoc
from fastmoc.cli.console import run

TAGS = {"refund now": ["Bills, cards", "Urgent"], "refund": ["Bills, cards"], "parcel": ["Post"]}
ROWS = pd.DataFrame(
    {"text": f"{text} w{i % 7}", "tags": tags, "topic": tags[0]}
    for i in range(20)
    for text, tags in TAGS.items()
)
needs_posix = pytest.mark.skipif(os.name != "posix", reason="needs signals and resource limits")


@pytest.fixture
def models(cli):
    ROWS.to_json("rows.jsonl", orient="records", lines=True)
    cli("train rows.jsonl model --text text --label topic")
    cli("train rows.jsonl tagger --text text --label tags")


def records(path):
    if path.endswith(".parquet"):
        return parquet.read_table(path).to_pylist()
    return list(map(json.loads, Path(path).read_text("utf-8").splitlines()))


def write(name, text):
    Path(name).write_bytes(text.encode())


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", 'id,text\n,\n1,parcel\n"",""\n \n2,parcel\n,\n'),
        ("a.tsv", "id\ttext\n\t\n1\tparcel\n\t\n2\tparcel\n\t\n"),
        ("a.csv", 'text\n\nparcel\n \nparcel\n""\n'),
        ("a.json", '[{}, {"text": "parcel"}, {"text": null}, {"text": "parcel"}, {}]'),
    ],
)
def test_an_empty_row_keeps_its_place(cli, models, name, text):
    write(name, text)
    cli(f"predict {name} model out.jsonl")
    assert [row["label"] for row in records("out.jsonl")] == [None, "Post", None, "Post", None]


@pytest.mark.parametrize(
    ("name", "header", "output", "start"),
    [
        ("a.csv", "\ufefftext;id", "out.csv", "\ufeffid;label;"),
        ("a.csv", "\ufefftext;id", "out.tsv", "\ufeffid\tlabel\t"),
        ("a.txt", "text|id", "out.txt", "id|label|"),
        ("a.csv", "text\tid", "out.csv", "id\tlabel\t"),
        ("a.tsv", "text\tid", "out.csv", "id,label,"),
    ],
)
def test_the_separator_and_the_mark_are_the_inputs(cli, models, name, header, output, start):
    write(name, f"{header}\n")
    for _ in range(2):  # It knows its own output again.
        cli(f"predict {name} model {output} --keep id")
    assert Path(output).read_text("utf-8") == f"{start}probability\n"


def test_redirected_output_is_utf8_with_line_feeds(cli, models, monkeypatch):
    write("a.csv", "\ufeffid;text\n😡;\n")
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "cp1252", newline="\r\n"))
    assert run(fastmoc, ["predict", "a.csv", "model", "--keep", "id"]) == 0
    assert sys.stdout.buffer.getvalue() == "\ufeffid;label;probability\n😡;;\n".encode()


def test_lists_whose_items_hold_a_comma_can_be_split_again(cli, models):
    first = next(csv.DictReader(io.StringIO(cli("predict rows.jsonl tagger --keep-all").out)))
    assert sorted(json.loads(first["labels"])) == json.loads(first["tags"]) == TAGS["refund now"]


@pytest.mark.parametrize("output", ["out.jsonl", "out.parquet"])
def test_lists_are_lists_and_numbers_are_numbers(cli, models, output):
    write("a.csv", 'id,text\n007,refund now\n"=1\n \n2",\n')
    cli(f"predict a.csv tagger {output} --keep id --explain 1")
    first, blank = records(output)
    tagger = load("tagger")
    exact = dict(zip(tagger[-1].label_names_, *tagger.predict_proba(["refund now"]), strict=True))
    assert (first["id"], sorted(first["labels"])) == ("007", TAGS["refund now"])
    assert first["probabilities"] == pytest.approx([exact[tag] for tag in first["labels"]])
    assert sorted(first["words"]) == [["now"], ["refund"]]
    assert blank == {"id": "=1\n \n2", "labels": [], "probabilities": [], "words": []}

    cli(f"predict a.csv tagger {output} --keep id --probabilities")
    first, blank = records(output)
    assert first["probability_Urgent"] == pytest.approx(exact["Urgent"])
    assert blank["probability_Urgent"] is None
    before = Path(output).read_bytes()
    assert "does not hold predictions" in cli(f"predict a.csv tagger {output}", 2).err
    assert Path(output).read_bytes() == before


def test_parquet_cells_keep_their_types(cli, models):
    columns = {
        "text": ["parcel", None],
        'it\'s "x"': ["=a\r\nb", "null"],
        "small": pa.array([-1, None], pa.int16()),
        "huge": pa.array([2**64 - 1, 0], pa.uint64()),
        "share": pa.array([0.1, float("inf")], pa.float32()),
        "price": [Decimal("12345678901234567890.10"), None],
        "time": pa.array([1_700_000_000_123_456_789, None], pa.timestamp("ns")),
        "day": [datetime.date(2024, 1, 31), None],
        "bytes": [b"\xff\\x00'", b""],
        "list": [["a, 'b\\", " NULL", "NULL", None, ""], []],
        "struct": [{"a b": "}", "n": [1.5]}, None],
    }
    parquet.write_table(table := pa.table(columns), "a.parquet")
    cli("predict a.parquet model out.parquet --keep-all")
    assert parquet.read_table("out.parquet").select(list(columns)).equals(table)
    parquet.write_table(table[:0], "a.parquet")
    cli("predict a.parquet model out.parquet --keep-all")
    assert parquet.read_table("out.parquet").select(list(columns)).equals(table[:0])


@pytest.mark.parametrize("output", ["out.jsonl", "out.parquet"])
def test_json_cells_keep_their_types(cli, models, output):
    rows = [
        {"text": "=a\r\n", "n": -1, "id": 2**64 - 1, "on": True, "x": {"y": [1]}, "no": None},
        {"text": "2024-01-31", "n": 2**62 + 1, "id": 7, "on": None, "x": None, "no": None},
    ]
    write("a.json", json.dumps(rows))
    cli(f"predict a.json model {output} --keep-all")
    kept = [dict(list(row.items())[:-2]) for row in records(output)]
    assert json.dumps(kept) == json.dumps(rows)


def test_all_columns_of_a_folder_are_matched_by_name(cli, models):
    Path("parts").mkdir()
    write("parts/1.jsonl", '{"id": null, "text": "a"}')
    write("parts/2.jsonl", '{"text": "b", "id": 2}')
    cli("predict parts model out.parquet --keep-all")
    assert [(x["id"], x["text"]) for x in records("out.parquet")] == [(None, "a"), (2, "b")]
    write("parts/3.csv", "text,id,note\nc,3,x\n")
    assert "differ in the columns 'note'" in cli("predict parts model --keep-all", 1).err


def test_columns_without_a_name_of_their_own_get_one(cli, models):
    write("a.csv", ",text,tag,tag,Label\n0,,a,b,c\n")
    cli("predict a.csv model out.parquet --keep-all")
    kept = {"1": "0", "text": "", "tag": "a", "tag_2": "b", "Label": "c"}
    assert records("out.parquet") == [kept | {"predicted_label": None, "probability": None}]


def test_label_errors_writes_whole_cells_and_a_suggestion(cli):
    url = "https://example.com/" + "tickets/" * 20
    texts = [f"{'see you' if i % 4 else 'win a prize'} a{i % 13} b{i % 17}" for i in range(200)]
    labels = ["ham" if i % 4 and i != 7 else "spam" for i in range(200)]
    lines = [f"{url}{i};{texts[i]};{labels[i]}\n" for i in range(200)]
    write("a.csv", "".join(["url;text;label\n", ";;\n", *lines]))
    command = "--text text --label label --keep url -n 1"
    [found] = csv.DictReader(io.StringIO(cli(f"label-errors a.csv {command}").out), delimiter=";")
    expected = {"given": "spam", "suggested": "ham", "url": f"{url}7", "text": texts[7]}
    assert (expected | {"row": "9"}).items() <= found.items()
    for _ in range(2):
        cli(f"label-errors a.csv out.parquet {command}")
    assert (expected | {"row": 9}).items() <= records("out.parquet")[0].items()
    write("b.csv", "".join(["url;text;label\n", "new;not yet read;\n", *lines]))
    [found] = json.loads(cli(f"label-errors b.csv {command} --skip-unlabelled --json").out)
    assert (expected | {"row": 9}).items() <= found.items()
    write("mine.csv", mine := "row,label,given,suggested,probability,text,verdict\n")
    assert "does not hold label errors" in cli(f"label-errors a.csv mine.csv {command}", 2).err
    assert Path("mine.csv").read_text() == mine


def run_after(preparation, line):
    """Run the command in a process of its own, whose temporary folder is `temp`."""
    Path("temp").mkdir()
    script = f"import os, resource, signal\n{preparation}\nfrom fastmoc.cli import main\nmain()"
    return subprocess.run(
        [sys.executable, "-c", script, *line.split()],
        env=os.environ | {"TMPDIR": os.path.abspath("temp")},
        capture_output=True,
        text=True,
    )


STOP_IN_QUERY = """
import threading
from fastmoc.readers.tables.reader import TableReader

def endless(self, *_):
    threading.Timer(0.1, os.kill, (os.getpid(), signal.{0})).start()
    self._database.rows("SELECT sum(hash(range)) FROM range(1000000000000)")

TableReader.batches = endless
signal.signal(signal.{0}, signal.SIG_DFL)
"""


@needs_posix
@pytest.mark.parametrize("name", ["SIGINT", "SIGHUP"])
def test_a_signal_within_a_query_ends_quietly_and_leaves_no_copy(cli, models, name):
    done = run_after(STOP_IN_QUERY.format(name), "predict rows.jsonl model out.parquet")
    assert (done.returncode, done.stderr) == (128 + getattr(signal, name), "")
    assert not [*Path("temp").iterdir(), *Path().glob("*.part"), *Path().glob("out*")]


@needs_posix
def test_a_copy_that_does_not_fit_names_its_folder(cli, models):
    limit = "resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))"
    error = run_after(limit, "predict rows.jsonl model").stderr
    assert f"does not fit in {os.path.abspath('temp')}" in error
    assert "TMPDIR" in error
