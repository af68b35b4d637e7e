import io
import json
import tracemalloc
import zipfile
import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from fastmoc.records import archive
from fastmoc.records.archive import Archive, write_archive
from fastmoc.records.fields import Damaged

LONG = 2**14


def written(array):
    write_archive(file := io.BytesIO(), {"version": 1, "array": array})
    return file


def read(file):
    opened = Archive(file)
    return opened.with_arrays(opened.manifest())


@settings(max_examples=40)
@given(arrays(st.sampled_from(["f8", "f4", "i8", "u4"]), st.integers(1, 50)), st.booleans())
def test_packing_keeps_every_bit(values, is_sorted):
    array = np.resize(values, 2 * LONG)
    array = (np.sort(array) if is_sorted else array)[::2]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(archive, "_LARGE_FILE", 0)
        tree = read(written(array))
    assert tree["version"] == 2
    assert (tree["array"].dtype, tree["array"].tobytes()) == (array.dtype, array.tobytes())


@pytest.mark.parametrize(
    ("make", "bytes_each"),
    [
        (lambda rng: rng.random(LONG), 7.1),
        (lambda rng: rng.random(LONG).astype(np.float32).astype(float), 3.5),
        (lambda rng: rng.integers(100, size=LONG).cumsum().astype(np.uint32), 1.0),
    ],
    ids=["noise", "rounded", "rising"],
)
def test_packing_saves_what_the_numbers_allow(packing, make, bytes_each):
    file = written(make(np.random.default_rng(0)))
    assert len(file.getvalue()) < bytes_each * LONG + 1500


def test_a_file_is_packed_only_when_it_is_large(monkeypatch):
    monkeypatch.setattr(archive, "_LARGE_FILE", 8 * LONG)
    assert [read(written(np.zeros(n)))["version"] for n in (LONG, LONG + 1)] == [1, 2]
    assert read(written(np.zeros((LONG, 2))))["version"] == 1


@pytest.mark.parametrize(
    ("change", "plane"),
    [
        *(({"length": length}, None) for length in (99, 101, -1, 2**40, 2**63 - 1, "100")),
        *(({"type": name}, None) for name in ("O", "<f4", None)),
        *(({"planes": names}, None) for names in (None, [], ["array.0.zlib"] * 8, [0] * 8)),
        ({"differences": None}, None),
        ({}, b"not zlib"),
        ({}, zlib.compress(bytes(2**23))),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_damaged_packed_array_is_refused_before_allocating(packing, change, plane):
    with zipfile.ZipFile(written(np.arange(100.0))) as whole:
        members = {name: whole.read(name) for name in whole.namelist()}
    manifest = json.loads(members["fastmoc.json"])
    manifest["array"] |= change
    members["fastmoc.json"] = json.dumps(manifest)
    members["array.0.zlib"] = plane or members["array.0.zlib"]
    with zipfile.ZipFile(file := io.BytesIO(), "w") as damaged:
        for name, content in members.items():
            damaged.writestr(name, content)
    tracemalloc.start()
    try:
        with pytest.raises(Damaged):
            read(file)
        assert tracemalloc.get_traced_memory()[1] < 2**20
    finally:
        tracemalloc.stop()
