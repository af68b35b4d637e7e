"""Truncated SVD of centred data, without centring it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastmoc.background.factors import SvdOptions, check_rank, find_factors
from fastmoc.background.moments import SampleSize, first_pass
from fastmoc.data.checks import as_seed, check_number
from fastmoc.data.columns import Columns
from fastmoc.data.sources import as_source
from fastmoc.data.threads import count_threads
from fastmoc.records.fields import Field, Floats, Indices, Parts, Table, Width
from fastmoc.records.pickling import Picklable

_SVD = [
    Field("n_features", "used_columns.width", Width()),
    Field("columns", "used_columns.index", Indices("features"), optional=True),
    Field("singular_values", "singular_values", Floats("components")),
    Field("vectors", "used_vectors", Floats("slots", "components")),
    Field("mean", "used_mean", Floats("slots")),
]


def _svd(used_columns: Parts, **rest: Any) -> Parts:
    return {"used_columns": Columns(**used_columns), **rest}


@dataclass(frozen=True, repr=False, eq=False)
class CenteredSVD(Picklable):
    """The result of `centered_svd`. Wide data is expanded to all its columns only on request.

    Attributes
    ----------
    singular_values : array of shape (n_components,)
        The singular values, largest first.
    components : array of shape (n_components, n_features)
        Orthonormal rows, each with its largest entry positive.
    mean : array of shape (n_features,)
        The mean of the rows.
    used_columns, used_vectors, used_mean : private
        The components and the mean as they are stored, over the columns in use.

    Examples
    --------
    >>> from fastmoc import centered_svd
    >>> result = centered_svd([[0.0, 1.0], [2.0, 1.0]], 1)
    >>> result.mean
    array([1., 1.])
    """

    singular_values: np.ndarray
    used_columns: Columns
    used_vectors: np.ndarray
    used_mean: np.ndarray
    _fields = Table(_svd, _SVD)

    @cached_property
    def components(self) -> np.ndarray:
        return self.used_columns.expand(self.used_vectors).T

    @cached_property
    def mean(self) -> np.ndarray:
        return self.used_columns.expand(self.used_mean)

    def __repr__(self) -> str:
        return f"<CenteredSVD with singular values {self.singular_values}>"


def centered_svd(
    X: Any,
    n_components: int,
    *,
    sample_weight: ArrayLike | None = None,
    tol: float = 0.001,
    n_jobs: int | None = None,
    random_state: Any = 0,
) -> CenteredSVD:
    """The leading singular values and right vectors of ``X - mean``; sparse X stays sparse.

    The result is exact where X has few rows or columns, and randomized otherwise.

    Parameters
    ----------
    X : sparse matrix, array, data frame or Dask array of shape (n_samples, n_features)
        The rows.
    n_components : int
        The number of singular values and vectors.
    sample_weight : array of shape (n_samples,), default=None
        Counts: a weight of 3 is the row three times.
    tol : float, default=0.001
        Passes over X stop when one adds less than this share to a component's variance, on
        average, or after 100.
    n_jobs : int, default=None
        The number of threads. The result does not depend on it.
    random_state : int, generator or None, default=0
        Seeds the randomized search.

    Returns
    -------
    CenteredSVD
        The singular values, the components and the mean.

    Examples
    --------
    >>> from fastmoc import centered_svd, datasets
    >>> X, y = datasets.make_corpus(2000, 500, prior=0.05)
    >>> result = centered_svd(X, 3)
    >>> scores = X @ result.components.T - result.mean @ result.components.T
    >>> scores.shape
    (2000, 3)
    """
    check_number("n_components", n_components, 1, whole=True)
    check_number("tol", tol, 0, 1)
    source = as_source(X, sample_weight, n_threads=count_threads(n_jobs))
    seed = as_seed(random_state)
    options = SvdOptions(tol, max_passes=100, oversampling=8)
    moments, draw = first_pass(source, SampleSize(options.pilot_entries), seed)
    most = min(draw.totals.n_rows, moments.columns.width)
    if n_components > most:
        raise ValueError(
            f"n_components={n_components} exceeds X's rows or columns: ask for {most}."
        )
    check_rank("n_components", n_components, moments)
    factors = find_factors(source, moments, draw, n_components, options, seed)
    lengths = np.sqrt(np.einsum("ij,ij->j", factors.loadings, factors.loadings))
    vectors = factors.loaded.expand(factors.loadings / lengths)

    missing = n_components - len(lengths)
    if missing:
        # Data of lower rank: any directions orthogonal to the others have singular value zero.
        columns = moments.columns.including(np.arange(n_components, dtype=np.uint32))
        vectors = moments.columns.expand(vectors, columns)
        moments = moments.over(columns, moments.unit)
        vectors = np.linalg.qr(np.pad(vectors, ((0, 0), (0, missing)))).Q
        lengths = np.pad(lengths, (0, missing))

    # A vector's sign is arbitrary, so its largest entry is made positive.
    vectors *= np.where(vectors.max(axis=0) >= -vectors.min(axis=0), 1.0, -1.0)
    values = lengths * np.sqrt(moments.total) * moments.unit
    return CenteredSVD(values, moments.columns, vectors, moments.mean * moments.unit)
