"""`History`: the labelled rows that stand for all that a model has learnt from.

It has every positive, each label's highest negatives, and a sample of the other rows. A row that
survives a draw is weighted up by the odds against it, so any total over the rows stays unbiased.
"""

from dataclasses import dataclass, replace
from hashlib import blake2b
from typing import Any

import numpy as np

from fastmoc.data.checks import as_groups, count_scale
from fastmoc.data.matrix import Matrix, stack
from fastmoc.model.labels import Kind

NO_GROUP = -1
NO_POSITIONS = np.zeros(0, np.int64)


def hash_groups(groups: Any, n_rows: int) -> np.ndarray | None:
    """A number for each row's group, which the same name has in any batch."""
    if (numbers := as_groups(groups, n_rows)) is None:
        return None
    names = np.asarray(groups)[np.unique(numbers, return_index=True)[1]].tolist()
    digests = b"".join(blake2b(repr(name).encode(), digest_size=8).digest() for name in names)
    return (np.frombuffer(digests, "<u8") >> 1).astype(np.int64)[numbers]


@dataclass(frozen=True, kw_only=True)
class KeptRows:
    """Rows over all columns, with the `weights` that the caller gave them.

    A row stands for `multiplicity` rows of the data. That is zero for one that came from elsewhere:
    an example given to `add_label`, or one that `is_alarm`. `is_summarised` says that the model's
    background has it. `stretches` are as in `Negatives`, and `groups` are hashes of their names.
    """

    matrix: Matrix
    weights: np.ndarray
    multiplicity: np.ndarray
    is_alarm: np.ndarray
    is_summarised: np.ndarray
    stretches: np.ndarray
    groups: np.ndarray

    @classmethod
    def of(cls, matrix: Matrix, weights: np.ndarray, **given: object) -> "KeptRows":
        """Each of the other arrays may be given, whole or as one value. None is the default."""
        values = {"multiplicity": 1.0, "is_alarm": False, "is_summarised": False}
        values |= {"stretches": 1.0, "groups": NO_GROUP}
        arrays = {
            name: np.full(
                len(weights), value if given.get(name) is None else given[name], type(value)
            )
            for name, value in values.items()
        }
        return cls(matrix=matrix, weights=weights, **arrays)

    def __len__(self) -> int:
        return len(self.weights)

    @property
    def _arrays(self) -> dict[str, np.ndarray]:
        return {name: values for name, values in vars(self).items() if name != "matrix"}

    @property
    def group_numbers(self) -> np.ndarray | None:
        """A row without a group is one by itself."""
        if (is_alone := self.groups == NO_GROUP).all():
            return None
        return np.where(is_alone, -1 - np.arange(len(self)), self.groups)

    def take(self, chosen: np.ndarray) -> "KeptRows":
        arrays = {name: values[chosen] for name, values in self._arrays.items()}
        return KeptRows(matrix=self.matrix.take(chosen), **arrays)

    def joined(self, other: "KeptRows") -> "KeptRows":
        arrays = {name: np.append(own, vars(other)[name]) for name, own in self._arrays.items()}
        return KeptRows(matrix=stack([self.matrix, other.matrix]), **arrays)


@dataclass(frozen=True, kw_only=True)
class History:
    """`members` has the positions of the rows in each of the model's `classes`.

    Each label has the `objectives` that its solve reached, in units of its cost, and the `factors`
    by which a search multiplied its C. The last `n_pending` rows came after the last solve of all
    labels. `is_recalibrated` says that the calibrations are from other rows than these. A draw
    keeps the total weight exact, so uneven weights leave the multiplicities short by
    `n_uncounted` rows.
    """

    rows: KeptRows
    members: list[np.ndarray]
    objectives: np.ndarray
    factors: np.ndarray
    n_pending: int = 0
    is_recalibrated: bool = False
    n_uncounted: float = 0.0

    @property
    def n_rows(self) -> float:
        """How many rows there have been."""
        return float(self.rows.multiplicity.sum()) + self.n_uncounted

    @property
    def scale(self) -> float:
        """What makes the weights of all those rows average at least one."""
        return count_scale(self.rows.weights @ self.rows.multiplicity, self.n_rows)

    def where(self, is_kept: np.ndarray) -> "History":
        positions = is_kept.cumsum() - 1
        members = [positions[rows[is_kept[rows]]] for rows in self.members]
        return replace(self, rows=self.rows.take(np.flatnonzero(is_kept)), members=members)

    def without(self, dropped: np.ndarray) -> "History":
        """Less those rows. If the background has one of them, it must be made again."""
        is_summarised = self.rows.is_summarised
        rows = replace(self.rows, is_summarised=is_summarised & ~is_summarised[dropped].any())
        return replace(self, rows=rows).where(~np.isin(np.arange(len(rows)), dropped))

    def is_from_examples(self, label: int) -> bool:
        """Whether one of many labels was given by examples, and not by labelling these rows."""
        return not self.rows.multiplicity[self.members[label]].all()

    def of_labels(self, kept: np.ndarray, kind: Kind) -> "History | None":
        """That of those labels alone. Rows that were there only for another label go with it."""
        members = [self.members[label] for label in kept]
        is_gone = np.zeros(len(self.rows), bool)
        is_gone[np.concatenate(self.members)] = True
        is_gone[np.concatenate(members)] = False
        fewer = replace(
            self, members=members, objectives=self.objectives[kept], factors=self.factors[kept]
        )
        if kind == "multiclass":
            fewer = fewer.without(np.flatnonzero(is_gone))
        elif (is_gone := is_gone & (self.rows.multiplicity == 0)).any():
            fewer = fewer.where(~is_gone)
        return fewer if len(fewer.rows) else None
