"""`TrainingSet`: the caller's data, validated once, with its background."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from operator import iadd
from typing import Any

import numpy as np

from fastmoc.background.background import Background, summarise
from fastmoc.background.factors import SvdOptions
from fastmoc.data.blocks import Source
from fastmoc.data.checks import (
    as_counts,
    as_groups,
    as_rows,
    check_names,
    column_names,
)
from fastmoc.data.errors import ParameterError, warn
from fastmoc.data.matrix import Matrix, WeightedRows, block_spans
from fastmoc.data.sources import MemorySource, as_source
from fastmoc.model.history import History, KeptRows, hash_groups
from fastmoc.prepare.interpolated import find_interpolated
from fastmoc.prepare.params import FitParams
from fastmoc.prepare.streams import (
    BackgroundRows,
    ClassCounts,
    ClassWeighted,
    Subsampling,
    stacked,
)
from fastmoc.prepare.targets import (
    Targets,
    class_codes,
    label_names,
    read_targets,
    rows_of_classes,
    weigh_classes,
    with_class_weight,
    with_complements,
)

# False alarms this many times as large as any training row have skipped a transformation.
_FAR_OUT = 4


@dataclass(frozen=True, kw_only=True)
class TrainingSet:
    """Rows in memory, their weights and labels, and the background that the labels share.

    `plain_weights` are the weights before `class_weight`. Where the rows are a sample of a stream,
    `source` reads them all, and `numbers` says which of them these are. `groups` numbers the
    caller's groups from zero, for every row of the whole data.

    If the model is to keep a `history`, this is that of all these rows. With `is_continued` they
    are an earlier history's, and their weights include the rows that they stand for.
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
    history: History | None = None
    is_continued: bool = False

    @property
    def row_groups(self) -> np.ndarray | None:
        """The groups of these rows alone."""
        if self.groups is None or self.numbers is None:
            return self.groups
        return self.groups[self.numbers]

    def may_be_batch(self, given: Background | None) -> bool:
        """Whether these are labelled rows, and few beside a given background and its sample."""
        sample = given and given.sampled
        targets = self.targets
        if not (given and sample and targets.has_negatives) or targets.labels.kind == "multiclass":
            return False
        n_negatives = int(np.count_nonzero(targets.background_weights(self.weights)))
        return self.source is None and n_negatives < min(len(sample), given.n_samples / 2)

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
        weights = self.weights[self.targets.members[label]]
        factors = self.targets.positive_factors
        return weights if factors is None else weights * factors[label]

    def reweighted(self, weights: np.ndarray, params: FitParams) -> "TrainingSet":
        """These rows alone under other weights, as for a fold. Only a given background is kept."""
        members = [rows[weights[rows] > 0] for rows in self.targets.members]
        source = MemorySource(self.rows, self.targets.background_weights(weights), params.n_threads)
        return replace(
            self,
            weights=weights,
            targets=replace(self.targets, members=members),
            background=params.background or summarise_for_fit(source, params),
            source=None,
            numbers=None,
            groups=self.row_groups,
            history=None,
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
        given = source.weights
        if sample_weight is not None:
            source = source.reweighted(as_counts(given, len(given)))
        rows = None if params.background is None else source.rows
        if params.background is not None:
            params.background.check_matches("X", source.rows.width, source.feature_names)
        targets = read_targets(y, source.weights, params.pos_label, params.background, rows)
        data = in_memory(source, targets, params, groups)
        if params.keeps_history:
            kept = KeptRows.of(data.rows, given, groups=hash_groups(groups, len(given)))
            data = replace(data, history=_first_history(kept, targets))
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
    return with_alarms(data, alarms, params)


def with_alarms(data: TrainingSet, alarms: Matrix | None, params: FitParams) -> TrainingSet:
    """False alarms lack every label, so only without them can a label be solved as a complement."""
    if alarms is not None:
        weights = np.full(len(alarms), data.targets.negative_factor)
        return replace(data, false_alarms=WeightedRows(alarms, weights))
    if params.solves_complements and params.background is None and data.source is None:
        return replace(data, targets=with_complements(data.targets, data.weights))
    return data


def _first_history(rows: KeptRows, targets: Targets) -> History:
    """`targets` must be as they were read."""
    members = targets.members
    n_labels = len(targets.labels)
    if targets.labels.kind == "binary":
        members = rows_of_classes(class_codes(targets, len(rows)), rows.weights, 2)
    return History(
        rows=rows, members=members, objectives=np.zeros(n_labels), factors=np.ones(n_labels)
    )


def in_memory(
    source: MemorySource,
    targets: Targets,
    params: FitParams,
    groups: Any,
    summary: Callable[[MemorySource, FitParams], Background] | None = None,
    n_rows: float | None = None,
) -> TrainingSet:
    """`summary` makes the background of its rows. All the rows may stand for `n_rows`."""
    params.rule.check_applies(targets.labels.kind, params.prior)

    def assemble(targets: Targets, weights: np.ndarray, plain: np.ndarray) -> TrainingSet:
        targets, weights = with_class_weight(targets, weights, params.class_weight, n_rows)
        own = source.reweighted(targets.background_weights(weights))
        background = params.background or (summary or summarise_for_fit)(own, params)
        return TrainingSet(
            rows=source.rows,  # Asked for last, since the summary checks them on its way.
            weights=weights,
            plain_weights=plain,
            targets=targets,
            background=background,
            feature_names=source.feature_names,
            groups=as_groups(groups, len(weights)),
        )

    data = assemble(targets, source.weights, source.weights)
    whitener = data.background.whitener(params.ridge)
    if len(made := find_interpolated(data.rows, data.weights, data.targets, whitener)):
        message = (
            f"{len(made):,} rows lie between two others of their class, as those of SMOTE do. They "
            "are set aside, and their weight goes to the other rows of the class. A rare class "
            "needs no oversampling: fit on the real rows alone."
        )
        warn(UserWarning(message))
        return assemble(*_without_interpolated(targets, source.weights, made))
    return data


def _without_interpolated(
    targets: Targets, weights: np.ndarray, made: np.ndarray
) -> tuple[Targets, np.ndarray, np.ndarray]:
    """Drop the rows `made` by oversampling, and leave their weight to their classes.

    Also returns the weights of the real rows alone.
    """
    plain = weights.copy()
    codes = class_codes(targets, len(weights))
    plain[made] = 0.0
    targets = replace(targets, members=[rows[plain[rows] > 0] for rows in targets.members])
    given, real = (np.bincount(codes, x, len(targets.labels.classes)) for x in (weights, plain))
    factors = np.divide(given, real, where=real > 0, out=np.ones(len(real)))
    return *weigh_classes(targets, plain, factors), plain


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
    moments = background.moments
    X = alarms.to_matrix()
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


def summarise_for_fit(source: Source, params: FitParams) -> Background:
    rank = None if isinstance(params.rank, str) else params.rank
    # Rough factors classify as well as exact ones, and save passes over X.
    options = SvdOptions(trust_pilot=True)
    return summarise(source, rank, params.random_state, params.sample_size, options)


def _subsample_negatives(source: Source, params: FitParams, groups: Any) -> TrainingSet:
    """Read the source twice or more: to count its classes, and then to keep and summarise."""
    counts = source.reduce(ClassCounts.of, ClassCounts.merge)
    background = params.background
    if background is None and not counts.is_labelled:
        read_targets(None, np.zeros(0), params.pos_label, None)  # Raises, saying what is missing.
    hashes = hash_groups(groups, counts.n_rows) if params.keeps_history else None
    subsampling = Subsampling.of(counts, params)
    groups = as_groups(groups, counts.n_rows)
    if background is None:
        background_rows = BackgroundRows(source, subsampling, counts)
        background = summarise_for_fit(background_rows, params)
        kept, numbers = stacked(background_rows.kept)
    else:
        kept, numbers = stacked(source.reduce(subsampling.keep, iadd))
    given = kept.weights.copy()
    multiplicity = np.ones(len(numbers))
    if subsampling.rate < 1.0:
        is_common = subsampling.is_common(kept)
        multiplicity[is_common] = counts.totals[subsampling.common] / given[is_common].sum()
        kept.weights[:] *= multiplicity
    kept.weights[:] = subsampling.as_counts(kept.weights)
    is_sample = subsampling.rate < 1.0
    # A class of which only a sample was kept cannot be the rare one.
    rare = subsampling.rare if is_sample and subsampling.rare is not None else params.pos_label
    background.check_matches("X", kept.rows.width, source.feature_names)
    targets = read_targets(kept.y, kept.weights, rare, params.background, kept.rows)
    history = None
    if params.keeps_history:
        own = None if hashes is None else hashes[numbers]
        rows = KeptRows.of(kept.rows, given, multiplicity=multiplicity, groups=own)
        history = _first_history(rows, targets)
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
        source=ClassWeighted(source, subsampling) if is_sample else None,
        numbers=numbers if is_sample else None,
        groups=groups if groups is None or is_sample else groups[numbers],
        history=history,
    )
