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
    write_archive(file := io.BytesIO(), {"array": array})
    return file


def read(file):
    opened = Archive(file)
    return opened.with_arrays(opened.manifest())


def zipped(members, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(file := io.BytesIO(), "w", compression) as whole:
        for name, content in members.items():
            whole.writestr(name, content)
    return file


def packed(array, differences):
    """The members and the manifest's entry, as version 2 wrote a long array."""
    bits = array.view(f"<u{array.itemsize}")
    bits = np.diff(bits, prepend=bits.dtype.type(0)) if differences else bits
    planes = bits.view(np.uint8).reshape(-1, array.itemsize).T
    members = {f"array.{i}.zlib": zlib.compress(each.tobytes()) for i, each in enumerate(planes)}
    entry = {"planes": list(members), "type": array.dtype.str, "length": len(array)}
    return members, entry | {"differences": differences}


def assert_refused_before_allocating(file, cause=None):
    tracemalloc.start()
    try:
        with pytest.raises(Damaged, match=cause):
            read(file)
        assert tracemalloc.get_traced_memory()[1] < 2**20
    finally:
        tracemalloc.stop()


@settings(max_examples=40)
@given(arrays(st.sampled_from(["f8", "f4", "i8", "u4"]), st.integers(1, 50)), st.booleans())
def test_a_packed_array_keeps_every_bit(array, differences):
    members, entry = packed(array, differences)
    found = read(zipped({"fastmoc.json": json.dumps({"array": entry})} | members))["array"]
    assert (found.dtype, found.tobytes()) == (array.dtype, array.tobytes())


def test_only_a_large_file_is_deflated_and_it_keeps_every_bit(monkeypatch):
    monkeypatch.setattr(archive, "_LARGE_FILE", 8 * LONG)
    array = np.random.default_rng(0).random(LONG + 1).astype(np.float32).astype(float)
    small, large = written(array[:-1]), written(array)
    assert len(large.getvalue()) < 5 * LONG < 8 * LONG < len(small.getvalue())
    assert read(large)["array"].tobytes() == array.tobytes()
    assert large.getvalue() == written(array).getvalue()


def test_a_file_that_would_inflate_too_far_is_refused_and_never_written(deflating, monkeypatch):
    monkeypatch.setattr(archive, "_most_inflated", lambda size: 50 * size)
    file = written(np.zeros(2**20))
    assert not read(file)["array"].any()
    with zipfile.ZipFile(file) as whole:
        members = {name: whole.read(name) for name in whole.namelist()}
    assert_refused_before_allocating(zipped(members, zipfile.ZIP_DEFLATED), "past the limit")


def test_a_member_that_understates_its_size_is_not_inflated():
    members = {"fastmoc.json": '{"array": {"npy": "a"}}', "a": bytes(2**24)}
    content = zipped(members, zipfile.ZIP_DEFLATED).getvalue()
    content = content.replace((2**24).to_bytes(4, "little"), (200).to_bytes(4, "little"))
    assert_refused_before_allocating(io.BytesIO(content))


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
def test_a_damaged_packed_array_is_refused_before_allocating(change, plane):
    members, entry = packed(np.arange(100.0), False)
    members["fastmoc.json"] = json.dumps({"array": entry | change})
    members["array.0.zlib"] = plane or members["array.0.zlib"]
    assert_refused_before_allocating(zipped(members))
