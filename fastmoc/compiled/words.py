"""Loops over code points, which mask identifiers and set words apart.

Texts lie end to end in `points`, and each stops at its entry of `ends`. `kinds` has the kind of
every code point of Unicode that has been met so far.
"""

import numpy as np
from numba import uint64 as u64

from fastmoc.compiled.jit import jit_inline, jit_step, jit_strict

# The order matters: from LETTER on, characters join into words.
UNKNOWN = 0
INVISIBLE = 1
SPACE = 2
SIGN = 3
IDEOGRAPH = 4
UNSPACED = 5
MARK = 6
LETTER = 7
SYLLABLE = 8
DIGIT = 9

BLANK = ord(" ")
LAST_ASCII = 127
# Unicode sets these two aside for a program's own use.
ADDRESS = 0xFDD0
NUMBER = 0xFDD1
LEAST_DIGITS = 7

_AT = ord("@")
_ZERO = ord("0")
_NINE = ord("9")
_DOT = ord(".")
_HYPHEN = ord("-")
_MAILBOX_SIGNS = tuple(map(ord, ".-+%'’=&"))
_ODD_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
EMPTY_HASH = np.uint64(0x243F6A8885A308D3)


@jit_inline
def extend_hash(state: np.uint64, point: int) -> np.uint64:
    rotated = (state << u64(23)) | (state >> u64(41))
    return (rotated ^ u64(point)) * _ODD_MULTIPLIER


@jit_strict
def fingerprint(points: np.ndarray, ends: np.ndarray, kinds: np.ndarray, out: np.ndarray) -> None:
    """Hash each text without its spaces. In a sum, no character waits for the one before."""
    start = 0
    for text, end in enumerate(ends):
        total = EMPTY_HASH
        position = u64(0)
        for p in range(u64(start), u64(end)):
            mixed = (position << u64(21) | u64(points[p])) * _ODD_MULTIPLIER
            is_kept = u64(kinds[points[p]] != SPACE)
            total += (mixed ^ mixed >> u64(29)) * is_kept
            position += is_kept
        out[text] = total * _ODD_MULTIPLIER | u64(1)
        start = end


@jit_step
def _replace(text: np.ndarray, start: int, stop: int, placeholder: int) -> None:
    for p in range(start, stop):
        text[p] = BLANK
    text[start] = placeholder


@jit_step
def _mask_address(text: np.ndarray, at: int, kinds: np.ndarray) -> None:
    """Mask the e-mail address around that @, if there is one."""
    is_spaced = 0 < at < len(text) - 1 and text[at - 1] == BLANK and text[at + 1] == BLANK
    gap = 1 if is_spaced else 0

    start = at - gap
    while start > 0 and (kinds[text[start - 1]] >= MARK or text[start - 1] in _MAILBOX_SIGNS):
        start -= 1

    # The domain ends with a letter, and not with the full stop of its sentence.
    stop = at
    has_dot = False
    for p in range(at + gap + 1, len(text)):
        if kinds[text[p]] >= MARK:
            stop = p + 1
            has_dot |= text[p - 1] == _DOT
        elif text[p] != _DOT and text[p] != _HYPHEN:
            break

    # "Meet me @ noon" has no address.
    if start < at - gap and stop > at and (has_dot or not is_spaced):
        _replace(text, start, stop, ADDRESS)


@jit_step
def _mask_number(text: np.ndarray, first_digit: int, kinds: np.ndarray) -> int:
    """Mask the words of a long number, and return where the number ends, long or not.

    A number goes on into the next word if only spaces and signs lie between two of its digits.
    """
    start = first_digit
    while start > 0 and kinds[text[start - 1]] >= MARK:
        start -= 1

    n_digits = 0
    p = first_digit
    stop = p
    while p < len(text) and kinds[text[p]] == DIGIT:
        while p < len(text) and kinds[text[p]] >= MARK:
            if kinds[text[p]] == DIGIT:
                n_digits += 1
            p += 1
        stop = p
        if kinds[text[p - 1]] != DIGIT:
            break
        while p < len(text) and kinds[text[p]] <= SIGN and text[p] != ADDRESS:
            p += 1

    if n_digits >= LEAST_DIGITS:
        _replace(text, start, stop, NUMBER)
    return stop


@jit_strict
def mask_identifiers(points: np.ndarray, ends: np.ndarray, kinds: np.ndarray) -> None:
    """Overwrite each address and long number with a placeholder and spaces."""
    start = 0
    for end in ends:
        text = points[start:end]
        # These counts vectorise, and rule out most texts.
        n_at_signs = 0
        n_possible_digits = 0
        for p in range(u64(len(text))):
            n_at_signs += text[p] == _AT
            n_possible_digits += (text[p] >= _ZERO) & (text[p] <= _NINE) | (text[p] > LAST_ASCII)

        # Addresses come first, since one may hold a number.
        if n_at_signs:
            for p in range(len(text)):
                if text[p] == _AT:
                    _mask_address(text, p, kinds)
        if n_possible_digits >= LEAST_DIGITS:
            number_end = 0
            for p in range(len(text)):
                if kinds[text[u64(p)]] == DIGIT and p >= number_end:
                    number_end = _mask_number(text, p, kinds)
        start = end


@jit_strict
def space_words(points: np.ndarray, ends: np.ndarray, kinds: np.ndarray, out: np.ndarray) -> None:
    """Write each text with one space around and between its words, and move `ends` to match."""
    start = 0
    n = u64(0)
    for text, end in enumerate(ends):
        previous = SPACE
        for p in range(u64(start), u64(end)):
            point = points[p]
            kind = kinds[point]
            is_attached = (kind == MARK) & (previous != SPACE)
            goes_on = is_attached | ((kind >= LETTER) & (previous >= LETTER))
            is_kept = kind != SPACE
            # Both are always written, since a branch here would be mispredicted at every word.
            out[n] = BLANK
            n += u64(1 if is_kept & ~goes_on else 0)
            out[n] = point
            n += u64(1 if is_kept else 0)
            previous = previous if is_attached else kind
        out[n] = BLANK
        n += u64(1)
        ends[text] = n
        start = end
