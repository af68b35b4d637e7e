"""What the two evidence estimators share: their checks of input, and the scaling of columns."""

from numbers import Real
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from fastmoc.checks import as_rows
from fastmoc.compiled import read_only
from fastmoc.errors import ParameterError
from fastmoc.evidence.rbf import Array, ColumnScaling
from fastmoc.frames import as_table
from fastmoc.matrix import DenseRows
from fastmoc.pickling import Picklable


class EvidenceEstimator(Picklable, BaseEstimator):
    """An RBF SVM on the rows as `scaling_` maps them."""

    scaling_: ColumnScaling

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __dir__(self) -> list[str]:
        # scikit-learn's `dir` and HTML repr read every attribute, and these two follow the width.
        return [name for name in object.__dir__(self) if name not in ("shift_", "scale_")]

    @property
    def shift_(self) -> np.ndarray:
        """What is subtracted from each column. It is built on demand, as X may be very wide."""
        return read_only(self.scaling_.to_dense()[0])

    @shift_.setter
    def shift_(self, shift: np.ndarray) -> None:
        self.scaling_ = ColumnScaling.from_dense(shift, np.ones(len(shift)))

    def _keep_columns(self, X: Any) -> None:
        """Note the number and names of the columns. A fit does so last, in case it fails."""
        validate_data(self, as_table(X), skip_check_array=True)

    def _rows_to_score(self, X: Any) -> Array:
        check_is_fitted(self)
        rows = as_matrix(X)
        validate_data(self, as_table(X), reset=False, skip_check_array=True)
        return rows


def as_matrix(X: Any) -> Array:
    """X as finite float64 rows, dense or CSR with sorted indices."""
    rows = as_rows(X)
    if isinstance(rows, DenseRows):
        return rows.to_matrix()
    return rows.to_scipy().astype(np.float64, copy=False).sorted_indices()


def check_candidates(name: str, value: Any, below: float = np.inf) -> np.ndarray | None:
    """The increasing candidates that a parameter lists, or None if it is "auto"."""
    if isinstance(value, str) and value == "auto":
        return None
    values = np.ravel(np.asarray(value, dtype=object))
    if not (len(values) and all(isinstance(v, Real) and 0 < float(v) < below for v in values)):
        raise ParameterError(
            f'{name} must be "auto", a number in (0, {below:g}) or a list of such; got {value!r}.',
            name,
        )
    return np.unique(values.astype(np.float64))
