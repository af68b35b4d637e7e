"""A vectoriser's `token_pattern` for RE2, with which ONNX Runtime cuts words.

RE2's classes and word boundaries know only ASCII, so each class is spelt out as Python reads it.
"""

import re
import sys

import numpy as np
from sklearn.feature_extraction.text import CountVectorizer

# In lower case this is an i and a combining dot, which is no letter and so ends a word.
DOTTED_I = "İ"
DOT = DOTTED_I.lower()[1]

_REPEATED_CLASS = re.compile(
    r"""(?:\(\?u\))?
    (?P<start>\\b)?
    (?P<class>\\[wdS]|\[\^?(?:\\.|[^]\\])+\])
    (?P<again>(?P=class))?
    (?:\+|\{(?P<least>[1-9]\d?),\})
    (?P<end>\\b)?""",
    re.VERBOSE,
)


def _characters(lowercase: bool) -> str:
    """Every character at the position of its code point, as the pattern would meet it."""
    every = np.arange(sys.maxunicode + 1, dtype="<u4").tobytes().decode("utf-32le", "surrogatepass")
    return every.replace(DOTTED_I, "i").lower() if lowercase else every


def _spell_out(members: str, lowercase: bool, shortest: int) -> str:
    characters = _characters(lowercase)
    last = _ranges(members, characters)
    if lowercase and not re.fullmatch(members, DOT):
        characters = characters[: ord(DOTTED_I)] + DOT + characters[ord(DOTTED_I) + 1 :]
    return f"{_ranges(members, characters)}{{{shortest - 1},}}{last}"


def _ranges(members: str, characters: str) -> str:
    runs = re.finditer(f"{members}+", characters)
    return "[" + "".join(rf"\x{{{run.start():x}}}-\x{{{run.end() - 1:x}}}" for run in runs) + "]"


def token_expression(step: CountVectorizer) -> str | None:
    """What finds the same terms in a text before it is put in lower case, or None if unknown."""
    form = _REPEATED_CLASS.fullmatch(step.token_pattern or "")
    if form is None:
        return None
    members = form["class"]
    shortest = int(form["least"] or 1) + bool(form["again"])
    if step.ngram_range[1] > 1 and re.fullmatch(members, " "):
        return None  # The vocabulary does not show where the words of an n-gram part.
    if members != r"\w" and (form["start"] or form["end"]):
        # Such a pattern picks some of the whole words. The others must change no count.
        is_picking = (
            form["start"]
            and form["end"]
            and step.ngram_range[1] == 1
            and all(re.fullmatch(step.token_pattern, term) for term in step.vocabulary_)
            and not re.search(rf"(?=\W){members}", _characters(step.lowercase))
        )
        if not is_picking:
            return None
        members = r"\w"
    return _spell_out(members, step.lowercase, shortest)
