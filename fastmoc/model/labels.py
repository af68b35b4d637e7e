"""`LabelEncoding`: what a model's labels mean to the caller."""

from dataclasses import dataclass, replace
from itertools import count
from typing import Any, Literal

import numpy as np

from fastmoc.data.errors import name_some
from fastmoc.model.spelling import find_twins

Kind = Literal["binary", "multiclass", "multilabel"]
# The origin of a class or a label that an earlier encoding lacks.
NEW = -1


@dataclass(frozen=True)
class LabelEncoding:
    """A *label* is one linear or kernel score. Two classes make one, for `classes[rare]`.

    `is_sparse` says that predictions of many labels are a sparse matrix, as `y` was. `columns` are
    the names that a data frame gave to the labels. `earlier_width` is the number of labels before
    one was last removed, which a caller's old `y` may still have.
    """

    kind: Kind
    classes: np.ndarray
    rare: int = 1
    is_sparse: bool = False
    columns: np.ndarray | None = None
    earlier_width: int | None = None

    @property
    def names(self) -> np.ndarray:
        """Each label's name."""
        if self.columns is not None:
            return self.columns
        return self.classes[[self.rare]] if self.kind == "binary" else self.classes

    @property
    def class_names(self) -> np.ndarray:
        """What each of `classes` is called."""
        return self.names if self.kind == "multilabel" else self.classes

    @property
    def rare_class(self) -> Any:
        return self.classes.tolist()[self.rare]

    @property
    def label_classes(self) -> np.ndarray:
        """Each label's position in `classes`."""
        return np.array([self.rare]) if self.kind == "binary" else np.arange(len(self))

    def __len__(self) -> int:
        return 1 if self.kind == "binary" else len(self.classes)

    def find(self, name: Any) -> int:
        """The position in `classes` of a class, or of a label by its name or its number."""
        names = self.names.tolist()
        if names.count(name) > 1:
            raise ValueError(f"Several labels are called {name!r}. Give its number instead.")
        if name in names:
            return int(self.label_classes[names.index(name)])
        if name in self.classes.tolist():
            return self.classes.tolist().index(name)
        raise ValueError(f"label must be one of {name_some(self.class_names)}, not {name!r}.")

    def find_label(self, name: Any) -> int:
        """The position of a label among the scores. Of two classes, only the rare one has one."""
        if name is None and len(self) == 1:
            return 0
        position = self.find(name)
        if self.kind != "binary":
            return position
        if position != self.rare:
            raise ValueError(
                f"label must be the rare class, {name_some(self.names)}, not {name!r}."
            )
        return 0

    def has(self, name: Any) -> bool:
        return name in self.names.tolist() or name in self.classes[self.label_classes].tolist()

    def next_number(self) -> int:
        """The name of a label that is given none."""
        numbers = self.classes[self.label_classes].tolist()
        largest = max((each for each in numbers if isinstance(each, int)), default=len(self) - 1)
        return next(number for number in count(largest + 1) if not self.has(number))

    def as_tags(self) -> "LabelEncoding":
        """With a rare class as the first of many labels, each of which is decided by itself."""
        if self.kind != "binary":
            return self
        classes = self.classes[[self.rare]] if self.columns is None else np.arange(1)
        return replace(self, kind="multilabel", classes=classes, rare=1)

    def extended(self, new: list[Any], numbers: list[Any] | None = None) -> "LabelEncoding":
        """With more classes in their order, or more labels at the end.

        Beside named columns, `classes` gets the new labels' `numbers`, or else their positions.
        """
        if not new:
            return self
        names = [*self.class_names.tolist(), *new]
        if self.kind != "multilabel":
            if _mixes_types(names):
                raise ValueError(
                    f"The classes {name_some(names)} mix text and numbers. Name a new class with "
                    f"a label of the same type as {names[0]!r}."
                )
            return of_classes(np.array(sorted(names)))
        if self.columns is None:
            return replace(self, classes=_as_array(names))
        if numbers is None:
            numbers = list(range(len(self), len(names)))
        classes = _as_array([*self.classes.tolist(), *numbers])
        return replace(self, classes=classes, columns=np.array(names, object))

    def refuse_twins(self, names: list[Any], distinct: list[Any] | None = None) -> None:
        """Refuse another spelling of a known name, unless the caller lists both as `distinct`."""
        known = self.class_names.tolist()
        twins = find_twins(names, known, are_classes=self.kind != "multilabel")
        for name, spelling in twins.items():
            if spelling in known and spelling not in (distinct or ()):
                raise ValueError(
                    f"The label {name_some([name])} is another spelling of the model's "
                    f"{name_some([spelling])}. Spell it as the model does. If the two differ, give "
                    "partial_fit both in classes, or rename one."
                )

    def class_origins(self, earlier: "LabelEncoding") -> np.ndarray:
        """Each class's position in an encoding that this one extends, or `NEW`."""
        if self.kind == "multilabel":
            return np.append(earlier.label_classes, np.full(len(self) - len(earlier), NEW))
        positions = {name: position for position, name in enumerate(earlier.classes.tolist())}
        return np.array([positions.get(name, NEW) for name in self.classes.tolist()])

    def label_origins(self, earlier: "LabelEncoding") -> np.ndarray:
        """Each label's position in an encoding that this one extends, or `NEW`."""
        origins = self.class_origins(earlier)[self.label_classes]
        if earlier.kind != "binary":
            return origins
        is_same = (origins == earlier.rare) & (self.kind != "multiclass")
        return np.where(is_same, 0, NEW)

    def without_label(self, name: Any) -> tuple["LabelEncoding", np.ndarray]:
        """This encoding without that label, and the positions of the labels that are left."""
        kept = np.delete(np.arange(len(self)), self.find_label(name))
        if len(kept) < (2 if self.kind == "multiclass" else 1):
            raise ValueError(
                f"Without {name!r} there is nothing to decide. Add another label first."
            )
        classes = self.classes[kept]
        columns = None
        if self.columns is not None:
            # The names identify the labels, and the numbers must stay their positions.
            columns = self.columns[kept]
            is_number = classes != columns
            classes[is_number] = np.flatnonzero(is_number).tolist()
        width = min(len(self), self.earlier_width or len(self))
        return replace(self, classes=classes, columns=columns, earlier_width=width), kept


def of_classes(classes: np.ndarray) -> LabelEncoding:
    """The encoding of sorted classes. Which of two is rare is chosen later."""
    return LabelEncoding("multiclass" if len(classes) > 2 else "binary", classes)


def _mixes_types(names: list[Any]) -> bool:
    return len({isinstance(name, str) for name in names}) > 1


def _as_array(names: list[Any]) -> np.ndarray:
    return np.array(names, object if _mixes_types(names) else None)
