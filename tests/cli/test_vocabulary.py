"""The command's own fit of its vectoriser is that of scikit-learn."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.feature_extraction.text import TfidfVectorizer

from fastmoc.cli.vocabulary import WORDS, fit_words

PIECES = [*"ab B_1?! \n\t\0İΣß中文กั😀", "e\u0301", "कि", " word ", " pair of "]
TEXTS = st.lists(st.sampled_from(PIECES) | st.characters(codec="utf-8"), max_size=12).map("".join)


@settings(max_examples=200, deadline=None, derandomize=True)
@given(st.lists(TEXTS, min_size=1, max_size=8))
def test_the_rows_and_the_stored_step_are_those_of_tfidf_vectorizer(texts):
    peer = TfidfVectorizer(**WORDS)
    try:
        expected = peer.fit_transform(texts).toarray()
    except ValueError:
        with pytest.raises(ValueError, match="No word"):
            fit_words(texts)
        return
    X, step = fit_words(iter(texts))
    assert step.terms == peer.get_feature_names_out().tolist()
    assert_allclose(X.toarray(), expected)
    rebuilt = step.build(X.shape[1])
    assert rebuilt.get_params() == peer.get_params()
    assert_allclose(rebuilt.transform(texts).toarray(), expected)


def test_pairs_stay_apart_when_their_codes_pass_32_bits():
    texts = [" ".join(f"w{j}" for j in range(70_000))] * 2
    assert fit_words(texts)[1].terms == sorted(TfidfVectorizer(**WORDS).fit(texts).vocabulary_)


def test_what_counts_as_a_word():
    words = TfidfVectorizer(**WORDS).build_tokenizer()("a cafe\u0301?! 中文ok किताब")
    assert words == ["a", "cafe\u0301", "?", "!", "中", "文", "ok", "किताब"]
