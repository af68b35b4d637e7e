"""A streamed file is parsed once, leaves nothing behind, and does not need room on the disk."""

import bz2
import errno
import gzip
import io
import lzma
import os
import shutil
import tempfile
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest

from fastmoc.cli import svmlight
from fastmoc.readers.chunks import Span

PACKERS = {"": bytes, ".gz": gzip.compress, ".bz2": bz2.compress, ".xz": lzma.compress}


@pytest.fixture(autouse=True)
def watch(monkeypatch, tmp_path):
    """Cut files into many blocks, and list the passes over text and the temporary files."""
    seen = SimpleNamespace(passes=[], files=[], folder=tmp_path / "temporary")
    seen.folder.mkdir()
    chunks = Span.chunks
    make = tempfile.TemporaryFile

    def counted(span, *arguments):
        seen.passes.append(span.name)
        return chunks(span, *arguments)

    def noted(**options):
        file = make(**options)
        if "dir" not in options:  # Numba tries the folder of its cache so.
            seen.files.append(file)
        return file

    monkeypatch.setattr(Span, "chunks", counted)
    monkeypatch.setattr(tempfile, "TemporaryFile", noted)
    monkeypatch.setattr(tempfile, "tempdir", str(seen.folder))
    reader = partial(svmlight.SvmlightReader, block_size=500)
    monkeypatch.setattr(svmlight, "SvmlightReader", reader)
    return seen


class SmallDisk(io.BytesIO):
    def write(self, data):
        if self.tell() > 5000:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return super().write(data)


@pytest.mark.parametrize("suffix", PACKERS)
@pytest.mark.parametrize("command", ["train", "background"])
def test_a_file_is_parsed_once(cli, data, watch, monkeypatch, command, suffix):
    monkeypatch.setattr(svmlight, "LARGE_TEXT", 100)
    Path(f"rows{suffix}").write_bytes(PACKERS[suffix](Path("multilabel").read_bytes()))
    assert "300 rows" in cli(f"{command} rows{suffix} out").out
    assert watch.passes == [f"rows{suffix}"]
    assert [file.closed for file in watch.files] == [True]
    assert not list(watch.folder.iterdir())


def test_a_large_file_is_parsed_once_to_be_evaluated(cli, data, watch, monkeypatch):
    cli("train multilabel model")
    expected = cli("evaluate multilabel model --top-k 2").out
    watch.passes.clear()
    monkeypatch.setattr(svmlight, "LARGE_TEXT", 100)
    assert cli("evaluate multilabel model --top-k 2").out == expected
    assert watch.passes == ["multilabel"]


@pytest.mark.parametrize("kind", ["binary", "multiclass", "multilabel"])
@pytest.mark.parametrize("cause", ["No space left", "half of its free space"])
def test_without_room_the_text_is_parsed_again_to_the_same_model(
    cli, data, watch, monkeypatch, kind, cause
):
    assert cli(f"train {kind} spooled --stream").err == ""
    if cause == "No space left":
        monkeypatch.setattr(tempfile, "TemporaryFile", lambda **_: SmallDisk())
    else:
        monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10_000))
    (warning,) = cli(f"train {kind} parsed --stream").err.splitlines()
    assert all(words in warning for words in (cause, str(watch.folder), "Set TMPDIR"))
    assert len(watch.passes) > 3
    spooled, parsed = (cli(f"predict {kind} {name} --scores").out for name in ("spooled", "parsed"))
    assert spooled == parsed


@pytest.mark.parametrize("last_line", ["1 3:oops", "0.5 3:1"])
def test_a_refused_file_leaves_nothing_open(cli, data, watch, last_line):
    Path("bad").write_text(f"{Path('binary').read_text()}{last_line}\n")
    assert "line 301" in cli("train bad model --stream", status=1).err
    assert [file.closed for file in watch.files] == [True]
