"""Data frames of pandas, Polars and Arrow: their names, their numbers, and the column at fault.

Narwhals is imported only once a frame is seen, since the command never needs it.
"""

from typing import Any

import numpy as np
from scipy import sparse

from fastmoc.errors import name_some


def is_frame(X: Any) -> bool:
    # Asking the class spares a lazy frame from working out its columns.
    return hasattr(type(X), "columns")


def _is_pandas(X: Any) -> bool:
    """Narwhals refuses pandas' repeated names, and does not see that a frame is sparse."""
    return hasattr(X, "iloc")


def as_table(X: Any, name: str = "X") -> Any:
    """X itself, but a table for a batch of Arrow records, which few libraries take for a frame."""
    return _wrapped(X, name).to_native() if is_frame(X) and not _is_pandas(X) else X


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
    names = list(X.columns if _is_pandas(X) else _wrapped(X, "X").columns)
    return np.array(names, dtype=object) if all(isinstance(each, str) for each in names) else None


def check_names(name: str, names: Any, other: str, expected: Any) -> None:
    """Refuse names that differ from as many expected ones. Where either is None, all is well."""
    if names is None or expected is None:
        return
    for j in np.flatnonzero(np.asarray(names, object) != expected)[:1]:
        raise ValueError(
            f"{name} has other feature names than {other}: column {j} is {names[j]!r}, not "
            f"{expected[j]!r}. Give both the same columns, in the same order."
        )


def _not_numbers(name: str, columns: list[Any]) -> ValueError:
    return ValueError(
        f"{name} has text or other values that are not real numbers in column "
        f"{name_some(columns)}. Drop such columns, or encode them, as with OneHotEncoder or "
        "TfidfVectorizer in a ColumnTransformer."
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
    faulty = [j for j, dtype in enumerate(dtypes) if dtype.kind in "cmM"] or [
        j for j, dtype in enumerate(dtypes) if dtype.kind not in "biuf"
        and not _holds_numbers(X.iloc[:, j])
    ]  # fmt: skip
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
    if _is_pandas(X):
        return _pandas_values(X, name)
    import narwhals.stable.v2 as nw

    frame = _wrapped(X, name)
    schema = frame.schema.items()
    faulty = [column for column, dtype in schema if not (dtype.is_numeric() or dtype == nw.Boolean)]
    if faulty:
        raise _not_numbers(name, faulty)
    return frame.to_numpy() if frame.columns else np.empty(frame.shape)


def name_columns(X: Any, numbers: np.ndarray) -> str:
    """Those columns of a frame or a matrix, for a message."""
    names = column_names(X)
    return name_some(numbers if names is None else names[numbers])
