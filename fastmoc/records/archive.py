"""The container of a saved object: a ZIP of one JSON manifest and NumPy arrays.

In memory its content is a tree of dicts and lists whose leaves may be arrays. In the manifest
each array gives way to ``{"npy": member}``. In a large file the long arrays are *packed*: the n-th
bytes of all their numbers form a plane, and each plane is compressed by itself.
"""

import io
import json
import math
import os
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from fastmoc.records.atomic import atomic_write
from fastmoc.records.fields import (
    VERSION,
    Choice,
    Context,
    Damaged,
    FieldType,
    Integer,
    Record,
    Table,
    read_field,
    require,
)

Path = str | os.PathLike[str]

MANIFEST = "fastmoc.json"
# The manifest comes first, so its name follows ZIP's first header even in a truncated file.
_NAME_OFFSET = 30
# An empty array takes no bytes, whatever its other axes declare. An axis longer than this must
# not be longer than the file.
_LONG_AXIS = 2**16
# Packing needs format version 2, so it is kept for files whose arrays have more bytes than this.
_LARGE_FILE = 10**8
_LONG_ARRAY = 2**14
_PACKED_TYPES = ("<f8", "<f4", "<i8", "<u4")


def _deflate(plane: np.ndarray) -> bytes:
    # A search for repeated strings would take several times as long, and find few.
    compressor = zlib.compressobj(1, strategy=zlib.Z_RLE)
    return compressor.compress(plane.tobytes()) + compressor.flush()


def _planes(array: np.ndarray, differences: bool) -> np.ndarray:
    bits = np.ascontiguousarray(array).view(f"<u{array.itemsize}")
    if differences:  # They wrap around, so that summing them restores every bit.
        bits = np.diff(bits, prepend=bits.dtype.type(0))
    return bits.view(np.uint8).reshape(-1, array.itemsize).T


def _pack(array: np.ndarray) -> tuple[list[bytes], bool]:
    """The compressed planes, and whether they are of differences. A trial on a part decides."""
    part = array[len(array) // 2 :][: 2**16]
    trials = [[len(_deflate(plane)) for plane in _planes(part, each)] for each in (False, True)]
    differences = sum(trials[True]) < sum(trials[False])
    # The last bytes of a float are noise, which level 0 merely copies.
    return [
        _deflate(plane) if size < 0.98 * len(part) else zlib.compress(plane.tobytes(), 0)
        for plane, size in zip(_planes(array, differences), trials[differences], strict=True)
    ], differences


def write_archive(file: IO[bytes], tree: dict[str, Any]) -> None:
    """Write the tree, and raise its "version" to 2 if an array is packed."""
    arrays: dict[str, tuple[np.ndarray, dict[str, Any]]] = {}

    def set_arrays_aside(node: Any, path: str) -> Any:
        if isinstance(node, np.ndarray):
            entry: dict[str, Any] = {}  # Filled in below, once the size of the file is known.
            arrays[path[1:]] = node, entry
            return entry
        if isinstance(node, dict):
            return {name: set_arrays_aside(item, f"{path}/{name}") for name, item in node.items()}
        if isinstance(node, list) and not all(isinstance(item, str) for item in node):
            return [set_arrays_aside(item, f"{path}/{i}") for i, item in enumerate(node)]
        return node

    manifest = set_arrays_aside(tree, "")
    members: dict[str, np.ndarray | bytes] = {}
    is_large = sum(array.nbytes for array, _ in arrays.values()) > _LARGE_FILE
    for path, (array, entry) in arrays.items():
        is_long = array.ndim == 1 and len(array) >= _LONG_ARRAY
        if is_large and is_long and array.dtype.str in _PACKED_TYPES:
            planes, differences = _pack(array)
            names = [f"{path}.{i}.zlib" for i in range(len(planes))]
            members.update(zip(names, planes, strict=True))
            entry.update(
                planes=names, type=array.dtype.str, length=len(array), differences=differences
            )
            manifest["version"] = max(manifest["version"], 2)
        else:
            members[f"{path}.npy"], entry["npy"] = array, f"{path}.npy"

    with zipfile.ZipFile(file, "w") as archive:
        # A bare ZipInfo has a fixed date, so equal objects give equal files.
        archive.writestr(zipfile.ZipInfo(MANIFEST), json.dumps(manifest, allow_nan=False))
        for name, content in members.items():
            with archive.open(zipfile.ZipInfo(name), "w", force_zip64=True) as member:
                if isinstance(content, bytes):
                    member.write(content)
                else:
                    npy.write_array(member, content, version=(1, 0), allow_pickle=False)


def is_archive(file: IO[bytes]) -> bool:
    """Whether the file starts as one of ours does."""
    return file.read(_NAME_OFFSET + len(MANIFEST))[_NAME_OFFSET:] == MANIFEST.encode()


def _parse_array(content: bytes, file_size: int) -> np.ndarray:
    """NumPy's own reader would allocate whatever the header declares."""
    header = io.BytesIO(content)
    npy.read_magic(header)
    shape, is_fortran, dtype = npy.read_array_header_1_0(header)
    size = math.prod(shape) * dtype.itemsize
    if size != len(content) - header.tell() or dtype.kind not in "biufSUMm":
        raise ValueError(f"it declares {dtype} of shape {shape} in {len(content):,} bytes")
    if max(shape, default=0) > max(file_size, _LONG_AXIS):
        raise ValueError(f"it declares the shape {shape}")
    array = np.frombuffer(content, dtype, offset=header.tell())
    return array.reshape(shape, order="F" if is_fortran else "C").astype(dtype.newbyteorder("="))


def _parse_plane(content: bytes, length: int) -> np.ndarray:
    plane = zlib.decompressobj().decompress(content, length + 1)
    if len(plane) != length:
        raise ValueError(f"it does not hold {length:,} bytes")
    return np.frombuffer(plane, np.uint8)


class Archive:
    """An open file. No member is read twice, so memory is bounded by what the members hold."""

    def __init__(self, file: IO[bytes]) -> None:
        try:
            self._zip = zipfile.ZipFile(file)
        except (zipfile.BadZipFile, NotImplementedError, ValueError) as error:
            raise Damaged("it", "is cut short, or its table of contents is corrupt") from error
        members, size = self._zip.infolist(), file.seek(0, os.SEEK_END)
        if sum(member.compress_size for member in members) > size or not all(
            member.compress_type == zipfile.ZIP_STORED and 0 <= member.header_offset < size
            for member in members
        ):
            raise Damaged("its table of contents", "is corrupt, or lists compressed members")
        self._size, self._unread = size, {member.filename for member in members}

    def _read(self, name: Any, parse: Callable[[bytes], Any]) -> Any:
        if not isinstance(name, str) or name not in self._unread:
            raise Damaged("it", f"lacks the member {name!r}")
        self._unread.remove(name)
        try:
            return parse(self._zip.read(name))
        except (MemoryError, OSError):
            raise
        except Exception as error:  # ZIP, JSON and NumPy's header each fail in many ways.
            raise Damaged(name, f"is corrupt ({str(error) or 'it ends early'})") from error

    def _unpack(self, entry: dict[str, Any]) -> np.ndarray:
        def field(key: str, kind: FieldType) -> Any:
            return read_field(entry, key, kind, Context("file"))

        dtype, names = np.dtype(field("type", Choice(*_PACKED_TYPES))), entry["planes"]
        is_whole = isinstance(names, list) and len(names) == dtype.itemsize
        require(is_whole, "lacks a plane", "a packed array")
        parse = partial(_parse_plane, length=field("length", Integer(0)))
        planes = [self._read(name, parse) for name in names]
        bits = np.column_stack(planes).view(f"<u{dtype.itemsize}").ravel()
        if field("differences", Choice(False, True)):
            bits.cumsum(dtype=bits.dtype, out=bits)
        return bits.view(dtype).astype(dtype.newbyteorder("="), copy=False)

    def manifest(self) -> Any:
        return self._read(MANIFEST, json.loads)

    def with_arrays(self, node: Any) -> Any:
        """That part of the manifest, with its arrays in their places."""
        if isinstance(node, dict):
            if "npy" in node:
                return self._read(node["npy"], partial(_parse_array, file_size=self._size))
            if "planes" in node:
                return self._unpack(node)
            return {name: self.with_arrays(item) for name, item in node.items()}
        return list(map(self.with_arrays, node)) if isinstance(node, list) else node


def write_object(obj: Any, path: Path, kind: str, table: Table) -> None:
    """Write any object by its table."""
    context = Context("file")
    write_record(table.write(obj, context), path, kind, table, context)


def read_object(path: Path, kind: str, table: Table) -> Any:
    with opened(path) as (found, record):
        if found != kind:
            raise ValueError(f"{path} holds a {found}, not a {kind}. Open it with fastmoc.load.")
        return table.read(record, Context("file"))


def write_record(record: Record, path: Path, kind: str, table: Table, context: Context) -> None:
    try:  # It is better to hear of a fault now than when the file is all that is left.
        table.read(record, context)
    except Damaged as error:
        raise ValueError(f"This {kind} cannot be saved: {error}. Fit it again.") from None
    with atomic_write(path) as file:
        write_archive(file, {"version": max(context.versions), "kind": kind, **record})


def too_new(path: Path, novelty: str) -> ValueError:
    return ValueError(f"{path} comes from a newer fastmoc: it has {novelty}. Upgrade fastmoc.")


@contextmanager
def opened(path: Path) -> Iterator[tuple[str, Record]]:
    """A file's kind and record. A fault that the block finds in them is reported as the file's."""
    with open(os.fspath(path), "rb") as file:
        if not file.seekable():
            raise ValueError(f"{path} is a pipe, and load needs to seek. Copy it to a file first.")
        if not is_archive(file):
            raise ValueError(
                f"{path} is {'not a fastmoc file' if file.tell() else 'empty'}. Give the path of "
                "a model or background that fastmoc saved."
            )
        try:
            archive = Archive(file)
            manifest = archive.manifest()
            require(isinstance(manifest, dict), "is not a record", "its manifest")
            if (version := read_field(manifest, "version", Integer(1), Context("file"))) > VERSION:
                novelty = f"format version {version}, and this release reads up to {VERSION}"
                raise too_new(path, novelty)
            require(isinstance(manifest.get("kind"), str), "is not a name", "kind")
            record = archive.with_arrays(manifest)
            require(isinstance(record, dict), "is not a record", "its manifest")
            yield manifest["kind"], record
        except (Damaged, RecursionError) as error:
            raise ValueError(f"{path} is damaged: {error}. Copy or save it again.") from None
