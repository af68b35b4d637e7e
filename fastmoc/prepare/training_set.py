"""`TrainingSet`: rows in memory with their labels, weights and background.

Every fit gets one from `make_training_set`, whether its rows are the caller's own, a sample of a
stream, or a model's history.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from fastmoc.background.background import Background, summarise
from fastmoc.background.factors import SvdOptions
from fastmoc.data.blocks import Source
from fastmoc.data.checks import as_groups
from fastmoc.data.errors import warn
from fastmoc.data.matrix import Matrix, WeightedRows
from fastmoc.data.sources import MemorySource
from fastmoc.model.history import History
from fastmoc.prepare.class_weights import weigh_classes, with_class_weight
from fastmoc.prepare.interpolated import find_interpolated
from fastmoc.prepare.params import FitParams
from fastmoc.prepare.short_texts import find_own_words
from fastmoc.prepare.targets import Targets

# Makes the background of these rows.
Summary = Callable[[MemorySource, FitParams], Background]


@dataclass(frozen=True)
class Stream:
    """Reads all the data, where the rows in memory are only those at `data_rows`."""

    source: Source
    data_rows: np.ndarray


@dataclass(frozen=True, kw_only=True)
class TrainingSet:
    """`plain_weights` are the weights before `class_weight`.

    `groups` numbers the caller's groups from zero, for every row of the whole data. Rows that are
    what is left of earlier draws each stand for their `multiplicity`, which the weights include.
    Rows with `is_picked` were chosen for their scores, so they train and do not calibrate. If the
    model is to keep a whole `history`, this is that of all these rows.
    """

    rows: Matrix
    weights: np.ndarray
    plain_weights: np.ndarray
    targets: Targets
    background: Background
    feature_names: np.ndarray | None = None
    false_alarms: WeightedRows | None = None
    stream: Stream | None = None
    groups: np.ndarray | None = None
    multiplicity: np.ndarray | None = None
    is_picked: np.ndarray | None = None
    history: History | None = None

    @property
    def row_groups(self) -> np.ndarray | None:
        """The groups of the rows in memory."""
        if self.groups is None or self.stream is None:
            return self.groups
        return self.groups[self.stream.data_rows]

    @cached_property
    def norm_ratios(self) -> np.ndarray | None:
        """What each row's x'w would grow by, were it a new text. None if that is nothing."""
        if self.multiplicity is None:
            own_words = find_own_words(self.rows, self.background)
            return None if own_words is None else own_words.norm_ratios
        # What is left of a draw cannot tell its own words, so the first fit's ratios are kept.
        if self.history is None or (self.history.rows.norm_ratios == 1).all():
            return None
        return self.history.rows.norm_ratios

    def may_be_batch(self, given: Background | None) -> bool:
        """Whether these are labelled rows, and few beside a given background and its sample."""
        targets = self.targets
        if given is None or given.sampled is None or self.stream is not None:
            return False
        if not targets.has_negatives or targets.labels.kind == "multiclass":
            return False
        is_negative = targets.background_weights(self.weights) > 0
        if self.is_picked is not None:
            is_negative &= ~self.is_picked
        return int(np.count_nonzero(is_negative)) < min(len(given.sampled), given.n_samples / 2)

    def to_data_rows(self, rows: np.ndarray) -> np.ndarray:
        """Where those rows in memory are in the whole data."""
        return rows if self.stream is None else self.stream.data_rows[rows]

    def positive_weights(self, label: int) -> np.ndarray:
        weights = self.weights[self.targets.members[label]]
        multiples = self.targets.member_multiples
        return weights if multiples is None else weights * multiples[label]

    def reweighted(self, weights: np.ndarray, params: FitParams) -> "TrainingSet":
        """These rows alone under other weights, as for a fold. Only a given background is kept."""
        members = [rows[weights[rows] > 0] for rows in self.targets.members]
        source = MemorySource(self.rows, self.targets.background_weights(weights), params.n_threads)
        return replace(
            self,
            weights=weights,
            targets=replace(self.targets, members=members),
            background=params.background or summarise_for_fit(source, params),
            stream=None,
            groups=self.row_groups,
            history=None,
        )

    def with_alarms(self, alarms: Matrix | None, params: FitParams) -> "TrainingSet":
        """False alarms lack every label, so only without them is a label solved as a complement."""
        if alarms is not None:
            weights = np.full(len(alarms), self.targets.negative_weight)
            return replace(self, false_alarms=WeightedRows(alarms, weights))
        if params.solves_complements and params.background is None and self.stream is None:
            return replace(self, targets=self.targets.with_complements(self.weights))
        return self


def summarise_for_fit(source: Source, params: FitParams) -> Background:
    rank = None if isinstance(params.rank, str) else params.rank
    # Rough factors classify as well as exact ones, and save passes over X.
    options = SvdOptions(trust_pilot=True)
    return summarise(source, rank, params.random_state, params.sample_size, options)


def make_training_set(
    source: MemorySource,
    targets: Targets,
    params: FitParams,
    *,
    groups: Any = None,
    summary: Summary = summarise_for_fit,
    n_rows: float | None = None,
    stream: Stream | None = None,
) -> TrainingSet:
    """The rows may stand for `n_rows`. With a `stream`, `groups` are numbered already."""
    params.rule.check_applies(targets.labels.kind, params.prior)

    def assemble(targets: Targets, weights: np.ndarray, plain_weights: np.ndarray) -> TrainingSet:
        targets, weights = with_class_weight(targets, weights, params.class_weight, n_rows)
        negatives = source.reweighted(targets.background_weights(weights))
        background = params.background or summary(negatives, params)
        return TrainingSet(
            rows=source.rows,  # Asked for last, since the summary checks them on its way.
            weights=weights,
            plain_weights=plain_weights,
            targets=targets,
            background=background,
            feature_names=source.feature_names,
            stream=stream,
            groups=groups if stream else as_groups(groups, len(weights)),
        )

    data = assemble(targets, source.weights, source.weights)
    if stream is not None:  # Its scans would meet any row that was set aside.
        return data
    whitener = data.background.whitener(params.ridge)
    made = find_interpolated(data.rows, data.targets.labelling, whitener)
    if not len(made):
        return data

    # Rows that oversampling made are dropped, and leave their weight to their classes.
    message = (
        f"{len(made):,} rows lie between two others of their class, as those of SMOTE do. They "
        "are set aside, and their weight goes to the other rows of the class. A rare class "
        "needs no oversampling: fit on the real rows alone."
    )
    warn(UserWarning(message))
    real_weights = source.weights.copy()
    real_weights[made] = 0.0
    classes = targets.labelling.members
    given = np.array([source.weights[rows].sum() for rows in classes])
    real = np.array([real_weights[rows].sum() for rows in classes])
    multiples = np.divide(given, real, where=real > 0, out=np.ones(len(real)))
    members = [rows[real_weights[rows] > 0] for rows in targets.members]
    targets, weights = weigh_classes(replace(targets, members=members), real_weights, multiples)
    return assemble(targets, weights, real_weights)
