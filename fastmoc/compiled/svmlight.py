"""The svmlight tokeniser, and a correctly rounded conversion of decimals to floats.

The text must end in a newline, which stops every inner loop.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from fastmoc.compiled.jit import intrinsic, jit_inline, jit_strict

MAX_INDEX = 2**31 - 1

_TAB = ord("\t")
_NEWLINE = ord("\n")
_SPACE = ord(" ")
_HASH = ord("#")
_PLUS = ord("+")
_COMMA = ord(",")
_MINUS = ord("-")
_POINT = ord(".")
_ZERO = ord("0")
_COLON = ord(":")
_E = ord("e")
_CAPITAL_E = ord("E")
_Q = ord("q")
_I = ord("i")
_D = ord("d")

# Within this range of decimal exponents, no step of `_to_float` overflows or underflows.
_MAX_EXPONENT = 280


def _powers_of_ten() -> tuple[np.ndarray, np.ndarray]:
    """Write each power of ten as its leading 64 bits, rounded down, times a power of two."""
    leading = []
    scales = []
    for exponent in range(-_MAX_EXPONENT, _MAX_EXPONENT + 1):
        fixed_point = (10 ** max(exponent, 0) << 1024) // 10 ** max(-exponent, 0)
        dropped = fixed_point.bit_length() - 64
        leading.append(fixed_point >> dropped)
        scales.append(2.0 ** (dropped - 1024))
    return np.array(leading, np.uint64), np.array(scales)


_LEADING_BITS, _SCALES = _powers_of_ten()
_EXACT_POWERS = np.array([float(10**exponent) for exponent in range(23)])


@intrinsic
def _leading_zeros(_context: Any, word: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.ctlz(arguments[0], ir.IntType(1)(0))

    return types.uint64(types.uint64), generate


@intrinsic
def _product_top(_context: Any, left: Any, right: Any) -> Any:
    """The top 63 bits of the 128-bit product."""

    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        wide = ir.IntType(128)
        first, second = arguments
        product = builder.mul(builder.zext(first, wide), builder.zext(second, wide))
        return builder.trunc(builder.lshr(product, wide(65)), ir.IntType(64))

    return types.int64(types.uint64, types.uint64), generate


@intrinsic
def _address(_context: Any, array: Any) -> Any:
    """A pointer to the first item. Unlike an array, it is passed on without counting references."""

    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return context.make_array(array)(context, builder, arguments[0]).data

    return types.CPointer(array.dtype)(array), generate


@jit_inline
def _to_float(digits: np.uint64, exponent: int, is_cut: bool) -> float:
    """Round digits · 10^exponent to the nearest float, or return NaN where that is in doubt.

    `is_cut` says that more digits followed the 19 in `digits`.
    """
    if digits <= np.uint64(2**53) and abs(exponent) <= 22:  # Exact operands: one rounding.
        power = _EXACT_POWERS[abs(exponent)]
        return np.int64(digits) / power if exponent < 0 else np.int64(digits) * power
    if digits == np.uint64(0) or abs(exponent) > _MAX_EXPONENT:
        return np.nan
    shift = _leading_zeros(digits)
    low = _product_top(digits << shift, _LEADING_BITS[exponent + _MAX_EXPONENT])
    # The true product exceeds `low` by less than 1 for its dropped bits, 1/2 for those of the
    # power and 8 for cut digits. If both ends round to one float, so does all between them.
    high = low + (10 if is_cut else 2)
    if np.float64(low) != np.float64(high):
        return np.nan
    unshifted = np.float64(low) * 2.0**65 / np.float64(np.uint64(1) << shift)
    return unshifted * _SCALES[exponent + _MAX_EXPONENT]


@jit_inline
def _read_integer(text: Any, at: int) -> tuple[int, int]:
    """Return the digits at `at`, or some number above MAX_INDEX, and where they end."""
    number = 0
    while True:
        digit = text[np.uint64(at)] - _ZERO
        if digit < 0 or digit > 9:
            return number, at
        if number <= MAX_INDEX:
            number = 10 * number + digit
        at += 1


@jit_inline
def _read_decimal(text: Any, at: int) -> tuple[float, int]:
    """Return the decimal at `at` and where it ends, which is -1 if there is none."""
    sign = text[np.uint64(at)]
    at += (sign == _MINUS) | (sign == _PLUS)  # Without a branch, since signs cannot be predicted.

    # Read the first 19 digits as one integer, and count those that are cut off.
    start = at
    point = -1
    n_cut = 0
    digits = np.uint64(0)
    while True:
        digit = text[np.uint64(at)] - _ZERO
        if digit >= 0 and digit <= 9:
            if digits < np.uint64(10**18):
                digits = np.uint64(10) * digits + np.uint64(digit)
            else:
                n_cut += 1
        elif digit == _POINT - _ZERO and point < 0:
            point = at
        else:
            break
        at += 1
    n_digits = at - start
    exponent = n_cut
    if point >= 0:
        n_digits -= 1
        exponent -= at - point - 1
    if n_digits == 0:
        return 0.0, -1

    # Add any written exponent.
    if digit == _E - _ZERO or digit == _CAPITAL_E - _ZERO:
        exponent_sign = text[at + 1]
        has_sign = (exponent_sign == _MINUS) | (exponent_sign == _PLUS)
        start = at + 2 if has_sign else at + 1
        written, at = _read_integer(text, start)
        if at == start:
            return 0.0, -1
        exponent += -written if exponent_sign == _MINUS else written
    value = _to_float(digits, exponent, n_cut > 0)
    return -value if sign == _MINUS else value, at


@jit_inline
def _skip_name(text: Any, at: int) -> int:
    """Return where a label or query id ends, whatever it is made of."""
    while text[at] > _SPACE and text[at] != _COMMA and text[at] != _COLON:
        at += 1
    return at


@jit_strict
def parse_lines(
    characters: np.ndarray,
    skips_labels: bool,
    row_starts: np.ndarray,
    indptr: np.ndarray,
    indices: np.ndarray,
    values: np.ndarray,
    value_starts: np.ndarray,
    label_indptr: np.ndarray,
    labels: np.ndarray,
    label_starts: np.ndarray,
) -> tuple[np.int64, np.int64 | int]:
    """Fill the arrays from the text. Return the row count, and where a bad word starts or -1.

    The arrays need room for a row per newline, a value per colon and a label per newline or
    comma. Each of the `starts` receives offsets into the text. A number that `_to_float` leaves
    in doubt is stored as NaN, for the caller to convert. With `skips_labels`, a label is any
    word without a colon, and is counted but not stored.
    """
    text = _address(characters)
    at: Any = np.int64(0)
    n_rows = n_values = n_labels = np.int64(0)
    indptr[0] = label_indptr[0] = 0
    while at < len(characters):
        line_start = at
        has_words = False
        while True:
            byte = text[np.uint64(at)]
            if byte == _SPACE or byte == _TAB:  # noqa: SIM109
                at += 1
                continue
            if byte == _NEWLINE or byte == _HASH:  # noqa: SIM109
                break
            word_start = at
            index, at = _read_integer(text, at)
            if text[np.uint64(at)] == _COLON and at > word_start and index <= MAX_INDEX:
                # The word is index:value.
                value_starts[np.uint64(n_values)] = at + 1
                indices[np.uint64(n_values)] = index
                values[np.uint64(n_values)], at = _read_decimal(text, at + 1)
                n_values += 1
            elif (
                byte == _Q and text[at + 1] == _I and text[at + 2] == _D and text[at + 3] == _COLON
            ):
                # The word is a query id, which is skipped.
                if n_labels == label_indptr[n_rows] and n_values == indptr[n_rows] + 1:
                    return n_rows, word_start  # The word before was label:weight.
                at = _skip_name(text, at + 4) if text[at + 4] > _SPACE else -1
            elif has_words:
                return n_rows, word_start
            else:
                # Any other first word starts the list of labels.
                at = word_start
                while True:
                    label_starts[n_labels] = at
                    if skips_labels:
                        at = _skip_name(text, at)
                    else:
                        labels[n_labels], at = _read_decimal(text, at)
                    n_labels += 1
                    if at < 0 or text[at] != _COMMA:
                        break
                    at += 1
                    next_start = at
                    while text[next_start] == _SPACE:
                        next_start += 1
                    next_end = _skip_name(text, next_start)
                    if next_end == next_start or text[next_end] == _COLON:
                        break  # The list ended in a comma.
                    at = next_start
            # The word must have been read to its end.
            if at < 0:
                return n_rows, word_start
            byte = text[np.uint64(at)]
            if byte != _SPACE and byte != _NEWLINE and byte != _TAB and byte != _HASH:
                return n_rows, word_start
            has_words = True
        # A lone space is how a row with neither labels nor features is written.
        if has_words or (at == line_start + 1 and text[line_start] == _SPACE and byte == _NEWLINE):
            row_starts[n_rows] = line_start
            n_rows += 1
            indptr[n_rows] = n_values
            label_indptr[n_rows] = n_labels
        # Skip any comment.
        while text[at] != _NEWLINE:
            at += 1
        at += 1
    return n_rows, -1
