"""Which spellings of a label mean the same: `Spam` and `spam`, `1.0` and `1`, `yes` and `True`."""

import re
from collections.abc import Sequence
from typing import Any
from unicodedata import normalize

# A leading zero makes a code, such as 007, and no number.
_WHOLE_NUMBER = re.compile(r"[-+]?(0|[1-9][0-9]{0,30})(\.0*)?")
_YES = (1, "true", "yes", "y")
_NO = (0, -1, "false", "no", "n")


def plain_form(name: Any) -> Any:
    """A name without its case, width, outer spaces and full stop. A number becomes that number."""
    if not isinstance(name, str):
        return name
    text = normalize("NFKC", name).strip().casefold()
    if _WHOLE_NUMBER.fullmatch(text):
        return int(text.partition(".")[0])
    return text.removesuffix(".") or text


def as_answer(name: Any) -> bool | None:
    """Whether a name says yes or no. None if it says neither."""
    form = plain_form(name)
    if form in _YES:
        return True
    return False if form in _NO else None


def are_answers(names: Sequence[Any]) -> bool:
    """Whether these classes only say yes and no. Side by side, -1 and 0 are points of a scale."""
    if any(as_answer(name) is None for name in names):
        return False
    return not {-1, 0} <= set(map(plain_form, names))


def find_twins(names: Sequence[Any], known: Sequence[Any], *, are_classes: bool) -> dict[Any, Any]:
    """Map each name that respells a known one, or an earlier one, to that spelling."""
    exact = set(known)
    new = [name for name in names if name not in exact]
    if not new:
        return {}
    # A model of yes and no knows those answers again, even beside a class that is new.
    answers = [name for name in names if as_answer(name) is not None] if known else names
    is_yes_or_no = are_classes and are_answers(known) and are_answers(answers)

    def meaning(name: Any) -> Any:
        answer = as_answer(name) if is_yes_or_no else None
        return plain_form(name) if answer is None else answer

    first_spellings: dict[Any, Any] = {}
    for name in [*known, *new]:
        first_spellings.setdefault(meaning(name), name)
    spellings = {name: first_spellings[meaning(name)] for name in new}
    return {name: spelling for name, spelling in spellings.items() if spelling != name}
