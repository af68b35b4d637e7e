"""`Background`, the public face of a summary."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from fastmoc.background.blocks import Source, StreamSource, as_source, checked_blocks
from fastmoc.background.factors import Factors
from fastmoc.background.moments import Moments
from fastmoc.background.summary import DEFAULT_SAMPLE_SIZE, Summary, summarise
from fastmoc.checks import as_seed, check_number, column_names
from fastmoc.columns import Columns
from fastmoc.parallel import count_threads
from fastmoc.rows import read_only


class Background:
    """A summary of many rows: their mean, and their covariance as ``diag + factors @ factors.T``.

    It is immutable, so `clone` shares it between estimators, folds and threads. Most are built
    by `from_data`; the constructor is for moments that come from elsewhere.

    Parameters
    ----------
    mean, diag : array of shape (n_features,)
    factors : array of shape (n_features, rank)
    n_samples : float
        The total weight of the rows. The ridge shrinks as it grows.
    feature_names : sequence of str, optional
    index_base : {0, 1}, optional
        The number of the first feature in the svmlight files that the rows came from.
    """

    _summary: Summary
    _feature_names: np.ndarray | None
    _index_base: int | None

    def __init__(
        self,
        mean: ArrayLike,
        diag: ArrayLike,
        factors: ArrayLike,
        n_samples: float,
        *,
        feature_names: Sequence[str] | None = None,
        index_base: int | None = None,
    ) -> None:
        m, D, F = (np.array(part, np.float64, order="C") for part in (mean, diag, factors))
        if not (m.ndim == 1 and m.size and D.shape == m.shape and F.shape[:-1] == m.shape):
            raise ValueError(
                "mean, diag and factors must have shapes (d,), (d,) and (d, rank), not "
                f"{m.shape}, {D.shape} and {F.shape}."
            )
        variance = D + np.einsum("ij,ij->i", F, F)
        if not (np.isfinite(m).all() and np.isfinite(variance).all() and (D >= 0).all()):
            raise ValueError("mean, diag and factors must be finite, and diag not negative.")
        check_number("n_samples", n_samples, 0, ends="()")
        moments = Moments(Columns(len(m)), float(n_samples), m, variance)
        summary = Summary(moments, D, Factors(Columns(len(m)), F), None)
        self._hold(summary, feature_names, index_base)

    def _hold(self, summary: Summary, feature_names: Any, index_base: int | None) -> None:
        width = summary.moments.columns.width
        names = None if feature_names is None else np.array(feature_names, dtype=object)
        if names is not None and names.shape != (width,):
            raise ValueError(
                f"Give one feature name for each of {width} columns, not {names.size}."
            )
        if index_base not in (None, 0, 1):
            raise ValueError(f"index_base must be 0, 1 or None, not {index_base!r}.")
        self.__dict__.update(_summary=summary, _feature_names=names, _index_base=index_base)

    @classmethod
    def _of(
        cls, summary: Summary, feature_names: Any = None, index_base: int | None = None
    ) -> Self:
        background = cls.__new__(cls)
        background._hold(summary, feature_names, index_base)
        return background

    @staticmethod
    def _summarise(source: Source, rank: int, sample_size: int, random_state: Any) -> Summary:
        check_number("rank", rank, 0, whole=True)
        check_number("sample_size", sample_size, 0, whole=True)
        return summarise(source, rank, as_seed(random_state), sample_size)

    @classmethod
    def from_data(
        cls,
        X: Any,
        rank: int = 16,
        *,
        sample_weight: ArrayLike | None = None,
        sample_size: int = DEFAULT_SAMPLE_SIZE,
        feature_names: Sequence[str] | None = None,
        index_base: int | None = None,
        n_jobs: int | None = None,
        random_state: Any = 0,
    ) -> Self:
        """Summarise the rows of a matrix.

        Parameters
        ----------
        X : sparse matrix, array, data frame or Dask array of shape (n_samples, n_features)
        rank : int
            The number of factors.
        sample_weight : array of shape (n_samples,), optional
            Counts: a weight of 3 is the row three times.
        sample_size : int
            How many raw rows to keep, for thresholds and probabilities. 0 keeps none.
        feature_names : sequence of str, optional
            By default a data frame's columns. Data with other names is then refused.
        index_base : {0, 1}, optional
        n_jobs : int, optional
            Threads. The result does not depend on it.
        random_state : int, generator or None
        """
        source = as_source(X, sample_weight, count_threads(n_jobs))
        names = column_names(X) if feature_names is None else feature_names
        return cls._of(cls._summarise(source, rank, sample_size, random_state), names, index_base)

    @classmethod
    def from_blocks(
        cls,
        blocks: Iterable[Any] | Callable[[], Iterable[Any]],
        rank: int = 16,
        *,
        sample_weight: ArrayLike | None = None,
        sample_size: int = DEFAULT_SAMPLE_SIZE,
        feature_names: Sequence[str] | None = None,
        index_base: int | None = None,
        n_jobs: int | None = None,
        random_state: Any = 0,
    ) -> Self:
        """Summarise rows that need never be in memory together.

        `blocks` is a sequence of matrices, or a function that returns them afresh for each of
        the two to five passes. The other parameters, and the result, are those of `from_data` on
        the stacked blocks.
        """
        if isinstance(blocks, Iterator) or hasattr(blocks, "shape"):
            raise ValueError(
                "blocks are read several times: pass a list of matrices, or a function that "
                "returns a new iterator of them. For one matrix, use Background.from_data."
            )
        weights = None if sample_weight is None else np.atleast_1d(sample_weight)
        source = StreamSource(
            lambda: checked_blocks(blocks() if callable(blocks) else blocks, weights),
            count_threads(n_jobs),
        )
        summary = cls._summarise(source, rank, sample_size, random_state)
        return cls._of(summary, feature_names, index_base)

    def merge(self, other: "Background") -> "Background":
        """The background of both sets of rows.

        Means and variances are exact. The factors are truncated to the larger rank, so they
        depend a little on the order of merging. There is a sample if both sides have one.
        """
        if not isinstance(other, Background):
            raise TypeError(f"merge takes a Background, not {type(other).__name__}.")
        self._check_fits(
            "The other background", other.n_features, other.feature_names, other.index_base
        )
        names = other.feature_names if self.feature_names is None else self.feature_names
        base = other.index_base if self.index_base is None else self.index_base
        return self._of(self._summary.merge(other._summary), names, base)

    def without_sample(self) -> "Background":
        """This background with no raw rows, for sharing."""
        return self._of(replace(self._summary, sample=None), self.feature_names, self.index_base)

    def _check_fits(
        self, name: str, width: int, feature_names: Any = None, index_base: int | None = None
    ) -> None:
        remedy = "Make both with the same vectoriser, or build a new background."
        if width != self.n_features:
            raise ValueError(
                f"{name} has {width} features, but the background has {self.n_features}. {remedy}"
            )
        if feature_names is not None and self.feature_names is not None:
            for j in np.flatnonzero(self.feature_names != feature_names)[:1]:
                raise ValueError(
                    f"{name} has other feature names than the background: column {j} is "
                    f"{feature_names[j]!r}, not {self.feature_names[j]!r}. {remedy}"
                )
        if None not in (index_base, self.index_base) and index_base != self.index_base:
            raise ValueError(
                f"{name} has index base {index_base}, but the background has {self.index_base}. "
                "Read all files with the same zero_based."
            )

    def _expanded(self, values: np.ndarray, power: int) -> np.ndarray:
        moments = self._summary.moments
        for _ in range(power if moments.unit != 1.0 else 0):
            values = values * moments.unit
        return read_only(moments.columns.expand(values))

    @property
    def mean(self) -> np.ndarray:
        return self._expanded(self._summary.moments.mean, 1)

    @property
    def variance(self) -> np.ndarray:
        """Each column's exact variance, with `n_samples` as the divisor."""
        return self._expanded(self._summary.moments.variance, 2)

    @property
    def diag(self) -> np.ndarray:
        return self._expanded(self._summary.diag, 2)

    @property
    def factors(self) -> np.ndarray:
        factors = self._summary.factors
        return self._expanded(factors.loaded.expand(factors.loadings), 1)

    @property
    def n_samples(self) -> float:
        return self._summary.moments.total

    @property
    def n_features(self) -> int:
        return self._summary.moments.columns.width

    @property
    def rank(self) -> int:
        return self._summary.factors.loadings.shape[1]

    @property
    def sample(self) -> sparse.csr_array | None:
        """A copy of the raw rows that this background holds, if any."""
        sample = self._summary.sample
        return None if sample is None else sample.rows.to_scipy().copy()

    @property
    def feature_names(self) -> np.ndarray | None:
        return None if self._feature_names is None else read_only(self._feature_names)

    @property
    def index_base(self) -> int | None:
        return self._index_base

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"A Background is immutable: build a new one to change {name}.")

    def __sklearn_clone__(self) -> Self:
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def __repr__(self) -> str:
        return (
            f"<Background of {self.n_samples:,.0f} rows x {self.n_features:,} features, "
            f"rank {self.rank}>"
        )
