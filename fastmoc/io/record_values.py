"""Values whose type the user chose, such as parameters, classes and names, in a record."""

import math
from typing import Any

import numpy as np

from fastmoc.io.record import Damaged, Record


def encode(value: Any) -> Any:
    """JSON's own types as they are, and each other as a dict whose one key names the type."""
    if isinstance(value, np.ndarray):
        if value.dtype.kind in "biufSUMm":
            return value
        if value.dtype.kind in "OT" and value.ndim == 1:
            return {"objects" if value.dtype.kind == "O" else "strings": encode(value.tolist())}
    elif isinstance(value, np.generic) and not isinstance(value, np.str_):
        return {"scalar": encode(np.asarray(value))}
    elif value is None or type(value) in (bool, int, str, np.str_):
        return value
    elif isinstance(value, float):
        return value if math.isfinite(value) else {"float": repr(value)}
    elif isinstance(value, list):
        return [item if type(item) is str else encode(item) for item in value]
    elif isinstance(value, tuple):
        return {"tuple": encode(list(value))}
    elif isinstance(value, range):
        return {"range": [value.start, value.stop, value.step]}
    elif isinstance(value, dict):
        return {"dict": [encode(list(pair)) for pair in value.items()]}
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
    "dict": lambda pairs: dict(pair[:3] for pair in pairs),  # A "pair" may be a vast range.
}


def _decode(node: Any) -> Any:
    if isinstance(node, dict):
        ((tag, content),) = node.items()
        if isinstance(content, dict):
            raise ValueError(tag)
        return _DECODERS[tag](_decode(content))
    return list(map(_decode, node)) if isinstance(node, list) else node


def read_value(record: Record, name: str) -> Any:
    node = record[name]
    try:
        return _decode(node)
    except (LookupError, OverflowError, TypeError, ValueError) as error:
        raise Damaged(f"the value of {name} is malformed") from error


def read_names(record: Record, name: str, length: int | None = None) -> np.ndarray:
    """A flat array of any type: classes or feature names."""
    names = read_value(record, name)
    record.require(isinstance(names, np.ndarray) and names.ndim == 1, name, "is not a flat array")
    record.require(length in (None, len(names)), name, f"does not have {length} entries")
    return names
