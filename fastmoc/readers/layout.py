"""What holds for all rows of svmlight files: the index base, the width and the kind of label."""

# ruff: noqa: RUF009  (_merged_by returns a dataclass field)
import operator
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, fields, replace
from typing import Any, NamedTuple

import numpy as np

from fastmoc.compiled.svmlight import MAX_INDEX
from fastmoc.data.errors import warn
from fastmoc.readers.chunks import Chunk, SvmlightError
from fastmoc.readers.parsing import LABEL_WEIGHT_ADVICE, ParsedChunk, is_digit, parse_chunk

_ABSENT = MAX_INDEX + 1
# With fewer rows, the first indices often lie below all the others by chance.
_ENOUGH_ROWS = 10
# With fewer, they are often all the same by chance.
_ENOUGH_EQUAL_ROWS = 3
_HEADER = re.compile(rb"[ \t]*(\d{1,18})[ \t]+(\d{1,18})(?:[ \t]+(\d{1,18}))?[ \t]*(?:#.*)?\n")
_STATED_BASE = re.compile(rb"[ \t]*# *Column indices are (?P<base>zero|one)-based")


class BareRows(NamedTuple):
    """What the rows that start with number:number hold. `place` is the first of them."""

    n_rows: int = 0
    place: str = ""
    smallest_first: int = _ABSENT
    largest_first: int = -1
    smallest_later: int = _ABSENT
    are_firsts_one: bool = True
    are_laters_one: bool = True
    has_first_descent: bool = False
    has_later_descent: bool = False
    has_negative_first: bool = False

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
            are_laters_one=bool((parsed.values[is_later] == 1).all()),
            has_first_descent=bool(n_descents),
            has_later_descent=bool(np.count_nonzero(parsed.descents) > n_descents),
            has_negative_first=bool(not n_descents and parsed.values[firsts].min() < 0),
        )

    def merge(self, later: "BareRows") -> "BareRows":
        return BareRows(
            n_rows=self.n_rows + later.n_rows,
            place=self.place or later.place,
            smallest_first=min(self.smallest_first, later.smallest_first),
            largest_first=max(self.largest_first, later.largest_first),
            smallest_later=min(self.smallest_later, later.smallest_later),
            are_firsts_one=self.are_firsts_one and later.are_firsts_one,
            are_laters_one=self.are_laters_one and later.are_laters_one,
            has_first_descent=self.has_first_descent or later.has_first_descent,
            has_later_descent=self.has_later_descent or later.has_later_descent,
            has_negative_first=self.has_negative_first or later.has_negative_first,
        )

    def check(self, n_file_rows: int, remedy: str) -> None:
        """Refuse rows that may well hold weights. A weight is never negative."""
        if self.has_negative_first or self.smallest_later == _ABSENT:
            return
        is_whole_file = self.n_rows == n_file_rows
        is_binary = self.largest_first <= 1
        is_varied = self.smallest_first < self.largest_first
        # The first column of a one-hot table also stands apart.
        is_one_hot = self.are_firsts_one and self.are_laters_one
        is_apart = is_varied and self.largest_first < self.smallest_later and not is_one_hot
        is_never_varied = not is_varied and self.n_rows >= _ENOUGH_EQUAL_ROWS
        if (
            (self.has_first_descent and not self.has_later_descent)
            or (is_binary and is_varied)
            or (is_apart and self.n_rows >= _ENOUGH_ROWS)
            or (not is_whole_file and (is_binary or is_apart or is_never_varied))
        ):
            raise SvmlightError(
                f"{self.place}: the first word may be a feature or a label:weight. "
                f"{LABEL_WEIGHT_ADVICE}; if such rows have no labels, pass {remedy}"
            )


class Remedies(NamedTuple):
    """How a message tells the caller to choose. The command puts its flags here."""

    zero_based: str = "zero_based=True"
    one_based: str = "zero_based=False"
    multilabel: str = "multilabel=True"
    single_label: str = "multilabel=False"
    like: str = "like="


@dataclass(frozen=True)
class ReadOptions:
    """How to read, as in `read_svmlight`, with None for whatever the files are to settle.

    With `skip_labels`, the label column may hold any word. `base_owner` names the model or file
    that `zero_based` came from, if the caller did not choose it. A file's own comment then wins.
    """

    zero_based: bool | None = None
    n_features: int | None = None
    multilabel: bool | None = None
    n_labels: int | None = None
    dtype: np.dtype = field(default_factory=lambda: np.dtype(np.float64))
    skip_labels: bool = False
    base_owner: str | None = None
    remedies: Remedies = field(default_factory=Remedies)

    @property
    def is_base_chosen(self) -> bool:
        return self.zero_based is not None and self.base_owner is None

    def like(self, other: "Layout", owner: str) -> "ReadOptions":
        """With the index base and width of the file `owner`, where these leave them open."""
        options = self
        if self.zero_based is None:
            options = replace(options, zero_based=other.zero_based, base_owner=owner)
        if self.n_features is None:
            options = replace(options, n_features=other.n_features)
        return options


@dataclass(frozen=True)
class Layout:
    """How the files are read. `n_labels` is the indicator's width, and None unless multi-label."""

    zero_based: bool
    n_features: int
    multilabel: bool
    n_labels: int | None
    label_dtype: np.dtype
    n_rows: int


class Header(NamedTuple):
    """The first line of a file from the Extreme Classification Repository.

    A file of features alone leaves out `n_labels`, which is then -1.
    """

    n_rows: int
    n_features: int
    n_labels: int
    place: str


class Largest(NamedTuple):
    """The largest index or label so far, and where it was first seen."""

    value: int = -1
    place: str = ""


def _merged_by(merge: Callable[[Any, Any], Any], default: Any) -> Any:
    return field(default=default, metadata={"merge": merge})


def _first(one: Any, other: Any) -> Any:
    return one or other


def _larger(one: Largest, other: Largest) -> Largest:
    return other if other.value > one.value else one


def _widest(one: Header | None, other: Header | None) -> Header | None:
    if one and other:
        return Header(
            n_rows=one.n_rows + other.n_rows,
            n_features=max(one.n_features, other.n_features),
            n_labels=max(one.n_labels, other.n_labels),
            place=one.place,
        )
    return one or other


def _width_up_to(index: int, zero_based: bool | None) -> int:
    """The number of columns that a feature of this index needs."""
    return index + 1 if zero_based else index


@dataclass(frozen=True)
class FileScan:
    """What some lines hold. Each string starts with the place where a thing was first seen."""

    n_rows: int = _merged_by(operator.add, 0)
    n_lone_spaces: int = _merged_by(operator.add, 0)
    header: Header | None = _merged_by(_widest, None)
    says_zero_based: str = _merged_by(_first, "")
    says_one_based: str = _merged_by(_first, "")
    index_zero: str = _merged_by(_first, "")
    smallest_index: int = _merged_by(min, _ABSENT)
    largest_index: Largest = _merged_by(_larger, Largest())
    largest_label: Largest = _merged_by(_larger, Largest())
    smallest_label: int = _merged_by(min, _ABSENT)
    no_label: str = _merged_by(_first, "")
    several_labels: str = _merged_by(_first, "")
    non_integer_label: str = _merged_by(_first, "")
    non_column_label: str = _merged_by(_first, "")
    # Where labels are skipped, a line of one word is an empty row only if words label others.
    lone_word: str = _merged_by(_first, "")
    has_word_labels: bool = _merged_by(operator.or_, False)
    bare: BareRows = _merged_by(BareRows.merge, BareRows())

    def merge(self, later: "FileScan") -> "FileScan":
        merged = {}
        for fact in fields(self):
            merge = fact.metadata["merge"]
            merged[fact.name] = merge(getattr(self, fact.name), getattr(later, fact.name))
        return FileScan(**merged)

    @property
    def has_features(self) -> bool:
        return self.largest_index.value >= 0

    @property
    def has_label_count(self) -> bool:
        return self.header is not None and self.header.n_labels >= 0

    @property
    def may_be_table(self) -> bool:
        """A table of numbers reads as lists of labels, and a list of words as single ones."""
        return bool(self.several_labels or self.lone_word) and not self.has_features

    def is_multilabel(self, options: ReadOptions) -> bool:
        if options.multilabel is not None:
            return options.multilabel
        return bool(self.has_label_count or self.no_label or self.several_labels)

    def count_rows(self, multilabel: bool) -> int:
        return self.n_rows + self.n_lone_spaces if multilabel else self.n_rows

    def known_base(self, options: ReadOptions) -> bool | None:
        """Whether indices start at 0, or None if nothing says."""
        if (self.says_zero_based or self.says_one_based) and not options.is_base_chosen:
            return not self.says_one_based
        if options.zero_based is not None:
            return options.zero_based
        return True if self.index_zero or self.header else None

    def check_file(self, options: ReadOptions, is_complete: bool) -> None:
        """Check one file, or its start, against the index base and its own header."""
        remedies = options.remedies
        if self.index_zero and self.known_base(options) is False:
            cause = f"{self.index_zero}: feature index 0 in a file read as one-based; "
            if self.says_one_based and not options.is_base_chosen:
                cause += f"correct the comment at {self.says_one_based}"
            elif options.base_owner:
                cause += (
                    f"{options.base_owner} counts from 1, so renumber this file, or make that "
                    f"one again with {remedies.zero_based}"
                )
            else:
                cause += f"pass {remedies.zero_based}"
            if self.bare.smallest_first == 0:
                cause += f". {LABEL_WEIGHT_ADVICE} if it has them"
            raise SvmlightError(cause)
        if self.header is not None:
            self._check_header(self.header, options, is_complete)

    def _check_header(self, header: Header, options: ReadOptions, is_complete: bool) -> None:
        remedies = options.remedies
        index, place = self.largest_index
        if _width_up_to(index, self.known_base(options)) > header.n_features:
            raise SvmlightError(
                f"{place}: feature index {index} is beyond the header's {header.n_features} "
                f"features; correct the header, or pass {remedies.one_based} if indices start at 1"
            )
        multilabel = self.is_multilabel(options)
        has_bad_label = self.non_column_label or self.largest_label.value >= header.n_labels
        if multilabel and self.has_label_count and has_bad_label:
            label = self.non_column_label or self.largest_label.place
            raise SvmlightError(
                f"{label} is not a whole number from 0 to "
                f"{header.n_labels - 1:,}, as the header requires; correct one of them"
            )
        if is_complete and header.n_rows != self.count_rows(multilabel):
            raise SvmlightError(
                f"{header.place}: the header promises {header.n_rows:,} rows, but "
                f"{self.count_rows(multilabel):,} follow; get the whole file, or correct the header"
            )

    def check_labels(self, options: ReadOptions) -> None:
        """Refuse labels that do not suit the kind of file."""
        odd_row = self.several_labels or self.no_label
        found = "several labels" if self.several_labels else "no label"
        if not self.is_multilabel(options):
            if odd_row:
                cause = f"the row has {found}; give it one, or pass {options.remedies.multilabel}"
                raise SvmlightError(f"{odd_row}: {cause}")
        elif self.non_column_label:
            advice = f"; renumber it, or pass {options.remedies.single_label}"
            if odd_row and options.multilabel is None:
                advice = f" ({odd_row} has {found}); correct one of them"
            raise SvmlightError(
                f"{self.non_column_label} is not a whole number from 0 to {MAX_INDEX:,}, "
                f"as a multi-label file requires{advice}"
            )

    def check_has_features(self, name: str) -> None:
        if not (self.has_features or self.header):
            raise SvmlightError(
                f"{name}: no row has a feature, so this is not an svmlight file; a row reads "
                "'label index:value ...', and scikit-learn's dump_svmlight_file converts a table"
            )

    def check_is_no_table(self, name: str) -> None:
        if self.may_be_table:
            self.check_has_features(name)

    def check_blank_labels(self, options: ReadOptions) -> None:
        """For a file that looks like one of classes, whose blank labels are not negatives."""
        is_stated = options.multilabel or self.has_label_count or self.several_labels
        if self.no_label and not is_stated:
            raise SvmlightError(
                f"{self.no_label}: the row has no label, and no row has several; label such rows "
                f"or delete them, or pass {options.remedies.multilabel} if they are negatives"
            )

    def check_words(self) -> None:
        if self.lone_word and not self.has_word_labels:
            raise SvmlightError(
                f"{self.lone_word} stands alone, and is not a row; delete the line, or start it "
                "with #"
            )

    def layout(self, options: ReadOptions, names: list[str]) -> Layout:
        """Settle whatever the options leave open, for the files of these names."""
        name = names[0]
        if len(names) > 1:
            name += f" and {len(names) - 1:,} more"
        header = self.header
        multilabel = self.is_multilabel(options)
        if self.count_rows(multilabel) == 0:
            raise SvmlightError(f"{name}: the file has no rows; check how it was written")
        self.check_is_no_table(name)
        self.check_words()
        if not (options.multilabel or header or self.several_labels):
            self.bare.check(self.n_rows, options.remedies.multilabel)

        # A given width means that these columns must match those of another file.
        may_assume = options.n_features is None or len(names) > 1
        zero_based = self._settle_base(options, name, may_assume)
        n_features = options.n_features
        if n_features is None:
            needed = _width_up_to(self.largest_index.value, zero_based)
            n_features = max(needed, header.n_features if header else 0)
        elif self.has_features and _width_up_to(self.smallest_index, zero_based) > n_features:
            message = (
                f"{name}: every feature lies beyond the {n_features:,} that are read, so all rows "
                "are empty; number the features as in the training data"
            )
            warn(UserWarning(message))

        n_labels = options.n_labels
        if n_labels is None:
            n_labels = max(self.largest_label.value + 1, header.n_labels if header else 0)
        if multilabel:
            label_dtype = "int8"
        elif self.non_integer_label:
            label_dtype = "float64"
        else:
            label_dtype = "int64"
        return Layout(
            zero_based=zero_based,
            n_features=n_features,
            multilabel=multilabel,
            n_labels=n_labels if multilabel else None,
            label_dtype=np.dtype(label_dtype),
            n_rows=self.count_rows(multilabel),
        )

    def _settle_base(self, options: ReadOptions, name: str, may_assume: bool) -> bool:
        zero_based = self.known_base(options)
        remedies = options.remedies
        if zero_based is None and not may_assume and self.largest_index.value > 0:
            raise SvmlightError(
                f"{name}: no feature has index 0, so the columns could start at 0 or at 1; pass "
                f"{remedies.one_based} (as LIBLINEAR counts) or {remedies.zero_based}, or give "
                f"the training file as {remedies.like}"
            )
        contrary = self.says_one_based if zero_based else self.says_zero_based
        if contrary:
            stated, used = (1, 0) if zero_based else (0, 1)
            message = (
                f"{contrary}: the comment says that indices start at {stated}, but "
                f"they are read from {used}; check that the columns are not shifted"
            )
            warn(UserWarning(message))
        return bool(zero_based)


def scan_chunks(
    chunks: Iterable[Chunk], options: ReadOptions
) -> Iterator[tuple[ParsedChunk | None, FileScan]]:
    """Parse each chunk, and describe it. A header or a leading comment gives no rows."""
    for chunk in chunks:
        stated = _stated_by(chunk) if chunk.is_leading else None
        if stated is not None:
            yield None, stated
        elif not (chunk.is_leading and chunk.text.startswith((b"#", b"\n"))):
            parsed = parse_chunk(chunk, options.dtype, options.skip_labels)
            yield parsed, _describe(parsed)


def _stated_by(line: Chunk) -> FileScan | None:
    """What a leading line says of its file, if it is a header or a comment on the index base."""
    if numbers := _HEADER.fullmatch(line.text):
        n_rows, n_features, n_labels = map(int, numbers.groups(-1))
        if max(n_features, n_labels) > MAX_INDEX:
            cause = f"the header's feature or label count is over the limit of {MAX_INDEX:,}"
            raise line.error(0, f"{cause}; correct the header")
        return FileScan(header=Header(n_rows, n_features, n_labels, line.place(0)))
    if comment := _STATED_BASE.match(line.text):
        if comment["base"] == b"zero":
            return FileScan(says_zero_based=line.place(0))
        return FileScan(says_one_based=line.place(0))
    return None


def _describe(parsed: ParsedChunk) -> FileScan:
    facts = _row_facts(parsed)
    if len(parsed.indices):
        facts |= _index_facts(parsed)
    if len(parsed.labels):
        facts |= _label_facts(parsed)
    elif parsed.label_counts.any():
        facts |= _skipped_label_facts(parsed)
    return FileScan(**facts, bare=BareRows.of(parsed))


def _row_facts(parsed: ParsedChunk) -> dict[str, Any]:
    def first_place(is_marked: np.ndarray) -> str:
        return parsed.chunk.place(parsed.row_starts[is_marked.argmax()]) if is_marked.any() else ""

    is_row = ~parsed.is_lone_space
    return {
        "n_rows": int(is_row.sum()),
        "n_lone_spaces": int(parsed.is_lone_space.sum()),
        "no_label": first_place((parsed.label_counts == 0) & is_row),
        "several_labels": first_place(parsed.label_counts > 1),
    }


def _index_facts(parsed: ParsedChunk) -> dict[str, Any]:
    indices = parsed.indices
    largest = indices.argmax()
    smallest = indices.argmin()
    return {
        "largest_index": Largest(int(indices[largest]), parsed.place_of_value(largest)),
        "smallest_index": int(indices[smallest]),
        "index_zero": parsed.place_of_value(smallest) if indices[smallest] == 0 else "",
    }


def _label_facts(parsed: ParsedChunk) -> dict[str, Any]:
    labels = parsed.labels
    facts: dict[str, Any] = {
        "largest_label": Largest(int(labels.max()), parsed.quote_label(labels.argmax())),
        "smallest_label": int(labels.min()),
    }
    is_fraction = labels != np.floor(labels)
    if parsed.integer_labels is None:
        is_no_integer = is_fraction | (np.abs(labels) >= 2**63)
        facts["non_integer_label"] = parsed.quote_label(is_no_integer.argmax())
    is_no_column = is_fraction | (labels < 0) | (labels > MAX_INDEX)
    if is_no_column.any():
        facts["non_column_label"] = parsed.quote_label(is_no_column.argmax())
    return facts


def _skipped_label_facts(parsed: ParsedChunk) -> dict[str, Any]:
    """Skipped labels have no values, so each row's first character tells a word from a number."""
    counts = parsed.label_counts
    rows = np.flatnonzero(counts)
    starts = parsed.label_starts[counts.cumsum()[rows] - counts[rows]]
    firsts = np.frombuffer(parsed.chunk.text, np.uint8)[starts]
    is_word = ~is_digit(firsts) & ~np.isin(firsts, list(b"+-."))
    is_empty = np.diff(parsed.indptr)[rows] == 0
    facts: dict[str, Any] = {"has_word_labels": bool((is_word & ~is_empty).any())}
    lone = starts[is_word & is_empty]
    if len(lone):
        facts["lone_word"] = f"{parsed.chunk.place(lone[0])}: {parsed.quote_word(lone[0])}"
    return facts
