"""The less usual tables give the plain table's model, or a message with a remedy that works."""

import csv
import io
import json
import re
import sys
import zipfile
from pathlib import Path
from xml.sax.saxutils import escape

import pandas as pd
import pytest

from fastmoc import load
from fastmoc.readers.tables import lines, workbook

WORDS = {"bill": 'refund "my" café', "post": "parcel, late", "007": "secret agent\\"}
ROWS = pd.DataFrame(
    [{"text": f"{WORDS[topic]} w{i % 7}", "topic": topic} for i in range(20) for topic in WORDS]
)
RECORDS = ROWS.to_dict("records")
SHEET = [list(ROWS), *ROWS.to_numpy().tolist()]
TRAIN = "--text text --label topic"


@pytest.fixture
def model(cli):
    ROWS.to_csv("plain.csv", index=False)
    cli(f"train plain.csv model {TRAIN}")
    return load("model")


def rows_of(text):
    return list(csv.reader(io.StringIO(text)))


def as_workbook(**sheets):
    """A cell is a text, a number, or its XML in bytes. A name that starts with _ hides a sheet."""

    def cell(place, value):
        if isinstance(value, str):
            value = f't="inlineStr"><is><t>{escape(value)}</t></is>'.encode()
        elif not isinstance(value, bytes):
            value = f"><v>{value}</v>".encode()
        return f'<c r="{place}" {value.decode()}</c>'

    def sheet(rows):
        if not isinstance(rows, dict):
            rows = {
                f"{'ABCDEFGH'[column]}{number}": value
                for number, row in enumerate(rows, 1)
                for column, value in enumerate(row)
                if value is not None
            }
        cells = "".join(f"<row>{cell(place, value)}</row>" for place, value in rows.items())
        return f"<worksheet><sheetData>{cells}</sheetData></worksheet>"

    listed = links = ""
    parts = {}
    for name, rows in sheets.items():
        state = "hidden" if name.startswith("_") else "visible"
        listed += f'<sheet name="{name}" state="{state}" r:id="{name}"/>'
        links += f'<Relationship Id="{name}" Type="{LINK}/worksheet" Target="worksheets/{name}"/>'
        parts[f"xl/worksheets/{name}"] = sheet(rows)
    main = f'<Relationship Id="a" Type="{LINK}/officeDocument" Target="xl/workbook.xml"/>'
    formats = '<xf numFmtId="0"/><xf numFmtId="14"/><xf numFmtId="22"/>'
    parts["_rels/.rels"] = f"<Relationships>{main}</Relationships>"
    parts["xl/_rels/workbook.xml.rels"] = f"<Relationships>{links}</Relationships>"
    parts["xl/workbook.xml"] = f'<workbook xmlns:r="{LINK}"><sheets>{listed}</sheets></workbook>'
    parts["xl/styles.xml"] = f"<styleSheet><cellXfs>{formats}</cellXfs></styleSheet>"
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in parts.items():
            archive.writestr(name, content)
    return file.getvalue()


def write(name, content):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())


LINK = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
NESTED = [{"data": {"it's": x["text"]}, "answers": [{"topic": x["topic"]}]} for x in RECORDS]
IN_NESTED = "--text data.it's --label answers.0.topic"
BACKSLASHED = "text,topic\n" + "".join(
    f"{json.dumps(x['text'], ensure_ascii=False)},{x['topic']}\n" for x in RECORDS
)
NUMBERED = "--no-header --text 1 --label 2"
READABLE = {
    "nested.json": (json.dumps(NESTED), IN_NESTED),
    "nested.parquet": (pd.DataFrame(NESTED).to_parquet(), IN_NESTED),
    "dotted.json": (
        json.dumps([x | {"a.b": x["text"], "a": {"b": "other"}} for x in RECORDS]),
        "--text a.b --label topic",
    ),
    "bytes.parquet": (ROWS.map(str.encode).to_parquet(), TRAIN),
    "nested_bytes.parquet": (
        pd.DataFrame({"row": ROWS.map(str.encode).to_dict("records")}).to_parquet(),
        "--text row.text --label row.topic",
    ),
    "bare.csv": (ROWS.to_csv(index=False, header=False), NUMBERED),
    "bare.tsv": (ROWS.to_csv(index=False, header=False, sep="\t"), NUMBERED),
    "numbered.csv": (ROWS.to_csv(header=[0, 1]), "--text 0 --label 1"),
    "spark.csv": (BACKSLASHED, f"{TRAIN} --escape \\"),
    "book.xlsx": (as_workbook(Empty=[], Tickets=SHEET, _lists=[["a"]]), TRAIN),
    "sheets.xlsx": (as_workbook(Notes=[["text"]], Tickets=SHEET), f"{TRAIN} --sheet tickets"),
    "gaps.xlsx": (as_workbook(A=[[], *([None, *x] for x in SHEET), [], [None, " "]]), TRAIN),
    "title.xlsx": (as_workbook(A=[[], ["Title"], [], *SHEET]), f"{TRAIN} --skip-lines 2"),
    "bare.xlsx": (as_workbook(A=SHEET[1:]), NUMBERED),
}


@pytest.mark.parametrize("name", READABLE)
def test_the_model_is_that_of_the_plain_table(cli, model, name):
    content, flags = READABLE[name]
    write(name, content)
    assert "from 60 rows" in cli(f"train {name} other {flags}").out
    assert load("other").classes_.tolist() == model.classes_.tolist()
    assert (load("other").predict_proba(ROWS.text) == model.predict_proba(ROWS.text)).all()


BY_ROW = "an object for each row"
REFUSED = {
    "columns.json": (ROWS.to_json(), BY_ROW),
    "columns.jsonl": (ROWS.to_json(), BY_ROW),
    "lists.json": (json.dumps(ROWS.to_dict("list") | {"version": 1}), BY_ROW),
    "split.json": (ROWS.to_json(orient="split"), BY_ROW),
    "index.json": (ROWS.to_json(orient="index"), BY_ROW),
    "values.json": (ROWS.to_json(orient="values"), BY_ROW),
    "empty.json": ("[]", "is empty"),
    "array.jsonl": (json.dumps(RECORDS, indent=1), "name it .json"),
    "nested.json": (json.dumps(NESTED), "as in data.text"),
    "latin.parquet": (ROWS.map(lambda x: x.encode("cp1252")).to_parquet(), "not UTF-8"),
    "bare.csv": (ROWS.to_csv(header=False), "--no-header"),
    "spark.csv": (BACKSLASHED, r"line 2 has a backslash.*--escape"),
    "sheets.xlsx": (as_workbook(May=SHEET, June=SHEET), "'May', 'June'.*--sheet"),
    "empty.xlsx": (as_workbook(A=[]), "has no cells"),
    "far.xlsx": (as_workbook(A={"A1": "text", "XFD1048576": 1}), "stray cells"),
    "offset.xlsx": (as_workbook(A={"XFD1048576": "text"}), "stray cells"),
    "text.xls": ("text\na\n", "name it .csv"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_the_refusal_names_the_remedy(cli, name):
    content, message = REFUSED[name]
    write(name, content)
    error = cli(f"train {name} model {TRAIN}", 1).err
    assert re.search(message, error), error


def test_one_record_is_one_row(cli, model):
    write("one.json", json.dumps({"data": {"text": "parcel late"}, "tags": ["a", "b"]}))
    assert rows_of(cli("predict one.json model --text data.text").out)[1][0] == "post"


def test_a_first_row_that_holds_a_columns_number_is_not_taken_for_a_header(cli):
    ROWS.set_axis(range(2, 62)).to_csv("a.csv", header=False)
    cli("train a.csv model --no-header --text 2 --label 3")
    assert "--no-header" in cli("predict a.csv model", 1).err
    found = rows_of(cli("predict a.csv model --no-header").out)
    assert [row[0] for row in found[1:]] == ROWS.topic.tolist()


@pytest.mark.parametrize("longest_line", [7, 50, 2**23])
def test_half_an_emoji_is_replaced_wherever_a_long_array_is_cut(
    cli, model, monkeypatch, longest_line
):
    monkeypatch.setattr(lines, "MAX_ROW_BYTES", longest_line)
    texts = ["a \ud83d", "\ude00 b", "😀\ud83d😀", "\\ud83d", "\\\ud83d", "😀" * 30] * 9
    write("a.json", json.dumps([{"text": text} for text in texts]))
    found = rows_of(cli("predict a.json model --keep text").out)
    assert [row[0] for row in found[1:]] == [re.sub("[\ud800-\udfff]", "\ufffd", x) for x in texts]


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_folders_give_their_column_to_the_parts_that_lack_it(cli, suffix):
    parts = {"a%2Fb": "bill", "007": "007", "__HIVE_DEFAULT_PARTITION__": "post"}
    for value, topic in parts.items():
        folder = Path(f"parts/topic=wrong/kind={value}")
        folder.mkdir(parents=True)
        getattr(ROWS[ROWS.topic == topic], f"to_{suffix}")(folder / f"0.{suffix}")
    cli(f"train parts model {TRAIN}")
    cli("predict parts model out.jsonl --keep kind")
    found = map(json.loads, Path("out.jsonl").read_text().splitlines())
    assert {x["label"]: x["kind"] for x in found} == {"bill": "a/b", "007": "007", "post": None}


def test_columns_of_one_name_hold_a_list_of_tags(cli):
    both = ROWS.assign(more=["urgent", "", "", ""] * 15)
    both.to_csv("a.csv", index=False, header=["text", "topic", "topic"])
    cli(f"train a.csv model {TRAIN}")
    assert load("model")[-1].label_names_.tolist() == ["007", "bill", "post", "urgent"]
    header, first, *_ = rows_of(cli("predict a.csv model --keep topic").out)
    assert (header[:2], first[:2]) == (["topic", "topic"], ["bill", "urgent"])


def test_a_workbooks_cells_are_as_a_person_sees_them(cli, model):
    names = ["text", 2024, "share", "done", "day", "time", "error"]
    cells = ["007", 1, 0.25, b't="b"><v>1</v>', b's="1"><v>45322</v>', b's="2"><v>45322.5</v>']
    write("a.xlsx", as_workbook(A=[names, [*cells, b't="e"><v>#N/A</v>'], [], ["parcel late"]]))
    header, first, empty, last = rows_of(cli("predict a.xlsx model --keep-all").out)
    assert header == [*map(str, names), "label", "probability"]
    assert first[:7] == ["007", "1", "0.25", "TRUE", "2024-01-31", "2024-01-31 12:00:00", "#N/A"]
    assert (empty, last[7]) == ([""] * 9, "post")
    cli("predict a.xlsx model out.parquet --keep-all")
    typed = pd.read_parquet("out.parquet").iloc[0].tolist()
    noon = pd.Timestamp("2024-01-31 12:00")
    assert typed[:6] == ["007", 1, 0.25, True, noon.date(), noon]
    cli("predict a.xlsx model out.csv")
    assert Path("out.csv").read_text("utf-8").startswith("\ufefflabel,")


def test_a_workbook_needs_its_sheet_its_limit_and_its_library(cli, monkeypatch):
    write("a.xlsx", as_workbook(A=SHEET))
    command = f"train a.xlsx model {TRAIN}"
    assert "no sheet 'B', only 'A'" in cli(f"{command} --sheet B", 1).err
    monkeypatch.setattr(workbook, "MAX_WORKBOOK_BYTES", 2 * Path("a.xlsx").stat().st_size)
    assert "inflates to over" in cli(command, 1).err
    monkeypatch.setitem(sys.modules, "python_calamine", None)
    assert "tables extra" in cli(command, 1).err
