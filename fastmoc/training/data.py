"""`TrainingSet`: the caller's data, validated once, with its background.

Of rows that are not in memory it keeps every positive and a bounded sample of the others,
reweighted to stand for them all.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from operator import iadd
from typing import Any

import numpy as np

from fastmoc.background.background import Background, summarise
from fastmoc.background.factors import SvdOptions
from fastmoc.data.blocks import Block, Part, Source, Totals, is_drawn, row_keys, stack_arrays
from fastmoc.data.checks import (
    as_counts,
    as_groups,
    as_rows,
    check_names,
    column_names,
    count_scale,
)
from fastmoc.data.errors import ParameterError, warn
from fastmoc.data.matrix import Matrix, WeightedRows, block_spans, stack
from fastmoc.data.sources import MemorySource, as_source
from fastmoc.training.oversampling import find_interpolated
from fastmoc.training.params import FitParams
from fastmoc.training.targets import (
    Targets,
    check_class_count,
    choose_rare,
    class_codes,
    class_factors,
    find_classes,
    holds_classes,
    label_names,
    read_targets,
    weigh_classes,
    with_class_weight,
    with_complements,
)

# The sample of a stream's negatives stops at whichever of these comes first.
SAMPLE_ROWS = 2**18
SAMPLE_ENTRIES = 2**23
_FAR_OUT = 4


@dataclass(frozen=True, kw_only=True)
class TrainingSet:
    """Rows in memory, their weights and labels, and the background that the labels share.

    `plain_weights` are the weights before `class_weight`. Where the rows are a sample of a stream,
    `source` reads them all, and `numbers` says which of them these are. `groups` numbers the
    caller's groups from zero, for every row of the whole data.
    """

    rows: Matrix
    weights: np.ndarray
    plain_weights: np.ndarray
    targets: Targets
    background: Background
    feature_names: np.ndarray | None = None
    false_alarms: WeightedRows | None = None
    source: Source | None = None
    numbers: np.ndarray | None = None
    groups: np.ndarray | None = None

    @property
    def row_groups(self) -> np.ndarray | None:
        """The groups of these rows alone."""
        if self.groups is None or self.numbers is None:
            return self.groups
        return self.groups[self.numbers]

    def whole_numbers(self, positions: np.ndarray) -> np.ndarray:
        """The numbers of these rows in the whole data."""
        return positions if self.numbers is None else self.numbers[positions]

    def find(self, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the positions of those rows of the whole data, and which of them are here."""
        if self.numbers is None:
            return numbers, np.arange(len(numbers))
        positions = self.numbers[:-1].searchsorted(numbers)
        which = np.flatnonzero(self.numbers[positions] == numbers)
        return positions[which], which

    def positive_weights(self, label: int) -> np.ndarray:
        weights, factors = self.weights[self.targets.members[label]], self.targets.positive_factors
        return weights if factors is None else weights * factors[label]

    def reweighted(self, weights: np.ndarray, params: FitParams) -> "TrainingSet":
        """These rows alone under other weights, as for a fold. Only a given background is kept."""
        members = [rows[weights[rows] > 0] for rows in self.targets.members]
        source = MemorySource(self.rows, self.targets.background_weights(weights), params.n_threads)
        return replace(
            self,
            weights=weights,
            targets=replace(self.targets, members=members),
            background=params.background or _summarise(source, params),
            source=None,
            numbers=None,
            groups=self.row_groups,
        )


def prepare(
    X: Any,
    y: Any,
    sample_weight: Any,
    params: FitParams,
    false_alarms: Any = None,
    groups: Any = None,
) -> TrainingSet:
    """Check the data, and build its background unless `params` has one. X may be a `Source`."""
    source = as_source(X, sample_weight, y, params.n_threads)
    if isinstance(source, MemorySource):
        if sample_weight is not None:
            source = source.reweighted(as_counts(source.weights, len(source.weights)))
        data = _in_memory(source, y, params, groups)
        whitener = data.background.whitener(params.ridge)
        if len(made := find_interpolated(data.rows, data.weights, data.targets, whitener)):
            data = _in_memory(source, y, params, groups, made)
    else:
        data = _subsample_negatives(source, params, groups)
        params.rule.check_applies(data.targets.labels.kind, params.prior)
        if data.targets.labels.kind == "multilabel":
            labels = replace(data.targets.labels, columns=label_names(y))
            data = replace(data, targets=replace(data.targets, labels=labels))
    if data.background.is_sample_left_out and not data.targets.has_negatives:
        raise ParameterError(
            "Positives alone need the background's sample of raw rows to set a threshold, and it "
            "was left out when its model was stored. Fit that model with keep_rows=True, or build "
            "a Background from the data.",
            "keep_rows",
        )
    data.background.check_matches("X", data.rows.width, data.feature_names, source.index_base)
    alarms = checked_alarms(false_alarms, data.rows, data.background)
    if alarms is not None:
        check_names("false_alarms", column_names(false_alarms), "X", data.feature_names)
        weights = np.full(len(alarms), data.targets.negative_factor)
        return replace(data, false_alarms=WeightedRows(alarms, weights))
    if params.solves_complements and params.background is None and data.source is None:
        return replace(data, targets=with_complements(data.targets, data.weights))
    return data


def _in_memory(
    source: MemorySource, y: Any, params: FitParams, groups: Any, made: np.ndarray | None = None
) -> TrainingSet:
    """The rows `made` by oversampling are dropped, and their weight is left to their classes."""
    weights = plain = source.weights
    if made is not None:
        plain = weights.copy()
        plain[made] = 0.0
    rows = None if params.background is None else source.rows
    if params.background is not None:
        params.background.check_matches("X", source.rows.width, source.feature_names)
    targets = read_targets(y, plain, params.pos_label, params.background, rows)
    params.rule.check_applies(targets.labels.kind, params.prior)
    if made is not None:
        codes = class_codes(targets, len(plain))
        if targets.has_negatives:
            codes[made] = targets.labels.classes.searchsorted(targets.y[made])
        else:
            codes[made] = targets.labels.rare
        given, real = (
            np.bincount(codes, each, len(targets.labels.classes)) for each in (weights, plain)
        )
        targets, weights = weigh_classes(
            targets, plain, np.divide(given, real, where=real > 0, out=real * 0 + 1)
        )
    targets, weights = with_class_weight(targets, weights, params.class_weight)
    background = params.background or _summarise(
        source.reweighted(targets.background_weights(weights)), params
    )
    return TrainingSet(
        rows=source.rows,  # Asked for last, since the summary checks them on its way.
        weights=weights,
        plain_weights=plain,
        targets=targets,
        background=background,
        feature_names=source.feature_names,
        groups=as_groups(groups, len(weights)),
    )


def _largest_norm(rows: Matrix) -> float:
    parts = (rows.slice(*span).to_matrix() for span in block_spans(rows))
    return max(float(np.sqrt((X * X).sum(axis=1).max())) for X in parts)


def checked_alarms(false_alarms: Any, rows: Matrix, background: Background) -> Matrix | None:
    """The false alarms, if there are any. `rows` are the others of the fit."""
    if false_alarms is None:
        return None
    alarms = as_rows(false_alarms, "false_alarms", allow_empty=True)
    background.check_matches("false_alarms", alarms.width, column_names(false_alarms))
    if not len(alarms):
        return None
    moments, X = background.moments, alarms.to_matrix()
    with np.errstate(over="ignore"):
        typical = np.sqrt(np.median((X * X).sum(axis=1)))
        usual = np.sqrt(moments.mean @ moments.mean + moments.variance.sum()) * moments.unit
        known = [rows, *([background.sampled.rows] if background.sampled else [])]
        is_far = typical > _FAR_OUT * usual and typical > _FAR_OUT * max(map(_largest_norm, known))
    if is_far:
        raise ValueError(
            f"Most false_alarms are over {_FAR_OUT} times as large as any training row, so they "
            "were not transformed as X was. In a Pipeline, set transform_input=['false_alarms'] "
            "with metadata routing, or transform them yourself."
        )
    return alarms


def _summarise(source: Source, params: FitParams) -> Background:
    rank = None if isinstance(params.rank, str) else params.rank
    # Rough factors classify as well as exact ones, and save passes over X.
    options = SvdOptions(trust_pilot=True)
    return summarise(source, rank, params.random_state, params.sample_size, options)


def _classes(block: Block) -> np.ndarray:
    """Each row's class. Under an indicator matrix, or none, whether it is a positive."""
    if block.y is None:
        return np.ones(len(block.rows), bool)
    if holds_classes(block.y):
        return (block.y if isinstance(block.y, np.ndarray) else block.y.toarray()).ravel()
    return (as_rows(block.y, "y").to_matrix() != 0).sum(axis=1) > 0


@dataclass(frozen=True, kw_only=True)
class _ClassCounts:
    """The rows with weight, and their weight, in each class. `nnz` is that of all rows."""

    counts: Counter[Any]
    totals: Counter[Any]
    n_rows: int
    nnz: int
    is_labelled: bool
    has_classes: bool

    @classmethod
    def of(cls, block: Block) -> "_ClassCounts":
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

    def merge(self, other: "_ClassCounts") -> "_ClassCounts":
        names = ("counts", "totals", "n_rows", "nnz")
        return replace(self, **{name: vars(self)[name] + vars(other)[name] for name in names})


@dataclass(frozen=True, kw_only=True)
class _Subsampling:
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

    @classmethod
    def of(cls, counts: _ClassCounts, params: FitParams) -> "_Subsampling":
        if not counts.counts:
            raise ValueError("All sample weights are zero. Give at least one row a weight.")
        check_class_count(len(counts.counts), counts.n_rows)
        common, rare = None if counts.has_classes else False, None
        names, factors = sorted(counts.counts), None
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
            rare, common = names[place], names[1 - place]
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
        )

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
        if self.scale != 1:
            block = replace(block, weights=block.weights * self.scale)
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


class _ClassWeighted(Source):
    """All the rows, under the class weights."""

    def __init__(self, source: Source, subsampling: _Subsampling) -> None:
        self.source, self.subsampling = source, subsampling

    def reduce(
        self, function: Callable[[Block], Part], merge: Callable[[Part, Part], Part]
    ) -> Part:
        return self.source.reduce(partial(self.subsampling.weighted, function=function), merge)


def _merge_pairs(first: tuple, second: tuple, merge: Callable[[Any, Any], Any]) -> tuple:
    return merge(first[0], second[0]), iadd(first[1], second[1])


class _BackgroundRows(Source):
    """The rows that the background summarises. The first pass also collects those to keep."""

    def __init__(self, source: Source, subsampling: _Subsampling, counts: _ClassCounts) -> None:
        self.source, self.subsampling = source, subsampling
        n_rows = int(counts.counts.total() - counts.counts[subsampling.rare])
        weight = sum(total for name, total in counts.totals.items() if name != subsampling.rare)
        self.totals = Totals(n_rows, counts.nnz, weight * subsampling.scale)
        self.feature_names, self.index_base = source.feature_names, source.index_base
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


def _stacked(kept: list[tuple[Block, np.ndarray]]) -> tuple[Block, np.ndarray]:
    """Join the blocks and their row numbers, and empty their list."""
    blocks, numbers = zip(*kept, strict=True)
    kept.clear()
    rows = stack([block.rows for block in blocks])
    y = None if blocks[0].y is None else stack_arrays([block.y for block in blocks])
    weights = np.concatenate([block.weights for block in blocks])
    return Block(rows, weights, 0, y), np.concatenate(numbers)


def _subsample_negatives(source: Source, params: FitParams, groups: Any) -> TrainingSet:
    """Read the source twice or more: to count its classes, and then to keep and summarise."""
    counts, background = source.reduce(_ClassCounts.of, _ClassCounts.merge), params.background
    if background is None and not counts.is_labelled:
        read_targets(None, np.zeros(0), params.pos_label, None)  # Raises, saying what is missing.
    subsampling, groups = _Subsampling.of(counts, params), as_groups(groups, counts.n_rows)
    if background is None:
        background_rows = _BackgroundRows(source, subsampling, counts)
        background = _summarise(background_rows, params)
        kept, numbers = _stacked(background_rows.kept)
    else:
        kept, numbers = _stacked(source.reduce(subsampling.keep, iadd))
    if subsampling.rate < 1.0:
        is_common = subsampling.is_common(kept)
        thinning = counts.totals[subsampling.common] / kept.weights[is_common].sum()
        kept.weights[is_common] *= thinning
    kept.weights[:] *= subsampling.scale
    is_sample = subsampling.rate < 1.0
    # A class of which only a sample was kept cannot be the rare one.
    rare = subsampling.rare if is_sample and subsampling.rare is not None else params.pos_label
    background.check_matches("X", kept.rows.width, source.feature_names)
    targets = read_targets(kept.y, kept.weights, rare, params.background, kept.rows)
    targets, weights = with_class_weight(
        targets, kept.weights, subsampling.factors or params.class_weight
    )
    return TrainingSet(
        rows=kept.rows,
        weights=weights,
        plain_weights=kept.weights,
        targets=targets,
        background=background,
        feature_names=source.feature_names,
        source=_ClassWeighted(source, subsampling) if is_sample else None,
        numbers=numbers if is_sample else None,
        groups=groups if groups is None or is_sample else groups[numbers],
    )
