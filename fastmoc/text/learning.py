"""How terms get their columns. A first fit extends an empty vocabulary."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Literal, NamedTuple

import numpy as np
from scipy import sparse

from fastmoc.data.checks import check_flag, check_number
from fastmoc.data.errors import ParameterError
from fastmoc.data.threads import count_threads, map_in_order
from fastmoc.text.inputs import in_chunks
from fastmoc.text.terms import Analyzer, Counts, KeyTable, Occurrences
from fastmoc.text.vocabulary import Entries, Vocabulary, keys_of
from fastmoc.text.words import Texts

# Runs of letters make five times the entries. Past this many characters, they gain too little.
LITTLE_TEXT = 4_000_000
# A short text that keeps coming is a stock phrase, such as a shop's name, and nobody's secret.
# Without this, it would have no term. Every so many copies of it count as another text.
_STOCK_COPIES = 10
_STOCK_CHARACTERS = 32


@dataclass(frozen=True, kw_only=True)
class TextParams:
    """The checked parameters of `TextVectorizer`."""

    pairs: bool = True
    char_ngrams: bool | Literal["auto"] = "auto"
    min_df: int = 2
    mask_identifiers: bool = True
    n_jobs: int | None = None

    def __post_init__(self) -> None:
        check_flag("pairs", self.pairs)
        check_flag("mask_identifiers", self.mask_identifiers)
        check_number("min_df", self.min_df, 1, 2**31, whole=True)
        count_threads(self.n_jobs)
        if not isinstance(self.char_ngrams, bool | np.bool_) and str(self.char_ngrams) != "auto":
            message = f'char_ngrams must be True, False or "auto", not {self.char_ngrams!r}.'
            raise ParameterError(message, "char_ngrams")

    def analyzer(self, has_runs_by_default: bool) -> Analyzer:
        return Analyzer(
            has_pairs=bool(self.pairs),
            has_runs=has_runs_by_default if self.char_ngrams == "auto" else bool(self.char_ngrams),
            masks_identifiers=bool(self.mask_identifiers),
        )


class _Chunk(NamedTuple):
    fingerprints: np.ndarray
    is_short: np.ndarray
    occurrences: Occurrences
    counts: Counts


class Learner:
    """Counts the texts that have each term, and gives it the next column once `min_df` do.

    A column's term and idf never change afterwards, so a model's weights keep their meaning.
    """

    def __init__(self, params: TextParams, vocabulary: Vocabulary | None = None) -> None:
        if vocabulary is not None:
            _check_same_terms(params, vocabulary.analyzer)
        self.params = params
        self._vocabulary = vocabulary
        self._texts = KeyTable()
        self._terms = KeyTable()
        # The number in `_terms` of each column, in parts. The lines are those of the new columns.
        self._numbers = [self._terms.add(keys_of(vocabulary.terms if vocabulary else "")).numbers]
        self._n_earlier = self._terms.size
        self._new_lines: list[str] = []
        self._n_new_texts = 0

    def learn(self, texts: Iterable[str]) -> Vocabulary:
        deque(self._count(texts), maxlen=0)
        return self._extend()

    def learn_and_transform(self, texts: Iterable[str]) -> tuple[Vocabulary, sparse.csr_matrix]:
        """The texts are read once, and are not kept."""
        entries = Entries.joined(self._count(texts))
        vocabulary = self._extend()
        columns = vocabulary.columns_by_number(self._numbers[0], self._terms.size)
        return vocabulary, vocabulary.as_matrix(entries.weighed(columns))

    @property
    def _n_threads(self) -> int:
        return count_threads(self.params.n_jobs)

    def _count(self, texts: Iterable[str]) -> Iterator[Entries]:
        chunks = in_chunks(texts)
        if self._vocabulary is None:
            first, is_little = _read_a_little(chunks)
            chunks = chain(first, chunks)
            self._vocabulary = Vocabulary(
                analyzer=self.params.analyzer(is_little),
                terms="",
                idf=np.zeros(0, np.float32),
                n_texts=0,
                first_width=0,
            )
        analyzer = self._vocabulary.analyzer

        def analyse(chunk: list[str]) -> _Chunk:
            texts = Texts.of(chunk)
            occurrences = analyzer.occurrences(texts)
            is_short = texts.lengths <= _STOCK_CHARACTERS
            return _Chunk(texts.fingerprints(), is_short, occurrences, occurrences.counted())

        # Only the counting must go in order.
        return map(self._add, map_in_order(analyse, chunks, self._n_threads))

    def _add(self, chunk: _Chunk) -> Entries:
        n_copies = self._texts.add(chunk.fingerprints).counts
        is_new_text = (n_copies == 1) | (chunk.is_short & (n_copies % _STOCK_COPIES == 0))
        self._n_new_texts += int(is_new_text.sum())

        found = chunk.counts
        is_counted = is_new_text.repeat(np.diff(found.ends, prepend=0))
        added = self._terms.add(found.keys, is_counted)
        arrived = np.flatnonzero(is_counted & (added.counts == self.params.min_df))
        arrived = arrived[added.numbers[arrived] >= self._n_earlier]
        self._numbers.append(added.numbers[arrived])
        self._new_lines.append(chunk.occurrences.lines(found.firsts[arrived]))
        return Entries(added.numbers, found.counts, found.ends)

    def _extend(self) -> Vocabulary:
        earlier = self._vocabulary
        assert earlier is not None
        self._numbers = [np.concatenate(self._numbers)]
        frequencies = self._terms.counts()[self._numbers[0][len(earlier) :]]
        n_texts = earlier.n_texts + self._n_new_texts
        # The scale is that of a term in one text, so that no row is longer than one.
        idf = _idf(frequencies, n_texts) / _idf(1, n_texts)
        self._vocabulary = Vocabulary(
            analyzer=earlier.analyzer,
            terms="".join([earlier.terms, *self._new_lines]),
            idf=np.append(earlier.idf, idf.astype(np.float32)),
            n_texts=n_texts,
            first_width=earlier.first_width or len(idf),
        )
        self._new_lines = []
        self._n_new_texts = 0
        return self._vocabulary


def _check_same_terms(params: TextParams, earlier: Analyzer) -> None:
    if params.analyzer(earlier.has_runs) != earlier:
        raise ValueError(
            "pairs, char_ngrams or mask_identifiers has changed since the first fit, which would "
            "change the earlier columns. Set it back, or call fit."
        )


def _idf(frequencies: np.ndarray | int, n_texts: int) -> np.ndarray:
    return 1 + np.log((1 + n_texts) / (1 + frequencies))


def _read_a_little(chunks: Iterator[list[str]]) -> tuple[list[list[str]], bool]:
    """The first chunks, and whether they are all that there is."""
    first = []
    n_characters = 0
    for chunk in chunks:
        first.append(chunk)
        n_characters += sum(map(len, chunk))
        if n_characters > LITTLE_TEXT:
            return first, False
    return first, True
