"""Texts as code points, and what counts as a word.

Python normalises the texts and classifies each character once, so Unicode stays its job.
"""

import re
import sys
import unicodedata
from dataclasses import dataclass

import numpy as np

from fastmoc.compiled import words as loops

# These scripts have no spaces, so each character is a word. First Han, and then Thai, Lao,
# Burmese, Khmer and kana.
_IDEOGRAPHS = re.compile("[\u3005-\u3007\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff]")
_UNSPACED = re.compile("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff]")
_SYLLABLES = re.compile("[\uac00-\ud7a3]")
_VARIATION_SELECTORS = re.compile("[\ufe00-\ufe0f\U000e0100-\U000e01ef]")
# Whether a quote is straight or curly depends only on the keyboard.
_QUOTES = "'\"‘’“”"
_ZERO_WIDTH_SPACE = "\u200b"


def kind_of(character: str) -> int:
    category = unicodedata.category(character)
    if character.isspace() or category in ("Cc", "Cs") or character in _QUOTES + _ZERO_WIDTH_SPACE:
        return loops.SPACE
    if category == "Cf" or _VARIATION_SELECTORS.match(character):
        return loops.INVISIBLE
    if category.startswith("M"):
        return loops.MARK
    if character.isdecimal():
        return loops.DIGIT
    if not character.isalnum() and character != "_":
        # In a short text an emoji or a question mark says much, so a sign is a word.
        return loops.SIGN
    if _IDEOGRAPHS.match(character):
        return loops.IDEOGRAPH
    if _UNSPACED.match(character):
        return loops.UNSPACED
    return loops.SYLLABLE if _SYLLABLES.match(character) else loops.LETTER


KINDS = np.full(sys.maxunicode + 1, loops.UNKNOWN, np.uint8)
KINDS[: loops.LAST_ASCII + 1] = [kind_of(chr(point)) for point in range(loops.LAST_ASCII + 1)]
KINDS[[loops.ADDRESS, loops.NUMBER]] = loops.SIGN


def as_points(text: str) -> np.ndarray:
    return np.frombuffer(bytearray(text, "utf-32-le", "surrogatepass"), np.uint32)


def as_text(points: np.ndarray) -> str:
    return str(points.data, "utf-32-le")


def _ends(texts: list[str]) -> np.ndarray:
    return np.fromiter(map(len, texts), np.int64, len(texts)).cumsum()


def _normalised(text: str) -> str:
    # Turkish İ would otherwise become an i with a second dot.
    return unicodedata.normalize("NFKC", text).replace("İ", "i").lower()


@dataclass(frozen=True)
class Texts:
    """Normalised texts, end to end. Each stops at its entry of `ends`."""

    points: np.ndarray
    ends: np.ndarray

    @classmethod
    def of(cls, texts: list[str]) -> "Texts":
        joined = "".join(texts)
        if joined.isascii():
            return cls(as_points(joined.lower()), _ends(texts))

        texts = [text.lower() if text.isascii() else _normalised(text) for text in texts]
        points = as_points("".join(texts))
        ends = _ends(texts)
        places = np.flatnonzero(points > loops.LAST_ASCII)
        others = points[places]
        for point in set(others[KINDS[others] == loops.UNKNOWN].tolist()):
            KINDS[point] = kind_of(chr(point))
        # A soft hyphen or a mark of direction must not part a word.
        invisible = places[KINDS[others] == loops.INVISIBLE]
        if not len(invisible):
            return cls(points, ends)
        return cls(np.delete(points, invisible), ends - invisible.searchsorted(ends))

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.ends, prepend=0)

    def fingerprints(self) -> np.ndarray:
        """Equal for texts that differ only in their spaces."""
        keys = np.empty(len(self.ends), np.uint64)
        loops.fingerprint(self.points, self.ends, KINDS, keys)
        return keys

    def spaced(self, masks_identifiers: bool) -> "Texts":
        """With one space around and between the words of each text."""
        points = self.points
        if masks_identifiers:
            points = points.copy()
            loops.mask_identifiers(points, self.ends, KINDS)
        out = np.empty(2 * len(points) + len(self.ends), np.uint32)
        ends = self.ends.copy()
        loops.space_words(points, ends, KINDS, out)
        return Texts(out[: ends[-1]], ends)
