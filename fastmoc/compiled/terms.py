"""Loops that take spaced words to weighted rows.

A term is a stretch of a spaced text, such as " top ", " top up " or " to". Its key is a hash of
those characters, and is never zero. Stored models rely on which terms a text has, and on their
values, so a change to either needs a new field in `Analyzer`.
"""

import numpy as np
from numba import uint64 as u64

from fastmoc.compiled.jit import jit_inline, jit_step, jit_strict
from fastmoc.compiled.vectors import prefetch
from fastmoc.compiled.words import BLANK, EMPTY_HASH, LETTER, SYLLABLE, UNSPACED, extend_hash

# The lengths of runs, in which a word's edge counts as a letter.
LETTER_RUNS = (3, 5)
# A Korean syllable stands for two or three letters.
SYLLABLE_RUNS = (1, 3)
# Where letters are words, as in Thai, a run is this many of them.
UNSPACED_RUN = 3
MOST_RUNS_A_CHARACTER = 3
# Every text counts as so many terms longer. The one sign in a cell of "N/A" would otherwise weigh
# as much as a whole sentence.
PADDING = 16.0

_LINE_FEED = ord("\n")
# A line of a table holds a key, and then its number and its count as the halves of one integer.
_KEY = 0
_VALUE = 1
_HALF = np.uint64(32)
_LOW_HALF = np.uint64(2**32 - 1)
_LOOK_AHEAD = 48
# A term's frequency is 1 + log(count). A table saves the logarithm, and a mispredicted branch.
_FREQUENCIES = (1 + np.log(np.arange(256).clip(1))).astype(np.float32)
# What `weigh` knows of each number. The two lie side by side, since each look-up misses the cache.
COLUMN = np.dtype([("position", np.int32), ("idf", np.float32)])


@jit_inline
def _write(keys: np.ndarray, spans: np.ndarray, n: int, state: int, start: int, stop: int) -> int:
    keys[u64(n)] = state | u64(1)
    spans[u64(n), 0] = start
    spans[u64(n), 1] = stop
    return n + 1


@jit_step
def _write_runs(
    points: np.ndarray,
    kinds: np.ndarray,
    start: int,
    stop: int,
    keys: np.ndarray,
    spans: np.ndarray,
    n: int,
) -> int:
    """Those of the word from `start` to `stop`, which take in its two spaces."""
    shortest, longest = LETTER_RUNS
    if kinds[points[stop - 2]] == SYLLABLE:
        shortest, longest = SYLLABLE_RUNS
    longest = min(longest, stop - start - 1)  # The whole word is a term already.
    for first in range(start, stop - 1):
        state = EMPTY_HASH
        for last in range(first, min(first + longest, stop)):
            state = extend_hash(state, points[u64(last)])
            if last - first + 1 >= shortest and last > start:
                n = _write(keys, spans, n, state, first, last + 1)
    return n


@jit_step
def _hash(points: np.ndarray, start: int, stop: int) -> np.uint64:
    state = EMPTY_HASH
    for p in range(start, stop):
        state = extend_hash(state, points[u64(p)])
    return state


@jit_strict
def list_terms(
    points: np.ndarray,
    ends: np.ndarray,
    kinds: np.ndarray,
    has_pairs: bool,
    has_runs: bool,
    keys: np.ndarray,
    spans: np.ndarray,
    term_ends: np.ndarray,
) -> None:
    """Write the key, start and stop of each term of each spaced text, as often as it occurs."""
    n = 0
    first = 0
    opened = extend_hash(EMPTY_HASH, BLANK)
    for text, end in enumerate(ends):
        start = first
        previous_start = -1
        word = opened
        n_unspaced = 0
        while start < end - 1:
            # A pair's hash goes on from that of its first word.
            pair = word
            word = opened
            stop = start + 1
            point = np.uint32(0)
            while point != BLANK:
                point = points[u64(stop)]
                word = extend_hash(word, point)
                pair = extend_hash(pair, point)
                stop += 1

            n = _write(keys, spans, n, word, start, stop)
            if has_pairs and previous_start >= 0:
                n = _write(keys, spans, n, pair, previous_start, stop)
            if has_runs:
                kind = kinds[points[start + 1]]
                n_unspaced = n_unspaced + 1 if kind == UNSPACED else 0
                if kind >= LETTER:
                    n = _write_runs(points, kinds, start, stop, keys, spans, n)
                elif n_unspaced >= UNSPACED_RUN:
                    run_start = _words_back(points, start, UNSPACED_RUN - 1)
                    n = _write(keys, spans, n, _hash(points, run_start, stop), run_start, stop)
            previous_start = start
            start = stop - 1
        term_ends[text] = n
        first = end


@jit_step
def _words_back(points: np.ndarray, start: int, n_words: int) -> int:
    for _ in range(n_words):
        start -= 1
        while points[start] != BLANK:
            start -= 1
    return start


@jit_strict
def hash_lines(points: np.ndarray, keys: np.ndarray) -> None:
    """Write the key of each term in a list that has a line feed after every one."""
    n = 0
    state = EMPTY_HASH
    for point in points:
        if point == _LINE_FEED:
            keys[n] = state | u64(1)
            n += 1
            state = EMPTY_HASH
        else:
            state = extend_hash(state, point)


@jit_strict
def copy_lines(points: np.ndarray, spans: np.ndarray, out: np.ndarray) -> None:
    """Write the characters of each span, and a line feed after them."""
    n = 0
    for term in range(len(spans)):
        for p in range(spans[term, 0], spans[term, 1]):
            out[n] = points[p]
            n += 1
        out[n] = _LINE_FEED
        n += 1


@jit_strict
def merge_repeats(
    keys: np.ndarray, ends: np.ndarray, places: np.ndarray, counts: np.ndarray, firsts: np.ndarray
) -> None:
    """Keep each key once in each text, with its count and its first position. `ends` moves too.

    `places` is a hash table of -1, which has room for twice the terms of any text. What an earlier
    text left there counts as empty.
    """
    mask = u64(len(places) - 1)
    n = 0
    start = 0
    for text, end in enumerate(ends):
        text_start = n
        for term in range(start, end):
            key = keys[u64(term)]
            line = (key >> _HALF) & mask
            while places[line] >= text_start and keys[u64(places[line])] != key:
                line = (line + u64(1)) & mask
            if places[line] >= text_start:
                counts[u64(places[line])] += 1
            else:
                places[line] = n
                keys[u64(n)] = key
                counts[u64(n)] = 1
                firsts[u64(n)] = term
                n += 1
        ends[text] = n
        start = end


@jit_inline
def _home(table: np.ndarray, key: np.uint64) -> np.uint64:
    """Lines follow the order of the keys, so a larger table is filled from start to end."""
    return ((key >> _HALF) * u64(len(table))) >> _HALF


@jit_inline
def _find_line(table: np.ndarray, key: np.uint64) -> np.uint64:
    """The key's line, or the empty one that it would take."""
    line = _home(table, key)
    while (table[line, _KEY] != key) & (table[line, _KEY] != 0):
        line = (line + u64(1)) & u64(len(table) - 1)
    return line


@jit_inline
def _fetch_ahead(table: np.ndarray, keys: np.ndarray, position: int) -> None:
    key = keys[u64(min(position + _LOOK_AHEAD, len(keys) - 1))]
    prefetch(table, _home(table, key) * u64(2))


@jit_strict
def add_keys(
    table: np.ndarray,
    size: int,
    keys: np.ndarray,
    is_counted: np.ndarray,
    numbers: np.ndarray,
    counts: np.ndarray,
) -> int:
    """Number new keys from `size` on, write each key's number and count, and return the size."""
    for position, key in enumerate(keys):
        _fetch_ahead(table, keys, position)
        line = _find_line(table, key)
        is_new = table[line, _KEY] == 0
        value = u64(size) << _HALF if is_new else table[line, _VALUE]
        value += u64(1 if is_counted[position] else 0)
        size += 1 if is_new else 0
        table[line, _KEY] = key
        table[line, _VALUE] = value
        numbers[position] = value >> _HALF
        counts[position] = value & _LOW_HALF
    return size


@jit_strict
def find_keys(table: np.ndarray, keys: np.ndarray, numbers: np.ndarray) -> None:
    """A key that the table lacks gets zero."""
    for position, key in enumerate(keys):
        _fetch_ahead(table, keys, position)
        numbers[position] = table[_find_line(table, key), _VALUE] >> _HALF


@jit_strict
def move_keys(old: np.ndarray, new: np.ndarray) -> None:
    for old_line in range(len(old)):
        key = old[old_line, _KEY]
        if key:
            line = _find_line(new, key)
            new[line, _KEY] = key
            new[line, _VALUE] = old[old_line, _VALUE]


@jit_strict
def read_counts(table: np.ndarray, counts: np.ndarray) -> None:
    """Write each key's count at its number."""
    for line in range(len(table)):
        value = table[line, _VALUE]
        counts[value >> _HALF] = value & _LOW_HALF


@jit_strict
def weigh(numbers: np.ndarray, counts: np.ndarray, ends: np.ndarray, columns: np.ndarray) -> None:
    """Turn numbers into columns and counts into float32 values, in place. `ends` moves too.

    `columns` has each number's column, and one at position -1 is left out. A row's length is that
    of all its terms before idf, so no value depends on which other terms have columns.
    """
    values = counts.view(np.float32)
    n = u64(0)
    start = 0
    for text, end in enumerate(ends):
        row_start = n
        square = PADDING
        for term in range(u64(start), u64(end)):
            prefetch(columns, u64(numbers[min(term + u64(_LOOK_AHEAD), u64(len(numbers) - 1))]))
            count = counts[term]
            if count < len(_FREQUENCIES):
                frequency = _FREQUENCIES[count]
            else:
                frequency = np.float32(1 + np.log(count))
            square += frequency * frequency
            column = columns[numbers[term]]
            values[n] = frequency * column.idf
            numbers[n] = column.position
            n += u64(column.position >= 0)
        scale = np.float32(1 / np.sqrt(square))
        for entry in range(row_start, n):
            values[entry] *= scale
        ends[text] = n
        start = end
