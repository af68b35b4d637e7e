"""What the two evidence estimators share: their checks of input, and the scaling of columns."""

from numbers import Real
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import validate_data

from fastmoc.checks import as_rows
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

    @property
    def shift_(self) -> np.ndarray:
        """What is subtracted from each column. It is built on demand, as X may be very wide."""
        return self.scaling_.to_dense()[0]

    @shift_.setter
    def shift_(self, shift: np.ndarray) -> None:
        self.scaling_ = ColumnScaling.from_dense(shift, np.ones(len(shift)))

    def _check_rows(self, X: Any, *, reset: bool) -> Array:
        """X as finite float64 rows, dense or CSR with sorted indices."""
        rows = as_rows(X)
        # scikit-learn keeps and compares the columns' names and number.
        validate_data(self, as_table(X), reset=reset, skip_check_array=True)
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


def check_flag(name: str, value: Any) -> None:
    """Refuse what is not a boolean: the string "False" would count as true."""
    if not isinstance(value, bool | np.bool_):
        raise ParameterError(f"{name} must be True or False; got {value!r}.", name)
