"""Of rows that are not in memory, every positive is kept, and a bounded sample of the others."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from operator import iadd
from typing import Any, NamedTuple

import numpy as np

from fastmoc.background.background import Background
from fastmoc.data.blocks import Block, Part, Source, Totals, is_drawn, row_keys, stack_arrays
from fastmoc.data.checks import as_rows, count_scale, floored
from fastmoc.data.errors import warn
from fastmoc.data.matrix import stack
from fastmoc.prepare.class_weights import counting_weights
from fastmoc.prepare.labels import check_class_count, find_classes, holds_classes
from fastmoc.prepare.params import FitParams
from fastmoc.prepare.targets import label_first_fit, positives_alone
from fastmoc.prepare.training_set import Stream, summarise_for_fit

# The sample of a stream's negatives stops at whichever of these comes first.
SAMPLE_ROWS = 2**18
SAMPLE_ENTRIES = 2**23
_FEWEST_SAMPLED = 2**10


class _Kept(NamedTuple):
    """Some rows of a stream, and where they are in it."""

    block: Block
    data_rows: np.ndarray


@dataclass(frozen=True, kw_only=True)
class StreamSample:
    """The rows that were `kept` of `n_rows`, each of which stands for its `multiplicity`.

    `weights` include that. `params` have the rare class and the class weights under which the
    background was made. `stream` is None if every row with weight was kept.
    """

    kept: Block
    data_rows: np.ndarray
    multiplicity: np.ndarray
    weights: np.ndarray
    n_rows: int
    params: FitParams
    background: Background
    stream: Stream | None


def sample_stream(source: Source, params: FitParams) -> StreamSample:
    """Read the source twice or more: to count its classes, and then to keep and summarise."""
    tally = source.reduce(_Tally.of, _Tally.merge)
    plan = _Plan.of(tally, params)
    if params.background is None:
        background_rows = _BackgroundRows(source, plan, tally)
        background = summarise_for_fit(background_rows, params)
        kept, data_rows = _stacked(background_rows.kept)
    else:
        background = params.background
        kept, data_rows = _stacked(source.reduce(plan.keep, iadd))

    multiplicity = np.ones(len(data_rows))
    is_sample = plan.rate < 1.0
    if is_sample:
        is_common = plan.is_common(kept)
        multiplicity[is_common] = tally.totals[plan.common] / kept.weights[is_common].sum()

    # Beside a background the rows have the last word on the rare class, if all of them are here.
    pos_label = plan.rare if is_sample and plan.rare is not None else params.pos_label
    class_weight = plan.class_weights or params.class_weight
    return StreamSample(
        kept=kept,
        data_rows=data_rows,
        multiplicity=multiplicity,
        weights=plan.as_counts(kept.weights * multiplicity),
        n_rows=tally.n_rows,
        params=replace(params, pos_label=pos_label, class_weight=class_weight),
        background=background,
        stream=Stream(_ClassWeighted(source, plan), data_rows) if is_sample else None,
    )


def _classes(block: Block) -> np.ndarray:
    """Each row's class. Under an indicator matrix, or none, whether it is a positive."""
    if block.y is None:
        return np.ones(len(block.rows), bool)
    if holds_classes(block.y):
        return (block.y if isinstance(block.y, np.ndarray) else block.y.toarray()).ravel()
    return (as_rows(block.y, "y").to_matrix() != 0).sum(axis=1) > 0


@dataclass(frozen=True, kw_only=True)
class _Tally:
    """The rows with weight, and their weight, in each class. `nnz` is that of all rows."""

    counts: Counter[Any]
    totals: Counter[Any]
    n_rows: int
    nnz: int
    is_labelled: bool
    has_classes: bool

    @classmethod
    def of(cls, block: Block) -> "_Tally":
        classes, codes = find_classes(_classes(block))

        def by_class(values: np.ndarray) -> Counter[Any]:
            sums = zip(classes.tolist(), np.bincount(codes, values).tolist(), strict=True)
            return Counter({name: total for name, total in sums if total})

        return cls(
            counts=by_class(block.weights > 0),
            totals=by_class(block.weights),
            n_rows=len(block.rows),
            nnz=block.rows.nnz,
            is_labelled=block.y is not None,
            has_classes=holds_classes(block.y),
        )

    def merge(self, other: "_Tally") -> "_Tally":
        return replace(
            self,
            counts=self.counts + other.counts,
            totals=self.totals + other.totals,
            n_rows=self.n_rows + other.n_rows,
            nnz=self.nnz + other.nnz,
        )


@dataclass(frozen=True, kw_only=True)
class _Plan:
    """Rows of the class `common` are kept at `rate`; with None, every row is a positive.

    `rare` is the class that the background leaves out, where there are two. `scale` makes the
    sample weights count rows, and `total` is their sum.
    """

    common: Any
    rare: Any
    rate: float
    seed: int
    class_weights: dict[Any, float] | None
    scale: float
    total: float

    @classmethod
    def of(cls, tally: _Tally, params: FitParams) -> "_Plan":
        if not tally.is_labelled:
            positives_alone(np.ones(1), params)  # It refuses without a background.
        if not tally.counts:
            raise ValueError("All sample weights are zero. Give at least one row a weight.")
        check_class_count(len(tally.counts), tally.n_rows)
        names = sorted(tally.counts)
        totals = np.array([tally.totals[name] for name in names])
        counts = np.array([tally.counts[name] for name in names])
        scale = count_scale(totals.sum(), counts.sum())

        # The tally is a data set with one heavy row for each class, and is judged as any other.
        rare = None
        common = None if tally.has_classes else False
        class_weights = None
        if tally.has_classes and len(names) == 1:
            label_first_fit(np.array(names), totals, params)
        elif tally.has_classes:
            if len(names) == 2:
                encoding = label_first_fit(np.array(names), totals, params, counts=counts).encoding
                rare = names[encoding.rare]
                common = names[1 - encoding.rare]
            if params.class_weight is not None:
                weights = counting_weights(
                    params.class_weight, np.array(names), scale * totals, counts.sum()
                )
                class_weights = dict(zip(names, weights, strict=True))

        return cls(
            common=common,
            rare=rare,
            rate=_sampling_rate(tally, common),
            seed=params.random_state,
            class_weights=class_weights,
            scale=scale,
            total=totals.sum(),
        )

    def as_counts(self, weights: np.ndarray) -> np.ndarray:
        return floored(weights, self.total) * self.scale

    def is_common(self, block: Block) -> np.ndarray:
        if self.common is None:
            return np.zeros(len(block.rows), bool)
        return _classes(block) == self.common

    def keep(self, block: Block) -> list[_Kept]:
        is_sampled = is_drawn(row_keys(block.start, len(block.rows), self.seed), self.rate)
        kept = np.flatnonzero((is_sampled | ~self.is_common(block)) & (block.weights > 0))
        y = None if block.y is None else block.y[kept]
        return [_Kept(Block(block.rows.take(kept), block.weights[kept], 0, y), block.start + kept)]

    def weighted(self, block: Block, function: Callable[[Block], Part]) -> Part:
        """Apply the function to the block under the class weights."""
        weights = self.as_counts(block.weights)
        if self.class_weights is not None:
            classes, codes = np.unique(_classes(block), return_inverse=True)
            multiples = np.array([self.class_weights.get(name, 0.0) for name in classes.tolist()])
            weights = weights * multiples[codes]
        return function(replace(block, weights=weights))

    def visit(
        self, block: Block, function: Callable[[Block], Part], keeps: bool
    ) -> tuple[Part, list[_Kept]]:
        """Apply the function to the block's rows of the background, and perhaps keep some."""
        weights = block.weights if self.rare is None else block.weights * self.is_common(block)
        part = self.weighted(replace(block, weights=weights), function)
        return part, self.keep(block) if keeps else []


def _sampling_rate(tally: _Tally, common: Any) -> float:
    """The share of the common class that is kept. It warns if the others outweigh that."""
    size = min(SAMPLE_ROWS, SAMPLE_ENTRIES * tally.n_rows / max(tally.nnz, 1))
    n_common = tally.counts[common]
    n_positives = tally.counts.total() - n_common
    if tally.is_labelled and n_positives > max(n_common, size):
        message = (
            f"{n_positives:,.0f} of the {tally.n_rows:,} rows are positives of some label, and "
            "all of those are held in memory. If they do not fit, train fewer labels at a time."
        )
        warn(UserWarning(message))
    return min(max(size, _FEWEST_SAMPLED) / max(n_common, 1), 1.0)


class _ClassWeighted(Source):
    """All the rows, under the class weights."""

    def __init__(self, source: Source, plan: _Plan) -> None:
        self.source = source
        self.plan = plan

    def reduce(
        self, function: Callable[[Block], Part], merge: Callable[[Part, Part], Part]
    ) -> Part:
        return self.source.reduce(partial(self.plan.weighted, function=function), merge)


def _merge_visits(first: tuple, second: tuple, merge: Callable[[Any, Any], Any]) -> tuple:
    first_part, first_kept = first
    second_part, second_kept = second
    return merge(first_part, second_part), iadd(first_kept, second_kept)


class _BackgroundRows(Source):
    """The rows that the background summarises. The first pass also collects those to keep."""

    def __init__(self, source: Source, plan: _Plan, tally: _Tally) -> None:
        self.source = source
        self.plan = plan
        n_rows = int(tally.counts.total() - tally.counts[plan.rare])
        weight = sum(total for name, total in tally.totals.items() if name != plan.rare)
        self.totals = Totals(n_rows, tally.nnz, weight * plan.scale)
        self.feature_names = source.feature_names
        self.index_base = source.index_base
        self.kept: list[_Kept] = []

    def reduce(
        self, function: Callable[[Block], Part], merge: Callable[[Part, Part], Part]
    ) -> Part:
        result, kept = self.source.reduce(
            partial(self.plan.visit, function=function, keeps=not self.kept),
            partial(_merge_visits, merge=merge),
        )
        self.kept += kept
        return result


def _stacked(parts: list[_Kept]) -> _Kept:
    """Join the parts, and empty their list."""
    blocks = [part.block for part in parts]
    data_rows = np.concatenate([part.data_rows for part in parts])
    parts.clear()
    rows = stack([block.rows for block in blocks])
    y = None if blocks[0].y is None else stack_arrays([block.y for block in blocks])
    weights = np.concatenate([block.weights for block in blocks])
    return _Kept(Block(rows, weights, 0, y), data_rows)
