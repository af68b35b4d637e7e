"""The gcide corpus, rebuilt from the dictionary in Debian's dict-gcide package."""

import gzip
import re
from collections import Counter
from pathlib import Path

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.preprocessing import MultiLabelBinarizer

DICTIONARY = Path("/usr/share/dictd/gcide.dict.dz")
_SUBJECT = re.compile(r"\(([A-Z][a-z]+(?:\.? [A-Z][a-z]+)?)\.?\)")
_SOURCE = re.compile(r"\[[^\]]*(?:Webster|WordNet|PJC|Century)[^\]]*\]")
_PRONUNCIATION = re.compile(r"\\[^\\]*\\(?: \([^)]*\))?")


def read_paragraphs(path: Path = DICTIONARY) -> tuple[list[str], list[set[str]]]:
    """Return each paragraph without tags, source marks and pronunciations, and its subject tags."""
    if not path.is_file():
        raise FileNotFoundError(
            f"{path} is missing. Run `apt-get install dict-gcide`, or name other data with --data."
        )
    with gzip.open(path, "rt", encoding="latin-1") as file:
        paragraphs = [" ".join(text.split()) for text in re.split(r"\n\s*\n", file.read())]
    tags = [set(_SUBJECT.findall(text)) for text in paragraphs]
    texts = [
        _PRONUNCIATION.sub(" ", _SOURCE.sub(" ", _SUBJECT.sub(" ", text))) for text in paragraphs
    ]
    return texts, tags


def rebuild_gcide(path: Path = DICTIONARY) -> tuple[sparse.csr_matrix, sparse.spmatrix, np.ndarray]:
    """Return each paragraph's word counts, its subject tags as an indicator, and their names.

    The words are the 50,000 most frequent, a paragraph needs three different ones, and a tag
    needs 100 paragraphs.
    """
    texts, tags = read_paragraphs(path)
    counts = CountVectorizer(token_pattern="[a-z]{2,}", max_features=50_000).fit_transform(texts)
    kept = np.flatnonzero(counts.getnnz(axis=1) >= 3)
    frequencies = Counter(tag for row in kept for tag in tags[row])
    names = [tag for tag, count in frequencies.most_common() if count >= 100]
    binarizer = MultiLabelBinarizer(classes=names, sparse_output=True)
    Y = binarizer.fit_transform([tags[row].intersection(names) for row in kept])
    return counts[kept], Y, np.array(names)
