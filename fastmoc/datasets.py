"""Two corpora with rare labels, one synthetic and one real, that need no download."""

import re
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from fastmoc.data.checks import as_seed, check_number

__all__ = ["load_docstrings", "make_corpus"]

_N_THEMES = 100
_THEME_WORDS = 1000
_LABEL_WORDS = 300
# The share of a row's tokens that come from its two themes, and on average from one label.
_THEME_SHARE = 0.45
_LABEL_SHARE = 0.12
_MAX_LABEL_SHARE = 0.8
_BLOCK_TOKENS = 2**19
_PILOT_ROWS = 2000
_MAX_ENTRIES = 2**29


def _zipf(rng: np.random.Generator, n_ranks: int, size: Any, offset: float) -> np.ndarray:
    """Ranks below `n_ranks`, with a probability that falls as 1 / (rank + offset)."""
    ranks = offset * np.expm1(rng.random(size) * np.log1p(n_ranks / offset))
    return np.minimum(ranks.astype(np.int32), n_ranks - 1)


@dataclass(frozen=True)
class _Language:
    """The word lists that rows are written from. Each starts with its most frequent word."""

    vocabulary: np.ndarray
    theme_words: np.ndarray
    label_words: np.ndarray
    theme_of_label: np.ndarray

    @classmethod
    def draw(cls, rng: np.random.Generator, n_features: int, n_labels: int) -> "_Language":
        # Shuffled, as in an alphabetical or hashed vocabulary: frequent words are not neighbours.
        vocabulary = rng.permutation(n_features).astype(np.int32)
        theme_words = vocabulary[_zipf(rng, n_features, (_N_THEMES, _THEME_WORDS), 300)]
        label_words = vocabulary[_zipf(rng, n_features, (n_labels, _LABEL_WORDS), 300)]
        theme_of_label = _zipf(rng, _N_THEMES, n_labels, 10)
        return cls(vocabulary, theme_words, label_words, theme_of_label)

    def write(
        self, rng: np.random.Generator, labels: sparse.csr_array, mean_length: float
    ) -> sparse.csr_array:
        """Word counts for one row for each row of `labels`."""
        n_rows = labels.shape[0]
        lengths = mean_length * rng.lognormal(-0.18, 0.6, n_rows)
        positive_rows, positive_labels = labels.tocoo().coords

        # A label belongs to a theme, so the negatives on that theme are near misses.
        themes = _zipf(rng, _N_THEMES, (n_rows, 2), 10)
        on_theme = rng.random(labels.nnz) < 0.7
        themes[positive_rows[on_theme], 0] = self.theme_of_label[positive_labels[on_theme]]

        # Some positives barely touch their subject, which keeps the classes from separating.
        shares = rng.gamma(2, _LABEL_SHARE / 2, labels.nnz)
        taken = np.bincount(positive_rows, shares, n_rows)
        shares /= np.maximum(taken / _MAX_LABEL_SHARE, 1)[positive_rows]
        rest = lengths * (1 - np.minimum(taken, _MAX_LABEL_SHARE))
        theme_shares = _THEME_SHARE * rng.dirichlet([3, 1], n_rows)

        # Each token is listed by where it comes from: a row's label, a row's theme, or a row.
        n_of_label = rng.poisson(lengths[positive_rows] * shares)
        n_of_theme = rng.poisson(rest[:, None] * theme_shares).ravel()
        n_general = np.maximum(rng.poisson(rest * (1 - _THEME_SHARE)), 1)
        label_tokens = np.repeat(np.arange(labels.nnz), n_of_label)
        theme_tokens = np.repeat(np.arange(themes.size), n_of_theme)
        general_tokens = np.repeat(np.arange(n_rows), n_general)
        rows = np.concatenate([positive_rows[label_tokens], theme_tokens // 2, general_tokens])

        # It then draws a word from that source's list.
        width = len(self.vocabulary)
        label_ranks = _zipf(rng, _LABEL_WORDS, len(label_tokens), 3)
        theme_ranks = _zipf(rng, _THEME_WORDS, len(theme_tokens), 3)
        general_ranks = _zipf(rng, width, len(general_tokens), 10)
        words = np.concatenate(
            [
                self.label_words[positive_labels[label_tokens], label_ranks],
                self.theme_words[themes.ravel()[theme_tokens], theme_ranks],
                self.vocabulary[general_ranks],
            ]
        )

        cells, counts = np.unique(rows * width + words, return_counts=True)
        # A word that has been used once tends to be used again.
        counts = counts + rng.standard_exponential(len(counts), np.float32).astype(np.int32)
        indptr = np.searchsorted(cells, np.arange(n_rows + 1) * width).astype(np.int32)
        columns = (cells % width).astype(np.int32)
        return sparse.csr_array((counts.astype(np.float32), columns, indptr), (n_rows, width))


def _draw_labels(
    rng: np.random.Generator, n_rows: int, n_labels: int, prior: float
) -> sparse.csr_array:
    n_positive = min(max(round(prior * n_rows), 1), n_rows - 1)
    rows = np.empty((n_labels, n_positive), np.int32)
    for positives in rows:
        positives[:] = rng.choice(n_rows, n_positive, replace=False)
    indptr = np.arange(n_labels + 1, dtype=sparse.get_index_dtype(maxval=rows.size)) * n_positive
    arrays = (np.ones(rows.size, np.int32), rows.ravel(), indptr)
    return sparse.csc_array(arrays, (n_rows, n_labels)).tocsr()


def _mean_length(
    rng: np.random.Generator, language: _Language, labels: sparse.csr_array, words_per_row: float
) -> float:
    """The number of tokens that gives `words_per_row` distinct words, found by trial."""
    n_rows = int(np.clip(_BLOCK_TOKENS / words_per_row, 100, _PILOT_ROWS))
    pilot = labels[np.arange(n_rows) % labels.shape[0]]
    length = float(words_per_row)
    for _ in range(30):
        shortfall = words_per_row * n_rows / language.write(rng, pilot, length).nnz
        length *= shortfall
        if abs(shortfall - 1) < 0.01:
            break
    return length


def _tf_idf(blocks: list[sparse.csr_array]) -> sparse.csr_matrix:
    """Stack blocks of counts as unit rows of (1 + log tf) idf. The list is emptied on the way."""
    indptr = np.concatenate([[0], *(np.diff(block.indptr) for block in blocks)]).cumsum()
    n_rows = len(indptr) - 1
    width = blocks[0].shape[1]
    frequency = np.zeros(width, np.int64)
    for block in blocks:
        np.add.at(frequency, block.indices, 1)
    idf = 1 + np.log((1 + n_rows) / (1 + frequency))

    # Fill from the end, so that each block is freed as soon as it is copied.
    stop = indptr[-1]
    data = np.empty(stop)
    indices = np.empty(stop, np.int32)
    while blocks:
        block = blocks.pop()
        values = (1 + np.log(block.data)) * idf[block.indices]
        norms = np.sqrt(np.add.reduceat(values**2, block.indptr[:-1]))
        start = stop - block.nnz
        data[start:stop] = values / np.repeat(norms, np.diff(block.indptr))
        indices[start:stop] = block.indices
        stop = start
    indptr = indptr.astype(sparse.get_index_dtype(maxval=len(data)))
    return sparse.csr_matrix((data, indices, indptr), (n_rows, width))


def make_corpus(
    n_rows: int = 200_000,
    n_features: int = 50_000,
    *,
    n_labels: int = 1,
    words_per_row: float = 78,
    prior: float = 0.005,
    random_state: Any = 0,
) -> tuple[sparse.csr_matrix, np.ndarray | sparse.csr_matrix]:
    """Generate tf-idf rows of synthetic text, with rare labels.

    Rows vary in length and mix general words, which follow Zipf's law, with the words of two out
    of a hundred themes. A label is a rare subject within one theme. Its words also occur
    elsewhere and some of its rows hardly use them, so no classifier is perfect. The rows are in
    random order: any slice is a fair test set.

    Parameters
    ----------
    n_rows : int, default=200_000
        Number of documents, at least 2.
    n_features : int, default=50_000
        Size of the vocabulary.
    n_labels : int, default=1
        Number of labels, drawn independently of each other.
    words_per_row : float, default=78
        Mean number of non-zeros in a row, met to within a few percent; at most 80% of
        `n_features`. The default is that of the RCV1 news corpus.
    prior : float, default=0.005
        Share of the rows that have each label. Every label has a positive and a negative row.
        A row's labels share its words, so they fade once `n_labels * prior` is above about 5.
    random_state : int, Generator, RandomState or None, default=0
        Seed of the corpus.

    Returns
    -------
    X : csr_matrix of shape (n_rows, n_features)
        Rows of unit length in float64, with sorted int32 indices.
    y : ndarray of shape (n_rows,), or csr_matrix of shape (n_rows, n_labels)
        Zeros and ones for one label, and a sparse indicator matrix for several.

    Examples
    --------
    >>> from fastmoc.datasets import make_corpus
    >>> X, y = make_corpus(2000, 5000, prior=0.01)
    >>> X.shape, int(y.sum())
    ((2000, 5000), 20)
    """
    check_number("n_rows", n_rows, 2, 2**31, whole=True)
    check_number("n_features", n_features, 2, 2**27, "[]", whole=True)
    check_number("n_labels", n_labels, 1, 2**18, "[]", whole=True)
    check_number("words_per_row", words_per_row, 1)
    check_number("prior", prior, 0, 1, "()")
    if n_rows * max(words_per_row, 8 * prior * n_labels) > _MAX_ENTRIES:
        raise ValueError(
            f"A corpus has at most {_MAX_ENTRIES:,} entries, and an eighth as many positives. "
            "Lower n_rows, words_per_row or n_labels."
        )
    if words_per_row > 0.8 * n_features:
        raise ValueError(
            f"words_per_row={words_per_row} is more than 80% of n_features={n_features}. "
            "Ask for fewer words or more features."
        )

    rng = np.random.default_rng(as_seed(random_state))
    language = _Language.draw(rng, n_features, n_labels)
    labels = _draw_labels(rng, n_rows, n_labels, prior)
    length = _mean_length(rng, language, labels, words_per_row)
    step = max(int(_BLOCK_TOKENS / (length + n_labels * prior)), 1)
    blocks = [language.write(rng, labels[i : i + step], length) for i in range(0, n_rows, step)]
    X = _tf_idf(blocks)
    if n_labels == 1:
        return X, labels.toarray().ravel().astype(np.int64)
    return X, sparse.csr_matrix(labels)


def load_docstrings() -> tuple[np.ndarray, np.ndarray]:
    """Read the docstrings of the installed NumPy, SciPy and scikit-learn, as texts with topics.

    The authors of those packages wrote the texts, and a topic is the subpackage that they filed
    one under. There are several thousand, and they vary with the versions that are installed.

    Returns
    -------
    texts : ndarray of str, of shape (n_texts,)
        Distinct texts of 20 words or more, in the order of their files.
    topics : ndarray of str, of shape (n_texts,)
        Each one's subpackage, such as "scipy.signal".

    Examples
    --------
    >>> from fastmoc.datasets import load_docstrings
    >>> texts, topics = load_docstrings()
    >>> print(0.01 < (topics == "scipy.signal").mean() < 0.1)
    True
    """
    topics: dict[str, str] = {}
    for package in ("numpy", "scipy", "sklearn"):
        root = Path(str(files(package)))
        for path in sorted(root.rglob("*.py")):
            folders = path.relative_to(root).parts[:-1]
            if "tests" in folders:
                continue
            topic = ".".join([package, *folders[:1]])
            for text in re.findall(r'"""(.*?)"""', path.read_text("utf-8"), re.DOTALL):
                # Examples and dotted names would give the subpackage away.
                prose, _, _ = text.partition(">>>")
                words = re.sub(r"\b(numpy|scipy|sklearn)\.[\w.]+", "", prose).split()
                if len(words) >= 20:
                    topics.setdefault(" ".join(words), topic)
    return np.array(list(topics), dtype=object), np.array(list(topics.values()))
