"""Sorting and selecting by the bits of floats, which is quick to compile and has few branches."""

from typing import Any

import numpy as np
from numba import types, uint64

from fastmoc.compiled.arrays import empty
from fastmoc.compiled.jit import intrinsic, jit_inline, jit_step

_DIGIT_BITS = 11
_N_DIGITS = 2**_DIGIT_BITS
_BUCKET_BITS = 8
# What `quantile` sums. Plain booleans would have it compiled once for each.
BY_COUNT = np.False_
BY_VALUE = np.True_


@jit_inline
def float32_bits(value: float) -> np.uint32:
    """They rise with a value that is not negative."""
    return np.float32(value if value < 1e38 else 1e38).view(np.uint32)


@intrinsic
def _bits(_typing: Any, value: Any) -> Any:
    """Those of a float64, as an integer."""

    def generate(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], context.get_value_type(types.int64))

    return types.int64(types.float64), generate


@jit_step
def sort_by(keys: np.ndarray, order: np.ndarray) -> None:
    """Sort `order` by the uint32 `keys` that it points to. Equal ones keep their order."""
    spare = empty(len(order), np.int32)
    starts = empty(_N_DIGITS, np.int32)
    for shift in range(0, 32, _DIGIT_BITS):
        for digit in range(_N_DIGITS):
            starts[digit] = 0
        for place in range(len(order)):
            spare[place] = order[place]
            starts[(keys[uint64(order[place])] >> shift) % _N_DIGITS] += 1
        start = 0
        for digit in range(_N_DIGITS):
            count = starts[digit]
            starts[digit] = start
            start += count
        for item in spare:
            digit = (keys[uint64(item)] >> shift) % _N_DIGITS
            order[uint64(starts[digit])] = item
            starts[digit] += 1


@jit_step
def quantile(values: np.ndarray, mass: float, by_value: bool) -> float:
    """The least of some values at which their rising sum, or their count, exceeds `mass`.

    If it never does, the largest. None may be negative, and they are overwritten.
    """
    masses = empty(2**_BUCKET_BITS, np.float64)
    n_left = len(values)
    while True:
        low = high = _bits(values[0])
        for i in range(n_left):
            bits = _bits(values[i])
            low = bits if bits < low else low
            high = bits if bits > high else high
        if low == high:
            return values[0]

        # Tally their range in buckets, and go on with the one that holds the answer.
        shift = 0
        while (high - low) >> shift >= len(masses):
            shift += 1
        for bucket in range(len(masses)):
            masses[bucket] = 0.0
        for i in range(n_left):
            masses[uint64((_bits(values[i]) - low) >> shift)] += values[i] if by_value else 1.0
        chosen = 0
        while chosen < (high - low) >> shift and (masses[chosen] <= mass or not masses[chosen]):
            mass -= masses[chosen]
            chosen += 1
        n_kept = 0
        for i in range(n_left):
            value = values[i]
            values[uint64(n_kept)] = value
            n_kept += (_bits(value) - low) >> shift == chosen
        n_left = n_kept
