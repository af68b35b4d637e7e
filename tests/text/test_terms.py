"""What `TextVectorizer` makes of any text."""

from unicodedata import normalize

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from fastmoc import TextVectorizer
from tests.text import plain

PIECES = [
    *"ab B_1?! \n\t\0İΣß中文กขั้😀한글ー.-@*'ﬁ٣\u00ad\u200b\u200d\ufe0f\ud83d\ufdd1",
    *["e\u0301", "कि", " word ", " pair of ", "123", " 4567 ", "jo@x.org", " @ ", "กขค"],
]
TEXTS = st.lists(st.sampled_from(PIECES) | st.characters(), max_size=14).map("".join)
SETTINGS = st.fixed_dictionaries(
    dict.fromkeys(["pairs", "char_ngrams", "mask_identifiers"], st.booleans())
)


def as_dicts(vectorizer, X):
    names = vectorizer.get_feature_names_out()
    return [dict(zip(names[row.indices], row.data.tolist(), strict=True)) for row in X]


def words(text, **options):
    vectorizer = TextVectorizer(**{"pairs": False, "char_ngrams": False, "min_df": 1} | options)
    return vectorizer.fit([text]).get_feature_names_out().tolist()


@settings(max_examples=400, deadline=None, derandomize=True)
@given(st.lists(TEXTS, min_size=1, max_size=6), st.lists(TEXTS), st.integers(1, 2), SETTINGS)
def test_the_rows_are_those_of_plain_python(texts, new_texts, min_df, options):
    idf = plain.fit(texts, min_df, **options)
    vectorizer = TextVectorizer(min_df=min_df, **options)
    if not idf:
        with pytest.raises(ValueError, match="No word"):
            vectorizer.fit(texts)
        return
    X = vectorizer.fit_transform(texts)
    assert sorted(vectorizer.get_feature_names_out()) == sorted(idf)
    found = as_dicts(vectorizer, X) + as_dicts(vectorizer, vectorizer.transform(texts + new_texts))
    for text, row in zip(2 * texts + new_texts, found, strict=True):
        assert row == pytest.approx(plain.row(text, idf, **options), rel=1e-5)


def test_a_long_text_with_many_repeats():
    texts = [" ".join(f"w{j * j % 70_001}" for j in range(n)) + " a" * 300 for n in (9000, 5000)]
    options = {"pairs": True, "char_ngrams": False, "mask_identifiers": True}
    vectorizer = TextVectorizer(**options)
    [row, _] = as_dicts(vectorizer, vectorizer.fit_transform(texts))
    assert row == pytest.approx(plain.row(texts[0], plain.fit(texts, **options), **options), 1e-5)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Café?! It's “ok”", ["café", "?", "!", "it", "s", "ok"]),
        ("中文ok किताब", ["中", "文", "ok", "किताब"]),
        ("كَتَبَ בַּיִת", ["كَتَبَ", normalize("NFC", "בַּיִת")]),
        ("re\u00adfund \u200ffast\u200bcar", ["refund", "fast", "car"]),
        ("ＡＢＣ ﬁne İzmir ❤\ufe0f", ["abc", "fine", "izmir", "❤"]),
        ("น้ำดี", ["น้ํ", "า", "ดี"]),
    ],
)
def test_what_counts_as_a_word(text, expected):
    assert words(text) == expected


def test_runs_are_named_by_their_place_in_the_word():
    assert set(words("Fund", char_ngrams=True)) == {
        *["fund", "fu*", "fun*", "fund*", "*fun*", "*fund*", "*fund", "*und*", "*und", "*nd"]
    }
    assert "*환*" in words("교환을", char_ngrams=True)
    assert "ก ข ค" in words("กขค", char_ngrams=True)


@pytest.mark.parametrize("form", ["NFC", "NFD", "NFKD"])
def test_a_text_has_one_row_however_it_is_stored(form):
    texts = ["hoàn tiền hóa đơn", "환불 결제 요금", "がぎぐ Ångström"]
    vectorizer = TextVectorizer(min_df=1).fit(texts)
    found = vectorizer.transform([normalize(form, text) for text in texts])
    assert_array_equal(found.toarray(), vectorizer.transform(texts).toarray())


@pytest.mark.parametrize(
    "number",
    [
        *["4539578763621486", "4539 5787 6362 1486", "4539-5787-6362-1486", "0 7 7 0 0 9 0"],
        *["44 (0) 7700.900.123", "4539\u00a05787\n6362", "٠٧٧٠٠٩٠٠١٢٣", "０７７００９０"],
        *["GB29NWBK60161331926819", "tel077 009 00x", "077\u200e009\u200e00"],
    ],
)
def test_a_long_number_becomes_a_placeholder(number):
    assert words(f"call {number} today") == ["call", "<number>", "today"]
    assert "<number>" not in words(number, mask_identifiers=False)


@pytest.mark.parametrize(
    "address",
    [
        *["ann.o'neil+x@mail.co-op.example", "A1234567@x.org", "jo @ x.org", "jö＠bücher.example"],
        "root@host",
    ],
)
def test_an_address_becomes_a_placeholder(address):
    assert words(f"to <{address}>. Bye") == ["to", "<", "<email>", ">", ".", "bye"]
    assert words(f"请写{address}谢") == ["请", "写", "<email>", "谢"]


@pytest.mark.parametrize("text", ["error 404 at 500", "123 456", "meet @ noon", "hi @jo.b", "a@"])
def test_short_numbers_and_other_signs_stay(text):
    assert words(text) == words(text, mask_identifiers=False)


def test_copies_count_once():
    ticket = "Ottoline Vanterpool would like her money back"
    copies = [ticket, ticket.upper(), f" {ticket}\r\n", ticket.replace(" ", "  ")] * 10
    texts = ["money back", "my money"]
    vectorizer = TextVectorizer(char_ngrams=False).fit(texts + copies)
    assert set(vectorizer.get_feature_names_out()) == {"money", "back", "money back"}
    once = TextVectorizer(char_ngrams=False).fit([*texts, ticket])
    assert_array_equal(vectorizer.transform(texts).toarray(), once.transform(texts).toarray())


def test_texts_that_differ_only_in_an_identifier_are_no_copies():
    texts = ["Order 12345678 has been shipped to the customer", "order 12345679 has been shipped"]
    texts[1] += " to the customer"
    assert "shipped" in TextVectorizer().fit(texts).get_feature_names_out()


@pytest.mark.parametrize(("n_copies", "is_learnt"), [(9, False), (10, True)])
def test_a_short_text_that_keeps_coming_is_a_stock_phrase(n_copies, is_learnt):
    vectorizer = TextVectorizer().fit(["a b", "a c", *["Starbucks"] * n_copies])
    assert ("starbucks" in vectorizer.get_feature_names_out()) == is_learnt


def test_unknown_terms_keep_their_share_of_the_length():
    vectorizer = TextVectorizer().fit(["please refund", "please ship", "refund now"])
    foreign = "please gießen sie unsere tulpen hinter dem alten gartenhaus"
    X = vectorizer.transform(["please", foreign]).toarray()
    assert_array_equal(X[0] > 0, X[1] > 0)
    alone, among_others = np.linalg.norm(X, axis=1)
    assert 2 * among_others < alone <= 1
