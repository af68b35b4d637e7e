"""`Targets`: what each label's solve is to tell apart."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fastmoc.data.errors import ParameterError
from fastmoc.data.matrix import Matrix
from fastmoc.model.labels import LabelEncoding
from fastmoc.prepare.labels import Labelling, read_labels, with_second_class
from fastmoc.prepare.params import FitParams
from fastmoc.prepare.rare_class import is_positive, with_rare_class


class SideWeights(NamedTuple):
    """What `class_weight` multiplied a label's negatives and its positives by."""

    negative: float = 1.0
    positive: float = 1.0


@dataclass(frozen=True)
class Targets:
    """`members` holds each label's rows, less those of zero weight. `labelling` is their source.

    `class_weights` has a line of `SideWeights` for each label. `member_multiples` multiply the
    weights of each label's members, for that label alone. The members of a label with
    `is_complement` are the rows that lack it. `earlier_prior` is that of a fit which this one
    replaces, if it had labelled negatives. A background's sample then hides no positives.
    """

    labelling: Labelling
    members: list[np.ndarray]
    has_negatives: bool = True
    class_weights: np.ndarray | None = None
    member_multiples: np.ndarray | None = None
    is_complement: np.ndarray | None = None
    earlier_prior: float | None = None

    @classmethod
    def of(cls, labelling: Labelling) -> "Targets":
        """The rare class, if there is one, must have been chosen."""
        encoding = labelling.encoding
        if encoding.kind != "binary":
            return cls(labelling, labelling.members)
        positives = labelling.members[encoding.rare]
        negatives = labelling.members[1 - encoding.rare]
        return cls(labelling, [positives], has_negatives=len(negatives) > 0)

    @property
    def labels(self) -> LabelEncoding:
        return self.labelling.encoding

    @cached_property
    def n_used(self) -> int:
        """The number of labels that have positives."""
        return sum(len(rows) > 0 for rows in self.members)

    def side_weights(self, label: int) -> SideWeights:
        if self.class_weights is None:
            return SideWeights()
        return SideWeights(*self.class_weights[label].tolist())

    @property
    def negative_weight(self) -> float:
        """The class weight of rows that are negative for every label."""
        return self.side_weights(0).negative

    def solves_complement(self, label: int) -> bool:
        return self.is_complement is not None and bool(self.is_complement[label])

    def background_weights(self, weights: np.ndarray) -> np.ndarray:
        """Two classes summarise the common one; more labels share a summary of all rows."""
        if self.labels.kind != "binary":
            return weights
        weights = weights.copy()
        weights[self.members[0]] = 0.0
        return weights

    def class_codes(self, n_rows: int) -> np.ndarray:
        """Each row's position among the classes. That of a row without weight is arbitrary."""
        codes = np.zeros(n_rows, np.int64)
        for code, rows in enumerate(self.labelling.members):
            codes[rows] = code
        return codes

    def with_complements(self, weights: np.ndarray) -> "Targets":
        """A label that most rows have lies at the background's mean, so the others are sought."""
        if self.labels.kind == "binary":
            return self
        half = weights.sum() / 2
        fewest_rows = half / weights.max()
        counted = np.flatnonzero(weights > 0)
        is_complement = np.array(
            [
                fewest_rows < len(rows) < len(counted) and weights[rows].sum() > half
                for rows in self.members
            ]
        )
        if not is_complement.any():
            return self
        members = list(self.members)
        for label in np.flatnonzero(is_complement):
            members[label] = np.setdiff1d(counted, members[label], assume_unique=True)
        multiples = self.member_multiples
        if multiples is not None:
            multiples = np.where(is_complement, 1 / multiples, multiples)
        return replace(
            self, members=members, member_multiples=multiples, is_complement=is_complement
        )


def positives_alone(weights: np.ndarray, params: FitParams, name: Any = None) -> Labelling:
    """What a `y` of None means: beside a background, every row is a positive."""
    if params.background is None:
        raise ValueError(
            "fit requires y to be passed, but the target y is None. "
            "To fit from positives alone, set background=."
        )
    if name is None:
        name = 1 if params.pos_label is None else params.pos_label
    encoding = with_second_class(name)
    members = [np.zeros(0, np.int64)] * 2
    members[encoding.rare] = np.flatnonzero(weights > 0)
    return Labelling.of_members(encoding, members)


def label_first_fit(
    y: Any,
    weights: np.ndarray,
    params: FitParams,
    rows: Matrix | None = None,
    counts: np.ndarray | None = None,
) -> Labelling:
    """Read the labels of a `fit`, which must have something to learn.

    `rows` and `counts` are as in `with_rare_class`.
    """
    if y is None:
        return positives_alone(weights, params)
    labelling = read_labels(y, weights)
    present = [code for code, members in enumerate(labelling.members) if len(members)]
    if not present:
        raise ValueError("The labels have no positives. Give at least one row a label.")
    if labelling.encoding.kind == "binary" and len(present) == 1:
        _check_one_class(labelling.encoding.classes.tolist()[present[0]], weights, params)
    return with_rare_class(labelling, params, rows, counts)


def _check_one_class(name: Any, weights: np.ndarray, params: FitParams) -> None:
    if not is_positive(name, params.pos_label):
        lack = "positives. Add some."
    elif params.background is None:
        lack = "negatives. Add some, or set background."
    else:
        return
    among = "" if weights.all() else " among the rows with weight"
    message = f"The labels have only one class{among}, {name!r}, so there are no {lack}"
    raise ParameterError(message, "background")
