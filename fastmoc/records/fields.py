"""The types of saved fields, and `Table`, which lists the fields of one kind of object.

A table turns an object into a *record*: nested dicts of arrays and JSON values. Reading a record
checks every type, shape and index in it, since compiled loops check none.
"""

import math
import sys
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from itertools import pairwise
from typing import Any, Literal, Protocol

import numpy as np

from fastmoc.data.checks import MAX_WIDTH
from fastmoc.data.columns import Columns
from fastmoc.data.matrix import CsrRows, DenseRows, Matrix, WeightedRows

Record = dict[str, Any]
# What `Table.build` is given, or an object's `vars`.
Parts = dict[str, Any]
Medium = Literal["file", "pickle"]

# The format version that is written. Every earlier one is still read.
VERSION = 4
_LARGEST = sys.float_info.max
# As a lower limit, this admits any number above zero.
POSITIVE = 5e-324


class Damaged(ValueError):
    """The field at `path` breaks the format. `fault` says how, as the rest of a sentence."""

    def __init__(self, path: str, fault: str) -> None:
        super().__init__(path, fault)
        self.path = path
        self.fault = fault

    def __str__(self) -> str:
        return f"{self.path} {self.fault}"


def require(holds: Any, fault: str, path: str = "") -> None:
    if not holds:
        raise Damaged(path, fault)


@dataclass(frozen=True)
class Context:
    """What the earlier fields of a record tell the later ones.

    `sizes` has the length of each named axis, which its first use sets. `values` has each field's
    value by its key.
    """

    medium: Medium
    sizes: dict[str, int] = field(default_factory=dict)
    values: dict[str, Any] = field(default_factory=dict)

    def match(self, axis: str | None, size: int) -> None:
        if axis is not None and self.sizes.setdefault(axis, size) != size:
            raise Damaged("", f"has {size} {axis}, not {self.sizes[axis]}")


class FieldType(Protocol):
    def write(self, value: Any, context: Context) -> Any:
        """The value as it stands in a record."""

    def read(self, node: Any, context: Context) -> Any:
        """The value again, or `Damaged` if it cannot be relied on."""


def read_field(
    record: Any, key: str, kind: FieldType, context: Context, optional: bool = False
) -> Any:
    """Read the field at a key such as "labels/cut". An optional one may be null or absent."""
    name, _, rest = key.partition("/")
    require(isinstance(record, dict), "is not a record")
    if optional and record.get(name) is None:
        return None
    try:
        require(name in record, "is missing")
        if rest:
            return read_field(record[name], rest, kind, context, optional)
        return kind.read(record[name], context)
    except Damaged as error:
        raise Damaged(f"{name}/{error.path}".rstrip("/"), error.fault) from None


@dataclass(frozen=True)
class Field:
    """A record's `key`, and the dotted `attribute` of the object that it holds.

    An attribute of a list stands for that of each item. `get` replaces the attribute in writing.
    An `optional` field may be None, and is then left out of the record.
    """

    key: str
    attribute: str
    type: FieldType
    _: KW_ONLY
    optional: bool = False
    get: Callable[[Any], Any] | None = None
    only: Medium | None = None

    def value_in(self, obj: Any) -> Any:
        if self.get is not None:
            return self.get(obj)
        for name in self.attribute.split("."):
            if isinstance(obj, list):
                obj = [getattr(item, name) for item in obj]
            elif obj is not None:
                obj = obj.get(name) if isinstance(obj, dict) else getattr(obj, name)
        return obj


def under(key: str, attribute: str, *fields: Field) -> list[Field]:
    """Those fields, with a prefix to their keys and another to their attributes."""
    return [replace(f, key=key + f.key, attribute=attribute + f.attribute) for f in fields]


def _put(tree: dict[str, Any], path: list[str], value: Any) -> None:
    for name in path[:-1]:
        tree = tree.setdefault(name, {})
    tree[path[-1]] = value


@dataclass(frozen=True)
class Table:
    """`build` makes the object again. It takes the attributes by keyword, dotted ones in dicts."""

    build: Callable[..., Any]
    fields: Sequence[Field]

    def _in(self, context: Context) -> tuple[list[Field], Context]:
        fields = [each for each in self.fields if each.only in (None, context.medium)]
        return fields, replace(context, sizes={}, values={})

    def write(self, value: Any, context: Context) -> Record:
        record: Record = {}
        fields, context = self._in(context)
        for each in fields:
            item = each.value_in(value)
            context.values[each.key] = item
            if item is not None:
                _put(record, each.key.split("/"), each.type.write(item, context))
        return record

    def read(self, node: Any, context: Context) -> Any:
        parts: dict[str, Any] = {}
        fields, context = self._in(context)
        for each in fields:
            value = read_field(node, each.key, each.type, context, each.optional)
            context.values[each.key] = value
            _put(parts, each.attribute.split("."), value)
        return self.build(**parts)


@dataclass(frozen=True)
class Integer:
    low: int
    high: int = sys.maxsize

    def write(self, value: Any, context: Context) -> int:
        return int(value)

    def read(self, node: Any, context: Context) -> int:
        is_valid = type(node) is int and self.low <= node <= self.high
        require(is_valid, f"is not an integer from {self.low} to {self.high}")
        return node


@dataclass(frozen=True)
class Width(Integer):
    """The number of columns, which sets the axis "features"."""

    low: int = 1
    high: int = MAX_WIDTH

    def read(self, node: Any, context: Context) -> int:
        context.match("features", super().read(node, context))
        return node


@dataclass(frozen=True)
class Number:
    low: float = -_LARGEST
    high: float = _LARGEST

    def write(self, value: Any, context: Context) -> float:
        return float(value)

    def read(self, node: Any, context: Context) -> float:
        is_valid = type(node) in (int, float) and self.low <= node <= self.high
        require(is_valid, "is not a finite number in its range")
        return float(node)


class Text:
    def write(self, value: str, context: Context) -> str:
        return value

    def read(self, node: Any, context: Context) -> str:
        require(isinstance(node, str), "is not text")
        return node


class Choice:
    def __init__(self, *choices: Any) -> None:
        self.choices = choices

    def write(self, value: Any, context: Context) -> Any:
        return self.choices[self.choices.index(value)]

    def read(self, node: Any, context: Context) -> Any:
        is_known = any(type(node) is type(each) and node == each for each in self.choices)
        require(is_known, f"is not one of {list(self.choices)}")
        return node


class Array:
    """Any values of that type. Each axis is named, or None for any length; no axis is a scalar."""

    def __init__(self, dtype: type, *axes: str | None) -> None:
        self.dtypes = [dtype]
        self.axes = axes

    def write(self, value: Any, context: Context) -> np.ndarray:
        array = np.asarray(value)
        return array if array.dtype in self.dtypes else array.astype(self.dtypes[0])

    def read(self, node: Any, context: Context) -> Any:
        require(isinstance(node, np.ndarray), "is not an array")
        require(node.dtype in self.dtypes, f"has the wrong type, {node.dtype}")
        require(node.ndim == len(self.axes), f"has {node.ndim} axes, not {len(self.axes)}")
        for axis, size in zip(self.axes, node.shape, strict=True):
            context.match(axis, size)
        return np.asarray(node) if self.axes else node.item()


class Floats(Array):
    """Float64 numbers, finite unless a limit is not. `or_single` admits float32."""

    def __init__(
        self,
        *axes: str | None,
        low: float = -_LARGEST,
        high: float = _LARGEST,
        or_single: bool = False,
    ) -> None:
        super().__init__(np.float64, *axes)
        if or_single:
            self.dtypes.append(np.float32)
        self.low = low
        self.high = high

    def read(self, node: Any, context: Context) -> Any:
        value = super().read(node, context)
        # A pickle must give back whatever was in memory, and no float is unsafe to read.
        if context.medium == "file" and node.size:
            is_valid = self.low <= float(node.min()) <= float(node.max()) <= self.high
            require(is_valid, "holds NaN, infinity or a number out of its range")
        return value


class Indices(Array):
    """Positions along the axis `among`."""

    def __init__(self, among: str) -> None:
        super().__init__(np.uint32, None)
        self.among = among

    def read(self, node: Any, context: Context) -> np.ndarray:
        indices = super().read(node, context)
        require(not len(indices) or indices.max() < context.sizes[self.among], "is out of range")
        return indices


def split(values: np.ndarray, starts: np.ndarray, path: str = "starts") -> list[np.ndarray]:
    """The parts that begin at `starts`, whose last entry is where the last part ends."""
    _check_starts(starts, len(values), path)
    return [values[start:stop] for start, stop in pairwise(starts.tolist())]


def starts_of(parts: Sequence[np.ndarray]) -> np.ndarray:
    return np.cumsum([0, *map(len, parts)], dtype=np.int64)


def _check_starts(starts: np.ndarray, total: int, path: str) -> None:
    rises = len(starts) > 1 and starts[0] == 0 and (starts[1:] >= starts[:-1]).all()
    require(rises and starts[-1] == total, f"does not rise from 0 to {total}", path)


@dataclass(frozen=True)
class Subset:
    """`Columns` out of the axis `among`, whose number sets `axis`. Null stands for all."""

    among: str
    axis: str

    def write(self, value: Columns, context: Context) -> np.ndarray | None:
        return value.index

    def read(self, node: Any, context: Context) -> Columns:
        index = None if node is None else Indices(self.among).read(node, context)
        require(index is None or np.diff(np.sort(index)).all(), "repeats an index")
        columns = Columns(context.sizes[self.among], index)
        context.match(self.axis, len(columns))
        return columns


@dataclass(frozen=True)
class Rows:
    """A matrix of at least one row, with all that its class promises to compiled loops."""

    rows: str | None
    columns: str

    def write(self, value: Any, context: Context) -> Record:
        if isinstance(value, DenseRows):
            return {"dense": value.data}
        return {"values": value.data, "columns": value.indices, "starts": value.indptr}

    def read(self, node: Any, context: Context) -> Any:
        cells = Floats(self.rows, self.columns, or_single=True)
        dense = read_field(node, "dense", cells, context, optional=True)
        if dense is not None:
            require(dense.size, "is empty")
            return DenseRows(np.ascontiguousarray(dense))
        indices = read_field(node, "columns", Indices(self.columns), context)
        values = read_field(node, "values", Floats(None, or_single=True), context)
        starts = read_field(node, "starts", Array(np.int64, None), context)
        require(len(values) == len(indices), "does not have a value for each index")
        _check_starts(starts, len(indices), "starts")
        context.match(self.rows, len(starts) - 1)
        matrix = CsrRows(values, indices, starts, context.sizes[self.columns])
        require(not _repeats_within_a_row(matrix), "repeats an index within a row")
        return matrix


def _repeats_within_a_row(matrix: CsrRows) -> bool:
    # A few rows at a time sort within the processor's cache.
    for start, stop in matrix.split(matrix.nnz // 2**15):
        part = matrix.slice(start, stop)
        cells = (np.arange(len(part)) * part.width).repeat(part.lengths)
        cells += part.indices
        cells.sort()
        if (cells[1:] == cells[:-1]).any():
            return True
    return False


@dataclass(frozen=True)
class Weighted:
    """`WeightedRows`: a matrix with its rows' weights beside its own arrays."""

    columns: str

    def write(self, value: WeightedRows, context: Context) -> Record:
        record = Rows(None, self.columns).write(value.rows, context) | {"weights": value.weights}
        if value.own_weights is not None:
            record["own_weights"] = value.own_weights
        return record

    def read(self, node: Any, context: Context) -> WeightedRows:
        rows: Matrix = Rows(None, self.columns).read(node, context)
        weights = read_field(node, "weights", Floats(None, low=POSITIVE), context)
        require(len(weights) == len(rows), "does not have a weight for each row")
        own = read_field(node, "own_weights", Floats(None, low=0.0), context, optional=True)
        require(own is None or len(own) == len(rows), "does not have an own weight for each row")
        return WeightedRows(rows, weights, own)


class Value:
    """A value whose type the user chose, such as a parameter. A pickle holds it as it is."""

    def write(self, value: Any, context: Context) -> Any:
        return value if context.medium == "pickle" else _encode(value)

    def read(self, node: Any, context: Context) -> Any:
        try:
            return node if context.medium == "pickle" else _decode(node)
        except (LookupError, OverflowError, TypeError, ValueError) as error:
            raise Damaged("", "is a malformed value") from error


@dataclass(frozen=True)
class Names(Value):
    """A flat array of any type, such as classes."""

    axis: str | None

    def read(self, node: Any, context: Context) -> np.ndarray:
        names = super().read(node, context)
        require(isinstance(names, np.ndarray) and names.ndim == 1, "is not a flat array")
        context.match(self.axis, len(names))
        return names


class Values:
    """A record of values with any keys."""

    def write(self, value: dict[str, Any], context: Context) -> Record:
        return {name: Value().write(item, context) for name, item in value.items()}

    def read(self, node: Any, context: Context) -> dict[str, Any]:
        require(isinstance(node, dict), "is not a record")
        return {name: read_field(node, name, Value(), context) for name in node}


def _encode(value: Any) -> Any:
    """JSON's own types as they are, and each other as a dict whose one key names the type."""
    if isinstance(value, np.ndarray):
        if value.dtype.kind in "biufSUMm":
            return value
        if value.dtype.kind in "OT" and value.ndim == 1:
            tag = "objects" if value.dtype.kind == "O" else "strings"
            return {tag: _encode(value.tolist())}
    elif isinstance(value, np.generic) and not isinstance(value, np.str_):
        return {"scalar": _encode(np.asarray(value))}
    elif value is None or type(value) in (bool, int, str, np.str_):
        return value
    elif isinstance(value, float):
        return value if math.isfinite(value) else {"float": repr(value)}
    elif isinstance(value, list):
        return [item if type(item) is str else _encode(item) for item in value]
    elif isinstance(value, tuple):
        return {"tuple": _encode(list(value))}
    elif isinstance(value, range):
        return {"range": [value.start, value.stop, value.step]}
    elif isinstance(value, dict):
        return {"dict": [_encode(list(pair)) for pair in value.items()]}
    raise TypeError(
        f"A model file cannot hold a value of type {type(value).__name__}. "
        "Name classes and features with strings or numbers."
    )


_DECODERS: dict[str, Any] = {
    "objects": lambda items: np.fromiter(items, object),
    "strings": lambda items: np.array(list(map(str, items)), np.dtypes.StringDType()),
    "scalar": lambda array: array[()],
    "float": float,
    "tuple": tuple,
    "range": lambda ends: range(*ends),
    # In a damaged file a pair could be a vast range, which `dict` would first turn into a list.
    "dict": lambda pairs: dict(pair[:3] for pair in pairs),
}


def _decode(node: Any) -> Any:
    if isinstance(node, dict):
        ((tag, content),) = node.items()
        if isinstance(content, dict):
            raise ValueError(tag)
        return _DECODERS[tag](_decode(content))
    return list(map(_decode, node)) if isinstance(node, list) else node
