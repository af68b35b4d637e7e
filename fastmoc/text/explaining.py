"""The whole words of a text that speak most for a label."""

from typing import NamedTuple

import numpy as np

from fastmoc.compiled.words import IDEOGRAPH, UNSPACED
from fastmoc.text.terms import name_of
from fastmoc.text.vocabulary import Vocabulary
from fastmoc.text.words import KINDS, Texts, as_text


class Shares(NamedTuple):
    """How a row is shared among some `names`: each has so much of some columns' values."""

    names: list[str]
    owners: np.ndarray
    columns: np.ndarray
    fractions: np.ndarray

    def top(self, columns: np.ndarray, parts: np.ndarray, n: int) -> list[str]:
        """The names that add most to a score, to which the row's `columns` add those `parts`."""
        order = columns.argsort()
        own_parts = parts[order[columns.searchsorted(self.columns, sorter=order)]]
        sums = np.bincount(self.owners, self.fractions * own_parts, len(self.names))
        best = np.argsort(-sums, kind="stable")[:n]
        return [self.names[each] for each in best[sums[best] > 0].tolist()]


def _words_under(spaced: str, start: int, stop: int) -> list[str]:
    words = spaced[spaced.rfind(" ", 0, start + 1) : spaced.find(" ", stop - 1)].split()
    # Without spaces, a word as its readers know it is several of ours.
    if len(words) > 1 and all(KINDS[ord(word[0])] in (IDEOGRAPH, UNSPACED) for word in words):
        return ["".join(words)]
    return words


def word_shares(vocabulary: Vocabulary, text: str) -> Shares:
    """A run counts for its word, and a pair for its two words equally."""
    found = vocabulary.analyzer.occurrences(Texts.of([text]))
    spaced = as_text(found.spaced.points)
    columns = vocabulary.find(found.keys)
    is_known = columns >= 0
    columns = columns[is_known]
    words = [_words_under(spaced, start, stop) for start, stop in found.spans[is_known].tolist()]

    numbers: dict[str, int] = {}
    owners = [numbers.setdefault(word, len(numbers)) for each in words for word in each]
    n_words = np.fromiter(map(len, words), np.intp, len(words))
    _, distinct, repeats = np.unique(columns, return_inverse=True, return_counts=True)
    return Shares(
        names=[name_of(f" {word} ") for word in numbers],
        owners=np.array(owners, np.intp),
        columns=columns.repeat(n_words),
        fractions=(1 / (n_words * repeats[distinct])).repeat(n_words),
    )


def term_shares(terms: list[str], columns: np.ndarray) -> Shares:
    """For any other vectoriser, each of the row's terms stands for itself."""
    names = [terms[column] for column in columns.tolist()]
    return Shares(names, np.arange(len(columns)), columns, np.ones(len(columns)))
