"""`LabelEncoding`: what a model's labels mean to the caller."""

from dataclasses import dataclass, replace
from itertools import count
from typing import Any, Literal

import numpy as np

from fastmoc.data.errors import name_some

Kind = Literal["binary", "multiclass", "multilabel"]


@dataclass(frozen=True)
class LabelEncoding:
    """A *label* is one linear or kernel score. Two classes make one, for `classes[rare]`.

    `is_sparse` says that predictions of many labels are a sparse matrix, as `y` was.
    `columns` are the names that a data frame gave to many labels, which `classes` only numbers.
    """

    kind: Kind
    classes: np.ndarray
    rare: int = 1
    is_sparse: bool = False
    columns: np.ndarray | None = None

    @property
    def names(self) -> np.ndarray:
        """Each label's name."""
        if self.columns is not None:
            return self.columns
        return self.classes[[self.rare]] if self.kind == "binary" else self.classes

    def __len__(self) -> int:
        return 1 if self.kind == "binary" else len(self.classes)

    def find(self, name: Any) -> int:
        """The position in `classes` of a class, or of a label by its name or its number."""
        names = (self.classes if self.columns is None else self.columns).tolist()
        if names.count(name) > 1:
            raise ValueError(f"Several labels are called {name!r}. Give its number instead.")
        for known in (names, self.classes.tolist()):
            if name in known:
                return known.index(name)
        raise ValueError(f"label must be one of {name_some(names)}, not {name!r}.")

    def find_label(self, name: Any) -> int:
        """The position of a label among the scores. Of two classes, only the rare one has one."""
        if name is None and len(self) == 1:
            return 0
        place = self.find(name)
        if self.kind == "binary" and place != self.rare:
            raise ValueError(
                f"label must be the rare class, {name_some(self.names)}, not {name!r}."
            )
        return 0 if self.kind == "binary" else place

    def has(self, name: Any) -> bool:
        return name in self.names.tolist() or (
            self.kind != "binary" and name in self.classes.tolist()
        )

    def with_label(self, name: Any) -> tuple["LabelEncoding", np.ndarray]:
        """This encoding with one more label, and the order that puts the labels in its columns."""
        names = (self.names if self.kind == "binary" else self.classes).tolist()
        if name is None:
            numbers = (each for each in names if isinstance(each, int))
            first = max(numbers, default=len(names) - 1) + 1
            name = next(number for number in count(first) if not self.has(number))
        if self.has(name):
            raise ValueError(
                f"The model already has a label {name!r}. Choose another name, or replace=True."
            )
        is_mixed = len({isinstance(each, str) for each in [*names, name]}) > 1
        classes = np.array([*names, name], dtype=object if is_mixed else None)
        if self.kind != "multiclass":
            columns = None if self.columns is None else np.array([*self.columns, name], object)
            encoding = LabelEncoding("multilabel", classes, 1, self.is_sparse, columns)
            return encoding, np.arange(len(classes))
        if is_mixed:
            raise ValueError(f"Name the new class with a label of the same type as {names[0]!r}.")
        order = classes.argsort()
        return LabelEncoding("multiclass", classes[order]), order

    def without_label(self, name: Any) -> tuple["LabelEncoding", np.ndarray]:
        """This encoding without that label, and the positions of the labels that are left."""
        kept = np.delete(np.arange(len(self)), self.find_label(name))
        if len(kept) < (2 if self.kind == "multiclass" else 1):
            raise ValueError(
                f"Without {name!r} there is nothing to decide. Add another label first."
            )
        if self.columns is None:
            return replace(self, classes=self.classes[kept]), kept
        # The names identify the labels, and the numbers must stay their positions.
        classes = self.classes[kept]
        columns = self.columns[kept]
        is_number = classes != columns
        classes[is_number] = np.flatnonzero(is_number).tolist()
        return replace(self, classes=classes, columns=columns), kept
