"""The rows in memory that stand for every label's negatives, and their share in the mean.

Each row of the background is part of m, and w holds -t S⁻¹m, where t is the sum of the dual
variables. So the row's own margin is too low by t times its *share*, z'S⁻¹z s / (N - s).
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from fastmoc.background.background import Background
from fastmoc.background.whitener import Whitener
from fastmoc.data.blocks import row_keys
from fastmoc.data.matrix import CsrRows, DenseRows, Matrix
from fastmoc.model.calibration import row_resolutions
from fastmoc.prepare.params import FitParams
from fastmoc.prepare.targets import class_codes
from fastmoc.prepare.training_set import TrainingSet
from fastmoc.solver.whitened import MAX_CANCELLATION, Whitened
from fastmoc.training.folds import resolution_of, sort_distinct
from fastmoc.training.scan import MemoryScanner, PlainRows, SplitRows, for_scoring
from fastmoc.training.short_texts import MOST_EMPTY_IN_SAMPLE, find_stretches

# Calibration lists this share of the rows from the top, within those limits. A sample stands for
# the others. It is large enough for that many of its rows to lie in the top.
_TOP_SHARE = 0.02
_MIN_TOP = 256
_MAX_TOP = 2**14
_SAMPLED_IN_TOP = 82
_MIN_SAMPLE = 4096
_ROWS_PER_CLASS = 64
_MAX_CLASS_SAMPLE = 2**14
# Among more rows than this a share is so small that the mean of some squares stands for each one's.
_FEW_ROWS = 1024
_TYPICAL_ROWS = 128
# Choosing the best features flatters the rows about as much again as weighing them.
_SUBSET_FACTOR = 2.0
# A refit would offset part of a row's leverage. With all of it, heavy rows set cuts too high.
_LEVERAGE_SHARE = 0.95


@dataclass(frozen=True)
class Shares:
    """What a row's share follows from, where the background has the weight `total`.

    `squares` has each row's z'S⁻¹z, or one value for all. `kinship` is the typical z'S⁻¹z of two
    rows of one group, whose weight is in `group_weights`. `has_positives` says that the
    background was made from X's positives too.
    """

    total: float
    weights: np.ndarray
    squares: np.ndarray
    kinship: float = 0.0
    group_weights: np.ndarray | None = None
    has_positives: bool = False

    def of(self, positions: np.ndarray, copies: float | np.ndarray = 0.0) -> np.ndarray:
        """`copies` is the weight of each row together with its near-copies, where that is known."""
        own = left_out = np.maximum(self.weights[positions], copies)
        shares = own * self.squares.take(positions, mode="clip")
        if self.group_weights is not None:
            left_out = np.maximum(self.group_weights[positions], own)
            shares += self.kinship * (left_out - own)
        return shares / np.maximum(self.total - left_out, 0.1 * self.total)


@dataclass(frozen=True, kw_only=True)
class Negatives:
    """Rows over slots, of which a label leaves out its own members.

    A scan lists `top_size` of them exactly, and those in `sample` stand for the others. With
    `is_unlabelled` they are a background's sample, which may hide positives. `shares` is None
    where the rows are not the background's. `resolutions` has the weight of one effective row,
    in data that is not discrete and in data that is, and then that of one effective group.
    `stretches` multiply x'w, where new rows would be scaled otherwise than these were.
    """

    rows: Matrix
    weights: np.ndarray
    total: float
    scanner: MemoryScanner
    top_size: int
    sample: np.ndarray
    sample_weights: np.ndarray
    shares: Shares | None
    resolutions: tuple[float, ...]
    groups: np.ndarray | None = None
    stretches: np.ndarray | None = None
    dtype: type = np.float64
    is_unlabelled: bool = False

    @classmethod
    def of_rows(
        cls, data: TrainingSet, rows: Matrix, whitener: Whitener, params: FitParams, n_steps: int
    ) -> "Negatives":
        weights = data.weights
        total = float(data.weights.sum())
        is_even = bool(total == weights.max() * len(weights))
        top_size = min(max(int(_TOP_SHARE * len(rows)), _MIN_TOP), _MAX_TOP)
        size = max(_SAMPLED_IN_TOP * len(rows) // top_size, _MIN_SAMPLE)
        earlier = data.history.rows if data.history and data.is_continued else None
        if earlier is not None and earlier.multiplicity.max() > 1:
            size *= 2  # These rows are a sample already, and a second draw should lose few.
        if data.targets.labels.kind == "multiclass":
            sample, sample_weights = _draw_by_class(data, size, params.random_state)
        else:
            sample, sample_weights = _draw(weights, total, is_even, size, params.random_state)
        groups = data.row_groups
        is_plain = is_even and groups is None and len(rows) > _FEW_ROWS
        # Among many equal rows it does not matter that the positives have weight here too.
        own = weights if is_plain else data.targets.background_weights(weights)
        if earlier is None:
            stretches = find_stretches(data.rows, data.background)
        else:
            own = own / np.maximum(earlier.multiplicity, 1.0)
            stretches = None if (earlier.stretches == 1).all() else earlier.stretches
        shares, cancellation = _shares(rows, own, groups, sample, whitener, data.background)
        if params.background is None:
            has_positives = data.targets.labels.kind != "binary"
            known_shares: Shares | None = replace(shares, has_positives=has_positives)
        else:
            known_shares = _shares_in_given(shares, data, sample)
        is_safe = whitener.shift is None and cancellation < MAX_CANCELLATION
        dtype = np.float32 if is_safe and params.is_loose else np.float64
        prepare = partial(
            for_scoring,
            whitener=whitener,
            n_labels=data.targets.n_used * n_steps,
            dtype=dtype,
            n_threads=params.n_threads if data.targets.n_used == 1 else 1,
        )
        grouped = 0.0 if groups is None else resolution_of(np.bincount(groups, own))
        return cls(
            rows=rows,
            weights=weights,
            total=total,
            scanner=MemoryScanner(rows, weights, sample, prepare, params.n_threads),
            top_size=top_size if len(sample) < len(rows) else 0,
            sample=sample,
            sample_weights=sample_weights,
            shares=known_shares,
            resolutions=(
                *row_resolutions(weights[:1] if is_even and earlier is None else own),
                grouped,
            ),
            groups=groups,
            stretches=stretches,
            dtype=dtype,
        )

    @classmethod
    def of_sample(cls, background: Background, whitener: Whitener) -> "Negatives | None":
        """The background keeps this, so that each later label costs little more than its solve."""
        if background.sampled is None:
            return None
        # A loaded model brings a whitener of its own, which need not be the background's.
        key = ("negatives", id(whitener.factors))
        return background.cached(key, lambda: (whitener, cls._of_sample(background, whitener)))[1]

    @classmethod
    def _of_sample(cls, background: Background, whitener: Whitener) -> "Negatives":
        sampled = background.sampled
        total = background.n_samples
        assert sampled is not None
        rows = sampled.rows.select(background.moments.columns)
        weights = sampled.weights
        rows = rows if whitener.columns.index is None else rows.to_csr()
        # The rows of an even sample each stand for many, and the lightest was given once.
        own = sampled.own_weights
        own = weights / max(weights.min(), 1.0) if own is None else own
        scored = rows
        squares = Whitened.of(whitener, rows).squares
        if sampled.own_weights is not None:
            scored, stretches = _without_own_variance(rows.to_csr(), whitener, own / total)
            squares = np.maximum(squares, stretches * (total - own) / np.maximum(own, 1e-300))
        if isinstance(scored, DenseRows):
            prepared: SplitRows | PlainRows = PlainRows(scored, whitener)
        else:
            prepared = SplitRows(scored, whitener, np.float64, n_common=0)
        sample = np.arange(len(rows))
        return cls(
            rows=rows,
            weights=weights,
            total=float(weights.sum()),
            scanner=MemoryScanner(rows, weights, sample, lambda _: prepared),
            top_size=0,
            sample=sample,
            sample_weights=weights,
            shares=Shares(total, own, squares),
            resolutions=(*row_resolutions(weights), 0.0),
            stretches=find_stretches(sampled.rows, background, MOST_EMPTY_IN_SAMPLE),
            is_unlabelled=True,
        )

    def shares_on(self, slots: np.ndarray, whitener: Whitener, is_subset: bool) -> Shares | None:
        """The shares under a solution that weighs only those slots.

        The mean also helped to choose them. An L1 penalty shrinks away what it gained by that, but
        a best subset keeps it.
        """
        if self.shares is None:
            return None
        inner = whitener.restricted(slots)
        some = _thinned(self.sample)
        rows = Whitened.of(inner, self.rows.take(some).select(inner.columns))
        squares = _spread(rows.squares, some, self.sample, len(self.rows))
        squares *= _SUBSET_FACTOR if is_subset else 1.0
        ratio = squares.mean() / (self.shares.squares.mean() or 1.0)
        return replace(self.shares, squares=squares, kinship=self.shares.kinship * ratio)


def _draw(
    weights: np.ndarray, total: float, is_even: bool, size: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """A row at random from each of `size` equal parts of the weight, or all if they are few."""
    if (len(weights) if is_even else np.count_nonzero(weights > 0)) <= 1.25 * size:
        rows = (weights > 0).nonzero()[0]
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
    codes = class_codes(data.targets, len(data.weights))
    totals = np.bincount(codes, weights)
    boost = 1 + totals.mean() / np.where(totals > 0, totals, 1.0)[codes]
    size = max(size, min(_ROWS_PER_CLASS * len(totals), _MAX_CLASS_SAMPLE))
    sample, boosted = _draw(weights * boost, float(weights @ boost), False, size, seed)
    return sample, boosted / boost[sample]


def _shares_in_given(shares: Shares, data: TrainingSet, sample: np.ndarray) -> Shares | None:
    """None unless a given background was made from these rows, as the copies in its sample show."""
    background = data.background
    sampled = data.background.sampled
    if sampled is None or not background.n_rows:
        return None
    n_copies = len(sampled.copies_of(data.rows.take(sample).fingerprints()[0]))
    if n_copies < len(sample) * len(sampled) / background.n_rows / 2:
        return None
    # The weights of this fit need not be those that the background had.
    weights = np.full(len(data.rows), background.n_samples / background.n_rows)
    has_positives = background.n_rows >= np.count_nonzero(data.weights)
    return replace(shares, weights=weights, has_positives=bool(has_positives))


def _thinned(sample: np.ndarray) -> np.ndarray:
    return sample if len(sample) <= _FEW_ROWS else sample[:: len(sample) // _TYPICAL_ROWS]


def _spread(squares: np.ndarray, some: np.ndarray, sample: np.ndarray, n_rows: int) -> np.ndarray:
    """Every row's square if `some` are all the sample, and otherwise one that stands for all."""
    if len(some) < len(sample):
        # One wild row must not stand for many.
        return np.minimum(squares, 100 * np.sort(squares)[-3]).mean(keepdims=True)
    spread = np.full(n_rows, squares.mean())
    spread[some] = squares
    return spread


def _shares(
    rows: Matrix,
    weights: np.ndarray,
    groups: np.ndarray | None,
    sample: np.ndarray,
    whitener: Whitener,
    background: Background,
) -> tuple[Shares, float]:
    """Also returns the cancellation in these rows' products."""
    some = _thinned(sample)
    whitened = Whitened.of(whitener, rows, some)
    squares = _spread(whitened.squares, some, sample, len(rows))
    shares = Shares(background.n_samples, weights, squares)
    if len(some) == len(sample):  # Copies leave the mean together, as a row of their weight would.
        places = sort_distinct(rows, some, whitened.squares)[1]
        merged = weights.copy()
        merged[some] = np.bincount(places, weights[some])[places] * (weights[some] > 0)
        shares = replace(shares, weights=merged)
    if groups is not None:
        # Some rows of the sample each meet another of their group, drawn at random.
        order = np.lexsort((np.random.default_rng(0).random(len(groups)), groups))
        order = order[weights[order] > 0]
        pairs = np.flatnonzero(groups[order[:-1]] == groups[order[1:]])
        pairs = pairs[:: max(len(pairs) // (2 * _TYPICAL_ROWS), 1)]
        kinship = 0.0
        if len(pairs):
            gram = Whitened.of(whitener, rows, order[np.r_[pairs, pairs + 1]]).gram()
            kinship = max(float(gram.diagonal(len(pairs)).mean()), 0.0)
        shares = replace(
            shares, kinship=kinship, group_weights=np.bincount(groups, weights)[groups]
        )
    return shares, whitened.cancellation


def _without_own_variance(
    rows: CsrRows, whitener: Whitener, shares: np.ndarray
) -> tuple[CsrRows, np.ndarray]:
    """Undo, to first order, what each row did to the background's diagonal.

    A heavy row can supply most of a rare column's variance. That shrinks the column's weight, so
    the row scores lower than a new one would. If it supplies a part h, then without it the weight
    would be 1 / (1 - h) times as large, and the entry is stretched by as much. Returns the
    stretched rows, and the sum of each one's stretches, which is then its share in the mean.
    """
    slots = rows.indices
    owners = np.repeat(np.arange(len(rows)), rows.lengths)
    shifted = rows.data if whitener.shift is None else rows.data - whitener.shift[slots]
    centred = shifted * whitener.scale[slots] - whitener.mean[slots]
    variance = whitener.diagonal
    # One division gives the row's part of the variance, and the other the diagonal's part of it.
    leverage = _LEVERAGE_SHARE * np.minimum(shares[owners] * (centred / variance[slots]) ** 2, 1)
    stretch = leverage / (1 - leverage)
    data = rows.data + centred * stretch / whitener.scale[slots]
    return replace(rows, data=data), np.bincount(owners, stretch, len(rows))
