"""Tells rows that have no label from rows that start with XGBoost's label:weight.

Both start with number:number. What gives a label away is that it breaks the order of the indices,
or that it keeps to a few small numbers which no later index uses.
"""

import operator
from typing import Any, NamedTuple

import numpy as np

from fastmoc.compiled.svmlight import MAX_INDEX
from fastmoc.errors import warn
from fastmoc.svmlight.parsing import LABEL_WEIGHT_ADVICE, ParsedChunk, is_digit
from fastmoc.svmlight.text import SvmlightError

_ABSENT = MAX_INDEX + 1
# With fewer rows, the first indices often lie below all the others by chance.
_ENOUGH_ROWS = 10


class BareRows(NamedTuple):
    """What the rows that start with number:number hold. `place` is the first of them."""

    n_rows: int = 0
    place: str = ""
    smallest_first: int = _ABSENT
    largest_first: int = -1
    smallest_later: int = _ABSENT
    are_firsts_one: bool = True
    has_first_descent: bool = False
    rules_out_weights: bool = False

    @classmethod
    def of(cls, parsed: ParsedChunk) -> "BareRows":
        is_bare = (parsed.label_counts == 0) & is_digit(parsed.first_bytes)
        if not is_bare.any():
            return cls()
        firsts = parsed.indptr[:-1][is_bare]
        is_later = np.repeat(is_bare, np.diff(parsed.indptr))
        is_later[firsts] = False
        n_descents = np.count_nonzero(parsed.descents[firsts + 1])
        return cls(
            n_rows=len(firsts),
            place=parsed.place_of_value(firsts[0]),
            smallest_first=int(parsed.indices[firsts].min()),
            largest_first=int(parsed.indices[firsts].max()),
            smallest_later=int(parsed.indices[is_later].astype(np.int64).min(initial=_ABSENT)),
            are_firsts_one=bool((parsed.values[firsts] == 1).all()),
            has_first_descent=bool(n_descents),
            # Rows in no order say nothing, and a weight is never negative.
            rules_out_weights=bool(
                np.count_nonzero(parsed.descents) > n_descents
                or (not n_descents and parsed.values[firsts].min() < 0)
            ),
        )

    def merge(self, later: "BareRows") -> "BareRows":
        merges: Any = operator.add, lambda a, b: a or b, min, max, min, min, max, max
        return BareRows(*map(operator.call, merges, self, later))

    def check(self, n_file_rows: int, remedy: str) -> None:
        """Refuse rows that almost surely hold weights, and warn of those that well may."""
        if self.rules_out_weights or self.smallest_later == _ABSENT:
            return
        message = (
            f"{self.place}: the first word may be a feature or a label:weight. "
            f"{LABEL_WEIGHT_ADVICE}; if such rows have no labels, pass {remedy}"
        )
        is_whole_file, is_binary = self.n_rows == n_file_rows, self.largest_first <= 1
        is_varied = self.smallest_first < self.largest_first
        # The first column of a one-hot table also stands apart, but its values are all 1.
        is_apart = (
            is_varied and self.largest_first < self.smallest_later and not self.are_firsts_one
        )
        if is_whole_file and (self.has_first_descent or (is_binary and is_apart)):
            raise SvmlightError(message)
        if (
            self.has_first_descent
            or (is_binary and (is_varied or not is_whole_file))
            or (is_apart and self.n_rows >= _ENOUGH_ROWS)
        ):
            warn(UserWarning(message))
