"""What holds for a whole svmlight file: its index base, its width and its kind of label."""

from dataclasses import dataclass

import numpy as np

from fastmoc.compiled.svmlight import MAX_INDEX
from fastmoc.io.svmlight_rows import Header, Rows, number_at
from fastmoc.io.svmlight_text import SvmlightError, error_at, quote


@dataclass(frozen=True)
class Layout:
    """How a file is read. `n_labels` is the indicator's width, and None unless multi-label."""

    zero_based: bool
    n_features: int
    multilabel: bool
    n_labels: int | None
    label_dtype: np.dtype
    n_rows: int


@dataclass
class Survey:
    """What the caller asked for (None: nothing), and what a pass has seen of the file so far."""

    path: str
    zero_based: bool | None
    n_features: int | None
    multilabel: bool | None
    n_labels: int | None

    header: Header | None = None
    n_rows: int = 0
    n_lone_spaces: int = 0
    has_index_zero: bool = False
    largest_index: int = -1
    largest_label: int = -1
    has_integer_labels: bool = True
    # The first line of each kind, and what is on it.
    not_one_label: tuple[int, str] | None = None
    not_a_column: tuple[int, str] | None = None

    def add(self, rows: Rows) -> None:
        is_lone_space = rows.is_lone_space()
        n_lone_spaces = int(is_lone_space.sum())
        self.n_lone_spaces += n_lone_spaces
        self.n_rows += len(rows.row_starts) - n_lone_spaces
        if len(rows.indices):
            self._add_indices(rows)
        if len(rows.labels):
            self._add_labels(rows)
        counts = np.diff(rows.label_indptr)
        if self.not_one_label is None and (odd := (counts != 1) & ~is_lone_space).any():
            line = rows.chunk.line_at(rows.row_starts[odd.argmax()])
            self.not_one_label = line, "several labels" if counts[odd.argmax()] else "no label"

    def _add_indices(self, rows: Rows) -> None:
        largest = int(rows.indices.max())
        self.largest_index = max(self.largest_index, largest)
        if rows.indices.min() == 0:
            self.has_index_zero = True
            if self.zero_based is False:
                cause = "feature index 0 in a file read as one-based; pass zero_based=True"
                raise error_at(self.path, rows.line_of_value(int(rows.indices.argmin())), cause)
        if self.header and largest >= self.header.n_features + (self.zero_based is False):
            cause = (
                f"feature index {largest} is beyond the header's {self.header.n_features} "
                "features; correct the header, or pass zero_based=False if indices start at 1"
            )
            raise error_at(self.path, rows.line_of_value(int(rows.indices.argmax())), cause)

    def _add_labels(self, rows: Rows) -> None:
        labels = rows.labels
        self.has_integer_labels &= rows.integer_labels is not None
        self.largest_label = max(self.largest_label, int(labels.max()))
        if self.not_a_column is None:
            limit = self.header.n_labels - 1 if self.header else MAX_INDEX
            if (odd := (labels < 0) | (labels > limit) | (labels != np.floor(labels))).any():
                start = rows.label_starts[odd.argmax()]
                label = quote(number_at(rows.chunk, start))
                cause = f"label {label} is not a whole number from 0 to {limit:,}"
                self.not_a_column = rows.chunk.line_at(start), cause

    @property
    def is_multilabel(self) -> bool:
        if self.multilabel is not None:
            return self.multilabel
        return self.header is not None or self.not_one_label is not None

    def check_labels(self) -> None:
        """Refuse labels that do not suit the kind of file."""
        if not self.is_multilabel and self.not_one_label:
            line, found = self.not_one_label
            cause = f"the row has {found}; give it one, or pass multilabel=True"
            raise error_at(self.path, line, cause)
        if self.is_multilabel and self.not_a_column:
            line, cause = self.not_a_column
            if self.header:
                cause += ", as the header requires; correct one of them"
            elif self.not_one_label and self.multilabel is None:
                cause += ", as a multi-label file requires (line {} has {}); correct one of them"
                cause = cause.format(*self.not_one_label)
            else:
                cause += ", as a multi-label file requires; renumber it, or pass multilabel=False"
            raise error_at(self.path, line, cause)

    def layout(self) -> Layout:
        """Settle whatever the caller left open, once the whole file has been seen."""
        header, multilabel = self.header, self.is_multilabel
        n_rows = self.n_rows + multilabel * self.n_lone_spaces
        if header and header.n_rows != n_rows:
            cause = (
                f"the header promises {header.n_rows:,} rows, but {n_rows:,} follow; "
                "get the whole file, or correct the header"
            )
            raise error_at(self.path, header.line, cause)
        if n_rows == 0:
            raise SvmlightError(f"{self.path}: the file has no rows; check how it was written")
        zero_based = self._is_zero_based()
        n_features, n_labels = self.n_features, self.n_labels
        if n_features is None:
            n_features = header.n_features if header else max(self.largest_index + zero_based, 0)
        if n_labels is None:
            n_labels = header.n_labels if header else max(self.largest_label + 1, 0)
        if multilabel:
            return Layout(zero_based, n_features, True, n_labels, np.dtype(np.int8), n_rows)
        label_dtype = np.dtype(np.int64 if self.has_integer_labels else np.float64)
        return Layout(zero_based, n_features, False, None, label_dtype, n_rows)

    def _is_zero_based(self) -> bool:
        if self.zero_based is not None:
            return self.zero_based
        if self.has_index_zero or self.header:
            return True
        # A given width means that these columns must match another file's.
        if self.n_features is not None and self.largest_index > 0:
            raise SvmlightError(
                f"{self.path}: no feature has index 0, so the columns could start at 0 or at 1; "
                "with n_features, pass zero_based=False (as LIBLINEAR counts) or zero_based=True, "
                "or pass like= the training file instead"
            )
        return False
