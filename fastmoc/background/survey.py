"""The first pass over the rows: their moments, and a sample of them."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from fastmoc.background.blocks import Block, Source
from fastmoc.background.moments import Moments, block_moments
from fastmoc.background.sample import Sample, is_drawn, row_keys

_PILOT_ROWS = 4096


@dataclass(frozen=True)
class Quota:
    """The sample has this many entries or this many rows, whichever is more."""

    entries: int
    rows: int = 0

    def rate(self, n_rows: int, nnz: int) -> float:
        return max(self.entries / max(nnz, 1), max(self.rows, _PILOT_ROWS) / max(n_rows, 1))


@dataclass(frozen=True)
class Survey:
    """`n_rows` counts the rows with weight. `keys` are those of the sample's rows."""

    moments: Moments
    n_rows: int
    nnz: int
    sample: Sample
    keys: np.ndarray

    def pilot(self, entries: int) -> Sample:
        """The rows from which the factors start, however many more were asked for."""
        rate = Quota(entries).rate(self.n_rows, self.nnz)
        return self.sample.take(np.flatnonzero(is_drawn(self.keys, rate)))


def _survey_block(block: Block, size: tuple[int, int] | None, quota: Quota, seed: int) -> Survey:
    counted = block.weights > 0
    n_rows, keys = int(np.count_nonzero(counted)), row_keys(block.start, len(counted), seed)
    rate = quota.rate(*(size or (n_rows, block.rows.nnz)))
    drawn = np.flatnonzero(is_drawn(keys, rate) & counted)
    sample = Sample(block.rows.take(drawn), block.weights[drawn])
    moments = block_moments(block.rows, block.weights)
    return Survey(moments, n_rows, block.rows.nnz, sample, keys[drawn])


def _merge_surveys(first: Survey, second: Survey, quota: Quota) -> Survey:
    n_rows, nnz = first.n_rows + second.n_rows, first.nnz + second.nnz
    keys = np.concatenate([first.keys, second.keys])
    drawn = np.flatnonzero(is_drawn(keys, quota.rate(n_rows, nnz)))
    sample = first.sample.joined(second.sample).take(drawn)
    return Survey(first.moments.merge(second.moments), n_rows, nnz, sample, keys[drawn])


def survey_rows(source: Source, quota: Quota, seed: int) -> Survey:
    """Read the source once."""
    survey = source.fold(
        partial(_survey_block, size=source.size, quota=quota, seed=seed),
        partial(_merge_surveys, quota=quota),
    )
    if survey.moments.total == 0.0:
        raise ValueError("All sample weights are zero. Give at least one row a positive weight.")
    return replace(survey, moments=survey.moments.trimmed())
