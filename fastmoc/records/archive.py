"""The container of a saved object: a ZIP of one JSON manifest and NumPy arrays.

In memory its content is a tree of dicts and lists whose leaves may be arrays. In the manifest
each array gives way to ``{"npy": member}``. A large file's members are deflated. Those of version 2
were *packed* instead: the n-th bytes of an array's numbers form a plane, compressed by itself.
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
from zipfile import ZIP_DEFLATED, ZIP_STORED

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
from fastmoc.records.header import MANIFEST, is_archive

Path = str | os.PathLike[str]

# An empty array takes no bytes, whatever its other axes declare. An axis longer than this must
# not be longer than the file.
_LONG_AXIS = 2**16
# Deflating is slow, so it is kept for files whose arrays have more bytes than this.
_LARGE_FILE = 10**8
_PACKED_TYPES = ("<f8", "<f4", "<i8", "<u4")


def _most_inflated(file_size: int) -> int:
    """The bytes that a file may hold in all. Real models shrink by about half."""
    return 2**28 + 50 * file_size


def _zipped(manifest: str, arrays: dict[str, np.ndarray], compression: int) -> memoryview:
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", compression, compresslevel=1) as archive:
        # These members have a fixed date, so equal objects give equal files.
        archive.writestr(zipfile.ZipInfo(MANIFEST), manifest)
        for name, array in arrays.items():
            with archive.open(name, "w", force_zip64=True) as member:
                npy.write_array(member, array, version=(1, 0), allow_pickle=False)
    return content.getbuffer()


def write_archive(file: IO[bytes], tree: dict[str, Any]) -> None:
    arrays: dict[str, np.ndarray] = {}

    def set_arrays_aside(node: Any, path: str) -> Any:
        if isinstance(node, np.ndarray):
            member = f"{path.removeprefix('/')}.npy"
            arrays[member] = node
            return {"npy": member}
        if isinstance(node, dict):
            return {name: set_arrays_aside(item, f"{path}/{name}") for name, item in node.items()}
        if isinstance(node, list) and not all(isinstance(item, str) for item in node):
            return [set_arrays_aside(item, f"{path}/{i}") for i, item in enumerate(node)]
        return node

    manifest = json.dumps(set_arrays_aside(tree, ""), allow_nan=False)
    size = sum(array.nbytes for array in arrays.values())
    content = _zipped(manifest, arrays, ZIP_DEFLATED if size > _LARGE_FILE else ZIP_STORED)
    if 2 * size > _most_inflated(len(content)):  # A reader might refuse a file that shrank so far.
        content = _zipped(manifest, arrays, ZIP_STORED)
    file.write(content)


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
    """An open file. No member is read twice, so memory is bounded by the file's size."""

    def __init__(self, file: IO[bytes]) -> None:
        try:
            self._zip = zipfile.ZipFile(file)
        except (zipfile.BadZipFile, NotImplementedError, ValueError) as error:
            raise Damaged("it", "is cut short, or its table of contents is corrupt") from error
        members = self._zip.infolist()
        size = file.seek(0, os.SEEK_END)
        claimed_size = sum(member.compress_size for member in members)
        are_readable = all(member.compress_type in (ZIP_STORED, ZIP_DEFLATED) for member in members)
        are_inside = all(0 <= member.header_offset < size for member in members)
        if claimed_size > size or not are_readable or not are_inside:
            raise Damaged("its table of contents", "is corrupt")
        self._unread = {member.filename: member for member in members}
        self._n_inflated = 0
        self._limit = _most_inflated(size)
        self._count_inflated(sum(member.file_size for member in members))

    def _count_inflated(self, n_bytes: int) -> None:
        self._n_inflated += n_bytes
        fault = f"would inflate past the limit of {self._limit:,} bytes for a file of its size"
        require(self._n_inflated <= self._limit, fault, "it")

    def _read(self, name: Any, parse: Callable[[bytes], Any]) -> Any:
        if not isinstance(name, str) or name not in self._unread:
            raise Damaged("it", f"lacks the member {name!r}")
        member = self._unread.pop(name)
        try:
            with self._zip.open(member) as content:
                # Asked for everything, it would inflate a gigabyte before it saw a false size.
                return parse(content.read(member.file_size + 1))
        except (MemoryError, OSError):
            raise
        except Exception as error:  # ZIP, JSON and NumPy's header each fail in many ways.
            raise Damaged(name, f"is corrupt ({str(error) or 'it ends early'})") from error

    def _unpack(self, entry: dict[str, Any]) -> np.ndarray:
        def field(key: str, kind: FieldType) -> Any:
            return read_field(entry, key, kind, Context("file"))

        dtype = np.dtype(field("type", Choice(*_PACKED_TYPES)))
        names = entry["planes"]
        is_whole = isinstance(names, list) and len(names) == dtype.itemsize
        require(is_whole, "lacks a plane", "a packed array")
        length = field("length", Integer(0))
        self._count_inflated(length * dtype.itemsize)
        planes = [self._read(name, partial(_parse_plane, length=length)) for name in names]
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
                return self._read(node["npy"], partial(_parse_array, file_size=self._n_inflated))
            if "planes" in node:
                return self._unpack(node)
            return {name: self.with_arrays(item) for name, item in node.items()}
        return list(map(self.with_arrays, node)) if isinstance(node, list) else node


def write_object(obj: Any, path: Path, kind: str, table: Table) -> None:
    """Write any object by its table."""
    write_record(table.write(obj, Context("file")), path, kind, table)


def read_object(path: Path, kind: str, table: Table) -> Any:
    with opened(path) as (found, record):
        if found != kind:
            raise ValueError(f"{path} holds a {found!r}, not a {kind}. Open it with fastmoc.load.")
        return table.read(record, Context("file"))


def write_record(record: Record, path: Path, kind: str, table: Table) -> None:
    try:  # It is better to hear of a fault now than when the file is all that is left.
        table.read(record, Context("file"))
    except Damaged as error:
        raise ValueError(f"This {kind} cannot be saved: {error}. Fit it again.") from None
    with atomic_write(path, is_review=kind == "Review") as file:
        write_archive(file, {"version": VERSION, "kind": kind, **record})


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
            version = read_field(manifest, "version", Integer(1), Context("file"))
            if version > VERSION:
                novelty = f"format version {version}, and this release reads up to {VERSION}"
                raise too_new(path, novelty)
            require(isinstance(manifest.get("kind"), str), "is not a name", "kind")
            record = archive.with_arrays(manifest)
            require(isinstance(record, dict), "is not a record", "its manifest")
            yield manifest["kind"], record
        except (Damaged, RecursionError) as error:
            raise ValueError(f"{path} is damaged: {error}. Copy or save it again.") from None
