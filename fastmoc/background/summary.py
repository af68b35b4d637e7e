"""What a background holds, and how it is built and merged."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fastmoc.background.blocks import Source
from fastmoc.background.factors import Effort, Factors, find_factors
from fastmoc.background.moments import Moments
from fastmoc.background.precision import Precision, ProjectedSample
from fastmoc.background.sample import Sample, row_keys
from fastmoc.background.survey import Quota, survey_rows
from fastmoc.columns import Columns

DEFAULT_SAMPLE_SIZE = 4096
_CACHED_RIDGES = 4


@dataclass(frozen=True)
class Summary:
    """The mean and D + FF' of some rows, in the columns and the unit of `moments`."""

    moments: Moments
    diag: np.ndarray
    factors: Factors
    sample: Sample | None
    _cache: dict[Any, Any] = field(default_factory=dict, init=False, repr=False, compare=False)

    @classmethod
    def of(cls, moments: Moments, factors: Factors, rank: int, sample: Sample | None) -> "Summary":
        """Give D whatever variance F leaves, and F exactly `rank` columns. Uses up `factors`."""
        loadings, variance = factors.loadings, moments.variance
        slots = factors.loaded.selector
        explained, diag = np.einsum("ij,ij->i", loadings, loadings), variance.copy()
        diag[slots] -= explained
        # Factors from a sample can claim more variance than a column has.
        over = np.flatnonzero(diag[slots] < 0)
        loadings[over] *= np.sqrt(variance[slots][over] / explained[over])[:, None]
        missing = min(rank, moments.columns.width) - loadings.shape[1]
        loadings = np.pad(loadings, ((0, 0), (0, missing))) if missing else loadings
        return cls(moments, np.maximum(diag, 0.0), Factors(factors.loaded, loadings), sample)

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_cache": {}}

    def _remember(self, key: tuple[str, float], value: Any) -> Any:
        if len(self._cache) >= 2 * _CACHED_RIDGES:
            self._cache.clear()
        self._cache[key] = value
        return value

    def precision(self, ridge: float) -> Precision:
        key = ("precision", ridge)
        return self._cache.get(key) or self._remember(
            key, Precision.of(self.moments, self.diag, self.factors, ridge)
        )

    def projected_sample(self, sample: Sample, precision: Precision) -> ProjectedSample:
        key = ("sample", precision.ridge)
        factors, projected = self._cache.get(key, (None, None))
        # A loaded model brings a precision of its own, which need not be the one built here.
        if factors is not precision.factors:
            projected = ProjectedSample.of(self.moments.columns.select(sample.rows), precision)
            self._remember(key, (precision.factors, projected))
        return projected

    def merge(self, other: "Summary") -> "Summary":
        """Truncate [√p F₁, √q F₂, √(pq) (m₁ - m₂)], for weight shares p and q."""
        moments = self.moments.merge(other.moments).trimmed()
        columns, unit = moments.columns, moments.unit
        p, q = (part.moments.total / moments.total for part in (self, other))
        first, second = (part.moments.over(columns, unit).mean for part in (self, other))
        stacked = np.column_stack(
            [
                np.sqrt(p) * self._loadings_over(columns, unit),
                np.sqrt(q) * other._loadings_over(columns, unit),
                np.sqrt(p * q) * (first - second),
            ]
        )
        rank = max(part.factors.loadings.shape[1] for part in (self, other))
        rotation = np.linalg.eigh(stacked.T @ stacked)[1][:, ::-1]
        factors = Factors(Columns(len(columns)), stacked @ rotation[:, :rank])
        return Summary.of(moments, factors, rank, _merge_samples(self.sample, other.sample))

    def _loadings_over(self, columns: Columns, unit: float) -> np.ndarray:
        loadings = self.factors.loaded.expand(self.factors.loadings)
        ratio = self.moments.unit / unit if loadings.any() else 1.0
        return self.moments.columns.expand(loadings, columns) * ratio


def _merge_samples(first: Sample | None, second: Sample | None) -> Sample | None:
    """Each side gives rows in proportion to its weight. One side alone would mislead."""
    if first is None or second is None:
        return None
    size = max(len(first.rows), len(second.rows), DEFAULT_SAMPLE_SIZE)
    if len(first.rows) + len(second.rows) <= size:
        return first.joined(second)
    total = first.weights.sum() + second.weights.sum()

    def share_of(sample: Sample) -> Sample:
        weight = sample.weights.sum()
        count = min(max(round(size * weight / total), 1), size - 1)
        return sample.thinned(row_keys(0, len(sample.rows), seed=count), count, weight)

    return share_of(first).joined(share_of(second))


def summarise(
    source: Source,
    rank: int,
    seed: int,
    sample_size: int = DEFAULT_SAMPLE_SIZE,
    *,
    trust_pilot: bool = False,
) -> Summary:
    """Read the source once for its moments, and a few times more unless the pilot is trusted."""
    effort = Effort(trust_pilot=trust_pilot)
    survey = survey_rows(source, Quota(effort.pilot_entries, sample_size), seed)
    factors = find_factors(source, survey, rank, effort, seed)
    total = survey.moments.total
    sample = survey.sample.thinned(survey.keys, sample_size, total) if sample_size else None
    return Summary.of(survey.moments, factors, rank, sample)
