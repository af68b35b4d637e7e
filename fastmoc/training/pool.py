"""`Pool`: the rows in memory that stand for every label's negatives."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from fastmoc.background.background import Background
from fastmoc.background.whitener import Whitener
from fastmoc.data.blocks import row_keys
from fastmoc.data.matrix import DenseRows, Matrix
from fastmoc.model.calibration import RowWeight, kish_weight
from fastmoc.prepare.params import FitParams
from fastmoc.prepare.short_texts import MOST_EMPTY_IN_SAMPLE, find_own_words
from fastmoc.prepare.training_set import TrainingSet
from fastmoc.solver.whitened import MAX_CANCELLATION, Whitened
from fastmoc.training.leverage import FEW_ROWS, MeanLeverage, without_own_variance
from fastmoc.training.scan import MemoryScanner, PlainRows, SplitRows, for_scoring

# Calibration lists this share of the rows from the top, within those limits.
_TOP_SHARE = 0.02
_MIN_TOP = 256
_MAX_TOP = 2**14
# A sample stands for the others. It is large enough for this many of its rows to lie in the top.
_SAMPLED_IN_TOP = 82
_MIN_SAMPLE = 4096
# The sample of competing classes has this many rows for each, up to that many in all.
_ROWS_PER_CLASS = 64
_MAX_CLASS_SAMPLE = 2**14


@dataclass(frozen=True, kw_only=True)
class Pool:
    """Rows over slots, of which a label leaves out its own positives.

    A scan lists `top_size` of them exactly, and those in `sample` stand for the others. With
    `is_unlabelled` they are a background's sample, which may hide positives. `leverage` is None
    where the rows are not the background's. `row_weight` is that of one effective row, and
    `group_weight` that of one effective group. `norm_ratios` are as in `TrainingSet`.
    """

    rows: Matrix
    weights: np.ndarray
    total: float
    scanner: MemoryScanner
    top_size: int
    sample: np.ndarray
    sample_weights: np.ndarray
    leverage: MeanLeverage | None
    row_weight: RowWeight
    groups: np.ndarray | None = None
    group_weight: float = 0.0
    norm_ratios: np.ndarray | None = None
    dtype: type = np.float64
    is_unlabelled: bool = False

    @classmethod
    def of_rows(
        cls, data: TrainingSet, rows: Matrix, whitener: Whitener, params: FitParams, n_steps: int
    ) -> "Pool":
        weights = data.weights
        total = float(weights.sum())
        is_even = bool(total == weights.max() * len(weights))

        # Choose how many rows are listed from the top, and draw the sample of the rest.
        top_size = min(max(int(_TOP_SHARE * len(rows)), _MIN_TOP), _MAX_TOP)
        size = max(_SAMPLED_IN_TOP * len(rows) // top_size, _MIN_SAMPLE)
        if data.multiplicity is not None and data.multiplicity.max() > 1:
            size *= 2  # These rows are a sample already, and a second draw should lose few.
        if data.targets.labels.kind == "multiclass":
            sample, sample_weights = _draw_by_class(data, size, params.random_state)
        else:
            sample, sample_weights = _draw(weights, total, is_even, size, params.random_state)

        # Find each row's own weight in the background, and its leverage there.
        groups = data.row_groups
        # Among many equal rows it does not matter that the positives have weight here too.
        is_plain = is_even and groups is None and len(rows) > FEW_ROWS
        own = weights if is_plain else data.targets.background_weights(weights)
        if data.multiplicity is not None:
            own = own / np.maximum(data.multiplicity, 1.0)
        n_samples = data.background.n_samples
        leverage, cancellation = MeanLeverage.measure(
            rows, own, sample, whitener, n_samples, params.may_round
        )
        if groups is not None:
            leverage = leverage.with_groups(rows, own, groups, whitener)

        is_safe = whitener.shift is None and cancellation < MAX_CANCELLATION
        dtype = np.float32 if is_safe and params.is_loose else np.float64
        prepare = partial(
            for_scoring,
            whitener=whitener,
            n_labels=data.targets.n_used * n_steps,
            dtype=dtype,
            n_threads=params.n_threads,
        )
        return cls(
            rows=rows,
            weights=weights,
            total=total,
            scanner=MemoryScanner(rows, weights, sample, prepare),
            top_size=top_size if len(sample) < len(rows) else 0,
            sample=sample,
            sample_weights=sample_weights,
            leverage=_in_background(leverage, data, params, sample),
            row_weight=RowWeight.of(weights[:1] if is_even and data.multiplicity is None else own),
            groups=groups,
            group_weight=0.0 if groups is None else kish_weight(np.bincount(groups, own)),
            norm_ratios=data.norm_ratios,
            dtype=dtype,
        )

    @classmethod
    def of_sample(cls, background: Background, whitener: Whitener) -> "Pool | None":
        """The background keeps this, so that each later label costs little more than its solve."""
        if background.sampled is None:
            return None
        # A loaded model brings a whitener of its own. It is cached too, so that its id stays taken.
        key = ("pool", id(whitener.factors))
        _, pool = background.cached(key, lambda: (whitener, cls._of_sample(background, whitener)))
        return pool

    @classmethod
    def _of_sample(cls, background: Background, whitener: Whitener) -> "Pool":
        sampled = background.sampled
        assert sampled is not None
        weights = sampled.weights
        rows = sampled.rows.select(background.moments.columns)
        if whitener.columns.index is not None:
            rows = rows.to_csr()

        total = background.n_samples
        squares = Whitened.of(whitener, rows).squares
        scored = rows
        own = sampled.own_weights
        if own is None:
            # The rows of an even sample each stand for many, and the lightest was given once.
            own = weights / max(weights.min(), 1.0)
        else:
            scored, leverages = without_own_variance(rows.to_csr(), whitener, own / total)
            squares = np.maximum(squares, leverages * (total - own) / np.maximum(own, 1e-300))

        if isinstance(scored, DenseRows):
            prepared: SplitRows | PlainRows = PlainRows(scored, whitener)
        else:
            prepared = SplitRows(scored, whitener, np.float64, n_common=0)
        sample = np.arange(len(rows))
        own_words = find_own_words(sampled.rows, background, MOST_EMPTY_IN_SAMPLE)
        return cls(
            rows=rows,
            weights=weights,
            total=float(weights.sum()),
            scanner=MemoryScanner(rows, weights, sample, lambda _: prepared),
            top_size=0,
            sample=sample,
            sample_weights=weights,
            leverage=MeanLeverage(total, own, squares),
            row_weight=RowWeight.of(weights),
            norm_ratios=None if own_words is None else own_words.norm_ratios,
            is_unlabelled=True,
        )


def _draw(
    weights: np.ndarray, total: float, is_even: bool, size: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """A row at random from each of `size` equal parts of the weight, or all if they are few."""
    n_counted = len(weights) if is_even else np.count_nonzero(weights > 0)
    if n_counted <= 1.25 * size:
        rows = np.flatnonzero(weights > 0)
        return rows, weights[rows]
    points = (np.arange(size) + row_keys(0, size, seed) * 2.0**-64) / size
    if is_even:
        drawn = np.minimum(points * len(weights), len(weights) - 1).astype(np.int64)
    else:
        drawn = weights.cumsum()[:-1].searchsorted(points * total, "right")
    firsts = np.flatnonzero(np.diff(drawn, prepend=-1))
    return drawn[firsts], np.diff(firsts, append=size) * (total / size)


def _draw_by_class(data: TrainingSet, size: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The classes' softmax is fitted on this sample, so half of it is shared evenly among them."""
    weights = data.weights
    codes = data.targets.class_codes(len(weights))
    totals = np.bincount(codes, weights)
    boost = 1 + totals.mean() / np.where(totals > 0, totals, 1.0)[codes]
    size = max(size, min(_ROWS_PER_CLASS * len(totals), _MAX_CLASS_SAMPLE))
    sample, boosted = _draw(weights * boost, float(weights @ boost), False, size, seed)
    return sample, boosted / boost[sample]


def _in_background(
    leverage: MeanLeverage, data: TrainingSet, params: FitParams, sample: np.ndarray
) -> MeanLeverage | None:
    """None unless the background was made from these rows."""
    if params.background is None:
        return replace(leverage, has_positives=data.targets.labels.kind != "binary")

    # The copies in a given background's sample show whether it was.
    background = data.background
    sampled = background.sampled
    if sampled is None or not background.n_rows:
        return None
    n_copies = len(sampled.copies_of(data.rows.take(sample).fingerprints()[0]))
    if n_copies < len(sample) * len(sampled) / background.n_rows / 2:
        return None
    # The weights of this fit need not be those that the background had.
    weights = np.full(len(data.rows), background.n_samples / background.n_rows)
    has_positives = background.n_rows >= np.count_nonzero(data.weights)
    return replace(leverage, weights=weights, has_positives=bool(has_positives))
