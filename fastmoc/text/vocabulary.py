"""`Vocabulary`: the terms that have columns, and the rows that it makes of texts."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fastmoc.compiled import terms as loops
from fastmoc.data.checks import FIRST_WIDTH
from fastmoc.data.threads import map_in_order
from fastmoc.records.fields import Array, Choice, Field, Integer, Table, Text, require
from fastmoc.text.inputs import in_chunks
from fastmoc.text.terms import Analyzer, KeyTable, name_of
from fastmoc.text.words import Texts, as_points

_NO_COLUMN = -1
_GROWTH = 3


class Entries(NamedTuple):
    """Each text's distinct terms, and where it ends.

    Until they are `weighed`, the `indices` are a table's numbers and the `values` are counts.
    """

    indices: np.ndarray
    values: np.ndarray
    ends: np.ndarray

    @classmethod
    def joined(cls, parts: Iterable["Entries"]) -> "Entries":
        """Each part is copied as it comes, so that nothing is held twice."""
        indices = np.empty(0, np.uint32)
        values = np.empty(0, np.uint32)
        ends = [np.empty(0, np.int64)]
        size = 0
        for part in parts:
            indices = _appended(indices, size, part.indices)
            values = _appended(values, size, part.values)
            ends.append(size + part.ends)
            size += len(part.indices)
        indices.resize(size, refcheck=False)
        values.resize(size, refcheck=False)
        return cls(indices, values, np.concatenate(ends))

    def weighed(self, columns: np.ndarray) -> "Entries":
        """It overwrites these entries. The values are then the bits of float32 numbers."""
        loops.weigh(*self, columns)
        size = self.ends[-1] if len(self.ends) else 0
        return Entries(self.indices[:size], self.values[:size], self.ends)


def _appended(array: np.ndarray, size: int, more: np.ndarray) -> np.ndarray:
    """With `more` after the first `size` entries. Room that is never written takes no memory."""
    stop = size + len(more)
    if stop > len(array):
        larger = np.empty(stop + _GROWTH * size, array.dtype)
        larger[:size] = array[:size]
        array = larger
    array[size:stop] = more
    return array


def keys_of(terms: str) -> np.ndarray:
    keys = np.empty(terms.count("\n"), np.uint64)
    loops.hash_lines(as_points(terms), keys)
    return keys


class _Index(NamedTuple):
    """`columns` has the column of each number in the `table`."""

    table: KeyTable
    columns: np.ndarray


@dataclass(frozen=True, kw_only=True)
class Vocabulary:
    """`terms` has each column's term and then a line feed, which takes far less room than a list.

    A term that was dropped leaves an empty line. `n_texts` is how many were counted for the `idf`,
    and `first_width` is how many columns the first fit gave.
    """

    analyzer: Analyzer
    terms: str
    idf: np.ndarray
    n_texts: int
    first_width: int

    def __len__(self) -> int:
        return len(self.idf)

    @property
    def names(self) -> list[str]:
        return list(map(name_of, self.terms.split("\n")[:-1]))

    @cached_property
    def n_terms(self) -> int:
        """Those that were not dropped."""
        return int(np.count_nonzero(self.idf))

    @property
    def has_gaps(self) -> bool:
        return self.n_terms < len(self)

    @cached_property
    def _index(self) -> _Index:
        table = KeyTable()
        numbers = table.add(keys_of(self.terms)).numbers
        return _Index(table, self.columns_by_number(numbers, table.size))

    def columns_by_number(self, numbers: np.ndarray, n_numbers: int) -> np.ndarray:
        """From the number that a table gives to each column's term."""
        columns = np.zeros(n_numbers, loops.COLUMN)
        columns["position"] = _NO_COLUMN
        columns["position"][numbers] = np.arange(len(self))
        columns["idf"][numbers] = self.idf
        return columns

    def find(self, keys: np.ndarray) -> np.ndarray:
        """Each key's column, or -1."""
        table, columns = self._index
        return columns["position"][table.find(keys)]

    def transform(self, texts: Iterable[str], n_threads: int = 1) -> sparse.csr_matrix:
        table, columns = self._index

        def entries_of(chunk: list[str]) -> Entries:
            found = self.analyzer.occurrences(Texts.of(chunk)).counted()
            return Entries(table.find(found.keys), found.counts, found.ends).weighed(columns)

        parts = map_in_order(entries_of, in_chunks(texts), n_threads)
        return self.as_matrix(Entries.joined(parts))

    def as_matrix(self, weighed: Entries) -> sparse.csr_matrix:
        starts = np.zeros(len(weighed.ends) + 1, np.int32 if len(weighed.indices) < 2**31 else int)
        starts[1:] = weighed.ends
        arrays = weighed.values.view(np.float32), weighed.indices.view(np.int32), starts
        X = sparse.csr_matrix(arrays, shape=(len(weighed.ends), len(self)))
        setattr(X, FIRST_WIDTH, self.first_width)
        return X

    def keeping(self, is_kept: np.ndarray) -> "Vocabulary":
        """With the other columns always zero, and their terms forgotten."""
        if is_kept.all():
            return self
        pairs = zip(self.terms.split("\n"), is_kept.tolist(), strict=False)
        terms = "".join(f"{term}\n" if keeps else "\n" for term, keeps in pairs)
        return replace(self, terms=terms, idf=np.where(is_kept, self.idf, np.float32(0)))


def _vocabulary(analyzer: dict[str, Any], terms: str, idf: np.ndarray, **rest: int) -> Vocabulary:
    require(terms.count("\n") == len(idf), "does not have a line for each column", "terms")
    require(((idf >= 0) & (idf <= 1)).all(), "is not between 0 and 1", "idf")
    return Vocabulary(analyzer=Analyzer(**analyzer), terms=terms, idf=idf, **rest)


VOCABULARY_FIELDS = Table(
    _vocabulary,
    [
        Field("pairs", "analyzer.has_pairs", Choice(False, True)),
        Field("runs", "analyzer.has_runs", Choice(False, True)),
        Field("masks", "analyzer.masks_identifiers", Choice(False, True)),
        Field("terms", "terms", Text()),
        Field("idf", "idf", Array(np.float32, None)),
        Field("n_texts", "n_texts", Integer(0)),
        Field("first_width", "first_width", Integer(0)),
    ],
)
