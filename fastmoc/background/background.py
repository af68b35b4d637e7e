"""`Background`: what is kept of many rows, and how it is built and merged."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from fastmoc.background.factors import Factors, SvdOptions, check_rank, find_capped_factors
from fastmoc.background.moments import (
    DEFAULT_SAMPLE_SIZE,
    Moments,
    SampleSize,
    first_pass,
    merge_samples,
)
from fastmoc.background.whitener import Whitener
from fastmoc.compiled import read_only
from fastmoc.data.blocks import Source
from fastmoc.data.checks import as_seed, check_names, check_number, count_scale
from fastmoc.data.columns import Columns
from fastmoc.data.errors import ParameterError
from fastmoc.data.matrix import WeightedRows
from fastmoc.data.sources import StreamSource, as_source, checked_blocks
from fastmoc.data.threads import count_threads
from fastmoc.records.fields import (
    POSITIVE,
    Choice,
    Field,
    Floats,
    Integer,
    Names,
    Number,
    Parts,
    Subset,
    Table,
    Weighted,
    Width,
)
from fastmoc.records.pickling import Picklable

DEFAULT_RANK = 16
# In text, factors take longer than the rest of a fit of `RareSVC`, and add no precision. Text is
# data with more columns than this, of which a row has under that share.
_MANY_COLUMNS = 256
_SPARSE = 0.1
_CACHE_SIZE = 8
# The rest of the package uses these. They are not public, so `dir` leaves them out.
_INTERNAL = {
    "moments",
    "residual",
    "low_rank",
    "sampled",
    "is_sample_left_out",
    "with_sample_left_out",
    "n_rows",
    "counting_rows",
    "with_total",
    "from_parts",
    "replace",
    "check_matches",
    "whitener",
    "cached",
    "effective_dimension",
}


def _background(width: int, moments: Parts, low_rank: Parts, **rest: Any) -> "Background":
    return Background.from_parts(moments=Moments(**moments), low_rank=Factors(**low_rank), **rest)


BACKGROUND_FIELDS = Table(
    _background,
    [
        Field("n_features", "width", Width(), get=lambda state: state["moments"].columns.width),
        Field("n_samples", "moments.total", Number(POSITIVE)),
        Field("n_rows", "n_rows", Integer(0), optional=True),
        Field("feature_names", "feature_names", Names("features"), optional=True),
        Field("index_base", "index_base", Choice(0, 1), optional=True),
        Field("columns", "moments.columns", Subset("features", "slots")),
        Field("unit", "moments.unit", Number(POSITIVE)),
        Field("mean", "moments.mean", Floats("slots")),
        Field("variance", "moments.variance", Floats("slots", low=0.0)),
        Field("diag", "residual", Floats("slots", low=0.0)),
        Field("factor_slots", "low_rank.loaded", Subset("slots", "rows")),
        Field("factors", "low_rank.loadings", Floats("rows", None)),
        Field("sample", "sampled", Weighted("features"), optional=True),
        Field("sample_left_out", "is_sample_left_out", Choice(False, True), optional=True),
    ],
)


class Background(Picklable):
    """A summary of many rows: their mean, and their covariance as ``diag + factors @ factors.T``.

    It is immutable, so `clone` shares it between estimators, folds and threads. Most are built
    by `from_data`; the constructor is for moments that come from elsewhere.

    Parameters
    ----------
    mean : array of shape (n_features,)
        The mean of the rows.
    diag : array of shape (n_features,)
        The variance of each column that the factors leave unexplained.
    factors : array of shape (n_features, rank)
        The low-rank part of the covariance.
    n_samples : float
        The total weight of the rows. The ridge shrinks as it grows.
    feature_names : sequence of str, default=None
        A name for each column. Data with other names is then refused.
    index_base : {0, 1}, default=None
        The number of the first feature in the svmlight files that the rows came from.

    Examples
    --------
    >>> from fastmoc import Background, datasets
    >>> X, y = datasets.make_corpus(2000, 500, prior=0.05)
    >>> Background.from_data(X, rank=4)
    <Background of 2,000 rows x 500 features, rank 4>
    """

    # These are over the slots of `moments`, and in its unit. The properties expand them.
    moments: Moments
    residual: np.ndarray
    low_rank: Factors
    sampled: WeightedRows | None
    is_sample_left_out: bool
    n_rows: int  # Those with weight, or 0 if that is not known.

    feature_names: np.ndarray | None
    index_base: int | None
    _cache: dict[Any, Any]
    _fields = Table(lambda **parts: vars(_background(**parts)), BACKGROUND_FIELDS.fields)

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
        m = np.array(mean, np.float64, order="C")
        D = np.array(diag, np.float64, order="C")
        F = np.array(factors, np.float64, order="C")
        if not (m.ndim == 1 and m.size and D.shape == m.shape and F.shape[:-1] == m.shape):
            raise ValueError(
                "mean, diag and factors must have shapes (d,), (d,) and (d, rank), not "
                f"{m.shape}, {D.shape} and {F.shape}."
            )
        variance = D + np.einsum("ij,ij->i", F, F)
        if not (np.isfinite(m).all() and np.isfinite(variance).all() and (D >= 0).all()):
            raise ValueError("mean, diag and factors must be finite, and diag not negative.")
        check_number("n_samples", n_samples, 0, ends="()")
        columns = Columns(len(m))
        moments = Moments(columns, float(n_samples), m, variance)
        whole = self.from_parts(moments, D, Factors(columns, F), None, feature_names, index_base)
        vars(self).update(vars(whole))

    @classmethod
    def from_parts(
        cls,
        moments: Moments,
        residual: np.ndarray,
        low_rank: Factors,
        sampled: WeightedRows | None,
        feature_names: Any = None,
        index_base: int | None = None,
        is_sample_left_out: bool | None = False,
        n_rows: int | None = 0,
    ) -> Self:
        """A background from parts that are already checked."""
        if feature_names is not None:
            feature_names = read_only(np.array(feature_names, dtype=object))
            if feature_names.shape != (moments.columns.width,):
                raise ValueError(
                    f"Give one feature name for each of {moments.columns.width} columns, "
                    f"not {feature_names.size}."
                )
        if index_base not in (None, 0, 1):
            raise ValueError(f"index_base must be 0, 1 or None, not {index_base!r}.")
        background = cls.__new__(cls)
        vars(background).update(
            moments=moments,
            residual=residual,
            low_rank=low_rank,
            sampled=sampled,
            is_sample_left_out=bool(is_sample_left_out),
            n_rows=0 if n_rows is None else n_rows,
            feature_names=feature_names,
            index_base=index_base,
            _cache={},
        )
        return background

    def replace(self, **parts: Any) -> Self:
        """A copy with other values for some of `from_parts`' parts."""
        present = {name: value for name, value in vars(self).items() if name != "_cache"}
        return self.from_parts(**present | parts)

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
            The rows.
        rank : int, default=16
            The number of factors.
        sample_weight : array of shape (n_samples,), default=None
            Counts: a weight of 3 is the row three times.
        sample_size : int, default=4096
            The most raw rows to keep, for thresholds and probabilities. They are drawn in
            proportion to their weight, unless the weights are nearly equal. 0 keeps none.
        feature_names : sequence of str, default=None
            By default a data frame's columns. Data with other names is then refused.
        index_base : {0, 1}, default=None
            The number of the first feature in the svmlight files that the rows came from.
        n_jobs : int, default=None
            The number of threads. The result does not depend on it.
        random_state : int, generator or None, default=0
            Seeds the sample and the search for factors.

        Returns
        -------
        Background
            The summary of X.

        Examples
        --------
        >>> from fastmoc import Background
        >>> Background.from_data([[0.0, 1.0], [4.0, 1.0]], sample_weight=[3, 1]).mean
        array([1., 1.])
        """
        check_number("rank", rank, 0, whole=True)
        check_number("sample_size", sample_size, 0, whole=True)
        source = as_source(X, sample_weight, n_threads=count_threads(n_jobs))
        found = summarise(source, rank, as_seed(random_state), sample_size, SvdOptions())
        return cls.from_parts(
            moments=found.moments,
            residual=found.residual,
            low_rank=found.low_rank,
            sampled=found.sampled,
            feature_names=found.feature_names if feature_names is None else feature_names,
            index_base=found.index_base if index_base is None else index_base,
            n_rows=found.n_rows,
        )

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

        Parameters
        ----------
        blocks : sequence of matrices or data frames, or callable
            The rows in order. A function must return them afresh for each of two to five passes.
        rank : int, default=16
            The number of factors.
        sample_weight : array of shape (n_samples,), default=None
            A count for each row of all the blocks.
        sample_size : int, default=4096
            The most raw rows to keep, for thresholds and probabilities. They are drawn in
            proportion to their weight, unless the weights are nearly equal. 0 keeps none.
        feature_names : sequence of str, default=None
            By default the columns of data frames. Data with other names is then refused.
        index_base : {0, 1}, default=None
            The number of the first feature in the svmlight files that the rows came from.
        n_jobs : int, default=None
            The number of threads. The result does not depend on it.
        random_state : int, generator or None, default=0
            Seeds the sample and the search for factors.

        Returns
        -------
        Background
            What `from_data` gives for the stacked blocks.

        Examples
        --------
        >>> from fastmoc import Background, datasets
        >>> X, y = datasets.make_corpus(2000, 500, prior=0.05)
        >>> Background.from_blocks([X[:1200], X[1200:]], rank=4)
        <Background of 2,000 rows x 500 features, rank 4>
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
        return cls.from_data(
            source,
            rank,
            sample_size=sample_size,
            feature_names=feature_names,
            index_base=index_base,
            random_state=random_state,
        )

    def merge(self, other: "Background") -> Self:
        """Combine this background with that of other rows.

        Means and variances are exact. The factors are truncated to the larger rank, so they
        depend a little on the order of merging. There is a sample if both sides have one.

        Parameters
        ----------
        other : Background
            A background with the same columns.

        Returns
        -------
        Background
            The background of both sets of rows.

        Examples
        --------
        >>> from fastmoc import Background
        >>> first, second = Background.from_data([[0.0], [2.0]]), Background.from_data([[4.0]])
        >>> first.merge(second).mean
        array([2.])
        """
        if not isinstance(other, Background):
            raise TypeError(f"merge takes a Background, not {type(other).__name__}.")
        self.check_matches(
            "The other background", other.n_features, other.feature_names, other.index_base
        )
        moments = self.moments.merge(other.moments).trimmed()
        columns = moments.columns
        unit = moments.unit

        # The merged low-rank part has each side's factors, and one for the step between the means.
        p = self.n_samples / moments.total
        q = other.n_samples / moments.total
        step = self.moments.over(columns, unit).mean - other.moments.over(columns, unit).mean
        stacked = np.column_stack(
            [
                np.sqrt(p) * self._loadings_over(columns, unit),
                np.sqrt(q) * other._loadings_over(columns, unit),
                np.sqrt(p * q) * step,
            ]
        )

        # Keep its leading directions, as judged with the variances capped.
        rank = max(self.rank, other.rank)
        capped = stacked / np.sqrt(np.reshape(moments.excess_variance, (-1, 1)))
        rotation = np.linalg.eigh(capped.T @ capped).eigenvectors[:, ::-1]
        factors = Factors(Columns(len(columns)), stacked @ rotation[:, :rank])
        residual, low_rank = _split_variance(moments, factors, rank)
        return self.from_parts(
            moments=moments,
            residual=residual,
            low_rank=low_rank,
            sampled=merge_samples(self.sampled, other.sampled),
            feature_names=other.feature_names if self.feature_names is None else self.feature_names,
            index_base=other.index_base if self.index_base is None else self.index_base,
            is_sample_left_out=self.is_sample_left_out or other.is_sample_left_out,
            n_rows=self.n_rows + other.n_rows,
        )

    def _loadings_over(self, columns: Columns, unit: float) -> np.ndarray:
        loadings = self.low_rank.loaded.expand(self.low_rank.loadings)
        ratio = self.moments.unit / unit if loadings.any() else 1.0
        return self.moments.columns.expand(loadings, columns) * ratio

    def without_sample(self) -> Self:
        """Drop the raw rows, for sharing.

        Returns
        -------
        Background
            A background with the same moments and no sample.
        """
        return self.replace(sampled=None, is_sample_left_out=False)

    def with_sample_left_out(self) -> Self:
        """As a stored model holds it by default. Models that share this one share the result."""
        if self.sampled is None:
            return self
        return self.cached("left out", partial(self.replace, sampled=None, is_sample_left_out=True))

    def counting_rows(self) -> Self:
        """This background, with weights that averaged below one scaled up to count its rows."""
        if count_scale(self.n_samples, self.n_rows) == 1:
            return self
        return self.cached("counting", partial(self.with_total, float(self.n_rows)))

    def with_total(self, total: float) -> Self:
        """This background, with all weights scaled so that they have that sum."""
        sample = self.sampled
        if sample is not None:
            scale = total / self.n_samples
            own = None if sample.own_weights is None else sample.own_weights * scale
            sample = WeightedRows(sample.rows, sample.weights * scale, own)
        return self.replace(moments=dataclasses.replace(self.moments, total=total), sampled=sample)

    def check_matches(
        self, name: str, width: int, feature_names: Any = None, index_base: int | None = None
    ) -> None:
        """Refuse data whose columns are not this background's."""
        remedy = "Make both with the same vectoriser, or build a new background."
        if width != self.n_features:
            raise ValueError(
                f"{name} has {width} features, but the background has {self.n_features}. {remedy}"
            )
        check_names(name, feature_names, "the background", self.feature_names)
        if None not in (index_base, self.index_base) and index_base != self.index_base:
            raise ParameterError(
                f"{name} has index base {index_base}, but the background has {self.index_base}. "
                "Read all files with the same zero_based.",
                "zero_based",
            )

    def cached(self, key: Any, make: Callable[[], Any]) -> Any:
        """What `make` gave when this key was last asked for, if that was recently."""
        value = self._cache.get(key)
        if value is None:
            if len(self._cache) >= _CACHE_SIZE:
                self._cache.clear()
            value = make()
            self._cache[key] = value
        return value

    def whitener(self, ridge: float) -> Whitener:
        """The inverse of the covariance plus that ridge."""
        make = partial(Whitener.of, self.moments, self.residual, self.low_rank, ridge)
        return self.cached(("whitener", ridge), make)

    def effective_dimension(self, whitener: Whitener) -> float:
        """trace(S⁻¹(D + FF')), which is the variance of the whitened background."""
        diagonal = self.residual * (whitener.scale[: len(self.residual)] * self.moments.unit) ** 2
        explained = np.square(whitener.factors @ whitener.inverse_root).sum(axis=1)
        return float(diagonal.sum() + (1 - diagonal[whitener.loaded]) @ explained)

    def _expanded(self, values: np.ndarray, power: int) -> np.ndarray:
        if self.moments.unit != 1.0:
            for _ in range(power):  # The unit's own square may be out of range.
                values = values * self.moments.unit
        return read_only(self.moments.columns.expand(values))

    @property
    def mean(self) -> np.ndarray:
        """Each column's mean."""
        return self._expanded(self.moments.mean, 1)

    @property
    def variance(self) -> np.ndarray:
        """Each column's exact variance, with `n_samples` as the divisor."""
        return self._expanded(self.moments.variance, 2)

    @property
    def diag(self) -> np.ndarray:
        """The variance of each column that the factors leave unexplained."""
        return self._expanded(self.residual, 2)

    @property
    def factors(self) -> np.ndarray:
        """The factors, of shape (n_features, rank)."""
        return self._expanded(self.low_rank.loaded.expand(self.low_rank.loadings), 1)

    @property
    def n_samples(self) -> float:
        """The total weight of the rows."""
        return self.moments.total

    @property
    def n_features(self) -> int:
        """The number of columns."""
        return self.moments.columns.width

    @property
    def rank(self) -> int:
        """The number of factors."""
        return self.low_rank.loadings.shape[1]

    @property
    def sample(self) -> sparse.csr_array | None:
        """A copy of the raw rows that this background holds, if any."""
        return None if self.sampled is None else self.sampled.rows.to_csr().to_scipy().copy()

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"A Background is immutable: build a new one to change {name}.")

    def __dir__(self) -> list[str]:
        return [name for name in super().__dir__() if name not in _INTERNAL]

    def __sklearn_clone__(self) -> Self:
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def __repr__(self) -> str:
        return (
            f"<Background of {self.n_samples:,.0f} rows x {self.n_features:,} features, "
            f"rank {self.rank}>"
        )


def summarise(
    source: Source, rank: int | None, seed: int, sample_size: int, options: SvdOptions
) -> Background:
    """Read the source once for its moments, and as often as `options` ask for its factors.

    A `rank` of None is the default, or no factors if the data is wide and sparse.
    """
    size = SampleSize(options.pilot_entries, sample_size)
    moments, draw = first_pass(source, size, seed)
    if rank is None:
        some = draw.rows(64).rows
        n_varying = np.count_nonzero(moments.variance > 0)
        is_sparse = np.count_nonzero(some.data) < _SPARSE * len(some) * n_varying
        rank = 0 if is_sparse and n_varying > _MANY_COLUMNS else DEFAULT_RANK
    check_rank("rank", rank, moments)
    factors = find_capped_factors(source, moments, draw, rank, options, seed)
    residual, low_rank = _split_variance(moments, factors, rank)
    return Background.from_parts(
        moments=moments,
        residual=residual,
        low_rank=low_rank,
        sampled=draw.sample(size) if sample_size else None,
        feature_names=source.feature_names,
        index_base=source.index_base,
        n_rows=draw.totals.n_rows,
    )


def _split_variance(moments: Moments, factors: Factors, rank: int) -> tuple[np.ndarray, Factors]:
    """Give D whatever variance F leaves, and F exactly `rank` columns. Overwrites `factors`."""
    loadings = factors.loadings
    variance = moments.variance
    slots = factors.loaded.selector
    explained = np.einsum("ij,ij->i", loadings, loadings)
    residual = variance.copy()
    residual[slots] -= explained
    # Factors from a sample can claim more variance than a column has.
    over = np.flatnonzero(residual[slots] < 0)
    loadings[over] *= np.sqrt(variance[slots][over] / explained[over])[:, None]
    missing = min(rank, moments.columns.width) - loadings.shape[1]
    if missing:
        loadings = np.pad(loadings, ((0, 0), (0, missing)))
    return np.maximum(residual, 0.0), Factors(factors.loaded, loadings)
