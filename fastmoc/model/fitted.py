"""`FittedModel`: all that a fit leaves behind, and how it turns rows into predictions."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import Any, Generic, Protocol, Self, TypeAlias, TypeVar

import numpy as np
from scipy import sparse

from fastmoc.background.background import Background
from fastmoc.data.blocks import stack_arrays
from fastmoc.data.errors import Warn, check_dense_size
from fastmoc.data.matrix import ENTRIES_PER_THREAD, DenseRows, Matrix
from fastmoc.data.threads import map_in_order
from fastmoc.model.calibration import Calibration, bend
from fastmoc.model.history import History
from fastmoc.model.labels import LabelEncoding
from fastmoc.model.linear import LinearScorer
from fastmoc.model.softmax import Softmax
from fastmoc.model.thresholds import Rule, find_cuts
from fastmoc.solver.l1_limit import L1Limit
from fastmoc.solver.solution import Solution

_SCORES_PER_BATCH = 2**21
_LEAST_LABELS_PER_BATCH = 16
# Past these log-odds a probability would round to exactly one.
_MAX_LOG_ODDS = 36.0


def rows_per_batch(n_labels: int) -> int:
    """How many rows can have a score for every label at once."""
    return max(_SCORES_PER_BATCH // n_labels, 1)


class Scorer(Protocol):
    def margins(self, rows: Matrix) -> np.ndarray:
        """A new array with a row for each row and a column for each label."""


S = TypeVar("S", bound=Scorer, covariant=True)


@dataclass(frozen=True, kw_only=True)
class Reports:
    """How each label's solve ended. `C` is NaN where no cost has the same solution.

    Only `RareSVC` has a `level`.
    """

    dual_gap: np.ndarray
    n_iter: np.ndarray
    C: np.ndarray
    level: np.ndarray | None = None

    def _present(self) -> dict[str, np.ndarray]:
        return {name: values for name, values in vars(self).items() if values is not None}

    def joined(self, other: "Reports") -> "Reports":
        more = other._present()
        return Reports(
            **{name: np.append(own, more[name]) for name, own in self._present().items()}
        )

    def take(self, labels: np.ndarray) -> "Reports":
        return Reports(**{name: values[labels] for name, values in self._present().items()})


@dataclass(frozen=True, kw_only=True)
class FittedModel(Generic[S]):
    """The scorer gives each label's margin, which is cut at `cuts` or calibrated.

    `own_rules` has the rule of each label that was cut apart from the others. `softmax` serves only
    competing classes.

    Only `RareSVC` has a `history`. Two fields serve only the moment model.
    `warm_starts` has a solution for each label. `l1_max` is that value where there is one label, or
    what it can be found from.
    """

    scorer: S
    labels: LabelEncoding
    calibrations: list[Calibration]
    cuts: np.ndarray
    reports: Reports
    background: Background
    feature_names: np.ndarray | None = None
    own_rules: dict[int, Rule] = field(default_factory=dict)
    softmax: Softmax = field(default_factory=Softmax)
    history: History | None = None
    warm_starts: list[Solution] | None = None
    l1_max: float | L1Limit | None = None

    @property
    def n_features(self) -> int:
        return self.background.n_features

    @cached_property
    def _sigmoids(self) -> np.ndarray:
        """Each label's slope, bent midpoint and knee."""
        parts = [[each.slope, each.midpoint, each.knee] for each in self.calibrations]
        slopes, midpoints, knees = np.array(parts).T
        return np.array([slopes, bend(midpoints, knees), knees])

    def _log_odds(self, margins: np.ndarray) -> np.ndarray:
        slopes, midpoints, knees = self._sigmoids
        if self.labels.kind != "multiclass":  # Its knees are infinite.
            margins = bend(margins, knees)
        return (margins - midpoints) * slopes

    @cached_property
    def _unlearnt(self) -> np.ndarray:
        return np.flatnonzero([each.prior == 0 for each in self.calibrations])

    @property
    def gains(self) -> np.ndarray:
        """What turns each label's margin, less its cut, into its decision score."""
        if self.labels.kind == "multiclass":
            return self._sigmoids[0]
        return np.full(len(self.cuts), 1.0 if self.labels.rare else -1.0)

    def _score(self, rows: Matrix, finish: Callable[[np.ndarray], Any], n_threads: int) -> Any:
        """Apply `finish` to the margins of a batch of rows at a time, and stack the results."""
        n_batches = -(-len(rows) * len(self.cuts) // _SCORES_PER_BATCH)
        size = -(-len(rows) // max(n_batches, min(n_threads, rows.nnz // ENTRIES_PER_THREAD)))

        def score_batch(start: int) -> Any:
            return finish(self.scorer.margins(rows.slice(start, start + size)))

        starts = range(0, len(rows), size)
        batches = map_in_order(score_batch, starts, n_threads)
        first = next(batches)
        if len(starts) == 1 or sparse.issparse(first):
            return stack_arrays([first, *batches])
        shape = len(rows), *first.shape[1:]
        check_dense_size(shape, "The result", "Use predict_top_k, or score fewer rows at a time.")
        result = np.empty(shape, first.dtype)
        for start, batch in zip(starts, chain([first], batches), strict=True):
            result[start : start + size] = batch
        return result

    def _decisions(self, margins: np.ndarray) -> np.ndarray:
        margins -= self.cuts
        if self.labels.kind == "multiclass" or not self.labels.rare:
            margins *= self.gains
        return margins[:, 0] if self.labels.kind == "binary" else margins

    def probabilities(self, margins: np.ndarray) -> np.ndarray:
        from scipy.special import expit  # Slow to import.

        odds = self._log_odds(margins)
        if self.labels.kind == "multiclass":
            return self.softmax.probabilities(odds)
        if self.labels.kind == "binary":
            return expit(odds * ([-1.0, 1.0] if self.labels.rare else [1.0, -1.0]))
        return expit(odds.clip(-700.0, _MAX_LOG_ODDS, out=odds))

    def _predictions(self, margins: np.ndarray) -> np.ndarray | sparse.csr_array:
        labels = self.labels
        decisions = self._decisions(margins)
        if labels.kind == "binary":
            return labels.classes[(decisions > 0).view(np.uint8)]
        if labels.kind == "multiclass":
            return labels.classes[decisions.argmax(axis=1)]
        if labels.is_sparse:
            return sparse.csr_array(decisions > 0, dtype=int)
        return (decisions > 0).astype(int)

    def decision_function(self, rows: Matrix, n_threads: int = 1) -> np.ndarray:
        return self._score(rows, self._decisions, n_threads)

    def predict(self, rows: Matrix, n_threads: int = 1) -> np.ndarray | sparse.csr_array:
        return self._score(rows, self._predictions, n_threads)

    def predict_proba(self, rows: Matrix, n_threads: int = 1) -> np.ndarray:
        return self._score(rows, self.probabilities, n_threads)

    def top_k(
        self, rows: Matrix, n_threads: int = 1, *, k: int, floor: float | str | None = None
    ) -> np.ndarray:
        """For each row, the positions in `classes` of its best labels, above their probabilities.

        The two share an array of shape (rows, 2, k), so that Dask can carry them as one. A label
        under the `floor`, which is a probability or "threshold", leaves a place with -1 and 0.
        """
        from scipy.special import expit, logit  # Slow to import.

        n_classes = len(self.labels.classes)
        is_multilabel = self.labels.kind == "multilabel"
        unlearnt = self._unlearnt[:0] if self.labels.kind == "binary" else self._unlearnt
        k = max(min(k, n_classes - len(unlearnt)), 1)

        def best(margins: np.ndarray) -> np.ndarray:
            # Rule out what may not be listed. Log-odds still differ where probabilities round to 1.
            scores = self._log_odds(margins) if is_multilabel else self.probabilities(margins)
            scores[:, unlearnt] = -np.inf
            if isinstance(floor, str):
                scores[~self.is_predicted(self._decisions(margins))] = -np.inf
            elif floor:
                scores[scores < (logit(floor) if is_multilabel else floor)] = -np.inf

            # Of equal scores, the first label comes first.
            top = np.sort(np.argpartition(scores, -k, axis=1)[:, -k:], axis=1)
            scores = np.take_along_axis(scores, top, axis=1)
            order = np.argsort(-scores, axis=1, kind="stable")
            top[scores == -np.inf] = -1
            both = np.stack([top, expit(scores) if is_multilabel else scores.clip(0)], axis=1)
            return np.take_along_axis(both, order[:, None], axis=2)

        return self._score(rows, best, n_threads)

    def is_predicted(self, decisions: np.ndarray) -> np.ndarray:
        """From decision scores, a column for each of `classes`."""
        kind = self.labels.kind
        if kind == "multilabel":
            return decisions > 0
        winners = decisions.ravel() > 0 if kind == "binary" else decisions.argmax(axis=1)
        return winners[:, None] == np.arange(len(self.labels.classes))

    def margins_by_label(self, rows: Matrix) -> Iterator[np.ndarray]:
        """Each label's margins in turn. Few are held at once."""
        scorer = self.scorer
        labels = np.arange(len(self.cuts))
        size = max(_SCORES_PER_BATCH // len(rows), _LEAST_LABELS_PER_BATCH)
        if len(labels) <= size or not isinstance(scorer, LinearScorer):
            yield from np.ascontiguousarray(scorer.margins(rows).T)
            return
        for first in range(0, len(labels), size):
            yield from scorer.take(labels[first : first + size]).margins(rows).T.copy()

    def weights(self: "LinearModel", label: int) -> np.ndarray:
        """The weights of that label's decision score, on the scorer's slots."""
        # Adding zero turns -0.0 into 0.0.
        return self.scorer.weights(label) * self.gains[label] + 0.0

    def intercepts(self: "LinearModel") -> np.ndarray:
        """The bias of each label's decision score, with its threshold included."""
        return -self.gains * (self.scorer.offsets + self.cuts)

    def _weights_for(self: "LinearModel", name: Any) -> np.ndarray:
        """The weights that speak for that class or label. None is the rare class of two."""
        labels = self.labels
        if labels.kind != "binary":
            return self.weights(labels.find(name))
        # The one score of two classes speaks for the second.
        position = labels.rare if name is None else labels.find(name)
        return self.weights(0) if position == 1 else -self.weights(0)

    def _named(
        self: "LinearModel", slots: np.ndarray, values: np.ndarray, names: Any
    ) -> list[tuple[Any, float]]:
        if names is None:
            own = self.feature_names
            names = self.background.feature_names if own is None else own
        elif len(names) != self.n_features:
            raise ValueError(f"Give {self.n_features} feature_names, not {len(names)}.")
        ids = self.scorer.whitener.columns.ids[slots]
        features = ids if names is None else np.asarray(names, object)[ids]
        return list(zip(features.tolist(), values.tolist(), strict=True))

    def top_features(
        self: "LinearModel", n: int, label: Any = None, feature_names: Any = None
    ) -> list[tuple[Any, float]]:
        weights = self._weights_for(label)
        slots = np.flatnonzero(weights > 0)
        slots = slots[np.argsort(-weights[slots], kind="stable")[:n]]
        return self._named(slots, weights[slots], feature_names)

    def contributions(self: "LinearModel", rows: Matrix, label: Any) -> Matrix:
        weights = self._weights_for(label)
        columns = self.scorer.whitener.columns
        if isinstance(rows, DenseRows):
            return DenseRows(rows.data * columns.expand(weights) + 0.0)
        # A column that is not kept has the slot -1, and so the weight of zero at the end.
        slots = rows.indices if columns.index is None else columns.find(rows.indices)
        return replace(rows, data=rows.data * np.append(weights, 0.0)[slots])

    def explain(
        self: "LinearModel", row: Matrix, n: int, label: Any = None, feature_names: Any = None
    ) -> list[tuple[Any, float]]:
        row = row.select(self.scorer.whitener.columns).to_csr()
        parts = row.data * self._weights_for(label)[row.indices]
        order = np.argsort(-np.abs(parts), kind="stable")[: min(n, np.count_nonzero(parts))]
        return self._named(row.indices[order], parts[order], feature_names)

    def joined(self: "LinearModel", other: "LinearModel") -> "LinearModel":
        """This model's labels and then the other's, as yet without an encoding for them all."""
        return replace(
            self,
            scorer=self.scorer.joined(other.scorer),
            calibrations=self.calibrations + other.calibrations,
            cuts=np.concatenate([self.cuts, other.cuts]),
            reports=self.reports.joined(other.reports),
            own_rules=self.own_rules | {len(self.cuts) + i: r for i, r in other.own_rules.items()},
        )

    def select(self: "LinearModel", chosen: np.ndarray, labels: LabelEncoding) -> "LinearModel":
        """The chosen labels in that order, under a new encoding."""
        return replace(
            self,
            scorer=self.scorer.take(chosen),
            labels=labels,
            calibrations=[self.calibrations[label] for label in chosen.tolist()],
            cuts=self.cuts[chosen],
            reports=self.reports.take(chosen),
            own_rules={
                place: self.own_rules[label]
                for place, label in enumerate(chosen.tolist())
                if label in self.own_rules
            },
            softmax=replace(self.softmax, rates=None),  # The rivals have changed.
            warm_starts=None,
            l1_max=None,
        )

    def with_rules(self, rule: Rule, own_rules: dict[int, Rule], warn: Warn) -> Self:
        """This model cut afresh: those labels by their own rules, and the others by `rule`."""
        cuts = np.empty(len(self.calibrations))
        names = self.labels.names
        rules = [own_rules.get(label, rule) for label in range(len(cuts))]
        for shared in dict.fromkeys(rules):
            chosen = [label for label, own in enumerate(rules) if own == shared]
            calibrations = [self.calibrations[label] for label in chosen]
            cuts[chosen] = find_cuts(calibrations, shared, names[chosen], warn)
        return replace(self, cuts=cuts, own_rules=own_rules)

    def with_cuts(self, rule: Rule, label: Any, warn: Warn) -> Self:
        """This model cut by that rule, for the label of that name or, with None, for all."""
        rule.check_applies(self.labels.kind)
        cuts = self.cuts.copy()
        chosen = np.arange(len(cuts)) if label is None else [self.labels.find_label(label)]
        calibrations = [self.calibrations[each] for each in chosen]
        cuts[chosen] = find_cuts(calibrations, rule, self.labels.names[chosen], warn)
        own_rules = {} if label is None else self.own_rules | {int(chosen[0]): rule}
        return replace(self, cuts=cuts, own_rules=own_rules)


LinearModel: TypeAlias = FittedModel[LinearScorer]
