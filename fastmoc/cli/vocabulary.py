"""The command's vectoriser: its settings, and fitting it to the training texts."""

import re
from array import array
from collections import defaultdict
from collections.abc import Iterable
from itertools import count
from typing import Any

import numpy as np
from scipy import sparse

from fastmoc.io.vectorizer import TextStep

# Thai, Lao, Burmese, Khmer, kana and Han have no spaces, so each of their characters is a word.
_UNSPACED = r"\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff"
# Python's \w lacks combining accents and the vowel signs of India's scripts.
_MARKS = r"\u0300-\u036f\u0900-\u0963\u0966-\u0dff"
# Any other sign is a word too, since in a short text an emoji or a question mark says much.
# Quotes are not, since whether they are straight or curly depends only on the keyboard.
_TOKEN = rf"(?:[^\W{_UNSPACED}]+|[{_MARKS}])+|[^\s'\"‘’“”]"
# A word of one row alone would flatter that row, and teach nothing about the others.
_SHARED: dict[str, Any] = {"sublinear_tf": True, "min_df": 2}
WORDS = _SHARED | {"token_pattern": _TOKEN, "ngram_range": (1, 2)}
CHARACTERS = _SHARED | {"analyzer": "char", "ngram_range": (1, 5)}
_NAME = "tfidfvectorizer"
_KIND = "TfidfVectorizer"


def fit_characters(texts: Iterable[str]) -> tuple[sparse.csr_matrix, TextStep]:
    from sklearn.feature_extraction.text import TfidfVectorizer  # Slow to import.

    vectorizer = TfidfVectorizer(**CHARACTERS)
    return vectorizer.fit_transform(texts), TextStep.of(_NAME, vectorizer, (_KIND,))


def fit_words(texts: Iterable[str]) -> tuple[sparse.csr_matrix, TextStep]:
    """What `TfidfVectorizer(**WORDS)` would give, which would take over half of a whole run."""
    counts, words, pairs = _count_words_and_pairs(texts)
    n_rows = counts.shape[0]
    frequencies = np.bincount(counts.indices, minlength=counts.shape[1])
    kept = np.flatnonzero(frequencies >= _SHARED["min_df"])
    if not len(kept):
        raise ValueError("No word is in two rows.")
    singles, doubles = np.split(kept, [np.searchsorted(kept, len(words))])
    first, second = np.divmod(pairs[doubles - len(words)], len(words))
    names = np.array(words, object)
    terms = np.concatenate([names[singles], names[first] + " " + names[second]])
    order = sorted(range(len(terms)), key=terms.__getitem__)
    terms = terms[order]
    kept = kept[order]

    X = counts[:, kept]
    idf = 1 + np.log((1 + n_rows) / (1 + frequencies[kept]))
    X.sort_indices()
    X.data = (1 + np.log(X.data)) * idf[X.indices]
    X.data /= np.sqrt(X.power(2) @ np.ones(len(kept))).repeat(np.diff(X.indptr))
    parameters = WORDS | {"input": "content", "dtype": "float64", "use_idf": True}
    return X, TextStep(_NAME, _KIND, parameters, terms.tolist(), idf)


def _count_words_and_pairs(texts: Iterable[str]) -> tuple[sparse.csr_matrix, list[str], np.ndarray]:
    """A column for each word, and then one for each pair. A pair is first * n_words + second."""
    numbers: dict[str, int] = defaultdict(count().__next__)
    split = re.compile(_TOKEN).findall
    found = array("i")
    ends = array("q", [0])
    for text in texts:
        found.extend(map(numbers.__getitem__, split(text.lower())))
        ends.append(len(found))
    words = np.asarray(found)
    n_rows = len(ends) - 1
    n_words = len(numbers)
    rows = np.arange(n_rows, dtype=np.int32).repeat(np.diff(ends))
    starts = np.flatnonzero(rows[:-1] == rows[1:])
    codes = words[starts].astype(np.int64) * n_words + words[starts + 1]
    pairs, which = np.unique(codes, return_inverse=True)
    places = np.r_[rows, rows[starts]], np.r_[words, (n_words + which).astype(np.int32)]
    ones = np.ones(len(places[0]), np.int32)
    shape = (n_rows, n_words + len(pairs))
    return sparse.csr_matrix((ones, places), shape), list(numbers), pairs
