"""The terms of some texts: words, pairs of words and runs of letters, each known by a key."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastmoc.compiled import terms as loops
from fastmoc.compiled.words import ADDRESS, NUMBER
from fastmoc.text.words import KINDS, Texts, as_text

_PLACEHOLDERS = {ADDRESS: "<email>", NUMBER: "<number>"}
# A table this small stays in the processor's nearest cache, and a short text seldom collides in it.
_LEAST_PLACES = 2048


def name_of(term: str) -> str:
    """As people see it. A star stands for the rest of a run's word, as in `refun*`."""
    if not term:
        return ""
    opening = "" if term.startswith(" ") else "*"
    closing = "" if term.endswith(" ") else "*"
    name = opening + term.strip(" ") + closing
    return name if name.isascii() else name.translate(_PLACEHOLDERS)


class Occurrences(NamedTuple):
    """Every term of the `spaced` texts, in order. `ends` has where each text's terms stop."""

    spaced: Texts
    keys: np.ndarray
    spans: np.ndarray
    ends: np.ndarray

    def lines(self, chosen: np.ndarray) -> str:
        """The chosen terms, with a line feed after each."""
        spans = self.spans[chosen]
        out = np.empty((spans[:, 1] - spans[:, 0] + 1).sum(), np.uint32)
        loops.copy_lines(self.spaced.points, spans, out)
        return as_text(out)

    def counted(self) -> "Counts":
        keys = self.keys.copy()
        ends = self.ends.copy()
        longest = int((ends[1:] - ends[:-1]).max(initial=ends[0]))
        places = np.full(max(1 << (2 * longest).bit_length(), _LEAST_PLACES), -1, np.int32)
        counts = np.empty(len(keys), np.uint32)
        firsts = np.empty(len(keys), np.uint32)
        loops.merge_repeats(keys, ends, places, counts, firsts)
        n_terms = ends[-1]
        return Counts(keys[:n_terms], counts[:n_terms], firsts[:n_terms], ends)


class Counts(NamedTuple):
    """Each text's distinct terms, how often each occurs there, and which occurrence is first."""

    keys: np.ndarray
    counts: np.ndarray
    firsts: np.ndarray
    ends: np.ndarray


@dataclass(frozen=True, kw_only=True)
class Analyzer:
    """Which terms a text has."""

    has_pairs: bool
    has_runs: bool
    masks_identifiers: bool

    def occurrences(self, texts: Texts) -> Occurrences:
        spaced = texts.spaced(self.masks_identifiers)
        # A word takes two characters with its space, and gives itself and a pair.
        most = len(spaced.points) * (1 + loops.MOST_RUNS_A_CHARACTER if self.has_runs else 1)
        keys = np.empty(most, np.uint64)
        spans = np.empty((most, 2), np.int32)
        ends = np.empty_like(spaced.ends)
        loops.list_terms(
            spaced.points, spaced.ends, KINDS, self.has_pairs, self.has_runs, keys, spans, ends
        )
        return Occurrences(spaced, keys[: ends[-1]], spans[: ends[-1]], ends)


class Added(NamedTuple):
    """Each key's number, and its count just after it was added."""

    numbers: np.ndarray
    counts: np.ndarray


class KeyTable:
    """Counts keys, and numbers them from one as they come. `size` is the next number."""

    def __init__(self) -> None:
        self._lines = np.zeros((1, 2), np.uint64)
        self.size = 1

    def add(self, keys: np.ndarray, is_counted: np.ndarray | None = None) -> Added:
        # Half of the lines stay empty, so that a search ends soon.
        n_lines = 1 << (2 * (self.size + len(keys))).bit_length()
        if n_lines > len(self._lines):
            lines = np.zeros((n_lines, 2), np.uint64)
            loops.move_keys(self._lines, lines)
            self._lines = lines
        if is_counted is None:
            is_counted = np.ones(len(keys), bool)
        added = Added(np.empty(len(keys), np.uint32), np.empty(len(keys), np.uint32))
        self.size = loops.add_keys(self._lines, self.size, keys, is_counted, *added)
        return added

    def find(self, keys: np.ndarray) -> np.ndarray:
        """Each key's number, or zero."""
        numbers = np.empty(len(keys), np.uint32)
        loops.find_keys(self._lines, keys, numbers)
        return numbers

    def counts(self) -> np.ndarray:
        """The count of each number."""
        counts = np.zeros(self.size, np.uint32)
        loops.read_counts(self._lines, counts)
        return counts
