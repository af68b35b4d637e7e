"""`LabelEncoding`: what a model's labels mean to the caller."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from fastmoc.errors import name_some

Kind = Literal["binary", "multiclass", "multilabel"]


@dataclass(frozen=True)
class LabelEncoding:
    """A *label* is one linear or kernel score. Two classes make one, for `classes[rare]`.

    `is_sparse` says that predictions of many labels are a sparse matrix, as `y` was.
    """

    kind: Kind
    classes: np.ndarray
    rare: int = 1
    is_sparse: bool = False

    @property
    def names(self) -> np.ndarray:
        """Each label's name."""
        return self.classes[[self.rare]] if self.kind == "binary" else self.classes

    def __len__(self) -> int:
        return 1 if self.kind == "binary" else len(self.classes)

    def find(self, name: Any) -> int:
        """The position of a class or label in `classes`."""
        if name not in (classes := self.classes.tolist()):
            raise ValueError(f"label must be one of {name_some(classes)}, not {name!r}.")
        return classes.index(name)

    def with_label(self, name: Any) -> tuple["LabelEncoding", np.ndarray]:
        """This encoding with one more label, and the order that puts the labels in its columns."""
        names = self.names.tolist()
        if name is None:
            numbers = (each for each in names if isinstance(each, int))
            name = max(numbers, default=len(names) - 1) + 1
        if name in names:
            raise ValueError(f"The model already has a label {name!r}. Choose another name.")
        is_mixed = len({isinstance(each, str) for each in [*names, name]}) > 1
        classes = np.array([*names, name], dtype=object if is_mixed else None)
        if self.kind != "multiclass":
            encoding = LabelEncoding("multilabel", classes, is_sparse=self.is_sparse)
            return encoding, np.arange(len(classes))
        if is_mixed:
            raise ValueError(f"Name the new class with a label of the same type as {names[0]!r}.")
        order = classes.argsort()
        return LabelEncoding("multiclass", classes[order]), order
