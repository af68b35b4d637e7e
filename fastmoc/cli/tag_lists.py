"""The forms in which one cell of a table holds several tags."""

import ast
import json
import re
import warnings
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any

from fastmoc.model.spelling import as_answer, plain_form

_BRACKETED = re.compile(r"\[[^\[\]]*\]|\{[^{}]*\}")
# NumPy prints a list without commas, and Python would join its texts into one.
_MISSING_COMMA = re.compile(r"""(?<=['"])\s+(?=['"])""")
_LIST_SIGNS = ",;|\t\n"
_WORD_SIGNS = " -_"


class NestedError(ValueError):
    """A cell holds more structure than a list of tags."""


def parse_literal(text: str) -> Collection[Any] | None:
    """The list or the object that a text spells in JSON or in Python, if it does."""
    if text == "set()":
        return []
    if not text.startswith(("[", "(", "{")):
        return None
    value = None
    with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        try:
            value = json.loads(text)
        except ValueError:
            with warnings.catch_warnings(action="ignore"):
                value = ast.literal_eval(_MISSING_COMMA.sub(", ", text))
    if isinstance(value, set):
        return sorted(value, key=str)
    return value if isinstance(value, list | tuple | dict) else None


def tags_of(value: Collection[Any]) -> list[str]:
    """The items of a list, or the keys of an object that say yes."""
    if not isinstance(value, dict):
        items = [item for item in value if item is not None]
        if any(map(_is_nested, items)):
            raise NestedError
        return list(map(str, items))
    values = list(value.values())
    if len(values) == 1 and isinstance(values[0], list):  # As in {"choices": ["a", "b"]}.
        return tags_of(values[0])
    answers = {tag: as_answer(each) for tag, each in value.items() if each is not None}
    if None in answers.values():
        raise NestedError
    return [str(tag) for tag, answer in answers.items() if answer]


def _is_nested(item: Any) -> bool:
    """The reader gives a list's own lists and objects as their JSON."""
    if isinstance(item, str):
        return parse_literal(item) is not None
    return isinstance(item, Collection)


def split(text: str, separator: str) -> list[str]:
    """The parts of a text, without the brackets that databases put round a list."""
    if _BRACKETED.fullmatch(text):
        text = text[1:-1]
    return [part.strip() for part in text.split(separator) if part.strip()]


def are_multi_hot(lists: Sequence[Sequence[str]]) -> bool:
    """Whether the lists have a 0 or a 1 for each tag, and not the tags themselves."""
    lengths = set(map(len, lists))
    if len(lengths) != 1 or lengths.pop() < 2:
        return False
    forms = {plain_form(item) for item in set().union(*lists)}
    are_two_tags = all(list(items) == ["0", "1"] for items in lists)
    return forms <= {0, 1, "true", "false"} and not are_two_tags


def find_separator(names: Collection[str]) -> str | None:
    """The sign that joins tags in these names, if they seem to be lists of tags."""
    # A full stop parts the levels of a code, such as 1.2.
    signs = {sign for sign in set("".join(names)) if not sign.isalnum()} - {"."}
    found = [sign for sign in sorted(signs) if _joins_tags(sign, names)]

    def rank(sign: str) -> tuple[int, bool]:
        """Any other sign than the separator cuts the tags into more pieces."""
        parts = {part for name in names for part in split(name, sign)}
        return len(parts), sign not in _LIST_SIGNS

    return min(found, key=rank, default=None)


def _joins_tags(sign: str, names: Collection[str]) -> bool:
    """Tags recur, alone and in any company. The parts of `Salem, OR` keep their places."""
    lists = [split(name, sign) for name in names]
    joined = [parts for parts in lists if len(set(parts)) > 1]
    single = {parts[0] for parts in lists if len(parts) == 1}

    # One `Science Fiction` beside `Science` and `Fiction` is still a name.
    n_compounds = sum(map(single.issuperset, joined))
    if 2 * n_compounds > len(joined) and (n_compounds > 1 or sign not in _WORD_SIGNS):
        return True

    uses = Counter(part for parts in lists for part in set(parts))
    places = {(part, place, len(parts)) for parts in lists for place, part in enumerate(parts)}
    if not joined or len(places) == len(uses):
        return False
    if sign not in _LIST_SIGNS:
        return len(joined) > len(uses)
    recurs = [uses[part] > 1 for parts in joined for part in parts]
    return 2 * sum(recurs) >= len(recurs)
