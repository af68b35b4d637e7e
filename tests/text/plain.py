"""The vectoriser in plain Python, written from the manual with regular expressions."""

import math
import re
import unicodedata
from collections import Counter

UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff"
HAN = "\u3005-\u3007\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"
NAMES = {"\ufdd0": "<email>", "\ufdd1": "<number>"}
# These match the shape of a text, in which a letter stands for the kind of each character.
PART = "[mlsd]"
WORD = re.compile("[lsd][mlsd]*|[^ ]m*")
MAILBOX = r"[mlsd.\-+']"
ADDRESS = re.compile(rf"{MAILBOX}+(?:@[mlsd.\-]*{PART}|_@_[mlsd.\-]*\.[mlsd.\-]*{PART})")
NUMBER = re.compile(rf"[mls]*d{PART}*(?:(?<=d)[ !]+d{PART}*)*")


def kind(character):
    category = unicodedata.category(character)
    if character.isspace() or category in ("Cc", "Cs") or character in "'\"‘’“”\u200b":
        return " "
    if category[0] == "M":
        return "m"
    if category == "Nd":
        return "d"
    if not re.match(r"\w", character):
        return "!"
    for letter, characters in ("h", HAN), ("u", UNSPACED), ("s", "가-힣"):
        if re.match(f"[{characters}]", character):
            return letter
    return "l"


def shape(text):
    return "".join(map(kind, text))


def normalised(text):
    text = unicodedata.normalize("NFKC", text).replace("İ", "i").lower()
    text = re.sub("[\ufe00-\ufe0f\U000e0100-\U000e01ef]", "", text)
    return "".join(c for c in text if unicodedata.category(c) != "Cf" or c == "\u200b")


def replaced(text, match, placeholder):
    return text[: match.start()] + placeholder.ljust(len(match[0])) + text[match.end() :]


def masked(text):
    signs = {" ": "_"} | {c: c for c in ".-+@"} | dict.fromkeys("%'’=&", "'")
    for match in ADDRESS.finditer("".join(signs.get(c) or kind(c) for c in text)):
        text = replaced(text, match, "\ufdd0")
    for match in NUMBER.finditer("".join("@" if c == "\ufdd0" else kind(c) for c in text)):
        if match[0].count("d") >= 7:
            text = replaced(text, match, "\ufdd1")
    return text


def runs(word):
    lengths = (1, 2, 3) if kind(word[-1]) == "s" else (3, 4, 5)
    edged = f" {word} "
    found = [edged[i : i + n] for n in lengths for i in range(len(edged) - n + 1)]
    return [
        f"*{run}*".replace("* ", "").replace(" *", "") for run in found if run not in (" ", edged)
    ]


def terms(text, pairs, char_ngrams, mask_identifiers):
    text = masked(normalised(text)) if mask_identifiers else normalised(text)
    words = [text[slice(*match.span())] for match in WORD.finditer(shape(text))]
    found = list(words)
    for i, word in enumerate(words):
        if pairs and i >= 1:
            found.append(" ".join(words[i - 1 : i + 1]))
        if char_ngrams and kind(word[0]) in "lsd":
            found += runs(word)
        if char_ngrams and i >= 2 and all(kind(each[0]) == "u" for each in words[i - 2 : i + 1]):
            found.append(" ".join(words[i - 2 : i + 1]))
    return Counter(term.translate(str.maketrans(NAMES)) for term in found)


def fit(texts, min_df=2, **settings):
    """Each term's idf."""
    copies = Counter()
    frequencies = Counter()
    n_texts = 0
    for text in texts:
        key = "".join(c for c in normalised(text) if kind(c) != " ")
        copies[key] += 1
        if copies[key] == 1 or (len(normalised(text)) <= 32 and copies[key] % 10 == 0):
            frequencies.update(set(terms(text, **settings)))
            n_texts += 1

    def idf(frequency):
        return 1 + math.log((1 + n_texts) / (1 + frequency))

    return {term: idf(count) / idf(1) for term, count in frequencies.items() if count >= min_df}


def row(text, idf, **settings):
    frequencies = {term: 1 + math.log(count) for term, count in terms(text, **settings).items()}
    length = math.sqrt(16 + sum(each**2 for each in frequencies.values()))
    return {term: each * idf[term] / length for term, each in frequencies.items() if term in idf}
