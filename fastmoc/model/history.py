"""`History`: the one store of the labelled rows that a model keeps.

A whole history has every positive, each label's highest negatives, and a sample of the other rows.
A row that survives a draw is weighted up by the odds against it, so any total over the rows stays
unbiased. Without `keep_rows`, a history has only each label's hard negatives.
"""

from dataclasses import dataclass, replace
from hashlib import blake2b
from typing import Any

import numpy as np

from fastmoc.data.blocks import priority_sample
from fastmoc.data.checks import count_scale, number_groups
from fastmoc.data.matrix import Matrix, WeightedRows, stack
from fastmoc.data.text_columns import Numbered
from fastmoc.model.labels import NEW, Kind

NO_GROUP = -1
NO_POSITIONS = np.zeros(0, np.int64)
_DEFAULTS = {
    "multiplicity": 1.0,
    "is_alarm": False,
    "is_picked": False,
    "is_summarised": False,
    "norm_ratios": 1.0,
    "groups": NO_GROUP,
}


def hash_groups(groups: Any, n_rows: int) -> np.ndarray | None:
    """A number for each row's group, which the same name has in any batch."""
    return hash_numbered(number_groups(groups, n_rows))


def hash_numbered(groups: Numbered | None) -> np.ndarray | None:
    """As `hash_groups`, for groups that are numbered already."""
    if groups is None:
        return None
    digests = b"".join(map(_digest, groups.names.tolist()))
    return (np.frombuffer(digests, "<u8") >> 1).astype(np.int64)[groups.positions]


def _digest(name: Any) -> bytes:
    """Equal numbers have one digest, whatever their types."""
    if isinstance(name, np.generic):
        name = name.item()
    if isinstance(name, bool) or (isinstance(name, float) and name.is_integer()):
        name = int(name)
    return blake2b(repr(name).encode(), digest_size=8).digest()


@dataclass(frozen=True, kw_only=True)
class KeptRows:
    """Rows over all columns, with the `weights` that the caller gave them.

    A row stands for `multiplicity` rows of the data. That is zero for one that came from elsewhere,
    such as an example or a false alarm. One that `is_alarm` lacks every label, and one that
    `is_picked` was chosen for its score. `is_summarised` says that the model's background has it.
    `norm_ratios` are as in `TrainingSet`, and `groups` are hashes of their names.
    """

    matrix: Matrix
    weights: np.ndarray
    multiplicity: np.ndarray
    is_alarm: np.ndarray
    is_picked: np.ndarray
    is_summarised: np.ndarray
    norm_ratios: np.ndarray
    groups: np.ndarray

    @classmethod
    def of(cls, matrix: Matrix, weights: np.ndarray, **given: object) -> "KeptRows":
        """Each of the other arrays may be given, whole or as one value. None is the default."""
        arrays = {}
        for name, default in _DEFAULTS.items():
            value = given.get(name)
            arrays[name] = np.full(len(weights), default if value is None else value, type(default))
        return cls(matrix=matrix, weights=weights, **arrays)

    def __len__(self) -> int:
        return len(self.weights)

    @property
    def _arrays(self) -> dict[str, np.ndarray]:
        return {name: values for name, values in vars(self).items() if name != "matrix"}

    @property
    def group_numbers(self) -> np.ndarray | None:
        """A row without a group is one by itself."""
        is_alone = self.groups == NO_GROUP
        if is_alone.all():
            return None
        return np.where(is_alone, -1 - np.arange(len(self)), self.groups)

    def take(self, chosen: np.ndarray) -> "KeptRows":
        arrays = {name: values[chosen] for name, values in self._arrays.items()}
        return KeptRows(matrix=self.matrix.take(chosen), **arrays)

    def joined(self, other: "KeptRows") -> "KeptRows":
        arrays = {name: np.append(own, vars(other)[name]) for name, own in self._arrays.items()}
        return KeptRows(matrix=stack([self.matrix, other.matrix]), **arrays)

    def drawn(self, is_needed: np.ndarray, size: int, seed: int) -> np.ndarray:
        """Each row's multiplicity, once `size` rows stand for all those that are not needed."""
        others = np.flatnonzero(~is_needed)
        weights = self.weights[others] * self.multiplicity[others]
        # Each batch needs random numbers of its own.
        generator = np.random.default_rng((seed, int(self.multiplicity.sum())))
        drawn, raised = priority_sample(weights, size, 1 - generator.random(len(others)))
        is_raised = raised > weights[drawn]
        if is_raised.any():
            # The background knows the total weight, which must not wander from it.
            raised[is_raised] = (weights.sum() - raised[~is_raised].sum()) / is_raised.sum()
        multiplicity = np.where(is_needed, self.multiplicity, 0.0)
        multiplicity[others[drawn]] = self.multiplicity[others[drawn]] * (raised / weights[drawn])
        return multiplicity


def _renumbered(lists: list[np.ndarray], is_kept: np.ndarray) -> list[np.ndarray]:
    """Lists of rows, once those that are not kept are gone."""
    positions = is_kept.cumsum() - 1
    return [positions[rows[is_kept[rows]]] for rows in lists]


def _inherited(lists: list[np.ndarray], origins: np.ndarray) -> list[np.ndarray]:
    return [NO_POSITIONS if origin == NEW else lists[origin] for origin in origins.tolist()]


def mark(lists: list[np.ndarray], n_rows: int) -> np.ndarray:
    """Whether each row is in any of those lists."""
    is_listed = np.zeros(n_rows, bool)
    is_listed[np.concatenate([NO_POSITIONS, *lists])] = True
    return is_listed


@dataclass(frozen=True, kw_only=True)
class Check:
    """The rows of one `recalibrate`. `members` and `is_named` are as in a `Labelling`."""

    rows: KeptRows
    members: list[np.ndarray]
    is_named: np.ndarray

    def where(self, is_kept: np.ndarray) -> "Check":
        rows = self.rows.take(np.flatnonzero(is_kept))
        return replace(self, rows=rows, members=_renumbered(self.members, is_kept))

    def renumbered(self, class_origins: np.ndarray, kind: Kind) -> "Check":
        """Nobody checked these rows for a label that came later."""
        members = _inherited(self.members, class_origins)
        is_named = self.is_named[class_origins] & (class_origins != NEW)
        check = replace(self, members=members, is_named=is_named)
        return check.where(mark(members, len(self.rows))) if kind == "multiclass" else check


@dataclass(frozen=True, kw_only=True)
class History:
    """`members` has the positions of the rows in each of the model's `classes`.

    A label that cannot find its negatives among the labelled rows has them listed in `negatives`.
    That is a label from examples, or any label unless the history `is_whole`.

    Each label has the `gap_scales` of its solve, in units of its cost, and the `c_multiples` that a
    search chose. `settings` are the parameters of the last solve of all labels, after which the
    last `n_pending` rows came. If the model `is_recalibrated`, the `checks` have the rows for that.
    A draw keeps the total weight exact, so uneven weights leave the multiplicities short by
    `n_uncounted` rows.
    """

    rows: KeptRows
    members: list[np.ndarray]
    negatives: list[np.ndarray]
    gap_scales: np.ndarray
    c_multiples: np.ndarray
    is_whole: bool = True
    settings: str | None = None
    n_pending: int = 0
    is_recalibrated: bool = False
    checks: tuple[Check, ...] = ()
    n_uncounted: float = 0.0

    @classmethod
    def of(cls, rows: KeptRows, members: list[np.ndarray], n_labels: int) -> "History":
        return cls(
            rows=rows,
            members=members,
            negatives=[NO_POSITIONS] * n_labels,
            gap_scales=np.zeros(n_labels),
            c_multiples=np.ones(n_labels),
        )

    @classmethod
    def of_negatives(
        cls, rows: WeightedRows, negatives: list[np.ndarray], n_classes: int
    ) -> "History":
        """One that has nothing but each label's hard negatives."""
        kept = KeptRows.of(rows.rows, rows.weights, multiplicity=0.0)
        history = cls.of(kept, [NO_POSITIONS] * n_classes, len(negatives))
        return replace(history, negatives=negatives, is_whole=False)

    @property
    def n_rows(self) -> float:
        """How many rows there have been."""
        return float(self.rows.multiplicity.sum()) + self.n_uncounted

    @property
    def scale(self) -> float:
        """What makes the weights of all those rows average at least one."""
        return count_scale(self.rows.weights @ self.rows.multiplicity, self.n_rows)

    def is_from_examples(self, label: int) -> bool:
        """Whether one of many labels was given by examples, and not by labelling these rows."""
        return not self.rows.multiplicity[self.members[label]].all()

    def with_rows(self, rows: KeptRows) -> "History":
        """With more rows at the end, which as yet have no label."""
        return replace(self, rows=self.rows.joined(rows))

    def where(self, is_kept: np.ndarray) -> "History":
        return replace(
            self,
            rows=self.rows.take(np.flatnonzero(is_kept)),
            members=_renumbered(self.members, is_kept),
            negatives=_renumbered(self.negatives, is_kept),
        )

    def without(self, is_dropped: np.ndarray) -> "History":
        """Less those rows. If the background has one of them, it must be made again."""
        if not is_dropped.any():
            return self
        rows = self.rows
        if rows.is_summarised[is_dropped].any():
            rows = replace(rows, is_summarised=np.zeros(len(rows), bool))
        return replace(self, rows=rows).where(~is_dropped)

    def without_unused(self) -> "History":
        """Less the rows from elsewhere that no label uses."""
        rows = self.rows
        is_listed = mark(self.members + self.negatives, len(rows))
        return self.without(~(is_listed | rows.is_alarm | (rows.multiplicity > 0)))

    def renumbered(
        self, class_origins: np.ndarray, label_origins: np.ndarray, kind: Kind
    ) -> "History":
        """For classes and labels that were at those positions. Every row stays where it is."""
        rows = self.rows
        members = _inherited(self.members, class_origins)
        was_binary = len(self.members) > len(self.negatives)
        if was_binary and kind == "multilabel" and not all(map(len, self.members)):
            # The rare class had no other beside it, so its rows are the examples of a tag.
            rows = replace(
                rows, multiplicity=np.where(mark(members, len(rows)), 0.0, rows.multiplicity)
            )
        is_new = label_origins == NEW
        checks = (check.renumbered(class_origins, kind) for check in self.checks)
        return replace(
            self,
            rows=rows,
            members=members,
            negatives=_inherited(self.negatives, label_origins),
            gap_scales=np.where(is_new, 0.0, self.gap_scales[label_origins]),
            c_multiples=np.where(is_new, 1.0, self.c_multiples[label_origins]),
            checks=tuple(check for check in checks if len(check.rows)),
        )

    def of_labels(self, kept: np.ndarray, kind: Kind) -> "History":
        """That of those labels alone. Rows that were there only for another go with it."""
        history = self.renumbered(kept, kept, kind)
        if kind == "multiclass":
            n_rows = len(self.rows)
            history = history.without(mark(self.members, n_rows) & ~mark(history.members, n_rows))
        return history.without_unused()
