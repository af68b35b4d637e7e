"""The checks that both evidence estimators make at the door."""

from numbers import Real
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils.validation import validate_data

from fastmoc.checks import canonical_csr, refuse_dask


def check_rows(estimator: BaseEstimator, X: Any, y: Any = "no_validation", *, reset: bool) -> Any:
    """X as finite float64 rows, dense or canonical CSR, and y beside it if one is given."""
    refuse_dask(X)
    if sparse.issparse(X):
        X = canonical_csr(X)
    return validate_data(estimator, X, y, accept_sparse="csr", dtype=np.float64, reset=reset)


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
