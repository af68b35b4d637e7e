"""`Record`, through which every field of a saved object is checked as it is read."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

Fields = dict[str, Any]
_LARGEST = sys.float_info.max
# As a lower limit, this admits any number above zero.
POSITIVE = 5e-324


class Damaged(ValueError):
    """A file's content breaks the format. The message says how, as a clause."""


class Record:
    """Named fields. A reader states the type, shape and range that it is about to rely on."""

    def __init__(self, fields: Any, path: str = "") -> None:
        if not isinstance(fields, dict):
            raise Damaged(f"{path.rstrip('/') or 'its manifest'} is not a record")
        self.fields: Fields = fields
        self._path = path

    def require(self, holds: Any, name: str, fault: str) -> None:
        if not holds:
            raise Damaged(f"{self._path}{name} {fault}")

    def has(self, name: str) -> bool:
        """Whether an optional field is there."""
        return self.fields.get(name) is not None

    def __getitem__(self, name: str) -> Any:
        self.require(name in self.fields, name, "is missing")
        return self.fields[name]

    def record(self, name: str) -> "Record":
        return Record(self[name], f"{self._path}{name}/")

    def choice(self, name: str, choices: Sequence[Any]) -> Any:
        value = self[name]
        is_known = any(type(value) is type(choice) and value == choice for choice in choices)
        self.require(is_known, name, f"is not one of {list(choices)}")
        return value

    def flag(self, name: str) -> bool:
        return self.choice(name, [False, True])

    def integer(self, name: str, low: int, high: int = sys.maxsize) -> int:
        value = self[name]
        is_valid = type(value) is int and low <= value <= high
        self.require(is_valid, name, f"is not an integer from {low} to {high}")
        return value

    def number(self, name: str, low: float = -_LARGEST, high: float = _LARGEST) -> float:
        value = self[name]
        is_valid = type(value) in (int, float) and low <= value <= high
        self.require(is_valid, name, "is not a finite number in its range")
        return float(value)

    def array(self, name: str, shape: tuple[int | None, ...], *dtypes: type) -> np.ndarray:
        """An array with any values. None in `shape` stands for any length."""
        array = self[name]
        self.require(isinstance(array, np.ndarray), name, "is not an array")
        self.require(array.dtype in dtypes, name, f"has the wrong type, {array.dtype}")
        fits = array.ndim == len(shape) and all(
            wanted in (None, length) for wanted, length in zip(shape, array.shape, strict=True)
        )
        self.require(fits, name, f"has the shape {array.shape}, not {shape}")
        return array

    def floats(
        self,
        name: str,
        shape: tuple[int | None, ...],
        low: float = -_LARGEST,
        high: float = _LARGEST,
        *,
        or_single: bool = False,
    ) -> np.ndarray:
        """Float64 numbers, finite unless a limit is not. `or_single` admits float32."""
        array = self.array(name, shape, *(np.float64, np.float32)[: 1 + or_single])
        is_valid = array.size == 0 or low <= float(array.min()) <= float(array.max()) <= high
        self.require(is_valid, name, "holds NaN, infinity or a number out of its range")
        return array

    def indices(self, name: str, size: int) -> np.ndarray:
        """Positions among `size` things."""
        indices = self.array(name, (None,), np.uint32)
        self.require(not len(indices) or int(indices.max()) < size, name, "is out of range")
        return indices

    def distinct_indices(self, name: str, size: int) -> np.ndarray:
        indices = self.indices(name, size)
        self.require(np.diff(np.sort(indices)).all(), name, "repeats an index")
        return indices

    def starts(self, name: str, n_parts: int | None, total: int) -> np.ndarray:
        """Where each part of `total` things starts, and where the last one ends."""
        starts = self.array(name, (None if n_parts is None else n_parts + 1,), np.int64)
        rises = len(starts) and starts[0] == 0 and (starts[1:] >= starts[:-1]).all()
        self.require(rises and starts[-1] == total, name, f"does not rise from 0 to {total}")
        return starts
