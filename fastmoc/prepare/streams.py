"""Of rows that are not in memory, every positive is kept, and a bounded sample of the others."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from operator import iadd
from typing import Any

import numpy as np

from fastmoc.data.blocks import Block, Part, Source, Totals, is_drawn, row_keys, stack_arrays
from fastmoc.data.checks import (
    as_rows,
    count_scale,
    floored,
)
from fastmoc.data.errors import warn
from fastmoc.data.matrix import stack
from fastmoc.prepare.params import FitParams
from fastmoc.prepare.targets import (
    check_class_count,
    choose_rare,
    class_factors,
    find_classes,
    holds_classes,
    read_targets,
)

# The sample of a stream's negatives stops at whichever of these comes first.
SAMPLE_ROWS = 2**18
SAMPLE_ENTRIES = 2**23


def _classes(block: Block) -> np.ndarray:
    """Each row's class. Under an indicator matrix, or none, whether it is a positive."""
    if block.y is None:
        return np.ones(len(block.rows), bool)
    if holds_classes(block.y):
        return (block.y if isinstance(block.y, np.ndarray) else block.y.toarray()).ravel()
    return (as_rows(block.y, "y").to_matrix() != 0).sum(axis=1) > 0


@dataclass(frozen=True, kw_only=True)
class ClassCounts:
    """The rows with weight, and their weight, in each class. `nnz` is that of all rows."""

    counts: Counter[Any]
    totals: Counter[Any]
    n_rows: int
    nnz: int
    is_labelled: bool
    has_classes: bool

    @classmethod
    def of(cls, block: Block) -> "ClassCounts":
        classes, codes = find_classes(_classes(block))
        counts, totals = (
            +Counter(dict(zip(classes.tolist(), np.bincount(codes, each).tolist(), strict=True)))
            for each in (block.weights > 0, block.weights)
        )
        return cls(
            counts=counts,
            totals=totals,
            n_rows=len(block.rows),
            nnz=block.rows.nnz,
            is_labelled=block.y is not None,
            has_classes=holds_classes(block.y),
        )

    def merge(self, other: "ClassCounts") -> "ClassCounts":
        names = ("counts", "totals", "n_rows", "nnz")
        return replace(self, **{name: vars(self)[name] + vars(other)[name] for name in names})


@dataclass(frozen=True, kw_only=True)
class Subsampling:
    """Rows of the class `common` are kept at `rate`; with None, every row is a positive.

    `rare` is the class that the background leaves out, where there are two. `factors` has each
    class's weight, where `class_weight` gives one. `scale` makes the sample weights count rows.
    """

    common: Any
    rare: Any
    rate: float
    seed: int
    factors: dict[Any, float] | None
    scale: float
    total: float

    @classmethod
    def of(cls, counts: ClassCounts, params: FitParams) -> "Subsampling":
        if not counts.counts:
            raise ValueError("All sample weights are zero. Give at least one row a weight.")
        check_class_count(len(counts.counts), counts.n_rows)
        common = None if counts.has_classes else False
        rare = None
        names = sorted(counts.counts)
        factors = None
        classes = np.array(names)
        totals, n_rows = (
            np.array([each[n] for n in names]) for each in (counts.totals, counts.counts)
        )
        scale = count_scale(totals.sum(), n_rows.sum())
        if counts.has_classes and len(names) == 1:
            read_targets(classes, totals, params.pos_label, params.background)  # It may refuse.
        elif counts.has_classes and len(names) == 2:
            # Beside a background, the rows that are kept have the last word.
            farther = None if params.background is None else int(n_rows[1] <= n_rows[0])
            place = choose_rare(classes, n_rows, params.pos_label, farther)
            rare = names[place]
            common = names[1 - place]
        if counts.has_classes and len(names) > 1 and params.class_weight is not None:
            weights = class_factors(params.class_weight, classes, totals)
            weights *= count_scale(scale * weights @ totals, n_rows.sum())
            factors = dict(zip(names, weights, strict=True))
        size = min(SAMPLE_ROWS, SAMPLE_ENTRIES * counts.n_rows / max(counts.nnz, 1))
        n_common = counts.counts[common]
        n_positives = counts.counts.total() - n_common
        if counts.is_labelled and n_positives > max(n_common, size):
            message = (
                f"{n_positives:,.0f} of the {counts.n_rows:,} rows are positives of some label, "
                "and all of those are held in memory. If they do not fit, train fewer labels at "
                "a time."
            )
            warn(UserWarning(message))
        rate = min(max(size, 2**10) / max(n_common, 1), 1.0)
        return cls(
            common=common,
            rare=rare,
            rate=rate,
            seed=params.random_state,
            factors=factors,
            scale=scale,
            total=totals.sum(),
        )

    def as_counts(self, weights: np.ndarray) -> np.ndarray:
        return floored(weights, self.total) * self.scale

    def is_common(self, block: Block) -> np.ndarray:
        if self.common is None:
            return np.zeros(len(block.rows), bool)
        return _classes(block) == self.common

    def keep(self, block: Block) -> list[tuple[Block, np.ndarray]]:
        """The rows to keep, and their numbers."""
        is_sampled = is_drawn(row_keys(block.start, len(block.rows), self.seed), self.rate)
        kept = np.flatnonzero((is_sampled | ~self.is_common(block)) & (block.weights > 0))
        y = None if block.y is None else block.y[kept]
        return [(Block(block.rows.take(kept), block.weights[kept], 0, y), block.start + kept)]

    def weighted(self, block: Block, function: Callable[[Block], Part]) -> Part:
        """Apply the function to the block under the class weights."""
        block = replace(block, weights=self.as_counts(block.weights))
        if self.factors is None:
            return function(block)
        classes, codes = np.unique(_classes(block), return_inverse=True)
        factors = np.array([self.factors.get(name, 0.0) for name in classes.tolist()])
        return function(replace(block, weights=block.weights * factors[codes]))

    def visit(
        self, block: Block, function: Callable[[Block], Part], keeps: bool
    ) -> tuple[Part, list[tuple[Block, np.ndarray]]]:
        weights = block.weights if self.rare is None else block.weights * self.is_common(block)
        part = self.weighted(replace(block, weights=weights), function)
        return part, self.keep(block) if keeps else []


class ClassWeighted(Source):
    """All the rows, under the class weights."""

    def __init__(self, source: Source, subsampling: Subsampling) -> None:
        self.source = source
        self.subsampling = subsampling

    def reduce(
        self, function: Callable[[Block], Part], merge: Callable[[Part, Part], Part]
    ) -> Part:
        return self.source.reduce(partial(self.subsampling.weighted, function=function), merge)


def _merge_pairs(first: tuple, second: tuple, merge: Callable[[Any, Any], Any]) -> tuple:
    return merge(first[0], second[0]), iadd(first[1], second[1])


class BackgroundRows(Source):
    """The rows that the background summarises. The first pass also collects those to keep."""

    def __init__(self, source: Source, subsampling: Subsampling, counts: ClassCounts) -> None:
        self.source = source
        self.subsampling = subsampling
        n_rows = int(counts.counts.total() - counts.counts[subsampling.rare])
        weight = sum(total for name, total in counts.totals.items() if name != subsampling.rare)
        self.totals = Totals(n_rows, counts.nnz, weight * subsampling.scale)
        self.feature_names = source.feature_names
        self.index_base = source.index_base
        self.kept: list[tuple[Block, np.ndarray]] = []

    def reduce(
        self, function: Callable[[Block], Part], merge: Callable[[Part, Part], Part]
    ) -> Part:
        result, kept = self.source.reduce(
            partial(self.subsampling.visit, function=function, keeps=not self.kept),
            partial(_merge_pairs, merge=merge),
        )
        self.kept += kept
        return result


def stacked(kept: list[tuple[Block, np.ndarray]]) -> tuple[Block, np.ndarray]:
    """Join the blocks and their row numbers, and empty their list."""
    blocks, numbers = zip(*kept, strict=True)
    kept.clear()
    rows = stack([block.rows for block in blocks])
    y = None if blocks[0].y is None else stack_arrays([block.y for block in blocks])
    weights = np.concatenate([block.weights for block in blocks])
    return Block(rows, weights, 0, y), np.concatenate(numbers)
