"""Validation. Every array and data frame from a caller is checked once, and never written to."""

import operator
from numbers import Integral, Real
from typing import Any

import numpy as np
from scipy import sparse

from fastmoc.compiled import read_only
from fastmoc.compiled.rows import inspect_indices, may_repeat_index
from fastmoc.data.errors import ParameterError, name_some, shorten
from fastmoc.data.matrix import CsrRows, DenseRows, Matrix, PowerSums, Span, as_floats, thread_spans
from fastmoc.data.mostly_zero import sparse_copy
from fastmoc.data.text_columns import Numbered, number_text
from fastmoc.data.threads import map_in_order

MAX_WIDTH = 2**31
# The attribute in which the rows of a `TextVectorizer` have its width after its first fit.
FIRST_WIDTH = "_first_width"
# Of a search or a path: its candidates, steps or folds.
MAX_CANDIDATES = 1000
# Up to this many cells, an array is converted to floats once rather than in every pass.
_CONVERTED_ONCE = 2**22
# Ratios of smaller shares of the total weight overflow when they are squared.
_LEAST_SHARE = 1e-30


def is_frame(X: Any) -> bool:
    # Asking the class spares a lazy frame from working out its columns.
    return hasattr(type(X), "columns")


def is_pandas(X: Any) -> bool:
    """Narwhals refuses pandas' repeated names, and does not see that a frame is sparse."""
    return hasattr(X, "iloc")


def _wrapped(X: Any, name: str) -> Any:
    import narwhals.stable.v2 as nw

    frame = nw.from_native(X, pass_through=True)
    if isinstance(frame, nw.DataFrame):
        return frame
    if isinstance(frame, nw.LazyFrame):
        raise ValueError(f"{name} is a lazy frame. Collect its rows first, as by {name}.collect().")
    if hasattr(X, "__arrow_c_stream__"):
        return nw.from_arrow(X, backend="pyarrow")
    raise ValueError(
        f"{name} is a {type(X).__name__}. Convert it to an array, or to a pandas, Polars or Arrow "
        "frame."
    )


def column_names(X: Any) -> np.ndarray | None:
    """A data frame's column names, where they are all strings."""
    if not is_frame(X):
        return None
    names = list(X.columns if is_pandas(X) else _wrapped(X, "X").columns)
    return np.array(names, dtype=object) if all(isinstance(each, str) for each in names) else None


def check_names(name: str, names: Any, other: str, expected: Any) -> None:
    """Refuse names that differ from as many expected ones. Where either is None, all is well."""
    if names is None or expected is None:
        return
    differing = np.flatnonzero(np.asarray(names, object) != expected)
    if len(differing):
        j = differing[0]
        raise ValueError(
            f"{name} has other feature names than {other}: column {j} is {name_some([names[j]])}, "
            f"not {name_some([expected[j]])}. Give both the same columns, in the same order."
        )


def _not_numbers(name: str, columns: list[Any]) -> ValueError:
    return ValueError(
        f"{name} has text or other values that are not real numbers in column "
        f"{name_some(columns)}. Drop such columns, or encode them, as with OneHotEncoder or "
        "TextVectorizer in a ColumnTransformer."
    )


def _holds_numbers(column: Any) -> bool:
    try:
        column.to_numpy(np.float64, na_value=np.nan)
    except (TypeError, ValueError):
        return False
    return True


def _pandas_values(X: Any, name: str) -> np.ndarray | sparse.coo_matrix:
    dtypes = list(X.dtypes)
    # NumPy would turn dates into numbers, and drop imaginary parts.
    faulty = [j for j, dtype in enumerate(dtypes) if dtype.kind in "cmM"]
    if not faulty:
        doubtful = [j for j, dtype in enumerate(dtypes) if dtype.kind not in "biuf"]
        faulty = [j for j in doubtful if not _holds_numbers(X.iloc[:, j])]
    if faulty:
        raise _not_numbers(name, list(X.columns[faulty]))
    if dtypes and all(getattr(dtype, "fill_value", None) == 0 for dtype in dtypes):
        return X.sparse.to_coo()
    if len(set(dtypes)) == 1 and isinstance(dtypes[0], np.dtype) and dtypes[0].kind in "biuf":
        return X.to_numpy()
    has_objects = any(dtype.kind == "O" for dtype in dtypes)
    return X.to_numpy(object if has_objects else np.float64, na_value=np.nan)


def frame_values(X: Any, name: str) -> np.ndarray | sparse.coo_matrix:
    """The frame's numbers, with NaN for missing ones. A sparse frame stays sparse."""
    if is_pandas(X):
        return _pandas_values(X, name)
    import narwhals.stable.v2 as nw

    frame = _wrapped(X, name)
    schema = frame.schema.items()
    faulty = [column for column, dtype in schema if not (dtype.is_numeric() or dtype == nw.Boolean)]
    if faulty:
        raise _not_numbers(name, faulty)
    return frame.to_numpy() if frame.columns else np.empty(frame.shape)


def in_form_of(X: Any, rows: Matrix) -> Any:
    """Rows of X's shape as its kind of matrix or frame, which shares no memory with it."""
    if isinstance(rows, CsrRows):
        values = rows.to_scipy().copy()
        values.eliminate_zeros()
        if sparse.issparse(X):
            return type(X)(values)
        frame = type(X).sparse.from_spmatrix(values, X.index, X.columns)
        return frame.fillna(0.0)  # In some releases of pandas, an absent entry is NaN.
    if is_pandas(X):
        return type(X)(rows.cells, X.index, X.columns)
    if not is_frame(X):
        return rows.cells
    import narwhals.stable.v2 as nw

    like = _wrapped(X, "X")
    return nw.from_numpy(rows.cells, like.columns, backend=like.implementation).to_native()


def _name_columns(X: Any, columns: np.ndarray) -> str:
    """Those columns of a frame or a matrix, for a message."""
    names = column_names(X)
    return name_some(columns if names is None else names[columns])


def _malformed(name: str, fault: str) -> ValueError:
    return ValueError(
        f"{name} is a malformed sparse matrix: {fault}. Rebuild it from its (row, column, value) "
        "triples, or correct the code that made its index arrays."
    )


def _checked_indptr(X: Any, n_major: int, name: str) -> np.ndarray:
    if X.indptr.dtype.kind not in "iu" or X.indices.dtype.kind not in "iu":
        raise _malformed(name, "indices and indptr must hold integers")
    indptr = X.indptr.astype(np.int64)
    if indptr.shape != (n_major + 1,) or indptr[0] != 0:
        raise _malformed(name, f"indptr must start at 0 and have {n_major + 1} entries")
    if (indptr[1:] < indptr[:-1]).any():
        raise _malformed(name, "indptr decreases")
    if X.indices.ndim != 1 or indptr[-1] > min(len(X.indices), len(X.data)):
        raise _malformed(name, "indptr points past the end of indices or data")
    return indptr


def _check_range(indices: np.ndarray, size: int, name: str) -> None:
    if len(indices) and not 0 <= indices.min() <= indices.max() < size:
        raise _malformed(name, f"an index lies outside 0 to {size - 1}")


def _to_csr(X: Any, name: str) -> Any:
    """SciPy's conversions trust the index arrays, and crash on bad ones."""
    if X.format in ("csc", "bsr"):
        if X.format == "csc":
            n_minor, n_major = X.shape
        else:
            n_major, n_minor = np.divide(X.shape, X.blocksize)
        indptr = _checked_indptr(X, int(n_major), name)
        _check_range(X.indices[: indptr[-1]], int(n_minor), name)
    elif X.format == "coo":
        for indices, size in zip(X.coords, X.shape, strict=True):
            _check_range(indices, size, name)
    return X.tocsr()


def _sparse_rows(X: Any, name: str) -> CsrRows:
    """The rows, with their entries as yet unchecked."""
    if X.ndim != 2:
        raise ValueError(f"{name} must be 2-D. Reshape your data with {name}.reshape(1, -1).")
    n_rows, width = X.shape
    if not 0 < width <= MAX_WIDTH:
        raise ValueError(f"{name} has {width} columns; hash or select from 1 to 2**31 features.")
    if X.dtype.kind not in "biuf":
        raise ValueError(f"Complex data not supported: {name} must be real, not {X.dtype}.")
    if X.format != "csr":
        X = _to_csr(X, name)
    indptr = _checked_indptr(X, n_rows, name)
    data = X.data[: indptr[-1]]
    indices = X.indices[: indptr[-1]]
    if indices.dtype != np.int32:
        _check_range(indices, width, name)
    indices = np.ascontiguousarray(indices, np.int32).view(np.uint32)
    return CsrRows(as_floats(data), indices, indptr, width)


def _may_have_repeats(rows: CsrRows, n_threads: int) -> bool:
    _, indices, indptr = rows.arrays
    # A few rows need no cell for every column, since a false alarm costs only a copy.
    n_cells = 1 << min(rows.width - 1, 2**22, 4 * rows.nnz**2).bit_length()

    def look(span: Span) -> bool:
        last_row = np.zeros(n_cells, np.uint32)
        return may_repeat_index(indices, indptr[span.start : span.stop + 1], last_row)

    return any(list(map_in_order(look, thread_spans(rows, n_threads), n_threads)))


def _is_finite(values: np.ndarray) -> bool:
    # A sum is the fastest test, and errs only by overflowing.
    return bool(np.isfinite(np.einsum("i->", values)) or np.isfinite(values).all())


def refuse_masked(values: Any, name: str) -> None:
    """NumPy would read whatever lies under the mask."""
    rows = values if isinstance(values, list | tuple) else [values]
    # The first row's type spares a long list of plain ones from being searched.
    may_be_masked = len(rows) > 0 and isinstance(rows[0], np.ma.MaskedArray)
    if may_be_masked and any(map(np.ma.is_masked, rows)):
        raise ValueError(
            f"{name} has masked entries, and fastmoc cannot leave them out. Drop their rows, or "
            "fill them in. For labels that were not all tested, fit each on its own rows."
        )


def _real_array(X: Any, name: str) -> np.ndarray:
    """A 2-D array of real numbers. The messages have the words that scikit-learn's checks seek."""
    refuse_masked(X, name)
    try:
        array = np.asarray(X)
        if array.dtype.kind in "OSUT":
            array = array.astype(np.float64)
    except ValueError as error:
        raise ValueError(
            f"{name} must be a matrix of numbers ({shorten(str(error), 100)}). Give all rows one "
            "length, and encode any text, as with TextVectorizer."
        ) from None
    if array.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {name} must be real, not {array.dtype}.")
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{name} holds {array.dtype}. Convert it to numbers first.")
    if array.ndim != 2:
        raise ValueError(
            f"Expected 2D array, got {array.ndim}D array instead. Reshape your data with "
            f"{name}.reshape(1, -1) if it is one row, or {name}.reshape(-1, 1) if one feature."
        )
    if array.shape[1] == 0:
        raise ValueError(
            f"{name} has 0 feature(s) (shape={array.shape}) while a minimum of 1 is required."
        )
    return array


def is_dask(X: Any) -> bool:
    return hasattr(X, "__dask_graph__")


def refuse_dask(X: Any, name: str = "X") -> None:
    """NumPy would quietly compute the whole of it on this machine."""
    if is_dask(X):
        raise ValueError(
            f"{name} is a Dask collection, and this call needs it in memory: pass "
            f"{name}.compute(). Background.from_data, RareSVC and MomentClassifier work on "
            "Dask."
        )


class UncheckedRows:
    """The caller's matrix, with its shape and types checked but its entries not yet read.

    Reading them costs about as much as a product with X, so a pass that is needed anyway can
    do it instead.
    """

    def __init__(self, X: Any, name: str = "X", n_threads: int = 1, *, allow_empty: bool = False):
        refuse_dask(X, name)
        self._given = X
        self._name = name
        self._n_threads = n_threads
        if is_frame(X):
            X = frame_values(X, name)
        self._rows: Matrix
        if sparse.issparse(X):
            self._rows = _sparse_rows(X, name)
        else:
            self._rows = DenseRows(_real_array(X, name))
        self._is_checked = False
        self.width = self._rows.width
        self.nnz = self._rows.nnz
        if len(self) == 0 and not allow_empty:
            shape = (0, self.width)
            raise ValueError(f"{name} has 0 sample(s) (shape={shape}); pass at least one row.")

    def __len__(self) -> int:
        return len(self._rows)

    def drop_zeros(self) -> None:
        """Make a mostly zero array sparse, which pays if the rows are to be read many times."""
        if isinstance(self._rows, CsrRows):
            return
        copy = sparse_copy(self._rows.cells, is_on_disk=isinstance(self._given, np.memmap))
        if copy is not None:
            self._rows = _sparse_rows(copy, self._name)
            self.nnz = self._rows.nnz

    def checked(self) -> Matrix:
        """The rows, once every entry is known to be sound."""
        rows = self._rows
        if not self._is_checked:
            if isinstance(rows, CsrRows):
                self._inspect_sparse(rows)
            else:
                self._inspect_dense(rows)
        if isinstance(rows, DenseRows) and rows.nnz <= _CONVERTED_ONCE:
            self._rows = DenseRows(rows.data)
        self._is_checked = True
        return self._rows

    def for_scoring(self) -> Matrix:
        """The rows, of which dense ones check themselves as they are read."""
        if isinstance(self._rows, DenseRows):
            return DenseRows(self._rows.cells, self.checked)
        return self.checked()

    def power_sums(self, weights: np.ndarray, total: float, n_threads: int = 1) -> PowerSums:
        """As for a `Matrix`. The same pass checks the entries."""
        rows = self._rows
        with np.errstate(over="ignore", invalid="ignore"):
            sums = rows.power_sums(weights, total, n_threads)
        if self._is_checked:
            return sums
        if not np.isfinite(sums.first).all():
            self.checked()  # This raises, unless finite entries have overflowed.
        elif isinstance(rows, CsrRows):
            self._accept_indices(rows, sums.largest_index, sums.n_descents)
        self._is_checked = True
        is_merged = self._rows.nnz != rows.nnz
        return self.power_sums(weights, total, n_threads) if is_merged else sums

    def _refuse_columns(self, columns: np.ndarray) -> None:
        raise ValueError(
            f"{self._name} contains NaN or infinity in column "
            f"{_name_columns(self._given, columns)}. Impute those values, as with SimpleImputer, "
            "or drop their rows."
        )

    def _inspect_dense(self, rows: DenseRows) -> None:
        if rows.cells.dtype.kind != "f":
            return
        if not all(_is_finite(X.ravel()) for _, X in rows.batches()):
            is_finite = np.all([np.isfinite(X).all(axis=0) for _, X in rows.batches()], axis=0)
            self._refuse_columns(np.flatnonzero(~is_finite))

    def _inspect_sparse(self, rows: CsrRows) -> None:
        data, indices, indptr = rows.arrays

        def inspect(span: Span) -> tuple[int, int, bool]:
            first = np.uint64(span.start)
            last = np.uint64(span.stop)
            largest, descents = inspect_indices(indices, indptr, first, last)
            return largest, descents, _is_finite(data[indptr[first] : indptr[last]])

        findings = map_in_order(inspect, thread_spans(rows, self._n_threads), self._n_threads)
        largest, descents, finite = zip(*findings, strict=True)
        if not all(finite):
            self._refuse_columns(np.unique(indices[~np.isfinite(data)]))
        self._accept_indices(rows, max(largest), sum(descents))

    def _accept_indices(self, rows: CsrRows, largest: int, n_descents: int) -> None:
        if largest >= rows.width:
            raise _malformed(self._name, f"an index lies outside 0 to {rows.width - 1}")
        # Vectorisers leave indices unsorted. Only a repeated one forces a copy.
        if n_descents and _may_have_repeats(rows, self._n_threads):
            merged = rows.to_scipy().copy()
            merged.sum_duplicates()
            self._rows = _sparse_rows(merged, self._name)
            self._inspect_sparse(self._rows)  # A sum may have overflowed.


def as_rows(X: Any, name: str = "X", n_threads: int = 1, *, allow_empty: bool = False) -> Matrix:
    """Check anything that scikit-learn takes as a matrix, and view it as a `Matrix`."""
    return UncheckedRows(X, name, n_threads, allow_empty=allow_empty).checked()


def has_grown_from(X: Any, width: int) -> bool:
    """Whether X comes from a vectoriser that has added columns since it had so many.

    One that was fitted afresh has other columns, however many they are.
    """
    return sparse.issparse(X) and getattr(X, FIRST_WIDTH, np.inf) <= width < X.shape[1]


def canonical_csr(X: Any, name: str = "X") -> sparse.csr_array:
    """A checked CSR form of a sparse matrix, sorted and with repeated entries summed."""
    matrix = as_rows(X, name, allow_empty=True).to_csr().to_scipy()
    return matrix if matrix.has_sorted_indices else matrix.sorted_indices()


def as_weights(sample_weight: Any, n_rows: int, *, allow_zero: bool = False) -> np.ndarray:
    """Sample weights as float64 counts, one a row."""
    if sample_weight is None:
        return read_only(np.ones(n_rows))
    refuse_masked(sample_weight, "sample_weight")
    weights = np.asarray(sample_weight, np.float64)
    weights = np.full(n_rows, weights) if weights.ndim == 0 else np.ascontiguousarray(weights)
    if weights.shape != (n_rows,):
        raise ValueError(f"sample_weight has shape {weights.shape}; give one a row, ({n_rows},).")
    if not (np.isfinite(weights) & (weights >= 0)).all():
        raise ValueError("Sample weights are counts: remove any that is negative, NaN or infinite.")
    if not allow_zero and not weights.any():
        raise ValueError("All sample weights are zero. Give at least one row a positive weight.")
    return read_only(weights)


def floored(weights: np.ndarray, total: float) -> np.ndarray:
    """With those that are not zero raised to the least share of the total that a fit can use."""
    return np.where(weights > 0, np.maximum(weights, _LEAST_SHARE * total), 0.0)


def count_scale(total: float, n_rows: float) -> float:
    """What makes weights average at least one. Smaller ones are shares, and cannot count rows."""
    return n_rows / total if 0 < total < (1 - 1e-9) * n_rows else 1.0


def as_counts(sample_weight: Any, n_rows: int) -> np.ndarray:
    """The weights of a fit."""
    weights = as_weights(sample_weight, n_rows)
    if sample_weight is None:
        return weights
    total = float(weights.sum())
    return read_only(floored(weights, total) * count_scale(total, int(np.count_nonzero(weights))))


def as_labels(y: Any) -> np.ndarray:
    """Dense labels as an array, without NumPy's ways of turning a missing one into a class."""
    refuse_masked(y, "y")
    try:
        labels = np.asarray(y)
    except ValueError as error:
        raise ValueError(
            "y is ragged. Turn lists of labels into a matrix with MultiLabelBinarizer."
        ) from error
    is_list_of_text = labels.dtype.kind == "U" and isinstance(y, list | tuple)
    if is_list_of_text and any(isinstance(each, float) and np.isnan(each) for each in y):
        raise ValueError("y contains NaN. Drop the rows that have no label.")
    return labels


def number_groups(groups: Any, n_rows: int) -> Numbered | None:
    """The groups' names, and each row's position among them."""
    if groups is None:
        return None
    refuse_masked(groups, "groups")
    column = groups if hasattr(groups, "factorize") else np.asarray(groups)
    if column.shape != (n_rows,):
        raise ValueError(f"groups has shape {column.shape}; give one a row, ({n_rows},).")
    if numbered := number_text(column):
        return numbered
    names = np.asarray(column)
    if _are_numbered(names):
        return Numbered(np.arange(int(names.max()) + 1), names.astype(np.intp))
    try:
        if (names == names).all():
            return Numbered(*np.unique(names, return_inverse=True))
    except TypeError:
        pass
    raise ValueError(
        "groups mixes types or has missing values. Give each row a string or a number."
    )


def _are_numbered(names: np.ndarray) -> bool:
    """Whether they are the numbers from zero without a gap, and so need no sorting."""
    if names.dtype.kind != "i" or not len(names):
        return False
    return bool(names.min() == 0 and names.max() < len(names) and np.bincount(names).all())


def as_groups(groups: Any, n_rows: int) -> np.ndarray | None:
    """The groups numbered from zero, one a row."""
    numbered = number_groups(groups, n_rows)
    return None if numbered is None else numbered.positions


def check_number(
    name: str, value: Any, low: float, high: float = np.inf, ends: str = "[)", whole: bool = False
) -> None:
    """Require a number between `low` and `high`; `ends` says which of them are allowed."""
    kind = (int, Integral) if whole else (float, int, Real)
    is_valid = isinstance(value, kind) and not isinstance(value, bool)
    opening = ends[0]
    closing = ends[1]
    if is_valid:
        meets_low = low <= float(value) if opening == "[" else low < float(value)
        meets_high = value <= high if closing == "]" else value < high
        is_valid = meets_low and meets_high
    if not is_valid:
        noun = "an integer" if whole else "a number"
        raise ParameterError(
            f"{name} must be {noun} in {opening}{low}, {high}{closing}, "
            f"not {shorten(repr(value))}.",
            name.split()[0],
        )


def check_few(name: str, values: Any) -> Any:
    """Return the values of a parameter that is fitted once for each, unless they are too many."""
    count = operator.length_hint(values)
    if count > MAX_CANDIDATES:
        message = f"{name} has {count:,} values, and the limit is {MAX_CANDIDATES:,}. Give fewer."
        raise ParameterError(message, name)
    return values


def check_flag(name: str, value: Any) -> None:
    """Refuse what is not a boolean: the string "False" would count as true."""
    if not isinstance(value, bool | np.bool_):
        raise ParameterError(f"{name} must be True or False, not {value!r}.", name)


def as_seed(random_state: Any) -> int:
    """One integer from any `random_state` that scikit-learn or NumPy accepts."""
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31))
    if random_state is None or isinstance(random_state, np.random.Generator):
        return int(np.random.default_rng(random_state).integers(2**31))
    check_number("random_state", random_state, 0, 2**32, whole=True)
    return int(random_state)
