"""Reduce labelled rows that are not in memory to what a fit needs.

That is their summary, every positive, and a bounded sample of the other rows, reweighted to
stand for them all when thresholds are set and hard negatives are sought.
"""

import warnings
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from operator import iadd
from typing import Any

import numpy as np
from scipy import sparse

from fastmoc.background.blocks import Block, Part, Source, stack_rows
from fastmoc.background.sample import is_drawn, row_keys
from fastmoc.background.summary import Summary, summarise
from fastmoc.checks import as_rows
from fastmoc.decision.profile import Profile
from fastmoc.rows import Rows
from fastmoc.training.targets import Targets, read_targets

# The sample of the rows without a label stops at whichever of these comes first.
SAMPLE_ROWS = 2**18
SAMPLE_ENTRIES = 2**23


@dataclass(frozen=True)
class Condensed:
    """The rows kept. Each that is not a positive stands for `thinning` rows of the source."""

    rows: Rows
    weights: np.ndarray
    targets: Targets
    summary: Summary | None
    thinning: float

    def coarsened(self, profiles: list[Profile]) -> list[Profile]:
        """Profiles that know their negatives to be a sample, which resolves fewer rates."""
        return [replace(p, negative_grain=p.negative_grain * self.thinning) for p in profiles]


def _holds_classes(y: Any) -> bool:
    return y is not None and (y.ndim == 1 or (y.shape[1] == 1 and not sparse.issparse(y)))


def _groups(block: Block) -> np.ndarray:
    """Each row's class. Under an indicator matrix, or none, whether it is a positive."""
    y = block.y
    if y is None:
        return np.ones(len(block.rows), bool)
    if _holds_classes(y):
        return (y.toarray() if sparse.issparse(y) else y).ravel()
    return np.diff((as_rows(y, "y").to_scipy() != 0).indptr) > 0


@dataclass(frozen=True)
class _Census:
    """The rows with weight, and their weight, in each group. `nnz` is that of all rows."""

    counts: Counter[Any]
    totals: Counter[Any]
    n_rows: int
    nnz: int
    is_labelled: bool
    has_classes: bool

    @classmethod
    def of(cls, block: Block) -> "_Census":
        groups, counted = _groups(block), block.weights > 0
        if groups.dtype.kind == "f" and not np.isfinite(groups).all():
            raise ValueError("y contains NaN or infinity. Drop the rows that have no label.")
        if groups.dtype.kind == "f" and (groups % 1).any():
            raise ValueError("Unknown label type: continuous. Classes are integers or strings.")
        try:
            names, codes = np.unique(groups[counted], return_inverse=True)
        except TypeError as error:
            raise ValueError(
                "y mixes types or has missing labels. Use strings or integers."
            ) from error
        counts, totals = (
            Counter(dict(zip(names.tolist(), np.bincount(codes, each).tolist(), strict=True)))
            for each in (None, block.weights[counted])
        )
        is_labelled, has_classes = block.y is not None, _holds_classes(block.y)
        return cls(counts, totals, len(groups), block.rows.nnz, is_labelled, has_classes)

    def merge(self, other: "_Census") -> "_Census":
        return _Census(
            self.counts + other.counts,
            self.totals + other.totals,
            self.n_rows + other.n_rows,
            self.nnz + other.nnz,
            self.is_labelled,
            self.has_classes,
        )


@dataclass(frozen=True)
class _Plan:
    """Rows of the group `common` are sampled at `rate`; with None, every row is a positive.

    `rare` is the class that the summary leaves out, where there are two.
    """

    common: Any
    rare: Any
    rate: float
    seed: int

    @classmethod
    def of(cls, census: _Census, pos_label: Any, has_background: bool, seed: int) -> "_Plan":
        if not census.counts:
            raise ValueError("All sample weights are zero. Give at least one row a weight.")
        common, rare = None if census.has_classes else False, None
        if census.has_classes and len(census.counts) <= 2:
            classes, totals = map(np.array, zip(*census.totals.items(), strict=True))
            scheme = read_targets(classes, totals, pos_label, has_background).scheme
            if len(classes) == 2:
                rare, common = scheme.classes[[scheme.rare, 1 - scheme.rare]].tolist()
        size = min(SAMPLE_ROWS, SAMPLE_ENTRIES * census.n_rows / max(census.nnz, 1))
        n_common = census.counts[common]
        n_positives = census.counts.total() - n_common
        if census.is_labelled and n_positives > max(n_common, size):
            _warn_of_positives(n_positives, census.n_rows)
        return cls(common, rare, min(max(size, 2**10) / max(n_common, 1), 1.0), seed)

    def is_common(self, block: Block) -> np.ndarray:
        if self.common is None:
            return np.zeros(len(block.rows), bool)
        return _groups(block) == self.common

    def keep(self, block: Block) -> list[Block]:
        is_sampled = is_drawn(row_keys(block.start, len(block.rows), self.seed), self.rate)
        kept = np.flatnonzero((is_sampled | ~self.is_common(block)) & (block.weights > 0))
        y = None if block.y is None else block.y[kept]
        return [Block(block.rows.take(kept), block.weights[kept], block.start, y)]

    def visit(
        self, block: Block, function: Callable[[Block], Part], keeps: bool
    ) -> tuple[Part, list[Block]]:
        weights = block.weights if self.rare is None else block.weights * self.is_common(block)
        return function(replace(block, weights=weights)), self.keep(block) if keeps else []


def _warn_of_positives(n_positives: int, n_rows: int) -> None:
    warnings.warn(
        f"{n_positives:,} of the {n_rows:,} rows are positives of some label, and all of those are "
        "held in memory. If they do not fit, train fewer labels at a time.",
        stacklevel=5,
    )


def _merge_pairs(first: tuple, second: tuple, merge: Callable[[Any, Any], Any]) -> tuple:
    return merge(first[0], second[0]), iadd(first[1], second[1])


class _Gleaner:
    """The source that the summary reads. Its first pass also collects the rows to keep."""

    def __init__(self, source: Source, plan: _Plan, census: _Census) -> None:
        self.source, self.plan = source, plan
        self.size = census.counts.total() - census.counts[plan.rare], census.nnz
        self.kept: list[Block] = []

    def fold(self, function: Callable[[Block], Part], merge: Callable[[Part, Part], Part]) -> Part:
        result, kept = self.source.fold(
            partial(self.plan.visit, function=function, keeps=not self.kept),
            partial(_merge_pairs, merge=merge),
        )
        self.kept += kept
        return result


def _stacked(blocks: list[Block]) -> Block:
    """Join the blocks, and empty their list."""
    rows = Rows.stack([block.rows for block in blocks])
    y = None if blocks[0].y is None else stack_rows([block.y for block in blocks])
    whole = Block(rows, np.concatenate([block.weights for block in blocks]), 0, y)
    blocks.clear()
    return whole


def condense(source: Source, pos_label: Any, rank: int | None, seed: int) -> Condensed:
    """Read the source twice or more. A `rank` of None means that a background is at hand."""
    census = source.fold(_Census.of, _Census.merge)
    if rank is not None and not census.is_labelled:
        read_targets(None, np.zeros(0), pos_label, has_background=False)  # Says what is missing.
    plan = _Plan.of(census, pos_label, rank is None, seed)
    if rank is None:
        summary, kept = None, _stacked(source.fold(plan.keep, iadd))
    else:
        gleaner = _Gleaner(source, plan, census)
        summary = summarise(gleaner, rank, seed, trust_pilot=True)
        kept = _stacked(gleaner.kept)
    thinning = 1.0
    if plan.rate < 1.0:
        is_common = plan.is_common(kept)
        thinning = census.totals[plan.common] / kept.weights[is_common].sum()
        kept.weights[is_common] *= thinning
    rare = pos_label if plan.rare is None else plan.rare
    targets = read_targets(kept.y, kept.weights, rare, rank is None)
    return Condensed(kept.rows, kept.weights, targets, summary, thinning)
