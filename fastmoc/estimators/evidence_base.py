"""What the two evidence estimators share: their checks of input, and the scaling of columns."""

from numbers import Real
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import validate_data

from fastmoc.checks import canonical_csr, refuse_dask
from fastmoc.evidence.rbf import ColumnScaling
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

    def _check_rows(self, X: Any, y: Any = "no_validation", *, reset: bool) -> Any:
        """X as finite float64 rows, dense or canonical CSR, and y beside it if one is given."""
        refuse_dask(X)
        if sparse.issparse(X):
            X = canonical_csr(X)
        return validate_data(self, X, y, accept_sparse="csr", dtype=np.float64, reset=reset)


def check_candidates(name: str, value: Any, below: float = np.inf) -> np.ndarray | None:
    """The increasing candidates that a parameter lists, or None if it is "auto"."""
    if isinstance(value, str) and value == "auto":
        return None
    values = np.ravel(np.asarray(value, dtype=object))
    if not (len(values) and all(isinstance(v, Real) and 0 < float(v) < below for v in values)):
        raise ValueError(
            f'{name} must be "auto", a number in (0, {below:g}) or a list of such; got {value!r}.'
        )
    return np.unique(values.astype(np.float64))


def check_flag(name: str, value: Any) -> None:
    """Refuse what is not a boolean: the string "False" would count as true."""
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False; got {value!r}.")
