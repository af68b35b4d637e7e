"""The container of a saved object: an uncompressed ZIP of one JSON manifest and NumPy arrays.

In memory its content is a tree of dicts and lists whose leaves may be arrays. In the manifest
each array gives way to ``{"npy": member}``.
"""

import io
import json
import math
import os
import zipfile
from collections.abc import Callable
from functools import partial
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from fastmoc.io.fields import Damaged

MANIFEST = "fastmoc.json"
# The manifest comes first, so its name follows ZIP's first header even in a truncated file.
_NAME_OFFSET = 30
# An empty array takes no bytes whatever its other axes. Past this, the file's size bounds them.
_LONG_AXIS = 2**16


def write_archive(file: IO[bytes], tree: dict[str, Any]) -> None:
    arrays: dict[str, np.ndarray] = {}

    def set_arrays_aside(node: Any, path: str) -> Any:
        if isinstance(node, np.ndarray):
            arrays[f"{path[1:]}.npy"] = node
            return {"npy": f"{path[1:]}.npy"}
        if isinstance(node, dict):
            return {name: set_arrays_aside(item, f"{path}/{name}") for name, item in node.items()}
        if isinstance(node, list) and not all(isinstance(item, str) for item in node):
            return [set_arrays_aside(item, f"{path}/{i}") for i, item in enumerate(node)]
        return node

    manifest = json.dumps(set_arrays_aside(tree, ""), allow_nan=False)
    with zipfile.ZipFile(file, "w") as archive:
        # A bare ZipInfo has a fixed date, so equal objects give equal files.
        archive.writestr(zipfile.ZipInfo(MANIFEST), manifest)
        for name, array in arrays.items():
            with archive.open(zipfile.ZipInfo(name), "w", force_zip64=True) as member:
                npy.write_array(member, array, version=(1, 0), allow_pickle=False)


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


class Archive:
    """An open file. No member is read twice, so memory is bounded by the file's size."""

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

    def manifest(self) -> Any:
        return self._read(MANIFEST, json.loads)

    def with_arrays(self, node: Any) -> Any:
        """That part of the manifest, with its arrays in their places."""
        if isinstance(node, dict):
            if "npy" in node:
                return self._read(node["npy"], partial(_parse_array, file_size=self._size))
            return {name: self.with_arrays(item) for name, item in node.items()}
        return list(map(self.with_arrays, node)) if isinstance(node, list) else node
